//! What a target says of its sink, as of one moment.

use std::collections::BTreeMap;

use serde::Serialize;
use txtrail_runtime::Error;
use txtrail_runtime::config::{OutputKind, SinkConfig};
use txtrail_runtime::link::ProducerState;
use txtrail_schemas::{Head, TableId, TableName};

use crate::destination::{Checkpoint, Stored};
use crate::plan::versions::VersionsState;
use crate::plan::{ReplicaState, TableRecord};
use crate::stop;

#[derive(Default)]
pub struct TargetStatus {
    /// The checkpoint. Its sequence number is 0 before the first message.
    pub head: Head,
    pub offset: Option<i64>,
    /// The tables that the sink takes.
    pub tables: BTreeMap<TableId, TableStatus>,
    pub parked_changes: u64,
    /// The producer's, if there is no Kafka.
    pub state: ProducerState,
    pub stop: Option<Error>,
}

pub struct TableStatus {
    pub name: TableName,
    pub state: TableState,
    pub parked_changes: u64,
    /// Why it is suspended.
    pub reason: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TableState {
    /// Its load has not begun here.
    Waiting,
    Loading,
    /// Its rows are here, and wait for those of the tables that foreign keys link it to.
    Loaded,
    Live,
    Suspended,
    /// Dropped, or no longer captured.
    Retired,
}

impl TargetStatus {
    /// Puts the status together. `parked` counts each table's parked changes, and under None the calls. `reasons` are
    /// why each table was last suspended, by its name.
    pub(crate) fn new(
        settings: &SinkConfig,
        Stored { checkpoint, records }: Stored,
        state: ProducerState,
        parked: &BTreeMap<Option<TableId>, u64>,
        reasons: &BTreeMap<String, String>,
    ) -> Self {
        let table = |record: &TableRecord| {
            let (id, name) = (record.definition.id, record.definition.table_name());
            let (state, reason) = match record.renamed_out(settings, records.iter()) {
                Some(out) => (if out.is_named { TableState::Suspended } else { TableState::Retired }, Some(out.why)),
                None if !settings.takes(&name) => return None,
                None => {
                    let state = state_of(record, settings);
                    (state, reasons.get(&name.to_string()).filter(|_| state == TableState::Suspended).cloned())
                }
            };
            Some((id, TableStatus { name, state, parked_changes: parked.get(&Some(id)).copied().unwrap_or(0), reason }))
        };
        let tables = records.iter().filter_map(table).collect();
        let (stop, Checkpoint { head, offset }) = (stop::at(&checkpoint, &state), checkpoint);
        Self { head, offset, tables, parked_changes: parked.values().sum(), state, stop }
    }
}

fn state_of(record: &TableRecord, settings: &SinkConfig) -> TableState {
    let versions = settings.writes(OutputKind::Versions).then_some(record.versioning.state);
    match record.state {
        ReplicaState::Retired => TableState::Retired,
        _ if record.history_refusal.is_some() => TableState::Suspended,
        _ if versions == Some(VersionsState::Suspended) => TableState::Suspended,
        ReplicaState::Planned if versions.is_some() => TableState::Waiting,
        ReplicaState::Loading if versions.is_some() => TableState::Loading,
        _ if versions == Some(VersionsState::Waiting) => TableState::Waiting,
        // The stored state is the replica's, and history is written in each.
        _ if !settings.writes(OutputKind::Replica) => TableState::Live,
        ReplicaState::Live => TableState::Live,
        ReplicaState::Planned => TableState::Waiting,
        ReplicaState::Loading => TableState::Loading,
        ReplicaState::Loaded => TableState::Loaded,
        ReplicaState::Suspended if record.unwanted => TableState::Waiting,
        ReplicaState::Suspended => TableState::Suspended,
    }
}
