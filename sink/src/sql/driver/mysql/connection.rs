//! The main connection. It sends many statements in one round trip, checks what each one found, and knows which tables
//! its transaction has locked.

use std::rc::Rc;

use foldhash::HashSet;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, QueryResult, TextProtocol};
use txtrail_runtime::db::mysql::{Address, Session, qualified};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{TableName, cells};

use super::QUOTES;
use super::catalog::{Table, text};
use super::large::Staged;
use super::lenient::NOT_STRICT;
use super::plan::{Check, Plan};
use super::sweep::{Steps, Sweep};
use super::tables::Tables;
use crate::plan::{Action, Scope, Statement, Structure, Write};

const SCRIPT_BYTES: usize = 256 << 10;
/// A longer statement would spare scans, but the server needs many times its length to parse it.
const SWEEP_BYTES: usize = 4 << 20;
/// A row's lock is awaited for longer than a frozen copy of this sink can hold it.
const SETTINGS: &str = "SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED;
    SET SESSION lock_wait_timeout = 10, innodb_lock_wait_timeout = 30, sql_notes = 1, unique_checks = 1,
        sql_quote_show_create = 1, explicit_defaults_for_timestamp = 1";
/// The server ends a frozen copy of this sink, whose locks would otherwise last for ever.
pub(super) const IMPATIENT: &str = "SET SESSION wait_timeout = 20";
pub(super) const PATIENT: &str = "SET SESSION wait_timeout = 2147483";
const ALTERED: &str = "the server would alter a value";
/// These warnings only say that a statement names a character set or a collation that is deprecated.
const DEPRECATIONS: [&str; 4] = ["1287", "3719", "3778", "4079"];

#[derive(Default)]
struct Script {
    text: String,
    /// For each statement, what it must find, and how many warnings its blank labels give.
    checks: Vec<(Check, usize)>,
}

impl Script {
    fn of(statements: &[&str]) -> Self {
        Self { text: statements.join(";"), checks: vec![(Check::Nothing, 0); statements.len()] }
    }

    fn push(&mut self, statement: &str, check: Check, warnings: usize) {
        let (separator, mode) =
            (if self.checks.is_empty() { "" } else { ";" }, if warnings > 0 { NOT_STRICT } else { "" });
        self.text.extend([separator, mode, statement]);
        self.checks.push((check, warnings));
    }

    async fn send(&self, connection: &mut Conn) -> Result<()> {
        let (mut results, mut failure) = (connection.query_iter(&self.text).await?, None);
        for &(check, warnings) in &self.checks {
            let verdict = judge(check, warnings, &results);
            // This moves on to the next statement's result, and has the error if that failed.
            match results.next().await.map_err(Error::from) {
                Ok(_) => failure = failure.or(verdict),
                Err(error) if error.kind() == ErrorKind::Transient => return Err(error),
                Err(error) => return Err(failure.unwrap_or(error)),
            }
        }
        results.drop_result().await?;
        failure.map_or(Ok(()), Err)
    }
}

fn judge(check: Check, warnings: usize, result: &QueryResult<'_, '_, TextProtocol>) -> Option<Error> {
    let (found, expected) = match check {
        // An update that finds no row gives none.
        _ if ![0, warnings].contains(&result.warnings().into()) => {
            return Some(Error::new(ErrorKind::Refused, ALTERED));
        }
        Check::Nothing => return None,
        Check::FoundSome => (result.affected_rows().min(1), 1),
        Check::Found(rows) => (result.affected_rows(), rows),
        // "Records: 3  Duplicates: 3  Warnings: 0", in the server's language.
        Check::Overwritten(rows) => {
            let info = result.info();
            let mut numbers = info.split(|it: char| !it.is_ascii_digit()).filter_map(|it| it.parse().ok());
            (numbers.nth(1).unwrap_or(0), rows)
        }
    };
    let why = match (found, expected) {
        _ if found == expected => return None,
        (0, 1) => "the row is missing".into(),
        (_, 0) => "the row exists".into(),
        _ => format!("{found} rows were found, not {expected}"),
    };
    Some(Error::new(ErrorKind::Missing, why))
}

pub(super) async fn connect(address: &Address, enforced: bool) -> Result<Session> {
    let mut session = Session::open(address, "target").await?;
    session.run(format!("{SETTINGS}, foreign_key_checks = {enforced}; {PATIENT}")).await?;
    Ok(session)
}

/// What an open transaction keeps from being altered.
#[derive(Default)]
struct Locks {
    tables: HashSet<TableName>,
    /// Through foreign keys, triggers or procedures, it may keep others too.
    has_unknown: bool,
}

pub(super) struct Connection {
    session: Session,
    tables: Tables,
    enforced: bool,
    max_packet_bytes: usize,
    locks: Option<Locks>,
    /// The table that the last write emptied.
    emptied: Option<TableName>,
}

impl Connection {
    pub(super) fn new(session: Session, enforced: bool, max_packet_bytes: usize) -> Self {
        Self { session, tables: Tables::new(enforced), enforced, max_packet_bytes, locks: None, emptied: None }
    }

    pub(super) fn session(&mut self) -> &mut Session {
        &mut self.session
    }

    pub(super) fn tables(&mut self) -> &mut Tables {
        &mut self.tables
    }

    pub(super) async fn find(&mut self, name: &TableName) -> Result<Option<Rc<Table>>> {
        self.tables.find(&mut self.session, name).await
    }

    /// Reads tables anew, and leaves out those that `find` would refuse.
    pub(super) async fn find_all(&mut self, names: &[TableName]) -> Result<Vec<(TableName, Option<Structure>)>> {
        let mut all = Vec::new();
        // The queries for one table take about a kilobyte.
        for names in names.chunks((SCRIPT_BYTES.min(self.max_packet_bytes / 4) >> 10).max(1)) {
            for (name, found) in names.iter().zip(self.tables.find_all(&mut self.session, names).await?) {
                all.extend(found.map(|table| (name.clone(), table.map(|table| self.tables.structure(&table)))));
            }
        }
        Ok(all)
    }

    pub(super) async fn table(&mut self, name: &TableName) -> Result<Rc<Table>> {
        self.tables.get(&mut self.session, name).await
    }

    pub(super) async fn run(&mut self, sql: impl AsRef<str>) -> Result<()> {
        self.session.run(sql).await.map(drop)
    }

    /// Begins a transaction with these writes.
    pub(super) async fn begin(&mut self, writes: &[Write]) -> Result<()> {
        self.locks = Some(Locks::default());
        self.write_after(&[IMPATIENT, "START TRANSACTION"], writes).await
    }

    /// Tells for each of the keys whether the table has it.
    pub(super) async fn find_keys(&mut self, keys: &Write) -> Result<Vec<bool>> {
        let plan = self.tables.plan(&mut self.session, &keys.statement).await?;
        self.touch(&plan.table);
        let (mut values, mut left, mut found) = (cells(&keys.values).map(|(value, _)| value), keys.rows, Vec::new());
        while left > 0 {
            let query = plan.find_keys(&mut values, &mut left, SCRIPT_BYTES.min(self.max_packet_bytes / 4))?;
            found.extend(self.session.value(query).await?.unwrap_or_default().bytes().map(|digit| digit == b'1'));
        }
        Ok(found)
    }

    /// Forgets all that belongs to a transaction.
    pub(super) fn end_transaction(&mut self) {
        (self.locks, self.emptied) = (None, None);
        self.tables.end_transaction();
    }

    pub(super) async fn savepoint(&mut self) -> Result<()> {
        let depth = self.tables.savepoint();
        self.run(format!("SAVEPOINT attempt{depth}")).await
    }

    pub(super) async fn end_savepoint(&mut self, keep: bool) -> Result<()> {
        let depth = self.tables.end_savepoint(keep);
        // If all is kept, the next savepoint takes this one's place.
        if !keep {
            self.emptied = None;
            self.run(format!("ROLLBACK TO SAVEPOINT attempt{depth}")).await?;
        }
        Ok(())
    }

    /// Notes that the open transaction, if there is one, uses the table.
    pub(super) fn touch(&mut self, table: &Table) {
        if let Some(locks) = self.locks.as_mut().filter(|locks| !locks.tables.contains(&table.physical)) {
            locks.tables.insert(table.physical.clone());
            locks.has_unknown |= table.has_triggers() || self.tables.foreign_keys().involve(&table.physical);
        }
    }

    /// Notes that the transaction has used tables that are not known.
    pub(super) fn touch_unknown(&mut self) {
        self.locks.iter_mut().for_each(|locks| locks.has_unknown = true);
        self.emptied = None;
    }

    /// Tells whether using the table here would give the transaction a lock that it does not have yet.
    pub(super) fn would_lock(&self, table: &TableName) -> bool {
        self.locks.as_ref().is_some_and(|locks| !locks.tables.contains(table))
    }

    /// Tells whether another connection's DDL on the table could wait for this one's transaction.
    pub(super) fn may_block(&self, table: &TableName, exists: bool) -> bool {
        self.locks.as_ref().is_some_and(|locks| exists && locks.has_unknown || locks.tables.contains(table))
    }

    pub(super) fn has_just_emptied(&self, table: &TableName) -> bool {
        self.emptied.as_ref() == Some(table)
    }

    /// Spells the assignment that makes foreign keys as strict as the settings say.
    pub(super) fn foreign_key_checks(&self) -> String {
        format!("foreign_key_checks = {}", self.enforced)
    }

    /// Deletes all rows of the tables, each within its scope.
    pub(super) async fn empty(&mut self, parts: &[(TableName, Scope)]) -> Result<()> {
        let (mut tables, mut deletes) = (Vec::new(), Vec::new());
        for (name, scope) in parts {
            let table = self.table(name).await?;
            self.touch(&table);
            tables.push(table.physical.clone());
            deletes.push(QUOTES.delete(&qualified(&table.physical), scope));
        }
        if self.tables.foreign_keys().all.iter().any(|key| tables.contains(&key.child) && tables.contains(&key.parent))
        {
            return self.run_as_one(&tables, &deletes).await.map(drop);
        }
        for delete in &deletes {
            self.run_exactly(delete).await?;
        }
        self.emptied = tables.pop().filter(|_| parts.iter().all(|(_, scope)| scope.values().next().is_none()));
        Ok(())
    }

    /// Runs statements with the tables' foreign keys checked only at the end, since InnoDB would check row by row.
    /// Returns how many rows each has changed.
    pub(super) async fn run_as_one(&mut self, tables: &[TableName], statements: &[String]) -> Result<Vec<u64>> {
        self.run("SET SESSION foreign_key_checks = 0").await?;
        let (mut outcome, mut counts) = (Ok(()), Vec::new());
        for statement in statements {
            if outcome.is_ok() {
                outcome = self.count_exactly(statement).await.map(|rows| counts.push(rows));
            }
        }
        outcome.and(self.run(format!("SET SESSION {}", self.foreign_key_checks())).await)?;
        if self.enforced {
            let keys = self.tables.foreign_keys();
            keys.refresh(&mut self.session).await?;
            for key in keys.all.iter().filter(|it| tables.contains(&it.child) || tables.contains(&it.parent)) {
                self.locks.iter_mut().for_each(|locks| locks.has_unknown = true);
                key.refuse_orphans(&mut self.session).await?;
            }
        }
        Ok(counts)
    }

    async fn send(&mut self, script: Script) -> Result<()> {
        if script.checks.is_empty() {
            return Ok(());
        }
        match self.session.backend.watch(script.send(&mut self.session.connection)).await {
            // The server remembers those of the last statement.
            Err(error) if error.summary() == ALTERED => {
                let warning = self.session.rows("SHOW WARNINGS LIMIT 1").await?.pop();
                Err(warning.into_iter().fold(error, |error, row| error.detail(text(&row, 2))))
            }
            outcome => outcome,
        }
    }

    /// Runs one statement, and takes a warning for a refusal.
    pub(super) async fn run_exactly(&mut self, statement: &str) -> Result<()> {
        self.count_exactly(statement).await.map(drop)
    }

    /// Does the same, and returns how many rows it has changed.
    async fn count_exactly(&mut self, statement: &str) -> Result<u64> {
        self.emptied = None;
        let (rows, warnings) = (self.session.run(statement).await?, self.session.connection.get_warnings());
        if warnings == 0 {
            return Ok(rows);
        }
        let listed = self.session.rows("SHOW WARNINGS").await?;
        let error = Error::new(ErrorKind::Refused, ALTERED);
        match listed.iter().find(|row| !DEPRECATIONS.contains(&text(row, 1))) {
            Some(row) => Err(error.detail(text(row, 2))),
            None if listed.len() < warnings.into() => Err(error.detail("it has more warnings than max_error_count")),
            None => Ok(rows),
        }
    }

    /// Runs some statements and then the writes, in as few round trips as their size allows.
    pub(super) async fn write_after(&mut self, before: &[&str], writes: &[Write]) -> Result<()> {
        let mut script = Script::of(before);
        for write in writes {
            let plan = self.tables.plan(&mut self.session, &write.statement).await?;
            self.touch(&plan.table);
            self.emptied = None;
            if write.has_large_rows() {
                self.send(std::mem::take(&mut script)).await?;
                Box::pin(self.write_large(&plan, write)).await?;
            } else if write.statement.while_null.is_none() && write.is_for_sweep() {
                Box::pin(self.sweep(&mut script, &plan, write)).await?;
            } else {
                self.add_rows(&mut script, &plan, &write.values, write.rows).await?;
            }
        }
        self.send(script).await
    }

    /// Adds the statements for some rows to the script, and sends that whenever it is full.
    async fn add_rows(&mut self, script: &mut Script, plan: &Plan, rows: &[u8], mut left: usize) -> Result<()> {
        let (max_bytes, mut statement) = (SCRIPT_BYTES.min(self.max_packet_bytes / 4), String::new());
        let mut values = cells(rows).map(|(value, _)| value);
        while left > 0 {
            statement.clear();
            let check = plan.put(&mut statement, &mut values, &mut left, max_bytes);
            let (warnings, check) = (plan.take_warnings(), check?);
            if script.text.len() + statement.len() > max_bytes {
                self.send(std::mem::take(script)).await?;
            }
            if statement.len() + 2 > self.max_packet_bytes {
                return Err(too_large(statement.len()));
            }
            script.push(&statement, check, warnings);
        }
        Ok(())
    }

    /// Deletes the write's rows after what the script has so far. It may leave the last steps in the script.
    async fn sweep(&mut self, script: &mut Script, plan: &Plan, write: &Write) -> Result<()> {
        let (mut rows, Statement { table, by, .. }) = (write.each_row().peekable(), &*write.statement);
        while rows.peek().is_some() {
            let sweep = Sweep::new(plan, &mut rows, SWEEP_BYTES.min(self.max_packet_bytes / 4))?;
            let count = sweep.count();
            if count.len() + 2 > self.max_packet_bytes {
                return Err(too_large(count.len()));
            }
            self.send(std::mem::take(script)).await?;
            let Steps { delete, restored, single } = sweep.steps(&self.session.rows(count).await?)?;
            if let Some((statement, rows)) = delete {
                script.push(&statement, Check::Found(rows), 0);
            }
            if !restored.is_empty() {
                let insert = Rc::new(Statement::new(table, Action::Insert, Vec::new(), by.clone()));
                let insert = Plan::new(&insert, plan.table.clone(), self.session.flavor)?;
                self.add_rows(script, &insert, &restored.concat(), restored.len()).await?;
            }
            self.add_rows(script, plan, &single.concat(), single.len()).await?;
        }
        Ok(())
    }

    async fn write_large(&mut self, plan: &Plan, write: &Write) -> Result<()> {
        for row in write.each_row() {
            let staged = Staged::send(&mut self.session, plan, row, self.max_packet_bytes).await?;
            let mut script = Script::default();
            self.add_rows(&mut script, plan, row, 1).await?;
            self.send(script).await?;
            staged.release(&mut self.session).await?;
        }
        Ok(())
    }
}

pub(super) fn too_large(bytes: usize) -> Error {
    let why = format!(
        "the row takes {bytes} bytes, which is more than max_allowed_packet; SET GLOBAL max_allowed_packet = 1073741824"
    );
    Error::new(ErrorKind::Refused, why)
}
