//! Makes a source table's outputs ready for its changes: named, created, evolved, and each with its encoder.

use std::rc::Rc;

use iceberg::spec::{NestedField, Schema, SchemaRef};
use txtrail_iceberg::{Edit, LOAD, MAIN};
use txtrail_runtime::config::{OnError, OutputKind};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Change, ChangeKind, Definition, Kind, TableId, TableName, cells};

use super::encoder::{Encoder, Input, Origin};
use super::evolution::{self, Evolved};
use super::state::{FIELD_KEY, Placement};
use super::tables::{Slot, append_only};
use super::writer::Writer;
use super::{definitions, loads, naming};
use crate::plan::history::{admit_names, headers};
use crate::plan::{
    AcdTable, ChangeTable, HistoryLayout, NewColumn, OUTPUTS, ReplicaState, TableRecord, TargetDefinition, TargetTable,
};

/// Where one source table's changes go.
pub(super) struct Route {
    width: usize,
    pub rows: Option<Rows>,
    pub ct: Option<History<ChangeTable>>,
    pub acd: Option<History<AcdTable>>,
}

/// A replica, or the branch that its load fills.
pub(super) struct Rows {
    pub slot: Slot,
    pub whole: Encoder,
    /// Stores only the values that find a row.
    pub identity: Encoder,
    pub is_unique: bool,
    /// Two keys of the source may be stored as one, such as SQLite's 12 and '12'.
    pub may_merge_keys: bool,
    /// A change may find its row already changed, or not there yet.
    pub is_shadow: bool,
    takes_load: bool,
}

pub(super) struct History<T> {
    pub slot: Slot,
    pub table: T,
    pub encoder: Encoder,
}

impl Route {
    /// Returns the rows that a change goes to, unless it goes only to the history.
    #[inline]
    pub(super) fn rows_for(&self, change: &Change) -> Option<&Rows> {
        let rows = self.rows.as_ref()?;
        if change.kind == ChangeKind::Load { rows.takes_load } else { !(change.in_load && rows.takes_load) }
            .then_some(rows)
    }

    pub(super) fn fits(&self, change: &Change) -> bool {
        crate::plan::fits_width(change, self.width)
    }
}

/// Returns a table's route, after bringing its outputs in step with its definition and the settings. Work is open.
pub(super) async fn open(writer: &mut Writer, table: TableId) -> Result<Rc<Route>> {
    if let Some(route) = writer.routes.get(&table) {
        return Ok(route.clone());
    }
    let route = Rc::new(Box::pin(lay_out(writer, table)).await?);
    writer.routes.insert(table, route.clone());
    Ok(route)
}

async fn lay_out(writer: &mut Writer, table: TableId) -> Result<Route> {
    let (mut record, settings) = (writer.catalog.get(table)?.clone(), writer.settings());
    let source = record.definition.source().clone();
    record.definition = writer.catalog.map(&naming(&source), source, Some(&record))?;
    let mut route = Route { width: record.definition.columns.len(), rows: None, ct: None, acd: None };
    let may_suspend = |error: &Error| {
        settings.on_error != OnError::Stop && error.kind() == ErrorKind::Stop && !error.has_code(&[HALF_DONE])
    };
    if record.history_refusal.is_none() {
        match lay_out_history(writer, &mut record, &mut route).await {
            Err(error) if may_suspend(&error) => {
                (route.ct, route.acd) = (None, None);
                definitions::suspend_history(writer, &mut record, &error.summary()).await?;
            }
            outcome => outcome?,
        }
    }
    if std::mem::replace(&mut record.unrecorded, route.ct.is_none()) && route.ct.is_some() {
        writer.event("gap", &record.definition, "its change table was not written up to here");
    }
    match lay_out_rows(writer, &mut record).await {
        Err(error) if may_suspend(&error) => definitions::suspend(writer, &mut record, &error.summary()).await?,
        outcome => route.rows = outcome?,
    }
    writer.save(record);
    Ok(route)
}

const HALF_DONE: &str = "half done";

/// Marks the failure of a step that writes out the rows that wait. Suspending the table would commit without them.
fn half_done(error: Error) -> Error {
    error.with_code(HALF_DONE)
}

async fn lay_out_history(writer: &mut Writer, record: &mut TableRecord, route: &mut Route) -> Result<()> {
    let settings = writer.settings();
    if let Some(History { slot, table, encoder }) = open_history(writer, record, OutputKind::Ct).await? {
        route.ct = Some(History { slot, table: ChangeTable::new(table, &record.definition, &settings.ct), encoder });
    }
    if let Some(History { slot, table, encoder }) = open_history(writer, record, OutputKind::Acd).await? {
        route.acd = Some(History { slot, table: AcdTable::new(table, &record.definition, &settings.acd), encoder });
    }
    Ok(())
}

async fn open_history(
    writer: &mut Writer,
    record: &mut TableRecord,
    output: OutputKind,
) -> Result<Option<History<HistoryLayout>>> {
    let name = definitions::follow_name(writer, record, output).await?;
    let (definition, settings, naming) = (&record.definition, writer.settings(), naming(&record.definition));
    if !writer.catalog.wants(definition, output) {
        return Ok(None);
    }
    let headers = headers(&settings, &naming, output);
    admit_names(&naming, &headers, definition)?;
    let known = if output == OutputKind::Ct { &mut record.ct } else { &mut record.acd };
    let opened = if known.is_some() { writer.tables.open(&name, MAIN, append_only).await? } else { None };
    let (slot, table) = match (opened, known.clone()) {
        (Some(slot), Some(table)) => (slot, table),
        (_, missing) => {
            if missing.is_some() {
                writer.event(
                    "gap",
                    definition,
                    &format!("the history table {name} was missing, and was created again"),
                );
            }
            let schema = evolution::first_schema(definition, &settings, output)?;
            let created = writer.tables.create(&name, schema, day_field(&headers).as_deref()).await?;
            let table = evolution::found(&name, definition, Some(created.metadata.current_schema()));
            (writer.tables.open_found(&name, created, MAIN, append_only).await?, table)
        }
    };
    let (before, last_id) = (writer.tables.get(slot)?.schema().clone(), last_field_id(writer, slot)?);
    let placement = Placement { table: &table, schema: &before };
    let evolved = evolution::history(placement, definition, (&settings, output), last_id)?;
    let schema = set_schema(writer, slot, &evolved, append_only(&before), false).await.map_err(half_done)?;
    let table = known.insert(evolved.table);

    let layout = HistoryLayout::new(&headers, definition, table, &evolution::structure(schema.as_struct().fields()))?;
    let columns: Vec<_> = definition.columns.iter().filter_map(|it| Some((it, table.column(it.id)?))).collect();
    let origin = Origin::new(settings, definition);
    let encoder = Encoder::new(&schema, |field| {
        if let Some(place) = headers.iter().position(|it| it.name == field.name) {
            return Some(Input::of_header(place, &headers[place], field));
        }
        let place = columns.iter().position(|(_, stored)| stored.name == field.name)?;
        Some(Input::of_column(headers.len() + place, &origin, columns[place].0, field))
    });
    Ok(Some(History { slot, table: layout, encoder }))
}

/// Names the header that a history table is partitioned by.
fn day_field(headers: &[NewColumn]) -> Option<String> {
    headers.iter().find(|it| it.data_type.kind == Kind::Timestamp).map(|it| it.name.clone())
}

/// Creates the outputs of those of these tables that are new, side by side, since each takes several round trips.
pub(super) async fn create_ahead(writer: &mut Writer, tables: impl Iterator<Item = &Definition>) {
    let (catalog, settings, mut wanted) = (&writer.catalog, &writer.target.settings, Vec::new());
    for table in tables.filter(|table| catalog.find(table.id).is_none()) {
        let naming = naming(table);
        let Ok(definition) = catalog.map(&naming, table.clone(), None) else { continue };
        for output in OUTPUTS.into_iter().filter(|output| catalog.wants(table, *output)) {
            let name = definition.output_name(&naming, settings, output);
            let schema = evolution::first_schema(&definition, settings, output).ok();
            wanted.extend(schema.map(|schema| (name, schema, day_field(&headers(settings, &naming, output)))));
        }
    }
    if !wanted.is_empty() {
        let held: foldhash::HashSet<_> = catalog.records().flat_map(TableRecord::outputs).map(|it| &it.name).collect();
        wanted.retain(|(name, ..)| !held.contains(name));
        writer.tables.create_ahead(wanted).await;
    }
}

/// Lays out the replica or its load, whichever takes the changes now.
async fn lay_out_rows(writer: &mut Writer, record: &mut TableRecord) -> Result<Option<Rows>> {
    let name = definitions::follow_name(writer, record, OutputKind::Replica).await?;
    if !writer.catalog.wants(&record.definition, OutputKind::Replica) && record.state != ReplicaState::Retired {
        loads::give_up(writer, record).await?;
        (record.state, record.unwanted) = (ReplicaState::Suspended, true);
    }
    if record.replica.is_none() && (record.state == ReplicaState::Live || record.awaits_load()) {
        let slot = create_replica(writer, record, &name).await?;
        if record.state == ReplicaState::Live && writer.tables.get(slot)?.loaded().metadata.current_snapshot().is_some()
        {
            writer.tables.edit(slot).await?.clear();
        }
    }
    let (branch, table) = match (record.state, &record.replica, &record.shadow) {
        (ReplicaState::Live, Some(replica), _) => (MAIN, replica.clone()),
        (_, _, Some(shadow)) => (LOAD, shadow.clone()),
        _ => return Ok(None),
    };
    let Some(slot) = open_rows(writer, &table, branch).await? else {
        (record.replica, record.shadow) = (None, None);
        return definitions::suspend(writer, record, &format!("its replica {name} is missing from the lake"))
            .await
            .map(|()| None);
    };
    let (before, last_id) = (writer.tables.get(slot)?.schema().clone(), last_field_id(writer, slot)?);
    let placement = Placement { table: &table, schema: &before };
    let evolved = evolution::replica(placement, &record.definition, last_id, false)?;
    let fills = fills(writer, &record.definition, &evolved);
    if let Some(why) = evolved.obstacle.clone().or_else(|| fills.as_ref().err().map(Error::summary)) {
        writer.event("suspend", &record.definition, &format!("{why}, so it will be loaded again"));
        return definitions::await_load(writer, record, &why).await.map(|()| None);
    }
    let (identity, is_unique) = Placement { table: &evolved.table, schema: &evolved.schema }.identity();
    let is_rekeyed = placement.identity() != (identity.clone(), is_unique);
    let schema =
        set_schema(writer, slot, &evolved, (identity.clone(), is_unique), is_rekeyed).await.map_err(half_done)?;
    fill(writer, slot, fills?).await.map_err(half_done)?;
    *if branch == MAIN { &mut record.replica } else { &mut record.shadow } = Some(evolved.table);

    let (definition, origin) = (&record.definition, Origin::new(writer.settings(), &record.definition));
    let input = |field: &NestedField| {
        let place = definition.place_of(&field.name)?;
        Some(Input::of_column(place, &origin, &definition.columns[place], field))
    };
    let may_merge_keys = is_unique
        && definition.key_columns().any(|it| it.data_type.kind == Kind::Any || definition.has_own_type(it.id));
    Ok(Some(Rows {
        slot,
        whole: Encoder::new(&schema, input),
        identity: Encoder::new(&schema, |field| identity.contains(&field.id).then(|| input(field))?),
        is_unique,
        may_merge_keys,
        is_shadow: branch == LOAD,
        takes_load: record.state == ReplicaState::Loading,
    }))
}

/// Opens a replica or the branch of its load, unless the table is missing.
pub(super) async fn open_rows(writer: &mut Writer, table: &TargetTable, branch: &'static str) -> Result<Option<Slot>> {
    writer.tables.open(&table.name, branch, |schema| Placement { table, schema }.identity()).await
}

/// Gives a record a replica: a new table, or one that this sink has left before.
pub(super) async fn create_replica(writer: &mut Writer, record: &mut TableRecord, name: &TableName) -> Result<Slot> {
    let (definition, settings) = (&record.definition, writer.settings());
    let schema = evolution::first_schema(definition, &settings, OutputKind::Replica)?;
    let created = writer.tables.create(name, schema, None).await?;
    writer.target.admit_as_replica(&created)?;
    let table = evolution::found(name, definition, Some(created.metadata.current_schema()));
    let identity = |schema: &Schema| Placement { table: &table, schema }.identity();
    let slot = writer.tables.open_found(name, created, MAIN, identity).await?;
    record.replica = Some(table);
    Ok(slot)
}

/// Returns the highest field id that any of a table's files may have. A field that is added and dropped between two
/// commits is in no schema of the catalog.
pub(super) fn last_field_id(writer: &mut Writer, slot: Slot) -> Result<i32> {
    let metadata = &writer.tables.get(slot)?.loaded().metadata;
    let noted = writer.state.entries.get(&format!("{FIELD_KEY}{}", metadata.uuid())).and_then(|it| it.parse().ok());
    Ok(metadata.last_column_id().max(noted.unwrap_or(0)))
}

/// Gives a branch its next schema, and returns that. It does nothing if the branch has it, unless it `is_rekeyed`.
pub(super) async fn set_schema(
    writer: &mut Writer,
    slot: Slot,
    evolved: &Evolved,
    (identity, is_unique): (Vec<i32>, bool),
    is_rekeyed: bool,
) -> Result<SchemaRef> {
    if is_rekeyed || writer.tables.get(slot)?.schema().as_struct() != evolved.schema.as_struct() {
        let table = writer.tables.edit(slot).await?;
        table.set_schema(evolved.schema.clone().into(), identity, is_unique).await?;
        let key = format!("{FIELD_KEY}{}", table.loaded().metadata.uuid());
        writer.set_entry(key, Some(evolved.last_id.to_string()));
        writer.backlog.has_work = true;
    }
    Ok(writer.tables.get(slot)?.schema().clone())
}

/// Lists the place and the stored value of each new column that has one in the rows that exist.
fn fills(writer: &Writer, definition: &TargetDefinition, evolved: &Evolved) -> Result<Vec<(usize, Vec<u8>)>> {
    let mut fills = Vec::new();
    for &place in &evolved.added {
        let (column, field) = (&definition.columns[place], &evolved.schema.as_struct().fields()[place]);
        let Some(row) = NewColumn::of(definition, column).fill_row() else { continue };
        let (input, mut stored) =
            (Input::of_column(0, &Origin::new(writer.settings(), definition), column, field), Vec::new());
        row.values().try_for_each(|value| input.put(value, &mut stored, &mut Vec::new()))?;
        fills.push((place, stored));
    }
    Ok(fills)
}

/// Writes these values into every row, since format version 2 has no defaults.
async fn fill(writer: &mut Writer, slot: Slot, fills: Vec<(usize, Vec<u8>)>) -> Result<()> {
    let mut edit = |row: &[u8], out: &mut Vec<u8>| {
        for (place, (_, own)) in cells(row).enumerate() {
            out.extend_from_slice(fills.iter().find(|(at, _)| *at == place).map_or(own, |(_, fill)| fill));
        }
        Ok(Edit::Changed)
    };
    if !fills.is_empty() {
        writer.tables.edit(slot).await?.rewrite(&|_| true, &mut edit, false).await?;
    }
    Ok(())
}
