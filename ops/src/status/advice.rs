//! Concludes what is wrong, and what to do about it.

use txtrail_runtime::config::Config;
use txtrail_runtime::{Error, Findings};
use txtrail_sink::TableState;

use super::probes::{Probes, SinkProbe};
use super::processes::Process;
use super::report::{Log, Sink, StageState, seconds_between};
use crate::checkpoints::is_ahead_of_log;
use crate::units::{count, duration, size};

/// Silence for this long is the length of a few heartbeats.
const SILENCE_SECONDS: f64 = 15.0;
const HIGH_LAG_SECONDS: f64 = 60.0;
const MUCH_WAL_BYTES: u64 = 1 << 30;
const IF_IT_RUNS: &str = "if it runs or will not start, see its log and `txtrail check`";

pub(super) fn advise(
    config: &Config,
    probes: &Probes,
    log: Option<&Log>,
    sinks: &[Sink],
    processes: &[Process],
) -> Findings {
    let mut findings = Findings::default();
    findings.passes(probes.source.as_ref().map_err(Error::clone));
    // Without Kafka the log is the target, whose absence is the sink's to tell.
    if log.is_some() || probes.sinks.iter().all(|sink| sink.target.is_ok()) {
        findings.passes(probes.log.as_ref().map_err(Error::clone));
    }
    // Rows may wait for their rule's interval.
    let interval = config.intervals().iter().map(|(_, length)| length.as_secs_f64()).fold(0.0, f64::max);
    // Without Kafka, the pipeline's position is that of a sink's last commit.
    let delays = Vec::from_iter(config.sinks.iter().map(|sink| sink.commit_delay().as_secs_f64()));
    let high_lag = HIGH_LAG_SECONDS + interval + delays.first().filter(|_| log.is_none()).unwrap_or(&0.0);
    let is_running = processes.first().is_some_and(|producer| producer.running == Some(true));
    on_producer(probes, log, sinks, high_lag, is_running, &mut findings);
    for ((sink, probe), delay) in sinks.iter().zip(&probes.sinks).zip(delays) {
        on_sink(sink, probe, &mut findings);
        if log.is_some() {
            on_reading(sink, probe, probes.micros, SILENCE_SECONDS + delay, &mut findings);
        }
    }
    processes.iter().for_each(|process| on_lock(process, &mut findings));
    findings
}

fn on_lock(process: &Process, findings: &mut Findings) {
    let Some(lock) = &process.lock else { return };
    let fix = if lock.process.is_some() {
        "let that process end its transaction; txtrail then goes on by itself"
    } else {
        "look for a long transaction; MySQL names it to a user with PROCESS and SELECT on performance_schema, and \
         MariaDB once the plugin metadata_lock_info is installed"
    };
    findings.warn(format!("{} waits for {lock}", process.name()), fix);
}

fn on_producer(
    probes: &Probes,
    log: Option<&Log>,
    sinks: &[Sink],
    high_lag: f64,
    is_running: bool,
    findings: &mut Findings,
) {
    let requests = probes.log.as_ref().map_or(&[][..], |log| &log.plans.requests);
    let source = probes.source.as_ref().ok();
    let (who, command) =
        if log.is_some() { ("producer", "`txtrail produce` or `txtrail run`") } else { ("pipeline", "`txtrail run`") };
    let start = if is_running {
        "it runs: see what it waits for, and its log".into()
    } else {
        format!("start {command}; {IF_IT_RUNS}")
    };
    let mut targets = probes.sinks.iter().flat_map(|sink| &sink.target);
    let Some(stage) = log.map(|log| &log.stage).or(sinks.first().map(|sink| &sink.stage)) else { return };
    if let Some(lost) = probes.lost() {
        let lost = lost.clone().context(format!("the {who} cannot go on"));
        let accepted = requests.iter().any(|request| request.accept_gap);
        findings.problem(if accepted { lost.help(format!("the gap is accepted: start {command}")) } else { lost });
    } else if let Some(stop) = probes.stop() {
        findings.problem(stop.context("the producer cannot go on"));
    } else if log.is_some() && stage.state == StageState::NotStarted && targets.any(|it| is_ahead_of_log(it, None)) {
        findings
            .warn("the pipeline has not run with Kafka yet", format!("start {command}, which goes on from the sinks"));
    } else if stage.state == StageState::NotStarted && sinks.iter().any(|sink| sink.stage.message.is_some()) {
        findings.warn(
            "the log is empty, though a sink has applied some of it",
            "check kafka.brokers; if the topics were deleted, run `txtrail reload --all --accept-gap`",
        );
    } else if stage.state == StageState::NotStarted {
        findings.warn(format!("the {who} has not started yet"), format!("run `txtrail check`, then {command}"));
    } else if source.is_some_and(|source| source.slot_in_use == Some(false)) {
        findings.warn(format!("the {who} is not reading the source, which keeps WAL for it meanwhile"), &start);
    } else if let Some(silence) = log.and_then(|log| log.silent_seconds).filter(|&it| it > SILENCE_SECONDS) {
        findings.warn(format!("the producer has written nothing for {}", duration(silence)), &start);
    } else if let Some(lag) = stage.lag_seconds.filter(|&lag| lag > high_lag && stage.stop.is_none()) {
        findings.warn(format!("the {who} is {} behind the source", duration(lag)), &start);
    }
    findings.warnings.extend(source.iter().flat_map(|source| source.warnings.clone()));
    if let Some(held) = source.and_then(|source| source.wal_held_bytes).filter(|&held| held > MUCH_WAL_BYTES) {
        findings.warn(
            format!("the slot holds {} of WAL", size(held)),
            format!(
                "watch the source's disk; if the {who} is caught up, look for a long transaction in pg_stat_activity"
            ),
        );
    }
    if !requests.is_empty() {
        let message = format!("the {who} has yet to begin {}", count(requests.len() as u64, "reload"));
        findings.warn(message, "it does so within seconds while it runs, or at its next start");
    }
}

fn on_sink(sink: &Sink, probe: &SinkProbe, findings: &mut Findings) {
    let name = &sink.name;
    for error in [probe.target.as_ref().err(), probe.unread.as_ref().err()].into_iter().flatten() {
        findings.problem(error.clone().context(format!("sink {name}")));
    }
    if let Some(stop) = probe.stop(name) {
        let help = stop.advice().unwrap_or("remove the cause, and start it again").to_owned();
        findings.problem(stop.context(format!("sink {name} cannot go on")).help(help));
    }
    if let Some(parked) = sink.parked_changes.filter(|&parked| parked > 0) {
        findings.warn(
            format!("sink {name} has {}, which its target lacks", count(parked, "parked change")),
            format!(
                "see why with `txtrail errors list --sink {name}`, mend that, and run `txtrail errors retry --all --sink {name}`"
            ),
        );
    }
    for table in sink.tables.iter().filter(|table| table.state == TableState::Suspended) {
        let reason = table.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        findings.warn(
            format!("sink {name} has suspended the replica of {}{reason}", table.name),
            format!("remove the cause, then run `txtrail reload {} --sink {name}`", table.name),
        );
    }
}

/// Warns of a sink that is not reading Kafka.
fn on_reading(sink: &Sink, probe: &SinkProbe, now: i64, patience_seconds: f64, findings: &mut Findings) {
    let (name, start) = (&sink.name, format!("start `txtrail sink {}` or `txtrail run`; {IF_IT_RUNS}", sink.name));
    let waited = probe.unread.as_ref().ok().and_then(|it| it.written_micros).map(|since| seconds_between(since, now));
    match (sink.stage.state, waited) {
        (StageState::NotStarted, Some(_)) => findings.warn(format!("sink {name} has not started yet"), start),
        (state, Some(waited)) if state != StageState::Stopped && waited > patience_seconds => {
            findings.warn(format!("sink {name} has yet to read what the log got {} ago", duration(waited)), start)
        }
        _ => {}
    }
}
