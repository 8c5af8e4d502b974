//! What only MySQL and MariaDB do, as a source or a target.
