//! Reads a file's rows as stored rows, a row group at a time.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use iceberg::spec::{DataFile, DataFileFormat, NestedFieldRef};
use parquet::errors::ParquetError;
use parquet::file::metadata::RowGroupMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::SchemaDescriptor;
use roaring::RoaringTreemap;
use txtrail_runtime::Result;

use super::decode::{Chunk, Decoder, Nulls, decoder};
use super::fetch::{Fetched, Fetcher};
use super::layout::Column;
use super::unreadable;
use crate::Store;

/// A batch of rows keeps its pages in memory, so wide rows come in smaller ones.
const BATCH_ROWS: u64 = 1024;
const BATCH_BYTES: u64 = 4 << 20;

/// Hands `each` the position and the values of every row, or of those in `only`, in order. Fields are found by their
/// ids, and one that the file lacks is null.
pub async fn read_rows(
    store: &Store,
    file: &DataFile,
    fields: &[NestedFieldRef],
    only: Option<&RoaringTreemap>,
    each: &mut dyn FnMut(u64, &[u8]) -> Result<()>,
) -> Result<()> {
    let path = file.file_path();
    if only.is_some_and(RoaringTreemap::is_empty) {
        return Ok(());
    }
    if file.file_format() != DataFileFormat::Parquet {
        return Err(unreadable(path, format!("it is in the format {}, and not Parquet", file.file_format())));
    }
    let fetcher = Fetcher::open(store, file).await?;
    let metadata = fetcher.metadata().await?;
    let columns = locate(metadata.file_metadata().schema_descr(), fields).map_err(|error| unreadable(path, error))?;
    let (mut positions, mut end) = (only.map(|only| only.iter().peekable()), 0);
    for group in metadata.row_groups() {
        let rows = end..end + group.num_rows().unsigned_abs();
        end = rows.end;
        if rows.is_empty() || positions.as_mut().is_some_and(|it| it.peek().is_none_or(|next| *next >= end)) {
            continue;
        }
        let ranges = columns.iter().filter_map(|(_, place)| *place).map(|place| byte_range(group, place));
        let fetched = fetcher.fetch(ranges.collect::<Option<_>>().ok_or_else(|| unreadable(path, "it is damaged"))?);
        let reader = GroupReader::new(group, fetched.await?, &columns, rows.clone());
        let mut reader = reader.map_err(|error| unreadable(path, error))?;
        let mut give = |position| each(position, reader.row(position).map_err(|error| unreadable(path, error))?);
        match &mut positions {
            Some(positions) => std::iter::from_fn(|| positions.next_if(|next| *next < end)).try_for_each(&mut give)?,
            None => rows.into_iter().try_for_each(&mut give)?,
        }
    }
    Ok(())
}

/// Finds each field's place among the file's columns.
fn locate<'a>(
    schema: &SchemaDescriptor,
    fields: &'a [NestedFieldRef],
) -> Result<Vec<(Column<'a>, Option<usize>)>, ParquetError> {
    let mut places = HashMap::new();
    for place in 0..schema.num_columns() {
        let info = schema.get_column_root(place).get_basic_info();
        if !info.has_id() {
            return Err(ParquetError::General(format!("its column {} has no field id", info.name())));
        }
        places.insert(info.id(), place);
    }
    fields.iter().map(|field| Ok((Column::of(field)?, places.get(&field.id).copied()))).collect()
}

fn byte_range(group: &RowGroupMetaData, place: usize) -> Option<Range<u64>> {
    let chunk = group.columns().get(place)?;
    let start = u64::try_from(chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset())).ok()?;
    Some(start..start + u64::try_from(chunk.compressed_size()).ok()?)
}

/// Gives the rows of one row group, by rising positions.
struct GroupReader {
    decoders: Vec<Box<dyn Decoder>>,
    batch_rows: u64,
    /// The rows that are decoded, and not yet given or passed over.
    ready: Range<u64>,
    end: u64,
    row: Vec<u8>,
}

impl GroupReader {
    fn new(
        group: &RowGroupMetaData,
        fetched: Fetched,
        columns: &[(Column, Option<usize>)],
        rows: Range<u64>,
    ) -> Result<Self, ParquetError> {
        let (fetched, count) = (Arc::new(fetched), rows.end - rows.start);
        let decoder = |(column, place): &(Column, Option<usize>)| -> Result<Box<dyn Decoder>, ParquetError> {
            let Some(place) = *place else { return Ok(Box::new(Nulls)) };
            let (chunk, is_optional) = (group.column(place), group.schema_descr().get_column_root(place).is_optional());
            let pages = Box::new(SerializedPageReader::new(fetched.clone(), chunk, count as usize, None)?);
            decoder(column, Chunk { descriptor: chunk.column_descr_ptr(), is_optional, pages })
        };
        let chunks = columns.iter().filter_map(|(_, place)| place.map(|place| group.column(place)));
        let row_bytes = chunks.map(|chunk| chunk.uncompressed_size().unsigned_abs()).sum::<u64>() / count;
        Ok(Self {
            decoders: columns.iter().map(decoder).collect::<Result<_, _>>()?,
            batch_rows: (BATCH_BYTES / row_bytes.max(1)).clamp(1, BATCH_ROWS),
            ready: rows.start..rows.start,
            end: rows.end,
            row: Vec::new(),
        })
    }

    fn row(&mut self, position: u64) -> Result<&[u8], ParquetError> {
        if position >= self.ready.end {
            let (skipped, rows) = (position - self.ready.end, self.batch_rows.min(self.end - position));
            self.decoders.iter_mut().try_for_each(|decoder| decoder.advance(skipped as usize, rows as usize))?;
            self.ready = position..position + rows;
        }
        while self.ready.start <= position {
            self.row.clear();
            self.decoders.iter_mut().for_each(|decoder| decoder.put_next(&mut self.row));
            self.ready.start += 1;
        }
        Ok(&self.row)
    }
}
