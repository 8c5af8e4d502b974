//! Rules and a sink's `tables`, when rows move to another table or a table to another name.

use crate::harness::{MySql, Pipeline, Postgres, Way};

const KEY: &str = "0123456789abcdef";

/// The source masks `a` and leaves out the row 2, and the sink masks `b` and leaves out the row 3.
fn set_rules(pipeline: &Pipeline, table: &str) {
    pipeline.set(&format!(r#"source.table = [{{ name = "{table}", where = "id <> 2", mask = {{ a = "redact" }} }}]"#));
    pipeline.set(&format!(r#"sink.table = [{{ name = "{table}", where = "id <> 3", mask = {{ b = "redact" }} }}]"#));
}

#[track_caller]
fn assert_shaped(pipeline: &Pipeline, table: &str) {
    assert_eq!(pipeline.target.rows(&format!("SELECT * FROM {table} ORDER BY id")), ["1|***|***", "4|***|***"]);
    assert_eq!(pipeline.target.dump(&[]).lines().find(|line| line.contains("zqx")), None);
}

const ROWS: &str = "VALUES (1, 'zqx', 'zqx'), (2, 'zqx', 'zqx'), (3, 'zqx', 'zqx')";

fn partition_and_child_keep_the_rules(way: Way, capture: &str) {
    let pipeline = Pipeline::going(
        way,
        &format!(
            "CREATE TABLE t (id int PRIMARY KEY, a text, b text) PARTITION BY RANGE (id);
            CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10); INSERT INTO t {ROWS}"
        ),
    );
    pipeline.set_text("source.capture", capture);
    set_rules(&pipeline, "t");
    pipeline.catch_up();
    pipeline.replicate("ALTER TABLE t RENAME a TO c; ALTER TABLE t RENAME b TO d");
    pipeline.replicate("ALTER TABLE t DETACH PARTITION low");
    pipeline.replicate(&format!(
        "INSERT INTO low VALUES (4, 'zqx', 'zqx'); CREATE TABLE child (PRIMARY KEY (id)) INHERITS (low);
        INSERT INTO child {ROWS}, (4, 'zqx', 'zqx')"
    ));
    assert_shaped(&pipeline, "low");
    assert_shaped(&pipeline, "child");
    pipeline.txtrail("verify").succeeds();
}

#[test]
fn a_detached_partition_and_a_child_keep_the_rules() {
    partition_and_child_keep_the_rules(Way::Batch, "log");
}

#[test]
fn a_detached_partition_and_a_child_keep_the_rules_with_triggers() {
    partition_and_child_keep_the_rules(Way::Direct, "triggers");
}

#[test]
fn an_exchanged_partition_keeps_the_rules() {
    let columns = "(id int PRIMARY KEY, a varchar(9), b varchar(9))";
    let source = MySql::mariadb().database(&format!(
        "CREATE TABLE t {columns} PARTITION BY RANGE (id) (PARTITION low VALUES LESS THAN (10));
        CREATE TABLE known {columns}; INSERT INTO t {ROWS}, (4, 'zqx', 'zqx')"
    ));
    let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Direct);
    set_rules(&pipeline, "t");
    pipeline.catch_up();
    pipeline.replicate(&format!(
        "ALTER TABLE t EXCHANGE PARTITION low WITH TABLE known; INSERT INTO t SELECT * FROM known;
        CREATE TABLE fresh {columns}; ALTER TABLE t EXCHANGE PARTITION low WITH TABLE fresh"
    ));
    assert_shaped(&pipeline, "known");
    assert_shaped(&pipeline, "fresh");
}

#[test]
fn a_table_that_is_renamed_out_of_a_sink_is_reported() {
    let pipeline = Pipeline::going(Way::Direct, "CREATE TABLE customers (id int PRIMARY KEY)");
    pipeline.set(r#"sink.tables = ["customers"]"#);
    pipeline.catch_up();
    pipeline.source.run("ALTER TABLE customers RENAME TO clients; INSERT INTO clients VALUES (1)");
    let why = "renamed from public.customers";
    assert!(pipeline.try_catch_up().log.contains(why));
    assert_eq!(pipeline.events("suspend"), 1);
    assert!(pipeline.txtrail("status --json").output.contains(why));
    let verdict = pipeline.txtrail("verify");
    assert!(!verdict.status.success() && (verdict.output + &verdict.log).contains(why));

    pipeline.set(r#"sink.tables = ["customers", "clients"]"#);
    pipeline.catch_up();
    pipeline.assert_equal(&["clients"]);
    pipeline.txtrail("verify").succeeds();
}

#[test]
fn linked_replicas_take_a_new_key_together_after_a_rename() {
    let pipeline = Pipeline::going(
        Way::Direct,
        "CREATE TABLE u (id int PRIMARY KEY, n int); CREATE TABLE o (id int PRIMARY KEY, uid int);
        INSERT INTO u VALUES (1, 0); INSERT INTO o VALUES (7, 1)",
    );
    pipeline.set_text("sink.mask_key", KEY);
    pipeline.set(r#"sink.table = [{ name = "u", mask = { id = "hash" } }, { name = "o", mask = { uid = "hash" } }]"#);
    pipeline.catch_up();
    pipeline.target.run("ALTER TABLE o ADD FOREIGN KEY (uid) REFERENCES u");
    pipeline.replicate("ALTER TABLE u RENAME TO v; UPDATE v SET n = 1");
    let joined = || pipeline.target.value("SELECT v.id FROM v JOIN o ON uid = v.id");
    let before = joined();
    pipeline.set_text("sink.mask_key", &KEY.repeat(2));
    pipeline.catch_up();
    assert_ne!(joined(), before);
    pipeline.txtrail("verify").succeeds();
}
