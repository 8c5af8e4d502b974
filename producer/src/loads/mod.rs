//! Decides which chunks are read next, between the stream's transactions, and when a load ends.
//!
//! A chunk may show rows as they are later in the stream. Every later change is replayed over it,
//! so once the stream has passed a marker written after the last chunk, the rows equal the source's.

mod progress;
mod round;
mod workers;

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use progress::TableLoads;
use round::{Job, Outcome};
use tokio::time::Instant;
use txtrail_runtime::Result;
use txtrail_runtime::config::Config;
use txtrail_schemas::TableId;
use workers::Workers;

use crate::capture::Capture;
use crate::source::{Connector, Source};

/// How long a table that cannot be read yet is left alone, at least.
const RETRY: Duration = Duration::from_millis(100);
/// How many tables get a permit for one round.
const TABLES_A_ROUND: usize = 200;

pub(crate) struct Loader {
    workers: Workers,
    tables: TableLoads,
    backpressure: Arc<AtomicBool>,
    /// The tables that could not be read, and when to try them again.
    deferred: HashMap<TableId, Instant>,
    /// A reader has found the catalog ahead of the stream.
    outdated: bool,
}

impl Loader {
    pub(crate) fn new(connector: Box<dyn Connector>, config: &Config, backpressure: Arc<AtomicBool>) -> Self {
        Self {
            workers: Workers::new(connector, config.load_workers()),
            tables: TableLoads::new(config.source.load_rate),
            backpressure,
            deferred: HashMap::new(),
            outdated: false,
        }
    }

    /// Tells whether a table has been found outdated since the last call.
    pub(crate) fn take_outdated(&mut self) -> bool {
        std::mem::take(&mut self.outdated)
    }

    /// Reads a round of chunks, and writes the marker for the loads that are then read. Returns false if neither can be
    /// done now.
    pub(crate) async fn step(&mut self, source: &mut dyn Source, capture: &mut Capture) -> Result<bool> {
        let now = Instant::now();
        self.deferred.retain(|_, due| *due > now);
        self.tables.retain(|table| capture.loads().get(&table).is_some_and(|load| load.started && !load.read));
        if capture.loads().is_empty() {
            self.workers.close();
            return Ok(false);
        }
        let may_read = capture.takes_chunk() && !self.backpressure.load(Ordering::Relaxed);
        let has_read = may_read && self.read(source, capture).await?;
        let read = capture.loads().iter().filter(|(_, load)| load.read && load.reread.is_empty() && load.end.is_none());
        let read: Vec<_> = read.map(|(&table, _)| table).collect();
        if !read.is_empty() {
            let marker = source.mark().await?;
            read.iter().for_each(|&table| capture.end_load_at(table, marker.0));
        }
        Ok(has_read || !read.is_empty())
    }

    /// Returns false if no table has a chunk to read now.
    async fn read(&mut self, source: &mut dyn Source, capture: &mut Capture) -> Result<bool> {
        let (mut jobs, mut skipped) = (VecDeque::new(), Vec::new());
        let due = self.due_tables(capture);
        if due.is_empty() {
            return Ok(false);
        }
        source.prepare_permits(&due).await?;
        for id in due {
            let permitted = match capture.next_range(id, self.tables.chunk_rows(id)) {
                Some((table, range)) if !capture.has_sink(&table) => {
                    skipped.push((table, range));
                    continue;
                }
                Some((table, range)) => source.permit(id, &range, capture.feed())?.map(|it| Job::new(table, range, it)),
                None => None,
            };
            match permitted {
                Some(job) => jobs.push_back(job),
                None => _ = self.deferred.insert(id, Instant::now() + RETRY),
            }
            if jobs.len() == TABLES_A_ROUND {
                break;
            }
        }
        let has_work = !jobs.is_empty() || !skipped.is_empty();
        capture.expect_chunks();
        skipped.iter().for_each(|(table, range)| capture.skip_rows(table, range));
        if !jobs.is_empty() {
            let Outcome { deferred, outdated } =
                round::run(jobs, &mut self.workers, &mut self.tables, capture, &self.backpressure).await?;
            self.deferred.extend(deferred);
            self.outdated |= outdated;
        }
        capture.commit_chunks();
        Ok(has_work)
    }

    /// Lists the tables that have a chunk to read, with those first whose loads have begun.
    fn due_tables(&self, capture: &Capture) -> Vec<TableId> {
        let unread = capture.loads().iter().filter(|(_, load)| !load.read || !load.reread.is_empty());
        let waiting = capture.waiting_loads();
        let mut due: Vec<_> =
            unread.filter(|(it, _)| !self.deferred.contains_key(it) && !waiting.contains(it)).collect();
        due.sort_by_key(|(_, load)| !load.started);
        due.into_iter().map(|(&table, _)| table).collect()
    }
}
