//! Carries a schema from one SQLite file to another, by the text in `sqlite_schema`.
//!
//! A SQLite connection can keep triggers and foreign keys idle, so nothing is set aside for the way back.

mod catalog;
mod compare;
mod foreign_keys;

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::Connection;
use rusqlite::config::DbConfig;
use txtrail_producer::is_own_name;
use txtrail_runtime::db::sqlite;
use txtrail_runtime::{Error, Findings, Result};

use self::catalog::texts;
use crate::{Phase, Plan, SchemaCopy, Step};

/// The names of the two files within a connection.
const SOURCE: &str = "source";
const TARGET: &str = "main";
/// A sink holds the write lock during each batch.
const LOCK_TIMEOUT: Duration = Duration::from_secs(60);

pub(crate) struct SqliteCopy {
    pub source: PathBuf,
    pub target: PathBuf,
}

impl SqliteCopy {
    /// Opens the target. If that is yet to be made, and only to be read, an empty database stands in for it.
    fn open(&self, writes: bool) -> Result<Connection> {
        let path = if writes || self.target.exists() { &self.target } else { Path::new(":memory:") };
        let connection = sqlite::open(path, "target", true)?;
        connection.busy_timeout(LOCK_TIMEOUT)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
        Ok(connection)
    }

    /// Attaches the source so that no transaction can take its write lock.
    fn attach_source(&self, connection: &Connection) -> Result<()> {
        let path: String = self.source.as_os_str().as_bytes().iter().map(|byte| format!("%{byte:02x}")).collect();
        let attached = connection.execute(&format!("ATTACH ?1 AS {SOURCE}"), [format!("file:{path}?mode=ro")]);
        attached
            .map(drop)
            .map_err(|error| Error::from(error).context(format!("cannot open the source {}", self.source.display())))
    }
}

#[async_trait(?Send)]
impl SchemaCopy for SqliteCopy {
    async fn check(&mut self, findings: &mut Findings) -> Result<()> {
        findings.passes(self.open(false).and_then(|connection| self.attach_source(&connection)));
        Ok(())
    }

    async fn plan(&mut self) -> Result<Plan> {
        let connection = self.open(false)?;
        self.attach_source(&connection)?;
        connection.execute_batch("BEGIN")?;
        compare::compare(&connection)
    }

    async fn apply(&mut self, steps: &[&Step]) -> Result<()> {
        let connection = self.open(true)?;
        if steps.iter().any(|step| step.phase == Phase::Cutover) {
            self.attach_source(&connection)?;
        }
        // The sink gets its turn between steps that read rows.
        for steps in steps.chunk_by(|step, _| step.phase != Phase::AfterLoad) {
            connection.execute_batch("BEGIN IMMEDIATE")?;
            for step in steps {
                connection.execute_batch(&step.sql).map_err(|error| {
                    let error = Error::from(error).context(format!("cannot give the target the {}", step.object));
                    let help = "`txtrail schema diff` prints the step; if it needs a collation or function of the \
                        application's own, take it with a program that has that";
                    if error.advice().is_some() { error } else { error.help(help) }
                })?;
            }
            // A text that SQLite cannot read fails here, and is never committed.
            connection.execute_batch("PRAGMA writable_schema = RESET; SELECT 1 FROM sqlite_schema LIMIT 0; COMMIT")?;
        }
        Ok(())
    }

    async fn copy_sequences(&mut self) -> Result<usize> {
        let connection = self.open(true)?;
        self.attach_source(&connection)?;
        if texts(&connection, "SELECT schema FROM pragma_table_list WHERE name = 'sqlite_sequence'")?.len() < 2 {
            return Ok(0);
        }
        connection.execute_batch("BEGIN IMMEDIATE")?;
        let shared = "SELECT name FROM source.sqlite_sequence WHERE name IN (SELECT name FROM main.sqlite_schema)";
        let tables: Vec<_> = texts(&connection, shared)?.into_iter().filter(|it| !is_own_name(it)).collect();
        for table in &tables {
            let last: i64 = connection.query_row(
                "SELECT max(seq) FROM (SELECT * FROM source.sqlite_sequence UNION ALL SELECT * FROM main.sqlite_sequence)
                 WHERE name = ?1",
                [table],
                |row| row.get(0),
            )?;
            connection.execute("DELETE FROM main.sqlite_sequence WHERE name = ?1", [table])?;
            connection.execute("INSERT INTO main.sqlite_sequence VALUES (?1, ?2)", (table, last))?;
        }
        connection.execute_batch("COMMIT")?;
        Ok(tables.len())
    }
}
