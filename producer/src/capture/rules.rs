//! Decides which columns and key a table has under the `[[source.table]]` rules.
//!
//! A rule applies by any name that a table or column has had, so that no rename lets in a column that was left out.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use txtrail_log::state::{TABLE_KEY, entries};
use txtrail_runtime::config::TableConfig;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::shaping::Mask;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, DataType, Definition, Reference, TableId, TableName};

use super::shaping::{Provenance, raw_definitions};

pub(crate) type Definitions = BTreeMap<TableId, Rc<Definition>>;

/// Reads the definitions that a session begins with, as their source reports rows: before any filter and mask.
pub(crate) fn stored_definitions(state: &ProducerState) -> Result<Definitions> {
    let all = entries(state, TABLE_KEY)?.into_iter().chain(raw_definitions(state)?);
    Ok(all.map(|(id, definition)| (id, Rc::new(definition))).collect())
}

/// The rules that apply to one table.
pub(crate) struct Rules<'a>(Vec<&'a TableConfig>);

impl<'a> Rules<'a> {
    pub(crate) fn of(rules: &'a [TableConfig], names: &[TableName]) -> Self {
        Self(rules.iter().filter(|rule| names.iter().any(|name| rule.name().matches(name))).collect())
    }

    pub(crate) fn all(&self) -> &[&'a TableConfig] {
        &self.0
    }

    /// Tells whether a column that has or had these names is captured.
    pub(crate) fn keeps(&self, names: &[impl AsRef<str>]) -> bool {
        let names: Vec<_> = names.iter().map(AsRef::as_ref).collect();
        self.0.iter().all(|rule| rule.keeps(&names))
    }

    /// Tells whether one of them has a `where` or a `mask`.
    pub(crate) fn shape_rows(&self) -> bool {
        self.0.iter().any(|rule| rule.shapes_rows())
    }

    pub(crate) fn filter_rows(&self) -> bool {
        self.0.iter().any(|rule| rule.row_rules().filter.is_some())
    }

    /// Tells whether a filter reads a column that has or had these names.
    pub(crate) fn filter_by(&self, names: &[String]) -> bool {
        let reads = |rule: &&TableConfig| {
            let read = rule.row_rules().filter.map(|filter| filter.columns()).unwrap_or_default();
            read.into_iter().any(|name| rule_means(rule, name, names))
        };
        self.0.iter().any(reads)
    }

    /// Returns the mask of a column that has or had these names.
    pub(crate) fn mask(&self, names: &[String]) -> Option<Mask> {
        let of = |rule: &&TableConfig| {
            rule.row_rules().masks.iter().find(|(name, _)| rule_means(rule, name, names)).map(|(_, mask)| *mask)
        };
        self.0.iter().find_map(of)
    }

    /// Tells whether the values of a column that has or had these names are published as they are.
    pub(crate) fn show(&self, names: &[String]) -> bool {
        self.keeps(names) && self.mask(names).is_none()
    }
}

/// Tells whether a name in a rule's `where` or `mask` may mean a column that has or had these names.
pub(super) fn rule_means(rule: &TableConfig, name: &str, names: &[String]) -> bool {
    names.iter().chain(rule.names_before_gap(names)).any(|own| same_name(own, name))
}

/// A table as its source has it, before any rule.
#[derive(Default)]
pub(crate) struct SourceTable {
    pub id: TableId,
    pub engine: &'static str,
    /// Every name that it has had. The last is today's.
    pub names: Vec<TableName>,
    pub columns: Vec<SourceColumn>,
    /// The ids of the columns of the key that the source enforces. A rule's key counts only if there are none.
    pub key: Vec<i32>,
    pub key_deferrable: bool,
    pub key_defaults: Vec<Option<String>>,
    pub references: Vec<Reference>,
    /// A rule may spell a key's column in another case.
    pub ignores_case: bool,
    /// It is refused if it has no column left, or lacks a column of its rule's key. Otherwise it goes without.
    pub is_strict: bool,
}

#[derive(Default)]
pub(crate) struct SourceColumn {
    pub id: i32,
    /// Every name that it has had. The last is today's.
    pub names: Vec<String>,
    pub data_type: DataType,
    /// The expression of a generated column whose values the source does not send.
    pub expression: Option<String>,
    /// The source does not send it, since an earlier rule left it out.
    pub is_withheld: bool,
    /// The ids of the columns that a generated column may be computed from.
    pub inputs: Vec<i32>,
}

impl SourceTable {
    /// Makes the definition under which the source reports rows: with the columns that the rules keep or filter by. It
    /// has no fills.
    pub(crate) fn define(self, rules: &[TableConfig]) -> Result<Definition> {
        let (rules, table) = (Rules::of(rules, &self.names), self.names.last().cloned().unwrap_or_default());
        let is_needed = |it: &&SourceColumn| !it.is_withheld && (rules.keeps(&it.names) || rules.filter_by(&it.names));
        let kept = self.columns.iter().filter(is_needed).map(|it| {
            let (name, data_type) = (it.names.last().cloned().unwrap_or_default(), it.data_type.clone());
            Column { id: it.id, name, data_type, fill: None, expression: it.expression.clone() }
        });
        let (columns, computed): (Vec<_>, _) = kept.partition(|column| column.expression.is_none());
        if self.is_strict && columns.is_empty() {
            return Err(Error::config(format!("every column of {table} is left out")).help("exclude the table"));
        }
        let lacking = |what: &str| {
            Error::config(format!("a column of {what} of {table} is missing or left out"))
                .help("keep it in that table's [[source.table]], or exclude the table")
        };
        let places = |ids: &[i32], what: &str| {
            let place = |id: &i32| columns.iter().position(|column| column.id == *id).map(|place| place as i32);
            ids.iter().map(place).collect::<Option<Vec<_>>>().ok_or_else(|| lacking(what))
        };
        self.references.iter().try_for_each(|it| places(&it.columns, "a cascading foreign key").map(drop))?;
        let key = match rules.0.iter().find(|rule| self.key.is_empty() && !rule.key.is_empty()) {
            None => Some(self.key.clone()),
            Some(rule) => rule.key.iter().map(|name| self.column_id(name)).collect(),
        };
        let key = key.or((!self.is_strict).then(Vec::new)).ok_or_else(|| lacking("the key"))?;
        let (key, Self { id, engine, key_deferrable, key_defaults, references, .. }) = (places(&key, "the key")?, self);
        let (engine, TableName { schema, name }) = (engine.into(), table);
        Ok(Definition { id, engine, schema, name, columns, computed, key, key_deferrable, key_defaults, references })
    }

    /// Finds the column that has this name, or else one that had it.
    fn column_id(&self, name: &str) -> Option<i32> {
        let sent = || self.columns.iter().filter(|column| column.expression.is_none());
        let is_named = |own: &String| own == name || self.ignores_case && same_name(own, name);
        let today = sent().find(|column| column.names.last().is_some_and(is_named));
        today.or_else(|| sent().find(|column| column.names.iter().any(|own| own == name))).map(|column| column.id)
    }

    pub(crate) fn into_provenance(self) -> Provenance {
        Provenance::new(self.names, self.columns.into_iter().map(|it| (it.id, it.names, it.inputs)))
    }

    pub(crate) fn into_names(self) -> TableNames {
        TableNames { table: self.names, columns: self.columns.into_iter().map(|column| column.names).collect() }
    }
}

/// Every name that a table and its columns have had. The last of each list is the latest.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableNames {
    pub table: Vec<TableName>,
    pub columns: Vec<Vec<String>>,
}

/// Gives columns, by their ids, the value that the rows from before them hold.
pub(crate) fn add_fills(definition: &mut Definition, fills: &[(i32, String)]) {
    for column in &mut definition.columns {
        column.fill = fills.iter().find(|(id, _)| *id == column.id).map(|(_, text)| text.clone());
    }
}

/// Compares two names as an engine does that ignores their case.
pub(crate) fn same_name(one: &str, other: &str) -> bool {
    one == other || one.to_lowercase() == other.to_lowercase()
}
