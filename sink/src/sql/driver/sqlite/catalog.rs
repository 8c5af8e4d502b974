//! What the file says of a table.

use rusqlite::Row;
use txtrail_runtime::db::sqlite::{identifier, tokens};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

use super::file::{File, Object};
use super::keys;
use super::types::Affinity;
use crate::plan::{Obstacle, Structure, TargetColumn};
use crate::sql::driver::list;

/// A column's `unlimited` type is its affinity's name, or this if it is the table's row id.
pub(super) const ROW_ID: &str = "INTEGER PRIMARY KEY";
/// The only column of a table that has none, which SQLite does not allow.
pub(super) const PLACEHOLDER: &str = "txtrail_no_columns";

/// How statements must address a table.
pub(super) struct Addressing {
    /// The columns that tell its rows apart.
    pub row_id: String,
    /// That is one integer.
    pub numbered: bool,
    /// Overrides a constraint's ON CONFLICT, which could drop a row silently. Empty if there is none, since it
    /// overrides the statements of triggers too.
    pub or_abort: &'static str,
}

pub(super) struct Index {
    pub name: String,
    pub unique: bool,
    pub partial: bool,
    /// The columns' names, with None for an expression.
    pub columns: Vec<Option<String>>,
    /// The statement that made it, unless a constraint did.
    pub sql: Option<String>,
}

/// A table of the file, to ask about.
pub(super) struct Table<'a> {
    connection: &'a File,
    name: &'a str,
}

impl<'a> Table<'a> {
    pub(super) fn new(connection: &'a File, name: &'a str) -> Self {
        Self { connection, name }
    }

    pub(super) fn ask<T>(
        &self,
        query: &str,
        name: &str,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        Ok(self.connection.prepare_cached(query)?.query_map([name], read)?.collect::<Result<_, _>>()?)
    }

    fn texts(&self, query: &str) -> Result<Vec<String>> {
        self.ask(query, self.name, |row| row.get(0))
    }

    /// Returns the statements that made the table, or its indexes or triggers.
    pub(super) fn statements(&self, kind: &str) -> Result<Vec<String>> {
        Ok(self.objects(kind)?.into_iter().filter_map(|object| object.sql).collect())
    }

    fn objects(&self, kind: &str) -> Result<Vec<Object>> {
        Ok(self.connection.objects(self.name)?.into_iter().filter(|object| object.kind == kind).collect())
    }

    pub(super) fn table_statement(&self) -> Result<String> {
        self.statements("table")?.pop().ok_or_else(|| Error::stop(format!("{} is missing from the target", self.name)))
    }

    /// Lists the names and declared types of the columns that can be written.
    pub(super) fn columns(&self) -> Result<Vec<(String, String)>> {
        self.ask("SELECT name, type FROM pragma_table_info(?1)", self.name, |row| Ok((row.get(0)?, row.get(1)?)))
    }

    pub(super) fn primary_key(&self) -> Result<Vec<String>> {
        self.texts("SELECT name FROM pragma_table_info(?1) WHERE pk ORDER BY pk")
    }

    /// Finds the column that is the row id. Any other primary key has an index.
    pub(super) fn row_id_column(&self) -> Result<Option<String>> {
        let indexed = !self.texts("SELECT name FROM pragma_index_list(?1) WHERE origin = 'pk'")?.is_empty();
        Ok(self.primary_key()?.pop().filter(|_| !indexed))
    }

    pub(super) fn indexes(&self) -> Result<Vec<Index>> {
        let (query, objects) = ("SELECT name, \"unique\", partial FROM pragma_index_list(?1)", self.objects("index")?);
        let mut indexes = self.ask(query, self.name, |row| {
            Ok(Index { name: row.get(0)?, unique: row.get(1)?, partial: row.get(2)?, columns: Vec::new(), sql: None })
        })?;
        for index in &mut indexes {
            index.sql = objects.iter().find(|it| it.name == index.name).and_then(|it| it.sql.clone());
            index.columns =
                self.ask("SELECT name FROM pragma_index_info(?1) ORDER BY seqno", &index.name, |row| row.get(0))?;
        }
        Ok(indexes)
    }

    /// Returns the other tables whose foreign keys refer to it.
    pub(super) fn children(&self) -> Result<Vec<String>> {
        self.connection.children(self.name)
    }

    /// Tells whether this word is among the options after its columns.
    fn has_option(&self, word: &str) -> Result<bool> {
        Ok(tokens(&self.table_statement()?).iter().rev().take_while(|it| !it.is(")")).any(|it| it.is(word)))
    }

    /// Says whether it is a "table" or a "view", or else "virtual" or a virtual table's "shadow".
    fn kind(&self) -> Result<Option<String>> {
        // Only this knows of shadow tables, but it goes through all tables.
        if self.connection.has_virtual_tables()? {
            return Ok(self.texts("SELECT type FROM pragma_table_list(?1)")?.pop());
        }
        let mut kinds = self.connection.objects(self.name)?.into_iter().map(|object| object.kind);
        Ok(kinds.find(|kind| kind == "table" || kind == "view"))
    }

    pub(super) fn addressing(&self) -> Result<Addressing> {
        let statement = self.table_statement()?;
        let resolves = tokens(&statement).windows(2).any(|two| two[0].is("ON") && two[1].is("CONFLICT"));
        let (numbered, columns) =
            (!self.has_option("WITHOUT")?, self.texts("SELECT name FROM pragma_table_xinfo(?1)")?);
        let free = ["rowid", "_rowid_", "oid"]
            .into_iter()
            .find(|it| !columns.iter().any(|name| name.eq_ignore_ascii_case(it)));
        let row_id = match free.filter(|_| numbered) {
            Some(name) => name.into(),
            None => list(self.primary_key()?, |name| identifier(&name)),
        };
        Ok(Addressing {
            row_id,
            numbered: numbered && free.is_some(),
            or_abort: if resolves { "OR ABORT" } else { "" },
        })
    }

    pub(super) fn structure(&self, enforced: bool) -> Result<Option<Structure>> {
        let Some(kind) = self.kind()? else { return Ok(None) };
        if kind != "table" {
            let what = if kind == "view" { "a view".into() } else { format!("a {kind} table") };
            return Ok(Some(Structure { obstacles: vec![Obstacle::NoTable { what }], ..Structure::default() }));
        }
        let (strict, row_id) = (self.has_option("STRICT")?, self.row_id_column()?);
        let mut columns =
            self.ask("SELECT name, type, hidden > 0, \"notnull\", \"notnull\" AND dflt_value IS NULL FROM pragma_table_xinfo(?1)", self.name, |row| {
                let (name, native): (String, String) = (row.get(0)?, row.get(1)?);
                let affinity = if strict && native == "ANY" { Affinity::None } else { Affinity::of(&native) };
                let unlimited = if row_id.as_ref() == Some(&name) { ROW_ID } else { affinity.name() }.into();
                Ok(TargetColumn {
                    required: row.get::<_, bool>(4)? && row_id.as_ref() != Some(&name),
                    name,
                    native,
                    unlimited,
                    generated: row.get(2)?,
                    not_null: row.get(3)?,
                    ..TargetColumn::default()
                })
            })?;
        columns.retain(|column| column.name != PLACEHOLDER);
        let mut structure = Structure { columns, ..Structure::default() };
        structure.unique_keys.extend(row_id.map(|name| vec![name]));
        let (indexes, names) =
            (self.indexes()?, |it: &Index| it.columns.iter().cloned().map(Option::unwrap_or_default).collect());
        let whole = indexes.iter().filter(|index| !index.partial).map(names);
        structure.indexes = structure.unique_keys.iter().cloned().chain(whole).collect();
        for index in indexes.into_iter().filter(|index| index.unique) {
            match index.columns.into_iter().collect::<Option<Vec<_>>>().filter(|_| !index.partial) {
                Some(names) => structure.unique_keys.push(names),
                None => structure.other_unique = true,
            }
        }
        structure.unique_at_commit.clone_from(&structure.unique_keys);
        if enforced {
            structure.triggers = self.objects("trigger")?.into_iter().map(|trigger| trigger.name).collect();
            let parents = self.connection.parents(self.name)?;
            structure.links =
                parents.into_iter().chain(self.children()?).map(|name| TableName::new("", name)).collect();
            structure.cascades =
                self.texts("SELECT on_delete FROM pragma_foreign_key_list(?1)")?.contains(&"CASCADE".into());
        }
        structure.keys = keys::read(self.connection, self.name, &structure)?;
        Ok(Some(structure))
    }
}
