//! Apache Iceberg as a destination.

mod catalogs;
mod changes;
mod loads;
mod schema;
mod values;
