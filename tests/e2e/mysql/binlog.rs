//! Transactions and positions in the binlog.

use super::pipeline;
use crate::harness::{Flavor, MySql, Pipeline, Postgres, Sqlite, Way, create_user, test_each_flavor};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY, v longtext)";
const HISTORY: &str = "SELECT concat(header__change_oper, coalesce(id, '')) FROM t__ct ORDER BY header__change_seq, 1";

fn what_was_undone_never_arrives(server: &MySql) {
    // With GTIDs, Oracle's server refuses a transaction that mixes engines.
    let lenient = (server.flavor == Flavor::Oracle)
        .then(|| MySql::start(Flavor::Oracle, &["gtid_mode=OFF", "enforce_gtid_consistency=OFF"]));
    let server = lenient.as_ref().unwrap_or(server);
    let pipeline = pipeline(server, &format!("{TABLE}; CREATE TABLE plain (id int PRIMARY KEY) ENGINE = MyISAM"));
    // A table that cannot roll back makes the server log what was undone. The second time it outgrows the memory for it.
    for (first, value) in [(1, "''"), (11, "repeat('x', 9000000)")] {
        pipeline.replicate(&format!(
            "BEGIN; INSERT INTO t VALUES ({first}, ''); SAVEPOINT a; INSERT INTO t VALUES ({first} + 1, {value});
             SAVEPOINT b; INSERT INTO t VALUES ({first} + 2, {value}); INSERT INTO plain VALUES ({first}); ROLLBACK TO A;
             INSERT INTO t VALUES ({first} + 3, ''); COMMIT"
        ));
    }
    pipeline.replicate(
        "BEGIN; INSERT INTO t VALUES (20, repeat('x', 900000)); CREATE TEMPORARY TABLE scratch (id int); ROLLBACK;
         BEGIN; SAVEPOINT early; INSERT INTO t VALUES (21, ''); INSERT INTO plain VALUES (21); ROLLBACK TO early; COMMIT;
         XA START 'gone'; INSERT INTO t VALUES (22, ''); XA END 'gone'; XA PREPARE 'gone'; XA ROLLBACK 'gone';
         XA START 'one'; INSERT INTO t VALUES (23, ''); XA END 'one'; XA COMMIT 'one' ONE PHASE",
    );
    let xid = format!("'{}', 'b', 7", pipeline.name);
    pipeline.replicate(&format!("XA START {xid}; INSERT INTO t VALUES (24, ''); XA END {xid}; XA PREPARE {xid}"));
    pipeline.replicate(&format!("INSERT INTO t VALUES (25, ''); FLUSH BINARY LOGS; XA COMMIT {xid}"));
    assert_eq!(pipeline.target.rows(HISTORY), ["I1", "I4", "I11", "I14", "I23", "I25", "I24"]);
    pipeline.assert_equal(&["t", "plain"]);
}
test_each_flavor!(what_was_undone_never_arrives, always);

fn a_logged_statement_is_a_stop_with_a_way_out(server: &MySql) {
    let server = MySql::start(server.flavor, &[]);
    let pipeline = Pipeline::between(
        server.database(&format!("{TABLE}; INSERT INTO t VALUES (1, ''); CREATE TABLE txtrail_beat (n int)")),
        Sqlite::database(""),
        Way::Direct,
    )
    .loaded();
    pipeline.replicate("SET binlog_format = STATEMENT; INSERT INTO txtrail_beat VALUES (1)");
    pipeline.replicate("SET binlog_row_image = MINIMAL; UPDATE t SET v = 'minimal'");
    pipeline.assert_equal(&["t"]);
    assert_eq!(pipeline.events("gap"), 1);

    pipeline.source.run("SET binlog_format = STATEMENT; UPDATE t SET v = 'unseen'");
    for _ in 0..2 {
        pipeline.try_catch_up().fails(&["binlog_format", "--accept-gap"]);
    }
    pipeline.txtrail("reload --all --accept-gap").succeeds();
    pipeline.replicate("INSERT INTO t VALUES (2, '')");
    pipeline.assert_equal(&["t"]);

    pipeline.source.run("SET binlog_format = STATEMENT; CREATE TEMPORARY TABLE t (id int); TRUNCATE t");
    pipeline.try_catch_up().fails(&["temporary table", "--accept-gap"]);
    pipeline.txtrail("reload --all --accept-gap").succeeds();
    pipeline.catch_up();

    pipeline.source.run("SET GLOBAL binlog_row_metadata = MINIMAL, GLOBAL binlog_row_image = NOBLOB");
    pipeline.try_catch_up().fails(&["SET GLOBAL binlog_row_metadata = 'FULL'", "SET GLOBAL binlog_row_image = 'FULL'"]);
    pipeline.source.run("SET GLOBAL binlog_row_metadata = FULL, GLOBAL binlog_row_image = FULL");

    // Files that were read may go; one that was not may not.
    let (status, reset) = match server.flavor {
        Flavor::MariaDb => ("SHOW MASTER STATUS", "RESET MASTER"),
        Flavor::Oracle => ("SHOW BINARY LOG STATUS", "RESET BINARY LOGS AND GTIDS"),
    };
    let purge = || {
        let current = pipeline.source.value(&format!("FLUSH BINARY LOGS; {status}"));
        let purge = format!("PURGE BINARY LOGS TO '{}'; SHOW BINARY LOGS", current.split('|').next().unwrap());
        crate::harness::wait_until("the files are purged", || pipeline.source.rows(&purge).len() == 1);
    };
    purge();
    pipeline.replicate("INSERT INTO t VALUES (3, '')");
    pipeline.source.run("INSERT INTO t VALUES (4, '')");
    purge();
    pipeline.try_catch_up().fails(&["purged", "--accept-gap"]);
    pipeline.txtrail("reload --all --accept-gap").succeeds();
    pipeline.catch_up();

    // A server that has lost its past, and has written on beyond the bookmark.
    pipeline.source.run(reset);
    pipeline.txtrail("reload --all --accept-gap").succeeds();
    pipeline.replicate("UPDATE t SET v = 'a'");
    pipeline.source.run(&format!("{reset}; UPDATE t SET v = 'b'; UPDATE t SET v = 'c'"));
    pipeline.try_catch_up().fails(&["--accept-gap"]);
}
test_each_flavor!(a_logged_statement_is_a_stop_with_a_way_out);

fn a_replica_takes_over_by_gtid(server: &MySql) {
    let [first, second] =
        ["server_id=11", "server_id=12"].map(|id| MySql::start(server.flavor, &[id, "log_slave_updates=ON"]));
    second.replicate_from(&first);
    let pipeline = Pipeline::between(first.database(TABLE), server.database(""), Way::Direct).loaded();
    pipeline.replicate("INSERT INTO t VALUES (1, '')");
    pipeline.source.run("INSERT INTO t VALUES (2, '')");
    let promoted = second.open(pipeline.source.name());
    promoted.await_value("SELECT count(*) FROM t", "2");
    promoted.run("STOP REPLICA; INSERT INTO t VALUES (3, '')");
    pipeline.set_text("source.url", &promoted.url());
    pipeline.catch_up();
    promoted.run("INSERT INTO t VALUES (4, '')");
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows(HISTORY), ["I1", "I2", "I3", "I4"]);

    pipeline.set_text("source.url", &pipeline.source.url());
    pipeline.try_catch_up().fails(&["--accept-gap"]);
}
test_each_flavor!(a_replica_takes_over_by_gtid, always);

#[test]
fn without_gtids_a_load_meets_the_stream_and_another_tool_is_taken_over() {
    let server = MySql::start(Flavor::Oracle, &["gtid_mode=OFF"]);
    let source = server.database(&format!("{TABLE}; CREATE TABLE bag (n int); INSERT INTO bag VALUES (0)"));
    let writer = source.clone();
    let writing = crate::harness::Background::repeat(move || writer.run(&"INSERT INTO bag VALUES (1); ".repeat(20)));
    let pipeline = Pipeline::between(source.clone(), Postgres::shared().database(""), Way::Direct).loaded();
    drop(writing);
    pipeline.catch_up();
    assert_eq!(pipeline.target.count(&format!("{}.bag", source.name())), source.count("bag"));

    let status = source.value("INSERT INTO t VALUES (1, ''); SHOW BINARY LOG STATUS");
    source.run("INSERT INTO t VALUES (2, ''); ALTER TABLE t ADD w int; INSERT INTO t VALUES (3, '', 3)");
    let target = server.database(&format!("{TABLE}; INSERT INTO t VALUES (1, '')"));
    let pipeline = Pipeline::between(source, target, Way::Direct);
    pipeline.set("source.load = false");
    pipeline.set_text("source.start_position", &status.split('|').take(2).collect::<Vec<_>>().join(":"));
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows(HISTORY), ["I2", "I3"]);
    assert_eq!(pipeline.events("load"), 0);
    pipeline.assert_equal(&["t"]);
}

fn a_reader_needs_only_the_documented_grants(server: &MySql) {
    let source = server.database(
        "CREATE TABLE p (id int PRIMARY KEY, card text); CREATE TABLE c (p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE);
         INSERT INTO p VALUES (1, 'secret'); INSERT INTO c VALUES (1)",
    );
    let reads = format!("SELECT, LOCK TABLES ON {}.*", source.name());
    let pipeline = Pipeline::between(source.clone(), server.database(""), Way::Direct);
    pipeline.set_text("source.url", &create_user(&source, &[&reads]).url());
    pipeline.try_catch_up().fails(&["GRANT REPLICATION SLAVE"]);
    pipeline
        .set_text("source.url", &create_user(&source, &[&reads, "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"]).url());
    pipeline.set(r#"source.table = { name = "p", exclude_columns = ["cart"] }"#);
    pipeline.try_catch_up().refuses(&["card"]);
    pipeline.set(r#"source.table = { name = "p", exclude_columns = ["card"] }"#);
    pipeline.catch_up();
    pipeline.replicate(
        "ALTER TABLE p RENAME COLUMN card TO number; INSERT INTO p VALUES (2, 'secret'); DELETE FROM p WHERE id = 1",
    );
    assert_eq!(pipeline.target.rows("SELECT * FROM p"), ["2"]);
    assert_eq!(pipeline.target.count("c"), 0);
}
test_each_flavor!(a_reader_needs_only_the_documented_grants, always);
