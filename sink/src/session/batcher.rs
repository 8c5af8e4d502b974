//! Groups messages into transactions and transactions into batches, and hands those to the destination.
//!
//! A transaction of one message with nothing but changes of rows shares its batch with others. The producer's own
//! transactions, with definitions and loads, are gathered into runs. Any other has a batch to itself, since it may be
//! written before its end is read.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Instant;

use foldhash::HashSet;
use txtrail_log::Item;
use txtrail_log::feed::{Arrival, Received};
use txtrail_runtime::metrics::{Stage, Tally};
use txtrail_runtime::{Error, ErrorKind, Overflow, now_micros};
use txtrail_schemas::{ChangeKind, Head, Header, Note, Operation, TableId};

use super::items::{change_of, is_only_stored, is_plain, passing_event, row_bytes, stored_event};
use super::limit::{BatchLimit, BatchSize};
use crate::destination::{Batch, BatchPolicy, Checkpoint, Destination, Flow, LoadStep, TableEvent, TransactionEnd};
use crate::failed_work::{FailedWork, Progress};
use crate::plan::{Checks, Entry, SourceTransaction};

/// What a change takes in memory beside its rows, by the time that it is planned.
const ENTRY_BYTES: usize = 256;
/// The same for a loaded row, which has no history.
const LOADED_ROW_BYTES: usize = 128;
/// Such a chunk does not join a run with events, since other connections can fill only a shadow that is committed.
const LARGE_CHUNK_BYTES: usize = 1 << 20;
/// A run locks what each of its tables has in the target, and a target's room for locks is limited.
const MAX_RUN_TABLES: usize = 128;

pub(super) struct Batcher {
    batch: Batch,
    /// The steps of each of the batch's transactions, if it is a run. It then has no entries.
    run: Vec<Vec<LoadStep>>,
    run_tables: BTreeSet<TableId>,
    /// Roughly the memory that the batch takes.
    bytes: usize,
    max_bytes: usize,
    limit: BatchLimit,
    /// The batch's tables, while there is a limit.
    tables: HashSet<TableId>,
    open: Option<OpenTransaction>,
    /// The first change of a transaction that failed a check at its commit in an earlier session.
    suspect: Option<u64>,
    stage: Stage,
    /// The counts of what is read and not committed.
    tally: Tally,
    /// What a failure now would leave undone.
    in_hand: FailedWork,
    progress: Progress,
    /// Loaded rows were read since the session last cleared this.
    pub has_read_chunks: bool,
}

/// The source transaction that is being read.
struct OpenTransaction {
    transaction: Rc<SourceTransaction>,
    next_change: u64,
    notes: Vec<Note>,
    /// Consecutive truncates, which go together.
    truncates: Vec<Entry>,
    /// It has a batch to itself.
    alone: bool,
    /// What there is of it, while it is to join a run.
    gathered: Option<Gathered>,
}

#[derive(Default)]
struct Gathered {
    steps: Vec<LoadStep>,
    bytes: usize,
    /// The message of the last loaded row. Rows are cut where messages are, so that they can be shared out.
    sequence: u64,
    /// Such a row is written by itself, and at once.
    has_large_row: bool,
}

impl Gathered {
    fn add_row(&mut self, row: Entry, sequence: u64) {
        self.has_large_row |= row.is_large();
        let is_same_message = std::mem::replace(&mut self.sequence, sequence) == sequence;
        match self.steps.last_mut() {
            Some(LoadStep::Rows(rows)) if is_same_message && rows[0].change.table == row.change.table => rows.push(row),
            _ => self.steps.push(LoadStep::Rows(vec![row])),
        }
    }
}

impl Batcher {
    pub(super) fn new(policy: BatchPolicy, limit: BatchLimit, stage: Stage, suspect: Option<u64>) -> Self {
        let ((batch, run, run_tables, tables, tally, in_hand, progress), max_bytes) =
            (Default::default(), policy.max_bytes);
        Self {
            batch,
            run,
            run_tables,
            bytes: 0,
            max_bytes,
            limit,
            tables,
            open: None,
            suspect,
            stage,
            tally,
            in_hand,
            progress,
            has_read_chunks: false,
        }
    }

    pub(super) fn is_in_transaction(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn may_have_written_ahead(&self) -> bool {
        self.open.as_ref().is_some_and(|open| open.gathered.is_none())
    }

    fn gathered(&mut self) -> Option<&mut Gathered> {
        self.open.as_mut()?.gathered.as_mut()
    }

    pub(super) fn has_whole_transactions(&self) -> bool {
        !self.batch.ends.is_empty()
    }

    pub(super) fn progress(&self) -> &Progress {
        &self.progress
    }

    pub(super) async fn take(&mut self, destination: &mut dyn Destination, received: Received) -> Flow {
        let mut items = received.items.into_iter();
        for message in received.messages {
            let header = message.header();
            (self.in_hand.stream, self.in_hand.sequence) = (header.stream, header.sequence);
            let its_items = &items.as_slice()[..message.items];
            // A row that came in fragments is larger than the message that ends it.
            let first_bytes = its_items.first().and_then(change_of).map_or(0, row_bytes);
            let bytes = message.size_bytes().max(first_bytes) + message.added_bytes + (message.items + 1) * ENTRY_BYTES;
            if header.part == 0 {
                if let Some(most) = self.limit.get()
                    && header.last
                    && message.skipped.is_none()
                    && its_items.iter().all(is_plain)
                {
                    Box::pin(self.make_room(destination, most, its_items, bytes)).await?;
                }
                self.begin(destination, &message, &header, its_items).await?;
            }
            match self.gathered() {
                Some(gathered) => gathered.bytes += bytes - message.items * (ENTRY_BYTES - LOADED_ROW_BYTES),
                None => self.bytes += bytes,
            }
            self.tally.bytes += message.size_bytes() as u64;
            self.tally.transactions += u64::from(header.last && !header.transaction_id.is_empty());
            for item in items.by_ref().take(message.items) {
                if let Some(rare) = self.take_plain(item) {
                    Box::pin(self.take_rare(destination, rare)).await?;
                }
            }
            if self.gathered().is_some_and(|it| it.has_large_row) {
                Box::pin(self.write_ahead(destination)).await?;
            }
            if header.last {
                self.end(destination, &header, message.offset).await?;
            } else if self.batch.entries.last().is_some_and(Entry::is_large) {
                self.write_ahead(destination).await?;
            } else if self.bytes + self.gathered().map_or(0, |it| it.bytes) >= self.max_bytes {
                Box::pin(self.free_memory(destination, header.sequence)).await?;
            }
        }
        Ok(())
    }

    /// Commits the batch, if a transaction of these items and bytes would take it past the limit.
    async fn make_room(
        &mut self,
        destination: &mut dyn Destination,
        most: BatchSize,
        items: &[Item],
        bytes: usize,
    ) -> Flow {
        let tables: HashSet<_> = items.iter().filter_map(change_of).map(|change| change.table).collect();
        if self.tables.len() + tables.difference(&self.tables).count() > most.tables || self.bytes + bytes > most.bytes
        {
            self.commit(destination).await?;
        }
        self.tables.extend(tables);
        Ok(())
    }

    /// Lowers the limit after the batch has overflowed. Returns false if it was a single transaction.
    pub(super) fn shrink(&self, overflow: Overflow) -> bool {
        let can_shrink = self.batch.ends.len() > 1;
        if can_shrink {
            let tables: HashSet<_> = self.batch.entries.iter().map(|entry| entry.change.table).collect();
            self.limit.shrink(overflow, BatchSize { tables: tables.len(), bytes: self.bytes });
        } else {
            self.limit.expire_soon();
        }
        can_shrink
    }

    /// Describes the one transaction that is in hand.
    pub(super) fn describe_single(&self) -> Option<String> {
        let whole = self.batch.ends.first().map(|end| &end.transaction);
        let transaction = whole.or(self.open.as_ref().map(|open| &open.transaction))?;
        Some(if transaction.id.is_empty() { "a step of a load".into() } else { transaction.describe() })
    }

    async fn begin(
        &mut self,
        destination: &mut dyn Destination,
        message: &Arrival,
        header: &Header<'_>,
        items: &[Item],
    ) -> Flow {
        // The producer started again in the middle of a transaction.
        if let Some(open) = self.open.take() {
            if open.gathered.is_none() {
                self.clear();
            }
            self.tally = Tally::default();
            destination.abort().await?;
        }
        let (is_own, is_in_order) = (header.transaction_id.is_empty(), message.skipped.is_none());
        let plain = header.last && is_in_order && items.iter().all(is_plain);
        // A heartbeat joins whatever is there.
        let is_heartbeat = plain && !items.iter().any(|item| matches!(item.operation, Operation::Change(_)));
        let gathers = is_own && is_in_order && !(is_heartbeat && self.run.is_empty());
        let is_suspect = self.suspect == Some(header.first_change) && !is_own;
        let alone = !gathers && (!plain || is_suspect);
        if alone || gathers == self.run.is_empty() {
            Box::pin(self.commit(destination)).await?;
        }
        // A load takes its place in one statement, and a check at the commit could not be traced to it.
        let checks = if is_suspect || gathers || is_own && !plain { Checks::EachChange } else { Checks::AtCommit };
        let (transaction, next_change) = (Rc::new(SourceTransaction::new(header, checks)), header.first_change);
        let open = self.open.insert(OpenTransaction {
            transaction,
            next_change,
            notes: Vec::new(),
            truncates: Vec::new(),
            alone,
            gathered: gathers.then(Gathered::default),
        });
        let Some(why) = message.skipped.clone() else { return Ok(()) };
        let hole = TableEvent::Hole { why, is_new_stream: header.stream != destination.checkpoint().head.stream };
        destination.table_event(hole, &open.entry((), next_change, None)).await?.proceed()
    }

    /// Takes an item that needs no write now, or else gives it back.
    fn take_plain(&mut self, item: Item) -> Option<Item> {
        let open = self.open.as_mut()?;
        if let Operation::Change(change) = &item.operation {
            self.tally.add(change.table, change.kind);
            self.in_hand.table_work |= change.kind == ChangeKind::Load;
            self.has_read_chunks |= change.kind == ChangeKind::Load;
            open.next_change = item.number + u64::from(change.kind.is_numbered());
        }
        let is_gathered = open.gathered.is_some();
        match item.operation {
            Operation::Change(change) if is_gathered && change.kind == ChangeKind::Load => {
                let row = open.entry(change, item.number, item.statement);
                open.gathered.as_mut()?.add_row(row, self.in_hand.sequence);
            }
            Operation::Change(change)
                if !is_gathered && change.kind != ChangeKind::Truncate && open.truncates.is_empty() =>
            {
                self.batch.entries.push(open.entry(change, item.number, item.statement));
            }
            Operation::Note(note) if is_only_stored(&note) => open.notes.push(note),
            _ => return Some(item),
        }
        None
    }

    async fn take_rare(&mut self, destination: &mut dyn Destination, item: Item) -> Flow {
        self.in_hand.table_work |= matches!(item.operation, Operation::Define(_) | Operation::Mark(_));
        let Some(open) = &mut self.open else { return Ok(()) };
        let at = open.entry((), item.number, item.statement);
        let event = match item.operation {
            Operation::Change(change) => return self.take_rare_change(destination, at.with(change)).await,
            Operation::Define(define) => TableEvent::Define(define),
            Operation::Mark(mark) => TableEvent::Mark(mark),
            Operation::Call(call) => {
                open.next_change = item.number + 1;
                TableEvent::Call(call)
            }
            Operation::Note(note) if let Some(event) = stored_event(&note) => {
                open.notes.push(note);
                event
            }
            Operation::Note(note) => match passing_event(&note) {
                Some(event) => event,
                None => TableEvent::Lineage(open.notes.push_mut(note).clone()),
            },
            Operation::Address(_) | Operation::Resync(_) | Operation::Statement(_) => return Ok(()),
        };
        if let Some(gathered) = open.gathered.as_mut().filter(|_| event.may_join_run()) {
            gathered.steps.push(LoadStep::Event(at.with(event)));
            return Ok(());
        }
        self.write_ahead(destination).await?;
        if let Some(open) = &mut self.open {
            open.write_truncates(destination).await?;
        }
        destination.table_event(event, &at).await?.proceed()
    }

    /// Takes a truncate, or a change that what came before must be written for.
    async fn take_rare_change(&mut self, destination: &mut dyn Destination, entry: Entry) -> Flow {
        self.write_ahead(destination).await?;
        let (Some(open), is_truncate) = (&mut self.open, entry.change.kind == ChangeKind::Truncate) else {
            return Ok(());
        };
        if !is_truncate || open.truncates.iter().any(|it| it.change.table == entry.change.table) {
            open.write_truncates(destination).await?;
        }
        if is_truncate { &mut open.truncates } else { &mut self.batch.entries }.push(entry);
        Ok(())
    }

    /// Frees the memory that the batch and the open transaction take, up to the message `sequence`.
    async fn free_memory(&mut self, destination: &mut dyn Destination, sequence: u64) -> Flow {
        if self.gathered().is_some() && self.has_whole_transactions() {
            return self.commit(destination).await;
        }
        if let Some(gathered) = self.gathered() {
            destination.fill(&mut gathered.steps, sequence).await?.proceed()?;
            gathered.steps.retain(|step| !matches!(step, LoadStep::Rows(rows) if rows.is_empty()));
            if gathered.steps.is_empty() {
                gathered.bytes = 0;
                return Ok(());
            }
        }
        self.write_ahead(destination).await
    }

    /// Gives a transaction that was to join a run a batch to itself.
    async fn leave_run(&mut self, destination: &mut dyn Destination) -> Flow {
        let Some(gathered) = self.open.as_mut().and_then(|open| open.gathered.take()) else { return Ok(()) };
        self.open.iter_mut().for_each(|open| open.alone = true);
        self.commit(destination).await?;
        self.in_hand.table_work |= !gathered.steps.is_empty();
        for step in gathered.steps {
            match step {
                LoadStep::Rows(mut rows) => self.batch.entries.append(&mut rows),
                LoadStep::Event(event) => {
                    self.write_entries(destination).await?;
                    let at = event.with(());
                    destination.table_event(event.change, &at).await?.proceed()?;
                }
            }
        }
        Ok(())
    }

    /// Writes what there is of the open transaction, which is alone in its batch from then on.
    async fn write_ahead(&mut self, destination: &mut dyn Destination) -> Flow {
        Box::pin(self.leave_run(destination)).await?;
        self.write_entries(destination).await
    }

    async fn write_entries(&mut self, destination: &mut dyn Destination) -> Flow {
        if !self.batch.entries.is_empty() {
            destination.write(&self.batch.entries).await?.proceed()?;
        }
        self.clear();
        Ok(())
    }

    async fn end(&mut self, destination: &mut dyn Destination, header: &Header<'_>, offset: Option<i64>) -> Flow {
        if let Some(open) = &mut self.open {
            open.write_truncates(destination).await?;
        }
        let Some(OpenTransaction { transaction, notes, alone, gathered, .. }) = self.open.take() else { return Ok(()) };
        // A target that is short of room gets no runs.
        let alone = alone || gathered.is_some() && self.limit.get().is_some();
        if let Some(Gathered { steps, bytes, .. }) = gathered {
            let tables: BTreeSet<_> = steps.iter().filter_map(LoadStep::table).collect();
            let has_events = || self.run.iter().flatten().any(|step| matches!(step, LoadStep::Event(_)));
            if self.run_tables.union(&tables).count() > MAX_RUN_TABLES || bytes >= LARGE_CHUNK_BYTES && has_events() {
                Box::pin(self.commit(destination)).await?;
            }
            self.in_hand.table_work |= !steps.is_empty();
            self.bytes += bytes;
            self.run_tables.extend(tables);
            self.run.push(steps);
        }
        let (entries, mut checkpoint) = (self.batch.entries.len(), Checkpoint { head: Head::default(), offset });
        checkpoint.head.advance(header);
        self.batch.ends.push(TransactionEnd { entries, transaction, changes: header.changes, checkpoint, notes });
        if alone || self.bytes >= self.max_bytes { Box::pin(self.commit(destination)).await } else { Ok(()) }
    }

    /// Commits the whole transactions that have been read, if there are any.
    pub(super) async fn commit(&mut self, destination: &mut dyn Destination) -> Flow {
        let (Some(last), started) = (self.batch.ends.last(), Instant::now()) else { return Ok(()) };
        match std::mem::take(&mut self.run) {
            run if run.is_empty() => destination.commit(&self.batch).await?.proceed()?,
            run => destination.commit_run(run, &self.batch.ends).await?.proceed()?,
        }
        let (catalog, head, published) = (destination.catalog(), &last.checkpoint.head, last.transaction.published());
        let name = |id| catalog.find(id).map(|it| it.definition.table_name()).filter(|it| catalog.settings().takes(it));
        let changes = self.tally.flush(&self.stage, |id| name(id).map(|name| name.to_string()));
        self.stage.wrote_batch(changes, started.elapsed());
        self.stage.committed(self.batch.ends.iter().map(|end| end.transaction.published()), head);
        self.progress.anything = true;
        self.progress.table_work |= std::mem::take(&mut self.in_hand.table_work);
        if published.own && published.tells_time(head) && !catalog.awaits_load() {
            self.progress.idle_micros = published.as_of_micros;
        }
        self.clear();
        Ok(())
    }

    fn clear(&mut self) {
        self.batch.entries.clear();
        self.batch.ends.clear();
        self.tables.clear();
        self.run_tables.clear();
        self.bytes = 0;
    }

    /// Returns what the error leaves undone after `head`, unless there is nothing to wait for but the server.
    pub(super) fn failed_work(&self, error: &Error, head: &Head) -> Option<FailedWork> {
        let (last_read, failed_micros) =
            (self.open.as_ref().map(|open| open.next_change.saturating_sub(1)), now_micros());
        match (error.kind(), last_read.or(self.batch.ends.last().map(|end| end.checkpoint.head.change))) {
            (ErrorKind::Superseded, _) | (ErrorKind::Transient, None) => None,
            (_, Some(change)) => Some(FailedWork { change, failed_micros, ..self.in_hand.clone() }),
            // It is the next message that could not be read.
            (_, None) => Some(FailedWork {
                stream: head.stream,
                sequence: head.sequence + 1,
                failed_micros,
                ..Default::default()
            }),
        }
    }

    /// Sets the lag after a stop at `head`, which may be in the middle of the batch.
    pub(super) fn measure_stop(&self, head: &Head) {
        self.stage.starts_after(head.change);
        let mut left = self.batch.ends.iter().filter(|end| end.checkpoint.head.sequence > head.sequence);
        if let Some(end) = left.find(|end| end.transaction.published().tells_time(&end.checkpoint.head)) {
            self.stage.is_held_at(end.transaction.committed_micros);
        }
    }
}

impl OpenTransaction {
    fn entry<T>(&self, change: T, number: u64, statement: Option<Arc<txtrail_schemas::Statement>>) -> Entry<T> {
        Entry { change, number, transaction: self.transaction.clone(), statement }
    }

    async fn write_truncates(&mut self, destination: &mut dyn Destination) -> Flow {
        let Some(at) = self.truncates.first().map(|first| first.with(())) else { return Ok(()) };
        destination.table_event(TableEvent::Truncate(std::mem::take(&mut self.truncates)), &at).await?.proceed()
    }
}
