use std::os::unix::process::ExitStatusExt;

use crate::harness::{Bank, Pipeline, Random, Way};

const SIGABRT: i32 = 6;

/// Catches up with the failpoint set for its `nth` passing. Returns whether a process died there.
fn dies_at(pipeline: &Pipeline, point: &str, nth: u32) -> bool {
    let failpoint = format!("{point}:{nth}");
    pipeline.stages().iter().any(|stage| {
        let process = pipeline.spawn_with(&format!("{stage} --until-caught-up"), &[("TXTRAIL_FAILPOINT", &failpoint)]);
        let outcome = process.wait();
        let died = outcome.status.signal() == Some(SIGABRT);
        if !died {
            outcome.succeeds();
        }
        died
    })
}

/// Every run with work to do passes each point once; how many times more depends on its batches.
fn assert_survives(way: Way, point: &str) {
    let (pipeline, mut random) = (Pipeline::going(way, Bank::SCHEMA), Random::seeded());
    assert!(dies_at(&pipeline, point, 1), "the first load never passed {point}");
    dies_at(&pipeline, point, 2);
    pipeline.catch_up();

    for nth in [1, 2] {
        pipeline.source.run(&Bank::transfers(&mut random, 10));
        assert!(dies_at(&pipeline, point, nth) || nth > 1, "the stream never passed {point}");
        assert_eq!(pipeline.target.value("SELECT sum(balance) FROM account"), "0");
        assert_eq!(pipeline.target.count("transfer"), pipeline.target.count("transfer__ct"));
    }
    pipeline.catch_up();
    Bank::assert_exactly_once(&pipeline);
}

#[test]
fn producer_before_send() {
    assert_survives(Way::Batch, "producer.before_send");
}

#[test]
fn producer_before_commit() {
    assert_survives(Way::Batch, "producer.before_commit");
}

#[test]
fn producer_after_commit() {
    assert_survives(Way::Batch, "producer.after_commit");
}

#[test]
fn producer_after_acknowledge() {
    assert_survives(Way::Batch, "producer.after_acknowledge");
}

#[test]
fn sink_after_begin() {
    assert_survives(Way::Batch, "sink.after_begin");
}

#[test]
fn sink_after_write() {
    assert_survives(Way::Batch, "sink.after_write");
}

#[test]
fn sink_after_checkpoint() {
    assert_survives(Way::Batch, "sink.after_checkpoint");
}

#[test]
fn sink_after_commit() {
    assert_survives(Way::Batch, "sink.after_commit");
}

#[test]
fn sink_after_flush() {
    assert_survives(Way::Batch, "sink.after_flush");
}

#[test]
fn transactional_sink_after_commit() {
    assert_survives(Way::Transactional, "sink.after_commit");
}

#[test]
fn direct_sink_after_checkpoint() {
    assert_survives(Way::Direct, "sink.after_checkpoint");
}

#[test]
fn direct_sink_after_commit() {
    assert_survives(Way::Direct, "sink.after_commit");
}

#[test]
fn direct_sink_after_flush() {
    assert_survives(Way::Direct, "sink.after_flush");
}
