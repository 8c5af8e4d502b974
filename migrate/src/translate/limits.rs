//! What each engine's counters, indexes and foreign keys cannot do. An error is the reason, for a person.

use super::model::{Action, Column, Engine, ForeignKey, Index, IndexKind, Table};
use super::types::Family;

const MYSQL_KEY_BYTES: u32 = 3072;
const MYSQL_KEY_PARTS: usize = 16;
/// How much of a long column a plain index has.
const MYSQL_PREFIX: u32 = 255;

pub(super) fn admit_counter(engine: Engine, table: &Table, column: &Column) -> Result<(), &'static str> {
    let is_key = || table.primary_key().is_some_and(|key| key.has_just(std::slice::from_ref(&column.name)));
    match (engine, column.family()) {
        (Engine::Postgres, Family::Integer { .. } | Family::Decimal { .. }) => Ok(()),
        (Engine::MySql, _) if !column.not_null => Err("MySQL would put a number in the place of each NULL"),
        (Engine::MySql, Family::Integer { .. }) => {
            let has_other = table.columns.iter().any(|it| it.counter.is_some() && it.name != column.name);
            if has_other { Err("MySQL numbers only one column of a table") } else { Ok(()) }
        }
        (Engine::Sqlite, _) if column.native.eq_ignore_ascii_case("INTEGER") && is_key() => Ok(()),
        (Engine::Sqlite, _) => Err("SQLite numbers only an INTEGER that is the whole primary key"),
        _ => Err("its column is no integer in the target"),
    }
}

/// Returns the index as the table can have it. In MySQL, long columns share the room of a key, and are cut to fit.
pub(super) fn fit_index(engine: Engine, table: &Table, index: &Index) -> Result<Index, &'static str> {
    let families: Vec<_> = index.parts.iter().filter_map(|it| table.column(&it.column)).map(Column::family).collect();
    let mut fitted = index.clone();
    if index.has_prefix() {
        return Err("it has only the start of a column");
    } else if engine != Engine::Sqlite && families.contains(&Family::Json) {
        return Err("the target cannot index JSON");
    } else if engine != Engine::MySql || index.kind == IndexKind::Primary {
        return Ok(fitted);
    } else if families.len() > MYSQL_KEY_PARTS {
        return Err("MySQL indexes 16 columns at most");
    }
    let bytes = |family: &Family| match family {
        Family::Text(characters) => characters.saturating_mul(4),
        Family::Bytes(bytes) => *bytes,
        Family::Integer { bytes, .. } => (*bytes).into(),
        _ => 32,
    };
    let mut rising: Vec<_> = fitted.parts.iter_mut().zip(&families).collect();
    rising.sort_by_key(|(_, family)| bytes(family));
    let mut room = MYSQL_KEY_BYTES;
    for ((part, family), left) in rising.into_iter().zip((1..=families.len() as u32).rev()) {
        let share = room / left;
        let most = if matches!(family, Family::Text(_)) { share / 4 } else { share };
        part.prefix = (bytes(family) > share).then(|| if index.is_unique() { most } else { most.min(MYSQL_PREFIX) });
        room -= bytes(family).min(share);
    }
    Ok(fitted)
}

pub(super) fn admit_foreign_key(engine: Engine, [child, parent]: [&Table; 2], key: &ForeignKey) -> Result<(), String> {
    if engine == Engine::MySql && [key.on_delete, key.on_update].contains(&Action::SetDefault) {
        return Err("MySQL has no SET DEFAULT".into());
    }
    if key.columns.len() != key.parent_columns.len() || !parent.has_unique(&key.parent_columns) {
        return Err("no unique index of its parent has just the columns that it refers to".into());
    }
    for (column, referenced) in key.columns.iter().zip(&key.parent_columns) {
        let Some((column, referenced)) = child.column(column).zip(parent.column(referenced)) else {
            return Err("the target lacks one of its columns".into());
        };
        if engine == Engine::MySql && column.not_null && [key.on_delete, key.on_update].contains(&Action::SetNull) {
            return Err("MySQL has no SET NULL for a column that is NOT NULL".into());
        }
        let (one, other) = (column.family(), referenced.family());
        let is_linkable = match (engine, &one, &other) {
            (Engine::Sqlite, ..) => true,
            (Engine::MySql, ..) if one.is_unlimited() || other.is_unlimited() => false,
            (Engine::Postgres, Family::Integer { .. }, _) => other.is_number(),
            (Engine::MySql, Family::Integer { .. } | Family::Decimal { .. }, _) | (_, Family::Other(_), _) => {
                one == other
            }
            _ => std::mem::discriminant(&one) == std::mem::discriminant(&other),
        };
        if !is_linkable {
            let name = |column: &Column| column.native.split(" COLLATE ").next().unwrap_or_default().to_string();
            return Err(format!("{engine} cannot link {} to {}", name(column), name(referenced)));
        }
    }
    let has_room = |table: &Table, columns: &[String]| {
        let lookup = fit_index(engine, table, &Index::on(IndexKind::Plain, columns));
        table.has_lookup(columns) || lookup.is_ok_and(|it| !it.has_prefix())
    };
    if engine == Engine::MySql && !(has_room(child, &key.columns) && has_room(parent, &key.parent_columns)) {
        return Err("its columns are too long for an index of MySQL".into());
    }
    Ok(())
}
