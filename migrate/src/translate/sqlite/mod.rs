//! SQLite as either end of a translation.

mod ddl;
mod declaration;

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use async_trait::async_trait;
use rusqlite::config::DbConfig;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, TransactionBehavior};
use txtrail_runtime::Result;
use txtrail_runtime::db::TextRow;
use txtrail_runtime::db::sqlite::{identifier, literal, open};

use super::catalog;
use super::compare::Change;
use super::database::{Counted, Database, Job, numbers};
use super::model::{Counter, Engine, Schema, Table};
use crate::Phase;

/// How long a step waits for the sink to let go of the file.
const PATIENCE: Duration = Duration::from_secs(60);

pub(super) struct Sqlite {
    path: PathBuf,
    role: &'static str,
}

fn rows(connection: &Connection, sql: &str) -> Result<Vec<TextRow>> {
    let text = |value: ValueRef| match value {
        ValueRef::Integer(number) => Some(number.to_string()),
        ValueRef::Text(text) => Some(String::from_utf8_lossy(text).into()),
        _ => None,
    };
    let mut statement = connection.prepare(sql)?;
    let width = statement.column_count();
    let rows = statement.query_map([], |row| (0..width).map(|place| row.get_ref(place).map(text)).collect())?;
    Ok(rows.collect::<Result<_, _>>()?)
}

fn run_job(connection: &Connection, job: &Job) -> Result<()> {
    job.statements.iter().try_for_each(|sql| rows(connection, sql).map(|rows| job.warn_of(&rows)))
}

impl Sqlite {
    pub(super) fn new(path: PathBuf, role: &'static str) -> Self {
        Self { path, role }
    }

    /// Runs jobs in one transaction, with the table's own triggers and foreign keys idle.
    fn write(&self, phase: Phase, jobs: &[&Job]) -> Result<()> {
        let mut connection = open(&self.path, self.role, true)?;
        connection.busy_timeout(PATIENCE)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_FKEY, false)?;
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_TRIGGER, false)?;
        let only_reads = phase == Phase::AfterCutover;
        let locking = if only_reads { TransactionBehavior::Deferred } else { TransactionBehavior::Immediate };
        let transaction = connection.transaction_with_behavior(locking)?;
        for job in jobs {
            run_job(&transaction, job).map_err(|error| job.explain(phase, error))?;
        }
        Ok(transaction.commit()?)
    }
}

#[async_trait(?Send)]
impl Database for Sqlite {
    fn engine(&self) -> Engine {
        Engine::Sqlite
    }

    async fn read(&mut self, _: &BTreeSet<String>) -> Result<Schema> {
        if self.role == "target" && !self.path.exists() {
            return Ok(Schema::default());
        }
        let (mut connection, mut found) = (open(&self.path, self.role, false)?, Vec::new());
        let snapshot = connection.transaction()?;
        for query in include_str!("catalog.sql").split(";\n") {
            found.extend(rows(&snapshot, query)?);
        }
        let mut schema = catalog::read(Engine::Sqlite, &found);
        schema.tables.values_mut().for_each(|table| declaration::complete(table, &mut schema.others));
        Ok(schema)
    }

    fn create_namespace(&self, _: &str) -> Option<String> {
        None
    }

    fn spell(&self, table: &Table, change: &Change) -> Option<Job> {
        ddl::spell(table, change)
    }

    async fn run(&mut self, phase: Phase, jobs: &[&Job]) -> Result<()> {
        // The file has one writer, so the sink gets its turn between two steps that read every row.
        let at_once = if matches!(phase, Phase::AfterLoad | Phase::AfterCutover) { 1 } else { jobs.len().max(1) };
        jobs.chunks(at_once).try_for_each(|some| self.write(phase, some))
    }

    async fn last_numbers(&mut self, counters: &[Counted]) -> Result<Vec<i128>> {
        let (connection, mut found) = (open(&self.path, self.role, false)?, Vec::new());
        for Counted { table, column, counter } in counters {
            let noted = format!("(SELECT max(seq) FROM sqlite_sequence WHERE name = {})", literal(&table.name));
            let (noted, column) = (if *counter == Counter::Declared { &noted } else { "NULL" }, identifier(column));
            let query = format!(
                "SELECT max(coalesce(max({column}), 0), coalesce({noted}, 0)) FROM {}",
                identifier(&table.name)
            );
            found.extend(rows(&connection, &query)?);
        }
        numbers(found, counters.len())
    }

    /// A row id without `AUTOINCREMENT` has no counter, and goes on after the highest that is in use.
    async fn go_on_after(&mut self, numbers: &[(&Counted, i128)]) -> Result<()> {
        let job = |(Counted { table, .. }, last): &(&Counted, i128)| {
            let name = literal(&table.name);
            let forget = format!("DELETE FROM sqlite_sequence WHERE name = {name}");
            let note = format!("INSERT INTO sqlite_sequence VALUES ({name}, {last})");
            Job { object: format!("counter of {table}"), ..Job::of([forget, note]) }
        };
        let jobs: Vec<_> = numbers.iter().filter(|(it, _)| it.counter == Counter::Declared).map(job).collect();
        self.write(Phase::Cutover, &jobs.iter().collect::<Vec<_>>())
    }
}
