//! The text of statements. Parameters are numbered by their fields' places.

use txtrail_runtime::db::sqlite::identifier;

use super::catalog::Addressing;
use crate::plan::{Action, Field, Query, Statement, Test, folds};
use crate::sql::driver::list;

pub(super) fn name(field: &Field) -> String {
    identifier(&field.column.name)
}

pub(super) fn fold(text: &str) -> String {
    format!("lower(rtrim({text}))")
}

/// Tests that each pair is the same in class and bytes. It compares rows, since SQLite limits a chain of ANDs.
pub(super) fn identical(pairs: &[(String, String)]) -> String {
    if pairs.is_empty() {
        return "1".into();
    }
    format!(
        "({}) IS ({}) AND ({}) = ({})",
        list(pairs, |(left, _)| left.clone()),
        list(pairs, |(_, right)| format!("{right} COLLATE BINARY")),
        list(pairs, |(left, _)| format!("typeof({left})")),
        list(pairs, |(_, right)| format!("typeof({right})"))
    )
}

/// Compares a key. The column's own collation lets its index serve, but must not make two of the source's keys one.
pub(super) fn same_key(column: &str, value: &str) -> String {
    format!("{column} IS {value} AND {column} IS {value} COLLATE BINARY")
}

pub(super) fn query(query @ Query { table, wanted, tests, folded, order, limit, .. }: &Query) -> String {
    let tests = tests.iter().zip(1..).map(|(test @ Test { field, comparison, .. }, at)| {
        match *folded && folds(&field.values) {
            _ if test.is_for_null() => format!(" AND {} IS ?{at}", name(field)),
            true => format!(" AND {} {} {}", fold(&name(field)), comparison.symbol(), fold(&format!("?{at}"))),
            false => format!(" AND {} {} ?{at}", name(field), comparison.symbol()),
        }
    });
    let order = if order.is_empty() {
        String::new()
    } else {
        format!("ORDER BY {}", list(*order, |it| name(it) + query.direction()))
    };
    let limit = limit.map_or("-1".into(), |rows| rows.min(i64::MAX as u64).to_string());
    let names = if wanted.is_empty() { "1".into() } else { list(*wanted, name) };
    format!(
        "SELECT {names} FROM {} WHERE 1{} {order} LIMIT {limit}",
        identifier(&table.name),
        tests.collect::<String>()
    )
}

/// Spells a statement. A whole row is looked up by the `index` with these places, or else by whichever SQLite picks.
pub(super) fn statement(
    statement: &Statement,
    Addressing { row_id, or_abort, .. }: &Addressing,
    index: Option<&[usize]>,
) -> String {
    let (table, set) = (identifier(&statement.table.name), statement.set.iter().zip(statement.by.len() + 1..));
    let insert = || match &statement.set[..] {
        [] => format!("INSERT {or_abort} INTO {table} DEFAULT VALUES"),
        fields => {
            let values = list(set.clone(), |(_, at)| format!("?{at}"));
            format!("INSERT {or_abort} INTO {table} ({}) VALUES ({values})", list(fields, name))
        }
    };
    let found = || match statement.exact {
        true => format!("({row_id}) = (SELECT {row_id} FROM {table} WHERE {} LIMIT 1)", tests(statement, index)),
        false => tests(statement, index),
    };
    match statement.action {
        Action::Insert => insert(),
        Action::Upsert => {
            let assignments = list(&statement.set, |field| format!("{0} = excluded.{0}", name(field)));
            let key = list(&statement.key, |it| identifier(it));
            format!("{} ON CONFLICT ({key}) DO UPDATE SET {assignments}", insert())
        }
        Action::Update(_) => {
            let assignments = list(set.clone(), |(field, at)| format!("{} = ?{at}", name(field)));
            format!("UPDATE {or_abort} {table} SET {assignments} WHERE {}", found())
        }
        Action::Delete(_) => format!("DELETE FROM {table} WHERE {}", found()),
    }
}

fn tests(statement: &Statement, index: Option<&[usize]>) -> String {
    let pairs: Vec<_> = statement.by.iter().zip(1..).map(|(field, at)| (name(field), format!("?{at}"))).collect();
    let is_indexed = |place: usize| index.map_or(statement.is_indexed(place), |places| places.contains(&place));
    let tests = statement.by.iter().zip(&pairs).enumerate().filter_map(|(place, (field, (column, value)))| match () {
        // With the column's own collation, which its index has.
        () if statement.exact => is_indexed(place).then(|| format!("{column} IS {value}")),
        () if statement.folded && folds(&field.values) => Some(format!("{} = {}", fold(column), fold(value))),
        () => Some(same_key(column, value)),
    });
    // The sign keeps SQLite from the other indexes.
    let sign = if index.is_some() { "+" } else { "" };
    let whole: Vec<_> = pairs.iter().map(|(column, value)| (format!("{sign}{column}"), value.clone())).collect();
    let is_null = statement.while_null.iter().map(|column| format!("{} IS NULL", identifier(column)));
    is_null.chain(tests).chain(statement.exact.then(|| identical(&whole))).collect::<Vec<_>>().join(" AND ")
}
