//! Apache Iceberg tables, as a sink writes them. Nothing here knows of the log.
