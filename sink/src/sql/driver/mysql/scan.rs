//! Reads rows back, with their values as the log would have them.

use mysql_async::prelude::Queryable;
use txtrail_runtime::db::mysql::{Base, ColumnType, ENGINE, qualified};
use txtrail_runtime::snapshot::EachRow;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Kind, Value};

use super::catalog::{Stored, Table};
use super::chosen::is_binary;
use super::connection::Connection;
use super::plan::Slot;
use super::text::trim_fraction;
use super::types::is_text;
use crate::plan::{Comparison, Query, SourceType, Test};
use crate::sql::driver::list;

pub(super) async fn read(connection: &mut Connection, query: &Query<'_>, each: &mut EachRow<'_>) -> Result<()> {
    let table = connection.table(query.table).await?;
    connection.touch(&table);
    let columns: Vec<_> = query.wanted.iter().map(|it| table.column(&it.column.name)).collect::<Result<_>>()?;
    let (sql, session) = (select(query, &table, &columns)?, connection.session());
    let (backend, mut encoded) = (&session.backend, Vec::new());
    let mut rows = backend.watch(session.connection.query_iter(sql)).await?;
    while let Some(row) = backend.watch(rows.next()).await? {
        encoded.clear();
        for ((field, column), value) in query.wanted.iter().zip(&columns).zip(row.unwrap()) {
            let mysql_async::Value::Bytes(bytes) = value else {
                Value::Null.put(&mut encoded);
                continue;
            };
            if !put_value(&bytes, &column.column_type, &field.values, &mut encoded) {
                let why =
                    format!("column {} of {} has a value that is no {}", column.name, query.table, field.values.native);
                return Err(Error::new(ErrorKind::Refused, why));
            }
        }
        each(&encoded)?;
    }
    Ok(())
}

/// Spells a column for sorting, since the server sorts labels by their place, but compares them as text.
fn sortable(column: &Stored) -> String {
    match column.column_type.base {
        Base::Enum | Base::Set => format!("concat({})", column.quoted()),
        _ => column.quoted(),
    }
}

fn select(query: &Query, table: &Table, columns: &[&Stored]) -> Result<String> {
    let wanted = list(columns.iter().zip(query.wanted), |(column, field)| match column.column_type.base {
        // Its own text has only six digits.
        Base::Float | Base::Double => format!("{} * 1e0", column.quoted()),
        Base::Bit if !field.values.kind.is_binary() => format!("{} + 0", column.quoted()),
        _ if column.column_type.zerofill => format!("{} + 0", column.quoted()),
        _ => column.quoted(),
    });
    let wanted = if wanted.is_empty() { "1" } else { &wanted };
    let mut sql = format!("SELECT {wanted} FROM {} WHERE TRUE", qualified(&table.physical));
    for test @ Test { field, comparison, value } in &query.tests {
        let slot = Slot::new(table, field, query.folded)?;
        sql.push_str(" AND ");
        if test.is_for_null() {
            sql.extend([&slot.quoted, " IS NULL"]);
        } else if *comparison == Comparison::Equal {
            slot.put_test(&mut sql, "=", *value)?;
        } else {
            sql.extend([&*sortable(&slot.column), comparison.symbol()]);
            slot.put(&mut sql, *value)?;
        }
    }
    for (place, field) in query.order.iter().enumerate() {
        sql.extend([if place == 0 { " ORDER BY " } else { ", " }, &sortable(table.column(&field.column.name)?)]);
        sql.push_str(query.direction());
    }
    sql.extend(query.limit.map(|rows| format!(" LIMIT {rows}")));
    Ok(sql)
}

/// Appends a value, and tells whether it is one of `values`. Other engines fill text of a fixed length with spaces.
fn put_value(bytes: &[u8], column: &ColumnType, values: &SourceType, out: &mut Vec<u8>) -> bool {
    let kind = values.kind;
    if kind.is_binary() && !is_text(column) {
        Value::Bytes(bytes).put(out);
        return true;
    }
    if matches!(kind, Kind::Text | Kind::Char) && is_binary(column) {
        Value::Text(bytes).put(out);
        return true;
    }
    let Ok(text) = std::str::from_utf8(bytes) else { return false };
    let canonical = match (kind, column.base) {
        (Kind::Char, Base::Char) if !values.is_of(ENGINE) => {
            format!("{text:<0$}", values.size.unwrap_or(0).clamp(0, 255) as usize)
        }
        _ if is_text(column) && Value::put_parsed(kind, bytes, out) => return true,
        _ if is_text(column) => text.into(),
        (Kind::Boolean, _) => if trim_fraction(text) == "0" {
            "f"
        } else if trim_fraction(text) == "1" {
            "t"
        } else {
            text
        }
        .into(),
        (Kind::Decimal, _) if values.scale.is_some() => {
            let (whole, fraction) = trim_fraction(text).split_once('.').unwrap_or((trim_fraction(text), ""));
            let fraction = format!("{fraction:0<0$}", values.scale.unwrap_or(0).clamp(0, 1000) as usize);
            if fraction.is_empty() { whole.into() } else { format!("{whole}.{fraction}") }
        }
        (Kind::Date, _) => trim_fraction(text).trim_end_matches(" 00:00:00").into(),
        (Kind::Timestamp | Kind::Instant, Base::Date | Base::DateTime | Base::Timestamp) => {
            let midnight = if column.base == Base::Date { " 00:00:00" } else { "" };
            [trim_fraction(text), midnight, if kind == Kind::Instant { "+00" } else { "" }].concat()
        }
        (Kind::Int16 | Kind::Int32 | Kind::Int64, _) | (_, Base::Time) => trim_fraction(text).into(),
        _ => return Value::put_parsed(kind, bytes, out),
    };
    // What someone else wrote there stays text, and so differs from every value of the source.
    if !Value::put_parsed(kind, canonical.as_bytes(), out) {
        Value::text(&canonical).put(out);
    }
    true
}
