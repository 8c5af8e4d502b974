//! Kafka reports a commit, but writes no marker to a partition that has no leader just then.

use std::fs;

use rdkafka::Message;
use rdkafka::message::OwnedMessage;

use super::T;
use crate::harness::{Kafka, Pipeline, Process, distinct_ids, wait_until};

const TEXT: &str = "precious";
const INSERT: &str = "INSERT INTO t VALUES (2, 'precious')";
/// Its one chunk has several messages, which `load_rate` spreads over several Kafka transactions.
const LOAD: &str =
    "CREATE TABLE big AS SELECT id, 'precious' || repeat('x', 40000) AS v FROM generate_series(1, 30) id;
    ALTER TABLE big ADD PRIMARY KEY (id)";

/// What becomes of the producer whose commit has missed a partition.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fate {
    Lives,
    /// Another starts once the broker is back.
    Dies,
    /// Another starts while the broker is away, and the table rests.
    IsReplacedAtOnce,
    /// The same, but the table gets another row meanwhile.
    IsReplacedUnderWrites,
    /// The next one dies too, when it has aborted the open records and not yet sent them again.
    DiesTwice,
}

#[derive(Clone, Copy, Debug)]
struct Case {
    /// The topics that are away.
    away: &'static [&'static str],
    fate: Fate,
    /// How many records the row has in its table's topic in the end.
    records: usize,
}

fn holding<'a>(records: &'a [OwnedMessage], text: &'a str) -> impl Iterator<Item = &'a OwnedMessage> {
    records.iter().filter(move |it| String::from_utf8_lossy(it.payload().unwrap_or_default()).contains(text))
}

fn topic(pipeline: &Pipeline, name: &str) -> String {
    format!("{}.{name}", pipeline.name)
}

/// Makes a pipeline that has these topics on the third broker alone, and holds its producer before it commits what the
/// SQL has done.
fn about_to_commit(kafka: &Kafka, away: &[&str], sql: &str) -> (Pipeline, Process) {
    let pipeline = Pipeline::postgres(T);
    pipeline.set_text("kafka.brokers", &kafka.addresses);
    pipeline.set("topics.partitions = 2");
    pipeline.set_text("source.load_rate", "200kB/s");
    pipeline.set(r#"kafka.properties = { "transaction.timeout.ms" = "600000" }"#);
    away.iter().for_each(|name| kafka.create_topic_on(&topic(&pipeline, name), 3));
    pipeline.catch_up();

    pipeline.source.run(sql);
    fs::create_dir(pipeline.folder.join("hold")).unwrap();
    let producer = pipeline.spawn_with("produce", &[("TXTRAIL_FAILPOINT", "producer.before_commit:hold")]);
    let held = pipeline.folder.join("hold/producer.before_commit");
    loop {
        wait_until("the producer is about to commit", || held.exists());
        if holding(&kafka.uncommitted_records(&pipeline.log_topic()), TEXT).next().is_some() {
            return (pipeline, producer);
        }
        fs::remove_file(&held).unwrap();
    }
}

fn release(pipeline: &Pipeline) {
    fs::rename(pipeline.folder.join("hold"), pipeline.folder.join("released")).unwrap();
}

#[track_caller]
fn assert_nothing_is_lost(kafka: &Kafka, case: Case, pipeline: &Pipeline, producer: Option<Process>) {
    let mut said = String::new();
    if case.fate == Fate::DiesTwice {
        let crash = pipeline.spawn_with("produce", &[("TXTRAIL_FAILPOINT", "producer.before_resend:1")]).wait();
        assert_eq!(crash.status.code(), None, "{}", crash.log);
        said = crash.log;
    }
    let (producer, table_topic) = (producer.unwrap_or_else(|| pipeline.spawn("produce")), topic(pipeline, "public.t"));
    wait_until("the open transaction is found", || (producer.log() + &said).contains("left a transaction open"));
    kafka.await_text(&table_topic, TEXT);
    producer.stop();
    pipeline.replicate("UPDATE t SET v = 'last' WHERE id = 1");
    pipeline.assert_equal(&["t"]);
    assert_eq!((pipeline.target.count("t__ct WHERE id = 2"), pipeline.events("gap")), (1, 0));
    assert_eq!(pipeline.txtrail("tail --from-start --until-caught-up").succeeds().matches(TEXT).count(), 1);

    let records = kafka.records(&table_topic);
    assert_eq!(holding(&records, TEXT).count(), case.records, "{case:?}");
    assert_eq!(distinct_ids(&records) as u64, pipeline.source.count("t") + 1, "only a repeat shares its id: {case:?}");
}

#[test]
#[ignore = "scripts/test --all"]
fn a_commit_that_misses_a_partition_loses_nothing() {
    let cases = [
        Case { away: &["log"], fate: Fate::Lives, records: 1 },
        Case { away: &["log"], fate: Fate::Dies, records: 2 },
        Case { away: &["log", "public.t"], fate: Fate::Lives, records: 1 },
        Case { away: &["log", "public.t"], fate: Fate::Dies, records: 1 },
        Case { away: &["public.t"], fate: Fate::Lives, records: 1 },
        Case { away: &["public.t"], fate: Fate::IsReplacedAtOnce, records: 1 },
        Case { away: &["public.t"], fate: Fate::IsReplacedUnderWrites, records: 1 },
        Case { away: &["public.t"], fate: Fate::DiesTwice, records: 1 },
    ];
    let kafka = Kafka::start(3);
    let held = cases.map(|case| about_to_commit(&kafka, case.away, INSERT));
    let (loading, loader) = about_to_commit(&kafka, &["public.big"], LOAD);
    kafka.brokers[2].stop();
    wait_until("the broker's topics have no leader", || !kafka.has_leader(&held[0].0.log_topic()));

    let said = held.each_ref().map(|(_, producer)| producer.log().len());
    held.iter().map(|(pipeline, _)| pipeline).chain([&loading]).for_each(release);
    let mut running = Vec::new();
    for (((pipeline, producer), case), said) in held.into_iter().zip(cases).zip(said) {
        wait_until("the producer misses a marker", || producer.log()[said..].contains("trying again"));
        let mut producer = (case.fate == Fate::Lives).then_some(producer);
        if matches!(case.fate, Fate::Lives | Fate::IsReplacedUnderWrites) {
            pipeline.source.run("INSERT INTO t VALUES (3, 'meanwhile')");
        }
        if matches!(case.fate, Fate::IsReplacedAtOnce | Fate::IsReplacedUnderWrites) {
            let words = if case.fate == Fate::IsReplacedAtOnce { "reading the source" } else { "no leader; trying" };
            let next = producer.insert(pipeline.spawn("produce"));
            wait_until(words, || next.log().contains(words));
        }
        running.push((pipeline, producer));
    }
    for ((pipeline, _), case) in running.iter().zip(cases).filter(|(_, case)| !case.away.contains(&"log")) {
        assert!(!kafka.holds_text(&pipeline.log_topic(), "meanwhile"), "the log went on: {case:?}");
    }
    kafka.brokers[2].start();
    wait_until("the broker's topics have a leader", || kafka.has_leader(&running[0].0.log_topic()));

    for ((pipeline, producer), case) in running.into_iter().zip(cases) {
        assert_nothing_is_lost(&kafka, case, &pipeline, producer);
    }
    let loaded_topic = topic(&loading, "public.big");
    wait_until("the chunk's other messages follow", || kafka.records(&loaded_topic).len() >= 30);
    loader.stop();
    let records = kafka.records(&loaded_topic);
    assert_eq!((records.len(), distinct_ids(&records)), (30, 30));
}
