//! What the sink needs of a SQL database. A driver holds its SQL, its types and its bulk path, and decides nothing.

pub(crate) mod mysql;
pub(crate) mod postgres;
mod scope;
pub(crate) mod sqlite;
mod trim;

use async_trait::async_trait;
use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::db::Activity;
use txtrail_runtime::snapshot::EachRow;
use txtrail_runtime::{Findings, Result, failpoint};
use txtrail_schemas::{Call, DataType, Definition, Row, TableName, Value};

pub(crate) use scope::{Move, Way};
pub(crate) use trim::{Condition, Trim};

use crate::destination::Flow;
use crate::plan::columns::CapacityOf;
use crate::plan::{
    Checks, Ddl, Field, Losses, Naming, NewColumn, Query, Replacement, RowCopy, Scope, SourceType, Structure,
    TargetColumn, Write,
};

/// Connects to one database.
#[async_trait(?Send)]
pub(crate) trait Driver {
    async fn connect(&self, pipeline: &str, settings: &SinkConfig) -> Result<Box<dyn SqlWrite>>;

    /// Opens a connection that creates nothing and cannot write, and notes in `findings` what would stop a sink.
    async fn examine(
        &self,
        pipeline: &str,
        settings: &SinkConfig,
        findings: &mut Findings,
    ) -> Result<Box<dyn SqlCheck>>;

    /// Says whether the sink is connected, and who holds it up.
    async fn activity(&self, pipeline: &str, settings: &SinkConfig) -> Result<Activity>;
}

/// The facts in which databases differ.
pub(crate) struct Dialect {
    pub engine: &'static str,
    pub naming: Naming,
    pub capacity: CapacityOf,
    pub losses: Losses,
    /// The engine whose generated columns it can compute, if any.
    pub computes_for: Option<&'static str>,
    /// With `constraints = "skip"`, its triggers do not fire.
    pub can_idle_triggers: bool,
    /// While one connection writes, no other can.
    pub has_one_writer: bool,
    /// A shadow is filled without its key, which is then built in a transaction.
    pub builds_keys_late: bool,
    /// An index takes text of any length.
    pub indexes_long_text: bool,
    /// The deletes of a `Replacement` set off foreign keys' cascades.
    pub cascades_in_replacements: bool,
}

impl Dialect {
    pub(crate) fn computes(&self, definition: &Definition) -> bool {
        self.computes_for == Some(&definition.engine)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Durability {
    Durable,
    /// A crash of the target may undo the commit, whole, until a durable one follows.
    Deferred,
}

#[async_trait(?Send)]
pub(crate) trait SqlRead {
    fn dialect(&self) -> &Dialect;

    async fn inspect(&mut self, table: &TableName) -> Result<Option<Structure>>;

    /// Inspects those of the tables that it can in one round trip. The others are left to `inspect`.
    async fn inspect_together(&mut self, _tables: &[TableName]) -> Result<Vec<(TableName, Option<Structure>)>> {
        Ok(Vec::new())
    }

    /// Hands each row to `each` as it comes. After an error from there, the connection is unusable.
    async fn scan(&mut self, query: &Query<'_>, each: &mut EachRow<'_>) -> Result<()>;

    /// Describes the column that would be made for these values. It fails if the user chose a type that is not known.
    async fn column_for(&mut self, data_type: &SourceType) -> Result<TargetColumn>;

    /// If the user has made the field text or bytes where txtrail would not, names the like for its history and loads.
    fn wider_type(&self, field: &Field) -> Option<String>;

    /// Names the type that gives a shadow's key the room that this column of the replica's key has, where that is scarce.
    fn key_type(&self, _field: &Field) -> Option<String> {
        None
    }

    /// Lists the types that a column must pass through to keep its values as `to`. Gives None if it cannot.
    fn conversion(&self, _from: &Field, _to: &TargetColumn) -> Option<&'static [&'static str]> {
        Some(&[])
    }

    async fn has_rows(&mut self, table: &TableName) -> Result<bool>;

    /// Tells whether the table is known to have been created by some pipeline's sink.
    async fn is_made_by_txtrail(&mut self, _table: &TableName) -> Result<bool> {
        Ok(false)
    }

    /// Begins a transaction that writes nothing, and whose scans all see the moment of the first.
    async fn begin_snapshot(&mut self) -> Result<()>;

    /// Keeps a table from being emptied in a way that the snapshot would see. It comes before the first scan.
    async fn keep_in_snapshot(&mut self, _table: &TableName) -> Result<()> {
        Ok(())
    }

    /// Does both of the above. Its failure may show only at the next call, and close the connection.
    async fn begin_snapshot_of(&mut self, table: &TableName) -> Result<()> {
        self.begin_snapshot().await?;
        self.keep_in_snapshot(table).await
    }

    /// Ends a snapshot, or undoes a transaction.
    async fn rollback(&mut self) -> Result<()>;
}

/// What `check` asks beyond that.
#[async_trait(?Send)]
pub(crate) trait SqlCheck: SqlRead {
    /// Lists those of the tables that one round trip shows to be empty. The others are left to `has_rows`.
    async fn empty_among(&mut self, _tables: &[TableName]) -> Vec<TableName> {
        Vec::new()
    }

    async fn becomes_text(&mut self, data_type: &SourceType) -> Result<bool>;

    /// Tells whether a column that the sink made for this type still has the type that it was given.
    async fn is_as_made(&mut self, column: &TargetColumn, data_type: &SourceType) -> Result<bool>;

    /// Spells each column's type in a new table; then the same for a row that is too long for those.
    async fn column_types(
        &mut self,
        columns: &[NewColumn],
        _key: &[String],
        _deferrable: bool,
    ) -> Result<Vec<[String; 2]>> {
        let mut types = Vec::new();
        for column in columns {
            let native = self.column_for(&column.data_type).await?.native;
            types.push([native.clone(), native]);
        }
        Ok(types)
    }

    /// Spells the steps that create a table, its key and its indexes. Statements for a schema or type may repeat.
    async fn creation(&mut self, table: &TableName, steps: &[Ddl]) -> Result<Vec<String>>;

    /// Notes where the sink may not write these tables, or create those that are missing.
    async fn check_privileges(&mut self, tables: &[TableName], findings: &mut Findings) -> Result<()>;
}

/// Whatever changes rows or tables runs between `begin` and `commit`, but for `write_transactions`.
#[async_trait(?Send)]
pub(crate) trait SqlWrite: SqlRead {
    /// Begins a transaction, and runs the write by which it locks the checkpoint. One without that lock may only touch
    /// what does not depend on the checkpoint, and its schema steps may take effect at once.
    async fn begin(&mut self, checks: Checks, checkpoint_lock: Option<Write>) -> Result<()>;

    async fn commit(&mut self, durability: Durability) -> Result<()>;

    /// Runs a transaction's last writes, and commits it.
    async fn write_and_commit(&mut self, writes: &[Write], durability: Durability) -> Result<()> {
        self.write(writes).await?;
        failpoint("sink.after_checkpoint");
        self.commit(durability).await
    }

    /// Locks the checkpoint in a transaction that was begun without that.
    async fn lock_checkpoint(&mut self, lock: Write) -> Result<()> {
        self.write(&[lock]).await
    }

    /// From here on, lets the checks that can wait for the commit do so.
    async fn defer_checks(&mut self) -> Result<()> {
        Ok(())
    }

    /// For the rest of the open transaction, sends schema steps without waiting for their answers, if it can. A refusal
    /// then fails some later call, and may close the connection.
    fn hurry(&mut self) -> bool {
        false
    }

    /// Counts each table's rows, up to the limit.
    async fn count_rows(&mut self, tables: &[TableName], limit: u64) -> Result<Vec<u64>>;

    /// Sets a savepoint. Savepoints nest.
    async fn savepoint(&mut self) -> Result<()>;

    /// Ends the last savepoint, and keeps or undoes what was done since.
    async fn end_savepoint(&mut self, keep: bool) -> Result<()>;

    /// Runs the writes in order. A value that a column cannot hold exactly is refused.
    async fn write(&mut self, writes: &[Write]) -> Result<()>;

    /// Tells for each row of a delete by key whether it would find one, and deletes nothing. Gives None where trying
    /// each change by itself costs no round trip.
    async fn find_keys(&mut self, _keys: &Write) -> Result<Option<Vec<bool>>> {
        Ok(None)
    }

    /// Commits each list as a transaction of its own, in order, up to the first that fails.
    async fn write_transactions(&mut self, transactions: &[Vec<Write>]) -> Result<()>;

    /// Alters a table. If the transaction locks the checkpoint, it may be undone for that, and must then be made again.
    async fn alter(&mut self, table: &TableName, ddl: &Ddl) -> Flow;

    /// Empties tables together. With `row_by_row`, constraints and triggers may be at work.
    async fn truncate(&mut self, tables: &[TableName], row_by_row: bool) -> Result<()>;

    /// Runs the writes, and then empties the tables.
    async fn write_and_truncate(&mut self, writes: &[Write], tables: &[TableName], row_by_row: bool) -> Result<()> {
        self.write(writes).await?;
        self.truncate(tables, row_by_row).await
    }

    /// Deletes one tenant's rows from tables together.
    async fn delete_within(&mut self, parts: &[(TableName, Scope)]) -> Result<()>;

    async fn move_values(&mut self, values: &Move<'_>) -> Result<()>;

    /// Keeps other tenants' sinks from altering the table, until `unlock_structure` or the transaction's end.
    async fn lock_structure(&mut self, _table: &TableName) -> Result<()> {
        Ok(())
    }

    async fn unlock_structure(&mut self, _table: &TableName) -> Result<()> {
        Ok(())
    }

    async fn trim(&mut self, trim: &Trim<'_>) -> Result<()>;

    async fn copy_rows(&mut self, copy: &RowCopy<'_>) -> Result<()>;

    /// Makes all the replacements at once, as far as foreign keys are concerned.
    async fn replace_rows(&mut self, replacements: &[Replacement]) -> Result<()>;

    /// Names the shadows of the replacements since the last call that changed no row.
    async fn found_equal(&mut self) -> Result<Vec<String>>;

    /// Runs a method under the savepoint. The inner error is the method's, and leaves that savepoint to go back to.
    async fn call(&mut self, call: &Call) -> Result<Result<()>>;

    /// Returns a type to give the field's column, if that has the source's type and yet would round the source's value.
    /// With no value, any that it would round is meant.
    fn unrounded_type(&self, _field: &Field, _value: Option<Value>) -> Option<DataType> {
        None
    }

    /// Makes a type usable, by creating it or adding labels.
    async fn prepare_type(&mut self, _data_type: &SourceType) -> Result<()> {
        Ok(())
    }

    /// Gives the values of a column that has just become text the spelling that a change's would have.
    async fn respell(&mut self, _table: &TableName, _field: &Field) -> Result<()> {
        Ok(())
    }

    /// Ends the session of a frozen copy of this sink, whose open transaction would hold the checkpoint for ever.
    async fn evict_frozen_copy(&mut self) -> Result<()> {
        Ok(())
    }

    /// Shows the server, and other copies of this sink, that a silent transaction is not frozen.
    async fn keep_alive(&mut self) -> Result<()> {
        Ok(())
    }

    /// Finishes the schema steps of the last commit, where they cannot be part of it and a crash came between.
    async fn finish_schema_changes(&mut self) -> Result<()> {
        Ok(())
    }
}

pub(crate) async fn select(target: &mut dyn SqlRead, query: &Query<'_>) -> Result<Vec<Row>> {
    let mut rows = Vec::new();
    let mut keep = |row: &[u8]| {
        rows.push(Row::from_encoded(row.to_vec()));
        Ok(())
    };
    target.scan(query, &mut keep).await.map(|()| rows)
}

/// Commits writes that do not depend on the checkpoint.
pub(crate) async fn write_alone(target: &mut dyn SqlWrite, writes: &[Write], durability: Durability) -> Result<()> {
    target.begin(Checks::AtCommit, None).await?;
    target.write(writes).await?;
    target.commit(durability).await
}

/// Spells the queries that count each table's rows, up to the limit.
fn count_queries(tables: impl Iterator<Item = String>, limit: u64) -> String {
    tables.map(|table| format!("SELECT count(*) FROM (SELECT 1 FROM {table} LIMIT {limit}) found;")).collect()
}

/// Reads the answers to those queries.
fn counts(rows: Vec<Vec<Option<String>>>) -> Vec<u64> {
    rows.into_iter().flatten().map(|count| count.and_then(|it| it.parse().ok()).unwrap_or(u64::MAX)).collect()
}

/// Joins the texts of the items with commas.
pub(crate) fn list<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}
