//! Serves a session with a SQL database: replica, history and checkpoint share each transaction.

mod run;

use std::rc::Rc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use txtrail_runtime::config::OutputKind;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::metrics::{self, METRICS};
use txtrail_runtime::{Result, failpoint};
use txtrail_schemas::{Gap, Mark, Note, Step, TableId};

use super::calls::{self, Documents};
use super::database::Database;
use super::erasure::Erasures;
use super::holds::Holds;
use super::loads;
use super::loops::Loops;
use super::rows::Rows;
use super::tables::columns;
use super::unfit::UnfitTally;
use super::workers::Workers;
use super::writer::{Writer, without_replay};
use super::{commit, definitions, large, loosen, rules, truncate, versions};
use crate::destination::{
    Batch, BatchPolicy, Checkpoint, Commit, Destination, Flow, LoadStep, TableEvent, TransactionEnd,
};
use crate::plan::versions::VersionsState;
use crate::plan::{Catalog, Checks, Entry, SourceTransaction};
use crate::shaping::unstorable;

/// How often an open transaction shows that it is alive.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(5);
/// How long what is known of the target's tables is trusted, since others may alter them.
const STRUCTURE_LIFE: Duration = Duration::from_secs(60);
/// A sink that commits nothing for this long, not even a heartbeat, looks for a cutover's mark by itself.
const SILENCE: Duration = Duration::from_secs(7);

pub(crate) struct SqlDestination {
    database: Database,
    writer: Writer,
    workers: Workers,
    holds: Holds,
    /// Shadows may have rows of workers whose chunks are to come again.
    has_stray_rows: bool,
    documents: Documents,
    erasures: Erasures,
    loops: Loops,
    unfit: UnfitTally,
    /// The tables that have yet to follow a change of the column rules.
    with_new_rules: Vec<TableId>,
    /// The source transaction whose changes came last.
    current: Rc<SourceTransaction>,
    shown_alive: Instant,
    inspected: Instant,
    /// The message at which the checkpoint was last seen to stand, and since when.
    standing: (u64, Instant),
    /// When the gauges were last set.
    measured: Option<Instant>,
}

impl SqlDestination {
    pub(crate) async fn connect(database: &Database, load_workers: usize) -> Result<Self> {
        let mut writer = Writer::connect(database, Checks::AtCommit).await?;
        writer.transaction.target().evict_frozen_copy().await?;
        columns::admit_types(writer.transaction.target(), database.settings()).await?;
        let ((documents, loops, unfit, with_new_rules, current, measured), now) = (Default::default(), Instant::now());
        let load_workers = if writer.transaction.dialect().has_one_writer { 1 } else { load_workers };
        Ok(Self {
            database: database.clone(),
            workers: Workers::new(database, load_workers),
            holds: Holds::new(database),
            has_stray_rows: true,
            writer,
            documents,
            erasures: Erasures::default(),
            loops,
            unfit,
            with_new_rules,
            current,
            shown_alive: now,
            inspected: now,
            standing: (0, now),
            measured,
        })
    }

    fn follow(&mut self, source: &Rc<SourceTransaction>) {
        if !Rc::ptr_eq(&self.current, source) {
            self.writer.transaction.follow(source);
            self.current = source.clone();
        }
    }

    /// Comes before each piece of work.
    async fn prepare(&mut self) -> Flow {
        self.writer.transaction.forget_structures();
        if std::mem::take(&mut self.has_stray_rows) {
            Box::pin(self.workers.dismiss(&mut self.writer)).await?;
        }
        Ok(())
    }

    /// Comes before these changes are written.
    async fn prepare_for(&mut self, changes: &[Entry]) -> Flow {
        self.prepare().await?;
        self.holds.admit(&mut self.writer, changes).await?;
        self.follow_rules(changes).await
    }

    /// Does what the column rules ask for ahead of these changes. That is committed by itself if nothing else is open,
    /// since a batch that fails is undone and then committed in parts.
    async fn follow_rules(&mut self, changes: &[Entry]) -> Flow {
        let (was_open, writer) = (self.writer.transaction.is_open(), &mut self.writer);
        for table in std::mem::take(&mut self.with_new_rules) {
            if writer.tables.catalog().find(table).is_some() {
                writer.tables.open(&mut writer.transaction, table).await?;
            }
        }
        self.unfit.add(writer, changes).await?;
        if writer.transaction.is_open() && !was_open {
            writer.transaction.commit(None).await?;
        }
        Ok(())
    }

    async fn take_event(&mut self, event: TableEvent, at: &Entry<()>) -> Flow {
        let writer = &mut self.writer;
        writer.transaction.move_to(at.seq());
        writer.transaction.begin().await?;
        if matches!(event, TableEvent::Define(_) | TableEvent::Mark(_) | TableEvent::Rules(_)) {
            versions::flush(writer).await?;
        }
        match event {
            TableEvent::Define(define) => definitions::define(writer, *define).await,
            TableEvent::Mark(Mark { table, step: Step::LoadStart }) => writer.loads().start(table).await,
            TableEvent::Mark(Mark { table, step: Step::LoadEnd }) => loads::end(writer, &[table]).await,
            TableEvent::Mark(Mark { table, step }) => definitions::retire(writer, table, step == Step::Dropped).await,
            TableEvent::Truncate(entries) => {
                truncate::truncate(writer, &entries).await?;
                versions::truncate(writer, &entries).await
            }
            TableEvent::Call(call) => match &call.document {
                Some(document) => self.documents.store(writer, at, &call.name, document).await,
                None => Ok(calls::take_call(writer, &at.with(*call)).await?),
            },
            TableEvent::Gap(Gap { table, detail }) => {
                let definition = writer.tables.catalog().find(table).map(|record| record.definition.source());
                if let Some(definition) = definition.filter(|it| writer.tables.settings().takes(&it.table_name())) {
                    writer.transaction.event("gap", definition, &detail);
                }
                Ok(())
            }
            TableEvent::LeftOut(left_out) => {
                if writer.tables.settings().takes(&left_out.table) {
                    writer.transaction.event_by_name("left_out", Some(&left_out.table), &left_out.cause);
                }
                Ok(())
            }
            TableEvent::Lineage(Note { key, value }) => {
                let (settings, naming) = (writer.tables.settings(), &writer.transaction.dialect().naming);
                Ok(self.loops.admit(settings, naming, &key, &value.unwrap_or_default()).await?)
            }
            TableEvent::NotNull { table, columns } => loosen::follow_not_null(writer, table, columns).await,
            TableEvent::Rules(event) => rules::follow(writer, event).await,
            TableEvent::SourceRules { table, withheld } => rules::follow_source(writer, table, withheld).await,
            TableEvent::Erase(erasure) => self.erasures.take(writer, &erasure, &at.transaction).await,
            // With its key, the shadow takes a chunk's rows in place of those that it has.
            TableEvent::Overlap(table) => writer.tables.index_shadow(&mut writer.transaction, table).await,
            TableEvent::Hole { why, is_new_stream } => definitions::retire_all(writer, &why, is_new_stream).await,
        }
    }

    /// Does what is due between transactions. With `waits`, no load's end is left to do.
    async fn tend_loads(&mut self, waits: bool) -> Flow {
        self.prepare().await?;
        self.erasures.catch_up(&mut self.writer, &mut self.holds).await?;
        self.holds.advance(&mut self.writer, waits).await?;
        self.workers.close_if_idle(&mut self.writer).await
    }

    async fn look_for_fence(&mut self) -> Result<()> {
        let (sequence, (before, since)) = (self.checkpoint().head.sequence, self.standing);
        if sequence == before && since.elapsed() < SILENCE {
            return Ok(());
        }
        self.standing = (sequence, Instant::now());
        let (store, target) = self.writer.transaction.parts();
        if sequence == before { store.refusal(target).await?.map_or(Ok(()), Err) } else { Ok(()) }
    }

    async fn measure(&mut self) -> Result<()> {
        let Writer { transaction, tables, parking } = &mut self.writer;
        if self.measured.is_none_or(|when| when.elapsed().as_millis() as usize > 1000 + parking.count()) {
            self.measured = Some(Instant::now());
            // `txtrail errors` may have taken some out.
            if parking.count() > 0 {
                parking.reload(transaction.target()).await?;
            }
            let labels = ["sink", &tables.settings().name];
            METRICS.parked_changes.with_label_values(&labels).set(parking.count() as f64);
            METRICS.suspended_tables.with_label_values(&labels).set(tables.catalog().suspended().count() as f64);
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Destination for SqlDestination {
    fn batching(&self) -> BatchPolicy {
        let [flush_after_quiet, flush_interval] = [20, 1000].map(Duration::from_millis);
        BatchPolicy { max_bytes: 24 << 20, flush_after_quiet, flush_interval }
    }

    fn checkpoint(&self) -> &Checkpoint {
        self.writer.transaction.checkpoint()
    }

    fn catalog(&self) -> &Catalog {
        self.writer.tables.catalog()
    }

    async fn resume(&mut self) -> Result<ProducerState> {
        self.writer.transaction.read_checkpoint().await?;
        self.writer.reload().await?;
        self.writer.tables.follow_constants(&mut self.writer.transaction, &self.database).await?;
        self.holds.resume(&mut self.writer).await?;
        self.with_new_rules = self.writer.tables.with_new_rules(&self.writer.transaction.dialect().naming);
        let (store, target) = self.writer.transaction.parts();
        let (mut state, catalog) = (store.read_state(target).await?, self.writer.tables.catalog());
        self.erasures = Erasures::resume(&state);
        self.loops = Loops::new(catalog.records().next().is_none());
        self.loops.admit_all(catalog.settings(), &target.dialect().naming, &state).await?;
        // A hole in the log may have hidden the end of a load.
        let corrections = unstorable(catalog, &mut state);
        self.writer.tables.mark_unwanted(&mut self.writer.transaction).await?;
        if !corrections.is_empty() || self.writer.transaction.is_open() {
            self.flush(&corrections).await?;
        }
        Ok(state)
    }

    async fn write(&mut self, changes: &[Entry]) -> Result<Commit> {
        changes.first().into_iter().for_each(|first| self.follow(&first.transaction));
        let write = async {
            self.prepare_for(changes).await?;
            if versions::must_alternate(&self.writer, changes) {
                return Box::pin(versions::write_alternately(&mut self.writer, changes)).await;
            }
            for some in changes.chunk_by(|one, next| !one.is_large() && !next.is_large()) {
                if !(some[0].is_large() && Box::pin(large::try_apply(&mut self.writer, &some[0])).await?) {
                    Rows::new(&mut self.writer).apply(some).await?;
                }
            }
            Box::pin(versions::add(&mut self.writer, changes)).await
        };
        Commit::of(write.await)
    }

    async fn table_event(&mut self, event: TableEvent, at: &Entry<()>) -> Result<Commit> {
        self.follow(&at.transaction);
        let take = async {
            self.prepare().await?;
            self.holds.make_way(&mut self.writer, &event).await?;
            self.take_event(event, at).await
        };
        Commit::of(take.await)
    }

    async fn commit_run(&mut self, run: Vec<Vec<LoadStep>>, ends: &[TransactionEnd]) -> Result<Commit> {
        Commit::of(self.take_run(run, ends).await)
    }

    async fn fill(&mut self, steps: &mut [LoadStep], sequence: u64) -> Result<Commit> {
        let fill = async {
            self.prepare_for(&[]).await?;
            self.workers.fill((&mut self.writer, &mut self.unfit), steps.iter_mut().collect(), sequence).await
        };
        Commit::of(fill.await)
    }

    async fn commit(&mut self, batch: &Batch) -> Result<Commit> {
        batch.ends.last().into_iter().for_each(|last| self.follow(&last.transaction));
        let commit = async {
            self.prepare_for(&batch.entries).await?;
            commit::commit(&mut self.writer, batch).await.map(|()| self.unfit.flush(self.writer.tables.catalog()))
        };
        Commit::of(commit.await)
    }

    async fn abort(&mut self) -> Result<()> {
        self.unfit = UnfitTally::default();
        self.has_stray_rows |= self.workers.are_ahead(&self.writer);
        self.writer.rollback().await
    }

    /// One synchronous commit makes all those before it durable too.
    async fn flush(&mut self, notes: &[Note]) -> Result<Checkpoint> {
        let transaction = &mut self.writer.transaction;
        transaction.begin().await?;
        let writes: Vec<_> =
            notes.iter().map(|it| transaction.store().state_write(&it.key, it.value.as_deref())).collect();
        transaction.queue().extend(writes);
        transaction.commit(None).await?;
        failpoint("sink.after_flush");
        Ok(transaction.checkpoint().clone())
    }

    async fn maintain(&mut self) -> Result<Commit> {
        if self.writer.transaction.is_open() {
            if self.shown_alive.elapsed() > KEEP_ALIVE_INTERVAL {
                self.writer.transaction.target().keep_alive().await?;
                self.shown_alive = Instant::now();
            }
            return Ok(Commit::Done);
        }
        if self.inspected.elapsed() > STRUCTURE_LIFE {
            self.writer.tables.close(|_| true);
            self.inspected = Instant::now();
        }
        self.look_for_fence().await?;
        if metrics::is_served() {
            self.measure().await?;
        }
        Commit::of(self.tend_loads(false).await)
    }

    fn is_at_work(&self) -> bool {
        self.holds.is_at_work()
    }

    async fn finish(&mut self) -> Result<Commit> {
        self.abort().await?;
        Commit::of(self.tend_loads(true).await)
    }

    async fn suspend(&mut self, tables: &[TableId], why: &str) -> Result<()> {
        without_replay(self.holds.end(&mut self.writer, |record, _| tables.contains(&record.definition.id)).await)?;
        for &table in tables {
            let (catalog, record) = (self.catalog(), self.catalog().get(table)?);
            let [is_replica, is_versions] = [
                record.unwanted && catalog.wants(&record.definition, OutputKind::Replica),
                catalog.has_versions(record, VersionsState::Waiting),
            ];
            if is_versions {
                without_replay(versions::suspend(&mut self.writer, table, why).await)?;
            }
            if is_replica || !is_versions {
                without_replay(self.writer.loads().suspend(table, why).await)?;
            }
        }
        self.flush(&[]).await.map(drop)
    }

    async fn reload_requests(&mut self) -> Result<ProducerState> {
        let (store, target) = self.writer.transaction.parts();
        store.read_requests(target).await
    }
}
