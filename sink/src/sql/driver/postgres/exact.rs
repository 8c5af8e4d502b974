//! Refuses values that a column of another type than the source's would round or cut, as PostgreSQL does silently.

use std::rc::Rc;

use txtrail_runtime::db::postgres::{ENGINE, Session, identifier, literal, qualified};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Kind, cells};

use super::array::Array;
use super::types::Types;
use super::{bulk, foreign, sql};
use crate::plan::{Field, NewColumn, Replacement, Statement, TargetColumn, Write};
use crate::sql::driver::list;

fn refusal(field: &Field, why: Option<Error>) -> Error {
    let what = format!("column {}, of type {}, cannot hold the value exactly", field.column.name, field.column.native);
    match why {
        Some(error) if error.is_about_data() => error.context(what),
        Some(error) => error,
        None => Error::new(ErrorKind::Refused, what),
    }
}

/// Spells a condition that is true if the column would alter `text`, unless it alters no value.
fn alters(types: &Types, field: &Field, text: &str) -> Option<String> {
    let (stored, values) = (&*field.column.native, &field.values);
    let wider = match values.kind {
        Kind::Int16 => ["integer", "bigint", "numeric"].contains(&stored),
        Kind::Int32 | Kind::Int64 => ["bigint", "numeric"].contains(&stored),
        Kind::Json => stored == "json",
        _ => false,
    };
    let is_own = values.native.is_empty() && values.kind != Kind::Any;
    if stored == "boolean" && values.kind.is_integer() {
        return Some(format!("{text} NOT IN ('0', '1', 'false', 'true')"));
    }
    if wider
        || stored == "text"
        || foreign::takes_bytes(field)
        || is_own
        || values.is_of(ENGINE) && stored == values.native
    {
        return None;
    }
    let own = types.spell(values);
    if stored == own || values.is_of(ENGINE) && values.enumeration.is_some() && own.ends_with(stored) {
        return None;
    }
    let kept = format!("{text}::{stored}::text");
    Some(match values.kind {
        Kind::Int16 | Kind::Int32 | Kind::Int64 | Kind::Decimal => format!("{kept}::numeric <> {text}::numeric"),
        Kind::Char => format!("rtrim({kept}) <> rtrim({text})"),
        Kind::Json => format!("{kept}::jsonb <> {text}::jsonb"),
        // This is how SQLite spells UTC.
        Kind::Text | Kind::Any if field.column.unlimited == "timestamp with time zone" => {
            format!("{text} NOT IN ({kept}, {kept} || ':00')")
        }
        Kind::Text | Kind::Enum | Kind::Set | Kind::Any => format!("{kept} <> {text}"),
        Kind::Array | Kind::Other if own.contains('.') => format!("{kept} <> {text}"),
        Kind::Array | Kind::Other => format!("{kept}::{own}::text <> {text}::{own}::text"),
        _ => format!("{kept}::{own} <> {text}::{own}"),
    })
}

pub(super) async fn check_writes(
    session: &mut Session,
    types: &Types,
    writes: impl Iterator<Item = &Write> + Clone,
) -> Result<()> {
    writes.clone().try_for_each(foreign::check)?;
    let mut seen = foldhash::HashSet::<*const Statement>::default();
    for statement in writes.clone().map(|write| &write.statement).filter(|it| seen.insert(Rc::as_ptr(it))) {
        let width = statement.fields().count();
        for (place, field) in statement.fields().enumerate() {
            let Some(alters) = alters(types, field, "value") else { continue };
            let mut array = Array::of_text(field.values.kind);
            for write in writes.clone().filter(|write| Rc::ptr_eq(&write.statement, statement)) {
                cells(&write.values).skip(place).step_by(width).for_each(|(value, _)| array.push_text(value));
            }
            let query = format!("SELECT FROM unnest($1) value WHERE {alters} LIMIT 1");
            match bulk::execute(session, &query, &[array]).await {
                Ok(0) => {}
                outcome => return Err(refusal(field, outcome.err())),
            }
        }
    }
    Ok(())
}

/// Fails if the type that the user chose for a new column would alter what the older rows get in it.
pub(super) async fn check_fill(session: &mut Session, types: &mut Types, new: &NewColumn) -> Result<()> {
    let Some(fill) = new.fill.as_deref().filter(|_| new.data_type.chosen().is_some()) else { return Ok(()) };
    let column = TargetColumn { name: new.name.clone(), ..types.column_for(session, &new.data_type).await? };
    let field = Field { column, values: new.data_type.unchosen() };
    let Some(alters) = alters(types, &field, &format!("({}::text)", literal(fill))) else { return Ok(()) };
    match session.rows(format!("SELECT WHERE {alters}")).await {
        Ok(found) if found.is_empty() => Ok(()),
        outcome => Err(refusal(&field, outcome.err()).help("give its column rule a type that holds its default")),
    }
}

/// Spells the expression that converts a table's column for `field`, unless that would alter one of its values.
pub(super) async fn conversion(session: &mut Session, types: &Types, table: &str, field: &Field) -> Result<String> {
    let name = sql::name(field);
    // Unlike a cast, concat gives the text that the log has.
    let text = match field.values.kind {
        Kind::Text | Kind::Char => format!(
            "CASE WHEN pg_typeof({name}) = 'bytea'::regtype THEN convert_from({name}::text::bytea, 'UTF8')
                  WHEN {name} IS NOT NULL THEN concat({name}) END"
        ),
        kind if kind.is_integer() => {
            format!(
                "CASE WHEN pg_typeof({name}) = 'boolean'::regtype THEN {name}::text::boolean::int::text ELSE {name}::text END"
            )
        }
        _ => format!("CASE WHEN {name}::text IS NOT NULL THEN concat({name}) END"),
    };
    if let Some(alters) = alters(types, field, &format!("({text})")) {
        let found = session.rows(format!("SELECT FROM {table} WHERE {alters} LIMIT 1")).await;
        if !found.map_err(|error| refusal(field, Some(error)))?.is_empty() {
            return Err(refusal(field, None).help("give its column rule another type, and start again"));
        }
    }
    Ok(if foreign::is_text_in_bytes(field) {
        sql::through_text(field, &name)
    } else {
        sql::typed(field, &format!("({text})"))
    })
}

pub(super) async fn check_loaded(session: &mut Session, types: &Types, replacement: &Replacement) -> Result<()> {
    let names: Vec<_> = match &replacement.key[..] {
        [] => replacement.fields.iter().take(8).map(|field| &field.column.name).collect(),
        key => key.iter().collect(),
    };
    let key = list(&names, |name| format!("left({}::text, 60)", identifier(name)));
    for field in &replacement.fields {
        let Some(alters) = alters(types, field, &format!("{}::text", sql::name(field))) else { continue };
        let query = format!("SELECT {key} FROM {} WHERE {alters} LIMIT 1", qualified(&replacement.from));
        if let Some(row) = session.rows(query).await.map_err(|error| refusal(field, Some(error)))?.pop() {
            let key =
                list(names.iter().zip(row), |(name, value)| format!("{name} = {}", value.as_deref().unwrap_or("NULL")));
            return Err(refusal(field, None).context(format!("{} ({key})", replacement.table)));
        }
    }
    Ok(())
}
