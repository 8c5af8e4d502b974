//! Apache Iceberg as a destination.

mod catalogs;
mod changes;
mod commands;
mod erasure;
mod loads;
mod schema;
mod values;
