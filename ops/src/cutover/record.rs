//! What a cutover keeps in its fence, so that another run can finish it or take it back.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use txtrail_runtime::config::short_hash;
use txtrail_runtime::{Error, Result};
use txtrail_sink::{Fence, FenceStage};

use super::server::Undo;
use super::way_back::Outline;

/// Its format has the version of the checkpoint's row.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Record {
    /// For each trigger, foreign key or the like that the target had before, a hash of the statement that would drop it.
    pub had: BTreeSet<String>,
    /// The same hashes for the source's objects that belong to no table. Any other such object is not the cutover's.
    #[serde(default)]
    pub brings: BTreeSet<String>,
    pub way_back: Option<Outline>,
    /// The producer may have been ended for good, so the pipeline cannot go on any more.
    pub is_final: bool,
    /// The removal of the capture may have begun, so it may be too late to read the source's changes.
    #[serde(default)]
    pub is_removing: bool,
    /// The steps that follow the application's start are done too.
    pub is_complete: bool,
}

impl Record {
    pub(super) fn of(fence: &Fence) -> Result<Self> {
        Self::deserialize(&fence.details)
            .map_err(|error| Error::stop(format!("the record of a cutover in the target is damaged: {error}")))
    }

    /// Tells whether the cutover has added the object that this would drop.
    pub(super) fn has_added(&self, undo: &Undo) -> bool {
        let hash = short_hash(&undo.statement);
        !self.had.contains(&hash) && (undo.has_table || self.brings.contains(&hash))
    }

    pub(super) fn fence(&self, stage: FenceStage) -> Result<Fence> {
        let details = serde_json::to_value(self).map_err(|error| Error::config(format!("--way-back: {error}")))?;
        Ok(Fence::new(stage, details))
    }
}
