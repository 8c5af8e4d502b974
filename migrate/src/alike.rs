//! Within one engine the target gets the source's own tables, so the pipeline must write their rows as they are.

use txtrail_runtime::config::{Config, SinkConfig, TableConfig};
use txtrail_runtime::{Error, Result};

/// Refuses the settings under which a replica would differ from its source.
pub(crate) fn require_alike(config: &Config, sink: &SinkConfig) -> Result<()> {
    let shapes = |it: &TableConfig| it.shapes_rows() || it.columns.is_some() || !it.exclude_columns.is_empty();
    let obstacles = [
        (sink.schema.is_some(), "the sink's `schema`"),
        (!sink.rename.is_empty(), "the sink's `rename`"),
        (sink.has_constants(), "the sink's `constants`"),
        (!sink.column_rules.is_empty(), "[[sink.column]]"),
        (sink.shapes(), "a filter, a mask or a choice of columns in [[sink.table]]"),
        (config.source.table.iter().any(shapes), "a filter, a mask or a choice of columns in [[source.table]]"),
    ];
    if let Some((_, setting)) = obstacles.iter().find(|(is_set, _)| *is_set) {
        return Err(Error::config(format!(
            "cannot carry the schema, since {setting} makes the target's tables differ from the source's"
        ))
        .help("take that setting out for a move, and make the change in the new database afterwards"));
    }
    Ok(())
}
