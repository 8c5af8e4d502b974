//! Purges the history that `keep` has no more use for, on a thread and a connection of its own.

use std::sync::Arc;
use std::time::Duration;

use tracing::Instrument;
use txtrail_runtime::config::{Config, OutputKind, SinkConfig};
use txtrail_runtime::{Result, Shutdown, tasks};

use crate::Target;

const SHORTEST_INTERVAL: Duration = Duration::from_secs(1);
const LONGEST_INTERVAL: Duration = Duration::from_secs(6 * 3600);
/// A failed purge is tried again after this at the latest.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);

/// Ends the schedule when it is dropped.
pub(crate) struct Schedule(Shutdown);

impl Drop for Schedule {
    fn drop(&mut self) {
        self.0.request();
    }
}

/// Returns the time between two purges, if the sink has any `keep`.
pub(crate) fn interval(settings: &SinkConfig) -> Option<Duration> {
    let periods = settings
        .table
        .iter()
        .map(|table| table.keep)
        .chain([OutputKind::Ct, OutputKind::Acd, OutputKind::Versions].map(|it| settings.keep(it)));
    periods.flatten().map(|period| (period.0 / 10).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)).min()
}

pub(crate) async fn purge_once(config: &Config, settings: &SinkConfig) -> Result<()> {
    if interval(settings).is_none() {
        return Ok(());
    }
    let purge = async { Target::new(config.pipeline(), settings)?.purge_expired(config).await };
    purge.await.map_err(|error| error.context("cannot purge the history that is older than `keep`"))
}

/// Purges now, and then at intervals. A failure leaves the sink at work.
pub(crate) fn schedule(config: &Arc<Config>, settings: &SinkConfig) -> Result<Option<Schedule>> {
    let Some(interval) = interval(settings) else { return Ok(None) };
    let (config, settings, end) = (config.clone(), settings.clone(), Shutdown::default());
    let (schedule, span) = (Schedule(end.clone()), tracing::Span::current());
    let repeat = async move || loop {
        let outcome = purge_once(&config, &settings).await;
        let outcome = outcome.inspect_err(|error| tracing::warn!(help = error.advice(), "{}", error.summary()));
        tokio::time::sleep(if outcome.is_ok() { interval } else { interval.min(RETRY_INTERVAL) }).await;
    };
    tasks::spawn(async move || Ok(end.unless_requested::<()>(repeat().instrument(span)).await), drop)?;
    Ok(Some(schedule))
}
