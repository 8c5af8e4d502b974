//! Apache Iceberg as a destination.

mod catalogs;
mod changes;
mod commands;
mod commits;
mod erasure;
mod loads;
mod other_engines;
mod schema;
mod upkeep;
mod values;
