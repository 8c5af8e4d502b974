//! Leaves the reason of a stop in the target, for `txtrail status`.
//!
//! It names the checkpoint at which it happened, so it is void once the sink has moved on, and nobody need clear it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::link::State;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::Head;

use crate::store::Store;
use crate::target;

const KEY: &str = "sink/stop";
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Serialize, Deserialize)]
struct Stop {
    head: Head,
    reason: String,
    help: Option<String>,
}

/// Does nothing for an error that passes. The log has the reason too, so a failure here is none.
pub async fn record(pipeline: &str, settings: &SinkConfig, error: &Error) {
    if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Superseded | ErrorKind::Config) {
        return;
    }
    if let Ok(Err(failure)) = tokio::time::timeout(PATIENCE, write(pipeline, settings, error)).await {
        tracing::debug!("cannot leave the stop's reason in the target: {}", failure.summary());
    }
}

async fn write(pipeline: &str, settings: &SinkConfig, error: &Error) -> Result<()> {
    let mut target = target::open(pipeline, settings).await?;
    let Some(store) = Store::find(&mut *target, pipeline, &settings.name).await? else { return Ok(()) };
    let Some((checkpoint, _)) = store.find_checkpoint(&mut *target).await? else { return Ok(()) };
    let stop = Stop { head: checkpoint.head, reason: error.summary(), help: error.advice().map(Into::into) };
    target.begin(true).await?;
    target.write(&[store.state_write(KEY, Some(&serde_json::to_string(&stop).expect("plain data")))]).await?;
    target.commit(false).await
}

/// Why the sink went no further than `head`.
pub fn at(head: &Head, state: &State) -> Option<Error> {
    let stop = serde_json::from_str::<Stop>(state.get(KEY)?).ok().filter(|stop| stop.head == *head)?;
    Some(stop.help.into_iter().fold(Error::stop(stop.reason), Error::help))
}
