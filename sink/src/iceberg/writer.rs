//! All that waits for the next commit: the records, the other entries of the state, and the tables' rows.
//!
//! Work between `begin` and `release` can be rolled back. Any other must not fail for a reason that lies in the data.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use txtrail_iceberg::State;
use txtrail_runtime::Result;
use txtrail_runtime::config::SinkConfig;
use txtrail_schemas::{Definition, TableId, TableName};

use super::IcebergTarget;
use super::own_tables::OwnRows;
use super::routes::Route;
use super::state::{self, NOTE_KEY, REASON_KEY};
use super::tables::Tables;
use crate::plan::{Catalog, ChangeSeq, TableRecord, Withheld};

/// What `roll_back` puts back, oldest first.
#[derive(Default)]
struct Undo {
    records: Vec<(TableId, Option<TableRecord>)>,
    entries: Vec<(String, Option<String>)>,
    own_rows: usize,
}

pub(super) struct Writer {
    pub target: IcebergTarget,
    pub catalog: Catalog,
    pub tables: Tables,
    pub state: State,
    /// Where each source table's changes go. A route is void once its record changes.
    pub routes: HashMap<TableId, Rc<Route>>,
    pub own_rows: OwnRows,
    /// The change that an event belongs to, or comes before.
    pub position: ChangeSeq,
    /// What the producer withholds of the tables that the open transaction is about to define.
    pub announced: HashMap<TableId, Withheld>,
    /// The tables whose loads are known to have had nothing but chunks, so that each loaded row is new.
    pub undisturbed: HashSet<TableId>,
    /// The size that each table's rows may have, by those that were last read.
    pub row_bytes: HashMap<TableId, usize>,
    pub backlog: Backlog,
    undo: Option<Undo>,
}

/// What has happened since the last commit.
#[derive(Default)]
pub(super) struct Backlog {
    pub bytes: usize,
    /// There is more to commit than a checkpoint and the producer's notes.
    pub has_work: bool,
    /// A table's state has changed, which `status` should show soon.
    pub has_news: bool,
    /// Someone waits for the commit.
    pub is_awaited: bool,
    /// The tables whose loads have ended.
    pub loaded: HashSet<TableId>,
    /// The requests to delete once the commit is durable.
    pub served: Vec<String>,
}

impl Writer {
    pub(super) fn new(target: &IcebergTarget, tables: Tables, state: State, records: Vec<TableRecord>) -> Self {
        let (routes, own_rows, position, announced, undisturbed, row_bytes, backlog) = Default::default();
        let (target, catalog) = (target.clone(), Catalog::new(target.settings.clone(), records));
        Self {
            target,
            catalog,
            tables,
            state,
            routes,
            own_rows,
            position,
            announced,
            undisturbed,
            row_bytes,
            backlog,
            undo: None,
        }
    }

    pub(super) fn settings(&self) -> Rc<SinkConfig> {
        self.target.settings.clone()
    }

    pub(super) fn is_open(&self) -> bool {
        self.undo.is_some()
    }

    /// Begins work that can be rolled back, unless some is open.
    pub(super) fn begin(&mut self) {
        if self.undo.is_none() {
            self.undo = Some(Undo { own_rows: self.own_rows.len(), ..Undo::default() });
            self.tables.begin();
        }
    }

    pub(super) fn release(&mut self) {
        self.undo = None;
        self.tables.release();
    }

    pub(super) fn roll_back(&mut self) -> Result<()> {
        let Some(Undo { records, entries, own_rows }) = self.undo.take() else { return Ok(()) };
        records.into_iter().rev().for_each(|(table, record)| self.catalog.set(table, record));
        entries.into_iter().rev().for_each(|(key, value)| self.set_entry(key, value));
        self.own_rows.truncate(own_rows);
        self.routes.clear();
        self.announced.clear();
        self.undisturbed.clear();
        self.tables.roll_back()
    }

    pub(super) fn set_entry(&mut self, key: String, value: Option<String>) {
        let before = match value {
            Some(value) => self.state.entries.insert(key.clone(), value),
            None => self.state.entries.remove(&key),
        };
        if let Some(undo) = &mut self.undo {
            undo.entries.push((key, before));
        }
    }

    pub(super) fn note(&self, key: &str) -> Option<&String> {
        self.state.entries.get(&format!("{NOTE_KEY}{key}"))
    }

    /// Stores a note with the checkpoint. A deleted one that is kept as a request goes after the commit.
    pub(super) fn set_note(&mut self, key: &str, value: Option<String>) {
        if value.is_none() && state::is_request(key) {
            self.backlog.served.push(key.into());
        }
        self.set_entry(format!("{NOTE_KEY}{key}"), value);
    }

    /// Stores a record, if it has changed.
    pub(super) fn save(&mut self, record: TableRecord) {
        let before = self.catalog.find(record.definition.id);
        if before != Some(&record) {
            self.backlog.has_news |= before.is_none_or(|it| it.state != record.state);
            self.set_record(record.definition.id, Some(record));
        }
    }

    pub(super) fn forget(&mut self, table: TableId) {
        self.set_record(table, None);
    }

    fn set_record(&mut self, table: TableId, record: Option<TableRecord>) {
        if let Some(undo) = &mut self.undo {
            undo.records.push((table, self.catalog.find(table).cloned()));
        }
        let (key, value) = state::record_entry(table, record.as_ref());
        self.set_entry(key, value);
        self.routes.remove(&table);
        self.catalog.set(table, record);
        self.backlog.has_work = true;
    }

    /// Adds a row of `events`, about one table or about none.
    pub(super) fn event<'a>(&mut self, kind: &str, table: impl Into<Option<&'a Definition>>, detail: &str) {
        self.event_by_name(kind, table.into().map(Definition::table_name).as_ref(), detail);
    }

    pub(super) fn event_by_name(&mut self, kind: &str, table: Option<&TableName>, detail: &str) {
        if let Some(table) = table.filter(|_| kind == "suspend") {
            self.set_entry(format!("{REASON_KEY}{table}"), Some(detail.into()));
        }
        self.own_rows.add_event(&self.target, kind, table, self.position, detail);
    }
}
