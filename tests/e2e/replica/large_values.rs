use crate::harness::{Pipeline, Way, test_each_way};

/// `noise(n)` is 32 n characters that compress badly, so PostgreSQL stores them out of line.
const SCAN: &str = "
    CREATE FUNCTION noise(n int) RETURNS text LANGUAGE sql
        RETURN (SELECT string_agg(md5(n || '/' || i), '') FROM generate_series(1, n) i);
    CREATE TABLE scan (id int PRIMARY KEY, views int, image text);
    INSERT INTO scan VALUES (1, 0, noise(500))";

test_each_way!(an_untouched_value_survives_in_a_replica_without_history);
fn an_untouched_value_survives_in_a_replica_without_history(way: Way) {
    let pipeline = Pipeline::going(way, SCAN);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.catch_up();
    pipeline.replicate(
        "UPDATE scan SET views = 1;
         UPDATE scan SET id = 2;
         INSERT INTO scan VALUES (1, 0, noise(600));
         UPDATE scan SET views = views + 1",
    );
    pipeline.assert_equal(&["scan"]);
}

#[test]
fn an_untouched_value_is_whole_and_unmarked_in_history() {
    let pipeline = Pipeline::postgres(SCAN).loaded();
    pipeline.replicate("UPDATE scan SET views = 1");
    let changes = "SELECT encode(header__change_mask, 'hex'), length(image) FROM scan__ct
                   ORDER BY header__change_oper";
    assert_eq!(pipeline.target.rows(changes), ["NULL|16000", "0100|16000"]);
    let changed = "SELECT length(image) FROM scan_cnx_acd WHERE cnx_acd_changetype = 'C'";
    assert_eq!(pipeline.target.rows(changed), ["16000"]);
}

test_each_way!(rows_larger_than_a_kafka_message_arrive);
fn rows_larger_than_a_kafka_message_arrive(way: Way) {
    let sql = format!("{SCAN}; INSERT INTO scan VALUES (2, 0, noise(80000))");
    let pipeline = Pipeline::going(way, &sql).loaded();
    pipeline.replicate(
        "INSERT INTO scan VALUES (3, 0, noise(100000)), (4, 0, 'small'), (5, 0, repeat('€', 500000));
         UPDATE scan SET views = 1 WHERE id = 2",
    );
    pipeline.assert_equal(&["scan"]);
    let lengths = "SELECT length(image) FROM scan__ct ORDER BY header__change_seq";
    let expected = ["3200000", "5", "500000", "2560000", "2560000"];
    assert_eq!(pipeline.target.rows(lengths), expected);
}
