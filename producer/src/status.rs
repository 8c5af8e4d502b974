//! What the producer's state and the source tell `status` and the metrics.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use txtrail_log::LeftOut;
use txtrail_log::state::{LOAD_KEY, Load, TABLE_KEY, entries};
use txtrail_runtime::config::Config;
use txtrail_runtime::db::Activity;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::metrics::METRICS;
use txtrail_runtime::source_name::TwoSources;
use txtrail_runtime::{Error, ReloadRequest, Result, Shutdown};
use txtrail_schemas::{Definition, TableId, TableName};

use crate::capture::STARTING_KEY;
use crate::source::factory::connector;
use crate::source::{SourceStatus, Start, WATCH_INTERVAL, explain};

#[derive(Default)]
pub struct Plans {
    /// The captured tables, each with its load if one is open.
    pub tables: BTreeMap<TableId, (TableName, Option<LoadProgress>)>,
    /// The requests that the producer has yet to serve.
    pub requests: Vec<ReloadRequest>,
    /// Why the stream could not go on.
    pub stop: Option<Error>,
}

#[derive(Clone, Copy, Serialize)]
pub struct LoadProgress {
    /// The rows that have been read from the source so far.
    pub rows: u64,
    /// Is None where the source has no usable estimate.
    pub estimated_rows: Option<u64>,
}

impl Plans {
    pub fn read(state: &ProducerState) -> Result<Self> {
        let loads = entries::<Load>(state, LOAD_KEY)?;
        let progress = |load: &Load| LoadProgress {
            rows: load.rows,
            estimated_rows: load.read.then_some(load.rows).or(Some(load.estimated_rows).filter(|&it| it > load.rows)),
        };
        let tables = entries::<Definition>(state, TABLE_KEY)?.into_iter();
        let requests = state.iter().filter(|(key, _)| key.starts_with(ReloadRequest::KEY_PREFIX));
        Ok(Self {
            tables: tables.map(|(id, table)| (id, (table.table_name(), loads.get(&id).map(progress)))).collect(),
            requests: requests.filter_map(|(_, request)| serde_json::from_str(request).ok()).collect(),
            stop: crate::stop::stored(state)?,
        })
    }
}

/// Tells whether a new stream has yet to define some of the tables that it began with.
pub fn is_starting(state: &ProducerState) -> bool {
    state.contains_key(STARTING_KEY)
}

/// Reads where the source is. The backlog is known only `after` a bookmark, which comes with the producer's state.
pub async fn source_status(config: &Arc<Config>, after: Option<(&str, &ProducerState)>) -> Result<SourceStatus> {
    let start = after.map_or(Start::First, |(bookmark, state)| Start::After { bookmark, state });
    let mut status = connector(config)?.status(start).await?;
    status.lost = status.lost.map(|error| explain(TwoSources::find(config, start.state()).as_ref(), error));
    status.warnings.extend(LeftOut::all(start.state()).map(|table| table.warning()));
    Ok(status)
}

/// Asks the source whether the producer is connected, and what holds it up. `busy_table` is one that it has reported.
pub async fn producer_activity(config: &Arc<Config>, busy_table: Option<&str>) -> Result<Activity> {
    connector(config)?.activity(busy_table).await
}

/// Measures what the source holds on a thread of its own, since that matters most while the producer is held up.
pub(crate) fn watch_backlog(config: Arc<Config>, shutdown: Shutdown) -> Result<()> {
    let watch = async move || {
        while let Err(error) = async { connector(&config)?.watch_backlog().await }.await {
            tracing::debug!("cannot measure the source's backlog: {}", error.summary());
            [&METRICS.wal_held, &METRICS.staged_operations].iter().for_each(|gauge| gauge.reset());
            tokio::time::sleep(WATCH_INTERVAL).await;
        }
    };
    txtrail_runtime::tasks::spawn(async move || Ok(shutdown.unless_requested(watch()).await), drop)
}
