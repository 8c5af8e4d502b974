//! Writes `data_lake` rows as JSON Lines files, one a claim and table.

use std::sync::Arc;

use txtrail_runtime::config::Config;
use txtrail_runtime::{Error, Result};

use super::{Claim, Staged};

pub struct Lake(Arc<Config>);

impl Lake {
    pub fn new(config: Arc<Config>) -> Self {
        Self(config)
    }

    pub fn begin(&mut self, _claim: Claim) {}

    pub async fn write(&mut self, staged: &Staged) -> Result<()> {
        self.0.lake(&staged.context).and(Err(Error::config("this version cannot write a lake")))
    }

    /// Returns once every file of the claim is safe.
    pub async fn end(&mut self) -> Result<()> {
        Ok(())
    }
}
