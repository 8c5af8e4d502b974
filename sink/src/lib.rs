//! Applies the log to one target: replica, history and checkpoint in the same transaction.
//!
//! Work goes on in sessions. Each starts from the checkpoint in the target and keeps nothing of the
//! one before, so a failure of any kind, at any moment, is handled exactly as a crash is.
//!
//! A `session` reads the log, applies the rules in `shaping`, and hands batches to a `destination`, which `target` chooses. `plan` decides what to write,
//! and `sql` writes it to a database. Commands ask their questions through [`Target`].

mod check;
mod compat;
mod destination;
mod erasure;
mod failed_work;
mod fence;
#[cfg(test)]
mod fixtures;
mod iceberg;
mod plan;
pub mod query;
mod retention;
mod session;
mod settings;
mod shaping;
mod spool;
mod sql;
mod status;
mod stop;
mod target;
mod verify;

use std::sync::Arc;

use tokio::sync::watch;
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::link::LocalProducer;
use txtrail_runtime::metrics::{self, Stage};
use txtrail_runtime::{OnStop, Outage, Result, Shutdown};

#[doc(hidden)]
pub use compat::*;
pub use erasure::ErasureListing;
pub use fence::{Fence, FenceStage};
pub use sql::{ParkedChange, ParkedChanges, ParkedDetail, Replica, ReplicaColumn, Selection};
pub use status::{TableState, TableStatus, TargetStatus};
pub use target::Target;
pub use txtrail_log::feed::Input;
pub use verify::{Fault, NotCompared, Outcome, Verdict, Verifier};

use session::{BatchLimit, Ending, Health, Session, SessionOptions};

pub struct Sink {
    pub config: Arc<Config>,
    pub settings: SinkConfig,
    pub input: Input,
    pub until_caught_up: bool,
    pub shutdown: Shutdown,
    /// How far a producer in this process is.
    pub sibling: Option<watch::Receiver<LocalProducer>>,
}

/// How a sink has left its tables.
#[derive(Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Finish {
    Done,
    /// Some stand still until loads that it has asked the producer for.
    AwaitsLoads,
}

impl Sink {
    /// Works until it is caught up, is asked to shut down, or meets a stop that `on_stop` makes final.
    pub async fn run_with(mut self, on_stop: OnStop) -> Result<Finish> {
        let stage = Stage::sink(&self.settings.name);
        if let (Input::Kafka(cluster), true) = (&self.input, metrics::is_served()) {
            txtrail_log::kafka::watch_log_end(cluster.clone(), self.settings.name.to_string(), self.shutdown.clone());
        }
        let jobs = tokio::task::LocalSet::new();
        let _purges = if self.until_caught_up { None } else { retention::schedule(&self.config, &self.settings)? };
        let finish = tokio::select! {
            outcome = jobs.run_until(self.run_sessions(&stage, on_stop)) => outcome?,
            never = stage.tick() => never,
        };
        let last_purge = retention::purge_once(&self.config, &self.settings);
        self.shutdown.unless_requested(last_purge).await.unwrap_or(Ok(())).map(|()| finish)
    }

    async fn run_sessions(&mut self, stage: &Stage, on_stop: OnStop) -> Result<Finish> {
        let (mut health, mut suspect) = (Health::new(Outage::new(stage.clone(), self.until_caught_up)), None);
        let (limit, mut has_run) = (BatchLimit::default(), false);
        while !self.shutdown.is_requested() {
            let shutdown = self.shutdown.clone();
            let outcome = match shutdown.unless_requested(self.start_session(suspect, limit.clone())).await {
                None | Some(Ok(None)) => break,
                Some(Ok(Some(session))) => {
                    has_run = true;
                    session.run(&mut health).await
                }
                Some(Err(error)) => Err(error),
            };
            match outcome {
                Ok(Ending::Done) => break,
                Ok(Ending::AwaitsLoads) => return Ok(Finish::AwaitsLoads),
                Ok(Ending::Restart { .. }) if self.has_no_more_input() => break,
                Ok(Ending::Restart { suspect: found }) => suspect = found.or(suspect),
                Err(error) if Fence::has_ended(&error) && has_run => {
                    tracing::info!("a cutover has ended this pipeline");
                    self.shutdown.request();
                }
                Err(error) if Fence::has_ended(&error) => return Err(error),
                Err(error) if Fence::pauses(&error) => {
                    has_run = true;
                    health.outage.wait(error, &self.shutdown).await?
                }
                Err(error) => {
                    let lasting = health.take_lasting();
                    if stop::is_noted(&error, lasting)
                        && let Ok(target) = self.target()
                    {
                        target.record_stop(&error, lasting).await;
                    }
                    health.outage.wait_or_stop(error, on_stop, &self.shutdown).await?
                }
            }
        }
        Ok(Finish::Done)
    }

    /// Tells whether the producer in this process has ended, with no Kafka to read again.
    fn has_no_more_input(&self) -> bool {
        !matches!(self.input, Input::Kafka(_))
            && self.sibling.as_ref().is_some_and(|it| matches!(*it.borrow(), LocalProducer::Finished(_)))
    }

    fn target(&self) -> Result<Target> {
        Target::new(self.config.pipeline(), &self.settings)
    }

    async fn start_session(&mut self, suspect: Option<u64>, limit: BatchLimit) -> Result<Option<Session>> {
        let (shutdown, local_producer, until_caught_up) =
            (self.shutdown.clone(), self.sibling.clone(), self.until_caught_up);
        let options =
            SessionOptions { config: &self.config, until_caught_up, shutdown, local_producer, suspect, limit };
        let destination = self.target()?.destination(self.config.sink_load_workers(&self.settings)).await?;
        Session::start(destination, &mut self.input, options).await
    }
}
