//! Delivers the messages after the checkpoint, decoded, in order and without a hole.

mod follower;
mod kafka;
mod log_end;

use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};
use txtrail_runtime::Result;
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::link::{Inlet, Outlet, Parcel, QueueReceiver, Recovered, Sibling, link};

use crate::applier::Applier;
use crate::session::Ending;
use crate::store::Checkpoint;
use follower::Follower;
pub use follower::Received;
pub use log_end::watch_log_end;

const REQUEST_INTERVAL: Duration = Duration::from_secs(1);

pub enum Input {
    Kafka(Cluster),
    /// A producer in this process, which calls for a link each time it starts.
    Direct(mpsc::Receiver<oneshot::Sender<Outlet>>),
}

pub enum Delivery {
    Messages(Received),
    End(Result<Ending>),
}

pub enum Feed {
    Kafka { deliveries: QueueReceiver<Delivery>, durable: watch::Sender<Option<i64>>, closed: oneshot::Receiver<()> },
    Direct { inlet: Inlet, follower: Box<Follower>, polled: Instant },
}

impl Input {
    /// Reads the checkpoint and starts after it. None if the producer in this process has ended.
    pub(crate) async fn open(
        &mut self,
        applier: &mut Applier,
        until_caught_up: bool,
        sibling: Option<watch::Receiver<Sibling>>,
    ) -> Result<Option<Feed>> {
        let follower = |applier: &Applier| {
            Follower::new(applier.checkpoint.0.head.clone(), &applier.config.name, applier.reload_advice("--all"))
        };
        match self {
            Self::Kafka(cluster) => {
                applier.read_position().await?;
                let stops_at_end = until_caught_up && sibling.is_none();
                kafka::start(cluster.clone(), follower(applier), applier.checkpoint.0.offset, stops_at_end, sibling)
                    .await
                    .map(Some)
            }
            Self::Direct(calls) => {
                let Some(call) = calls.recv().await else { return Ok(None) };
                applier.read_position().await?;
                let state = applier.store.read_state(&mut *applier.target, false).await?;
                // The source may forget only what is durable, and the state is that of this checkpoint only if it still stands.
                applier.make_durable().await?;
                let head = Some(applier.checkpoint.0.head.clone()).filter(|head| head.sequence > 0);
                let (outlet, inlet) = link(Recovered { head, state, lost: None });
                _ = call.send(outlet);
                Ok(Some(Feed::Direct { inlet, follower: Box::new(follower(applier)), polled: Instant::now() }))
            }
        }
    }
}

impl Feed {
    /// May be cancelled.
    pub async fn next(&mut self) -> Delivery {
        let delivery = match self {
            Self::Kafka { deliveries, .. } => deliveries.next().await,
            Self::Direct { inlet, follower, .. } => inlet.parcels.next().await.map(|parcel| unpack(follower, parcel)),
        };
        delivery.unwrap_or(Delivery::End(Ok(Ending::Rewind)))
    }

    pub fn waiting(&mut self) -> Option<Delivery> {
        match self {
            Self::Kafka { deliveries, .. } => deliveries.waiting(),
            Self::Direct { inlet, follower, .. } => inlet.parcels.waiting().map(|parcel| unpack(follower, parcel)),
        }
    }

    /// Whether a transaction's rest may never come. A producer in this process would end the feed instead.
    pub fn may_stall(&self) -> bool {
        matches!(self, Self::Kafka { .. })
    }

    pub fn acknowledge(&mut self, checkpoint: &Checkpoint) {
        match self {
            Self::Kafka { durable, .. } => _ = durable.send(checkpoint.offset),
            Self::Direct { inlet, follower, .. } if follower.is_in_stream_of(&checkpoint.head) => {
                _ = inlet.durable.send(Ok(Some(checkpoint.head.clone())))
            }
            Self::Direct { .. } => {}
        }
    }

    /// Without Kafka, requests wait in the target.
    pub async fn forward_requests(&mut self, applier: &mut Applier) -> Result<()> {
        if let Self::Direct { inlet, polled, .. } = self
            && polled.elapsed() >= REQUEST_INTERVAL
        {
            *polled = Instant::now();
            applier
                .store
                .read_state(&mut *applier.target, true)
                .await?
                .into_iter()
                .for_each(|request| _ = inlet.requests.send(request));
        }
        Ok(())
    }

    /// Gives the last acknowledgement a moment to reach Kafka.
    pub async fn close(self) {
        if let Self::Kafka { deliveries, durable, closed } = self {
            drop((deliveries, durable));
            _ = tokio::time::timeout(Duration::from_secs(1), closed).await;
        }
    }
}

fn unpack(follower: &mut Follower, parcel: Parcel) -> Delivery {
    let mut received = Received::default();
    parcel.messages.split().for_each(|bytes| follower.read(bytes, None, &mut received));
    follower.stop().map_or(Delivery::Messages(received), |error| Delivery::End(Err(error)))
}
