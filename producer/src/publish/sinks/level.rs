//! Compares sinks' checkpoints, and works out the transactions that make them level. It does no I/O.
//!
//! Two sinks that have had the same source transactions have the same rows in a table if they have the same definition
//! of it, and the same id for its last load: whatever else changes a table's rows queues a load, under a new id. Any
//! other table is loaded again for the sink that moves. Each sink keeps the progress of its own open loads, and a load
//! that they share goes on from where the slowest is.

use std::cmp::{Ordering, Reverse};
use std::collections::BTreeMap;

use bytes::Bytes;
use txtrail_log::annotations::GENERATED_KEY;
use txtrail_log::heritage::HERITAGE_KEY;
use txtrail_log::state::{LAST_GAP_KEY, LOAD_ID_KEY, LOAD_KEY, LastGap, Load, OVERLAP_KEY, TABLE_KEY};
use txtrail_runtime::erasure::Erasure;
use txtrail_runtime::link::{ProducerState, Recovered};
use txtrail_runtime::{Error, ReloadRequest};
use txtrail_schemas::{Audience, Define, Gap, Head, Header, Mark, Note, Operation, Step, TableId};

use crate::source::factory::compare_bookmarks;

/// Begins the keys of the notes that a sink writes for itself.
const SINK_KEY: &str = "sink/";
pub(super) const OTHER_STREAM: &str = "the other sinks have gone on in another stream, or from another server";

/// Where one sink of a pipeline without Kafka stands.
#[derive(Clone, Copy)]
pub struct Checkpoint<'a> {
    pub(super) head: &'a Head,
    pub(super) state: &'a ProducerState,
}

impl<'a> Checkpoint<'a> {
    /// Takes a target's checkpoint, and the notes that it has stored with that.
    pub fn new(head: &'a Head, state: &'a ProducerState) -> Self {
        Self { head, state }
    }

    /// Returns the place of the checkpoint that the others must catch up with, unless all are new.
    pub fn furthest(all: &[Self]) -> Option<usize> {
        furthest(all.iter().copied())
    }

    /// Returns where a log can go on for all of these sinks, if they are level.
    pub fn joint(all: &[Self]) -> Option<Recovered> {
        let first = all.first().filter(|first| !first.is_new())?;
        let (mut state, loads) = (shared_state(first.state), joint_loads(all.iter().map(|own| own.state)));
        if !all.iter().all(|&own| own.is_aligned(first.head, &state) && rewind(own, &loads).is_none()) {
            return None;
        }
        let requests = all.iter().flat_map(|own| own.state).filter(|(key, _)| ReloadRequest::is_key(key));
        state.extend(requests.map(|(key, value)| (key.clone(), value.clone())).chain(loads));
        Some(Recovered { head: Some(first.head.clone()), state, lost: None })
    }

    /// Tells whether the sink lacks source transactions that the one at `head` has. Gives None if no replay can
    /// take it there.
    pub fn is_behind(&self, head: &Head) -> Option<bool> {
        if self.is_new() { Some(false) } else { order(self.head, head).map(Ordering::is_lt) }
    }

    pub(super) fn is_new(&self) -> bool {
        self.head.sequence == 0
    }

    pub(super) fn is_aligned(&self, head: &Head, shared: &ProducerState) -> bool {
        self.head == head && self.state.iter().filter(|(key, _)| is_shared(key)).eq(shared)
    }

    /// Tells whether a request to load every table waits in the target.
    pub fn asks_for_full_reload(&self) -> bool {
        self.full_reloads().next().is_some()
    }

    /// Lists the keys of the requests to load every table.
    fn full_reloads(&self) -> impl Iterator<Item = &'a String> {
        let is_full = |text: &str| serde_json::from_str::<ReloadRequest>(text).is_ok_and(|it| it.tables.is_empty());
        self.state.iter().filter(move |(key, text)| ReloadRequest::is_key(key) && is_full(text)).map(|(key, _)| key)
    }
}

/// Makes the stop of a sink that no replay can take to the others, for the source's reason if it has given one.
pub fn left_behind(sink: &str, why: Option<&str>) -> Error {
    Error::stop(why.unwrap_or(OTHER_STREAM))
        .context("this sink is behind the others, and cannot be given what it lacks")
        .help(format!("run `txtrail reload --all --sink {sink}`, and start again; its `events` will record the gap"))
}

/// Tells whether a note came in a message, rather than from the sink itself or a command.
pub(super) fn is_from_log(key: &str) -> bool {
    !key.starts_with(SINK_KEY) && !key.starts_with(ReloadRequest::KEY_PREFIX)
}

/// Tells whether every sink stores this note. A load's is stored only by those that take the load, and an erasure's by none.
fn is_shared(key: &str) -> bool {
    is_from_log(key) && !key.starts_with(LOAD_KEY) && !Erasure::is_note_key(key)
}

pub(super) fn shared_state(state: &ProducerState) -> ProducerState {
    state.iter().filter(|(key, _)| is_shared(key)).map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// Compares two heads by the source's position. Gives None if neither leads to the other.
pub(super) fn order(one: &Head, other: &Head) -> Option<Ordering> {
    compare_bookmarks(&one.bookmark, &other.bookmark).filter(|_| one.stream == other.stream)
}

/// Tells which sink is further. A new stream takes over the last one's times and numbers, so those decide between
/// streams. A wrong guess there ends in a stop, since a sink of another stream is never moved without a reload.
pub(super) fn compare(one: Checkpoint, other: Checkpoint) -> Ordering {
    let age =
        |it: Checkpoint| (it.head.clock_micros, it.head.change, !it.asks_for_full_reload(), Reverse(it.head.sequence));
    order(one.head, other.head).unwrap_or_else(|| age(one).cmp(&age(other)))
}

pub(super) fn furthest<'a>(all: impl Iterator<Item = Checkpoint<'a>>) -> Option<usize> {
    let started = all.enumerate().filter(|(_, own)| !own.is_new());
    started.max_by(|(_, a), (_, b)| compare(*a, *b).then(a.head.sequence.cmp(&b.head.sequence))).map(|(place, _)| place)
}

fn json(load: &Load) -> String {
    serde_json::to_string(load).expect("plain data")
}

/// Reads a sink's open loads. None counts as being for all, since some sink may have finished it.
fn loads_of(state: &ProducerState) -> impl Iterator<Item = (&String, Load)> {
    let notes = state.iter().filter(|(key, _)| key.starts_with(LOAD_KEY));
    notes.map(|(key, text)| {
        (key, Load { for_all: false, first: false, ..serde_json::from_str(text).unwrap_or_default() })
    })
}

/// Returns the notes of the loads that any of these sinks waits for, each at a point that all of those have reached.
pub(super) fn joint_loads<'a>(states: impl IntoIterator<Item = &'a ProducerState>) -> ProducerState {
    let mut joint = BTreeMap::<&String, Load>::new();
    for (key, load) in states.into_iter().flat_map(loads_of) {
        let load = match joint.remove(key) {
            Some(other) => earlier_of(load, other),
            None => load,
        };
        joint.insert(key, load);
    }
    joint.into_iter().map(|(key, load)| (key.clone(), json(&load))).collect()
}

/// Returns the progress that both loads have. Where that is not known, it is the beginning.
fn earlier_of(one: Load, other: Load) -> Load {
    let (mut earlier, later) = match (one.precedes(&other), other.precedes(&one)) {
        _ if json(&one) == json(&other) => return one,
        (true, true) if one.read => (other, one),
        (true, _) => (one, other),
        (_, true) => (other, one),
        _ => return Load::default(),
    };
    earlier.reread.extend(later.reread);
    earlier.reread.sort();
    earlier.reread.dedup();
    earlier
}

/// Makes the transaction that takes a sink's loads back to the joint ones, unless they are there.
pub(super) fn rewind(own: Checkpoint, joint: &ProducerState) -> Option<Bytes> {
    let mut operations = Vec::new();
    for (key, load) in loads_of(own.state) {
        let Some(earlier) = joint.get(key).filter(|earlier| **earlier != json(&load)) else { continue };
        operations.push(note(key, Some(earlier)));
        if serde_json::from_str::<Load>(earlier).is_ok_and(|it| it.started && it.snapshot.is_none()) {
            let key = key.replacen(LOAD_KEY, OVERLAP_KEY, 1);
            operations.extend([note(&key, Some("true")), note(&key, None)]);
        }
    }
    (!operations.is_empty()).then(|| transaction(own.head, &operations))
}

/// How a sink comes to the others.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Joining {
    /// It has no checkpoint. Its tables get their rows if the pipeline `loads`.
    New { loads: bool },
    /// It has had the same source transactions. Its replay `lacks_changes` if that left out a table which they had.
    Behind { lacks_changes: bool },
    /// It lacks some for good, and a reload was asked for.
    AcrossGap,
}

/// Makes the transactions that give a sink the goal's head and shared state. Only the last moves its checkpoint.
pub(super) fn align(sink: &str, own: Checkpoint, goal: Checkpoint, joining: Joining) -> Vec<Bytes> {
    let differs = |key: &str| own.state.get(key) != goal.state.get(key);
    let (mut messages, mut operations) = (Vec::new(), Vec::new());
    for table in tables_of(own.state).filter(|table| !goal.state.contains_key(&format!("{TABLE_KEY}{table}"))) {
        operations
            .extend((joining != Joining::AcrossGap).then_some(Operation::Mark(Mark { table, step: Step::Released })));
        operations.push(note(&format!("{LOAD_KEY}{table}"), None));
    }
    for table in tables_of(goal.state) {
        let [table_key, id_key, gap_key] =
            [TABLE_KEY, LOAD_ID_KEY, LAST_GAP_KEY].map(|prefix| format!("{prefix}{table}"));
        let is_unknown = joining == Joining::AcrossGap || differs(&table_key) || differs(&id_key);
        if let Some(definition) =
            goal.state.get(&table_key).filter(|_| is_unknown).and_then(|it| serde_json::from_str(it).ok())
        {
            let load = (joining != Joining::New { loads: false }).then(|| Audience { sinks: vec![sink.into()] });
            operations
                .extend(load.as_ref().map(|_| note(&format!("{LOAD_KEY}{table}"), Some(&json(&Load::default())))));
            for key in [GENERATED_KEY, HERITAGE_KEY].map(|prefix| format!("{prefix}{table}")) {
                operations.extend(differs(&key).then(|| note(&key, goal.state.get(&key).map(|it| &**it))));
            }
            operations.push(Operation::Define(Box::new(Define { definition, load })));
        }
        match joining {
            // A target could not hold the locks for creating every table in one transaction.
            Joining::New { .. } if is_unknown => {
                operations.extend([table_key, id_key].map(|key| note(&key, goal.state.get(&key).map(|it| &**it))));
                let unstarted = Head { stream: goal.head.stream, ..Head::default() };
                messages.push(transaction(&unstarted, &std::mem::take(&mut operations)));
            }
            Joining::Behind { lacks_changes } => {
                let recorded = goal.state.get(&gap_key).filter(|_| differs(&gap_key));
                let recorded = recorded.and_then(|it| serde_json::from_str::<LastGap>(it).ok()).map(|it| it.detail);
                let missed = "changes may be missing: the table was captured, or changed, while this sink was behind";
                if let Some(detail) = recorded.or((lacks_changes && differs(&table_key)).then(|| missed.into())) {
                    let gap = Gap { table, detail }.note();
                    operations.extend([Operation::Note(gap.clone()), note(&gap.key, None)]);
                }
            }
            _ => {}
        }
    }
    let keys = goal.state.keys().chain(own.state.keys().filter(|key| is_shared(key) && !goal.state.contains_key(*key)));
    operations.extend(keys.filter(|key| differs(key)).map(|key| note(key, goal.state.get(key).map(|it| &**it))));
    if joining == Joining::AcrossGap {
        operations.extend(own.full_reloads().map(|key| note(key, None)));
    }
    messages.push(transaction(goal.head, &operations));
    messages
}

fn tables_of(state: &ProducerState) -> impl Iterator<Item = TableId> {
    state.keys().filter_map(|key| key.strip_prefix(TABLE_KEY)?.parse().ok())
}

fn note(key: &str, value: Option<&str>) -> Operation {
    Operation::Note(Note { key: key.into(), value: value.map(Into::into) })
}

/// Encodes a transaction of txtrail's own, after which a sink's checkpoint is `head`.
fn transaction(head: &Head, operations: &[Operation]) -> Bytes {
    let header = Header {
        stream: head.stream,
        sequence: head.sequence,
        part: 0,
        last: true,
        transaction_id: "",
        position: "",
        committed_micros: head.clock_micros,
        clock_micros: head.clock_micros,
        first_change: head.change + 1,
        changes: 0,
        bookmark: &head.bookmark,
    };
    let (mut body, mut message) = (Vec::new(), Vec::new());
    operations.iter().for_each(|operation| operation.put(&mut body));
    header.put(&mut message, operations.len(), &body);
    message.into()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded(256))]

        /// Each step goes on from any earlier progress, as a crash or a second copy may, and reads a chunk of keys.
        #[test]
        fn a_joint_load_skips_no_key_that_a_sink_lacks(
            steps in prop::collection::vec((any::<prop::sample::Index>(), any::<bool>(), 1..9u64, 1..9u64), 1..30),
            picks in prop::collection::vec(any::<prop::sample::Index>(), 2..4),
        ) {
            let end = |load: &Load| load.after.as_ref().map_or(0, |key| key[0].parse::<u64>().unwrap());
            let mut loads = vec![Load::default()];
            for (from, restarts, keys, rows) in steps {
                let mut load = loads[if restarts { from.index(loads.len()) } else { loads.len() - 1 }].clone();
                load.is_being_read &= !restarts;
                load.after = Some(vec![(end(&load) + keys).to_string()]);
                load.count_chunk(rows);
                loads.push(load);
            }
            let picked: Vec<_> = picks.iter().map(|pick| pick.get(&loads)).collect();
            let states: Vec<_> = picked.iter().map(|load| ProducerState::from([("load/1".into(), json(load))])).collect();
            let joint: Load = serde_json::from_str(&joint_loads(&states)["load/1"]).unwrap();
            let least = picked.iter().map(|load| end(load)).min().unwrap();
            prop_assert!(end(&joint) == least || !joint.started);
            let is_one_pass = picked.iter().all(|load| load.passes.len() == 1 && load.passes[0].id == picked[0].passes[0].id);
            prop_assert!(joint.started || !is_one_pass);
        }
    }
}
