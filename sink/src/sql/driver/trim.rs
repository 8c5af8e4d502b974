//! A delete of a range of rows, which every database spells alike but for its quotes.

use txtrail_schemas::TableName;

use super::list;
use super::scope::Quotes;
use crate::plan::{Comparison, Scope};

pub(crate) struct Trim<'a> {
    pub table: &'a TableName,
    pub conditions: &'a [Condition<'a>],
}

/// A condition on the column of this name, with values as text.
#[derive(Clone, Copy)]
pub(crate) enum Condition<'a> {
    Compares(&'a str, Comparison, &'a str),
    IsAmong(&'a str, &'a [String]),
    /// The row is one tenant's.
    Within(&'a Scope),
}

impl Trim<'_> {
    /// Spells the statement. `table` is quoted already.
    pub(crate) fn sql(&self, table: &str, identifier: fn(&str) -> String, literal: fn(&str) -> String) -> String {
        let conditions = self.conditions.iter().map(|condition| match *condition {
            Condition::Compares(column, how, text) => {
                format!("{} {} {}", identifier(column), how.symbol(), literal(text))
            }
            Condition::Within(scope) => format!("1 = 1{}", Quotes { identifier, literal }.and_within(scope, "")),
            Condition::IsAmong(column, texts) => {
                format!("{} IN ({})", identifier(column), list(texts, |it| literal(it)))
            }
        });
        format!("DELETE FROM {table} WHERE {}", conditions.collect::<Vec<_>>().join(" AND "))
    }
}
