//! The `default` that Debezium derives from a PostgreSQL column's. In a key's schema, it is part of the key's bytes.

use txtrail_schemas::Kind;

use super::values::{Form, owned};
use crate::topics::model::Datum;

const CLOCKS: [&str; 5] = ["current_timestamp", "current_time", "current_date", "localtime", "localtimestamp"];

/// A function gives the type's zero; any other expression, the first constant that it has in quotes, or itself.
pub fn of(expression: &str, kind: Kind, form: &Form) -> Option<Datum<'static>> {
    let zero = match form {
        Form::Boolean | Form::Integer | Form::Float32 | Form::Float64 | Form::Decimal(_) => "0",
        Form::Text if kind == Kind::Uuid => "00000000-0000-0000-0000-000000000000",
        Form::Text if kind == Kind::Json => "{}",
        Form::Text if kind != Kind::Other => "",
        Form::Date => "1970-01-01",
        Form::Time(_) | Form::Interval => "00:00:00",
        Form::Timestamp(_) => "1970-01-01 00:00:00",
        Form::ZonedTimestamp(_) => "1970-01-01 00:00:00+00",
        _ => return None,
    };
    let text = match expression.split('\'').nth(1) {
        _ if is_call(expression) => Some(zero).filter(|_| kind != Kind::Enum)?,
        Some(constant) => constant,
        None if expression.starts_with("NULL::") => return None,
        None if kind == Kind::Boolean && expression == "true" => "t",
        None => expression,
    };
    form.parse(text).map(owned)
}

fn is_call(expression: &str) -> bool {
    let is_name =
        |name: &str| !name.is_empty() && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"_.".contains(&it));
    let call = expression.strip_prefix('(').unwrap_or(expression).split_once('(');
    call.is_some_and(|(name, _)| is_name(name)) || CLOCKS.iter().any(|clock| clock.eq_ignore_ascii_case(expression))
}
