//! Works out the column rules that would let refused values in.

use txtrail_runtime::config::{ColumnRule, SinkConfig};
use txtrail_schemas::{Column, Definition, Value};

use super::adapter::{CapacityOf, replaced};
use super::rules::{identifies_rows, setting};
use crate::plan::statement::Field;

/// A column of the source with a value that the target cannot hold, and the ways out.
pub(crate) struct Misfit {
    pub column: Column,
    roomier_type: Option<String>,
    /// The `unfit` setting that would adapt it, if one may.
    unfit: Option<&'static str>,
}

impl Misfit {
    /// Takes the ways out from a destination that has judged the value itself.
    pub(crate) fn new(source: &Definition, column: &Column, roomier_type: &str, unfit: &'static str) -> Self {
        let unfit = (!identifies_rows(source, column)).then_some(unfit);
        Self { column: column.clone(), roomier_type: Some(roomier_type.into()), unfit }
    }

    /// Judges a value of the source's `column` that goes into `field`. Gives None if it fits, or is adapted.
    pub(crate) fn of(
        source: &Definition,
        column: &Column,
        field: &Field,
        value: Value,
        capacity: CapacityOf,
    ) -> Option<Self> {
        let capacity = capacity(field);
        let is_adapted = || field.column.adapter.as_ref().is_some_and(|adapter| adapter.adapts(value));
        if matches!(value, Value::Null | Value::Unchanged) || capacity.holds(value) || is_adapted() {
            return None;
        }
        let in_key = source.key_columns().any(|it| it.id == column.id);
        let unfit = if replaced(&*capacity, value).is_some() { "replace" } else { "null" };
        let unfit = (!identifies_rows(source, column) && (unfit != "null" || !field.column.not_null)).then_some(unfit);
        Some(Self { column: column.clone(), roomier_type: capacity.roomier_type(value, in_key), unfit })
    }

    /// Leaves only the way out that keeps the value.
    pub(crate) fn by_type_only(self) -> Self {
        Self { unfit: None, ..self }
    }

    /// Writes the rule's last line. The choice that loses least comes first, but that text stays text.
    fn setting(&self, source: &Definition) -> Option<String> {
        let by_type = self.roomier_type.as_ref().map(|name| format!("type = \"{name}\""));
        match (by_type, self.unfit.map(|word| format!("unfit = \"{word}\""))) {
            (Some(by_type), Some(unfit)) if self.unfit == Some("replace") => Some(format!("{unfit}  # or {by_type}")),
            (Some(by_type), Some(unfit)) => Some(format!("{by_type}  # or {unfit}")),
            (Some(by_type), None) if identifies_rows(source, &self.column) => {
                Some(format!("{by_type}  # unfit never changes a key"))
            }
            (by_type, unfit) => by_type.or(unfit),
        }
    }
}

/// Writes what to add to the configuration, for a `help:` line.
pub(crate) fn rule_advice(settings: &SinkConfig, source: &Definition, misfits: &[Misfit]) -> Option<String> {
    let rule = |it: &Misfit| Some(ColumnRule::text(&source.table_name(), &it.column.name, &it.setting(source)?));
    let rules: Vec<_> = misfits.iter().filter_map(rule).collect();
    let sets_values = |rule: &ColumnRule| (rule.target_type.is_some() || rule.unfit.is_some()).then_some(());
    let is_ruled = misfits.iter().any(|it| setting(settings, (source, &it.column), None, sets_values).is_some());
    let place = if is_ruled { "ahead of the other column rules" } else { "after the settings" };
    (!rules.is_empty())
        .then(|| format!("add this {place} of the sink {}, and start again:\n{}", &*settings.name, rules.join("\n")))
}
