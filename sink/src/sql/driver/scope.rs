//! The SQL that keeps a statement to one tenant's rows, which every database spells alike but for its quotes.

use txtrail_schemas::{Kind, TableName, Value};

use super::list;
use crate::plan::Scope;

/// How a database quotes names and texts.
#[derive(Clone, Copy)]
pub(super) struct Quotes {
    pub identifier: fn(&str) -> String,
    pub literal: fn(&str) -> String,
}

impl Quotes {
    /// Lists the name and the value of each constant.
    pub(super) fn constants(self, scope: &Scope) -> impl Iterator<Item = (String, String)> {
        scope.values().map(move |(field, value)| {
            let value = match value {
                Value::Integer(number) => number.to_string(),
                Value::Boolean(flag) => flag.to_string(),
                _ => (self.literal)(&value.to_text(Kind::Text).unwrap_or_default()),
            };
            ((self.identifier)(&field.column.name), value)
        })
    }

    /// Spells what follows a condition to keep it to the scope. `prefix` comes before each column, as `t.` does.
    pub(super) fn and_within(self, scope: &Scope, prefix: &str) -> String {
        self.constants(scope).map(|(name, value)| format!(" AND {prefix}{name} = {value}")).collect()
    }

    /// Spells the delete of the scope's rows. `table` is quoted already.
    pub(super) fn delete(self, table: &str, scope: &Scope) -> String {
        format!("DELETE FROM {table} WHERE 1 = 1{}", self.and_within(scope, ""))
    }
}

/// Takes one tenant's values to where a rename has them. The new place holds them as they are.
pub(crate) struct Move<'a> {
    pub table: &'a TableName,
    pub scope: &'a Scope,
    pub way: Way<'a>,
}

pub(crate) enum Way<'a> {
    /// To another column. The old one becomes NULL, and the `kept` stay as they are even if the target stamps them.
    Column { from: &'a str, to: &'a str, kept: &'a [String] },
    /// To another table that has these columns.
    Table { to: &'a TableName, columns: &'a [String] },
}

impl Move<'_> {
    /// Spells the statements. `quote` spells a table's name.
    pub(super) fn sql(&self, quotes: Quotes, quote: impl Fn(&TableName) -> String) -> Vec<String> {
        let (table, within, name) = (quote(self.table), quotes.and_within(self.scope, ""), quotes.identifier);
        match self.way {
            Way::Column { from, to, kept } => {
                let (from, to) = (name(from), name(to));
                let kept: String = kept.iter().map(|it| format!(", {0} = {0}", name(it))).collect();
                vec![format!("UPDATE {table} SET {to} = {from}, {from} = NULL{kept} WHERE 1 = 1{within}")]
            }
            Way::Table { to, columns } => {
                let (to, columns) = (quote(to), list(columns, |it| name(it)));
                let copy = format!("INSERT INTO {to} ({columns}) SELECT {columns} FROM {table} WHERE 1 = 1{within}");
                vec![copy, quotes.delete(&table, self.scope)]
            }
        }
    }
}
