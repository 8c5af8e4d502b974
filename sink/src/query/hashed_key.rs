//! Finds the forms in which a change table may have a key that a mask hashes.

use txtrail_runtime::shaping::MaskKey;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, Kind, Value};

use super::events::EventKind;
use super::snapshot::Snapshot;
use super::table::Table;
use super::typed_key::typed_value;

const HASH_CHARACTERS: usize = 64;

/// What the words of a key are taken for.
#[derive(Clone, Copy, PartialEq)]
enum Reading {
    Real,
    /// Those that look like a hash are the source's, which the sink may hash again.
    AsPublished,
    /// Those that look like a hash are the sink's.
    AsStored,
    /// The row is from before the mask.
    Unmasked,
}

/// Lists what a typed key may be stored as, the likeliest first. Each has a text for each of the pairs.
pub(super) fn stored_forms(snapshot: &Snapshot, table: &Table, pairs: &[(&Column, &str)]) -> Result<Vec<Vec<String>>> {
    // The target is sent a real key only if it may have had that.
    let may_be_unmasked = table.events.iter().any(|it| matches!(it.kind, EventKind::Schema | EventKind::Gap));
    let readings = [Reading::Real, Reading::AsPublished, Reading::AsStored];
    let (mut forms, mut mistake) = (Vec::new(), None);
    for reading in readings.into_iter().chain(may_be_unmasked.then_some(Reading::Unmasked)) {
        match pairs.iter().map(|&pair| stored(snapshot, table, pair, reading)).collect::<Result<Vec<_>>>() {
            Ok(form) if forms.contains(&form) || reading == Reading::Unmasked && forms.is_empty() => {}
            Ok(form) => forms.push(form),
            Err(error) => mistake = Some(error),
        }
    }
    mistake.filter(|_| forms.is_empty()).map_or(Ok(forms), Err)
}

fn stored(snapshot: &Snapshot, table: &Table, (column, typed): (&Column, &str), reading: Reading) -> Result<String> {
    let is_hash = typed.len() == HASH_CHARACTERS && typed.bytes().all(|it| matches!(it, b'0'..=b'9' | b'a'..=b'f'));
    let (record, mut text) = (&table.record, typed.to_string());
    if reading == Reading::Unmasked || reading == Reading::AsStored && is_hash {
        return Ok(text);
    }
    let hash = |key: Result<Option<MaskKey>>, section: &str, value: Value, kind: Kind| {
        let missing = || Error::config(format!("{} is hashed, and {section} has no mask_key", column.name));
        let key = key?.ok_or_else(|| missing().help("set it, or give the hash"))?;
        Ok::<_, Error>(String::from_utf8_lossy(&key.hash(value, kind)).into_owned())
    };
    let provenance = record.provenance();
    let published = provenance.raw.column(column.id).unwrap_or(column);
    // The producer says which columns it masks. A key can have no other mask, and no other gives this size.
    let fits_hash = published.data_type.size == Some(HASH_CHARACTERS as i32)
        || provenance.raw.key_columns().any(|it| it.id == column.id);
    let by_source = fits_hash && record.source_rules.present().is_some_and(|it| it.masked.contains(&column.id));
    if by_source && !(reading == Reading::AsPublished && is_hash) {
        text = hash(snapshot.source_key(), "[source]", Value::text(&text), Kind::Text)?;
    }
    if provenance.masks.get(&column.id).is_some_and(|mask| mask.starts_with("hash")) {
        let row = typed_value(published, &text)?;
        let value = row.values().next().unwrap_or(Value::Null);
        text = hash(snapshot.settings().mask_key(), "the sink", value, published.data_type.kind)?;
    }
    Ok(text)
}
