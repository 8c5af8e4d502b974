//! Creates and alters versions tables. They follow a definition as other history tables do, and their present versions
//! follow it as the source's rows did.

use std::rc::Rc;

use txtrail_runtime::config::{OutputKind, SinkConfig};
use txtrail_schemas::{Column, Definition};

use super::history;
use crate::destination::Flow;
use crate::plan::versions::{ColumnChange, VALID_TO, VersionsState, VersionsTable, headers, index_columns, index_step};
use crate::plan::{Catalog, Ddl, NewColumn, ReplicaState, Structure, TableRecord, admit_changes, reload_advice};
use crate::sql::transaction::Transaction;

/// Brings the versions table in step with the record's definition, and lays it out, if the sink writes it. If it cannot
/// follow, `on_error` may suspend it.
pub(super) async fn open(
    transaction: &mut Transaction,
    catalog: &Catalog,
    record: &mut TableRecord,
) -> Flow<Option<Rc<VersionsTable>>> {
    if !catalog.wants(&record.definition, OutputKind::Versions) {
        record.versioning.stop(VersionsState::Waiting, transaction.checkpoint().head.clock_micros);
        return Ok(None);
    }
    if record.versioning.state == VersionsState::Suspended {
        return Ok(None);
    }
    let mut opened = record.clone();
    transaction.begin_table_work();
    let outcome = follow(transaction, catalog, &mut opened).await;
    match transaction.end_table_work(outcome).await? {
        Ok(table) => {
            *record = opened;
            Ok(table.map(Rc::new))
        }
        Err(error) => {
            suspend(transaction, catalog.settings(), record, &error.summary());
            Ok(None)
        }
    }
}

/// Creates the versions table with its indexes, if the sink writes it and the target has none.
pub(super) async fn create(transaction: &mut Transaction, catalog: &Catalog, record: &mut TableRecord) -> Flow {
    history::create_missing(transaction, catalog, record, OutputKind::Versions).await?;
    add_indexes(transaction, catalog.settings(), record, &Structure::default()).await
}

/// Stops writing a table's versions until it is reloaded. The record is yet to be saved.
pub(crate) fn suspend(transaction: &mut Transaction, settings: &SinkConfig, record: &mut TableRecord, why: &str) {
    let name = record.definition.table_name();
    record.versioning.stop(VersionsState::Suspended, transaction.checkpoint().head.clock_micros);
    tracing::warn!(help = reload_advice(settings, &name), "the versions of {name} are suspended: {why}");
    transaction.event("suspend", &record.definition, &format!("its versions cannot be written: {why}"));
}

async fn follow(
    transaction: &mut Transaction,
    catalog: &Catalog,
    record: &mut TableRecord,
) -> Flow<Option<VersionsTable>> {
    let before = match &record.versions {
        Some(table) if transaction.inspect(&table.name).await?.is_some() => Some(table.columns.clone()),
        // It is made again, empty.
        Some(_) => {
            record.versioning = Default::default();
            None
        }
        None => None,
    };
    let Some(layout) = history::open(transaction, catalog, record, OutputKind::Versions).await? else {
        return Ok(None);
    };
    if let Some((before, table)) = before.as_ref().zip(record.versions.as_mut())
        && catalog.settings().has_constants()
        && before.iter().any(|old| table.column(old.id).is_none_or(|it| it.name != old.name))
    {
        // A tenant's values move to another column, and the indexes stay with the old one.
        record.versioning.indexed = None;
        table.lookups.clear();
    }
    let added = before.map_or(Vec::new(), |before| note_new_columns(record, &before, transaction.moment().micros));
    let structure = transaction.structure(&layout.insert.table).await?;
    add_indexes(transaction, catalog.settings(), record, &structure).await?;
    let Some(table) = &record.versions else { return Ok(None) };
    let (structure, definition) = (transaction.structure(&table.name).await?, &record.definition);
    admit_changes(&table.name, &structure)?;
    let versions = VersionsTable::new(layout, definition, (table, &structure), &record.versioning)?;
    for place in added {
        let Some(fill) = NewColumn::of(definition, &definition.columns[place]).fill_row() else { continue };
        transaction.attempt(async |target| target.write(&[versions.fill(place, &fill)]).await).await??;
    }
    Ok(Some(versions))
}

/// Records the columns that the table has gained since it had those `before`. Returns the places of those that are new
/// to the source too.
fn note_new_columns(record: &mut TableRecord, before: &[Column], micros: i64) -> Vec<usize> {
    let (definition, versioning): (&Definition, _) = (&record.definition, &mut record.versioning);
    let earlier = |id: i32| before.iter().find(|it| it.id == id);
    // Columns are set aside in the definition's order, under falling ids.
    let ids = record.versions.iter().flat_map(|it| &it.columns).map(|it| it.id);
    let (mut set_aside, mut added) =
        (ids.filter(|id| *id < 0 && earlier(*id).is_none()).collect::<Vec<_>>(), Vec::new());
    set_aside.sort_unstable();
    for (place, Column { id, data_type, .. }) in definition.columns.iter().enumerate() {
        let set_aside = match earlier(*id) {
            Some(it) if it.data_type.holds(data_type) || data_type.holds(&it.data_type) => continue,
            Some(_) => set_aside.pop(),
            None => None,
        };
        added.extend(set_aside.is_none().then_some(place));
        versioning.column_changes.push(ColumnChange { id: *id, micros, set_aside, is_carried: set_aside.is_none() });
        if definition.identity().contains(&place) && (set_aside.is_some() || definition.has_usable_key()) {
            (versioning.state, versioning.is_outdated, versioning.indexed) = (VersionsState::Waiting, true, None);
        }
    }
    added
}

/// Adds the indexes by which changes and cascades find present versions.
async fn add_indexes(
    transaction: &mut Transaction,
    settings: &SinkConfig,
    record: &mut TableRecord,
    structure: &Structure,
) -> Flow {
    let (Some(table), definition) = (&mut record.versions, &record.definition) else { return Ok(()) };
    let (dialect, indexed) = (transaction.dialect(), &mut record.versioning.indexed);
    let (headers, wanted) =
        (headers(&settings.versions, &dialect.naming), index_columns(definition, dialect.indexes_long_text));
    // Any columns serve a table that has no key.
    let serves = |ids: &Vec<i32>| match definition.key.is_empty() && !ids.is_empty() {
        true => ids.iter().all(|id| definition.column(*id).is_some()),
        false => *ids == wanted,
    };
    if !indexed.as_ref().is_some_and(serves) && record.state != ReplicaState::Retired {
        let step = index_step(&headers, definition, &wanted);
        if !structure.indexes.iter().any(|names| step == Ddl::AddIndex(names.clone())) {
            transaction.alter(&table.name, &step).await?;
        }
        *indexed = Some(wanted);
    }
    while let Some(reference) = table.missing_lookup(definition) {
        let columns = reference.columns.iter().filter_map(|id| definition.column(*id));
        let by = columns.map(|column| NewColumn::of(definition, column)).chain([headers[VALID_TO].clone()]).collect();
        transaction.alter(&table.name, &Ddl::AddLookup { by, folded: reference.folded }).await?;
        table.lookups.push(reference.columns.clone());
    }
    Ok(())
}
