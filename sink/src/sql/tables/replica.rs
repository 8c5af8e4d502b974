//! Creates, adopts and alters replicas, and the shadow tables that loads fill.

use txtrail_runtime::Error;
use txtrail_runtime::config::{OnExistingRows, OutputKind, SinkConfig};
use txtrail_schemas::{Definition, Reference, TableName};

use super::columns;
use crate::destination::Flow;
use crate::plan::columns::Role;
use crate::plan::schema::replica;
use crate::plan::versions::VersionsState;
use crate::plan::{
    Ddl, Layout, NewColumn, ReplicaState, RowCopy, SourceKey, TableRecord, TargetDefinition, TargetTable, Usage,
    admit_changes, admit_key, reload_advice, shadow_name,
};
use crate::sql::tenants;
use crate::sql::transaction::Transaction;

pub(crate) fn wanted_name(
    transaction: &Transaction,
    settings: &SinkConfig,
    definition: &TargetDefinition,
) -> TableName {
    definition.output_name(&transaction.dialect().naming, settings, OutputKind::Replica)
}

/// Takes a replica that someone else made as it is, if there is one. With `loads`, its first load is about to begin.
///
/// A tenant creates one that is missing, since a shadow has no constants and cannot take its place.
pub(crate) async fn adopt(
    transaction: &mut Transaction,
    settings: &SinkConfig,
    definition: &TargetDefinition,
    loads: bool,
) -> Flow<Option<TargetTable>> {
    let name = wanted_name(transaction, settings, definition);
    let Some(structure) = transaction.inspect(&name).await? else {
        if !settings.has_constants() {
            return Ok(None);
        }
        let mut table = create(transaction, name, definition).await?;
        return add_key(transaction, &mut table, definition).await.map(|()| Some(table));
    };
    admit_changes(&name, &structure)?;
    if tenants::may_be_shared(settings, definition, &structure) {
        transaction.admit_sharing(settings, &name).await?;
    }
    let is_tenants = settings.has_constants() && transaction.target().is_made_by_txtrail(&name).await?;
    if !is_tenants {
        Layout::new(&name, definition, &structure, Usage::Replica)?;
    }
    admit_key(&name, definition, &structure, settings.on_existing_rows == OnExistingRows::Merge)?;
    if loads && settings.on_existing_rows == OnExistingRows::Stop && transaction.has_rows(&name).await? {
        return Err(Error::stop(format!(
            "{name} in the target has rows already, and its first load is about to begin"
        ))
        .help("empty it, or set on_existing_rows = \"replace\" or \"merge\"")
        .into());
    }
    let columns = replica::columns(definition, transaction.dialect().computes(definition));
    let mut table = TargetTable { name, columns, key: SourceKey::of(definition), ..TargetTable::default() };
    if is_tenants {
        table.created = true;
        for column in table.columns.iter().filter(|it| structure.column(&it.name).is_none()) {
            let step = Ddl::AddColumn(NewColumn { fill: None, ..NewColumn::of(definition, column) });
            transaction.alter(&table.name, &definition.with_types(step, Role::Replica)).await?;
        }
        tenants::widen(transaction, &table, definition).await?;
        // Rows that it was told to merge with are not its own.
        table.created = settings.on_existing_rows != OnExistingRows::Merge;
    }
    Ok(Some(table))
}

/// Creates a replica or a shadow, as yet without its key.
pub(crate) async fn create(
    transaction: &mut Transaction,
    name: TableName,
    definition: &TargetDefinition,
) -> Flow<TargetTable> {
    let computes = transaction.dialect().computes(definition) && !definition.computed.is_empty();
    let step = |computes| definition.with_types(replica::create(definition, computes), Role::Shadow);
    if !computes || transaction.try_alter(&name, &step(true)).await?.is_err() {
        transaction.alter(&name, &step(false)).await?;
        if computes {
            keep_computable(transaction, &name, definition).await?;
        } else if !definition.computed.is_empty() {
            let table = definition.table_name();
            tracing::warn!(
                "the replica of {table} goes without its generated columns: the source does not publish them"
            );
        }
    }
    let (columns, types) = (replica::columns(definition, computes), Some(definition.types(Role::Shadow)));
    Ok(TargetTable { name, columns, types, created: true, ..TargetTable::default() })
}

/// Gives an empty table each generated column that the target can compute. Since those cannot be moved to their places,
/// it is then made again.
async fn keep_computable(transaction: &mut Transaction, name: &TableName, definition: &TargetDefinition) -> Flow {
    let mut refused = Vec::new();
    for column in &definition.computed {
        if let Err(error) = transaction.try_alter(name, &Ddl::AddColumn(NewColumn::of(definition, column))).await? {
            let (table, why) = (definition.table_name(), error.summary());
            tracing::warn!("the replica of {table} goes without the generated column {}: {why}", column.name);
            refused.push(&column.name);
        }
    }
    let mut create = definition.with_types(replica::create(definition, true), Role::Shadow);
    if let Ddl::Create { columns, .. } = &mut create {
        columns.retain(|column| !refused.contains(&&column.name));
    }
    transaction.alter(name, &Ddl::Drop).await?;
    transaction.alter(name, &create).await
}

pub(crate) async fn add_key(transaction: &mut Transaction, table: &mut TargetTable, definition: &Definition) -> Flow {
    table.key = SourceKey::of(definition);
    let Some(step) = replica::add_key(definition) else { return Ok(()) };
    let explain = |error: Error| error.context(format!("cannot build the key of {}", definition.table_name()));
    transaction.alter(&table.name, &step).await.map_err(|interrupt| interrupt.map_error(explain))
}

/// Adds the indexes by which cascades find their rows.
pub(crate) async fn add_lookups(
    transaction: &mut Transaction,
    table: &mut TargetTable,
    definition: &Definition,
) -> Flow {
    for step in lookup_steps(table, definition) {
        transaction.alter(&table.name, &step).await?;
    }
    Ok(())
}

fn lookup_steps(table: &mut TargetTable, definition: &Definition) -> Vec<Ddl> {
    let mut steps = Vec::new();
    while let Some(Reference { columns, folded, .. }) = table.missing_lookup(definition) {
        let by: Option<_> = columns.iter().map(|&id| Some(NewColumn::of(definition, definition.column(id)?))).collect();
        steps.extend(by.map(|by| Ddl::AddLookup { by, folded: *folded }));
        table.lookups.push(columns.clone());
    }
    steps
}

/// Lists the steps that give a shadow its key and lookups, and leaves it as it is after them.
pub(crate) fn index_steps(shadow: &mut TargetTable, definition: &Definition) -> Vec<Ddl> {
    let key = replica::add_key(definition).filter(|_| shadow.key.is_none());
    shadow.key = shadow.key.take().or_else(|| SourceKey::of(definition));
    key.into_iter().chain(lookup_steps(shadow, definition)).collect()
}

/// Brings the table to the definition, and tells whether its key is to be built again. With `reloading`, its rows are
/// about to be replaced.
pub(crate) async fn alter(
    transaction: &mut Transaction,
    settings: &SinkConfig,
    table: &mut TargetTable,
    definition: &TargetDefinition,
    reloading: bool,
) -> Flow<bool> {
    let (structure, name) = (transaction.structure(&table.name).await?, table.name.clone());
    let ids = |table: &TargetTable| table.columns.iter().map(|column| column.id).collect::<Vec<_>>();
    let (ids_before, computes) = (ids(table), transaction.dialect().computes(definition));
    let replica::Steps { steps, rekeys } = replica::steps(table, definition, &structure, computes, reloading);
    let steps = columns::adjust_steps(transaction, settings, (table, Role::Replica), definition, steps).await?;
    for step in &steps {
        match step {
            Ddl::AddColumn(column) if column.expression.is_some() => {
                if let Err(error) = transaction.try_alter(&name, step).await? {
                    tracing::warn!("{name} goes without the generated column {}: {}", column.name, error.summary());
                }
            }
            // The old values need not convert, since they are about to go; but with them would go their children's.
            Ddl::Retype(_) if reloading && structure.links.is_empty() && !table.merges(settings) => {
                if transaction.try_alter(&name, step).await?.is_err() {
                    transaction.target().truncate(std::slice::from_ref(&name), structure.has_triggers()).await?;
                    transaction.alter(&name, step).await?;
                }
            }
            _ => transaction.alter(&name, step).await?,
        }
    }
    let reshaped = ids(table) != ids_before;
    if reshaped
        && table.created
        && let Some(step) = replica::order(table, &transaction.structure(&name).await?)
    {
        transaction.alter(&name, &step).await?;
    }
    if reshaped && settings.has_constants() {
        tenants::widen(transaction, table, definition).await?;
    }
    // An index goes with its column.
    if reshaped || !steps.is_empty() {
        table.lookups.clear();
    }
    Ok(rekeys)
}

pub(crate) async fn create_shadow(
    transaction: &mut Transaction,
    settings: &SinkConfig,
    record: &mut TableRecord,
) -> Flow {
    drop_shadow(transaction, record).await?;
    let beside = if settings.writes(OutputKind::Replica) { OutputKind::Replica } else { OutputKind::Versions };
    let name = shadow_name(&record.definition.output_name(&transaction.dialect().naming, settings, beside));
    record.shadow = Some(create(transaction, name, &record.definition).await?);
    Ok(())
}

pub(crate) async fn drop_shadow(transaction: &mut Transaction, record: &mut TableRecord) -> Flow {
    let Some(shadow) = record.shadow.take() else { return Ok(()) };
    transaction.alter_if_exists(&shadow.name, &Ddl::Drop).await
}

/// Gives the table a whole shadow with the replica's rows, as if a load had just ended.
pub(crate) async fn copy_to_shadow(
    transaction: &mut Transaction,
    settings: &SinkConfig,
    record: &mut TableRecord,
) -> Flow {
    create_shadow(transaction, settings, record).await?;
    let (Some(replica), Some(shadow)) = (&record.replica, &mut record.shadow) else { return Ok(()) };
    let structure = transaction.structure(&shadow.name).await?;
    let layout = Layout::new(&shadow.name, &record.definition, &structure, Usage::Shadow { has_key: false })?;
    let columns = layout.fields().map(|field| (field, &*field.column.name)).collect();
    transaction
        .target()
        .copy_rows(&RowCopy {
            from: &replica.name,
            to: &shadow.name,
            constants: Vec::new(),
            columns,
            scope: Default::default(),
        })
        .await?;
    record.state = ReplicaState::Loaded;
    if record.definition.has_usable_key() { add_key(transaction, shadow, &record.definition).await } else { Ok(()) }
}

/// Stops writing a replica, and gives up its load if it has one, without which its versions stop too. The record is yet to be saved.
pub(crate) async fn suspend(
    transaction: &mut Transaction,
    settings: &SinkConfig,
    record: &mut TableRecord,
    why: &str,
) -> Flow {
    drop_shadow(transaction, record).await?;
    if record.is_being_read() && settings.writes(OutputKind::Versions) {
        record.versioning.stop(VersionsState::Suspended, transaction.checkpoint().head.clock_micros);
    }
    (record.state, record.unwanted) = (ReplicaState::Suspended, false);
    report_suspension(transaction, settings, &record.definition, why);
    Ok(())
}

pub(crate) fn report_suspension(
    transaction: &mut Transaction,
    settings: &SinkConfig,
    definition: &Definition,
    why: &str,
) {
    let name = definition.table_name();
    tracing::warn!(help = reload_advice(settings, &name), "the replica of {name} is suspended: {why}");
    transaction.event("suspend", definition, why);
}
