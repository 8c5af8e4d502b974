//! Writes and reads rows, one at a time through prepared statements.

use std::rc::Rc;

use foldhash::HashMap;
use txtrail_runtime::db::sqlite::{as_value, identifier};
use txtrail_runtime::snapshot::EachRow;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Value, cells};

use super::catalog::{Addressing, Table};
use super::file::File;
use super::sql;
use super::values::Slot;
use crate::plan::{Action, Expect, Field, Query, RowCopy, Statement, TargetColumn, Write};
use crate::sql::driver::list;

/// So many rows tell which of a keyless table's indexes is the best.
const LEAST_TELLING_ROWS: usize = 16;

/// Enough for the replicas and the history of a thousand tables that change at once.
pub(super) const CACHED_STATEMENTS: usize = 4096;

/// What each statement is sent as. An entry holds on to its statement, so that no other gets that address.
#[derive(Default)]
pub(super) struct Statements(HashMap<*const Statement, Prepared>);

struct Prepared {
    statement: Rc<Statement>,
    addressing: Addressing,
    sql: String,
    slots: Vec<Slot>,
}

fn missing(what: &str) -> Error {
    Error::new(ErrorKind::Missing, what)
}

fn bind<'a>(
    statement: &mut rusqlite::Statement,
    slots: &[Slot],
    values: impl Iterator<Item = Value<'a>>,
    room: &mut Vec<u8>,
) -> Result<()> {
    for ((slot, value), at) in slots.iter().zip(values).zip(1usize..) {
        statement.raw_bind_parameter(at, slot.store(value, room)?)?;
    }
    Ok(())
}

fn slots<'a>(fields: impl IntoIterator<Item = &'a Field>) -> Vec<Slot> {
    fields.into_iter().map(Slot::new).collect()
}

fn prepare(connection: &File, statement: Rc<Statement>) -> Result<Prepared> {
    let (addressing, slots) = (Table::new(connection, &statement.table.name).addressing()?, slots(statement.fields()));
    Ok(Prepared { sql: sql::statement(&statement, &addressing, None), addressing, slots, statement })
}

impl Statements {
    pub(super) fn clear(&mut self) {
        self.0.clear();
    }

    pub(super) fn write(&mut self, connection: &File, write: &Write) -> Result<()> {
        let address = Rc::as_ptr(&write.statement);
        if !self.0.contains_key(&address) {
            if self.0.len() >= CACHED_STATEMENTS {
                self.clear();
            }
            self.0.insert(address, prepare(connection, write.statement.clone())?);
        }
        let (prepared, statement) = (&self.0[&address], &write.statement);
        if prepared.addressing.numbered && statement.while_null.is_none() && write.is_for_sweep() {
            return sweep(connection, prepared, write);
        }
        let has_choice = statement.indexes.len() > 1 && write.rows >= LEAST_TELLING_ROWS;
        let chosen = has_choice.then(|| sql::statement(statement, &prepared.addressing, write.serving_index()));
        let mut compiled = connection.prepare_cached(chosen.as_ref().unwrap_or(&prepared.sql))?;
        let (mut values, mut room) = (cells(&write.values).map(|(value, _)| value), Vec::new());
        for _ in 0..write.rows {
            bind(&mut compiled, &prepared.slots, &mut values, &mut room)?;
            match (statement.action, compiled.raw_execute()?) {
                (Action::Update(Expect::One) | Action::Delete(Expect::One), 0) => {
                    return Err(missing("the row is missing"));
                }
                (Action::Update(Expect::One) | Action::Delete(Expect::One), found @ 2..) => {
                    return Err(Error::new(ErrorKind::Refused, format!("{found} rows have its key")));
                }
                (Action::Update(Expect::None) | Action::Delete(Expect::None), 1..) => {
                    return Err(missing("the row exists"));
                }
                _ => {}
            }
        }
        Ok(())
    }
}

/// Deletes one equal row for each of the write's.
fn sweep(connection: &File, Prepared { statement, addressing, slots, .. }: &Prepared, write: &Write) -> Result<()> {
    let (mut wanted, mut values, mut room) = (HashMap::<_, usize>::default(), cells(&write.values), Vec::new());
    for _ in 0..write.rows {
        let mut row = Vec::new();
        for (slot, (value, _)) in slots.iter().zip(&mut values) {
            as_value(slot.store(value, &mut room)?).put(&mut row);
        }
        *wanted.entry(row).or_default() += 1;
    }
    let (table, row_id) = (identifier(&statement.table.name), &addressing.row_id);
    let mut all =
        connection.prepare_cached(&format!("SELECT {}, {row_id} FROM {table}", list(&statement.by, sql::name)))?;
    let (mut rows, mut found) = (all.raw_query(), Vec::<i64>::new());
    while found.len() < write.rows {
        let row = rows.next()?.ok_or_else(|| missing("a row is missing"))?;
        room.clear();
        (0..slots.len()).try_for_each(|at| row.get_ref(at).map(|stored| as_value(stored).put(&mut room)))?;
        if let Some(copies @ 1..) = wanted.get_mut(&room) {
            *copies -= 1;
            found.push(row.get(slots.len())?);
        }
    }
    drop(rows);
    let mut delete = connection.prepare_cached(&format!("DELETE FROM {table} WHERE {row_id} = ?1"))?;
    Ok(found.into_iter().try_for_each(|id| delete.execute([id]).map(drop))?)
}

pub(super) fn read(connection: &File, query: &Query, each: &mut EachRow<'_>) -> Result<()> {
    let (mut compiled, mut out) = (connection.prepare_cached(&sql::query(query))?, Vec::new());
    let tested = slots(query.tests.iter().map(|test| test.field));
    bind(&mut compiled, &tested, query.tests.iter().map(|test| test.value), &mut out)?;
    let (mut rows, slots) = (compiled.raw_query(), slots(query.wanted));
    while let Some(row) = rows.next()? {
        out.clear();
        for (at, slot) in slots.iter().enumerate() {
            slot.read(row.get_ref(at)?, &mut out);
        }
        each(&out)?;
    }
    Ok(())
}

/// Copies rows, each value by the way of a change's. A refusal names its row by the columns `naming`.
pub(super) fn copy(
    connection: &File,
    RowCopy { from, to, constants, columns, scope }: &RowCopy,
    naming: &[String],
) -> Result<()> {
    let fields = constants.iter().map(|(field, _)| *field).chain(columns.iter().map(|(field, _)| *field));
    let insert =
        prepare(connection, Rc::new(Statement::new(to, Action::Insert, Vec::new(), fields.cloned().collect())))?;
    let origin = Table::new(connection, &from.name).structure(false)?.unwrap_or_default();
    let origin_field = |(field, name): &(&Field, &str)| {
        let column =
            origin.column(name).cloned().unwrap_or(TargetColumn { name: (*name).into(), ..TargetColumn::default() });
        Field { column, values: field.values.clone() }
    };
    let wanted: Vec<_> = columns.iter().map(origin_field).collect();
    let (mut compiled, mut room) = (connection.prepare(&insert.sql)?, Vec::new());
    read(connection, &Query { tests: scope.tests().collect(), ..Query::new(from, &wanted) }, &mut |row| {
        let values = || cells(row).map(|(value, _)| value);
        let all = constants.iter().map(|(_, value)| *value).chain(values());
        let written = bind(&mut compiled, &insert.slots, all, &mut room).and_then(|()| Ok(compiled.raw_execute()?));
        written.map(drop).map_err(|error| {
            let named = wanted.iter().zip(values()).filter(|(field, _)| naming.contains(&field.column.name));
            let key = list(named, |(field, value)| {
                format!("{} = {:.60}", field.column.name, value.to_text(field.values.kind).unwrap_or("NULL".into()))
            });
            if key.is_empty() { error } else { error.context(format!("the row ({key})")) }
        })
    })
}
