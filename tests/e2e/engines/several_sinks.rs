//! A sink that is behind catches up from every kind of source, without Kafka and on the way to it.

use super::{Product, Route, test_routes};
use crate::harness::{Kafka, Way};

test_routes!(a_sink_that_is_behind_gets_each_change_once {
    #[ignore = "scripts/test --all"]
    mariadb_to_oracle: MariaDb => Oracle, "batch";
    sqlite_to_mariadb: Sqlite => MariaDb, "transactional";
    postgres_triggers_to_sqlite: Postgres => Sqlite, "batch";
});
fn a_sink_that_is_behind_gets_each_change_once(route: Route) {
    let source = route.source.database("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (0)");
    let pipeline = route.between(source, Product::Postgres.database(""), Way::Direct);
    if route.source == Product::Postgres {
        pipeline.set_text("source.capture", "triggers");
    }
    let other = pipeline.add_full_sink("other", route.target.database(""));
    pipeline.catch_up();
    let fall_behind = |sql: &str, id: &str| {
        pipeline.set_text("other.url", "postgres://nobody@127.0.0.1:1/away");
        let run = pipeline.spawn("run");
        pipeline.source.run(sql);
        pipeline.target.await_value("SELECT max(id) FROM t", id);
        run.kill();
        pipeline.set_text("other.url", &other.url());
    };
    fall_behind("INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)", "2");
    pipeline.replicate("INSERT INTO t VALUES (3)");

    fall_behind("INSERT INTO t VALUES (4)", "4");
    pipeline.set_text("kafka.brokers", &Kafka::shared().addresses);
    pipeline.source.run("INSERT INTO t VALUES (5)");
    for stage in ["produce", "sink other", "sink main"] {
        pipeline.txtrail(&format!("{stage} --until-caught-up")).succeeds();
    }
    for target in [&pipeline.target, &other] {
        target.assert_copy_of(&pipeline.source, "t");
        assert_eq!(target.rows("SELECT id FROM t__ct ORDER BY header__change_seq"), ["1", "2", "3", "4", "5"]);
        let events = format!("SELECT kind FROM {} WHERE kind IN ('load', 'gap')", target.own_table("events"));
        assert_eq!(target.rows(&events), ["load"]);
    }
}
