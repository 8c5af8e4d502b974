//! Publishes a database's committed transactions.
//!
//! Work goes on in sessions. Each starts from the log's last message and keeps nothing of the one
//! before, so a failure of any kind, at any moment, is handled exactly as a crash is.

mod capture;
mod check;
mod compat;
mod ending;
mod erasures;
mod lineage;
mod loads;
mod publish;
mod remove;
mod session;
mod setback;
mod snapshots;
mod source;
mod status;
mod stop;
mod waits;

use std::sync::Arc;

use tokio::sync::{mpsc, watch};
use txtrail_runtime::config::Config;
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::link::{LinkRequest, LocalProducer, LogWriter};
use txtrail_runtime::metrics::{self, Stage};
use txtrail_runtime::{ErrorKind, OnStop, Outage, Result, Shutdown};

#[doc(hidden)]
pub use capture::is_own_name;
pub use check::{check_source, source_definitions, source_tables};
#[doc(hidden)]
pub use compat::*;
pub use ending::end_producers;
use publish::kafka;
pub use publish::kafka::{KafkaRemoval, check_kafka, continue_in_kafka};
pub use publish::sinks::Sinks;
pub use publish::sinks::level::{Checkpoint, left_behind};
pub use publish::topics::{check_registry, check_subjects, topic_names};
pub use remove::SourceRemoval;
use session::Session;
use setback::Setback;
pub use snapshots::SourceSnapshots;
pub use source::SourceStatus;
pub use source::factory::position_of;
pub use status::{LoadProgress, Plans, is_starting, producer_activity, source_status};
pub use waits::WaitRequest;

/// What keeps the producer's messages.
pub enum Log {
    Kafka(Cluster),
    /// A sink in this process, which answers each call with a link that starts at its checkpoint.
    Direct(mpsc::Sender<LinkRequest>),
    /// Several sinks in this process.
    Shared(Sinks),
}

pub struct Producer {
    pub config: Arc<Config>,
    pub log: Log,
    pub until_caught_up: bool,
    pub shutdown: Shutdown,
    /// Tells the sinks in this process how far the producer is.
    pub sibling: watch::Sender<LocalProducer>,
}

impl Producer {
    /// Works until it is caught up, is asked to shut down, or meets a stop that `on_stop` makes final.
    pub async fn run_with(self, on_stop: OnStop) -> Result<()> {
        let stage = Stage::producer();
        if metrics::is_served() {
            status::watch_backlog(self.config.clone(), self.shutdown.clone())?;
        }
        tokio::select! {
            outcome = self.run_sessions(&stage, on_stop) => outcome,
            never = stage.tick() => never,
        }
    }

    async fn run_sessions(&self, stage: &Stage, on_stop: OnStop) -> Result<()> {
        let (mut outage, mut setback) = (Outage::new(stage.clone(), self.until_caught_up), None);
        let mut has_run = false;
        while let Err(error) = self.run_session(&mut outage, &mut setback, &mut has_run).await {
            if error.has_code(&[ending::CODE]) {
                if !has_run {
                    return Err(error);
                }
                tracing::info!("{}", error.summary());
                break;
            }
            if self.shutdown.is_requested() && error.kind() == ErrorKind::Transient {
                break;
            }
            // The source has answered, and the steps up to the gap may take longer than a first try to reach it.
            if error.has_code(&[stop::SKIPPED]) {
                outage.has_worked();
            }
            let fenced = error.kind() == ErrorKind::Superseded;
            match &self.log {
                Log::Kafka(cluster) if fenced => {
                    tracing::warn!("{}; standing by until it stops", error.summary());
                    stage.waits(error.summary());
                    has_run = true;
                    self.shutdown.unless_requested(kafka::stand_by(cluster)).await;
                }
                // The sink went back to its checkpoint, and has said why.
                Log::Direct(_) if fenced => {}
                Log::Shared(sinks) => {
                    if let Err(error) = sinks.take_failure(error).await {
                        outage.wait_or_stop(error, on_stop, &self.shutdown).await?;
                    }
                }
                _ => outage.wait_or_stop(error, on_stop, &self.shutdown).await?,
            }
        }
        Ok(())
    }

    async fn run_session(&self, outage: &mut Outage, setback: &mut Option<Setback>, has_run: &mut bool) -> Result<()> {
        let Some(session) = self.shutdown.unless_requested(self.open_session()).await else { return Ok(()) };
        let mut session = session?;
        *has_run = true;
        let caught_up =
            self.shutdown.unless_requested(session.run(outage, setback, &self.sibling)).await.transpose()?;
        // Before the link closes, so that a sink without Kafka can tell this end from a failure.
        if let Some(head) = caught_up {
            tracing::info!("caught up");
            self.sibling.send_replace(LocalProducer::Finished(head));
        }
        session.close().await;
        Ok(())
    }

    async fn open_session(&self) -> Result<Session> {
        let mut lost_at = None;
        loop {
            let log_writer = self.open_log().await?;
            let head = log_writer.recovered.head.clone();
            // The source may be ahead only because another copy went on meanwhile, so look twice.
            let second_look = lost_at.as_ref() == Some(&head);
            match Session::open(self.config.clone(), log_writer, self.until_caught_up, second_look).await {
                Err(error) if error.kind() == ErrorKind::Lost && !second_look => lost_at = Some(head),
                outcome => return outcome,
            }
        }
    }

    async fn open_log(&self) -> Result<LogWriter> {
        match &self.log {
            Log::Kafka(cluster) => kafka::open(cluster, &self.config, self.until_caught_up).await,
            Log::Direct(sink) => txtrail_log::feed::request_link(sink).await,
            Log::Shared(sinks) => Ok(sinks.open().await),
        }
    }
}

/// Runs one `ALTER TABLE` on a source that triggers capture, and makes them again with no write in between.
pub async fn alter(config: Arc<Config>, sql: &str) -> Result<()> {
    source::factory::connector(&config)?.alter(sql).await
}

#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { cases, rng_seed, failure_persistence: None, ..Default::default() }
}
