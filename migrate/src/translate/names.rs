//! Names new indexes and foreign keys. Each keeps the source's name if the target has that free and can take it.

use std::collections::HashSet;

use txtrail_runtime::config::short_hash;
use txtrail_schemas::TableName;

use super::model::{Engine, ForeignKey, Index, Schema, Table};

/// Fits PostgreSQL and MySQL.
const MAX_BYTES: usize = 63;

pub(super) struct Names {
    engine: Engine,
    /// Each name in lower case, with the table or namespace in which it must be unique.
    taken: HashSet<(TableName, String)>,
}

fn namespace(table: &TableName) -> TableName {
    TableName::new(&table.schema, "")
}

impl Names {
    pub(super) fn new(engine: Engine, target: &Schema) -> Self {
        let mut names = Self { engine, taken: HashSet::new() };
        target.reserved.iter().for_each(|(scope, name)| names.reserve(std::slice::from_ref(scope), name));
        for table in target.tables.values() {
            names.reserve_for(table);
            table.indexes.iter().for_each(|it| names.reserve(&names.index_scopes(&table.name, it), &it.name));
            table.foreign_keys.iter().for_each(|it| names.reserve(&[names.key_scope(&table.name)], &it.name));
        }
        names
    }

    /// Reserves a table's name, and those that PostgreSQL makes from it.
    pub(super) fn reserve_for(&mut self, Table { name, columns, .. }: &Table) {
        let sequences = columns.iter().filter(|it| it.counter.is_some()).map(|it| format!("_{}_seq", it.name));
        for suffix in sequences.chain(["".into(), "_pkey".into()]) {
            self.reserve(&[namespace(name)], &format!("{}{suffix}", name.name));
        }
    }

    fn reserve(&mut self, scopes: &[TableName], name: &str) {
        self.taken.extend(scopes.iter().map(|scope| (scope.clone(), name.to_lowercase())));
    }

    fn index_scopes(&self, table: &TableName, index: &Index) -> Vec<TableName> {
        match self.engine {
            Engine::MySql => vec![table.clone()],
            // It is one of its table's constraints too.
            Engine::Postgres if index.is_unique() => vec![namespace(table), table.clone()],
            _ => vec![namespace(table)],
        }
    }

    fn key_scope(&self, table: &TableName) -> TableName {
        if self.engine == Engine::MySql { namespace(table) } else { table.clone() }
    }

    pub(super) fn of_index(&mut self, table: &TableName, index: &Index) -> String {
        let plain = format!("{}_{}", index.columns().join("_"), if index.is_unique() { "key" } else { "idx" });
        self.take(&self.index_scopes(table, index), table, &index.name, &plain)
    }

    pub(super) fn of_foreign_key(&mut self, table: &TableName, key: &ForeignKey) -> String {
        self.take(&[self.key_scope(table)], table, &key.name, &format!("{}_fkey", key.columns.join("_")))
    }

    /// Takes the name; or else the table's with it, or with `plain` if it has none; or else the start of that with a hash.
    fn take(&mut self, scopes: &[TableName], table: &TableName, name: &str, plain: &str) -> String {
        let long = format!("{}_{}", table.name, if name.is_empty() { plain } else { name });
        let start =
            if is_legal(&long[..long.floor_char_boundary(50)]) { &long[..long.floor_char_boundary(50)] } else { "x" };
        let hashes = std::iter::successors(Some(short_hash(&long)), |hash| Some(short_hash(hash)));
        let mut candidates =
            [name.into(), long.clone()].into_iter().chain(hashes.map(|hash| format!("{start}_{hash}")));
        let is_free = |name: &String| scopes.iter().all(|it| !self.taken.contains(&(it.clone(), name.to_lowercase())));
        let found = candidates.find(|name| is_legal(name) && is_free(name)).unwrap_or_default();
        self.reserve(scopes, &found);
        found
    }
}

/// Tells whether every engine takes the name.
fn is_legal(name: &str) -> bool {
    let is_reserved = name.eq_ignore_ascii_case("primary") || name.to_lowercase().starts_with("sqlite_");
    (1..=MAX_BYTES).contains(&name.len())
        && !is_reserved
        && !name.ends_with(char::is_whitespace)
        && name.chars().all(|it| it.len_utf8() < 4)
}
