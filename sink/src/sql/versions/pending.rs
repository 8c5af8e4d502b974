//! Keeps the changes of one source transaction until its end, and looks up the values that they lack.
//!
//! A lookup and a schema change need the earlier changes in the table. Those are then written early, and any version that
//! the transaction has both opened and closed is deleted at its end.

use std::collections::BTreeMap;
use std::hash::BuildHasher;
use std::rc::Rc;

use foldhash::HashSet;
use txtrail_runtime::Result;
use txtrail_schemas::{Change, ChangeKind, Row, TableId, put_timestamp};

use super::ledger::{Lane, Ledger};
use super::{apply, cascade, compare};
use crate::destination::Flow;
use crate::plan::versions::{Step, VersionsState, VersionsTable, steps_of, table_for};
use crate::plan::{Comparison, Entry, Query, SourceTransaction};
use crate::sql::driver::{Condition, Trim, select};
use crate::sql::writer::Writer;

/// Past this many rows, any row is taken to have unwritten changes.
const MAX_TOUCHED_ROWS: usize = 100_000;

#[derive(Default)]
pub(crate) struct Pending {
    transaction: Option<Rc<SourceTransaction>>,
    ledger: Ledger,
    unwritten: BTreeMap<TableId, Unwritten>,
    /// The hashes of the tables and identities of the rows that have unwritten changes.
    touched: HashSet<u64>,
    /// The tables that were written early, and whether they were written again since.
    written: BTreeMap<TableId, bool>,
}

struct Unwritten {
    table: Rc<VersionsTable>,
    lane: Lane,
    /// Its steps are all the rows that it has, since it was truncated before them.
    is_whole: bool,
}

impl Pending {
    pub(super) fn has_begun(&self) -> bool {
        self.transaction.is_some()
    }

    pub(super) fn has_unwritten(&self, table: TableId) -> bool {
        self.unwritten.contains_key(&table)
    }

    fn hash(&self, table: &VersionsTable, row: &Row) -> u64 {
        self.touched.hasher().hash_one((table.id, table.identity(row)))
    }

    pub(super) fn add(&mut self, table: &Rc<VersionsTable>, step: Step) -> Result<()> {
        if self.touched.len() < MAX_TOUCHED_ROWS {
            self.touched.insert(self.hash(table, &step.row));
        }
        let open = || Unwritten { table: table.clone(), lane: self.ledger.open(table, false), is_whole: false };
        let lane = self.unwritten.entry(table.id).or_insert_with(open).lane;
        self.ledger.add(lane, step)
    }

    fn may_have_touched(&self, table: &VersionsTable, row: &Row) -> bool {
        self.unwritten.get(&table.id).is_some_and(|it| {
            it.is_whole || self.touched.len() >= MAX_TOUCHED_ROWS || self.touched.contains(&self.hash(table, row))
        })
    }

    /// Runs `work` on the transaction's pending versions. If that fails they are gone, as the transaction is about to be.
    async fn with(writer: &mut Writer, work: impl AsyncFnOnce(&mut Self, &mut Writer) -> Flow) -> Flow {
        let mut pending = std::mem::take(writer.transaction.pending_versions());
        work(&mut pending, writer).await.map(|()| *writer.transaction.pending_versions() = pending)
    }

    /// Turns to the entry's transaction, and returns its versions table if that takes changes.
    pub(super) async fn table_for(&mut self, writer: &mut Writer, entry: &Entry) -> Flow<Option<Rc<VersionsTable>>> {
        if !self.transaction.as_ref().is_some_and(|it| Rc::ptr_eq(it, &entry.transaction)) {
            Box::pin(self.finish(writer)).await?;
            self.transaction = Some(entry.transaction.clone());
        }
        if !writer.tables.open_tables().contains_key(&entry.change.table) {
            Box::pin(writer.open_for(std::slice::from_ref(entry))).await?;
        }
        let table = table_for(writer.tables.open_tables(), &entry.change).cloned();
        if table.as_ref().is_some_and(|it| !it.is_current && it.has_open_period) {
            let mut record = writer.tables.catalog().get(entry.change.table)?.clone();
            record.versioning.end_period(entry.transaction.clock_micros);
            writer.tables.save(&mut writer.transaction, record).await?;
        }
        Ok(table.filter(|it| it.is_current))
    }

    async fn take(&mut self, writer: &mut Writer, entry: &Entry) -> Flow {
        if entry.change.kind == ChangeKind::Cascade {
            return Box::pin(cascade::follow(self, writer, entry)).await;
        }
        let Some(table) = self.table_for(writer, entry).await? else { return Ok(()) };
        let completed = match table.lacks_values(&entry.change) {
            true => Some(Box::pin(self.complete(writer, &table, &entry.change)).await?),
            false => None,
        };
        let mut steps = steps_of(completed.as_ref().unwrap_or(&entry.change), entry.number);
        Ok(steps.try_for_each(|step| self.add(&table, step))?)
    }

    /// Gives a change the values that the source did not send, from the row's present version. If there is none, a new
    /// row that lacks values is left out.
    async fn complete(&mut self, writer: &mut Writer, table: &VersionsTable, change: &Change) -> Flow<Change> {
        let mut completed = change.clone();
        if table.is_keyed() && change.kind == ChangeKind::Update {
            if self.may_have_touched(table, &change.old) {
                self.flush(writer).await?;
            }
            let tests = table.present(table.key(), &change.old);
            let query = Query { tests, limit: Some(1), ..Query::new(table.name(), table.fields()) };
            if let Some(present) = select(writer.transaction.target(), &query).await?.pop() {
                completed.old = change.old.over(&present);
            }
        }
        completed.new = change.new.over(&completed.old);
        let can_close = change.kind != ChangeKind::Insert && (table.is_keyed() || !change.old.is_partial());
        if completed.new.is_partial() || !can_close {
            apply::note_gap(writer, table.id, "the source did not log all the values of a row").await?;
            // A loaded row stands for no step at all.
            completed.kind = if can_close { ChangeKind::Delete } else { ChangeKind::Load };
        }
        Ok(completed)
    }

    /// Writes what there is so far.
    pub(super) async fn flush(&mut self, writer: &mut Writer) -> Flow {
        let Some(at) = self.transaction.as_ref().filter(|_| !self.unwritten.is_empty()).map(|it| it.moment()) else {
            return Ok(());
        };
        let mut ledger = std::mem::take(&mut self.ledger);
        self.touched.clear();
        for (id, Unwritten { table, lane, is_whole }) in std::mem::take(&mut self.unwritten) {
            self.written.entry(id).and_modify(|again| *again = true).or_insert(false);
            if is_whole && ledger.is_unused(lane) {
                apply::write(writer, vec![(id, vec![table.close_all(at)])]).await?;
            } else if is_whole {
                compare::read_present(writer, &table, |step| ledger.add(lane, step)).await?;
            }
        }
        ledger.write(writer, at).await.map(drop)
    }

    async fn finish(&mut self, writer: &mut Writer) -> Flow {
        self.flush(writer).await?;
        let Self { transaction: Some(transaction), written, .. } = std::mem::take(self) else { return Ok(()) };
        for (id, _) in written.into_iter().filter(|(_, again)| *again) {
            if writer.tables.catalog().find(id).is_none_or(|it| it.versioning.state == VersionsState::Suspended) {
                continue;
            }
            let Some(table) = compare::open(writer, id).await? else { continue };
            let (mut time, first) = (Vec::new(), transaction.start().to_string());
            put_timestamp(&mut time, transaction.clock_micros);
            // The time only lets the index serve, so its whole seconds do.
            let (second, [_, to, seq]) = (String::from_utf8_lossy(&time[..19]), table.headers());
            let conditions = &[
                Condition::Compares(&to.column.name, Comparison::AtLeast, &second),
                Condition::Compares(&seq.column.name, Comparison::AtLeast, &first),
            ];
            writer.transaction.target().trim(&Trim { table: table.name(), conditions }).await?;
        }
        Ok(())
    }
}

/// Takes changes whose transaction goes on after them.
pub(crate) async fn add(writer: &mut Writer, entries: &[Entry]) -> Flow {
    if !super::are_written(writer) {
        return Ok(());
    }
    Pending::with(writer, async |pending, writer| {
        for entry in entries.iter().filter(|entry| entry.change.kind != ChangeKind::Load) {
            pending.take(writer, entry).await?;
        }
        Ok(())
    })
    .await
}

/// Takes truncates. A row that the same transaction puts back as it was keeps its version.
pub(crate) async fn truncate(writer: &mut Writer, entries: &[Entry]) -> Flow {
    if !super::are_written(writer) {
        return Ok(());
    }
    Pending::with(writer, async |pending, writer| {
        for entry in entries {
            let Some(table) = pending.table_for(writer, entry).await? else { continue };
            let lane = pending.ledger.open(&table, true);
            let before = pending.unwritten.insert(table.id, Unwritten { table, lane, is_whole: true });
            before.into_iter().for_each(|it| pending.ledger.discard(it.lane));
        }
        Ok(())
    })
    .await
}

/// Writes the changes so far, ahead of something that may alter their tables.
pub(crate) async fn flush(writer: &mut Writer) -> Flow {
    Pending::with(writer, async |pending, writer| Box::pin(pending.flush(writer)).await).await
}

/// Ends the transaction that `add` or `truncate` has begun, if any.
pub(super) async fn finish(writer: &mut Writer) -> Flow {
    Pending::with(writer, async |pending, writer| Box::pin(pending.finish(writer)).await).await
}
