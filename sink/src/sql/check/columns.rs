//! Finds what the catalogs show of names, defaults and column rules that do not fit the target.

use txtrail_runtime::config::{SinkConfig, Unfit};
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::{Column, Value};

use crate::check::warn_of_names;
use crate::plan::columns::{Adapter, Misfit, Role, identifies_rows, rule_advice};
use crate::plan::{Field, NewColumn, Structure, TargetDefinition};
use crate::sql::driver::{SqlRead, list};

/// Checks one table's columns. `replica` is its replica with its adapters, if that exists; `is_to_load` says that its
/// rows have yet to come.
pub(super) async fn check(
    target: &mut dyn SqlRead,
    settings: &SinkConfig,
    table: &TargetDefinition,
    (replica, is_to_load): (Option<&Structure>, bool),
    findings: &mut Findings,
) -> Result<()> {
    warn_of_names(&target.dialect().naming, settings, table, findings);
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
