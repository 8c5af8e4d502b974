//! All that a session needs of the place that it writes to.
//!
//! A destination commits whole source transactions together with its checkpoint, and refuses to move a checkpoint that
//! another copy of the sink has moved. It is called once for a batch, and never once for a row.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use txtrail_log::LeftOut;
use txtrail_runtime::erasure::Erasure;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Call, Define, Gap, Head, Mark, Note, Step, TableId};

use crate::plan::{Catalog, Entry, SourceTransaction, TableRecord, Withheld};
use crate::shaping::RuleEvent;

#[async_trait(?Send)]
pub(crate) trait Destination {
    fn batching(&self) -> BatchPolicy;

    /// Returns the position after the last commit. A batch that fails may still have been committed in part.
    fn checkpoint(&self) -> &Checkpoint;

    fn catalog(&self) -> &Catalog;

    /// Reads the checkpoint and what is stored with it, and returns the notes. It comes before every other call.
    async fn resume(&mut self) -> Result<ProducerState>;

    /// Writes some changes of a transaction that has a batch to itself, ahead of its commit.
    async fn write(&mut self, changes: &[Entry]) -> Result<Commit>;

    /// Carries out an event of such a transaction. Every change before it has been written.
    async fn table_event(&mut self, event: TableEvent, at: &Entry<()>) -> Result<Commit>;

    /// Writes the batch and commits it, with what was written ahead. Until `flush`, a crash may undo that, whole.
    async fn commit(&mut self, batch: &Batch) -> Result<Commit>;

    /// Writes and commits a run of the producer's own transactions, of which `ends` has the ends. It may take them in
    /// any order that keeps that of each table.
    async fn commit_run(&mut self, run: Vec<Vec<LoadStep>>, ends: &[TransactionEnd]) -> Result<Commit>;

    /// Writes such loaded rows as it can ahead of their run, and takes them out of the steps, which are those of one
    /// transaction up to the message `sequence`. All before that transaction is committed.
    async fn fill(&mut self, _steps: &mut [LoadStep], _sequence: u64) -> Result<Commit> {
        Ok(Commit::Done)
    }

    /// Undoes what was written ahead.
    async fn abort(&mut self) -> Result<()>;

    /// Stores the notes, and makes every commit durable. Only the checkpoint that it returns may be acknowledged.
    async fn flush(&mut self, notes: &[Note]) -> Result<Checkpoint>;

    /// Does as `flush`, unless a commit is dear and can wait, and returns the checkpoint that is durable. With
    /// `is_awaited`, the producer may have published its last message, and ends only once that is acknowledged.
    async fn flush_if_due(&mut self, _is_awaited: bool) -> Result<Checkpoint> {
        self.flush(&[]).await
    }

    /// Does whatever is due by the clock, such as showing that a silent transaction is alive. It is called often.
    async fn maintain(&mut self) -> Result<Commit>;

    /// Tells whether work goes on beside the stream, whose end `maintain` should see soon.
    fn is_at_work(&self) -> bool {
        false
    }

    /// Undoes what was written ahead, and waits for all work that goes on beside the stream.
    async fn finish(&mut self) -> Result<Commit> {
        Ok(Commit::Done)
    }

    /// Suspends these tables' replicas, durably. No transaction is open.
    async fn suspend(&mut self, tables: &[TableId], why: &str) -> Result<()>;

    /// Reads the requests that `txtrail reload` has left here, for a pipeline without Kafka.
    async fn reload_requests(&mut self) -> Result<ProducerState>;
}

#[derive(Clone, Copy)]
pub(crate) struct BatchPolicy {
    /// A batch is handed over once it takes this much memory, or else when nothing more is waiting.
    pub max_bytes: usize,
    /// Commits are flushed once the log has been quiet for this long.
    pub flush_after_quiet: Duration,
    /// Commits are flushed this often while the log is busy.
    pub flush_interval: Duration,
}

/// How far a sink has come.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Checkpoint {
    pub head: Head,
    /// The offset of the head's message in Kafka, if there is one.
    pub offset: Option<i64>,
}

/// What a destination holds for a sink, as of one moment.
#[derive(Default)]
pub(crate) struct Stored {
    pub checkpoint: Checkpoint,
    pub records: Vec<TableRecord>,
}

/// Whole source transactions that have been read and not yet written.
#[derive(Default)]
pub(crate) struct Batch {
    pub entries: Vec<Entry>,
    pub ends: Vec<TransactionEnd>,
}

pub(crate) struct TransactionEnd {
    /// How many of the batch's entries come before it.
    pub entries: usize,
    pub transaction: Rc<SourceTransaction>,
    pub changes: u64,
    pub checkpoint: Checkpoint,
    pub notes: Vec<Note>,
}

/// A part of one of the producer's own transactions.
pub(crate) enum LoadStep {
    /// Loaded rows of one table.
    Rows(Vec<Entry>),
    /// An event that `may_join_run`.
    Event(Entry<TableEvent>),
}

impl LoadStep {
    pub(crate) fn table(&self) -> Option<TableId> {
        match self {
            Self::Rows(rows) => rows.first().map(|first| first.change.table),
            Self::Event(event) => event.change.table(),
        }
    }
}

/// Anything in the log that is not a change of a row.
#[derive(Clone)]
pub(crate) enum TableEvent {
    Define(Box<Define>),
    /// A load starts or ends, or the table leaves the log.
    Mark(Mark),
    /// The tables of one `TRUNCATE`.
    Truncate(Vec<Entry>),
    Call(Box<Call>),
    /// The source could not capture some changes of a table.
    Gap(Gap),
    /// The source cannot capture a table at all.
    LeftOut(LeftOut),
    /// A note that says which other pipelines a table's rows come from.
    Lineage(Note),
    /// The source has these columns of a table as `NOT NULL`.
    NotNull {
        table: TableId,
        columns: Vec<i32>,
    },
    Rules(RuleEvent),
    /// The producer's rules withhold this of a table, whose definition may be yet to come.
    SourceRules {
        table: TableId,
        withheld: Withheld,
    },
    Erase(Box<Erasure>),
    /// The next chunks of a table's load may repeat rows.
    Overlap(TableId),
    /// Messages are missing for this reason, and every table is about to be loaded again.
    Hole {
        why: String,
        is_new_stream: bool,
    },
}

impl TableEvent {
    /// Names the one table that it is about.
    pub(crate) fn table(&self) -> Option<TableId> {
        match self {
            Self::Define(define) => Some(define.definition.id),
            Self::Mark(Mark { table, .. }) | Self::Gap(Gap { table, .. }) => Some(*table),
            Self::NotNull { table, .. } | Self::SourceRules { table, .. } | Self::Overlap(table) => Some(*table),
            Self::Rules(event) => Some(event.table()),
            Self::Truncate(_) | Self::Call(_) | Self::LeftOut(_) | Self::Lineage(_) | Self::Hole { .. } => None,
            Self::Erase(_) => None,
        }
    }

    /// Tells whether it may be taken before or after the loaded rows and marks of other tables.
    pub(crate) fn may_join_run(&self) -> bool {
        match self {
            Self::Define(_) | Self::NotNull { .. } | Self::SourceRules { .. } | Self::Overlap(_) => true,
            Self::Gap(_) | Self::LeftOut(_) | Self::Lineage(_) | Self::Rules(_) => true,
            Self::Mark(mark) => matches!(mark.step, Step::LoadStart | Step::LoadEnd),
            Self::Truncate(_) | Self::Call(_) | Self::Erase(_) | Self::Hole { .. } => false,
        }
    }
}

/// What became of the work that a destination was given.
#[must_use]
pub(crate) enum Commit {
    Done,
    /// Nothing is wrong, but all since the checkpoint is undone, and must be read again.
    Again(Replay),
}

pub(crate) enum Replay {
    /// A table had to be created or altered outside the transaction.
    TableChanged,
    /// The transaction with this first change failed a check at its commit. It needs `Checks::EachChange`.
    FailedAtCommit { first_change: u64 },
}

/// Carries a replay out of nested calls with `?`, on either side of the trait.
pub(crate) enum Interrupt {
    Again(Replay),
    Failed(Error),
}

pub(crate) type Flow<T = ()> = Result<T, Interrupt>;

impl From<Error> for Interrupt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Interrupt {
    pub(crate) fn map_error(self, change: impl FnOnce(Error) -> Error) -> Self {
        if let Self::Failed(error) = self { change(error).into() } else { self }
    }
}

impl Commit {
    pub(crate) fn of(flow: Flow) -> Result<Self> {
        match flow {
            Ok(()) => Ok(Self::Done),
            Err(Interrupt::Again(replay)) => Ok(Self::Again(replay)),
            Err(Interrupt::Failed(error)) => Err(error),
        }
    }

    pub(crate) fn proceed(self) -> Flow {
        if let Self::Again(replay) = self { Err(Interrupt::Again(replay)) } else { Ok(()) }
    }
}
