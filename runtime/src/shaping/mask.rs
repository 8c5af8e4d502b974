//! What a mask makes of a value, and of its column's type.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use txtrail_schemas::{DataType, Kind, Value};

use super::comparable::unpadded;
use super::key::{HASH_CHARACTERS, MaskKey};
use crate::config::from_text;
use crate::db::mysql::{self, Base, ColumnType};
use crate::db::sqlite;

const SHOWN_CHARACTERS: usize = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum Mask {
    Hash,
    Last4,
    Redact,
    Year,
    Null,
}

impl<'de> Deserialize<'de> for Mask {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let all = [Self::Hash, Self::Last4, Self::Redact, Self::Year, Self::Null];
        from_text(deserializer, |text| {
            let unknown = || format!("unknown value `{text}`, expected `{}`", all.map(Self::word).join("`, `"));
            all.into_iter().find(|mask| mask.word().eq_ignore_ascii_case(text)).ok_or_else(unknown)
        })
    }
}

impl Serialize for Mask {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.word())
    }
}

impl Mask {
    pub fn word(self) -> &'static str {
        match self {
            Self::Hash => "hash",
            Self::Last4 => "last4",
            Self::Redact => "redact",
            Self::Year => "year",
            Self::Null => "null",
        }
    }

    /// Tells whether it may make NULL of a value of this kind.
    pub fn may_give_null(self, kind: Kind) -> bool {
        self == Self::Null || self == Self::Year && matches!(kind, Kind::Text | Kind::Any)
    }

    /// Returns the type that holds its results, in the source engine's words. None if it cannot mask that type.
    pub(super) fn data_type(self, raw: &DataType, engine: &str) -> Option<DataType> {
        let size = match self {
            Self::Hash => Some(HASH_CHARACTERS as u32),
            Self::Last4 | Self::Redact => None,
            Self::Year if raw.kind == Kind::Text && engine != sqlite::ENGINE => None,
            Self::Year => {
                let has_year =
                    matches!(raw.kind, Kind::Date | Kind::Timestamp | Kind::Instant | Kind::Text | Kind::Any);
                return has_year.then(|| raw.clone());
            }
            // An enum's labels may tell as much as its values.
            Self::Null if raw.enumeration.is_some() => None,
            Self::Null => return Some(raw.clone()),
        };
        let text = |native: String, size| DataType { native, size, ..DataType::default() };
        Some(match (engine, size) {
            (sqlite::ENGINE, _) => text("TEXT".into(), None),
            (mysql::ENGINE, _) => {
                let base = if size.is_some() { Base::VarChar } else { Base::Text(4) };
                let collation = Some("utf8mb4_bin".into());
                ColumnType { collation, ..ColumnType::new(base, size.as_slice()) }.data_type()
            }
            (_, Some(size)) => text(format!("character varying({size})"), Some(size as i32)),
            (_, None) => text("text".into(), None),
        })
    }

    /// Appends the masked value. NULL and a value that was not sent stay what they are.
    pub(super) fn put(self, value: Value, kind: Kind, key: Option<&MaskKey>, out: &mut Vec<u8>) {
        match (self, key) {
            _ if matches!(value, Value::Null | Value::Unchanged) => value.put(out),
            (Self::Hash, Some(key)) => Value::Text(&key.hash(value, kind)).put(out),
            (Self::Hash, None) | (Self::Null, _) => Value::Null.put(out),
            (Self::Redact, _) => Value::text("***").put(out),
            (Self::Last4, _) => put_last4(value, kind, out),
            (Self::Year, _) => new_year(value, kind).as_deref().map_or(Value::Null, Value::text).put(out),
        }
    }
}

fn put_last4(value: Value, kind: Kind, out: &mut Vec<u8>) {
    let mut printed = Vec::new();
    let text = match value {
        Value::Text(text) if kind == Kind::Char => unpadded(text),
        Value::Text(text) => text,
        _ => {
            value.print(kind, &mut printed);
            &printed
        }
    };
    let starts = || (0..text.len()).filter(|&at| text[at] & 0xc0 != 0x80);
    let stars = starts().count().saturating_sub(SHOWN_CHARACTERS);
    let bytes = stars + text.len() - starts().nth_back(SHOWN_CHARACTERS - 1).unwrap_or(0);
    // A star takes no more than the character that it stands for, so the text's end has the right length.
    Value::Text(&text[text.len() - bytes..]).put(out);
    let start = out.len() - bytes;
    out[start..start + stars].fill(b'*');
}

/// Returns 1 January of a value's year. None for a value that does not begin as an ISO date does.
fn new_year(value: Value, kind: Kind) -> Option<String> {
    let Value::Text(text) = value else { return None };
    let text = str::from_utf8(text).ok()?;
    if matches!(text, "infinity" | "-infinity") {
        return Some(text.into());
    }
    let is_typed = matches!(kind, Kind::Date | Kind::Timestamp | Kind::Instant);
    let (year, _) = text.split_once('-')?;
    if !year.bytes().all(|byte| byte.is_ascii_digit()) || !is_typed && year.len() != 4 {
        return None;
    }
    // MySQL's zero date has no year, and 1 January of the year 0 is no date.
    let day = if year == "0000" { "00-00" } else { "01-01" };
    let time = match kind {
        Kind::Timestamp => " 00:00:00",
        Kind::Instant if text.contains('+') => " 00:00:00+00",
        Kind::Instant => " 00:00:00",
        _ => "",
    };
    Some(format!("{year}-{day}{time}{}", if is_typed && text.ends_with(" BC") { " BC" } else { "" }))
}
