//! Keeps tables quick to read and their storage bounded, with no other engine's help.

mod expiry;
mod leftovers;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::TableName;
use uuid::Uuid;

use self::expiry::{Retention, expire, kept_refs};
use self::leftovers::Leftovers;
use crate::commit::StateTable;
use crate::{Catalog, Loaded, Table};

/// The stream waits for upkeep, so no further table is begun after this long.
const SHARE: Duration = Duration::from_secs(2);
const HOUR: Duration = Duration::from_secs(3600);
/// Every commit rewrites the list of a table's snapshots. At the default interval, a week has fewer.
const MAX_SNAPSHOTS: usize = 20_000;
/// The state table keeps a few snapshots for those who are reading it, and drops the others in batches.
const STATE_SNAPSHOTS: usize = 4;
const STATE_BATCH: usize = 16;

/// When each table is next looked at. A session begins with all of them due.
#[derive(Default)]
pub(crate) struct Schedule {
    /// Where the last share of compaction ended.
    cursor: usize,
    expiry: HashMap<Uuid, Instant>,
    sweep: HashMap<Uuid, Instant>,
}

/// Tells whether a table's turn has come, and if so sets the next one.
fn take_turn(turns: &mut HashMap<Uuid, Instant>, id: Uuid, interval: Duration) -> bool {
    let is_due = turns.get(&id).is_none_or(|due| *due <= Instant::now());
    if is_due {
        turns.insert(id, Instant::now() + interval);
    }
    is_due
}

impl Schedule {
    /// Compacts tables in turn, and leaves the result waiting in them.
    pub(crate) async fn compact(&mut self, tables: &mut [&mut Table]) -> Result<()> {
        let started = Instant::now();
        for _ in 0..tables.len() {
            self.cursor = (self.cursor + 1) % tables.len();
            tables[self.cursor].compact().await?;
            if started.elapsed() > SHARE {
                break;
            }
        }
        Ok(())
    }

    /// Expires snapshots and removes leftovers where that is due. Nothing may wait in the tables.
    pub(crate) async fn tidy(&mut self, state: &mut StateTable, tables: &[&mut Table], keep: Duration) -> Result<()> {
        let (started, own) = (Instant::now(), state.loaded().clone());
        let retention = Retention::Recent { age: keep, count: MAX_SNAPSHOTS };
        let mut leftovers = Vec::new();
        for known in tables.iter().map(|table| table.loaded()).chain([&own]) {
            let id = known.metadata.uuid();
            let expires = retention.may_expire(known) && take_turn(&mut self.expiry, id, HOUR.min(keep / 16));
            // A sweep fences other copies. If each did that at its start, two copies might never get to commit.
            let sweeps = state.has_advanced() && take_turn(&mut self.sweep, id, HOUR);
            if !expires && !sweeps {
                continue;
            }
            let tidied = async {
                let catalog = state.catalog();
                if expires && !expire(&*catalog, known, retention).await?.1 {
                    self.expiry.remove(&id);
                }
                if sweeps {
                    leftovers.push(Leftovers::find(&*catalog, known).await?);
                }
                Ok(())
            };
            if let Err(error) = tidied.await {
                postpone(&known.name, state.explain(error).await)?;
            }
            if started.elapsed() > SHARE {
                break;
            }
        }
        if leftovers.iter().any(Leftovers::has_files) {
            state.fence().await?;
        }
        for found in leftovers {
            let name = found.table().name.clone();
            found.remove(&*state.catalog()).await.or_else(|error| postpone(&name, error))?;
        }
        Ok(())
    }
}

/// Reports a failure that need not stop the stream.
fn postpone(table: &TableName, error: Error) -> Result<()> {
    if error.kind() == ErrorKind::Superseded {
        return Err(error);
    }
    tracing::warn!(help = error.advice(), "cannot remove old files of {table} for now: {}", error.summary());
    Ok(())
}

/// Removes the tables' earlier snapshots and every file that they no longer need, as an erasure demands.
pub(crate) async fn purge(state: &mut StateTable, tables: Vec<Loaded>) -> Result<()> {
    let (catalog, mut leftovers) = (state.catalog(), Vec::new());
    for table in tables {
        while !expire(&*catalog, &table, Retention::Current).await?.1 {}
        let now = load_whole(&*catalog, &table).await?;
        if now.metadata.uuid() == state.loaded().metadata.uuid() {
            // Its earlier metadata files have earlier requests, and the reason of a stop may quote a value.
            let earlier = now.metadata.metadata_log().iter().filter(|_| may_delete(&now));
            now.store.delete(&Vec::from_iter(earlier.map(|entry| entry.metadata_file.clone()))).await?;
            state.refresh(now);
        } else {
            warn_of_kept_snapshots(&now)?;
        }
        leftovers.push(Leftovers::find(&*catalog, &table).await?);
    }
    if leftovers.iter().any(Leftovers::has_files) {
        state.fence().await?;
    }
    for found in leftovers {
        found.remove(&*catalog).await?;
    }
    Ok(())
}

fn warn_of_kept_snapshots(table: &Loaded) -> Result<()> {
    let mut keepers = kept_refs(table)?;
    keepers.extend((!may_delete(table)).then(|| "gc.enabled = false".into()));
    if !keepers.is_empty() {
        tracing::warn!(
            help = "remove what keeps them; they then expire after keep_snapshots",
            "earlier snapshots of {} may still hold erased values; they are kept by {}",
            table.name,
            keepers.join(", ")
        );
    }
    Ok(())
}

/// Loads a table anew, with every snapshot. Only that may decide which files are needless.
async fn load_whole(catalog: &dyn Catalog, known: &Loaded) -> Result<Loaded> {
    let found = catalog.load_whole(&known.name).await?.filter(|table| table.metadata.uuid() == known.metadata.uuid());
    found.ok_or_else(|| Error::transient(format!("another engine has dropped or renamed {}", known.name)))
}

/// Drops the state table's earlier snapshots once there are enough of them.
pub(crate) async fn trim_state(state: &mut StateTable) {
    if state.loaded().metadata.snapshots().len() >= STATE_SNAPSHOTS + STATE_BATCH {
        let retention = Retention::Recent { age: Duration::MAX, count: STATE_SNAPSHOTS };
        match expire(&*state.catalog(), state.loaded(), retention).await {
            Ok((now, _)) => state.refresh(now),
            // If another copy is the cause, the next commit says so.
            Err(error) => _ = postpone(&state.loaded().name, state.explain(error).await),
        }
    }
}

/// Tells whether the table's owner lets writers delete its files, by Iceberg's own property.
pub(crate) fn may_delete(table: &Loaded) -> bool {
    table.metadata.properties().get("gc.enabled").is_none_or(|value| value.eq_ignore_ascii_case("true"))
}
