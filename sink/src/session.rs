//! One stretch of work between the log and the target, from the checkpoint on: groups messages into
//! transactions, and transactions into batches.

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use txtrail_runtime::link::Sibling;
use txtrail_runtime::{ErrorKind, Outage, Result, Shutdown};
use txtrail_schemas::{ChangeKind, Head, Header, Message, Note, Operation, Statement, Step};

use crate::Sink;
use crate::applier::Applier;
use crate::batch::{Batch, End, Entry, Origin};
use crate::input::{Delivery, Feed, Received};

const BATCH_BYTES: usize = 24 << 20;
/// What a change takes in memory beside its rows, by the time that it is planned.
const ENTRY_BYTES: usize = 256;
/// Commits are made durable after this much quiet, or else this often.
const QUIET: Duration = Duration::from_millis(20);
const DURABLE_INTERVAL: Duration = Duration::from_millis(250);
const TICK: Duration = Duration::from_millis(500);
/// How long the rest of a transaction may keep the target's locks waiting.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long what is known of the target's tables is trusted, since others may alter them.
const STRUCTURE_LIFE: Duration = Duration::from_secs(60);

pub enum Ending {
    Done,
    /// Start again from the checkpoint.
    Rewind,
    /// Likewise, and check constraints at once in the transaction that has this first change.
    Suspect(u64),
}

/// The source transaction that is being read.
struct Open {
    origin: Rc<Origin>,
    next_change: u64,
    statement: Option<Rc<Statement>>,
    notes: Vec<Note>,
    /// Consecutive truncates, which go together.
    truncates: Vec<Entry>,
    /// It has a target transaction to itself, since it may be written before its end is read.
    alone: bool,
}

pub struct Session {
    applier: Applier,
    feed: Feed,
    shutdown: Shutdown,
    sibling: Option<watch::Receiver<Sibling>>,
    batch: Batch,
    open: Option<Open>,
    suspect: Option<u64>,
    /// Set once a commit has found that the session must start again.
    ending: Option<Ending>,
    /// The checkpoint that was last made durable, and when.
    durable: (Option<Head>, Instant),
    inspected: Instant,
}

impl Session {
    /// None if the producer in this process has ended.
    pub async fn open(sink: &mut Sink, suspect: Option<u64>) -> Result<Option<Self>> {
        let mut applier = Applier::connect(sink.config.pipeline(), &sink.settings).await?;
        let Some(feed) = sink.input.open(&mut applier, sink.until_caught_up, sink.sibling.clone()).await? else {
            return Ok(None);
        };
        applier.warn_of_suspensions();
        Ok(Some(Self {
            applier,
            feed,
            shutdown: sink.shutdown.clone(),
            sibling: sink.sibling.clone(),
            batch: Batch::default(),
            open: None,
            suspect,
            ending: None,
            durable: (None, Instant::now()),
            inspected: Instant::now(),
        }))
    }

    pub async fn run(mut self, outage: &mut Outage) -> Result<Ending> {
        let shutdown = self.shutdown.clone();
        // Work in hand may finish, but a target that hangs must not hold up the exit.
        let deadline = async {
            shutdown.requested().await;
            tokio::time::sleep(Duration::from_secs(5)).await;
        };
        let outcome = tokio::select! {
            outcome = self.read(outage) => outcome,
            () = deadline => return Ok(Ending::Done),
        };
        if outcome.as_ref().is_err_and(|error| matches!(error.kind(), ErrorKind::Transient | ErrorKind::Superseded)) {
            return outcome;
        }
        let settled = async {
            self.applier.rollback().await?;
            self.make_durable().await
        };
        let settled = settled.await;
        self.feed.close().await;
        match outcome {
            Err(error) if error.is_about_data() => Err(error.detail("every transaction before it is applied")),
            outcome => outcome.and_then(|ending| settled.map(|()| ending)),
        }
    }

    async fn read(&mut self, outage: &mut Outage) -> Result<Ending> {
        let mut heard = Instant::now();
        loop {
            if let Some(ending) = self.ending.take() {
                return Ok(ending);
            }
            if self.shutdown.is_requested() || self.has_reached_sibling() {
                self.commit().await?;
                return Ok(Ending::Done);
            }
            let delivery = match self.feed.waiting() {
                None if !self.batch.ends.is_empty() => {
                    self.commit().await?;
                    continue;
                }
                None if self.open.is_some() && heard.elapsed() > PATIENCE && self.feed.may_stall() => {
                    return self.sit_out().await;
                }
                None => self.wait().await,
                delivery => delivery,
            };
            match delivery {
                Some(Delivery::Messages(received)) => {
                    self.take(received).await?;
                    heard = Instant::now();
                }
                Some(Delivery::End(outcome)) => {
                    self.commit().await?;
                    return self.ending.take().map_or(outcome, Ok);
                }
                None => {}
            }
            if self.open.is_none() && (heard.elapsed() >= QUIET || self.durable.1.elapsed() >= DURABLE_INTERVAL) {
                self.between_transactions(outage).await?;
            }
        }
    }

    /// None after a while, or when something else needs a look.
    async fn wait(&mut self) -> Option<Delivery> {
        let pause = if self.open.is_some() || self.is_durable() { TICK } else { QUIET };
        let sibling_moved = async {
            if self.sibling.is_none() || self.sibling.as_mut().expect("just checked").changed().await.is_err() {
                std::future::pending::<()>().await;
            }
        };
        tokio::select! {
            biased;
            delivery = self.feed.next() => Some(delivery),
            () = self.shutdown.requested() => None,
            () = sibling_moved => None,
            () = tokio::time::sleep(pause) => None,
        }
    }

    fn has_reached_sibling(&self) -> bool {
        let ours = &self.applier.checkpoint.0.head;
        let reached = |last: &Head| ours.stream == last.stream && ours.sequence >= last.sequence;
        self.sibling
            .as_ref()
            .is_some_and(|sibling| matches!(&*sibling.borrow(), Sibling::Finished(last) if reached(last)))
    }

    fn is_durable(&self) -> bool {
        self.durable.0.as_ref() == Some(&self.applier.checkpoint.0.head)
    }

    async fn make_durable(&mut self) -> Result<()> {
        if !self.is_durable() {
            self.applier.make_durable().await?;
            self.feed.acknowledge(&self.applier.checkpoint.0);
        }
        self.durable = (Some(self.applier.checkpoint.0.head.clone()), Instant::now());
        Ok(())
    }

    async fn between_transactions(&mut self, outage: &mut Outage) -> Result<()> {
        self.make_durable().await?;
        outage.over();
        if self.inspected.elapsed() > STRUCTURE_LIFE {
            self.applier.tables.clear();
            self.inspected = Instant::now();
        }
        self.feed.forward_requests(&mut self.applier).await
    }

    /// Lets go of the target until the open transaction's end is in the log.
    async fn sit_out(&mut self) -> Result<Ending> {
        self.applier.rollback().await?;
        let ends = |bytes: &bytes::Bytes| {
            Message::open(bytes).is_ok_and(|message| message.header.last || message.header.part == 0)
        };
        while let Some(Delivery::Messages(received)) = self.shutdown.unless_requested(self.feed.next()).await {
            if received.messages.iter().any(|message| ends(&message.bytes)) {
                break;
            }
        }
        Ok(Ending::Rewind)
    }

    async fn commit(&mut self) -> Result<()> {
        if self.batch.ends.is_empty() {
            return Ok(());
        }
        let suspect = self.applier.commit(&self.batch.entries, &self.batch.ends).await?;
        self.ending = suspect.map(Ending::Suspect);
        self.batch.clear();
        Ok(())
    }

    async fn take(&mut self, received: Received) -> Result<()> {
        let mut operations = received.operations.into_iter();
        for message in received.messages {
            let Ok(Message { header, .. }) = Message::open(&message.bytes) else {
                unreachable!("the input has read it")
            };
            if header.part == 0 {
                let is_plain = |it: &Operation| match it {
                    Operation::Change(change) => change.kind != ChangeKind::Truncate,
                    other => matches!(other, Operation::Statement(_) | Operation::Note(_)),
                };
                let plain = header.last
                    && message.skipped.is_none()
                    && operations.as_slice()[..message.operations].iter().all(is_plain);
                self.begin(&header, plain).await?;
            }
            if self.ending.is_some() {
                break;
            }
            if let Some(why) = &message.skipped {
                self.applier.skip(why, header.stream != self.applier.checkpoint.0.head.stream).await?;
            }
            self.batch.bytes += message.bytes.len() + (message.operations + 1) * ENTRY_BYTES;
            for operation in operations.by_ref().take(message.operations) {
                if let Some(rare) = self.take_plain(operation) {
                    Box::pin(self.take_rare(rare)).await?;
                }
            }
            if header.last {
                self.end(&header, message.offset).await?;
            } else if self.batch.bytes >= BATCH_BYTES {
                self.write_entries().await?;
            }
            if self.ending.is_some() {
                break;
            }
        }
        Ok(())
    }

    async fn begin(&mut self, header: &Header<'_>, plain: bool) -> Result<()> {
        // The producer started again in the middle of a transaction.
        if self.open.take().is_some() {
            self.batch.clear();
            self.applier.rollback().await?;
        }
        let suspect = self.suspect == Some(header.first_change) && !header.transaction_id.is_empty();
        let alone = !plain || suspect;
        if alone {
            Box::pin(self.commit()).await?;
        }
        // A load takes its place in one statement, and a check at the commit could not be traced to it.
        self.applier.defers = !suspect && (plain || !header.transaction_id.is_empty());
        self.applier.place = (header.clock_micros, header.first_change);
        let origin = Rc::new(Origin::new(header));
        self.open = Some(Open {
            origin,
            next_change: header.first_change,
            statement: None,
            notes: Vec::new(),
            truncates: Vec::new(),
            alone,
        });
        Ok(())
    }

    /// Takes what needs no write now, and gives back what does.
    fn take_plain(&mut self, operation: Operation) -> Option<Operation> {
        let open = self.open.as_mut()?;
        match operation {
            Operation::Change(change) if change.kind != ChangeKind::Truncate && open.truncates.is_empty() => {
                self.batch.entries.push(open.entry(change));
            }
            Operation::Statement(statement) => open.statement = Some(Rc::new(statement)),
            Operation::Note(note) => open.notes.push(note),
            rare => return Some(rare),
        }
        None
    }

    async fn take_rare(&mut self, operation: Operation) -> Result<()> {
        self.write_entries().await?;
        let repeats =
            |table| self.open.iter().flat_map(|open| &open.truncates).any(|entry| entry.change.table == table);
        if !matches!(&operation, Operation::Change(change) if change.kind == ChangeKind::Truncate && !repeats(change.table))
        {
            self.write_truncates().await?;
        }
        let (applier, Some(open)) = (&mut self.applier, &mut self.open) else { return Ok(()) };
        applier.place = (open.origin.clock_micros, open.next_change);
        match operation {
            Operation::Change(change) => {
                let entry = open.entry(change);
                if entry.change.kind == ChangeKind::Truncate {
                    open.truncates.push(entry)
                } else {
                    self.batch.entries.push(entry)
                }
            }
            Operation::Define(define) => applier.define(*define).await?,
            Operation::Mark(mark) => match mark.step {
                Step::LoadStart => applier.start_load(mark.table).await?,
                Step::LoadEnd => applier.end_load(mark.table).await?,
                Step::Dropped | Step::Released => applier.retire(mark.table, mark.step == Step::Dropped).await?,
            },
            Operation::Resync(_) | Operation::Statement(_) | Operation::Note(_) => {}
        }
        Ok(())
    }

    /// Writes what there is of a transaction that is alone in its batch.
    async fn write_entries(&mut self) -> Result<()> {
        self.applier.apply(&self.batch.entries).await?;
        self.batch.clear();
        Ok(())
    }

    async fn write_truncates(&mut self) -> Result<()> {
        let truncates = self.open.as_mut().map(|open| std::mem::take(&mut open.truncates)).unwrap_or_default();
        if truncates.is_empty() { Ok(()) } else { Box::pin(self.applier.truncate(&truncates)).await }
    }

    async fn end(&mut self, header: &Header<'_>, offset: Option<i64>) -> Result<()> {
        self.write_truncates().await?;
        let Some(Open { origin, notes, alone, .. }) = self.open.take() else { return Ok(()) };
        let mut head = Head::default();
        head.advance(header);
        self.batch.ends.push(End {
            entries: self.batch.entries.len(),
            origin,
            changes: header.changes,
            head,
            offset,
            notes,
        });
        if alone || self.batch.bytes >= BATCH_BYTES {
            Box::pin(self.commit()).await?;
        }
        Ok(())
    }
}

impl Open {
    fn entry(&mut self, change: txtrail_schemas::Change) -> Entry {
        let number = self.next_change;
        self.next_change += u64::from(change.kind != ChangeKind::Load);
        Entry { change, number, origin: self.origin.clone(), statement: self.statement.clone() }
    }
}
