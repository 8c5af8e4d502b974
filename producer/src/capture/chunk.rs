//! Publishes the chunks of loads. A chunk's rows and its load's progress share a transaction, so a crash repeats no more
//! than the chunks of one transaction, and those that were being read.

use std::borrow::Cow;
use std::time::Duration;

use tokio::time::Instant;
use txtrail_log::annotations::BinlogPosition;
use txtrail_log::state::{Key, Load};
use txtrail_runtime::config::Rate;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{ChangeKind, Definition, Mark, Operation, Step, cells};

use super::Capture;
use super::feed::{Feed, TABLES_A_TRANSACTION, key_of};
use super::spool::remember;
use super::tables::Passage;

const LOAD_PATIENCE: Duration = Duration::from_secs(30);
/// Small chunks share a transaction until it has this much. That is less than a message holds, so no sink gets a part of a
/// transaction that waits for another chunk.
const SHARED_BYTES: u64 = 128 << 10;

/// The rows that a reader is asked for. A table that has no key to go by is read whole.
#[derive(Clone)]
pub(crate) enum Range {
    /// The next `rows` rows in key order.
    After {
        key: Option<Key>,
        rows: u64,
    },
    /// The last of those rows, if there are that many.
    LastAfter {
        key: Option<Key>,
        rows: u64,
    },
    Keys(Vec<Key>),
    /// The rows whose key begins with one of these integers, in any order.
    Span(std::ops::RangeInclusive<i64>),
}

/// How a reader goes through a table.
#[derive(PartialEq)]
pub(crate) enum Chunking {
    /// By its key's values, as canonical text.
    TextKey,
    /// By its key's values as the log encodes them, in hex, where their text would not tell their type.
    EncodedKey,
    /// In one piece, under the snapshot that this names. The stream is later asked which changes that sees.
    Whole(String),
}

impl Chunking {
    /// Returns what a reader goes on from after a row, if there is a row and a way to go on.
    fn key_of(&self, table: &Definition, row: &[u8]) -> Option<Key> {
        let encoded = |place| Some(hex::encode(cells(row).nth(place)?.1));
        match self {
            _ if row.is_empty() => None,
            Self::Whole(_) => None,
            Self::TextKey => Some(key_of(table, row)),
            Self::EncodedKey => Some(table.key_places().into_iter().filter_map(encoded).collect()),
        }
    }
}

#[derive(Clone, Copy, Default)]
pub(crate) struct ChunkSize {
    pub rows: u64,
    pub bytes: u64,
}

/// A chunk that has been read to its end.
pub(crate) struct ChunkEnd<'a> {
    pub range: &'a Range,
    pub chunking: Chunking,
    pub size: ChunkSize,
    /// Only its key's values count.
    pub last_row: &'a [u8],
    pub estimated_rows: u64,
}

/// What the chunks between two of the source's transactions have in common.
pub(super) struct Chunks {
    rate: Option<Rate>,
    /// When `load_rate` allows the next row.
    due: Instant,
    /// How far the stream is, for the first row of each transaction.
    position: Option<BinlogPosition>,
    /// How many chunks the open transaction has, and their bytes.
    count: usize,
    bytes: u64,
    /// Of a table with a filter, the open chunk's last row that was published. Only its key's values count.
    last_published: Vec<u8>,
}

impl Chunks {
    pub(super) fn new(rate: Option<Rate>) -> Self {
        Self { rate, due: Instant::now(), position: None, count: 0, bytes: 0, last_published: Vec::new() }
    }
}

impl Capture {
    /// Tells whether `load_rate` allows a chunk, and the log has room for one: reading it holds a lock in the source.
    pub(crate) fn takes_chunk(&self) -> bool {
        self.chunks.due <= Instant::now() && self.has_room()
    }

    pub(crate) fn has_room(&self) -> bool {
        self.feed.output.has_room()
    }

    /// Prepares for chunks, once their permits are given. `commit_chunks` must follow before the stream goes on.
    pub(crate) fn expect_chunks(&mut self) {
        self.chunks.due = self.chunks.due.max(Instant::now());
        self.chunks.position = self.feed.output.take_binlog_position();
    }

    /// Tells whether a range is the one that a table's load needs next.
    pub(crate) fn is_next(&self, table: &Definition, range: &Range) -> bool {
        self.loads().get(&table.id).is_some_and(|load| match range {
            Range::After { key, .. } => !load.read && load.after == *key,
            Range::LastAfter { .. } | Range::Span(_) => false,
            Range::Keys(keys) => load.reread == *keys,
        })
    }

    pub(crate) fn begin_chunk(&mut self, table: &Definition) {
        self.chunks.last_published.clear();
        let output = &mut self.feed.output;
        if !output.in_transaction() {
            output.begin_own();
            self.chunks.position.clone().into_iter().for_each(|position| output.set_binlog_position(position));
        }
        if self.feed.tables.loads.all().get(&table.id).is_some_and(|load| !load.started) {
            output.put(Operation::Mark(Mark { table: table.id, step: Step::LoadStart }));
        }
    }

    /// Publishes a row of the open chunk. Returns true if `outwait_log` is to follow before the next.
    pub(crate) fn put_loaded(&mut self, table: &Definition, row: &[u8]) -> Result<bool> {
        let Feed { tables, output, .. } = &mut self.feed;
        let passage = tables.put_rows(table, ChangeKind::Load, false, [&[], row].map(Cow::Borrowed), output)?;
        if let Some(shaped) = tables.shapes.find(table.id).filter(|_| passage != Passage::Withheld) {
            self.chunks.bytes += shaped.most_growth_bytes();
            if shaped.is_filtered() {
                remember(table, row, &mut self.chunks.last_published);
            }
        }
        if let Some(rate) = self.chunks.rate {
            self.chunks.due += Duration::from_secs_f64(row.len() as f64 / rate.bytes_per_second);
        }
        Ok(self.chunks.rate.is_some() || self.feed.output.has_messages())
    }

    /// Hands on the messages that are cut, and waits if the rows are far ahead of `load_rate`.
    pub(crate) async fn outwait_log(&mut self) -> Result<()> {
        // Most waiting is done between chunks, while the stream flows.
        if self.chunks.due > Instant::now() + Duration::from_secs(2) {
            tokio::time::sleep_until(self.chunks.due).await;
        }
        let stalled = |_| Error::transient("the log takes no rows, so the load lets go of its table");
        while self.feed.output.has_messages() {
            tokio::time::timeout(LOAD_PATIENCE, self.feed.send_batch()).await.map_err(stalled)??;
            // A target may well take longer over a large row.
            _ = tokio::time::timeout(LOAD_PATIENCE, self.feed.output.wait_for_room()).await;
        }
        Ok(())
    }

    /// Ends the open chunk, and moves its load past it. Returns that load.
    pub(crate) fn end_chunk(&mut self, table: &Definition, end: ChunkEnd) -> Load {
        let ChunkEnd { range, chunking, size, last_row, estimated_rows } = end;
        let mut load = self.loads().get(&table.id).cloned().unwrap_or_default();
        load.reread.clear();
        if let Range::After { rows: asked, .. } = range {
            if let Some(key) = chunking.key_of(table, &self.chunks.last_published) {
                self.feed.tables.loads.set_published(table.id, Some(key));
            }
            load.after = chunking.key_of(table, last_row).filter(|_| size.rows > 0);
            load.snapshot = if let Chunking::Whole(snapshot) = chunking { Some(snapshot) } else { None };
            load.read = load.snapshot.is_some() || size.rows < *asked;
            load.estimated_rows = estimated_rows;
            load.count_chunk(size.rows);
        }
        self.feed.tables.loads.set(table.id, Some(load.clone()));
        (self.chunks.count, self.chunks.bytes) = (self.chunks.count + 1, self.chunks.bytes + size.bytes);
        if self.chunks.count >= TABLES_A_TRANSACTION || self.chunks.bytes + 8 * size.rows >= SHARED_BYTES {
            self.commit_chunks();
        }
        load
    }

    /// Ends the transaction that has the last chunks, if it is still open.
    pub(crate) fn commit_chunks(&mut self) {
        if std::mem::take(&mut self.chunks.count) > 0 {
            self.chunks.bytes = 0;
            self.feed.commit();
        }
    }

    /// Takes a load to its end with no rows, for a table that no sink takes.
    pub(crate) fn skip_rows(&mut self, table: &Definition, range: &Range) {
        self.begin_chunk(table);
        let size = ChunkSize::default();
        self.end_chunk(table, ChunkEnd { range, chunking: Chunking::TextKey, size, last_row: &[], estimated_rows: 0 });
    }
}
