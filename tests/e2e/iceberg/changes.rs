//! Changes that take more than an insert and a delete, and those that are refused.

use crate::harness::{Lake, MySql, Pipeline, Way};

#[test]
fn values_not_sent_deferrable_keys_and_truncates_are_followed() {
    let pipeline = Pipeline::lake(
        "CREATE TABLE doc (id int PRIMARY KEY, n int, body text); ALTER TABLE doc ALTER body SET STORAGE EXTERNAL;
         CREATE TABLE seat (place int PRIMARY KEY DEFERRABLE, name text);
         CREATE TABLE emptied (id int PRIMARY KEY, name text);
         INSERT INTO doc SELECT g, 0, repeat(g::text, 5000) FROM generate_series(1, 3) g;
         INSERT INTO seat VALUES (1, 'a'), (2, 'b'); INSERT INTO emptied VALUES (1, 'a'), (2, 'b')",
    );
    pipeline.set_text("sink.acd.truncate", "deletes");
    pipeline.set_text("sink.on_conflict", "error");
    pipeline.catch_up();
    pipeline.replicate(
        "ALTER TABLE doc REPLICA IDENTITY DEFAULT;
         UPDATE doc SET n = 1; UPDATE doc SET id = id + 10 WHERE id > 1; UPDATE doc SET n = 2 WHERE id = 12;
         UPDATE seat SET place = 3 - place; TRUNCATE emptied; INSERT INTO emptied VALUES (1, 'again')",
    );
    pipeline.assert_equal(&["doc", "seat", "emptied"]);
    let acd = pipeline.target.rows("SELECT cnx_acd_changetype, id, name FROM emptied_cnx_acd ORDER BY 1, 2");
    assert_eq!(acd, ["A|1|again", "D|1|NULL", "D|2|NULL"]);
    assert_eq!((pipeline.events("load"), pipeline.target.count("txtrail.transactions")), (3, 6));
}

#[test]
fn unfit_value_stops_after_all_before_it_and_has_ways_out() {
    let pipeline = Pipeline::lake(
        "CREATE TABLE t (id int PRIMARY KEY, price numeric(6,2)); CREATE TABLE other (id int PRIMARY KEY)",
    )
    .loaded();
    pipeline.source.run("INSERT INTO t VALUES (1, 1)");
    // The rows and the truncate are written before the value comes.
    pipeline
        .source
        .run("BEGIN; INSERT INTO other VALUES (1), (2); TRUNCATE t; INSERT INTO t VALUES (2, 'NaN'); COMMIT");
    pipeline.try_catch_up().fails(&["public.t (id = 2)", "NaN", "[[sink.column]]"]);
    assert_eq!(["t", "other", "other__ct"].map(|table| pipeline.target.count(table)), [1, 0, 0]);

    pipeline.set_text("sink.on_error", "suspend");
    pipeline.catch_up();
    assert_eq!((pipeline.events("suspend"), pipeline.target.count("other")), (1, 2));

    pipeline.set(r#"sink.column = [{ name = "t.price", type = "string" }]"#);
    pipeline.txtrail("reload t").succeeds();
    pipeline.catch_up();
    pipeline.assert_equal(&["t"]);
}

#[test]
fn mysql_cascades_reach_every_level() {
    let source = MySql::mariadb().database(
        "CREATE TABLE a (code varchar(9) PRIMARY KEY);
         CREATE TABLE b (code varchar(9), n int, PRIMARY KEY (code, n),
             FOREIGN KEY (code) REFERENCES a (code) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE c (id int PRIMARY KEY, code varchar(9), n int,
             FOREIGN KEY (code, n) REFERENCES b (code, n) ON DELETE SET NULL ON UPDATE CASCADE);
         INSERT INTO a VALUES ('x'), ('y'), ('z');
         INSERT INTO b VALUES ('X', 1), ('x', 2), ('y', 1), ('z', 1);
         INSERT INTO c VALUES (1, 'x', 1), (2, 'x', 2), (3, 'y', 1), (4, 'z', 1)",
    );
    let pipeline = Pipeline::between(source, Lake::folder(), Way::Direct).loaded();
    pipeline.replicate(
        "UPDATE a SET code = 'w' WHERE code = 'x'; DELETE FROM a WHERE code > 'x';
         INSERT INTO a VALUES ('y'); INSERT INTO b VALUES ('y', 1); UPDATE c SET code = 'y', n = 1 WHERE id = 4",
    );
    pipeline.assert_equal(&["a", "b", "c"]);
    assert_eq!((pipeline.events("load"), pipeline.events("repair")), (3, 0));
}
