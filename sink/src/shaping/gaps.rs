//! Refuses a table or column that may be a hidden one under a new name.
//!
//! A new stream has ids of its own, so a rename between it and the last one looks like a drop and a creation.

use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, Definition};

use super::rules::{keeps, named, rules_of};
use super::table::TableShape;
use crate::plan::Provenance;

fn has_name(table: &Provenance, column: &Column) -> bool {
    table.columns().any(|it| it.name == column.name)
}

/// Fails if a table has lost a column that a rule leaves out, and shows one that it did not have before the gap. A rule
/// that masks or filters by a lost column fails by itself.
pub(super) fn admit_columns(settings: &SinkConfig, lost: &Provenance, shape: &TableShape) -> Result<()> {
    let (table, shown): (_, &Definition) = (shape.provenance(), shape.definition());
    let is_suspect = |it: &&Column| !has_name(lost, it) && !table.masks.contains_key(&it.id);
    let Some(suspect) = shown.columns.iter().find(is_suspect).filter(|_| settings.takes(&shown.table_name())) else {
        return Ok(());
    };
    for rule in rules_of(settings, lost) {
        let mut excluded = rule.exclude_columns.iter().flat_map(|name| named(lost, name));
        if let Some(gone) = excluded.find(|it| !has_name(table, it) && keeps(rule, table, suspect)) {
            let (table, gone, suspect) = (shown.table_name(), &gone.name, &suspect.name);
            let what = format!("the column {gone} of {table}, which was left out, is gone since the gap");
            return Err(Error::config(format!("{what}, and may have become {suspect}")).context(rule.line()).help(
                format!(
                    "name {suspect} in exclude_columns; if it is another column, take it out again after one start"
                ),
            ));
        }
    }
    Ok(())
}

/// Fails if a new table has all the columns of one that the gap has ended, and not its rules.
pub(super) fn admit_table(settings: &SinkConfig, lost: &Provenance, table: &Provenance) -> Result<()> {
    let (own, name) = (rules_of(settings, table), table.raw.table_name());
    let is_suspect = settings.takes(&name)
        && own.iter().all(|rule| !rule.name().is_exact())
        && lost.columns().all(|column| has_name(table, column));
    let lacking = rules_of(settings, lost).into_iter().find(|rule| own.iter().all(|it| !std::ptr::eq(*it, *rule)));
    let Some(rule) = lacking.filter(|_| is_suspect) else { return Ok(()) };
    Err(Error::config(format!("{name} is new since the gap, and may be {} under another name", lost.raw.table_name()))
        .context(rule.line())
        .help(format!("give {name} that rule; if it is another table, give it where = \"TRUE\" for one start")))
}
