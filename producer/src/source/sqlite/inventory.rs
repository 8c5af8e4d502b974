//! Reads what is installed, and finds out what the application has done to each captured table since.

use std::collections::BTreeMap;

use rusqlite::Connection;
use txtrail_log::LeftOut;
use txtrail_log::state::parse_entry;
use txtrail_runtime::Result;
use txtrail_runtime::config::{Config, short_hash};
use txtrail_schemas::{TableId, TableName};

use super::catalog::{self, Entry, ask};
use super::kinds::Kinds;
use super::tracked::Tracked;
use super::triggers;
use crate::capture::Listed;

pub(crate) struct Inventory {
    pub entries: Vec<Entry>,
    /// The application's tables, as far as they can be captured.
    pub tables: Vec<String>,
    /// Those of the others that the configuration asks for.
    pub left_out: Vec<LeftOut>,
    pub tracked: BTreeMap<TableId, Tracked>,
    /// None before the pipeline's first start.
    pub last_id: Option<TableId>,
    /// By table id: the places in `entries` of this pipeline's objects.
    own: BTreeMap<TableId, Vec<usize>>,
}

/// A tracked table as it is today.
#[derive(Clone)]
pub(crate) struct Located {
    pub table: String,
    /// What each of its columns is called.
    pub columns: Vec<String>,
    /// Why its triggers may have missed changes.
    pub doubt: Option<&'static str>,
}

pub(crate) fn fingerprint(objects: &[impl AsRef<str>]) -> String {
    short_hash(&objects.iter().map(AsRef::as_ref).collect::<String>())
}

impl Inventory {
    pub(crate) fn read(connection: &Connection, config: &Config) -> Result<Self> {
        let entries = catalog::entries(connection)?;
        let Kinds { ordinary: tables, left_out } = Kinds::read(connection, config, &entries)?;
        let mut inventory =
            Self { entries, tables, left_out, tracked: BTreeMap::new(), last_id: None, own: BTreeMap::new() };
        let prefix = triggers::prefix(config);
        for (place, entry) in inventory.entries.iter().enumerate() {
            if let Some(id) = entry.name.strip_prefix(&prefix).and_then(|rest| rest.split('_').next()?.parse().ok()) {
                inventory.own.entry(id).or_default().push(place);
            }
        }
        if inventory.has("txtrail_captured") {
            let query = "SELECT id, tracked FROM txtrail_captured WHERE pipeline = ?1 ORDER BY id";
            let read = |row: &rusqlite::Row| Ok((row.get(0)?, row.get::<_, Option<String>>(1)?));
            for (id, json) in ask(connection, query, [config.pipeline()], read)? {
                inventory.last_id = Some(id);
                if let Some(json) = json {
                    inventory.tracked.insert(id, parse_entry("in txtrail_captured", &json)?);
                }
            }
        }
        Ok(inventory)
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.entries.iter().any(|entry| entry.name == name)
    }

    pub(crate) fn ids_with_objects(&self) -> impl Iterator<Item = TableId> {
        self.own.keys().copied()
    }

    /// Lists the pipeline's objects for a table: a table before the triggers, which are in the order of their making.
    pub(crate) fn objects(&self, id: TableId) -> Vec<&Entry> {
        let mut objects: Vec<_> = self.own.get(&id).into_iter().flatten().map(|&place| &self.entries[place]).collect();
        objects.sort_by_key(|entry| entry.kind != "table");
        objects
    }

    pub(crate) fn statements(&self, id: TableId) -> Vec<&str> {
        self.objects(id).into_iter().map(|entry| &*entry.sql).collect()
    }

    pub(crate) fn table(&self, name: &str) -> Option<&String> {
        self.tables.iter().find(|table| table.eq_ignore_ascii_case(name))
    }

    /// Finds a tracked table. Returns None if it was dropped, or is of a kind that cannot be captured.
    pub(crate) fn find(&self, tracked: &Tracked) -> Option<Located> {
        let (name, objects) = (&tracked.definition.name, self.objects(tracked.definition.id));
        let object = |ending: &str| objects.iter().find(|entry| entry.name.ends_with(ending));
        let insert = objects.iter().find(|it| it.name.splitn(4, '_').nth(3) == Some(triggers::INSERT));
        // A table that takes the name of a captured one takes its place too, as when a migration rebuilds it.
        let is_free = |table: &str| self.tracked.values().all(|it| !it.definition.name.eq_ignore_ascii_case(table));
        let host = insert.and_then(|it| self.table(&it.table)).filter(|table| *table == name || is_free(table));
        let (Some(table), Some(insert)) = (host, insert) else {
            let (table, columns) = (self.table(name)?.clone(), tracked.column_names());
            return Some(Located { table, columns, doubt: Some("it was rebuilt, or its triggers were dropped") });
        };
        let columns = triggers::current_names(&insert.sql);
        let renamed = table != name || columns != tracked.column_names();
        let as_made = renamed || fingerprint(&self.statements(tracked.definition.id)) == tracked.made;
        let whole = objects.len() >= triggers::OBJECTS_A_TABLE
            && objects.last().is_some_and(|last| last.name.ends_with(triggers::LAST));
        let made_after = |kind: &str, ours: Option<&&Entry>| {
            let later = self.entries.iter().filter(|it| it.kind == kind && ours.is_none_or(|own| it.place > own.place));
            later.filter(|it| !it.name.starts_with("txtrail_")).any(|it| it.table.eq_ignore_ascii_case(table))
        };
        let doubt = match () {
            () if made_after("table", object(triggers::CONFLICTS)) => Some("it was rebuilt"),
            () if !as_made || !whole => Some("its triggers were changed"),
            // The newest fires first, and can change a row or skip the other triggers before it is staged.
            () if made_after("trigger", Some(insert)) => Some("a new trigger fired ahead of txtrail's"),
            () => None,
        };
        Some(Located { table: table.clone(), columns, doubt })
    }

    pub(crate) fn listed(&self, connection: &Connection, config: &Config) -> Result<Vec<Listed>> {
        let mut listed = Vec::new();
        for table in &self.tables {
            let (name, fields) = (TableName::new("", table), catalog::fields(connection, table)?);
            let (captured, columns) = (config.source.captures(&name), fields.into_iter().map(|it| it.name).collect());
            listed.push(Listed { names: vec![name], columns, captured, is_in_catalog: true });
        }
        for tracked in self.tracked.values() {
            let columns = tracked.columns.iter().flat_map(|it| &it.names).chain(&tracked.dropped_columns);
            listed.push(Listed {
                names: tracked.names.clone(),
                columns: columns.cloned().collect(),
                captured: true,
                is_in_catalog: false,
            });
        }
        Ok(listed)
    }
}
