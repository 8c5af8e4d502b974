//! Carries the log from a producer to the one sink in its process, for a pipeline without Kafka.

use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot};
use txtrail_runtime::link::{self, LinkRequest, LogReceiver, LogWriter, MessageBatch, ProducerState, Recovered};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::Head;

use super::follower::{Delivery, Follower, Received};

/// Asks the sink in this process for a link that starts at its checkpoint.
pub async fn request_link(sink: &mpsc::Sender<LinkRequest>) -> Result<LogWriter> {
    let (request, answer) = oneshot::channel();
    _ = sink.send(request).await;
    if sink.is_closed() {
        // The sink has ended, which ends the process.
        std::future::pending::<()>().await;
    }
    answer.await.map(Into::into).map_err(|_| Error::new(ErrorKind::Superseded, "the sink starts again"))
}

pub(super) struct InProcessFeed {
    receiver: LogReceiver,
    follower: Follower,
    requests_read: Instant,
}

impl InProcessFeed {
    pub(super) fn start(request: LinkRequest, follower: Follower, state: ProducerState) -> Self {
        let head = Some(follower.head().clone()).filter(|head| head.sequence > 0);
        let (writer, receiver) = link::open(Recovered { head, state, lost: None });
        _ = request.send(writer.into());
        Self { receiver, follower, requests_read: Instant::now() }
    }

    pub(super) async fn next(&mut self) -> Option<Delivery> {
        self.receiver.batches.next().await.map(|batch| self.decode(batch))
    }

    pub(super) fn waiting(&mut self) -> Option<Delivery> {
        self.receiver.batches.waiting().map(|batch| self.decode(batch))
    }

    fn decode(&mut self, batch: MessageBatch) -> Delivery {
        let mut received = Received::default();
        batch.messages.split().for_each(|bytes| self.follower.read(bytes, None, &mut received));
        self.follower.conclude(received)
    }

    /// Tells the producer of a durable checkpoint, unless that is of an earlier stream and so means nothing to it.
    pub(super) fn acknowledge(&self, head: &Head) {
        if self.follower.has_reached(head) {
            _ = self.receiver.durable.send(Ok(Some(head.clone())));
        }
    }

    pub(super) async fn forward_requests(
        &mut self,
        interval: Duration,
        read: impl AsyncFnOnce() -> Result<ProducerState>,
    ) -> Result<()> {
        if self.requests_read.elapsed() >= interval {
            self.requests_read = Instant::now();
            read().await?.into_iter().for_each(|request| _ = self.receiver.requests.send(request));
        }
        Ok(())
    }
}
