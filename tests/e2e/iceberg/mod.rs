//! Apache Iceberg as a destination.
