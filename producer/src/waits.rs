//! Answers `txtrail wait` with a note in the log.
//!
//! The note follows all that the source had committed when the request came, a look at its catalog that began after that,
//! and the end of every load. So a sink that has stored the note has been given all of it, and no clocks are compared.

use txtrail_runtime::Result;
use txtrail_runtime::link::ProducerState;
use uuid::Uuid;

use crate::capture::Capture;
use crate::source::{Marker, Source};

/// Begins a request's key. Its value is the id of the command that asks.
const REQUEST_KEY: &str = "request/wait/1/";
/// The key of the note that lists the ids that were answered last.
const ANSWER_KEY: &str = "waited/1";
const MAX_ANSWERS: usize = 32;

/// Asks the producer to say when it has published all that the source has committed so far.
pub struct WaitRequest(Uuid);

impl Default for WaitRequest {
    fn default() -> Self {
        Self(Uuid::new_v4())
    }
}

impl WaitRequest {
    /// Makes a key and a value under which the request waits in the state. It may be left any number of times.
    pub fn entry(&self) -> (String, String) {
        (format!("{REQUEST_KEY}{}", Uuid::new_v4()), self.0.to_string())
    }

    pub fn is_pending(&self, state: &ProducerState) -> bool {
        state.iter().any(|(key, value)| Self::id_of(key, value) == Some(self.0))
    }

    pub fn is_answered(&self, state: &ProducerState) -> bool {
        answers(state).contains(&self.0)
    }

    fn id_of(key: &str, value: &str) -> Option<Uuid> {
        key.starts_with(REQUEST_KEY).then(|| value.parse().ok())?
    }
}

fn answers(state: &ProducerState) -> Vec<Uuid> {
    state.get(ANSWER_KEY).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

/// The requests that one session has taken.
pub(crate) struct Waits {
    waiting: Vec<Waiting>,
    /// The ids in the state's note, oldest first.
    answered: Vec<Uuid>,
}

struct Waiting {
    request_key: String,
    id: Uuid,
    marker: Option<Marker>,
}

impl Waits {
    pub(crate) fn new(state: &ProducerState) -> Self {
        Self { waiting: Vec::new(), answered: answers(state) }
    }

    /// Takes a request if it is of this kind, and tells whether it is.
    pub(crate) fn take(&mut self, key: &str, value: &str) -> bool {
        let id = WaitRequest::id_of(key, value);
        self.waiting.extend(id.map(|id| Waiting { request_key: key.into(), id, marker: None }));
        id.is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.waiting.is_empty()
    }

    /// Marks the source's present for the requests that are new, and tells whether there are any.
    pub(crate) async fn mark(&mut self, source: &mut dyn Source) -> Result<bool> {
        if self.waiting.iter().all(|it| it.marker.is_some()) {
            return Ok(false);
        }
        let marker = source.mark().await?;
        self.waiting.iter_mut().for_each(|it| it.marker = it.marker.or(Some(marker)));
        Ok(true)
    }

    /// Answers those whose marker is passed. Call it between transactions, with the survey settled and no load open.
    pub(crate) fn answer(&mut self, source: &dyn Source, capture: &mut Capture) {
        let is_due = |it: &mut Waiting| it.marker.is_some_and(|marker| source.has_passed(marker));
        let due = Vec::from_iter(self.waiting.extract_if(.., is_due));
        if due.is_empty() {
            return;
        }
        self.answered.drain(..self.answered.len().saturating_sub(MAX_ANSWERS));
        capture.output().begin_own();
        for Waiting { request_key, id, .. } in due {
            self.answered.push(id);
            capture.output().forget(request_key);
        }
        capture.feed().note(ANSWER_KEY, Some(&self.answered));
        capture.feed().commit();
    }
}
