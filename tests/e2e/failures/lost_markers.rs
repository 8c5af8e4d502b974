//! Kafka reports a commit, but writes no marker to a partition that has no leader just then.

use std::fs;

use rdkafka::Message;
use rdkafka::message::OwnedMessage;

use super::T;
use crate::harness::{Kafka, Pipeline, Process, wait_until};

fn count(records: &[OwnedMessage], text: &str) -> usize {
    records.iter().filter(|it| String::from_utf8_lossy(it.payload().unwrap_or_default()).contains(text)).count()
}

/// Inserts a row, and lets a new producer commit it while the log's only broker is away.
fn commit_without_a_marker(pipeline: &Pipeline, kafka: &Kafka, id: u32, text: &str) -> Process {
    let (log, hold) = (pipeline.log_topic(), pipeline.folder.join("hold"));
    pipeline.source.run(&format!("INSERT INTO t VALUES ({id}, '{text}')"));
    fs::create_dir(&hold).unwrap();
    let producer = pipeline.spawn_with("produce", &[("TXTRAIL_FAILPOINT", "producer.before_commit:hold")]);
    let held = hold.join("producer.before_commit");
    loop {
        wait_until("the producer is about to commit", || held.exists());
        if count(&kafka.uncommitted_records(&log), text) > 0 {
            break;
        }
        fs::remove_file(&held).unwrap();
    }
    kafka.leader(&log).stop();
    wait_until("the log has no leader", || !kafka.has_leader(&log));
    fs::rename(hold, pipeline.folder.join(text)).unwrap();
    wait_until("the producer misses the log", || producer.log().contains("trying again"));
    assert_eq!(count(&kafka.records(&format!("{}.public.t", pipeline.name)), text), 1, "the commit did not happen");
    producer
}

#[test]
fn a_commit_that_never_reaches_the_log_loses_nothing() {
    let (pipeline, kafka) = (Pipeline::postgres(T), Kafka::start(3));
    pipeline.set_text("kafka.brokers", &kafka.addresses);
    pipeline.set("topics.partitions = 1");
    pipeline.set(r#"kafka.properties = { "transaction.timeout.ms" = "300000" }"#);
    let log = pipeline.log_topic();
    kafka.administer(&format!(
        "kafka-topics.sh --bootstrap-server $BROKERS --create --topic {log} --replica-assignment 3"
    ));
    pipeline.catch_up();

    // A producer that lives knows the outcome, so the table's topic gets nothing twice.
    let producer = commit_without_a_marker(&pipeline, &kafka, 2, "outlasted");
    kafka.brokers[2].start();
    kafka.await_text(&log, "outlasted");
    assert!(producer.log().contains("committing it again"), "Kafka wrote the marker after all");
    producer.stop();
    pipeline.catch_up();
    assert_eq!(count(&kafka.records(&format!("{}.public.t", pipeline.name)), "outlasted"), 1);

    // Its successor does not, and reads the change from the source again.
    commit_without_a_marker(&pipeline, &kafka, 3, "succeeded").kill();
    kafka.brokers[2].start();
    wait_until("the log has a leader", || kafka.has_leader(&log));
    let successor = pipeline.txtrail("produce --until-caught-up");
    assert!(successor.log.contains("aborting it"), "{}", successor.log);
    pipeline.catch_up();
    pipeline.assert_equal(&["t"]);
    assert_eq!(pipeline.target.rows("SELECT id FROM t__ct ORDER BY header__change_seq"), ["2", "3"]);
    assert_eq!(pipeline.events("gap"), 0);
}
