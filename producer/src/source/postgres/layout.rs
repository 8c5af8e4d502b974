//! Turns a table's rows, as the stream sends them, into rows of its definition.

use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Definition, Kind, Value};

use super::pgoutput::{Datum, Old, Relation, Tuple};
use super::tracked::Tracked;

struct Field {
    /// None for a column that is left out.
    kind: Option<Kind>,
    in_key: bool,
    /// An update that logs no old row has not changed it.
    in_identity: bool,
}

pub struct Layout {
    fields: Vec<Field>,
    pub width: usize,
    keyless: bool,
    /// The place, column number and known labels of each enum column.
    enums: Vec<(usize, i32, Vec<String>)>,
    name: String,
}

/// What a change's rows lack.
#[derive(Default)]
pub struct Gaps {
    /// The old row does not say which row it is.
    pub unidentified: bool,
    /// The key changed, and the new row lacks values.
    pub moved_partial: bool,
}

impl Layout {
    pub fn new(tracked: &Tracked, definition: &Definition, relation: &Relation) -> Self {
        let (mut fields, mut enums) = (Vec::new(), Vec::new());
        for (place, (attribute, sent)) in tracked.facts.sent(tracked.with_generated).zip(&relation.columns).enumerate()
        {
            let column = definition.column(attribute.number.into());
            let in_key = definition.has_usable_key() && definition.key_columns().any(|key| Some(key) == column);
            // A partition that is not FULL like its root has the primary key as its identity.
            let in_identity =
                if relation.full_identity { in_key && tracked.facts.has_plain_primary_key() } else { sent.in_identity };
            fields.push(Field { kind: column.map(|column| column.data_type.kind), in_key, in_identity });
            enums.extend(
                column.and_then(|column| Some((place, column.id, column.data_type.enumeration.clone()?.labels))),
            );
        }
        let (width, name) = (definition.columns.len(), definition.table_name().to_string());
        Self { fields, width, keyless: !definition.has_usable_key(), enums, name }
    }

    /// An enum's label in the row that the definition lacks, with its column's number.
    pub fn unknown_label(&self, tuple: Tuple) -> Option<(i32, String)> {
        self.enums.iter().find_map(|(place, number, labels)| {
            let Datum::Text(text) = tuple.datums().nth(*place)? else { return None };
            let text = String::from_utf8_lossy(text);
            let items =
                if self.fields[*place].kind == Some(Kind::Array) { array_items(&text) } else { vec![text.into()] };
            items.into_iter().find(|item| !labels.contains(item)).map(|label| (*number, label))
        })
    }

    /// Encodes a change's rows into `out`, old and new. `trusts_nulls` is false where a "whole" old row may be only a key.
    pub fn encode(
        &self,
        old: Option<Old>,
        new: Option<Tuple>,
        is_insert: bool,
        trusts_nulls: bool,
        out: &mut [Vec<u8>; 2],
    ) -> Result<Gaps> {
        if old.iter().map(|old| old.tuple).chain(new).any(|tuple| tuple.width != self.fields.len()) {
            return Err(Error::stop(format!(
                "the source sent a row of {} that does not fit its definition",
                self.name
            )));
        }
        let only_key = |old: &Old| {
            old.tuple.datums().zip(&self.fields).all(|(datum, field)| field.in_identity || datum == Datum::Null)
        };
        let whole = old.is_some_and(|old| old.whole && (trusts_nulls || !only_key(&old)));
        let (mut olds, mut news) = (old.map(|old| old.tuple.datums()), new.map(Tuple::datums));
        let (mut gaps, mut moved, mut partial) = (Gaps::default(), false, false);
        let [old_out, new_out] = out;
        for field in &self.fields {
            let (before, after) = (olds.as_mut().and_then(Iterator::next), news.as_mut().and_then(Iterator::next));
            let Some(kind) = field.kind else { continue };
            let before = match before {
                _ if is_insert => None,
                Some(datum) if whole || field.in_identity => Some(datum),
                None if field.in_identity => after,
                _ => Some(Datum::Unchanged),
            };
            let start = old_out.len();
            if let Some(before) = before {
                gaps.unidentified |= (field.in_key || self.keyless) && before == Datum::Unchanged;
                self.put(kind, before, old_out)?;
            }
            match after {
                Some(after) if before.is_some() && (after == Datum::Unchanged || Some(after) == before) => {
                    partial |= before == Some(Datum::Unchanged);
                    new_out.extend_from_slice(&old_out[start..]);
                }
                Some(after) => {
                    moved |= field.in_key;
                    self.put(kind, after, new_out)?;
                }
                None => {}
            }
        }
        gaps.moved_partial = moved && partial;
        Ok(gaps)
    }

    #[inline]
    fn put(&self, kind: Kind, datum: Datum, out: &mut Vec<u8>) -> Result<()> {
        match datum {
            Datum::Null => Value::Null.put(out),
            Datum::Unchanged => Value::Unchanged.put(out),
            Datum::Text(text) if Value::put_parsed(kind, text, out) => {}
            Datum::Text(_) => {
                return Err(Error::stop(format!("the source sent a value of {} that is no {kind:?}", self.name)));
            }
        }
        Ok(())
    }
}

/// The items of an array's text that are not null, whatever its dimensions.
pub fn array_items(text: &str) -> Vec<String> {
    let (mut items, mut item, mut quoted, mut was_quoted) = (Vec::new(), String::new(), false, false);
    let mut characters = text.chars().skip_while(|&character| character != '{');
    while let Some(character) = characters.next() {
        match character {
            '\\' => item.extend(characters.next()),
            '"' => (quoted, was_quoted) = (!quoted, true),
            '{' | '}' | ',' if !quoted => {
                let item = std::mem::take(&mut item);
                items.extend((std::mem::take(&mut was_quoted) || !item.is_empty() && item != "NULL").then_some(item));
            }
            other => item.push(other),
        }
    }
    items
}

#[test]
fn array_items_are_unquoted() {
    assert_eq!(array_items(r#"[0:1][1:2]={{a,NULL},{"NULL","x,\"}"},{"",b}}"#), ["a", "NULL", "x,\"}", "", "b"]);
}
