//! Lists, retries and discards parked changes, for `txtrail errors`.
//!
//! Listing and showing only read. A retry or a discard holds the checkpoint while it works, so a running sink waits for it.

use std::collections::BTreeMap;

use serde::Serialize;
use txtrail_runtime::config::OutputKind;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Change, Definition, TableId};

use super::calls::run_method;
use super::database::Database;
use super::driver::SqlRead;
use super::parking::{ErrorTables, ParkedChange, Which};
use super::rows::Rows;
use super::unfit::UnfitTally;
use super::versions;
use super::writer::{Writer, without_replay};
use crate::destination::Flow;
use crate::plan::ReplicaState;
use crate::shaping::TableShape;

/// How many changes share a transaction, so that a running sink never waits long.
const AT_ONCE: usize = 200;

pub enum Selection {
    All,
    Numbers(Vec<u64>),
}

#[derive(Serialize)]
pub struct ParkedDetail {
    #[serde(flatten)]
    pub change: ParkedChange,
    /// The name and text of each value that the source sent.
    pub old: Vec<(String, Option<String>)>,
    pub new: Vec<(String, Option<String>)>,
}

pub struct ParkedChanges {
    database: Database,
    target: Box<dyn SqlRead>,
    /// The error tables, if a sink has ever started on the target.
    tables: Option<ErrorTables>,
}

impl ParkedChanges {
    pub(crate) async fn connect(database: &Database) -> Result<Self> {
        let mut target = database.connect_read_only().await?;
        let tables = ErrorTables::find(&mut *target, database.owner()).await?;
        Ok(Self { database: database.clone(), target, tables })
    }

    pub async fn list(&mut self, selection: &Selection) -> Result<Vec<ParkedChange>> {
        let mut changes = match &self.tables {
            Some(tables) => tables.read(&mut *self.target, Which::All).await?,
            None => Vec::new(),
        };
        if let Selection::Numbers(numbers) = selection {
            changes.retain(|change| numbers.contains(&change.number));
            if let Some(missing) = numbers.iter().find(|&&number| changes.iter().all(|change| change.number != number))
            {
                return Err(Error::stop(format!("no change with the number {missing} is parked"))
                    .help("see `txtrail errors list`"));
            }
        }
        Ok(changes)
    }

    pub async fn show(&mut self, change: ParkedChange) -> Result<ParkedDetail> {
        let sides = match &self.tables {
            Some(tables) => tables.read_values(&mut *self.target, &change).await?,
            None => Default::default(),
        };
        let [old, new] = sides.map(|values| values.into_iter().filter_map(|it| Some((it.name?, it.text))).collect());
        Ok(ParkedDetail { change, old, new })
    }

    /// Applies the changes, and returns those that are refused again, with their new errors.
    pub async fn retry(&mut self, mut changes: Vec<ParkedChange>) -> Result<Vec<ParkedChange>> {
        let Some(mut writer) = self.writer(&changes).await? else { return Ok(changes) };
        // One may depend on another that comes after it, as a child on its parent.
        loop {
            let before = changes.len();
            changes = without_replay(settle(&mut writer, &changes, Settling::Retry).await)?;
            if changes.len() == before || changes.is_empty() {
                return Ok(changes);
            }
        }
    }

    pub async fn discard(&mut self, changes: &[ParkedChange]) -> Result<()> {
        let Some(mut writer) = self.writer(changes).await? else { return Ok(()) };
        without_replay(settle(&mut writer, changes, Settling::Discard).await).map(drop)
    }

    /// Connects for writing, unless there is nothing to write.
    async fn writer(&self, changes: &[ParkedChange]) -> Result<Option<Writer>> {
        if changes.is_empty() { Ok(None) } else { Writer::connect_to_correct(&self.database).await.map(Some) }
    }
}

/// The changes that replicas have taken, by table.
type Applied = BTreeMap<TableId, Vec<Change>>;

#[derive(Clone, Copy, PartialEq)]
enum Settling {
    Retry,
    Discard,
}

/// Takes the changes out of the error tables, but for those that the target refuses again, which it returns.
async fn settle(writer: &mut Writer, changes: &[ParkedChange], how: Settling) -> Flow<Vec<ParkedChange>> {
    let mut refused = Vec::new();
    for some in changes.chunks(AT_ONCE) {
        writer.begin_beside_sink().await?;
        let mut applied = Applied::new();
        for listed in some {
            // The sink may have absorbed or discarded it meanwhile.
            for change in
                writer.parking.tables().read(writer.transaction.target(), Which::Number(listed.stored_number)).await?
            {
                match if how == Settling::Retry { apply(writer, &change, &mut applied).await? } else { Ok(()) } {
                    Ok(()) => remove(writer, &change, how),
                    Err(error) => refused.push(ParkedChange { error: error.summary(), ..change }),
                }
            }
        }
        // The versions lack a row that they refused too. Complete ones have nothing to learn from the replica.
        for (table, changes) in applied {
            if !writer.tables.catalog().get(table)?.versioning.has_open_period() {
                versions::follow_replica(writer, table, &changes).await?;
            }
        }
        writer.transaction.commit(None).await?;
    }
    Ok(refused)
}

async fn apply(writer: &mut Writer, change: &ParkedChange, applied: &mut Applied) -> Flow<Result<()>> {
    let Writer { transaction, tables, parking } = writer;
    if change.is_call() {
        return match parking.call_of(transaction, change).await? {
            Ok(call) => Ok(run_method(writer, &call).await?),
            Err(error) => Ok(Err(error)),
        };
    }
    let Some(record) = tables.catalog().find(change.table_id) else {
        return Ok(Err(Error::new(ErrorKind::Refused, "its table is gone, and another has taken its name")));
    };
    if let Err(error) = TableShape::as_recorded(tables.settings(), record) {
        return Ok(Err(error.with_kind(ErrorKind::Refused)));
    }
    tables.open(transaction, change.table_id).await?;
    if change.history.is_none() {
        return apply_to_replica(writer, change, applied).await;
    }
    // Both parts are applied, or neither.
    transaction.send_queued(0).await?;
    transaction.target().savepoint().await?;
    let mut outcome = write_history(writer, change).await?;
    if outcome.is_ok() && change.for_replica {
        outcome = apply_to_replica(writer, change, applied).await?;
    }
    writer.transaction.target().end_savepoint(outcome.is_ok()).await?;
    Ok(outcome)
}

async fn apply_to_replica(writer: &mut Writer, change: &ParkedChange, applied: &mut Applied) -> Flow<Result<()>> {
    let record = writer.tables.catalog().get(change.table_id)?;
    if !matches!(record.state, ReplicaState::Live | ReplicaState::Loaded) {
        return Ok(Err(Error::new(ErrorKind::Refused, "its replica is suspended until a reload")));
    }
    if change.is_erased && (change.operation != "delete" || !record.definition.has_usable_key()) {
        let why = "its values are erased; discard it, and mend the replica with `txtrail verify --repair`";
        return Ok(Err(Error::new(ErrorKind::Refused, why)));
    }
    match writer.parking.entry_of(&mut writer.transaction, record, change).await? {
        Ok(entry) => {
            UnfitTally::default().add(writer, std::slice::from_ref(&entry)).await?;
            let outcome = Rows::new(writer).apply_repairing(&entry, None).await?;
            if outcome.is_ok() && writer.tables.settings().writes(OutputKind::Versions) {
                applied.entry(change.table_id).or_default().push(entry.change);
            }
            Ok(outcome)
        }
        Err(error) => Ok(Err(error)),
    }
}

async fn write_history(writer: &mut Writer, change: &ParkedChange) -> Flow<Result<()>> {
    let (record, open) =
        (writer.tables.catalog().get(change.table_id)?, writer.tables.open_tables().get(&change.table_id));
    let Some(headers) = change.history.as_ref().filter(|_| open.is_some_and(|it| it.ct.is_some() || it.acd.is_some()))
    else {
        let why = if record.history_refusal.is_some() {
            "is suspended until a reload"
        } else {
            "is not in the sink's settings"
        };
        return Ok(Err(Error::new(ErrorKind::Refused, format!("its history {why}"))));
    };
    match writer.parking.history_entry_of(&mut writer.transaction, record, change, headers).await? {
        Ok(entry) => {
            let one = [entry];
            UnfitTally::default().add(writer, &one).await?;
            writer.open_for(&one).await?;
            Ok(writer.transaction.try_write(&writer.plan_history(&one, &[])).await?)
        }
        Err(error) => Ok(Err(error)),
    }
}

fn remove(Writer { transaction, tables, parking }: &mut Writer, change: &ParkedChange, how: Settling) {
    transaction.queue().extend(parking.tables().delete_change(change));
    let discarded = match (change.for_replica, change.for_history) {
        (true, true) => "is discarded, and the replica and the history lack it",
        (false, true) => "is discarded, and the history lacks it",
        _ => "is discarded, and the replica lacks it",
    };
    let (kind, of_call, of_change) = match how {
        Settling::Retry => ("retry", "has run", if change.for_replica { "is applied" } else { "is in the history" }),
        Settling::Discard => ("discard", "is discarded", discarded),
    };
    let ParkedChange { number, table, table_id, .. } = change;
    match change.is_call() {
        true => transaction.event(kind, None, &format!("operation {number}, a call of {table}, {of_call}")),
        false => transaction.event(
            kind,
            tables.catalog().find(*table_id).map(|record| -> &Definition { &record.definition }),
            &format!("operation {number} {of_change}"),
        ),
    }
}
