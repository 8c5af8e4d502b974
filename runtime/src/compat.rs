//! Keeps what version 0.1 exported reachable under its old path. New code does not use these names.

use crate::config::SinkConfig;
use crate::db::{SourceUrl, TargetUrl};
pub use crate::db::{mysql, postgres, sqlite};
use crate::{Error, OnStop, Outage, Result, Shutdown};

pub(crate) mod config {
    use crate::config::{OutputKind, choice};
    pub use crate::db::SourceUrl as Url;

    // Programs match its variants exhaustively, so it keeps those that it had.
    choice!(Output { Replica = "replica", Ct = "ct", Acd = "acd" });

    impl From<Output> for OutputKind {
        fn from(output: Output) -> Self {
            match output {
                Output::Replica => Self::Replica,
                Output::Ct => Self::Ct,
                Output::Acd => Self::Acd,
            }
        }
    }
}

pub(crate) mod kafka {
    pub use crate::tasks::{block_on, drop_in_background as close_apart, on_thread};
}

pub mod witness {
    pub use crate::snapshot::{EachRow, Since, SnapshotReader as Witness};
}

/// The two ends are structs here, since a field cannot have a second name.
pub(crate) mod link {
    use std::sync::Arc;
    use std::sync::atomic::AtomicBool;

    use tokio::sync::{mpsc, watch};
    use txtrail_schemas::Head;

    use crate::Result;
    pub use crate::link::{LocalProducer as Sibling, MessageBatch as Parcel, ProducerState as State};
    use crate::link::{LogReceiver, LogWriter, QueueReceiver, QueueSender, Recovered};

    pub struct Outlet {
        pub recovered: Recovered,
        pub parcels: QueueSender<Parcel>,
        pub durable: watch::Receiver<Result<Option<Head>>>,
        pub requests: mpsc::UnboundedReceiver<(String, String)>,
        pub crowded: Arc<AtomicBool>,
    }

    pub struct Inlet {
        pub parcels: QueueReceiver<Parcel>,
        pub durable: watch::Sender<Result<Option<Head>>>,
        pub requests: mpsc::UnboundedSender<(String, String)>,
    }

    pub fn link(recovered: Recovered) -> (Outlet, Inlet) {
        let (writer, LogReceiver { batches, durable, requests }) = crate::link::open(recovered);
        (writer.into(), Inlet { parcels: batches, durable, requests })
    }

    impl From<LogWriter> for Outlet {
        fn from(LogWriter { recovered, batches, durable, requests, backpressure }: LogWriter) -> Self {
            Self { recovered, parcels: batches, durable, requests, crowded: backpressure }
        }
    }

    impl From<Outlet> for LogWriter {
        fn from(Outlet { recovered, parcels, durable, requests, crowded }: Outlet) -> Self {
            Self { recovered, batches: parcels, durable, requests, backpressure: crowded }
        }
    }
}

impl SinkConfig {
    #[doc(hidden)]
    pub fn url(&self) -> Result<SourceUrl> {
        self.target_url().map(TargetUrl::into_source)
    }
}

impl OnStop {
    /// In 0.1, a program chose to retry by calling `metrics::serve`.
    #[doc(hidden)]
    pub fn implied() -> Self {
        if crate::metrics::is_served() { Self::Retry } else { Self::Exit }
    }
}

impl Outage {
    #[doc(hidden)]
    pub async fn outlast(&mut self, error: Error, shutdown: &Shutdown) -> Result<()> {
        self.wait_or_stop(error, OnStop::implied(), shutdown).await
    }
}
