//! Works out what a journal's changes come to: which of its rows stay, and which earlier rows go.

use super::Conflicts;
use super::journal::Operation;
use crate::keymap::{RowHash, Wanted};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Change {
    pub(super) hash: RowHash,
    /// Its record's number in the journal.
    pub(super) number: u32,
    pub(super) operation: Operation,
}

#[derive(Default)]
pub(super) struct NetChanges {
    /// The records whose rows stay.
    pub(super) kept: Vec<u32>,
    /// The rows to take from the table's files, in the order of their hashes.
    pub(super) wanted: Vec<Wanted>,
    /// For each of those, whether it is an upsert that asks, which expects to find no row.
    for_upsert: Vec<bool>,
    conflicts: Conflicts,
}

impl NetChanges {
    /// Counts the conflicts, once `wanted` says what was not found.
    pub(super) fn conflicts(&self) -> Conflicts {
        let mut conflicts = self.conflicts;
        for (wanted, for_upsert) in self.wanted.iter().zip(&self.for_upsert) {
            match for_upsert {
                true => conflicts.replaced += u64::from(wanted.count == 0),
                false => conflicts.missing += u64::from(wanted.count),
            }
        }
        conflicts
    }
}

pub(super) fn net(mut changes: Vec<Change>, is_unique: bool) -> NetChanges {
    changes.sort_unstable();
    let mut net = NetChanges::default();
    for changes in changes.chunk_by(|one, other| one.hash == other.hash) {
        let (others, mut count) = (net.kept.len(), 0);
        for (index, change) in changes.iter().enumerate() {
            let is_upsert = change.operation == Operation::Upsert;
            if change.operation != Operation::Load {
                if net.kept.len() > others {
                    net.kept.pop();
                    net.conflicts.replaced += u64::from(is_upsert);
                } else if index == 0 || !is_unique {
                    count += 1;
                } else {
                    net.conflicts.missing += u64::from(!is_upsert);
                }
            }
            if change.operation != Operation::Delete {
                net.kept.push(change.number);
            }
        }
        if count > 0 {
            net.wanted.push(Wanted { hash: changes[0].hash, count });
            net.for_upsert.push(changes[0].operation == Operation::Upsert);
        }
    }
    net
}
