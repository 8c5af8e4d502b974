//! Takes a new definition, a table's end, or a hole in the log.

use txtrail_runtime::Result;
use txtrail_runtime::config::{OnDrop, OutputKind, SinkConfig};
use txtrail_schemas::{Define, Definition, TableId, TableName};

use super::tables::{inheritance, replica};
use super::transaction::Transaction;
use super::versions;
use super::writer::Writer;
use crate::destination::Flow;
use crate::plan::schema::{carry_over, differences};
use crate::plan::versions::VersionsState;
use crate::plan::{Ddl, OUTPUTS, Reload, RenamedOut, ReplicaState, SourceType, TableRecord};

pub(super) async fn define(writer: &mut Writer, define: Define) -> Flow {
    let table = define.definition.id;
    take(writer, define).await?;
    open(writer, table).await
}

/// Makes a table that was just defined ready for its changes, which brings its history tables in step.
pub(super) async fn open(writer: &mut Writer, table: TableId) -> Flow {
    writer.tables.open(&mut writer.transaction, table).await?;
    if writer.tables.has_given_up_load() { writer.loads().swap_ready().await } else { Ok(()) }
}

/// Stores a definition, and has the replica follow it. `open` must follow.
pub(super) async fn take(writer: &mut Writer, Define { definition, load }: Define) -> Flow {
    let table = definition.id;
    let has_no_load = load.is_none();
    let loads = load.is_some_and(|audience| audience.includes(&writer.tables.settings().name));
    let is_new = writer.tables.catalog().find(table).is_none();
    let mut known = match writer.tables.catalog().find(table) {
        Some(record) => Some(record.clone()),
        None => take_over(writer, &definition).await?,
    };
    if let Some(detail) = known.as_ref().and_then(|known| differences(known.definition.source(), &definition)) {
        writer.transaction.event("schema", &definition, &detail);
    }
    let ids = |definition: &Definition| definition.columns.iter().map(|column| column.id).collect::<Vec<_>>();
    let reshaped = known.as_ref().is_some_and(|known| ids(&known.definition) != ids(&definition));
    if reshaped
        && !loads
        && !definition.has_usable_key()
        && writer.parking.has_stored(&mut writer.transaction, table).await?
    {
        let why = "it has no key and its columns changed, so later changes cannot find its parked ones";
        writer.loads().suspend(table, why).await?;
        known = writer.tables.catalog().find(table).cloned();
    }
    let definition = writer.tables.map(&mut writer.transaction, definition, known.as_ref()).await?;
    let is_whole_in_log = has_no_load && known.is_none();
    let known = known.unwrap_or_else(|| TableRecord::new(definition.clone()));
    let taken_as = follow_rename(writer, &known, &definition);
    let mut record = TableRecord { definition, displaced: false, taken_as, ..known };
    if is_new {
        let withheld = writer.tables.announced.remove(&table).unwrap_or_default();
        record.source_rules.begin(writer.transaction.position(), withheld);
    }
    if loads && record.history_refusal.take().is_some() && !record.unrecorded {
        writer.transaction.event("gap", &record.definition, "its history was suspended up to here");
    }
    writer.tables.follow_names(&mut writer.transaction, &mut record).await?;
    let (definition, catalog) = (&record.definition, writer.tables.catalog());
    let wants_versions = catalog.wants(definition, OutputKind::Versions);
    if wants_versions && is_whole_in_log {
        record.versioning.start(writer.transaction.moment().micros, false);
    } else if loads && record.versioning.state == VersionsState::Suspended {
        record.versioning.state = VersionsState::Waiting;
    }
    if OUTPUTS.into_iter().any(|output| catalog.wants(definition, output)) {
        for column in definition.columns.iter().filter(|column| column.data_type.enumeration.is_some()) {
            let (transaction, data_type) =
                (&mut writer.transaction, SourceType::new(&definition.engine, &column.data_type));
            transaction.begin_table_work();
            let outcome = transaction.target().prepare_type(&data_type).await;
            // `on_error` then decides about each row that has a new label.
            if let Err(error) = transaction.end_table_work(outcome.map_err(Into::into)).await? {
                tracing::warn!("{}", error.summary());
            }
        }
    }
    if catalog.wants(definition, OutputKind::Replica) || wants_versions && (loads || record.is_being_read()) {
        define_replica(writer, &mut record, loads).await?;
    } else {
        (record.state, record.unwanted) = (ReplicaState::Suspended, true);
    }
    Ok(writer.tables.save(&mut writer.transaction, record).await?)
}

/// Reports a rename that takes a table out of the settings. Returns the name under which the sink last took such a table.
fn follow_rename(writer: &mut Writer, known: &TableRecord, definition: &Definition) -> Option<TableName> {
    let (taken_as, has_left) = known.taken_as_after(writer.tables.settings(), definition);
    if let Some(former) = taken_as.as_ref().filter(|_| has_left) {
        let why = RenamedOut::reason(former);
        tracing::warn!(help = RenamedOut::HELP, "this sink has stopped writing {}: {why}", definition.table_name());
        writer.transaction.event("suspend", definition, &why);
    }
    taken_as
}

/// Brings the replica or the shadow to the record's definition, or plans its load, or else does what `on_error` says.
async fn define_replica(
    Writer { transaction, tables, parking }: &mut Writer,
    record: &mut TableRecord,
    loads: bool,
) -> Flow {
    let (settings, definition) = (tables.settings(), &record.definition);
    let wants_replica = tables.catalog().wants(definition, OutputKind::Replica);
    if wants_replica && record.replica.is_none() && (loads || record.state == ReplicaState::Live) {
        record.replica = replica::adopt(transaction, settings, definition, loads).await?;
    }
    if loads {
        if !record.is_being_read() {
            let has_own_rows = record.replica.as_ref().is_none_or(|it| it.merges(settings));
            let is_whole = record.state == ReplicaState::Live && record.loaded && !has_own_rows && !record.unrecorded;
            let since = transaction.position().to_string();
            record.reload = is_whole.then_some(Reload { since, is_unchanged: false });
        }
        (record.state, record.unwanted) = (ReplicaState::Planned, false);
        replica::drop_shadow(transaction, record).await?;
        parking.discard(transaction, &record.definition, "a reload");
    }
    let mut altered = record.clone();
    transaction.begin_table_work();
    let work = async {
        let relatives = inheritance::rename_shared(transaction, tables, &mut altered).await?;
        alter_rows(transaction, settings, &mut altered).await.map(|()| relatives)
    };
    let outcome = work.await;
    match transaction.end_table_work(outcome).await? {
        Ok(relatives) => {
            *record = altered;
            for relative in relatives {
                tables.save(transaction, relative).await?;
            }
            Ok(())
        }
        Err(error) => replica::suspend(transaction, settings, record, &error.summary()).await,
    }
}

/// Alters or creates whichever table takes the changes now.
async fn alter_rows(transaction: &mut Transaction, settings: &SinkConfig, record: &mut TableRecord) -> Flow {
    let definition = &record.definition;
    match (record.state, &mut record.replica, &mut record.shadow) {
        (ReplicaState::Live, Some(table), _) | (_, _, Some(table)) => {
            // One that is missing is reported when the table is opened.
            let Some(_) = transaction.inspect(&table.name).await? else { return Ok(()) };
            replica::alter(transaction, settings, table, definition, false).await?;
        }
        (ReplicaState::Live, None, _) => {
            let name = replica::wanted_name(transaction, settings, definition);
            let table = record.replica.insert(replica::create(transaction, name, definition).await?);
            replica::add_key(transaction, table, definition).await?;
        }
        (ReplicaState::Retired, ..) => {
            (record.state, record.unwanted) = (ReplicaState::Suspended, false);
            let why = "it is captured again after a break, with no load";
            replica::report_suspension(transaction, settings, definition, why);
        }
        _ => {}
    }
    Ok(())
}

/// Gives a new table the record of one that is gone and had its name.
async fn take_over(writer: &mut Writer, definition: &Definition) -> Result<Option<TableRecord>> {
    let is_gone = |it: &TableRecord| it.state == ReplicaState::Retired && !it.displaced;
    let gone = writer
        .tables
        .catalog()
        .records()
        .find(|it| is_gone(it) && it.definition.table_name() == definition.table_name());
    let Some(mut record) = gone.cloned() else { return Ok(None) };
    writer.tables.forget(&mut writer.transaction, record.definition.id).await?;
    carry_over(&mut record, definition);
    Ok(Some(record))
}

/// Takes the end of a table that was `dropped`, or else is no longer captured.
pub(super) async fn retire(writer: &mut Writer, table: TableId, dropped: bool) -> Flow {
    versions::retire(writer, table, dropped).await?;
    let Writer { transaction, tables, parking } = writer;
    let Some(mut record) = tables.catalog().find(table).cloned() else { return Ok(()) };
    replica::drop_shadow(transaction, &mut record).await?;
    parking.discard(transaction, &record.definition, "the table's end");
    transaction.event(
        "schema",
        &record.definition,
        if dropped { "dropped at the source" } else { "no longer captured" },
    );
    if let Some(table) = record.replica.take_if(|_| dropped && tables.settings().on_drop == OnDrop::Drop) {
        transaction.begin_table_work();
        let outcome = transaction.alter_if_exists(&table.name, &Ddl::Drop).await;
        if let Err(error) = transaction.end_table_work(outcome).await? {
            tracing::warn!("the replica {} stays: {}", table.name, error.summary());
            transaction.event("suspend", &record.definition, &format!("its replica stays: {}", error.summary()));
            record.replica = Some(table);
        }
    }
    writer.loads().set_state(record, ReplicaState::Retired).await
}

/// Retires every table, since after a hole in the log none is known to exist until it is defined again.
/// Another stream may give the same ids to other tables and columns, so there only names count.
pub(super) async fn retire_all(
    Writer { transaction, tables, parking }: &mut Writer,
    why: &str,
    is_new_stream: bool,
) -> Flow {
    if is_new_stream {
        parking.expect_no_calls(transaction).await?;
    }
    tracing::warn!("{why}; going on from the reload that was asked for");
    transaction.event("gap", None, &format!("{why}; changes up to here may be missing"));
    for mut record in tables.catalog().records().cloned().collect::<Vec<_>>() {
        replica::drop_shadow(transaction, &mut record).await?;
        parking.discard(transaction, &record.definition, "a gap");
        record.versioning.stop(VersionsState::Waiting, transaction.checkpoint().head.clock_micros);
        record.provenance.iter_mut().for_each(|it| it.is_lost |= record.state != ReplicaState::Retired);
        if is_new_stream {
            let unused = tables.catalog().records().fold(0, |least, it| it.definition.id.min(least)) - 1;
            tables.forget(transaction, record.definition.replace_id(unused)).await?;
        }
        tables.save(transaction, TableRecord { state: ReplicaState::Retired, ..record }).await?;
    }
    Ok(())
}
