//! Decides what txtrail makes of what a source reports, once for all engines.
//!
//! A source reports through a [`Feed`], and a reader fills a [`Spool`]. Neither asks what is published or being loaded.
//! Every change to the producer's state is a note in the transaction that caused it, so the state is always exactly what
//! the log says.

mod cascades;
mod chunk;
mod cursor;
mod feed;
pub(crate) mod former_names;
mod generated;
mod heritage;
mod left_out;
mod loads;
mod names;
mod not_null;
mod output;
mod reload;
mod rules;
mod shaping;
mod sink_tables;
mod sites;
mod spool;
mod tables;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use chunk::Chunks;
use not_null::NotNull;
use output::Output;
use sites::Sites;
use tables::Tables;
use txtrail_log::LeftOut;
use txtrail_log::state::Load;
use txtrail_runtime::config::{Config, OutputKind, Pattern};
use txtrail_runtime::link::{MessageBatch, ProducerState, QueueSender};
use txtrail_runtime::{ReloadRequest, Result, now_micros};
use txtrail_schemas::{Audience, Definition, Head, Mark, Operation, Resync, Step, TableId, TableName};

pub(crate) use cascades::{Link, Outcome, RECOMPUTED, effect};
pub(crate) use chunk::{ChunkSize, Chunking, Range};
pub(crate) use feed::{Annotation, Change, Feed, key_of};
pub(crate) use heritage::heritage_of;
pub(crate) use left_out::{Verdict, judge, may_leave_out, refusal, unprepared};
pub use names::is_own_name;
pub(crate) use names::{Listed, check_settings, unmatched};
pub(crate) use reload::{Alteration, NewTable, Reload, TYPE_CHANGED, changes_type, compare};
pub(crate) use rules::{
    Definitions, Rules, SourceColumn, SourceTable, TableNames, add_fills, same_name, stored_definitions,
};
pub(crate) use shaping::{Provenance, Shaped, ShapedTables, Shapes, forecast_shape};
pub(crate) use sites::{gained_sites, sites_of};
pub(crate) use spool::{Published, Rows, Spool, Turns};
pub(crate) use tables::STARTING_KEY;
pub(crate) use writer::Transaction;

use crate::source::Nullability;

/// A load with more rows ends in a transaction of its own, since a sink may have much to do there.
const SMALL_LOAD_ROWS: u64 = 10_000;

/// The session's side of the feed: what happens to the log and the loads without a source's report.
pub(crate) struct Capture {
    config: Arc<Config>,
    feed: Feed,
    chunks: Chunks,
    sites: Sites,
    not_null: NotNull,
}

impl Capture {
    pub(crate) fn new(
        config: Arc<Config>,
        head: Head,
        state: &ProducerState,
        batches: QueueSender<MessageBatch>,
    ) -> Result<Self> {
        let feed = Feed::new(Output::new(head, batches), Tables::new(&config, state)?);
        Ok(Self {
            feed,
            chunks: Chunks::new(config.source.load_rate),
            sites: Sites::new(state)?,
            not_null: NotNull::new(state)?,
            config,
        })
    }

    pub(crate) fn config(&self) -> &Arc<Config> {
        &self.config
    }

    pub(crate) fn feed(&mut self) -> &mut Feed {
        &mut self.feed
    }

    pub(crate) fn output(&mut self) -> &mut Output {
        &mut self.feed.output
    }

    pub(crate) fn loads(&self) -> &BTreeMap<TableId, Load> {
        self.feed.tables.loads.all()
    }

    /// Begins a session's first transaction. `voided` is the state of a stream that has ended in an accepted gap.
    pub(crate) fn begin_session(&mut self, voided: Option<ProducerState>) {
        let Feed { output, tables, .. } = &mut self.feed;
        let is_new = output.head().sequence == 0;
        if is_new {
            output.is_caught_up_to(now_micros());
        }
        output.begin_own();
        if let Some(state) = voided {
            output.put(Operation::Resync(Resync { sinks: Vec::new() }));
            state.into_keys().for_each(|key| output.forget(key));
        }
        if is_new {
            tables.set_starting(true, output);
        }
    }

    /// Takes the news that the published definitions are those of the source's catalog.
    pub(crate) fn settle(&mut self) -> Result<()> {
        let shaped = self.feed.tables.shapes.settle();
        self.feed.try_for_each_table(shaped, |feed, table| feed.tables.reshape(table, &mut feed.output))?;
        if self.config.source.uses_triggers() {
            self.sites.follow(&self.config, &mut self.feed);
        }
        self.feed.transact(|feed| {
            feed.tables.set_starting(false, &mut feed.output);
            feed.tables.left_out.settle(&mut feed.output);
        });
        Ok(())
    }

    pub(crate) fn left_out_tables(&self) -> usize {
        self.feed.tables.left_out.all().len()
    }

    /// Notes which columns are `NOT NULL`, of the tables that are due for a look.
    pub(crate) async fn follow_not_null(&mut self, read: impl AsyncFnOnce(&[TableName]) -> Result<Nullability>) {
        self.not_null.follow(read, &mut self.feed).await;
    }

    /// Queues the loads that `txtrail reload` has asked for. `after_resync` adds what a sink that begins there needs.
    pub(crate) fn serve(&mut self, request: ReloadRequest, after_resync: impl FnOnce(&mut Feed)) {
        let audience = Audience { sinks: request.sinks };
        if request.tables.is_empty() {
            self.feed.transact(|feed| {
                feed.output.put(Operation::Resync(Resync { sinks: audience.sinks.clone() }));
                after_resync(feed);
            });
            // A sink may begin here.
            for left_out in self.feed.tables.left_out.all().cloned().collect::<Vec<_>>() {
                self.feed.note(LeftOut::key(&left_out.table), Some(&left_out));
            }
        }
        let patterns: Vec<Pattern> = request.tables.iter().filter_map(|pattern| pattern.parse().ok()).collect();
        let is_asked_for = |table: &&Rc<Definition>| {
            request.tables.is_empty() || patterns.iter().any(|pattern| pattern.matches(&table.table_name()))
        };
        let asked: Vec<_> = self.feed.tables.definitions().values().filter(is_asked_for).cloned().collect();
        self.feed.for_each_table(asked, |feed, definition| {
            tracing::info!("{} will be loaded again, as asked", definition.table_name());
            feed.tables.define(definition, Some(audience.clone()), &mut feed.output);
        });
    }

    /// Drops the open transaction, if there is one. Only notes may follow, since definitions and loads are void with it.
    pub(crate) fn abort(&mut self) {
        self.feed.output.abort();
        self.feed.tables.loads.forget_changes();
    }

    /// Hands on the messages that are cut, and waits while the log is behind.
    pub(crate) async fn send(&mut self) -> Result<()> {
        self.feed.send().await
    }

    /// Says what a table's load reads next. Returns None while a column that its rules need is missing.
    pub(crate) fn next_range(&self, table: TableId, rows: u64) -> Option<(Rc<Definition>, Range)> {
        let (definition, load) = (self.feed.tables.definitions().get(&table)?, self.loads().get(&table)?);
        let range = match &load.reread[..] {
            [] => Range::After { key: load.after.clone(), rows },
            keys => Range::Keys(keys.to_vec()),
        };
        let lacks_column = self.feed.tables.shapes.find(table).is_some_and(|it| it.awaits_column());
        (!lacks_column).then(|| (definition.clone(), range))
    }

    /// Lists the tables whose loads have to wait for another table's.
    pub(crate) fn waiting_loads(&self) -> BTreeSet<TableId> {
        cascades::waiting_for_ancestors(&self.feed.tables)
    }

    /// Tells whether any sink takes a table. The rows of one that only lakes take are not loaded.
    pub(crate) fn has_sink(&self, table: &Definition) -> bool {
        !self.config.source.uses_triggers() || !sites_of(&self.config, &table.table_name()).is_empty()
    }

    /// Notes the marker at which a load that has been read to its end is exact.
    pub(crate) fn end_load_at(&mut self, table: TableId, marker: u64) {
        self.feed.tables.loads.end_at(table, marker);
    }

    pub(crate) fn end_passed_loads(&mut self, has_passed: impl Fn(u64) -> bool) {
        let ended = self.loads().iter().filter(|(_, load)| load.end.is_some_and(&has_passed));
        let (small, large): (Vec<_>, Vec<_>) =
            ended.map(|(&table, load)| (table, load.rows)).partition(|(_, rows)| *rows <= SMALL_LOAD_ROWS);
        let marked =
            small.iter().chain(&large).filter_map(|(table, _)| self.feed.tables.loads.take_marked_time(*table));
        // Versions take a load's time from the transaction that ends it, and the last probe may be older than its rows.
        if let Some(micros) =
            marked.max().filter(|_| self.config.sinks.iter().any(|it| it.writes(OutputKind::Versions)))
        {
            self.feed.output.is_caught_up_to(micros);
        }
        let end = |feed: &mut Feed, (table, rows)| {
            let is_filtered = feed.tables.shapes.find(table).is_some_and(|it| it.is_filtered());
            let counted = if is_filtered { " before its where" } else { "" };
            tracing::info!("loaded {}: {rows} rows{counted}", feed.tables.name(table).unwrap_or_default());
            feed.output.put(Operation::Mark(Mark { table, step: Step::LoadEnd }));
            feed.tables.loads.set(table, None);
        };
        self.feed.for_each_table(small, end);
        large.into_iter().for_each(|load| self.feed.transact(|feed| end(feed, load)));
    }
}
