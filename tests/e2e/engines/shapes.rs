//! Replicas that someone else made, in shapes that would leave a wrong copy.

use super::{Product, Route, test_routes};
use crate::harness::{Pipeline, Way};

/// Asserts that `check` and a start both refuse, with these words.
#[track_caller]
fn assert_refused(pipeline: &Pipeline, words: &str) {
    let check = pipeline.txtrail("check");
    assert!(check.output.lines().any(|it| it.contains("problem:") && it.contains(words)), "{}", check.output);
    pipeline.try_catch_up().fails(&[words]);
}

macro_rules! test_each_target {
    ($function:ident) => {
        test_routes!($function {
            postgres: Postgres => Postgres, "batch";
            mariadb: Postgres => MariaDb, "batch";
            #[ignore = "scripts/test --all"]
            oracle: Postgres => Oracle, "batch";
            sqlite: Postgres => Sqlite, "batch";
        });
    };
}

test_each_target!(a_replica_must_be_a_table_in_which_the_key_is_unique);
fn a_replica_must_be_a_table_in_which_the_key_is_unique(route: Route) {
    let pipeline = route.pipeline("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)");
    let target = &pipeline.target;
    pipeline.set_text("sink.on_existing_rows", "merge");
    target.run("CREATE TABLE base (id int PRIMARY KEY, v int); CREATE VIEW t AS SELECT * FROM base");
    assert_refused(&pipeline, "is a view");

    target.run(
        "DROP VIEW t; CREATE TABLE t (tenant int DEFAULT 1, id int, v int, PRIMARY KEY (tenant, id));
         INSERT INTO t VALUES (2, 1, 7)",
    );
    assert_refused(&pipeline, "(id), is not unique");
    assert_eq!(target.value("SELECT v FROM t"), "7");

    target.run("DELETE FROM t; CREATE UNIQUE INDEX one ON t (id)");
    pipeline.catch_up();
    target.run(if matches!(route.target, Product::MariaDb | Product::Oracle) {
        "DROP INDEX one ON t"
    } else {
        "DROP INDEX one"
    });
    target.run("INSERT INTO t VALUES (2, 1, 7)");
    pipeline.source.run("DELETE FROM t");
    assert_refused(&pipeline, "(id), is not unique");
    assert_eq!(target.count("t"), 2);
}

test_each_target!(check_warns_of_triggers_and_keys_that_differ_in_case_are_never_merged);
fn check_warns_of_triggers_and_keys_that_differ_in_case_are_never_merged(route: Route) {
    let pipeline = route.pipeline("CREATE TABLE t (k text PRIMARY KEY, v int); INSERT INTO t VALUES ('a', 1)");
    pipeline.target.run(match route.target {
        Product::Postgres => {
            "CREATE EXTENSION citext; CREATE TABLE t (k citext PRIMARY KEY, v int);
             CREATE TRIGGER tally BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()"
        }
        Product::Sqlite => {
            "CREATE TABLE t (k text COLLATE NOCASE PRIMARY KEY, v int);
             CREATE TRIGGER tally AFTER DELETE ON t BEGIN SELECT 1; END"
        }
        _ => {
            "CREATE TABLE t (k varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v int);
             CREATE TRIGGER tally AFTER DELETE ON t FOR EACH ROW SET @deleted = 1"
        }
    });
    for _ in ["before the first start", "after it"] {
        let report = pipeline.txtrail("check").succeeds();
        assert!(report.contains("(tally) fire") && report.contains("constraints = \"skip\""), "{report}");
        pipeline.catch_up();
    }
    pipeline.set_text("sink.constraints", "skip");
    let check = pipeline.txtrail("check");
    assert!(!check.output.contains("tally"), "{}", check.output);
    assert_eq!(check.status.success(), matches!(route.target, Product::Postgres | Product::Sqlite));
    pipeline.set_text("sink.constraints", "enforce");

    pipeline.source.run("INSERT INTO t VALUES ('A', 2)");
    pipeline.try_catch_up().fails(&["k = A"]);
    pipeline.set_text("sink.on_error", "suspend");
    pipeline.txtrail("reload t").succeeds();
    pipeline.catch_up();
    assert_eq!((pipeline.events("load"), pipeline.target.rows("SELECT k, v FROM t")), (1, vec!["a|1".into()]));
}

#[test]
fn postgres_tables_that_could_lose_or_hide_rows_are_refused() {
    let shapes = [
        ("CREATE UNLOGGED TABLE t0 (id int PRIMARY KEY)", "is unlogged"),
        ("CREATE MATERIALIZED VIEW t1 AS SELECT 1 AS id", "is a materialized view"),
        ("CREATE FOREIGN TABLE t2 (id int) SERVER far", "is a foreign table"),
        (
            "CREATE TABLE t3 (id int) PARTITION BY LIST (id); CREATE FOREIGN TABLE p3 PARTITION OF t3 DEFAULT SERVER far",
            "has the foreign partition p3",
        ),
        ("CREATE TABLE t4 (id int PRIMARY KEY); CREATE RULE keep AS ON DELETE TO t4 DO INSTEAD NOTHING", "has the rule keep"),
        ("CREATE TABLE t5 (id int PRIMARY KEY); ALTER TABLE t5 ENABLE ROW LEVEL SECURITY", "has row security"),
        (
            "CREATE TABLE t6 (id int PRIMARY KEY); CREATE TABLE heir () INHERITS (t6);
             CREATE TRIGGER route BEFORE INSERT ON t6 FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
            "has child tables, and its trigger route",
        ),
    ];
    let tables: String = (0..shapes.len()).map(|at| format!("CREATE TABLE t{at} (id int PRIMARY KEY);")).collect();
    let pipeline = Pipeline::going(Way::Direct, &tables);
    let role = crate::harness::create_role(&pipeline.target, "");
    pipeline.target.run(&format!(
        "CREATE FOREIGN DATA WRAPPER nothing; CREATE SERVER far FOREIGN DATA WRAPPER nothing; {};
         GRANT ALL ON DATABASE {} TO {2}; GRANT ALL ON SCHEMA public TO {2}; GRANT ALL ON ALL TABLES IN SCHEMA public TO {2}",
        shapes.map(|(sql, _)| sql).join(";"),
        pipeline.target.name(),
        role.user()
    ));
    pipeline.set_text("sink.url", &role.url());
    let report = pipeline.txtrail("check").output;
    for (at, (_, words)) in shapes.iter().enumerate() {
        assert!(report.contains(&format!("problem: public.t{at} in the target {words}")), "{report}");
    }
    pipeline.try_catch_up().fails(&["t0", "is unlogged", "SET LOGGED"]);
}

#[test]
fn a_guard_on_the_history_and_a_key_that_partitions_widen_are_accepted() {
    let pipeline =
        Pipeline::going(Way::Direct, "CREATE TABLE t (id int PRIMARY KEY, day int); INSERT INTO t VALUES (1, 1)");
    pipeline.target.run(
        "CREATE TABLE t (id int, day int, PRIMARY KEY (id, day)) PARTITION BY LIST (day);
         CREATE TABLE first PARTITION OF t FOR VALUES IN (1); CREATE TABLE others PARTITION OF t DEFAULT",
    );
    assert!(pipeline.txtrail("check").succeeds().contains("let nothing else write it"));
    pipeline.catch_up();
    pipeline.target.run("CREATE RULE keep AS ON DELETE TO t__ct DO INSTEAD NOTHING");
    pipeline.replicate(
        "INSERT INTO t VALUES (2, 1), (3, 1); UPDATE t SET day = 2 WHERE id = 1; DELETE FROM t WHERE id = 2",
    );
    pipeline.assert_equal(&["t"]);
}

#[test]
fn a_virtual_table_is_refused_and_a_system_versioned_one_is_not() {
    let to = |target, sql| {
        let route = Route { source: Product::Postgres, target, mode: "batch" };
        let pipeline = route.pipeline("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)");
        pipeline.target.run(sql);
        pipeline
    };
    assert_refused(&to(Product::Sqlite, "CREATE VIRTUAL TABLE t USING fts5 (id, v)"), "is a virtual table");

    let pipeline = to(
        Product::MariaDb,
        "CREATE TABLE t (id int PRIMARY KEY, v int, since timestamp(6) AS ROW START, till timestamp(6) AS ROW END,
             PERIOD FOR SYSTEM_TIME (since, till)) WITH SYSTEM VERSIONING",
    );
    pipeline.catch_up();
    pipeline.replicate("UPDATE t SET v = 2");
    assert_eq!(pipeline.target.rows("SELECT id, v FROM t"), ["1|2"]);
}
