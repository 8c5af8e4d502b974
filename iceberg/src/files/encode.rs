//! Writes a row group of stored rows. It takes one column at a time, so only that column's pages are being built.

use bytes::Bytes;
use iceberg::spec::PrimitiveType;
use parquet::column::writer::{ColumnWriter, ColumnWriterImpl};
use parquet::data_type::{ByteArray, DataType};
use parquet::errors::{ParquetError, Result};
use parquet::file::writer::SerializedFileWriter;
use txtrail_schemas::{Value, cells};

use super::layout::Column;
use super::statistics::unscaled;

/// The writer looks at a page's size only between batches, so a batch ends at either of these.
const BATCH_ROWS: usize = 1024;
const BATCH_BYTES: usize = 128 << 10;

/// Writes the rows that begin at `starts`.
pub(super) fn write_row_group(
    file: &mut SerializedFileWriter<Vec<u8>>,
    columns: &[Column],
    rows: &Bytes,
    mut starts: Vec<u32>,
) -> Result<()> {
    let mut group = file.next_row_group()?;
    for column in columns {
        let mut writer = group.next_column()?.ok_or_else(|| mismatch(column))?;
        Cursors { column, rows, places: &mut starts }.write(writer.untyped())?;
        writer.close()?;
    }
    group.close().map(drop)
}

fn mismatch(Column { field, .. }: &Column) -> ParquetError {
    ParquetError::General(format!("column {} has a value that is not of its type, {}", field.name, field.field_type))
}

/// Where each row's cell for a column begins. Writing the column moves them on to the next.
struct Cursors<'a> {
    column: &'a Column<'a>,
    rows: &'a Bytes,
    places: &'a mut [u32],
}

impl Cursors<'_> {
    fn write(self, writer: &mut ColumnWriter) -> Result<()> {
        let (rows, is_decimal) = (self.rows, matches!(self.column.primitive, PrimitiveType::Decimal { .. }));
        let shared = |bytes: &[u8]| ByteArray::from(rows.slice_ref(bytes));
        let integer = |value: Value| match value {
            Value::Integer(integer) if !is_decimal => Some(integer),
            Value::Bytes(bytes) if is_decimal => unscaled(bytes)?.try_into().ok(),
            _ => None,
        };
        let float = |value: Value| if let Value::Float(float) = value { Some(float) } else { None };
        match writer {
            ColumnWriter::BoolColumnWriter(writer) => {
                self.write_as(writer, |value| if let Value::Boolean(boolean) = value { Some(boolean) } else { None })
            }
            ColumnWriter::Int32ColumnWriter(writer) => self.write_as(writer, |value| integer(value)?.try_into().ok()),
            ColumnWriter::Int64ColumnWriter(writer) => self.write_as(writer, integer),
            ColumnWriter::FloatColumnWriter(writer) => self.write_as(writer, |value| Some(float(value)? as f32)),
            ColumnWriter::DoubleColumnWriter(writer) => self.write_as(writer, float),
            ColumnWriter::ByteArrayColumnWriter(writer) => self.write_as(writer, |value| match value {
                Value::Text(bytes) | Value::Bytes(bytes) => Some(shared(bytes)),
                _ => None,
            }),
            ColumnWriter::FixedLenByteArrayColumnWriter(writer) => {
                let length = writer.get_descriptor().type_length() as usize;
                self.write_as(writer, |value| match value {
                    Value::Bytes(bytes) if bytes.len() == length => Some(shared(bytes).into()),
                    // All bits beyond the length must repeat the sign.
                    Value::Bytes(bytes) if is_decimal && matches!(unscaled(bytes)? >> (8 * length - 1), -1 | 0) => {
                        Some(shared(&bytes[bytes.len() - length..]).into())
                    }
                    _ => None,
                })
            }
            ColumnWriter::Int96ColumnWriter(_) => Err(mismatch(self.column)),
        }
    }

    fn write_as<T: DataType>(
        self,
        writer: &mut ColumnWriterImpl<T>,
        convert: impl Fn(Value) -> Option<T::T>,
    ) -> Result<()> {
        let (column, is_list) = (self.column, self.column.is_list());
        let mut batch = Batch { present: writer.get_descriptor().max_def_level(), ..Batch::default() };
        let (mut rows, mut bytes) = (0, 0);
        for place in self.places {
            let (value, cell) = cells(&self.rows[*place as usize..]).next().ok_or_else(|| mismatch(column))?;
            *place += cell.len() as u32;
            let added =
                if is_list { batch.add_list(column, value, &convert) } else { batch.add(column, value, &convert) };
            added.ok_or_else(|| mismatch(column))?;
            (rows, bytes) = (rows + 1, bytes + cell.len());
            if rows == BATCH_ROWS || bytes >= BATCH_BYTES {
                batch.flush(writer)?;
                (rows, bytes) = (0, 0);
            }
        }
        batch.flush(writer)
    }
}

/// Values, with the levels that tell Parquet where the nulls are and where a list begins.
#[derive(Default)]
struct Batch<T> {
    /// The definition level of a value that is there.
    present: i16,
    values: Vec<T>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
}

impl<T> Batch<T> {
    #[inline]
    fn add(&mut self, column: &Column, value: Value, convert: &impl Fn(Value) -> Option<T>) -> Option<()> {
        let is_null = matches!(value, Value::Null) && !column.leaf.required;
        if !is_null {
            self.values.push(convert(value)?);
        }
        self.definitions.push(self.present - i16::from(is_null));
        Some(())
    }

    fn add_list(&mut self, column: &Column, list: Value, convert: &impl Fn(Value) -> Option<T>) -> Option<()> {
        match list {
            Value::Null if !column.field.required => self.definitions.push(0),
            Value::Bytes([]) => self.definitions.push((!column.field.required).into()),
            Value::Bytes(elements) => cells(elements).try_for_each(|(value, _)| self.add(column, value, convert))?,
            _ => return None,
        }
        self.repetitions.push(0);
        self.repetitions.resize(self.definitions.len(), 1);
        Some(())
    }

    fn flush<D: DataType<T = T>>(&mut self, writer: &mut ColumnWriterImpl<D>) -> Result<()> {
        if !self.definitions.is_empty() {
            let repetitions = Some(&self.repetitions[..]).filter(|levels| !levels.is_empty());
            writer.write_batch(&self.values, (self.present > 0).then_some(&self.definitions[..]), repetitions)?;
        }
        self.values.clear();
        self.definitions.clear();
        self.repetitions.clear();
        Ok(())
    }
}
