//! A target on which every statement is kept to one tenant's rows.
//!
//! Only txtrail's own tables, whose rows name their sink, and the shadows of loads, which no one shares, are left as
//! they are. Each method is spelt out here, also those that have a default, so that a new one cannot go round this.
#![deny(clippy::missing_trait_methods)]

use std::rc::Rc;

use async_trait::async_trait;
use foldhash::{HashMap, HashSet};
use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::snapshot::EachRow;
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::{Call, DataType, TableName, Value};

use crate::destination::Flow;
use crate::plan::{
    Checks, Constants, Ddl, Field, NewColumn, Query, Replacement, RowCopy, Scope, SourceType, Statement, Structure,
    TargetColumn, Write, constants_of, is_shadow, steps_with_constants, without_constants,
};
use crate::sql::calls;
use crate::sql::driver::{Condition, Dialect, Durability, Move, SqlCheck, SqlRead, SqlWrite, Trim, select};
use crate::sql::parking::ErrorTables;
use crate::sql::store::Store;

/// A bound on the cached statements, since some are made for one use.
const MAX_STATEMENTS: usize = 4096;

pub(crate) struct Scoped<T: ?Sized> {
    pub(super) target: Box<T>,
    pub(super) settings: Rc<SinkConfig>,
    pub(super) constants: Constants,
    own_tables: Vec<TableName>,
    /// The scope of each table as it was last inspected.
    scopes: HashMap<TableName, Rc<Scope>>,
    /// Drivers know a statement by its address, so each is scoped once.
    statements: HashMap<*const Statement, ScopedStatement>,
    /// The tables that the open transaction has made, which no other tenant has yet.
    pub(super) created: HashSet<TableName>,
}

struct ScopedStatement {
    /// Keeps any other statement from getting its address.
    _original: Rc<Statement>,
    statement: Rc<Statement>,
    scope: Rc<Scope>,
}

impl<T: SqlRead + ?Sized> Scoped<T> {
    pub(crate) fn new(target: Box<T>, settings: &Rc<SinkConfig>) -> Self {
        let specs = Store::specs().into_iter().chain(ErrorTables::specs()).chain([calls::spec()]);
        let own_tables = specs.map(|spec| spec.name(&target.dialect().naming)).collect();
        let (scopes, statements, created) = Default::default();
        Self {
            target,
            settings: settings.clone(),
            constants: constants_of(settings),
            own_tables,
            scopes,
            statements,
            created,
        }
    }

    pub(super) fn is_shared(&self, table: &TableName) -> bool {
        !is_shadow(table) && !self.own_tables.contains(table)
    }

    /// Takes a table as the target has it, and returns what the sink is to see.
    fn show(&mut self, table: &TableName, found: Option<Structure>) -> Result<Option<Structure>> {
        self.scopes.remove(table);
        match found {
            Some(structure) if self.is_shared(table) => {
                if self.constants.keys().all(|name| structure.column(name).is_some()) {
                    self.scopes.insert(table.clone(), Rc::new(Scope::new(&self.constants, table, &structure)?));
                }
                Ok(Some(without_constants(&self.constants, structure)))
            }
            found => Ok(found),
        }
    }

    /// Inspects a table that must exist, with its constants' columns.
    pub(super) async fn whole(&mut self, table: &TableName) -> Result<Structure> {
        self.target.inspect(table).await?.ok_or_else(|| Error::stop(format!("{table} is missing from the target")))
    }

    pub(super) async fn scope(&mut self, table: &TableName) -> Result<Rc<Scope>> {
        if !self.is_shared(table) {
            return Ok(Rc::default());
        }
        if !self.scopes.contains_key(table) {
            let structure = self.whole(table).await?;
            self.scopes.insert(table.clone(), Rc::new(Scope::new(&self.constants, table, &structure)?));
        }
        Ok(self.scopes[table].clone())
    }

    async fn scoped(&mut self, writes: &[Write]) -> Result<Vec<Write>> {
        let mut all = Vec::with_capacity(writes.len());
        for write in writes {
            let (original, address) = (&write.statement, Rc::as_ptr(&write.statement));
            if !self.is_shared(&original.table) {
                all.push(write.clone());
                continue;
            }
            if !self.statements.contains_key(&address) {
                if self.statements.len() >= MAX_STATEMENTS {
                    self.statements.clear();
                }
                let scope = self.scope(&original.table).await?;
                let statement = Rc::new(scope.statement(original));
                self.statements.insert(address, ScopedStatement { _original: original.clone(), statement, scope });
            }
            let ScopedStatement { statement, scope, .. } = &self.statements[&address];
            all.push(Write { statement: statement.clone(), values: scope.rows(write), rows: write.rows });
        }
        Ok(all)
    }

    /// Tells whether none of the writes needs a scope, and so a copy.
    fn are_private(&self, writes: &[Write]) -> bool {
        writes.iter().all(|write| !self.is_shared(&write.statement.table))
    }
}

#[async_trait(?Send)]
impl<T: SqlRead + ?Sized> SqlRead for Scoped<T> {
    fn dialect(&self) -> &Dialect {
        self.target.dialect()
    }

    async fn inspect(&mut self, table: &TableName) -> Result<Option<Structure>> {
        let found = self.target.inspect(table).await?;
        self.show(table, found)
    }

    async fn inspect_together(&mut self, tables: &[TableName]) -> Result<Vec<(TableName, Option<Structure>)>> {
        let all = self.target.inspect_together(tables).await?.into_iter();
        // One that is refused is left to `inspect`.
        Ok(all.filter_map(|(table, found)| self.show(&table, found).ok().map(|found| (table, found))).collect())
    }

    async fn scan(&mut self, query: &Query<'_>, each: &mut EachRow<'_>) -> Result<()> {
        let scope = self.scope(query.table).await?;
        let tests = scope.tests().chain(query.tests.iter().copied()).collect();
        // A scan of a whole table with no estimate is taken to be large.
        let estimated_rows = query.estimated_rows.or(query.tests.is_empty().then_some(query.limit.unwrap_or(u64::MAX)));
        self.target.scan(&Query { tests, estimated_rows, ..*query }, each).await
    }

    async fn has_rows(&mut self, table: &TableName) -> Result<bool> {
        let scope = self.scope(table).await?;
        let Some((field, _)) = scope.values().next() else { return self.target.has_rows(table).await };
        let query =
            Query { tests: scope.tests().collect(), limit: Some(1), ..Query::new(table, std::slice::from_ref(field)) };
        Ok(!select(self, &query).await?.is_empty())
    }

    async fn is_made_by_txtrail(&mut self, table: &TableName) -> Result<bool> {
        self.target.is_made_by_txtrail(table).await
    }

    async fn column_for(&mut self, data_type: &SourceType) -> Result<TargetColumn> {
        self.target.column_for(data_type).await
    }

    fn wider_type(&self, field: &Field) -> Option<String> {
        self.target.wider_type(field)
    }

    fn key_type(&self, field: &Field) -> Option<String> {
        self.target.key_type(field)
    }

    fn conversion(&self, from: &Field, to: &TargetColumn) -> Option<&'static [&'static str]> {
        self.target.conversion(from, to)
    }

    async fn begin_snapshot(&mut self) -> Result<()> {
        self.target.begin_snapshot().await
    }

    async fn keep_in_snapshot(&mut self, table: &TableName) -> Result<()> {
        self.target.keep_in_snapshot(table).await
    }

    async fn begin_snapshot_of(&mut self, table: &TableName) -> Result<()> {
        self.target.begin_snapshot_of(table).await
    }

    async fn rollback(&mut self) -> Result<()> {
        self.target.rollback().await
    }
}

#[async_trait(?Send)]
impl SqlCheck for Scoped<dyn SqlCheck> {
    async fn empty_among(&mut self, tables: &[TableName]) -> Vec<TableName> {
        self.target.empty_among(tables).await
    }

    async fn becomes_text(&mut self, data_type: &SourceType) -> Result<bool> {
        self.target.becomes_text(data_type).await
    }

    async fn is_as_made(&mut self, column: &TargetColumn, data_type: &SourceType) -> Result<bool> {
        self.target.is_as_made(column, data_type).await
    }

    async fn column_types(
        &mut self,
        columns: &[NewColumn],
        key: &[String],
        deferrable: bool,
    ) -> Result<Vec<[String; 2]>> {
        self.target.column_types(columns, key, deferrable).await
    }

    async fn creation(&mut self, table: &TableName, steps: &[Ddl]) -> Result<Vec<String>> {
        let scoped: Vec<_> = steps.iter().flat_map(|step| steps_with_constants(&self.settings, step)).collect();
        let steps = if self.is_shared(table) { &scoped } else { steps };
        self.target.creation(table, steps).await
    }

    async fn check_privileges(&mut self, tables: &[TableName], findings: &mut Findings) -> Result<()> {
        self.target.check_privileges(tables, findings).await
    }
}

#[async_trait(?Send)]
impl SqlWrite for Scoped<dyn SqlWrite> {
    async fn write(&mut self, writes: &[Write]) -> Result<()> {
        if self.are_private(writes) {
            return self.target.write(writes).await;
        }
        let writes = self.scoped(writes).await?;
        self.target.write(&writes).await
    }

    async fn write_and_commit(&mut self, writes: &[Write], durability: Durability) -> Result<()> {
        let writes = self.scoped(writes).await?;
        self.target.write_and_commit(&writes, durability).await
    }

    async fn write_transactions(&mut self, transactions: &[Vec<Write>]) -> Result<()> {
        let mut all = Vec::new();
        for writes in transactions {
            all.push(self.scoped(writes).await?);
        }
        self.target.write_transactions(&all).await
    }

    async fn find_keys(&mut self, keys: &Write) -> Result<Option<Vec<bool>>> {
        let keys = self.scoped(std::slice::from_ref(keys)).await?;
        self.target.find_keys(&keys[0]).await
    }

    async fn alter(&mut self, table: &TableName, ddl: &Ddl) -> Flow {
        if self.is_shared(table) { self.alter_shared(table, ddl).await } else { self.target.alter(table, ddl).await }
    }

    async fn truncate(&mut self, tables: &[TableName], _row_by_row: bool) -> Result<()> {
        let mut parts = Vec::new();
        for table in tables {
            parts.push((table.clone(), Scope::clone(&*self.scope(table).await?)));
        }
        self.target.delete_within(&parts).await
    }

    async fn write_and_truncate(&mut self, writes: &[Write], tables: &[TableName], row_by_row: bool) -> Result<()> {
        self.write(writes).await?;
        self.truncate(tables, row_by_row).await
    }

    async fn trim(&mut self, trim: &Trim<'_>) -> Result<()> {
        let scope = self.scope(trim.table).await?;
        let conditions: Vec<_> = trim.conditions.iter().copied().chain([Condition::Within(&scope)]).collect();
        self.target.trim(&Trim { conditions: &conditions, ..*trim }).await
    }

    async fn copy_rows(&mut self, copy: &RowCopy<'_>) -> Result<()> {
        let (from, to) = (self.scope(copy.from).await?, self.scope(copy.to).await?);
        let (constants, columns) = (to.values().chain(copy.constants.iter().copied()).collect(), copy.columns.clone());
        self.target.copy_rows(&RowCopy { constants, columns, scope: Scope::clone(&from), ..*copy }).await
    }

    async fn replace_rows(&mut self, replacements: &[Replacement]) -> Result<()> {
        let mut all = replacements.to_vec();
        for replacement in &mut all {
            replacement.scope = Scope::clone(&*self.scope(&replacement.table).await?);
        }
        self.target.replace_rows(&all).await
    }

    /// Counts every tenant's rows. That only takes a table for larger than it is, and never for empty.
    async fn count_rows(&mut self, tables: &[TableName], limit: u64) -> Result<Vec<u64>> {
        self.target.count_rows(tables, limit).await
    }

    /// No shared column is converted to text, so only a shadow has values to respell.
    async fn respell(&mut self, table: &TableName, field: &Field) -> Result<()> {
        if self.is_shared(table) { Ok(()) } else { self.target.respell(table, field).await }
    }

    async fn begin(&mut self, checks: Checks, checkpoint_lock: Option<Write>) -> Result<()> {
        self.created.clear();
        self.target.begin(checks, checkpoint_lock).await
    }

    async fn commit(&mut self, durability: Durability) -> Result<()> {
        self.target.commit(durability).await
    }

    async fn delete_within(&mut self, parts: &[(TableName, Scope)]) -> Result<()> {
        self.target.delete_within(parts).await
    }

    async fn move_values(&mut self, values: &Move<'_>) -> Result<()> {
        self.target.move_values(values).await
    }

    async fn lock_structure(&mut self, table: &TableName) -> Result<()> {
        self.target.lock_structure(table).await
    }

    async fn unlock_structure(&mut self, table: &TableName) -> Result<()> {
        self.target.unlock_structure(table).await
    }

    async fn lock_checkpoint(&mut self, lock: Write) -> Result<()> {
        self.target.lock_checkpoint(lock).await
    }

    async fn defer_checks(&mut self) -> Result<()> {
        self.target.defer_checks().await
    }

    fn hurry(&mut self) -> bool {
        self.target.hurry()
    }

    async fn savepoint(&mut self) -> Result<()> {
        self.target.savepoint().await
    }

    async fn end_savepoint(&mut self, keep: bool) -> Result<()> {
        self.target.end_savepoint(keep).await
    }

    async fn found_equal(&mut self) -> Result<Vec<String>> {
        self.target.found_equal().await
    }

    async fn call(&mut self, call: &Call) -> Result<Result<()>> {
        self.target.call(call).await
    }

    fn unrounded_type(&self, field: &Field, value: Option<Value>) -> Option<DataType> {
        self.target.unrounded_type(field, value)
    }

    async fn prepare_type(&mut self, data_type: &SourceType) -> Result<()> {
        self.target.prepare_type(data_type).await
    }

    async fn evict_frozen_copy(&mut self) -> Result<()> {
        self.target.evict_frozen_copy().await
    }

    async fn keep_alive(&mut self) -> Result<()> {
        self.target.keep_alive().await
    }

    async fn finish_schema_changes(&mut self) -> Result<()> {
        self.target.finish_schema_changes().await
    }
}
