//! MySQL and MariaDB as a target.
//!
//! DDL commits here, so none runs in the sink's transaction. A step that is harmless and safe to repeat goes ahead of
//! the commit, on a side connection. Any other is committed as a row of the journal, and runs right after; until then
//! an overlay shows the sink the tables as they will be.

mod capacity;
mod catalog;
mod check;
mod chosen;
mod connection;
mod ddl;
mod foreign_keys;
mod journal;
mod json;
mod keys;
mod large;
mod lenient;
mod literal;
mod method;
mod plan;
mod replace;
mod scan;
mod step;
mod sweep;
mod tables;
mod text;
mod transaction;
mod types;

use async_trait::async_trait;
use txtrail_runtime::config::{Constraints, OnError, SinkConfig, short_hash};
use txtrail_runtime::db::Activity;
use txtrail_runtime::db::mysql::{
    Address, ColumnType, ENGINE, Flavor, Session, activity, identifier, literal, qualified,
};
use txtrail_runtime::snapshot::EachRow;
use txtrail_runtime::{Error, Findings, Result, own_table_comment};
use txtrail_schemas::{Call, DataType, TableName, Value};

use super::scope::{Move, Quotes, Way};
use super::trim::Trim;
use super::{Dialect, Driver, Durability, SqlCheck, SqlRead, SqlWrite};
use crate::destination::Flow;
use crate::plan::columns::NameLimits;
use crate::plan::{
    Checks, Ddl, Field, Losses, Naming, Query, Replacement, RowCopy, Schemas, Scope, SourceType, Structure, TableCase,
    TargetColumn, Write,
};
use connection::{Connection, connect};
use journal::Journal;
use transaction::Transaction;
use types::Types;

const QUOTES: Quotes = Quotes { identifier, literal };

pub(crate) struct MySqlDriver(pub Address);

struct MySql {
    transaction: Transaction,
    dialect: Dialect,
    types: Types,
    policy: ddl::Policy,
    found_equal: Vec<String>,
}

/// Spells the name of the lock that a tenant holds while it alters a table.
fn structure_lock(table: &TableName) -> String {
    format!("'txtrail table {}'", short_hash(&table.to_string()))
}

impl MySqlDriver {
    /// Returns the names of the locks that the sink's main connection and its side connection hold.
    fn lock_names(&self, pipeline: &str, config: &SinkConfig) -> (String, String) {
        let side = Journal::new(&self.0.database, pipeline, &config.name, true).lock_name();
        (format!("{side} sink"), side)
    }
}

#[async_trait(?Send)]
impl Driver for MySqlDriver {
    async fn activity(&self, pipeline: &str, config: &SinkConfig) -> Result<Activity> {
        let (main, side) = self.lock_names(pipeline, config);
        activity::of_announced(&mut Session::open(&self.0, "target").await?, &main, Some(&side)).await
    }

    async fn connect(&self, pipeline: &str, config: &SinkConfig) -> Result<Box<dyn SqlWrite>> {
        let mut session = connect(&self.0, config.constraints == Constraints::Enforce).await?;
        activity::announce(&mut session, &self.lock_names(pipeline, config).0).await?;
        let mut target = MySql::new(session, pipeline, config).await?;
        target.transaction.prepare(&target.policy.table_options).await?;
        Ok(Box::new(target))
    }

    async fn examine(&self, pipeline: &str, config: &SinkConfig, _: &mut Findings) -> Result<Box<dyn SqlCheck>> {
        let mut session = connect(&self.0, true).await?;
        session.run("SET SESSION TRANSACTION READ ONLY").await?;
        Ok(Box::new(MySql::new(session, pipeline, config).await?))
    }
}

impl MySql {
    async fn new(mut session: Session, pipeline: &str, config: &SinkConfig) -> Result<Self> {
        let settings =
            session.rows("SELECT @@lower_case_table_names, @@max_allowed_packet").await?.pop().unwrap_or_default();
        let [lowers_names, max_packet_bytes] = [0, 1].map(|at| catalog::text(&settings, at).parse().unwrap_or(0usize));
        let (database, enforced) =
            (session.backend.address.database.clone(), config.constraints == Constraints::Enforce);
        let journal = Journal::new(&database, pipeline, &config.name, enforced);
        let table_case = if lowers_names == 0 { TableCase::Sensitive } else { TableCase::Lowered };
        let schemas = Schemas::Default(database);
        let system_columns = &["db_row_id", "db_trx_id", "db_roll_ptr"];
        let limits = NameLimits { system_columns, counts_characters: true, is_plain: true, folds_unicode: true };
        let naming = Naming { schemas, max_bytes: 64, adds_lowercase: false, table_case, cased_columns: false, limits };
        let losses = Losses { sign_of_zero: session.flavor == Flavor::MariaDb, classes: true };
        Ok(Self {
            dialect: Dialect {
                engine: ENGINE,
                naming,
                capacity: capacity::of,
                losses,
                computes_for: None,
                can_idle_triggers: false,
                has_one_writer: false,
                builds_keys_late: false,
                indexes_long_text: true,
                cascades_in_replacements: false,
            },
            types: Types::read(&mut session).await?,
            policy: ddl::Policy {
                table_options: ddl::table_options(session.flavor, &own_table_comment(pipeline)),
                row_id: keys::row_id_declaration(&mut session).await?,
                rehearses: config.on_error != OnError::Stop,
                shares_tables: config.has_constants(),
            },
            found_equal: Vec::new(),
            transaction: Transaction::new(Connection::new(session, enforced, max_packet_bytes), journal),
        })
    }

    fn connection(&mut self) -> &mut Connection {
        self.transaction.connection()
    }
}

#[async_trait(?Send)]
impl SqlRead for MySql {
    fn dialect(&self) -> &Dialect {
        &self.dialect
    }

    async fn inspect(&mut self, table: &TableName) -> Result<Option<Structure>> {
        Ok(self.connection().find(table).await?.map(|table| self.connection().tables().structure(&table)))
    }

    async fn inspect_together(&mut self, tables: &[TableName]) -> Result<Vec<(TableName, Option<Structure>)>> {
        self.connection().find_all(tables).await
    }

    async fn scan(&mut self, query: &Query<'_>, each: &mut EachRow<'_>) -> Result<()> {
        scan::read(self.connection(), query, each).await
    }

    async fn column_for(&mut self, data_type: &SourceType) -> Result<TargetColumn> {
        self.types.column_for(data_type)
    }

    fn wider_type(&self, field: &Field) -> Option<String> {
        self.types.wider(field)
    }

    fn key_type(&self, field: &Field) -> Option<String> {
        self.types.with_key_length(field)
    }

    fn conversion(&self, from: &Field, to: &TargetColumn) -> Option<&'static [&'static str]> {
        chosen::conversion(&ColumnType::parse(&from.column.native)?, &ColumnType::parse(&to.native)?, from.values.kind)
    }

    async fn has_rows(&mut self, table: &TableName) -> Result<bool> {
        let table = self.connection().table(table).await?;
        let query = format!("SELECT 1 FROM {} LIMIT 1", qualified(&table.physical));
        if !self.connection().would_lock(&table.physical) {
            return Ok(self.connection().session().value(query).await?.is_some());
        }
        // Read in the transaction, the table could not be altered before the commit.
        Ok(self.transaction.aside(async |side| side.value(query).await).await?.is_some())
    }

    async fn is_made_by_txtrail(&mut self, table: &TableName) -> Result<bool> {
        let (schema, name) = (literal(&table.schema), literal(&table.name));
        let query = format!(
            "SELECT TABLE_COMMENT FROM information_schema.TABLES WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {name}"
        );
        let comment = self.connection().session().value(query).await?;
        Ok(comment.is_some_and(|comment| comment.starts_with(&own_table_comment(""))))
    }

    async fn begin_snapshot(&mut self) -> Result<()> {
        const BEGIN: &str = "SET SESSION net_write_timeout = 86400; SET TRANSACTION ISOLATION LEVEL REPEATABLE READ;
            START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY";
        self.connection().tables().forget_all();
        self.connection().run(BEGIN).await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.transaction.rollback().await
    }
}

#[async_trait(?Send)]
impl SqlWrite for MySql {
    async fn begin(&mut self, _: Checks, checkpoint_lock: Option<Write>) -> Result<()> {
        self.transaction.begin(checkpoint_lock).await
    }

    async fn commit(&mut self, durability: Durability) -> Result<()> {
        self.transaction.commit(durability).await
    }

    async fn lock_checkpoint(&mut self, lock: Write) -> Result<()> {
        self.transaction.lock_checkpoint(lock).await
    }

    async fn count_rows(&mut self, tables: &[TableName], limit: u64) -> Result<Vec<u64>> {
        let mut names = Vec::new();
        for table in tables {
            names.push(qualified(&self.connection().table(table).await?.physical));
        }
        if names.is_empty() {
            return Ok(Vec::new());
        }
        // Read in the transaction, the tables could not be altered before the commit.
        let queries = super::count_queries(names.into_iter(), limit);
        self.transaction.aside(async |side| side.rows(queries.trim_end_matches(';')).await).await.map(super::counts)
    }

    async fn savepoint(&mut self) -> Result<()> {
        self.connection().savepoint().await
    }

    async fn end_savepoint(&mut self, keep: bool) -> Result<()> {
        self.connection().end_savepoint(keep).await
    }

    async fn write(&mut self, writes: &[Write]) -> Result<()> {
        self.connection().write_after(&[], writes).await
    }

    async fn find_keys(&mut self, keys: &Write) -> Result<Option<Vec<bool>>> {
        self.connection().find_keys(keys).await.map(Some)
    }

    async fn write_transactions(&mut self, transactions: &[Vec<Write>]) -> Result<()> {
        self.transaction.commit_each(transactions).await
    }

    async fn alter(&mut self, table: &TableName, ddl: &Ddl) -> Flow {
        ddl::Alter::new(&mut self.transaction, &self.types, &self.policy).apply(table, ddl).await
    }

    async fn truncate(&mut self, tables: &[TableName], _row_by_row: bool) -> Result<()> {
        let parts: Vec<_> = tables.iter().map(|table| (table.clone(), Scope::default())).collect();
        self.connection().empty(&parts).await
    }

    async fn delete_within(&mut self, parts: &[(TableName, Scope)]) -> Result<()> {
        self.connection().empty(parts).await
    }

    async fn move_values(&mut self, values: &Move<'_>) -> Result<()> {
        let table = self.connection().table(values.table).await?;
        self.connection().touch_unknown();
        let statements = match values.way {
            Way::Column { from, to, .. } => {
                let stamped = table.columns.iter().filter(|it| it.stamped && !it.is_called(from) && !it.is_called(to));
                let kept: Vec<_> = stamped.map(|column| column.name.clone()).collect();
                Move { way: Way::Column { from, to, kept: &kept }, ..*values }.sql(QUOTES, qualified)
            }
            Way::Table { .. } => values.sql(QUOTES, qualified),
        };
        for statement in statements {
            self.connection().run_exactly(&statement).await?;
        }
        Ok(())
    }

    /// Waits only briefly, since the tenant that has the lock may be waiting for this transaction.
    async fn lock_structure(&mut self, table: &TableName) -> Result<()> {
        match self.connection().session().value(format!("SELECT GET_LOCK({}, 1)", structure_lock(table))).await? {
            Some(answer) if answer == "1" => Ok(()),
            _ => Err(Error::transient(format!("another sink is altering {table}"))),
        }
    }

    async fn unlock_structure(&mut self, table: &TableName) -> Result<()> {
        self.connection().run(format!("DO RELEASE_LOCK({})", structure_lock(table))).await
    }

    async fn trim(&mut self, trim: &Trim<'_>) -> Result<()> {
        let table = self.connection().table(trim.table).await?;
        self.connection().touch(&table);
        self.connection().run(trim.sql(&qualified(&table.physical), identifier, literal)).await
    }

    async fn copy_rows(&mut self, copy: &RowCopy<'_>) -> Result<()> {
        replace::copy(self.connection(), copy).await
    }

    async fn replace_rows(&mut self, replacements: &[Replacement]) -> Result<()> {
        replace::replace(self.connection(), replacements).await.map(|equal| self.found_equal.extend(equal))
    }

    async fn found_equal(&mut self) -> Result<Vec<String>> {
        Ok(std::mem::take(&mut self.found_equal))
    }

    async fn call(&mut self, call: &Call) -> Result<Result<()>> {
        let (connection, journal) = self.transaction.parts();
        method::call(connection, journal, call).await
    }

    fn unrounded_type(&self, field: &Field, value: Option<Value>) -> Option<DataType> {
        lenient::unscaled(field, value)
    }

    async fn respell(&mut self, table: &TableName, field: &Field) -> Result<()> {
        chosen::respell(self.connection(), table, field).await
    }

    async fn keep_alive(&mut self) -> Result<()> {
        self.connection().run("DO 0").await
    }

    async fn finish_schema_changes(&mut self) -> Result<()> {
        let (connection, journal) = self.transaction.parts();
        if journal.has_steps(connection.session()).await? { self.transaction.roll_forward(true).await } else { Ok(()) }
    }
}
