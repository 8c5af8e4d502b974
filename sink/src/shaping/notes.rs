//! What the shaper tells a destination about a table, and what a destination may store of the producer's notes.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use txtrail_log::state::{LOAD_KEY, Load, TABLE_KEY};
use txtrail_runtime::link::ProducerState;
use txtrail_schemas::{Definition, Note, TableId};

use crate::plan::{Catalog, Provenance, TableRecord};

const EVENT_KEY: &str = "sink/rule_event";

/// It takes its place among a message's items as a note, which is never stored.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum RuleEvent {
    /// The table's last definition was shaped from this, or else is the log's own.
    Defined { table: TableId, provenance: Option<Box<Provenance>> },
    /// Its rules have changed. Nothing that was set aside under the earlier ones may be written, and its replica stands
    /// still until a load.
    Changed { table: TableId },
    /// Its replica has missed a change for this reason, and stands still until a load.
    Missed { table: TableId, why: String },
    /// The sink stops, since the next transaction drops these columns and a rule names one.
    Leaving { table: TableId, columns: Vec<i32> },
}

impl RuleEvent {
    pub(crate) fn table(&self) -> TableId {
        let (Self::Defined { table, .. }
        | Self::Changed { table }
        | Self::Missed { table, .. }
        | Self::Leaving { table, .. }) = self;
        *table
    }

    pub(super) fn note(&self) -> Note {
        Note { key: EVENT_KEY.into(), value: Some(serde_json::to_string(self).expect("plain data")) }
    }

    pub(crate) fn of(note: &Note) -> Option<Self> {
        serde_json::from_str(note.value.as_ref().filter(|_| note.key == EVENT_KEY)?).ok()
    }
}

/// Returns what a destination may store of a note's value.
///
/// A definition goes without its fills, in every sink, so that their states stay comparable. The producer never needs
/// them again. A load's note has keys of its table: only a sink that is taking that load gets it, to go on without
/// Kafka. If the rules may hide those keys, it goes without its progress, and a new session begins that load again.
pub(crate) fn storable<'a>(catalog: &Catalog, key: &str, value: &'a str) -> Option<Cow<'a, str>> {
    if let Some(id) = key.strip_prefix(LOAD_KEY) {
        let record = id.parse().ok().and_then(|id| catalog.find(id)).filter(|record| record.awaits_load())?;
        return Some(if hides_keys(record) { without_keys(value)?.into() } else { value.into() });
    }
    if key.starts_with(TABLE_KEY)
        && value.contains(r#""fill":""#)
        && let Ok(mut definition) = serde_json::from_str::<Definition>(value)
    {
        definition.columns.iter_mut().for_each(|column| column.fill = None);
        return serde_json::to_string(&definition).ok().map(Into::into);
    }
    Some(value.into())
}

/// Makes the notes that take from the stored `state` what it may not have, and applies them to it.
pub(crate) fn unstorable(catalog: &Catalog, state: &mut ProducerState) -> Vec<Note> {
    let mut notes = Vec::new();
    state.retain(|key, value| {
        let stored = storable(catalog, key, value);
        if stored.as_deref() == Some(value) {
            return true;
        }
        let note = notes.push_mut(Note { key: key.clone(), value: stored.map(Cow::into_owned) });
        note.value.as_ref().inspect(|stored| value.clone_from(stored)).is_some()
    });
    notes
}

fn hides_keys(record: &TableRecord) -> bool {
    record
        .provenance
        .as_ref()
        .is_some_and(|it| it.filter.is_some() || it.raw.key_columns().any(|column| it.masks.contains_key(&column.id)))
}

fn without_keys(value: &str) -> Option<String> {
    let load: Load = serde_json::from_str(value).ok()?;
    let load = if load.reread.is_empty() && (load.read || load.after.is_none()) {
        Load { after: None, ..load }
    } else {
        Load { for_all: load.for_all, first: load.first, ..Load::default() }
    };
    serde_json::to_string(&load).ok()
}
