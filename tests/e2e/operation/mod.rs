//! Configuring, connecting, starting and stopping.

mod access;
mod check;
mod configuration;
mod message_format;
mod processes;
mod remove;
mod source_safety;
mod unready_servers;

const T: &str = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'loaded')";
