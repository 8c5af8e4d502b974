//! A source's stream of committed transactions.

use async_trait::async_trait;
use txtrail_runtime::{Result, now_micros};
use txtrail_schemas::{TableId, TableName};

use super::nullability::Nullability;
use super::reader::Permit;
use crate::capture::{Feed, Range};

const PROBE_INTERVAL_MICROS: i64 = 400_000;

/// A place in one session's stream. The stream passes it after all that was committed before it was made.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub(crate) struct Marker(pub u64);

#[async_trait(?Send)]
pub(crate) trait Source {
    /// Reports, into a session's first transaction, its bookmark and what differs from the last session.
    fn begin(&mut self, feed: &mut Feed) -> Result<()>;

    /// Waits until there is something to publish. May be cancelled.
    async fn receive(&mut self) -> Result<()>;

    /// Reports what was received; with `pause`, no further than the next end of a transaction.
    async fn publish(&mut self, feed: &mut Feed, pause: bool) -> Result<()>;

    /// Lets the source forget everything up to a bookmark.
    async fn acknowledge(&mut self, _bookmark: &str) -> Result<()> {
        Ok(())
    }

    /// Fails if the server waits for its readers to leave. Called while the log takes nothing, and so nothing is read.
    async fn check_alive(&mut self) -> Result<()> {
        Ok(())
    }

    async fn mark(&mut self) -> Result<Marker>;

    fn has_passed(&self, marker: Marker) -> bool;

    /// Returns a time, in microseconds since 1970, up to which all that the source committed is published.
    async fn caught_up_to(&mut self) -> Result<i64>;

    /// Looks, between transactions, for what the stream does not tell: new, dropped and altered tables. It does so when
    /// due, or soon if a reader has found a table `outdated`. Returns true if the last look found nothing new.
    async fn survey(&mut self, feed: &mut Feed, outdated: bool) -> Result<bool>;

    /// Tells whether the stream has every change of the catalog, so that a survey needs no cause from outside.
    fn has_schema_changes(&self) -> bool {
        false
    }

    /// Reads which columns of these tables, of which there must be some, are `NOT NULL`. It may give other tables too.
    async fn nullability(&mut self, tables: &[TableName]) -> Result<Nullability>;

    /// Asks the source, once for all these tables, what `permit` has to know. The stream stands still in between.
    async fn prepare_permits(&mut self, _tables: &[TableId]) -> Result<()> {
        Ok(())
    }

    /// Tells a reader, between transactions, what it must know to read a chunk. Returns None if it is too early for that.
    fn permit(&mut self, table: TableId, range: &Range, feed: &mut Feed) -> Result<Option<Permit>>;

    /// Acknowledges a last bookmark, and waits until the source has taken that. May be called again.
    async fn close(&mut self, _bookmark: &str) -> Result<()> {
        Ok(())
    }
}

pub(crate) async fn publish_until(marker: Marker, source: &mut dyn Source, feed: &mut Feed) -> Result<()> {
    while !source.has_passed(marker) {
        source.receive().await?;
        source.publish(feed, false).await?;
        feed.send_if_full().await?;
    }
    Ok(())
}

/// Learns up to when a stream has everything, from the places where its log ended at some times.
#[derive(Default)]
pub(crate) struct Probe {
    /// A time, and the marker of the log's end just after it.
    pending: Option<(i64, Marker)>,
    reached_micros: i64,
}

impl Probe {
    /// Returns that time. `passed` is how far the stream is, and `end` asks the source where its log ends.
    pub(crate) async fn caught_up_to(
        &mut self,
        passed: Marker,
        end: impl Future<Output = Result<Marker>>,
    ) -> Result<i64> {
        let now = now_micros();
        if self.pending.is_none() && now - self.reached_micros >= PROBE_INTERVAL_MICROS {
            self.pending = Some((now, end.await?));
        }
        if let Some((time, _)) = self.pending.take_if(|(_, marker)| passed >= *marker) {
            self.reached_micros = time;
        }
        Ok(self.reached_micros)
    }
}
