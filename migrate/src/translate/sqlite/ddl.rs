//! Spells changes for SQLite.
//!
//! Its `ALTER TABLE` adds no constraint or default, so a table's stored declaration is edited, as its manual describes for
//! changes that leave the rows as they are. Each edit names only the text that it replaces, so no two undo each other.

use txtrail_runtime::db::sqlite::{identifier, literal};
use txtrail_schemas::TableName;

use super::declaration::items;
use crate::translate::compare::Change;
use crate::translate::database::{Job, Quotes, list};
use crate::translate::defaults::{Clock, DefaultValue, is_number};
use crate::translate::model::{Column, Counter, OWN_COMMENT, Table};

const QUOTES: Quotes = Quotes { name: identifier, table: |table: &TableName| identifier(&table.name) };

pub(super) fn spell(table: &Table, change: &Change) -> Option<Job> {
    let name = identifier(&table.name.name);
    Some(match change {
        Change::CreateTable(table) => Job::of([create(table)]),
        Change::AddColumn(column) => Job::of([format!("ALTER TABLE {name} ADD COLUMN {}", declare(column))]),
        Change::AlterColumn { from, to } => alter_column(table, from, to)?,
        Change::AddIndex(index) => {
            let unique = if index.is_unique() { "UNIQUE " } else { "" };
            Job::of([format!("CREATE {unique}INDEX {} ON {name} ({})", identifier(&index.name), QUOTES.parts(index))])
        }
        Change::AddForeignKey(key) => {
            let (after, key) = (items(&table.declaration).1.chars().count().max(1), QUOTES.foreign_key(key));
            let key = literal(&format!(", {key}"));
            Job::of(edit(table, &format!("substr(sql, 1, length(sql) - {after}) || {key} || substr(sql, -{after})")))
        }
        Change::CheckForeignKey(key) => Job::of([QUOTES.find_orphan(&table.name, key)]),
    })
}

/// Spells the statements that give a table another declaration. A table that comes and goes makes every connection read the
/// schema again, and leaves `sqlite_sequence`.
fn edit(table: &Table, declaration: &str) -> [String; 5] {
    let name = literal(&table.name.name);
    [
        "PRAGMA writable_schema = ON".into(),
        format!("UPDATE sqlite_schema SET sql = {declaration} WHERE type = 'table' AND name = {name}"),
        "PRAGMA writable_schema = RESET".into(),
        "CREATE TABLE txtrail_edit (id INTEGER PRIMARY KEY AUTOINCREMENT)".into(),
        "DROP TABLE txtrail_edit".into(),
    ]
}

fn key(table: &Table, counts: bool) -> Option<String> {
    Some(format!(
        ", PRIMARY KEY ({}{})",
        QUOTES.parts(table.primary_key()?),
        if counts { " AUTOINCREMENT" } else { "" }
    ))
}

fn create(table: &Table) -> String {
    let key = key(table, table.columns.iter().any(|it| it.counter.is_some())).unwrap_or_default();
    format!(
        "CREATE TABLE {} /* {OWN_COMMENT} */ ({}{key})",
        identifier(&table.name.name),
        list(&table.columns, declare)
    )
}

fn declare(column: &Column) -> String {
    let native = if column.native.is_empty() { String::new() } else { format!(" {}", column.native) };
    let default = default(column).map(|default| format!(" DEFAULT {default}")).unwrap_or_default();
    format!("{}{native}{}{default}", identifier(&column.name), if column.not_null { " NOT NULL" } else { "" })
}

fn default(column: &Column) -> Option<String> {
    Some(match column.default.as_ref()? {
        DefaultValue::Literal(text) if column.family().is_number() && is_number(text) => text.clone(),
        DefaultValue::Literal(text) => literal(text),
        DefaultValue::Bytes(digits) => format!("x'{digits}'"),
        DefaultValue::Now { part: Clock::Timestamp, in_utc: true } => {
            "(strftime('%Y-%m-%d %H:%M:%S+00:00', 'now'))".into()
        }
        DefaultValue::Now { part: Clock::Date, in_utc: true } => "CURRENT_DATE".into(),
        DefaultValue::Now { part: Clock::Time, in_utc: true } => "CURRENT_TIME".into(),
        // SQLite's keywords are in UTC, where those of a server are in its session's zone.
        DefaultValue::Now { part: Clock::Timestamp, .. } => "(datetime('now', 'localtime'))".into(),
        DefaultValue::Now { part: Clock::Date, .. } => "(date('now', 'localtime'))".into(),
        DefaultValue::Now { part: Clock::Time, .. } => "(time('now', 'localtime'))".into(),
        DefaultValue::Expression(sql) => format!("({sql})"),
    })
}

/// A row that is older than a column does not store it, and would take on its new default. So the rows are written again
/// before the edit, and once more after it to test a new `NOT NULL`.
fn alter_column(table: &Table, from: &Column, to: &Column) -> Option<Job> {
    let (items, _) = items(&table.declaration);
    let mut edits = Vec::new();
    if declare(from) != declare(to) {
        let item = items.get(table.columns.iter().position(|it| it.name == from.name)?).filter(|_| !from.has_extras)?;
        edits.push((item.text.to_string(), format!("{} {}", &item.text[..1], declare(to))));
    }
    if to.counter != from.counter && from.counter == Some(Counter::RowId) {
        edits.push(key(table, false).zip(key(table, true))?);
    }
    if edits.iter().any(|(old, _)| table.declaration.matches(old).count() != 1) {
        return None;
    }
    let edited = edits
        .iter()
        .fold("sql".into(), |sql, (old, new)| format!("replace({sql}, {}, {})", literal(old), literal(new)));
    let (name, column) = (identifier(&table.name.name), identifier(&to.name));
    let rewrite = format!("UPDATE {name} SET {column} = {column}");
    let before = (to.default != from.default).then(|| rewrite.clone());
    let after = (to.not_null && !from.not_null).then(|| format!("{rewrite} WHERE typeof({column}) = 'null'"));
    Some(Job::of(before.into_iter().chain(edit(table, &edited)).chain(after)))
}
