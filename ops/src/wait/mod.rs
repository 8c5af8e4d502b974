//! Waits until the loads are done, and a sink has applied all that the source had committed at the call.
//!
//! It leaves a request, which the producer answers with a note behind all of that. The target stores the note with its
//! checkpoint, so the wait is over when one snapshot of the target shows the note and no open load. Beside that, `watch`
//! looks out for a stop, and for a pipeline that does not run and has nothing left to do.

mod watch;

use std::cell::RefCell;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};
use txtrail_log::LeftOut;
use txtrail_log::kafka::state_topic;
use txtrail_producer::{WaitRequest, position_of};
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::{Error, ErrorKind, Finding, Result};
use txtrail_schemas::Head;
use txtrail_sink::{Fence, TableState, Target, TargetStatus};

use crate::loads::Loads;
use crate::units::{count, duration};

/// The pause between two looks at the target grows with the wait, between these.
const SHORTEST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A request goes down with a stream that ends in a gap, and a new sink may begin after its answer.
const ASK_AGAIN: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct WaitOptions<'a> {
    /// The one sink to wait for, or None for every sink.
    pub sink: Option<&'a str>,
    /// None waits for as long as it takes.
    pub timeout: Option<Duration>,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct WaitReport {
    pub sinks: Vec<CaughtUp>,
}

/// A sink at the moment when it had everything.
#[derive(Serialize)]
#[non_exhaustive]
pub struct CaughtUp {
    pub name: String,
    /// The source's position up to which it has everything.
    pub position: Option<String>,
    /// Its checkpoint, whose `change` rises with each change of the source that it applies.
    #[serde(skip)]
    pub head: Head,
    /// The tables that the configuration asks for, and that the producer cannot capture.
    pub left_out: Vec<Finding>,
}

/// What keeps the wait from ending, as last seen.
#[derive(Default)]
struct Causes {
    /// What the target shows, worded to follow "waiting for".
    awaited: String,
    /// What the pipeline as a whole shows.
    hindrance: Option<Error>,
}

impl Causes {
    fn describe(&self) -> String {
        let hindrance = self.hindrance.as_ref().map(|it| format!("; {}", it.summary())).unwrap_or_default();
        format!("waiting for {}{hindrance}", self.awaited)
    }
}

/// Returns once the sinks have everything. It fails at a stop, a suspended table, parked changes or the timeout.
pub async fn wait(config: &Arc<Config>, options: WaitOptions<'_>) -> Result<WaitReport> {
    // With no sink, this fails as it should.
    let is_one = options.sink.is_some() || config.sinks.len() < 2;
    let sinks = if is_one { vec![config.sink(options.sink)?] } else { config.sinks.iter().collect() };
    let (request, causes) = (WaitRequest::default(), RefCell::new(Causes::default()));
    let wait_for_all = async {
        let mut caught_up = Vec::new();
        for sink in sinks {
            causes.replace(Causes { awaited: format!("the target of sink {}", &*sink.name), hindrance: None });
            let target = tokio::select! {
                answered = await_answer(config, sink, &request, &causes) => answered?,
                at_rest = Box::pin(watch::watch(config, sink, &causes)) => at_rest?,
            };
            caught_up.push(conclude(sink, target)?);
        }
        Ok(WaitReport { sinks: caught_up })
    };
    let Some(limit) = options.timeout else { return wait_for_all.await };
    timeout(limit, wait_for_all).await.unwrap_or_else(|_| {
        let causes = causes.borrow();
        let help = causes.hindrance.as_ref().and_then(Error::advice).unwrap_or("see `txtrail status`, or wait longer");
        Err(Error::stop(format!("timed out after {}, {}", duration(limit.as_secs_f64()), causes.describe())).help(help))
    })
}

/// Returns the target's status once that has the answer, and no open load.
async fn await_answer(
    config: &Config,
    sink: &SinkConfig,
    request: &WaitRequest,
    causes: &RefCell<Causes>,
) -> Result<TargetStatus> {
    let (target, name, started) = (Target::new(config.pipeline(), sink)?, &*sink.name, Instant::now());
    let (cluster, mut asked, mut is_answered) = (Cluster::configured(config)?, None::<Instant>, false);
    let mut read_status = target.status_poller();
    let mut look = async || -> Result<Option<TargetStatus>> {
        let mut status = read_status().await?;
        if let Some(ended) = status.stop.take_if(|stop| Fence::has_ended(stop)) {
            return Err(ended);
        }
        is_answered |= request.is_answered(&status.state);
        let loads = Loads::of(sink, &status)?;
        causes.borrow_mut().awaited = match &loads {
            Loads::Done if is_answered => return Ok(Some(status)),
            Loads::Done => format!("sink {name} to apply all that the source has committed"),
            Loads::NotStarted => format!("sink {name} to start"),
            Loads::Starting => "the producer to find the source's tables".into(),
            Loads::Open(tables) => match &tables[..] {
                [only] => format!("sink {name} to load {only}"),
                _ => format!("sink {name} to load {}", count(tables.len() as u64, "table")),
            },
        };
        // Before the sink's first message, the place for requests may not exist.
        let has_place = if cluster.is_some() { status.offset.is_some() } else { status.head.sequence > 0 };
        // During a load the answer is far off, and a timeout would leave the request behind for nothing.
        let is_due = matches!(loads, Loads::Done);
        let is_due = is_due && asked.is_none_or(|then| then.elapsed() >= ASK_AGAIN.max(then - started));
        if has_place && is_due && !request.is_pending(&status.state) {
            let (key, value) = request.entry();
            match &cluster {
                Some(cluster) => state_topic::submit(cluster, key, value).await?,
                None => target.leave_request(key, value).await?,
            }
            asked = Some(Instant::now());
        }
        Ok(None)
    };
    loop {
        match look().await {
            Ok(Some(status)) => return Ok(status),
            Ok(None) => {}
            Err(error) if error.kind() == ErrorKind::Transient => {
                causes.borrow_mut().awaited = format!("the end of an outage: {}", error.summary())
            }
            Err(error) => return Err(error.context(format!("sink {name}"))),
        }
        sleep((started.elapsed() / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

/// Fails if the target lacks changes although its checkpoint is past them.
fn conclude(sink: &SinkConfig, target: TargetStatus) -> Result<CaughtUp> {
    let name = sink.name.to_string();
    let mut suspended = target.tables.values().filter(|table| table.state == TableState::Suspended);
    if let Some(table) = suspended.next() {
        let reason = table.reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
        let error = Error::stop(format!("sink {name} has suspended the replica of {}{reason}", table.name));
        let error = suspended.fold(error, |error, other| error.detail(format!("{} is suspended too", other.name)));
        return Err(error.help(format!("remove the cause, then run `txtrail reload {} --sink {name}`", table.name)));
    }
    if target.parked_changes > 0 {
        let parked = count(target.parked_changes, "parked change");
        return Err(Error::stop(format!("sink {name} has {parked}, which its target lacks")).help(format!(
            "see why with `txtrail errors list --sink {name}`, mend that, and run `txtrail errors retry --all --sink {name}`"
        )));
    }
    let left_out = LeftOut::all(&target.state).filter(|it| sink.takes(&it.table)).map(|it| it.warning()).collect();
    Ok(CaughtUp { name, position: position_of(&target.head.bookmark), head: target.head, left_out })
}
