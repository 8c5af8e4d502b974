//! Chooses a column's Iceberg type. A type that none of Iceberg's holds exactly is a string.

use iceberg::spec::{ListType, NestedField, PrimitiveType, Type};
use txtrail_runtime::db::postgres;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{DataType, Kind};

const MAX_DECIMAL_DIGITS: u32 = 38;
const TYPE_NAMES: &str = "a lake has string, binary, boolean, int, long, float, double, decimal(P,S) with P up to 38, \
                          date, time, timestamp, timestamptz, uuid, and for PostgreSQL's arrays list<TYPE>";

/// Returns the type for a column of the source, or the one that a column rule has `chosen`. A list's element has the
/// id 0.
pub(crate) fn stored_type(engine: &str, data_type: &DataType, chosen: Option<&str>) -> Result<Type> {
    let element = element_type(engine, data_type);
    let Some(words) = chosen else {
        return Ok(element.map_or_else(|| primitive(data_type).into(), |element| list_of(primitive(&element))));
    };
    let name = words.trim().to_ascii_lowercase();
    let found = match name.strip_prefix("list<").and_then(|rest| rest.strip_suffix('>')) {
        Some(name) => element.and(named(name)).map(list_of),
        None => named(&name).map(Type::Primitive),
    };
    found.ok_or_else(|| {
        Error::stop(format!("a column rule has type = {words:?}, which is no Iceberg type for {}", data_type.native))
            .help(TYPE_NAMES)
    })
}

/// Tells whether files that were written with the type `from` can be read as `to`. Field ids do not count.
pub(crate) fn promotes(from: &Type, to: &Type) -> bool {
    use PrimitiveType::{Decimal, Double, Float, Int, Long};
    match (from, to) {
        (Type::List(from), Type::List(to)) => promotes(&from.element_field.field_type, &to.element_field.field_type),
        (Type::Primitive(from), Type::Primitive(to)) => match (from, to) {
            (Int, Long) | (Float, Double) => true,
            (Decimal { precision: narrow, scale }, Decimal { precision: wide, scale: same }) => {
                scale == same && narrow <= wide
            }
            _ => from == to,
        },
        _ => false,
    }
}

fn list_of(element: PrimitiveType) -> Type {
    Type::List(ListType::new(NestedField::list_element(0, element.into(), false).into()))
}

fn primitive(data_type: &DataType) -> PrimitiveType {
    match data_type.kind {
        Kind::Boolean => PrimitiveType::Boolean,
        Kind::Int16 | Kind::Int32 => PrimitiveType::Int,
        Kind::Int64 => PrimitiveType::Long,
        Kind::Float32 => PrimitiveType::Float,
        Kind::Float64 => PrimitiveType::Double,
        Kind::Decimal => {
            let limited = data_type.size.and_then(|digits| {
                // PostgreSQL's scale may be negative, or greater than the precision.
                let scale = data_type.scale.unwrap_or(0);
                decimal((digits - scale.min(0)).max(scale).try_into().ok()?, scale.max(0).unsigned_abs())
            });
            limited.unwrap_or(PrimitiveType::String)
        }
        Kind::Bytes | Kind::Bits | Kind::Geometry => PrimitiveType::Binary,
        Kind::Date => PrimitiveType::Date,
        Kind::Time => PrimitiveType::Time,
        Kind::Timestamp => PrimitiveType::Timestamp,
        Kind::Instant => PrimitiveType::Timestamptz,
        Kind::Uuid => PrimitiveType::Uuid,
        Kind::Char | Kind::Text | Kind::Json | Kind::Enum | Kind::Set => PrimitiveType::String,
        Kind::Array | Kind::Duration | Kind::Other | Kind::Any => PrimitiveType::String,
    }
}

fn decimal(precision: u32, scale: u32) -> Option<PrimitiveType> {
    let is_valid = (1..=MAX_DECIMAL_DIGITS).contains(&precision) && scale <= precision;
    is_valid.then_some(PrimitiveType::Decimal { precision, scale })
}

/// Splits a type such as `timestamp(3) with time zone` into its name and its numbers.
fn split(spelling: &str) -> Option<(String, Vec<i32>)> {
    let Some((head, rest)) = spelling.split_once('(') else { return Some((spelling.trim().into(), Vec::new())) };
    let (numbers, tail) = rest.split_once(')')?;
    let numbers = numbers.split(',').map(|number| number.trim().parse().ok()).collect::<Option<_>>()?;
    Some(([head.trim(), tail.trim_end()].concat(), numbers))
}

/// Reads a type by Iceberg's name for it, or by SQL's.
fn named(spelling: &str) -> Option<PrimitiveType> {
    let (name, numbers) = split(spelling)?;
    Some(match (&*name, &*numbers) {
        ("string" | "text" | "varchar", []) => PrimitiveType::String,
        ("binary" | "bytea" | "blob", []) => PrimitiveType::Binary,
        ("boolean" | "bool", []) => PrimitiveType::Boolean,
        ("int" | "integer", []) => PrimitiveType::Int,
        ("long" | "bigint", []) => PrimitiveType::Long,
        ("float" | "real", []) => PrimitiveType::Float,
        ("double" | "double precision", []) => PrimitiveType::Double,
        ("decimal" | "numeric", &[precision]) => decimal(precision.try_into().ok()?, 0)?,
        ("decimal" | "numeric", &[precision, scale]) => decimal(precision.try_into().ok()?, scale.try_into().ok()?)?,
        ("date", []) => PrimitiveType::Date,
        ("time", []) => PrimitiveType::Time,
        ("timestamp", []) => PrimitiveType::Timestamp,
        ("timestamptz", []) => PrimitiveType::Timestamptz,
        ("uuid", []) => PrimitiveType::Uuid,
        _ => return None,
    })
}

/// Returns the type of an array's elements, if it is known to have commas between them. `box` and some extensions'
/// types have another sign.
pub(super) fn element_type(engine: &str, array: &DataType) -> Option<DataType> {
    let native = array.native.strip_suffix("[]").filter(|_| array.kind == Kind::Array && engine == postgres::ENGINE)?;
    let element = DataType { native: native.into(), ..DataType::default() };
    if array.enumeration.is_some() {
        return Some(DataType { kind: Kind::Enum, ..element });
    }
    let (name, numbers) = split(native)?;
    let kind = match &*name {
        "boolean" => Kind::Boolean,
        "smallint" => Kind::Int16,
        "integer" => Kind::Int32,
        "bigint" => Kind::Int64,
        "real" => Kind::Float32,
        "double precision" => Kind::Float64,
        "numeric" => Kind::Decimal,
        "bytea" => Kind::Bytes,
        "date" => Kind::Date,
        "time without time zone" => Kind::Time,
        "timestamp without time zone" => Kind::Timestamp,
        "timestamp with time zone" => Kind::Instant,
        "uuid" => Kind::Uuid,
        "text" | "character varying" | "character" | "bpchar" | "name" | "json" | "jsonb" | "xml" => Kind::Text,
        "interval" | "time with time zone" | "money" | "bit" | "bit varying" | "oid" => Kind::Other,
        "inet" | "cidr" | "macaddr" | "macaddr8" => Kind::Other,
        _ => return None,
    };
    let limit = |place: usize| numbers.get(place).copied().filter(|_| kind == Kind::Decimal);
    Some(DataType { kind, size: limit(0), scale: limit(1), ..element })
}
