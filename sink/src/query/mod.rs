//! Answers questions from the change tables, and trims them.
//!
//! Each answer is read in one snapshot of the target, checked, and put aside on disk before any of it is handed out.
//! Where `events` or the rows themselves show that the history is not the whole story, there is no answer.

mod as_of;
mod change_list;
mod changes;
mod cutoffs;
mod erased;
mod events;
mod hashed_key;
mod net;
mod position;
mod purge;
mod purge_versions;
mod row;
mod rows;
mod search;
mod snapshot;
mod source_sql;
mod table;
mod timeline;
mod transaction;
mod typed_key;
mod undo;
mod users;
mod versions;

use txtrail_runtime::config::{Config, OutputKind, Pattern};
use txtrail_runtime::{Error, Result};

pub use change_list::{ChangeList, ListedChange};
pub use changes::{Cell, Operation};
pub(crate) use cutoffs::{admit_keeps, keep_of};
pub(crate) use erased::Erased;
pub(crate) use events::{Discontinuities, Events, Renames};
pub(crate) use position::stored_time;
pub use position::{Position, utc};
pub use purge::{Purge, Purged};
pub(crate) use purge::{purge, purge_expired};
pub use rows::Rows;
pub use search::Search;
pub(crate) use table::field;
pub use typed_key::{split_key, typed_value};
pub use undo::Script;

use crate::sql::Database;
use snapshot::Snapshot;

/// A sink's history at one moment.
pub struct History(Snapshot);

impl History {
    pub(crate) async fn connect(database: &Database, config: &Config) -> Result<Self> {
        Snapshot::take(database, config).await.map(Self)
    }

    /// Lists the changes of the row with this key.
    pub async fn show_row(mut self, table: &Pattern, key: &[String]) -> Result<ChangeList> {
        row::changes(&mut self.0, table, key).await
    }

    /// Lists the changes that a search finds in one table, or in all.
    pub async fn search(mut self, table: Option<&Pattern>, search: Search) -> Result<ChangeList> {
        search::changes(&mut self.0, table, &search).await?.narrowed(search)
    }

    pub async fn show_transaction(mut self, id: &str) -> Result<ChangeList> {
        transaction::changes(&mut self.0, id).await
    }

    /// Works out the rows that a table had at this time.
    pub async fn as_of(mut self, table: &Pattern, micros: i64) -> Result<Rows> {
        let record = self.0.record(table)?;
        let name = record.definition.table_name();
        let unknown = |error: Error| error.context(format!("cannot know {name} as of {} UTC", utc(micros)));
        if !self.0.keeps(&record, OutputKind::Versions) {
            let table = self.0.table(table).await?;
            let rows = as_of::rows(&mut self.0, &table, micros).await.map_err(unknown)?;
            return self.0.expect_no_rewrite(&table).await.map(|()| rows);
        }
        let has_changes = self.0.keeps(&record, OutputKind::Ct);
        let changes = if has_changes { Some(self.0.open_table(record.clone()).await?) } else { None };
        if let Err(refusal) = versions::admit(&self.0, &record, micros).map_err(unknown) {
            // The change table may reach back to before the first versions.
            let Some(table) = changes else { return Err(refusal) };
            let rows = as_of::rows(&mut self.0, &table, micros).await.map_err(|_| refusal)?;
            return self.0.expect_no_rewrite(&table).await.map(|()| rows);
        }
        let mut rows = versions::rows(&mut self.0, &record, micros).await.map_err(unknown)?;
        if let Some(table) = changes {
            rows.position = as_of::position(&mut self.0, &table, micros).await?;
        }
        self.0.expect_same_versions(&record).await.map(|()| rows)
    }

    /// Works out each key's net change since a position. The first column has the operation.
    pub async fn net(mut self, table: &Pattern, since: Position) -> Result<Rows> {
        let table = self.0.table(table).await?;
        let rows = net::changes(&mut self.0, &table, since).await;
        rows.map_err(|error| error.context(format!("cannot know the net changes of {} since {since}", table.name)))
    }

    /// Writes the SQL that reverses a transaction in the source.
    pub async fn undo(mut self, id: &str) -> Result<Script> {
        let (list, extent) = transaction::read(&mut self.0, id).await?;
        let script = undo::script(&mut self.0, list, extent).await;
        script.map_err(|error| error.context(format!("cannot know how to undo transaction {id}")))
    }
}
