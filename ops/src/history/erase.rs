//! Lists what an erasure would do, and leaves the request for it.

use std::sync::Arc;

use serde::Serialize;
use txtrail_log::annotations::MASKS_KEY;
use txtrail_log::kafka::peek_at_log;
use txtrail_log::kafka::state_topic::submit;
use txtrail_log::state::{TABLE_KEY, entries, entry};
use txtrail_producer::SourceSnapshots;
use txtrail_runtime::config::{Config, Pattern, SinkConfig, suggest};
use txtrail_runtime::erasure::{ColumnName, Erasure};
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::link::{ProducerState, Recovered};
use txtrail_runtime::snapshot::SnapshotReader;
use txtrail_runtime::{Error, ErrorKind, Result, tasks};
use txtrail_schemas::{Column, Definition, Kind, Value, cells};
use txtrail_sink::query::{split_key, typed_value};
use txtrail_sink::{ErasureListing, Target};

use super::copies::{self, TopicExpiry};
use crate::ask::{ask, ask_target};
use crate::checkpoints;

pub struct EraseOptions<'a> {
    pub table: &'a Pattern,
    /// The key's values in order, or COLUMN=VALUE for each.
    pub key: &'a [String],
    /// The columns to erase. An empty list means all but the key.
    pub columns: &'a [String],
    /// The one sink to erase it from, or None for every sink.
    pub sink: Option<&'a str>,
    /// Leaves the request. Otherwise nothing changes.
    pub is_confirmed: bool,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct EraseReport {
    pub table: String,
    pub key: String,
    pub columns: Vec<String>,
    /// The id that each sink's `erase` event will have, once it is asked for.
    pub erasure: Option<String>,
    pub sinks: Vec<SinkErasure>,
    pub warnings: Vec<String>,
    pub topics: Vec<TopicExpiry>,
    pub out_of_reach: Vec<String>,
    /// Names the sinks that no request will reach.
    #[serde(skip)]
    missed: Vec<String>,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct SinkErasure {
    pub sink: String,
    /// None if its target has not answered.
    #[serde(flatten)]
    pub listing: Option<ErasureListing>,
}

impl EraseReport {
    pub fn outcome(&self) -> Result<()> {
        let Some(sink) = self.missed.first() else { return Ok(()) };
        Err(Error::stop(format!("cannot leave the request for sink {}", self.missed.join(" and ")))
            .help(format!("once its target answers, run this again with --sink {sink}")))
    }
}

pub async fn erase(config: &Arc<Config>, options: EraseOptions<'_>) -> Result<EraseReport> {
    let sinks = match options.sink {
        Some(name) => vec![config.sink(Some(name))?],
        None => config.sinks.iter().collect(),
    };
    let (cluster, mut erasure) = (Cluster::configured(config)?, Erasure::new());
    let Recovered { head, state, .. } = log_end(config, cluster.clone()).await?;
    let captured: Vec<Definition> = entries(&state, TABLE_KEY)?.into_values().collect();
    let (table, is_captured) = match find_table(options.table, &captured)? {
        Some(table) => (table, true),
        None => (find_past_table(config, &sinks, options.table, &captured).await?, false),
    };
    (erasure.table_id, erasure.table, erasure.sink) = (table.id, table.table_name(), options.sink.map(Into::into));
    // What the log has already is never later than the request, however far the source's clock is ahead of this one.
    erasure.asked_micros = erasure.asked_micros.max(head.as_ref().map_or(0, |head| head.clock_micros));
    erasure.stream = head.filter(|_| is_captured).unwrap_or_default().stream;
    let typed = read_key(config, (&table, &state), options.key, &mut erasure)?;
    erasure.columns = options.columns.iter().map(|name| read_column(&table, &erasure, name)).collect::<Result<_>>()?;

    let (mut listed, mut warnings) = (Vec::new(), Vec::new());
    for sink in &sinks {
        let (listing, name) = (list(config, sink, &erasure, &table).await?, sink.name.to_string());
        match &listing {
            Ok(listing) => warnings.extend(listing.warnings.iter().map(|it| format!("in sink {name}, {it}"))),
            Err(error) => warnings.push(format!("sink {name} cannot be counted: {}", error.summary())),
        }
        listed.push(SinkErasure { sink: name, listing: listing.ok() });
    }
    let listings = || listed.iter().filter_map(|it| it.listing.as_ref());
    let is_known = |it: &&ColumnName| it.id.is_some() || listings().any(|own| own.known_columns.contains(&it.name));
    if let Some(ColumnName { name, .. }) = erasure.columns.iter().find(|it| !is_known(it)) {
        return Err(Error::config(format!("{} has no column {name}, nor has its history", erasure.table))
            .help(suggest(name, &Vec::from_iter(table.columns.iter().map(|it| &*it.name)))));
    }
    if is_captured {
        let keys = listings().flat_map(|it| it.open_keys.clone()).collect();
        warnings.extend(look_in_source(config, (&table, state), &erasure, keys).await);
    }
    let names: Vec<_> = listings().flat_map(|it| it.table_names.clone()).chain([erasure.table.clone()]).collect();
    let missed = match (&cluster, erasure.request()) {
        _ if !options.is_confirmed => Vec::new(),
        (Some(cluster), (key, value)) => submit(cluster, key, value).await.map(|()| Vec::new())?,
        (None, _) => leave_in_targets(config, &erasure, sinks.iter().copied().zip(&listed)).await,
    };
    Ok(EraseReport {
        table: erasure.table.to_string(),
        key: typed,
        columns: options.columns.to_vec(),
        erasure: options.is_confirmed.then(|| erasure.id.to_string()),
        topics: copies::in_kafka(config, cluster, &names).await,
        out_of_reach: copies::out_of_reach(config, &erasure.table),
        sinks: listed,
        warnings,
        missed,
    })
}

async fn log_end(config: &Arc<Config>, cluster: Option<Cluster>) -> Result<Recovered> {
    let config = config.clone();
    tasks::on_thread(move || match cluster {
        Some(cluster) => peek_at_log(&cluster),
        None => checkpoints::furthest(checkpoints::ask_all(&config)).map(checkpoints::log_end),
    })
    .await
}

fn find_table(name: &Pattern, tables: &[Definition]) -> Result<Option<Definition>> {
    let found: Vec<_> = tables.iter().filter(|table| name.matches(&table.table_name())).collect();
    if found.iter().all(|table| table.table_name() == found[0].table_name()) {
        return Ok(found.first().copied().cloned());
    }
    let names: Vec<_> = found.iter().map(|table| table.table_name().to_string()).collect();
    Err(Error::config(format!("{name} is more than one table")).help(format!("name one of {}", names.join(", "))))
}

/// Finds a table that is no longer captured, and whose history a sink still has.
async fn find_past_table(
    config: &Config,
    sinks: &[&SinkConfig],
    name: &Pattern,
    captured: &[Definition],
) -> Result<Definition> {
    let mut known = captured.to_vec();
    for sink in sinks {
        known.extend(async { Target::new(config.pipeline(), sink)?.tables().await }.await.unwrap_or_default());
    }
    find_table(name, &known)?.ok_or_else(|| {
        let names: Vec<_> = known.iter().flat_map(|it| [it.table_name().to_string(), it.name.clone()]).collect();
        let help = match &names[..] {
            [] => "start the pipeline first".into(),
            _ => suggest(&name.to_string(), &Vec::from_iter(names.iter().map(|it| &**it))),
        };
        Error::config(format!("{name} is no table that this pipeline has captured")).help(help)
    })
}

/// Gives the erasure its key, as the log has that. Returns it as it was typed.
fn read_key(
    config: &Config,
    (table, state): (&Definition, &ProducerState),
    words: &[String],
    erasure: &mut Erasure,
) -> Result<String> {
    let is_key = !table.key.is_empty();
    let columns: Vec<_> = if is_key { table.key_columns().collect() } else { table.columns.iter().collect() };
    let pairs = split_key(&erasure.table, (&columns, is_key), words)?;
    let masks: std::collections::BTreeMap<String, String> =
        entry(state, &format!("{MASKS_KEY}{}", table.id))?.unwrap_or_default();
    // The state has forgotten the masks of a table that is gone.
    let is_hashed_by_rule = |column: &Column| {
        let rules = config.source.table.iter().filter(|rule| rule.name().matches(&table.table_name()));
        let mut masks = rules.flat_map(|rule| rule.row_rules().masks);
        erasure.stream.is_nil() && masks.any(|(name, mask)| **name == *column.name && mask.word() == "hash")
    };
    let mut key = Vec::new();
    for column in columns {
        let Some((_, typed)) = pairs.iter().find(|(given, _)| given.id == column.id) else { continue };
        let text =
            match masks.get(&column.id.to_string()).map(|it| &**it).or(is_hashed_by_rule(column).then_some("hash")) {
                None => typed_value(column, typed)?.values().next().and_then(|it| it.to_text(column.data_type.kind)),
                Some("hash") => {
                    let missing = || Error::config(format!("{} is hashed, and [source] has no mask_key", column.name));
                    let hash = config.source.mask_key()?.ok_or_else(missing)?.hash(Value::text(typed), Kind::Text);
                    Some(String::from_utf8_lossy(&hash).into_owned())
                }
                Some(_) => return Err(Error::config(format!("{} is masked, so it cannot name a row", column.name))),
            };
        key.push((ColumnName { id: Some(column.id), name: column.name.clone() }, text.unwrap_or_default()));
    }
    erasure.key = key;
    Ok(Vec::from_iter(pairs.iter().map(|(column, text)| format!("{} = {text}", column.name))).join(", "))
}

fn read_column(table: &Definition, erasure: &Erasure, name: &str) -> Result<ColumnName> {
    if erasure.key.iter().any(|(column, _)| column.name == name) {
        return Err(Error::config(format!("{name} is part of the key, which stays")).help("leave it out of --columns"));
    }
    Ok(ColumnName { id: table.place_of(name).map(|place| table.columns[place].id), name: name.into() })
}

/// The inner error says that the target does not answer, which keeps no other sink from the erasure.
async fn list(
    config: &Arc<Config>,
    sink: &SinkConfig,
    erasure: &Erasure,
    table: &Definition,
) -> Result<Result<ErasureListing>> {
    let (shared, own) = (config.clone(), sink.clone());
    if let Err(error) = tasks::on_thread(move || ask_target(&shared, &own)).await {
        return Ok(Err(error));
    }
    match Target::new(config.pipeline(), sink)?.list_erasure(erasure, table).await {
        Err(error) if error.kind() != ErrorKind::Transient => {
            Err(error.context(format!("cannot look up that key in sink {}", &*sink.name)))
        }
        outcome => Ok(outcome),
    }
}

/// Warns if the source has a row with the erasure's key, or with one of the `keys` that the row has had since.
async fn look_in_source(
    config: &Arc<Config>,
    (table, state): (&Definition, ProducerState),
    erasure: &Erasure,
    mut keys: Vec<Vec<String>>,
) -> Option<String> {
    keys.push(erasure.key.iter().map(|(_, text)| text.clone()).collect());
    let places: Vec<_> = erasure.key.iter().filter_map(|(column, _)| table.place_of(&column.name)).collect();
    let (config, table) = (config.clone(), table.clone());
    let look = async move || {
        let (mut source, mut is_there) = (SourceSnapshots::new(config.clone(), Cluster::configured(&config)?), false);
        let mut compare = |row: &[u8]| {
            let text = |&place: &usize| cells(row).nth(place)?.0.to_text(table.columns[place].data_type.kind);
            is_there |= places.iter().map(text).collect::<Option<_>>().is_some_and(|key| keys.contains(&key));
            Ok(())
        };
        source.connect(state).await?;
        source.hold(&table, false).await?;
        source.scan(&table, Some(&keys[..]).filter(|_| !table.key.is_empty()), &mut compare).await?;
        Ok(is_there)
    };
    match tasks::on_thread(move || ask("the source", look)).await {
        Ok(false) => None,
        Ok(true) => Some(
            "the row still exists in the source, so its next change or load brings its values back; delete or change it \
             there, and then erase it"
                .into(),
        ),
        Err(error) => Some(format!("cannot tell whether the source still has the row: {}", error.summary())),
    }
}

/// Leaves the request where a pipeline without Kafka looks for it, and names the sinks that it will not reach.
///
/// One request serves every sink, also one that is away, but only a target that may see the key can hold it. Failing
/// that, each gets one of its own.
async fn leave_in_targets(
    config: &Config,
    erasure: &Erasure,
    sinks: impl Iterator<Item = (&SinkConfig, &SinkErasure)> + Clone,
) -> Vec<String> {
    let leave = async |sink, request: &Erasure| {
        let left = async { Target::new(config.pipeline(), sink)?.request_erasure(request).await };
        left.await.inspect_err(|error| tracing::warn!("sink {}: {}", &*sink.name, error.summary())).is_ok()
    };
    let (mut is_held, mut missed) = (false, Vec::new());
    for (sink, listed) in sinks.clone() {
        if listed.listing.as_ref().is_some_and(|it| it.own_request.is_none()) {
            is_held |= leave(sink, erasure).await;
        }
    }
    for (sink, SinkErasure { listing, .. }) in sinks.filter(|_| !is_held) {
        let is_served = match listing {
            Some(ErasureListing { has_table: false, .. }) => true,
            Some(ErasureListing { own_request: Some(own), .. }) => leave(sink, own).await,
            _ => false,
        };
        missed.extend((!is_served).then(|| sink.name.to_string()));
    }
    missed
}
