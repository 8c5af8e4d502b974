//! Turns transactions into messages, and hands those to the log.

use std::borrow::Cow;
use std::fmt::{Display, Write};

use serde::Serialize;
use txtrail_log::annotations::{BINLOG_POSITION_KEY, BinlogPosition};
use txtrail_runtime::link::{MessageBatch, QueueSender};
use txtrail_runtime::metrics::{Published, Stage, Tally};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{
    ChangeKind, Definition, Head, MAX_ROW_BYTES, Note, Operation, Row, TableId, change_pieces, put_change,
    put_timestamp,
};

use super::writer::{MAX_PART_BYTES, Taken, Transaction, Writer};

const BATCH_BYTES: usize = 1 << 20;

pub(crate) struct Output {
    writer: Writer,
    batches: QueueSender<MessageBatch>,
    /// Where the source would go on. It is ahead of the head's while the source has nothing to publish.
    bookmark: String,
    /// Waits for the next row, so that a transaction with none stays blank.
    binlog_position: Option<BinlogPosition>,
    tally: Tally,
    published: Published,
}

impl Output {
    pub(super) fn new(head: Head, batches: QueueSender<MessageBatch>) -> Self {
        let (bookmark, published) = (head.bookmark.clone(), Published { as_of_micros: head.clock_micros, own: true });
        Self { writer: Writer::new(head), batches, bookmark, binlog_position: None, tally: Tally::default(), published }
    }

    pub(crate) fn head(&self) -> &Head {
        self.writer.head()
    }

    pub(crate) fn in_transaction(&self) -> bool {
        self.writer.is_open()
    }

    /// Describes the source's open transaction, for an error.
    pub(crate) fn describe_transaction(&self) -> Option<String> {
        let Transaction { id, position, committed_micros } =
            self.writer.transaction().filter(|it| !it.id.is_empty())?;
        let (mut time, place) = (Vec::new(), if id == position { String::new() } else { format!(" at {position}") });
        put_timestamp(&mut time, *committed_micros);
        let time = String::from_utf8_lossy(&time);
        Some(format!("transaction {id}{place}, committed {time} UTC; everything before it is published"))
    }

    pub(super) fn is_blank(&self) -> bool {
        self.writer.is_blank()
    }

    pub(super) fn begin(&mut self, transaction: Transaction) {
        self.published.own = transaction.id.is_empty();
        self.is_caught_up_to(transaction.committed_micros);
        self.writer.begin(transaction);
    }

    /// Begins a transaction of txtrail's own, between two of the source's. Its time tells sinks how far behind they are.
    pub(crate) fn begin_own(&mut self) {
        self.begin(Transaction { committed_micros: self.published.as_of_micros, ..Transaction::default() });
    }

    /// Notes that all that the source committed up to this time is published.
    pub(crate) fn is_caught_up_to(&mut self, micros: i64) {
        self.published.as_of_micros = self.published.as_of_micros.max(micros);
    }

    /// Returns the time in the source that is reached, and whether it is known only roughly.
    pub(crate) fn as_of(&self) -> Published {
        Published { ..self.published }
    }

    pub(super) fn advance(&mut self, bookmark: &impl Display) {
        self.bookmark.clear();
        _ = write!(self.bookmark, "{bookmark}");
    }

    /// Tells whether the source has moved on without the log knowing.
    pub(crate) fn has_idle_progress(&self) -> bool {
        self.bookmark != self.head().bookmark
    }

    pub(super) fn commit(&mut self) {
        self.tally.transactions += u64::from(!self.published.own && !self.writer.is_blank());
        if self.writer.is_blank() { self.writer.abandon() } else { self.writer.commit(&self.bookmark) }
    }

    pub(super) fn roll_back_changes(&mut self) {
        self.writer.start_over().into_iter().for_each(|operation| self.writer.put(operation));
    }

    pub(super) fn abort(&mut self) {
        self.writer.start_over();
        self.writer.abandon();
    }

    pub(crate) fn heartbeat(&mut self) {
        self.begin_own();
        self.writer.commit(&self.bookmark);
    }

    pub(crate) fn put(&mut self, operation: Operation) {
        self.writer.put(operation);
    }

    pub(super) fn note<T: Serialize>(&mut self, key: String, value: Option<&T>) {
        let value = value.map(|value| serde_json::to_string(value).expect("plain data"));
        self.put(Operation::Note(Note { key, value }));
    }

    pub(crate) fn forget(&mut self, key: String) {
        self.put(Operation::Note(Note { key, value: None }));
    }

    pub(super) fn set_binlog_position(&mut self, position: BinlogPosition) {
        self.binlog_position = Some(position);
    }

    pub(super) fn take_binlog_position(&mut self) -> Option<BinlogPosition> {
        self.binlog_position.take()
    }

    /// Publishes an old and a new row as `Value::put` writes them, and spares the copy of a large one that it is given.
    /// Only `Tables::put_rows` may call it, which applies the filters and masks.
    pub(super) fn put_rows(
        &mut self,
        table: &Definition,
        kind: ChangeKind,
        in_load: bool,
        rows: [Cow<[u8]>; 2],
    ) -> Result<()> {
        if let Some(row) = rows.iter().find(|row| row.len() > MAX_ROW_BYTES) {
            let (name, key) = (table.table_name(), table.describe_key(&Row::from_encoded(row.to_vec())));
            return Err(Error::stop(format!("a row of {name} ({key}) is larger than the limit of 256 MiB"))
                .help("leave its large column out with exclude_columns"));
        }
        if let Some(position) = self.binlog_position.take() {
            self.note(BINLOG_POSITION_KEY.into(), Some(&position));
        }
        self.tally.add(table.id, kind);
        let (numbered, width) = (kind.is_numbered(), table.columns.len());
        if rows[0].len() + rows[1].len() > MAX_PART_BYTES {
            self.writer.put_large(numbered, change_pieces(table.id, kind, in_load, width, rows.map(Cow::into_owned)));
        } else {
            self.writer
                .put_encoded(numbered, |out| put_change(out, table.id, kind, in_load, width, [&rows[0], &rows[1]]));
        }
        Ok(())
    }

    pub(super) fn has_messages(&self) -> bool {
        self.writer.has_messages()
    }

    pub(super) fn has_full_batch(&self) -> bool {
        self.writer.has_waiting(BATCH_BYTES)
    }

    pub(super) fn has_room(&self) -> bool {
        !self.batches.is_half_full()
    }

    /// Waits until the log is done with a large row, so that the source is not read on beside it.
    pub(super) async fn wait_for_room(&self) {
        self.batches.wait_for_room().await;
    }

    /// Sends the first batch of the messages that wait.
    pub(super) async fn send_batch(&mut self, name_of: impl Fn(TableId) -> Option<String>) -> Result<()> {
        let Taken { mut batch, bytes } = self.writer.take();
        self.tally.bytes += batch.messages.buffer.len() as u64;
        batch.changes = self.tally.flush(&Stage::producer(), name_of);
        if self.batches.send(batch, bytes).await { Ok(()) } else { Err(Error::transient("the log takes no more")) }
    }

    pub(crate) fn is_cut_off(&self) -> bool {
        self.batches.is_closed()
    }
}
