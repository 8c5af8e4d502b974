//! What only SQLite does.

mod target;
