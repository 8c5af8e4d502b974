//! Spells changes for MySQL and MariaDB.

use txtrail_runtime::db::mysql::{identifier, literal, qualified};

use crate::translate::compare::Change;
use crate::translate::database::{Job, Quotes, list};
use crate::translate::defaults::{Clock, DefaultValue, is_number};
use crate::translate::model::{Column, Deferral, ForeignKey, OWN_COMMENT, Table};
use crate::translate::types::Family;

const QUOTES: Quotes = Quotes { name: identifier, table: qualified };

pub(super) fn spell(table: &Table, change: &Change) -> Option<Job> {
    let alter = |clause: String| format!("ALTER TABLE {} {clause}", qualified(&table.name));
    Some(match change {
        Change::CreateTable(table) => {
            let compact = Table { columns: table.columns.iter().map(off_row).collect(), ..table.clone() };
            Job { off_row: Some(create(&compact)), ..Job::of([create(table)]) }
        }
        Change::AddColumn(column) => {
            let add = |column: &Column| alter(format!("ADD {}", declare(column)));
            Job { off_row: Some(add(&off_row(column))), ..Job::of([add(column)]) }
        }
        Change::AlterColumn { from, to }
            if from.has_extras || matches!(to.default, Some(DefaultValue::Expression(_))) =>
        {
            return None;
        }
        Change::AlterColumn { to, .. } => Job::of([alter(format!("MODIFY {}", declare(to)))]),
        // InnoDB takes writes while it builds one.
        Change::AddIndex(index) => {
            let unique = if index.is_unique() { "UNIQUE " } else { "" };
            Job::of([alter(format!("ADD {unique}INDEX {} ({})", identifier(&index.name), QUOTES.parts(index)))])
        }
        // With its checks on, the server would copy the table.
        Change::AddForeignKey(key) => {
            let add = format!("ADD {}", QUOTES.foreign_key(&ForeignKey { deferral: Deferral::Never, ..key.clone() }));
            Job::of(["SET foreign_key_checks = 0".into(), alter(add), "SET foreign_key_checks = 1".into()])
        }
        Change::CheckForeignKey(key) => Job::of([QUOTES.find_orphan(&table.name, key)]),
    })
}

fn off_row(column: &Column) -> Column {
    Column { native: column.off_row.clone().unwrap_or(column.native.clone()), ..column.clone() }
}

fn create(table: &Table) -> String {
    let key = table.primary_key().map(|key| format!(", PRIMARY KEY ({})", QUOTES.parts(key))).unwrap_or_default();
    let (name, columns, comment) = (qualified(&table.name), list(&table.columns, declare), literal(OWN_COMMENT));
    format!("CREATE TABLE {name} ({columns}{key}) ENGINE = InnoDB ROW_FORMAT = DYNAMIC COMMENT = {comment}")
}

fn declare(column: &Column) -> String {
    let initial = match default(column) {
        _ if column.counter.is_some() => " AUTO_INCREMENT".into(),
        Some(default) => format!(" DEFAULT {default}"),
        None => String::new(),
    };
    format!("{} {} {}NULL{initial}", identifier(&column.name), column.native, if column.not_null { "NOT " } else { "" })
}

fn default(column: &Column) -> Option<String> {
    let family = column.family();
    let value = match (column.default.as_ref()?, &family) {
        (DefaultValue::Literal(text), _) if family.is_number() && is_number(text) => text.clone(),
        (DefaultValue::Literal(text), Family::Timestamp { .. }) => {
            literal(text.strip_suffix("+00:00").or(text.strip_suffix("+00")).unwrap_or(text))
        }
        (DefaultValue::Literal(text), _) => literal(text),
        (DefaultValue::Bytes(digits), _) => format!("x'{digits}'"),
        (DefaultValue::Now { part: Clock::Timestamp, in_utc }, Family::Timestamp { digits, zoned }) => {
            let digits = if *digits > 0 { digits.to_string() } else { String::new() };
            let is_shifted = *in_utc && !zoned;
            return Some(if is_shifted {
                format!("(UTC_TIMESTAMP({digits}))")
            } else {
                format!("CURRENT_TIMESTAMP({digits})")
            });
        }
        (DefaultValue::Now { part, in_utc }, _) => {
            let part = match (part, &family) {
                (Clock::Date, _) | (_, Family::Date) => "DATE",
                (Clock::Time, _) | (_, Family::Time(_)) => "TIME",
                _ => "TIMESTAMP",
            };
            return Some(format!("({}_{part})", if *in_utc { "UTC" } else { "CURRENT" }));
        }
        (DefaultValue::Expression(_), _) => return None,
    };
    // Oracle's server takes the default of a long value only as an expression.
    Some(if family.is_unlimited() || family == Family::Json { format!("({value})") } else { value })
}
