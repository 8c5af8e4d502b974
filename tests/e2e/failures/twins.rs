use crate::harness::{Bank, Pipeline, Postgres, Way, pause};

/// Starts a second copy of one stage. Either copy may give up, but the books must stay right.
fn assert_safe_with_a_twin(way: Way, stage: &str, first_is_frozen: bool) {
    // The timeout is how long a frozen producer keeps its slot.
    let pipeline = Pipeline::on(&Postgres::start(&["wal_sender_timeout=5s"]), way, Bank::SCHEMA).loaded();
    let (mut processes, bank) = (pipeline.spawn_stages(), Bank::open(&pipeline));
    let first = pipeline.stages().iter().position(|it| it == stage).unwrap();
    Bank::await_progress(&pipeline);

    if first_is_frozen {
        processes[first].signal("STOP");
    }
    processes.push(pipeline.spawn(stage));
    if first_is_frozen {
        pause(7000);
        processes[first].signal("CONT");
    }
    pause(3000);
    Bank::await_progress(&pipeline);
    drop(bank);
    pipeline.await_equal(Bank::TABLES);
    Bank::assert_exactly_once(&pipeline);
}

#[test]
fn two_producers() {
    assert_safe_with_a_twin(Way::Batch, "produce", false);
}

#[test]
fn two_sinks() {
    assert_safe_with_a_twin(Way::Batch, "sink main", false);
}

#[test]
#[ignore = "scripts/test --all"]
fn two_transactional_sinks() {
    assert_safe_with_a_twin(Way::Transactional, "sink main", false);
}

#[test]
#[ignore = "scripts/test --all"]
fn a_frozen_producer_wakes_beside_its_successor() {
    assert_safe_with_a_twin(Way::Batch, "produce", true);
}

#[test]
fn a_frozen_sink_wakes_beside_its_successor() {
    assert_safe_with_a_twin(Way::Batch, "sink main", true);
}

#[test]
#[ignore = "scripts/test --all"]
fn a_frozen_run_without_kafka_wakes_beside_its_successor() {
    assert_safe_with_a_twin(Way::Direct, "run", true);
}
