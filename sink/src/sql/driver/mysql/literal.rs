//! A value as SQL for one column, unless the column would alter it, as even strict mode does with a note or none.

use std::borrow::Cow;
use std::fmt::Write;

use txtrail_runtime::db::mysql::{Base, ColumnType};
use txtrail_runtime::{Error, ErrorKind};
use txtrail_schemas::{Kind, Value};

use super::chosen::is_binary;
use super::json;
use super::text::{put_quoted, trim_fraction};
use super::types::is_text;

pub(super) fn refusal(name: &str, column: &ColumnType) -> Error {
    let column = ColumnType { collation: None, ..column.clone() };
    Error::new(ErrorKind::Refused, format!("column {name}, of type {column}, cannot hold the value exactly"))
}

/// Appends a value of `kind`. None, with `out` spoilt, if it does not fit. Ranges are left to the server.
pub(super) fn put(out: &mut String, value: Value, kind: Kind, column: &ColumnType) -> Option<()> {
    match (value, column.base) {
        (Value::Null | Value::Unchanged, _) => out.push_str("NULL"),
        _ if !is_of(value, kind) && !has_room_for_class(value, kind, column) => return None,
        (Value::Integer(number), Base::Integer(_) | Base::Decimal) => out.push_str(itoa::Buffer::new().format(number)),
        (_, Base::Integer(_) | Base::Decimal) => {
            let (number, scale) =
                (number(value, kind)?, if column.base == Base::Decimal { column.number(1) } else { 0 });
            out.push_str(Some(&*number).filter(|it| fraction_digits(it) <= scale && it.len() <= 67)?);
        }
        (_, Base::Float | Base::Double) => write!(out, "{:e}", float(value, kind, column)?).ok()?,
        (Value::Bytes(bytes), Base::Bit) if bytes.len() <= 8 => {
            write!(out, "{}", bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))).ok()?;
        }
        (_, Base::Bit) => write!(out, "{}", number(value, kind)?.parse::<u64>().ok()?).ok()?,
        (_, Base::Year) => {
            write!(out, "{}", number(value, kind)?.parse::<u16>().ok().filter(|it| *it == 0 || *it > 1900)?).ok()?;
        }
        (_, Base::Date | Base::DateTime | Base::Timestamp) => put_quoted(out, moment(&text(value, kind)?, column)?),
        (_, Base::Time) => put_quoted(out, duration(&text(value, kind)?, column)?),
        (Value::Bytes(bytes) | Value::Text(bytes), Base::Binary) if bytes.len() != column.number(0) as usize => {
            return None;
        }
        (
            Value::Bytes(bytes) | Value::Text(bytes),
            Base::Binary | Base::VarBinary | Base::Blob(_) | Base::Geometry(_) | Base::Vector,
        ) => write!(out, "x'{}'", hex::encode(bytes)).ok()?,
        (_, Base::Binary | Base::VarBinary | Base::Blob(_) | Base::Geometry(_) | Base::Vector) => return None,
        (_, Base::Json) => json::put(out, &text(value, kind)?)?,
        _ => put_quoted(out, characters(&text(value, kind)?, kind, column)?),
    }
    Some(())
}

/// Tells whether the value is of this kind. SQLite lets any value into any column.
fn is_of(value: Value, kind: Kind) -> bool {
    let is_float = matches!(kind, Kind::Float32 | Kind::Float64);
    match value {
        _ if kind == Kind::Any => true,
        Value::Boolean(_) => kind == Kind::Boolean,
        Value::Integer(_) => kind.is_integer() || kind == Kind::Decimal,
        Value::Float(_) => is_float,
        Value::Bytes(_) => kind.is_binary(),
        _ => !(kind == Kind::Boolean || kind.is_integer() || is_float || kind.is_binary()),
    }
}

/// Tells whether a value of another class than its kind's can be kept all the same: as its bytes, or else as its text
/// where that cannot be taken for text of the source's.
fn has_room_for_class(value: Value, kind: Kind, column: &ColumnType) -> bool {
    is_text(column) && kind != Kind::Text || is_binary(column) && matches!(value, Value::Text(_) | Value::Bytes(_))
}

fn text(value: Value<'_>, kind: Kind) -> Option<Cow<'_, str>> {
    match value {
        Value::Text(text) => std::str::from_utf8(text).ok().map(Cow::Borrowed),
        other => other.to_text(kind).map(Cow::Owned),
    }
}

fn is_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn fraction_digits(text: &str) -> u32 {
    text.split_once('.').map_or(0, |(_, fraction)| fraction.len() as u32)
}

/// Digits, with a sign and a point where they are needed.
fn number(value: Value<'_>, kind: Kind) -> Option<Cow<'_, str>> {
    Some(match value {
        Value::Boolean(value) => Cow::Borrowed(if value { "1" } else { "0" }),
        Value::Integer(number) => number.to_string().into(),
        Value::Float(float) if !float.is_finite() => return None,
        Value::Float(float) if kind == Kind::Float32 => (float as f32).to_string().into(),
        Value::Float(float) => float.to_string().into(),
        Value::Text(text) => {
            let text = std::str::from_utf8(text).ok()?;
            let digits = text.strip_prefix('-').unwrap_or(text);
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
            // In text, such as a postal code, the first zeros count.
            let padded = kind != Kind::Decimal && whole.len() > 1 && whole.starts_with('0');
            (is_digits(whole) && is_digits(fraction) && !padded).then(|| trim_fraction(text))?.into()
        }
        _ => return None,
    })
}

fn float(value: Value, kind: Kind, column: &ColumnType) -> Option<f64> {
    let single = column.base == Base::Float;
    let float = match value {
        Value::Float(float) => float,
        _ => {
            let digits = number(value, kind)?;
            let float = if single { digits.parse::<f32>().ok()?.into() } else { digits.parse().ok()? };
            (number(Value::Float(float), if single { Kind::Float32 } else { Kind::Float64 })? == digits)
                .then_some(float)?
        }
    };
    let rounded = match column.numbers[..] {
        [_, scale] => format!("{float:.*}", scale as usize).parse().ok()?,
        _ => float,
    };
    (float.is_finite() && float == if single { (rounded as f32).into() } else { rounded }).then_some(float)
}

/// Tells whether the text has a digit for each 0 of the pattern, and its other characters as they are.
fn is_like(text: &str, pattern: &str) -> bool {
    text.len() == pattern.len()
        && text.bytes().zip(pattern.bytes()).all(|(is, due)| if due == b'0' { is.is_ascii_digit() } else { is == due })
}

/// Cuts off a time's fraction, if the column keeps all of that.
fn whole_seconds<'a>(text: &'a str, column: &ColumnType) -> Option<&'a str> {
    let Some((whole, fraction)) = text.split_once('.') else { return Some(text) };
    (is_digits(fraction) && fraction.len() as u32 <= column.number(0)).then_some(whole)
}

fn moment<'a>(text: &'a str, column: &ColumnType) -> Option<&'a str> {
    // This is how SQLite spells UTC.
    let text = text.strip_suffix("+00:00").filter(|_| column.base == Base::Timestamp).unwrap_or(text);
    let text = trim_fraction(text.strip_suffix("+00").unwrap_or(text));
    let text = text.strip_suffix(" 00:00:00").unwrap_or(text);
    let has_time = || whole_seconds(text, column).is_some_and(|whole| is_like(whole, "0000-00-00 00:00:00"));
    (is_like(text, "0000-00-00") || column.base != Base::Date && has_time()).then_some(text)
}

fn duration<'a>(text: &'a str, column: &ColumnType) -> Option<&'a str> {
    let text = trim_fraction(text);
    let whole = whole_seconds(text.strip_prefix('-').unwrap_or(text), column)?;
    (is_like(whole, "00:00:00") || is_like(whole, "000:00:00")).then_some(text)
}

fn characters<'a>(text: &'a str, kind: Kind, column: &ColumnType) -> Option<&'a str> {
    let fits =
        |text: &str| text.len() <= column.number(0) as usize || text.chars().count() <= column.number(0) as usize;
    let place = |label: &str| column.labels.iter().position(|it| it == label);
    // The catalog has a question mark for any character that takes four bytes.
    let is_unknown = || column.labels.iter().any(|it| it.contains('?')) && text.chars().any(|it| it.len_utf8() > 3);
    let text = if column.base == Base::Char && kind == Kind::Char { text.trim_end_matches(' ') } else { text };
    let exact = match column.base {
        Base::Char => fits(text) && !text.ends_with(' '),
        Base::VarChar => fits(text),
        Base::Text(bytes) => column.charset() != Some("utf8mb4") || (text.len() as u64) < 1 << (8 * bytes),
        Base::Enum => place(text).is_some() || is_unknown(),
        Base::Set => {
            let places: Option<Vec<_>> = text.split(',').map(place).collect();
            text.is_empty() || places.is_some_and(|places| places.is_sorted_by(|a, b| a < b)) || is_unknown()
        }
        _ => true,
    };
    exact.then_some(text)
}

#[test]
fn what_a_column_would_alter_is_refused() {
    let cases = [
        ("decimal(6,2)", Kind::Decimal, "-1.500", Some("-1.5")),
        ("decimal(6,2)", Kind::Decimal, "1.505", None),
        ("decimal(6,2)", Kind::Decimal, "NaN", None),
        ("int", Kind::Text, "007", None),
        ("int", Kind::Text, "1 OR 1", None),
        ("float", Kind::Float64, "0.5", Some("5e-1")),
        ("float", Kind::Float64, "0.1", None),
        ("double", Kind::Int64, "9007199254740993", None),
        ("double(8,2)", Kind::Float64, "0.125", None),
        ("year", Kind::Int16, "24", None),
        ("datetime(3)", Kind::Instant, "2026-01-02 03:04:50.120000+00", Some("'2026-01-02 03:04:50.12'")),
        ("datetime", Kind::Timestamp, "2026-01-02 03:04:05.5", None),
        ("datetime", Kind::Timestamp, "0044-03-15 00:00:00 BC", None),
        ("date", Kind::Timestamp, "2026-01-02 03:04:05", None),
        ("time(1)", Kind::Duration, "-838:59:58.5", Some("'-838:59:58.5'")),
        ("varchar(2)", Kind::Text, "é\\", Some(r"'é\\'")),
        ("varchar(2)", Kind::Text, "ab ", None),
        ("char(4)", Kind::Text, "ab ", None),
        ("char(4)", Kind::Char, "ab  ", Some("'ab'")),
        ("binary(2)", Kind::Bytes, "\\x01", None),
        ("enum('a','b')", Kind::Text, "A", None),
        ("set('a','b')", Kind::Text, "b,a", None),
        ("json", Kind::Json, r#"{"a": [1, 1.5]}"#, Some(r#"CAST('{"a": [1, 1.5]}' AS JSON)"#)),
        ("json", Kind::Json, r#"{"'": [19.90, null]}"#, Some("CAST(JSON_OBJECT('''',JSON_ARRAY(19.90,null)) AS JSON)")),
    ];
    for (column, kind, text, expected) in cases {
        let (mut encoded, mut sql) = (Vec::new(), String::new());
        assert!(Value::put_parsed(kind, text.as_bytes(), &mut encoded));
        let (value, _) = txtrail_schemas::cells(&encoded).next().unwrap();
        let outcome = put(&mut sql, value, kind, &ColumnType::parse(column).unwrap());
        assert_eq!(outcome.map(|()| &*sql), expected, "{text} into {column}");
    }
}
