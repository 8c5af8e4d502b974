//! Follows what the sink's rules, or the producer's, have made of a table.

use txtrail_runtime::config::OutputKind;
use txtrail_schemas::TableId;

use super::tables::replica;
use super::writer::Writer;
use crate::destination::Flow;
use crate::plan::versions::VersionsState;
use crate::plan::{ReplicaState, TableRecord, Withheld};
use crate::shaping::RuleEvent;

pub(super) async fn follow(writer: &mut Writer, event: RuleEvent) -> Flow {
    let Writer { transaction, tables, parking } = writer;
    let Some(mut record) = tables.catalog().find(event.table()).cloned() else { return Ok(()) };
    let name = record.definition.table_name();
    match event {
        RuleEvent::Defined { provenance, .. } => {
            record.shape_from(provenance.map(|it| *it), transaction.position());
            Ok(tables.save(transaction, record).await?)
        }
        RuleEvent::Changed { table } => {
            parking.discard_with_history(transaction, &record.definition, "a change of the rules").await?;
            if record.ct.is_some() || record.acd.is_some() || record.versions.is_some() {
                tracing::warn!(
                    help = "to be rid of earlier values, use `txtrail history erase` or `txtrail history purge`",
                    "the rules of {name} have changed, and its history keeps what it has"
                );
            }
            if record.has_place() {
                let detail = "its rules have changed; the history keeps what it has from before";
                transaction.event("gap", &record.definition, detail);
            }
            await_load(writer, table, "its rules have changed").await
        }
        RuleEvent::Leaving { columns, .. } => {
            record.provenance.iter_mut().for_each(|it| it.hide_until_dropped(&columns));
            Ok(tables.save(transaction, record).await?)
        }
        RuleEvent::Missed { table, why } => {
            if tables.catalog().wants(&record.definition, OutputKind::Replica) {
                transaction.event("suspend", &record.definition, &format!("{why}, so it will be loaded again"));
            }
            await_load(writer, table, &why).await
        }
    }
}

/// Notes what the producer withholds of a table from here on.
pub(super) async fn follow_source(
    Writer { transaction, tables, .. }: &mut Writer,
    table: TableId,
    withheld: Withheld,
) -> Flow {
    let Some(mut record) = tables.catalog().find(table).cloned() else {
        tables.announced.insert(table, withheld);
        return Ok(());
    };
    record.source_rules.begin(transaction.position(), withheld);
    Ok(tables.save(transaction, record).await?)
}

/// Stops writing a replica and its versions, and leaves them among those whose load the session asks for.
async fn await_load(Writer { transaction, tables, .. }: &mut Writer, table: TableId, why: &str) -> Flow {
    let mut record = tables.catalog().get(table)?.clone();
    if tables.catalog().wants(&record.definition, OutputKind::Replica) {
        tracing::warn!(
            "the replica of {} stands still, and will be loaded again: {why}",
            record.definition.table_name()
        );
    }
    replica::drop_shadow(transaction, &mut record).await?;
    record.versioning.stop(VersionsState::Waiting, transaction.moment().micros);
    Ok(tables.save(transaction, TableRecord { state: ReplicaState::Suspended, unwanted: true, ..record }).await?)
}
