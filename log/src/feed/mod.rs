//! Delivers to a sink the messages after its checkpoint: decoded, in order, once each, and without a hole.
//!
//! The messages come from Kafka, or from a producer in the same process. Changes for other sinks are left out.

mod follower;
mod in_process;
mod kafka;
mod shared;

use std::time::Duration;

use tokio::sync::{mpsc, watch};
use txtrail_runtime::Result;
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::link::{LinkRequest, LocalProducer, ProducerState};
use txtrail_schemas::Head;

use follower::Follower;
pub use follower::{Arrival, Delivery, FeedEnd, Received};
use in_process::InProcessFeed;
pub use in_process::request_link;
use kafka::KafkaFeed;
use shared::SharedFeed;
pub use shared::{Dispatch, SharedInput, Subscription};

/// Where a sink gets its messages.
pub enum Input {
    Kafka(Cluster),
    /// A producer in this process, which asks for a link each time it starts.
    Direct(mpsc::Receiver<LinkRequest>),
    /// A producer in this process that serves other sinks too.
    Shared(SharedInput),
}

impl Input {
    /// Waits until a feed can be started. Gives None if the producer in this process has ended.
    pub async fn connect(&mut self) -> Option<Connection> {
        Some(Connection(match self {
            Self::Kafka(cluster) => Transport::Kafka(cluster.clone()),
            Self::Direct(requests) => Transport::InProcess(requests.recv().await?),
            Self::Shared(input) => Transport::Shared((!input.is_closed()).then(|| input.clone())?),
        }))
    }
}

enum Transport<K, P, S> {
    Kafka(K),
    InProcess(P),
    Shared(S),
}

/// A transport that waits to be told where the sink stands.
pub struct Connection(Transport<Cluster, LinkRequest, SharedInput>);

/// Where a feed starts, and when it ends.
pub struct Start<'a> {
    pub sink: &'a str,
    /// The sink's checkpoint.
    pub head: Head,
    /// The Kafka offset of the checkpoint's message.
    pub offset: Option<i64>,
    /// The producer's state as of the checkpoint. It is read only if the connection [is in
    /// process](Connection::is_in_process).
    pub state: ProducerState,
    pub until_caught_up: bool,
    pub local_producer: Option<watch::Receiver<LocalProducer>>,
}

impl Connection {
    /// Tells whether the target is the only place that keeps the log's position. The producer then resumes from the
    /// checkpoint and lets the source forget what is before it, so the checkpoint must be durable.
    pub fn is_in_process(&self) -> bool {
        !matches!(self.0, Transport::Kafka(_))
    }

    pub async fn start(self, start: Start<'_>) -> Result<Feed> {
        let Start { sink, head, offset, state, until_caught_up, local_producer } = start;
        let follower = Follower::new(head, sink);
        Ok(Feed(match self.0 {
            Transport::Kafka(cluster) => {
                // A producer in this process says itself when it is caught up.
                let stops_at_end = until_caught_up && local_producer.is_none();
                Transport::Kafka(KafkaFeed::start(cluster, follower, offset, stops_at_end, local_producer).await?)
            }
            Transport::InProcess(request) => {
                Transport::InProcess(InProcessFeed::start(request, follower, state).into())
            }
            Transport::Shared(input) => Transport::Shared(SharedFeed::start(input, follower, state).into()),
        }))
    }
}

/// The messages of one session of a sink.
pub struct Feed(Transport<KafkaFeed, Box<InProcessFeed>, Box<SharedFeed>>);

impl Feed {
    /// Waits for the next delivery. Cancelling it loses nothing.
    pub async fn next(&mut self) -> Delivery {
        let delivery = match &mut self.0 {
            Transport::Kafka(feed) => feed.next().await,
            Transport::InProcess(feed) => feed.next().await,
            Transport::Shared(feed) => feed.next().await,
        };
        delivery.unwrap_or(Delivery::End(Ok(FeedEnd::Disconnected)))
    }

    /// Takes a delivery that has already come.
    pub fn waiting(&mut self) -> Option<Delivery> {
        match &mut self.0 {
            Transport::Kafka(feed) => feed.waiting(),
            Transport::InProcess(feed) => feed.waiting(),
            Transport::Shared(feed) => feed.waiting(),
        }
    }

    /// Tells whether the rest of a transaction may never come, after this much silence. A quota or a slow link only
    /// delays what the log has, and a producer in this process would end the feed instead.
    pub fn is_stalled(&self, silence: Duration) -> bool {
        matches!(&self.0, Transport::Kafka(feed) if feed.is_stalled(silence))
    }

    /// Tells whether every session gets the same messages.
    pub fn is_from_kafka(&self) -> bool {
        matches!(self.0, Transport::Kafka(_))
    }

    /// Reports a checkpoint that is durable.
    pub fn acknowledge(&mut self, head: &Head, offset: Option<i64>) {
        match &mut self.0 {
            Transport::Kafka(feed) => feed.acknowledge(offset),
            Transport::InProcess(feed) => feed.acknowledge(head),
            Transport::Shared(feed) => feed.acknowledge(head),
        }
    }

    /// Passes on the requests that `read` finds in the target, where they wait if there is no Kafka. It calls `read` at
    /// most once in `interval`.
    pub async fn forward_requests(
        &mut self,
        interval: Duration,
        read: impl AsyncFnOnce() -> Result<ProducerState>,
    ) -> Result<()> {
        match &mut self.0 {
            Transport::Kafka(_) => Ok(()),
            Transport::InProcess(feed) => feed.forward_requests(interval, read).await,
            Transport::Shared(feed) => feed.forward_requests(interval, read).await,
        }
    }

    /// Ends the feed of a session that is sound, and only has to read again from its checkpoint.
    pub fn rewind(self, checkpoint: &Head) {
        if let Transport::Shared(feed) = self.0 {
            feed.rewind(checkpoint);
        }
    }

    /// Gives the last acknowledgement a moment to reach Kafka.
    pub async fn close(self) {
        if let Transport::Kafka(feed) = self.0 {
            feed.close().await;
        }
    }
}
