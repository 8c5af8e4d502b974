//! Lets through each message that follows the last, once.
//!
//! At a hole, or at bytes that are no message, it lets nothing through until a reload of every table
//! that is addressed to this sink. A message of a newer format is never skipped: a newer txtrail can read it.

use bytes::Bytes;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Damage, Head, Header, Message};

use crate::reader::{Item, LogReader, continued_head, reload_audience};

pub enum Delivery {
    Messages(Received),
    End(Result<FeedEnd>),
}

pub enum FeedEnd {
    /// Everything that the log had at the start has been delivered.
    CaughtUp,
    /// The producer in this process has let go of the link, so the sink starts again from its checkpoint.
    Disconnected,
}

/// Consecutive messages, and the items of all of them in one list.
#[derive(Default)]
#[non_exhaustive]
pub struct Received {
    pub messages: Vec<Arrival>,
    pub items: Vec<Item>,
}

/// A message that has been let through.
pub struct Arrival {
    bytes: Bytes,
    pub offset: Option<i64>,
    /// How many of the items are this message's.
    pub items: usize,
    /// Why messages before this one were left out.
    pub skipped: Option<String>,
    /// How much its rows have grown under a sink's masks.
    pub added_bytes: usize,
}

impl Arrival {
    pub fn header(&self) -> Header<'_> {
        Message::open(&self.bytes).expect("the follower has opened it").header
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }
}

pub(super) struct Follower {
    reader: LogReader,
    sink: String,
    /// Whether any message has been let through.
    started: bool,
    /// Why nothing is let through.
    broken: Option<String>,
    /// The stop at a message of a newer format.
    newer_format: Option<Error>,
}

impl Follower {
    pub(super) fn new(head: Head, sink: &str) -> Self {
        let reader = LogReader::after(head).for_sink(sink);
        Self { reader, sink: sink.into(), started: false, broken: None, newer_format: None }
    }

    pub(super) fn sink(&self) -> &str {
        &self.sink
    }

    pub(super) fn head(&self) -> &Head {
        self.reader.head()
    }

    pub(super) fn is_broken(&self) -> bool {
        self.broken.is_some()
    }

    pub(super) fn has_started(&self) -> bool {
        self.started
    }

    /// Tells whether a checkpoint comes from the messages that were let through, and not from an earlier stream.
    pub(super) fn has_reached(&self, checkpoint: &Head) -> bool {
        self.started && checkpoint.stream == self.head().stream
    }

    /// Delivers what was read from a producer in this process, where no reload can come after a break.
    pub(super) fn conclude(&self, received: Received) -> Delivery {
        self.stop().map_or(Delivery::Messages(received), |error| Delivery::End(Err(error)))
    }

    /// Lets through a whole transaction that need not follow the last.
    pub(super) fn jump(&mut self, bytes: Bytes, gap: Option<String>, received: &mut Received) {
        self.reader = LogReader::default().for_sink(&self.sink);
        match Message::open(&bytes).and_then(|message| self.reader.read(&message, &mut received.items)) {
            Ok(_) => received.messages.push(Arrival {
                bytes,
                offset: None,
                items: received.items.len(),
                skipped: gap,
                added_bytes: 0,
            }),
            Err(damage) => self.break_off(format!("the producer sent {damage}")),
        }
    }

    pub(super) fn break_off(&mut self, why: String) {
        self.broken.get_or_insert(why);
    }

    /// Fails once a message of a newer format has come.
    pub(super) fn check_format(&self) -> Result<()> {
        self.newer_format.clone().map_or(Ok(()), Err)
    }

    /// Returns the error to end with, if the follower has broken off and no reload comes.
    pub(super) fn stop(&self) -> Option<Error> {
        Some(Error::stop(self.broken.as_ref()?).help(format!(
            "run `txtrail reload --all --sink {}`, let the producer serve it, and start this sink again; its `events` \
             will record the gap",
            self.sink
        )))
    }

    pub(super) fn read(&mut self, bytes: Bytes, offset: Option<i64>, received: &mut Received) {
        if self.newer_format.is_some() {
            return;
        }
        let before = received.items.len();
        match self.admit(&bytes, &mut received.items) {
            Ok(true) => {
                let items = received.items.len() - before;
                received.messages.push(Arrival { bytes, offset, items, skipped: self.broken.take(), added_bytes: 0 });
                self.started = true;
            }
            Ok(false) => {}
            Err(Damage::OtherFormat) => self.newer_format = Some(Error::unreadable(Damage::OtherFormat, offset)),
            Err(damage) => self.break_off(format!("the log has {damage} at offset {}", offset.unwrap_or_default())),
        }
    }

    fn admit(&mut self, bytes: &Bytes, items: &mut Vec<Item>) -> Result<bool, Damage> {
        let message = Message::open(bytes)?;
        let header = &message.header;
        if let Some(continued) = continued_head(&message).filter(|_| !self.head().has_seen(header)) {
            if continued != *self.head() {
                self.break_off("the log goes on from where other sinks were when [kafka] was added".into());
            }
        } else if self.reader.has_hole_before(header) {
            self.break_off(self.describe_hole(header));
        }
        let may_join = || {
            let begins_own_transaction = header.part == 0 && header.transaction_id.is_empty();
            begins_own_transaction && reload_audience(&message).is_some_and(|sinks| sinks.includes(&self.sink))
        };
        if self.is_broken() && !may_join() { Ok(false) } else { self.reader.read(&message, items) }
    }

    fn describe_hole(&self, header: &Header) -> String {
        match self.head().sequence {
            0 => format!("the log's start is gone: retention has cut it up to message {}", header.sequence),
            _ if header.stream != self.head().stream => {
                "the log goes on with another stream: its topic was created again, or its position was lost".into()
            }
            last => format!(
                "the log has a hole: message {} follows {last}, as when retention passes a sink",
                header.sequence
            ),
        }
    }
}
