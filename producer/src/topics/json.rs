//! Writes records as Json.

use txtrail_runtime::config::TopicsConfig;
use txtrail_runtime::{Error, Result};

use super::format::{Encoder, Encoding};
use super::model::Schema;

pub struct Json;

impl Json {
    pub fn new(_settings: &TopicsConfig) -> Self {
        Self
    }
}

impl Encoding for Json {
    fn encoder(&mut self, _subject: &str, _schema: &Schema) -> Result<Box<dyn Encoder>> {
        Err(Error::config("this version does not write Json"))
    }
}
