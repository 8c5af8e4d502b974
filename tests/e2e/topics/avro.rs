//! Avro topics, as Confluent's client reads them through a registry that demands backward compatibility.

use std::fs;

use serde_json::{Value, json};

use crate::harness::{Gate, Kafka, Pipeline, Postgres, Registry, Sqlite, Way, output_of, python, wait_until};

const PRODUCE: &str = "produce --until-caught-up";

fn with_avro(pipeline: Pipeline, envelope: &str) -> Pipeline {
    pipeline.set_text("topics.envelope", envelope);
    pipeline.set_text("topics.encoding", "avro");
    pipeline.set_text("topics.registry", &Registry::shared().url());
    pipeline.set("topics.partitions = 1");
    pipeline
}

#[track_caller]
fn produce(pipeline: &Pipeline, sql: &str) {
    pipeline.source.run(sql);
    pipeline.txtrail(PRODUCE).succeeds();
}

fn read(pipeline: &Pipeline, name: &str) -> Vec<Value> {
    let arguments = [Kafka::shared().addresses.clone(), Registry::shared().url(), format!("{}.{name}", pipeline.name)];
    output_of(python("read_avro.py").args(arguments)).lines().map(|line| line.parse().unwrap()).collect()
}

/// Null where a record lacks it.
fn each(records: &[Value], pointer: &str) -> Value {
    records.iter().map(|record| record.pointer(pointer).cloned().unwrap_or_default()).collect()
}

#[test]
fn debeziums_envelope_is_read_across_added_and_dropped_columns() {
    let pipeline = Pipeline::postgres(
        r#"CREATE TABLE "a-b" (id int PRIMARY KEY, "1 é" text, a_b smallint, "a-b" numeric(30,2), f real, l int[],
                               x numeric, y numeric);
           INSERT INTO "a-b" VALUES (1, 'žluť', -7, -1234567890123456789012345678.91, 0.5, '{1,NULL}', 1.5, NULL)"#,
    );
    let pipeline = with_avro(pipeline, "debezium");
    pipeline.txtrail(PRODUCE).succeeds();
    produce(&pipeline, r#"ALTER TABLE "a-b" ADD "a b" text; UPDATE "a-b" SET "a b" = 'new'"#);
    produce(&pipeline, r#"ALTER TABLE "a-b" DROP a_b; BEGIN; DELETE FROM "a-b"; INSERT INTO "a-b" VALUES (2); COMMIT"#);

    let records = read(&pipeline, "public.a-b");
    assert_eq!(each(&records, "/key/id"), json!([1, 1, 1, 1, 2]));
    assert_eq!(each(&records, "/value/op"), json!(["r", "u", "d", null, "c"]));
    let mut row = json!({"id": 1, "_u0031_u0020_u00e9": "žluť", "a_b": -7, "f": 0.5, "l": [1, null], "y": null,
        "a_u002db": "Decimal('-1234567890123456789012345678.91')", "x": {"scale": 1, "value": r"b'\x0f'"}});
    assert_eq!(records[0]["value"]["after"], row);
    row.as_object_mut().unwrap().remove("a_b");
    row["a_u0020b"] = Value::Null;
    assert_eq!(records[0]["latest"]["after"], row);
    row["a_u0020b"] = "new".into();
    assert_eq!((&records[1]["latest"]["after"], &records[2]["value"]["before"]), (&row, &row));
    let boundaries = read(&pipeline, "transaction");
    assert_eq!(each(&boundaries, "/value/event_count"), json!([null, 1, null, 2]));
}

#[test]
fn sqlites_values_keep_their_own_types() {
    let source = Sqlite::database("CREATE TABLE t (id INTEGER PRIMARY KEY, n INT)");
    let pipeline = with_avro(Pipeline::between(source, Postgres::shared().database(""), Way::Batch), "qlik");
    pipeline.txtrail(PRODUCE).succeeds();
    produce(&pipeline, "INSERT INTO t (n) VALUES (9007199254740993), (0.1), ('ten'), (x'00ff'), (NULL)");
    let records = read(&pipeline, "main.t");
    assert_eq!(each(&records, "/value/data/n"), json!([9007199254740993_i64, 0.1, "ten", r"b'\x00\xff'", null]));
}

#[test]
fn a_registry_that_is_away_or_refuses_loses_nothing() {
    let sql = "CREATE TABLE t (id int PRIMARY KEY, n int, gone text); INSERT INTO t VALUES (1, 1)";
    let (pipeline, registry) = (with_avro(Pipeline::postgres(sql), "qlik"), Registry::shared());
    let gate = registry.gate(&pipeline.folder);
    pipeline.set_text("topics.registry", &gate.url("wrong/secret"));
    let mut log = pipeline.txtrail(PRODUCE).refuses(&["no http or https URL", "%2F"]);
    pipeline.set_text("topics.registry", &gate.url("wrong-secret"));
    log += &pipeline.txtrail(PRODUCE).fails(&["certificate", "registry_ca"]);
    pipeline.set_text("topics.registry_ca", &registry.authority());
    log += &pipeline.txtrail(PRODUCE).fails(&["401", "who goes there", "user and password"]);
    pipeline.set_text("topics.registry", &gate.url(Gate::PASSWORD));
    pipeline.txtrail(PRODUCE).succeeds();

    // The new schema is needed in the middle of a transaction.
    let (producer, topic) = (pipeline.spawn("produce"), format!("{}.public.t", pipeline.name));
    pipeline.source.run("INSERT INTO t VALUES (2, 2)");
    wait_until("the insert is out", || Kafka::shared().messages(&topic).len() == 2);
    let (away, busy) = (pipeline.folder.join("away"), pipeline.folder.join("busy"));
    fs::write(&away, "").unwrap();
    pipeline.source.run(
        r#"BEGIN; INSERT INTO t VALUES (3, 3); ALTER TABLE t DROP gone, ADD "né" date;
           INSERT INTO t VALUES (4, 4, '2026-03-02'); COMMIT"#,
    );
    wait_until("the producer waits", || producer.log().contains("cannot register"));
    fs::rename(away, busy).unwrap();
    wait_until("the transaction is out", || Kafka::shared().messages(&topic).len() >= 4);
    log += &producer.log();
    producer.stop();

    pipeline.source.run("ALTER TABLE t DROP n, ADD n text; INSERT INTO t (id, n) VALUES (5, 'five')");
    let subject = format!("{topic}-value");
    log += &pipeline.txtrail(PRODUCE).fails(&["409", "incompatible", &format!("compatibility of {subject} to NONE")]);
    assert!(!log.contains("secret"), "{log}");
    registry.allow_any_change(&subject);
    pipeline.txtrail(PRODUCE).succeeds();

    let records = read(&pipeline, "public.t");
    assert_eq!(each(&records, "/key/id"), json!([1, 2, 3, 4, 5]));
    assert_eq!(each(&records, "/value/data/n"), json!([1, 2, 3, 4, "five"]));
    assert_eq!(each(&records, "/value/headers/transactionEventCounter"), json!([null, 1, 1, 2, 1]));
    assert_eq!(records[3]["value"]["data"], json!({"id": 4, "n": 4, "n_u00e9": "2026-03-02"}));
}

#[test]
#[ignore = "scripts/test --all"]
fn an_account_that_may_only_read_is_told_what_to_register() {
    let sql = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL DEFAULT 7, at date); INSERT INTO t VALUES (1, 1)";
    let (pipeline, registry) = (with_avro(Pipeline::postgres(sql), "debezium"), Registry::shared());
    let gate = registry.gate(&pipeline.folder);
    pipeline.set_text("topics.registry", &gate.url(Gate::PASSWORD));
    pipeline.set_text("topics.registry_ca", &registry.authority());
    pipeline.txtrail("check").succeeds();

    fs::write(pipeline.folder.join("read-only"), "").unwrap();
    let report: Value = pipeline.txtrail("check --json").output.parse().unwrap();
    let part = report["parts"].as_array().unwrap().iter().find(|part| part["name"] == "schema registry").unwrap();
    let fixes: Vec<_> = part["problems"].as_array().unwrap().iter().map(|it| it["fix"].as_str().unwrap()).collect();
    pipeline.txtrail(PRODUCE).fails(&["403", fixes[0]]);
    for fix in fixes {
        let (path, body) = fix.split_once("POST this to ").unwrap().1.split_once(": ").unwrap();
        registry.post(path, body);
    }
    pipeline.txtrail("check").succeeds();
    pipeline.txtrail(PRODUCE).succeeds();
    produce(&pipeline, "INSERT INTO t VALUES (2, 2)");
    assert_eq!(each(&read(&pipeline, "public.t"), "/value/after/n"), json!([1, 2]));
}
