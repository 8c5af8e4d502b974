use crate::harness::{Pipeline, Way, test_each_way};

const ALBUMS: &str = "
    CREATE TABLE singer (id int PRIMARY KEY, name text UNIQUE);
    CREATE TABLE album (id int PRIMARY KEY, singer int REFERENCES singer);";

test_each_way!(foreign_keys_and_unique_indexes_get_changes_in_source_order);
fn foreign_keys_and_unique_indexes_get_changes_in_source_order(way: Way) {
    let rows = "INSERT INTO singer VALUES (1, 'Nina'), (2, 'Etta'); INSERT INTO album VALUES (1, 1)";
    let pipeline = Pipeline::going(way, &format!("{ALBUMS} {rows}"));
    pipeline.target.run(ALBUMS);
    pipeline.catch_up();
    pipeline.replicate(
        "INSERT INTO singer VALUES (3, 'Ella');
         UPDATE album SET singer = 3;
         DELETE FROM singer WHERE id = 1;
         UPDATE singer SET name = NULL WHERE id = 3;
         UPDATE singer SET name = 'Ella' WHERE id = 2;
         UPDATE singer SET name = 'Etta' WHERE id = 3",
    );
    pipeline.assert_equal(&["singer", "album"]);
    pipeline.replicate("TRUNCATE singer, album; INSERT INTO singer VALUES (4, 'Odetta')");
    pipeline.assert_equal(&["singer", "album"]);
}

#[test]
fn constraints_skip_leaves_foreign_keys_and_triggers_idle() {
    let pipeline = Pipeline::postgres("CREATE TABLE album (id int PRIMARY KEY, singer int)");
    pipeline.target.run(&format!(
        "{ALBUMS}
         CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'no'; END $$;
         CREATE TRIGGER refuse BEFORE DELETE ON album FOR EACH ROW EXECUTE FUNCTION refuse()"
    ));
    pipeline.catch_up();
    (pipeline.source).run("INSERT INTO album VALUES (1, 9), (2, 9)");
    pipeline.try_catch_up().fails(&["album_singer_fkey"]);

    pipeline.set_text("sink.constraints", "skip");
    pipeline.catch_up();
    pipeline.replicate("DELETE FROM album WHERE id = 1");
    pipeline.assert_equal(&["album"]);
}

#[test]
fn columns_are_matched_by_name_and_extra_ones_left_alone() {
    let pipeline = Pipeline::postgres(
        "CREATE TABLE part (id int PRIMARY KEY, name varchar(9)); INSERT INTO part VALUES (1, 'nut')",
    );
    (pipeline.target).run("CREATE TABLE part (shelf text DEFAULT 'new', name text, id bigint PRIMARY KEY)");
    pipeline.catch_up();
    pipeline.target.run("UPDATE part SET shelf = 'top'");
    pipeline.replicate("UPDATE part SET name = 'bolt'; INSERT INTO part VALUES (2, 'rivet')");
    let parts = pipeline.target.rows("TABLE part ORDER BY id");
    assert_eq!(parts, ["top|bolt|1", "new|rivet|2"]);
}

fn narrowed(way: Way, source_type: &str, target_type: &str) -> Pipeline {
    let table = |kind| format!("CREATE TABLE gauge (id int PRIMARY KEY, reading {kind})");
    let pipeline = Pipeline::going(way, &table(source_type));
    pipeline.target.run(&table(target_type));
    pipeline
}

fn assert_refused(way: Way, [wide, narrow]: [&str; 2], fits: &str, does_not_fit: &str) {
    let pipeline = narrowed(way, wide, narrow).loaded();
    pipeline
        .source
        .run(&format!("INSERT INTO gauge VALUES (1, '{fits}'); INSERT INTO gauge VALUES (860213, '{does_not_fit}')"));
    pipeline.try_catch_up().fails(&["gauge", "reading", "860213"]);
    assert_eq!(pipeline.target.rows("SELECT id FROM gauge"), ["1"]);
}

test_each_way!(a_number_that_would_be_rounded_is_an_error);
fn a_number_that_would_be_rounded_is_an_error(way: Way) {
    assert_refused(way, ["numeric", "numeric(6, 1)"], "2.5", "2.55");
}

#[test]
fn a_float_that_would_lose_digits_is_an_error() {
    assert_refused(Way::Batch, ["float8", "real"], "0.5", "0.123456789012");
}

#[test]
fn a_time_that_would_be_rounded_is_an_error() {
    let types = ["timestamp", "timestamp(0)"];
    assert_refused(Way::Batch, types, "2031-01-01 10:00", "2031-01-01 10:00:00.4");
}

#[test]
fn an_integer_out_of_range_is_an_error() {
    assert_refused(Way::Batch, ["bigint", "smallint"], "32767", "32768");
}

#[test]
fn text_that_is_too_long_is_an_error() {
    assert_refused(Way::Batch, ["text", "varchar(3)"], "abc", "abcd");
}

/// PostgreSQL itself cuts these without a word.
#[test]
fn trailing_spaces_that_would_be_cut_are_an_error() {
    assert_refused(Way::Batch, ["text", "varchar(3)"], "abc", "abc  ");
}

#[test]
fn a_load_does_not_round_either() {
    let pipeline = narrowed(Way::Batch, "numeric", "numeric(6, 1)");
    (pipeline.source).run("INSERT INTO gauge VALUES (860213, 2.55)");
    pipeline.try_catch_up().fails(&["gauge", "reading", "860213"]);
    assert_eq!(pipeline.target.count("gauge"), 0);
}
