//! What every part of txtrail needs: configuration, errors, retries, metrics, threads and database connections.

#[doc(hidden)]
pub mod aws;
mod compat;
pub mod config;
pub mod db;
#[doc(hidden)]
pub mod erasure;
mod error;
mod failpoint;
mod findings;
pub mod kafka;
pub mod lineage;
pub mod link;
pub mod logging;
pub mod metrics;
mod request;
mod retry;
#[doc(hidden)]
pub mod shaping;
mod shutdown;
pub mod snapshot;
#[doc(hidden)]
pub mod source_name;
pub mod tasks;
mod trouble;

#[doc(hidden)]
pub use compat::{mysql, postgres, sqlite, witness};
pub use error::{Error, ErrorKind, Overflow, Result};
pub use failpoint::failpoint;
pub use findings::{Finding, Findings};
pub use request::ReloadRequest;
pub use retry::{OnStop, Outage};
pub use shutdown::Shutdown;
pub use trouble::{Trouble, TroubleReport, without_key};

/// Returns the comment on each table that a pipeline's sink creates, which keeps that pipeline from capturing it.
pub fn own_table_comment(pipeline: &str) -> String {
    format!("Written by txtrail pipeline {pipeline}")
}

/// Returns the present, in microseconds since 1970.
pub fn now_micros() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_micros() as i64)
}

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
