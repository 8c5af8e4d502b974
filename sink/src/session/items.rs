//! Tells the items that a batch can take as they are from those that are events.

use std::collections::BTreeMap;

use txtrail_log::annotations::{CATALOG_NOT_NULL_KEY, FILTERED, MASKS_KEY};
use txtrail_log::state::overlap_of;
use txtrail_log::{Item, LeftOut};
use txtrail_runtime::erasure::Erasure;
use txtrail_runtime::lineage;
use txtrail_schemas::{Change, ChangeKind, Gap, Note, Operation};

use crate::destination::TableEvent;
use crate::plan::Withheld;
use crate::shaping::RuleEvent;

pub(super) fn change_of(item: &Item) -> Option<&Change> {
    if let Operation::Change(change) = &item.operation { Some(change) } else { None }
}

pub(super) fn row_bytes(change: &Change) -> usize {
    change.old.encoded().len() + change.new.encoded().len()
}

pub(super) fn is_plain(item: &Item) -> bool {
    match &item.operation {
        Operation::Change(change) => change.kind != ChangeKind::Truncate,
        Operation::Note(note) => is_only_stored(note),
        _ => false,
    }
}

fn not_null_event(Note { key, value }: &Note) -> Option<TableEvent> {
    let table = key.strip_prefix(CATALOG_NOT_NULL_KEY)?.parse().ok()?;
    Some(TableEvent::NotNull { table, columns: serde_json::from_str(value.as_ref()?).ok()? })
}

fn source_rules_event(Note { key, value }: &Note) -> Option<TableEvent> {
    let table = key.strip_prefix(MASKS_KEY)?.parse().ok()?;
    let rules: BTreeMap<String, String> = serde_json::from_str(value.as_deref().unwrap_or("{}")).ok()?;
    let masked = rules.keys().filter_map(|id| id.parse().ok()).collect();
    Some(TableEvent::SourceRules { table, withheld: Withheld { masked, is_filtered: rules.contains_key(FILTERED) } })
}

/// Returns the event of a note that is also stored.
pub(super) fn stored_event(note: &Note) -> Option<TableEvent> {
    not_null_event(note)
        .or_else(|| source_rules_event(note))
        .or_else(|| LeftOut::of(note).map(TableEvent::LeftOut))
        .or_else(|| overlap_of(note).map(TableEvent::Overlap))
}

/// Returns the event of a note that is not stored.
pub(super) fn passing_event(note: &Note) -> Option<TableEvent> {
    Gap::of(note)
        .map(TableEvent::Gap)
        .or_else(|| RuleEvent::of(note).map(TableEvent::Rules))
        .or_else(|| Some(TableEvent::Erase(Erasure::of_note(&note.key, note.value.as_ref()?)?.into())))
}

pub(super) fn is_only_stored(note: &Note) -> bool {
    stored_event(note).is_none()
        && passing_event(note).is_none()
        && !(lineage::is_key(&note.key) && note.value.is_some())
}
