//! The configuration file. `docs/configuration.md` is its reference.

mod column;
mod constant;
mod mistake;
mod pattern;
mod rule;
mod scalar;
mod sink;
mod sink_table;
mod source;
#[cfg(test)]
mod tests;
mod topics;
mod validate;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use serde::Deserialize;
use toml::Spanned;
use txtrail_schemas::TableName;

pub use column::{ColumnRule, Unfit};
pub use constant::Constant;
pub use mistake::{is_near, suggest};
pub use pattern::{Pattern, any_matches};
pub use rule::{EVERY_SITE, Lane, Route};
pub(crate) use scalar::choice;
pub(crate) use scalar::from_text;
pub use scalar::{Deferred, Period, Rate, Text, short_hash};
use scalar::{OneOrMany, Workers};
pub use sink::*;
pub use sink_table::SinkTableConfig;
pub use source::{Capture, SourceConfig, TableConfig, TableLines};
pub use topics::{Encoding, Envelope, TopicsConfig};
pub use validate::is_name;

#[doc(hidden)]
pub use crate::compat::config::*;

use crate::{Error, Result};

const MAX_BYTES: usize = 16 << 20;

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    pipeline: Spanned<Text>,
    pub kafka: Option<KafkaConfig>,
    pub source: SourceConfig,
    #[serde(default, rename = "sink")]
    pub sinks: OneOrMany<SinkConfig>,
    topics: Option<Spanned<TopicsConfig>>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KafkaConfig {
    pub brokers: OneOrMany<Deferred>,
    pub replication_factor: Option<i32>,
    #[serde(default = "Period::week")]
    pub retention: Period,
    #[serde(default, deserialize_with = "scalar::properties")]
    pub properties: BTreeMap<String, Deferred>,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let unreadable = |why: &dyn std::fmt::Display| {
            Error::config(format!("cannot read {}: {why}", path.display()))
                .help("name a UTF-8 configuration file with --config, or write one with `txtrail init`")
        };
        // A pipe or a device has no size to ask for.
        let mut bytes = Vec::new();
        let read = File::open(path).and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
        if read.map_err(|error| unreadable(&error))? > MAX_BYTES {
            return Err(unreadable(&format!("it is over the limit of {} MiB", MAX_BYTES >> 20)));
        }
        let text = String::from_utf8(bytes).map_err(|error| unreadable(&error))?;
        Self::parse(&text, &path.display().to_string())
    }

    pub fn parse(text: &str, file: &str) -> Result<Self> {
        let text = text.trim_start_matches('\u{feff}');
        let mut config: Self = toml::from_str(text).map_err(|error| {
            let explained = mistake::name_lookalike(mistake::explain(error.message()), error.span(), text);
            mistake::locate(explained, error.span(), text, file)
        })?;
        config.validate().map_err(|(span, error)| mistake::locate(error, Some(span), text, file))?;
        for table in config.sinks.0.iter_mut().flat_map(|sink| &mut sink.table.0) {
            table.line = mistake::line(Some(table.name.span()), text, file);
        }
        config.source.locate(|span| mistake::line(Some(span), text, file));
        let rules = config.rules().to_vec();
        config.sinks.0.iter_mut().for_each(|sink| sink.rules.clone_from(&rules));
        for constant in config.sinks.0.iter_mut().flat_map(|sink| sink.constants.values_mut()) {
            constant.get_mut().location = mistake::line(Some(constant.span()), text, file);
        }
        Ok(config)
    }

    pub fn pipeline(&self) -> &str {
        self.pipeline.get_ref()
    }

    /// Returns the sink of this name, or the only one.
    pub fn sink(&self, name: Option<&str>) -> Result<&SinkConfig> {
        let names: Vec<_> = self.sinks.iter().map(|sink| &*sink.name).collect();
        match (name, &*self.sinks) {
            (_, []) => Err(Error::config("the configuration has no [[sink]]")),
            (None, [only]) => Ok(only),
            (None, _) => Err(Error::config(format!("name one of the sinks: {}", names.join(", ")))),
            (Some(name), sinks) => sinks.iter().find(|sink| &*sink.name == name).ok_or_else(|| {
                Error::config(format!("there is no sink `{name}`")).help(mistake::suggest(name, &names))
            }),
        }
    }

    pub fn topics(&self) -> Option<&TopicsConfig> {
        self.topics.as_ref().map(Spanned::get_ref)
    }

    /// Returns how many connections a load or `verify` may read the source over.
    pub fn load_workers(&self) -> usize {
        self.source.load_workers.unwrap_or(Workers::DEFAULT).0
    }

    /// Returns how many connections a load or `verify` may use in this sink's target.
    pub fn sink_load_workers(&self, sink: &SinkConfig) -> usize {
        sink.load_workers.map_or(self.load_workers(), |workers| workers.0)
    }

    pub fn slot(&self) -> String {
        self.name_in_source(&self.source.slot)
    }

    pub fn publication(&self) -> String {
        self.name_in_source(&self.source.publication)
    }

    /// Tells whether the publication has the pipeline's name, and so serves nothing else.
    pub fn publication_is_own(&self) -> bool {
        self.publication() == self.name_in_source(&None)
    }

    fn name_in_source(&self, chosen: &Option<Spanned<Text>>) -> String {
        let plain = self.pipeline().to_ascii_lowercase().replace(['-', '.'], "_");
        match chosen {
            Some(name) => name.get_ref().to_string(),
            None if plain == self.pipeline() => format!("txtrail_{plain}"),
            // `a-b` and `a_b` must not share a slot.
            None => format!("txtrail_{plain}_{}", &short_hash(self.pipeline())[..6]),
        }
    }

    fn rules(&self) -> &[rule::Rule] {
        self.source.rule.as_ref().map_or(&[], |rules| rules.get_ref())
    }

    fn routing(&self) -> rule::Routing<'_> {
        rule::Routing { rules: self.rules(), sinks: self.sinks.iter().map(|sink| sink.name.to_string()).collect() }
    }

    /// Lists the sites: `*` alone or, once a rule names a site, each sink. No sink is in two of them.
    pub fn sites(&self) -> Vec<String> {
        self.routing().sites()
    }

    /// Lists where each operation on a table is staged for.
    pub fn routes(&self, table: &TableName) -> Vec<Route> {
        self.routing().routes(table)
    }

    /// Lists the lanes that wait between claims, each with the shortest interval of its rules.
    pub fn intervals(&self) -> Vec<(Lane, Duration)> {
        self.routing().intervals()
    }

    /// Returns the URL of the lake that a route stands for.
    pub fn lake(&self, id: &str) -> Result<String> {
        self.routing().lake(id)
    }

    pub fn records_user(&self) -> bool {
        self.source.record_user.unwrap_or_else(|| self.sinks.iter().any(|sink| sink.writes(OutputKind::Acd)))
    }

    /// Tells whether the table has a topic, or some sink writes its history or filters it, which need whole old rows.
    pub fn needs_old_rows(&self, table: &TableName) -> bool {
        // With no sink here, one may be configured elsewhere, and the default writes history.
        self.sinks.is_empty()
            || self.topics.is_some()
            || self.sinks.iter().any(|sink| {
                let filters = sink.table.iter().any(|it| it.row_rules().filter.is_some() && it.name().matches(table));
                let has_history = sink.write.iter().any(|output| *output != OutputKind::Replica);
                (filters || has_history) && any_matches(&sink.tables, table)
            })
    }
}
