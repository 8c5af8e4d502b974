//! A change table as the target has it, and what its events say of it.

use std::collections::BTreeSet;

use txtrail_runtime::config::{CtConfig, MaskOrder, SinkConfig};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, Kind, Row, TableName};

use super::changes::Change;
use super::erased::Erasures;
use super::events::{Event, EventKind, origins};
use super::timeline::{RowTimeline, Timelines, lacks_values};
use crate::plan::history::ct;
use crate::plan::{ChangeSeq, Field, NewColumn, Structure, TableRecord, Withheld};
use crate::sql::driver::SqlRead;

// Places in `Table::fields`.
pub(super) const SEQ: usize = 0;
pub(super) const OPERATION: usize = 1;
pub(super) const MASK: usize = 2;
pub(super) const TRANSACTION: usize = 5;
pub(super) const COMMITTED: usize = 6;
pub(super) const USER: usize = 7;

pub(super) struct Table {
    pub record: TableRecord,
    /// The table's name in the source.
    pub name: TableName,
    pub ct: TableName,
    /// The headers, then `columns`.
    pub fields: Vec<Field>,
    /// The source's, then those that it has dropped.
    pub columns: Vec<HistoryColumn>,
    pub events: Vec<Event>,
    pub erasures: Erasures,
    pub mask_order: MaskOrder,
    /// The first place whose mask does not count the table's invisible key. None if there is none yet, or no such key.
    pub invisible_key_skipped_from: Option<ChangeSeq>,
    sees_loads: bool,
    /// Other tenants may write it too.
    pub is_shared: bool,
}

/// A data column of a change table.
pub(super) struct HistoryColumn {
    /// The column as the source has it, or last had it.
    pub column: Column,
    pub dropped: bool,
    pub is_key: bool,
    /// Its place among all the table's columns.
    pub bit: usize,
    pub added: Option<Event>,
    /// Values from before are in another column.
    pub replaced: Option<Event>,
}

impl HistoryColumn {
    pub(super) fn exists_at(&self, seq: ChangeSeq) -> bool {
        self.added.as_ref().is_none_or(|event| event.seq <= seq)
    }
}

/// Returns a column of `table`, and its place there.
pub(crate) fn field(table: &TableName, structure: &Structure, column: &NewColumn) -> Result<(usize, Field)> {
    let place = structure.columns.iter().position(|it| structure.same_name(&it.name, &column.name));
    let missing = || {
        Error::stop(format!("{table} in the target has no column {}", column.name))
            .help("use the configuration that the sink runs with; if the table is being altered, try again")
    };
    let place = place.ok_or_else(missing)?;
    Ok((place, Field { column: structure.columns[place].clone(), values: column.data_type.clone() }))
}

impl Table {
    pub(super) async fn open(
        target: &mut dyn SqlRead,
        settings: &SinkConfig,
        record: TableRecord,
        events: Vec<Event>,
    ) -> Result<Self> {
        let definition = &record.definition;
        let name = definition.table_name();
        let missing = || Error::stop(format!("the change table of {name} is missing from the target"));
        let placed = record.ct.as_ref().ok_or_else(missing)?;
        let structure = target.inspect(&placed.name).await?.ok_or_else(missing)?;
        let mut headers = ct::headers(&CtConfig { user: true, ..settings.ct.clone() }, &target.dialect().naming);
        headers.pop_if(|user| structure.column(&user.name).is_none() || definition.place_of(&user.name).is_some());
        let mut fields: Vec<_> =
            headers.iter().map(|it| Ok(field(&placed.name, &structure, it)?.1)).collect::<Result<_>>()?;

        let mut columns = Vec::new();
        let current = definition.columns.iter().filter_map(|column| Some((column, placed.column(column.id)?)));
        let dropped = placed.columns.iter().filter(|it| definition.column(it.id).is_none());
        let dropped = dropped.filter(|it| structure.column(&it.name).is_some());
        let has_set_aside = placed.columns.iter().any(|it| it.id < 0);
        for (column, stored) in current.chain(dropped.map(|it| (it, it))) {
            let (bit, field) = field(&placed.name, &structure, &NewColumn::of(definition, stored))?;
            let dropped = definition.column(column.id).is_none();
            let [added, retyped] = if dropped { [None, None] } else { origins(&events, &column.name) };
            let is_key = definition.key_columns().any(|it| it.id == column.id);
            let replaced = retyped.filter(|_| has_set_aside);
            columns.push(HistoryColumn { column: column.clone(), dropped, is_key, bit, added, replaced });
            fields.push(field);
        }
        let (sees_loads, mask_order) = (settings.keeps_rows(), settings.ct.mask_order);
        let shifted_masks_end = record.shifted_masks_end.filter(|_| structure.has_invisible_key());
        let invisible_key_skipped_from = shifted_masks_end.map(|(clock, number)| ChangeSeq::new(clock, number).next());
        let names: Vec<_> = columns.iter().map(|it| (!it.dropped).then_some(&*it.column.name)).collect();
        let (ct, erasures) = (placed.name.clone(), Erasures::new(&events, &names));
        Ok(Self {
            ct,
            record,
            name,
            fields,
            columns,
            events,
            erasures,
            mask_order,
            invisible_key_skipped_from,
            sees_loads,
            is_shared: settings.has_constants(),
        })
    }

    pub(super) fn headers(&self) -> usize {
        self.fields.len() - self.columns.len()
    }

    /// Lists the places of the key's columns in its order, or none if there is no key or the change table lacks a
    /// column.
    pub(super) fn key(&self) -> Vec<usize> {
        let place = |column: &Column| self.columns.iter().position(|it| it.column.id == column.id);
        self.record.definition.key_columns().map(place).collect::<Option<_>>().unwrap_or_default()
    }

    /// Tells whether the key names one row at every moment.
    pub(super) fn is_keyed(&self) -> bool {
        self.record.definition.has_usable_key() && !self.key().is_empty()
    }

    /// Returns the places of the columns that the source has.
    pub(super) fn current(&self) -> Vec<usize> {
        (0..self.columns.len()).filter(|&place| !self.columns[place].dropped).collect()
    }

    pub(super) fn headings(&self, places: &[usize]) -> Vec<(String, Kind)> {
        places.iter().map(|&place| &self.columns[place].column).map(|it| (it.name.clone(), it.data_type.kind)).collect()
    }

    pub(super) fn breaks(&self) -> impl DoubleEndedIterator<Item = &Event> {
        self.events.iter().filter(|event| self.is_break(event))
    }

    pub(super) fn is_break(&self, event: &Event) -> bool {
        event.is_break(self.sees_loads)
    }

    pub(super) fn purge(&self) -> Option<&Event> {
        self.events.iter().rfind(|event| event.kind == EventKind::Purge)
    }

    /// Returns the gaps and the purge through which changes from this time on may be missing.
    pub(super) fn losses_since(&self, micros: i64) -> impl Iterator<Item = &Event> {
        self.events
            .iter()
            .filter(move |it| matches!(it.kind, EventKind::Gap | EventKind::Purge) && it.may_follow(micros))
    }

    /// Returns the events that a position at `seq` counts.
    pub(super) fn counted_after(&self, seq: ChangeSeq) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(move |event| event.is_counted() && event.seq > seq)
    }

    /// Says why rows may change at any time and leave no history.
    pub(super) fn cascades(&self) -> Option<String> {
        let parent = &self.record.definition.references.first()?.parent;
        Some(format!("a foreign key's cascades from {parent} change its rows, and the source does not log those"))
    }

    /// Lists what the producer's rules and the sink's have kept from the change at this position.
    pub(super) fn withheld_at(&self, seq: ChangeSeq) -> impl Iterator<Item = &Withheld> {
        [&self.record.source_rules, &self.record.sink_rules].into_iter().filter_map(move |periods| periods.at(seq))
    }

    /// Makes a note for each column of which the target has other values than the source had.
    pub(super) fn unfit_notes(&self) -> BTreeSet<String> {
        unfit_notes(&self.name, &self.events)
    }

    pub(super) fn blindness_note(&self) -> Option<String> {
        (!self.sees_loads).then(|| {
            "This sink has no replica, so it does not see rewrites that log no rows, such as a dropped partition."
                .into()
        })
    }

    /// Starts the timelines of rows that have the columns at `places`.
    pub(super) fn timelines(&self, places: &[usize]) -> Result<Timelines> {
        let key: Option<_> = self.key().iter().map(|key| places.iter().position(|place| place == key)).collect();
        Timelines::new(key.filter(|_| self.is_keyed()))
    }

    /// Tells the timelines of a change's erased values, and adds the notes on them. Rows with no key cannot be followed
    /// without their values.
    pub(super) fn follow_erased(
        &self,
        change: &Change,
        (timelines, places): (&Timelines, &[usize]),
        notes: &mut Vec<String>,
    ) -> Result<()> {
        let Some(first) = change.erased.iter().find(|it| places.contains(&it.place)) else { return Ok(()) };
        if !self.is_keyed() {
            return Err(Error::stop(format!("it has no key, and {}", self.erasures.describe(first.erasure))));
        }
        change.erased.iter().for_each(|it| self.erasures.note(it.erasure, notes));
        change.old.iter().chain(&change.new).try_for_each(|row| timelines.add_erased(&project(row, places)))
    }

    pub(super) fn torn(&self, places: &[usize], timeline: &RowTimeline) -> Error {
        Error::stop(format!(
            "the changes of the row ({}) do not fit each other or the replica",
            self.name_row(places, timeline.row())
        ))
        .detail(format!("someone has deleted from {}, or the replica was changed in some other way", self.ct))
    }

    pub(super) fn incomplete(&self, places: &[usize], timeline: &RowTimeline) -> Error {
        lacks_values(&format!("the history lacks values of the row ({})", self.name_row(places, timeline.row())))
    }

    pub(super) fn name_row(&self, places: &[usize], row: &Row) -> String {
        let named = places.iter().map(|&place| &self.columns[place]).zip(row.values());
        let pairs = named.filter(|(kept, _)| kept.is_key || !self.is_keyed()).take(8).map(|(kept, value)| {
            format!(
                "{} = {:.60}",
                kept.column.name,
                value.to_text(kept.column.data_type.kind).as_deref().unwrap_or("NULL")
            )
        });
        pairs.collect::<Vec<_>>().join(", ")
    }
}

pub(super) fn unfit_notes(table: &TableName, events: &[Event]) -> BTreeSet<String> {
    let events = events.iter().filter(|event| event.kind == EventKind::Unfit);
    events.map(|event| format!("Not all values are the source's: in {table}, {}.", event.detail)).collect()
}

pub(super) fn project(row: &Row, places: &[usize]) -> Row {
    let mut encoded = Vec::new();
    row.put_places(places, &mut encoded);
    Row::from_encoded(encoded)
}
