use super::{CRATES, LIFT_THE_LIMIT, with_a_weight_limit};
use crate::harness::{Pipeline, Way, test_each_way};

/// Crates 2 and 3 are parked.
fn with_parked_crates(way: Way) -> Pipeline {
    let pipeline = with_a_weight_limit(way, "park").loaded();
    pipeline.replicate("INSERT INTO crate VALUES (1, 10), (2, 222), (3, 333), (4, 40)");
    pipeline
}

fn parked(pipeline: &Pipeline) -> Vec<String> {
    pipeline.target.rows("SELECT OperationNumber FROM txtrail.ReplicatedRowsErrors ORDER BY 1")
}

test_each_way!(a_refused_change_is_parked_with_its_values_and_its_history_written);
fn a_refused_change_is_parked_with_its_values_and_its_history_written(way: Way) {
    let pipeline = with_parked_crates(way);
    pipeline.replicate("UPDATE crate SET weight = 111 WHERE id = 1");
    assert_eq!(pipeline.target.rows(CRATES), ["1|10", "4|40"]);
    assert_eq!(pipeline.target.count("crate__ct"), 6);
    let values = "
        SELECT OperationType, OldNew, Name1, Value1, Name2, Value2
        FROM txtrail.ShadowValuesErrors JOIN txtrail.ReplicatedRowsErrors USING (OperationNumber)
        WHERE ErrorMessage LIKE '%liftable%' AND ErrorTime IS NOT NULL ORDER BY Value1, OldNew";
    let expected = ["2|N|id|1|weight|111", "2|O|id|1|weight|10", "1|N|id|2|weight|222", "1|N|id|3|weight|333"];
    assert_eq!(pipeline.target.rows(values), expected);
    assert!(pipeline.events("park") > 0);

    pipeline.target.run(LIFT_THE_LIMIT);
    pipeline.txtrail("errors retry --all").succeeds();
    pipeline.assert_equal(&["crate"]);
    assert_eq!(parked(&pipeline), [""; 0]);
    assert_eq!(pipeline.target.count("txtrail.ShadowValuesErrors"), 0);
    assert_eq!(pipeline.target.count("crate__ct"), 6, "a retry is no new history");
    assert!(pipeline.events("retry") > 0);
}

#[test]
fn list_and_show_report_what_is_parked() {
    let pipeline = with_parked_crates(Way::Batch);
    let list = pipeline.txtrail("errors list").succeeds();
    assert_eq!(list.lines().filter(|line| line.contains("crate")).count(), 2, "{list}");

    let json = pipeline.txtrail("errors list --json").succeeds();
    let mut documents = serde_json::Deserializer::from_str(&json).into_iter::<serde_json::Value>();
    assert!(json.contains("liftable") && documents.all(|document| document.is_ok()), "{json}");

    let shown = pipeline.txtrail(&format!("errors show {}", parked(&pipeline)[1])).succeeds();
    assert!(["crate", "liftable", "weight", "333"].iter().all(|word| shown.contains(word)), "{shown}");
    pipeline.txtrail("errors show 860213").fails(&["860213"]);
}

#[test]
fn a_retry_that_is_refused_again_stays_parked() {
    let pipeline = with_parked_crates(Way::Batch);
    let before = parked(&pipeline);
    assert_eq!(pipeline.txtrail("errors retry --all").status.code(), Some(1));
    assert_eq!(parked(&pipeline), before);
}

#[test]
fn corrected_values_are_retried_while_the_sink_runs() {
    let pipeline = with_parked_crates(Way::Batch);
    let process = pipeline.spawn("run");
    pipeline.source.run("INSERT INTO ship VALUES (1)");
    pipeline.await_equal(&["ship"]);

    let numbers = parked(&pipeline);
    pipeline.target.run("UPDATE txtrail.ShadowValuesErrors SET Value2 = '22' WHERE Value2 = '222'");
    pipeline.txtrail(&format!("errors retry {}", numbers[0])).succeeds();
    assert_eq!(pipeline.target.rows(CRATES), ["1|10", "2|22", "4|40"]);
    assert_eq!(parked(&pipeline), numbers[1..]);

    pipeline.source.run("UPDATE crate SET weight = 2 WHERE id IN (2, 3)");
    pipeline.await_equal(&["crate"]);
    process.stop();
}

#[test]
fn a_discarded_change_is_gone_and_on_record() {
    let pipeline = with_parked_crates(Way::Batch);
    let numbers = parked(&pipeline);
    pipeline.txtrail("errors discard").refuses(&["--all"]);
    pipeline.txtrail(&format!("errors discard {}", numbers[0])).succeeds();
    assert_eq!(parked(&pipeline), numbers[1..]);
    assert_eq!(pipeline.events("discard"), 1);

    pipeline.txtrail("errors discard --all").succeeds();
    assert_eq!(parked(&pipeline), [""; 0]);
    assert_eq!(pipeline.target.rows(CRATES), ["1|10", "4|40"]);
}

test_each_way!(a_later_change_absorbs_a_parked_one);
fn a_later_change_absorbs_a_parked_one(way: Way) {
    let pipeline = with_parked_crates(way);
    pipeline.replicate("UPDATE crate SET weight = 444 WHERE id = 2; DELETE FROM crate WHERE id = 3");
    assert_eq!(parked(&pipeline).len(), 1);
    pipeline.replicate("UPDATE crate SET id = 5, weight = 50 WHERE id = 2");
    assert_eq!(parked(&pipeline), [""; 0]);
    pipeline.assert_equal(&["crate"]);
}

#[test]
fn an_absorbed_change_supplies_the_values_that_the_log_leaves_out() {
    let pipeline = with_a_weight_limit(Way::Batch, "park");
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.source.run("ALTER TABLE crate ALTER papers SET STORAGE EXTERNAL");
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO crate VALUES (1, 500, repeat('stamp ', 2000))");
    assert_eq!(parked(&pipeline).len(), 1);
    pipeline.replicate("UPDATE crate SET weight = 50");
    pipeline.assert_equal(&["crate"]);
}

#[test]
fn a_truncate_discards_parked_changes() {
    let pipeline = with_parked_crates(Way::Batch);
    pipeline.replicate("TRUNCATE crate");
    assert_eq!(parked(&pipeline), [""; 0]);
}

#[test]
fn a_reload_discards_parked_changes() {
    let pipeline = with_parked_crates(Way::Batch);
    pipeline.target.run(LIFT_THE_LIMIT);
    pipeline.txtrail("reload crate").succeeds();
    pipeline.catch_up();
    assert_eq!(parked(&pipeline), [""; 0]);
    pipeline.assert_equal(&["crate"]);
}
