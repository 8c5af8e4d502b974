//! Replicas with foreign keys and second unique indexes.

use super::{Product, Route, test_routes};
use crate::harness::{Distance, Pipeline, Random, Shop, Way};

test_routes!(linked_tables_are_written_in_sets_and_as_if_in_order {
    postgres: Postgres => Postgres, "batch";
    mariadb: Postgres => MariaDb, "batch";
    #[ignore = "scripts/test --all"]
    oracle: Postgres => Oracle, "batch";
    sqlite: Postgres => Sqlite, "batch";
});
fn linked_tables_are_written_in_sets_and_as_if_in_order(route: Route) {
    let source = route.source.database(&format!("{}; {}", Shop::SCHEMA, Shop::CUSTOMERS));
    let pipeline = route.between(source, route.target.database(Shop::SCHEMA), Way::Direct);
    let target = &pipeline.target;
    // The rows of one statement get the same value here.
    let statement = match route.target {
        Product::Postgres => "concat(xmin, ' ', cmin)",
        Product::Sqlite => "1",
        _ => {
            target.run("ALTER TABLE line ADD stamp datetime(6) DEFAULT current_timestamp(6)");
            "stamp"
        }
    };
    pipeline.catch_up();
    let sales: String = (0..200).map(|number| Shop::sale(number % 50)).collect();
    let sales = format!("BEGIN; {sales} COMMIT");
    if route.target == Product::Sqlite {
        pipeline.replicate(&sales);
    } else {
        // A set that the target refused would be tried again in many smaller ones.
        let distance = Distance::to(target);
        pipeline.set_text("sink.url", &distance.url);
        let [few, many] =
            ["UPDATE customer SET spent = 0", &sales].map(|sql| distance.round_trips_of(|| pipeline.replicate(sql)));
        assert!(many < few + 150, "{few}, {many}");
        pipeline.set_text("sink.url", &target.url());
    }
    assert_eq!(target.value(&format!("SELECT count(DISTINCT {statement}) FROM line")), "1");

    pipeline.replicate(&Shop::transactions(&mut Random::seeded(), 300));
    pipeline.assert_equal(&["customer", "purchase"]);
    let lines = "SELECT id, purchase FROM line ORDER BY id";
    assert_eq!(target.rows(lines), pipeline.source.rows(lines));
    assert_eq!(pipeline.events("repair"), 0);

    // The row that has the email of a missing one must not be taken for it.
    pipeline.replicate("INSERT INTO customer VALUES (60, 'sixty', 0), (61, 'sixty-one', 0)");
    target.run("UPDATE customer SET id = 62 WHERE id = 61");
    pipeline.source.run("UPDATE customer SET spent = 7 WHERE id >= 60");
    pipeline.try_catch_up().fails(&["an update to public.customer (id = 61)"]);
    assert_eq!(target.rows("SELECT id, spent FROM customer WHERE id >= 60 ORDER BY id"), ["60|0", "62|0"]);
}

#[test]
fn unusual_indexes_and_old_rows_with_only_a_key_keep_their_order() {
    let schema = "
        CREATE TABLE seat (id int PRIMARY KEY, name text, place int, taken bool, during int4range,
            EXCLUDE USING gist (during WITH &&));
        CREATE UNIQUE INDEX ON seat (lower(name));
        CREATE UNIQUE INDEX ON seat (place) WHERE taken;
        CREATE TABLE ticket (id int PRIMARY KEY, seat int REFERENCES seat ON UPDATE CASCADE) PARTITION BY HASH (id);
        CREATE TABLE ticket_0 PARTITION OF ticket FOR VALUES WITH (MODULUS 2, REMAINDER 0);
        CREATE TABLE ticket_1 PARTITION OF ticket FOR VALUES WITH (MODULUS 2, REMAINDER 1);
        CREATE UNIQUE INDEX ON ticket_1 (seat)";
    let pipeline = Pipeline::going(Way::Direct, schema);
    pipeline.target.run(schema);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.source.run(
        "INSERT INTO seat SELECT n, 'S' || n, n / 2, n % 2 = 0, int4range(n, n + 1) FROM generate_series(0, 99) n",
    );
    pipeline.catch_up();
    pipeline.replicate(
        "DO $$ BEGIN FOR n IN 0..99 LOOP
             INSERT INTO ticket VALUES (n, n);
             UPDATE seat SET name = 's' || n - 1, during = int4range(n - 1, n), taken = NOT taken WHERE id = n;
             UPDATE seat SET id = id + 1000 WHERE id = n AND n % 10 = 0;
         END LOOP; END $$",
    );
    pipeline.assert_equal(&["seat", "ticket"]);
    assert_eq!(pipeline.events("repair"), 0);
}

#[test]
fn a_hot_row_that_fires_a_trigger_is_committed_in_parts() {
    let pipeline =
        Pipeline::postgres("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)").loaded();
    pipeline.target.run(
        "CREATE TABLE seen (place serial, n int, transaction xid8 DEFAULT pg_current_xact_id());
         CREATE FUNCTION see() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO public.seen (n) VALUES (NEW.n); RETURN NEW; END';
         CREATE TRIGGER see AFTER UPDATE ON t FOR EACH ROW EXECUTE FUNCTION see()",
    );
    pipeline.replicate(
        "SET synchronous_commit = off; DO 'BEGIN FOR i IN 1..4500 LOOP UPDATE t SET n = i; COMMIT; END LOOP; END';
         SET synchronous_commit = on; UPDATE t SET n = 4501",
    );
    assert_eq!(pipeline.target.count("seen WHERE place = n"), 4501);
    assert_eq!(pipeline.target.rows("SELECT count(*) FROM seen GROUP BY transaction HAVING count(*) > 2000"), [""; 0]);
}

test_routes!(a_deep_tree_is_deleted_from_its_leaves {
    mariadb: Postgres => MariaDb, "batch";
    #[ignore = "scripts/test --all"]
    oracle: Postgres => Oracle, "batch";
});
fn a_deep_tree_is_deleted_from_its_leaves(route: Route) {
    let schema =
        "CREATE TABLE reply (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES reply (id) ON DELETE CASCADE)";
    let pipeline = route.between(route.source.database(schema), route.target.database(schema), Way::Direct).loaded();
    pipeline.replicate("INSERT INTO reply SELECT n, nullif(n - 1, 0) FROM generate_series(1, 20) n");
    pipeline.replicate("DO 'BEGIN FOR n IN REVERSE 20..1 LOOP DELETE FROM reply WHERE id = n; END LOOP; END'");
    assert_eq!(pipeline.target.count("reply"), 0);
}

#[test]
fn a_key_without_overlaps_takes_many_updates() {
    let columns = "CREATE TABLE booking (id int PRIMARY KEY, room int, since date NOT NULL, till date NOT NULL";
    let source = Product::Postgres.database(&format!("{columns})"));
    let target = Product::MariaDb
        .database(&format!("{columns}, PERIOD FOR stay (since, till), UNIQUE (room, stay WITHOUT OVERLAPS))"));
    let pipeline = Pipeline::between(source, target, Way::Direct).loaded();
    pipeline.replicate("INSERT INTO booking SELECT n, n, '2020-01-01', '2020-01-02' FROM generate_series(1, 3) n");
    pipeline.replicate("UPDATE booking SET till = '2020-01-03'");
    assert_eq!(pipeline.target.count("booking WHERE till = '2020-01-03'"), 3);
}
