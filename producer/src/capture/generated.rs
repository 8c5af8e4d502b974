//! Tells the sinks which columns are computed from which, so that none of those gives away what a sink masks.

use std::collections::BTreeMap;

use txtrail_log::annotations::{Derivations, GENERATED_KEY};
use txtrail_log::state::entries;
use txtrail_runtime::Result;
use txtrail_runtime::link::ProducerState;
use txtrail_schemas::{Definition, TableId};

use super::output::Output;
use super::shaping::Provenance;

/// The derivations of the tables that have any.
pub(super) struct GeneratedColumns(BTreeMap<TableId, Derivations>);

impl GeneratedColumns {
    pub(super) fn new(state: &ProducerState) -> Result<Self> {
        entries(state, GENERATED_KEY).map(Self)
    }

    /// Takes a table's new definition, and tells whether its derivations have changed. A column that loses its expression
    /// keeps its values, and so its derivation.
    pub(super) fn follow(&mut self, raw: &Definition, provenance: &Provenance, output: &mut Output) -> bool {
        let exists = |id: &i32| raw.columns.iter().chain(&raw.computed).any(|column| column.id == *id);
        let mut now = provenance.derivations();
        now.extend(self.0.get(&raw.id).into_iter().flatten());
        now.retain(|it| exists(&it.input) && exists(&it.column));
        if now.is_empty() {
            return self.retire(raw.id, output);
        }
        self.0.insert(raw.id, now.clone()) != Some(now)
    }

    /// Notes a table's derivations, ahead of its definition.
    pub(super) fn announce(&self, table: TableId, output: &mut Output) {
        self.0.get(&table).inspect(|it| output.note(format!("{GENERATED_KEY}{table}"), Some(it)));
    }

    /// Forgets a table's derivations, and tells whether it had any.
    pub(super) fn retire(&mut self, table: TableId, output: &mut Output) -> bool {
        self.0.remove(&table).inspect(|_| output.forget(format!("{GENERATED_KEY}{table}"))).is_some()
    }
}
