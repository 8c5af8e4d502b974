//! Refuses settings that name what does not exist: a misspelt column would not be left out.

use txtrail_runtime::config::{Config, Pattern, suggest};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

/// A table of the catalog, or of the producer's state with the names that it and its columns have had.
pub struct Listed {
    pub names: Vec<TableName>,
    /// None are known of a table that is not captured.
    pub columns: Vec<String>,
    pub captured: bool,
}

pub fn check_names(config: &Config, tables: &[Listed]) -> Result<()> {
    let named = |pattern| tables.iter().filter(move |it| it.names.iter().any(|name| Pattern::matches(pattern, name)));
    let nearest_table = |given: &Pattern| {
        let names: Vec<_> = tables.iter().flat_map(|it| &it.names).map(TableName::to_string).collect();
        suggest(&given.to_string(), &names.iter().map(|it| &**it).collect::<Vec<_>>())
    };
    for pattern in config.source.tables.iter().filter(|it| it.is_exact() && !named(it).any(|table| table.captured)) {
        tracing::warn!(help = nearest_table(pattern), "source.tables names {pattern}, which is no table to capture");
    }
    let ahead = "to name something that does not exist yet, end the table's name with *";
    for settings in config.source.table.iter().filter(|settings| settings.name().is_exact()) {
        if named(settings.name()).next().is_none() {
            return Err(Error::config(format!("[[source.table]] names {}, which is no table", settings.name()))
                .help(format!("{} ({ahead})", nearest_table(settings.name()))));
        }
        let columns: Vec<_> = named(settings.name()).flat_map(|it| &it.columns).map(|name| &**name).collect();
        if let Some(name) = settings.named_columns().find(|name| !columns.is_empty() && !columns.contains(name)) {
            return Err(Error::config(format!("[[source.table]] {} has no column {name}", settings.name()))
                .help(format!("{} ({ahead})", suggest(name, &columns))));
        }
    }
    Ok(())
}
