//! Reads how far a sink has come, and leaves notes for it. Both are safe beside a sink that runs.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::PathBuf;

use txtrail_iceberg::Lake;
use txtrail_runtime::Result;
use txtrail_runtime::db::Activity;
use txtrail_runtime::db::iceberg::Address;
use txtrail_runtime::db::sqlite::activity;
use txtrail_schemas::Note;

use super::{IcebergTarget, state};
use crate::destination::{Checkpoint, Stored};
use crate::status::TargetStatus;

impl IcebergTarget {
    /// Uses the connection in `kept`, if there is one. It leaves its own there, unless it fails.
    pub(crate) async fn status(&self, kept: &mut Option<Lake>) -> Result<TargetStatus> {
        let lake = match kept.take() {
            Some(lake) => lake,
            None => self.lake(false).await?,
        };
        // A catalog that does not exist yet is looked for again at the next call.
        let Some(found) = lake.read_state().await? else { return Ok(TargetStatus::default()) };
        let (stored, notes) = state::read(&found, lake.requests().await?)?;
        *kept = Some(lake);
        Ok(TargetStatus::new(&self.settings, stored, notes, &BTreeMap::new(), &state::reasons(&found)))
    }

    /// Reads the checkpoint and the records. Gives None if the sink has never started.
    pub(crate) async fn stored(&self) -> Result<Option<Stored>> {
        let found = self.lake(false).await?.read_state().await?;
        found.map(|found| Ok(state::read(&found, BTreeMap::new())?.0)).transpose()
    }

    pub(crate) async fn leave_request(&self, key: &str, value: &str) -> Result<()> {
        self.lake(true).await?.put_request(key, Some(value)).await
    }

    /// Stores a note about the checkpoint, if the sink has one.
    pub(crate) async fn note_at_checkpoint(&self, note: impl FnOnce(Checkpoint) -> Note) -> Result<()> {
        let lake = self.lake(false).await?;
        let Some(found) = lake.read_state().await? else { return Ok(()) };
        let Note { key, value } = note(state::checkpoint(&found)?);
        lake.put_request(&key, value.as_deref()).await
    }

    /// Shows that the sink runs, for as long as the file is open. A REST catalog has no place for that.
    pub(super) fn announce(&self) -> Option<File> {
        self.announcement().and_then(|(catalog, name)| activity::announce(&catalog, &name))
    }

    pub(crate) fn activity(&self) -> Activity {
        self.announcement().map(|(catalog, name)| activity::of_announced(&catalog, &name)).unwrap_or_default()
    }

    fn announcement(&self) -> Option<(PathBuf, String)> {
        let Address::Folder(folder) = &self.address else { return None };
        Some((folder.join("catalog.db"), format!("{} {}", self.pipeline, &*self.settings.name)))
    }
}
