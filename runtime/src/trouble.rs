//! What a producer that cannot get on leaves for `txtrail status`.

use serde::{Deserialize, Serialize};
use txtrail_schemas::Head;

use crate::link::ProducerState;
use crate::{Error, ErrorKind};

/// Why a stage is not at work.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Trouble {
    /// The error that it has not got past.
    pub reason: Option<String>,
    pub help: Option<String>,
    /// That error lasts until someone acts.
    pub is_stop: bool,
    /// A table of the source that it cannot get a lock on.
    pub busy_table: Option<String>,
}

impl Trouble {
    pub fn of(error: &Error) -> Self {
        let (reason, help) = (Some(error.summary()), error.advice().map(Into::into));
        let is_stop = !matches!(error.kind(), ErrorKind::Transient | ErrorKind::Superseded);
        Self { reason, help, is_stop, busy_table: None }
    }

    /// Returns the error, if it is a stop.
    pub fn stop(&self) -> Option<Error> {
        let error = Error::stop(self.reason.clone().filter(|_| self.is_stop)?);
        Some(error.help(self.help.as_deref().unwrap_or("remove the cause, and start it again")))
    }
}

/// An entry beside the producer's state, which the producer renews for as long as the trouble lasts.
#[derive(Serialize, Deserialize)]
#[non_exhaustive]
pub struct TroubleReport {
    pub trouble: Trouble,
    pub at_micros: i64,
    /// The process has ended.
    pub is_final: bool,
    /// Without Kafka, the checkpoint of the target that has the report.
    pub checkpoint: Option<Head>,
}

impl TroubleReport {
    /// It is among the requests because they are no part of the state that the log implies. Version 0.1 deletes it.
    pub const KEY: &str = "request/trouble/1";

    pub fn new(trouble: Trouble, is_final: bool) -> Self {
        Self { trouble, at_micros: crate::now_micros(), is_final, checkpoint: None }
    }

    pub fn read(state: &ProducerState) -> Option<Self> {
        serde_json::from_str(state.get(Self::KEY)?).ok()
    }

    pub fn text(&self) -> String {
        serde_json::to_string(self).expect("plain data")
    }
}

/// Takes the row's key out of a producer's error, such as `a row of t (id = 4711)`, for a target that may not show it.
pub fn without_key(reason: &str) -> String {
    let start = reason.find(" = ").and_then(|equals| reason[..equals].rfind('('));
    match start.zip(reason.rfind(')')).filter(|(start, end)| start < end && reason[..*start].contains("a row ")) {
        Some((start, end)) => format!("{}(…{}", &reason[..start], &reason[end..]),
        None => reason.into(),
    }
}
