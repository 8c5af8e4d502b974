//! Turns changes into the rows of change tables and ACD tables.

pub(crate) mod acd;
pub(crate) mod ct;
mod layout;
mod mask;

use txtrail_runtime::config::{ColumnRule, OutputKind, SinkConfig};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Column;

pub(crate) use acd::AcdTable;
pub(crate) use ct::ChangeTable;
pub(crate) use layout::HistoryLayout;

use super::columns::TargetDefinition;
use super::names::Naming;
use super::structure::{NewColumn, Structure};

/// Lists the columns that txtrail adds to the source's in one output of a table. A replica has none.
pub(crate) fn headers(settings: &SinkConfig, naming: &Naming, output: OutputKind) -> Vec<NewColumn> {
    match output {
        OutputKind::Replica => Vec::new(),
        OutputKind::Ct => ct::headers(&settings.ct, naming),
        OutputKind::Acd => acd::headers(naming),
        OutputKind::Versions => super::versions::headers(&settings.versions, naming),
    }
}

/// Which of a change's history rows are wanted.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Images {
    Both,
    /// Only an update's row of old values.
    Before,
    /// Only the row that every change has.
    Own,
}

/// Fails if a column has the name of a header.
pub(crate) fn admit_names(naming: &Naming, headers: &[NewColumn], definition: &TargetDefinition) -> Result<()> {
    let names = Structure { cased_names: naming.cased_columns, ..Structure::default() };
    let is_header = |column: &Column| headers.iter().any(|it| names.same_name(&it.name, &column.name));
    let Some(place) = definition.columns.iter().position(is_header) else { return Ok(()) };
    let (table, name) = (definition.table_name(), &definition.source().columns[place].name);
    let rule = ColumnRule::text(&table, name, &format!("rename = \"source_{name}\""));
    Err(Error::stop(format!("{table} has a column {name}, which is also a header of its history")).help(format!(
        "set another header_prefix, leave the column out with exclude_columns, or add this after the sink's settings:\n{rule}"
    )))
}
