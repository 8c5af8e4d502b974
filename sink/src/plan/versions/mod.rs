//! Turns changes into the rows of versions tables: each committed state of a row, with the time in which it held.
//!
//! A [`Net`] works out what one source transaction has done to each row. A [`Timeline`] takes those outcomes for many
//! transactions, and closes in memory each version that a later one ends. So a batch closes a stored version once at
//! most, and inserts the rest.

mod net;
mod record;
mod table;
#[cfg(test)]
mod tests;
mod timeline;

use std::collections::BTreeMap;
use std::rc::Rc;

use txtrail_schemas::{Change, ChangeKind, TableId};

pub(crate) use net::{Net, Outcome, Step, StepKind, steps_of};
pub(crate) use record::{ColumnChange, Versioning, VersionsState};
pub(crate) use table::{Carry, VALID_FROM, VALID_TO, VersionsTable, headers, index_columns, index_step};
pub(crate) use timeline::Timeline;

use super::entry::Entry;
use super::open_tables::OpenTables;
use super::statement::Write;

/// Returns the versions table of the change's table, whether or not that takes changes now.
pub(crate) fn table_for<'a>(tables: &'a OpenTables, change: &Change) -> Option<&'a Rc<VersionsTable>> {
    tables.get(&change.table)?.versions.as_ref().filter(|_| change.kind != ChangeKind::Load)
}

/// Tells whether the change says all that its versions need, so that `plan` can take it.
pub(crate) fn is_plain(tables: &OpenTables, change: &Change) -> bool {
    match table_for(tables, change) {
        _ if change.kind == ChangeKind::Cascade => false,
        Some(table) if table.is_current => !table.lacks_values(change),
        Some(table) => !table.has_open_period,
        None => true,
    }
}

pub(crate) fn share_transaction(one: &Entry, other: &Entry) -> bool {
    Rc::ptr_eq(&one.transaction, &other.transaction)
}

/// Plans each table's writes for whole transactions, all of whose changes are plain.
pub(crate) fn plan(tables: &OpenTables, entries: &[Entry]) -> Vec<(TableId, Vec<Write>)> {
    let (mut lanes, mut touched) = (BTreeMap::new(), Vec::new());
    for transaction in entries.chunk_by(share_transaction) {
        for Entry { change, number, .. } in transaction {
            let Some(table) = table_for(tables, change).filter(|it| it.is_current) else { continue };
            let (net, _) = lanes.entry(change.table).or_insert_with(|| (Net::new(table, false), Timeline::new(table)));
            touched.extend(net.is_empty().then_some(change.table));
            steps_of(change, *number).for_each(|step| net.add(step));
        }
        for table in touched.drain(..) {
            let Some((net, timeline)) = lanes.get_mut(&table) else { continue };
            net.drain().for_each(|outcome| timeline.add(outcome, transaction[0].transaction.moment()));
        }
    }
    lanes.into_iter().map(|(table, (_, timeline))| (table, timeline.into_writes())).collect()
}
