//! Reads a key as the user has typed it.

use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, Kind, Row, TableName, Value};

/// Pairs each word with one of the `columns`, by their order or as COLUMN=VALUE. If they are the table's key, each needs
/// a value; otherwise some of them do.
pub fn split_key<'c, 'w>(
    table: &TableName,
    (columns, is_key): (&[&'c Column], bool),
    words: &'w [String],
) -> Result<Vec<(&'c Column, &'w str)>> {
    let named = |word| columns.iter().find_map(|it| Some((*it, str::strip_prefix(word, &it.name)?.strip_prefix('=')?)));
    let pairs: Vec<_> = match words.iter().map(|word| named(word)).collect() {
        Some(pairs) => pairs,
        None if is_key && words.len() == columns.len() => {
            columns.iter().copied().zip(words.iter().map(|it| &**it)).collect()
        }
        None => Vec::new(),
    };
    if pairs.is_empty() || is_key && columns.iter().any(|column| pairs.iter().all(|(given, _)| given.id != column.id)) {
        let form = columns.iter().map(|it| format!("{}=VALUE", it.name)).collect::<Vec<_>>().join(" ");
        return Err(match is_key {
            false => Error::config(format!("{table} has no key")).help(format!("give one or more of {form}")),
            true => Error::config(format!("that is no key of {table}")).help(format!("give {form}")),
        });
    }
    Ok(pairs)
}

/// Reads a value of the column, as a row of one value.
pub fn typed_value(column: &Column, text: &str) -> Result<Row> {
    let (kind, mut encoded) = (column.data_type.kind, Vec::new());
    let text: String = match (kind, text) {
        (Kind::Boolean, "true" | "1") => "t".into(),
        (Kind::Boolean, "false" | "0") => "f".into(),
        (Kind::Uuid, _) => text.to_ascii_lowercase(),
        _ => text.into(),
    };
    // SQLite does not take 5 and '5' for the same in a column with no type.
    let is_whole = kind == Kind::Any && text.parse::<i64>().is_ok_and(|it| it.to_string() == text);
    if !Value::put_parsed(if is_whole { Kind::Int64 } else { kind }, text.as_bytes(), &mut encoded) {
        let Column { name, data_type, .. } = column;
        return Err(Error::config(format!("{text} is no value of {name}, which is {}", data_type.native)));
    }
    Ok(Row::from_encoded(encoded))
}
