//! Moving a database: its schema, the wait for its rows, the cutover and the way back.

// The commands, and the guide.
mod commands;
mod guide;

// Within PostgreSQL.
mod postgres_schema;

// Within MySQL, and within SQLite.
mod mysql_schema;
mod sqlite_schema;

// Between engines.
mod between_engines;

// The cutover.
mod cutover;

// What the application does meanwhile.
mod meanwhile;
