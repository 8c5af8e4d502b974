//! Runs the producer and the sinks of one configuration, each on a thread of its own.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use txtrail_producer::{Log, Producer, Sinks};
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::metrics::{self, Stage};
use txtrail_runtime::{OnStop, Result, Shutdown, tasks};
use txtrail_sink::{Finish, Input, Sink};

use crate::handover::Handover;
use crate::reconfigure::Roles;
use crate::reporter::Reporter;

/// Nothing is lost if a role is cut short, so the exit waits no longer for one.
const GRACE: Duration = Duration::from_secs(7);
/// How long the producer's last report may hold up the exit after that.
const REPORT_GRACE: Duration = Duration::from_secs(1);

/// The roles of a process, ready to start.
pub struct Team {
    config: Arc<Config>,
    pub shutdown: Shutdown,
    producer: Option<Producer>,
    sinks: Vec<Sink>,
    until_caught_up: bool,
}

impl Team {
    /// Fails if the configuration lacks what these roles need. It connects to nothing.
    pub fn new(config: &Arc<Config>, roles: &Roles, until_caught_up: bool) -> Result<Self> {
        let kafka_input = |sink| Ok((sink, Input::Kafka(Cluster::required(config)?)));
        let (log, inputs): (_, Vec<(&SinkConfig, _)>) = match roles {
            Roles::Sink(name) => (None, vec![kafka_input(config.sink(name.as_deref())?)?]),
            Roles::All if config.kafka.is_none() && config.sinks.len() > 1 => {
                let (sinks, inputs) = Sinks::new(config, None);
                (Some(Log::Shared(sinks)), config.sinks.iter().zip(inputs).collect())
            }
            Roles::All if config.kafka.is_none() => {
                let (calls, answers) = mpsc::channel(1);
                (Some(Log::Direct(calls)), vec![(config.sink(None)?, Input::Direct(answers))])
            }
            Roles::All => {
                let log = Log::Kafka(Cluster::required(config)?);
                (Some(log), config.sinks.iter().map(kafka_input).collect::<Result<_>>()?)
            }
            _ => (Some(Log::Kafka(Cluster::required(config)?)), Vec::new()),
        };
        if log.is_some() {
            config.source.url()?;
        }
        inputs.iter().try_for_each(|(sink, _)| txtrail_sink::Target::new(config.pipeline(), sink).map(drop))?;

        let shutdown = Shutdown::default();
        let producer = log.map(|log| {
            let (config, shutdown, sibling) = (config.clone(), shutdown.clone(), watch::Sender::default());
            Producer { config, log, until_caught_up, shutdown, sibling }
        });
        let sinks = inputs.into_iter().map(|(settings, input)| {
            let (config, shutdown, settings) = (config.clone(), shutdown.clone(), settings.clone());
            let sibling = producer.as_ref().map(|producer| producer.sibling.subscribe());
            Sink { config, settings, input, until_caught_up, shutdown, sibling }
        });
        Ok(Self { config: config.clone(), sinks: sinks.collect(), shutdown, producer, until_caught_up })
    }

    /// Makes these roles the ones that the metrics and probes speak of, so that the first probe finds them waiting.
    pub fn register(&self) {
        let sinks = self.sinks.iter().map(|sink| Stage::sink(&sink.settings.name));
        metrics::keep_stages(&self.producer.iter().map(|_| Stage::producer()).chain(sinks).collect::<Vec<_>>());
    }

    /// Runs the roles until all have ended. The first that fails ends the others.
    pub async fn run(self, on_stop: OnStop) -> Result<Finish> {
        let (sender, mut outcomes) = mpsc::unbounded_channel();
        let done = |is_producer| {
            let sender = sender.clone();
            move |outcome| _ = sender.send((is_producer, outcome))
        };
        let reporter = self.producer.as_ref().map(|_| Reporter::start(self.config.clone())).transpose()?;
        let sinks = self.sinks.iter().map(|sink| sink.settings.name.to_string()).collect();
        let (config, has_producer, until_caught_up) = (self.config, self.producer.is_some(), self.until_caught_up);
        Handover { config, has_producer, sinks, until_caught_up }.run(on_stop, &self.shutdown).await?;
        if let Some(producer) = self.producer {
            tasks::spawn(async move || producer.run_with(on_stop).await.map(|()| Finish::Done), done(true))?;
        }
        for sink in self.sinks {
            let run = async move || {
                // The sink has its thread to itself, so the span may stay entered, and covers the tasks that it spawns.
                let _span = tracing::info_span!("sink", name = &*sink.settings.name).entered();
                sink.run_with(on_stop).await
            };
            tasks::spawn(run, done(false))?;
        }
        drop(sender);

        let (mut first, mut producers_error) = (Ok(Finish::Done), None);
        let gather = async {
            while let Some((is_producer, outcome)) = outcomes.recv().await {
                if matches!((&first, &outcome), (Ok(_), Ok(Finish::AwaitsLoads))) {
                    first = Ok(Finish::AwaitsLoads);
                }
                let Err(error) = outcome else { continue };
                if first.is_ok() {
                    producers_error = is_producer.then(|| error.clone());
                    first = Err(error);
                }
                self.shutdown.request();
            }
        };
        let deadline = async {
            self.shutdown.requested().await;
            tokio::time::sleep(GRACE).await;
        };
        let mut deadline = std::pin::pin!(deadline);
        let is_late = tokio::select! {
            () = gather => false,
            () = &mut deadline => true,
        };
        let last_moment = async {
            if !is_late {
                deadline.await;
            }
            tokio::time::sleep(REPORT_GRACE).await;
        };
        if let Some(reporter) = reporter {
            tokio::select! {
                () = reporter.finish(producers_error.as_ref()) => {}
                () = last_moment => {}
            }
        }
        first
    }
}
