//! SQLite as a target. Calls block, which holds up no one: the sink has a thread to itself.

mod catalog;
mod check;
mod ddl;
mod declaration;
mod file;
mod keys;
mod replace;
mod rows;
mod sql;
mod types;
mod values;

use std::fs::File;
use std::path::PathBuf;

use async_trait::async_trait;
use rusqlite::{Connection, ffi};
use txtrail_runtime::config::{Constraints, SinkConfig};
use txtrail_runtime::db::Activity;
use txtrail_runtime::db::sqlite::{activity, identifier, literal, open};
use txtrail_runtime::snapshot::EachRow;
use txtrail_runtime::{Error, ErrorKind, Findings, Result};
use txtrail_schemas::{Call, TableName};

use super::scope::{Move, Quotes};
use super::trim::Trim;
use super::{Dialect, Driver, Durability, SqlCheck, SqlRead, SqlWrite};
use crate::destination::Flow;
use crate::plan::columns::NameLimits;
use crate::plan::{
    Checks, Ddl, Field, Losses, Naming, Query, Replacement, RowCopy, Schemas, Scope, SourceType, Structure, TableCase,
    TargetColumn, Write,
};
use catalog::Table;

/// A cache of 32 MiB. The WAL is moved into the file at 16 MiB, and cut back to 64 MiB after a large transaction.
const SETTINGS: &str = "PRAGMA synchronous = NORMAL; PRAGMA cache_size = -32768;
    PRAGMA wal_autocheckpoint = 4096; PRAGMA journal_size_limit = 67108864";

const QUOTES: Quotes = Quotes { identifier, literal };

pub(crate) struct SqliteDriver(pub PathBuf);

struct Sqlite {
    connection: file::File,
    dialect: Dialect,
    enforced: bool,
    /// A write to some table may meet a foreign key.
    has_links: bool,
    deferring: bool,
    statements: rows::Statements,
    found_equal: Vec<String>,
    /// Shows that the sink runs, for as long as it is open.
    _announcement: Option<File>,
}

fn announced_name(pipeline: &str, config: &SinkConfig) -> String {
    format!("{pipeline}/{}", &*config.name)
}

#[async_trait(?Send)]
impl Driver for SqliteDriver {
    async fn activity(&self, pipeline: &str, config: &SinkConfig) -> Result<Activity> {
        Ok(activity::of_announced(&self.0, &announced_name(pipeline, config)))
    }

    async fn connect(&self, pipeline: &str, config: &SinkConfig) -> Result<Box<dyn SqlWrite>> {
        let connection = open(&self.0, "target", true)?;
        let _announcement = activity::announce(&self.0, &announced_name(pipeline, config));
        let mode: String = connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
        if mode != "wal" {
            return Err(Error::stop(format!("the target {} cannot use a write-ahead log", self.0.display()))
                .help("put it on a local file system"));
        }
        connection.execute_batch(SETTINGS)?;
        connection.set_prepared_statement_cache_capacity(rows::CACHED_STATEMENTS);
        ddl::enforce(&connection, config.constraints == Constraints::Enforce)?;
        Ok(Box::new(Sqlite { _announcement, ..Sqlite::new(connection, config) }))
    }

    /// Opens the file. One that is missing reads as empty.
    async fn examine(
        &self,
        _pipeline: &str,
        config: &SinkConfig,
        findings: &mut Findings,
    ) -> Result<Box<dyn SqlCheck>> {
        let connection = if self.0.exists() {
            open(&self.0, "target", false)?
        } else {
            if let Some(folder) = self.0.parent().filter(|it| !it.as_os_str().is_empty() && !it.is_dir()) {
                let message = format!("there is no folder {}", folder.display());
                findings.problem(Error::stop(message).help("create it, or correct the path in the url"));
            }
            findings.setup.push(format!("-- creates the file {}", self.0.display()));
            Connection::open_in_memory()?
        };
        connection.execute_batch("PRAGMA query_only = ON")?;
        Ok(Box::new(Sqlite::new(connection, config)))
    }
}

impl Sqlite {
    fn new(connection: Connection, config: &SinkConfig) -> Self {
        let (schemas, table_case) = (Schemas::None, TableCase::Insensitive);
        let (max_bytes, limits) = (usize::MAX, NameLimits::default());
        let naming = Naming { schemas, max_bytes, adds_lowercase: false, table_case, cased_columns: false, limits };
        let losses = Losses { sign_of_zero: true, classes: false };
        let dialect = Dialect {
            engine: txtrail_runtime::db::sqlite::ENGINE,
            naming,
            capacity: values::capacity,
            losses,
            computes_for: None,
            can_idle_triggers: true,
            has_one_writer: true,
            builds_keys_late: false,
            indexes_long_text: true,
            cascades_in_replacements: true,
        };
        let (enforced, statements) = (config.constraints == Constraints::Enforce, Default::default());
        let connection = file::File::new(connection);
        Self {
            connection,
            dialect,
            enforced,
            has_links: false,
            deferring: false,
            statements,
            found_equal: Vec::new(),
            _announcement: None,
        }
    }

    fn run(&self, sql: &str) -> Result<()> {
        Ok(self.connection.execute_batch(sql)?)
    }

    fn run_cached(&self, sql: &str) -> Result<()> {
        Ok(self.connection.prepare_cached(sql)?.raw_execute().map(drop)?)
    }

    fn start(&mut self, checks: Checks) -> Result<()> {
        self.deferring = checks == Checks::AtCommit;
        self.run_cached("BEGIN IMMEDIATE")?;
        self.defer_foreign_keys()
    }

    fn write_rows(&mut self, writes: &[Write]) -> Result<()> {
        writes.iter().try_for_each(|write| self.statements.write(&self.connection, write))
    }

    /// Defers foreign keys until the transaction ends. That makes SQLite prepare every statement again, so only where
    /// it matters.
    fn defer_foreign_keys(&self) -> Result<()> {
        if self.has_links && !self.connection.is_autocommit() {
            self.run("PRAGMA defer_foreign_keys = ON")?;
        }
        Ok(())
    }

    /// Adds to the outcome of a step the checks that are not to wait for the commit.
    fn judge(&self, outcome: Result<()>) -> Result<()> {
        match outcome {
            // Whatever came after would be committed by itself.
            Err(error) if self.connection.is_autocommit() && error.is_about_data() => Err(error
                .with_kind(ErrorKind::Stop)
                .context("a trigger in the target rolled back the whole transaction")
                .help("make it RAISE(ABORT, …), or set constraints = \"skip\"")),
            Ok(()) if !self.deferring && self.breaks_foreign_keys() => {
                Err(Error::new(ErrorKind::Refused, "FOREIGN KEY constraint failed"))
            }
            outcome => outcome,
        }
    }

    fn breaks_foreign_keys(&self) -> bool {
        let (mut broken, mut highest) = (0, 0);
        // SAFETY: the connection is open and used by this thread alone, and the call only fills the two numbers.
        unsafe {
            let handle = self.connection.handle();
            ffi::sqlite3_db_status(handle, ffi::SQLITE_DBSTATUS_DEFERRED_FKS, &mut broken, &mut highest, 0);
        }
        broken != 0
    }

    /// Does what `synchronous = FULL` adds to a commit, since that cannot be set once a transaction has begun.
    /// SQLite keeps no lock on this file, so closing it takes none away.
    fn sync_log(&self) -> Result<()> {
        let path = format!("{}-wal", self.connection.path().unwrap_or_default());
        let synced = std::fs::File::open(&path).and_then(|file| file.sync_data());
        synced.map_err(|error| Error::transient(format!("cannot sync {path}: {error}")).help("check the disk"))
    }
}

#[async_trait(?Send)]
impl SqlRead for Sqlite {
    fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    async fn inspect(&mut self, table: &TableName) -> Result<Option<Structure>> {
        let structure = Table::new(&self.connection, &table.name).structure(self.enforced)?;
        if !self.has_links && structure.as_ref().is_some_and(Structure::has_side_effects) {
            self.has_links = true;
            self.defer_foreign_keys()?;
        }
        Ok(structure)
    }

    async fn scan(&mut self, query: &Query<'_>, each: &mut EachRow<'_>) -> Result<()> {
        rows::read(&self.connection, query, each)
    }

    async fn column_for(&mut self, data_type: &SourceType) -> Result<TargetColumn> {
        types::column_for(data_type)
    }

    fn wider_type(&self, field: &Field) -> Option<String> {
        types::wider(field)
    }

    fn conversion(&self, from: &Field, to: &TargetColumn) -> Option<&'static [&'static str]> {
        types::converts(from, to).then_some(&[])
    }

    async fn has_rows(&mut self, table: &TableName) -> Result<bool> {
        Ok(self.connection.prepare(&format!("SELECT 1 FROM {}", identifier(&table.name)))?.exists([])?)
    }

    async fn is_made_by_txtrail(&mut self, table: &TableName) -> Result<bool> {
        Ok(Table::new(&self.connection, &table.name).table_statement()?.contains(ddl::OWN_NOT_NULL))
    }

    async fn begin_snapshot(&mut self) -> Result<()> {
        self.run("BEGIN")
    }

    async fn rollback(&mut self) -> Result<()> {
        self.connection.note_rollback();
        if self.connection.is_autocommit() { Ok(()) } else { self.run("ROLLBACK") }
    }
}

#[async_trait(?Send)]
impl SqlWrite for Sqlite {
    async fn alter(&mut self, table: &TableName, ddl: &Ddl) -> Flow {
        self.statements.clear();
        Ok(ddl::Alter::new(&self.connection, &table.name, self.enforced).apply(ddl)?)
    }

    async fn begin(&mut self, checks: Checks, checkpoint_lock: Option<Write>) -> Result<()> {
        self.start(checks)?;
        self.write(checkpoint_lock.as_slice()).await
    }

    async fn commit(&mut self, durability: Durability) -> Result<()> {
        self.run_cached("COMMIT")?;
        if durability == Durability::Durable { self.sync_log() } else { Ok(()) }
    }

    async fn count_rows(&mut self, tables: &[TableName], limit: u64) -> Result<Vec<u64>> {
        let count = |table: &TableName| {
            let query = super::count_queries([identifier(&table.name)].into_iter(), limit);
            Ok(self.connection.query_row(&query, [], |row| row.get::<_, i64>(0))? as u64)
        };
        tables.iter().map(count).collect()
    }

    async fn savepoint(&mut self) -> Result<()> {
        self.run_cached("SAVEPOINT attempt")
    }

    async fn end_savepoint(&mut self, keep: bool) -> Result<()> {
        if !keep {
            self.connection.note_rollback();
        }
        match keep {
            true => self.run_cached("RELEASE attempt"),
            // `judge` has made the error that ended the transaction a stop.
            false if self.connection.is_autocommit() => Ok(()),
            false => self.run("ROLLBACK TO attempt; RELEASE attempt"),
        }
    }

    async fn write(&mut self, writes: &[Write]) -> Result<()> {
        let outcome = self.write_rows(writes);
        self.judge(outcome)
    }

    async fn write_transactions(&mut self, transactions: &[Vec<Write>]) -> Result<()> {
        for writes in transactions {
            self.start(Checks::AtCommit)?;
            let written = self.write_rows(writes);
            if let Err(error) = written.and_then(|()| self.run_cached("COMMIT")) {
                return self.rollback().await.and(Err(error));
            }
        }
        Ok(())
    }

    async fn truncate(&mut self, tables: &[TableName], _row_by_row: bool) -> Result<()> {
        self.judge(tables.iter().try_for_each(|table| self.run(&format!("DELETE FROM {}", identifier(&table.name)))))
    }

    async fn delete_within(&mut self, parts: &[(TableName, Scope)]) -> Result<()> {
        self.judge(
            parts.iter().try_for_each(|(table, scope)| self.run(&QUOTES.delete(&identifier(&table.name), scope))),
        )
    }

    async fn move_values(&mut self, values: &Move<'_>) -> Result<()> {
        self.judge(self.run(&values.sql(QUOTES, |table| identifier(&table.name)).join("; ")))
    }

    async fn trim(&mut self, trim: &Trim<'_>) -> Result<()> {
        self.run(&trim.sql(&identifier(&trim.table.name), identifier, literal))
    }

    async fn copy_rows(&mut self, copy: &RowCopy<'_>) -> Result<()> {
        self.judge(rows::copy(&self.connection, copy, &[]))
    }

    async fn replace_rows(&mut self, replacements: &[Replacement]) -> Result<()> {
        let outcome = replace::replace(&self.connection, replacements).map(|equal| self.found_equal.extend(equal));
        self.judge(outcome)
    }

    async fn found_equal(&mut self) -> Result<Vec<String>> {
        Ok(std::mem::take(&mut self.found_equal))
    }

    async fn call(&mut self, _call: &Call) -> Result<Result<()>> {
        Ok(Err(Error::stop("SQLite has no procedures")))
    }
}
