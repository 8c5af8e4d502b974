//! Brings a pipeline up to date whether or not it runs, and takes it out of its source.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use txtrail_producer::{WaitRequest, end_producers, producer_activity};
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::{OnStop, Result};
use txtrail_sink::Target;

use crate::reconfigure::Roles;
use crate::remove::{RemoveOptions, RemoveReport, remove};
use crate::roles::Team;
use crate::wait::{WaitOptions, wait};

/// A process that a cutover has paused comes back within this time.
pub(super) const RESUMPTION: Duration = Duration::from_secs(3);
/// How long a producer may take to exit.
const EXIT_PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(100);

/// Returns once the sink has all that the source has committed. Roles that no process has after `grace` run in this one.
pub(super) async fn catch_up(config: &Arc<Config>, sink: &SinkConfig, grace: Duration) -> Result<()> {
    let mut waiting = Box::pin(wait(config, WaitOptions { sink: Some(&sink.name), timeout: None }));
    let mut pause = grace;
    loop {
        let absent = tokio::select! {
            waited = &mut waiting => return waited.map(drop),
            absent = async { sleep(pause).await; absent_roles(config, sink).await } => absent,
        };
        pause = RESUMPTION;
        let Ok(Some(roles)) = absent else { continue };
        tracing::info!("the pipeline does not run, so it catches up in this process");
        let team = Team::new(config, &roles, true)?;
        let shutdown = team.shutdown.clone();
        let mut running = Box::pin(team.run(OnStop::Exit));
        let outcome = tokio::select! {
            outcome = &mut running => outcome,
            // A whole pipeline reports its own end, while the wait could fail at a stop that is still on record.
            waited = &mut waiting, if !matches!(roles, Roles::All) => {
                shutdown.request();
                _ = running.await;
                return waited.map(drop);
            }
        };
        match outcome {
            Ok(_) if matches!(roles, Roles::All) => return Ok(()),
            Ok(_) => pause = POLL,
            // A process that was just starting may have taken its place.
            Err(_) if matches!(absent_roles(config, sink).await, Ok(None)) => {}
            Err(error) => return Err(error),
        }
    }
}

async fn absent_roles(config: &Arc<Config>, sink: &SinkConfig) -> Result<Option<Roles>> {
    let target = Target::new(config.pipeline(), sink)?;
    let (of_producer, of_sink) = tokio::try_join!(producer_activity(config, None), target.activity())?;
    Ok(match [of_producer, of_sink].map(|it| it.is_connected == Some(false)) {
        [true, true] => Some(Roles::All),
        [true, false] if config.kafka.is_some() => Some(Roles::Producer),
        [false, true] if config.kafka.is_some() => Some(Roles::Sink(Some(sink.name.to_string()))),
        _ => None,
    })
}

/// Has the processes of a pipeline whose sink is fenced exit, and waits for the producer's.
pub(super) async fn end(config: &Arc<Config>, sink: &SinkConfig) -> Result<()> {
    let started = Instant::now();
    let runs =
        async || Ok::<_, txtrail_runtime::Error>(producer_activity(config, None).await?.is_connected == Some(true));
    match Cluster::configured(config)? {
        Some(cluster) => end_producers(&cluster).await?,
        // The answer brings the sink to its fence sooner than the next heartbeat would.
        None if runs().await? => {
            let (key, value) = WaitRequest::default().entry();
            _ = Target::new(config.pipeline(), sink)?.leave_request(key, value).await;
        }
        None => {}
    }
    while runs().await? && started.elapsed() < EXIT_PATIENCE {
        sleep(POLL).await;
    }
    Ok(())
}

pub(super) async fn remove_capture(config: &Config) -> Result<RemoveReport> {
    remove(config, RemoveOptions { topics: false, dry_run: false }).await
}
