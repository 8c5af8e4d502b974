//! Applies the sink's rules to the source's tables, and finds what a start would say of them.

use std::borrow::Cow;

use txtrail_runtime::Findings;
use txtrail_runtime::config::SinkConfig;
use txtrail_schemas::Definition;

use crate::plan::{Provenance, ReplicaState, TableRecord};
use crate::shaping::{TableShape, find_unmatched};

/// Returns the tables that the sink takes, as its rules leave them. One whose rules have a mistake is not among them.
pub(super) fn shape<'a>(
    settings: &SinkConfig,
    tables: &'a [Definition],
    records: &[TableRecord],
    findings: &mut Findings,
) -> Vec<Cow<'a, Definition>> {
    let is_taken = |table: &Definition| settings.takes(&table.table_name());
    if settings.table.is_empty() && records.iter().all(|record| record.provenance.is_none()) {
        return tables.iter().filter(|table| is_taken(table)).map(Cow::Borrowed).collect();
    }
    let (mut shaped, mut present) = (Vec::new(), Vec::new());
    for table in tables {
        // A table that the producer does not know may have no id.
        let by_id = records.iter().find(|it| table.id != 0 && it.definition.id == table.id);
        let record = by_id.or_else(|| records.iter().find(|it| it.definition.table_name() == table.table_name()));
        let recorded = record.map(TableRecord::provenance);
        let provenance = present.push_mut(match &recorded {
            Some(recorded) => recorded.followed_by(table.clone(), by_id.is_some()),
            None => Provenance::new(table.clone()),
        });
        let Some(shape) = findings.passes(TableShape::new(settings, provenance)).filter(|_| is_taken(table)) else {
            continue;
        };
        let is_changed = |it: &Provenance| {
            TableShape::new(settings, it).map_or(true, |under_new_rules| !under_new_rules.provenance().has_rules_of(it))
        };
        if recorded.as_ref().is_some_and(is_changed) && record.is_some_and(|it| it.state != ReplicaState::Retired) {
            findings.warn(
                format!(
                    "the rules of {} have changed, so it will be loaded again, and its parked changes discarded",
                    table.table_name()
                ),
                "its history keeps what it has; to be rid of that, use `txtrail history erase` or `purge`",
            );
        }
        shaped.push(Cow::Owned(shape.definition().clone()));
    }
    let past: Vec<_> = records.iter().map(TableRecord::provenance).collect();
    let (present, past) = (Vec::from_iter(&present), Vec::from_iter(&past));
    for unmatched in find_unmatched(settings, &present, &past).into_iter().filter(|_| !tables.is_empty()) {
        if unmatched.is_mistake {
            findings.problem(unmatched.error);
        } else {
            findings.warn(unmatched.error.summary(), unmatched.error.advice().unwrap_or_default());
        }
    }
    shaped
}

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
