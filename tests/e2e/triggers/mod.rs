//! `capture = "triggers"`.

mod mysql;
