//! Looks at the whole pipeline while a wait lasts, since one that has stopped or does not run gives no answer.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use txtrail_producer::{SourceSnapshots, source_tables};
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::snapshot::{Since, SnapshotReader};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Definition;
use txtrail_sink::{TableState, Target, TargetStatus};

use super::Causes;
use crate::loads::Loads;
use crate::status::{Sink, StageState, StatusReport, status};

/// A status costs the source some work, so the pause before each grows with the wait, between these.
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A stop stays on record until the pipeline is past it, which one that was only just started again needs time for.
const STOP_GRACE: Duration = Duration::from_secs(4);

/// Says what is waited for, and fails at a stop. Returns only if the pipeline is at rest and the target has everything.
pub(super) async fn watch(config: &Arc<Config>, sink: &SinkConfig, causes: &RefCell<Causes>) -> Result<TargetStatus> {
    let (started, mut stopped_since, mut said, mut compared_at) = (Instant::now(), None, String::new(), None);
    loop {
        sleep((started.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
        let (asked, report) = (Instant::now(), status(config.clone()).await?);
        let Some(own) = report.sinks.iter().find(|it| it.name == *sink.name) else { continue };
        let (stop, absence) = (stop(&report, own), absence(&report, own));
        stopped_since = stop.as_ref().map(|_| stopped_since.unwrap_or(asked));
        if let Some(stop) = stop.clone().filter(|_| stopped_since.is_some_and(|since| asked - since >= STOP_GRACE)) {
            return Err(stop);
        }
        let is_at_rest = absence.is_some() && own.stage.state == StageState::CaughtUp && !report.awaits_reload;
        if is_at_rest && std::mem::replace(&mut compared_at, own.stage.message) != own.stage.message {
            match has_everything(config, sink).await {
                Ok(Some(target)) => return Ok(target),
                Ok(None) => {}
                Err(error) => tracing::debug!("the target may lack something: {}", error.summary()),
            }
        }
        causes.borrow_mut().hindrance = stop.or_else(|| outage(&report)).or(absence).or_else(|| lock(&report));
        let causes = causes.borrow();
        if causes.describe() != said {
            said = causes.describe();
            tracing::info!(help = causes.hindrance.as_ref().and_then(Error::advice), "{said}");
        }
    }
}

/// Finds the stop of this sink or of the producer, with the advice that `status` gives for it.
fn stop(report: &StatusReport, sink: &Sink) -> Option<Error> {
    let reason = sink.stage.stop.as_ref().or(report.log.as_ref().and_then(|log| log.stage.stop.as_ref()))?;
    let problem = report.problems.iter().find(|problem| problem.message.contains(reason));
    let error = Error::stop(problem.map_or(reason, |problem| &problem.message));
    Some(problem.iter().flat_map(|problem| &problem.fix).fold(error, Error::help))
}

fn outage(report: &StatusReport) -> Option<Error> {
    report.problems.first().map(|problem| problem.fix.iter().fold(Error::stop(&problem.message), Error::help))
}

/// Names a process that the sink needs, and that does not run.
fn absence(report: &StatusReport, sink: &Sink) -> Option<Error> {
    let mut needed = report.processes.iter().filter(|it| it.sink.as_ref().is_none_or(|name| *name == sink.name));
    let absent = needed.find(|process| process.running == Some(false))?;
    let (who, command) = match &absent.sink {
        _ if report.log.is_none() => ("the pipeline".into(), String::new()),
        None => ("the producer".into(), "`txtrail produce` or ".into()),
        Some(name) => (absent.name(), format!("`txtrail sink {name}` or ")),
    };
    Some(Error::stop(format!("{who} does not run")).help(format!("start {command}`txtrail run`")))
}

fn lock(report: &StatusReport) -> Option<Error> {
    report.processes.iter().find_map(|it| Some(Error::stop(format!("{} waits for {}", it.name(), it.lock.as_ref()?))))
}

/// Reads the source from the checkpoint on, as `verify` does. Gives the target's status if that finds no change, and the
/// source's tables are those that the target knows, in the same form.
async fn has_everything(config: &Arc<Config>, sink: &SinkConfig) -> Result<Option<TargetStatus>> {
    let target = Target::new(config.pipeline(), sink)?;
    let (status, mut tables) = (target.status().await?, target.tables().await?);
    tables.retain(|table| status.tables.get(&table.id).is_some_and(|it| it.state != TableState::Retired));
    let known: BTreeSet<_> = tables.iter().map(Definition::table_name).collect();
    let captured: BTreeSet<_> = source_tables(config).await?.into_iter().filter(|table| sink.takes(table)).collect();
    if !matches!(Loads::of(sink, &status)?, Loads::Done) || captured != known {
        return Ok(None);
    }
    let Some(first) = tables.first() else { return Ok(Some(status)) };
    let mut source = SourceSnapshots::new(config.clone(), Cluster::configured(config)?);
    source.connect(status.state.clone()).await?;
    for table in &tables {
        // This fails for a table that was altered or made anew.
        source.hold(table, false).await?;
        source.release().await?;
    }
    source.pin().await?;
    source.hold(first, true).await?;
    let since = Since { sink: &sink.name, bookmark: &status.head.bookmark, offset: status.offset, tables: &tables };
    Ok(source.changes(&since).await?.is_empty().then_some(status))
}
