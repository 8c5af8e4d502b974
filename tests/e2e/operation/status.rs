use serde_json::{Value, json};

use crate::harness::{Kafka, MySql, Pipeline, Postgres, Sqlite, Way, wait_until};

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'loaded');
    CREATE TABLE other (id int PRIMARY KEY)";
const THREE_CHANGES: &str =
    "INSERT INTO t VALUES (2, 'a'), (3, 'b'); INSERT INTO other VALUES (2); DELETE FROM t WHERE id = 1";

/// Its exit status agrees with its `ok`.
#[track_caller]
fn status(pipeline: &Pipeline) -> Value {
    let outcome = pipeline.txtrail("status --json");
    let status: Value = serde_json::from_str(&outcome.output).unwrap_or_else(|_| panic!("{}", outcome.log));
    assert_eq!(outcome.status.code(), Some(if status["ok"] == true { 0 } else { 1 }), "{status:#}");
    status
}

/// On a busy machine, the source may not finish counting in its time.
#[track_caller]
fn counted(pipeline: &Pipeline) -> Value {
    let mut last = Value::Null;
    wait_until("the lag is counted", || {
        last = status(pipeline);
        last["sinks"][0]["lag_is_counted"] == true
    });
    last
}

#[track_caller]
fn assert_stage(stage: &Value, state: &str, changes: u64) {
    assert_eq!((&stage["state"], &stage["lag_changes"]), (&json!(state), &json!(changes)), "{stage:#}");
    assert_eq!(stage["lag_seconds"].as_f64().unwrap() > 0.0, changes > 0, "{stage:#}");
    assert!(stage["position"].is_string() && stage["lag_is_counted"] == true, "{stage:#}");
}

#[track_caller]
fn assert_says(part: &Value, words: &[&str]) {
    assert!(words.iter().all(|word| part.to_string().contains(word)), "not all of {words:?} in {part:#}");
}

/// Before the first start, at rest while the source writes other things, behind, and caught up again.
#[track_caller]
fn assert_tells_its_lag(pipeline: &Pipeline, held: &str) {
    pipeline.set_text("source.exclude", "other");
    let before = pipeline.source.dump(&[]);
    let first = status(pipeline);
    assert!(first["ok"] == true && first["sinks"][0]["state"] == "not_started", "{first:#}");
    assert!(first["sinks"][0]["lag_seconds"].is_null() && !pipeline.target.has_table("t"));
    let unkeyed =
        |dump: String| dump.lines().filter(|it| !it.contains("restrict ") && !it.starts_with("--")).collect::<String>();
    assert_eq!(unkeyed(pipeline.source.dump(&[])), unkeyed(before));

    pipeline.catch_up();
    pipeline.source.run("INSERT INTO other VALUES (1)");
    assert_stage(&counted(pipeline)["sinks"][0], "caught_up", 0);
    pipeline.source.run(THREE_CHANGES);
    let behind = counted(pipeline);
    assert_stage(&behind["sinks"][0], "behind", 3);
    assert!(behind["source"][held].as_u64() > Some(0), "{behind:#}");

    // Looking took nothing from the source.
    pipeline.catch_up();
    assert_eq!(pipeline.target.count("t__ct"), 3);
    let last = counted(pipeline);
    assert_stage(&last["sinks"][0], "caught_up", 0);
    assert_eq!(last["sinks"][0]["tables"][0]["state"], "live");
}

#[test]
fn lag_is_what_waits_in_the_binlog() {
    for server in [MySql::mariadb(), MySql::oracle()] {
        let pipeline = Pipeline::between(server.database(TABLES), server.database(""), Way::Direct);
        assert_tells_its_lag(&pipeline, "binlog_unread_bytes");
    }
}

#[test]
fn lag_is_what_waits_in_the_staging_tables() {
    for source in [Sqlite::database(TABLES), MySql::mariadb().database(TABLES), Postgres::shared().database(TABLES)] {
        let pipeline = Pipeline::between(source, Sqlite::database(""), Way::Direct);
        pipeline.set_text("source.capture", "triggers");
        status(&pipeline);
        assert!(!std::path::Path::new(pipeline.target.url().strip_prefix("sqlite:").unwrap()).exists());
        assert_tells_its_lag(&pipeline, "staged_operations");
        pipeline.source.run(&format!(
            "DROP TABLE {}",
            if pipeline.source.has_table("txtrail_claims") {
                "ReplicatedRows3_mst"
            } else {
                "txtrail.ReplicatedRows3_mst CASCADE"
            }
        ));
        assert_says(&status(&pipeline)["problems"], &["staging tables", "--accept-gap"]);
    }
}

#[test]
fn through_kafka_each_stage_has_its_own_lag_and_a_lost_position_its_way_out() {
    let (pipeline, kafka) = (Pipeline::postgres(TABLES), Kafka::shared());
    assert_eq!(status(&pipeline)["log"]["state"], "not_started");
    // This fails if they exist.
    kafka.create_topic(&pipeline.log_topic(), 1, "delete");
    kafka.create_topic(&pipeline.state_topic(), 1, "compact");
    assert_tells_its_lag(&pipeline, "wal_held_bytes");

    let mut producer = pipeline.spawn("produce");
    pipeline.source.run("UPDATE t SET v = 'c'");
    wait_until("the log has the changes", || {
        let status = status(&pipeline);
        status["source"]["slot_in_use"] == true && status["log"]["state"] == "caught_up"
    });
    // A slot in use is measured too, and its producer is left alone.
    producer.signal("STOP");
    pipeline.source.run("INSERT INTO t SELECT generate_series(10, 3009)");
    let held_up = counted(&pipeline);
    producer.signal("CONT");
    assert_stage(&held_up["log"], "behind", 3000);
    assert_stage(&held_up["sinks"][0], "behind", 3002);
    assert!(held_up["sinks"][0]["lag_seconds"].as_f64() > held_up["log"]["lag_seconds"].as_f64());
    wait_until("the producer goes on", || status(&pipeline)["log"]["state"] == "caught_up");
    assert!(!producer.log().contains("WARN"), "{}", producer.log());
    producer.stop();

    kafka.expire(&pipeline.log_topic());
    assert_says(&status(&pipeline)["problems"], &["sink main", "reload --all --sink main"]);
    let slots = "pg_replication_slots WHERE database = current_database()";
    pipeline.source.await_value(&format!("SELECT count(*) FILTER (WHERE active) FROM {slots}"), "0");
    assert_eq!(pipeline.source.count(slots), 1);
    pipeline.source.run(&format!("SELECT pg_drop_replication_slot('{}')", pipeline.slot()));
    let lost = status(&pipeline);
    assert_eq!(lost["log"]["state"], "stopped");
    assert_says(&lost["problems"], &[&pipeline.slot(), "--accept-gap"]);
}

#[test]
fn a_stop_a_parked_change_a_suspension_and_a_load_are_shown_with_what_to_do() {
    let pipeline = Pipeline::going(Way::Direct, TABLES).loaded();
    let sink = || status(&pipeline)["sinks"][0].clone();
    pipeline.target.run("ALTER TABLE t ADD CONSTRAINT no_x CHECK (v <> 'x')");
    pipeline.source.run("INSERT INTO t VALUES (2, 'x')");
    pipeline.try_catch_up().fails(&["no_x"]);
    assert_stage(&counted(&pipeline)["sinks"][0], "stopped", 1);
    assert_says(&status(&pipeline)["problems"], &["no_x", "id = 2", "on_error"]);

    pipeline.set_text("sink.on_error", "park");
    pipeline.catch_up();
    let parked = status(&pipeline);
    assert!(parked["ok"] == true && parked["sinks"][0]["parked_changes"] == 1, "{parked:#}");
    assert_eq!(parked["sinks"][0]["tables"][1]["parked_changes"], 1);

    pipeline.target.run("DROP TABLE other");
    pipeline.replicate("INSERT INTO other SELECT generate_series(1, 5000); ANALYZE other");
    let text = pipeline.txtrail("status").succeeds();
    for words in ["caught up", "1 parked change", "errors retry", "suspended", "is missing", "reload public.other"] {
        assert!(text.contains(words), "no {words} in:\n{text}");
    }

    pipeline.txtrail("reload other").succeeds();
    assert_says(&status(&pipeline)["warnings"], &["1 reload"]);
    pipeline.set_text("source.load_rate", "500B/s");
    let running = pipeline.spawn("run");
    wait_until("the load has begun", || sink()["tables"][0]["load"]["estimated_rows"] == 5000);
    assert_eq!(sink()["state"], "loading");
    assert!(pipeline.txtrail("status").succeeds().contains("of about 5000 rows"));
    running.stop();
}

#[test]
fn it_shows_what_it_can_while_servers_are_away_or_frozen() {
    let postgres = Postgres::start(&[]);
    let pipeline = Pipeline::between(postgres.database(TABLES), Postgres::shared().database(""), Way::Direct).loaded();
    let (mut watch, text) = (pipeline.spawn("status --watch --json"), pipeline.spawn("status --watch"));
    let await_line = |what: &str, holds: &dyn Fn(&Value) -> bool| {
        let last = || serde_json::from_str::<Value>(watch.printed().lines().last()?).ok();
        wait_until(what, || last().is_some_and(|line| holds(&line)));
    };
    await_line("all is well", &|line| line["ok"] == true);

    let lock = pipeline.target.begin("LOCK txtrail.checkpoints");
    let frozen = status(&pipeline);
    assert!(frozen["sinks"][0]["state"] == "unreachable" && frozen["source"]["wal_held_bytes"].is_u64(), "{frozen:#}");
    assert_says(&frozen["problems"], &["no answer from the target"]);
    lock.commit();

    postgres.server.stop();
    await_line("the source is away", &|line| line["source"].is_null() && line["sinks"][0]["state"] == "unknown");
    // Nothing listens there now.
    pipeline.set_text("kafka.brokers", &postgres.address());
    let away = status(&pipeline);
    assert_says(&away["problems"], &["the source at", "Kafka"]);
    let sink = &away["sinks"][0];
    assert!(away["log"]["state"] == "unreachable" && sink["lag_seconds"].is_null(), "{away:#}");
    assert!(sink["position"].is_string() && sink["tables"][0]["state"] == "live", "{away:#}");

    postgres.server.start();
    await_line("the source is back", &|line| line["sinks"][0]["state"] == "caught_up");
    assert!(text.printed().contains("unreachable") && !text.printed().contains('\x1b'));
    text.stop();
    watch.signal("INT");
    watch.wait().succeeds();
}
