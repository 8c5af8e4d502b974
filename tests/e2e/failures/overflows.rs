//! A batch that the target has no room for is made smaller, and a single transaction says what to raise.

use crate::harness::{Flavor, MySql, Pipeline, Postgres, Way};

/// Runs the SQL, and has the sink take it as one backlog. Returns how many batches overflowed.
#[track_caller]
fn overflows(pipeline: &Pipeline, sql: &str) -> usize {
    pipeline.source.run(sql);
    let outcome = pipeline.try_catch_up();
    let count = outcome.log.matches("going on with smaller batches").count();
    outcome.succeeds();
    count
}

#[test]
#[ignore = "scripts/test --all"]
fn a_full_lock_table() {
    let each = |sql: &str| (0..32).map(|number| sql.replace('@', &number.to_string())).collect::<String>();
    let tables = each("CREATE TABLE t@ (id int PRIMARY KEY, locks int);");
    let server = Postgres::start(&["max_connections=20", "max_wal_senders=5", "max_locks_per_transaction=10"]);
    // The locks stand for those on a table's many indexes and partitions.
    let target = server.database(&format!(
        "{tables} CREATE FUNCTION take_locks() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             PERFORM pg_advisory_xact_lock(TG_RELID::int, i) FROM generate_series(1, NEW.locks) i; RETURN NEW; END $$; {}",
        each("CREATE TRIGGER locks BEFORE INSERT ON t@ FOR EACH ROW EXECUTE FUNCTION take_locks();")
    ));
    let pipeline = Pipeline::between(Postgres::shared().database(&tables), target, Way::Batch);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.set("source.load = false");
    pipeline.catch_up();

    let rounds: String = (0..20).map(|id| each(&format!("INSERT INTO t@ VALUES ({id}, 150);"))).collect();
    assert!(overflows(&pipeline, &rounds) <= 10);
    pipeline.assert_equal(&["t0", "t31"]);

    pipeline
        .source
        .run("INSERT INTO t0 VALUES (20, 1); INSERT INTO t1 VALUES (20, 100000); INSERT INTO t2 VALUES (20, 1)");
    pipeline.try_catch_up().fails(&["cannot be split", "raise max_locks_per_transaction"]);
    pipeline.assert_equal(&["t0"]);
    pipeline.target.run("DROP TRIGGER locks ON t1");
    pipeline.catch_up();
    pipeline.assert_equal(&["t1", "t2"]);
}

#[test]
#[ignore = "scripts/test --all"]
fn a_full_binlog_cache() {
    let target = MySql::start(Flavor::MariaDb, &["binlog_cache_size=4096", "max_binlog_cache_size=65536"]).database("");
    let source = Postgres::shared().database("CREATE TABLE t (id int PRIMARY KEY, v text)");
    let pipeline = Pipeline::between(source, target, Way::Batch).loaded();
    let insert = |ids: &str| format!("INSERT INTO t SELECT i, repeat('x', 2000) FROM generate_series({ids}) i;");
    assert!(overflows(&pipeline, &(0..100).map(|id| insert(&format!("{id}, {id}"))).collect::<String>()) <= 6);
    pipeline.assert_equal(&["t"]);

    pipeline.source.run(&insert("100, 200"));
    pipeline.try_catch_up().fails(&["cannot be split", "raise max_binlog_cache_size"]);
    pipeline.target.run("SET GLOBAL max_binlog_cache_size = 1e8 DIV 1");
    pipeline.catch_up();
    pipeline.assert_equal(&["t"]);
}
