//! `keep`, which purges on a schedule.

use crate::harness::{Database, MySql, Pipeline, Postgres, Sqlite, Way, wait_until};

const TABLES: &str = "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)";

/// `a` keeps nothing for long, and `b` has the sink's settings.
fn purges(target: Database) {
    let pipeline = Pipeline::between(Postgres::shared().database(TABLES), target, Way::Direct);
    pipeline.set(r#"sink.constants = { tenant = "a" }"#);
    pipeline.set(r#"sink.table = [{ name = "a", keep = "400d" }]"#);
    pipeline.catch_up();
    let (target, then) = (&pipeline.target, pipeline.source.value("SELECT now()").replace(' ', "T"));
    pipeline
        .replicate("INSERT INTO a SELECT generate_series(1, 3); INSERT INTO b VALUES (1); ALTER TABLE a RENAME TO c");
    target.run("INSERT INTO c__ct (header__change_seq, tenant) SELECT min(header__change_seq), 'b' FROM c__ct");
    let tables = ["c__ct", "c_CNX_ACD", "b__ct", "b_CNX_ACD", &target.own_table("transactions")].map(String::from);
    let left = || tables.each_ref().map(|table| target.count(table));
    let transactions = left()[4];

    pipeline.set(r#"sink.ct.keep = "6M""#);
    pipeline.txtrail("run").refuses(&["months"]);
    pipeline.set(r#"sink.ct.keep = "400d""#);

    // A misspelt name purges nothing, and a table's present name counts before a former one.
    pipeline.set(r#"sink.table = [{ name = "cc", keep = "400d" }, { name = "*", keep = "1ms" }]"#);
    pipeline.txtrail("run").refuses(&["cc"]);
    pipeline.set(r#"sink.table = [{ name = "a", keep = "1ms" }, { name = "c", keep = "400d" }]"#);
    pipeline.catch_up();
    assert_eq!(left(), [4, 3, 1, 1, transactions]);

    pipeline.set(r#"sink.table = [{ name = "a", keep = "1ms" }]"#);
    pipeline.catch_up();
    pipeline.catch_up();
    assert_eq!((left(), pipeline.events("purge")), ([1, 0, 1, 1, transactions], 2));
    pipeline.txtrail(&format!("history as-of c {then}")).fails(&["purged"]);

    pipeline.set(r#"sink.acd.keep = "1s""#);
    let run = pipeline.spawn("run");
    pipeline.source.run("INSERT INTO c VALUES (4); INSERT INTO b VALUES (2)");
    wait_until("the running sink has purged", || left() == [1, 0, 2, 0, 0]);
    run.stop();
    assert_eq!(target.count("c"), 4);
}

#[test]
fn old_history_goes_in_postgres() {
    purges(Postgres::shared().database(""));
}

#[test]
fn old_history_goes_in_sqlite() {
    purges(Sqlite::database(""));
}

#[test]
#[ignore = "scripts/test --all"]
fn old_history_goes_in_mariadb() {
    purges(MySql::mariadb().database(""));
}
