//! What `status` reports. These types are its JSON, in which null means unknown, or not of this kind of pipeline.

use serde::Serialize;
use txtrail_log::Backlog;
use txtrail_producer::{LoadProgress, Plans, SourceStatus, position_of};
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::{Error, ErrorKind, Finding, Result};
use txtrail_schemas::Head;
use txtrail_sink::{TableState, TargetStatus};

use super::probes::{Probes, SinkProbe};
use super::processes::Process;

#[derive(Serialize)]
#[non_exhaustive]
pub struct StatusReport {
    pub pipeline: String,
    pub at: String,
    pub ok: bool,
    /// None if the source is away.
    pub source: Option<SourceStatus>,
    /// None without Kafka.
    pub log: Option<Log>,
    pub sinks: Vec<Sink>,
    /// The producer, and then each sink.
    pub processes: Vec<Process>,
    /// Each says that a server is away, or that the pipeline cannot go on.
    pub problems: Vec<Finding>,
    pub warnings: Vec<Finding>,
    #[serde(skip)]
    pub(super) misconfigured: bool,
    /// The producer has yet to begin some reload.
    #[serde(skip)]
    pub(crate) awaits_reload: bool,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct Log {
    #[serde(flatten)]
    pub stage: Stage,
    /// The time since the producer last wrote, be it only a heartbeat.
    pub silent_seconds: Option<f64>,
    pub tables: Vec<Table>,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct Sink {
    pub name: String,
    #[serde(flatten)]
    pub stage: Stage,
    pub parked_changes: Option<u64>,
    pub tables: Vec<Table>,
}

/// How far the log or a target is.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Stage {
    pub state: StageState,
    /// The source's position up to which the stage has everything.
    pub position: Option<String>,
    /// The sequence number of its last message.
    pub message: Option<u64>,
    /// The age of the oldest change that the source has committed and this stage lacks.
    pub lag_seconds: Option<f64>,
    pub lag_changes: Option<u64>,
    /// The count is complete. Otherwise `lag_changes` is only the least that there are.
    pub lag_is_counted: bool,
    pub stop: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum StageState {
    Unreachable,
    NotStarted,
    Stopped,
    Loading,
    Behind,
    CaughtUp,
    /// What comes before it is away, or could not be measured.
    Unknown,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct Table {
    pub name: String,
    pub state: TableState,
    pub load: Option<LoadProgress>,
    pub parked_changes: u64,
    pub reason: Option<String>,
}

impl StatusReport {
    pub fn outcome(&self) -> Result<()> {
        let Some(first) = self.problems.first() else { return Ok(()) };
        Err(Error::new(if self.misconfigured { ErrorKind::Config } else { ErrorKind::Stop }, &first.message))
    }
}

impl Log {
    pub(super) fn new(probes: &Probes) -> Self {
        let (log, now) = (probes.log.as_ref().ok(), probes.micros);
        let head = log.map(|log| log.status.head.clone().unwrap_or_default());
        let tables = sorted(log.iter().flat_map(|log| log.plans.tables.values()).map(|(name, load)| {
            let state = match load {
                None => TableState::Live,
                Some(LoadProgress { rows: 0, .. }) => TableState::Waiting,
                Some(_) => TableState::Loading,
            };
            Table { name: name.to_string(), state, load: *load, parked_changes: 0, reason: None }
        }));
        Self {
            stage: Stage::new(head.as_ref(), probes.source_backlog(), probes.stop().as_ref(), &tables, now),
            silent_seconds: log.and_then(|log| log.status.written_micros).map(|written| seconds_between(written, now)),
            tables,
        }
    }
}

impl Sink {
    pub(super) fn new(config: &Config, settings: &SinkConfig, probe: &SinkProbe, probes: &Probes) -> Self {
        let (none, in_source, now) = (Plans::default(), probes.source_backlog(), probes.micros);
        let plans = probes.log.as_ref().map_or(&none, |log| &log.plans);
        // Without Kafka, the producer's stop is the sink's too.
        let producers_stop = probes.stop().filter(|_| config.kafka.is_none());
        let target = probe.target.as_ref().ok();
        let backlog = probe.unread.as_ref().map_or(Backlog::default(), |it| it.backlog).followed_by(in_source);
        let tables = target.map(|target| tables_of(settings, target, plans)).unwrap_or_default();
        let stop = probe.stop(&settings.name);
        Self {
            name: settings.name.to_string(),
            stage: Stage::new(target.map(|it| &it.head), backlog, stop.or(producers_stop).as_ref(), &tables, now),
            parked_changes: target.map(|target| target.parked_changes),
            tables,
        }
    }
}

/// Lists the tables that the target has, and those that are on their way to it.
fn tables_of(settings: &SinkConfig, target: &TargetStatus, plans: &Plans) -> Vec<Table> {
    let known = target.tables.iter().map(|(id, table)| Table {
        name: table.name.to_string(),
        state: table.state,
        load: plans.tables.get(id).and_then(|(_, load)| *load).filter(|_| table.state == TableState::Loading),
        parked_changes: table.parked_changes,
        reason: table.reason.clone(),
    });
    let coming = plans.tables.iter().filter(|(id, (name, _))| settings.takes(name) && !target.tables.contains_key(id));
    sorted(known.chain(coming.map(|(_, (name, _))| Table {
        name: name.to_string(),
        state: TableState::Waiting,
        load: None,
        parked_changes: 0,
        reason: None,
    })))
}

fn sorted(tables: impl Iterator<Item = Table>) -> Vec<Table> {
    let mut tables: Vec<_> = tables.collect();
    tables.sort_by(|one, other| one.name.cmp(&other.name));
    tables
}

impl Stage {
    /// `head` is None if its server is away.
    fn new(head: Option<&Head>, backlog: Backlog, stop: Option<&Error>, tables: &[Table], now: i64) -> Self {
        let loads = |it: &Table| matches!(it.state, TableState::Waiting | TableState::Loading | TableState::Loaded);
        let state = match head {
            None => StageState::Unreachable,
            _ if stop.is_some() => StageState::Stopped,
            Some(head) if head.sequence == 0 => StageState::NotStarted,
            _ if tables.iter().any(loads) => StageState::Loading,
            _ if backlog.changes > 0 => StageState::Behind,
            _ if backlog.seconds(now).is_some() => StageState::CaughtUp,
            _ => StageState::Unknown,
        };
        // Without its load it lacks more than changes.
        let started = head.filter(|head| head.sequence > 0);
        let backlog = started.map_or(Backlog::default(), |_| backlog);
        Self {
            state,
            position: started.and_then(|head| position_of(&head.bookmark)),
            message: started.map(|head| head.sequence),
            lag_seconds: backlog.seconds(now),
            lag_changes: Some(backlog.changes).filter(|&changes| backlog.counted || changes > 0),
            lag_is_counted: backlog.counted,
            stop: stop.map(Error::summary),
        }
    }
}

pub(super) fn seconds_between(earlier_micros: i64, later_micros: i64) -> f64 {
    (later_micros.saturating_sub(earlier_micros).max(0) / 1000) as f64 / 1e3
}
