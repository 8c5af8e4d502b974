//! Finds what would stop a start, on every server at once. It changes nothing.

use std::sync::{Arc, OnceLock};

use serde::Serialize;
use txtrail_log::kafka::peek_at_log;
use txtrail_producer::{check_kafka, check_registry, check_source, check_subjects};
use txtrail_runtime::config::{Config, OutputKind, SinkConfig};
use txtrail_runtime::db::{SourceUrl, TargetUrl};
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::link::Recovered;
use txtrail_runtime::{Error, ErrorKind, Findings, ReloadRequest, Result, tasks};
use txtrail_sink::{Target, TargetStatus};

use crate::checkpoints::{self, is_ahead_of_log};
use crate::status::LogProbe;
use crate::units::count;

#[derive(Serialize)]
#[non_exhaustive]
pub struct CheckReport {
    pub ok: bool,
    pub parts: Vec<Part>,
}

/// What was found on the source, Kafka, the schema registry or one sink's target.
#[derive(Serialize)]
#[non_exhaustive]
pub struct Part {
    pub name: String,
    #[serde(flatten)]
    pub findings: Findings,
}

impl CheckReport {
    pub fn outcome(&self) -> Result<()> {
        if self.ok {
            return Ok(());
        }
        let problems = self.parts.iter().map(|part| part.findings.problems.len() as u64).sum();
        let is_misconfigured = self.parts.iter().any(|part| part.findings.misconfigured);
        let kind = if is_misconfigured { ErrorKind::Config } else { ErrorKind::Stop };
        Err(Error::new(kind, format!("the check found {}", count(problems, "problem"))))
    }
}

pub async fn check(config: Arc<Config>) -> Result<CheckReport> {
    let parts = tasks::on_thread(move || Ok(examine_all(&config))).await?;
    Ok(CheckReport { ok: parts.iter().all(|part| part.findings.problems.is_empty()), parts })
}

/// Gives each server a thread, so that one which is away holds up no other.
fn examine_all(config: &Arc<Config>) -> Vec<Part> {
    let (tables, log) = (&OnceLock::new(), &LogProbe::default());
    std::thread::scope(|scope| {
        let source = scope.spawn(|| {
            let failure = OnceLock::new();
            let log_end = async || log_end(config).await.map_err(|error| failure.set(error)).ok();
            let mut part = examine("source", |found| {
                tasks::run(check_source(config, log_end, found)).map(|it| _ = tables.set(it))
            });
            failure
                .into_inner()
                .into_iter()
                .filter(Error::is_newer_format)
                .for_each(|error| part.findings.problem(error));
            part
        });
        let mut others = Vec::new();
        if config.kafka.is_some() {
            others.push(
                scope.spawn(|| {
                    examine("kafka", |found| check_kafka(&Cluster::required(config)?, config, tables, found))
                }),
            );
        }
        if let Some(topics) = config.topics().filter(|topics| topics.registry.is_some()) {
            others.push(scope.spawn(|| {
                examine("schema registry", |found| {
                    tasks::run(check_registry(topics))?;
                    tasks::run(check_subjects(config, tables.wait(), found))
                })
            }));
        }
        others.extend(config.sinks.iter().map(|sink| {
            let name = format!("sink {}", &*sink.name);
            scope.spawn(move || {
                examine(&name, |found| {
                    tasks::run(Target::new(config.pipeline(), sink)?.check(config, tables, found))?;
                    if !tables.wait().is_empty() {
                        let outcome = tasks::run(examine_move(config, sink, found));
                        found.passes(outcome);
                    }
                    if config.kafka.is_some() || config.sinks.len() > 1 {
                        log.check_no_hole(config, sink)
                    } else {
                        Ok(())
                    }
                })
            })
        }));
        let source = source.join();
        // The others go on without the tables of a source that has not answered.
        tables.get_or_init(Vec::new);
        let parts = [source].into_iter().chain(others.into_iter().map(|thread| thread.join()));
        parts.map(|part| part.unwrap_or_else(|panic| std::panic::resume_unwind(panic))).collect()
    })
}

/// Adds what a move to this sink lacks. A start needs none of it, so those are problems only with `migrate = true`. A plain
/// replica within one engine that has yet to start may be meant for a move too, and gets one warning for them all.
async fn examine_move(config: &Config, sink: &SinkConfig, findings: &mut Findings) -> Result<()> {
    let look = async |found: &mut Findings| {
        txtrail_migrate::open(config, sink).await?.check(found).await?;
        crate::cutover::warn_of_idle_triggers(config, sink, found).await
    };
    if sink.migrate {
        return look(findings).await;
    }
    let has_history = [OutputKind::Ct, OutputKind::Acd, OutputKind::Versions].into_iter().any(|it| sink.writes(it));
    let is_plain = sink.writes(OutputKind::Replica) && !has_history && !sink.shapes() && !sink.has_constants();
    let is_one_engine = matches!(
        (config.source.url()?, sink.target_url()),
        (SourceUrl::Postgres(_), Ok(TargetUrl::Postgres(_))) | (SourceUrl::MySql(_), Ok(TargetUrl::MySql(_)))
    );
    if !is_plain || !is_one_engine || !findings.problems.is_empty() {
        return Ok(());
    }
    let (status, mut found) = (Target::new(config.pipeline(), sink)?.status().await, Findings::default());
    // Whatever rules a move out says that none is meant.
    if status.is_ok_and(|it| it.head.sequence == 0) && look(&mut found).await.is_ok() {
        let lacks = found.problems.into_iter().chain(found.warnings).map(|it| (it.message, it.fix));
        let (messages, fixes): (Vec<_>, Vec<_>) = lacks.unzip();
        if !messages.is_empty() {
            let fixes = Vec::from_iter(fixes.into_iter().flatten());
            findings.warn(format!("only if this is to be a move: {}", messages.join("; ")), fixes.join("\n"));
        }
    }
    Ok(())
}

/// Reads where the producer would go on. The part of Kafka, or of the sink, reports any failure but a newer format.
async fn log_end(config: &Arc<Config>) -> Result<Recovered> {
    let (cluster, config) = (Cluster::configured(config)?, config.clone());
    tasks::on_thread(move || {
        let in_targets = || checkpoints::furthest(checkpoints::ask_all(&config));
        let Some(cluster) = cluster else { return in_targets().map(checkpoints::log_end) };
        let log = peek_at_log(&cluster)?;
        let is_continued = |target: &TargetStatus| log.lost.is_none() && is_ahead_of_log(target, log.head.as_ref());
        Ok(match in_targets().ok().filter(is_continued).map(checkpoints::log_end) {
            Some(mut end) => {
                end.state.extend(log.state.into_iter().filter(|(key, _)| ReloadRequest::is_key(key)));
                end
            }
            None => log,
        })
    })
    .await
}

fn examine(name: &str, look: impl FnOnce(&mut Findings) -> Result<()>) -> Part {
    let mut findings = Findings::default();
    let outcome = look(&mut findings);
    findings.passes(outcome);
    Part { name: name.into(), findings }
}
