//! `capture = "triggers"`.

mod mysql;
mod sqlite;
