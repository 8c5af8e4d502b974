//! The settings of `[topics]`.

use serde::Deserialize;

use super::scalar::choice;
use super::{Deferred, Text};

// The first value of each is its default.
choice!(Envelope { Debezium = "debezium", Qlik = "qlik" });
choice!(Encoding { Json = "json", Avro = "avro" });

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct TopicsConfig {
    pub envelope: Envelope,
    pub encoding: Encoding,
    pub partitions: i32,
    /// Debezium's JSON has Kafka Connect's `schema` and `payload` around it.
    pub schema_wrapper: bool,
    /// Whether a truncate is a message. It has no key, which a compacted topic refuses.
    pub truncates: bool,
    /// A URL, which may hold a user and password.
    pub registry: Option<Deferred>,
    /// A PEM file of the authorities that the registry's certificate may come from.
    pub registry_ca: Option<Text>,
}

impl Default for TopicsConfig {
    fn default() -> Self {
        let (envelope, encoding, registry, registry_ca) = Default::default();
        Self { envelope, encoding, partitions: 6, schema_wrapper: true, truncates: true, registry, registry_ca }
    }
}
