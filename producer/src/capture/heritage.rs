//! Gives a table the rules of those that its rows come from, as if their names were former names of its own.

use std::collections::BTreeMap;

use txtrail_log::heritage::{HERITAGE_KEY, Heritage};
use txtrail_log::state::entries;
use txtrail_runtime::Result;
use txtrail_runtime::link::ProducerState;
use txtrail_schemas::TableId;

use super::output::Output;
use super::rules::{SourceTable, TableNames};

/// Works out what a table takes over from its parents.
pub(crate) fn heritage_of(table: &SourceTable, parents: &[TableNames]) -> Heritage {
    let mut heritage = Heritage::default();
    heritage.tables.extend(parents.iter().flat_map(|parent| parent.table.clone()));
    for column in &table.columns {
        let Some(name) = column.names.last() else { continue };
        let namesakes = parents.iter().flat_map(|parent| &parent.columns).filter(|names| names.contains(name));
        for earlier in namesakes.flatten().filter(|it| *it != name) {
            heritage.columns.entry(column.id).or_default().insert(earlier.clone());
        }
    }
    heritage
}

/// What the sinks are told of the tables that have a heritage.
pub(super) struct Heirs(BTreeMap<TableId, Heritage>);

impl Heirs {
    pub(super) fn new(state: &ProducerState) -> Result<Self> {
        entries(state, HERITAGE_KEY).map(Self)
    }

    /// Adds to a table's heritage, and tells whether anything was new.
    pub(super) fn add(&mut self, table: TableId, more: Heritage) -> bool {
        if more.tables.is_empty() {
            return false;
        }
        let own = self.0.entry(table).or_default();
        let before = own.clone();
        own.tables.extend(more.tables);
        more.columns.into_iter().for_each(|(id, names)| own.columns.entry(id).or_default().extend(names));
        *own != before
    }

    /// Notes a table's heritage, ahead of its definition.
    pub(super) fn announce(&self, table: TableId, output: &mut Output) {
        self.0.get(&table).inspect(|it| output.note(format!("{HERITAGE_KEY}{table}"), Some(it)));
    }

    pub(super) fn retire(&mut self, table: TableId, output: &mut Output) {
        self.0.remove(&table).inspect(|_| output.forget(format!("{HERITAGE_KEY}{table}")));
    }
}
