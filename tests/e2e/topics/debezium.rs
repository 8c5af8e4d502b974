use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};
use serde_json::{Value, json};

use super::values;
use crate::harness::{Connect, Database, Kafka, MySql, Pipeline, Postgres, Sqlite, Way};

const PRODUCE: &str = "produce --until-caught-up";
const TABLES: &str = include_str!("debezium.sql");
const TOPICS: [&str; 5] = ["public.common", "public.edges", "public.keys", "public.keyless", "transaction"];

#[test]
#[ignore = "scripts/test --all"]
fn our_messages_are_debeziums_and_its_sink_makes_a_copy_from_them() {
    let pipeline = Pipeline::postgres(&format!("{TABLES} INSERT INTO common (price, long) VALUES (9.90, 'loaded')"));
    let (kafka, name, copy) = (Kafka::shared(), &pipeline.name, Postgres::shared().database(TABLES));
    let theirs = |topic: &str| format!("debezium-{name}.{topic}");
    for topic in TOPICS {
        kafka.create_topic(&theirs(topic), if topic == "transaction" { 1 } else { 6 }, "delete");
    }
    pipeline.set("topics.partitions = 6");
    pipeline.txtrail(PRODUCE).succeeds();
    let connect = Connect::start(&[source_connector(&pipeline), sink_connector(&pipeline, &copy)]);
    let slot = format!("pg_replication_slots WHERE slot_name = 'debezium_{name}'");
    connect.wait_until("Debezium streams", || pipeline.source.count(&format!("{slot} AND active")) == 1);
    connect.wait_until("Debezium has loaded", || kafka.holds_text(&theirs("public.common"), "loaded"));

    pipeline.source.run(include_str!("debezium_changes.sql"));
    pipeline.txtrail(PRODUCE).succeeds();
    let mut differences = Vec::new();
    for topic in TOPICS {
        let ours = comparable(kafka.records(&format!("{name}.{topic}")));
        let read = || comparable(kafka.records(&theirs(topic)));
        connect.wait_until(&format!("Debezium has written {topic}"), || read().len() >= ours.len());
        compare(topic, &ours.into(), &read().into(), &mut differences);
    }
    // Debezium has no place for a null among an array's enums.
    differences.retain(|it| !it.contains("/moods/items/optional"));
    assert!(differences.is_empty(), "{}", differences.join("\n"));

    connect.wait_until("the sink has written", || copy.count("common WHERE id = 100") == 1);
    copy.await_copy_of(&pipeline.source, "common");
    drop(connect);
    pipeline.source.await_value(&format!("SELECT active FROM {slot}"), "f");
    pipeline.source.run(&format!("SELECT pg_drop_replication_slot(slot_name) FROM {slot}"));
}

/// The names of its schemas come from its prefix, so that is the pipeline's, and its records are sent elsewhere.
fn source_connector(Pipeline { name, source, .. }: &Pipeline) -> String {
    let address = Postgres::shared().address();
    let ((host, port), database) = (address.split_once(':').unwrap(), source.name());
    format!(
        "connector.class=io.debezium.connector.postgresql.PostgresConnector
         database.hostname={host}
         database.port={port}
         database.user=postgres
         database.dbname={database}
         plugin.name=pgoutput
         slot.name=debezium_{name}
         schema.include.list=public
         publication.autocreate.mode=filtered
         topic.prefix={name}
         provide.transaction.metadata=true
         skipped.operations=none
         message.prefix.exclude.list=.*
         transforms=aside
         transforms.aside.type=org.apache.kafka.connect.transforms.RegexRouter
         transforms.aside.regex=(.+)
         transforms.aside.replacement=debezium-$1"
    )
}

fn sink_connector(Pipeline { name, .. }: &Pipeline, copy: &Database) -> String {
    let (address, database) = (Postgres::shared().address(), copy.name());
    format!(
        "connector.class=io.debezium.connector.jdbc.JdbcSinkConnector
         connection.url=jdbc:postgresql://{address}/{database}
         connection.username=postgres
         connection.password=none
         topics={name}.public.common
         collection.name.format=${{source.table}}
         insert.mode=upsert
         primary.key.mode=record_key
         delete.enabled=true"
    )
}

/// Without times, positions and most of `source`. Records with no key may be in any partition, so they are sorted.
fn comparable(records: Vec<OwnedMessage>) -> Vec<Value> {
    let mut records: Vec<_> = records.iter().map(comparable_record).collect();
    // Debezium also marks txtrail's own transactions, which have no events.
    let ends = records.iter().map(|it| &it["value"]["payload"]).filter(|it| it["event_count"].as_i64() > Some(0));
    let ids: Vec<_> = ends.map(|end| end["id"].clone()).collect();
    records.retain(|it| it.pointer("/value/payload/id").is_none_or(|id| ids.contains(id)));
    records.sort_by_cached_key(|it| {
        if it["partition"].is_null() { it["value"]["payload"].to_string() } else { String::new() }
    });
    records
}

fn comparable_record(record: &OwnedMessage) -> Value {
    let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap();
    let (mut key, mut partition) = (json!(record.key().map(text)), json!(record.key().map(|_| record.partition())));
    let mut value = record.payload().map_or(Value::Null, |json| serde_json::from_slice(json).unwrap());
    for field in ["ts_ms", "ts_us", "ts_ns"] {
        value.pointer_mut(&format!("/payload/{field}")).map(Value::take);
    }
    if let Some(source) = value.pointer_mut("/payload/source") {
        *source = json!(["connector", "name", "db", "schema", "table"].map(|field| &source[field]));
    }
    // After the colon, Debezium has the LSN of each event, and txtrail that of the commit.
    for pointer in ["/payload/transaction/id", "/payload/id"] {
        value
            .pointer_mut(pointer)
            .into_iter()
            .for_each(|id| *id = json!(id.as_str().unwrap().split_once(':').unwrap().0));
    }
    if record.topic().ends_with(".transaction") {
        (key, partition) = (serde_json::from_slice::<Value>(record.key().unwrap()).unwrap()["schema"].take(), json!(0));
        value["payload"]["data_collections"].as_array_mut().into_iter().for_each(|it| it.sort_by_key(Value::to_string));
    }
    let headers = record.headers().into_iter().flat_map(Headers::iter).filter(|it| !it.key.contains(".context."));
    let headers = headers.filter(|it| !it.key.starts_with("txtrail."));
    let headers: Vec<_> = headers.map(|it| (it.key, it.value.map(text))).collect();
    json!({ "partition": partition, "key": key, "headers": headers, "value": value })
}

pub fn compare(path: &str, ours: &Value, theirs: &Value, differences: &mut Vec<String>) {
    match (ours, theirs) {
        (Value::Array(ours), Value::Array(theirs)) if ours.len() == theirs.len() => {
            let place = |item: &Value| format!("{path}/{}", item["field"].as_str().unwrap_or("*"));
            ours.iter().zip(theirs).for_each(|(ours, theirs)| compare(&place(ours), ours, theirs, differences));
        }
        (Value::Object(ours), Value::Object(theirs)) if ours.keys().eq(theirs.keys()) => {
            ours.iter().for_each(|(name, ours)| compare(&format!("{path}/{name}"), ours, &theirs[name], differences));
        }
        _ => {
            let difference = format!("{path}: {:.3000} for Debezium's {:.3000}", ours.to_string(), theirs.to_string());
            if ours != theirs && !differences.contains(&difference) {
                differences.push(difference);
            }
        }
    }
}

#[test]
fn a_value_that_its_type_cannot_carry_stops_the_producer() {
    let pipeline = Pipeline::postgres(
        "CREATE TABLE t (id int PRIMARY KEY, n numeric, grid int[]); INSERT INTO t VALUES (7, 'NaN', '{{1},{2}}')",
    );
    pipeline.set("topics.schema_wrapper = false");
    pipeline.txtrail(PRODUCE).fails(&["id = 7", "column n holds \"NaN\"", "exclude_columns"]);
    pipeline.set(r#"source.table = { name = "t", exclude_columns = ["n"] }"#);
    pipeline.txtrail(PRODUCE).fails(&["id = 7", "column grid", "integer[]"]);
    assert!(values(&pipeline, "public.t").is_empty());
}

#[test]
fn mysqls_types_are_those_of_debeziums_connector() {
    let source = MySql::mariadb().database(
        "CREATE TABLE t (id bigint unsigned PRIMARY KEY, tiny tinyint(1), price decimal(6,2), flag bit, bits bit(12), year year,
             span time(1), moment datetime, moment6 datetime(6), instant timestamp(2) NULL, zero date, size enum('s','m'),
             tags set('a','b'), spot point, line linestring, due date NOT NULL)",
    );
    let pipeline = Pipeline::between(source, Sqlite::database(""), Way::Batch);
    pipeline.set("topics.schema_wrapper = false");
    pipeline.txtrail(PRODUCE).succeeds();
    pipeline.source.run(
        "SET time_zone = '+00:00', sql_mode = '';
         INSERT INTO t VALUES (1, 2, -1.28, 1, 0x103, 2026, '-100:00:00.5', '1970-01-01 00:00:01', '1970-01-01 00:00:01.5',
             '2026-03-02 14:07:11.5', '0000-00-00', 'm', 'a,b', ST_GeomFromText('POINT(1 2)', 4326), NULL, '0000-00-00')",
    );
    pipeline.txtrail(PRODUCE).succeeds();
    let event = &values(&pipeline, &format!("{}.t", pipeline.source.name()))[0];
    assert_eq!(
        event["after"],
        json!({
            "id": 1, "tiny": 2, "price": "gA==", "flag": true, "bits": "AwE=", "year": 2026, "span": -360_000_500_000i64,
            "moment": 1000, "moment6": 1_500_000, "instant": "2026-03-02T14:07:11.50Z", "zero": null, "size": "m", "tags": "a,b",
            "spot": { "x": 1.0, "y": 2.0, "wkb": "AQEAAAAAAAAAAADwPwAAAAAAAABA", "srid": 4326 }, "line": null, "due": 0,
        })
    );
    assert_eq!([&event["source"]["db"], &event["source"]["table"]], [pipeline.source.name(), "t"]);
    assert_eq!(event["source"]["gtid"], event["transaction"]["id"]);
    let (file, offset) = (event["source"]["file"].as_str().unwrap(), &event["source"]["pos"]);
    let there = pipeline.source.value(&format!("SHOW BINLOG EVENTS IN '{file}' FROM {offset} LIMIT 1"));
    let (server, gtid) = (&event["source"]["server_id"], event["source"]["gtid"].as_str().unwrap());
    assert!(there.contains(&format!("|Gtid|{server}|")) && there.ends_with(gtid), "{there}");

    pipeline.source.run("INSERT INTO t (id, due) VALUES (18446744073709551615, '2026-03-02')");
    pipeline.txtrail(PRODUCE).fails(&["column id holds", "unsigned"]);
}

#[test]
fn a_sqlite_column_with_no_firm_type_is_a_string() {
    let source = Sqlite::database(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, count INT, share REAL, raw BLOB, a, b NUMERIC, c);
         INSERT INTO t VALUES (1, 2, 3, x'00ff', 9007199254740993, 1.5, x'00')",
    );
    let pipeline = Pipeline::between(source, Sqlite::database(""), Way::Batch);
    pipeline.set("topics.schema_wrapper = false");
    pipeline.txtrail(PRODUCE).succeeds();
    assert_eq!(
        values(&pipeline, "main.t")[0]["after"],
        json!({ "id": 1, "count": 2, "share": 3.0, "raw": "AP8=", "a": "9007199254740993", "b": "1.5", "c": r"\x00" })
    );
    pipeline.source.run("UPDATE t SET count = 'many'");
    pipeline.txtrail(PRODUCE).fails(&["id = 1", "column count holds \"many\""]);
}
