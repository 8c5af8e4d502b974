//! Settings and flags that no other test has.

use std::fs;

use rdkafka::ClientConfig;
use rdkafka::admin::{AdminClient, AdminOptions, ResourceSpecifier};
use rdkafka::client::DefaultClientContext;

use super::T;
use crate::harness::{Kafka, MySql, Pipeline, Sqlite, Way};

fn retention_ms(topic: &str) -> String {
    let admin: AdminClient<DefaultClientContext> =
        ClientConfig::new().set("bootstrap.servers", &Kafka::shared().addresses).create().unwrap();
    let resource = ResourceSpecifier::Topic(topic);
    let described = admin.describe_configs([&resource], &AdminOptions::new());
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let settings = runtime.block_on(described).unwrap().remove(0).unwrap();
    settings.get("retention.ms").unwrap().value.clone().unwrap()
}

#[test]
fn topics_and_history_tables_are_made_as_the_settings_say() {
    let pipeline = Pipeline::postgres("CREATE TABLE t (id int PRIMARY KEY, v text, secret text)");
    let brokers = &Kafka::shared().addresses;
    pipeline.set(&format!("kafka.brokers = [{brokers:?}, {brokers:?}]"));
    pipeline.set_text("kafka.retention", "36h");
    pipeline.set_text("source.url", &pipeline.source.url().replace("postgres:/", "postgresql:/"));
    pipeline.set(r#"source.table = [{ name = "t", columns = ["id", "v"] }]"#);
    pipeline.set(r#"sink.ct = { suffix = "_Log", schema = "trail" }"#);
    pipeline.set(r#"sink.acd = { suffix = "_audit", schema = "books" }"#);
    let _archive = pipeline.add_sink("archive");
    pipeline.set("kafka.replication_factor = 2");
    pipeline.txtrail("produce --until-caught-up").fails(&["replication factor"]);

    pipeline.set("kafka.replication_factor = -1");
    pipeline.txtrail("run --until-caught-up").succeeds();
    pipeline.source.run("INSERT INTO t VALUES (1, 'a', 'hidden')");
    let outcome = pipeline.spawn_with("run --until-caught-up", &[("TXTRAIL_LOG_FORMAT", "json")]).wait();
    assert!(outcome.log.lines().all(|line| line.starts_with('{')) && !outcome.log.is_empty(), "{}", outcome.log);
    outcome.succeeds();
    assert_eq!(retention_ms(&pipeline.log_topic()), "129600000");
    assert_eq!(pipeline.target.column_names("t"), ["id", "v"]);
    assert_eq!([pipeline.target.count("trail.t_log"), pipeline.target.count("books.t_audit")], [1, 1]);

    pipeline.txtrail("errors list").refuses(&["main", "archive"]);
    pipeline.txtrail("errors list --sink archive").succeeds();
}

#[test]
fn a_mariadb_url_and_a_single_sink_section_work() {
    let pipeline = Pipeline::between(MySql::mariadb().database(T), Sqlite::database(""), Way::Direct);
    pipeline.set_text("source.url", &pipeline.source.url().replace("mysql:/", "mariadb:/"));
    fs::write(pipeline.folder.join("one.toml"), pipeline.configuration().replace("[[sink]]", "[sink]")).unwrap();
    pipeline.txtrail("run --until-caught-up -c one.toml").succeeds();
    assert_eq!(pipeline.target.rows("SELECT v FROM t"), ["loaded"]);
}

/// As `docs/migrating.md` has it.
#[test]
fn another_tools_slot_replica_and_change_table_are_taken_over_without_a_gap() {
    let pipeline = Pipeline::going(Way::Direct, T);
    let (theirs, ours) = (format!("their_{}", pipeline.name), pipeline.slot());
    pipeline.source.run("ALTER TABLE t REPLICA IDENTITY FULL; CREATE PUBLICATION dbz_publication FOR TABLE t");
    pipeline.source.run(&format!("SELECT pg_create_logical_replication_slot('{theirs}', 'test_decoding')"));
    pipeline.target.run(&format!(
        "{T}; CREATE TABLE t__ct (header__change_seq varchar(35), header__change_oper varchar(1), header__change_mask bytea,
         header__stream_position varchar(128), header__operation varchar(12), header__transaction_id varchar(32),
         header__timestamp timestamp, id int, v text);
         INSERT INTO t__ct (header__change_seq, header__operation, id, v) VALUES ('2020', 'INSERT', 1, 'loaded')"
    ));
    pipeline.source.run("UPDATE t SET v = 'between the two'");
    pipeline.source.run(&format!("SELECT pg_copy_logical_replication_slot('{theirs}', '{ours}', false, 'pgoutput')"));
    pipeline.set("source.load = false");
    pipeline.set_text("source.publication", "dbz_publication");
    pipeline.txtrail("check").succeeds();
    pipeline.replicate("INSERT INTO t VALUES (2, 'later')");

    pipeline.assert_equal(&["t"]);
    let history = "SELECT header__operation || ' ' || v FROM t__ct ORDER BY header__change_seq, header__change_oper";
    assert_eq!(
        pipeline.target.rows(history),
        ["INSERT loaded", "BEFOREIMAGE loaded", "UPDATE between the two", "INSERT later"]
    );
    assert_eq!(pipeline.events("gap") + pipeline.events("load"), 0);
}
