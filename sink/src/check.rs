//! What `check` says of a sink's settings and the source's tables, whatever the destination is.

use std::borrow::Cow;

use txtrail_runtime::Findings;
use txtrail_runtime::config::{OutputKind, Pattern, SinkConfig, Unfit, suggest};
use txtrail_schemas::Definition;

use crate::plan::columns::identifies_rows;
use crate::plan::{Naming, Provenance, ReplicaState, TableRecord, TargetDefinition};
use crate::shaping::{TableShape, find_unmatched};

/// Returns the tables that the sink takes, as its rules leave them, and warns of the settings that do nothing.
pub(crate) fn shape_tables<'a>(
    settings: &SinkConfig,
    tables: &'a [Definition],
    records: &[TableRecord],
    findings: &mut Findings,
) -> Vec<Cow<'a, Definition>> {
    let shaped = shape(settings, tables, records, findings);
    let taken: Vec<_> = shaped.iter().map(|table| &**table).collect();
    warn_of_unknown_tables(settings, tables, findings);
    warn_of_endless_history(settings, &taken, findings);
    warn_of_rules(settings, &taken, findings);
    shaped
}

/// Applies the rules. A table whose rules have a mistake is left out.
fn shape<'a>(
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

/// Warns of each name in the sink's `tables` that the source does not capture.
fn warn_of_unknown_tables(settings: &SinkConfig, tables: &[Definition], findings: &mut Findings) {
    let names: Vec<_> = tables.iter().map(Definition::table_name).collect();
    let is_unknown = |pattern: &&Pattern| pattern.is_exact() && !names.iter().any(|name| pattern.matches(name));
    for pattern in settings.tables.iter().filter(|_| !names.is_empty()).filter(is_unknown) {
        let known: Vec<_> = names.iter().map(|it| &*it.name).collect();
        findings
            .warn(format!("tables names {pattern}, which is no captured table"), suggest(&pattern.to_string(), &known));
    }
}

/// Warns if one kind of history has a `keep`, and another keeps the same values for ever.
fn warn_of_endless_history(settings: &SinkConfig, tables: &[&Definition], findings: &mut Findings) {
    let histories =
        [(OutputKind::Ct, "[sink.ct]"), (OutputKind::Acd, "[sink.acd]"), (OutputKind::Versions, "[sink.versions]")];
    let [purged, endless] = [true, false].map(|has_keep| {
        let some = histories.iter().filter(|(it, _)| settings.writes(*it) && settings.keep(*it).is_some() == has_keep);
        Vec::from_iter(some.map(|(_, section)| *section)).join(" and ")
    });
    let has_own = |table: &&Definition| {
        settings.table.iter().any(|rule| rule.keep.is_some() && rule.name().matches(&table.table_name()))
    };
    if !purged.is_empty() && !endless.is_empty() && !tables.iter().all(has_own) {
        findings.warn(
            format!("there is a keep in {purged} and none in {endless}, so old values stay there for ever"),
            format!("set keep in {endless} too, unless that is meant"),
        );
    }
}

/// Warns of each rule that does nothing, among the sink's `tables`.
fn warn_of_rules(settings: &SinkConfig, tables: &[&Definition], findings: &mut Findings) {
    for rule in settings.column_rules.iter().filter(|_| !tables.is_empty()) {
        let columns =
            tables.iter().flat_map(|table| table.columns.iter().chain(&table.computed).map(move |it| (table, it)));
        let matched: Vec<_> = columns.filter(|(table, column)| rule.matches(&table.table_name(), column)).collect();
        if matched.is_empty() {
            let fix = "write the names as the source has them, in the same case, or take the rule out";
            findings.warn(format!("the column rule for {rule} matches no column"), fix);
        }
        let adapts = rule.is_particular() && rule.unfit.is_some_and(|it| it != Unfit::Error);
        for (table, column) in matched.into_iter().filter(|(table, column)| adapts && identifies_rows(table, column)) {
            findings.warn(
                format!(
                    "unfit does not apply to {}.{}: rows are found by it, and two could become one",
                    table.table_name(),
                    column.name
                ),
                "give it a type that holds every value instead",
            );
        }
    }
}

/// Warns of the names that the target cannot take as they are.
pub(crate) fn warn_of_names(naming: &Naming, settings: &SinkConfig, table: &TargetDefinition, findings: &mut Findings) {
    let (source, name) = (table.table_name(), table.output_name(naming, settings, OutputKind::Replica));
    let is_renamed = settings.rename.keys().any(|pattern| pattern.matches(&source));
    if !is_renamed && name.name.to_lowercase() != source.name.to_lowercase() {
        let message = format!("the target cannot take the name of {source}, which is \"{}\" there", name.name);
        findings.warn(message, "to choose another, use the sink's rename");
    }
    let names = Vec::from_iter(table.mapped_names().map(|(from, to)| format!("\"{from}\" is \"{to}\""))).join(", ");
    if !names.is_empty() {
        let message = format!("the target cannot take the names of some columns of {source}, so {names} there");
        findings.warn(message, "to choose others, add column rules with rename");
    }
}
