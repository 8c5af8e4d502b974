//! Builds a schema from the rows of an engine's `catalog.sql`.
//!
//! Every row begins with its kind, a namespace, a table and a name. What follows depends on the kind:
//!
//! | kind | further values |
//! | --- | --- |
//! | `namespace` | |
//! | `table` | comment, is partitioned, declaration |
//! | `column` | type, is `NOT NULL`, default, counter, is generated, ignores case, has extras |
//! | `index` | kind, column, is descending, prefix, obstacle, is invalid; a row for each column, in order |
//! | `foreign key` | column, parent's namespace, parent, parent's column; a row for each column, in order |
//! | `actions` | on delete, on update, deferral, is unchecked, obstacle; for the foreign key of that name |
//! | `reserved` | |
//! | `other` | its name describes it |

use std::collections::HashMap;

use txtrail_runtime::db::TextRow;
use txtrail_schemas::TableName;

use super::defaults::DefaultValue;
use super::model::{
    Action, Column, Counter, Deferral, Engine, ForeignKey, Index, IndexKind, OWN_COMMENT, Part, Schema, Table,
};

fn is_set(value: &str) -> bool {
    matches!(value, "1" | "t")
}

fn filled(value: &str) -> Option<String> {
    (!value.is_empty()).then(|| value.into())
}

pub(super) fn read(engine: Engine, rows: &[TextRow]) -> Schema {
    let mut schema = Schema::default();
    for row in rows {
        let values: Vec<_> = row.iter().map(|value| value.as_deref().unwrap_or_default()).collect();
        let [kind, namespace, table, name, rest @ ..] = &values[..] else { continue };
        let table = TableName::new(*namespace, *table);
        match (*kind, rest) {
            ("namespace", _) => _ = schema.namespaces.insert(table.schema),
            ("reserved", _) => schema.reserved.push((table, name.to_string())),
            ("other", _) => schema.others.push((table, name.to_string())),
            ("table", [comment, partitioned, declaration]) => {
                let is_own = *comment == OWN_COMMENT || declaration.contains(OWN_COMMENT);
                let (is_partitioned, declaration) = (is_set(partitioned), declaration.to_string());
                let found = Table { name: table.clone(), is_own, is_partitioned, declaration, ..Table::default() };
                schema.tables.insert(table, found);
            }
            // A view has columns too.
            _ => schema.tables.get_mut(&table).into_iter().for_each(|table| add(engine, table, kind, name, rest)),
        }
    }
    if engine != Engine::Postgres {
        respell_foreign_keys(&mut schema);
    }
    schema
}

fn add(engine: Engine, table: &mut Table, kind: &str, name: &str, values: &[&str]) {
    match (kind, values) {
        ("column", &[native, not_null, default, counter, generated, ignores_case, extras]) => {
            let counter = match counter {
                "" => None,
                "declared" => Some(Counter::Declared),
                "row id" => Some(Counter::RowId),
                sequence => Some(Counter::Sequence(sequence.into())),
            };
            let has_default = counter.is_none() && !is_set(generated);
            table.columns.push(Column {
                name: name.into(),
                native: native.into(),
                off_row: None,
                not_null: is_set(not_null),
                default: DefaultValue::parse(engine, default, native).filter(|_| has_default),
                counter,
                is_generated: is_set(generated),
                ignores_case: is_set(ignores_case),
                has_extras: is_set(extras),
            });
        }
        ("index", &[kind, column, descending, prefix, obstacle, invalid]) => {
            let kind = match kind {
                "primary" => IndexKind::Primary,
                "unique" => IndexKind::Unique,
                _ => IndexKind::Plain,
            };
            let index = match table.indexes.iter().position(|it| it.name == name) {
                Some(place) => &mut table.indexes[place],
                None => table.indexes.push_mut(Index { name: name.into(), kind, ..Index::default() }),
            };
            index.parts.push(Part {
                column: column.into(),
                descending: is_set(descending),
                prefix: prefix.parse().ok(),
            });
            (index.obstacle, index.is_invalid) = (index.obstacle.take().or(filled(obstacle)), is_set(invalid));
        }
        ("foreign key", &[column, namespace, parent, parent_column]) => {
            let key = match table.foreign_keys.iter().position(|it| it.name == name) {
                Some(place) => &mut table.foreign_keys[place],
                None => table.foreign_keys.push_mut(ForeignKey {
                    name: name.into(),
                    parent: TableName::new(namespace, parent),
                    obstacle: filled("the catalog does not show its actions to this user"),
                    ..ForeignKey::default()
                }),
            };
            key.columns.push(column.into());
            key.parent_columns.extend(filled(parent_column));
        }
        ("actions", &[on_delete, on_update, deferral, unchecked, obstacle]) => {
            let key = table.foreign_keys.iter_mut().find(|it| it.name == name);
            if let (Some(key), Some(actions)) = (key, Action::parse(on_delete).zip(Action::parse(on_update))) {
                (key.on_delete, key.on_update) = actions;
                (key.is_unchecked, key.obstacle) = (is_set(unchecked), filled(obstacle));
                key.deferral = match deferral {
                    "deferred" => Deferral::ByDefault,
                    "deferrable" => Deferral::OnRequest,
                    _ => Deferral::Never,
                };
            }
        }
        _ => {}
    }
}

/// Gives foreign keys the names of their tables and columns, which they may have been declared with in another case. One
/// that names no column of its parent gets those of the primary key.
fn respell_foreign_keys(schema: &mut Schema) {
    let tables = schema.tables.clone();
    let folded: HashMap<_, _> = tables.values().map(|it| (it.name.to_string().to_lowercase(), it)).collect();
    let respell = |names: &mut [String], table: &Table| {
        for name in names.iter_mut().filter(|name| table.column(name).is_none()) {
            let found = table.columns.iter().find(|it| it.name.eq_ignore_ascii_case(name));
            found.into_iter().for_each(|column| name.clone_from(&column.name));
        }
    };
    for (table, as_read) in schema.tables.values_mut().zip(tables.values()) {
        for key in &mut table.foreign_keys {
            respell(&mut key.columns, as_read);
            let parent =
                tables.get(&key.parent).or_else(|| folded.get(&key.parent.to_string().to_lowercase()).copied());
            let Some(parent) = parent else { continue };
            key.parent = parent.name.clone();
            respell(&mut key.parent_columns, parent);
            if key.parent_columns.is_empty() {
                key.parent_columns = parent.primary_key().map(Index::columns).unwrap_or_default();
            }
        }
    }
}
