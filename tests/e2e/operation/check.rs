use serde_json::Value;

use super::T;
use crate::harness::{
    Database, Flavor, Kafka, MySql, PASSWORD, Pipeline, Postgres, Registry, S3, Sqlite, Way, create_role, create_user,
    wait_until,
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
    let topics = || pipeline.txtrail("remove --topics").succeeds();
    let before = dumps();
    let (log, slot) = (format!("--create --topic {}", pipeline.log_topic()), pipeline.slot());
    let setup = [
        "CREATE PUBLICATION",
        "pg_create_logical_replication_slot",
        &log,
        "kafka-acls.sh",
        r#"CREATE TABLE "public"."t__ct""#,
    ];
    let brief = pipeline.txtrail("check").succeeds();
    assert!(brief.starts_with("source: ok") && brief.contains("--setup"), "{brief}");
    assert!(setup.iter().all(|it| !brief.contains(it)), "{brief}");
    let output = pipeline.txtrail("check --setup").succeeds();
    assert_says(&output, &setup);
    assert_says(&output, &["public.loose has no key", "max_slot_wal_keep_size", "replication factor of 1"]);
    assert_eq!(pipeline.txtrail("check --setup").succeeds(), output, "the first check made nothing");
    assert_eq!(dumps(), before);
    assert_says(&topics(), &["There is nothing"]);
    assert_eq!(pipeline.source.count(&format!("pg_replication_slots WHERE slot_name = '{slot}'")), 0);

    let running = pipeline.spawn("run");
    pipeline.await_equal(&["t"]);
    let output = pipeline.txtrail("check --setup").succeeds();
    assert!(!output.contains("altered") && !output.contains(&log) && !output.contains("CREATE "), "{output}");
    pipeline.source.run("INSERT INTO t VALUES (2, 'after')");
    pipeline.await_equal(&["t"]);
    assert!(!running.log().contains("standing by"));
    running.stop();

    pipeline.target.run("ALTER TABLE t__ct RENAME v TO w; ALTER TABLE t__ct ALTER id TYPE smallint");
    let footprint = || {
        let slot =
            format!("SELECT confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = '{slot}' AND NOT active");
        wait_until("the slot is free", || !pipeline.source.rows(&slot).is_empty());
        let messages = [pipeline.log_topic(), pipeline.state_topic()].map(|it| Kafka::shared().messages(&it));
        (dumps(), pipeline.source.rows(&slot), messages)
    };
    let before = footprint();
    let report: Value = serde_json::from_str(&pipeline.txtrail("check --json").succeeds()).unwrap();
    assert_eq!(report["ok"], true);
    let warning = report["parts"][2]["warnings"][0]["message"].as_str().unwrap();
    assert_says(warning, &["t__ct", "lacks v", "gained w", "id has become smallint"]);
    assert!(footprint() == before, "a check changed something");

    pipeline.source.run(&format!(
        "INSERT INTO t VALUES (3, ''); SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())"
    ));
    assert_says(&problems(&pipeline), &["was advanced", "--accept-gap"]);
    pipeline.source.run(&format!("SELECT pg_drop_replication_slot('{slot}')"));
    assert_says(&problems(&pipeline), &["is missing"]);
    pipeline.txtrail("reload --all --accept-gap").succeeds();
    assert_says(&pipeline.txtrail("check").succeeds(), &["accepts the gap"]);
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
        assert_says(&pipeline.txtrail("check --setup").succeeds(), &["TRIGGER"]);
        pipeline.set("source.manage = false");
        assert_says(&problems(&pipeline), &["manage = false", "TRIGGER"]);
        let report: Value = serde_json::from_str(&pipeline.txtrail("check --json").output).unwrap();
        pipeline.source.run(report["parts"][0]["setup"][0].as_str().unwrap());
        pipeline.txtrail("check").succeeds();
        assert_eq!(pipeline.target.count("sqlite_schema"), 0);
        pipeline.catch_up();
        assert_eq!(pipeline.target.count("t"), 1);
        assert!(!pipeline.txtrail("check").succeeds().contains("warning"));
        pipeline.set("source.manage = true");
        pipeline.txtrail("remove --yes").succeeds();
        assert_says(&problems(&pipeline), &["was removed", "--accept-gap"]);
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
        assert_says(&pipeline.txtrail("check --setup").succeeds(), &["CREATE TRIGGER", "TRUNCATE fires no trigger"]);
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
    assert_says(&pipeline.txtrail("check --setup").output, &["wal_level = logical", "schema registry: ok", &topic]);

    postgres.server.stop();
    pipeline.set_text("topics.registry", &(registry.url().replace("//", "//user:not-the-one@") + "/elsewhere"));
    let output = problems(&pipeline);
    assert_says(&output, &[&postgres.address(), "404", "kafka: ok", "sink main: ok"]);
    assert!(!output.contains("not-the-one"), "{output}");
}

/// The setup of the part with this name, as one script.
fn setup(pipeline: &Pipeline, name: &str) -> String {
    let report: Value = serde_json::from_str(&pipeline.txtrail("check --json").succeeds()).unwrap();
    let part = report["parts"].as_array().unwrap().iter().find(|part| part["name"] == name).unwrap();
    part["setup"].as_array().unwrap().iter().map(|it| format!("{}\n", it.as_str().unwrap())).collect()
}

#[test]
#[ignore = "scripts/test --all"]
fn the_targets_sql_makes_the_tables_that_a_start_makes_and_only_a_changed_type_is_an_alteration() {
    let shapes = "CREATE TYPE mood AS ENUM ('it''s', 'b'); CREATE TYPE pair AS (a int, b int); CREATE EXTENSION citext;
        CREATE TABLE t (id text PRIMARY KEY, n numeric(9,2), m mood, ms mood[], p pair, c citext, v varchar(7), h char(3),
            at timestamptz, t3 time(3), b bit(3), y bytea, i interval, j jsonb, u uuid, f float4, o boolean, s smallint)";
    let own = "CREATE TABLE t (id varchar(9) PRIMARY KEY, n decimal(9,2), e enum('a'), j json, y year, b bit(3), f float,
        u int unsigned, o boolean, at timestamp(3) NULL, d datetime, x mediumtext, g point, h char(3), z binary(2), s smallint)";
    let (postgres, mariadb, oracle) = (Postgres::shared(), MySql::mariadb(), MySql::oracle());
    let mysql = "ALTER TABLE t__ct MODIFY n decimal(9,1)";
    let cases: [(Database, &dyn Fn() -> Database, &str); 5] = [
        (postgres.database(shapes), &|| postgres.database(""), "ALTER TABLE t__ct ALTER n TYPE numeric(9,1)"),
        (postgres.database(shapes), &|| oracle.database(""), mysql),
        (oracle.database(own), &|| mariadb.database(""), mysql),
        (mariadb.database(own), &|| postgres.database(""), "ALTER TABLE t__ct ALTER n TYPE int"),
        (postgres.database(shapes), &|| Sqlite::database(""), "ALTER TABLE t__ct DROP n; ALTER TABLE t__ct ADD n REAL"),
    ];
    for (source, new_target, alteration) in cases {
        let [pipeline, by_hand] = [(); 2].map(|()| Pipeline::between(source.clone(), new_target(), Way::Direct));
        by_hand.target.run(&setup(&by_hand, "sink main"));
        assert_eq!(setup(&by_hand, "sink main"), "");
        pipeline.catch_up();
        for table in ["t", "t__ct", "t_CNX_ACD", &pipeline.target.own_table("events")] {
            assert_eq!(by_hand.target.columns(table), pipeline.target.columns(table));
        }
        assert_says(&pipeline.txtrail("check").succeeds(), &["sink main: ok\n"]);
        pipeline.target.run(alteration);
        assert_says(&pipeline.txtrail("check").succeeds(), &["t__ct: n has become"]);
    }
}

#[test]
fn it_knows_former_names_and_warns_of_misspelt_ones() {
    let sql = "CREATE TABLE t (id int NOT NULL, secret text)";
    for source in [Postgres::shared().database(sql), MySql::mariadb().database(sql), Sqlite::database(sql)] {
        let pipeline = Pipeline::between(source, Sqlite::database(""), Way::Direct);
        pipeline.set(r#"source.tables = ["*", "ordres"]"#);
        pipeline.set(r#"source.table = [{ name = "t", exclude_columns = ["secret"], key = ["id"] }]"#);
        pipeline.catch_up();
        pipeline.replicate("ALTER TABLE t RENAME TO orders; ALTER TABLE orders RENAME COLUMN secret TO hidden");
        let report = pipeline.txtrail("check --json").succeeds();
        assert_says(&report, &["source.tables names ordres"]);
        assert!(!report.contains("has no key"), "{report}");
    }
}

#[test]
fn it_finds_a_binlog_position_that_is_gone() {
    let server = MySql::start(Flavor::MariaDb, &[]);
    let pipeline = Pipeline::between(server.database(T), Sqlite::database(""), Way::Direct).loaded();
    let (source, file) = (&pipeline.source, |status: String| status.split('|').next().unwrap().to_owned());
    let old = file(source.value("SHOW MASTER STATUS"));
    let new = file(source.value("UPDATE t SET v = 'unread'; FLUSH BINARY LOGS; SHOW MASTER STATUS"));
    pipeline.txtrail("check").succeeds();
    let purge = format!("PURGE BINARY LOGS TO '{new}'; SHOW BINARY LOGS");
    wait_until("the file is purged", || source.rows(&purge).len() == 1);
    assert_says(&problems(&pipeline), &["purged", "--accept-gap"]);

    let fresh = Pipeline::between(source.clone(), Sqlite::database(""), Way::Direct);
    fresh.set("source.load = false");
    fresh.set_text("source.start_position", &format!("{old}:4"));
    assert_says(&problems(&fresh), &["start_position", "purged"]);
    fresh.set_text("source.start_position", &format!("{new}:4"));
    fresh.txtrail("check").succeeds();
}

#[test]
fn it_looks_at_lakes_and_writes_nothing_there() {
    let (pipeline, s3) = (Pipeline::between(Sqlite::database(T), Sqlite::database(""), Way::Direct), S3::start());
    let check = |lake: &str, secret| {
        pipeline.set(&format!(r#"source.rule = [{{ transfer = "data_lake", lake = "{lake}" }}]"#));
        pipeline.spawn_with("check", &s3.environment(secret)).wait().output
    };
    let folder = pipeline.folder.display();
    assert_says(&check(&format!("file://{folder}/lake"), S3::SECRET), &["source: ok\n"]);
    assert!(!pipeline.folder.join("lake").exists());
    assert_says(&check(&format!("file://{folder}/txtrail.toml/lake"), S3::SECRET), &["is no folder"]);
    assert_says(&check("s3://lake/shop", S3::SECRET), &["source: ok\n"]);
    assert_says(&check("s3://lake/shop", "not-the-one"), &["problem: cannot use the lake", "403"]);
}
