//! Reports how far each stage of a pipeline is, and what is wrong. It changes nothing.

mod advice;
mod probes;
mod processes;
mod report;

use std::sync::Arc;

use txtrail_runtime::config::Config;
use txtrail_runtime::{Result, tasks};

pub(crate) use probes::LogProbe;
pub use processes::Process;
pub use report::{Log, Sink, Stage, StageState, StatusReport, Table};

pub async fn status(config: Arc<Config>) -> Result<StatusReport> {
    tasks::on_thread(move || Ok(conclude(&config, probes::probe_all(&config)))).await
}

fn conclude(config: &Config, probes: probes::Probes) -> StatusReport {
    let log = config.kafka.as_ref().map(|_| Log::new(&probes));
    let sinks = config.sinks.iter().zip(&probes.sinks);
    let sinks: Vec<_> = sinks.map(|(settings, probe)| Sink::new(config, settings, probe, &probes)).collect();
    let processes = processes::list(config, &probes, &sinks);
    let findings = advice::advise(config, &probes, log.as_ref(), &sinks, &processes);
    let time = chrono::DateTime::from_timestamp_micros(probes.micros).unwrap_or_default();
    StatusReport {
        pipeline: config.pipeline().into(),
        at: time.to_rfc3339_opts(chrono::SecondsFormat::Secs, true),
        ok: findings.problems.is_empty(),
        awaits_reload: probes.log.as_ref().is_ok_and(|log| !log.plans.requests.is_empty()),
        source: probes.source.ok(),
        log,
        sinks,
        processes,
        problems: findings.problems,
        warnings: findings.warnings,
        misconfigured: findings.misconfigured,
    }
}
