//! Loads a table for a sink whose settings have gained its replica or versions, or changed its rules, since the producer last ran.
//!
//! This serves a sink that may not write to the state topic, where it would otherwise ask for that load itself.

use std::collections::{BTreeMap, BTreeSet};

use txtrail_log::state::entry;
use txtrail_runtime::Result;
use txtrail_runtime::config::{
    Config, OutputKind, Pattern, SinkConfig, SinkTableConfig, Text, any_matches, short_hash,
};
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::shaping::{Mask, RowRules};
use txtrail_schemas::{Audience, TableName};

use super::Capture;

const KEY: &str = "sink_tables/1";
const VERSIONS_KEY: &str = "sink_versions/1";
const RULES_KEY: &str = "sink_rules/1";

/// By each sink's name, the patterns of the tables that it keeps a replica of, or else versions.
type SinkTables = BTreeMap<String, Vec<String>>;

fn configured(config: &Config, output: OutputKind) -> SinkTables {
    let patterns =
        |sink: &SinkConfig| sink.tables.iter().filter(|_| sink.writes(output)).map(Pattern::to_string).collect();
    // The list for replicas names every sink, and so tells which are new.
    let sinks = config.sinks.iter().filter(|sink| output == OutputKind::Replica || sink.writes(output));
    sinks.map(|sink| (sink.name.to_string(), patterns(sink))).collect()
}

fn patterns_of(tables: &SinkTables, sink: &SinkConfig) -> Vec<Pattern> {
    tables.get(&*sink.name).into_iter().flatten().filter_map(|it| it.parse().ok()).collect()
}

/// By each sink's name, the pattern of each rule, and what stands for the rule.
type SinkRules = BTreeMap<String, BTreeSet<(String, String)>>;

fn configured_rules(config: &Config) -> SinkRules {
    let digests = |sink: &SinkConfig| {
        // A producer that lacks the key leaves a change of it to the sink.
        let proof = sink.mask_key().ok().flatten().map(|key| key.fingerprint());
        let digest = |rule: &SinkTableConfig| {
            let RowRules { filter, masks } = rule.row_rules();
            let sorted = |names: &[Text]| BTreeSet::from_iter(names.iter().map(|name| name.to_string()));
            let (columns, excluded) = (rule.columns.as_deref().map(sorted), sorted(&rule.exclude_columns));
            let proof = proof.as_ref().filter(|_| masks.values().any(|mask| *mask == Mask::Hash));
            let masks = Vec::from_iter(masks.iter().map(|(name, mask)| (&**name, mask.word())));
            let facts = serde_json::json!([columns, excluded, filter.map(|it| it.text()), masks, proof]);
            (rule.name().to_string(), short_hash(&facts.to_string()))
        };
        sink.table.iter().filter(|rule| rule.shapes()).map(digest).collect()
    };
    config.sinks.iter().filter(|sink| sink.shapes()).map(|sink| (sink.name.to_string(), digests(sink))).collect()
}

fn rules_of<'a>(rules: &'a SinkRules, sink: &SinkConfig, table: &TableName) -> BTreeSet<&'a String> {
    let matches = |pattern: &String| pattern.parse::<Pattern>().is_ok_and(|it| it.matches(table));
    let own = rules.get(&*sink.name).into_iter().flatten();
    own.filter(|(pattern, _)| matches(pattern)).map(|(_, digest)| digest).collect()
}

impl Capture {
    /// Compares the sinks' settings with those in `state`. Call it between transactions.
    pub(crate) fn load_added_tables(&mut self, state: &ProducerState) -> Result<()> {
        let (before, now) =
            (entry::<SinkTables>(state, KEY)?.unwrap_or_default(), configured(&self.config, OutputKind::Replica));
        let versions =
            [entry(state, VERSIONS_KEY)?.unwrap_or_default(), configured(&self.config, OutputKind::Versions)];
        let rules = [entry(state, RULES_KEY)?.unwrap_or_default(), configured_rules(&self.config)];
        if before == now && versions[0] == versions[1] && rules[0] == rules[1] {
            return Ok(());
        }
        // A sink that is new reads the log from its beginning.
        let known = self.config.sinks.iter().filter(|sink| sink.keeps_rows() && before.contains_key(&*sink.name));
        let earlier = |sink: &SinkConfig| {
            let outputs = [(OutputKind::Replica, &before), (OutputKind::Versions, &versions[0])].into_iter();
            outputs.filter(|(output, _)| sink.writes(*output)).map(|(_, tables)| patterns_of(tables, sink)).collect()
        };
        let known: Vec<(_, Vec<Vec<Pattern>>)> = known.map(|sink| (sink, earlier(sink))).collect();
        for definition in self.feed.tables.definitions().values().cloned().collect::<Vec<_>>() {
            let name = definition.table_name();
            let is_changed = |sink| rules_of(&rules[0], sink, &name) != rules_of(&rules[1], sink, &name);
            let gaining = known.iter().filter(|(sink, patterns)| {
                sink.takes(&name) && (patterns.iter().any(|it| !any_matches(it, &name)) || is_changed(sink))
            });
            let sinks: Vec<_> = gaining.map(|(sink, _)| sink.name.to_string()).collect();
            if !sinks.is_empty() {
                tracing::info!("{name} will be loaded for {}, whose settings for it have changed", sinks.join(" and "));
                self.feed.transact(|feed| feed.tables.define(definition, Some(Audience { sinks }), &mut feed.output));
            }
        }
        self.feed.note(KEY, Some(&now));
        if versions[0] != versions[1] {
            self.feed.note(VERSIONS_KEY, Some(&versions[1]).filter(|it| !it.is_empty()));
        }
        if rules[0] != rules[1] {
            self.feed.note(RULES_KEY, Some(&rules[1]).filter(|it| !it.is_empty()));
        }
        Ok(())
    }
}
