//! Asks every server side by side, so that one which is away or frozen holds up no other.

use std::sync::{Arc, OnceLock};

use txtrail_log::Backlog;
use txtrail_log::kafka::{LogStatus, Unread, log_status, unread};
use txtrail_producer::{Plans, SourceStatus, producer_activity, source_status};
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::db::Activity;
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::source_name::TwoSources;
use txtrail_runtime::{Error, Result, Trouble, TroubleReport, now_micros};
use txtrail_sink::{Fence, Target, TargetStatus};

use crate::ask::{ask, ask_target, join};
use crate::checkpoints::{self, is_ahead_of_log};
use crate::reporter::RENEWAL;

/// What each server has answered.
pub(super) struct Probes {
    /// When the asking began, so that a slow server adds to nobody's lag.
    pub micros: i64,
    pub source: Result<SourceStatus>,
    /// Without Kafka, it is what the furthest target has.
    pub log: Result<LogAnswer>,
    /// The sinks, in the configuration's order.
    pub sinks: Vec<SinkProbe>,
    /// What the source shows of the producer.
    pub activity: Activity,
    pub trouble: Option<ProducerTrouble>,
}

/// What the producer has reported, if that still holds.
pub(super) struct ProducerTrouble {
    pub trouble: Trouble,
    /// The process that reported it still runs.
    pub is_alive: bool,
}

impl ProducerTrouble {
    /// A process that has ended leaves only its stop, and that only until the log has moved on.
    fn read(log: &LogStatus, now_micros: i64) -> Option<Self> {
        let TroubleReport { trouble, at_micros, is_final, checkpoint, .. } = TroubleReport::read(&log.state)?;
        let is_fresh = now_micros.saturating_sub(at_micros) < 3 * RENEWAL.as_micros() as i64;
        let is_alive = !is_final && is_fresh && trouble != Trouble::default();
        let has_moved = match checkpoint {
            Some(then) => log.head.as_ref().is_some_and(|head| *head != then),
            None => log.written_micros > Some(at_micros),
        };
        (is_alive || trouble.is_stop && !has_moved).then_some(Self { trouble, is_alive })
    }
}

pub(super) struct LogAnswer {
    pub status: LogStatus,
    pub plans: Plans,
}

pub(super) struct SinkProbe {
    pub target: Result<TargetStatus>,
    /// Nothing is known of it where the target or the log is away.
    pub unread: Result<Unread>,
    /// The target was written from another source than the configuration names.
    pub two_sources: Option<TwoSources>,
    /// Without Kafka, why the sink cannot catch up with the others.
    pub left_behind: Option<Error>,
    /// The log is in Kafka, and has answered.
    pub has_log: bool,
    pub activity: Activity,
}

impl Probes {
    /// Returns what the source has committed and the log lacks.
    pub(super) fn source_backlog(&self) -> Backlog {
        self.source.as_ref().map_or(Backlog::default(), |source| source.backlog)
    }

    /// Tells why the producer cannot go on.
    pub(super) fn stop(&self) -> Option<Error> {
        self.lost().cloned().or_else(|| self.trouble.as_ref()?.trouble.stop())
    }

    /// Tells why the producer's position is lost.
    pub(super) fn lost(&self) -> Option<&Error> {
        // A cutover takes the position away on purpose.
        if self.sinks.iter().flat_map(|sink| &sink.target).flat_map(|it| &it.stop).any(Fence::has_ended) {
            return None;
        }
        let stored = self.log.as_ref().ok().and_then(|log| log.plans.stop.as_ref().or(log.status.lost.as_ref()));
        stored.or(self.source.as_ref().ok().and_then(|source| source.lost.as_ref()))
    }
}

impl SinkProbe {
    /// Tells why this sink cannot go on.
    pub(super) fn stop(&self, name: &str) -> Option<Error> {
        self.target.as_ref().ok().and_then(|target| target.stop.clone()).or(self.hole(name))
    }

    pub(super) fn hole(&self, name: &str) -> Option<Error> {
        if self.left_behind.is_some() {
            return self.left_behind.clone();
        }
        self.unread.as_ref().is_ok_and(|unread| unread.has_hole).then(|| {
            let hole = Error::stop("the log no longer has the next message that this sink needs").help(format!(
                "run `txtrail reload --all --sink {name}` unless you have, let the producer serve it, and start the sink"
            ));
            self.two_sources.iter().fold(hole, |hole, sources| sources.explain(hole))
        })
    }
}

/// The log's answer, asked for by the first thread that needs it.
#[derive(Default)]
pub(crate) struct LogProbe(OnceLock<Result<LogAnswer>>);

impl LogProbe {
    fn status(&self, config: &Arc<Config>) -> Option<&LogStatus> {
        self.0.get_or_init(|| ask_log(config)).as_ref().ok().map(|log| &log.status)
    }

    /// Fails if the sink cannot read on from its checkpoint, but not if a server is away.
    pub(crate) fn check_no_hole(&self, config: &Arc<Config>, sink: &SinkConfig) -> Result<()> {
        let probe = probe_sink(config, sink, || self.status(config));
        probe.hole(&sink.name).or(probe.unread.err().filter(Error::is_newer_format)).map_or(Ok(()), Err)
    }
}

pub(super) fn probe_all(config: &Arc<Config>) -> Probes {
    let (shared, micros) = (LogProbe::default(), now_micros());
    let log = || shared.status(config);
    let (source, sinks, (activity, trouble)) = std::thread::scope(|scope| {
        let producer = scope.spawn(|| probe_producer(config, log().and_then(|it| ProducerTrouble::read(it, micros))));
        let sinks = config.sinks.iter().map(|sink| {
            (scope.spawn(|| probe_sink(config, sink, log)), scope.spawn(|| ask_sink_activity(config, sink)))
        });
        let (sinks, source) = (Vec::from_iter(sinks), probe_source(config, log));
        let sinks = sinks.into_iter().map(|(probe, activity)| SinkProbe { activity: join(activity), ..join(probe) });
        (source, sinks.collect(), join(producer))
    });
    Probes { micros, source, sinks, activity, trouble, log: shared.0.into_inner().expect("a thread has asked for it") }
}

/// A server that is away shows no activity, and the other questions report it.
fn probe_producer(config: &Arc<Config>, trouble: Option<ProducerTrouble>) -> (Activity, Option<ProducerTrouble>) {
    let (config, busy_table) = (config.clone(), trouble.as_ref().and_then(|it| it.trouble.busy_table.clone()));
    let activity = ask("the source", async move || producer_activity(&config, busy_table.as_deref()).await);
    (activity.unwrap_or_default(), trouble)
}

fn ask_sink_activity(config: &Arc<Config>, sink: &SinkConfig) -> Activity {
    let (config, sink) = (config.clone(), sink.clone());
    ask("the target", async move || Target::new(config.pipeline(), &sink)?.activity().await).unwrap_or_default()
}

fn probe_source<'a>(config: &Arc<Config>, log: impl Fn() -> Option<&'a LogStatus>) -> Result<SourceStatus> {
    let ask_source = |after: Option<(String, _)>| {
        let config = config.clone();
        ask("the source", async move || {
            source_status(&config, after.as_ref().map(|(bookmark, state)| (&**bookmark, state))).await
        })
    };
    // It does not wait for the log to learn that the source is away too.
    let alone = ask_source(None)?;
    let Some((head, log)) = log().and_then(|log| Some((log.head.as_ref()?, log))) else { return Ok(alone) };
    let mut source = ask_source(Some((head.bookmark.clone(), log.state.clone())))?;
    // The source may be ahead only because the producer went on meanwhile.
    if source.lost.is_some() && !ask_log(config).is_ok_and(|again| again.status.head.as_ref() == Some(head)) {
        source.lost = None;
    }
    Ok(source)
}

fn probe_sink<'a>(config: &Arc<Config>, sink: &SinkConfig, log: impl Fn() -> Option<&'a LogStatus>) -> SinkProbe {
    let (target, mut left_behind) = (ask_target(config, sink), None);
    let unread = match (&target, log().and_then(|log| Some((log.head.clone()?, log.offsets.clone())))) {
        (Ok(target), Some((end, _))) if config.kafka.is_none() => {
            left_behind = checkpoints::why_left_behind(config, sink, target, &end);
            Ok(Unread { backlog: checkpoints::backlog(&target.head, &end), ..Unread::default() })
        }
        (Ok(target), Some((end, _))) if is_ahead_of_log(target, Some(&end)) => Ok(Unread::default()),
        (Ok(target), Some((end, offsets))) => {
            let (config, applied, offset) = (config.clone(), target.head.clone(), target.offset);
            ask("Kafka", async move || unread(&Cluster::required(&config)?, &applied, offset, &end, offsets))
        }
        _ => Ok(Unread::default()),
    };
    let two_sources = target.as_ref().ok().and_then(|target| TwoSources::find(config, &target.state));
    let has_log = config.kafka.is_some() && log().is_some();
    SinkProbe { target, unread, two_sources, left_behind, has_log, activity: Activity::default() }
}

fn ask_log(config: &Arc<Config>) -> Result<LogAnswer> {
    let log = if config.kafka.is_some() {
        let config = config.clone();
        ask("Kafka", async move || log_status(&Cluster::required(&config)?))?
    } else {
        let TargetStatus { head, state, .. } = checkpoints::furthest(checkpoints::ask_all(config))?;
        LogStatus { head: Some(head).filter(|head| head.sequence > 0), state, ..LogStatus::default() }
    };
    Plans::read(&log.state).map(|plans| LogAnswer { status: log, plans })
}
