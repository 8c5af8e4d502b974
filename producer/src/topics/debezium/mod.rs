//! Debezium's envelope.

use txtrail_runtime::config::Config;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Definition;

use super::format::{Envelope, TableEnvelope};

pub struct Debezium;

impl Debezium {
    pub fn new(_config: &Config) -> Result<Self> {
        Ok(Self)
    }
}

impl Envelope for Debezium {
    fn table(&self, _topic: &str, _definition: &Definition) -> Result<Box<dyn TableEnvelope>> {
        Err(Error::config("this version does not write Debezium's envelope"))
    }
}
