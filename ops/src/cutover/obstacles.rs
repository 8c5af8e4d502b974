//! Finds what is in a cutover's way. It changes nothing.

use std::collections::BTreeMap;

use txtrail_log::LeftOut;
use txtrail_migrate::{Phase, Plan};
use txtrail_runtime::config::{Config, Pattern, SinkConfig, any_matches};
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::TableName;
use txtrail_sink::{TableState, TargetStatus};

use super::quiet::some;
use super::server::{Objects, Server};
use crate::loads::Loads;
use crate::units::count;

fn refuse(findings: &mut Findings, message: String, fix: impl Into<String>) {
    findings.problem(Error::stop(message).help(fix));
}

pub(super) fn in_settings(config: &Config, sink: &SinkConfig, has_way_back: bool, findings: &mut Findings) {
    for other in config.sinks.iter().filter(|other| *other.name != *sink.name) {
        let message = format!("the sink {} would end with the pipeline", &*other.name);
        refuse(findings, message, "let it catch up, then take it out of the configuration");
    }
    let leaves_out = |it: &txtrail_runtime::config::TableConfig| it.columns.is_some() || !it.exclude_columns.is_empty();
    if sink.shapes() || config.source.table.iter().any(|it| it.shapes_rows() || leaves_out(it)) {
        let message = "filters, masks or lists of columns keep some of the source's data from the target";
        match has_way_back {
            true => refuse(findings, format!("{message}, and a way back would overwrite it"), "leave --way-back out"),
            false => findings.warn(message, "go on only if the application can do without it"),
        }
    }
    if has_way_back && (sink.has_constants() || sink.column_rules.iter().any(|rule| rule.rename.is_some())) {
        refuse(findings, "a way back cannot undo constants or renamed columns".into(), "leave --way-back out");
    }
}

/// Finds the rows that the target lacks although the pipeline has got past them, and those that it has yet to load.
pub(super) fn in_target(sink: &SinkConfig, target: &TargetStatus, findings: &mut Findings) -> Result<()> {
    let load = "keep `txtrail run` going until `txtrail wait` returns";
    match Loads::of(sink, target)? {
        Loads::Done => {}
        Loads::NotStarted | Loads::Starting => refuse(findings, "the first load has not been done".into(), load),
        Loads::Open(tables) => refuse(findings, format!("still loading: {}", some(tables)), load),
    }
    for table in target.tables.values().filter(|table| table.state == TableState::Suspended) {
        let reason = table.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let fix = format!("remove the cause, then run `txtrail reload {}`", table.name);
        refuse(findings, format!("the replica of {} is suspended{reason}", table.name), fix);
    }
    if target.parked_changes > 0 {
        let message = format!("the target lacks {}", count(target.parked_changes, "parked change"));
        refuse(
            findings,
            message,
            "see why with `txtrail errors list`, mend that, and run `txtrail errors retry --all`",
        );
    }
    Ok(())
}

pub(super) fn in_plan(plan: &Plan, findings: &mut Findings) {
    for step in plan.steps.iter().filter(|step| step.phase < Phase::Cutover) {
        refuse(findings, format!("the target lacks {}", step.object), "run `txtrail schema apply`");
    }
    findings.problems.extend(plan.drift.iter().chain(&plan.uncopied).cloned());
    findings.warnings.extend(plan.untranslated.iter().cloned());
}

/// The source's tables, and which of them may stay behind.
pub(super) struct Tables<'a> {
    pub source: &'a Objects,
    pub replicas: &'a BTreeMap<TableName, TableName>,
    pub leave_behind: &'a [Pattern],
}

pub(super) fn in_tables(
    config: &Config,
    sink: &SinkConfig,
    target: &TargetStatus,
    tables: &Tables,
    findings: &mut Findings,
) {
    let left_out = BTreeMap::from_iter(LeftOut::all(&target.state).map(|it| (it.table.clone(), it.warning().message)));
    for table in tables.source.tables.keys().filter(|table| !tables.replicas.contains_key(table)) {
        let why = left_out.get(table).map(|why| format!(": {why}")).unwrap_or_default();
        let message = format!("{table} is not captured, so its rows stay behind{why}");
        // A way back excludes the tables that never came from its target.
        let is_foreign = !sink.ended_pipelines.is_empty() && any_matches(&config.source.exclude, table);
        match is_foreign || any_matches(tables.leave_behind, table) {
            true => findings.warn(message, "copy them yourself, if the application needs them"),
            false => refuse(findings, message, format!("let the pipeline capture it, or add --leave-behind {table}")),
        }
    }
}

/// Finds the open transactions that will not end with the application.
pub(super) async fn in_source(source: &mut Server, findings: &mut Findings) -> Result<()> {
    let Some(writers) = source.writers().await? else {
        findings.warn("the source's user may not see open transactions", "GRANT PROCESS ON *.* to it");
        return Ok(());
    };
    for writer in writers {
        match writer.is_prepared {
            true => refuse(findings, format!("{} is open in the source", writer.who), "commit it, or roll it back"),
            false => findings.warn(format!("{} is writing to the source", writer.who), "stop it before the cutover"),
        }
    }
    Ok(())
}
