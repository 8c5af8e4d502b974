//! Takes a new definition, a table's end, a change of the rules, or a hole in the log.

use txtrail_runtime::config::{OnDrop, OutputKind};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Define, Definition, TableId, TableName};

use super::writer::Writer;
use super::{loads, naming, routes};
use crate::plan::schema::{carry_over, differences};
use crate::plan::{RenamedOut, ReplicaState, TableRecord, TargetTable, Withheld, fit, reload_advice};
use crate::shaping::RuleEvent;

pub(super) async fn define(writer: &mut Writer, Define { definition, load }: Define) -> Result<()> {
    let (table, settings) = (definition.id, writer.settings());
    let loads = load.as_ref().is_some_and(|audience| audience.includes(&settings.name));
    let is_new = writer.catalog.find(table).is_none();
    let known = writer.catalog.find(table).cloned().or_else(|| take_over(writer, &definition));
    if let Some(detail) = known.as_ref().and_then(|known| differences(known.definition.source(), &definition)) {
        writer.event("schema", &definition, &detail);
    }
    let definition = writer.catalog.map(&naming(&definition), definition, known.as_ref())?;
    let known = known.unwrap_or_else(|| TableRecord::new(definition.clone()));
    let (taken_as, has_left) = known.taken_as_after(&settings, &definition);
    if let Some(former) = taken_as.as_ref().filter(|_| has_left) {
        let why = RenamedOut::reason(former);
        tracing::warn!(help = RenamedOut::HELP, "this sink has stopped writing {}: {why}", definition.table_name());
        writer.event("suspend", &definition, &why);
    }
    let mut record = TableRecord { definition, displaced: false, taken_as, ..known };
    if is_new {
        record.source_rules.begin(writer.position, writer.announced.remove(&table).unwrap_or_default());
    }
    if loads && record.history_refusal.take().is_some() && !record.unrecorded {
        writer.event("gap", &record.definition, "its history was suspended up to here");
    }
    if loads || !writer.catalog.wants(&record.definition, OutputKind::Replica) {
        loads::give_up(writer, &mut record).await?;
        // Its route suspends a replica that is not wanted.
        (record.state, record.unwanted) = (ReplicaState::Planned, false);
    } else if record.state == ReplicaState::Retired {
        suspend(writer, &mut record, "it is captured again after a break, with no load").await?;
    }
    writer.save(record);
    routes::open(writer, table).await.map(drop)
}

/// Gives a new table the record of one that is gone and had its name.
fn take_over(writer: &mut Writer, definition: &Definition) -> Option<TableRecord> {
    let is_gone = |it: &&TableRecord| it.state == ReplicaState::Retired && !it.displaced;
    let gone =
        writer.catalog.records().filter(is_gone).find(|it| it.definition.table_name() == definition.table_name());
    let mut record = gone?.clone();
    writer.forget(record.definition.id);
    carry_over(&mut record, definition);
    Some(record)
}

fn output_of(record: &mut TableRecord, output: OutputKind) -> &mut Option<TargetTable> {
    match output {
        OutputKind::Replica => &mut record.replica,
        OutputKind::Ct => &mut record.ct,
        OutputKind::Acd => &mut record.acd,
        OutputKind::Versions => &mut record.versions,
    }
}

/// Returns the name of one output, and renames its table after a rename at the source or a change of the settings.
pub(super) async fn follow_name(
    writer: &mut Writer,
    record: &mut TableRecord,
    output: OutputKind,
) -> Result<TableName> {
    let wanted = record.definition.output_name(&naming(&record.definition), &writer.target.settings, output);
    let present = output_of(record, output).as_ref().map(|table| table.name.clone());
    let is_settled = present.as_ref().map_or(!writer.catalog.wants(&record.definition, output), |it| *it == wanted);
    if is_settled || record.displaced {
        return Ok(present.unwrap_or(wanted));
    }
    claim(writer, &wanted, &record.definition).await?;
    if let Some(present) = present {
        rename(writer, record, &present, &wanted).await?;
    }
    Ok(wanted)
}

async fn rename(writer: &mut Writer, record: &mut TableRecord, from: &TableName, to: &TableName) -> Result<()> {
    writer.tables.move_table(from, Some(to)).await?;
    let tables = [&mut record.replica, &mut record.shadow, &mut record.ct, &mut record.acd].into_iter().flatten();
    tables.filter(|table| table.name == *from).for_each(|table| table.name = to.clone());
    Ok(())
}

/// Moves the tables of whichever other source table had this name out of the way, under numbered names.
async fn claim(writer: &mut Writer, name: &TableName, claimant: &Definition) -> Result<()> {
    let has = |it: &&TableRecord| it.definition.id != claimant.id && it.outputs().any(|table| table.name == *name);
    let Some(mut holder) = writer.catalog.records().find(has).cloned() else { return Ok(()) };
    let (theirs, ours) = (holder.definition.table_name(), claimant.table_name());
    if holder.state != ReplicaState::Retired && theirs != ours {
        return Err(Error::stop(format!("both {theirs} and {ours} would be written to {name}"))
            .help("give one another name with the sink's rename"));
    }
    holder.displaced = true;
    for name in holder.outputs().map(|table| table.name.clone()).collect::<Vec<_>>() {
        for number in 1.. {
            let aside =
                TableName::new(&name.schema, fit(&name.name, &format!("_{number}"), naming(claimant).max_bytes));
            if writer.tables.find_any(&aside).await?.is_none() {
                rename(writer, &mut holder, &name, &aside).await?;
                writer.event("schema", claimant, &format!("{name} belonged to an earlier table, and is now {aside}"));
                break;
            }
        }
    }
    writer.save(holder);
    Ok(())
}

/// Takes the end of a table that was `dropped`, or else is no longer captured.
pub(super) async fn retire(writer: &mut Writer, table: TableId, dropped: bool) -> Result<()> {
    let Some(mut record) = writer.catalog.find(table).cloned() else { return Ok(()) };
    loads::give_up(writer, &mut record).await?;
    writer.event("schema", &record.definition, if dropped { "dropped at the source" } else { "no longer captured" });
    if let Some(replica) = record.replica.take_if(|_| dropped && writer.target.settings.on_drop == OnDrop::Drop) {
        writer.tables.move_table(&replica.name, None).await?;
    }
    writer.save(TableRecord { state: ReplicaState::Retired, ..record });
    Ok(())
}

/// Retires every table, since after a hole in the log none is known to exist until it is defined again.
/// Another stream may give the same ids to other tables and columns, so there only names count.
pub(super) async fn retire_all(writer: &mut Writer, why: &str, is_new_stream: bool) -> Result<()> {
    tracing::warn!("{why}; going on from the reload that was asked for");
    writer.event("gap", None, &format!("{why}; changes up to here may be missing"));
    let mut unused = writer.catalog.records().fold(0, |least, it| it.definition.id.min(least));
    for mut record in writer.catalog.records().cloned().collect::<Vec<_>>() {
        loads::give_up(writer, &mut record).await?;
        record.provenance.iter_mut().for_each(|it| it.is_lost |= record.state != ReplicaState::Retired);
        if is_new_stream {
            unused -= 1;
            writer.forget(record.definition.replace_id(unused));
        }
        writer.save(TableRecord { state: ReplicaState::Retired, ..record });
    }
    Ok(())
}

/// Stops writing a replica until someone reloads it. The caller saves the record.
pub(super) async fn suspend(writer: &mut Writer, record: &mut TableRecord, why: &str) -> Result<()> {
    loads::give_up(writer, record).await?;
    (record.state, record.unwanted) = (ReplicaState::Suspended, false);
    let name = record.definition.table_name();
    tracing::warn!(help = reload_advice(&writer.target.settings, &name), "the replica of {name} is suspended: {why}");
    writer.event("suspend", &record.definition, why);
    Ok(())
}

/// Does the same for its history too, since a replica must not have changes that the history lacks.
pub(super) async fn suspend_history(writer: &mut Writer, record: &mut TableRecord, why: &str) -> Result<()> {
    suspend(writer, record, &format!("its history cannot be written: {why}")).await?;
    writer.event("gap", &record.definition, "its history is suspended from here on");
    record.history_refusal = Some(why.into());
    Ok(())
}

/// Stops writing a replica, and leaves it among those whose load the session asks for. The caller saves the record.
pub(super) async fn await_load(writer: &mut Writer, record: &mut TableRecord, why: &str) -> Result<()> {
    if writer.catalog.wants(&record.definition, OutputKind::Replica) {
        tracing::warn!(
            "the replica of {} stands still, and will be loaded again: {why}",
            record.definition.table_name()
        );
    }
    (record.state, record.unwanted) = (ReplicaState::Suspended, true);
    loads::give_up(writer, record).await
}

/// Follows what the sink's rules have made of a table.
pub(super) async fn follow_rules(writer: &mut Writer, event: RuleEvent) -> Result<()> {
    let Some(mut record) = writer.catalog.find(event.table()).cloned() else { return Ok(()) };
    match event {
        RuleEvent::Defined { provenance, .. } => record.shape_from(provenance.map(|it| *it), writer.position),
        RuleEvent::Changed { .. } => {
            if record.outputs().next().is_some() {
                tracing::warn!(
                    help = "to be rid of a row's earlier values, use `txtrail history erase`",
                    "the rules of {} have changed, and its history and earlier snapshots keep what they have",
                    record.definition.table_name()
                );
            }
            if record.has_place() {
                let detail = "its rules have changed; the history keeps what it has from before";
                writer.event("gap", &record.definition, detail);
            }
            await_load(writer, &mut record, "its rules have changed").await?;
        }
        RuleEvent::Leaving { columns, .. } => {
            record.provenance.iter_mut().for_each(|it| it.hide_until_dropped(&columns))
        }
        RuleEvent::Missed { why, .. } => {
            if writer.catalog.wants(&record.definition, OutputKind::Replica) {
                writer.event("suspend", &record.definition, &format!("{why}, so it will be loaded again"));
            }
            await_load(writer, &mut record, &why).await?;
        }
    }
    writer.save(record);
    Ok(())
}

/// Notes what the producer withholds of a table from here on.
pub(super) fn follow_source_rules(writer: &mut Writer, table: TableId, withheld: Withheld) {
    match writer.catalog.find(table).cloned() {
        Some(mut record) => {
            record.source_rules.begin(writer.position, withheld);
            writer.save(record);
        }
        None => _ = writer.announced.insert(table, withheld),
    }
}
