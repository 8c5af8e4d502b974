use super::BOOK;
use crate::harness::{Pipeline, Way, test_each_way};

const CHANGES: &str = "
    SELECT header__change_oper, header__operation, encode(header__change_mask, 'hex'), id, title, copies
    FROM book__ct ORDER BY header__change_seq, header__change_oper";

test_each_way!(every_kind_of_change_has_its_rows_and_mask);
fn every_kind_of_change_has_its_rows_and_mask(way: Way) {
    let pipeline = Pipeline::going(way, BOOK).loaded();
    pipeline.replicate(
        "INSERT INTO book VALUES (2, 'Ulysses', NULL);
         UPDATE book SET copies = 4;
         UPDATE book SET id = 3, title = 'Persuasion' WHERE id = 1;
         DELETE FROM book WHERE id = 2;
         TRUNCATE book",
    );
    assert_eq!(
        pipeline.target.rows(CHANGES),
        [
            "I|INSERT|0380|2|Ulysses|NULL",
            "B|BEFOREIMAGE|NULL|2|Ulysses|NULL",
            "U|UPDATE|0200|2|Ulysses|4",
            "B|BEFOREIMAGE|NULL|1|Emma|4",
            "U|UPDATE|0180|3|Persuasion|4",
            "D|DELETE|80|2|Ulysses|4",
            "T|TRUNCATE|NULL|NULL|NULL|NULL",
        ]
    );
    pipeline.assert_equal(&["book"]);
}

#[test]
fn headers_come_first_and_a_load_is_no_history() {
    let pipeline = Pipeline::postgres(BOOK).loaded();
    assert_eq!(
        pipeline.target.columns("book__ct"),
        [
            "header__change_seq|character varying(35)",
            "header__change_oper|character varying(1)",
            "header__change_mask|bytea",
            "header__stream_position|character varying(128)",
            "header__operation|character varying(12)",
            "header__transaction_id|character varying(32)",
            "header__timestamp|timestamp(6) without time zone",
            "id|integer",
            "title|text",
            "copies|integer",
        ]
    );
    let indexes = "pg_indexes WHERE tablename = 'book__ct' AND indexdef ~ 'header__change_seq'";
    assert_eq!(pipeline.target.count(indexes), 1);
    assert_eq!(pipeline.target.count("book__ct"), 0);
}

#[test]
fn headers_name_the_transaction_its_position_and_its_time_in_utc() {
    let pipeline = Pipeline::postgres(BOOK);
    for database in [&pipeline.source, &pipeline.target] {
        let name = database.name();
        database.run(&format!("ALTER DATABASE {name} SET timezone = 'Asia/Tokyo'"));
    }
    pipeline.catch_up();
    let inside = pipeline.source.rows(
        "BEGIN;
         SELECT upper(lpad(to_hex(txid_current()), 32, '0'));
         SELECT now()::timestamp;
         SELECT pg_current_wal_insert_lsn();
         DELETE FROM book;
         COMMIT;
         SELECT now()::timestamp",
    );
    let [id, before, position, after] = &inside[..] else { panic!("{inside:?}") };
    pipeline.catch_up();
    let checks = format!(
        "SELECT header__transaction_id, header__stream_position::pg_lsn > '{position}',
                header__timestamp BETWEEN '{before}' AND '{after}',
                header__change_seq ~ ('^' || to_char(header__timestamp, 'YYYYMMDDHH24MISS') || '\\d{{21}}$')
         FROM book__ct"
    );
    assert_eq!(pipeline.target.value(&checks), format!("{id}|t|t|t"));
}

#[test]
fn change_seq_orders_changes_across_tables() {
    let pipeline = Pipeline::postgres("CREATE TABLE a (n int); CREATE TABLE b (n int)").loaded();
    pipeline.replicate(
        "BEGIN; INSERT INTO b VALUES (1); INSERT INTO a VALUES (2); INSERT INTO b VALUES (3); COMMIT;
         INSERT INTO a VALUES (4);
         TRUNCATE b, a",
    );
    let all = "SELECT name, n FROM (SELECT 'a' AS name, * FROM a__ct UNION ALL SELECT 'b', * FROM b__ct) c
               ORDER BY header__change_seq";
    let expected = ["b|1", "a|2", "b|3", "a|4", "b|NULL", "a|NULL"];
    assert_eq!(pipeline.target.rows(all), expected);
}

#[test]
fn a_value_has_changed_when_its_text_has() {
    let pipeline = Pipeline::postgres(
        "CREATE TABLE reading (id int PRIMARY KEY, exact numeric, rough float8);
         INSERT INTO reading VALUES (1, 2.50, 'NaN')",
    );
    pipeline.catch_up();
    pipeline.replicate("UPDATE reading SET rough = 'NaN'; UPDATE reading SET exact = 2.5");
    let updates = "SELECT encode(header__change_mask, 'hex'), exact FROM reading__ct
                   WHERE header__change_oper = 'U'";
    assert_eq!(pipeline.target.rows(updates), ["0100|2.5"]);
}

#[test]
fn a_delete_without_a_key_marks_every_column() {
    let pipeline = Pipeline::postgres("CREATE TABLE t (a int, b int); INSERT INTO t VALUES (1, 2)");
    pipeline.catch_up();
    pipeline.replicate("DELETE FROM t");
    let masks = "SELECT encode(header__change_mask, 'hex'), a, b FROM t__ct";
    assert_eq!(pipeline.target.rows(masks), ["0180|1|2"]);
}

#[test]
fn history_holds_what_the_source_said_not_what_the_replica_held() {
    let pipeline = Pipeline::postgres(BOOK).loaded();
    pipeline.target.run("UPDATE book SET title = 'tampered'");
    pipeline.replicate("DELETE FROM book");
    assert_eq!(pipeline.target.rows(CHANGES), ["D|DELETE|80|1|Emma|4"]);
}

#[test]
fn readers_may_delete_what_they_have_processed() {
    let pipeline = Pipeline::postgres(BOOK).loaded();
    pipeline.replicate("UPDATE book SET copies = 5");
    pipeline.target.run("DELETE FROM book__ct");
    pipeline.replicate("DELETE FROM book");
    assert_eq!(pipeline.target.rows(CHANGES), ["D|DELETE|80|1|Emma|5"]);
}

#[test]
fn suffix_schema_and_prefix_name_the_table_and_its_headers() {
    let pipeline = Pipeline::postgres(BOOK);
    pipeline.set(r#"sink.ct = { suffix = "_trail", schema = "audit", header_prefix = "x_" }"#);
    pipeline.catch_up();
    pipeline.replicate("DELETE FROM book");
    let changes = "SELECT x_operation, title FROM audit.book_trail";
    assert_eq!(pipeline.target.rows(changes), ["DELETE|Emma"]);
    assert!(!pipeline.target.has_table("book__ct"));
}

#[test]
fn before_images_can_be_left_out_and_masks_reversed() {
    let pipeline = Pipeline::postgres(BOOK);
    pipeline.set(r#"sink.ct = { before_images = false, mask_order = "little" }"#);
    pipeline.catch_up();
    pipeline.replicate("UPDATE book SET copies = 5");
    assert_eq!(pipeline.target.rows(CHANGES), ["U|UPDATE|0002|1|Emma|5"]);
}

#[test]
fn the_user_header_follows_the_others_and_shifts_the_mask() {
    let pipeline = Pipeline::postgres(BOOK);
    pipeline.set("sink.ct.user = true");
    pipeline.catch_up();
    pipeline.replicate("DELETE FROM book");
    assert_eq!(pipeline.target.column_names("book__ct")[7], "header__user");
    let changes = "SELECT header__user, encode(header__change_mask, 'hex') FROM book__ct";
    assert_eq!(pipeline.target.rows(changes), ["postgres|0100"]);
}

#[test]
fn write_chooses_the_tables_that_exist() {
    let pipeline = Pipeline::postgres(BOOK);
    pipeline.set(r#"sink.write = ["ct"]"#);
    let only_acd = pipeline.add_sink("second");
    pipeline.set(r#"second.write = ["acd"]"#);
    let by_default = pipeline.add_sink("third");
    pipeline.catch_up();
    pipeline.replicate("DELETE FROM book");

    let present = [&pipeline.target, &only_acd, &by_default]
        .map(|target| ["book", "book__ct", "book_cnx_acd"].map(|table| target.has_table(table)));
    let expected = [[false, true, false], [false, false, true], [true, true, false]];
    assert_eq!(present, expected);
    assert_eq!(pipeline.target.rows(CHANGES), ["D|DELETE|80|1|Emma|4"]);
    assert_eq!(only_acd.count("book_cnx_acd"), 1);
}
