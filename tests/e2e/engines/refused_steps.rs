//! Schema changes that the target refuses for one table.

use super::{Route, test_routes};

test_routes!(a_refused_schema_change_suspends_only_its_table {
    postgres: Postgres => Postgres, "batch";
    mariadb: Postgres => MariaDb, "batch";
    #[ignore = "scripts/test --all"]
    oracle: MariaDb => Oracle, "transactional";
    sqlite: Postgres => Sqlite, "batch";
});
fn a_refused_schema_change_suspends_only_its_table(route: Route) {
    let pipeline =
        route.pipeline("CREATE TABLE t (id int PRIMARY KEY, a int, b int); CREATE TABLE other (id int PRIMARY KEY)");
    let target = &pipeline.target;
    pipeline.set_text("sink.on_error", "suspend");
    pipeline.catch_up();
    target.run("ALTER TABLE t ADD COLUMN twice int GENERATED ALWAYS AS (a * 2) STORED");
    pipeline.replicate(
        "INSERT INTO t VALUES (1, 1, 1); ALTER TABLE t DROP COLUMN a, ADD COLUMN c int;
         INSERT INTO t VALUES (2, 2, 2); INSERT INTO other VALUES (1)",
    );
    assert_eq!(target.rows("SELECT * FROM t"), ["1|1|1|2"]);
    assert_eq!([target.count("other"), target.count("t__ct"), pipeline.events("suspend")], [1, 2, 1]);

    pipeline.txtrail("reload t").succeeds();
    pipeline.catch_up();
    assert_eq!(pipeline.events("suspend"), 2, "a reload meets the same refusal");
    target.run("ALTER TABLE t DROP COLUMN twice");
    pipeline.txtrail("reload t").succeeds();
    pipeline.replicate("ALTER TABLE other RENAME COLUMN id TO number");
    assert_eq!(target.rows("SELECT * FROM t ORDER BY id").len(), 2);
    assert!(pipeline.differences("").is_empty());
}

test_routes!(views_outlast_a_first_load_and_a_change_of_type {
    mariadb: Postgres => MariaDb, "batch";
    sqlite: Postgres => Sqlite, "batch";
});
fn views_outlast_a_first_load_and_a_change_of_type(route: Route) {
    let pipeline = route.pipeline("CREATE TABLE t (id int PRIMARY KEY, a int); INSERT INTO t VALUES (1, 1)");
    let target = &pipeline.target;
    target.run("CREATE TABLE gone (id int); CREATE VIEW broken AS SELECT id FROM gone; DROP TABLE gone");
    pipeline.catch_up();
    target.run("CREATE VIEW v AS SELECT a FROM t");
    pipeline.replicate("ALTER TABLE t ALTER a TYPE text; ALTER TABLE t RENAME id TO number; UPDATE t SET a = 'x'");
    target.run("CREATE TABLE gone (id int)");
    assert_eq!((target.value("SELECT a FROM v"), target.count("broken")), ("x".into(), 0));
}
