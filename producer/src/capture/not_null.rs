//! Notes which columns the source's catalog has as `NOT NULL`, so that a replica can follow when one no longer is.
//!
//! Most sources' streams do not say so, and the catalog is read apart from them. The note may therefore come before or
//! after the change's place in the log, and sinks do not depend on which.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::{Duration, Instant};

use txtrail_log::annotations::CATALOG_NOT_NULL_KEY;
use txtrail_log::state::entries;
use txtrail_runtime::Result;
use txtrail_runtime::link::ProducerState;
use txtrail_schemas::{Column, Definition, TableId, TableName};

use super::feed::Feed;
use crate::source::Nullability;

/// How often every table is looked at. One that is defined or loaded again is looked at right away.
const INTERVAL: Duration = Duration::from_secs(600);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(30);

pub(super) struct NotNull {
    noted: BTreeMap<TableId, Vec<i32>>,
    /// The definition that each table had at its last look, and whether its load was open.
    seen: BTreeMap<TableId, (Rc<Definition>, bool)>,
    all_due: Instant,
    paused_until: Instant,
}

impl NotNull {
    pub(super) fn new(state: &ProducerState) -> Result<Self> {
        let (noted, now) = (entries(state, CATALOG_NOT_NULL_KEY)?, Instant::now());
        Ok(Self { noted, seen: BTreeMap::new(), all_due: now, paused_until: now })
    }

    /// Looks at the tables that are due, and notes what differs. Call it only between transactions.
    pub(super) async fn follow(
        &mut self,
        read: impl AsyncFnOnce(&[TableName]) -> Result<Nullability>,
        feed: &mut Feed,
    ) {
        if Instant::now() < self.paused_until {
            return;
        }
        if Instant::now() >= self.all_due {
            (self.seen, self.all_due) = (BTreeMap::new(), Instant::now() + INTERVAL);
        }
        let (definitions, loads) = (feed.tables.definitions(), feed.tables.loads.all());
        self.seen.retain(|id, (seen, was_loading)| {
            *was_loading &= loads.contains_key(id);
            definitions.get(id).is_some_and(|it| Rc::ptr_eq(it, seen)) && *was_loading == loads.contains_key(id)
        });
        let due = definitions.values().filter(|it| !self.seen.contains_key(&it.id));
        let due: Vec<_> = due.map(|it| (it.clone(), loads.contains_key(&it.id))).collect();
        let gone: Vec<_> = self.noted.extract_if(.., |id, _| !definitions.contains_key(id)).collect();
        feed.for_each_table(gone, |feed, (id, _)| feed.note::<()>(format!("{CATALOG_NOT_NULL_KEY}{id}"), None));
        if due.is_empty() {
            return;
        }
        let found = match read(&due.iter().map(|(it, _)| it.table_name()).collect::<Vec<_>>()).await {
            Ok(found) => found,
            Err(error) => {
                tracing::debug!("cannot read which columns are NOT NULL: {}", error.summary());
                self.paused_until = Instant::now() + PAUSE_AFTER_FAILURE;
                return;
            }
        };
        feed.transact(|feed| {
            for (table, is_loading) in due {
                let (before, in_catalog) = (self.noted.get(&table.id), found.get(&table.table_name()));
                // The catalog may have a name that the stream has yet to reach.
                let is_not_null = |column: &&Column| match in_catalog.and_then(|it| it.get(&column.name)) {
                    Some(&is_not_null) => is_not_null,
                    None => before.is_some_and(|ids| ids.contains(&column.id)),
                };
                let mut ids: Vec<_> = table.columns.iter().filter(is_not_null).map(|column| column.id).collect();
                ids.retain(|&column| feed.tables.shapes.keeps_not_null(table.id, column));
                // A sink that begins with this load has not read the earlier note.
                if before.map_or(!ids.is_empty(), |before| *before != ids || is_loading) {
                    feed.note(format!("{CATALOG_NOT_NULL_KEY}{}", table.id), Some(&ids));
                    self.noted.insert(table.id, ids);
                }
                self.seen.insert(table.id, (table, is_loading));
            }
        });
    }
}
