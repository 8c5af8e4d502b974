use super::{Product, Route, test_routes};

const CRATES: &str = "SELECT id, weight FROM crate ORDER BY id";

test_routes!(a_refused_change_stops_or_is_parked_and_retried {
    #[ignore = "scripts/test --all"]
    oracle_to_mariadb: Oracle => MariaDb, "batch";
    #[ignore = "scripts/test --all"]
    postgres_to_oracle: Postgres => Oracle, "transactional";
    mariadb_to_sqlite: MariaDb => Sqlite, "batch";
});
fn a_refused_change_stops_or_is_parked_and_retried(route: Route) {
    let pipeline = route.pipeline("CREATE TABLE crate (id int PRIMARY KEY, weight int)");
    let target = &pipeline.target;
    target.run("CREATE TABLE crate (id int PRIMARY KEY, weight int, CONSTRAINT liftable CHECK (weight <= 100))");
    pipeline.catch_up();
    pipeline.source.run(
        "INSERT INTO crate VALUES (1, 10);
         INSERT INTO crate VALUES (2, 20), (860213, 222), (3, 333), (4, 444), (5, 555)",
    );
    pipeline.try_catch_up().fails(&["crate", "860213", "liftable", "on_error"]);
    assert_eq!(target.rows(CRATES), ["1|10"]);
    assert_eq!(target.count("crate__ct"), 1);

    pipeline.set_text("sink.on_error", "park");
    pipeline.replicate("UPDATE crate SET weight = 40 WHERE id = 4; UPDATE crate SET weight = 111 WHERE id = 1");
    assert_eq!(target.rows(CRATES), ["1|10", "2|20", "4|40"]);
    assert_eq!(target.count("crate__ct"), 10);
    let parked = "SELECT OperationNumber FROM ReplicatedRowsErrors WHERE ErrorMessage LIKE '%liftable%' ORDER BY 1";
    let numbers = target.rows(parked);
    assert_eq!(numbers.len(), 4, "a later change absorbs a parked one");
    assert!(pipeline.txtrail(&format!("errors show {}", numbers[0])).succeeds().contains("860213"));

    pipeline.txtrail(&format!("errors discard {}", numbers[2])).succeeds();
    target.run("UPDATE ShadowValuesErrors SET Value2 = '33' WHERE Value2 = '333'");
    pipeline.txtrail(&format!("errors retry {}", numbers[1])).succeeds();
    assert_eq!(pipeline.txtrail("errors retry --all").status.code(), Some(1));
    assert_eq!(target.rows(CRATES), ["1|10", "2|20", "3|33", "4|40"]);

    target.run(match route.target {
        Product::Sqlite => "PRAGMA writable_schema = ON; UPDATE sqlite_schema SET sql = replace(sql, '<= 100', '> 0')",
        _ => "ALTER TABLE crate DROP CONSTRAINT liftable",
    });
    pipeline.txtrail("errors retry --all").succeeds();
    assert_eq!(target.rows(CRATES), ["1|111", "2|20", "3|33", "4|40", "860213|222"]);
    assert_eq!(["ReplicatedRowsErrors", "ShadowValuesErrors", "crate__ct"].map(|it| target.count(it)), [0, 0, 10]);
    assert!(["park", "retry", "discard"].iter().all(|kind| pipeline.events(kind) > 0));
}
