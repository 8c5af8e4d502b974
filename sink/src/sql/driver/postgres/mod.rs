//! PostgreSQL as a target.

mod array;
mod binary;
mod bulk;
mod capacity;
mod check;
mod ddl;
mod exact;
mod foreign;
mod identity;
mod inheritance;
mod large;
mod method;
mod order;
mod pipeline;
mod program;
mod replace;
mod sql;
mod subscribers;
mod types;
mod views;

use async_trait::async_trait;
use futures_util::future::join_all;
use txtrail_runtime::config::{Constraints, SinkConfig};
use txtrail_runtime::db::Activity;
use txtrail_runtime::db::postgres::activity;
use txtrail_runtime::db::postgres::{Address, ENGINE, Session, identifier, literal, qualified};
use txtrail_runtime::snapshot::EachRow;
use txtrail_runtime::{Error, ErrorKind, Findings, Result, failpoint, own_table_comment};
use txtrail_schemas::{Call, TableName};

use super::scope::{Move, Quotes};
use super::trim::Trim;
use super::{Dialect, Driver, Durability, SqlCheck, SqlRead, SqlWrite, list};
use crate::destination::Flow;
use crate::plan::columns::NameLimits;
use crate::plan::{
    Action, Checks, Ddl, Field, Losses, Naming, Query, Replacement, RowCopy, Schemas, Scope, SourceType, Structure,
    TableCase, TargetColumn, Write,
};
use identity::{Unidentified, retry_if_published};
use inheritance::{Unpartitioned, is_hypertable};
use pipeline::Pipeline;
use program::Program;
use views::Dependents;

const TYPE_MISMATCH: &str = "42804";

/// Commits are asynchronous: the checkpoint shares each one, so what a crash undoes is read again.
/// A small table that changes often is full of dead rows, which the planner does not count against a scan.
const SETTINGS: &str = "SET synchronous_commit = off; SET lock_timeout = '10s'; SET row_security = off;
    SET idle_in_transaction_session_timeout = 0; SET work_mem = '32MB'; SET plan_cache_mode = force_generic_plan;
    SET enable_seqscan = off";

/// A statement would otherwise run to its end after the sink has gone, and keep its locks. Not every platform can look.
const END_WHEN_ABANDONED: &str = "DO $$ BEGIN SET client_connection_check_interval = '1s';
    EXCEPTION WHEN invalid_parameter_value THEN END $$";

/// A copy that works is never silent in a transaction for this long.
const EVICT: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE application_name = current_setting('application_name') AND datname = current_database() AND usename = user
        AND xact_start IS NOT NULL AND wait_event = 'ClientRead' AND state_change < now() - interval '15 s'";

/// A table with checks that still wait for the commit cannot be altered. If one fails now, it may yet hold then.
const RUN_WAITING_CHECKS: &str =
    "DO $$ BEGIN SET CONSTRAINTS ALL IMMEDIATE; EXCEPTION WHEN integrity_constraint_violation THEN END $$;
    SET CONSTRAINTS ALL DEFERRED";

const BEGIN_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY;
    SET LOCAL row_security = off; SET LOCAL idle_in_transaction_session_timeout = 0";

const QUOTES: Quotes = Quotes { identifier, literal };

pub(crate) struct PostgresDriver(pub Address);

struct Postgres {
    session: Session,
    dialect: Dialect,
    types: types::Types,
    answers: check::Answers,
    unpartitioned: Unpartitioned,
    unidentified: Unidentified,
    /// The script that fills the materialized views that this transaction has made again.
    refreshes: String,
    comment: String,
    enforced: bool,
    /// Some table has a constraint that can wait for the commit.
    has_deferrable: bool,
    deferring: bool,
    is_hurried: bool,
}

#[derive(serde::Deserialize)]
struct Inspected {
    #[serde(flatten)]
    structure: Structure,
    deferrable: bool,
    may_be_hypertable: bool,
    holds_all_its_rows: bool,
    unidentified: Vec<i64>,
}

/// Keeps foreign keys and triggers idle, if the settings say so.
async fn skip_constraints(session: &mut Session, config: &SinkConfig) -> Result<()> {
    if config.constraints == Constraints::Enforce {
        return Ok(());
    }
    let user = txtrail_runtime::db::postgres::identifier(&session.backend.address.user);
    session.run("SET session_replication_role = replica").await.map(drop).map_err(|error| {
        error
            .context("cannot use constraints = \"skip\"")
            .help(format!("GRANT SET ON PARAMETER session_replication_role TO {user}"))
    })
}

impl PostgresDriver {
    /// Returns the `application_name` of the sink's sessions.
    fn application(&self, pipeline: &str, config: &SinkConfig) -> String {
        let mark = txtrail_runtime::config::short_hash(&format!("{pipeline}/{}", &*config.name));
        format!("{:.48} {mark}", self.0.application)
    }
}

#[async_trait(?Send)]
impl Driver for PostgresDriver {
    async fn activity(&self, pipeline: &str, config: &SinkConfig) -> Result<Activity> {
        let mut session = Session::open(&self.0, "target").await?;
        activity::of_application(&mut session, &self.application(pipeline, config)).await
    }

    async fn connect(&self, pipeline: &str, config: &SinkConfig) -> Result<Box<dyn SqlWrite>> {
        let mut address = self.0.clone();
        address.application = self.application(pipeline, config);
        let mut session = Session::open(&address, "target").await?;
        session.run(format!("{SETTINGS}; {END_WHEN_ABANDONED}")).await?;
        subscribers::spare_subscribers(&mut session, config).await?;
        skip_constraints(&mut session, config).await?;
        Ok(Box::new(Postgres::new(session, pipeline, config)))
    }

    async fn examine(&self, pipeline: &str, config: &SinkConfig, findings: &mut Findings) -> Result<Box<dyn SqlCheck>> {
        let mut session = Session::open(&self.0, "target").await?;
        if session.value("SHOW transaction_read_only").await?.as_deref() == Some("on") {
            let fix = "name the primary in the url, and turn default_transaction_read_only off";
            findings.problem(Error::stop("the target is read-only").help(fix));
        }
        session.run("SET default_transaction_read_only = on; SET lock_timeout = '10s'").await?;
        findings.passes(subscribers::spare_subscribers(&mut session, config).await);
        findings.passes(skip_constraints(&mut session, config).await);
        Ok(Box::new(Postgres::new(session, pipeline, config)))
    }
}

impl Postgres {
    fn new(session: Session, pipeline: &str, config: &SinkConfig) -> Self {
        let (schemas, table_case) = (Schemas::AsInSource, TableCase::Sensitive);
        let system_columns = &["tableoid", "xmin", "cmin", "xmax", "cmax", "ctid"];
        let limits = NameLimits { system_columns, ..NameLimits::default() };
        let naming = Naming { schemas, max_bytes: 63, adds_lowercase: true, table_case, cased_columns: true, limits };
        let losses = Losses { sign_of_zero: false, classes: true };
        Self {
            session,
            dialect: Dialect {
                engine: ENGINE,
                naming,
                capacity: capacity::of,
                losses,
                // Tenants need not agree on how a column is computed.
                computes_for: (!config.has_constants()).then_some(ENGINE),
                can_idle_triggers: true,
                has_one_writer: false,
                builds_keys_late: true,
                indexes_long_text: false,
                cascades_in_replacements: true,
            },
            types: types::Types::new(config.schema.as_deref()),
            unpartitioned: Unpartitioned::default(),
            unidentified: Unidentified::default(),
            answers: check::Answers::default(),
            refreshes: String::new(),
            comment: own_table_comment(pipeline),
            enforced: config.constraints == Constraints::Enforce,
            has_deferrable: false,
            deferring: false,
            is_hurried: false,
        }
    }

    async fn run(&mut self, sql: impl Into<String>) -> Result<()> {
        self.session.run(sql).await.map(drop).map_err(retry_if_published)
    }

    /// Runs statements of the open transaction whose answer is not needed.
    async fn send(&mut self, sql: String) -> Result<()> {
        if self.is_hurried { self.session.run_ahead(&sql).await } else { self.run(sql).await }
    }

    /// Takes what `inspect.sql` has found.
    async fn structure(&mut self, table: &TableName, found: Option<String>) -> Result<Option<Structure>> {
        let found = found.map(|json| serde_json::from_str::<Inspected>(&json)).transpose();
        let found = found.map_err(|error| Error::stop(format!("cannot read the structure of {table}: {error}")))?;
        self.has_deferrable |= found.as_ref().is_some_and(|found| found.deferrable);
        self.unpartitioned.set(table, found.as_ref().is_some_and(|found| found.holds_all_its_rows));
        let Some(Inspected { structure, may_be_hypertable, unidentified, .. }) = found else { return Ok(None) };
        self.unidentified.set(table, unidentified);
        let partitioned = structure.partitioned || may_be_hypertable && is_hypertable(&mut self.session, table).await?;
        Ok(Some(Structure { cased_names: true, partitioned, ..structure }))
    }

    async fn run_waiting_checks(&mut self) -> Result<()> {
        if self.has_deferrable && self.deferring { self.run(RUN_WAITING_CHECKS).await } else { Ok(()) }
    }

    /// Makes sure that no publication keeps these tables' rows from being updated or deleted.
    async fn identify(&mut self, tables: impl Iterator<Item = &TableName>) -> Result<()> {
        let Some(statement) = self.unidentified.statement(tables) else { return Ok(()) };
        self.run_waiting_checks().await?;
        self.run(statement).await.map_err(identity::refusal)
    }

    async fn identify_for(&mut self, writes: impl Iterator<Item = &Write>) -> Result<()> {
        self.identify(writes.map(|it| &it.statement).filter(|it| it.action != Action::Insert).map(|it| &it.table)).await
    }

    /// Runs the writes and then `last`, which is txtrail's own SQL, with no round trip that could be spared.
    async fn write_before(&mut self, writes: &[Write], last: &str) -> Result<()> {
        exact::check_writes(&mut self.session, &self.types, writes.iter()).await?;
        self.identify_for(writes.iter()).await?;
        let mut pipeline = Pipeline::new(&mut self.session, &self.unpartitioned);
        let write = async {
            for write in writes {
                pipeline.add(foreign::with_bytes(write).as_ref().unwrap_or(write)).await?;
            }
            pipeline.finish(last).await
        };
        write.await.map_err(retry_if_published)
    }
}

fn commit_statement(durability: Durability) -> &'static str {
    if durability == Durability::Durable { "SET LOCAL synchronous_commit = on; COMMIT" } else { "COMMIT" }
}

#[async_trait(?Send)]
impl SqlRead for Postgres {
    fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    async fn inspect(&mut self, table: &TableName) -> Result<Option<Structure>> {
        Ok(self.inspect_together(std::slice::from_ref(table)).await?.pop().and_then(|(_, found)| found))
    }

    async fn inspect_together(&mut self, tables: &[TableName]) -> Result<Vec<(TableName, Option<Structure>)>> {
        // Prepared, since planning it takes far longer than running it.
        let query = concat!("SELECT to_json(found)::text FROM (\n", include_str!("inspect.sql"), ") found");
        let (query, enforced) = (self.session.prepare(query).await?, self.enforced);
        let ask = async |client: &tokio_postgres::Client| {
            let one = async |table| client.query_opt_scalar(&query, &[&qualified(table), &enforced]).await;
            join_all(tables.iter().map(one)).await.into_iter().collect()
        };
        let (answers, mut all): (Vec<Option<String>>, _) = (self.session.request(ask).await?, Vec::new());
        for (table, found) in tables.iter().zip(answers) {
            all.push((table.clone(), self.structure(table, found).await?));
        }
        Ok(all)
    }

    async fn scan(&mut self, query: &Query<'_>, each: &mut EachRow<'_>) -> Result<()> {
        let kinds: Vec<_> = query.wanted.iter().map(foreign::stored_kind).collect();
        let (is_plain, mut room) =
            (query.wanted.iter().map(|field| field.values.kind).eq(kinds.iter().copied()), Vec::new());
        let each = &mut |row: &[u8]| each(if is_plain { row } else { foreign::restore(query.wanted, row, &mut room) });
        let (only, names) = (self.unpartitioned.only(query.table), list(query.wanted, sql::name));
        let text = sql::query(query, &only, |field| self.types.canonical(field));
        if query.estimated_rows.map_or(!query.tests.is_empty(), Session::suits_select) {
            return self.session.select(&text, &kinds, each).await;
        }
        let each = async |row: &[u8]| each(row);
        if text == sql::query(&Query::new(query.table, query.wanted), &only, sql::name) {
            self.session.scan_table(&text, (query.table, &names), &kinds, each).await
        } else {
            self.session.scan(&text, &kinds, each).await
        }
    }

    async fn column_for(&mut self, data_type: &SourceType) -> Result<TargetColumn> {
        self.types.column_for(&mut self.session, data_type).await
    }

    fn wider_type(&self, field: &Field) -> Option<String> {
        self.types.wider(field).map(Into::into)
    }

    async fn has_rows(&mut self, table: &TableName) -> Result<bool> {
        Ok(!self.session.rows(format!("SELECT FROM {} LIMIT 1", self.unpartitioned.only(table))).await?.is_empty())
    }

    async fn is_made_by_txtrail(&mut self, table: &TableName) -> Result<bool> {
        let query = format!("SELECT obj_description(to_regclass({}), 'pg_class')", literal(&qualified(table)));
        Ok(self.session.value(query).await?.is_some_and(|comment| comment.starts_with(&own_table_comment(""))))
    }

    async fn begin_snapshot(&mut self) -> Result<()> {
        self.run(BEGIN_SNAPSHOT).await
    }

    async fn begin_snapshot_of(&mut self, table: &TableName) -> Result<()> {
        let only = self.unpartitioned.only(table);
        self.session.run_ahead(&format!("{BEGIN_SNAPSHOT}; LOCK TABLE {only} IN ACCESS SHARE MODE")).await
    }

    async fn keep_in_snapshot(&mut self, table: &TableName) -> Result<()> {
        self.run(format!("LOCK TABLE {} IN ACCESS SHARE MODE", self.unpartitioned.only(table))).await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.run("ROLLBACK").await
    }
}

#[async_trait(?Send)]
impl SqlWrite for Postgres {
    async fn prepare_type(&mut self, data_type: &SourceType) -> Result<()> {
        self.types.prepare(&mut self.session, data_type).await.map(drop)
    }

    async fn evict_frozen_copy(&mut self) -> Result<()> {
        self.run(EVICT).await
    }

    async fn keep_alive(&mut self) -> Result<()> {
        self.run("SELECT").await
    }

    async fn alter(&mut self, table: &TableName, ddl: &Ddl) -> Flow {
        self.run_waiting_checks().await?;
        self.identify(matches!(ddl, Ddl::Fill(_)).then_some(table).into_iter()).await?;
        let (only, session) = (self.unpartitioned.only(table), &mut self.session);
        let dependents = match ddl {
            Ddl::Retype(column) => Dependents::read(session, table, &column.name).await?,
            _ => Dependents::default(),
        };
        dependents.remove(session).await?;
        if let Some(sql) = ddl::script(session, &mut self.types, &self.comment, table, &only, ddl).await? {
            self.send(sql).await.map_err(|error| ddl::explain(ddl, error))?;
        }
        let session = &mut self.session;
        let refreshes = dependents.restore(session).await?;
        views::refresh(session, &refreshes, SETTINGS).await?;
        if !self.refreshes.ends_with(&refreshes) {
            self.refreshes += &refreshes;
        }
        Ok(())
    }

    async fn begin(&mut self, checks: Checks, checkpoint_lock: Option<Write>) -> Result<()> {
        self.deferring = checks == Checks::AtCommit;
        self.refreshes.clear();
        self.is_hurried = false;
        self.types.remember(false);
        self.identify_for(checkpoint_lock.iter()).await?;
        let mut program = Program::default();
        checkpoint_lock.iter().for_each(|lock| program.add(lock));
        let lock = program.take(false, &self.unpartitioned)?.unwrap_or_default();
        // This is awaited, since whatever came behind a BEGIN that failed would commit by itself.
        self.run(format!(
            "BEGIN; SET CONSTRAINTS ALL {}; {lock}",
            if self.deferring { "DEFERRED" } else { "IMMEDIATE" }
        ))
        .await
    }

    async fn commit(&mut self, durability: Durability) -> Result<()> {
        self.run(commit_statement(durability)).await
    }

    async fn write_and_commit(&mut self, writes: &[Write], durability: Durability) -> Result<()> {
        failpoint("sink.after_checkpoint");
        self.write_before(writes, commit_statement(durability)).await
    }

    async fn defer_checks(&mut self) -> Result<()> {
        self.deferring = true;
        self.session.run_ahead("SET CONSTRAINTS ALL DEFERRED").await
    }

    fn hurry(&mut self) -> bool {
        self.is_hurried = true;
        self.types.remember(true);
        true
    }

    async fn count_rows(&mut self, tables: &[TableName], limit: u64) -> Result<Vec<u64>> {
        if tables.is_empty() {
            return Ok(Vec::new());
        }
        let queries = super::count_queries(tables.iter().map(|table| self.unpartitioned.only(table)), limit);
        self.session.rows(queries).await.map(super::counts)
    }

    async fn savepoint(&mut self) -> Result<()> {
        self.session.run_ahead("SAVEPOINT attempt").await
    }

    async fn end_savepoint(&mut self, keep: bool) -> Result<()> {
        self.session.run_ahead(if keep { "RELEASE attempt" } else { "ROLLBACK TO attempt; RELEASE attempt" }).await
    }

    async fn write(&mut self, writes: &[Write]) -> Result<()> {
        // A column may have got another type since it was inspected. After a refusal it is inspected again.
        let refuse = |it: Error| if it.has_code(&[TYPE_MISMATCH]) { it.with_kind(ErrorKind::Refused) } else { it };
        self.write_before(writes, "").await.map_err(refuse)
    }

    async fn find_keys(&mut self, keys: &Write) -> Result<Option<Vec<bool>>> {
        let converted = foreign::with_bytes(keys);
        bulk::find_keys(&mut self.session, converted.as_ref().unwrap_or(keys), &self.unpartitioned).await.map(Some)
    }

    async fn write_transactions(&mut self, transactions: &[Vec<Write>]) -> Result<()> {
        exact::check_writes(&mut self.session, &self.types, transactions.iter().flatten()).await?;
        self.identify_for(transactions.iter().flatten()).await?;
        let mut program = Program::default();
        for writes in transactions {
            writes.iter().for_each(|write| program.add(foreign::with_bytes(write).as_ref().unwrap_or(write)));
            program.commit();
        }
        match program.take(self.has_deferrable, &self.unpartitioned)? {
            Some(block) => self.run(block).await,
            None => Ok(()),
        }
    }

    async fn truncate(&mut self, tables: &[TableName], row_by_row: bool) -> Result<()> {
        self.write_and_truncate(&[], tables, row_by_row).await
    }

    async fn write_and_truncate(&mut self, writes: &[Write], tables: &[TableName], row_by_row: bool) -> Result<()> {
        self.identify(tables.iter().filter(|_| row_by_row)).await?;
        let pins: String = tables.iter().map(|table| self.unpartitioned.pin(table)).collect();
        let tables: Vec<_> = tables.iter().map(|table| self.unpartitioned.only(table)).collect();
        if !row_by_row {
            return self.write_before(writes, &format!("{pins} TRUNCATE {}", tables.join(", "))).await;
        }
        // One statement, since foreign keys are checked at its end.
        let deletes = tables.iter().enumerate().map(|(place, table)| format!("d{place} AS (DELETE FROM {table})"));
        self.write_before(writes, &format!("{pins} WITH {} SELECT", deletes.collect::<Vec<_>>().join(", "))).await
    }

    async fn delete_within(&mut self, parts: &[(TableName, Scope)]) -> Result<()> {
        self.identify(parts.iter().map(|(table, _)| table)).await?;
        let pins: String = parts.iter().map(|(table, _)| self.unpartitioned.pin(table)).collect();
        // One statement, since foreign keys are checked at its end.
        let deletes = list(parts.iter().enumerate(), |(place, (table, scope))| {
            format!("d{place} AS ({})", QUOTES.delete(&self.unpartitioned.only(table), scope))
        });
        self.run(format!("{pins} WITH {deletes} SELECT")).await
    }

    async fn move_values(&mut self, values: &Move<'_>) -> Result<()> {
        self.identify([values.table].into_iter()).await?;
        self.run(values.sql(QUOTES, qualified).join("; ")).await
    }

    async fn lock_structure(&mut self, table: &TableName) -> Result<()> {
        self.run(format!("SELECT pg_advisory_xact_lock(hashtext({}))", literal(&format!("txtrail {table}")))).await
    }

    async fn trim(&mut self, trim: &Trim<'_>) -> Result<()> {
        if !self.unpartitioned.contains(trim.table) {
            self.inspect(trim.table).await?;
        }
        self.identify([trim.table].into_iter()).await?;
        let delete = trim.sql(&self.unpartitioned.only(trim.table), identifier, literal);
        self.run(self.unpartitioned.pin(trim.table) + &delete).await
    }

    async fn copy_rows(&mut self, RowCopy { from, to, constants, columns, scope }: &RowCopy<'_>) -> Result<()> {
        let constants = constants.iter().map(|(field, value)| (field, sql::constant(field, *value)));
        let columns = columns.iter().map(|(field, from)| (field, sql::through_text(field, &identifier(from))));
        let (names, values): (Vec<_>, Vec<_>) =
            constants.chain(columns).map(|(field, value)| (sql::name(field), value)).unzip();
        let (names, values, from) = (names.join(", "), values.join(", "), self.unpartitioned.only(from));
        let (to, within) = (qualified(to), QUOTES.and_within(scope, ""));
        self.run(format!("INSERT INTO {to} ({names}) SELECT {values} FROM {from} WHERE true{within}")).await
    }

    async fn replace_rows(&mut self, replacements: &[Replacement]) -> Result<()> {
        for replacement in replacements {
            exact::check_loaded(&mut self.session, &self.types, replacement).await?;
        }
        self.identify(replacements.iter().map(|replacement| &replacement.table)).await?;
        let statement = replace::statement(replacements, &self.unpartitioned);
        self.send(format!("SET LOCAL enable_seqscan = on; {statement}; SET LOCAL enable_seqscan = off")).await?;
        // They were filled from the rows before the load, or from none if those had to go.
        views::refresh(&mut self.session, &std::mem::take(&mut self.refreshes), SETTINGS).await
    }

    async fn found_equal(&mut self) -> Result<Vec<String>> {
        let query = format!("SELECT current_setting('{0}', true), set_config('{0}', '', true)", replace::EQUAL);
        let names = self.session.value(query).await?.unwrap_or_default();
        Ok(names.split_whitespace().map(Into::into).collect())
    }

    async fn call(&mut self, call: &Call) -> Result<Result<()>> {
        method::call(&mut self.session, SETTINGS, call).await
    }
}
