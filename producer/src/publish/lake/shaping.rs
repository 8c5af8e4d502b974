//! Applies filters and masks to a lake's lines, whose rows the triggers have written as JSON.
//!
//! A line has one row, so it is written if that row passes the filter. A value that no column of the table stands for is
//! left out, since a rule may have been meant for it.

use std::ops::Range;

use serde::de::IgnoredAny;
use txtrail_runtime::config::Config;
use txtrail_runtime::shaping::Undecided;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{ChangeKind, Column, Kind, TableName, Value, cells};

use super::DATA;
use super::spool::Spool;
use crate::capture::{Rules, Shaped, ShapedTables};

const LINE_END: &[u8] = b"}\n";

/// A column's name, and its value as JSON.
struct Member<'a> {
    name: String,
    json: &'a [u8],
}

/// Returns what the rules leave of a table's lines, which come in `parts`. Gives None if the table has no rules.
pub(super) fn shape_file(
    table: &str,
    parts: impl Iterator<Item = Result<Vec<u8>>>,
    shapes: &ShapedTables,
    config: &Config,
) -> Result<Option<(Spool, Vec<Range<u64>>)>> {
    let shaped = match shapes.get(table) {
        Some(None) => return Ok(None),
        Some(Some(shaped)) => Some(shaped),
        None if has_rules(config, table) => None,
        None => return Ok(None),
    };
    let (mut spool, mut line, mut end, mut undecided) = (Spool::default(), Vec::new(), 0, 0);
    for part in parts {
        for piece in part?.split_inclusive(|&byte| byte == b'\n') {
            line.extend_from_slice(piece);
            if !line.ends_with(b"\n") {
                continue;
            }
            let (header, data) = split(&line).ok_or_else(|| Error::stop(format!("a line of {table} is damaged")))?;
            let left = match shaped.ok_or(Undecided).and_then(|shaped| shape_row(shaped, data)) {
                _ if data == b"null" => Some(data.into()),
                Ok(left) => left,
                Err(Undecided) => {
                    undecided += 1;
                    Some(b"null".into())
                }
            };
            if let Some(left) = left {
                end = spool.append(&[header, &left, LINE_END].concat())?.end;
            }
            line.clear();
        }
    }
    if undecided > 0 {
        tracing::warn!("{undecided} lines of {table} go to its lake without their rows, which do not fit its rules");
    }
    Ok(Some((spool, Vec::from_iter((end > 0).then_some(0..end)))))
}

/// Tells whether a rule may be for a table that is not captured any more. Either part of its name may have dots.
fn has_rules(config: &Config, table: &str) -> bool {
    let qualified = table.match_indices('.').map(|(at, _)| TableName::new(&table[..at], &table[at + 1..]));
    Rules::of(&config.source.table, &Vec::from_iter(qualified.chain([TableName::new("", table)]))).shape_rows()
}

/// Cuts a line into all before its row, and that row.
fn split(line: &[u8]) -> Option<(&[u8], &[u8])> {
    Some(line.strip_suffix(LINE_END)?.split_at(memchr::memmem::find(line, DATA)? + DATA.len()))
}

/// Takes an object apart, and copies no value: parsing would round its numbers.
fn members(object: &[u8]) -> Option<Vec<Member<'_>>> {
    fn take<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
        let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
        values.next()?.ok()?;
        let value = rest.split_off(..values.byte_offset())?;
        *rest = rest.trim_ascii_start().get(1..)?;
        Some(value.trim_ascii())
    }
    let (mut rest, mut members) = (object.trim_ascii().strip_prefix(b"{")?, Vec::new());
    while !matches!(rest.trim_ascii(), b"" | b"}") {
        members.push(Member { name: serde_json::from_slice(take(&mut rest)?).ok()?, json: take(&mut rest)? });
    }
    Some(members)
}

/// Returns what is left of a row, or None if it is filtered out.
fn shape_row(shaped: &Shaped, data: &[u8]) -> Result<Option<Vec<u8>>, Undecided> {
    let (members, raw, published) = (members(data).ok_or(Undecided)?, shaped.raw(), shaped.definition());
    // The row may have been staged before its column was renamed.
    let member_of = |(place, column): (usize, &Column)| {
        let named = |name: &String| members.iter().position(|member| member.name == *name);
        named(&column.name).or_else(|| shaped.names_at(place).iter().find_map(named))
    };
    let found: Vec<_> = raw.columns.iter().enumerate().map(member_of).collect();
    let (mut row, mut left) = (Vec::new(), [Vec::new(), Vec::new()]);
    for (column, member) in raw.columns.iter().zip(&found) {
        match member {
            Some(at) => put_value(members[*at].json, column.data_type.kind, &mut row),
            None => Value::Unchanged.put(&mut row),
        }
    }
    if shaped.put_change(ChangeKind::Load, [&[], &row], &mut left)?.is_none() {
        return Ok(None);
    }
    let mut json = Vec::with_capacity(data.len());
    for (at, member) in members.iter().enumerate() {
        let meant = || raw.columns.iter().zip(&found).filter(|(_, it)| **it == Some(at)).map(|(column, _)| column.id);
        if meant().next().is_none() || meant().any(|id| published.column(id).is_none()) {
            continue;
        }
        json.push(if json.is_empty() { b'{' } else { b',' });
        _ = serde_json::to_writer(&mut json, &member.name);
        json.push(b':');
        let masked = meant().find(|&id| shaped.mask(id).is_some());
        match published.columns.iter().zip(cells(&left[1])).find(|(column, _)| Some(column.id) == masked) {
            Some((column, (value, _))) => _ = serde_json::to_writer(&mut json, &value.to_text(column.data_type.kind)),
            None => json.extend_from_slice(member.json),
        }
    }
    json.extend_from_slice(if json.is_empty() { b"{}" } else { b"}" });
    Ok(Some(json))
}

/// Appends a value as the log would have it, so that a filter decides alike and a hash is the same.
fn put_value(json: &[u8], kind: Kind, out: &mut Vec<u8>) {
    let quoted = serde_json::from_slice::<String>(json).ok().filter(|_| kind != Kind::Json);
    let text = match (quoted, kind) {
        _ if json == b"null" => return Value::Null.put(out),
        (None, Kind::Boolean) => return Value::Boolean(json == b"true").put(out),
        (None, _) => {
            let kinds: &[Kind] = if kind == Kind::Any { &[Kind::Int64, Kind::Float64] } else { &[kind] };
            if !kinds.iter().any(|&kind| Value::put_parsed(kind, json, out)) {
                Value::Text(json).put(out);
            }
            return;
        }
        (Some(text), Kind::Timestamp | Kind::Instant) => text.replacen('T', " ", 1).replace("+00:00", "+00"),
        (Some(text), Kind::Bytes) if !text.starts_with("\\x") => format!("\\x{text}"),
        (Some(text), _) => text,
    };
    if !Value::put_parsed(kind, text.as_bytes(), out) {
        Value::text(&text).put(out);
    }
}

#[test]
fn an_object_comes_apart_with_its_values_as_written() {
    let found = members(br#" {"a": 1.50,"b\"":{"c":[1, "}"]} , "":null,"d":-2e3}"#).unwrap();
    let found: Vec<_> = found.iter().map(|it| (&*it.name, str::from_utf8(it.json).unwrap())).collect();
    assert_eq!(found, [("a", "1.50"), ("b\"", r#"{"c":[1, "}"]}"#), ("", "null"), ("d", "-2e3")]);
    assert!(members(b"{}").unwrap().is_empty() && members(b"[1]").is_none() && members(b"{\"a\"").is_none());
}
