//! Sets aside the changes that a replica refuses, and keeps them from ever undoing a later one.

mod erasure;
mod history;
mod tables;
mod text;

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Call, Change, ChangeKind, Column, Definition, Kind, Row, TableId, Value};
use uuid::Uuid;

pub(super) use erasure::{KeyColumn, ParkedKeys};
pub use tables::ParkedChange;
pub(super) use tables::{ErrorTables, Which};

use super::driver::SqlRead;
use super::store::text_at;
use super::transaction::Transaction;
use crate::plan::absorb::{self, from_rows, new_row, old_row};
use crate::plan::{Entry, Layout, SourceTransaction, TableRecord, TargetTable, cascade_outcome, named_row};
use tables::{Parked, ParkedValue, Pointers};

/// The limit on parked changes, whose keys are kept in memory.
const MAX_PARKED: usize = 250_000;
const MAX_NAME_CHARACTERS: usize = 256;

pub(super) struct Parking {
    tables: ErrorTables,
    /// What stands for every key in a parked change, and maybe for some that no longer are.
    pointers: HashMap<TableId, HashSet<Uuid>>,
    count: usize,
    /// Some changes may be parked for the history.
    has_history: bool,
}

/// What a cascade does to parked changes, whose old rows the replica has and whose new rows the source has.
#[derive(Default)]
pub(super) struct Reached {
    /// The identities of rows that it reaches only in the replica, and how many have each.
    pub outdated: HashMap<Vec<u8>, usize>,
    /// Rows that it reached in the source, and that the replica lacks.
    pub rows: Vec<Row>,
    /// What is left of the parked changes, to be applied after it.
    pub rest: Vec<Entry>,
}

/// Makes a name of an application's choosing into one that every target can store.
pub(super) fn storable_name(name: &str) -> String {
    name.chars().take(MAX_NAME_CHARACTERS).map(|it| if it == '\0' { char::REPLACEMENT_CHARACTER } else { it }).collect()
}

/// Returns what stands for the key that the change takes away, and for the one that it leaves.
fn pointers(change: &Change, identity: &[usize]) -> [Option<Uuid>; 2] {
    [old_row(change), new_row(change)].map(|row| {
        let mut bytes = change.table.to_be_bytes().to_vec();
        row?.put_places(identity, &mut bytes);
        Some(Uuid::new_v5(&Uuid::NAMESPACE_OID, &bytes))
    })
}

/// Describes a change for the error tables, as one that its replica lacks.
fn describe(definition: &Definition, Entry { change, .. }: &Entry) -> Parked {
    let value = |(column, value): (&Column, Value)| match value {
        Value::Unchanged => ParkedValue::default(),
        _ => ParkedValue { name: Some(column.name.clone()), text: text::print(value, column.data_type.kind) },
    };
    let side =
        |row: Option<&Row>| definition.columns.iter().zip(row.into_iter().flat_map(Row::values)).map(value).collect();
    Parked {
        table: Some(change.table),
        name: definition.table_name().to_string(),
        operation: match change.kind {
            ChangeKind::Insert => "insert",
            ChangeKind::Update => "update",
            ChangeKind::Truncate => "truncate",
            _ => "delete",
        },
        pointers: if change.kind == ChangeKind::Truncate {
            [None; 2]
        } else {
            pointers(change, &definition.identity())
        },
        sides: [old_row(change), new_row(change)].map(side),
        column_ids: definition.columns.iter().map(|it| it.id).collect(),
        ..Parked::default()
    }
}

/// Makes a change of the stored values, under today's definition. A column that came later has what the other rows of
/// `replica` got, or else NULL.
fn change_of(
    definition: &Definition,
    replica: Option<&TargetTable>,
    parked: &ParkedChange,
    [old, new]: &[Vec<ParkedValue>; 2],
) -> Result<Change> {
    let row = |values: &[ParkedValue]| {
        let mut row = Vec::new();
        for Column { id, name, data_type, .. } in &definition.columns {
            let fill = || (true, replica.and_then(|it| it.column(*id)?.fill.as_ref()));
            let stored = parked.column_ids.iter().position(|it| it == id).map(|at| &values[at]);
            match stored.map_or_else(fill, |it| (it.name.is_some(), it.text.as_ref())) {
                (false, _) => Value::Unchanged.put(&mut row),
                (true, None) => Value::Null.put(&mut row),
                (true, Some(text)) if text::parse(text, data_type.kind, &mut row) => {}
                (true, Some(_)) => {
                    let (number, native) = (parked.number, &data_type.native);
                    let why = format!("parked operation {number} has a value for {name} that is no {native}");
                    return Err(Error::new(ErrorKind::Refused, why).help("correct it in ShadowValuesErrors"));
                }
            }
        }
        Ok(Row::from_encoded(row))
    };
    let (kind, old, new) = match parked.operation {
        "insert" => (ChangeKind::Insert, Row::default(), row(new)?),
        "update" => (ChangeKind::Update, row(old)?, row(new)?),
        "truncate" => (ChangeKind::Truncate, Row::default(), Row::default()),
        _ => (ChangeKind::Delete, row(old)?, Row::default()),
    };
    Ok(Change { table: parked.table_id, kind, in_load: false, old, new })
}

impl Parking {
    pub(super) async fn open(transaction: &mut Transaction) -> Result<Self> {
        let owner = transaction.owner().clone();
        Ok(Self {
            tables: ErrorTables::open(transaction.target(), &owner).await?,
            pointers: HashMap::default(),
            count: 0,
            has_history: false,
        })
    }

    pub(super) async fn reload(&mut self, target: &mut dyn SqlRead) -> Result<()> {
        let changes = self.tables.read_pointers(target).await?;
        (self.pointers, self.count) = (HashMap::default(), changes.len());
        self.has_history = changes.iter().any(|it| it.for_history);
        for Pointers { table, keys, .. } in changes {
            let Some(table) = table else { continue };
            self.pointers.entry(table).or_default().extend(keys.into_iter().flatten());
        }
        Ok(())
    }

    pub(super) fn tables(&self) -> &ErrorTables {
        &self.tables
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    /// Tells from memory whether the table may have parked changes.
    pub(super) fn has_any(&self, table: TableId) -> bool {
        !self.pointers.is_empty() && self.pointers.contains_key(&table)
    }

    /// Asks the target whether the table has parked changes.
    pub(super) async fn has_stored(&self, transaction: &mut Transaction, table: TableId) -> Result<bool> {
        Ok(!self.read(transaction, Which::Table(table)).await?.is_empty())
    }

    async fn read(&self, transaction: &mut Transaction, which: Which<'_>) -> Result<Vec<ParkedChange>> {
        transaction.send_queued(0).await?;
        self.tables.read(transaction.target(), which).await
    }

    /// Tells whether the change, on its way to the table with this layout, may have a key of a parked one.
    pub(super) fn meets(&self, change: &Change, layout: Option<&Layout>) -> bool {
        self.met_pointers(change, layout) != [None; 2]
    }

    fn met_pointers(&self, change: &Change, layout: Option<&Layout>) -> [Option<Uuid>; 2] {
        let found = self.pointers.get(&change.table).zip(layout).filter(|_| change.kind.is_numbered());
        let Some((parked, layout)) = found else { return [None; 2] };
        pointers(change, &layout.identity).map(|pointer| pointer.filter(|it| parked.contains(it)))
    }

    pub(super) async fn park(
        &mut self,
        transaction: &mut Transaction,
        definition: &Definition,
        entry: &Entry,
        error: &Error,
    ) -> Result<()> {
        self.add_change(transaction, definition, entry, describe(definition, entry), error).await
    }

    async fn add_change(
        &mut self,
        transaction: &mut Transaction,
        definition: &Definition,
        entry: &Entry,
        parked: Parked,
        error: &Error,
    ) -> Result<()> {
        let (key, why) = (definition.describe_key(named_row(&entry.change)), error.summary().replace('\0', "\\0"));
        let detail = format!("operation {} ({key}): {why}", entry.number);
        let (what, table, pointers) = (format!("a change of {}: {detail}", parked.name), parked.table, parked.pointers);
        // A change that is parked again may have left its history's part under its number.
        if self.has_history && parked.history.is_none() {
            transaction.queue().extend(self.tables.make_second(entry.number));
        }
        self.add(transaction, entry, parked, &what, &why).await?;
        if let Some(table) = table {
            self.pointers.entry(table).or_default().extend(pointers.into_iter().flatten());
        }
        transaction.event("park", definition, &detail);
        Ok(())
    }

    /// Parks a method call. It belongs to no table, so no later change or reload takes its place.
    pub(super) async fn park_call(
        &mut self,
        transaction: &mut Transaction,
        entry: &Entry<Call>,
        error: &Error,
    ) -> Result<()> {
        let (name, why) = (storable_name(&entry.change.name), error.summary().replace('\0', "\\0"));
        let (detail, arguments) =
            (format!("operation {}, a call of {name}: {why}", entry.number), &entry.change.arguments);
        let values = arguments.iter().map(|(name, text)| ParkedValue {
            name: Some(storable_name(name)),
            text: text.as_deref().and_then(|text| text::print(Value::text(text), Kind::Text)),
        });
        let (sides, column_ids) = ([Vec::new(), values.collect()], (1..).take(arguments.len()).collect());
        let parked = Parked {
            table: None,
            name,
            operation: "call",
            pointers: [None; 2],
            sides,
            column_ids,
            ..Parked::default()
        };
        self.add(transaction, entry, parked, &detail, &why).await?;
        transaction.event("park", None, &detail);
        transaction.send_queued(0).await
    }

    async fn add<T>(
        &mut self,
        transaction: &mut Transaction,
        entry: &Entry<T>,
        parked: Parked,
        what: &str,
        why: &str,
    ) -> Result<()> {
        if self.count >= MAX_PARKED {
            transaction.send_queued(0).await?;
            self.reload(transaction.target()).await?;
        }
        if self.count >= MAX_PARKED {
            return Err(Error::stop(format!("{MAX_PARKED} changes are parked, which is the limit"))
                .help("run `txtrail errors retry` or `discard`, or set on_error = \"suspend\""));
        }
        if self.count.is_power_of_two() || self.count < 10 {
            tracing::warn!(help = "see `txtrail errors list`", "parked {what}");
        }
        self.count += 1;
        let sink = transaction.owner().sink.clone();
        self.tables.add(transaction.queue(), entry, parked, &sink, why);
        Ok(())
    }

    /// Takes the parked changes that `entry` meets out of the error tables, and returns what is to be applied in their
    /// and its place. Gives None if that would take values that the source did not send.
    pub(super) async fn absorb(
        &self,
        transaction: &mut Transaction,
        record: &TableRecord,
        layout: Option<&Layout>,
        entry: &Entry,
    ) -> Result<Option<Vec<Entry>>> {
        let [old, new] = self.met_pointers(&entry.change, layout).map(|pointer| pointer.map(|it| it.to_string()));
        // The replica would keep its own values where an erased change had others.
        let (is_erased, is_keyed) = (std::cell::Cell::new(false), record.definition.has_usable_key());
        let unless_erased = |entries: Vec<Entry>| {
            let lacks_values = |it: &Entry| it.change.new.is_partial() || !is_keyed && it.change.old.is_partial();
            Some(entries).filter(|entries| !is_erased.get() || !entries.iter().any(lacks_values))
        };
        let mut take = async |which: Option<Which<'_>>| {
            let Some(which) = which else { return Ok(None) };
            let Some(parked) = self.read(transaction, which).await?.into_iter().next() else { return Ok(None) };
            is_erased.set(is_erased.get() || parked.is_erased);
            let earlier =
                self.entry_of(transaction, record, &parked).await?.map_err(|it| it.with_kind(ErrorKind::Stop))?;
            self.take_out(transaction, record, &parked, &format!("operation {}", entry.number))
                .await
                .map(|()| Some(earlier))
        };
        let later = match take(old.as_deref().map(Which::Leaves)).await? {
            Some(earlier) => absorb::follow(&earlier.change, &entry.change),
            None => Some(entry.change.clone()),
        };
        let Some(later) = later else { return Ok(Some(Vec::new())) };
        let Some(earlier) = take(new.as_deref().filter(|_| new != old).map(Which::Frees)).await? else {
            return Ok(unless_erased(vec![entry.with(later)]));
        };
        let Some([freed, taken]) = absorb::trade(&earlier.change, &later) else { return Ok(None) };
        Ok(unless_erased(freed.map(|it| earlier.with(it)).into_iter().chain(taken.map(|it| entry.with(it))).collect()))
    }

    /// Takes the changes that a cascade reaches out of the error tables.
    pub(super) async fn take_reached(
        &mut self,
        transaction: &mut Transaction,
        record: &TableRecord,
        layout: &Layout,
        cascade: &Change,
    ) -> Result<Reached> {
        let (folded, mut reached) = (layout.cascade(cascade).is_some_and(|it| it.delete.folded), Reached::default());
        let all = if self.has_any(cascade.table) {
            self.read(transaction, Which::Table(cascade.table)).await?
        } else {
            Vec::new()
        };
        if all.is_empty() {
            self.pointers.remove(&cascade.table);
        }
        for parked in all {
            let earlier =
                self.entry_of(transaction, record, &parked).await?.map_err(|it| it.with_kind(ErrorKind::Stop))?;
            let [old, new] = [old_row(&earlier.change), new_row(&earlier.change)];
            let [old_after, new_after] = [old, new].map(|row| cascade_outcome(cascade, folded, row?));
            if old_after.is_none() && new_after.is_none() {
                continue;
            }
            if let Some(old) = old.filter(|_| old_after.is_some()) {
                let mut identity = Vec::new();
                old.put_places(&layout.identity, &mut identity);
                *reached.outdated.entry(identity).or_default() += 1;
            }
            reached.rows.extend(new.filter(|_| new_after.is_some()).cloned());
            let (old, new) = (old_after.unwrap_or(old.cloned()), new_after.unwrap_or(new.cloned()));
            // It stays parked, since what is left of it lacks values.
            if parked.is_erased && (new.is_some() || !record.definition.has_usable_key()) {
                continue;
            }
            reached.rest.extend(from_rows(&earlier.change, old.as_ref(), new).map(|change| earlier.with(change)));
            self.take_out(transaction, record, &parked, "a foreign key's cascade").await?;
        }
        Ok(reached)
    }

    async fn take_out(
        &self,
        transaction: &mut Transaction,
        record: &TableRecord,
        parked: &ParkedChange,
        by: &str,
    ) -> Result<()> {
        transaction.event("retry", &record.definition, &format!("operation {} is absorbed by {by}", parked.number));
        transaction.target().write(&self.tables.release(parked)).await
    }

    /// Reads a change as the error tables have it now, under today's definition. The inner error is about its values.
    pub(super) async fn entry_of(
        &self,
        transaction: &mut Transaction,
        record: &TableRecord,
        parked: &ParkedChange,
    ) -> Result<Result<Entry>> {
        let mut sides = self.tables.read_values(transaction.target(), parked).await?;
        let nulls = sides.iter_mut().flatten().filter(|value| parked.is_erased && value.text.is_none());
        nulls.for_each(|value| value.name = None);
        let source =
            SourceTransaction::out_of_order(parked.transaction_id.clone(), transaction.position().clock_micros);
        let change = change_of(&record.definition, record.replica.as_ref(), parked, &sides);
        Ok(change.map(|change| Entry { change, number: parked.number, transaction: Rc::new(source), statement: None }))
    }

    /// Reads a call, with the arguments that the error tables have now. The inner error is about those.
    pub(super) async fn call_of(&self, transaction: &mut Transaction, parked: &ParkedChange) -> Result<Result<Call>> {
        let ([_, values], mut arguments) = (self.tables.read_values(transaction.target(), parked).await?, Vec::new());
        for (name, stored) in values.into_iter().filter_map(|it| Some((it.name?, it.text))) {
            let mut value = Vec::new();
            if stored.as_ref().is_some_and(|stored| !text::parse(stored, Kind::Text, &mut value)) {
                let why = format!("its value for {name} in ShadowValuesErrors is damaged");
                return Ok(Err(Error::new(ErrorKind::Refused, why)));
            }
            arguments.push((name, stored.map(|_| text_at(&Row::from_encoded(value), 0))));
        }
        Ok(Ok(Call { name: parked.table.clone(), arguments, document: None }))
    }

    /// Gives up the changes that a table's replica lacks, in the open transaction.
    pub(super) fn discard(&mut self, transaction: &mut Transaction, definition: &Definition, by: &str) {
        if self.pointers.remove(&definition.id).is_some() {
            transaction.queue().extend(self.tables.delete_table(definition.id));
            transaction.event("discard", definition, &format!("any parked changes are discarded by {by}"));
        }
    }

    /// Gives up those that its history lacks too.
    pub(super) async fn discard_with_history(
        &mut self,
        transaction: &mut Transaction,
        definition: &Definition,
        by: &str,
    ) -> Result<()> {
        self.discard(transaction, definition, by);
        let all = if self.has_history { self.read(transaction, Which::All).await? } else { Vec::new() };
        for parked in all.iter().filter(|it| it.for_history && it.table_id == definition.id) {
            transaction.queue().extend(self.tables.delete_change(parked));
            let detail = format!("operation {} is discarded by {by}, and the history lacks it", parked.number);
            tracing::warn!("in {}, {detail}", definition.table_name());
            transaction.event("discard", definition, &detail);
        }
        Ok(())
    }

    /// Fails if calls or changes for the history are parked, since another stream may use their numbers again.
    pub(super) async fn expect_no_calls(&self, transaction: &mut Transaction) -> Result<()> {
        if self.read(transaction, Which::All).await?.iter().any(|it| it.is_call() || it.history.is_some()) {
            return Err(Error::stop("the log has begun anew, and calls or history of the old one are still parked")
                .help("run `txtrail errors retry` or `discard` on them, and start again"));
        }
        Ok(())
    }
}
