//! The notes in which a sink leaves the reason of a stop, or of an outage that lasts, for `txtrail status`.
//!
//! A stop names the checkpoint at which it happened, so it is void once the sink has moved on, and nobody need clear it.
//! During an outage heartbeats may move the checkpoint, so the sink clears that once it has got past the failure.

use serde::{Deserialize, Serialize};
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, ErrorKind};
use txtrail_schemas::{Head, Note};

use crate::destination::Checkpoint;
use crate::failed_work::{FailedWork, Progress};

pub(crate) const STOP_KEY: &str = "sink/stop";
pub(crate) const OUTAGE_KEY: &str = "sink/outage";

#[derive(Serialize, Deserialize)]
struct Stop {
    head: Head,
    reason: String,
    help: Option<String>,
}

#[derive(Serialize, Deserialize)]
struct Outage {
    #[serde(rename = "setback")]
    failed: FailedWork,
    reason: String,
    help: Option<String>,
}

/// Tells whether the error is worth a note. One that may pass is so only once it is `lasting`.
pub(crate) fn is_noted(error: &Error, lasting: Option<&FailedWork>) -> bool {
    match error.kind() {
        ErrorKind::Transient => lasting.is_some(),
        kind => !matches!(kind, ErrorKind::Superseded | ErrorKind::Config),
    }
}

pub(crate) fn note(error: &Error, lasting: Option<&FailedWork>, checkpoint: Checkpoint) -> Note {
    let (reason, help) = (error.summary(), error.advice().map(Into::into));
    let (key, text) = match lasting.filter(|_| error.kind() == ErrorKind::Transient).cloned() {
        Some(failed) => (OUTAGE_KEY, serde_json::to_string(&Outage { failed, reason, help })),
        None => (STOP_KEY, serde_json::to_string(&Stop { head: checkpoint.head, reason, help })),
    };
    Note { key: key.into(), value: Some(text.expect("plain data")) }
}

fn outage(state: &ProducerState) -> Option<Outage> {
    serde_json::from_str(state.get(OUTAGE_KEY)?).ok()
}

/// Reads the work that an earlier session, perhaps of another process, did not get past.
pub(crate) fn failed_work(state: &ProducerState) -> Option<FailedWork> {
    outage(state).map(|outage| outage.failed)
}

/// Reads why the sink gets no further than `checkpoint`.
pub(crate) fn at(checkpoint: &Checkpoint, state: &ProducerState) -> Option<Error> {
    let stop = state.get(STOP_KEY).and_then(|text| serde_json::from_str::<Stop>(text).ok());
    if let Some(stop) = stop.filter(|stop| stop.head == checkpoint.head) {
        return Some(stop.help.into_iter().fold(Error::stop(stop.reason), Error::help));
    }
    // Another copy of the sink may have got past it.
    let is_passed = |it: &Outage| {
        checkpoint.offset.is_some() && it.failed.is_passed_in_kafka(&checkpoint.head, &Progress::default())
    };
    let Outage { reason, help, .. } = outage(state).filter(|outage| !is_passed(outage))?;
    let help = help.unwrap_or_else(|| "remove the cause".into());
    Some(Error::stop(reason).help(format!("{help}; a sink that runs keeps trying, and then goes on by itself")))
}
