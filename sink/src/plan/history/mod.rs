//! Turns changes into the rows of change tables and ACD tables.

pub(crate) mod acd;
pub(crate) mod ct;
mod layout;
mod mask;

use txtrail_runtime::config::{OutputKind, SinkConfig};

pub(crate) use acd::AcdTable;
pub(crate) use ct::ChangeTable;
pub(crate) use layout::HistoryLayout;

use super::names::Naming;
use super::structure::NewColumn;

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
