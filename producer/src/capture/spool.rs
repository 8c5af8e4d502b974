//! Keeps a chunk's rows until it is that chunk's turn in the log.
//!
//! Several chunks are read at once, and one at a time is published, each table's in key order. A chunk that outgrows its
//! spool waits for its turn while its snapshot is open, and then goes straight to the log. It holds a lock in the source
//! meanwhile, so it gives up soon.

use std::rc::Rc;
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, oneshot};
use tokio::time::{Instant, sleep, timeout};
use txtrail_log::state::Load;
use txtrail_runtime::link::Messages;
use txtrail_runtime::snapshot::EachRow;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Definition, Value, cells};

use super::Capture;
use super::chunk::{ChunkEnd, ChunkSize, Chunking, Range};

/// How long a chunk whose snapshot is open waits for its turn.
const TURN_PATIENCE: Duration = Duration::from_millis(500);
/// How long a chunk waits for room in the log. The stream waits too.
const ROOM_PATIENCE: Duration = Duration::from_secs(2);
const ROOM_INTERVAL: Duration = Duration::from_millis(2);
/// Of a longer row, only the key is remembered.
const MAX_COPIED_BYTES: usize = 4096;

/// Whoever holds the lock may publish a chunk.
pub(crate) type Turns<'a> = Mutex<&'a mut Capture>;

/// Where a reader puts rows, each as `Value::put` writes it.
pub(crate) enum Rows<'a, 'b> {
    Load(&'a mut Spool<'b>),
    Verify(&'a mut EachRow<'b>),
}

impl Rows<'_, '_> {
    pub(crate) async fn put(&mut self, row: &[u8]) -> Result<()> {
        match self {
            Self::Load(spool) => spool.put(row).await,
            Self::Verify(each) => each(row),
        }
    }

    /// Tells whether the read may still be given up, and tried again later.
    pub(crate) fn may_retry(&self) -> bool {
        matches!(self, Self::Load(spool) if spool.size.rows == 0)
    }

    /// Tells whether nothing else will be read under the snapshot, so that the reader may end it in the same round trip.
    pub(crate) fn end_snapshot(&self) -> bool {
        matches!(self, Self::Load(_))
    }
}

/// One that is dropped has published nothing, unless its rows had begun to go straight to the log.
pub(crate) struct Spool<'a> {
    table: Rc<Definition>,
    range: Range,
    turns: &'a Turns<'a>,
    /// Closes once the chunk before this one is published, or given up.
    previous: Option<oneshot::Receiver<()>>,
    turn: Option<MutexGuard<'a, &'a mut Capture>>,
    rows: Messages,
    max_bytes: usize,
    /// The log has the chunk's beginning.
    has_begun: bool,
    is_given_up: bool,
    size: ChunkSize,
    largest_row_bytes: usize,
    last_row: Vec<u8>,
}

impl<'a> Spool<'a> {
    pub(crate) fn new(
        table: Rc<Definition>,
        range: Range,
        turns: &'a Turns<'a>,
        previous: Option<oneshot::Receiver<()>>,
        max_bytes: usize,
    ) -> Self {
        let (turn, rows, has_begun, is_given_up, size, largest_row_bytes, last_row) = Default::default();
        Self {
            table,
            range,
            turns,
            previous,
            turn,
            rows,
            max_bytes,
            has_begun,
            is_given_up,
            size,
            largest_row_bytes,
            last_row,
        }
    }

    pub(crate) fn size(&self) -> ChunkSize {
        self.size
    }

    pub(crate) fn largest_row_bytes(&self) -> usize {
        self.largest_row_bytes
    }

    /// Tells whether the error that ended the read came from here, for lack of a turn.
    pub(crate) fn is_given_up(&self) -> bool {
        self.is_given_up
    }

    /// Takes the turn while the snapshot is open. Returns false if that takes too long.
    pub(crate) async fn take_turn_soon(&mut self) -> bool {
        timeout(TURN_PATIENCE, self.take_turn()).await.unwrap_or(false)
    }

    /// Returns false if the chunk does not follow the last one that is published, or the log stays full.
    async fn take_turn(&mut self) -> bool {
        if self.turn.is_some() {
            return true;
        }
        if let Some(previous) = self.previous.take() {
            _ = previous.await;
        }
        let ends = Instant::now() + ROOM_PATIENCE;
        let capture = self.turns.lock().await;
        while !capture.has_room() && Instant::now() < ends {
            sleep(ROOM_INTERVAL).await;
        }
        self.turn = Some(capture).filter(|it| it.has_room() && it.is_next(&self.table, &self.range));
        self.turn.is_some()
    }

    async fn put(&mut self, row: &[u8]) -> Result<()> {
        self.size = ChunkSize { rows: self.size.rows + 1, bytes: self.size.bytes + row.len() as u64 };
        self.largest_row_bytes = self.largest_row_bytes.max(row.len());
        if self.turn.is_none() && self.spooled_bytes() + row.len() <= self.max_bytes {
            self.rows.buffer.extend_from_slice(row);
            self.rows.close_one();
            return Ok(());
        }
        if !self.has_begun {
            Box::pin(self.overflow()).await?;
        }
        remember(&self.table, row, &mut self.last_row);
        if let Some(capture) = &mut self.turn
            && capture.put_loaded(&self.table, row)?
        {
            capture.outwait_log().await?;
        }
        Ok(())
    }

    fn spooled_bytes(&self) -> usize {
        self.rows.buffer.len() + size_of_val(&self.rows.ends[..])
    }

    async fn overflow(&mut self) -> Result<()> {
        self.is_given_up = !self.take_turn_soon().await;
        if self.is_given_up { Err(Error::transient("the chunk has no turn in the log")) } else { self.begin().await }
    }

    /// Publishes the chunk's beginning, with the rows so far.
    async fn begin(&mut self) -> Result<()> {
        let Some(capture) = &mut self.turn else { return Ok(()) };
        self.has_begun = true;
        capture.begin_chunk(&self.table);
        let (Messages { buffer, ends }, mut row) = (std::mem::take(&mut self.rows), 0..0);
        for end in ends {
            row = row.end..end;
            if capture.put_loaded(&self.table, &buffer[row.clone()])? {
                capture.outwait_log().await?;
            }
        }
        remember(&self.table, &buffer[row], &mut self.last_row);
        Ok(())
    }

    /// Publishes a chunk that is read to its end, and returns its load. Returns None, and publishes nothing, if the chunk
    /// gets no turn.
    pub(crate) async fn publish(mut self, chunking: Chunking, estimated_rows: u64) -> Result<Option<Published>> {
        if self.take_turn().await && !self.has_begun {
            self.begin().await?;
        }
        let Some(capture) = &mut self.turn else { return Ok(None) };
        let end = ChunkEnd { range: &self.range, chunking, size: self.size, last_row: &self.last_row, estimated_rows };
        let load = capture.end_chunk(&self.table, end);
        Ok(Some(Published { load, takes_more: capture.takes_chunk() }))
    }
}

/// How things stand after a chunk.
pub(crate) struct Published {
    pub load: Load,
    /// `load_rate` and the log allow another.
    pub takes_more: bool,
}

/// Copies a row for the sake of its key.
pub(super) fn remember(table: &Definition, row: &[u8], copy: &mut Vec<u8>) {
    copy.clear();
    if row.len() <= MAX_COPIED_BYTES {
        return copy.extend_from_slice(row);
    }
    let key = table.key_places();
    for (place, (_, encoded)) in cells(row).enumerate() {
        if key.contains(&place) { copy.extend_from_slice(encoded) } else { Value::Null.put(copy) }
    }
}
