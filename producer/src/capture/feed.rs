//! All that a source can tell txtrail: its transactions, their changes, and what becomes of its tables.
//!
//! News of a table joins the source's open transaction. Between two of those, a report gets a transaction of txtrail's
//! own, which it shares with a limited number of others, since a target can lock only so many tables at once.

use std::borrow::Cow;
use std::fmt::Display;

use serde::Serialize;
use txtrail_log::LeftOut;
use txtrail_log::annotations::BinlogPosition;
use txtrail_log::heritage::Heritage;
use txtrail_log::state::Key;
use txtrail_runtime::Result;
use txtrail_schemas::{Call, ChangeKind, Definition, Operation, Statement, Step, TableId, Value, cells};

use super::cascades::{self, Link};
use super::output::Output;
use super::reload::{Alteration, NewTable, Reload};
use super::shaping::{Provenance, ShapedTables};
use super::tables::{Passage, Tables};
use super::writer::{MAX_PART_BYTES, Transaction};

pub(super) const TABLES_A_TRANSACTION: usize = 50;

/// One row's change, or a truncate.
pub(crate) struct Change<'a> {
    pub table: &'a Definition,
    pub kind: ChangeKind,
    /// The old and the new row, as `Value::put` writes them. One that is absent is empty. A large one is taken away.
    pub rows: &'a mut [Vec<u8>; 2],
    /// The source may have left out values that say which row this is, or those of a row whose key changes.
    pub may_be_ambiguous: bool,
}

/// What a source says of the changes that follow.
pub(crate) enum Annotation {
    /// Who made them, and when.
    Statement(Statement),
    /// Which sinks they are for; empty for all.
    Sinks(Vec<String>),
    /// Where they are in MySQL's binlog.
    BinlogPosition(BinlogPosition),
    /// Which of a table's columns are never NULL.
    NotNull { table: TableId, columns: Vec<i32> },
}

pub(crate) struct Feed {
    pub(super) output: Output,
    pub(super) tables: Tables,
    /// The table of the last change, if its filter has held back that change or its new row.
    withheld: Option<TableId>,
}

impl Feed {
    pub(super) fn new(output: Output, tables: Tables) -> Self {
        Self { output, tables, withheld: None }
    }

    pub(crate) fn begin(&mut self, transaction: Transaction) {
        self.output.begin(transaction);
    }

    /// Says where the source would go on, as of the open transaction's end or of now.
    pub(crate) fn advance(&mut self, bookmark: &impl Display) {
        self.output.advance(bookmark);
    }

    /// Tells whether the open transaction will leave no message, as far as it has come.
    pub(crate) fn is_blank(&self) -> bool {
        self.output.is_blank() && !self.tables.loads.has_changes()
    }

    pub(crate) fn commit(&mut self) {
        self.tables.loads.note_changes(&mut self.output);
        self.output.commit();
    }

    /// Takes back the open transaction's changes, and keeps what it says about tables.
    pub(crate) fn roll_back_changes(&mut self) {
        self.output.roll_back_changes();
    }

    /// Keeps several reports in one transaction: the open one, or else one of txtrail's own.
    pub(crate) fn atomically(&mut self, work: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.output.in_transaction() {
            return work(self);
        }
        self.output.begin_own();
        work(self).map(|()| self.commit())
    }

    /// Does as `atomically`, for work that cannot fail.
    pub(super) fn transact<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        if self.output.in_transaction() {
            return work(self);
        }
        self.output.begin_own();
        let outcome = work(self);
        self.commit();
        outcome
    }

    /// Reports on many tables, in few transactions: each costs a sink some round trips.
    pub(crate) fn try_for_each_table<T>(
        &mut self,
        tables: impl IntoIterator<Item = T>,
        mut report: impl FnMut(&mut Self, T) -> Result<()>,
    ) -> Result<()> {
        let mut tables = tables.into_iter().peekable();
        while tables.peek().is_some() {
            self.atomically(|feed| tables.by_ref().take(TABLES_A_TRANSACTION).try_for_each(|it| report(feed, it)))?;
        }
        Ok(())
    }

    /// Does as `try_for_each_table`, for reports that cannot fail.
    pub(crate) fn for_each_table<T>(
        &mut self,
        tables: impl IntoIterator<Item = T>,
        mut report: impl FnMut(&mut Self, T),
    ) {
        _ = self.try_for_each_table(tables, |feed, table| {
            report(feed, table);
            Ok(())
        });
    }

    /// Publishes a change. `holds` tells whether a snapshot that a reader has named sees it already.
    pub(crate) fn change(&mut self, change: Change, holds: impl FnOnce(&str) -> bool) -> Result<()> {
        let (table, kind) = (change.table, change.kind);
        let moved_to = if change.may_be_ambiguous { self.resolve(&change) } else { None };
        let in_load = self.tables.loads.is_ahead(table.id, holds);
        let rows = change.rows.each_mut().map(|row| match row.len() > MAX_PART_BYTES {
            true => Cow::Owned(std::mem::take(row)),
            false => Cow::Borrowed(&row[..]),
        });
        let passage = self.tables.put_rows(table, kind, in_load, rows, &mut self.output)?;
        self.withheld = (passage != Passage::Published(kind)).then_some(table.id);
        if let Some(key) = moved_to.filter(|_| self.withheld.is_none()) {
            self.tables.loads.reread(table.id, key);
        }
        Ok(())
    }

    /// Makes up for the values that a change lacks by a load, or else returns the key of a row to read again.
    fn resolve(&mut self, change: &Change) -> Option<Key> {
        let (table, kind, [old, new]) = (change.table, change.kind, change.rows.each_ref().map(Vec::as_slice));
        let unsent = |row| cells(row).map(|(value, _)| value == Value::Unchanged);
        if unsent(old).any(|it| it) && table.identity().iter().any(|&at| unsent(old).nth(at) != Some(false)) {
            self.reload(table.id, Reload::Altered("the source has not logged which row a change is of"));
            return None;
        }
        let is_loading = self.tables.loads.all().contains_key(&table.id);
        let may_lack_values = kind == ChangeKind::Update && is_loading && unsent(new).any(|it| it);
        may_lack_values.then(|| key_of(table, new)).filter(|key| *key != key_of(table, old))
    }

    /// Publishes what foreign keys did, without the source logging it, upon an update or delete of a parent's row. If the
    /// parent is captured, this follows its change.
    pub(crate) fn cascade(&mut self, links: &[Link], rows: &[Vec<u8>; 2], holds: &dyn Fn(&str) -> bool) -> Result<()> {
        cascades::publish(links, rows, self.withheld, holds, &mut self.tables, &mut self.output)
    }

    /// Returns the tables that have filters or masks, with those that were retired since the last call.
    pub(crate) fn shaped_tables(&mut self) -> ShapedTables {
        self.tables.shaped_tables()
    }

    /// Tells whether a message may show values of a table's rows as its source reports them.
    pub(crate) fn may_show_rows(&self, table: TableId) -> bool {
        matches!(self.tables.shapes.get(table), Ok(None))
    }

    pub(crate) fn call(&mut self, call: Box<Call>) {
        self.output.put(Operation::Call(call));
    }

    pub(crate) fn annotate(&mut self, annotation: Annotation) {
        match annotation {
            Annotation::Statement(statement) => self.output.put(Operation::Statement(statement)),
            Annotation::Sinks(sinks) => self.output.put(Operation::Address(txtrail_schemas::Address { sinks })),
            Annotation::BinlogPosition(position) => self.output.set_binlog_position(position),
            Annotation::NotNull { table, columns } => {
                self.transact(|feed| feed.tables.set_not_null(table, columns, &mut feed.output));
            }
        }
    }

    /// Tells the sinks whose rules a table falls under beside its own. Call it before a new table is added.
    pub(crate) fn inherit(&mut self, table: TableId, heritage: Heritage) {
        self.transact(|feed| feed.tables.inherit(table, heritage, &mut feed.output));
    }

    /// Fails if the table's filters or masks do not fit it.
    pub(crate) fn add_table(&mut self, table: NewTable, provenance: Provenance) -> Result<()> {
        self.transact(|feed| feed.tables.add(table, provenance, &mut feed.output))
    }

    /// Publishes what differs from the table's last definition. Returns false if nothing changes for the sinks.
    pub(crate) fn alter_table(&mut self, alteration: Alteration, provenance: Provenance) -> Result<bool> {
        self.transact(|feed| feed.tables.alter(alteration, provenance, &mut feed.output))
    }

    /// Ends a table, and deletes what its source has noted of it under `key`.
    pub(crate) fn retire_table(&mut self, table: TableId, step: Step, key: String) {
        self.transact(|feed| {
            feed.output.forget(key);
            feed.tables.retire(table, step, &mut feed.output);
        });
    }

    /// Reports a table that is not captured, though it is asked for. If it was, the source also retires it.
    pub(crate) fn leave_out(&mut self, table: LeftOut) {
        self.transact(|feed| feed.tables.left_out.add(table, &mut feed.output));
    }

    /// Reports all such tables, after a look at the whole catalog.
    pub(crate) fn leave_out_only(&mut self, tables: Vec<LeftOut>) {
        self.tables.left_out.clear_all();
        self.transact(|feed| tables.into_iter().for_each(|table| feed.leave_out(table)));
    }

    /// Reports that the sinks' rows of a table may be wrong. Returns false if a load that has yet to begin covers that.
    pub(crate) fn reload(&mut self, table: TableId, reason: Reload) -> bool {
        self.transact(|feed| feed.tables.reload(table, reason, &mut feed.output))
    }

    /// Reports that changes of any table may be missing from the stream.
    pub(crate) fn reload_all(&mut self, why: &str) {
        tracing::warn!("every table will be loaded again: {why}");
        let all: Vec<_> = self.tables.definitions().keys().copied().collect();
        self.for_each_table(all, |feed, table| feed.tables.reload_after_gap(table, why, &mut feed.output));
    }

    /// Reports that the source can no longer tell which changes some snapshots see. Their loads begin again.
    pub(crate) fn void_snapshots(&mut self, is_void: impl Fn(&str) -> bool) {
        let loads = &self.tables.loads;
        let void: Vec<_> = loads.all().keys().copied().filter(|&table| loads.is_ahead(table, &is_void)).collect();
        self.transact(|feed| void.into_iter().for_each(|table| feed.tables.loads.restart(table)));
    }

    /// Keeps a value in the producer's state for the source's next session, or deletes it.
    pub(crate) fn note<T: Serialize>(&mut self, key: impl Into<String>, value: Option<&T>) {
        self.transact(|feed| feed.output.note(key.into(), value));
    }

    /// Waits for the log if much has gathered. A source calls it where nothing else bounds what it publishes at one go.
    pub(crate) async fn send_if_full(&mut self) -> Result<()> {
        if self.output.has_full_batch() { self.send().await } else { Ok(()) }
    }

    pub(super) async fn send(&mut self) -> Result<()> {
        while self.output.has_messages() {
            self.send_batch().await?;
            self.output.wait_for_room().await;
        }
        Ok(())
    }

    pub(super) async fn send_batch(&mut self) -> Result<()> {
        self.output.send_batch(|table| self.tables.name(table)).await
    }
}

/// Returns a row's key, as canonical text.
pub(crate) fn key_of(table: &Definition, row: &[u8]) -> Key {
    let value = |place: usize| cells(row).nth(place)?.0.to_text(table.columns[place].data_type.kind);
    table.key_places().into_iter().filter_map(value).collect()
}
