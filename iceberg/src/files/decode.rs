//! Turns one column of a row group into cells. The file may be another engine's, and older than a promotion of its type.

use iceberg::spec::PrimitiveType as Stored;
use parquet::basic::{ConvertedType, LogicalType, TimeUnit, Type as Physical};
use parquet::column::page::PageReader;
use parquet::column::reader::ColumnReaderImpl;
use parquet::data_type::{
    BoolType, ByteArrayType, DataType, DoubleType, FixedLenByteArrayType, FloatType, Int32Type, Int64Type,
};
use parquet::errors::{ParquetError, Result};
use parquet::schema::types::{ColumnDescPtr, ColumnDescriptor};
use txtrail_schemas::Value;

use super::layout::Column;

pub(super) trait Decoder {
    /// Passes over `skipped` rows, and decodes `rows` more in place of those that it has.
    fn advance(&mut self, skipped: usize, rows: usize) -> Result<()>;

    /// Appends the cell of the next of those rows.
    fn put_next(&mut self, out: &mut Vec<u8>);
}

/// Stands for a field that is newer than the file.
pub(super) struct Nulls;

impl Decoder for Nulls {
    fn advance(&mut self, _: usize, _: usize) -> Result<()> {
        Ok(())
    }

    fn put_next(&mut self, out: &mut Vec<u8>) {
        Value::Null.put(out);
    }
}

/// A column of the file, with its pages.
pub(super) struct Chunk {
    pub descriptor: ColumnDescPtr,
    /// The top-level field may be null.
    pub is_optional: bool,
    pub pages: Box<dyn PageReader>,
}

pub(super) fn decoder(column: &Column, chunk: Chunk) -> Result<Box<dyn Decoder>> {
    let mismatch = || {
        let (name, wanted) = (&column.field.name, &column.field.field_type);
        Err(ParquetError::General(format!("its column {name} is stored in a way that is no {wanted}")))
    };
    if chunk.descriptor.max_rep_level() != i16::from(column.is_list())
        || !means_same(&chunk.descriptor, column.primitive)
    {
        return mismatch();
    }
    let integer = |number: i64, out: &mut Vec<u8>| Value::Integer(number).put(out);
    let decimal = |number: i128, out: &mut Vec<u8>| Value::Bytes(&number.to_be_bytes()).put(out);
    let float = |number: f64, out: &mut Vec<u8>| Value::Float(if number.is_nan() { f64::NAN } else { number }).put(out);
    Ok(match (column.primitive, chunk.descriptor.physical_type()) {
        (Stored::Boolean, Physical::BOOLEAN) => chunk.of::<BoolType>(|it, out| Value::Boolean(*it).put(out)),
        (Stored::Int | Stored::Long | Stored::Date, Physical::INT32) => {
            chunk.of::<Int32Type>(move |it, out| integer((*it).into(), out))
        }
        (Stored::Long | Stored::Time | Stored::Timestamp | Stored::Timestamptz, Physical::INT64) => {
            chunk.of::<Int64Type>(move |it, out| integer(*it, out))
        }
        (Stored::Float | Stored::Double, Physical::FLOAT) => {
            chunk.of::<FloatType>(move |it, out| float((*it).into(), out))
        }
        (Stored::Double, Physical::DOUBLE) => chunk.of::<DoubleType>(move |it, out| float(*it, out)),
        (Stored::Decimal { .. }, Physical::INT32) => chunk.of::<Int32Type>(move |it, out| decimal((*it).into(), out)),
        (Stored::Decimal { .. }, Physical::INT64) => chunk.of::<Int64Type>(move |it, out| decimal((*it).into(), out)),
        (Stored::Decimal { .. }, Physical::FIXED_LEN_BYTE_ARRAY) => {
            chunk.of::<FixedLenByteArrayType>(move |it, out| decimal(signed(it.data()), out))
        }
        (Stored::Decimal { .. }, Physical::BYTE_ARRAY) => {
            chunk.of::<ByteArrayType>(move |it, out| decimal(signed(it.data()), out))
        }
        (Stored::String, Physical::BYTE_ARRAY) => chunk.of::<ByteArrayType>(|it, out| Value::Text(it.data()).put(out)),
        (Stored::Binary, Physical::BYTE_ARRAY) => chunk.of::<ByteArrayType>(|it, out| Value::Bytes(it.data()).put(out)),
        (Stored::Uuid | Stored::Fixed(_), Physical::FIXED_LEN_BYTE_ARRAY) => {
            chunk.of::<FixedLenByteArrayType>(|it, out| Value::Bytes(it.data()).put(out))
        }
        _ => return mismatch(),
    })
}

/// Tells whether the file counts in the field's unit.
fn means_same(found: &ColumnDescriptor, wanted: &Stored) -> bool {
    match (wanted, found.logical_type_ref(), found.converted_type()) {
        (Stored::Decimal { scale, .. }, _, ConvertedType::DECIMAL) => found.type_scale() == *scale as i32,
        (Stored::Decimal { .. }, ..) | (.., ConvertedType::DECIMAL) => false,
        (_, Some(LogicalType::Time { unit, .. } | LogicalType::Timestamp { unit, .. }), _) => *unit == TimeUnit::MICROS,
        (.., ConvertedType::TIME_MILLIS | ConvertedType::TIMESTAMP_MILLIS) => false,
        (.., ConvertedType::UINT_32 | ConvertedType::UINT_64) => false,
        _ => true,
    }
}

/// Reads a number in two's complement, the most significant byte first.
fn signed(bytes: &[u8]) -> i128 {
    let sign = if bytes.first().is_some_and(|first| *first >= 0x80) { -1 } else { 0 };
    bytes.iter().fold(sign, |number, byte| (number << 8) | i128::from(*byte))
}

impl Chunk {
    fn of<T: DataType>(self, put: impl Fn(&T::T, &mut Vec<u8>) + 'static) -> Box<dyn Decoder> {
        Box::new(Typed::<T, _> {
            present: self.descriptor.max_def_level(),
            empty_list: (self.descriptor.max_rep_level() > 0).then_some(self.is_optional.into()),
            reader: ColumnReaderImpl::new(self.descriptor, self.pages),
            put,
            values: Vec::new(),
            definitions: Vec::new(),
            repetitions: Vec::new(),
            next_value: 0,
            next_level: 0,
            list: Vec::new(),
        })
    }
}

struct Typed<T: DataType, F> {
    reader: ColumnReaderImpl<T>,
    put: F,
    /// The definition level of a value that is there.
    present: i16,
    /// The definition level of an empty list, if the column is a list's.
    empty_list: Option<i16>,
    values: Vec<T::T>,
    definitions: Vec<i16>,
    repetitions: Vec<i16>,
    next_value: usize,
    next_level: usize,
    list: Vec<u8>,
}

impl<T: DataType, F: Fn(&T::T, &mut Vec<u8>)> Typed<T, F> {
    /// A column that cannot be null has no levels.
    fn level(&self) -> i16 {
        self.definitions.get(self.next_level).copied().unwrap_or(self.present)
    }

    #[inline]
    fn put_value(&mut self, out: &mut Vec<u8>) {
        match self.values.get(self.next_value).filter(|_| self.level() == self.present) {
            Some(value) => {
                (self.put)(value, out);
                self.next_value += 1;
            }
            None => Value::Null.put(out),
        }
        self.next_level += 1;
    }
}

impl<T: DataType, F: Fn(&T::T, &mut Vec<u8>)> Decoder for Typed<T, F> {
    fn advance(&mut self, skipped: usize, rows: usize) -> Result<()> {
        let Self { reader, values, definitions, repetitions, .. } = self;
        values.clear();
        definitions.clear();
        repetitions.clear();
        let passed = reader.skip_records(skipped)?;
        let (read, ..) = reader.read_records(rows, Some(definitions), Some(repetitions), values)?;
        (self.next_value, self.next_level) = (0, 0);
        if passed + read == skipped + rows { Ok(()) } else { Err(ParquetError::EOF("a column ends early".into())) }
    }

    fn put_next(&mut self, out: &mut Vec<u8>) {
        let Some(empty) = self.empty_list else { return self.put_value(out) };
        if self.level() <= empty {
            if self.level() == empty { Value::Bytes(&[]) } else { Value::Null }.put(out);
            self.next_level += 1;
            return;
        }
        let mut list = std::mem::take(&mut self.list);
        list.clear();
        self.put_value(&mut list);
        while self.repetitions.get(self.next_level) == Some(&1) {
            self.put_value(&mut list);
        }
        Value::Bytes(&list).put(out);
        self.list = list;
    }
}
