//! Refuses settings that name what does not exist: a misspelt column would not be left out.

use txtrail_runtime::config::{Config, Pattern, TableConfig, suggest};
use txtrail_runtime::{Error, Finding, Result};
use txtrail_schemas::TableName;

use super::rules::same_name;

/// A table of the catalog, or of the producer's state with the names that it and its columns have had.
pub(crate) struct Listed {
    pub names: Vec<TableName>,
    /// None are known of a table that is not captured.
    pub columns: Vec<String>,
    pub captured: bool,
    pub is_in_catalog: bool,
}

/// Tells whether a table is one of txtrail's own, in a database that keeps those beside the others.
pub fn is_own_name(name: &str) -> bool {
    const NAMES: [&str; 6] = [
        "ReplicatedRows3_mst",
        "ShadowValues",
        "ReplicationOperationCounter",
        "ReplicatedRowsErrors",
        "ShadowValuesErrors",
        "InboundDocuments",
    ];
    name.starts_with("txtrail_") || NAMES.iter().any(|own| own.eq_ignore_ascii_case(name))
}

fn named<'a>(pattern: &Pattern, tables: &'a [Listed]) -> impl Iterator<Item = &'a Listed> {
    tables.iter().filter(|it| it.names.iter().any(|name| pattern.matches(name)))
}

fn nearest_table(given: &Pattern, tables: &[Listed]) -> String {
    let names: Vec<_> = tables.iter().flat_map(|it| &it.names).map(TableName::to_string).collect();
    suggest(&given.to_string(), &names.iter().map(|it| &**it).collect::<Vec<_>>())
}

/// Warns of each name in `source.tables` that captures nothing, and of each rule that reaches nothing.
pub(crate) fn unmatched(config: &Config, tables: &[Listed]) -> Vec<Finding> {
    let idle = config.source.tables.iter().filter(|it| it.is_exact() && !named(it, tables).any(|table| table.captured));
    let message = |name| format!("source.tables names {name}, which is no table to capture");
    let idle = idle.map(|it| Finding { message: message(it), fix: Some(nearest_table(it, tables)) });
    idle.chain(config.source.table.iter().filter_map(|settings| idle_rule(settings, tables))).collect()
}

/// Warns of a `where` or `mask` that reaches nothing. With a wildcard in its name, it may wait for what is yet to come.
fn idle_rule(settings: &TableConfig, tables: &[Listed]) -> Option<Finding> {
    let (name, lines) = (settings.name(), settings.lines());
    if name.is_exact() || !settings.shapes_rows() || settings.is_inherited() {
        return None;
    }
    if named(name, tables).next().is_none() {
        let message =
            format!("{}: [[source.table]] {name} matches no table, so it filters and masks nothing", lines.name);
        return Some(Finding { message, fix: Some(nearest_table(name, tables)) });
    }
    let columns = columns_of(name, tables);
    let lacking = settings.row_rules().masks.keys().find(|it| !columns.iter().any(|own| same_name(own, it)))?;
    let message = format!("{}: no table of [[source.table]] {name} has a column {} to mask", lines.mask, &**lacking);
    Some(Finding { message, fix: Some(suggest(lacking, &columns)) })
}

fn columns_of<'a>(pattern: &Pattern, tables: &'a [Listed]) -> Vec<&'a str> {
    named(pattern, tables).flat_map(|it| &it.columns).map(|name| &**name).collect()
}

pub(crate) fn check_settings(config: &Config, tables: &[Listed]) -> Result<()> {
    let ahead = "to name something that does not exist yet, end the table's name with *";
    for settings in config.source.table.iter().filter(|settings| settings.name().is_exact() && !settings.is_inherited())
    {
        let (table, lines, rules) = (settings.name(), settings.lines(), settings.row_rules());
        if named(table, tables).next().is_none() {
            return Err(Error::config(format!("[[source.table]] names {table}, which is no table"))
                .context(&lines.name)
                .help(format!("{} ({ahead})", nearest_table(table, tables))));
        }
        let columns = columns_of(table, tables);
        // A table whose rename the stream has yet to reach is held against its `where` and `mask` there.
        let names: Vec<_> = named(table, tables).flat_map(|it| &it.names).collect();
        let is_named = |it: &&Listed| it.names.iter().any(|name| names.contains(&name));
        let today: Vec<_> =
            tables.iter().filter(|it| it.is_in_catalog).filter(is_named).flat_map(|it| &it.columns).collect();
        let known = || columns.iter().copied().chain(today.iter().map(|name| name.as_str()));
        let lacks = |name: &&str| !today.is_empty() && !known().any(|own| same_name(own, name));
        let filtered = rules.filter.map(|filter| filter.columns()).unwrap_or_default();
        let lacking = [
            (settings.named_columns().find(|name| !columns.contains(name)), &lines.name),
            (filtered.into_iter().find(lacks), &lines.filter),
            (rules.masks.keys().map(|name| &**name).find(lacks), &lines.mask),
        ];
        if let Some((name, line)) = lacking.into_iter().find_map(|(name, line)| Some((name?, line)))
            && !columns.is_empty()
        {
            return Err(Error::config(format!("[[source.table]] {table} has no column {name}"))
                .context(line)
                .help(format!("{} ({ahead})", suggest(name, &columns))));
        }
    }
    Ok(())
}
