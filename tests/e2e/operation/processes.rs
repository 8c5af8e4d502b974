use super::T;
use crate::harness::{Pipeline, Way, test_each_way};

test_each_way!(a_signal_ends_a_process_cleanly_and_the_next_goes_on);
fn a_signal_ends_a_process_cleanly_and_the_next_goes_on(way: Way) {
    let pipeline = Pipeline::going(way, T).loaded();
    for signal in ["TERM", "INT"] {
        let processes = pipeline.spawn_stages();
        pipeline.source.run(&format!("UPDATE t SET v = '{signal}'"));
        pipeline.await_equal(&["t"]);
        for mut process in processes {
            process.signal(signal);
            assert_eq!(process.wait().succeeds(), "", "logs go to standard error");
        }
    }
    pipeline.catch_up();
    let history = "SELECT v FROM t__ct WHERE header__change_oper = 'U' ORDER BY header__change_seq";
    assert_eq!(pipeline.target.rows(history), ["TERM", "INT"]);
}

#[test]
fn run_through_kafka_feeds_every_sink() {
    let pipeline = Pipeline::postgres(T);
    let second = pipeline.add_sink("second");
    pipeline.txtrail("run --until-caught-up").succeeds();
    pipeline.source.run("UPDATE t SET v = 'streamed'");
    pipeline.txtrail("run --until-caught-up").succeeds();
    pipeline.assert_equal(&["t"]);
    second.assert_copy_of(&pipeline.source, "t");
}

#[test]
fn sinks_go_at_their_own_pace_and_agree_on_history() {
    let pipeline = Pipeline::postgres(T);
    let second = pipeline.add_sink("second");
    pipeline.set_text("second.mode", "transactional");
    for sql in ["SELECT", "INSERT INTO t VALUES (2), (3)", "DELETE FROM t WHERE id < 3"] {
        pipeline.source.run(sql);
        pipeline.txtrail("produce --until-caught-up").succeeds();
        pipeline.txtrail("sink main --until-caught-up").succeeds();
    }
    assert!(!second.has_table("t"));
    pipeline.txtrail("sink second --until-caught-up").succeeds();
    assert_eq!(second.count("t__ct"), 4);
    second.assert_copy_of(&pipeline.target, "t__ct");
    second.assert_copy_of(&pipeline.source, "t");
}

#[test]
fn a_sink_may_start_before_its_producer_ever_has() {
    let pipeline = Pipeline::postgres(T);
    let sink = pipeline.spawn("sink");
    pipeline.txtrail("produce --until-caught-up").succeeds();
    pipeline.await_equal(&["t"]);
    sink.stop();
}

#[test]
fn two_pipelines_share_a_source_and_a_target() {
    let first = Pipeline::postgres(&format!("{T}; CREATE TABLE u (id int PRIMARY KEY)"));
    let second = Pipeline::between(first.source.clone(), first.target.clone(), Way::Direct);
    second.set(r#"source.tables = ["t"]"#);
    second.set_text("sink.schema", "second");
    first.catch_up();
    second.catch_up();
    first.replicate("INSERT INTO u VALUES (1); ALTER TABLE t ADD n int; UPDATE t SET n = 2");
    second.catch_up();
    first.assert_equal(&["t", "u"]);
    assert_eq!(first.target.rows("TABLE second.t"), ["1|loaded|2"]);
    assert_eq!(["t__ct", "second.t__ct"].map(|table| first.target.count(table)), [2, 2]);
    assert!(!first.target.has_table("second.u"));
}

#[test]
fn logs_are_plain_lines_off_a_terminal_and_json_on_request() {
    let pipeline = Pipeline::postgres(T);
    let json = pipeline.txtrail("run --until-caught-up --log-format json");
    assert!(json.status.success() && !json.log.is_empty(), "{}", json.log);
    for line in json.log.lines() {
        assert!(serde_json::from_str::<serde_json::Value>(line).is_ok_and(|it| it.is_object()), "{line}");
    }

    pipeline.txtrail("reload t").succeeds();
    let plain = pipeline.txtrail("run --until-caught-up");
    assert!(plain.status.success() && !plain.log.is_empty(), "{}", plain.log);
    assert!(!plain.log.contains(['\x1b', '\r']), "{:?}", plain.log);
}
