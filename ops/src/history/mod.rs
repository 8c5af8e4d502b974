//! Answers questions from a sink's history tables, and trims them.
//!
//! The answers may be larger than memory, so each hands its rows to a closure.

mod copies;
mod erase;
mod time;

use txtrail_runtime::Result;
use txtrail_runtime::config::{Config, Pattern, SinkConfig};
use txtrail_sink::Target;
use txtrail_sink::query::{self, Purge};
pub use txtrail_sink::query::{Cell, ChangeList, ListedChange, Operation, Position, Purged, Rows, Script, Search, utc};

pub use copies::TopicExpiry;
pub use erase::{EraseOptions, EraseReport, SinkErasure, erase};
pub use time::{Time, rfc3339};

/// The history that one sink writes.
pub struct History<'a> {
    config: &'a Config,
    sink: &'a SinkConfig,
}

impl<'a> History<'a> {
    /// Chooses the sink, whose name may be left out if there is only one.
    pub fn of(config: &'a Config, sink: Option<&str>) -> Result<Self> {
        Ok(Self { config, sink: config.sink(sink)? })
    }

    async fn open(&self) -> Result<query::History> {
        Target::new(self.config.pipeline(), self.sink)?.history(self.config).await
    }

    /// Lists the changes of one row. `key` has the key's values in order, or COLUMN=VALUE for each.
    pub async fn row(&self, table: &Pattern, key: &[String]) -> Result<ChangeList> {
        self.open().await?.show_row(table, key).await
    }

    /// Lists the changes that a search finds in one table, or in all.
    pub async fn search(&self, table: Option<&Pattern>, search: Search) -> Result<ChangeList> {
        self.open().await?.search(table, search).await
    }

    /// Lists the changes of one transaction.
    pub async fn transaction(&self, id: &str) -> Result<ChangeList> {
        self.open().await?.show_transaction(id).await
    }

    /// Returns a table's rows as they were at `time`.
    pub async fn as_of(&self, table: &Pattern, time: &Time) -> Result<Rows> {
        self.open().await?.as_of(table, time.micros).await
    }

    /// Returns one net change for each key that has changed since a position.
    pub async fn net(&self, table: &Pattern, since: Position) -> Result<Rows> {
        self.open().await?.net(table, since).await
    }

    /// Writes the SQL that reverses a transaction in the source, and runs none of it.
    pub async fn undo(&self, id: &str) -> Result<Script> {
        self.open().await?.undo(id).await
    }

    /// Deletes the history of transactions that were committed before a time, or with `dry_run` only counts it.
    pub async fn purge(&self, before: &Time, dry_run: bool) -> Result<Purged> {
        let how = if dry_run { Purge::Count } else { Purge::Delete };
        Target::new(self.config.pipeline(), self.sink)?.purge_history(self.config, before.micros, how).await
    }
}
