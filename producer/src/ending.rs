//! Ends a pipeline's producers for good, once a cutover has moved the application away from their source.
//!
//! With Kafka a producer may see no target, so the mark is a request in the state topic, which is never taken out.

use txtrail_log::kafka::state_topic;
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, Result};

const KEY: &str = "request/cutover/1";
pub(crate) const CODE: &str = "ended by a cutover";

/// Makes each producer that runs exit, and each later start fail.
pub async fn end_producers(cluster: &Cluster) -> Result<()> {
    state_topic::submit(cluster, KEY.into(), "true".into()).await
}

/// Fails if the mark is among these entries.
pub(crate) fn refuse(state: &ProducerState) -> Result<()> {
    if !state.contains_key(KEY) {
        return Ok(());
    }
    Err(Error::stop("a cutover has ended this pipeline")
        .help("run the way back's configuration instead; to copy the source anew, use another pipeline name")
        .with_code(CODE))
}
