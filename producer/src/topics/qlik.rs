//! Qlik Replicate's envelope.

use txtrail_runtime::{Error, Result};
use txtrail_schemas::Definition;

use super::format::{Envelope, TableEnvelope};

pub struct Qlik;

impl Envelope for Qlik {
    fn table(&self, _topic: &str, _definition: &Definition) -> Result<Box<dyn TableEnvelope>> {
        Err(Error::config("this version does not write Qlik's envelope"))
    }
}
