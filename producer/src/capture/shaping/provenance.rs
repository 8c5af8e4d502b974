//! What rules need to know of a table beside its definition.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use txtrail_log::annotations::{Derivation, Derivations};
use txtrail_schemas::{Definition, TableName};

/// The names that a table and its columns have had, and what its generated columns are computed from.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Provenance {
    pub(super) names: Vec<TableName>,
    /// By their ids, with those that are left out.
    columns: BTreeMap<i32, ColumnProvenance>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
struct ColumnProvenance {
    names: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    inputs: Vec<i32>,
}

impl Provenance {
    /// Takes each column's id, its names, and the ids of the columns that it is computed from.
    pub(crate) fn new(names: Vec<TableName>, columns: impl Iterator<Item = (i32, Vec<String>, Vec<i32>)>) -> Self {
        Self { names, columns: columns.map(|(id, names, inputs)| (id, ColumnProvenance { names, inputs })).collect() }
    }

    /// Adds the definition's names, and what was known before. A source's record may be ahead of its stream, or be gone.
    pub(super) fn complete(mut self, raw: &Definition, earlier: Option<&Self>) -> Self {
        let add_all = |names: &mut Vec<String>, more: &[String]| {
            names.extend_from_slice(more);
            names.sort();
            names.dedup();
        };
        self.names.extend(earlier.iter().flat_map(|it| it.names.clone()).chain([raw.table_name()]));
        self.names.sort();
        self.names.dedup();
        for column in raw.columns.iter().chain(&raw.computed) {
            let known = earlier.and_then(|it| it.columns.get(&column.id));
            let own = self.columns.entry(column.id).or_insert_with(|| known.cloned().unwrap_or_default());
            add_all(&mut own.names, known.map_or(&[], |it| &it.names));
            add_all(&mut own.names, std::slice::from_ref(&column.name));
            // A column that loses its expression keeps its values.
            own.inputs.extend(known.iter().flat_map(|it| &it.inputs));
            own.inputs.sort_unstable();
            own.inputs.dedup();
        }
        self
    }

    pub(super) fn has_column(&self, column: i32) -> bool {
        self.columns.contains_key(&column)
    }

    pub(super) fn names_of(&self, column: i32) -> &[String] {
        self.columns.get(&column).map_or(&[], |it| &it.names)
    }

    /// Lists each column's names.
    pub(super) fn column_names(&self) -> impl Iterator<Item = &[String]> {
        self.columns.values().map(|it| &it.names[..])
    }

    pub(in crate::capture) fn derivations(&self) -> Derivations {
        let inputs = BTreeSet::from_iter(self.columns.values().flat_map(|it| &it.inputs).copied());
        let from =
            |input| self.computed_from(|id| id == input).into_iter().map(move |column| Derivation { column, input });
        inputs.into_iter().flat_map(from).filter(|it| it.column != it.input).collect()
    }

    /// Lists the generated columns that are computed from any for which `is_input` holds, by way of others too.
    pub(super) fn computed_from(&self, is_input: impl Fn(i32) -> bool) -> Vec<i32> {
        let mut found = Vec::new();
        while let Some((&id, _)) = self.columns.iter().find(|(id, column)| {
            !found.contains(*id) && column.inputs.iter().any(|input| is_input(*input) || found.contains(input))
        }) {
            found.push(id);
        }
        found
    }
}
