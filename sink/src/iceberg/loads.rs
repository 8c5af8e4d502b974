//! Keeps a load's rows in a branch of the replica, and makes that the main one when they are whole.

use txtrail_iceberg::{LOAD, MAIN};
use txtrail_runtime::config::OutputKind;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableId;

use super::state::Placement;
use super::writer::Writer;
use super::{definitions, evolution, routes};
use crate::plan::{ReplicaState, TableRecord};

pub(super) async fn start(writer: &mut Writer, table: TableId) -> Result<()> {
    routes::open(writer, table).await?;
    let mut record = writer.catalog.get(table)?.clone();
    // Otherwise the load is for another sink.
    if !record.is_being_read() {
        return Ok(());
    }
    let name = definitions::follow_name(writer, &mut record, OutputKind::Replica).await?;
    let opened = match &record.replica {
        Some(replica) => routes::open_rows(writer, replica, MAIN).await?,
        None => None,
    };
    let main = match opened {
        Some(slot) => slot,
        None => routes::create_replica(writer, &mut record, &name).await?,
    };
    let replica = record.replica.clone().unwrap_or_default();
    let (before, last_id) = (writer.tables.get(main)?.schema().clone(), routes::last_field_id(writer, main)?);
    let evolved =
        evolution::replica(Placement { table: &replica, schema: &before }, &record.definition, last_id, true)?;
    let slot =
        routes::open_rows(writer, record.shadow.as_ref().unwrap_or(&replica), LOAD).await?.ok_or_else(missing)?;
    writer.tables.edit(slot).await?.clear();
    let identity = Placement { table: &evolved.table, schema: &evolved.schema }.identity();
    routes::set_schema(writer, slot, &evolved, identity, true).await?;
    record.unfit.begin_load();
    writer.undisturbed.insert(table);
    writer.save(TableRecord { state: ReplicaState::Loading, shadow: Some(evolved.table), ..record });
    Ok(())
}

/// Notes that a load is whole. It takes the replica's place at the end of the transaction.
pub(super) async fn end(writer: &mut Writer, table: TableId) -> Result<()> {
    routes::open(writer, table).await?;
    let record = writer.catalog.get(table)?.clone();
    if record.state == ReplicaState::Loading {
        writer.event(
            "load",
            &record.definition,
            "the replica has the source's rows as of here; loaded rows are no history",
        );
        writer.save(TableRecord { state: ReplicaState::Loaded, ..record });
    }
    Ok(())
}

/// Puts each whole load in its replica's place. That cannot be undone, so no work may be open.
pub(super) async fn adopt_whole(writer: &mut Writer) -> Result<()> {
    let whole: Vec<_> = writer.catalog.loads().filter(|it| it.state == ReplicaState::Loaded).cloned().collect();
    for record in whole {
        let (replica, shadow) = record.replica.as_ref().zip(record.shadow.as_ref()).ok_or_else(missing)?;
        let main = routes::open_rows(writer, replica, MAIN).await?.ok_or_else(missing)?;
        let load = routes::open_rows(writer, shadow, LOAD).await?.ok_or_else(missing)?;
        writer.tables.adopt(main, load).await?;
        tracing::info!("the replica of {} is loaded", record.definition.table_name());
        writer.undisturbed.remove(&record.definition.id);
        writer.backlog.loaded.insert(record.definition.id);
        writer.save(TableRecord {
            state: ReplicaState::Live,
            loaded: true,
            replica: record.shadow,
            shadow: None,
            ..record
        });
        writer.backlog.is_awaited |= !writer.catalog.awaits_load();
    }
    Ok(())
}

/// Discards what a table's load has brought so far.
pub(super) async fn give_up(writer: &mut Writer, record: &mut TableRecord) -> Result<()> {
    if let Some(shadow) = record.shadow.take()
        && let Some(slot) = routes::open_rows(writer, &shadow, LOAD).await?
    {
        writer.tables.edit(slot).await?.drop_branch();
    }
    Ok(())
}

fn missing() -> Error {
    Error::stop("a replica was dropped from the lake during its load").help("start again")
}
