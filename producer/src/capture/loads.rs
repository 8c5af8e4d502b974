//! The open loads. A change to one is noted when its transaction commits.

use std::collections::{BTreeMap, BTreeSet};

use txtrail_log::state::{Key, LOAD_KEY, Load, entries};
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Result, now_micros};
use txtrail_schemas::{Audience, TableId};

use super::cursor::{Cursor, beginning};
use super::output::Output;

/// Past this many keys to read again, starting over is cheaper.
const MAX_REREAD_KEYS: usize = 2000;

pub(crate) struct Loads {
    open: BTreeMap<TableId, Load>,
    /// Those that are not plain.
    cursors: BTreeMap<TableId, Cursor>,
    changed: BTreeSet<TableId>,
    /// When this session made the marker of each load that has one.
    marked_micros: BTreeMap<TableId, i64>,
}

impl Loads {
    pub(super) fn new(state: &ProducerState, cursor_of: impl Fn(TableId) -> Cursor) -> Result<Self> {
        let mut loads = Self {
            open: BTreeMap::new(),
            cursors: BTreeMap::new(),
            changed: BTreeSet::new(),
            marked_micros: BTreeMap::new(),
        };
        for (table, noted) in entries::<Load>(state, LOAD_KEY)? {
            let mut cursor = cursor_of(table);
            match cursor.reveal(&noted) {
                Some(load) => _ = loads.open.insert(table, load),
                None => loads.set(table, Some(beginning(&noted))),
            }
            loads.set_cursor(table, cursor);
        }
        Ok(loads)
    }

    pub(super) fn set_cursor(&mut self, table: TableId, cursor: Cursor) {
        match cursor {
            Cursor::Plain => self.cursors.remove(&table),
            hidden => self.cursors.insert(table, hidden),
        };
    }

    /// Takes the key of the last row that a load has published, or None at its beginning.
    pub(super) fn set_published(&mut self, table: TableId, key: Option<Key>) {
        if let Some(Cursor::Published(last)) = self.cursors.get_mut(&table) {
            *last = key;
        }
    }

    pub(crate) fn all(&self) -> &BTreeMap<TableId, Load> {
        &self.open
    }

    /// Tells whether a load for all sinks has yet to begin, so that another would add nothing.
    pub(crate) fn is_queued(&self, table: TableId) -> bool {
        self.open.get(&table).is_some_and(|load| load.for_all && !load.started)
    }

    /// Tells whether the table was read in one chunk, under a snapshot of which `holds` is true.
    pub(crate) fn is_ahead(&self, table: TableId, holds: impl FnOnce(&str) -> bool) -> bool {
        self.open.get(&table).and_then(|load| load.snapshot.as_deref()).is_some_and(holds)
    }

    /// Opens a load, or adds these sinks to the open one. `first` says that the table is new in the log.
    pub(crate) fn queue(&mut self, table: TableId, audience: &Audience, first: bool) {
        self.open.entry(table).or_insert(Load { first, ..Load::default() }).for_all |= audience.sinks.is_empty();
    }

    pub(crate) fn set(&mut self, table: TableId, load: Option<Load>) {
        self.changed.insert(table);
        match load {
            Some(load) => self.open.insert(table, load),
            None => self.open.remove(&table),
        };
    }

    /// Takes a table's load back to its beginning, if one is open.
    pub(crate) fn restart(&mut self, table: TableId) {
        if let Some(load) = self.open.get(&table).map(beginning) {
            self.set(table, Some(load));
            self.set_published(table, None);
        }
    }

    pub(crate) fn end_at(&mut self, table: TableId, marker: u64) {
        self.open.entry(table).and_modify(|load| load.end = Some(marker));
        self.marked_micros.insert(table, now_micros());
    }

    pub(crate) fn take_marked_time(&mut self, table: TableId) -> Option<i64> {
        self.marked_micros.remove(&table)
    }

    /// Reads a row again that took this key while some of its values were not sent, since no chunk may have them.
    pub(crate) fn reread(&mut self, table: TableId, key: Key) {
        let Some(load) = self.open.get_mut(&table).filter(|load| load.started && load.snapshot.is_none()) else {
            return;
        };
        load.reread.push(key);
        load.end = None;
        if load.reread.len() > MAX_REREAD_KEYS {
            self.restart(table);
        }
        self.changed.insert(table);
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(crate) fn note_changes(&mut self, output: &mut Output) {
        while let Some(table) = self.changed.pop_first() {
            let cursor = self.cursors.get(&table).unwrap_or(&Cursor::Plain);
            output.note(format!("{LOAD_KEY}{table}"), self.open.get(&table).map(|load| cursor.hide(load)).as_ref());
        }
    }

    pub(crate) fn forget_changes(&mut self) {
        self.changed.clear();
    }
}
