//! Single values, between the log's form and that of a stored row. A column rule may pair any two types.

use iceberg::spec::PrimitiveType;
use txtrail_schemas::{DataType, Kind, Value};

use super::literals;

/// The digits of the greatest `long`.
const LONG_DIGITS: u32 = 19;

#[derive(Clone, Debug)]
pub(super) struct Scalar {
    pub kind: Kind,
    /// The digits after the point that the source prints for a decimal, if that is fixed.
    scale: usize,
    pub stored: PrimitiveType,
}

impl Scalar {
    pub(super) fn new(source: &DataType, stored: &PrimitiveType) -> Self {
        let scale = source.scale.filter(|_| source.kind == Kind::Decimal).unwrap_or(0);
        Self { kind: source.kind, scale: scale.try_into().unwrap_or(0), stored: stored.clone() }
    }

    /// Appends the stored value. Gives None, and appends nothing, if the type cannot hold it.
    #[inline]
    pub(super) fn store(&self, value: Value, out: &mut Vec<u8>) -> Option<()> {
        match (&self.stored, value) {
            (_, Value::Null | Value::Unchanged) => value.put(out),
            (PrimitiveType::String, Value::Text(text)) => Value::text(str::from_utf8(text).ok()?).put(out),
            // SQLite's text column may hold a blob.
            (PrimitiveType::String, Value::Bytes(text)) if self.kind == Kind::Text => {
                Value::text(str::from_utf8(text).ok()?).put(out)
            }
            (PrimitiveType::String, _) => Value::Text(&self.printed(value)).put(out),
            (PrimitiveType::Binary, Value::Bytes(bytes) | Value::Text(bytes)) => Value::Bytes(bytes).put(out),
            (PrimitiveType::Binary, _) => Value::Bytes(&self.printed(value)).put(out),
            (PrimitiveType::Boolean, _) => Value::Boolean(boolean(value)?).put(out),
            (PrimitiveType::Int, _) => Value::Integer(i32::try_from(self.integer(value)?).ok()?.into()).put(out),
            (PrimitiveType::Long, _) => Value::Integer(self.integer(value)?).put(out),
            (PrimitiveType::Float, _) => Value::Float(float(value, true)?).put(out),
            (PrimitiveType::Double, _) => Value::Float(float(value, false)?).put(out),
            (&PrimitiveType::Decimal { precision, scale }, _) => {
                Value::Bytes(&self.decimal(value, precision, scale)?.to_be_bytes()).put(out)
            }
            (PrimitiveType::Date, Value::Text(text)) => Value::Integer(literals::date(text)?).put(out),
            (PrimitiveType::Time, Value::Text(text)) => Value::Integer(literals::time(text)?).put(out),
            (PrimitiveType::Timestamp | PrimitiveType::Timestamptz, Value::Text(text)) => {
                Value::Integer(literals::timestamp(text)?).put(out)
            }
            (PrimitiveType::Uuid, Value::Text(text)) => Value::Bytes(&literals::uuid(text)?).put(out),
            (PrimitiveType::Uuid, Value::Bytes(bytes)) if bytes.len() == 16 => value.put(out),
            _ => return None,
        }
        Some(())
    }

    fn printed(&self, value: Value) -> Vec<u8> {
        let mut text = Vec::new();
        value.print(self.kind, &mut text);
        text
    }

    #[inline]
    fn integer(&self, value: Value) -> Option<i64> {
        match value {
            Value::Integer(integer) => Some(integer),
            Value::Boolean(boolean) => Some(boolean.into()),
            Value::Float(float) => {
                (float as i64 as i128 == float as i128 && float.fract() == 0.0).then_some(float as i64)
            }
            // As text, 1 and 1.0 may be two keys.
            Value::Text(text) if self.kind != Kind::Decimal && text.contains(&b'.') => None,
            _ => self.decimal(value, LONG_DIGITS, 0)?.try_into().ok(),
        }
    }

    fn decimal(&self, value: Value, precision: u32, scale: u32) -> Option<i128> {
        let mut printed = Vec::new();
        match value {
            Value::Text(text) => return literals::decimal(text, precision, scale),
            Value::Float(float) => literals::put_plain_float(float, self.kind == Kind::Float32, &mut printed),
            _ => value.print(self.kind, &mut printed),
        }
        literals::decimal(&printed, precision, scale)
    }

    /// Appends the log's value for a stored one. Gives None, and appends nothing, if that is not of the stored type.
    pub(super) fn restore(&self, value: Value, out: &mut Vec<u8>) -> Option<()> {
        let kind = self.kind;
        match (&self.stored, value) {
            (_, Value::Null | Value::Unchanged) => value.put(out),
            (PrimitiveType::Binary | PrimitiveType::Uuid, Value::Bytes(_)) if kind.is_binary() => value.put(out),
            (PrimitiveType::Binary, Value::Bytes(_)) if kind == Kind::Any => value.put(out),
            (PrimitiveType::String, Value::Text(text)) | (PrimitiveType::Binary, Value::Bytes(text)) => {
                put_parsed(kind, text, out)
            }
            (_, Value::Boolean(_)) if kind == Kind::Boolean => value.put(out),
            (_, Value::Boolean(bit)) if kind.is_binary() => Value::Bytes(&[bit.into()]).put(out),
            (PrimitiveType::Int | PrimitiveType::Long, Value::Integer(integer)) if kind == Kind::Boolean => {
                Value::Boolean(integer != 0).put(out)
            }
            (PrimitiveType::Int | PrimitiveType::Long, Value::Integer(_)) if kind.is_integer() => value.put(out),
            (_, Value::Float(_)) if matches!(kind, Kind::Float32 | Kind::Float64 | Kind::Any) => value.put(out),
            (_, Value::Float(float)) if kind.is_integer() => Value::Integer(float as i64).put(out),
            _ => put_parsed(kind, &self.text_of(value)?, out),
        }
        Some(())
    }

    /// Spells a stored number, time or UUID as the source does.
    fn text_of(&self, value: Value) -> Option<Vec<u8>> {
        let mut text = Vec::with_capacity(48);
        match (&self.stored, value) {
            (PrimitiveType::Date, Value::Integer(days)) => literals::put_date(days, &mut text)?,
            (PrimitiveType::Time, Value::Integer(micros)) => literals::put_time(micros, &mut text),
            (PrimitiveType::Timestamp | PrimitiveType::Timestamptz, Value::Integer(micros)) => {
                literals::put_timestamp(micros, &mut text)?;
                text.extend_from_slice(if self.kind == Kind::Instant { b"+00" } else { b"" });
            }
            (PrimitiveType::Uuid, Value::Bytes(bytes)) => {
                let uuid = uuid::Uuid::from_slice(bytes).ok()?.hyphenated();
                text.extend_from_slice(uuid.encode_lower(&mut [0; 36]).as_bytes());
            }
            _ => {
                match (&self.stored, value) {
                    (&PrimitiveType::Decimal { scale, .. }, Value::Bytes(bytes)) => {
                        literals::put_decimal(i128::from_be_bytes(bytes.try_into().ok()?), scale, &mut text)
                    }
                    (stored, Value::Float(float)) => {
                        literals::put_plain_float(float, *stored == PrimitiveType::Float, &mut text)
                    }
                    (_, Value::Integer(integer)) => literals::put_decimal(integer.into(), 0, &mut text),
                    (_, Value::Boolean(bit)) => literals::put_decimal(bit.into(), 0, &mut text),
                    _ => return None,
                }
                literals::rescale(&mut text, self.scale);
            }
        }
        Some(text)
    }
}

/// Appends the value that has this text. In SQLite, a column of any kind may hold text.
fn put_parsed(kind: Kind, text: &[u8], out: &mut Vec<u8>) {
    if !Value::put_parsed(kind, text, out) {
        Value::Text(text).put(out);
    }
}

fn boolean(value: Value) -> Option<bool> {
    match value {
        Value::Boolean(boolean) => Some(boolean),
        Value::Integer(0) | Value::Bytes([0]) | Value::Text(b"0") => Some(false),
        Value::Integer(1) | Value::Bytes([1]) | Value::Text(b"1") => Some(true),
        _ => None,
    }
}

/// Returns the float that is this number, or that prints as this text. Every NaN has the same bits.
#[inline]
fn float(value: Value, is_single: bool) -> Option<f64> {
    let narrowed = |float: f64| if is_single { f64::from(float as f32) } else { float };
    match value {
        Value::Float(float) if float.is_nan() => Some(f64::NAN),
        Value::Float(float) => (narrowed(float) == float).then_some(float),
        Value::Integer(integer) => Some(narrowed(integer as f64)).filter(|&float| float as i128 == integer.into()),
        Value::Text(text) => {
            let float = narrowed(str::from_utf8(text).ok()?.parse().ok()?);
            let (mut given, mut printed) = (text.to_vec(), Vec::new());
            literals::rescale(&mut given, 0);
            literals::put_plain_float(float, is_single, &mut printed);
            (given == printed).then_some(if float.is_nan() { f64::NAN } else { float })
        }
        _ => None,
    }
}
