//! Changes a table's structure, and builds the table again for what ALTER TABLE cannot do.

use rusqlite::Connection;
use rusqlite::config::DbConfig;
use txtrail_runtime::db::sqlite::{identifier, tokens};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Value, cells};

use super::catalog::{PLACEHOLDER, Table};
use super::declaration::Declaration;
use super::file::File;
use super::sql::fold;
use super::types;
use super::values::Slot;
use crate::plan::{Ddl, Field, NewColumn, SHADOW_PREFIX, folds};
use crate::sql::driver::list;

/// A key that two rows may share for a moment is a plain index, whose name has this purpose in it.
pub(super) const LOOSE_KEY: &str = "key";

/// Ends the declaration of a constant's column. SQLite has no comments on tables, so this shows who made one.
pub(super) const OWN_NOT_NULL: &str = " CONSTRAINT txtrail_constant NOT NULL";

/// Makes a name that is free. Tables and indexes share one set of names.
pub(super) fn temporary_name(purpose: &str) -> String {
    format!("txtrail_{purpose}_{}", &uuid::Uuid::new_v4().simple().to_string()[..16])
}

pub(super) fn index_statement(name: &str, table: &str, terms: &str) -> String {
    format!("CREATE INDEX {name} ON {} ({terms})", identifier(table))
}

pub(super) fn names(columns: &[String]) -> String {
    list(columns, |name| identifier(name))
}

pub(super) fn create_statement(table: &str, columns: &[NewColumn], key: &[String], deferrable: bool) -> String {
    let mut items: Vec<_> = columns.iter().map(declare).collect();
    items.extend(columns.is_empty().then(|| PLACEHOLDER.into()));
    items.extend((!key.is_empty() && !deferrable).then(|| format!("PRIMARY KEY ({})", names(key))));
    format!("CREATE TABLE {} ({})", identifier(table), items.join(", "))
}

fn declare(column: &NewColumn) -> String {
    let null = if column.not_null { OWN_NOT_NULL } else { "" };
    format!("{} {}{null}", identifier(&column.name), types::quoted(types::declared(&column.data_type)))
}

/// Turns foreign keys and triggers on or off. Unlike the pragma, this works inside a transaction.
pub(super) fn enforce(connection: &Connection, on: bool) -> Result<()> {
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, on)?;
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, on)?;
    Ok(())
}

/// Alters one table.
pub(super) struct Alter<'a> {
    connection: &'a File,
    catalog: Table<'a>,
    table: &'a str,
    enforced: bool,
}

impl<'a> Alter<'a> {
    pub(super) fn new(connection: &'a File, table: &'a str, enforced: bool) -> Self {
        Self { connection, catalog: Table::new(connection, table), table, enforced }
    }

    fn run(&self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    /// Runs an ALTER TABLE that SQLite refuses while any view of the file is broken, such as one that waits for a table
    /// that is yet to be loaded. Those are put aside meanwhile. A view that the statement itself breaks still refuses it.
    fn run_past_views(&self, sql: &str) -> Result<()> {
        let Err(error) = self.run(sql) else { return Ok(()) };
        let views: Vec<String> = (self.connection.prepare("SELECT name FROM sqlite_schema WHERE type = 'view'")?)
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        let is_broken =
            |name: &String| self.connection.prepare(&format!("SELECT * FROM {}", identifier(name))).is_err();
        let broken: Vec<_> = views.into_iter().filter(is_broken).collect();
        if broken.is_empty() || !error.summary().contains("error in ") {
            return Err(error);
        }
        let mut statements = Vec::new();
        for name in &broken {
            let view = Table::new(self.connection, name);
            statements.extend([view.statements("view")?, view.statements("trigger")?].concat());
            self.run(&format!("DROP VIEW {}", identifier(name)))?;
        }
        self.run(sql)?;
        statements.iter().try_for_each(|statement| self.run(statement))
    }

    fn add_index(&self, purpose: &str, terms: &str) -> Result<()> {
        self.connection.create(&index_statement(&temporary_name(purpose), self.table, terms))
    }

    pub(super) fn apply(&self, ddl: &Ddl) -> Result<()> {
        let name = identifier(self.table);
        match ddl {
            Ddl::Create { columns, key, deferrable } => {
                self.connection.create(&create_statement(self.table, columns, key, *deferrable))?;
                if *deferrable && !key.is_empty() { self.add_key(key, true) } else { Ok(()) }
            }
            // The name is taken by the table itself.
            Ddl::Rename(to) if to.name.eq_ignore_ascii_case(self.table) => {
                let (temporary, to) = (temporary_name("renaming"), identifier(&to.name));
                self.run_past_views(&format!(
                    "ALTER TABLE {name} RENAME TO {temporary}; ALTER TABLE {temporary} RENAME TO {to}"
                ))
            }
            Ddl::Rename(to) if self.is_small_shadow()? => self.move_rows(&to.name),
            Ddl::Rename(to) => self.run_past_views(&format!("ALTER TABLE {name} RENAME TO {}", identifier(&to.name))),
            Ddl::Drop => self.drop_table(),
            Ddl::AddKey { columns, deferrable, .. } => self.add_key(columns, *deferrable),
            Ddl::DropKey => self.drop_key(),
            Ddl::AddIndex(columns) => self.add_index("index", &names(columns)),
            Ddl::AddLookup { by, folded } => self.add_lookup(by, *folded),
            Ddl::Order(columns) => self.rebuild(|declaration| declaration.order(columns)),
            Ddl::AddColumn(column) => self.add_column(column),
            Ddl::Fill(column) => self.fill(column),
            Ddl::DropColumn(column) => self.drop_column(column),
            Ddl::DropNotNull(column) => self.rebuild(|declaration| declaration.drop_not_null(column)),
            Ddl::RenameColumn { from, to } => self.run_past_views(&format!(
                "ALTER TABLE {name} RENAME COLUMN {} TO {}",
                identifier(from),
                identifier(to)
            )),
            Ddl::Retype(column) => {
                let wanted = types::declared(&column.data_type);
                let is_so = |(name, declared): &(String, String)| {
                    name.eq_ignore_ascii_case(&column.name) && declared.eq_ignore_ascii_case(wanted)
                };
                if self.catalog.columns()?.iter().any(is_so) {
                    return Ok(());
                }
                self.rebuild(|declaration| declaration.retype(&column.name, &types::quoted(wanted)))
            }
        }
    }

    /// Drops the table, unless foreign keys are at work on it: its rows would be deleted first, and so those of others.
    fn drop_table(&self) -> Result<()> {
        if let Some(child) = self.catalog.children()?.first().filter(|_| self.enforced) {
            return Err(Error::stop(format!("a foreign key of {child} refers to it")).help("drop that table first"));
        }
        self.connection.drop_table(self.table, &format!("DROP TABLE {}", identifier(self.table)))
    }

    /// Tells whether it is a load's table that costs less to copy than to rename, for which SQLite parses the whole schema
    /// several times. Nothing refers to such a table by its name.
    fn is_small_shadow(&self) -> Result<bool> {
        const PAGES_A_TABLE: usize = 2;
        let query = "SELECT 1 FROM dbstat WHERE name = ?1 LIMIT 1 OFFSET ?2";
        let most = (PAGES_A_TABLE * self.connection.table_count()?) as i64;
        Ok(self.table.starts_with(SHADOW_PREFIX)
            && !self.connection.prepare_cached(query)?.exists((self.table, most))?)
    }

    /// Makes the table again under another name, with its rows, indexes and triggers.
    fn move_rows(&self, to: &str) -> Result<()> {
        let (from, to) = (identifier(self.table), identifier(to));
        let attached = [self.catalog.statements("index")?, self.catalog.statements("trigger")?].concat();
        self.connection.create(&self.catalog.table_statement()?.replace(&from, &to))?;
        self.run(&format!("INSERT INTO {to} SELECT * FROM {from}"))?;
        self.drop_table()?;
        attached.iter().try_for_each(|statement| self.connection.create(&statement.replace(&from, &to)))
    }

    fn loose_key(&self) -> Result<Option<String>> {
        let prefix = format!("txtrail_{LOOSE_KEY}_");
        Ok(self.catalog.indexes()?.into_iter().map(|index| index.name).find(|name| name.starts_with(&prefix)))
    }

    fn add_key(&self, columns: &[String], deferrable: bool) -> Result<()> {
        match deferrable {
            true if self.loose_key()?.is_none() => self.add_index(LOOSE_KEY, &names(columns)),
            false if self.catalog.primary_key()? != columns => self.rebuild(|declaration| {
                declaration.drop_key();
                declaration.add_key(&names(columns));
            }),
            _ => Ok(()),
        }
    }

    fn drop_key(&self) -> Result<()> {
        if let Some(index) = self.loose_key()? {
            self.run(&format!("DROP INDEX {}", identifier(&index)))?;
        }
        if self.catalog.primary_key()?.is_empty() { Ok(()) } else { self.rebuild(Declaration::drop_key) }
    }

    fn add_lookup(&self, by: &[NewColumn], folded: bool) -> Result<()> {
        let is_folded = |column: &NewColumn| folded && folds(&column.data_type);
        let terms = list(by, |it| if is_folded(it) { fold(&identifier(&it.name)) } else { identifier(&it.name) });
        let leads = |columns: &[Option<String>]| {
            let first = columns.get(..by.len()).unwrap_or_default();
            by.iter().all(|it| !is_folded(it) && first.contains(&Some(it.name.clone())))
        };
        let is_served = leads(&[self.catalog.row_id_column()?])
            || self.catalog.indexes()?.iter().any(|index| {
                !index.partial && leads(&index.columns)
                    || index.sql.as_ref().is_some_and(|sql| sql.ends_with(&format!(" ({terms})")))
            });
        if is_served { Ok(()) } else { self.add_index("lookup", &terms) }
    }

    fn add_column(&self, column: &NewColumn) -> Result<()> {
        self.run(&format!("ALTER TABLE {} ADD COLUMN {}", identifier(self.table), declare(column)))?;
        if self.catalog.columns()?.iter().any(|(name, _)| name == PLACEHOLDER) {
            self.drop_column(PLACEHOLDER)?;
        }
        if column.fill.is_some() { self.idly(|| self.fill(column)) } else { Ok(()) }
    }

    fn fill(&self, column: &NewColumn) -> Result<()> {
        let (mut parsed, mut room) = (Vec::new(), Vec::new());
        if column.fill.as_ref().is_some_and(|it| !Value::put_parsed(column.data_type.kind, it.as_bytes(), &mut parsed))
        {
            return Err(Error::stop(format!(
                "the log's value for the new column {} does not fit its type",
                column.name
            )));
        }
        let existing =
            self.catalog.structure(false)?.and_then(|it| it.column(&column.name).cloned()).unwrap_or_default();
        let slot = Slot::new(&Field { column: existing, values: column.data_type.clone() });
        let value = slot.store(cells(&parsed).next().map_or(Value::Null, |(value, _)| value), &mut room)?;
        let (or_abort, name) = (self.catalog.addressing()?.or_abort, identifier(&column.name));
        Ok(self
            .connection
            .execute(&format!("UPDATE {or_abort} {} SET {name} = ?1", identifier(self.table)), [value])
            .map(drop)?)
    }

    /// Drops a column. The key and the indexes that have it go with it, as in other databases.
    fn drop_column(&self, column: &str) -> Result<()> {
        if self.catalog.primary_key()?.iter().any(|name| name.eq_ignore_ascii_case(column)) {
            self.drop_key()?;
        }
        for index in self.catalog.indexes()? {
            let words = tokens(index.sql.as_deref().unwrap_or_default());
            let terms = &words[words.iter().position(|word| word.is("(")).unwrap_or(0)..];
            // A word before a parenthesis is a function's name.
            if terms
                .iter()
                .enumerate()
                .any(|(at, it)| it.names(column) && !terms.get(at + 1).is_some_and(|next| next.is("(")))
            {
                self.run(&format!("DROP INDEX {}", identifier(&index.name)))?;
            }
        }
        let alter = format!("ALTER TABLE {}", identifier(self.table));
        if self.catalog.columns()?.len() == 1 {
            self.run(&format!("{alter} ADD COLUMN {PLACEHOLDER}"))?;
        }
        self.run_past_views(&format!("{alter} DROP COLUMN {}", identifier(column)))
    }

    /// Runs `step` with foreign keys and triggers idle.
    fn idly(&self, step: impl FnOnce() -> Result<()>) -> Result<()> {
        enforce(self.connection, false)?;
        let outcome = step();
        enforce(self.connection, self.enforced).and(outcome)
    }

    fn rebuild(&self, edit: impl FnOnce(&mut Declaration)) -> Result<()> {
        let mut declaration = Declaration::parse(&self.catalog.table_statement()?)
            .ok_or_else(|| Error::stop("it is no ordinary table").help("make this change to it yourself"))?;
        edit(&mut declaration);
        let (name, temporary) = (identifier(self.table), temporary_name("rebuilding"));
        let columns = list(self.catalog.columns()?, |(name, _)| identifier(&name));
        let attached = [self.catalog.statements("index")?, self.catalog.statements("trigger")?].concat();
        // The old way to rename leaves alone what views, triggers and other tables' foreign keys name.
        let outcome = self.idly(|| {
            self.run(&format!("PRAGMA legacy_alter_table = ON; ALTER TABLE {name} RENAME TO {temporary}"))?;
            self.run(&declaration.create(&name))?;
            if let Some(key) = self.catalog.row_id_column()?
                && self
                    .connection
                    .prepare(&format!("SELECT 1 FROM {temporary} WHERE {} IS NULL", identifier(&key)))?
                    .exists([])?
            {
                return Err(Error::stop(format!("its key {key} is NULL in some row")));
            }
            self.run(&format!(
                "INSERT OR ABORT INTO {name} ({columns}) SELECT {columns} FROM {temporary}; DROP TABLE {temporary}"
            ))?;
            attached.iter().try_for_each(|statement| self.run(statement))
        });
        self.run("PRAGMA legacy_alter_table = OFF").and(outcome)
    }
}
