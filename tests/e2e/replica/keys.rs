use crate::harness::{Pipeline, Way, test_each_way};

test_each_way!(keys_that_move_and_return_end_where_the_sources_did);
fn keys_that_move_and_return_end_where_the_sources_did(way: Way) {
    let pipeline = Pipeline::going(
        way,
        "CREATE TABLE berth (deck text, number int, guest text, PRIMARY KEY (number, deck));
         INSERT INTO berth VALUES ('A', 1, 'Ng'), ('A', 2, 'Oz'), ('B', 1, 'Pi')",
    );
    pipeline.catch_up();
    pipeline.replicate(
        "UPDATE berth SET deck = 'C' WHERE guest = 'Ng';
         UPDATE berth SET deck = 'A' WHERE guest = 'Pi';
         UPDATE berth SET deck = 'B' WHERE guest = 'Ng';
         DELETE FROM berth WHERE guest = 'Oz';
         INSERT INTO berth VALUES ('A', 2, 'Qu'), ('C', 1, 'Ro');
         DELETE FROM berth WHERE guest = 'Ro'",
    );
    pipeline.assert_equal(&["berth"]);
    assert_eq!(pipeline.events("repair"), 0);
    let key = "SELECT pg_get_constraintdef(oid) FROM pg_constraint
               WHERE conrelid = 'berth'::regclass AND contype = 'p'";
    assert_eq!(pipeline.target.rows(key), ["PRIMARY KEY (number, deck)"]);
}

test_each_way!(one_of_several_equal_rows_changes_without_a_key);
fn one_of_several_equal_rows_changes_without_a_key(way: Way) {
    let pipeline = Pipeline::going(
        way,
        "CREATE TABLE tally (mark numeric, place point);
         INSERT INTO tally VALUES (1.0, NULL), (1.0, NULL), (1.0, NULL), (1.00, NULL), (NULL, '(1,2)')",
    );
    pipeline.catch_up();
    pipeline.replicate(
        "DELETE FROM tally WHERE mark::text = '1.00';
         UPDATE tally SET place = '(0,0)' WHERE ctid = '(0,2)';
         DELETE FROM tally WHERE ctid = '(0,3)';
         UPDATE tally SET mark = 7 WHERE mark IS NULL",
    );
    pipeline.assert_equal(&["tally"]);
    assert_eq!(pipeline.events("repair"), 0);
}

test_each_way!(rows_may_share_a_deferrable_key_for_a_moment);
fn rows_may_share_a_deferrable_key_for_a_moment(way: Way) {
    let pipeline = Pipeline::going(
        way,
        "CREATE TABLE queue (place int PRIMARY KEY DEFERRABLE, who text);
         INSERT INTO queue VALUES (1, 'Ada'), (2, 'Bo'), (3, 'Cy')",
    );
    pipeline.catch_up();
    pipeline.replicate("UPDATE queue SET place = place + 1; UPDATE queue SET place = 6 - place");
    pipeline.assert_equal(&["queue"]);
}

#[test]
fn a_unique_index_or_the_key_setting_stands_in_for_a_primary_key() {
    let pipeline = Pipeline::postgres(
        "CREATE TABLE indexed (code text NOT NULL UNIQUE, n int);
         CREATE TABLE declared (code text, n int);
         INSERT INTO indexed VALUES ('a', 1), ('b', 2);
         INSERT INTO declared TABLE indexed",
    );
    pipeline.set(r#"source.table = [{ name = "public.declared", key = ["code"] }]"#);
    pipeline.catch_up();
    for table in ["indexed", "declared"] {
        pipeline.replicate(&format!("UPDATE {table} SET code = 'c' WHERE n = 1; DELETE FROM {table} WHERE n = 2"));
        pipeline.assert_equal(&[table]);
        let deleted = format!("SELECT code, n FROM {table}_cnx_acd WHERE cnx_acd_changetype = 'D'");
        assert_eq!(pipeline.target.rows(&deleted), ["b|NULL"]);
    }
}

#[test]
fn partitions_are_one_table_and_a_move_is_a_delete_and_an_insert() {
    let pipeline = Pipeline::postgres(
        "CREATE TABLE sale (year int, id int, item text, PRIMARY KEY (year, id)) PARTITION BY RANGE (year);
         CREATE TABLE sale_old PARTITION OF sale FOR VALUES FROM (2000) TO (2030);
         CREATE TABLE sale_new (item text, id int NOT NULL, year int NOT NULL);
         ALTER TABLE sale ATTACH PARTITION sale_new DEFAULT;
         INSERT INTO sale VALUES (2029, 1, 'kite'), (2031, 2, 'yoyo')",
    );
    pipeline.catch_up();
    pipeline.replicate("UPDATE sale SET year = 2030 WHERE id = 1; UPDATE sale_new SET item = 'top' WHERE id = 2");
    pipeline.assert_equal(&["sale"]);
    let changes = "SELECT header__change_oper, year, item FROM sale__ct ORDER BY header__change_seq, 1";
    let expected = ["D|2029|kite", "I|2030|kite", "B|2031|yoyo", "U|2031|top"];
    assert_eq!(pipeline.target.rows(changes), expected);
    assert!(!pipeline.target.has_table("sale_new"));
}
