//! Applies the log to one target: replica, history and checkpoint in the same transaction.
//!
//! Work goes on in sessions. Each starts from the checkpoint in the target and keeps nothing of the
//! one before, so a failure of any kind, at any moment, is handled exactly as a crash is.

mod applier;
mod batch;
mod calls;
mod cascade;
mod check;
mod commit;
mod history;
mod input;
mod parking;
mod replica;
mod schema;
mod search;
mod session;
mod status;
mod stop;
mod store;
mod survey;
mod target;
pub mod trail;
mod truncate;
mod verify;

use std::sync::Arc;

use tokio::sync::watch;
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::link::{Sibling, State};
use txtrail_runtime::metrics::{self, Stage};
use txtrail_runtime::{ErrorKind, Outage, ReloadRequest, Result, Shutdown};

pub use check::{check_target, peek_at_state};
pub use input::Input;
pub use parking::{ParkedChange, ParkedChanges, Selection};
pub use status::{TableState, TableStatus, TargetStatus, target_status};
pub use verify::{Fault, Outcome, Verdict, Verifier};

use session::{Ending, Session};
use store::Store;

pub struct Sink {
    pub config: Arc<Config>,
    pub settings: SinkConfig,
    pub input: Input,
    pub until_caught_up: bool,
    pub shutdown: Shutdown,
    /// How far a producer in this process is.
    pub sibling: Option<watch::Receiver<Sibling>>,
}

impl Sink {
    pub async fn run(mut self) -> Result<()> {
        let stage = Stage::sink(&self.settings.name);
        if let (Input::Kafka(cluster), true) = (&self.input, metrics::is_served()) {
            input::watch_log_end(cluster.clone(), self.settings.name.to_string());
        }
        tokio::select! {
            outcome = self.run_sessions(&stage) => outcome,
            never = stage.tick() => never,
        }
    }

    async fn run_sessions(&mut self, stage: &Stage) -> Result<()> {
        let (mut outage, mut suspect) = (Outage::new(stage.clone(), self.until_caught_up), None);
        while !self.shutdown.is_requested() {
            let shutdown = self.shutdown.clone();
            let outcome = match shutdown.unless_requested(Session::open(self, suspect)).await {
                None | Some(Ok(None)) => break,
                Some(Ok(Some(session))) => session.run(&mut outage).await,
                Some(Err(error)) => Err(error),
            };
            match outcome {
                Ok(Ending::Done) => break,
                Ok(Ending::Rewind) => {}
                Ok(Ending::Suspect(change)) => suspect = Some(change),
                Err(error) if error.kind() == ErrorKind::Rewind => {}
                Err(error) => {
                    stop::record(self.config.pipeline(), &self.settings, &error).await;
                    outage.outlast(error, &self.shutdown).await?
                }
            }
        }
        Ok(())
    }
}

/// The producer's state as a target keeps it, for a pipeline without Kafka.
pub struct StateInTarget(Store, Box<dyn target::Target>);

impl StateInTarget {
    pub async fn open(pipeline: &str, settings: &SinkConfig) -> Result<Self> {
        let mut target = target::open(pipeline, settings).await?;
        Ok(Self(Store::open(&mut *target, pipeline, &settings.name).await?, target))
    }

    pub async fn read(&mut self) -> Result<State> {
        self.0.read_state(&mut *self.1, false).await
    }

    pub async fn submit(&mut self, request: &ReloadRequest) -> Result<()> {
        let (key, value) = request.entry();
        self.1.begin(true).await?;
        self.1.write(&[self.0.state_write(&key, Some(&value))]).await?;
        self.1.commit(true).await
    }
}

#[cfg(test)]
mod fixtures;
