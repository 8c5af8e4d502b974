//! Kafka reports a commit, but writes no marker to a partition that has no leader just then.

use std::fs;

use rdkafka::Message;
use rdkafka::message::OwnedMessage;

use super::T;
use crate::harness::{Kafka, Pipeline, Process, wait_until};

const TEXT: &str = "precious";

fn count(records: &[OwnedMessage]) -> usize {
    records.iter().filter(|it| String::from_utf8_lossy(it.payload().unwrap_or_default()).contains(TEXT)).count()
}

/// A pipeline that has these topics on the third broker alone, and its producer, held before the commit of a row.
fn about_to_commit(kafka: &Kafka, topics: &[&str]) -> (Pipeline, Process) {
    let pipeline = Pipeline::postgres(T);
    pipeline.set_text("kafka.brokers", &kafka.addresses);
    pipeline.set("topics.partitions = 2");
    pipeline.set(r#"kafka.properties = { "transaction.timeout.ms" = "600000" }"#);
    topics.iter().for_each(|topic| kafka.create_topic_on(&format!("{}.{topic}", pipeline.name), 3));
    pipeline.catch_up();

    pipeline.source.run(&format!("INSERT INTO t VALUES (2, '{TEXT}')"));
    fs::create_dir(pipeline.folder.join("hold")).unwrap();
    let producer = pipeline.spawn_with("produce", &[("TXTRAIL_FAILPOINT", "producer.before_commit:hold")]);
    let held = pipeline.folder.join("hold/producer.before_commit");
    loop {
        wait_until("the producer is about to commit", || held.exists());
        if count(&kafka.uncommitted_records(&pipeline.log_topic())) > 0 {
            return (pipeline, producer);
        }
        fs::remove_file(&held).unwrap();
    }
}

#[test]
fn a_commit_that_misses_a_partition_loses_nothing() {
    // The topics that are away, whether the producer lives, what ends the transaction, and the row's records.
    let cases: [(&[&str], _, _, _); 5] = [
        (&["log"], true, "committing it", 1),
        (&["log"], false, "aborting it", 2),
        (&["log", "public.t"], true, "aborting it", 1),
        (&["log", "public.t"], false, "aborting it", 1),
        (&["public.t"], false, "committing it", 2),
    ];
    let kafka = Kafka::start(3);
    let held = cases.map(|(topics, ..)| about_to_commit(&kafka, topics));
    kafka.brokers[2].stop();
    wait_until("the broker's topics have no leader", || !kafka.has_leader(&held[0].0.log_topic()));

    let said = held.each_ref().map(|(_, producer)| producer.log().len());
    for (pipeline, _) in &held {
        fs::rename(pipeline.folder.join("hold"), pipeline.folder.join("released")).unwrap();
    }
    let mut running = Vec::new();
    for (((pipeline, producer), (topics, lives, ..)), said) in held.into_iter().zip(cases).zip(said) {
        if topics.contains(&"log") {
            wait_until("the producer misses the log", || producer.log()[said..].contains("trying again"));
        } else {
            kafka.await_text(&pipeline.log_topic(), TEXT);
        }
        running.push((pipeline, lives.then_some(producer)));
    }
    kafka.brokers[2].start();
    wait_until("the broker's topics have a leader", || kafka.has_leader(&running[0].0.log_topic()));

    for ((pipeline, producer), (topics, _, verdict, records)) in running.into_iter().zip(cases) {
        let producer = producer.unwrap_or_else(|| pipeline.spawn("produce"));
        wait_until(verdict, || producer.log().contains(verdict));
        let table_topic = format!("{}.public.t", pipeline.name);
        kafka.await_text(&pipeline.log_topic(), TEXT);
        kafka.await_text(&table_topic, TEXT);
        producer.stop();
        pipeline.catch_up();
        pipeline.assert_equal(&["t"]);
        assert_eq!(pipeline.target.rows("SELECT id FROM t__ct"), ["2"]);
        assert_eq!(pipeline.events("gap"), 0);
        assert_eq!(pipeline.txtrail("tail --from-start --until-caught-up").succeeds().matches(TEXT).count(), 1);
        assert_eq!(count(&kafka.records(&table_topic)), records, "{topics:?}");
    }
}
