//! What `check` and `history` make of rules.

use crate::harness::{Database, MySql, Pipeline, Postgres, Sqlite, Way};

const KEY: &str = "0123456789abcdef";

/// `refused` are the columns that this target cannot have as the rules leave them.
fn check_judges_a_replica_by_the_rules(target: Database, refused: &[&str]) {
    let source = "CREATE TABLE t (id int PRIMARY KEY, a text, b text, c int, d text, e text); INSERT INTO t VALUES (1)";
    target.run(
        "CREATE TABLE t (id int PRIMARY KEY, a text NOT NULL, b varchar(11), c decimal(9, 2), d int NOT NULL,
            e int NOT NULL DEFAULT 0)",
    );
    let pipeline = Pipeline::between(Postgres::shared().database(source), target, Way::Direct);
    pipeline.set_text("sink.mask_key", KEY);
    pipeline.set(r#"source.table = [{ name = "t", mask = { c = "redact" } }]"#);
    pipeline.set(r#"sink.table = [{ name = "t", exclude_columns = ["d", "e"], mask = { a = "null", b = "hash" } }]"#);
    let outcome = pipeline.txtrail("check");
    let said = outcome.output + &outcome.log;
    let found: Vec<_> =
        ["a", "b", "c", "d", "e"].into_iter().filter(|it| said.contains(&format!("column {it} of"))).collect();
    assert!(!outcome.status.success() && found == refused, "{said}");

    pipeline.target.run("DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, a text, b varchar(64), c text, d int)");
    pipeline.txtrail("check").succeeds();
    pipeline.catch_up();
}

#[test]
fn check_judges_a_postgres_replica_by_the_rules() {
    check_judges_a_replica_by_the_rules(Postgres::shared().database(""), &["a", "b", "c", "d"]);
}

#[test]
fn check_judges_a_mariadb_replica_by_the_rules() {
    check_judges_a_replica_by_the_rules(MySql::mariadb().database(""), &["a", "b", "c", "d"]);
}

#[test]
fn check_judges_a_sqlite_replica_by_the_rules() {
    check_judges_a_replica_by_the_rules(Sqlite::database(""), &["a", "d"]);
}

#[test]
fn show_takes_a_real_key_or_its_hash_and_versions_have_a_keep() {
    let pipeline = Pipeline::going(Way::Direct, "CREATE TABLE t (a int, b int, n text, PRIMARY KEY (a, b))");
    pipeline.set_text("source.mask_key", KEY);
    pipeline.set_text("sink.mask_key", &KEY.repeat(2));
    pipeline.set(r#"source.table = [{ name = "t", mask = { a = "hash" } }]"#);
    pipeline.set(r#"sink.table = [{ name = "t", mask = { b = "hash" } }]"#);
    pipeline.set(r#"sink.write = ["replica", "ct", "versions"]"#);
    pipeline.set(r#"sink.ct.keep = "400d""#);
    assert!(pipeline.txtrail("check").succeeds().contains("none in [sink.versions]"));
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO t VALUES (1, 2, 'first')");
    let hashes = pipeline.target.value("SELECT a || ' ' || b FROM t");
    for key in ["1 2", &hashes, &format!("1 {}", &hashes[65..])] {
        assert!(pipeline.txtrail(&format!("history show t {key}")).succeeds().contains("first"), "{key}");
    }
    let unknown = pipeline.txtrail("history erase nothing_like_it 1");
    assert_eq!(unknown.log.matches("public.t").count(), 1, "{}", unknown.log);

    pipeline.set(r#"sink.versions.keep = "1ms""#);
    assert!(!pipeline.txtrail("check").succeeds().contains("none in"));
    pipeline.replicate("UPDATE t SET n = 'second'");
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows("SELECT n FROM t__versions"), ["second"]);
}
