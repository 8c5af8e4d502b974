//! Finds out whether anyone still writes to the source. It takes no lock, so it holds up no writer that there is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use txtrail_producer::SourceSnapshots;
use txtrail_runtime::config::{Config, Pattern, SinkConfig, any_matches};
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::snapshot::{Since, SnapshotReader};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Definition, TableName};
use txtrail_sink::{TableState, Target, TargetStatus};

use super::server::{Objects, Server};

/// A writer may be txtrail's own, or the application's last. InnoDB renews its list only after 100 ms without a reader.
const LOOK_AGAIN: Duration = Duration::from_millis(150);
const MOST_LOOKS: usize = 8;
const STATISTICS_LAG: Duration = Duration::from_secs(2);
const MOST_NAMES: usize = 5;

fn not_quiet(why: impl Into<String>) -> Error {
    let help = "stop everything that writes to the source, and run the command again";
    Error::stop(why).context("the source is not quiet").help(help)
}

/// Fails if a transaction that has written by now stays open. Later ones do not count, or a busy neighbour would.
pub(super) async fn refuse_writers(source: &mut Server) -> Result<()> {
    let mut writers = source.writers().await?.unwrap_or_default();
    for _ in 1..MOST_LOOKS {
        if writers.is_empty() {
            break;
        }
        tokio::time::sleep(LOOK_AGAIN).await;
        let now = source.writers().await?.unwrap_or_default();
        writers.retain(|writer| now.iter().any(|it| it.who == writer.who));
    }
    if writers.is_empty() {
        return Ok(());
    }
    Err(not_quiet(format!("a transaction that has written is open: {}", some(writers.iter().map(|it| &it.who)))))
}

/// Fails if the catalog shows a write that no pipeline would. The statistics count only for tables without a replica.
pub(super) fn refuse_changes(before: &Objects, now: &Objects, replicas: &BTreeMap<TableName, TableName>) -> Result<()> {
    type Values = BTreeMap<TableName, Option<String>>;
    // A schema whose tables are all left behind is a neighbour's, who goes on working.
    let moved = BTreeSet::from_iter(replicas.keys().map(|it| &it.schema));
    let staying = BTreeSet::from_iter(before.tables.keys().map(|it| &it.schema).filter(|it| !moved.contains(it)));
    let changed = |before: &Values, now: &Values| {
        let names = before.keys().chain(now.keys()).filter(|it| !staying.contains(&it.schema));
        BTreeSet::from_iter(names.filter(|it| before.get(it) != now.get(it)).cloned())
    };
    let mut written = changed(&before.writes, &now.writes);
    written.retain(|table| !replicas.contains_key(table));
    let kinds = [
        (changed(&before.tables, &now.tables), "a table was created, altered or dropped meanwhile"),
        (written, "there was a write meanwhile to a table that is left behind"),
        (changed(&before.sequences, &now.sequences), "a write meanwhile has moved a sequence"),
    ];
    match kinds.into_iter().find(|(names, _)| !names.is_empty()) {
        Some((names, what)) => Err(not_quiet(format!("{what}: {}", some(names)))),
        None => Ok(()),
    }
}

pub(super) fn refuse_written(tables: BTreeSet<TableName>) -> Result<()> {
    if tables.is_empty() { Ok(()) } else { Err(not_quiet(format!("there was a write meanwhile to {}", some(tables)))) }
}

/// Names the tables whose changes are on their way to the sink. Beside a sink that runs this may fail, and then names none.
pub(super) async fn glance(config: &Arc<Config>, sink: &SinkConfig) -> BTreeSet<TableName> {
    Box::pin(async { Replay::open(config, sink, &[]).await?.unapplied().await }).await.unwrap_or_default()
}

/// Words the refusal for a write that the sink has applied. The server's statistics may need a moment to show its table.
pub(super) async fn name_write(
    config: &Arc<Config>,
    sink: &SinkConfig,
    source: &mut Server,
    before: &Objects,
) -> Error {
    let started = Instant::now();
    while started.elapsed() < STATISTICS_LAG {
        let Ok(now) = source.objects().await else { break };
        let changed = now.writes.into_iter().filter(|(table, writes)| before.writes.get(table) != Some(writes));
        let mut tables = glance(config, sink).await;
        tables.extend(changed.map(|(table, _)| table).filter(|it| config.source.captures(it)));
        if let Err(error) = refuse_written(tables) {
            return error;
        }
        tokio::time::sleep(LOOK_AGAIN).await;
    }
    not_quiet("there was a write meanwhile")
}

/// Reads the source from a fenced sink's checkpoint on, as `verify` does.
pub(super) struct Replay<'a> {
    sink: &'a SinkConfig,
    pub status: TargetStatus,
    tables: Vec<Definition>,
    source: SourceSnapshots,
}

impl<'a> Replay<'a> {
    /// Does all that need not come after the last write that is to be seen.
    pub(super) async fn open(config: &Arc<Config>, sink: &'a SinkConfig, ignored: &[Pattern]) -> Result<Self> {
        let target = Target::new(config.pipeline(), sink)?;
        let (status, mut tables) = tokio::try_join!(target.status(), target.tables())?;
        tables.retain(|table| status.tables.get(&table.id).is_some_and(|it| it.state != TableState::Retired));
        tables.retain(|table| !any_matches(ignored, &table.table_name()));
        let mut source = SourceSnapshots::new(config.clone(), Cluster::configured(config)?);
        if !tables.is_empty() {
            source.connect(status.state.clone()).await.map_err(unsure)?;
        }
        Ok(Self { sink, status, tables, source })
    }

    /// Names the tables that have changes which the target lacks.
    pub(super) async fn unapplied(self) -> Result<BTreeSet<TableName>> {
        let Self { sink, status, tables, mut source } = self;
        let Some(first) = tables.first() else { return Ok(BTreeSet::new()) };
        let since = Since { sink: &sink.name, bookmark: &status.head.bookmark, offset: status.offset, tables: &tables };
        source.pin().await.map_err(unsure)?;
        source.hold(first, true).await.map_err(unsure)?;
        let changed: BTreeSet<_> = source.changes(&since).await.map_err(unsure)?.iter().map(|it| it.table).collect();
        Ok(tables.iter().filter(|table| changed.contains(&table.id)).map(Definition::table_name).collect())
    }
}

fn unsure(error: Error) -> Error {
    error.context("cannot make sure that the source has had no write")
}

/// Lists the first few, and counts the rest.
pub(super) fn some(names: impl IntoIterator<Item: ToString>) -> String {
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(MOST_NAMES).map(|it| it.to_string())).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}
