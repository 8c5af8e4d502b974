//! Reads a sink's `events` back, with those that wait for the next commit.

use iceberg::spec::NestedFieldRef;
use txtrail_iceberg::Table;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Kind, Row, Value, cells};

use super::own_tables::OwnTable;
use super::writer::Writer;
use crate::query::{Events, utc};

/// The kinds of event that tell what has become of a table's names, columns and key.
const PAST_KINDS: [&str; 4] = ["load", "gap", "schema", "purge"];

/// Finds fields of one of txtrail's own tables by their names.
pub(super) fn fields<const N: usize>(table: &Table, names: [&str; N]) -> Result<Vec<NestedFieldRef>> {
    let find = |name| {
        let lacks = || Error::stop(format!("{} has no column {name}", table.loaded().name)).help("add it again");
        table.schema().as_struct().field_by_name(name).cloned().ok_or_else(lacks)
    };
    names.into_iter().map(find).collect()
}

/// Hands over the texts of some columns of each row. A time is in UTC, and NULL is empty.
pub(super) async fn scan<const N: usize>(
    writer: &mut Writer,
    own: OwnTable,
    names: [&str; N],
    mut each: impl FnMut([String; N]) -> Result<()>,
) -> Result<()> {
    let Some(slot) = own.open(writer).await? else { return Ok(()) };
    let table = writer.tables.edit(slot).await?;
    let fields = fields(table, names)?;
    let mut read = |row: &[u8]| {
        let mut values = cells(row).map(|(value, _)| value);
        each(std::array::from_fn(|_| text(values.next())))
    };
    table.scan(&fields, &mut read).await
}

pub(super) fn text(value: Option<Value>) -> String {
    match value {
        Some(Value::Integer(micros)) => utc(micros),
        other => other.and_then(|value| value.to_text(Kind::Text)).unwrap_or_default(),
    }
}

/// Reads what has happened to the tables.
pub(super) async fn past(writer: &mut Writer) -> Result<Events> {
    let mut rows = Vec::new();
    let keep = |texts: [String; 5]| {
        rows.extend(PAST_KINDS.contains(&&*texts[1]).then(|| Row::new(texts.iter().map(|text| Value::text(text)))));
        Ok(())
    };
    scan(writer, OwnTable::Events, ["at", "kind", "table_name", "change_seq", "detail"], keep).await?;
    Events::from_rows(&rows)
}
