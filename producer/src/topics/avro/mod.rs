//! Writes records as Avro.

use txtrail_runtime::config::TopicsConfig;
use txtrail_runtime::{Error, Result};

use super::format::{Encoder, Encoding};
use super::model::Schema;

pub struct Avro;

impl Avro {
    pub fn new(_settings: &TopicsConfig) -> Result<Self> {
        Ok(Self)
    }
}

impl Encoding for Avro {
    fn encoder(&mut self, _subject: &str, _schema: &Schema) -> Result<Box<dyn Encoder>> {
        Err(Error::config("this version does not write Avro"))
    }
}
