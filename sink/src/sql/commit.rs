//! Commits whole source transactions together with the checkpoint.

use txtrail_runtime::Result;
use txtrail_runtime::config::{Mode, OnError};
use txtrail_runtime::erasure::Erasure;
use txtrail_schemas::Note;

use super::rows::Rows;
use super::transaction::SmallTransaction;
use super::unfit::with_schema_advice;
use super::versions;
use super::writer::Writer;
use crate::destination::{Batch, Flow, Interrupt, Replay, TransactionEnd};
use crate::plan::{Checks, Entry, Write, may_rewrite_too_often};
use crate::shaping::storable;

/// Up to this size a target transaction is sent in one round trip, with no savepoint and no COPY.
const SMALL_ENTRIES: usize = 64;
const SMALL_BYTES: usize = 256 << 10;
/// In transactional mode, how many transactions share a round trip.
const TRANSACTIONS_AT_ONCE: usize = 1000;

/// Whole transactions, and their changes.
#[derive(Clone, Copy)]
struct Span<'a> {
    /// The entries of the whole batch. This span's begin at `start`.
    all: &'a [Entry],
    start: usize,
    ends: &'a [TransactionEnd],
}

impl<'a> Span<'a> {
    fn entries(&self) -> &'a [Entry] {
        &self.all[self.start..self.ends.last().map_or(self.start, |end| end.entries)]
    }

    fn split(self, transactions: usize) -> (Self, Self) {
        let (front, back) = self.ends.split_at(transactions);
        (
            Self { ends: front, ..self },
            Self { start: front.last().map_or(self.start, |end| end.entries), ends: back, ..self },
        )
    }

    fn is_small(&self) -> bool {
        let bytes = |entry: &Entry| entry.change.old.encoded().len() + entry.change.new.encoded().len();
        self.entries().len() <= SMALL_ENTRIES && self.entries().iter().map(bytes).sum::<usize>() <= SMALL_BYTES
    }
}

/// Commits the batch. If the target's transaction is open, it has the start of the batch's only source transaction.
pub(super) async fn commit(writer: &mut Writer, batch: &Batch) -> Flow {
    let (mut rest, mut at_once) = (Span { all: &batch.entries, start: 0, ends: &batch.ends }, TRANSACTIONS_AT_ONCE);
    while !rest.ends.is_empty() {
        let size = if writer.tables.settings().mode == Mode::Batch { rest.ends.len() } else { 1 };
        let may_hurry = !writer.transaction.is_open() && writer.transaction.checks() == Checks::AtCommit;
        let done = if may_hurry { commit_small(writer, rest, size, at_once).await? } else { 0 };
        // A bad value fails all that share its round trip.
        at_once = if done > 0 { at_once * 2 } else { at_once / 4 }.clamp(1, TRANSACTIONS_AT_ONCE);
        if done == 0 {
            commit_span(writer, rest.split(size).0).await?;
        }
        rest = rest.split(size * done.max(1)).1;
    }
    Ok(())
}

/// Commits up to `at_once` small target transactions, each of `size` source transactions, and returns how many.
async fn commit_small(writer: &mut Writer, span: Span<'_>, size: usize, at_once: usize) -> Flow<usize> {
    let (mut rest, mut groups) = (span, Vec::new());
    while groups.len() < at_once && !rest.ends.is_empty() && rest.split(size).0.is_small() {
        groups.push(rest.split(size).0);
        rest = rest.split(size).1;
    }
    writer.open_for(span.split(groups.len() * size).0.entries()).await?;
    if writer.transaction.is_open() {
        writer.transaction.commit(None).await?;
    }
    let is_plain =
        |entries: &[Entry]| !entries.iter().any(|it| writer.must_isolate(it)) && versions::are_plain(writer, entries);
    let groups = groups.iter().take_while(|group| is_plain(group.entries()));
    let plan = |group: &Span| {
        let mut writes = writer.plan(group.entries());
        add_closing_writes(writer, group.ends, &mut writes);
        SmallTransaction { writes, checkpoint: group.ends[size - 1].checkpoint.clone() }
    };
    let transactions = groups.map(plan).collect();
    Ok(writer.transaction.commit_each(transactions).await?)
}

/// Commits the span in one target transaction, or in several if it has a hot row that cannot be netted. If the target
/// refuses one of its source transactions, it commits all those before that.
async fn commit_span(writer: &mut Writer, span: Span<'_>) -> Flow {
    let alternates = versions::must_alternate(writer, span.entries());
    let mut rows = Rows::new(writer);
    let applied = match rows.plan(span.entries()).await {
        Ok(_) if alternates => Box::pin(versions::write_alternately(writer, span.entries())).await,
        Ok(writes) if span.ends.len() > 1 && may_rewrite_too_often(&writes) => {
            drop(writes);
            return commit_halves(writer, span).await;
        }
        Ok(writes) => rows.apply_planned(span.entries(), writes).await,
        Err(interrupt) => Err(interrupt),
    };
    let applied = match applied {
        Ok(()) => versions::write(writer, if alternates { &[] } else { span.entries() }).await,
        failed => failed,
    };
    let applied = match applied {
        Err(Interrupt::Failed(error)) => Err(error),
        flow => Ok(flow?),
    };
    let at_commit = applied.is_ok();
    let error = match if at_commit { close(writer, span.ends).await } else { applied } {
        Err(error) if error.is_about_data() => error,
        outcome => return Ok(outcome?),
    };
    writer.rollback().await?;
    let [TransactionEnd { transaction, .. }] = span.ends else { return commit_halves(writer, span).await };
    if !at_commit {
        return Err(error.into());
    }
    if transaction.checks == Checks::AtCommit && writer.tables.settings().on_error != OnError::Stop {
        return Err(Interrupt::Again(Replay::FailedAtCommit { first_change: transaction.first_change }));
    }
    let error = error.context(format!("the target refused to commit {}", transaction.describe()));
    let error = error.help("mend the target's tables and start again, or set on_error = \"park\"");
    Err(with_schema_advice(error, writer.tables.settings()).into())
}

async fn commit_halves(writer: &mut Writer, span: Span<'_>) -> Flow {
    let (front, back) = span.split(span.ends.len() / 2);
    Box::pin(commit_span(writer, front)).await?;
    Box::pin(commit_span(writer, back)).await
}

async fn close(writer: &mut Writer, ends: &[TransactionEnd]) -> Result<()> {
    let mut writes = Vec::new();
    add_closing_writes(writer, ends, &mut writes);
    writer.transaction.queue().append(&mut writes);
    writer.transaction.commit(ends.last().map(|end| &end.checkpoint)).await
}

/// Adds the rows of `transactions` and the notes. Only once the history is planned is it known which has ACD rows.
fn add_closing_writes(writer: &Writer, ends: &[TransactionEnd], writes: &mut Vec<Write>) {
    let store = writer.transaction.store();
    for end in ends.iter().filter(|end| end.transaction.in_acd.get()) {
        store.add_transaction(writes, &end.transaction, end.changes);
    }
    for Note { key, value } in ends.iter().flat_map(|end| &end.notes) {
        // A request that Kafka has taken over may have a key that this target must not see.
        let value = value
            .as_ref()
            .filter(|_| !Erasure::is_request_key(key))
            .and_then(|value| storable(writer.tables.catalog(), key, value));
        writes.push(store.state_write(key, value.as_deref()));
    }
}
