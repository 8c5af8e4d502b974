//! What a cutover or its rehearsal says.

use std::path::PathBuf;

use serde::Serialize;
use txtrail_migrate::Step;
use txtrail_runtime::{Error, Finding, Result};

use crate::remove::RemoveReport;
use crate::units::count;
use crate::verify::VerifyReport;

#[derive(Clone, Copy, Default, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum State {
    /// The application's database is the source.
    #[default]
    NotSwitched,
    /// The same, after a cutover was taken back.
    Cancelled,
    /// The application's database is the target, and the cutover has steps left.
    Switched,
    Done,
}

#[derive(Default, Serialize)]
#[non_exhaustive]
pub struct CutoverReport {
    pub sink: String,
    pub state: State,
    /// In a rehearsal, what `--yes` would do.
    pub steps: Vec<String>,
    /// The changes to the target's schema that are among the steps.
    pub schema_steps: Vec<Step>,
    pub obstacles: Vec<Finding>,
    pub warnings: Vec<Finding>,
    pub verified: Option<VerifyReport>,
    /// How many sequences were set.
    pub sequences: Option<usize>,
    /// The file of the reverse configuration.
    pub way_back: Option<PathBuf>,
    /// From the command's start until the application could start, if this run got there.
    pub seconds_to_switch: Option<f64>,
    pub removal: Option<RemoveReport>,
}

impl CutoverReport {
    pub fn outcome(&self) -> Result<()> {
        if let [first, ..] = &self.obstacles[..] {
            let error =
                Error::stop(format!("the cutover has {} in its way", count(self.obstacles.len() as u64, "obstacle")));
            return Err(first.fix.iter().fold(error.detail(&first.message), Error::help));
        }
        self.verified.iter().try_for_each(|it| it.outcome().map_err(|error| error.context("there was no cutover")))?;
        self.removal.iter().try_for_each(RemoveReport::outcome)
    }
}
