//! Follows one tenant's schema changes in a table that others write too, whose sources may be ahead or behind.
//!
//! The structure only ever gains: a table, a column that may be NULL, an index, more room. Each such step is skipped if
//! another tenant has taken it. Whatever would take something away is done to this tenant's rows instead, or refused.

use std::rc::Rc;

use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Kind, Row, TableName, Value};

use super::scoped::Scoped;
use crate::destination::Flow;
use crate::plan::schema::widening::{holds, is_wider};
use crate::plan::{
    Action, Ddl, Expect, Field, NewColumn, Statement, Structure, TargetColumn, TargetDefinition, TargetTable, Write,
    steps_with_constants, without_constants,
};
use crate::sql::driver::{Move, SqlRead, SqlWrite, Way};
use crate::sql::transaction::Transaction;

/// What PostgreSQL and MySQL say to the loser of a race to create a table.
const EXISTS_CODES: [&str; 4] = ["42P07", "42710", "23505", "1050"];
const BY_HAND: &str = "once every tenant's source has the change, stop their sinks, make it in the target yourself, and \
                       start them again";

fn refusal(why: String) -> Error {
    Error::new(ErrorKind::Refused, format!("{why}, since other tenants may write the table")).help(BY_HAND)
}

/// Describes a new column that has the type of one that exists.
fn like(column: &TargetColumn, name: &str) -> NewColumn {
    let own = NewColumn::own(name, Kind::Text);
    NewColumn { data_type: own.data_type.stored_as(&column.native), ..own }
}

/// Tells whether a unique index or a foreign key has the column.
fn is_constrained(structure: &Structure, column: &str) -> bool {
    let Structure { keys, .. } = structure;
    let children = keys.foreign.iter().filter(|key| key.child == keys.table).flat_map(|key| &key.columns);
    let unique = keys.unique.iter().flat_map(|index| index.columns.iter().chain(&index.reads));
    unique.chain(children).any(|name| structure.same_name(name, column))
}

/// Widens the columns that another tenant has made too narrow for this one, and tells whether there were any.
pub(crate) async fn widen(
    transaction: &mut Transaction,
    table: &TargetTable,
    definition: &TargetDefinition,
) -> Flow<bool> {
    if !table.created {
        return Ok(false);
    }
    let (structure, mut has_widened) = (transaction.structure(&table.name).await?, false);
    for column in definition.columns.iter().filter(|it| !definition.has_own_type(it.id)) {
        let Some(stored) = table.column(column.id).and_then(|it| structure.column(&it.name)) else { continue };
        // MySQL gives such a column only the room that its key has.
        let is_cut = column.data_type.size.is_none() && !column.data_type.kind.is_integer();
        let wanted = NewColumn { name: stored.name.clone(), fill: None, ..NewColumn::of(definition, column) };
        if !(is_cut && is_constrained(&structure, &stored.name))
            && is_wider(&transaction.target().column_for(&wanted.data_type).await?.native, &stored.native)
        {
            transaction.alter(&table.name, &Ddl::Retype(wanted)).await?;
            has_widened = true;
        }
    }
    Ok(has_widened)
}

impl Scoped<dyn SqlWrite> {
    pub(super) async fn alter_shared(&mut self, table: &TableName, ddl: &Ddl) -> Flow {
        match ddl {
            Ddl::Create { .. } => self.create(table, &steps_with_constants(&self.settings, ddl)).await,
            Ddl::AddKey { columns, deferrable, .. } if !self.created.contains(table) => {
                let structure = self.whole(table).await?;
                let structure = without_constants(&self.constants, structure);
                let in_key = |name: &String| columns.iter().any(|it| structure.same_name(it, name));
                let is_key = |index: &Vec<String>| index.len() == columns.len() && index.iter().all(in_key);
                if *deferrable || structure.unique_at_commit.iter().any(is_key) {
                    return Ok(());
                }
                let key = self.constants.keys().chain(columns).cloned().collect::<Vec<_>>().join(", ");
                Err(refusal(format!("its key does not become ({key})")).into())
            }
            Ddl::AddKey { .. } | Ddl::AddIndex(_) | Ddl::AddLookup { .. } => {
                for step in steps_with_constants(&self.settings, ddl) {
                    if let Ddl::AddIndex(columns) = &step
                        && !self.created.contains(table)
                        && self.whole(table).await?.indexes.iter().any(|index| index.starts_with(columns))
                    {
                        continue;
                    }
                    self.target.alter(table, &step).await?;
                }
                Ok(())
            }
            // `AddKey` follows a `DropKey`, and finds out whether the key that stays will do.
            Ddl::DropKey | Ddl::Order(_) => Ok(()),
            Ddl::Drop => Ok(self.truncate(std::slice::from_ref(table), true).await?),
            Ddl::Rename(to) => self.move_rows(table, to).await,
            Ddl::AddColumn(column) | Ddl::Retype(column) => {
                let wanted = self.target.column_for(&column.data_type).await?.native;
                let stored = self.make_room(table, column, &wanted).await?;
                match ddl {
                    Ddl::AddColumn(_) if column.fill.is_some() => Ok(self.fill(table, column).await?),
                    _ if holds(&stored, &wanted) => Ok(()),
                    Ddl::Retype(_) if column.data_type.chosen().is_some() => {
                        Err(refusal(format!("the column {} stays {stored}", column.name)).into())
                    }
                    Ddl::Retype(_) => {
                        let why = "other tenants may write it; a value that it cannot hold will be refused";
                        tracing::warn!(
                            help = BY_HAND,
                            "the column {} of {table} stays {stored}, as {why}",
                            column.name
                        );
                        Ok(())
                    }
                    _ => Ok(()),
                }
            }
            Ddl::Fill(column) => Ok(self.fill(table, column).await?),
            Ddl::DropNotNull(column) => self.allow_null(table, column).await,
            Ddl::DropColumn(name) => {
                let structure = self.whole(table).await?;
                let Some(column) = structure.column(name).filter(|it| !it.generated) else { return Ok(()) };
                if column.not_null && is_constrained(&structure, name) {
                    return Err(refusal(format!("the column {name} stays in its key")).into());
                }
                self.allow_null(table, name).await?;
                Ok(self.fill(table, &NewColumn::own(name, Kind::Text)).await?)
            }
            Ddl::RenameColumn { from, to } => self.move_column(table, from, to).await,
        }
    }

    /// Creates a table. If another tenant was first, the next session finds the table and takes it.
    async fn create(&mut self, table: &TableName, steps: &[Ddl]) -> Flow {
        let explain = |error: Error| match error.has_code(&EXISTS_CODES) || error.summary().contains("already") {
            true => error.with_kind(ErrorKind::Transient).context(format!("another sink has just created {table}")),
            false => error,
        };
        for step in steps {
            self.target.alter(table, step).await.map_err(|interrupt| interrupt.map_error(explain))?;
        }
        self.created.insert(table.clone());
        Ok(())
    }

    /// Takes the step that `plan` gives, if any. It looks again under a lock, lest it undo what another tenant has
    /// just done.
    async fn alter_if_due(&mut self, table: &TableName, plan: impl Fn(&Structure) -> Option<Ddl>) -> Flow {
        if plan(&self.whole(table).await?).is_none() {
            return Ok(());
        }
        self.target.lock_structure(table).await?;
        let work = async {
            let Some(step) = plan(&self.whole(table).await?) else { return Ok(()) };
            self.target.alter(table, &step).await
        };
        let outcome = work.await;
        let unlocked = self.target.unlock_structure(table).await;
        outcome.and(unlocked.map_err(Into::into))
    }

    /// Adds a column with no values, or widens it to the type `wanted` if that is wider. Returns the type that it has.
    async fn make_room(&mut self, table: &TableName, column: &NewColumn, wanted: &str) -> Flow<String> {
        let column = NewColumn { fill: None, ..column.clone() };
        let plan = |structure: &Structure| match structure.column(&column.name) {
            None => Some(Ddl::AddColumn(column.clone())),
            Some(stored) => is_wider(wanted, &stored.native).then(|| Ddl::Retype(column.clone())),
        };
        self.alter_if_due(table, plan).await?;
        Ok(self.whole(table).await?.column(&column.name).map(|it| it.native.clone()).unwrap_or_default())
    }

    /// Makes sure that the table has a column of this name, which holds the values of `from` as they are.
    async fn make_room_for(&mut self, table: &TableName, name: &str, from: &TargetColumn) -> Flow {
        match self.make_room(table, &like(from, name), &from.native).await? {
            stored if holds(&stored, &from.native) => Ok(()),
            stored => {
                Err(refusal(format!("the column {name} of {table} stays {stored}, and not {}", from.native)).into())
            }
        }
    }

    async fn allow_null(&mut self, table: &TableName, column: &str) -> Flow {
        let plan = |structure: &Structure| structure.column(column)?.not_null.then(|| Ddl::DropNotNull(column.into()));
        self.alter_if_due(table, plan).await
    }

    /// Sets a column to its fill in this tenant's rows.
    async fn fill(&mut self, table: &TableName, column: &NewColumn) -> Result<()> {
        let structure = self.whole(table).await?;
        let Some(stored) = structure.column(&column.name) else { return Ok(()) };
        let set = vec![Field { column: stored.clone(), values: column.data_type.clone() }];
        let statement = Statement {
            in_order: true,
            source_columns: structure.columns.iter().map(|it| it.name.clone()).collect(),
            ..Statement::new(table, Action::Update(Expect::Any), Vec::new(), set)
        };
        let fill = column.fill_row().unwrap_or_else(|| Row::new([Value::Null]));
        self.write(&[Write::one(&Rc::new(statement), fill.values())]).await
    }

    /// Takes this tenant's values to the new name, and leaves the old column to the others.
    async fn move_column(&mut self, table: &TableName, from: &str, to: &str) -> Flow {
        let structure = self.whole(table).await?;
        let Some(old) = structure.column(from).filter(|_| !structure.same_name(from, to)) else { return Ok(()) };
        if is_constrained(&structure, from)
            || old.generated
            || old.inherited_from.is_some()
            || !structure.heirs.is_empty()
        {
            return Err(refusal(format!(
                "the column {from}, which a key or another table needs, is not renamed to {to}"
            ))
            .help(format!("keep its name with a column rule that has rename = \"{from}\"; or, {BY_HAND}"))
            .into());
        }
        self.make_room_for(table, to, old).await?;
        self.allow_null(table, from).await?;
        let (scope, way) = (self.scope(table).await?, Way::Column { from, to, kept: &[] });
        Ok(self.target.move_values(&Move { table, scope: &scope, way }).await?)
    }

    /// Takes this tenant's rows to the new name, and leaves the old table to the others.
    async fn move_rows(&mut self, table: &TableName, to: &TableName) -> Flow {
        if self.dialect().naming.is_same_table(table, to) {
            return Ok(());
        }
        let structure = self.whole(table).await?;
        if structure.has_side_effects() || structure.partitioned || !structure.heirs.is_empty() {
            return Err(refusal(format!("it has foreign keys, triggers or child tables, and is not renamed to {to}"))
                .help(format!("keep its name with the sink's rename; or, {BY_HAND}"))
                .into());
        }
        let columns: Vec<_> = structure.columns.iter().filter(|it| !it.generated && !it.invisible_key).collect();
        match self.inspect(to).await? {
            None => self.create(to, &self.creation_like(&structure, &columns)).await?,
            Some(_) if self.has_rows(to).await? => {
                return Err(Error::stop(format!("{to} has rows with this sink's constants already")).into());
            }
            Some(_) => {}
        }
        let found = self.whole(to).await?;
        for column in &columns {
            if found.column(&column.name).is_none_or(|it| !holds(&it.native, &column.native)) {
                self.make_room_for(to, &column.name, column).await?;
            }
        }
        let (scope, columns) = (self.scope(table).await?, Vec::from_iter(columns.iter().map(|it| it.name.clone())));
        let way = Way::Table { to, columns: &columns };
        Ok(self.target.move_values(&Move { table, scope: &scope, way }).await?)
    }

    /// Lists the steps that make a table with these columns of another, and with its key and plain indexes.
    fn creation_like(&self, structure: &Structure, columns: &[&TargetColumn]) -> Vec<Ddl> {
        let is_copied = |index: &&Vec<String>| index.iter().all(|name| columns.iter().any(|it| it.name == *name));
        let key = structure.unique_at_commit.iter().find(is_copied).cloned().unwrap_or_default();
        let deferrable = !key.is_empty() && structure.unique_keys.is_empty();
        let is_constant = |name: &str| self.constants.keys().any(|it| structure.same_name(it, name));
        let columns = columns.iter().map(|it| NewColumn { not_null: is_constant(&it.name), ..like(it, &it.name) });
        let mut steps = vec![Ddl::Create { columns: columns.collect(), key: key.clone(), deferrable }];
        steps.extend((!key.is_empty()).then(|| Ddl::AddKey {
            columns: key.clone(),
            deferrable,
            engine: String::new(),
        }));
        steps.extend(structure.indexes.iter().filter(is_copied).filter(|it| **it != key).cloned().map(Ddl::AddIndex));
        steps
    }
}
