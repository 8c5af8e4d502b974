//! What a cutover keeps in its fence, so that another run can finish it or take it back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use txtrail_runtime::{Error, Result};
use txtrail_sink::{Fence, FenceStage};

use super::way_back::Outline;

/// Its format has the version of the checkpoint's row.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// For each trigger, foreign key or the like that the target had before, a hash of the statement that would drop it.
    pub had: BTreeSet<String>,
    pub way_back: Option<Outline>,
    /// The removal of the capture may have begun, so the pipeline cannot go on any more.
    pub is_final: bool,
    /// The steps that follow the application's start are done too.
    pub is_complete: bool,
}

impl Record {
    pub(super) fn of(fence: &Fence) -> Result<Self> {
        Self::deserialize(&fence.details)
            .map_err(|error| Error::stop(format!("the record of a cutover in the target is damaged: {error}")))
    }

    pub(super) fn fence(&self, stage: FenceStage) -> Result<Fence> {
        let details = serde_json::to_value(self).map_err(|error| Error::config(format!("--way-back: {error}")))?;
        Ok(Fence::new(stage, details))
    }
}
