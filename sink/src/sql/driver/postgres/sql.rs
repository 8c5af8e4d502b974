//! The text of a statement, whether its values come one row or a set at a time.
//!
//! `only` is the table's name as `Unpartitioned::only` gives it.

use txtrail_runtime::db::postgres::{ENGINE, identifier, literal, qualified};
use txtrail_schemas::{Kind, Value};

use super::foreign::is_text_in_bytes;
use crate::plan::{Action, Field, Query, Statement, folds};
use crate::sql::driver::list;

pub(super) fn name(field: &Field) -> String {
    identifier(&field.column.name)
}

/// Casts `text` for the column. Only assignment applies the column's limits, and that never cuts silently.
pub(super) fn typed(field: &Field, text: &str) -> String {
    format!("{text}::{}", field.column.unlimited)
}

/// Casts another table's column, of whatever type, for this one.
pub(super) fn converted(field: &Field, column: &str) -> String {
    if field.values.is_of(ENGINE) && field.column.native == field.values.native {
        column.into()
    } else {
        through_text(field, column)
    }
}

/// Casts another table's column for this one, by its text.
pub(super) fn through_text(field: &Field, column: &str) -> String {
    let cast = typed(field, &format!("{column}::text"));
    if is_text_in_bytes(field) {
        return format!(
            "CASE WHEN pg_typeof({column}) = 'bytea'::regtype THEN {cast} ELSE convert_to({column}::text, 'UTF8') END"
        );
    }
    cast
}

pub(super) fn constant(field: &Field, value: Value) -> String {
    let value = match value {
        Value::Text(text) if super::foreign::takes_bytes(field) => Value::Bytes(text),
        other => other,
    };
    typed(field, &value.to_text(field.values.kind).map_or("NULL".into(), |text| literal(&text)))
}

pub(super) fn fold(text: &str) -> String {
    format!("lower(rtrim({text}::text))")
}

/// Spells a comparison's symbol so that it means the operator of the column's type, wherever that is.
fn operator(field: &Field, symbol: &str) -> String {
    field
        .column
        .operator_schema
        .as_ref()
        .map_or(symbol.into(), |schema| format!("OPERATOR({}.{symbol})", identifier(schema)))
}

fn compare(field: &Field, test: &str, value: &str, folded: bool) -> String {
    let column = format!("t.{}", name(field));
    match folded && folds(&field.values) {
        true => format!("{} {test} {}", fold(&column), fold(value)),
        false => format!("{column} {} {value}", operator(field, test)),
    }
}

/// Spells a query. `read` gives the expression for a wanted field.
pub(super) fn query(
    query @ Query { wanted, tests, folded, order, limit, .. }: &Query,
    only: &str,
    read: impl Fn(&Field) -> String,
) -> String {
    let tests = tests.iter().map(|it| match it.is_for_null() {
        true => format!(" AND t.{} IS NULL", name(it.field)),
        false => format!(" AND {}", compare(it.field, it.comparison.symbol(), &constant(it.field, it.value), *folded)),
    });
    let order = if order.is_empty() {
        String::new()
    } else {
        format!("ORDER BY {}", list(*order, |it| format!("t.{}{}", name(it), query.direction())))
    };
    let limit = limit.map_or("ALL".into(), |rows| rows.to_string());
    let (names, tests) = (list(*wanted, read), tests.collect::<String>());
    format!("SELECT {names} FROM {only} t WHERE true{tests} {order} LIMIT {limit}")
}

/// Spells the statement for one row, whose texts `value` names by their place.
pub(super) fn for_row(statement: &Statement, only: &str, value: impl Fn(usize) -> String) -> String {
    let found = if statement.exact {
        format!("(t.tableoid, t.ctid) = ({} LIMIT 1)", equal_rows(statement, only, &value))
    } else {
        same_key(statement, &value)
    };
    text(statement, only, &value, "", &found)
}

/// Spells the array parameters, one for each field, and the names of their columns.
fn arrays(statement: &Statement) -> (String, String) {
    let places = 0..statement.fields().count();
    (list(places.clone(), |at| format!("${}", at + 1)), list(places, |at| format!("v{at}")))
}

/// Spells the query whose one array tells for each of a set of keys whether the table has it.
pub(super) fn find_keys(statement: &Statement, only: &str) -> String {
    let ((arrays, names), found) = (arrays(statement), same_key(statement, &|place| format!("v.v{place}")));
    format!(
        "SELECT array_agg((SELECT true FROM {only} t WHERE {found} LIMIT 1) IS NOT NULL ORDER BY v.place)
         FROM unnest({arrays}) WITH ORDINALITY v ({names}, place)"
    )
}

/// Spells the statement for a set of rows, whose texts are in one array parameter for each field.
pub(super) fn for_set(statement: &Statement, only: &str) -> String {
    let (arrays, names) = arrays(statement);
    let rows = format!("unnest({arrays}) v ({names})");
    let value = |place| format!("v.v{place}");
    if statement.while_null.is_some() {
        let rows =
            if statement.exact { paired_rows(statement, only, &rows) } else { looked_up_rows(statement, only, &rows) };
        return text(statement, only, &value, &format!("({rows}) v"), "(t.tableoid, t.ctid) = (v.part, v.place)");
    }
    if !statement.exact {
        return text(statement, only, &value, &rows, &same_key(statement, &value));
    }
    let ([stored, wanted], within) = (whole_rows(statement), and_within(statement));
    format!(
        "DELETE FROM {only} t USING (
             SELECT t.tableoid AS part, t.ctid AS place, copies, row_number() OVER (PARTITION BY wanted.text) AS copy
             FROM {only} t JOIN (SELECT ROW({wanted})::text COLLATE \"C\" AS text, count(*) AS copies FROM {rows} GROUP BY 1) wanted
                 ON wanted.text = ROW({stored})::text COLLATE \"C\"{within}
         ) found WHERE (t.tableoid, t.ctid) = (found.part, found.place) AND found.copy <= found.copies"
    )
}

/// Spells a column's stored value and a wanted one, so that their texts are equal if they are. Another tenant may have
/// given a decimal more digits since the table was inspected.
fn sides(statement: &Statement, field: &Field, value: &str) -> [String; 2] {
    let native = &field.column.native;
    let may_widen = statement.constants > 0 && native.starts_with("numeric(") && native.ends_with(')');
    [format!("t.{}", name(field)), format!("{value}::{native}")]
        .map(|side| if may_widen { format!("trim_scale({side})") } else { side })
}

/// Lists the values of a stored row, and those of a row of a set.
fn whole_rows(statement: &Statement) -> [String; 2] {
    let all: Vec<_> =
        statement.by.iter().enumerate().map(|(at, field)| sides(statement, field, &format!("v.v{at}"))).collect();
    [0, 1].map(|side| list(&all, |it| it[side].clone()))
}

/// Spells what follows a condition to keep the scan for a set to its tenant's rows.
fn and_within(statement: &Statement) -> String {
    let constants = statement.by.iter().take(statement.constants).zip(1..);
    constants.map(|(field, at)| format!(" AND {}", is_key(field, &typed(field, &format!("(${at})[1]"))))).collect()
}

/// Spells the query that gives each of a set of keys the place of its row. Each is looked up in the index, whatever the
/// planner believes of how many rows have NULL.
fn looked_up_rows(statement: &Statement, only: &str, rows: &str) -> String {
    let found = same_key(statement, &|place| format!("v.v{place}"));
    format!(
        "SELECT * FROM {rows}, LATERAL (SELECT t.tableoid AS part, t.ctid AS place FROM {only} t WHERE {found} OFFSET 0) found"
    )
}

/// Spells the query that gives each of a set of whole rows the place of another equal row. A full join is never a loop.
fn paired_rows(statement: &Statement, only: &str, rows: &str) -> String {
    let numbered = |row: String| {
        format!(
            "ROW({row})::text COLLATE \"C\" AS text, row_number() OVER (PARTITION BY ROW({row})::text COLLATE \"C\") AS copy"
        )
    };
    let [stored, wanted] = whole_rows(statement).map(numbered);
    let is_meant = null_test(statement).unwrap_or("true".into()) + &and_within(statement);
    format!(
        "SELECT * FROM (SELECT v.*, {wanted} FROM {rows}) wanted
             FULL JOIN (SELECT t.tableoid AS part, t.ctid AS place, {stored} FROM {only} t WHERE {is_meant}) stored USING (text, copy)
         WHERE num_nonnulls(wanted.copy, stored.copy) = 2"
    )
}

fn null_test(statement: &Statement) -> Option<String> {
    statement.while_null.as_ref().map(|column| format!("t.{} IS NULL", identifier(column)))
}

fn text(statement: &Statement, only: &str, value: &impl Fn(usize) -> String, rows: &str, found: &str) -> String {
    let (table, set) = (qualified(&statement.table), statement.set.iter().zip(statement.by.len()..));
    let source = |word| if rows.is_empty() { String::new() } else { format!("{word} {rows}") };
    let insert = || match &statement.set[..] {
        [] => format!("INSERT INTO {table} DEFAULT VALUES"),
        fields => {
            let values = list(set.clone(), |(field, at)| typed(field, &value(at)));
            format!(
                "INSERT INTO {table} ({}) OVERRIDING SYSTEM VALUE SELECT {values} {}",
                list(fields, name),
                source("FROM")
            )
        }
    };
    match statement.action {
        Action::Insert => insert(),
        Action::Upsert => {
            let assignments = list(&statement.set, |field| format!("{0} = excluded.{0}", name(field)));
            format!(
                "{} ON CONFLICT ({}) DO UPDATE SET {assignments}",
                insert(),
                list(&statement.key, |it| identifier(it))
            )
        }
        Action::Update(_) => {
            let assignments =
                list(set.clone(), |(field, at)| format!("{} = {}", name(field), typed(field, &value(at))));
            format!("UPDATE {only} t SET {assignments} {} WHERE {found}", source("FROM"))
        }
        Action::Delete(_) => format!("DELETE FROM {only} t {} WHERE {found}", source("USING")),
    }
}

/// Spells the test that the table `t` has `value` in a column of the key.
pub(super) fn is_key(field: &Field, value: &str) -> String {
    let (column, equals) = (format!("t.{}", name(field)), operator(field, "="));
    // The column's own comparison lets its index serve, but must not make two of the source's keys one.
    if field.column.ignores_case && !field.values.native.ends_with("citext") {
        return format!("{column} {equals} {value} AND {column}::text COLLATE \"C\" = {value}::text");
    }
    format!("{column} {equals} {value}")
}

fn same_key(statement: &Statement, value: &impl Fn(usize) -> String) -> String {
    let tests = statement.by.iter().enumerate().map(|(at, field)| match statement.folded && folds(&field.values) {
        true => compare(field, "=", &typed(field, &value(at)), true),
        false => is_key(field, &typed(field, &value(at))),
    });
    tests.chain(null_test(statement)).collect::<Vec<_>>().join(" AND ")
}

/// Spells the query for the rows that equal one. An index serves only `=`, so a row with NULL in an indexed column has a
/// query of its own, which does not run for any other.
fn equal_rows(statement: &Statement, only: &str, value: &impl Fn(usize) -> String) -> String {
    let indexed: Vec<_> = statement.by.iter().enumerate().filter(|(at, _)| statement.is_indexed(*at)).collect();
    let select = |with_nulls: bool| {
        let lookups = indexed.iter().map(|&(at, field)| {
            let (stored, wanted) = (format!("t.{}", name(field)), value(at));
            let equal = format!("{stored} {} {wanted}::{}", operator(field, "="), field.column.native);
            match with_nulls && !field.column.not_null {
                true => format!("({equal} OR {stored} IS NULL AND {wanted} IS NULL) AND "),
                false => format!("{equal} AND "),
            }
        });
        format!(
            "SELECT t.tableoid, t.ctid FROM {only} t WHERE {}{}",
            lookups.collect::<String>(),
            same_row(statement, value)
        )
    };
    let nullable = indexed.iter().filter(|(_, field)| !field.column.not_null);
    match &nullable.map(|&(at, _)| format!("{} IS NULL", value(at))).collect::<Vec<_>>()[..] {
        [] => select(false),
        nulls => format!("{} UNION ALL {} AND ({})", select(false), select(true), nulls.join(" OR ")),
    }
}

/// Compares whole rows by their text, since some types have no equality and others call 1.0 and 1.00 equal.
fn same_row(statement: &Statement, value: &impl Fn(usize) -> String) -> String {
    let tests = statement.by.iter().enumerate().map(|(at, field)| {
        let [stored, wanted] = sides(statement, field, &value(at));
        let by_text = format!("{stored}::text COLLATE \"C\" IS NOT DISTINCT FROM {wanted}::text");
        match field.values.kind {
            _ if statement.key.contains(&field.column.name) && !statement.is_indexed(at) => {
                format!("{stored} {} {wanted} AND {by_text}", operator(field, "="))
            }
            Kind::Int16 | Kind::Int32 | Kind::Int64 | Kind::Uuid => format!("{stored} IS NOT DISTINCT FROM {wanted}"),
            _ => by_text,
        }
    });
    tests.chain(null_test(statement)).chain(["true".into()]).collect::<Vec<_>>().join(" AND ")
}
