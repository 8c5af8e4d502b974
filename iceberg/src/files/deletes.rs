//! Position delete files. Each that txtrail writes is about one data file, and says so in the manifest, so that a reader
//! opens it for no other.

use std::collections::HashMap;
use std::sync::Arc;

use iceberg::spec::{DataContentType, DataFile, Datum, NestedField, NestedFieldRef, PrimitiveType, TableMetadata};
use parquet::data_type::{ByteArray, ByteArrayType, DataType, Int64Type};
use parquet::errors::ParquetError;
use parquet::file::writer::{SerializedFileWriter, SerializedRowGroupWriter};
use roaring::RoaringTreemap;
use txtrail_runtime::Result;
use txtrail_schemas::{Value, cells};

use super::data::Encoded;
use super::layout::{self, Column};
use super::{read_rows, unreadable, unwritable};
use crate::{Loaded, Store};

/// The ids that the specification reserves for the two columns.
const PATH_ID: i32 = 2_147_483_546;
const POSITION_ID: i32 = 2_147_483_545;
const BATCH_ROWS: usize = 1024;

fn fields() -> [NestedFieldRef; 2] {
    [
        NestedField::required(PATH_ID, "file_path", PrimitiveType::String.into()).into(),
        NestedField::required(POSITION_ID, "pos", PrimitiveType::Long.into()).into(),
    ]
}

/// Writes a file that deletes these rows of a data file. There must be at least one.
pub async fn write_deletes(table: &Loaded, file: &DataFile, positions: &RoaringTreemap) -> Result<DataFile> {
    let path = file.file_path();
    let mut deletes = encode(path, positions).map_err(unwritable)?;
    // The path's bounds are whole, since readers match them with the data file's path.
    let bounds = |position: Option<u64>| {
        HashMap::from([(PATH_ID, Datum::string(path)), (POSITION_ID, Datum::long(position.unwrap_or(0) as i64))])
    };
    let counts = |count| HashMap::from([(PATH_ID, count), (POSITION_ID, count)]);
    deletes
        .description
        .content(DataContentType::PositionDeletes)
        .partition(file.partition().clone())
        .partition_spec_id(spec_id(&table.metadata, file))
        .referenced_data_file(Some(path.into()))
        .value_counts(counts(positions.len()))
        .null_value_counts(counts(0))
        .lower_bounds(bounds(positions.min()))
        .upper_bounds(bounds(positions.max()));
    deletes.put(table).await
}

/// A `DataFile` does not tell its partition spec, so this finds the one that fits its partition.
fn spec_id(metadata: &TableMetadata, file: &DataFile) -> i32 {
    let mut specs = std::iter::once(metadata.default_partition_spec()).chain(metadata.partition_specs_iter());
    let fitting = specs.find(|spec| spec.fields().len() == file.partition().fields().len());
    fitting.unwrap_or(metadata.default_partition_spec()).spec_id()
}

fn encode(path: &str, positions: &RoaringTreemap) -> Result<Encoded, ParquetError> {
    let properties = layout::properties()
        .set_statistics_truncate_length(None)
        .set_column_index_truncate_length(None)
        .set_column_dictionary_enabled("pos".into(), false);
    let message = layout::message(&Column::all(&fields())?)?;
    let mut writer = SerializedFileWriter::new(Vec::new(), message, Arc::new(properties.build()))?;
    let mut group = writer.next_row_group()?;
    write_column::<ByteArrayType>(&mut group, std::iter::repeat_n(ByteArray::from(path), positions.len() as usize))?;
    write_column::<Int64Type>(&mut group, positions.iter().map(|position| position as i64))?;
    group.close()?;
    Encoded::finish(writer)
}

fn write_column<T: DataType>(
    group: &mut SerializedRowGroupWriter<Vec<u8>>,
    mut values: impl Iterator<Item = T::T>,
) -> Result<(), ParquetError> {
    let mut column = group.next_column()?.ok_or_else(|| ParquetError::General("a column is missing".into()))?;
    loop {
        let batch: Vec<_> = values.by_ref().take(BATCH_ROWS).collect();
        if batch.is_empty() {
            return column.close();
        }
        column.typed::<T>().write_batch(&batch, None, None)?;
    }
}

/// Reads a position delete file of any engine's. Returns the deleted rows by the path of their data file.
pub async fn read_deletes(store: &Store, file: &DataFile) -> Result<HashMap<String, RoaringTreemap>> {
    // The rows are sorted by path, so there is one run for each.
    let mut runs: Vec<(Vec<u8>, RoaringTreemap)> = Vec::new();
    let mut add = |_, row: &[u8]| {
        let mut values = cells(row).map(|(value, _)| value);
        let (Some(Value::Text(path)), Some(Value::Integer(position @ 0..))) = (values.next(), values.next()) else {
            return Err(unreadable(file.file_path(), "a row of it names no file and position"));
        };
        match runs.last_mut() {
            Some((last, positions)) if last == path => _ = positions.insert(position as u64),
            _ => runs.push((path.into(), RoaringTreemap::from([position as u64]))),
        }
        Ok(())
    };
    read_rows(store, file, &fields(), None, &mut add).await?;
    let mut deleted = HashMap::<_, RoaringTreemap>::new();
    for (path, positions) in runs {
        *deleted.entry(String::from_utf8_lossy(&path).into_owned()).or_default() |= positions;
    }
    Ok(deleted)
}
