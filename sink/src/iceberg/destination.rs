//! Serves a session with a lake. A batch's commit only keeps it pending, and one Iceberg commit takes many batches.
//!
//! What is pending always ends where a source transaction does, unless one is open, which savepoints can undo. A failure
//! that none covers gives up all that is pending, and the log is read again from the last Iceberg commit.

use std::rc::Rc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use txtrail_iceberg::{Cache, Lake, MAIN, State};
use txtrail_runtime::config::OutputKind;
use txtrail_runtime::db::iceberg::Address;
use txtrail_runtime::erasure::Erasure;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::metrics::{self, METRICS};
use txtrail_runtime::{Error, ErrorKind, ReloadRequest, Result, failpoint};
use txtrail_schemas::{Gap, Mark, Note, Step, TableId};

use super::own_tables::{self, OwnTable};
use super::tables::{Tables, append_only};
use super::writer::{Backlog, Writer};
use super::{IcebergTarget, definitions, erasure, loads, naming, retention, routes, rows, state};
use crate::destination::{Batch, BatchPolicy, Checkpoint, Commit, Destination, LoadStep, TableEvent, TransactionEnd};
use crate::plan::{Catalog, ChangeSeq, Entry, ReplicaState, TableRecord};
use crate::shaping::{storable, unstorable};

/// With this many bytes of rows pending, the commit does not wait for its time.
const MUCH_BYTES: usize = 128 << 20;
/// How long a change of a table's state waits for its commit.
const NEWS_INTERVAL: Duration = Duration::from_secs(5);
/// How long a checkpoint that only heartbeats have moved waits.
const IDLE_INTERVAL: Duration = Duration::from_secs(10);
/// How long a run that ends once it has caught up waits, unless its last message is a heartbeat.
const AWAITED_INTERVAL: Duration = Duration::from_secs(2);
/// How often a REST catalog is asked for requests.
const REQUEST_INTERVAL: Duration = Duration::from_secs(1);
/// How often a sink that commits no rows does its upkeep, and for how many source tables that it has not opened yet.
const UPKEEP_INTERVAL: Duration = Duration::from_secs(60);
const UPKEEP_TABLES: usize = 16;
/// Begins the key of the note by which the producer answers `txtrail wait`.
const WAITED_KEY: &str = "waited/";

pub(crate) struct IcebergDestination {
    catalog: Rc<dyn txtrail_iceberg::Catalog>,
    cache: Cache,
    lake: Lake,
    writer: Writer,
    checkpoint: Checkpoint,
    /// The state of the last Iceberg commit, and its checkpoint.
    durable: (State, Checkpoint),
    /// A failure has left the pending work in the middle of a transaction.
    is_spoilt: bool,
    /// A commit of this session has moved the checkpoint. The producer in this process is not ready before that.
    has_progressed: bool,
    ends_with_heartbeat: bool,
    /// The tables that have yet to follow a change of the column rules.
    with_new_rules: Vec<TableId>,
    /// The tables that upkeep has yet to open.
    unopened: Vec<TableId>,
    times: Times,
    _announcement: Option<std::fs::File>,
}

/// When each thing was last done.
struct Times {
    commit: Instant,
    commit_of_work: Instant,
    upkeep: Instant,
    requests: Instant,
    gauges: Option<Instant>,
    purge: Option<Instant>,
}

impl IcebergDestination {
    pub(crate) async fn connect(target: &IcebergTarget) -> Result<Self> {
        target.admit_cache()?;
        let (catalog, cache, now) = (target.catalog(true).await?, target.cache()?, Instant::now());
        let tables = Tables::new(target, catalog.clone(), cache.clone());
        Ok(Self {
            lake: target.lake_in(catalog.clone()).await?,
            catalog,
            cache,
            writer: Writer::new(target, tables, State::default(), Vec::new()),
            checkpoint: Checkpoint::default(),
            durable: Default::default(),
            is_spoilt: false,
            has_progressed: false,
            ends_with_heartbeat: false,
            with_new_rules: Vec::new(),
            unopened: Vec::new(),
            _announcement: target.announce(),
            times: Times { commit: now, commit_of_work: now, upkeep: now, requests: now, gauges: None, purge: None },
        })
    }

    /// Starts from the last Iceberg commit, and returns its notes.
    async fn reload(&mut self) -> Result<ProducerState> {
        let (target, state) = (self.writer.target.clone(), self.lake.resume().await?);
        let (stored, notes) = state::read(&state, self.lake.requests().await?)?;
        self.unopened = stored.records.iter().map(|record| record.definition.id).collect();
        let tables = Tables::new(&target, self.catalog.clone(), self.cache.clone());
        self.writer = Writer::new(&target, tables, state.clone(), stored.records);
        self.writer.position = ChangeSeq::new(stored.checkpoint.head.clock_micros, stored.checkpoint.head.change + 1);
        (self.checkpoint, self.durable, self.is_spoilt) =
            (stored.checkpoint.clone(), (state, stored.checkpoint), false);
        Ok(notes)
    }

    /// Gives a stop its true cause, if another copy of the sink has changed the tables meanwhile.
    async fn explain<T>(&mut self, outcome: Result<T>) -> Result<T> {
        match outcome {
            Err(error) if !matches!(error.kind(), ErrorKind::Transient | ErrorKind::Superseded) => {
                Err(match self.lake.read_state().await {
                    Ok(Some(found)) if found.rank > self.durable.0.rank => {
                        Error::new(ErrorKind::Superseded, "the checkpoint has moved: another copy of this sink runs")
                    }
                    _ => error,
                })
            }
            outcome => outcome,
        }
    }

    async fn take_event(&mut self, event: TableEvent, at: &Entry<()>) -> Result<()> {
        let writer = &mut self.writer;
        writer.begin();
        writer.position = at.seq();
        match event {
            TableEvent::Define(define) => definitions::define(writer, *define).await?,
            TableEvent::Mark(Mark { table, step: Step::LoadStart }) => loads::start(writer, table).await?,
            TableEvent::Mark(Mark { table, step: Step::LoadEnd }) => loads::end(writer, table).await?,
            TableEvent::Mark(Mark { table, step }) => definitions::retire(writer, table, step == Step::Dropped).await?,
            TableEvent::Truncate(entries) => rows::truncate(writer, &entries).await?,
            TableEvent::Call(call) => match &call.document {
                Some(document) => writer.own_rows.add_document(&writer.target, at, &call.name, document),
                None => refuse_call(writer, at, &call.name)?,
            },
            TableEvent::Gap(Gap { table, detail }) => {
                let name = writer.catalog.find(table).map(|record| record.definition.table_name());
                if let Some(name) = name.filter(|name| writer.target.settings.takes(name)) {
                    writer.event_by_name("gap", Some(&name), &detail);
                }
            }
            TableEvent::LeftOut(left_out) if writer.target.settings.takes(&left_out.table) => {
                writer.event_by_name("left_out", Some(&left_out.table), &left_out.cause);
            }
            // Every field is optional, and no pipeline has a lake as its source.
            TableEvent::LeftOut(_) | TableEvent::NotNull { .. } | TableEvent::Lineage(_) => {}
            TableEvent::Rules(event) => definitions::follow_rules(writer, event).await?,
            TableEvent::SourceRules { table, withheld } => definitions::follow_source_rules(writer, table, withheld),
            TableEvent::Erase(erasure) => {
                writer.backlog.is_awaited = true;
                Box::pin(erasure::carry_out(writer, &erasure, self.checkpoint.head.stream)).await?;
            }
            TableEvent::Overlap(table) => _ = writer.undisturbed.remove(&table),
            TableEvent::Hole { why, is_new_stream } => definitions::retire_all(writer, &why, is_new_stream).await?,
        }
        Ok(())
    }

    /// Writes whole transactions, many at once. One that is large or has a refused change is written by itself.
    async fn take_batch(&mut self, Batch { entries, ends }: &Batch) -> Result<()> {
        let (mut start, mut rest, mut refused) = (0, &ends[..], usize::MAX);
        while let Some(first) = rest.first() {
            let reach = start + rows::slice_length(&self.writer, &entries[start..refused.min(entries.len())]);
            let whole = if self.writer.is_open() { 0 } else { rest.partition_point(|end| end.entries <= reach) };
            let (taken, later) = rest.split_at(whole.max(1));
            let end = taken.last().unwrap_or(first).entries;
            self.writer.begin();
            if whole == 0 {
                rows::write(&mut self.writer, &entries[start..end]).await?;
                refused = usize::MAX;
            } else if let Err(refusal) = rows::try_write(&mut self.writer, &entries[start..end]).await? {
                self.writer.roll_back()?;
                refused = start + refusal.place;
                continue;
            }
            self.close(taken).await?;
            (start, rest) = (end, later);
        }
        Ok(())
    }

    async fn take_run(&mut self, run: Vec<Vec<LoadStep>>, ends: &[TransactionEnd]) -> Result<()> {
        let defined = run.iter().flatten().filter_map(|step| match step {
            LoadStep::Event(Entry { change: TableEvent::Define(define), .. }) => Some(&define.definition),
            _ => None,
        });
        routes::create_ahead(&mut self.writer, defined).await;
        for (steps, end) in run.into_iter().zip(ends) {
            let is_heartbeat = steps.is_empty();
            for step in steps {
                self.writer.begin();
                match step {
                    LoadStep::Rows(rows) => rows::write(&mut self.writer, &rows).await?,
                    LoadStep::Event(event) => {
                        let at = event.with(());
                        self.take_event(event.change, &at).await?
                    }
                }
            }
            self.close(std::slice::from_ref(end)).await?;
            self.ends_with_heartbeat = is_heartbeat;
        }
        Ok(())
    }

    /// Ends the transactions whose changes have been written, and makes an Iceberg commit if one is due.
    async fn close(&mut self, ends: &[TransactionEnd]) -> Result<()> {
        self.is_spoilt = true;
        let writer = &mut self.writer;
        writer.release();
        loads::adopt_whole(writer).await?;
        for end in ends {
            if end.transaction.in_acd.get() {
                writer.own_rows.add_transaction(&writer.target, &end.transaction, end.changes);
            }
            for Note { key, value } in &end.notes {
                // A request that Kafka has taken over may have a key that this target must not see.
                let value = value.as_ref().filter(|_| !Erasure::is_request_key(key));
                let value = value.and_then(|value| storable(&writer.catalog, key, value)).map(String::from);
                writer.backlog.is_awaited |= key.starts_with(WAITED_KEY) || Erasure::is_request_key(key);
                writer.backlog.has_news |= ReloadRequest::is_key(key);
                writer.set_note(key, value);
            }
        }
        own_tables::write(writer).await?;
        if let Some(last) = ends.last() {
            state::advance(&mut writer.state, &self.checkpoint, &last.checkpoint);
            (self.checkpoint, self.ends_with_heartbeat) = (last.checkpoint.clone(), last.transaction.id.is_empty());
        }
        self.is_spoilt = false;
        // Some sessions never rest between two transactions.
        if self.writer.tables.has_moves() || self.writer.backlog.has_work && self.is_due() {
            self.store().await
        } else {
            Ok(())
        }
    }

    fn is_due(&self) -> bool {
        let (Backlog { bytes, has_work, has_news, is_awaited, .. }, times) = (&self.writer.backlog, &self.times);
        let interval = self.writer.target.commit_interval();
        let is_time = match has_work {
            true => times.commit_of_work.elapsed() >= interval,
            false => times.commit.elapsed() >= interval.min(IDLE_INTERVAL),
        };
        is_time || *is_awaited || *bytes >= MUCH_BYTES || *has_news && times.commit.elapsed() >= NEWS_INTERVAL
    }

    /// Makes an Iceberg commit of all that is pending. No transaction is open.
    async fn store(&mut self) -> Result<()> {
        let Backlog { has_work, loaded, served, .. } = std::mem::take(&mut self.writer.backlog);
        let has_moves = self.writer.tables.has_moves();
        if has_work || has_moves || self.writer.state != self.durable.0 {
            self.is_spoilt = true;
            let (mut tables, moves) = self.writer.tables.pending();
            self.lake.commit(&self.writer.state, &mut tables, moves).await?;
            self.has_progressed |= self.checkpoint != self.durable.1;
            (self.durable, self.is_spoilt) = ((self.writer.state.clone(), self.checkpoint.clone()), false);
            self.times.commit = Instant::now();
            failpoint("sink.after_flush");
        }
        if !served.is_empty() {
            let waiting = self.lake.requests().await?;
            for key in served.iter().filter(|key| waiting.contains_key(*key)) {
                self.lake.put_request(key, None).await?;
            }
        }
        if has_moves {
            self.writer.tables.settle_moves();
            self.writer.routes.clear();
        }
        if has_work {
            self.report_conflicts(&loaded)?;
            self.keep_up().await?;
            // If upkeep counted toward the interval, a slow one would leave each commit a single batch.
            self.times.commit_of_work = Instant::now();
        }
        Ok(())
    }

    /// Records the changes that have conflicted with their replicas, which shows only when they are committed.
    fn report_conflicts(&mut self, loaded: &foldhash::HashSet<TableId>) -> Result<()> {
        let (writer, mut found) = (&mut self.writer, Vec::new());
        for record in writer.catalog.records() {
            let Some(slot) = record.replica.as_ref().and_then(|it| writer.tables.slot(&it.name, MAIN)) else {
                continue;
            };
            let conflicts = writer.tables.get(slot)?.take_conflicts();
            if conflicts.missing + conflicts.replaced > 0 && !loaded.contains(&record.definition.id) {
                found.push((record.definition.table_name(), conflicts));
            }
        }
        for (name, conflicts) in found {
            let (missing, replaced) = (conflicts.missing, conflicts.replaced);
            let detail = format!(
                "updates and deletes that found no row: {missing}; rows that a new one with their key replaced: {replaced}"
            );
            tracing::warn!("repaired {name}: {detail}");
            METRICS.repairs.with_label_values(&["sink", &writer.target.settings.name]).inc_by(missing + replaced);
            writer.event_by_name("repair", Some(&name), &detail);
        }
        Ok(())
    }

    /// Compacts and expires. No table has anything pending.
    async fn keep_up(&mut self) -> Result<()> {
        self.is_spoilt = true;
        self.lake.keep_up(&mut self.writer.tables.pending().0).await?;
        (self.is_spoilt, self.times.upkeep) = (false, Instant::now());
        Ok(())
    }

    /// Opens some of the tables that get no changes, since their snapshots must expire too.
    async fn open_for_upkeep(&mut self) -> Result<()> {
        let writer = &mut self.writer;
        for table in self.unopened.split_off(self.unopened.len().saturating_sub(UPKEEP_TABLES)) {
            let Some(record) = writer.catalog.find(table).cloned() else { continue };
            let open = async {
                if let Some(replica) = &record.replica {
                    routes::open_rows(writer, replica, MAIN).await?;
                }
                for history in [&record.ct, &record.acd].into_iter().flatten() {
                    writer.tables.open(&history.name, MAIN, append_only).await?;
                }
                Result::Ok(())
            };
            // A table's next change meets the same error.
            if let Err::<(), Error>(error) = open.await {
                tracing::warn!("no upkeep for {}: {}", record.definition.table_name(), error.summary());
            }
        }
        for own in OwnTable::ALL.into_iter().filter(|_| self.unopened.is_empty()) {
            own.open(writer).await?;
        }
        Ok(())
    }

    async fn do_chores(&mut self) -> Result<()> {
        for table in std::mem::take(&mut self.with_new_rules) {
            self.writer.begin();
            routes::open(&mut self.writer, table).await?;
            self.writer.backlog.is_awaited = true;
        }
        let purge_interval = crate::retention::interval(&self.writer.target.settings);
        if purge_interval.is_some_and(|interval| self.times.purge.is_none_or(|done| done.elapsed() >= interval)) {
            retention::purge(&mut self.writer).await?;
            self.times.purge = Some(Instant::now());
        }
        if self.writer.backlog.is_awaited || self.writer.own_rows.len() > 0 {
            self.close(&[]).await?;
        }
        if !self.writer.backlog.has_work && self.times.upkeep.elapsed() >= UPKEEP_INTERVAL {
            self.open_for_upkeep().await?;
            self.keep_up().await?;
        }
        Ok(())
    }

    async fn flush_all(&mut self, notes: &[Note]) -> Result<Checkpoint> {
        if self.is_spoilt {
            self.reload().await?;
        }
        let (requests, own): (Vec<_>, Vec<_>) = notes.iter().partition(|note| state::is_request(&note.key));
        own.into_iter().for_each(|note| self.writer.set_note(&note.key, note.value.clone()));
        // The commit may leave events about its conflicts.
        for _ in 0..2 {
            self.close(&[]).await?;
            self.store().await?;
        }
        for Note { key, value } in requests {
            self.lake.put_request(key, value.as_deref()).await?;
        }
        Ok(self.checkpoint.clone())
    }
}

/// Stops at a method call, or skips it with an event if `on_error` allows that.
fn refuse_call(writer: &mut Writer, at: &Entry<()>, name: &str) -> Result<()> {
    let why = format!("cannot call {name:?}, since a lake runs no methods");
    if writer.target.settings.on_error == txtrail_runtime::config::OnError::Stop {
        return Err(Error::new(ErrorKind::Refused, why)
            .detail(at.transaction.describe())
            .help("set on_error = \"suspend\" to skip such calls, and start again"));
    }
    tracing::warn!("{why}; it is skipped");
    writer.event("discard", None, &why);
    Ok(())
}

#[async_trait(?Send)]
impl Destination for IcebergDestination {
    fn batching(&self) -> BatchPolicy {
        let [flush_after_quiet, flush_interval] = [50, 1000].map(Duration::from_millis);
        BatchPolicy { max_bytes: 16 << 20, flush_after_quiet, flush_interval }
    }

    fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    fn catalog(&self) -> &Catalog {
        &self.writer.catalog
    }

    async fn resume(&mut self) -> Result<ProducerState> {
        let mut notes = self.reload().await?;
        let catalog = &self.writer.catalog;
        let is_behind = |record: &&TableRecord| {
            let now = catalog.map(&naming(&record.definition), record.definition.source().clone(), Some(record));
            record.state != ReplicaState::Retired && record.has_place() && now.ok().as_ref() != Some(&record.definition)
        };
        self.with_new_rules = catalog.records().filter(is_behind).map(|record| record.definition.id).collect();
        // Each of these is loaded if it enters the settings again.
        let unmarked = catalog.records().filter(|it| it.state == ReplicaState::Suspended && !it.unwanted);
        let unwanted: Vec<_> =
            unmarked.filter(|it| !catalog.wants(&it.definition, OutputKind::Replica)).cloned().collect();
        // A hole in the log may have hidden the end of a load.
        let corrections = unstorable(catalog, &mut notes);
        unwanted.into_iter().for_each(|record| self.writer.save(TableRecord { unwanted: true, ..record }));
        self.flush(&corrections).await.map(|_| notes)
    }

    async fn write(&mut self, changes: &[Entry]) -> Result<Commit> {
        self.writer.begin();
        let outcome = rows::write(&mut self.writer, changes).await;
        self.explain(outcome).await.map(|()| Commit::Done)
    }

    async fn table_event(&mut self, event: TableEvent, at: &Entry<()>) -> Result<Commit> {
        let outcome = self.take_event(event, at).await;
        self.explain(outcome).await.map(|()| Commit::Done)
    }

    async fn commit(&mut self, batch: &Batch) -> Result<Commit> {
        let outcome = self.take_batch(batch).await;
        self.explain(outcome).await.map(|()| Commit::Done)
    }

    async fn commit_run(&mut self, run: Vec<Vec<LoadStep>>, ends: &[TransactionEnd]) -> Result<Commit> {
        let outcome = self.take_run(run, ends).await;
        self.explain(outcome).await.map(|()| Commit::Done)
    }

    async fn abort(&mut self) -> Result<()> {
        if self.is_spoilt { self.reload().await.map(drop) } else { self.writer.roll_back() }
    }

    async fn flush(&mut self, notes: &[Note]) -> Result<Checkpoint> {
        let outcome = self.flush_all(notes).await;
        self.explain(outcome).await
    }

    async fn flush_if_due(&mut self, is_awaited: bool) -> Result<Checkpoint> {
        let is_last = is_awaited && (self.ends_with_heartbeat || self.times.commit.elapsed() >= AWAITED_INTERVAL);
        if is_last || !self.has_progressed || self.is_due() {
            self.flush(&[]).await
        } else {
            Ok(self.durable.1.clone())
        }
    }

    async fn maintain(&mut self) -> Result<Commit> {
        if metrics::is_served() && self.times.gauges.is_none_or(|set| set.elapsed() > Duration::from_secs(1)) {
            let (catalog, labels) = (&self.writer.catalog, ["sink", &self.writer.target.settings.name]);
            METRICS.parked_changes.with_label_values(&labels).set(0.0);
            METRICS.suspended_tables.with_label_values(&labels).set(catalog.suspended().count() as f64);
            self.times.gauges = Some(Instant::now());
        }
        let outcome = if self.writer.is_open() { Ok(()) } else { self.do_chores().await };
        self.explain(outcome).await.map(|()| Commit::Done)
    }

    async fn finish(&mut self) -> Result<Commit> {
        self.abort().await.map(|()| Commit::Done)
    }

    async fn suspend(&mut self, tables: &[TableId], why: &str) -> Result<()> {
        for &table in tables {
            let mut record = self.writer.catalog.get(table)?.clone();
            definitions::suspend(&mut self.writer, &mut record, why).await?;
            self.writer.save(record);
        }
        self.flush(&[]).await.map(drop)
    }

    async fn reload_requests(&mut self) -> Result<ProducerState> {
        if matches!(self.writer.target.address, Address::Rest(_)) && self.times.requests.elapsed() < REQUEST_INTERVAL {
            return Ok(ProducerState::new());
        }
        self.times.requests = Instant::now();
        Ok(self.lake.requests().await?.into_iter().filter(|(key, _)| ReloadRequest::is_key(key)).collect())
    }
}
