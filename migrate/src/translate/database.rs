//! What a translation needs of each engine, and the SQL that they share.

use std::collections::BTreeSet;

use async_trait::async_trait;
use txtrail_runtime::db::TextRow;
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::TableName;

use super::compare::Change;
use super::model::{Action, Counter, Deferral, Engine, ForeignKey, Index, Schema, Table};
use crate::Phase;

/// One change, in the target's SQL.
#[derive(Clone, Debug, Default)]
pub(super) struct Job {
    pub table: TableName,
    /// Names its object, for an error.
    pub object: String,
    /// A statement that gives a row has found one that breaks a foreign key.
    pub statements: Vec<String>,
    /// Takes their place if the table's rows would be too long.
    pub off_row: Option<String>,
    /// Clears away what their failure leaves.
    pub undo: Option<String>,
}

impl Job {
    pub(super) fn of(statements: impl IntoIterator<Item = String>) -> Self {
        Self { statements: statements.into_iter().collect(), ..Self::default() }
    }

    pub(super) fn script(&self) -> String {
        self.statements.iter().map(|statement| format!("{statement};")).collect::<Vec<_>>().join("\n")
    }

    /// Warns if its statements gave rows. The source has those too, and this engine lets them stay.
    pub(super) fn warn_of(&self, orphans: &[TextRow]) {
        if !orphans.is_empty() {
            tracing::warn!(help = format!("see {}", self.script()), "the {} found rows without a parent", self.object);
        }
    }

    pub(super) fn explain(&self, phase: Phase, error: Error) -> Error {
        let help = match phase {
            _ if error.advice().is_some() => {
                return error.context(format!("cannot give the target its {}", self.object));
            }
            Phase::AfterLoad => {
                "if rows are in the way, run `txtrail wait` first; `txtrail schema diff` prints the SQL"
            }
            Phase::AfterCutover => "the key holds for new rows; mend those that have no parent",
            _ => "`txtrail schema diff` prints the SQL; mend the cause, or create the object by hand, and try again",
        };
        error.context(format!("cannot give the target its {}", self.object)).help(help)
    }
}

/// A column whose values a counter gives.
#[derive(Clone, Debug)]
pub(super) struct Counted {
    pub table: TableName,
    pub column: String,
    pub counter: Counter,
}

/// A source or a target. It connects when it is first asked, and each method takes a fixed number of round trips, but for
/// those that change tables.
#[async_trait(?Send)]
pub(super) trait Database {
    fn engine(&self) -> Engine;

    /// Finds the privileges that are lacking to see the whole schema, and in a target to add to it.
    async fn check(&mut self, _namespaces: &BTreeSet<String>, _findings: &mut Findings) -> Result<()> {
        Ok(())
    }

    /// Tells whether it has data outside of tables.
    async fn has_large_objects(&mut self) -> Result<bool> {
        Ok(false)
    }

    async fn read(&mut self, namespaces: &BTreeSet<String>) -> Result<Schema>;

    /// Spells the statement that creates a namespace.
    fn create_namespace(&self, name: &str) -> Option<String>;

    /// Spells a change to the table, which is as the changes before it leave it. Gives None if no safe SQL makes it.
    fn spell(&self, table: &Table, change: &Change) -> Option<Job>;

    /// Runs jobs of one phase. Those of one table run in order.
    async fn run(&mut self, phase: Phase, jobs: &[&Job]) -> Result<()>;

    /// Reads the last number that each counter has given, which is 0 for one that starts at 1 and has given none.
    async fn last_numbers(&mut self, counters: &[Counted]) -> Result<Vec<i128>>;

    /// Lets each counter go on after its number.
    async fn go_on_after(&mut self, numbers: &[(&Counted, i128)]) -> Result<()>;
}

pub(super) fn list<T>(items: impl IntoIterator<Item = T>, text: impl FnMut(T) -> String) -> String {
    items.into_iter().map(text).collect::<Vec<_>>().join(", ")
}

/// Reads the first value of each row as a number.
pub(super) fn numbers(rows: Vec<TextRow>, count: usize) -> Result<Vec<i128>> {
    let read: Vec<_> = rows.iter().filter_map(|row| row.first()?.as_ref()?.parse().ok()).collect();
    if read.len() == count { Ok(read) } else { Err(Error::transient("a counter has gone meanwhile")) }
}

/// How an engine quotes names.
pub(super) struct Quotes {
    pub name: fn(&str) -> String,
    pub table: fn(&TableName) -> String,
}

impl Quotes {
    pub(super) fn names(&self, names: &[String]) -> String {
        list(names, |name| (self.name)(name))
    }

    pub(super) fn parts(&self, index: &Index) -> String {
        list(&index.parts, |part| {
            let prefix = part.prefix.map(|length| format!("({length})")).unwrap_or_default();
            format!("{}{prefix}{}", (self.name)(&part.column), if part.descending { " DESC" } else { "" })
        })
    }

    /// Spells a foreign key as a table's constraint.
    pub(super) fn foreign_key(&self, key: &ForeignKey) -> String {
        let action = |event, action: Action| match action {
            Action::None => String::new(),
            _ => format!(" ON {event} {}", action.words()),
        };
        format!(
            "CONSTRAINT {} FOREIGN KEY ({}) REFERENCES {} ({}){}{}{}",
            (self.name)(&key.name),
            self.names(&key.columns),
            (self.table)(&key.parent),
            self.names(&key.parent_columns),
            action("DELETE", key.on_delete),
            action("UPDATE", key.on_update),
            match key.deferral {
                Deferral::Never => "",
                Deferral::OnRequest => " DEFERRABLE",
                Deferral::ByDefault => " DEFERRABLE INITIALLY DEFERRED",
            }
        )
    }

    /// Spells a query that gives a row if one of the table's has no parent.
    pub(super) fn find_orphan(&self, table: &TableName, key: &ForeignKey) -> String {
        let pairs =
            || key.columns.iter().zip(&key.parent_columns).map(|(one, other)| ((self.name)(one), (self.name)(other)));
        let filled: String = pairs().map(|(column, _)| format!("c.{column} IS NOT NULL AND ")).collect();
        let equal: Vec<_> = pairs().map(|(column, referenced)| format!("p.{referenced} = c.{column}")).collect();
        let (child, parent, equal) = ((self.table)(table), (self.table)(&key.parent), equal.join(" AND "));
        format!("SELECT c.* FROM {child} c WHERE {filled}NOT EXISTS (SELECT 1 FROM {parent} p WHERE {equal}) LIMIT 1")
    }
}
