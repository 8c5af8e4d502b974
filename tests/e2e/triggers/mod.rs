//! `capture = "triggers"`.

mod calls;
mod lake;
mod mysql;
mod rules;
mod sqlite;
