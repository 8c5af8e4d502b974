//! Puts erasures in the log, each after all that the source had committed when it was asked for.
//!
//! With Kafka, the state keeps the latest erasures, and they are repeated after each `Resync`, since a sink may go on from
//! there with a history that has missed them. Without Kafka nothing keeps a message, so the request itself stays until
//! every sink has made the note durable, and a later session serves it again. A sink knows a repeat by its id.

use std::collections::VecDeque;

use txtrail_runtime::erasure::Erasure;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Result, now_micros};

use crate::capture::{Capture, Feed};
use crate::source::{Marker, Source};

const MAX_REMEMBERED: usize = 10_000;

pub(crate) struct Erasures {
    has_kafka: bool,
    /// The erasures in the state, oldest first.
    remembered: VecDeque<Erasure>,
    waiting: Vec<Waiting>,
    /// The keys of the requests that the sinks have yet to confirm, each after its note's sequence number.
    unconfirmed: Vec<(u64, String)>,
}

struct Waiting {
    request_key: String,
    erasure: Erasure,
    marker: Option<Marker>,
}

impl Erasures {
    /// Takes the erasures out of the state, so that they outlast a gap that voids the rest.
    pub(crate) fn take_from(state: &mut ProducerState, has_kafka: bool) -> Self {
        let notes = state.extract_if(.., |key, _| Erasure::is_note_key(key));
        let mut remembered: Vec<_> = notes.filter_map(|(key, value)| Erasure::of_note(&key, &value)).collect();
        remembered.sort_by_key(|erasure| erasure.serial);
        Self { has_kafka, remembered: remembered.into(), waiting: Vec::new(), unconfirmed: Vec::new() }
    }

    pub(crate) fn ask(&mut self, request_key: String, erasure: Erasure) {
        self.waiting.push(Waiting { request_key, erasure, marker: None });
    }

    pub(crate) fn awaits_source(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(crate) fn awaits_sinks(&self) -> bool {
        !self.unconfirmed.is_empty()
    }

    /// Puts the remembered erasures in the log again.
    pub(crate) fn repeat(&self, feed: &mut Feed) {
        for erasure in &self.remembered {
            feed.note(erasure.note_key(), Some(&Erasure { is_repeat: true, ..erasure.clone() }));
        }
    }

    /// Publishes the erasures that are due. Call it between transactions. The log has all up to `acknowledged` for good.
    pub(crate) async fn follow(
        &mut self,
        source: &mut dyn Source,
        capture: &mut Capture,
        acknowledged: u64,
    ) -> Result<()> {
        for (_, key) in self.unconfirmed.extract_if(.., |(sequence, _)| *sequence <= acknowledged) {
            capture.feed().note::<()>(key, None);
        }
        if self.waiting.iter().any(|it| it.marker.is_none()) {
            let marker = source.mark().await?;
            self.waiting.iter_mut().for_each(|it| it.marker = it.marker.or(Some(marker)));
        }
        let is_due = |it: &mut Waiting| it.marker.is_some_and(|marker| source.has_passed(marker));
        for Waiting { request_key, erasure, .. } in Vec::from_iter(self.waiting.extract_if(.., is_due)) {
            self.publish(request_key, erasure, capture);
        }
        Ok(())
    }

    fn publish(&mut self, request_key: String, mut erasure: Erasure, capture: &mut Capture) {
        tracing::info!("a row of {} will be erased from the history, as asked", erasure.table);
        let next_serial = self.remembered.back().and_then(|last| last.serial).map_or(0, |last| last + 1);
        erasure.serial = self.has_kafka.then(|| next_serial.max(now_micros()));
        erasure.after_change = Some(capture.output().head().change);
        capture.output().begin_own();
        capture.feed().note(erasure.note_key(), Some(&erasure));
        if self.has_kafka {
            capture.output().forget(request_key);
            self.remembered.push_back(erasure);
            let surplus = self.remembered.len().saturating_sub(MAX_REMEMBERED);
            self.remembered.drain(..surplus).for_each(|oldest| capture.output().forget(oldest.note_key()));
            capture.feed().commit();
        } else {
            capture.output().forget(erasure.note_key());
            capture.feed().commit();
            self.unconfirmed.push((capture.output().head().sequence, request_key));
        }
    }
}
