//! Puts a source's tables under the names and types that the sink gives them, and lists what is left behind.

use std::collections::HashMap;

use txtrail_runtime::Finding;
use txtrail_schemas::TableName;
use txtrail_sink::{Replica, ReplicaColumn};

use super::model::{Column, ForeignKey, Index, IndexKind, Part, Schema, Table};

pub(super) const BY_HAND: &str = "if the application needs it, create its like in the target after the cutover";

/// Begins the names of txtrail's own indexes, which are no part of an application's schema.
pub(super) const OWN_PREFIX: &str = "txtrail_";

pub(super) fn finding(message: String, fix: &str) -> Finding {
    Finding { message, fix: Some(fix.into()) }
}

/// A table as the target should have it.
#[derive(Clone, Debug, Default)]
pub(super) struct Wanted {
    pub table: Table,
    /// The sink has met it, and follows the changes to its columns.
    pub is_followed: bool,
}

struct Mapping<'a> {
    replicas: HashMap<&'a TableName, &'a Replica>,
    untranslated: &'a mut Vec<Finding>,
}

pub(super) fn tables(source: &Schema, replicas: &[Replica], untranslated: &mut Vec<Finding>) -> Vec<Wanted> {
    let mut mapping = Mapping { replicas: replicas.iter().map(|it| (&it.source, it)).collect(), untranslated };
    for (table, object) in &source.others {
        match (table.name.is_empty(), mapping.replicas.contains_key(table)) {
            (true, _) => mapping.leave(object.clone(), BY_HAND),
            (_, true) => mapping.leave(format!("{object} of {table}"), BY_HAND),
            _ => {}
        }
    }
    replicas.iter().filter_map(|replica| Some(mapping.table(source.tables.get(&replica.source)?, replica))).collect()
}

fn renamed<'a>(replica: &Replica, columns: impl IntoIterator<Item = &'a String>) -> Option<Vec<String>> {
    let name = |source: &String| Some(replica.columns.iter().find(|it| it.source == *source)?.name.clone());
    columns.into_iter().map(name).collect()
}

impl Mapping<'_> {
    fn leave(&mut self, message: String, fix: &str) {
        self.untranslated.push(finding(message, fix));
    }

    fn table(&mut self, source: &Table, replica: &Replica) -> Wanted {
        for column in source.columns.iter().filter(|it| it.is_generated) {
            let is_copied = replica.columns.iter().any(|it| it.source == column.name);
            let outcome =
                if is_copied { "it becomes a plain column, which nothing computes" } else { "it is not copied" };
            self.leave(format!("generated column {} of {}: {outcome}", column.name, source.name), BY_HAND);
        }
        let key_kind = if replica.key_deferrable { IndexKind::Plain } else { IndexKind::Primary };
        let key = (!replica.key.is_empty()).then(|| Index::on(key_kind, &replica.key));
        let columns = replica.columns.iter().map(|it| self.column(source, replica, it)).collect();
        let of_application = source.indexes.iter().filter(|it| !it.is_invalid && !it.name.starts_with(OWN_PREFIX));
        let mut indexes: Vec<_> = of_application.filter_map(|it| self.index(source, replica, it)).collect();
        // A unique index does the work of a plain one on the same columns, so it comes first.
        indexes.sort_by(|one, other| (one.kind, &one.name).cmp(&(other.kind, &other.name)));
        indexes.splice(..0, key);
        let foreign_keys = source.foreign_keys.iter().filter_map(|it| self.foreign_key(source, replica, it)).collect();
        let table = Table { name: replica.name.clone(), columns, indexes, foreign_keys, ..Table::default() };
        Wanted { table, is_followed: replica.is_followed }
    }

    fn column(&mut self, table: &Table, replica: &Replica, column: &ReplicaColumn) -> Column {
        let source = table.column(&column.source).cloned().unwrap_or_default();
        if source.not_null && column.gets_nulls {
            self.leave(
                format!("NOT NULL of {}.{}: a column rule may make it NULL", table.name, source.name),
                "give the column a type that holds every value, or add the constraint once no row is NULL",
            );
        }
        Column {
            name: column.name.clone(),
            native: column.native.clone(),
            off_row: Some(column.off_row.clone()).filter(|it| *it != column.native),
            // An application gives no value for a generated column.
            not_null: source.not_null && !column.gets_nulls && !source.is_generated
                || replica.key.contains(&column.name),
            has_extras: false,
            ..source
        }
    }

    fn index(&mut self, table: &Table, replica: &Replica, index: &Index) -> Option<Index> {
        let (object, columns) = (index.describe(&table.name), renamed(replica, &index.columns()));
        let Some(columns) = columns.filter(|_| index.obstacle.is_none()) else {
            let why = index.obstacle.as_deref().unwrap_or("one of its columns is not copied");
            self.leave(format!("{object}: {why}"), BY_HAND);
            return None;
        };
        if index.is_unique() && ignores_case(table, &index.columns()) {
            self.leave(
                format!("the collation of {object}: it ignores case, and the target's does not"),
                "if the application relies on that, add a unique index on the text in lower case to the target",
            );
        }
        let parts = index.parts.iter().zip(columns).map(|(part, column)| Part { column, ..part.clone() }).collect();
        // The replica's primary key is the one by which the sink finds its rows.
        Some(match index.kind {
            IndexKind::Primary => Index { kind: IndexKind::Unique, parts, ..Index::default() },
            _ => Index { parts, ..index.clone() },
        })
    }

    fn foreign_key(&mut self, table: &Table, replica: &Replica, key: &ForeignKey) -> Option<ForeignKey> {
        let (object, parent) = (key.describe(&table.name), self.replicas.get(&key.parent).copied());
        let ends = parent.and_then(|it| Some((it, renamed(it, &key.parent_columns)?, renamed(replica, &key.columns)?)));
        let Some((parent, parent_columns, columns)) = ends.filter(|_| key.obstacle.is_none()) else {
            let why = key.obstacle.as_deref().unwrap_or("its parent, or one of its columns, is not copied");
            self.leave(format!("{object}: {why}"), BY_HAND);
            return None;
        };
        if ignores_case(table, &key.columns) {
            self.leave(
                format!("the collation of {object}: it ignores case, and the target's does not"),
                "before the cutover, make sure that each row spells the text as its parent does",
            );
        }
        Some(ForeignKey { columns, parent: parent.name.clone(), parent_columns, ..key.clone() })
    }
}

fn ignores_case(table: &Table, columns: &[String]) -> bool {
    columns.iter().filter_map(|name| table.column(name)).any(|column| column.ignores_case)
}
