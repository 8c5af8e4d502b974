use serde_json::Value;

use super::T;
use crate::harness::{
    Database, Kafka, MySql, PASSWORD, Pipeline, Postgres, Registry, Sqlite, Way, create_role, create_user,
};

#[track_caller]
fn assert_says(output: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(output.contains(phrase), "no {phrase:?} in:\n{output}");
    }
}

/// The output of a check that finds a problem.
#[track_caller]
fn problems(pipeline: &Pipeline) -> String {
    let outcome = pipeline.txtrail("check");
    let output = outcome.output.clone();
    assert!(!(outcome.fails(&["problem"]) + &output).contains(PASSWORD), "{output}");
    output
}

#[test]
fn it_prints_the_setup_changes_nothing_and_leaves_a_running_pipeline_alone() {
    let pipeline = Pipeline::postgres(&format!("{T}; CREATE TABLE loose (v text)"));
    // A dump's backslash commands have a random key.
    let plain = |dump: String| dump.lines().filter(|line| !line.starts_with('\\')).collect::<String>();
    let dumps = || [pipeline.source.dump(&[]), pipeline.target.dump(&[])].map(plain);
    let before = dumps();
    let (log, slot) = (format!("--create --topic {}", pipeline.log_topic()), pipeline.slot());
    let setup = ["CREATE PUBLICATION", "pg_create_logical_replication_slot", &log, "kafka-acls.sh", "public.t__ct"];
    let output = pipeline.txtrail("check").succeeds();
    assert_says(&output, &setup);
    assert_says(&output, &["public.loose has no key", "max_slot_wal_keep_size", "replication factor of 1"]);
    assert_eq!(pipeline.txtrail("check").succeeds(), output, "the first check made nothing");
    assert_eq!(dumps(), before);
    assert_eq!(pipeline.source.count(&format!("pg_replication_slots WHERE slot_name = '{slot}'")), 0);

    let running = pipeline.spawn("run");
    pipeline.await_equal(&["t"]);
    let output = pipeline.txtrail("check").succeeds();
    assert!(!output.contains("altered") && !output.contains(&log) && !output.contains("CREATE "), "{output}");
    pipeline.source.run("INSERT INTO t VALUES (2, 'after')");
    pipeline.await_equal(&["t"]);
    assert!(!running.log().contains("standing by"));
    running.stop();

    pipeline.target.run("ALTER TABLE t__ct RENAME v TO w");
    let report: Value = serde_json::from_str(&pipeline.txtrail("check --json").succeeds()).unwrap();
    assert_eq!(report["ok"], true);
    assert_says(report["parts"][2]["warnings"][0]["message"].as_str().unwrap(), &["t__ct", "lacks v", "gained w"]);
}

#[test]
fn it_names_all_problems_at_once() {
    let pipeline = Pipeline::postgres(&format!("{T}; CREATE TABLE u (id int PRIMARY KEY)"));
    pipeline.set_text("source.url", &create_role(&pipeline.source, "").url());
    pipeline.set_text("sink.url", &create_role(&pipeline.target, "").url());
    let full = pipeline.add_sink("full");
    full.run(T);
    pipeline.set_text("refused.url", &create_role(&pipeline.target, "").url().replace(PASSWORD, "not-the-one"));
    Kafka::shared().create_topic(&pipeline.log_topic(), 3, "delete");
    let output = problems(&pipeline);
    assert_says(&output, &["REPLICATION", "cannot capture public.t", "cannot capture public.u", "3 partitions"]);
    assert_says(&output, &["GRANT CREATE ON SCHEMA", "public.t has rows already", "sink refused: 1 problem"]);
    assert!(!output.contains("not-the-one"), "{output}");

    pipeline.set(r#"source.table = [{ name = "t", exclude_columns = ["w"] }]"#);
    pipeline.txtrail("check").refuses(&[]);
}

#[test]
fn the_script_for_triggers_is_all_that_a_start_needs() {
    for source in [Postgres::shared().database(T), Sqlite::database(T)] {
        let pipeline = Pipeline::between(source, Sqlite::database(""), Way::Direct);
        pipeline.set_text("source.capture", "triggers");
        assert_says(&pipeline.txtrail("check").succeeds(), &["TRIGGER"]);
        pipeline.set("source.manage = false");
        assert_says(&problems(&pipeline), &["manage = false"]);
        let report: Value = serde_json::from_str(&pipeline.txtrail("check --json").output).unwrap();
        pipeline.source.run(report["parts"][0]["setup"][0].as_str().unwrap());
        pipeline.txtrail("check").succeeds();
        assert_eq!(pipeline.target.count("sqlite_schema"), 0);
        pipeline.catch_up();
        assert_eq!(pipeline.target.count("t"), 1);
        assert!(!pipeline.txtrail("check").succeeds().contains("warning"));
    }
}

#[test]
fn it_knows_mysql_as_source_and_target() {
    let child = "CREATE TABLE c (id int PRIMARY KEY, t int, price decimal(9,2),
        FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE)";
    for server in [MySql::mariadb(), MySql::oracle()] {
        let pipeline = Pipeline::between(server.database(&format!("{T}; {child}")), server.database(""), Way::Direct);
        let (source, target) = (&pipeline.source, &pipeline.target);
        assert_says(&pipeline.txtrail("check").succeeds(), &["foreign keys cascade into"]);
        pipeline.set_text("source.capture", "triggers");
        assert_says(&pipeline.txtrail("check").succeeds(), &["CREATE TRIGGER", "TRUNCATE fires no trigger"]);
        assert_eq!([source, target].map(|it| it.rows("SHOW TABLES").len()), [2, 0]);

        pipeline.set_text("source.capture", "log");
        pipeline.catch_up();
        assert_says(&pipeline.txtrail("check").succeeds(), &["sink main: ok\n"]);

        let reader = |of: &Database| create_user(of, &[&format!("SELECT ON {}.*", of.name())]).url();
        pipeline.set_text("source.url", &reader(source));
        pipeline.set_text("sink.url", &reader(target));
        assert_says(&problems(&pipeline), &["GRANT REPLICATION SLAVE ON *.*", "GRANT INSERT, UPDATE"]);

        pipeline.set_text("sink.url", "sqlite:new.db");
        assert_says(&problems(&pipeline), &["will become text: price"]);
        assert!(!pipeline.folder.join("new.db").exists());
    }
}

#[test]
fn a_source_that_is_away_does_not_hide_the_registry() {
    let (postgres, registry) = (Postgres::start(&["wal_level=replica"]), Registry::shared());
    let pipeline = Pipeline::between(postgres.database(T), Sqlite::database(""), Way::Batch);
    pipeline.set_text("topics.encoding", "avro");
    pipeline.set_text("topics.registry", &registry.url());
    let topic = format!("--topic {}.public.t --partitions 6", pipeline.name);
    assert_says(&problems(&pipeline), &["wal_level = logical", "schema registry: ok", &topic]);

    postgres.server.stop();
    pipeline.set_text("topics.registry", &(registry.url().replace("//", "//user:not-the-one@") + "/elsewhere"));
    let output = problems(&pipeline);
    assert_says(&output, &[&postgres.address(), "404", "kafka: ok", "sink main: ok"]);
    assert!(!output.contains("not-the-one"), "{output}");
}
