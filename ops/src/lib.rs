//! Answers what an operator asks of a pipeline. Each use case returns a report and prints nothing.
//!
//! A report that serializes is the JSON of its command. An `Err` means that there is nothing to report. Where a report
//! can itself be bad news, its `outcome` gives the error that the command ends with.

mod ask;
pub mod check;
mod checkpoints;
pub mod cutover;
pub mod errors;
pub mod handover;
pub mod history;
mod loads;
pub mod reconfigure;
pub mod reload;
pub mod remove;
pub mod reporter;
#[doc(hidden)]
pub mod roles;
pub mod schema;
pub mod status;
pub mod units;
pub mod verify;
pub mod wait;
