//! Apache Iceberg as a destination.

mod catalogs;
