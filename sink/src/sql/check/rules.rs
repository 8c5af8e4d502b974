//! Finds what the sink's rules may do to the target's foreign keys.

use txtrail_runtime::Findings;
use txtrail_runtime::config::SinkConfig;
use txtrail_schemas::Definition;

use crate::plan::{Provenance, TableRecord};

/// Warns if a replica that foreign keys link to others is filtered.
pub(super) fn warn_of_foreign_keys(
    settings: &SinkConfig,
    table: &Definition,
    record: Option<&TableRecord>,
    findings: &mut Findings,
) {
    let names = Vec::from_iter(
        record.map(TableRecord::provenance).iter().flat_map(Provenance::names).chain([table.table_name()]),
    );
    let mut rules = settings.table.iter().filter(|rule| names.iter().any(|name| rule.name().matches(name)));
    if rules.any(|rule| rule.row_rules().filter.is_some()) {
        findings.warn(
            format!("{} has a where, and its replica has foreign keys", table.table_name()),
            "a row that leaves the filter is deleted, which they may refuse or pass on to its children; filter those \
             alike, or set constraints = \"skip\"",
        );
    }
}
