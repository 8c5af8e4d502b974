//! Looks at a SQLite source, and changes nothing.

use rusqlite::Connection;
use txtrail_runtime::config::Config;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

use super::catalog::Shape;
use super::claims::SqliteClaims;
use super::inventory::Inventory;
use super::script::{Occasion, Script};
use super::tracked::Tracked;
use crate::source::defaults::with_defaults;
use crate::source::staging::{check_position, removed};
use crate::source::{Preflight, Start};

/// Tests the position and the configured names.
pub(crate) async fn run(
    claims: &mut SqliteClaims,
    config: &Config,
    start: Start<'_>,
    report: &mut Preflight,
) -> Result<()> {
    report.passes(check_position(claims, start).await);
    let connection = claims.connection();
    let reading = connection.unchecked_transaction()?;
    let inventory = Inventory::read(&reading, config)?;
    report.problems.extend((matches!(start, Start::After { .. }) && inventory.last_id.is_none()).then(removed));
    report.check_names(config, &inventory.listed(&reading, config)?);
    for table in inventory.tables.iter().filter(|table| config.source.captures(&TableName::new("", *table))) {
        // A table that cannot be defined is reported with the triggers.
        if let Ok(shape) = Shape::read(&reading, table, &inventory.entries)
            && let Ok(tracked) = Tracked::new(0).observe(&shape, &[], config)
        {
            report.warnings.extend(tracked.unreadable_columns(&shape, config));
        }
    }
    Ok(())
}

/// Forecasts each table's definition, and the triggers that a start would make.
pub(crate) fn forecast(connection: &Connection, config: &Config, report: &mut Preflight) -> Result<()> {
    if connection.is_readonly("main")? {
        report
            .problems
            .push(Error::stop("the source is read-only").help("let this user write the file and its folder"));
    }
    let reading = connection.unchecked_transaction()?;
    let inventory = Inventory::read(&reading, config)?;
    let write = |occasion| Script::write((&reading, false), config, &inventory, &occasion);
    let script = report.passes(write(Occasion::default()));
    let left_out = script.as_ref().map_or(&inventory.left_out, |script| &script.left_out);
    report.warnings.extend(left_out.iter().map(|table| table.warning()));
    let known: Vec<_> = inventory.tracked.values().filter_map(|it| Some((it, inventory.find(it)?))).collect();
    let define = |table: &String| {
        let shape = Shape::read(&reading, table, &inventory.entries)?;
        let tracked = match known.iter().find(|(_, seen)| seen.table == *table) {
            Some((old, seen)) => old.observe(&shape, &seen.columns, config),
            None => Tracked::new(0).observe(&shape, &[], config),
        }?;
        Ok((tracked.provenance(), with_defaults(tracked.definition, |name| shape.field(name)?.default.as_deref())))
    };
    let is_captured = |table: TableName| config.source.captures(&table) && left_out.iter().all(|it| it.table != table);
    let captured = inventory.tables.iter().filter(|table| is_captured(TableName::new("", *table)));
    for table in captured {
        if let Some((provenance, definition)) = report.passes(define(table)) {
            report.add_table(config, definition, provenance);
        }
    }
    report.setup = script.and_then(|script| script.setup());
    if report.setup.is_none() && !config.source.manage {
        let whole = write(Occasion { for_administrator: true, ..Occasion::default() }).ok();
        report.optional_setup.extend(whole.and_then(|script| script.setup()).map(|setup| setup.script));
    }
    Ok(())
}
