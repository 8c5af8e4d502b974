//! Finds what a replica that exists cannot take of the rows that the rules leave.

use txtrail_runtime::config::{SinkConfig, TableConfig};
use txtrail_runtime::shaping::{Mask, RowRules};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, TableName, Value};

use super::columns::judge_value;
use crate::plan::columns::rule_advice;
use crate::plan::{Structure, TableRecord, TargetColumn, TargetDefinition};
use crate::sql::driver::SqlRead;

const SOME_HASH: &str = "f0e1d2c3b4a59687f0e1d2c3b4a59687f0e1d2c3b4a59687f0e1d2c3b4a59687";

/// A replica as the target has it, and the table that is to be written there.
pub(super) struct Fit<'a> {
    pub settings: &'a SinkConfig,
    pub source_rules: &'a [TableConfig],
    pub table: &'a TargetDefinition,
    pub record: Option<&'a TableRecord>,
    pub name: &'a TableName,
    pub structure: &'a Structure,
}

impl Fit<'_> {
    /// Lists a refusal for each column that cannot hold what its mask makes.
    pub(super) async fn masks(&self, target: &mut dyn SqlRead) -> Result<Vec<Error>> {
        let (Self { settings, table, name, .. }, mut refusals) = (self, Vec::new());
        for column in &table.source().columns {
            let (by_source, by_sink) = self.masks_of(column);
            let stored = table.column(column.id).and_then(|it| self.structure.column(&it.name));
            let Some((mask, stored)) = by_sink.or(by_source).zip(stored.filter(|it| !it.generated)) else { continue };
            let refusal = |what: &str| {
                Error::stop(format!("the column {} of {name} {what}, and has the mask {}", stored.name, mask.word()))
            };
            // A NOT NULL that the source's column had too is dropped once the producer masks that.
            let is_loosened =
                by_source == Some(Mask::Null) && self.record.is_some_and(|it| it.not_null.contains(&column.id));
            let sample = match mask {
                Mask::Null if stored.not_null && !is_loosened => {
                    refusals.push(
                        refusal("is NOT NULL").help("drop that constraint in the target, or choose another mask"),
                    );
                    continue;
                }
                Mask::Hash => SOME_HASH,
                Mask::Redact => "***",
                Mask::Last4 => "*1234",
                _ => continue,
            };
            if self.will_be_retyped(column, stored)
                || settings.has_constants() && target.is_made_by_txtrail(name).await?
            {
                continue;
            }
            let misfit =
                judge_value(target, settings, table, (column, Value::text(sample)), Some(self.structure)).await?;
            if let Some(misfit) = misfit {
                let by_rule = rule_advice(settings, table.source(), &[misfit.by_type_only()]);
                let help = by_rule.unwrap_or_else(|| "give that column a text type in the target".into());
                refusals.push(refusal(&format!("is {}, which cannot hold masked values", stored.native)).help(help));
            }
        }
        Ok(refusals)
    }

    /// Lists a refusal for each column that every insert must fill, and that none will.
    pub(super) fn unfilled_columns(&self) -> Vec<Error> {
        let known = self.record.iter().flat_map(|it| &it.replica).flat_map(|it| &it.columns);
        let columns = self.table.columns.iter().chain(&self.table.computed).chain(known);
        let constants = self.settings.constants().map(|(name, _)| name);
        let filled: Vec<_> = columns.map(|it| it.name.as_str()).chain(constants).collect();
        // A trigger may give it a value.
        let is_unfilled = |it: &&TargetColumn| {
            it.required
                && !it.generated
                && !self.structure.has_triggers()
                && !filled.iter().any(|name| self.structure.same_name(name, &it.name))
        };
        let refusal = |column: &TargetColumn| {
            Error::stop(format!(
                "the column {} of {} is NOT NULL with no default, and gets no value",
                column.name, self.name
            ))
            .help("give it a default in the target or let it be NULL; or, if a rule leaves it out, mask it instead")
        };
        self.structure.columns.iter().filter(is_unfilled).map(refusal).collect()
    }

    /// Finds a column's mask among the source's rules, and among the sink's.
    fn masks_of(&self, column: &Column) -> (Option<Mask>, Option<Mask>) {
        let recorded = self.record.and_then(|it| it.provenance.as_ref());
        let tables = || recorded.into_iter().flat_map(|it| it.names()).chain([self.table.table_name()]);
        let names = || recorded.into_iter().flat_map(|it| it.names_of(column)).chain([&column.name]);
        let mask = |rules: RowRules| {
            let mut masks = rules.masks.iter();
            masks.find(|(name, _)| names().any(|own| own.eq_ignore_ascii_case(name))).map(|(_, mask)| *mask)
        };
        let mut of_source = self.source_rules.iter().filter(|rule| tables().any(|it| rule.name().matches(&it)));
        let mut of_sink = self.settings.table.iter().filter(|rule| tables().any(|it| rule.name().matches(&it)));
        (of_source.find_map(|rule| mask(rule.row_rules())), of_sink.find_map(|rule| mask(rule.row_rules())))
    }

    /// Tells whether the sink will give the column the type of its mask, as it does where that has followed the source's.
    fn will_be_retyped(&self, column: &Column, stored: &TargetColumn) -> bool {
        let Some(replica) = self.record.and_then(|it| it.replica.as_ref()) else { return false };
        let Some(before) = replica.column(column.id).map(|it| &it.data_type.native) else { return false };
        *before != column.data_type.native && (replica.created || stored.native == *before)
    }
}
