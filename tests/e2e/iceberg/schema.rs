//! Schema changes, by Iceberg's evolution or by a reload.

use crate::harness::Pipeline;

#[test]
fn columns_evolve_in_place_or_by_a_reload_and_history_keeps_its_values() {
    let pipeline = Pipeline::lake(
        "CREATE TABLE stock (id int PRIMARY KEY, n int, old text, price numeric(6,2), tags int[]);
         CREATE TABLE loose (a int, b text);
         INSERT INTO stock SELECT g, g, 'x', g / 4.0, ARRAY[g] FROM generate_series(1, 200) g;
         INSERT INTO loose VALUES (1, 'twin'), (1, 'twin'), (2, 'other')",
    )
    .loaded();
    pipeline.replicate(
        "BEGIN;
         UPDATE stock SET n = 0, old = 'kept' WHERE id = 7;
         ALTER TABLE stock RENAME n TO amount; ALTER TABLE stock DROP old;
         ALTER TABLE stock ADD old int DEFAULT 5, ADD notes text[], ALTER price TYPE numeric(9,2);
         UPDATE stock SET price = 1234567.89, notes = '{a}' WHERE id = 8; DELETE FROM stock WHERE id = 9;
         ALTER TABLE loose DROP b; ALTER TABLE loose ADD c text DEFAULT 'filled';
         DELETE FROM loose WHERE ctid = (SELECT min(ctid) FROM loose WHERE a = 1);
         COMMIT",
    );
    pipeline.assert_equal(&["stock", "loose"]);
    assert_eq!(pipeline.events("load"), 2);

    // PostgreSQL rewrites nothing for this, and Iceberg has no such promotion.
    pipeline.replicate("ALTER TABLE stock ALTER price TYPE numeric; UPDATE stock SET price = 0.12345 WHERE id = 1");
    pipeline.assert_equal(&["stock"]);
    assert_eq!(pipeline.events("load"), 3);
    let history = "SELECT id, amount, old_1, old, price_1, price FROM stock__ct WHERE header__operation = 'UPDATE' \
                   ORDER BY header__change_seq";
    assert_eq!(
        pipeline.target.rows(history),
        ["7|0|kept|NULL|1.75|NULL", "8|8|NULL|5|1234567.89|NULL", "1|1|NULL|5|NULL|0.12345"]
    );
}

#[test]
fn tables_trade_names_and_end_and_a_strangers_table_is_refused() {
    let pipeline = Pipeline::lake(
        "CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (name text PRIMARY KEY); CREATE TABLE gone (id int PRIMARY KEY);
         INSERT INTO a VALUES (1); INSERT INTO b VALUES ('b'); INSERT INTO gone VALUES (1)",
    );
    pipeline.set_text("sink.on_drop", "drop");
    pipeline.catch_up();
    pipeline.replicate(
        "BEGIN;
         INSERT INTO a VALUES (2);
         ALTER TABLE a RENAME TO c; ALTER TABLE b RENAME TO a;
         CREATE TABLE b (day date PRIMARY KEY); INSERT INTO b VALUES ('2026-01-01');
         INSERT INTO a VALUES ('a'); INSERT INTO c VALUES (3); DELETE FROM gone; DROP TABLE gone;
         COMMIT",
    );
    pipeline.assert_equal(&["a", "b", "c"]);
    assert_eq!(pipeline.target.rows("SELECT id FROM c__ct ORDER BY 1"), ["2", "3"]);
    assert_eq!((pipeline.target.has_table("gone"), pipeline.target.count("gone__ct")), (false, 1));

    let stranger = Pipeline::lake("CREATE TABLE c (id int PRIMARY KEY)");
    stranger.set_text("sink.url", &pipeline.target.url());
    stranger.try_catch_up().fails(&["public.c", "belongs to the sink main of the pipeline"]);
    pipeline.assert_equal(&["c"]);
}
