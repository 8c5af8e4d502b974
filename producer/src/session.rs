//! One stretch of work between a source and the log, from the log's last message on.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::{mpsc, watch};
use tokio::time::{Instant, sleep_until, timeout};
use txtrail_runtime::config::Config;
use txtrail_runtime::erasure::Erasure;
use txtrail_runtime::link::{LocalProducer, LogWriter, Recovered};
use txtrail_runtime::metrics::{self, METRICS, Published, Stage};
use txtrail_runtime::source_name::{self, TwoSources};
use txtrail_runtime::{Error, ErrorKind, Outage, ReloadRequest, Result, failpoint, now_micros};
use txtrail_schemas::Head;
use uuid::Uuid;

use crate::capture::{Capture, former_names};
use crate::check::names_across_gap;
use crate::ending;
use crate::erasures::Erasures;
use crate::lineage::LineageWatch;
use crate::loads::Loader;
use crate::setback::{Progress, Setback, Work};
use crate::source::factory::{connector, position_of};
use crate::source::{Connector, Marker, Source, Start, explain};
use crate::stop::{self, Consent, accepts_gap};
use crate::waits::Waits;

pub(crate) const HEARTBEAT: Duration = Duration::from_secs(5);
/// While the source's log grows with nothing to publish, heartbeats come sooner, to let it forget.
const BUSY_HEARTBEAT: Duration = Duration::from_secs(1);
const LULL: Duration = Duration::from_millis(3);
const TURN: Duration = Duration::from_millis(50);
const IDLE_TURN: Duration = Duration::from_millis(500);
const ALIVE_INTERVAL: Duration = Duration::from_secs(2);
const MAX_IN_FLIGHT: usize = 100_000;
const CLOSE_TIMEOUT: Duration = Duration::from_secs(4);

/// Time for the stream, which it gives up early if it is silent for `lull`.
struct Turn {
    ends: Instant,
    lull: Duration,
}

impl Turn {
    fn new(length: Duration, lull: Duration) -> Self {
        Self { ends: Instant::now() + length, lull }
    }

    fn is_over(&self) -> bool {
        Instant::now() >= self.ends
    }
}

enum Ending {
    CaughtUp(Head),
    /// The stream has something that no new session would get past.
    Stopped(Error),
}

pub(crate) struct Session {
    source: Box<dyn Source>,
    capture: Capture,
    loader: Loader,
    lineage: LineageWatch,
    durable: watch::Receiver<Result<Option<Head>>>,
    requests: mpsc::UnboundedReceiver<(String, String)>,
    waiting_requests: BTreeMap<String, String>,
    served_requests: BTreeSet<String>,
    consent: Consent,
    erasures: Erasures,
    waits: Waits,
    /// With `--until-caught-up`, the marker to pass.
    goal: Option<Marker>,
    /// The last message, and when it was noticed.
    published: (u64, Instant),
    /// Messages that are not yet safe in the log, each with `Output::as_of`.
    in_flight: VecDeque<(u64, Published)>,
    acknowledged: u64,
    work: Work,
    /// The message that shows, once it is safe in the log, that the producer is past the last session's failure.
    recovers_at: u64,
    /// The source's new name is noted only once the stream has shown that it is the same source.
    two_sources: Option<TwoSources>,
}

impl Session {
    /// Opens the source after the log's last message. With `may_accept_gap`, a lost position gives way to a new stream if a
    /// request allows that.
    pub(crate) async fn open(
        config: Arc<Config>,
        log_writer: LogWriter,
        until_caught_up: bool,
        may_accept_gap: bool,
    ) -> Result<Self> {
        let Recovered { head, state, lost } = log_writer.recovered;
        ending::refuse(&state)?;
        let accepts_gap = accepts_gap(&state);
        let (mut requests, mut state): (BTreeMap<_, _>, _) =
            state.into_iter().partition(|(key, _)| key.starts_with(ReloadRequest::KEY_PREFIX));
        let mut ruled = config.clone();
        let erasures = Erasures::take_from(&mut state, config.kafka.is_some());
        let opened = match lost.or(stop::stored(&state)?.filter(|it| accepts_gap && it.kind() == ErrorKind::Lost)) {
            Some(error) => Err(error),
            None => {
                ruled = former_names::inherit(&config, &state)?;
                open_source(&ruled, Start::after(head.as_ref(), &state)).await
            }
        };
        let (mut carried, two_sources) = (Vec::new(), TwoSources::find(&config, &state));
        let ((connector, mut source), head, voided) = match opened {
            Err(error) if error.kind() == ErrorKind::Lost && may_accept_gap && accepts_gap => {
                tracing::warn!("{}; going on from the source's present, as asked", error.summary());
                let head = Head { stream: Uuid::new_v4(), sequence: 0, ..head.unwrap_or_default() };
                state.extend(requests.extract_if(.., |key, _| !Erasure::is_request_key(key)));
                carried = names_across_gap(&config, &state).await?;
                ruled = former_names::with_rules(&config, &carried);
                (open_source(&ruled, Start::AfterGap).await?, head, Some(std::mem::take(&mut state)))
            }
            Err(error) => return Err(explain(two_sources.as_ref(), error)),
            opened => (opened?, head.unwrap_or(Head { stream: Uuid::new_v4(), ..Head::default() }), None),
        };

        let mut capture = Capture::new(ruled, head, &state, log_writer.batches)?;
        let renews_consent = config.source.uses_triggers() && voided.as_ref().is_some_and(Consent::outlasts_gap);
        let is_after_gap = voided.is_some();
        capture.begin_session(voided);
        if is_after_gap {
            erasures.repeat(capture.feed());
        }
        let (feed, is_named) = (capture.feed(), state.contains_key(source_name::KEY));
        if !carried.is_empty() {
            feed.note(former_names::KEY, Some(&carried));
        }
        stop::forget(&state, feed);
        let consent = if renews_consent { Consent::renew(feed) } else { Consent::stored(&state) };
        if !is_named {
            feed.note(source_name::KEY, source_name::configured(&config).as_ref());
        }
        source.begin(feed)?;
        feed.commit();
        capture.load_added_tables(&state)?;
        let mut lineage = LineageWatch::new(config.clone(), &state);
        lineage.look(&mut capture).await?;
        Ok(Self {
            goal: if until_caught_up { Some(source.mark().await?) } else { None },
            source,
            capture,
            loader: Loader::new(connector, &config, log_writer.backpressure),
            lineage,
            durable: log_writer.durable,
            requests: log_writer.requests,
            waiting_requests: requests,
            served_requests: BTreeSet::new(),
            consent,
            erasures,
            waits: Waits::new(&state),
            published: (0, Instant::now()),
            in_flight: VecDeque::new(),
            acknowledged: 0,
            work: Work::Streaming,
            recovers_at: 0,
            two_sources: two_sources.filter(|_| is_named),
        })
    }

    /// Returns only once caught up, with the last message, which is then safe in the log.
    /// `setback` is where the last session failed, until this one is past that, or fails too.
    pub(crate) async fn run(
        &mut self,
        outage: &mut Outage,
        setback: &mut Option<Setback>,
        local_producer: &watch::Sender<LocalProducer>,
    ) -> Result<Head> {
        let (mut outcome, is_in_stream) = match self.stream(outage, setback, local_producer).await {
            Ok(Ending::CaughtUp(head)) => (Ok(head), false),
            Ok(Ending::Stopped(error)) => (Err(error), true),
            Err(error) => (Err(error), false),
        };
        let is_cut_off = outcome.is_err() && self.capture.output().is_cut_off();
        if is_cut_off {
            outcome = Err(self.why_cut_off().await);
        }
        if outcome.as_ref().is_err_and(|error| error.kind() != ErrorKind::Superseded) {
            *setback = Some(Setback {
                work: self.work,
                change: self.capture.output().head().change,
                failed_micros: now_micros(),
            });
        }
        if is_cut_off {
            return outcome;
        }
        match outcome {
            Err(error) if is_in_stream || error.kind() == ErrorKind::Lost => Err(self.stop(error).await),
            outcome => outcome,
        }
    }

    /// Notes a stop at the stream's position. Returns the error that ends the session.
    async fn stop(&mut self, error: Error) -> Error {
        if !self.capture.output().in_transaction() && !stop::is_about_change(&error) {
            return error;
        }
        let (error, skips) = (stop::offer_gap(error), self.consent.is_given());
        if skips || error.kind() != ErrorKind::Config {
            self.capture.abort();
            let config = self.capture.config().clone();
            stop::note(&if skips { Error::lost(error.summary()) } else { error.clone() }, &config, self.capture.feed());
            _ = timeout(CLOSE_TIMEOUT, self.finish()).await;
        }
        match skips {
            true => Error::transient(format!("{}; a gap is accepted", error.summary())).with_code(stop::SKIPPED),
            false => explain(self.two_sources.as_ref(), error),
        }
    }

    /// Adds to an error of the stream where that is.
    fn locate(&mut self, error: Error) -> Error {
        let output = self.capture.output();
        match (output.describe_transaction(), position_of(&output.head().bookmark)) {
            (Some(transaction), _) => error.detail(transaction),
            (None, Some(position)) => error.detail(format!("the stream is published up to {position}")),
            (None, None) => error,
        }
    }

    async fn stream(
        &mut self,
        outage: &mut Outage,
        setback: &mut Option<Setback>,
        local_producer: &watch::Sender<LocalProducer>,
    ) -> Result<Ending> {
        self.serve_requests();
        self.capture.output().heartbeat();
        let (opening, mut turn) = (self.capture.output().head().sequence, Turn::new(Duration::ZERO, LULL));
        loop {
            if !self.capture.output().in_transaction() && turn.is_over() {
                let Some(next) = self.between_transactions(setback).await? else {
                    return self.finish().await.map(Ending::CaughtUp);
                };
                turn = next;
            }
            let sequence = self.capture.output().head().sequence;
            if self.in_flight.back().is_none_or(|(last, _)| *last < sequence) && sequence > self.acknowledged {
                // While one of several sinks is away, nothing is acknowledged.
                self.in_flight.truncate(MAX_IN_FLIGHT);
                self.in_flight.push_back((sequence, self.capture.output().as_of()));
            }
            watching(&mut *self.source, self.capture.send()).await??;
            tokio::select! {
                biased;
                _ = self.durable.changed() => if self.acknowledge().await? >= opening {
                    outage.has_worked();
                    if setback.is_none() && self.acknowledged >= self.recovers_at {
                        outage.works();
                    }
                    local_producer.send_if_modified(|state| std::mem::replace(state, LocalProducer::Running) != LocalProducer::Running);
                },
                Some((key, request)) = self.requests.recv() => {
                    self.waiting_requests.insert(key, request);
                    turn.ends = Instant::now();
                }
                ready = self.source.receive() => {
                    let published = match ready {
                        Ok(()) => self.source.publish(self.capture.feed(), turn.is_over()).await,
                        failed => failed,
                    };
                    match published {
                        Err(error) if stop::is_skippable(&error) => return Ok(Ending::Stopped(self.locate(error))),
                        published => published?,
                    }
                }
                () = sleep_until(turn.ends.min(Instant::now() + turn.lull)), if !self.capture.output().in_transaction() => {
                    turn.ends = Instant::now();
                }
            }
        }
    }

    /// Does all that is not streaming. Returns the stream's next turn, or None once caught up.
    async fn between_transactions(&mut self, setback: &mut Option<Setback>) -> Result<Option<Turn>> {
        if let Err(ended) = ending::refuse(&self.waiting_requests) {
            // The last heartbeat brings each sink to the mark in its target.
            _ = timeout(CLOSE_TIMEOUT, self.finish()).await;
            return Err(ended);
        }
        let started = Instant::now();
        let caught_up_micros = self.source.caught_up_to().await?;
        self.capture.output().is_caught_up_to(caught_up_micros);
        if let Some(sources) = self.two_sources.take_if(|_| caught_up_micros > 0) {
            self.capture.feed().note(source_name::KEY, Some(&sources.configured));
        }
        self.serve_requests();
        self.consent.follow(&mut *self.source, self.capture.feed()).await?;
        self.erasures.follow(&mut *self.source, &mut self.capture, self.acknowledged).await?;
        let needs_look = self.waits.mark(&mut *self.source).await? && !self.source.has_schema_changes();
        self.work = Work::Surveying;
        self.lineage.follow(&mut self.capture)?;
        let settled = self.source.survey(self.capture.feed(), self.loader.take_outdated() || needs_look).await?;
        if settled {
            self.capture.settle()?;
        }
        self.capture.follow_not_null(async |tables| self.source.nullability(tables).await).await;
        self.capture.end_passed_loads(|marker| self.source.has_passed(Marker(marker)));
        self.work = Work::Loading;
        let loading = self.loader.step(&mut *self.source, &mut self.capture).await?;
        self.work = Work::Streaming;
        let (change, loaded) = (self.capture.output().head().change, loading || self.capture.loads().is_empty());
        if setback
            .take_if(|it| it.is_passed(&Progress { change, caught_up_micros, surveyed: settled, loaded }))
            .is_some()
        {
            self.capture.output().heartbeat();
            self.recovers_at = self.capture.output().head().sequence;
        }
        self.beat();
        metrics::set(&METRICS.open_loads, self.capture.loads().len() as f64);
        metrics::set(&METRICS.left_out_tables, self.capture.left_out_tables() as f64);
        let busy = !settled || self.consent.is_given() || !self.capture.loads().is_empty();
        let busy = busy || self.erasures.awaits_source();
        if !busy {
            self.waits.answer(&*self.source, &mut self.capture);
        }
        let busy = busy || !self.waits.is_empty();
        Ok(match self.goal {
            Some(marker) if !busy && !self.erasures.awaits_sinks() && self.source.has_passed(marker) => None,
            // Under a backlog, the stream gets as much time as the load took.
            _ if loading => Some(Turn::new(started.elapsed(), LULL)),
            goal if busy || goal.is_some() => Some(Turn::new(TURN, LULL * 3)),
            _ => Some(Turn::new(IDLE_TURN, IDLE_TURN)),
        })
    }

    fn beat(&mut self) {
        let interval = if self.capture.output().has_idle_progress() { BUSY_HEARTBEAT } else { HEARTBEAT };
        if self.published.0 == self.capture.output().head().sequence && self.published.1.elapsed() >= interval {
            self.capture.output().heartbeat();
        }
        if self.published.0 != self.capture.output().head().sequence {
            self.published = (self.capture.output().head().sequence, Instant::now());
        }
    }

    fn serve_requests(&mut self) {
        while let Some((key, request)) = self.waiting_requests.pop_first() {
            if !ReloadRequest::is_key(&key) || !self.served_requests.insert(key.clone()) {
                continue;
            }
            if self.waits.take(&key, &request) {
                continue;
            }
            if let Some(erasure) = Erasure::of_request(&key, &request) {
                self.erasures.ask(key, erasure);
                continue;
            }
            match serde_json::from_str::<ReloadRequest>(&request) {
                Ok(request) => {
                    if request.accept_gap {
                        self.consent = Consent::give(self.capture.feed());
                    }
                    self.capture.serve(request, |feed| self.erasures.repeat(feed));
                }
                Err(_) => tracing::warn!("ignoring {key}, which is no request that this version knows"),
            }
            self.capture.feed().note::<()>(key, None);
        }
    }

    async fn finish(&mut self) -> Result<Head> {
        self.capture.output().heartbeat();
        watching(&mut *self.source, self.capture.send()).await??;
        while self.acknowledge().await? < self.capture.output().head().sequence {
            _ = watching(&mut *self.source, self.durable.changed()).await?;
        }
        let head = self.capture.output().head().clone();
        self.source.close(&head.bookmark).await.map(|()| head)
    }

    /// Lets the source forget what is safe in the log, and returns that sequence number.
    async fn acknowledge(&mut self) -> Result<u64> {
        if self.durable.has_changed().is_err() {
            return Err(self.why_cut_off().await);
        }
        let Some(head) = self.durable.borrow_and_update().clone()? else { return Ok(0) };
        self.source.acknowledge(&head.bookmark).await?;
        failpoint("producer.after_acknowledge");
        self.acknowledged = head.sequence;
        let safe = self.in_flight.partition_point(|(sequence, _)| *sequence <= head.sequence);
        Stage::producer().committed(self.in_flight.drain(..safe).map(|(_, published)| published), &head);
        Ok(head.sequence)
    }

    async fn why_cut_off(&mut self) -> Error {
        while self.durable.changed().await.is_ok() {}
        let reason = self.durable.borrow().clone().err();
        reason.unwrap_or_else(|| Error::new(ErrorKind::Superseded, "the log was closed"))
    }

    /// Lets the log take what it was given, and tells the source. Nothing is lost if this is cut short.
    pub(crate) async fn close(self) {
        let Self { mut source, capture, mut durable, .. } = self;
        drop(capture);
        _ = timeout(CLOSE_TIMEOUT, async { while durable.changed().await.is_ok() {} }).await;
        let last = durable.borrow().clone().ok().flatten().unwrap_or_default();
        _ = timeout(CLOSE_TIMEOUT / 4, source.close(&last.bookmark)).await;
    }
}

/// Waits for the log, but does not keep the source from shutting down meanwhile.
async fn watching<T>(source: &mut dyn Source, wait: impl Future<Output = T>) -> Result<T> {
    let mut wait = std::pin::pin!(wait);
    if let Some(outcome) = (&mut wait).now_or_never() {
        return Ok(outcome);
    }
    loop {
        match timeout(ALIVE_INTERVAL, &mut wait).await {
            Ok(outcome) => return Ok(outcome),
            Err(_) => source.check_alive().await?,
        }
    }
}

async fn open_source(config: &Arc<Config>, start: Start<'_>) -> Result<(Box<dyn Connector>, Box<dyn Source>)> {
    let connector = connector(config)?;
    let source = connector.stream(start).await?;
    Ok((connector, source))
}
