//! Runs sessions between a log in this process and a destination in memory.

use std::cell::RefCell;
use std::rc::Rc;

use async_trait::async_trait;
use tokio::sync::mpsc;
use txtrail_log::feed::request_link;
use txtrail_runtime::Outage;
use txtrail_runtime::link::{MessageBatch, Messages, ProducerState};
use txtrail_schemas::{Change, ChangeKind, Header, Mark, Operation, Row, Step, Value};

use super::*;
use crate::destination::{Batch, Commit, LoadStep, TransactionEnd};
use crate::plan::{Catalog, Checks, Entry};

const CONFIG: &str = "pipeline = 'p'\n[source]\nurl = 'sqlite:a'\n[[sink]]\nurl = 'sqlite:b'";

/// Takes every change, and notes each call in words.
struct Memory {
    calls: Rc<RefCell<Vec<String>>>,
    checkpoint: Checkpoint,
    catalog: Catalog,
    scenario: Scenario,
}

#[derive(Clone, Copy)]
struct Scenario {
    max_bytes: usize,
    suspect: Option<u64>,
    /// What the destination answers to a call.
    answer: fn(&str) -> Result<Commit>,
}

const USUAL: Scenario = Scenario { max_bytes: 1 << 20, suspect: None, answer: |_| Ok(Commit::Done) };

fn numbers(entries: &[Entry]) -> Vec<u64> {
    entries.iter().map(|entry| entry.number).collect()
}

impl Memory {
    fn note(&self, call: String) -> Result<Commit> {
        (self.scenario.answer)(self.calls.borrow_mut().push_mut(call))
    }
}

#[async_trait(?Send)]
impl Destination for Memory {
    fn batching(&self) -> BatchPolicy {
        let never = Duration::from_secs(3600);
        BatchPolicy { max_bytes: self.scenario.max_bytes, flush_after_quiet: never, flush_interval: never }
    }

    fn checkpoint(&self) -> &Checkpoint {
        &self.checkpoint
    }

    fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    async fn resume(&mut self) -> Result<ProducerState> {
        Ok(ProducerState::new())
    }

    async fn write(&mut self, changes: &[Entry]) -> Result<Commit> {
        self.note(format!("write {:?}", numbers(changes)))
    }

    async fn table_event(&mut self, event: TableEvent, at: &Entry<()>) -> Result<Commit> {
        self.note(match event {
            TableEvent::Truncate(entries) => format!("truncate {:?}", numbers(&entries)),
            _ => format!("event at {}", at.number),
        })
    }

    async fn commit(&mut self, Batch { entries, ends }: &Batch) -> Result<Commit> {
        let last = ends.last().unwrap();
        let checked = if last.transaction.checks == Checks::EachChange { " checked" } else { "" };
        let commit = self.note(format!("commit {:?}{checked}", numbers(entries)))?;
        if matches!(commit, Commit::Done) {
            self.checkpoint = last.checkpoint.clone();
        }
        Ok(commit)
    }

    async fn abort(&mut self) -> Result<()> {
        self.note("abort".into()).map(drop)
    }

    async fn flush(&mut self, _: &[Note]) -> Result<Checkpoint> {
        self.note(format!("flush {}", self.checkpoint.head.sequence)).map(|_| self.checkpoint.clone())
    }

    async fn maintain(&mut self) -> Result<Commit> {
        Ok(Commit::Done)
    }

    async fn commit_run(&mut self, run: Vec<Vec<LoadStep>>, ends: &[TransactionEnd]) -> Result<Commit> {
        self.checkpoint = ends.last().unwrap().checkpoint.clone();
        self.note(format!("run {:?}", run.iter().map(Vec::len).collect::<Vec<_>>()))
    }

    async fn suspend(&mut self, tables: &[txtrail_schemas::TableId], _: &str) -> Result<()> {
        self.note(format!("suspend {tables:?}")).map(drop)
    }

    async fn reload_requests(&mut self) -> Result<ProducerState> {
        Ok(ProducerState::new())
    }
}

/// Makes a message for each word. `i` is an insert, `t` and `u` truncate two tables, and `m` is a mark. A word that
/// ends in `-` is continued by the next, and one that ends in `!` is the part after which the producer started again.
/// One with `l`, a loaded row, is a transaction of the producer's own.
fn log(words: &str) -> Messages {
    let (mut messages, mut first_change, mut part, mut changes) = (Messages::default(), 1, 0, 0);
    for (word, sequence) in words.split(' ').zip(1..) {
        let (letters, mut operations) = (word.trim_end_matches(['-', '!']), Vec::new());
        let change =
            |table, kind, new| Operation::Change(Change { table, kind, in_load: false, old: Row::default(), new });
        for letter in letters.chars() {
            match letter {
                'i' => change(1, ChangeKind::Insert, Row::new([Value::Integer(0)])),
                'l' => change(1, ChangeKind::Load, Row::new([Value::Integer(0)])),
                'm' => Operation::Mark(Mark { table: 1, step: Step::LoadEnd }),
                _ => change(letter as i64, ChangeKind::Truncate, Row::default()),
            }
            .put(&mut operations);
            changes += u64::from(!"ml".contains(letter));
        }
        let (stream, transaction_id, last) =
            (uuid::Uuid::max(), if word.contains('l') { "" } else { "7" }, letters == word);
        let (position, bookmark, committed_micros, clock_micros) = Default::default();
        Header {
            stream,
            sequence,
            part,
            last,
            transaction_id,
            position,
            committed_micros,
            clock_micros,
            first_change,
            changes,
            bookmark,
        }
        .put(&mut messages.buffer, letters.len(), &operations);
        messages.close_one();
        first_change += if last { changes } else { 0 };
        (part, changes) = if word.ends_with('-') { (part + 1, changes) } else { (0, 0) };
    }
    messages
}

/// Runs a session until the log ends. It describes the calls after the first flush, the ending, and what was
/// acknowledged.
fn run(words: &str, scenario: Scenario) -> String {
    let (config, calls) = (Config::parse(CONFIG, "test").unwrap(), Rc::<RefCell<Vec<String>>>::default());
    let catalog = Catalog::new(Rc::new(config.sinks[0].clone()), Vec::new());
    let memory = Box::new(Memory { calls: calls.clone(), checkpoint: Checkpoint::default(), catalog, scenario });
    let (requests, input) = mpsc::channel(1);
    let produce = async {
        let writer = request_link(&requests).await.unwrap();
        let (head, whole, notes) = Default::default();
        let batch = MessageBatch { messages: log(words), head, whole, notes, load_bytes: 0, changes: 0 };
        assert!(writer.batches.send(batch, 0).await);
        writer.durable
    };
    let sink = async {
        let (shutdown, suspect) = (Shutdown::default(), scenario.suspect);
        let options = SessionOptions {
            config: &config,
            until_caught_up: false,
            shutdown,
            local_producer: None,
            suspect,
            limit: Default::default(),
        };
        let session = Session::start(memory, &mut Input::Direct(input), options).await?.unwrap();
        session.run(&mut Health::new(Outage::new(Stage::sink("main"), false))).await
    };
    let (durable, ending) = txtrail_runtime::tasks::run(async { Ok(tokio::join!(produce, sink)) }).unwrap();
    let acknowledged = durable.borrow().clone().unwrap().map(|head| head.sequence);
    let ending = ending.map_or_else(|error| error.summary(), |ending| format!("{ending:?}"));
    format!("{}; {ending}; acknowledged {acknowledged:?}", calls.borrow()[1..].join(", "))
}

#[test]
fn transactions_share_a_batch_until_it_is_full() {
    let end = "abort, flush 3; Restart { suspect: None }; acknowledged Some(3)";
    assert_eq!(run("ii i i", USUAL), format!("commit [1, 2, 3, 4], {end}"));
    let small = Scenario { max_bytes: 1000, ..USUAL };
    assert_eq!(run("ii i i", small), format!("commit [1, 2, 3], commit [4], {end}"));
    assert_eq!(run("iiii- i- i", small), format!("write [1, 2, 3, 4], commit [5, 6], {end}"));
}

#[test]
fn an_event_comes_in_its_order_and_in_a_batch_of_its_own() {
    let calls =
        "commit [1], write [2], event at 3, truncate [3, 4], truncate [5], commit [6], commit [7], abort, flush 3;";
    assert!(run("i imtuti i", USUAL).starts_with(calls));
}

#[test]
fn the_producers_own_transactions_go_in_runs() {
    let starts = |words, calls| assert!(run(words, USUAL).starts_with(calls), "{}", run(words, USUAL));
    starts("i ll- lm l i", "commit [1], run [3, 1], commit [2],");
    // The run stays when the transaction after it starts again.
    starts("l ll! lm", "abort, run [1, 2],");
    starts("l lmt", "run [1], write [1], event at 1, truncate [1], commit [] checked,");
}

#[test]
fn a_transaction_that_starts_again_is_undone_first() {
    assert!(run("im! ii", USUAL).starts_with("write [1], event at 2, abort, commit [1, 2], abort, flush 2;"));
}

#[test]
fn a_replay_ends_the_session_and_acknowledges_nothing_of_it() {
    let answer = |call: &str| Ok(if call == "event at 2" { Commit::Again(Replay::TableChanged) } else { Commit::Done });
    let seen = run("i mi i", Scenario { answer, ..USUAL });
    assert_eq!(seen, "commit [1], event at 2; Restart { suspect: None }; acknowledged None");
}

#[test]
fn a_transaction_that_failed_at_its_commit_is_then_checked_alone() {
    let answer = |call: &str| {
        Ok(if call == "commit [1, 2, 3]" {
            Commit::Again(Replay::FailedAtCommit { first_change: 2 })
        } else {
            Commit::Done
        })
    };
    assert!(run("i i i", Scenario { answer, ..USUAL }).contains("flush 0; Restart { suspect: Some(2) }"));
    let again = run("i i i", Scenario { answer, suspect: Some(2), ..USUAL });
    assert!(again.starts_with("commit [1], commit [2] checked, commit [3],"), "{again}");
}

#[test]
fn a_stop_keeps_what_came_before_and_an_outage_acknowledges_nothing() {
    let answer =
        |call: &str| if call == "event at 2" { Err(Error::new(ErrorKind::Refused, "no")) } else { Ok(Commit::Done) };
    let stop =
        "commit [1], event at 2, abort, flush 1; no: every transaction before it is applied; acknowledged Some(1)";
    assert_eq!(run("i m", Scenario { answer, ..USUAL }), stop);
    let answer = |call: &str| if call == "flush 1" { Err(Error::transient("gone")) } else { Ok(Commit::Done) };
    assert_eq!(run("i", Scenario { answer, ..USUAL }), "commit [1], abort, flush 1; gone; acknowledged None");
}
