//! Finds pipelines that lead in a circle, in which each change would echo for ever and overwrite newer ones.
//!
//! A producer notes which database it reads. A sink stores that note in its target, beside the records of its tables. A
//! producer that reads that target finds both, and notes where each of those tables comes from, however many pipelines
//! back. A sink refuses to write a table that its rows come from.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use txtrail_schemas::TableName;

use crate::config::{Config, SinkConfig, short_hash};
use crate::db::{Catalog, ChangeLog};
use crate::link::ProducerState;
use crate::{Error, Finding, Result};

const CAPTURE_KEY: &str = "lineage/1";
/// Is there while a sink has tables in the source that the producer may not read.
const UNREADABLE_KEY: &str = "lineage/1-unreadable";
const TABLE_KEY: &str = "lineage/1/";

/// A pipeline's hold on its source.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Capture {
    pipeline: String,
    /// The same under every address and role.
    database: String,
    /// What the pipeline keeps there for as long as it exists.
    trace: Trace,
    /// The pipeline whose cutover made this one. A cutover never lets both write, so the two are no loop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    way_back_of: Option<String>,
}

impl Capture {
    /// Tells whether the pipeline may still read this database. It does not if it is known to have been removed.
    async fn is_in(&self, database: &mut dyn Catalog) -> Result<bool> {
        match &self.trace {
            Trace::Slot(slot) => database.has_slot(slot).await,
            Trace::Triggers => database.has_triggers(&short_hash(&self.pipeline)).await,
            Trace::Nothing => Ok(true),
        }
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
enum Trace {
    Slot(String),
    Triggers,
    /// Reading a binlog leaves none.
    Nothing,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Ancestor {
    capture: Capture,
    table: TableName,
}

/// The tables that a source's table gets its rows from, through other pipelines.
#[derive(Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Lineage {
    pub table: TableName,
    ancestors: BTreeSet<Ancestor>,
}

/// What matters here of the record that a sink keeps for each table.
#[derive(Deserialize)]
struct Record {
    definition: TableName,
    state: String,
    replica: Option<Placed>,
    ct: Option<Placed>,
    acd: Option<Placed>,
    versions: Option<Placed>,
}

#[derive(Deserialize)]
struct Placed {
    name: TableName,
}

/// What one sink has stored in its target about lineage.
#[derive(Default)]
struct StoredBySink {
    notes: ProducerState,
    records: Vec<String>,
}

/// Reads the lineage notes and the tables' records of each sink that has such notes in a database.
async fn read_sinks(database: &mut dyn Catalog) -> Result<Vec<StoredBySink>> {
    let mut sinks = BTreeMap::<_, StoredBySink>::new();
    for prefix in database.store_prefixes().await? {
        let notes = format!("SELECT pipeline, sink, name, value FROM {prefix}state WHERE name LIKE '{CAPTURE_KEY}%'");
        for row in database.query(&notes).await? {
            let Ok([pipeline, sink, Some(name), Some(value)]) = <[_; 4]>::try_from(row) else { continue };
            sinks.entry((prefix.clone(), pipeline, sink)).or_default().notes.insert(name, value);
        }
        for row in database.query(&format!("SELECT pipeline, sink, record FROM {prefix}tables")).await? {
            let Ok([pipeline, sink, record]) = <[_; 3]>::try_from(row) else { continue };
            sinks.entry((prefix.clone(), pipeline, sink)).and_modify(|it| it.records.extend(record));
        }
    }
    Ok(sinks.into_values().collect())
}

/// Connects to a sink's target. Gives None for a file that is yet to be made.
async fn open_target(sink: &SinkConfig) -> Result<Option<Box<dyn Catalog>>> {
    let url = sink.target_url()?.into_source();
    if url.file().is_some_and(|path| !path.exists()) { Ok(None) } else { url.open_catalog("target").await.map(Some) }
}

/// Names the forward pipeline, if the configuration is one that `cutover --way-back` writes.
fn way_back_of(config: &Config) -> Option<String> {
    let sink = config.sinks.first().filter(|sink| sink.migrate && config.pipeline().ends_with("_back"))?;
    sink.ended_pipelines.last().map(|name| name.to_string())
}

fn key_of(table: &TableName) -> String {
    format!("{TABLE_KEY}{}", short_hash(&table.to_string()))
}

pub fn is_key(key: &str) -> bool {
    key.starts_with(CAPTURE_KEY)
}

impl Lineage {
    pub fn parse(key: &str, value: &str) -> Option<Self> {
        key.starts_with(TABLE_KEY).then(|| serde_json::from_str(value).ok())?
    }
}

/// Makes the warning for a source that `read` cannot ask.
pub fn unknown(error: &Error) -> Finding {
    Finding {
        message: format!("cannot tell whether pipelines lead in a loop through this source: {}", error.summary()),
        fix: error.advice().map(Into::into),
    }
}

/// Returns the entries that the producer's state should have now. The inner error is for a captured table that comes
/// from this very pipeline.
pub async fn read(config: &Config) -> Result<Result<ProducerState>> {
    let url = config.source.url()?;
    let mut source = url.open_catalog("source").await?;
    let trace = match url.change_log() {
        _ if config.source.uses_triggers() => Trace::Triggers,
        Some(ChangeLog::Slot) => Trace::Slot(config.slot()),
        _ => Trace::Nothing,
    };
    let (pipeline, way_back_of) = (config.pipeline().into(), way_back_of(config));
    let own = Capture { pipeline, database: source.identity().await?, trace, way_back_of };
    let captures = |table: &TableName| match url.default_schema() {
        Some(schema) => config.source.captures_in(table, schema),
        None => config.source.captures(table),
    };
    let mut tables = BTreeMap::<TableName, BTreeSet<Ancestor>>::new();
    let mut entries = ProducerState::from([(CAPTURE_KEY.into(), serde_json::to_string(&own).expect("plain data"))]);
    let sinks = match read_sinks(&mut *source).await {
        Err(error) if error.has_code(&["42501"]) => {
            entries.insert(UNREADABLE_KEY.into(), "true".into());
            Vec::new()
        }
        sinks => sinks?,
    };
    for sink in sinks {
        let capture = sink.notes.get(CAPTURE_KEY).and_then(|json| serde_json::from_str::<Capture>(json).ok());
        // A pipeline does not capture what its own sinks make in its source.
        let is_foreign = |it: &Capture| *it != own && it.way_back_of.as_ref() != Some(&own.pipeline);
        let Some(capture) = capture.filter(is_foreign) else { continue };
        let records = sink.records.iter().filter_map(|json| serde_json::from_str::<Record>(json).ok());
        for Record { definition, replica, ct, acd, versions, .. } in records.filter(|it| it.state != "retired") {
            let key = key_of(&definition);
            let earlier = sink.notes.get(&key).and_then(|json| Lineage::parse(&key, json));
            let mut ancestors = earlier.map(|it| it.ancestors).unwrap_or_default();
            ancestors.insert(Ancestor { capture: capture.clone(), table: definition });
            for Placed { name } in [replica, ct, acd, versions].into_iter().flatten().filter(|it| captures(&it.name)) {
                tables.entry(name).or_default().extend(ancestors.iter().cloned());
            }
        }
    }
    let json = |value| serde_json::to_string(&value).expect("plain data");
    for (table, ancestors) in tables {
        // A table that comes from itself is for the sinks to refuse, which can tell whether the circle is still closed.
        let is_own_output = |it: &&Ancestor| it.capture == own && it.table != table;
        if let Some(Ancestor { table: first, .. }) = ancestors.iter().find(is_own_output) {
            return Ok(Err(Error::stop(format!(
                "{table} comes from this pipeline's own output for {first}, by way of another pipeline, so each change would go round for ever"
            ))
            .help("leave it out with source.exclude")));
        }
        entries.insert(key_of(&table), json(Lineage { table, ancestors }));
    }
    Ok(Ok(entries))
}

/// Tells whether a sink would close a circle.
#[derive(Default)]
#[non_exhaustive]
pub struct LoopGuard {
    /// The target's identity, once it was needed.
    identity: Option<String>,
}

impl LoopGuard {
    /// Fails, at a sink's first start, if the note says that its source's lineage is hidden, and its target is a source
    /// too.
    pub async fn admit_unreadable(&self, sink: &SinkConfig, key: &str) -> Result<()> {
        if key != UNREADABLE_KEY {
            return Ok(());
        }
        let Some(mut target) = open_target(sink).await? else { return Ok(()) };
        if !target.is_source().await? {
            return Ok(());
        }
        Err(Error::stop(
            "this sink may close a loop: a pipeline writes its source, another reads its target, and the source's user may \
             not read which they are",
        )
        .help("in the source, GRANT USAGE ON SCHEMA txtrail and SELECT ON txtrail.tables, txtrail.state to that user"))
    }

    /// Fails if `replica`, in the sink's target, is a table that its source table's rows come from.
    pub async fn admit(&mut self, sink: &SinkConfig, lineage: &Lineage, replica: &TableName) -> Result<()> {
        let has_ended = |it: &Ancestor| sink.ended_pipelines.iter().any(|name| **name == it.capture.pipeline);
        for Ancestor { capture, .. } in lineage.ancestors.iter().filter(|it| it.table == *replica && !has_ended(it)) {
            if self.identity.as_ref().is_some_and(|it| *it != capture.database) {
                continue;
            }
            let Some(mut target) = open_target(sink).await? else { return Ok(()) };
            if *self.identity.insert(target.identity().await?) == capture.database
                && capture.is_in(&mut *target).await?
            {
                let (pipeline, table) = (&capture.pipeline, &lineage.table);
                return Err(Error::stop(format!(
                    "writing {table} to {replica} would close a loop: the pipeline {pipeline} brings that table's changes \
                     to this source, so each would echo for ever and overwrite newer ones"
                ))
                .help(format!(
                    "leave the table out of one of the two pipelines; or end {pipeline} with `txtrail remove`, and if it \
                     reads a binlog, also set ended_pipelines = [\"{pipeline}\"] in this sink"
                )));
            }
        }
        Ok(())
    }
}
