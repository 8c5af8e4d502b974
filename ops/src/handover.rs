//! Moves a pipeline that ran without Kafka onto it, before a process's roles start.
//!
//! Until then the targets had the only copy of the producer's position and state. Whichever process starts first reads
//! them, brings the sinks level as `run` would, and begins the log from there. Each step can be repeated, and the last
//! is one transaction of the log, so it does not matter which processes start, or die, in which order.
//!
//! A producer that cannot see some target never begins an empty log on a guess. It waits until that sink has begun the
//! log itself or has reported that it is new, unless the source has no position for the pipeline to lose.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use txtrail_log::kafka::{committed_offset, log_status, topics};
use txtrail_producer::{Checkpoint, Log, Producer, Sinks, continue_in_kafka, source_status};
use txtrail_runtime::config::Config;
use txtrail_runtime::db::SourceUrl;
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::link::Recovered;
use txtrail_runtime::metrics::{self, Stage};
use txtrail_runtime::{Error, ErrorKind, OnStop, Outage, Result, Shutdown, tasks};
use txtrail_sink::{Sink, TargetStatus};

use crate::ask::{ask, ask_target};
use crate::checkpoints::{self, is_ahead_of_log, ran_without_kafka};

/// How long a sink leaves the work to a producer that starts with it, which its writing would fence.
const PRODUCERS_LEAD: Duration = Duration::from_secs(4);

/// A process that is about to start.
#[derive(Clone)]
pub struct Handover {
    pub config: Arc<Config>,
    pub has_producer: bool,
    /// The names of its sinks.
    pub sinks: Vec<String>,
    pub until_caught_up: bool,
}

impl Handover {
    /// Returns once the roles may start, which for most starts is after one look at a target.
    pub async fn run(self, on_stop: OnStop, shutdown: &Shutdown) -> Result<()> {
        let (Some(cluster), Some(stage)) = (Cluster::configured(&self.config)?, self.stages().into_iter().next())
        else {
            return Ok(());
        };
        let (mut outage, mut defers) = (Outage::new(stage, self.until_caught_up), !self.has_producer);
        while let Some(outcome) = shutdown.unless_requested(self.step(&cluster, &mut defers)).await {
            match outcome {
                Ok(true) => break,
                Ok(false) => outage.has_worked(),
                Err(error) => outage.wait_or_stop(error, on_stop, shutdown).await?,
            }
        }
        Ok(())
    }

    fn stages(&self) -> Vec<Stage> {
        self.has_producer.then(Stage::producer).into_iter().chain(self.sinks.iter().map(|it| Stage::sink(it))).collect()
    }

    /// Returns true once nothing is left to do.
    async fn step(&self, cluster: &Cluster, defers: &mut bool) -> Result<bool> {
        let (this, shared) = (self.clone(), cluster.clone());
        let Some(targets) = tasks::on_thread(move || this.targets_to_hand_over(&shared)).await? else {
            return Ok(true);
        };
        if std::mem::take(defers) {
            tokio::time::sleep(PRODUCERS_LEAD).await;
            return Ok(false);
        }
        if let Some(Recovered { head: Some(head), state, .. }) =
            Checkpoint::joint(&Vec::from_iter(targets.iter().map(checkpoints::of)))
        {
            return continue_in_kafka(cluster, &self.config, head, state).await.map(|()| true);
        }
        let leveled = self.level().await;
        metrics::keep_stages(&self.stages());
        leveled.map(|()| false)
    }

    /// Returns every sink's target if the log is to go on from those, and None if it need not.
    fn targets_to_hand_over(&self, cluster: &Cluster) -> Result<Option<Vec<TargetStatus>>> {
        let config = &self.config;
        if let ([own], false) = (&self.sinks[..], self.has_producer)
            && ask_target(config, config.sink(Some(own))?).map_or(true, |target| target.offset.is_some())
        {
            return Ok(None);
        }
        let answers = checkpoints::ask_all(config);
        let known = || answers.iter().flatten();
        let unseen = config.sinks.iter().zip(&answers).filter_map(|(sink, it)| Some((&*sink.name, it.as_ref().err()?)));
        let (mut unseen, any_ran) = (Vec::from_iter(unseen), known().any(ran_without_kafka));
        if known().any(|target| target.offset.is_some()) || !any_ran && (unseen.is_empty() || !self.has_producer) {
            return Ok(None);
        }
        let end = log_status(cluster)?.head;
        if end.is_some() && !known().any(|target| is_ahead_of_log(target, end.as_ref())) {
            return Ok(None);
        }
        if !any_ran {
            if !self.may_lose_position(&unseen)? {
                return Ok(None);
            }
            topics::ensure(cluster)?;
            unseen.retain(|(name, _)| !committed_offset(cluster, name).is_ok_and(|offset| offset.is_some()));
        }
        let Some(&(name, error)) = unseen.first() else {
            return Ok(any_ran.then(|| answers.into_iter().flatten().collect()));
        };
        if self.sinks.iter().any(|own| own == name) {
            return Err(error.clone());
        }
        Err(Error::transient(error.summary())
            .context(format!("the log has not begun, and sink {name} may have a checkpoint from a time without Kafka"))
            .help(if any_ran {
                "run `txtrail run --until-caught-up` once where the source and every target can be reached".into()
            } else {
                format!("start `txtrail sink {name}`, or let this process reach that target once")
            }))
    }

    /// Tells whether a first start could take from sinks that have run what they have yet to get.
    fn may_lose_position(&self, unseen: &[(&str, &Error)]) -> Result<bool> {
        let config = self.config.clone();
        if matches!(config.source.url()?, SourceUrl::MySql(_)) && !config.source.uses_triggers() {
            // The binlog shows no trace of a reader. A run that is to end by itself cannot wait for sinks that follow it.
            return Ok(!self.until_caught_up || unseen.iter().any(|(_, error)| error.kind() != ErrorKind::Config));
        }
        let source = ask("the source", async move || source_status(&config, None).await)?;
        Ok(source.wal_held_bytes.is_some() || source.staged_operations.is_some() && source.position.is_some())
    }

    /// Runs the pipeline without Kafka until its sinks are level.
    async fn level(&self) -> Result<()> {
        tracing::info!("bringing the sinks to one position before the log in Kafka begins");
        let (config, until_caught_up, shutdown) = (&self.config, self.until_caught_up, EndsOnDrop(Shutdown::default()));
        if let Err(error) = config.source.url() {
            return Err(Error::transient(error.summary())
                .context("the sinks are not at one position, and only a producer can bring them there")
                .help("start `txtrail produce`"));
        }
        let (sinks, inputs) = Sinks::new(config, Some(shutdown.0.clone()));
        let (sender, mut outcomes) = mpsc::unbounded_channel();
        let done = || {
            let sender = sender.clone();
            move |outcome| _ = sender.send(outcome)
        };
        let (log, sibling) = (Log::Shared(sinks), watch::Sender::default());
        let producer = Producer { config: config.clone(), log, until_caught_up, shutdown: shutdown.0.clone(), sibling };
        tasks::spawn(async move || producer.run_with(OnStop::Exit).await, done())?;
        for (settings, input) in config.sinks.iter().cloned().zip(inputs) {
            let (config, shutdown) = (config.clone(), shutdown.0.clone());
            let sink = Sink { config, settings, input, until_caught_up, shutdown, sibling: None };
            tasks::spawn(async move || sink.run_with(OnStop::Exit).await.map(drop), done())?;
        }
        drop(sender);
        let mut first = Ok(());
        while let Some(outcome) = outcomes.recv().await {
            shutdown.0.request();
            first = first.and(outcome);
        }
        first
    }
}

/// Ends the roles that level the sinks, also if the wait for them is cancelled.
struct EndsOnDrop(Shutdown);

impl Drop for EndsOnDrop {
    fn drop(&mut self) {
        self.0.request();
    }
}
