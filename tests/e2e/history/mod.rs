//! Change tables and ACD tables, and the command that reads and trims them.

mod acd;
mod ct;
mod show;
mod snapshots;
mod undo;
mod unknowable;

use serde_json::Value;

use crate::harness::Pipeline;

const BOOK: &str = "
    CREATE TABLE book (id int PRIMARY KEY, title text NOT NULL, copies int);
    INSERT INTO book VALUES (1, 'Emma', 4)";

fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true)
}

#[track_caller]
fn ask(pipeline: &Pipeline, question: &str) -> Value {
    serde_json::from_str(&pipeline.txtrail(&format!("history {question} --json")).succeeds()).unwrap()
}

/// The lines after the heading.
#[track_caller]
fn csv(pipeline: &Pipeline, question: &str) -> Vec<String> {
    pipeline.txtrail(&format!("history {question} --csv")).succeeds().lines().skip(1).map(Into::into).collect()
}

#[track_caller]
fn position(pipeline: &Pipeline, table: &str) -> String {
    ask(pipeline, &format!("as-of {table} now"))["position"].as_str().unwrap().into()
}
