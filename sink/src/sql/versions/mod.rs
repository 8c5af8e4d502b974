//! Writes versions tables, in the transaction that writes the replica.
//!
//! Versions follow what the source logged, as other history does, whatever the state of the replica. Whole transactions
//! whose changes have all their values are planned together. Any other waits in a [`Pending`] until its end, since only
//! then is it known which states it commits.

mod apply;
mod cascade;
mod compare;
mod ledger;
mod pending;

use txtrail_runtime::config::OutputKind;
use txtrail_schemas::{ChangeKind, TableId};

pub(super) use compare::{end_load, follow_replica};
use pending::finish;
pub(super) use pending::{Pending, add, flush, truncate};

use super::rows::Rows;
use super::tables::versions;
use super::writer::Writer;
use crate::destination::Flow;
use crate::plan::versions::{VersionsState, is_plain, plan, share_transaction};
use crate::plan::{Entry, Write};

fn are_written(writer: &Writer) -> bool {
    writer.tables.settings().writes(OutputKind::Versions)
}

/// Tells whether `plan_plain` can take these changes of open tables.
pub(super) fn are_plain(writer: &Writer, entries: &[Entry]) -> bool {
    !are_written(writer) || entries.iter().all(|entry| is_plain(writer.tables.open_tables(), &entry.change))
}

/// Plans the versions of whole transactions.
pub(super) fn plan_plain(writer: &Writer, entries: &[Entry]) -> impl Iterator<Item = Write> {
    let entries = if are_written(writer) { entries } else { &[] };
    plan(writer.tables.open_tables(), entries).into_iter().flat_map(|(_, writes)| writes)
}

/// Tells whether rows and versions must be written in turn, up to each cascade. With no replica, it is the versions that
/// carry a cascade on to the shadows below.
pub(super) fn must_alternate(writer: &Writer, entries: &[Entry]) -> bool {
    let loads_alone = !writer.tables.settings().writes(OutputKind::Replica) && writer.tables.catalog().awaits_load();
    loads_alone && entries.iter().any(|entry| entry.change.kind == ChangeKind::Cascade)
}

/// Writes the changes' rows and takes their versions in turn, up to each cascade.
pub(super) async fn write_alternately(writer: &mut Writer, entries: &[Entry]) -> Flow {
    for some in entries.split_inclusive(|entry| entry.change.kind == ChangeKind::Cascade) {
        Rows::new(writer).apply(some).await?;
        add(writer, some).await?;
    }
    Ok(())
}

/// Writes the versions of whole transactions, the first of which may have begun with `add`.
pub(super) async fn write(writer: &mut Writer, mut rest: &[Entry]) -> Flow {
    if !are_written(writer) {
        return Ok(());
    }
    while let Some(first) = rest.chunk_by(share_transaction).next() {
        writer.open_for(first).await?;
        let is_ready = |transaction: &&[Entry]| {
            let is_open = |entry: &Entry| writer.tables.open_tables().contains_key(&entry.change.table);
            transaction.iter().all(is_open) && are_plain(writer, transaction)
        };
        let plain: usize = rest.chunk_by(share_transaction).take_while(is_ready).map(<[_]>::len).sum();
        if plain == 0 || writer.transaction.pending_versions().has_begun() {
            Box::pin(add(writer, first)).await?;
            Box::pin(finish(writer)).await?;
            rest = &rest[first.len()..];
        } else {
            let writes = plan(writer.tables.open_tables(), &rest[..plain]);
            apply::write(writer, writes).await?;
            rest = &rest[plain..];
        }
    }
    Box::pin(finish(writer)).await
}

/// Stops writing a table's versions until it is reloaded, if the sink has any to write.
pub(super) async fn suspend(Writer { transaction, tables, .. }: &mut Writer, table: TableId, why: &str) -> Flow {
    let mut record = tables.catalog().get(table)?.clone();
    let is_wanted = tables.catalog().wants(&record.definition, OutputKind::Versions);
    if is_wanted && record.versioning.state != VersionsState::Suspended {
        versions::suspend(transaction, tables.settings(), &mut record, why);
    }
    Ok(tables.save(transaction, record).await?)
}

/// Takes the end of a table. One that was `dropped` has no rows from here on; what becomes of another's is not known.
pub(super) async fn retire(writer: &mut Writer, table: TableId, dropped: bool) -> Flow {
    if writer.tables.catalog().find(table).is_none_or(|it| it.versioning.is_unused()) {
        return Ok(());
    }
    let at = writer.transaction.moment();
    let versions = if dropped { compare::open(writer, table).await? } else { None };
    if let Some(versions) = &versions {
        apply::write(writer, vec![(table, vec![versions.close_all(at)])]).await?;
    }
    let mut record = writer.tables.catalog().get(table)?.clone();
    match versions {
        Some(versions) => record.versioning.floor_micros = versions.time_of(at),
        None => record.versioning.end_period(at.micros),
    }
    record.versioning.state = VersionsState::Waiting;
    Ok(writer.tables.save(&mut writer.transaction, record).await?)
}
