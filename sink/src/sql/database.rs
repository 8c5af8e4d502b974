//! A sink's SQL database, before any connection is made.

use std::rc::Rc;

use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::db::Activity;
use txtrail_runtime::{Findings, Result};
use txtrail_schemas::Note;

use super::driver::{Driver, Durability, SqlCheck, SqlRead, SqlWrite, write_alone};
use super::store::{Owner, Store};
use super::tenants::Scoped;
use crate::destination::Checkpoint;

#[derive(Clone)]
pub(crate) struct Database {
    driver: Rc<dyn Driver>,
    owner: Owner,
    settings: Rc<SinkConfig>,
}

impl Database {
    pub(crate) fn new(driver: Rc<dyn Driver>, pipeline: &str, settings: &SinkConfig) -> Self {
        let owner = Owner { pipeline: pipeline.into(), sink: settings.name.to_string() };
        Self { driver, owner, settings: Rc::new(settings.clone()) }
    }

    pub(crate) fn owner(&self) -> &Owner {
        &self.owner
    }

    pub(crate) fn settings(&self) -> &Rc<SinkConfig> {
        &self.settings
    }

    pub(crate) async fn connect(&self) -> Result<Box<dyn SqlWrite>> {
        let target = self.driver.connect(&self.owner.pipeline, &self.settings).await?;
        Ok(if self.settings.has_constants() { Box::new(Scoped::new(target, &self.settings)) } else { target })
    }

    /// Connects only to look, and notes in `findings` what would stop a sink.
    pub(crate) async fn examine(&self, findings: &mut Findings) -> Result<Box<dyn SqlCheck>> {
        let target = self.driver.examine(&self.owner.pipeline, &self.settings, findings).await?;
        Ok(if self.settings.has_constants() { Box::new(Scoped::new(target, &self.settings)) } else { target })
    }

    /// Connects only to look, and sees the rows of every tenant.
    pub(super) async fn connect_to_all_tenants(&self) -> Result<Box<dyn SqlRead>> {
        Ok(self.driver.examine(&self.owner.pipeline, &self.settings, &mut Findings::default()).await?)
    }

    /// Connects only to look. This creates nothing, and ends nobody's session.
    pub(crate) async fn connect_read_only(&self) -> Result<Box<dyn SqlRead>> {
        Ok(self.examine(&mut Findings::default()).await?)
    }

    pub(crate) async fn activity(&self) -> Result<Activity> {
        self.driver.activity(&self.owner.pipeline, &self.settings).await
    }

    /// Stores a note durably, beside a sink that may be running.
    pub(crate) async fn put_note(&self, note: &Note) -> Result<()> {
        let mut target = self.connect().await?;
        let write =
            Store::open(&mut *target, &self.owner, Vec::new()).await?.state_write(&note.key, note.value.as_deref());
        write_alone(&mut *target, &[write], Durability::Durable).await
    }

    /// Stores a note about the checkpoint, if the sink has one.
    pub(crate) async fn note_at_checkpoint(&self, note: impl FnOnce(Checkpoint) -> Note) -> Result<()> {
        let mut target = self.connect().await?;
        let Some(store) = Store::find(&mut *target, &self.owner).await? else { return Ok(()) };
        let Some(stored) = store.find_checkpoint(&mut *target).await? else { return Ok(()) };
        let Note { key, value } = note(stored.checkpoint);
        write_alone(&mut *target, &[store.state_write(&key, value.as_deref())], Durability::Deferred).await
    }
}
