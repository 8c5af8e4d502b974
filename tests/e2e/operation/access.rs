use super::T;
use crate::harness::{Kafka, Pipeline, create_role, wait_until};

#[test]
#[ignore = "scripts/test --all"]
fn kafka_is_reached_with_sasl_over_tls_and_the_printed_acls_serve_every_command() {
    let (pipeline, kafka) = (Pipeline::postgres(T), Kafka::shared());
    pipeline.set_text("kafka.brokers", &kafka.tls_addresses());
    let set = |property: &str, value: &str| pipeline.set_text(&format!("kafka.properties.{property:?}"), value);
    set("security.protocol", "SASL_SSL");
    set("ssl.ca.location", kafka.authority().to_str().unwrap());
    set("sasl.mechanism", "SCRAM-SHA-256");
    set("sasl.username", "txtrail");

    set("sasl.password", "not-the-one");
    let message = pipeline.try_catch_up().fails(&["authentication"]);
    assert!(!message.contains("not-the-one"), "{message}");

    set("sasl.password", "kafka-secret");
    pipeline.set("topics.partitions = 1");
    pipeline.try_catch_up().fails(&["authorization", "allow this user"]);
    let check = || pipeline.txtrail("check").output;
    let commands = |output: String, program: &str| {
        output.lines().filter(|line| line.starts_with(program)).map(String::from).collect::<Vec<_>>()
    };
    let [topics, groups, transactions] = &commands(check(), "kafka-acls.sh")[..] else { panic!("{}", check()) };

    kafka.administer(&topics.replace("--operation Write", ""));
    wait_until("the topics may be seen", || commands(check(), "kafka-topics.sh").len() == 3);
    kafka.administer(&commands(check(), "kafka-topics.sh --bootstrap-server")[..2].join("\n"));
    let output = check();
    assert!(output.contains(&format!("lacks Write on topic {}", pipeline.log_topic())), "{output}");
    let refused = format!("group {}.main", pipeline.name);
    assert!(output.lines().any(|line| line.contains(&refused) && line.contains("authorization")), "{output}");

    kafka.administer(&format!("{transactions}\n{groups}\n{topics}"));
    wait_until("the check passes", || pipeline.txtrail("check").status.success());
    pipeline.catch_up();
    pipeline.txtrail("reload t").succeeds();
    pipeline.replicate("INSERT INTO t VALUES (2, 'streamed')");
    pipeline.assert_equal(&["t"]);
    assert!(kafka.holds_text(&format!("{}.public.t", pipeline.name), "streamed"));
    assert!(pipeline.txtrail("tail --from-start --until-caught-up").succeeds().contains("streamed"));
    pipeline.txtrail("status").succeeds();
    assert_eq!(pipeline.differences(""), [""; 0]);

    pipeline.txtrail("remove --yes --topics").fails(&["cannot delete", "allow this user Delete"]);
    kafka.administer(&format!("{groups} --operation Delete\n{topics} --operation Delete"));
    wait_until("the topics are removed", || pipeline.txtrail("remove --yes --topics").status.success());
    assert_eq!(commands(pipeline.txtrail("check --setup").succeeds(), "kafka-topics.sh").len(), 3);
}

/// Starts with `manage = false` and a role that only reads, and runs what txtrail asks a DBA to.
fn set_up_by_a_dba() -> Pipeline {
    let pipeline = Pipeline::postgres(T);
    Kafka::shared().create_topic(&pipeline.log_topic(), 1, "delete");
    Kafka::shared().create_topic(&pipeline.state_topic(), 1, "compact");
    let reader = create_role(&pipeline.source, "REPLICATION");
    pipeline.source.run(&format!("GRANT SELECT ON t TO {}", reader.user()));
    pipeline.set_text("source.url", &reader.url());
    pipeline.set("source.manage = false");

    let message = pipeline.txtrail("produce").fails(&["-- begin", "-- end"]);
    assert_eq!(pipeline.source.count("pg_publication"), 0);
    let lines = message.lines().skip_while(|line| *line != "-- begin");
    let sql: Vec<_> = lines.take_while(|line| *line != "-- end").collect();
    pipeline.source.run(&sql.join("\n"));
    pipeline.loaded()
}

#[test]
fn replication_and_select_are_enough_once_a_dba_has_run_the_printed_sql() {
    let pipeline = set_up_by_a_dba();
    pipeline.replicate("UPDATE t SET v = 'streamed'");
    pipeline.assert_equal(&["t"]);
    assert_eq!(pipeline.target.rows("SELECT v FROM t__ct ORDER BY header__change_oper"), ["loaded", "streamed"]);

    pipeline.target.run("DELETE FROM t");
    pipeline.txtrail("reload t").succeeds();
    pipeline.catch_up();
    pipeline.assert_equal(&["t"]);
}

#[test]
fn verify_works_where_a_dba_could_not_run_the_setup_again() {
    let pipeline = set_up_by_a_dba();
    let owner = create_role(&pipeline.source, "");
    pipeline.source.run(&format!("ALTER SCHEMA txtrail OWNER TO {}", owner.user()));
    pipeline.txtrail("verify").succeeds();
}

#[test]
fn schema_changes_follow_without_the_right_to_manage() {
    let pipeline = set_up_by_a_dba();
    pipeline.replicate(
        "ALTER TABLE t RENAME v TO w; INSERT INTO t VALUES (2, 'renamed');
         ALTER TABLE t ADD n int DEFAULT 5; INSERT INTO t VALUES (3, 'added', 6)",
    );
    pipeline.assert_equal(&["t"]);
}

#[test]
fn manage_false_changes_nothing_even_with_the_right_to() {
    let pipeline = Pipeline::postgres(T);
    pipeline.set("source.manage = false");
    pipeline.txtrail("produce").fails(&["CREATE PUBLICATION", "REPLICA IDENTITY FULL"]);
    assert_eq!(pipeline.source.count("pg_publication"), 0);
    assert_eq!(pipeline.source.count("pg_namespace WHERE nspname LIKE 'txtrail%'"), 0);
    assert_eq!(pipeline.source.count("pg_replication_slots WHERE database = current_database()"), 0);
    assert_eq!(pipeline.source.value("SELECT relreplident FROM pg_class WHERE relname = 't'"), "d");
}

#[test]
fn slot_and_publication_can_be_named() {
    let pipeline = Pipeline::postgres(T);
    let name = format!("custom_{}", pipeline.name);
    pipeline.set_text("source.slot", &name);
    pipeline.set_text("source.publication", &name);
    pipeline.catch_up();
    let names =
        "SELECT slot_name, pubname FROM pg_replication_slots, pg_publication WHERE database = current_database()";
    assert_eq!(pipeline.source.value(names), format!("{name}|{name}"));
}
