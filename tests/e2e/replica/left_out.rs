//! A table that only a wildcard matches, and that cannot be captured, costs the others nothing.

use serde_json::Value;

use crate::harness::{MySql, Pipeline, Postgres, Sqlite, Way, create_role};

const T: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)";

/// Asserts that `t` goes on, and that `check`, `status` and `events` each name the table and the cause.
#[track_caller]
fn assert_left_out(pipeline: &Pipeline, table: &str, cause: &str) {
    pipeline.replicate("INSERT INTO t SELECT max(id) + 1 FROM t");
    pipeline.assert_equal(&["t"]);
    for command in ["check", "status"] {
        let output = pipeline.txtrail(command).succeeds();
        let says = |line: &str| line.contains(&format!("{table} is left out")) && line.contains(cause);
        assert!(output.lines().any(says), "{command}: {output}");
    }
    let events = pipeline.target.own_table("events");
    let found = format!("{events} WHERE kind = 'left_out' AND table_name LIKE '%{table}' AND detail LIKE '%{cause}%'");
    assert_eq!(pipeline.target.count(&found), 1);
}

#[track_caller]
fn assert_taken_in(pipeline: &Pipeline, table: &str) {
    pipeline.catch_up();
    pipeline.assert_equal(&[table]);
    assert!(!pipeline.txtrail("status").succeeds().contains("is left out"));
}

/// Asserts that the table is a stop while the configuration names it.
#[track_caller]
fn assert_stops_if_named(pipeline: &Pipeline, table: &str) {
    pipeline.set(&format!(r#"source.tables = ["*", "{table}"]"#));
    assert_eq!(pipeline.txtrail("check").status.code(), Some(1));
    pipeline.try_catch_up().fails(&["cannot capture", table]);
    pipeline.set(r#"source.tables = ["*"]"#);
}

/// Reads the source as a role that owns `t`, and is no superuser. Returns that role's name too.
fn as_owner(way: Way, capture: &str) -> (Pipeline, String) {
    let pipeline = Pipeline::going(way, T);
    let owner = create_role(&pipeline.source, "REPLICATION");
    let (role, database) = (owner.user().to_owned(), owner.name());
    pipeline.source.run(&format!("GRANT CREATE ON DATABASE {database} TO {role}; ALTER TABLE t OWNER TO {role}"));
    pipeline.set_text("source.url", &owner.url());
    pipeline.set_text("source.capture", capture);
    (pipeline, role)
}

fn another_roles_table_waits_until_it_can_be_captured(way: Way, capture: &str) {
    let (pipeline, role) = as_owner(way, capture);
    pipeline.set("source.load = false");
    pipeline.source.run("CREATE TABLE theirs (id int PRIMARY KEY); INSERT INTO theirs VALUES (7); TRUNCATE t");
    pipeline.catch_up();
    pipeline.source.run("INSERT INTO t VALUES (1)");
    assert_left_out(&pipeline, "theirs", "permission denied");
    assert_stops_if_named(&pipeline, "theirs");

    pipeline
        .source
        .run(&format!("ALTER TABLE theirs OWNER TO {role}, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"));
    assert_left_out(&pipeline, "theirs", "row security");
    pipeline.source.run(&format!("ALTER ROLE {role} BYPASSRLS"));
    assert_taken_in(&pipeline, "theirs");

    // One that was captured does not go stale in silence.
    pipeline.source.run(
        "CREATE TABLE p (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)",
    );
    pipeline.replicate(&format!("ALTER TABLE p OWNER TO {role}"));
    assert_eq!(pipeline.target.count("txtrail.events WHERE kind = 'left_out' AND detail ~ 'any partition'"), 1);
    pipeline.replicate(&format!("ALTER TABLE p1 OWNER TO {role}"));
    pipeline.source.run("CREATE UNLOGGED TABLE p2 PARTITION OF p FOR VALUES IN (2); INSERT INTO p VALUES (1), (2)");
    assert_left_out(&pipeline, ".p", "unlogged");
    pipeline.source.run(&format!("ALTER TABLE p2 SET LOGGED, OWNER TO {role}"));
    assert_taken_in(&pipeline, "p");
    assert!(pipeline.target.count("txtrail.events WHERE kind = 'gap' AND table_name = 'public.p'") > 1);
}

#[test]
fn in_the_wal_another_roles_table_waits_until_it_can_be_captured() {
    another_roles_table_waits_until_it_can_be_captured(Way::Batch, "log");
}

#[test]
#[ignore = "scripts/test --all"]
fn with_triggers_another_roles_table_waits_until_it_can_be_captured() {
    another_roles_table_waits_until_it_can_be_captured(Way::Direct, "triggers");
}

#[test]
fn a_publication_of_all_tables_lets_in_neither_a_closed_table_nor_pg_repacks() {
    let (pipeline, role) = as_owner(Way::Direct, "log");
    pipeline.source.run("CREATE PUBLICATION theirs FOR ALL TABLES WITH (publish_via_partition_root = true)");
    pipeline.set_text("source.publication", "theirs");
    pipeline.catch_up();
    let process = pipeline.spawn("run");
    pipeline.source.run("INSERT INTO t VALUES (2)");
    pipeline.await_equal(&["t"]);
    pipeline.source.run(&format!(
        "CREATE TABLE closed AS SELECT 'hush' AS v; CREATE SCHEMA repack AUTHORIZATION {role};
         SET ROLE {role}; CREATE TABLE repack.table_16500 AS TABLE t; CREATE TABLE repack.log_16500 AS TABLE t;
         INSERT INTO t VALUES (3)"
    ));
    pipeline.await_equal(&["t"]);
    process.stop();
    assert_left_out(&pipeline, "closed", "permission denied");
    assert_eq!(pipeline.target.count("pg_tables WHERE tablename ~ 'closed|16500'"), 0);
    assert_eq!(pipeline.events("left_out"), 1);
}

fn a_mysql_table_waits_for_an_engine_that_can_be_captured(server: &MySql, capture: &str, engine: &str) {
    let pipeline = Pipeline::between(server.database(T), Postgres::shared().database(""), Way::Direct);
    pipeline.set_text("source.capture", capture);
    pipeline.catch_up();
    pipeline.source.run(&format!("CREATE TABLE odd (id int PRIMARY KEY) ENGINE {engine}; INSERT INTO odd VALUES (1)"));
    assert_left_out(&pipeline, "odd", "engine");
    assert_stops_if_named(&pipeline, "odd");
    pipeline.source.run("ALTER TABLE odd ENGINE InnoDB; INSERT INTO odd VALUES (2)");
    assert_taken_in(&pipeline, "odd");

    pipeline.source.run(&format!("ALTER TABLE odd ENGINE {engine}; INSERT INTO odd VALUES (3)"));
    pipeline.replicate("INSERT INTO t VALUES (9)");
    assert_eq!(pipeline.events("left_out"), 2);
    pipeline.replicate("DROP TABLE odd");
    assert_taken_in(&pipeline, "t");
}

#[test]
fn in_the_binlog_a_table_waits_for_an_engine_that_can_be_captured() {
    a_mysql_table_waits_for_an_engine_that_can_be_captured(MySql::oracle(), "log", "BLACKHOLE");
}

#[test]
fn with_triggers_a_table_waits_for_an_engine_that_can_be_captured() {
    a_mysql_table_waits_for_an_engine_that_can_be_captured(MySql::mariadb(), "triggers", "MyISAM");
}

#[test]
fn a_write_does_not_let_in_a_table_whose_cascades_would_be_missed() {
    let sql = format!(
        "{T}; CREATE TABLE middle (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE);
         CREATE TABLE low (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES middle (id) ON DELETE CASCADE)"
    );
    let pipeline = Pipeline::between(MySql::mariadb().database(&sql), Postgres::shared().database(""), Way::Direct);
    pipeline.set(r#"source.exclude = ["middle"]"#);
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO middle VALUES (1); INSERT INTO low VALUES (1)");
    assert_left_out(&pipeline, "low", "cascade");
    assert_eq!(pipeline.events("gap"), 0);
}

#[test]
fn a_sqlite_table_waits_until_it_has_a_row_id() {
    let pipeline = Pipeline::between(Sqlite::database(T), Sqlite::database(""), Way::Direct).loaded();
    pipeline.source.run("CREATE TABLE odd (_rowid_ int, rowid int, oid int); INSERT INTO odd VALUES (1, 2, 3)");
    assert_left_out(&pipeline, "odd", "row id");
    pipeline.source.run("ALTER TABLE odd RENAME _rowid_ TO a");
    assert_taken_in(&pipeline, "odd");
}

#[test]
fn under_manage_false_a_new_table_waits_for_the_dba() {
    let sources = [
        (Postgres::shared().database(T), "log"),
        (Postgres::shared().database(T), "triggers"),
        (MySql::mariadb().database(T), "triggers"),
        (Sqlite::database(T), "triggers"),
    ];
    for (source, capture) in sources {
        let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Direct);
        pipeline.set_text("source.capture", capture);
        pipeline.catch_up();
        pipeline.set("source.manage = false");
        pipeline.source.run("CREATE TABLE later (id int PRIMARY KEY); INSERT INTO later VALUES (1)");
        assert_left_out(&pipeline, "later", "manage = false");
        let report: Value = serde_json::from_str(&pipeline.txtrail("check --json").succeeds()).unwrap();
        pipeline.source.run(report["parts"][0]["setup"][0].as_str().unwrap());
        assert_taken_in(&pipeline, "later");
    }
}
