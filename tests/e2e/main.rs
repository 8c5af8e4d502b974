//! The command, end to end, against real servers. Run `scripts/setup --tests` once first.
//!
//! Tests share one server of each kind, each with databases and topics of its own.
//! One that crashes a server, or holds a transaction open, starts a server for itself.

mod chart;
mod engines;
mod failures;
mod harness;
mod history;
mod iceberg;
mod loading;
mod monitoring;
mod moving;
mod mysql;
mod operation;
mod replica;
mod schema;
mod shaping;
mod sqlite;
mod stops;
mod topics;
mod triggers;
mod upgrade;
