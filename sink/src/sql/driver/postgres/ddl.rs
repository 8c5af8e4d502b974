//! Changes a table's structure.

use txtrail_runtime::db::postgres::{Session, identifier, literal, qualified};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Kind, TableName};

use super::exact;
use super::order::order;
use super::sql::fold;
use super::types::Types;
use crate::plan::{Ddl, Field, NewColumn, TargetColumn, folds};
use crate::sql::driver::list;

/// The SQLSTATE for a change of a column that is inherited, or that the table is partitioned by.
const INVALID_DEFINITION: &str = "42P16";

fn names(columns: &[String]) -> String {
    list(columns, |name| identifier(name))
}

fn fill(column: &NewColumn) -> String {
    let is_text = matches!(column.data_type.kind, Kind::Text | Kind::Char);
    let in_bytes = is_text && column.data_type.chosen().is_some_and(|words| words.eq_ignore_ascii_case("bytea"));
    let spell = |text: &str| if in_bytes { literal(&format!("\\x{}", hex::encode(text))) } else { literal(text) };
    column.fill.as_deref().map_or("NULL".into(), spell)
}

fn declare(column: &NewColumn, native: &str) -> String {
    let rest = match &column.expression {
        Some(expression) => format!(" GENERATED ALWAYS AS ({expression}) STORED"),

        None if column.sorts_by_bytes => " COLLATE \"C\"".into(),
        None => String::new(),
    };
    format!("{} {native}{rest}", identifier(&column.name))
}

pub(super) fn key_statement(table: &str, columns: &[String], deferrable: bool) -> String {
    let deferral = if deferrable { " DEFERRABLE INITIALLY DEFERRED" } else { "" };
    format!("ALTER TABLE {table} ADD PRIMARY KEY ({}){deferral}", names(columns))
}

pub(super) fn index_statement(table: &str, columns: &[String]) -> String {
    format!("CREATE INDEX ON {table} ({})", names(columns))
}

/// Prepares one step, and spells what is left to run. `only` is the table's name as `Unpartitioned::only` gives it.
pub(super) async fn script(
    session: &mut Session,
    types: &mut Types,
    comment: &str,
    table: &TableName,
    only: &str,
    ddl: &Ddl,
) -> Result<Option<String>> {
    let name = qualified(table);
    let alter = format!("ALTER TABLE {name}");
    if let Ddl::AddColumn(column) = ddl {
        exact::check_fill(session, types, column).await?;
    }
    Ok(Some(match ddl {
        Ddl::Create { columns, key, .. } => {
            types.ensure_schema(session, &table.schema).await?;
            let mut natives = Vec::new();
            for column in columns {
                natives.push(types.prepare(session, &column.data_type).await?);
            }
            create_statements(&name, comment, columns.iter().zip(natives), key).join("; ")
        }
        Ddl::Rename(to) => {
            if table.schema != to.schema {
                types.ensure_schema(session, &to.schema).await?;
            }
            rename(table, to)
        }
        Ddl::Drop => format!("DROP TABLE {name}"),
        Ddl::AddKey { columns, deferrable, .. } => key_statement(&name, columns, *deferrable),
        Ddl::DropKey => {
            let Some((constraint, columns)) = primary_key(session, table).await? else { return Ok(None) };
            format!("{alter} DROP CONSTRAINT {constraint} {columns}")
        }
        Ddl::AddIndex(columns) => index_statement(&name, columns),
        Ddl::AddLookup { by, folded } => add_lookup(table, by, *folded),
        Ddl::Order(columns) => return order(session, table, columns).await.map(|()| None),
        Ddl::AddColumn(column) if column.fill.is_some() => format!(
            "{alter} ADD {} DEFAULT {}; {alter} ALTER {} DROP DEFAULT",
            declare(column, &types.prepare(session, &column.data_type).await?),
            fill(column),
            identifier(&column.name)
        ),
        Ddl::AddColumn(column) => {
            format!("{alter} ADD {}", declare(column, &types.prepare(session, &column.data_type).await?))
        }
        Ddl::Fill(column) => format!("UPDATE {only} SET {} = {}", identifier(&column.name), fill(column)),
        // A generated column may have gone with one that it was computed from. Child tables keep theirs.
        Ddl::DropColumn(column) => format!("ALTER TABLE {only} DROP IF EXISTS {}", identifier(column)),
        Ddl::DropNotNull(column) => format!("{alter} ALTER {} DROP NOT NULL", identifier(column)),
        Ddl::RenameColumn { from, to } => format!("{alter} RENAME {} TO {}", identifier(from), identifier(to)),
        Ddl::Retype(NewColumn { name, data_type, .. }) if data_type.chosen().is_some() => {
            let column = TargetColumn { name: name.clone(), ..types.column_for(session, data_type).await? };
            let field = Field { column, values: data_type.unchosen() };
            let using = exact::conversion(session, types, only, &field).await?;
            format!("{alter} ALTER {} TYPE {} USING {using}", identifier(name), field.column.native)
        }
        Ddl::Retype(column) => {
            let (column, native) = (identifier(&column.name), types.prepare(session, &column.data_type).await?);
            // Without USING, a type that is only wider needs no rewrite.
            let body = format!(
                    "BEGIN {alter} ALTER {column} TYPE {native};
                     EXCEPTION WHEN datatype_mismatch THEN {alter} ALTER {column} TYPE {native} USING {column}::text::{native}; END"
                );
            format!("DO {}", literal(&body))
        }
    }))
}

/// Adds the way out to a step's error.
pub(super) fn explain(ddl: &Ddl, error: Error) -> Error {
    match ddl {
        // The parent may be no replica, and have other children, so it is not altered from here.
        Ddl::DropColumn(_) | Ddl::RenameColumn { .. } | Ddl::Retype(_) if error.has_code(&[INVALID_DEFINITION]) => {
            error.help("make that change yourself, on the parent if the column is inherited, and start again")
        }
        _ => error,
    }
}

/// Spells the statements that create a table. Each column comes with its type.
pub(super) fn create_statements<'a>(
    table: &str,
    comment: &str,
    columns: impl Iterator<Item = (&'a NewColumn, String)>,
    key: &[String],
) -> [String; 2] {
    let null = |column: &NewColumn| if column.not_null || key.contains(&column.name) { " NOT NULL" } else { "" };
    let declarations = list(columns, |(column, native)| declare(column, &native) + null(column));
    [format!("CREATE TABLE {table} ({declarations})"), format!("COMMENT ON TABLE {table} IS {}", literal(comment))]
}

fn add_lookup(table: &TableName, by: &[NewColumn], folded: bool) -> String {
    let (name, is_folded) = (qualified(table), |column: &NewColumn| folded && folds(&column.data_type));
    let printed = list(by, |it| {
        format!("format('{}', {})", if is_folded(it) { "lower(rtrim(%I))" } else { "%I" }, literal(&it.name))
    });
    let served = format!(
            "SELECT FROM pg_index WHERE indrelid = {}::regclass AND indisvalid AND indpred IS NULL AND ARRAY[{printed}] <@ ARRAY(
                 SELECT replace(pg_get_indexdef(indexrelid, place, true), '::text', '')
                 FROM generate_series(1, least({}, indnkeyatts)) place)",
            literal(&name),
            by.len()
        );
    let terms = list(by, |it| if is_folded(it) { fold(&identifier(&it.name)) } else { identifier(&it.name) });
    let create = format!("CREATE INDEX txtrail_lookup_{} ON {name} ({terms})", uuid::Uuid::new_v4().simple());
    format!("DO {}", literal(&format!("BEGIN IF NOT EXISTS ({served}) THEN {create}; END IF; END")))
}

/// Finds the primary key's quoted name, and the clauses that let its columns be NULL again.
async fn primary_key(session: &mut Session, table: &TableName) -> Result<Option<(String, String)>> {
    let query = format!(
            "SELECT quote_ident(conname), string_agg(format(', ALTER %I DROP NOT NULL', attname), '') FILTER (WHERE attidentity = '')
             FROM pg_constraint JOIN pg_attribute ON attrelid = conrelid AND attnum = ANY (conkey)
             WHERE conrelid = {}::regclass AND contype = 'p' GROUP BY 1",
            literal(&qualified(table))
        );
    let row = session.rows(query).await?.pop();
    Ok(row.and_then(|row| Some((row[0].clone()?, row[1].clone().unwrap_or_default()))))
}

fn rename(from: &TableName, to: &TableName) -> String {
    let (mut now, mut script) = (from.clone(), String::new());
    if from.schema != to.schema {
        // Neither name need be free in the other schema.
        let temporary = format!("txtrail_{}", uuid::Uuid::new_v4().simple());
        let (old, schema) = (qualified(from), identifier(&to.schema));
        now = TableName::new(&from.schema, &temporary);
        script =
            format!("ALTER TABLE {old} RENAME TO {temporary}; ALTER TABLE {} SET SCHEMA {schema};", qualified(&now));
        now.schema.clone_from(&to.schema);
    }
    script += &format!("ALTER TABLE {} RENAME TO {}", qualified(&now), identifier(&to.name));
    let key = TableName::new(&to.schema, format!("{}_pkey", to.name));
    if key.name.len() > 63 {
        return script;
    }
    // A loaded table's key would keep its temporary name, and show it in every error.
    let (table, taken, wanted) = (literal(&qualified(to)), literal(&qualified(&key)), literal(&key.name));
    let rename_key = format!(
        "DECLARE temporary_name name; BEGIN
             SELECT conname INTO temporary_name FROM pg_constraint
             WHERE conrelid = {table}::regclass AND contype = 'p' AND starts_with(conname, 'txtrail_');
             IF FOUND AND to_regclass({taken}) IS NULL THEN
                 EXECUTE format('ALTER TABLE %s RENAME CONSTRAINT %I TO %I', {table}, temporary_name, {wanted});
             END IF;
         END"
    );
    format!("{script}; DO {}", literal(&rename_key))
}
