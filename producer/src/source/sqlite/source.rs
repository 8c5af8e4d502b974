//! Decodes what SQLite's triggers have staged, and keeps them up to date.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use rusqlite::TransactionBehavior;
use txtrail_log::LeftOut;
use txtrail_log::state::parse_entry;
use txtrail_runtime::Result;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::sqlite::SharedConnection;
use txtrail_runtime::db::sqlite::activity::announce;
use txtrail_runtime::link::ProducerState;
use txtrail_schemas::{ChangeKind, Definition, TableId, TableName, Value, cells};

use super::catalog::number;
use super::chunk::{LoadPermit, has_null_key};
use super::connection::{SCHEMA_VERSION, file_id, mention_journal_mode, shared};
use super::inventory::Inventory;
use super::script::{Occasion, Script, install};
use super::tables::Tables;
use super::tracked::Tracked;
use crate::capture::former_names::has_rule;
use crate::capture::{Feed, Range};
use crate::source::staging::{Decoded, Encoded, Markers, Object, RowOrder, Staged, Triggers};
use crate::source::{Marker, Nullability, Permit, Start, nullability};

pub(crate) struct SqliteTriggers {
    config: Arc<Config>,
    connection: SharedConnection,
    file_id: String,
    /// At this version of the schema, these were the tables and their triggers were right.
    version: i64,
    tracked: BTreeMap<TableId, Tracked>,
    look: Look,
    tables: Tables,
    /// The tables that the last look has left out, until they are reported.
    left_out: Option<Vec<LeftOut>>,
    /// A reader has turned a table down, perhaps for NULL in its key.
    suspects_null: bool,
    lock: Option<File>,
}

/// How far the stream is with the last look at the schema.
enum Look {
    Unmarked,
    Marked(Marker),
    Passed,
}

impl SqliteTriggers {
    /// Opens the file, and changes nothing.
    pub(crate) fn new(config: &Arc<Config>, path: &Path, state: &ProducerState) -> Result<Self> {
        let (config, connection, file_id, tables) = (config.clone(), shared(path)?, file_id(path), Tables::new(state)?);
        let (version, tracked, left_out, suspects_null, lock) = Default::default();
        Ok(Self {
            config,
            connection,
            file_id,
            version,
            tracked,
            look: Look::Unmarked,
            tables,
            left_out,
            suspects_null,
            lock,
        })
    }

    /// Opens the file for a producer, and makes the triggers that are missing or outdated.
    pub(crate) fn open(config: &Arc<Config>, path: &Path, start: Start) -> Result<Self> {
        let mut triggers = Self::new(config, path, start.state())?;
        mention_journal_mode(&triggers.connection.lock())?;
        triggers.lock = announce(path, config.pipeline());
        triggers.reconcile(&Occasion { after_gap: matches!(start, Start::AfterGap), ..Occasion::default() })?;
        Ok(triggers)
    }

    /// Brings the triggers in line with the tables. Takes the write lock only if there is something to do.
    fn reconcile(&mut self, occasion: &Occasion) -> Result<()> {
        let mut connection = self.connection.lock();
        let reading = connection.transaction()?;
        let (mut inventory, mut version) =
            (Inventory::read(&reading, &self.config)?, number(&reading, SCHEMA_VERSION)?);
        let script = Script::write((&reading, false), &self.config, &inventory, occasion)?;
        if let Some(setup) = script.setup().filter(|_| !self.config.source.manage) {
            return Err(setup.refusal());
        }
        let is_due = !script.sql.is_empty();
        self.left_out = Some(script.left_out);
        // With many tables it is long, and another is written under the write lock.
        drop(script.sql);
        reading.commit()?;
        if is_due {
            let writing = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            (inventory, version) = (install(&writing, &self.config, occasion)?, number(&writing, SCHEMA_VERSION)?);
            writing.commit()?;
        }
        (self.version, self.tracked, self.look) = (version, inventory.tracked, Look::Unmarked);
        Ok(())
    }

    fn definition_of(&self, staged: &Staged) -> Option<Rc<Definition>> {
        self.tables.definition(staged.context.parse().ok()?).cloned()
    }
}

fn stages_null_key(staged: &Staged, definition: &Definition) -> bool {
    let is_null = |row, place: i32| cells(row).nth(place as usize).is_some_and(|(value, _)| value == Value::Null);
    staged.values.iter().any(|row| definition.key.iter().any(|&place| is_null(row, place)))
}

#[async_trait(?Send)]
impl Triggers for SqliteTriggers {
    fn begin(&mut self, feed: &mut Feed) -> Result<()> {
        self.tables.reconfigure(&self.tracked, feed)
    }

    fn decode(&mut self, staged: &Staged, kind: ChangeKind) -> Result<Decoded> {
        let Some(table) = self.definition_of(staged) else { return Ok(Decoded::Skip) };
        let fits = |names: &[u8], present: bool| {
            let wanted = table.columns.iter().filter(|_| present).map(|column| Value::text(&column.name));
            cells(names).map(|(name, _)| name).eq(wanted)
        };
        let whole =
            fits(&staged.names[0], kind != ChangeKind::Insert) && fits(&staged.names[1], kind != ChangeKind::Delete);
        if !whole || stages_null_key(staged, &table) {
            return Ok(Decoded::Unprepared);
        }
        let (rows, stamp, order) = (staged.values.clone(), Some(staged.number), RowOrder::Values);
        Ok(Decoded::Change(Encoded { table, kind, rows, stamp, order, nested: false, cascades: None }))
    }

    async fn prepare(&mut self, staged: &Staged, feed: &mut Feed) -> Result<()> {
        if staged.object == Object::Definition {
            self.tables
                .take(parse_entry("of a staged definition", staged.data.as_deref().unwrap_or_default())?, feed)?;
        } else if let Some(table) = self.definition_of(staged).filter(|table| stages_null_key(staged, table)) {
            self.tables.give_up_key(&table, feed)?;
        }
        Ok(())
    }

    /// Compares with the snapshot's name, the value that the counter of operations had in it.
    fn sees(&self, snapshot: &str, number: u64) -> bool {
        snapshot.parse().is_ok_and(|counter: u64| number <= counter)
    }

    async fn survey(&mut self, markers: &Markers, feed: &mut Feed, outdated: bool) -> Result<bool> {
        self.suspects_null |= outdated;
        if number(&self.connection.lock(), SCHEMA_VERSION)? != self.version {
            self.reconcile(&Occasion::default())?;
        }
        if let Some(tables) = self.left_out.take() {
            feed.leave_out_only(tables);
        }
        match self.look {
            Look::Unmarked => self.look = Look::Marked(markers.mark()),
            Look::Marked(marker) if markers.has_passed(marker) => {
                // After a gap, the definitions that were staged before it never come.
                let behind = self.tracked.iter().filter(|(id, tracked)| self.tables.revision(**id) < tracked.revision);
                let occasion = Occasion { unknown: behind.map(|(id, _)| *id).collect(), ..Occasion::default() };
                self.look = Look::Passed;
                let names = self.tracked.values().map(Tracked::all_names).filter(|names| has_rule(&self.config, names));
                self.tables.note_names(names.collect(), feed);
                if !occasion.unknown.is_empty() {
                    self.reconcile(&occasion)?;
                }
            }
            Look::Marked(_) | Look::Passed => {}
        }
        Ok(matches!(self.look, Look::Passed))
    }

    async fn nullability(&mut self, tables: &[TableName]) -> Result<Nullability> {
        nullability::in_sqlite(&self.connection.lock(), tables)
    }

    fn permit(&mut self, table: TableId, range: &Range, feed: &mut Feed) -> Result<Option<Permit>> {
        let tracked = self.tracked.get(&table).filter(|tracked| tracked.revision == self.tables.revision(table));
        // Staged rows are whole, so no key is ever read again.
        let (Some(tracked), Some(definition), Range::After { key, .. }) =
            (tracked, self.tables.definition(table).cloned(), range)
        else {
            return Ok(None);
        };
        let mut connection = self.connection.lock();
        let snapshot = connection.transaction()?;
        if number(&snapshot, SCHEMA_VERSION)? != self.version {
            return Ok(None);
        }
        if self.suspects_null && key.is_none() && has_null_key(&snapshot, &definition)? {
            return self.tables.give_up_key(&definition, feed).map(|()| None);
        }
        let collations = if definition.key.is_empty() { Vec::new() } else { tracked.chunk_collations.clone() };
        Ok(Some(Permit::new(
            &self.file_id,
            LoadPermit { schema_version: self.version, collations, is_first: key.is_none().into() },
        )))
    }
}
