//! `catalog.db`, which holds the location of each table's current metadata.
//!
//! It keeps SQLite's rollback journal, so that whoever may only read the folder can open it. No call holds a lock
//! when it returns.

use std::cell::RefCell;
use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, Transaction, TransactionBehavior, params};
use txtrail_runtime::db::sqlite;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

const ONE_TABLE: &str = "catalog_name = 'txtrail' AND table_namespace = ?1 AND table_name = ?2";

pub(super) struct Database {
    pub(super) path: PathBuf,
    /// None until the file and its tables are there.
    connection: RefCell<Option<Connection>>,
}

/// A table's step from one metadata file to the next.
pub(super) struct Swap<'a> {
    pub(super) name: &'a TableName,
    pub(super) from: &'a str,
    pub(super) to: &'a str,
}

impl Database {
    pub(super) fn at(folder: &Path) -> Self {
        Self { path: folder.join("catalog.db"), connection: RefCell::new(None) }
    }

    pub(super) fn create(&self) -> Result<()> {
        if !self.exists()? {
            let mut connection = sqlite::open(&self.path, "lake's catalog", true)?;
            let created = begin(&mut connection).and_then(|transaction| {
                transaction.execute_batch(include_str!("schema.sql"))?;
                transaction.commit()
            });
            created.map_err(|error| self.failure(error))?;
        }
        Ok(())
    }

    pub(super) fn exists(&self) -> Result<bool> {
        Ok(self.with(|_| Ok(()))?.is_some())
    }

    pub(super) fn location(&self, name: &TableName) -> Result<Option<String>> {
        let query = format!("SELECT metadata_location FROM iceberg_tables WHERE {ONE_TABLE}");
        let found = self.with(|connection| {
            connection.prepare_cached(&query)?.query_row([&name.schema, &name.name], |row| row.get(0)).optional()
        })?;
        Ok(found.flatten())
    }

    /// Gives None if there is no catalog yet.
    pub(super) fn is_writable(&self) -> Result<Option<bool>> {
        self.with(|connection| Ok(!connection.is_readonly("main")?))
    }

    /// Counts the tables that have their metadata in this folder or below it.
    pub(super) fn tables_in(&self, folder: &str) -> Result<u32> {
        const QUERY: &str = "SELECT count(*) FROM iceberg_tables WHERE instr(metadata_location, ?1 || '/') > 0";
        let path = folder.trim_start_matches("file:").trim_start_matches('/');
        Ok(self.with(|connection| connection.query_row(QUERY, [path], |row| row.get(0)))?.unwrap_or(0))
    }

    /// Returns false if the name is taken.
    pub(super) fn insert(&self, name: &TableName, location: &str) -> Result<bool> {
        const INSERT: &str = "INSERT OR IGNORE INTO iceberg_tables \
            (catalog_name, table_namespace, table_name, metadata_location) VALUES ('txtrail', ?1, ?2, ?3)";
        self.change(|transaction| {
            add_namespace(transaction, &name.schema)?;
            Ok(transaction.execute(INSERT, params![name.schema, name.name, location])? == 1)
        })
    }

    /// Takes all the steps, or none if a table is no longer where its step begins.
    pub(super) fn swap(&self, swaps: &[Swap<'_>]) -> Result<bool> {
        let update = format!(
            "UPDATE iceberg_tables SET previous_metadata_location = ?3, metadata_location = ?4 \
             WHERE {ONE_TABLE} AND metadata_location = ?3"
        );
        self.change(|transaction| {
            let mut update = transaction.prepare_cached(&update)?;
            for swap in swaps {
                if update.execute(params![swap.name.schema, swap.name.name, swap.from, swap.to])? != 1 {
                    return Ok(false);
                }
            }
            Ok(true)
        })
    }

    /// Returns false if the table is missing, or the new name is taken.
    pub(super) fn rename(&self, from: &TableName, to: &TableName) -> Result<bool> {
        let update =
            format!("UPDATE OR IGNORE iceberg_tables SET table_namespace = ?3, table_name = ?4 WHERE {ONE_TABLE}");
        self.change(|transaction| {
            add_namespace(transaction, &to.schema)?;
            Ok(transaction.execute(&update, [&from.schema, &from.name, &to.schema, &to.name])? == 1)
        })
    }

    pub(super) fn delete(&self, name: &TableName) -> Result<bool> {
        let delete = format!("DELETE FROM iceberg_tables WHERE {ONE_TABLE}");
        self.change(|transaction| Ok(transaction.execute(&delete, [&name.schema, &name.name])? == 1))
    }

    /// Runs a transaction, which commits if `work` returns true.
    fn change(&self, work: impl FnOnce(&Transaction<'_>) -> rusqlite::Result<bool>) -> Result<bool> {
        let changed = self.with(|connection| {
            let transaction = begin(connection)?;
            if work(&transaction)? { transaction.commit().map(|()| true) } else { Ok(false) }
        })?;
        Ok(changed == Some(true))
    }

    /// Gives None if there is no catalog yet.
    fn with<T>(&self, work: impl FnOnce(&mut Connection) -> rusqlite::Result<T>) -> Result<Option<T>> {
        let mut connection = self.connection.borrow_mut();
        // A folder that cannot be entered must not pass for an empty one.
        if connection.is_none() && !matches!(self.path.try_exists(), Ok(false)) {
            let opened = sqlite::open(&self.path, "lake's catalog", false)?;
            let has_tables = opened
                .table_exists(None::<&str>, "iceberg_namespace_properties")
                .and_then(|exists| Ok(exists && opened.table_exists(None::<&str>, "iceberg_tables")?));
            *connection = has_tables.map_err(|error| self.failure(error))?.then_some(opened);
        }
        connection.as_mut().map(work).transpose().map_err(|error| self.failure(error))
    }

    fn failure(&self, error: rusqlite::Error) -> Error {
        Error::from(error).context(format!("cannot use the lake's catalog {}", self.path.display()))
    }
}

fn begin(connection: &mut Connection) -> rusqlite::Result<Transaction<'_>> {
    // With less, a loss of power could bring the journal back, and undo a commit that the source has forgotten.
    connection.pragma_update(None, "synchronous", "EXTRA")?;
    connection.transaction_with_behavior(TransactionBehavior::Immediate)
}

fn add_namespace(transaction: &Transaction<'_>, namespace: &str) -> rusqlite::Result<()> {
    const INSERT: &str = "INSERT OR IGNORE INTO iceberg_namespace_properties \
        (catalog_name, namespace, property_key, property_value) VALUES ('txtrail', ?1, 'exists', 'true')";
    transaction.execute(INSERT, [namespace]).map(drop)
}
