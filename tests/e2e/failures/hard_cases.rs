//! Where two rare things meet.

use super::T;
use crate::harness::{Pipeline, Postgres, Way};

#[test]
fn a_row_over_the_limit_is_refused_by_name() {
    let pipeline = Pipeline::postgres(T).loaded();
    pipeline.source.run("INSERT INTO t VALUES (7731, repeat('x', 257 * 1024 * 1024))");
    pipeline.try_catch_up().fails(&["public.t", "id = 7731", "256 MiB"]);
    pipeline.set("source.table = [{ name = 't', exclude_columns = ['v'] }]");
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows("SELECT id FROM t__ct"), ["7731"]);
}

#[test]
fn a_standby_that_forked_before_the_bookmark_is_a_stop() {
    let primary = Postgres::start(&["--18"]);
    let pipeline = Pipeline::between(primary.database(T), Postgres::shared().database(""), Way::Batch).loaded();
    let standby = primary.standby();
    let promoted = standby.open(pipeline.source.name());
    promoted.run("SELECT pg_promote()");
    pipeline.replicate("INSERT INTO t VALUES (2, 'on the old timeline only')");
    pipeline.set_text("source.url", &pipeline.source.url().replace(&primary.address(), &standby.address()));
    pipeline.try_catch_up().fails(&["timeline", "reload --all --accept-gap"]);
}

#[test]
fn after_a_gap_histories_follow_names_even_if_ids_are_swapped() {
    let tables = |first: &str, second: &str| {
        format!("CREATE TABLE {first} (id int PRIMARY KEY); CREATE TABLE {second} (id int PRIMARY KEY)")
    };
    let (old, new) = (Postgres::start(&[]), Postgres::start(&[]));
    let mut pipeline =
        Pipeline::between(old.database(&tables("a", "b")), Postgres::shared().database(""), Way::Batch).loaded();
    pipeline.replicate("INSERT INTO a VALUES (1); INSERT INTO b VALUES (2)");
    let replaced = std::mem::replace(&mut pipeline.source, new.database(&tables("b", "a")));
    assert_eq!(replaced.value("SELECT 'a'::regclass::oid"), pipeline.source.value("SELECT 'b'::regclass::oid"));
    pipeline.set_text("source.url", &pipeline.source.url());
    pipeline.txtrail("reload --all --accept-gap").succeeds();
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO a VALUES (3)");
    assert_eq!(pipeline.target.rows("SELECT id FROM a__ct ORDER BY 1"), ["1", "3"]);
    assert_eq!(pipeline.target.rows("SELECT id FROM b__ct"), ["2"]);
}

#[test]
fn a_load_that_breaks_a_deferred_foreign_key_suspends_its_table() {
    let pipeline =
        Pipeline::postgres("CREATE TABLE child (id int PRIMARY KEY, parent int); INSERT INTO child VALUES (1, 9)");
    pipeline.target.run(
        "CREATE TABLE parent (id int PRIMARY KEY);
         CREATE TABLE child (id int PRIMARY KEY, parent int REFERENCES parent DEFERRABLE INITIALLY DEFERRED)",
    );
    pipeline.set_text("sink.on_error", "park");
    pipeline.catch_up();
    assert_eq!((pipeline.events("suspend"), pipeline.target.count("child")), (1, 0));
}

#[test]
fn a_table_with_no_key_is_never_merged_twice() {
    let pipeline = Pipeline::postgres("CREATE TABLE bag (n int); INSERT INTO bag VALUES (1)");
    pipeline.target.run("CREATE TABLE bag (n int); INSERT INTO bag VALUES (2)");
    pipeline.set_text("sink.on_existing_rows", "merge");
    pipeline.catch_up();
    pipeline.txtrail("reload bag").succeeds();
    pipeline.try_catch_up().fails(&["bag", "double"]);
    assert_eq!(pipeline.target.rows("SELECT n FROM bag ORDER BY 1"), ["1", "2"]);
}

#[test]
fn a_label_that_is_renamed_and_used_again_reloads() {
    let pipeline = Pipeline::postgres(
        "CREATE TYPE e AS ENUM ('a'); CREATE TABLE t (id int PRIMARY KEY, v e); INSERT INTO t VALUES (1, 'a')",
    )
    .loaded();
    pipeline.replicate("ALTER TYPE e RENAME VALUE 'a' TO 'b'; ALTER TYPE e ADD VALUE 'a'");
    pipeline.assert_equal(&["t"]);
}

#[test]
fn a_parked_row_with_no_key_never_comes_back_after_its_columns_change() {
    let pipeline = Pipeline::postgres("CREATE TABLE bag (n int)");
    pipeline.target.run("CREATE TABLE bag (n int CONSTRAINT small CHECK (n < 9))");
    pipeline.set_text("sink.on_error", "park");
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO bag VALUES (10); ALTER TABLE bag ADD note text; DELETE FROM bag");
    pipeline.target.run("ALTER TABLE bag DROP CONSTRAINT small");
    pipeline.txtrail("errors retry --all").fails(&["refused"]);
    pipeline.txtrail("reload bag").succeeds();
    pipeline.catch_up();
    pipeline.assert_equal(&["bag"]);
}

#[cfg(feature = "failpoints")]
#[test]
fn a_producer_that_dies_between_the_fragments_of_a_row_goes_on() {
    let pipeline = Pipeline::postgres(T).loaded();
    pipeline.source.run("BEGIN; ALTER TABLE t ADD n int; INSERT INTO t SELECT g, repeat('x', 3000000) FROM generate_series(2, 20) g; COMMIT");
    for pass in 2..6 {
        let failpoint = format!("producer.after_commit:{pass}");
        let outcome = pipeline.spawn_with("produce --until-caught-up", &[("TXTRAIL_FAILPOINT", &failpoint)]).wait();
        assert_eq!(outcome.status.code(), None, "{}", outcome.log);
    }
    pipeline.catch_up();
    let digest = "SELECT id, md5(v), n FROM t ORDER BY id";
    assert_eq!(pipeline.target.rows(digest), pipeline.source.rows(digest));
    assert_eq!(pipeline.target.count("t__ct"), 19);
}

#[test]
fn a_schema_that_another_role_made_ahead_of_txtrail_is_not_trusted() {
    let pipeline = Pipeline::postgres(T);
    let intruder = crate::harness::create_role(&pipeline.source, "");
    pipeline.source.run(&format!("CREATE SCHEMA txtrail AUTHORIZATION {}", intruder.user()));
    pipeline.try_catch_up().fails(&[intruder.user(), "forge"]);
    pipeline.source.run("DROP SCHEMA txtrail");
    pipeline.catch_up();
    pipeline.assert_equal(&["t"]);
}
