//! Exactly once, whichever process dies where, and with two copies of the sink.

use std::cell::RefCell;

use crate::harness::{
    Background, Bank, Database, Lake, Pipeline, Postgres, Process, Random, RestCatalog, Way, pause, wait_until,
};

const FAILPOINTS: [&str; 3] = ["lake.before_decision", "lake.after_decision", "lake.after_tables"];

/// What holds at every moment in each table by itself.
const AUDIT_EACH: &str = "
    SELECT sum(balance) = 0 AND count(*) = 200 AND count(DISTINCT id) = 200
       AND (SELECT count(*) = count(DISTINCT id) FROM transfer)
    FROM account";
/// What holds if all tables move together.
const AUDIT_ALL: &str = "
    AND (SELECT count(*) FROM account__ct) = 4 * (SELECT count(*) FROM transfer) FROM account";

/// Runs two copies of the sink, which die at failpoints, are killed, or are frozen while the other goes on.
fn survives_crashes(lake: Database, audit: String, rounds: u64, mut disturb: impl FnMut(u64)) -> Pipeline {
    let pipeline = Pipeline::between(Postgres::shared().database(Bank::SCHEMA), lake, Way::Batch).loaded();
    let (source, target, mut choices) = (pipeline.source.clone(), pipeline.target.clone(), Random::seeded());
    let bank = Background::repeat(move || source.run(&Bank::transfers(&mut choices, 4)));
    let auditor = Background::repeat(move || assert_eq!(target.value(&audit), "t", "the books do not balance"));
    let random = RefCell::new(Random::seeded());
    let below = |limit| random.borrow_mut().below(limit);
    let doomed = || {
        let failpoint = format!("{}:{}", FAILPOINTS[below(3) as usize], 1 + below(3));
        pipeline.spawn_with("sink main", &[("TXTRAIL_FAILPOINT", &failpoint)])
    };
    let producer = pipeline.spawn("produce");
    let mut sinks: [Process; 2] = [pipeline.spawn("sink main"), doomed()];
    for round in 1..=rounds {
        disturb(round);
        pause(below(1000));
        if round % 3 == 0 {
            sinks[0].signal("STOP");
            wait_until("the second copy dies", || !sinks[1].is_running() || below(20) == 0);
            sinks[0].signal("CONT");
            Bank::await_progress(&pipeline);
            pipeline.txtrail("reload account").succeeds();
        } else if below(2) == 0 {
            assert!(sinks[0].is_running(), "a copy has stopped: {}", sinks[0].log());
            sinks[0] = pipeline.spawn("sink main");
        }
        assert!(!sinks[1].log().contains("error:"), "a copy has stopped: {}", sinks[1].log());
        if !sinks[1].is_running() {
            sinks[1] = doomed();
        }
    }
    drop((bank, sinks, producer));
    pipeline.catch_up();
    drop(auditor);
    Bank::assert_exactly_once(&pipeline);
    assert_eq!(pipeline.events("repair"), 0);
    pipeline
}

#[test]
fn two_copies_that_crash_lose_and_repeat_nothing() {
    survives_crashes(Lake::folder(), AUDIT_EACH.replace("\n    FROM account", AUDIT_ALL), 7, |_| ());
}

#[test]
#[ignore = "scripts/test --all"]
fn two_copies_that_crash_lose_and_repeat_nothing_where_tables_move_in_turn() {
    let catalog = RestCatalog::start(None);
    survives_crashes(catalog.lake(), AUDIT_EACH.into(), 12, |round| {
        catalog.switch("lose-answer", true);
        if round == 7 {
            catalog.switch("no-transactions", true);
        }
    });
}

#[test]
fn a_decided_commit_is_finished_with_its_renames() {
    let pipeline = Pipeline::lake(
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY, n int);
         INSERT INTO a VALUES (1); INSERT INTO b VALUES (2, 2)",
    );
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.catch_up();
    pipeline.source.run(
        "BEGIN; UPDATE a SET id = 3; ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a; ALTER TABLE c RENAME TO b;
         INSERT INTO a VALUES (4, 4); INSERT INTO b VALUES (5); COMMIT",
    );
    for point in ["lake.after_decision:1", "lake.after_move:1", "lake.after_move:1"] {
        let run = pipeline.spawn_with("run --until-caught-up", &[("TXTRAIL_FAILPOINT", point)]);
        assert_eq!(run.wait().status.code(), None, "it never passed {point}");
    }
    pipeline.catch_up();
    pipeline.assert_equal(&["a", "b"]);
    assert_eq!(pipeline.events("repair"), 0);
}
