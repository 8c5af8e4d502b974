//! What a pipeline's settings mean for a copy that is to be the same as its source.

use txtrail_runtime::config::{Config, Pattern, SinkConfig, TableConfig};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

use super::catalog::{Relation, Schema};
use super::text;

pub(super) struct Settings {
    config: Config,
    sink: SinkConfig,
}

impl Settings {
    /// Refuses whatever would make the target's tables differ from the source's.
    pub(super) fn new(config: &Config, sink: &SinkConfig) -> Result<Self> {
        crate::alike::require_alike(config, sink)?;
        Ok(Self { config: config.clone(), sink: sink.clone() })
    }

    /// Tells whether the sink writes this table, which must be no partition.
    pub(super) fn replicates(&self, table: &Relation) -> bool {
        let name = table_name(table);
        table.is_table() && !table.is_unlogged && self.config.source.captures(&name) && self.sink.takes(&name)
    }

    /// Tells whether the settings leave out a table or a sequence, by its name in SQL.
    pub(super) fn excludes(&self, sql_name: &str) -> bool {
        let name = text::leading_name(text::after(sql_name, &["."]).unwrap_or_default());
        !self.config.source.captures(&TableName::new(text::leading_name(sql_name), name))
    }

    /// Lists, as `pg_dump` takes them, the tables that a way back excludes because they never came from its target.
    pub(super) fn foreign_tables(&self) -> Vec<String> {
        let excluded =
            self.config.source.exclude.iter().filter(|it| it.is_exact() && !self.sink.ended_pipelines.is_empty());
        let plain = excluded.map(Pattern::to_string).filter(|name| !name.contains('"'));
        plain.map(|name| format!("\"{}\"", name.replace('.', "\".\""))).collect()
    }

    pub(super) fn publication(&self) -> String {
        self.config.publication()
    }

    /// Finds the key that the settings give a table.
    pub(super) fn key(&self, table: &Relation) -> Option<&TableConfig> {
        let applies = |pattern: &Pattern| pattern.matches(&table_name(table));
        self.config.source.table.iter().find(|it| !it.key.is_empty() && applies(it.name()))
    }

    /// Refuses a key that is unique only by the settings' word, since the sink needs an index on it.
    pub(super) fn admit_keys(&self, source: &Schema) -> Result<()> {
        for table in source.relations.values().filter(|it| it.bound.is_none() && self.replicates(it)) {
            let Some(TableConfig { key, .. }) = self.key(table) else { continue };
            let within = |columns: &Vec<String>| columns.iter().all(|column| key.iter().any(|it| **it == *column));
            if !table.indexes.iter().filter_map(|it| it.unique_columns.as_ref()).any(within) {
                return Err(Error::config(format!(
                    "cannot carry the schema, since {} has no unique index on the key that [[source.table]] gives it",
                    table.sql_name
                ))
                .help("take that key out for a move, or make it unique in the source"));
            }
        }
        Ok(())
    }
}

fn table_name(table: &Relation) -> TableName {
    TableName::new(&table.schema, &table.name)
}
