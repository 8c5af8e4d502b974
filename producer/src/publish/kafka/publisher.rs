//! Commits whatever has gathered to the log, on a thread of its own.
//!
//! Messages are kept until their commit is certain. After any failure the publisher fences again and
//! looks at the log's end to learn what is still to send, so the source's connection outlasts an outage.

use std::sync::Arc;
use std::time::{Duration, Instant};

use txtrail_log::kafka::state_topic::{STREAM_KEY, new_requests};
use txtrail_log::kafka::{CommittedLog, recover, topics};
use txtrail_runtime::config::Config;
use txtrail_runtime::kafka::{Cluster, Reader};
use txtrail_runtime::link::{LogReceiver, MessageBatch, Recovered};
use txtrail_runtime::metrics::Stage;
use txtrail_runtime::tasks::{block_on, drop_in_background};
use txtrail_runtime::{Error, ErrorKind, Outage, Result, Shutdown, failpoint};
use txtrail_schemas::{Message, Note};

use super::allowance::{self, Allowance};
use super::pace::Pace;
use super::partitions::Partition;
use super::table_topics::{Interruption, TableTopics};
use super::transactions::Transactions;
use super::{hanging, markers};

/// A commit costs the broker far more than a message, so a transaction stays open for this long for
/// each kilobyte in it, while more keeps coming.
const OPEN_PER_KILOBYTE: Duration = Duration::from_micros(250);
const LONGEST_OPEN: Duration = Duration::from_millis(250);
const LULL: Duration = Duration::from_millis(40);
const COPY_INTERVAL: Duration = Duration::from_millis(500);
/// How soon an idle publisher passes a request on. Its reader has fetched that already, so looking costs nothing.
const REQUEST_INTERVAL: Duration = Duration::from_millis(50);

pub(crate) struct Publisher {
    cluster: Cluster,
    config: Arc<Config>,
    transactions: Transactions,
    table_topics: Option<TableTopics>,
    state_reader: Reader,
    log: CommittedLog,
    allowance: Allowance,
    /// The batches that were taken from the producer, and are not known to be committed.
    pending: Vec<MessageBatch>,
    /// Kafka has reported the commit of the first pending batches, and this is their last message's offset.
    unconfirmed: Option<i64>,
    /// Since when the state topic has been behind the log.
    copy_owed: Option<Instant>,
    pause: CommitPause,
}

/// The pause between two Kafka transactions.
///
/// The broker answers a commit before it has written the markers. A transaction that begins meanwhile is turned away,
/// and the library tries again only after `TURNED_AWAY`. So the pause grows when a transaction takes that long, and
/// shrinks otherwise.
struct CommitPause {
    length: Duration,
    last_commit: Instant,
}

impl CommitPause {
    const TURNED_AWAY: Duration = Duration::from_millis(20);
    const SHORTEST: Duration = Duration::from_millis(1);
    const LONGEST: Duration = Duration::from_millis(5);

    /// Starts the pause after a transaction that took this long.
    fn start(&mut self, took: Duration) {
        let step = Self::SHORTEST;
        let length = if took >= Self::TURNED_AWAY { self.length + step } else { self.length - step / 50 };
        *self = Self { length: length.clamp(Self::SHORTEST, Self::LONGEST), last_commit: Instant::now() };
    }

    fn wait(&self) {
        std::thread::sleep(self.length.saturating_sub(self.last_commit.elapsed()));
    }
}

/// What a publisher that has failed passes on to the next.
#[derive(Default)]
pub(crate) struct Handover {
    /// The offset of a message in the log whose commit Kafka has reported.
    committed: Option<i64>,
    table_topics: Option<Interruption>,
    allowance: Allowance,
}

impl Publisher {
    pub(crate) fn open(cluster: Cluster, config: Arc<Config>, handover: Handover) -> Result<(Self, Recovered)> {
        let transactions = Transactions::fence(&cluster, config.topics().is_some(), handover.allowance.timeout)?;
        let state_reader = cluster.reader("producer")?;
        hanging::end_on_own_topics(&cluster, &transactions, handover.committed)?;
        let (log, recovered) = recover(&cluster, &state_reader)?;
        let table_topics =
            TableTopics::open(&cluster, &config, &transactions, &log, &recovered, handover.table_topics)?;
        Ok((
            Self {
                cluster,
                config,
                table_topics,
                transactions,
                state_reader,
                log,
                allowance: handover.allowance,
                pending: Vec::new(),
                unconfirmed: None,
                copy_owed: None,
                pause: CommitPause { length: CommitPause::SHORTEST, last_commit: Instant::now() },
            },
            recovered,
        ))
    }

    pub(crate) fn run(mut self, mut receiver: LogReceiver, pace: &Pace, gives_up: bool) {
        let mut outage = Outage::new(Stage::producer(), gives_up);
        outage.has_worked();
        while let Err(mut error) = self.publish(&mut receiver, pace, &mut outage) {
            self.allowance.learn(self.transactions.usage());
            let reopened = loop {
                // A session that has ended must not fence the one after it.
                if error.kind() == ErrorKind::Superseded || receiver.durable.is_closed() {
                    break Err(error);
                }
                match block_on(outage.wait(error, &Shutdown::default())).map(|()| self.reopen(&receiver)) {
                    Ok(Err(again)) => error = again,
                    outcome => break outcome.flatten(),
                }
            };
            if let Err(error) = reopened {
                _ = receiver.durable.send(Err(error));
                break;
            }
        }
        // The link closes before the clients do, which is slow.
        drop(receiver);
    }

    /// Commits batches until the producer has no more.
    fn publish(&mut self, receiver: &mut LogReceiver, pace: &Pace, outage: &mut Outage) -> Result<()> {
        loop {
            let (mut ended, started) = (false, Instant::now());
            while self.pending.is_empty() && !ended && started.elapsed() < COPY_INTERVAL {
                match block_on(async { tokio::time::timeout(REQUEST_INTERVAL, receiver.batches.next()).await }) {
                    Ok(Some(batch)) => self.pending.push(batch),
                    Ok(None) => ended = true,
                    Err(_) => self.forward_requests(receiver),
                }
            }
            if receiver.durable.is_closed() {
                return Ok(());
            }
            self.forward_requests(receiver);
            if let Some(topics) = &mut self.table_topics {
                topics.partitions.settle_when_due(&self.transactions, self.log.head())?;
            }
            if !self.pending.is_empty() || self.copy_owed.is_some() {
                self.commit(receiver, pace)?;
                outage.over();
            }
            if ended {
                return Ok(());
            }
        }
    }

    fn forward_requests(&self, receiver: &LogReceiver) {
        new_requests(&self.state_reader).into_iter().for_each(|request| _ = receiver.requests.send(request));
    }

    fn commit(&mut self, receiver: &mut LogReceiver, pace: &Pace) -> Result<()> {
        self.announce_new_stream()?;
        self.pause.wait();
        failpoint("producer.before_send");
        let began = Instant::now();
        self.transactions.begin()?;
        let copies = self.copy_owed.is_some_and(|since| self.pending.is_empty() || since.elapsed() >= COPY_INTERVAL);
        if copies {
            self.log.state_updates().iter().try_for_each(|note| self.transactions.send_to_state(note))?;
        }
        let sent = self.send_batches(receiver, began)?;
        self.transactions.commit()?;
        failpoint("producer.after_commit");
        self.allowance.learn(self.transactions.usage());
        let took = began.elapsed();
        self.pause.start(took);
        self.unconfirmed = self.transactions.written().remove(&Partition::new(&self.cluster.log_topic, 0));
        self.pause.wait();
        markers::confirm(&self.transactions)?;
        self.unconfirmed = None;
        let offset = self.transactions.tracked_offset();
        if copies {
            self.log.mark_state_current();
            self.copy_owed = None;
        }
        pace.report(self.log.offset().max(offset), self.pending[..sent].iter().map(|batch| batch.load_bytes).sum());
        Stage::producer().wrote_batch(self.pending[..sent].iter().map(|batch| batch.changes).sum(), took);
        let settled = self.log.offset();
        for mut batch in self.pending.drain(..sent) {
            for message in std::mem::take(&mut batch.messages).split().filter(|_| self.table_topics.is_some()) {
                Message::open(&message).iter().for_each(|it| self.log.follow_parts(&it.header, settled));
            }
            if batch.whole.is_some() {
                self.copy_owed.get_or_insert_with(Instant::now);
            }
            self.log.append(batch, offset);
        }
        _ = receiver.durable.send(Ok(self.log.head().cloned()));
        Ok(())
    }

    fn announce_new_stream(&self) -> Result<()> {
        let stream = self.pending.first().map(|batch| batch.head.stream);
        if let Some(stream) = stream.filter(|&stream| Some(stream) != self.log.head().map(|head| head.stream)) {
            self.transactions.begin()?;
            self.transactions.send_to_state(&Note { key: STREAM_KEY.into(), value: Some(stream.to_string()) })?;
            markers::commit(&self.transactions)?;
        }
        Ok(())
    }

    /// Sends pending batches, and those that come meanwhile, as far as the allowance goes. Returns how many.
    fn send_batches(&mut self, receiver: &mut LogReceiver, began: Instant) -> Result<usize> {
        let (mut sent, mut bytes) = (0, 0);
        while sent < self.pending.len() {
            if self.pending[sent].messages.buffer.len() > self.allowance.batch_bytes() {
                let before = self.pending[..sent].last().map(|batch| &batch.head).or(self.log.head()).cloned();
                let pieces = allowance::split(self.pending.remove(sent), before, self.allowance.batch_bytes());
                self.pending.splice(sent..sent, pieces);
            }
            let (batch, mut start) = (&self.pending[sent], 0);
            for (place, &end) in batch.messages.ends.iter().enumerate() {
                let ends_last_transaction = batch.whole.as_ref().is_some_and(|(last, _)| place == *last);
                let message = &batch.messages.buffer[std::mem::replace(&mut start, end)..end];
                self.transactions.send_to_log(message, ends_last_transaction)?;
                self.table_topics.iter_mut().try_for_each(|topics| topics.publish(message, &self.transactions))?;
            }
            (sent, bytes) = (sent + 1, bytes + start);
            if self.allowance.is_spent(self.transactions.usage()) {
                break;
            }
            if sent == self.pending.len() && began.elapsed() < LONGEST_OPEN {
                let wait = (OPEN_PER_KILOBYTE * (bytes >> 10) as u32).saturating_sub(began.elapsed()).min(LULL);
                let mut next = receiver.batches.waiting();
                if next.is_none() && wait >= Duration::from_millis(1) {
                    next = block_on(async { tokio::time::timeout(wait, receiver.batches.next()).await }).ok().flatten();
                }
                self.pending.extend(next);
            }
        }
        Ok(sent)
    }

    /// Keeps of the pending batches those that the log turns out to lack.
    fn reopen(&mut self, receiver: &LogReceiver) -> Result<()> {
        topics::ensure(&self.cluster)?;
        if receiver.durable.is_closed() {
            return Err(Error::transient("the session has ended"));
        }
        let table_topics = self.table_topics.as_ref().map(|it| it.interruption(&self.cluster, &self.transactions));
        let handover = Handover { committed: self.unconfirmed, table_topics, allowance: self.allowance };
        let (mut fresh, recovered) = Self::open(self.cluster.clone(), self.config.clone(), handover)?;
        let committed = self.pending.iter().position(|batch| Some(&batch.head) == recovered.head.as_ref());
        match (recovered.lost, committed) {
            (Some(error), _) => return Err(error),
            (None, Some(last)) => fresh.pending = self.pending.split_off(last + 1),
            (None, None) if recovered.head.as_ref() == self.log.head() => {
                fresh.pending = std::mem::take(&mut self.pending)
            }
            (None, None) => {
                return Err(Error::new(ErrorKind::Superseded, "the log does not end where this producer left it"));
            }
        }
        let requests =
            recovered.state.into_iter().filter(|(key, _)| key.starts_with(txtrail_runtime::ReloadRequest::KEY_PREFIX));
        requests.for_each(|request| _ = receiver.requests.send(request));
        fresh.copy_owed = Some(Instant::now());
        drop_in_background(std::mem::replace(self, fresh));
        Ok(())
    }
}
