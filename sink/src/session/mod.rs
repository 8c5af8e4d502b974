//! One stretch of work between the log and a destination, from its checkpoint on: when to read, commit, flush and end.

mod added_tables;
mod batcher;
mod health;
mod items;
mod limit;
#[cfg(test)]
mod tests;

use std::rc::Rc;
use std::time::{Duration, Instant};

use tokio::sync::watch;
use txtrail_log::feed::{Delivery, Feed, FeedEnd, Input, Received, Start};
use txtrail_runtime::config::Config;
use txtrail_runtime::link::{LocalProducer, ProducerState};
use txtrail_runtime::metrics::Stage;
use txtrail_runtime::source_name::TwoSources;
use txtrail_runtime::{Error, ErrorKind, Result, Shutdown};
use txtrail_schemas::{Definition, Head, Note};

use crate::destination::{BatchPolicy, Checkpoint, Destination, Flow, Interrupt, Replay, TableEvent};
use crate::failed_work::FailedWork;
use crate::plan::{Entry, SourceTransaction, reload_advice};
use crate::shaping::Shaper;
use crate::stop;
use added_tables::AddedTables;
use batcher::Batcher;
pub(crate) use health::Health;
pub(crate) use limit::BatchLimit;

const TICK: Duration = Duration::from_millis(500);
/// How often the target is asked for requests, without Kafka.
const REQUEST_INTERVAL: Duration = Duration::from_secs(1);
/// A sink that has nothing to do asks more often, since `txtrail wait` is part of a cutover's downtime.
const IDLE_REQUEST_INTERVAL: Duration = Duration::from_millis(200);
/// How long the rest of a transaction may keep the destination's locks waiting.
const PATIENCE: Duration = Duration::from_secs(10);
/// How long work in hand may hold up the exit.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Debug)]
pub(crate) enum Ending {
    Done,
    /// It has caught up, and has asked for loads that the log does not have yet.
    AwaitsLoads,
    /// The next session starts from the checkpoint. It checks each change of the transaction that begins at `suspect`.
    Restart {
        suspect: Option<u64>,
    },
}

pub(crate) struct SessionOptions<'a> {
    pub config: &'a Config,
    pub until_caught_up: bool,
    pub shutdown: Shutdown,
    pub local_producer: Option<watch::Receiver<LocalProducer>>,
    /// The transaction that the last `Ending::Restart` named.
    pub suspect: Option<u64>,
    pub limit: BatchLimit,
}

pub(crate) struct Session {
    destination: Box<dyn Destination>,
    policy: BatchPolicy,
    feed: Feed,
    /// None for a sink that has no rules.
    shaper: Option<Shaper>,
    batcher: Batcher,
    until_caught_up: bool,
    shutdown: Shutdown,
    local_producer: Option<watch::Receiver<LocalProducer>>,
    /// The checkpoint that was last made durable.
    flushed: Option<Head>,
    flushed_at: Instant,
    /// The outage that the destination has on record.
    recorded_failure: Option<FailedWork>,
    two_sources: Option<TwoSources>,
    added_tables: AddedTables,
}

impl Session {
    /// Starts reading after the destination's checkpoint. Gives None if the producer in this process has ended.
    pub(crate) async fn start(
        mut destination: Box<dyn Destination>,
        input: &mut Input,
        options: SessionOptions<'_>,
    ) -> Result<Option<Self>> {
        let SessionOptions { config, until_caught_up, shutdown, local_producer, suspect, limit } = options;
        let Some(connection) = input.connect().await else { return Ok(None) };
        let (state, shaper) = resume(&mut *destination).await?;
        // The source may forget only what is durable, and the state is that of this checkpoint only if it still stands.
        if connection.is_in_process() {
            destination.flush(&[]).await?;
        }
        let (recorded_failure, two_sources) = (stop::failed_work(&state), TwoSources::find(config, &state));
        let (Checkpoint { head, offset }, settings) =
            (destination.checkpoint().clone(), destination.catalog().settings());
        let (sink, policy, stage) = (&*settings.name, destination.batching(), Stage::sink(&settings.name));
        let start = Start { sink, head, offset, state, until_caught_up, local_producer: local_producer.clone() };
        let feed = connection.start(start).await?;
        for name in destination.catalog().suspended().map(Definition::table_name) {
            tracing::warn!(
                help = reload_advice(settings, &name),
                "the replica of {name} is suspended, or was never loaded"
            );
        }
        stage.starts_after(destination.checkpoint().head.change);
        Ok(Some(Self {
            destination,
            policy,
            feed,
            shaper,
            batcher: Batcher::new(policy, limit, stage, suspect),
            until_caught_up,
            shutdown,
            local_producer,
            flushed: None,
            flushed_at: Instant::now(),
            recorded_failure,
            two_sources,
            added_tables: AddedTables::new(input),
        }))
    }

    pub(crate) async fn run(mut self, health: &mut Health) -> Result<Ending> {
        health.inherit(self.recorded_failure.as_ref());
        let shutdown = self.shutdown.clone();
        let deadline = async {
            shutdown.requested().await;
            tokio::time::sleep(GRACE).await;
        };
        let flow = tokio::select! {
            flow = self.read(health) => flow,
            () = deadline => return Ok(Ending::Done),
        };
        let outcome = match flow {
            Ok(ending) => Ok(ending),
            Err(Interrupt::Again(Replay::TableChanged)) => {
                self.feed.rewind(&self.destination.checkpoint().head);
                return Ok(Ending::Restart { suspect: None });
            }
            Err(Interrupt::Again(Replay::FailedAtCommit { first_change })) => {
                Ok(Ending::Restart { suspect: Some(first_change) })
            }
            Err(Interrupt::Failed(mut error)) => {
                if let Some(overflow) = error.overflow() {
                    if self.batcher.shrink(overflow) {
                        tracing::warn!(help = error.advice(), "{}; going on with smaller batches", error.summary());
                        return Ok(Ending::Restart { suspect: None });
                    }
                    error = self.explain_overflow(error);
                }
                let head = &self.destination.checkpoint().head;
                self.batcher.failed_work(&error, head).into_iter().for_each(|work| health.fails_at(work));
                if matches!(error.kind(), ErrorKind::Transient | ErrorKind::Superseded) {
                    return Err(error);
                }
                self.batcher.measure_stop(head);
                Err(if error.is_about_data() { error.detail("every transaction before it is applied") } else { error })
            }
        };
        let settle = async {
            self.destination.abort().await?;
            self.flush().await?;
            if matches!(outcome, Ok(Ending::Done)) && !self.shutdown.is_requested() {
                self.added_tables.settle();
                self.look_back().await?;
            }
            if outcome.is_ok() { self.review(health).await } else { Ok(()) }
        };
        let settled = settle.await;
        self.feed.close().await;
        let awaits_loads = !self.shutdown.is_requested() && self.destination.catalog().added().next().is_some();
        let ending = outcome.and_then(|ending| settled.map(|()| ending))?;
        Ok(if awaits_loads && matches!(ending, Ending::Done) { Ending::AwaitsLoads } else { ending })
    }

    async fn read(&mut self, health: &mut Health) -> Flow<Ending> {
        let mut heard = Instant::now();
        loop {
            self.destination.maintain().await?.proceed()?;
            if self.shutdown.is_requested() {
                return self.commit().await.map(|()| Ending::Done);
            }
            if self.has_reached_local_producer() {
                self.commit().await?;
                return self.finish().await;
            }
            let delivery = match self.feed.waiting() {
                None if self.batcher.has_whole_transactions() => {
                    self.commit().await?;
                    continue;
                }
                None if self.batcher.is_in_transaction()
                    && heard.elapsed() > PATIENCE
                    && self.feed.is_stalled(heard.elapsed()) =>
                {
                    return self.await_transaction_end().await;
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
                    return match outcome.map_err(|error| self.explain(error))? {
                        FeedEnd::CaughtUp => self.finish().await,
                        FeedEnd::Disconnected => {
                            if self.until_caught_up && !self.shutdown.is_requested() {
                                self.finish().await?;
                                if self.has_reached_local_producer() {
                                    return Ok(Ending::Done);
                                }
                            }
                            Ok(Ending::Restart { suspect: None })
                        }
                    };
                }
                None => {}
            }
            // The producer paces a load by what is acknowledged.
            let interval = self.policy.flush_interval / if self.batcher.has_read_chunks { 4 } else { 1 };
            let is_quiet = heard.elapsed() >= self.policy.flush_after_quiet;
            if !self.batcher.may_have_written_ahead() && (is_quiet || self.flushed_at.elapsed() >= interval) {
                // An outage ends only with a commit that is durable.
                if health.failed().is_some() {
                    self.flush().await?
                } else {
                    self.flush_if_due(is_quiet).await?
                }
                self.review(health).await?;
                if !self.batcher.has_whole_transactions() && !self.batcher.is_in_transaction() {
                    self.added_tables.settle();
                }
                let head = &self.destination.checkpoint().head;
                if self.added_tables.is_due(head.clock_micros.max(self.batcher.progress().idle_micros)) {
                    self.look_back().await?;
                }
                let is_idle = heard.elapsed() >= IDLE_REQUEST_INTERVAL;
                let interval = if is_idle { IDLE_REQUEST_INTERVAL } else { REQUEST_INTERVAL };
                self.feed.forward_requests(interval, async || self.destination.reload_requests().await).await?;
            }
        }
    }

    /// Hands messages to the batcher, as the rules leave them. All before a mistake in those is committed.
    async fn take(&mut self, mut received: Received) -> Flow {
        let shaped = self.shaper.as_mut().map_or(Ok(()), |shaper| shaper.shape(&mut received));
        self.added_tables.note_loads(&received.items, &self.destination.catalog().settings().name);
        self.batcher.take(&mut *self.destination, received).await?;
        if shaped.is_err() {
            self.commit().await?;
            self.destination.abort().await?;
            if let Some(event) = self.shaper.as_mut().and_then(Shaper::take_last_event) {
                store(&mut *self.destination, vec![event]).await?;
            }
        }
        Ok(shaped?)
    }

    /// Does what waits until the sink has read all that the producer published at its start.
    async fn look_back(&mut self) -> Result<()> {
        self.shaper.as_mut().map_or(Ok(()), Shaper::conclude)?;
        self.added_tables.ask(&mut *self.destination).await
    }

    /// Ends a session that has caught up, once the loads that it has read are in place.
    async fn finish(&mut self) -> Flow<Ending> {
        // The end of a large load does not move the checkpoint, and has to be durable all the same.
        self.flushed = None;
        self.destination.finish().await?.proceed().map(|()| Ending::Done)
    }

    /// Waits for a delivery, but only for a while, and not once something else needs a look.
    async fn wait(&mut self) -> Option<Delivery> {
        let has_time = self.batcher.is_in_transaction() || self.is_flushed() && !self.destination.is_at_work();
        let tick = if self.feed.is_from_kafka() { TICK } else { IDLE_REQUEST_INTERVAL };
        let pause = if has_time { tick } else { self.policy.flush_after_quiet.min(tick) };
        let producer_moved = async { self.local_producer.as_mut()?.changed().await.ok() };
        tokio::select! {
            biased;
            delivery = self.feed.next() => Some(delivery),
            () = self.shutdown.requested() => None,
            Some(()) = producer_moved => None,
            () = tokio::time::sleep(pause) => None,
        }
    }

    /// Lets go of the destination until the open transaction's end is in the log.
    async fn await_transaction_end(&mut self) -> Flow<Ending> {
        self.destination.abort().await?;
        self.flush().await?;
        while let Some(Delivery::Messages(received)) = self.shutdown.unless_requested(self.feed.next()).await {
            if received.messages.iter().map(|message| message.header()).any(|header| header.last || header.part == 0) {
                break;
            }
        }
        Ok(Ending::Restart { suspect: None })
    }

    fn has_reached_local_producer(&self) -> bool {
        let ours = &self.destination.checkpoint().head;
        let reached = |last: &Head| ours.stream == last.stream && ours.sequence >= last.sequence;
        self.local_producer
            .as_ref()
            .is_some_and(|it| matches!(&*it.borrow(), LocalProducer::Finished(last) if reached(last)))
    }

    async fn commit(&mut self) -> Flow {
        self.batcher.commit(&mut *self.destination).await
    }

    fn is_flushed(&self) -> bool {
        self.flushed.as_ref() == Some(&self.destination.checkpoint().head)
    }

    async fn flush(&mut self) -> Result<()> {
        if !self.is_flushed() {
            let durable = self.destination.flush(&[]).await?;
            self.acknowledge(durable);
        }
        (self.flushed_at, self.batcher.has_read_chunks) = (Instant::now(), false);
        Ok(())
    }

    async fn flush_if_due(&mut self, is_quiet: bool) -> Result<()> {
        if !self.is_flushed() {
            let is_awaited = is_quiet && self.until_caught_up && !self.feed.is_from_kafka();
            let durable = self.destination.flush_if_due(is_awaited).await?;
            self.acknowledge(durable);
        }
        // No sink resumes from its offset in Kafka, and a load must not wait for commits that are far apart.
        if !self.is_flushed() && self.batcher.has_read_chunks && self.feed.is_from_kafka() {
            let Checkpoint { head, offset } = self.destination.checkpoint();
            self.feed.acknowledge(head, *offset);
        }
        (self.flushed_at, self.batcher.has_read_chunks) = (Instant::now(), false);
        Ok(())
    }

    fn acknowledge(&mut self, Checkpoint { head, offset }: Checkpoint) {
        if self.flushed.as_ref() != Some(&head) {
            self.feed.acknowledge(&head, offset);
            self.flushed = Some(head);
        }
    }

    /// Adds to a stop that a log which does not go on from the checkpoint may be that of another source.
    fn explain(&self, error: Error) -> Error {
        let asks_for_reload = error.advice().is_some_and(|help| help.contains("txtrail reload"));
        self.two_sources.iter().filter(|_| asks_for_reload).fold(error, |error, sources| sources.explain(error))
    }

    /// Names the transaction that has overflowed by itself. Other sessions may have taken the room only for now, but a run
    /// that is to end by itself does not wait to see.
    fn explain_overflow(&self, error: Error) -> Error {
        let Some(transaction) = self.batcher.describe_single() else { return error };
        let error = error.context(format!("the target has no room for {transaction}, which cannot be split"));
        if self.until_caught_up { error.with_kind(ErrorKind::Stop) } else { error }
    }

    /// Ends the outage, if what failed has been committed.
    async fn review(&mut self, health: &mut Health) -> Result<()> {
        let (head, progress) = (&self.destination.checkpoint().head, self.batcher.progress());
        let is_passed = |work: &FailedWork| match self.feed.is_from_kafka() {
            true => work.is_passed_in_kafka(head, progress),
            false => work.is_passed_without_kafka(head, progress),
        };
        if !health.failed().is_none_or(is_passed) && !self.has_reached_local_producer() {
            health.outage.has_worked();
            return Ok(());
        }
        if self.recorded_failure.take().is_some() {
            self.destination.flush(&[Note { key: stop::OUTAGE_KEY.into(), value: None }]).await?;
        }
        health.works();
        Ok(())
    }
}

/// Resumes a destination, and has it follow any change of the sink's rules before a message is read.
async fn resume(destination: &mut dyn Destination) -> Result<(ProducerState, Option<Shaper>)> {
    loop {
        let state = destination.resume().await?;
        let stream = destination.checkpoint().head.stream;
        let Some((shaper, events)) = Shaper::resume(destination.catalog(), &state, stream)? else {
            return Ok((state, None));
        };
        if events.is_empty() {
            return Ok((state, Some(shaper)));
        }
        match store(destination, events).await {
            // It then sheds what it kept for the loads that were given up.
            Ok(()) => return Ok((destination.resume().await?, Some(shaper))),
            Err(Interrupt::Again(_)) => destination.abort().await?,
            Err(Interrupt::Failed(error)) => return Err(error),
        }
    }
}

/// Carries out events at the checkpoint, durably. No transaction is open.
async fn store(destination: &mut dyn Destination, events: Vec<TableEvent>) -> Flow {
    let Head { change, clock_micros, .. } = destination.checkpoint().head;
    let transaction = Rc::new(SourceTransaction::out_of_order(String::new(), clock_micros));
    let at = Entry { change: (), number: change + 1, transaction, statement: None };
    for event in events {
        destination.table_event(event, &at).await?.proceed()?;
    }
    Ok(destination.flush(&[]).await.map(drop)?)
}
