//! Shows `verify` the replicas of a lake.
//!
//! A commit goes to the state table first, and then to the others. So a replica that has the same snapshot before and
//! after a reading of the state, which shows no unfinished commit, stands at that state's checkpoint.

use std::collections::BTreeMap;
use std::rc::Rc;

use async_trait::async_trait;
use iceberg::spec::NestedFieldRef;
use txtrail_iceberg::{Cache, Catalog, Lake, Loaded, MAIN, Table};
use txtrail_runtime::db::sqlite;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::snapshot::{EachRow, SnapshotReader};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{TableName, Value, cells};

use super::state::{self, Placement};
use super::values::Converter;
use super::{IcebergTarget, encoder};
use crate::destination::{Checkpoint, Stored};
use crate::plan::{
    Comparison, Field, Losses, Query, SourceType, Structure, TableRecord, TargetColumn, Test, fold, reload_advice,
};
use crate::verify::{Difference, Hasher, Repaired, Replica, Replicas, RoundTrip, Subject};

pub(crate) struct IcebergReplicas {
    target: IcebergTarget,
    connection: Option<(Rc<dyn Catalog>, Lake)>,
    /// The replicas of the open snapshot.
    held: BTreeMap<TableName, Loaded>,
    /// The fields of each that has been opened, in the order of the source's columns.
    columns: BTreeMap<TableName, (Vec<NestedFieldRef>, Vec<Converter>)>,
}

impl IcebergReplicas {
    pub(crate) fn new(target: &IcebergTarget) -> Self {
        Self { target: target.clone(), connection: None, held: BTreeMap::new(), columns: BTreeMap::new() }
    }

    fn connection(&self) -> Result<&(Rc<dyn Catalog>, Lake)> {
        self.connection.as_ref().ok_or_else(|| Error::transient("not connected"))
    }

    fn missing(&self, record: &TableRecord) -> Error {
        let table = record.definition.table_name();
        Error::stop(format!("the replica of {table} is missing from the lake, or lacks a column"))
            .help(reload_advice(&self.target.settings, table))
    }

    async fn load(&self, records: &[TableRecord]) -> Result<BTreeMap<TableName, Loaded>> {
        let mut tables = BTreeMap::new();
        for record in records {
            let name = &record.replica.as_ref().ok_or_else(|| self.missing(record))?.name;
            tables.insert(name.clone(), self.connection()?.0.load(name).await?.ok_or_else(|| self.missing(record))?);
        }
        Ok(tables)
    }
}

#[async_trait(?Send)]
impl Replicas for IcebergReplicas {
    async fn connect(&mut self) -> Result<Option<(Stored, ProducerState)>> {
        let catalog = self.target.catalog(false).await?;
        let lake = self.target.lake_in(catalog.clone()).await?;
        let Some(found) = lake.read_state().await? else { return Ok(None) };
        let (stored, notes) = state::read(&found, lake.requests().await?)?;
        self.connection = Some((catalog, lake));
        Ok((stored.checkpoint.head.sequence > 0).then_some((stored, notes)))
    }

    fn disconnect(&mut self) {
        *self = Self::new(&self.target);
    }

    async fn hold(&mut self, subject: &Subject) -> Result<Checkpoint> {
        let moved = || Error::transient("the replica keeps being altered or loaded");
        let before = self.load(&subject.records).await?;
        let found = self.connection()?.1.read_state().await?.ok_or_else(moved)?;
        if self.connection()?.1.is_unfinished().await? {
            return Err(Error::transient("the sink's last commit has not reached all its tables")
                .help("start the sink, which finishes it"));
        }
        let (Stored { checkpoint, records }, _) = state::read(&found, BTreeMap::new())?;
        if !subject.records.iter().all(|record| records.contains(record)) {
            return Err(moved());
        }
        self.held = self.load(&subject.records).await?;
        let version = |table: &Loaded| (table.metadata.uuid(), table.metadata.current_snapshot_id());
        if before.values().map(version).ne(self.held.values().map(version)) {
            return Err(Error::transient("the sink commits too often for a snapshot").help("lengthen commit_interval"));
        }
        Ok(checkpoint)
    }

    async fn hold_rows(&mut self, subject: &Subject) -> Result<()> {
        self.held = self.load(&subject.records[..1]).await?;
        Ok(())
    }

    async fn open(&mut self, record: &TableRecord) -> Result<Replica> {
        let table = record.replica.as_ref().ok_or_else(|| self.missing(record))?;
        let schema = self.held.get(&table.name).ok_or_else(|| self.missing(record))?.metadata.current_schema();
        let (placement, definition, settings) =
            (Placement { table, schema }, &record.definition, &self.target.settings);
        let (mut stored, mut converters, mut fields, mut round_trips) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        for column in &definition.columns {
            let field = placement.field(column.id).ok_or_else(|| self.missing(record))?;
            let converter = encoder::converter(settings, definition, column, &field.field_type);
            let may_respell = definition.engine == sqlite::ENGINE
                || definition.has_own_type(column.id)
                || field.field_type.is_nested()
                || definition.unfit(settings, column.id).is_some();
            round_trips.push(may_respell.then(|| round_trip(converter.clone())));
            // No column is NOT NULL, so no table is cut into ranges, each of which would read all its files.
            let (name, native) = (field.name.clone(), field.field_type.to_string());
            let values = SourceType::new(&definition.engine, &column.data_type);
            fields.push(Field { column: TargetColumn { name, native, ..TargetColumn::default() }, values });
            stored.push(field.clone());
            converters.push(converter);
        }
        self.columns.insert(table.name.clone(), (stored, converters));
        let columns = fields.iter().map(|field| field.column.clone()).collect();
        let structure = Structure { columns, cased_names: true, ..Structure::default() };
        let (name, losses) = (table.name.clone(), Losses::default());
        Ok(Replica { name, fields, structure, losses, round_trips, lacks_indexes: true })
    }

    /// Answers the queries of a table that is compared whole: all its columns, of the rows that have some values.
    async fn scan(&mut self, query: &Query<'_>, each: &mut EachRow<'_>) -> Result<()> {
        let unknown = || Error::stop(format!("cannot ask that of the replica {}", query.table));
        let (loaded, (fields, converters)) =
            self.held.get(query.table).zip(self.columns.get(query.table)).ok_or_else(unknown)?;
        let place = |test: &Test| fields.iter().position(|field| field.name == test.field.column.name);
        let tests =
            query.tests.iter().map(|it| Some((place(it).filter(|_| it.comparison == Comparison::Equal)?, it.value)));
        let tests: Vec<_> = tests.collect::<Option<_>>().ok_or_else(unknown)?;
        match query.limit {
            Some(0) => return Ok(()),
            None if query.order.is_empty() && query.wanted.len() == fields.len() => {}
            _ => return Err(unknown()),
        }
        let mut restored = Vec::new();
        let mut restore = |row: &[u8]| {
            restored.clear();
            cells(row)
                .zip(converters)
                .try_for_each(|((value, _), converter)| converter.restore(value, &mut restored))?;
            let passes = |(place, wanted): &(usize, Value)| match (*wanted, cells(&restored).nth(*place)) {
                (Value::Text(wanted), Some((Value::Text(found), _))) if query.folded => fold(wanted) == fold(found),
                (wanted, found) => found.is_some_and(|(found, _)| found == wanted),
            };
            if tests.iter().all(passes) { each(&restored) } else { Ok(()) }
        };
        Table::open(loaded.clone(), MAIN, Vec::new(), false, &Cache::new(None)?).await?.scan(fields, &mut restore).await
    }

    async fn release(&mut self) -> Result<()> {
        self.held.clear();
        self.columns.clear();
        Ok(())
    }

    async fn repair(
        &mut self,
        _: &mut dyn SnapshotReader,
        subject: &Subject,
        _: &Hasher,
        _: &[Difference],
    ) -> Result<Repaired> {
        let reload = reload_advice(&self.target.settings, subject.table().table_name());
        Err(Error::stop("a lake's rows cannot be repaired one by one").help(reload))
    }
}

fn round_trip(converter: Converter) -> RoundTrip {
    Rc::new(move |value, out| {
        let mut stored = Vec::new();
        converter.store(value, &mut stored).is_ok()
            && cells(&stored).next().is_some_and(|(stored, _)| converter.restore(stored, out).is_ok())
    })
}
