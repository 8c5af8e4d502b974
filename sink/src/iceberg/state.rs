//! What a sink stores with its checkpoint, and how its records lead to the fields of its tables.
//!
//! The first word of an entry's key says what it is. Notes that other processes leave are no entries, but properties of
//! the state table, which the crate for Iceberg calls requests.

use std::collections::BTreeMap;

use iceberg::spec::{NestedFieldRef, Schema};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use txtrail_iceberg::State;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, ReloadRequest, Result};
use txtrail_schemas::{Head, TableId};

use crate::destination::{Checkpoint, Stored};
use crate::plan::{TableRecord, TargetTable};
use crate::stop;

/// The format of the checkpoint and of all entries.
const VERSION: u32 = 1;
/// A table's id follows, and the value is its record.
pub(super) const RECORD_KEY: &str = "record/";
/// The key of one of the producer's or the sink's notes follows.
pub(super) const NOTE_KEY: &str = "note/";
/// The name of a source's table follows, and the value says why that was last suspended.
pub(super) const REASON_KEY: &str = "reason/";
/// An Iceberg table's UUID follows, and the value is the highest field id that its files may have.
pub(super) const FIELD_KEY: &str = "field/";

#[derive(Serialize, Deserialize)]
struct StoredCheckpoint {
    version: u32,
    head: Head,
    offset: Option<i64>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

/// Reads a state, and puts the requests among its notes.
pub(super) fn read(state: &State, requests: BTreeMap<String, String>) -> Result<(Stored, ProducerState)> {
    let checkpoint = checkpoint(state)?;
    let records = under(state, RECORD_KEY).map(|(_, text)| parse(text)).collect::<Result<_>>()?;
    let notes = under(state, NOTE_KEY).map(|(key, value)| (key.into(), value.into()));
    Ok((Stored { checkpoint, records }, notes.chain(requests).collect()))
}

pub(super) fn checkpoint(state: &State) -> Result<Checkpoint> {
    if state.checkpoint.is_empty() {
        return Ok(Checkpoint::default());
    } else if parse::<Versioned>(&state.checkpoint)?.version != VERSION {
        return Err(Error::stop("the sink's state in the lake has a newer format").help("upgrade txtrail"));
    }
    parse(&state.checkpoint).map(|StoredCheckpoint { head, offset, .. }| Checkpoint { head, offset })
}

/// Moves a state's checkpoint on. Its rank rises even where sequence numbers begin again.
pub(super) fn advance(state: &mut State, from: &Checkpoint, to: &Checkpoint) {
    let is_new_count = to.head.stream != from.head.stream || to.head.sequence < from.head.sequence;
    state.rank = (state.rank.0 + i64::from(is_new_count), to.head.sequence);
    let stored = StoredCheckpoint { version: VERSION, head: to.head.clone(), offset: to.offset };
    state.checkpoint = serde_json::to_string(&stored).expect("plain data");
}

/// Says why each table was last suspended, by its name in the source.
pub(super) fn reasons(state: &State) -> BTreeMap<String, String> {
    under(state, REASON_KEY).map(|(table, why)| (table.into(), why.into())).collect()
}

/// Tells whether a note is kept as a request, since it is written apart from the checkpoint.
pub(super) fn is_request(key: &str) -> bool {
    key.starts_with(ReloadRequest::KEY_PREFIX) || [stop::STOP_KEY, stop::OUTAGE_KEY].contains(&key)
}

pub(super) fn record_entry(table: TableId, record: Option<&TableRecord>) -> (String, Option<String>) {
    (format!("{RECORD_KEY}{table}"), record.map(|it| serde_json::to_string(it).expect("plain data")))
}

fn under<'a>(state: &'a State, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str)> {
    state.entries.iter().filter_map(move |(key, value)| Some((key.strip_prefix(prefix)?, &**value)))
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| Error::stop(format!("the sink's state in the lake is damaged: {error}")))
}

/// One of a record's tables (its `replica`, `shadow`, `ct` or `acd`), with the schema that it has in the lake.
///
/// A shadow is the replica's load branch. Its fields and the replica's are in the order of `table.columns`. A history
/// table also has its headers, and the columns that the source has dropped.
#[derive(Clone, Copy)]
pub(super) struct Placement<'a> {
    pub table: &'a TargetTable,
    pub schema: &'a Schema,
}

impl<'a> Placement<'a> {
    /// Returns the field of the source's column with this id.
    pub(super) fn field(&self, column: i32) -> Option<&'a NestedFieldRef> {
        self.schema.as_struct().field_by_name(&self.table.column(column)?.name)
    }

    /// Returns the ids of the fields that find a replica's row, and whether no two rows share them.
    pub(super) fn identity(&self) -> (Vec<i32>, bool) {
        let key = self.table.key.as_ref().filter(|key| key.is_usable());
        match key.and_then(|key| key.column_ids.iter().map(|id| Some(self.field(*id)?.id)).collect()) {
            Some(ids) => (ids, true),
            None => (self.schema.as_struct().fields().iter().map(|field| field.id).collect(), false),
        }
    }
}
