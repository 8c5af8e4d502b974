//! Turns replicas into their loaded rows, by the difference.

use txtrail_runtime::Result;
use txtrail_runtime::db::sqlite::identifier;
use txtrail_schemas::TableName;

use super::QUOTES;
use super::catalog::Table;
use super::ddl::{index_statement, names, temporary_name};
use super::file::File;
use super::sql::{identical, name, same_key};
use super::values::Slot;
use super::{rows, types};
use crate::plan::{Field, Replacement, RowCopy, Scope};
use crate::sql::driver::list;

/// Replaces the rows, and names the shadows that changed none. All deletes come first, so that a row which a cascade takes by the way is inserted again.
pub(super) fn replace(connection: &File, replacements: &[Replacement]) -> Result<Vec<String>> {
    let mut phases: [Vec<_>; 4] = Default::default();
    for replacement in replacements {
        let converted = convert(connection, replacement)?;
        let from = identifier(&converted.as_ref().unwrap_or(&replacement.from).name);
        let steps = steps(replacement, &from, Table::new(connection, &replacement.table.name).addressing()?.or_abort);
        let clean_up = converted.map(|_| format!("DROP TABLE {from}"));
        for (phase, step) in phases.iter_mut().zip(steps.into_iter().chain([clean_up])) {
            phase.extend(step.map(|step| (&replacement.from.name, step)));
        }
    }
    let mut equal: Vec<_> = replacements.iter().map(|it| it.from.name.clone()).collect();
    for (shadow, step) in phases.concat() {
        let before = connection.total_changes();
        connection.execute_batch(&step)?;
        equal.retain(|it| it != shadow || connection.total_changes() == before);
    }
    Ok(equal)
}

/// If the replica has types of its own, makes a copy of the loaded rows as it would store them.
fn convert(connection: &File, Replacement { table, from, fields, key, .. }: &Replacement) -> Result<Option<TableName>> {
    let loaded_by_number = Table::new(connection, &from.name).row_id_column()?;
    let is_safe = |(slot, field): (Slot, &Field)| {
        slot.usual && (!slot.is_row_id || loaded_by_number.as_ref() == Some(&field.column.name))
    };
    if fields.iter().map(Slot::new).zip(fields).all(is_safe) {
        return Ok(None);
    }
    let copy = TableName::new("", temporary_name("load"));
    let columns =
        list(fields, |field| format!("{} {}", name(field), types::Affinity::of(&field.column.unlimited).name()));
    connection.create(&format!("CREATE TABLE {} ({columns})", copy.name))?;
    let columns = fields.iter().map(|field| (field, &*field.column.name)).collect();
    let first: Vec<_> = fields.iter().take(8).map(|field| field.column.name.clone()).collect();
    let copied = rows::copy(
        connection,
        &RowCopy { from, to: &copy, constants: Vec::new(), columns, scope: Scope::default() },
        if key.is_empty() { &first } else { key },
    );
    copied.map_err(|error| error.context(table.to_string()))?;
    if !key.is_empty() {
        connection.create(&index_statement(&temporary_name("index"), &copy.name, &names(key)))?;
    }
    Ok(Some(copy))
}

/// Spells the delete, the update and the insert, where each is needed.
fn steps(
    Replacement { table, fields, key, merge, reinserts, scope, .. }: &Replacement,
    from: &str,
    or_abort: &str,
) -> [Option<String>; 3] {
    let (table, within) = (identifier(&table.name), QUOTES.and_within(scope, "t."));
    let keyed = |left: &str, right: &str| {
        let tests = key
            .iter()
            .map(|it| same_key(&format!("{left}.{}", identifier(it)), &format!("{right}.{}", identifier(it))));
        if key.is_empty() { "0".into() } else { tests.collect::<Vec<_>>().join(" AND ") }
    };
    let pairs: Vec<_> =
        fields.iter().map(|field| (format!("t.{}", name(field)), format!("s.{}", name(field)))).collect();
    let (equal, updates) = (identical(&pairs), (!reinserts || *merge) && !key.is_empty());
    let kept = if updates { keyed("s", "t") } else { format!("{} AND {equal}", keyed("s", "t")) };
    let assignments = list(fields, |field| format!("{0} = s.{0}", name(field)));
    let loaded = fields.iter().map(name).zip(pairs.iter().map(|(_, loaded)| loaded.clone()));
    let (names, values) = match &loaded.chain(QUOTES.constants(scope)).collect::<Vec<_>>()[..] {
        [] => ("rowid".into(), "NULL".into()),
        all => (list(all, |(name, _)| name.clone()), list(all, |(_, value)| value.clone())),
    };
    [
        (!merge).then(|| {
            format!("DELETE FROM {table} AS t WHERE NOT EXISTS (SELECT 1 FROM {from} s WHERE {kept}){within}")
        }),
        updates.then(|| {
            format!(
                "UPDATE {or_abort} {table} AS t SET {assignments} FROM {from} s WHERE {}{within} AND NOT ({equal})",
                keyed("s", "t")
            )
        }),
        Some(format!(
            "INSERT {or_abort} INTO {table} ({names}) SELECT {values} FROM {from} s
             WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {}{within})",
            keyed("t", "s")
        )),
    ]
}
