//! Looks at the source as a start would, and changes nothing.

use std::sync::Arc;

use txtrail_runtime::config::{Config, OutputKind};
use txtrail_runtime::db::SourceUrl;
use txtrail_runtime::link::{ProducerState, Recovered};
use txtrail_runtime::source_name::TwoSources;
use txtrail_runtime::{Error, ErrorKind, Findings, Result, lineage};
use txtrail_schemas::{Definition, TableName};

use crate::capture::{TableNames, former_names};
use crate::publish::lake::check_lakes;
use crate::source::factory::{connector, noted_names};
use crate::source::{Preflight, Start, explain};
use crate::stop::{self, accepts_gap};

const ACCEPTED: &str = "none: the next start accepts the gap, as was asked";

/// Returns the tables that would be captured. `log_end` reads where the log ends, and gives None if it is out of reach.
pub async fn check_source(
    config: &Arc<Config>,
    log_end: impl AsyncFn() -> Option<Recovered>,
    findings: &mut Findings,
) -> Result<Vec<Definition>> {
    let recovered = log_end().await;
    let start = recovered.as_ref().map_or(Start::First, |it| Start::after(it.head.as_ref(), &it.state));
    let (given, mut report) = (config, Preflight::default());
    let config = &former_names::inherit(given, start.state())?;
    let outcome = connector(config)?.preflight(start, &mut report).await;
    let Preflight { mut problems, warnings, setup, optional_setup, tables } = report;
    let lost: Vec<_> = problems.extract_if(.., |error| error.kind() == ErrorKind::Lost).collect();
    problems.into_iter().for_each(|error| findings.problem(error));
    if setup.is_some() && !config.source.manage {
        let unprepared = Error::stop("the source is not prepared for capture, and manage = false");
        findings.problem(unprepared.help("have a DBA run the source's setup, which `txtrail check` prints"));
    }
    findings.warnings.extend(warnings);
    findings.setup.extend(optional_setup.into_iter().chain(setup.map(|setup| setup.script)));
    outcome?;
    warn_of_tables(&tables, findings);
    warn_of_users(config, findings)?;
    match lineage::read(config).await {
        Ok(found) => _ = findings.passes(found),
        Err(error) => findings.warnings.push(lineage::unknown(&error)),
    }
    check_lakes(config, &tables, findings).await;

    let Some(recovered @ Recovered { state, .. }) = &recovered else { return Ok(tables) };
    let mut stopped = stop::stored(state).unwrap_or_else(Some);
    let at_change = stopped.take_if(|stop| stop.kind() != ErrorKind::Lost);
    let error = recovered.lost.clone().or(stopped).or(lost.into_iter().next());
    match at_change.filter(|_| error.is_none()) {
        Some(stop) if accepts_gap(state) => findings.warn(stop.summary(), ACCEPTED),
        Some(stop) => findings.problem(stop.context("the last start stopped, and none has got past this since")),
        None => {}
    }
    match error.map(|error| explain(TwoSources::find(config, state).as_ref(), error)) {
        None => {}
        Some(error) if error.kind() != ErrorKind::Lost => findings.problem(error),
        // The source is also ahead of a log that a running producer has added to meanwhile.
        Some(_) if log_end().await.is_some_and(|now| now.head != recovered.head) => {}
        Some(error) if accepts_gap(state) => {
            findings.warn(error.summary(), ACCEPTED);
            findings.passes(names_across_gap(given, state).await);
        }
        Some(error) => findings.problem(error),
    }
    Ok(tables)
}

fn warn_of_tables(tables: &[Definition], findings: &mut Findings) {
    if tables.is_empty() {
        findings.warn("there is no table to capture", "see source.tables, source.exclude and the user's privileges");
    }
    for table in tables.iter().filter(|table| table.key.is_empty()) {
        findings.warn(
            format!("{} has no key, so a target finds its rows by all their values, which is slow", table.table_name()),
            "add a primary key, or name unique columns as `key` in its [[source.table]]",
        );
    }
}

/// Warns of each sink whose `header__user` would always be NULL. PostgreSQL's preflight adds what only its set-up shows.
fn warn_of_users(config: &Config, findings: &mut Findings) -> Result<()> {
    let source = config.source.url()?;
    for sink in config.sinks.iter().filter(|sink| sink.ct.user) {
        let (why, fix) = match source {
            _ if !sink.writes(OutputKind::Ct) => ("it writes no change table", "put \"ct\" in its `write`"),
            SourceUrl::Sqlite(_) => ("SQLite has no users", "take user = true out of [sink.ct]"),
            SourceUrl::MySql(_) if !config.source.uses_triggers() => {
                ("the binlog names no user", "set capture = \"triggers\" and record_user = true in [source]")
            }
            _ if !config.records_user() => ("record_user is off", "set record_user = true in [source]"),
            _ => continue,
        };
        findings.warn(format!("user = true would record no one in sink {}, since {why}", &*sink.name), fix);
    }
    Ok(())
}

/// Lists the tables that would be captured, whatever stands in the way.
pub async fn source_tables(config: &Arc<Config>) -> Result<Vec<TableName>> {
    Ok(source_definitions(config.clone()).await?.iter().map(Definition::table_name).collect())
}

/// Defines the same tables, as their columns and keys would be published.
pub async fn source_definitions(config: Arc<Config>) -> Result<Vec<Definition>> {
    let mut report = Preflight::default();
    connector(&config)?.preflight(Start::First, &mut report).await.map(|()| report.tables)
}

/// Returns the former names by which rules go on applying after an accepted gap.
pub(crate) async fn names_across_gap(config: &Arc<Config>, state: &ProducerState) -> Result<Vec<TableNames>> {
    former_names::carry_over(config, state, noted_names(state), source_definitions).await
}
