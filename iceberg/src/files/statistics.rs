//! A column's counts and bounds in a manifest, by which readers pass files over.
//!
//! No value lies outside the bounds. They leave NaN out, which has a count of its own, and take in both zeros if one.

use std::cmp::Ordering;

use iceberg::spec::{DataFile, Datum, NestedField, PrimitiveLiteral, PrimitiveType};
use txtrail_schemas::Value;

/// The characters of a string's bound, or the bytes of a binary one, as by Iceberg's default.
const BOUND_LENGTH: usize = 16;

/// The least and the greatest of some values.
struct Span<T>(Option<(T, T)>);

impl<T> Default for Span<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: Copy + PartialOrd> Span<T> {
    #[inline]
    fn add(&mut self, value: T) {
        match &mut self.0 {
            None => self.0 = Some((value, value)),
            Some((_, greatest)) if value > *greatest => *greatest = value,
            Some((least, _)) if value < *least => *least = value,
            Some(_) => {}
        }
    }
}

/// What one column of one file holds. Only the span for its type is used.
#[derive(Default)]
pub(super) struct Statistics<'a> {
    pub nulls: u64,
    pub nans: u64,
    pub longest_bytes: usize,
    integers: Span<i64>,
    decimals: Span<i128>,
    floats: Span<f64>,
    bytes: Span<&'a [u8]>,
}

impl<'a> Statistics<'a> {
    #[inline]
    pub(super) fn add(&mut self, primitive: &PrimitiveType, value: Value<'a>) {
        match value {
            Value::Null | Value::Unchanged => self.nulls += 1,
            Value::Boolean(boolean) => self.integers.add(boolean.into()),
            Value::Integer(integer) => self.integers.add(integer),
            Value::Float(float) if float.is_nan() => self.nans += 1,
            Value::Float(float) => self.floats.add(float),
            Value::Bytes(bytes) if matches!(primitive, PrimitiveType::Decimal { .. }) => {
                self.decimals.add(unscaled(bytes).unwrap_or_default())
            }
            Value::Bytes(bytes) | Value::Text(bytes) => self.bytes.add(bytes),
        }
    }

    /// Returns the lower bound and the upper one. Either may be missing, which tells a reader nothing.
    pub(super) fn bounds(&self, primitive: &PrimitiveType) -> [Option<Datum>; 2] {
        fn both<T>(span: Option<(T, T)>, encode: impl Fn(T) -> Vec<u8>) -> Option<[Option<Vec<u8>>; 2]> {
            span.map(|(least, greatest)| [Some(encode(least)), Some(encode(greatest))])
        }
        let floats = self.floats.0.map(|(least, greatest)| (if least == 0.0 { -0.0 } else { least }, greatest + 0.0));
        let encoded = match primitive {
            PrimitiveType::Boolean => both(self.integers.0, |it| vec![it as u8]),
            PrimitiveType::Int | PrimitiveType::Date => both(self.integers.0, |it| (it as i32).to_le_bytes().into()),
            PrimitiveType::Float => both(floats, |it| (it as f32).to_le_bytes().into()),
            PrimitiveType::Double => both(floats, |it| it.to_le_bytes().into()),
            PrimitiveType::Decimal { .. } => both(self.decimals.0, |it| it.to_be_bytes().into()),
            PrimitiveType::Uuid | PrimitiveType::Fixed(_) => both(self.bytes.0, Vec::from),
            PrimitiveType::String => self.bytes.0.map(|(least, greatest)| text_bounds(least, greatest)),
            PrimitiveType::Binary => self.bytes.0.map(|(least, greatest)| {
                [Some(least[..least.len().min(BOUND_LENGTH)].into()), upper_bound(greatest, |byte| byte.checked_add(1))]
            }),
            _ => both(self.integers.0, |it| it.to_le_bytes().into()),
        };
        encoded.unwrap_or_default().map(|bytes| Datum::try_from_bytes(&bytes?, primitive.clone()).ok())
    }
}

pub(super) fn unscaled(bytes: &[u8]) -> Option<i128> {
    bytes.try_into().ok().map(i128::from_be_bytes)
}

fn text_bounds(least: &[u8], greatest: &[u8]) -> [Option<Vec<u8>>; 2] {
    let characters = |text, count| Some(str::from_utf8(text).ok()?.chars().take(count).collect::<Vec<_>>());
    let next = |character: char| (character..=char::MAX).nth(1);
    let upper = characters(greatest, BOUND_LENGTH + 1).and_then(|start| upper_bound(&start, next));
    [characters(least, BOUND_LENGTH), upper].map(|bound| Some(String::from_iter(bound?).into_bytes()))
}

/// Cuts a value short, and raises the last of its units that has a next one.
fn upper_bound<T: Copy>(value: &[T], next: impl Fn(T) -> Option<T>) -> Option<Vec<T>> {
    if value.len() <= BOUND_LENGTH {
        return Some(value.into());
    }
    (0..BOUND_LENGTH).rev().find_map(|last| Some([&value[..last], &[next(value[last])?]].concat()))
}

/// Tells whether a file's column may have a stored value. It says no only where the statistics prove that.
pub fn may_hold(file: &DataFile, field: &NestedField, value: Value) -> bool {
    let nulls = file.null_value_counts().get(&field.id);
    let is_beyond = |bound: Option<&Datum>, side| bound.and_then(|bound| compare(value, bound)) == Some(side);
    match value {
        Value::Null => nulls != Some(&0),
        Value::Unchanged => true,
        _ if nulls == Some(&file.record_count()) => false,
        Value::Float(float) if float.is_nan() => file.nan_value_counts().get(&field.id) != Some(&0),
        _ => {
            !is_beyond(file.lower_bounds().get(&field.id), Ordering::Less)
                && !is_beyond(file.upper_bounds().get(&field.id), Ordering::Greater)
        }
    }
}

/// A UUID compares with nothing, since engines do not agree on the order of those.
fn compare(value: Value, bound: &Datum) -> Option<Ordering> {
    match (value, bound.literal()) {
        (Value::Boolean(value), PrimitiveLiteral::Boolean(bound)) => Some(value.cmp(bound)),
        (Value::Integer(value), PrimitiveLiteral::Int(bound)) => Some(value.cmp(&i64::from(*bound))),
        (Value::Integer(value), PrimitiveLiteral::Long(bound)) => Some(value.cmp(bound)),
        (Value::Float(value), PrimitiveLiteral::Float(bound)) => value.partial_cmp(&f64::from(bound.0)),
        (Value::Float(value), PrimitiveLiteral::Double(bound)) => value.partial_cmp(&bound.0),
        (Value::Bytes(value), PrimitiveLiteral::Int128(bound)) => Some(unscaled(value)?.cmp(bound)),
        (Value::Bytes(value), PrimitiveLiteral::Binary(bound)) => Some(value.cmp(bound.as_slice())),
        (Value::Text(value), PrimitiveLiteral::String(bound)) => Some(value.cmp(bound.as_bytes())),
        _ => None,
    }
}
