//! Writes data files.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use bytes::Bytes;
use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, DataFileFormat, Literal, PartitionSpec, PrimitiveType, Schema,
    SchemaRef, Struct, Transform,
};
use parquet::basic::Compression;
use parquet::file::metadata::{ParquetMetaData, RowGroupMetaData};
use parquet::file::properties::EnabledStatistics;
use parquet::file::writer::SerializedFileWriter;
use parquet::schema::types::SchemaDescriptor;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Value, cells};

use super::encode::write_row_group;
use super::layout::{self, Column};
use super::statistics::Statistics;
use super::unwritable;
use crate::{Loaded, failure};

/// A row group ends at either of these. It is the least that a reader fetches.
const GROUP_BYTES: usize = 16 << 20;
const GROUP_ROWS: usize = 1 << 18;
/// To compress a page takes two more copies of it, for which a longer value leaves no memory.
const COMPRESSED_VALUE_BYTES: usize = 64 << 20;
const DAY_MICROS: i64 = 86_400_000_000;

/// Writes stored rows, end to end, in their order: one file, or in a table that is partitioned by day, one for each day.
///
/// They are encoded on another thread, which starts at once, so the caller may do other work before it awaits this.
pub fn write_data(
    table: &Loaded,
    schema: &SchemaRef,
    rows: Bytes,
) -> impl Future<Output = Result<Vec<DataFile>>> + Send + use<> {
    let (table, schema) = (table.clone(), schema.clone());
    let spec = table.metadata.default_partition_spec().clone();
    let encoding = tokio::task::spawn_blocking(move || encode(&schema, &spec, &rows));
    async move {
        let encoded = encoding.await.map_err(unwritable).and_then(|encoded| encoded);
        let mut files = Vec::new();
        for file in encoded.map_err(|error| error.context(format!("cannot write to {}", table.name)))? {
            files.push(file.put(&table).await?);
        }
        Ok(files)
    }
}

/// A Parquet file in memory, and what a manifest will say of it.
pub(super) struct Encoded {
    bytes: Bytes,
    pub description: DataFileBuilder,
}

impl Encoded {
    pub(super) fn finish(mut writer: SerializedFileWriter<Vec<u8>>) -> parquet::errors::Result<Self> {
        let metadata = writer.finish()?;
        let bytes = Bytes::from(std::mem::take(writer.inner_mut()));
        let start = |group: &RowGroupMetaData| Some(group.columns().first()?.byte_range().0 as i64);
        let mut description = DataFileBuilder::default();
        description
            .file_format(DataFileFormat::Parquet)
            .file_size_in_bytes(bytes.len() as u64)
            .record_count(metadata.file_metadata().num_rows() as u64)
            .column_sizes(column_sizes(&metadata))
            .split_offsets(metadata.row_groups().iter().map(start).collect());
        Ok(Self { bytes, description })
    }

    pub(super) async fn put(mut self, table: &Loaded) -> Result<DataFile> {
        let path = table.new_path("data", "parquet");
        table.store.file_io().new_output(&path).map_err(failure)?.write(self.bytes).await.map_err(failure)?;
        self.description.file_path(path).build().map_err(unwritable)
    }
}

fn column_sizes(metadata: &ParquetMetaData) -> HashMap<i32, u64> {
    let mut sizes = HashMap::new();
    for chunk in metadata.row_groups().iter().flat_map(RowGroupMetaData::columns) {
        let id = chunk.column_descr().self_type().get_basic_info().id();
        *sizes.entry(id).or_default() += chunk.compressed_size() as u64;
    }
    sizes
}

fn encode(schema: &Schema, spec: &PartitionSpec, rows: &Bytes) -> Result<Vec<Encoded>> {
    let columns = Column::all(schema.as_struct().fields()).map_err(unwritable)?;
    let day_column = day_column(&columns, spec)?;
    let parts = survey(&columns, day_column, rows).ok_or_else(|| unwritable("the rows do not have its columns"))?;
    let file = |(day, part): (Option<i32>, Part)| {
        let mut file = part.encode(&columns, rows).map_err(unwritable)?;
        let partition = Struct::from_iter(day_column.map(|_| day.map(Literal::date)));
        file.description.content(DataContentType::Data).partition(partition).partition_spec_id(spec.spec_id());
        Ok(file)
    };
    parts.into_iter().map(file).collect()
}

/// Returns the place of the column by whose day the table is partitioned, if it is.
fn day_column(columns: &[Column], spec: &PartitionSpec) -> Result<Option<usize>> {
    let place = match spec.fields() {
        [] => return Ok(None),
        [only] if only.transform == Transform::Day => columns.iter().position(|it| it.field.id == only.source_id),
        _ => None,
    };
    place.map(Some).ok_or_else(|| {
        let fields: Vec<_> = spec.fields().iter().map(|field| &*field.name).collect();
        Error::stop(format!("it is partitioned by {}, which txtrail cannot write", fields.join(", ")))
            .help("take back the change of its partitioning: a replica has none, and a history table has one by day")
    })
}

/// The rows that go into one file.
struct Part<'a> {
    /// For each row group, where its rows begin.
    groups: Vec<Vec<u32>>,
    last_group_bytes: usize,
    statistics: Vec<Statistics<'a>>,
}

/// Finds the rows, parts them by day, and gathers their statistics. Gives None if they are not whole.
fn survey<'a>(
    columns: &[Column],
    day_column: Option<usize>,
    rows: &'a [u8],
) -> Option<BTreeMap<Option<i32>, Part<'a>>> {
    let (mut parts, mut start) = (BTreeMap::new(), 0);
    u32::try_from(rows.len()).ok().filter(|&length| length == 0 || !columns.is_empty())?;
    while start < rows.len() {
        let mut row = cells(&rows[start..]);
        let day = match day_column {
            Some(place) => day_of(columns[place].primitive, row.clone().nth(place)?.0),
            None => None,
        };
        let (part, mut length) = (parts.entry(day).or_insert_with(|| Part::new(columns)), 0);
        for (column, statistics) in columns.iter().zip(&mut part.statistics) {
            let (value, cell) = row.next()?;
            length += cell.len();
            statistics.longest_bytes = statistics.longest_bytes.max(cell.len());
            if !column.is_list() {
                statistics.add(column.primitive, value);
            }
        }
        part.add_row(start as u32, length);
        start += length;
    }
    Some(parts)
}

fn day_of(primitive: &PrimitiveType, value: Value) -> Option<i32> {
    let Value::Integer(number) = value else { return None };
    Some(if *primitive == PrimitiveType::Date { number } else { number.div_euclid(DAY_MICROS) } as i32)
}

impl Part<'_> {
    fn new(columns: &[Column]) -> Self {
        let statistics = columns.iter().map(|_| Statistics::default()).collect();
        Self { groups: Vec::new(), last_group_bytes: 0, statistics }
    }

    fn add_row(&mut self, start: u32, length: usize) {
        match self.groups.last_mut() {
            Some(group) if group.len() < GROUP_ROWS && self.last_group_bytes < GROUP_BYTES => group.push(start),
            _ => {
                self.groups.push(vec![start]);
                self.last_group_bytes = 0;
            }
        }
        self.last_group_bytes += length;
    }

    fn encode(mut self, columns: &[Column], rows: &Bytes) -> parquet::errors::Result<Encoded> {
        let (message, mut properties) = (layout::message(columns)?, layout::properties());
        for (column, statistics) in SchemaDescriptor::new(message.clone()).columns().iter().zip(&self.statistics) {
            if statistics.longest_bytes > COMPRESSED_VALUE_BYTES {
                properties = properties.set_column_compression(column.path().clone(), Compression::UNCOMPRESSED);
            }
            // Parquet's own bounds have no count of NaN beside them, so a reader would take it that there is none.
            if statistics.nans > 0 {
                properties = properties.set_column_statistics_enabled(column.path().clone(), EnabledStatistics::None);
            }
        }
        let mut writer = SerializedFileWriter::new(Vec::new(), message, Arc::new(properties.build()))?;
        let count = self.groups.iter().map(Vec::len).sum::<usize>() as u64;
        self.groups.drain(..).try_for_each(|starts| write_row_group(&mut writer, columns, rows, starts))?;
        let mut file = Encoded::finish(writer)?;
        self.describe(columns, count, &mut file.description);
        Ok(file)
    }

    /// A list has no statistics, as with Iceberg's own writers.
    fn describe(&self, columns: &[Column], count: u64, description: &mut DataFileBuilder) {
        let [mut values, mut nulls, mut nans] = [const { Vec::new() }; 3];
        let [mut lower, mut upper] = [const { Vec::new() }; 2];
        for (column, statistics) in columns.iter().zip(&self.statistics).filter(|(column, _)| !column.is_list()) {
            let (id, [least, greatest]) = (column.field.id, statistics.bounds(column.primitive));
            values.push((id, count));
            nulls.push((id, statistics.nulls));
            nans.extend(column.field.field_type.is_floating_type().then_some((id, statistics.nans)));
            lower.extend(least.map(|bound| (id, bound)));
            upper.extend(greatest.map(|bound| (id, bound)));
        }
        description
            .value_counts(HashMap::from_iter(values))
            .null_value_counts(HashMap::from_iter(nulls))
            .nan_value_counts(HashMap::from_iter(nans))
            .lower_bounds(HashMap::from_iter(lower))
            .upper_bounds(HashMap::from_iter(upper));
    }
}
