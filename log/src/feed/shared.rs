//! Carries the log from a producer to one of several sinks in its process, for a pipeline without Kafka.
//!
//! Each session of the sink subscribes with its checkpoint, and the producer's side decides what it gets. The messages
//! since the durable checkpoint are kept, so a sink that must read a batch again does so without disturbing the others.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use bytes::Bytes;
use tokio::sync::{mpsc, watch};
use txtrail_runtime::link::{ProducerState, QueueReceiver, QueueSender, queue};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Head, Message};

use super::follower::{Delivery, Follower, Received};

/// A little more than a sink's batch.
const RECENT_BYTES: usize = 32 << 20;
const DELIVERY_BYTES: usize = 1 << 20;

/// What a subscribed sink is sent.
#[non_exhaustive]
pub enum Dispatch {
    /// The messages that follow the last.
    Messages(Vec<Bytes>),
    /// One whole transaction that takes the sink to the head that it names, from wherever it is. `gap` says why changes
    /// are missing in between, if any are.
    Jump {
        message: Bytes,
        gap: Option<String>,
    },
    Stop(Error),
}

/// The producer's end of one session of a sink. Dropping it ends that session, once the sink has applied what it got.
#[non_exhaustive]
pub struct Subscription {
    pub sink: String,
    /// The sink's checkpoint, which is durable.
    pub head: Head,
    /// The producer's state as of the checkpoint, with the sink's own notes and requests.
    pub state: ProducerState,
    /// The sink's last session ended only to read a batch again.
    pub is_rewound: bool,
    pub dispatches: QueueSender<Dispatch>,
    /// The last of the dispatched messages that is durable.
    pub durable: watch::Receiver<Option<Head>>,
    /// The requests that wait in the target.
    pub requests: watch::Receiver<ProducerState>,
}

/// A sink's way to the producer that it shares.
#[derive(Clone)]
pub struct SharedInput {
    producer: mpsc::UnboundedSender<Subscription>,
    rewound: Arc<Mutex<Option<Rewound>>>,
}

/// What a session leaves for the next, which is to read on from `head`.
struct Rewound {
    head: Head,
    /// None if the message after `head` is no longer kept.
    link: Option<Link>,
}

impl SharedInput {
    pub fn new(producer: mpsc::UnboundedSender<Subscription>) -> Self {
        Self { producer, rewound: Arc::default() }
    }

    pub(super) fn is_closed(&self) -> bool {
        self.producer.is_closed()
    }

    fn rewound(&self) -> MutexGuard<'_, Option<Rewound>> {
        self.rewound.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn subscribe(&self, follower: &Follower, state: ProducerState, is_rewound: bool) -> Link {
        let (dispatches, durable, requests) = (queue(), watch::channel(None), watch::channel(ProducerState::new()));
        _ = self.producer.send(Subscription {
            sink: follower.sink().into(),
            head: follower.head().clone(),
            state,
            is_rewound,
            dispatches: dispatches.0,
            durable: durable.1,
            requests: requests.1,
        });
        let (recent, recent_bytes, delivered) = Default::default();
        Link { dispatches: dispatches.1, durable: durable.0, requests: requests.0, recent, recent_bytes, delivered }
    }
}

/// The sink's end of a subscription.
struct Link {
    dispatches: QueueReceiver<Dispatch>,
    durable: watch::Sender<Option<Head>>,
    requests: watch::Sender<ProducerState>,
    recent: VecDeque<Bytes>,
    recent_bytes: usize,
    /// How many of the recent messages this session has had.
    delivered: usize,
}

impl Link {
    /// Lets go of delivered messages, as far as `head` has seen them or they are too many.
    fn trim(&mut self, head: Option<&Head>) {
        let is_seen =
            |bytes: &Bytes| head.is_some_and(|head| Message::open(bytes).is_ok_and(|it| head.has_seen(&it.header)));
        while self.delivered > 0
            && let Some(message) = self.recent.pop_front_if(|it| self.recent_bytes > RECENT_BYTES || is_seen(it))
        {
            (self.recent_bytes, self.delivered) = (self.recent_bytes - message.len(), self.delivered - 1);
        }
    }
}

pub(super) struct SharedFeed {
    input: SharedInput,
    link: Link,
    follower: Follower,
    requests_read: Instant,
}

impl SharedFeed {
    pub(super) fn start(input: SharedInput, follower: Follower, state: ProducerState) -> Self {
        let rewound = input.rewound().take().filter(|it| it.head == *follower.head());
        let is_rewound = rewound.is_some();
        let link = rewound.and_then(|it| it.link).unwrap_or_else(|| input.subscribe(&follower, state, is_rewound));
        Self { input, link, follower, requests_read: Instant::now() }
    }

    pub(super) async fn next(&mut self) -> Option<Delivery> {
        match self.waiting() {
            None => self.link.dispatches.next().await.map(|dispatch| self.take(dispatch)),
            delivery => delivery,
        }
    }

    pub(super) fn waiting(&mut self) -> Option<Delivery> {
        if self.link.delivered < self.link.recent.len() {
            return Some(self.deliver());
        }
        self.link.dispatches.waiting().map(|dispatch| self.take(dispatch))
    }

    fn take(&mut self, dispatch: Dispatch) -> Delivery {
        match dispatch {
            Dispatch::Messages(messages) => {
                self.link.recent_bytes += messages.iter().map(Bytes::len).sum::<usize>();
                self.link.recent.extend(messages);
                self.deliver()
            }
            Dispatch::Jump { message, gap } => {
                let mut received = Received::default();
                self.follower.jump(message, gap, &mut received);
                self.follower.conclude(received)
            }
            Dispatch::Stop(error) => Delivery::End(Err(error)),
        }
    }

    fn deliver(&mut self) -> Delivery {
        let (mut received, mut bytes) = (Received::default(), 0);
        while let Some(message) = self.link.recent.get(self.link.delivered).filter(|_| bytes < DELIVERY_BYTES) {
            bytes += message.len();
            self.follower.read(message.clone(), None, &mut received);
            self.link.delivered += 1;
        }
        self.link.trim(None);
        self.follower.conclude(received)
    }

    pub(super) fn acknowledge(&mut self, head: &Head) {
        if self.follower.has_reached(head) {
            self.link.trim(Some(head));
            _ = self.link.durable.send(Some(head.clone()));
        }
    }

    pub(super) fn rewind(self, head: &Head) {
        let Self { input, mut link, .. } = self;
        link.trim(Some(head));
        link.delivered = 0;
        let goes_on =
            link.recent.front().is_some_and(|it| Message::open(it).is_ok_and(|it| head.is_followed_by(&it.header)));
        *input.rewound() = Some(Rewound { head: head.clone(), link: goes_on.then_some(link) });
    }

    pub(super) async fn forward_requests(
        &mut self,
        interval: Duration,
        read: impl AsyncFnOnce() -> Result<ProducerState>,
    ) -> Result<()> {
        if self.requests_read.elapsed() >= interval {
            self.requests_read = Instant::now();
            _ = self.link.requests.send(read().await?);
        }
        Ok(())
    }
}
