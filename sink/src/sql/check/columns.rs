//! Finds what the catalogs show of names, defaults and column rules that do not fit the target.

use txtrail_runtime::config::{OutputKind, SinkConfig, Unfit};
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::{Column, Definition, Value};

use crate::plan::columns::{Adapter, Misfit, Role, identifies_rows, rule_advice};
use crate::plan::{Field, NewColumn, Structure, TargetDefinition};
use crate::sql::driver::{SqlRead, list};

/// Warns of each rule that does nothing, among the sink's `tables`.
pub(super) fn warn_of_rules(settings: &SinkConfig, tables: &[&Definition], findings: &mut Findings) {
    for rule in settings.column_rules.iter().filter(|_| !tables.is_empty()) {
        let columns =
            tables.iter().flat_map(|table| table.columns.iter().chain(&table.computed).map(move |it| (table, it)));
        let matched: Vec<_> = columns.filter(|(table, column)| rule.matches(&table.table_name(), column)).collect();
        if matched.is_empty() {
            let fix = "write the names as the source has them, in the same case, or take the rule out";
            findings.warn(format!("the column rule for {rule} matches no column"), fix);
        }
        let adapts = rule.is_particular() && rule.unfit.is_some_and(|it| it != Unfit::Error);
        for (table, column) in matched.into_iter().filter(|(table, column)| adapts && identifies_rows(table, column)) {
            findings.warn(
                format!(
                    "unfit does not apply to {}.{}: rows are found by it, and two could become one",
                    table.table_name(),
                    column.name
                ),
                "give it a type that holds every value instead",
            );
        }
    }
}

/// Checks one table's columns. `replica` is its replica with its adapters, if that exists; `is_to_load` says that its
/// rows have yet to come.
pub(super) async fn check(
    target: &mut dyn SqlRead,
    settings: &SinkConfig,
    table: &TargetDefinition,
    (replica, is_to_load): (Option<&Structure>, bool),
    findings: &mut Findings,
) -> Result<()> {
    list_names(target, settings, table, findings);
    for column in table.columns.iter().filter(|it| table.unfit(settings, it.id) == Some(Unfit::Null)) {
        let stored = replica.and_then(|it| it.column(&column.name)).filter(|it| it.not_null);
        if stored.is_some() && !identifies_rows(table, column) && is_named(settings, table, column.id) {
            findings.warn(
                format!(
                    "unfit = \"null\" does not apply to {}, which is NOT NULL in the replica of {}",
                    column.name,
                    table.table_name()
                ),
                "drop that constraint, or give the column a type that holds every value",
            );
        }
    }
    let mut misfits = Vec::new();
    for column in table.source().columns.iter().filter(|it| it.fill.is_some()) {
        misfits.extend(judge_default(target, settings, table, column, replica).await?);
    }
    let Some(advice) = rule_advice(settings, table.source(), &misfits) else { return Ok(()) };
    let defaults =
        list(&misfits, |it| format!("{} ('{}')", it.column.name, it.column.fill.as_deref().unwrap_or_default()));
    let message = format!("the target cannot hold the defaults of these columns of {}: {defaults}", table.table_name());
    let fix = format!("{advice}\n# If no row has such a value, say unfit = \"error\" instead.");
    if is_to_load {
        findings.problem(Error::stop(message).help(fix))
    } else {
        findings.warn(message, fix)
    }
    Ok(())
}

/// Tells whether a rule means this column in particular, by its name or its type.
fn is_named(settings: &SinkConfig, table: &TargetDefinition, id: i32) -> bool {
    let matches = |column: &Column| {
        settings.column_rules.iter().any(|rule| rule.is_particular() && rule.matches(&table.table_name(), column))
    };
    table.source().column(id).is_some_and(matches)
}

fn list_names(target: &dyn SqlRead, settings: &SinkConfig, table: &TargetDefinition, findings: &mut Findings) {
    let (source, name) =
        (table.table_name(), table.output_name(&target.dialect().naming, settings, OutputKind::Replica));
    let is_renamed = settings.rename.keys().any(|pattern| pattern.matches(&source));
    if !is_renamed && name.name.to_lowercase() != source.name.to_lowercase() {
        let message = format!("the target cannot take the name of {source}, which is \"{}\" there", name.name);
        findings.warn(message, "to choose another, use the sink's rename");
    }
    let names = list(table.mapped_names(), |(from, to)| format!("\"{from}\" is \"{to}\""));
    if !names.is_empty() {
        let message = format!("the target cannot take the names of some columns of {source}, so {names} there");
        findings.warn(message, "to choose others, add column rules with rename");
    }
}

/// Judges a column's default, which `check` has as its fill.
async fn judge_default(
    target: &mut dyn SqlRead,
    settings: &SinkConfig,
    table: &TargetDefinition,
    column: &Column,
    replica: Option<&Structure>,
) -> Result<Option<Misfit>> {
    let default =
        NewColumn::of(table, column).fill_row().filter(|_| table.unfit(settings, column.id) != Some(Unfit::Error));
    let Some(value) = default.as_ref().and_then(|it| it.values().next()) else { return Ok(None) };
    judge_value(target, settings, table, (column, value), replica).await
}

/// Judges a value by the column that the replica has for it, or will have.
pub(super) async fn judge_value(
    target: &mut dyn SqlRead,
    settings: &SinkConfig,
    table: &TargetDefinition,
    (column, value): (&Column, Value<'_>),
    replica: Option<&Structure>,
) -> Result<Option<Misfit>> {
    let (new, capacity) = (NewColumn::of(table, column), target.dialect().capacity);
    let existing = replica.zip(table.column(column.id)).and_then(|(replica, it)| replica.column(&it.name));
    let stored = match (table.types(Role::Replica).get(&column.id), existing) {
        (None, Some(existing)) => existing.clone(),
        (chosen, _) => {
            let mut made = target
                .column_for(&chosen.map_or(new.data_type.clone(), |it| new.data_type.stored_as(&it.words)))
                .await?;
            made.adapter = Adapter::new(settings, table, column.id, &made, capacity).map(Into::into);
            made
        }
    };
    let field = Field { column: stored, values: new.data_type };
    Ok(Misfit::of(table.source(), column, &field, value, capacity))
}
