//! A replica that someone made, while the source drops a `NOT NULL`.

use super::{Product, Route, test_routes};

const ROWS: &str = "SELECT id, coalesce(a, 0), coalesce(b, 0) FROM t ORDER BY id";

fn drop_not_null(source: Product, column: &str) -> String {
    match source {
        Product::Postgres => format!("ALTER TABLE t ALTER {column} DROP NOT NULL"),
        _ => format!("ALTER TABLE t MODIFY {column} int NULL"),
    }
}

test_routes!(a_replica_follows_drop_not_null_and_keeps_its_own {
    postgres_to_postgres: Postgres => Postgres, "transactional";
    #[ignore = "scripts/test --all"]
    postgres_to_oracle: Postgres => Oracle, "batch";
    #[ignore = "scripts/test --all"]
    oracle_to_mariadb: Oracle => MariaDb, "batch";
    mariadb_to_sqlite: MariaDb => Sqlite, "batch";
});
fn a_replica_follows_drop_not_null_and_keeps_its_own(route: Route) {
    let pipeline = route.pipeline("CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL, b int NOT NULL, own int)");
    let target = &pipeline.target;
    target.run("CREATE TABLE t (id int PRIMARY KEY, a int NOT NULL DEFAULT 7, b int NOT NULL, own int NOT NULL)");
    pipeline.catch_up();
    pipeline.replicate(&drop_not_null(route.source, "a"));
    target.run("INSERT INTO t VALUES (8, NULL, 1, 1); INSERT INTO t (id, b, own) VALUES (9, 1, 1)");
    assert_eq!(target.rows(ROWS), ["8|0|1", "9|7|1"]);

    // The NULL comes before the producer looks at the catalog again.
    let running = pipeline.spawn("run");
    pipeline.source.run("INSERT INTO t VALUES (1, NULL, 1, 1)");
    target.await_value("SELECT count(*) FROM t", "3");
    pipeline.source.run(&format!("{}; INSERT INTO t VALUES (2, 2, NULL, 1)", drop_not_null(route.source, "b")));
    target.await_value("SELECT count(*) FROM t", "4");
    pipeline.source.run("INSERT INTO t VALUES (3, 3, 3, NULL)");
    running.wait().fails(&["own", "on_error"]);
    assert_eq!(target.rows(ROWS), ["1|0|1", "2|2|0", "8|0|1", "9|7|1"]);
}
