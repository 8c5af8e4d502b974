use super::{PLANT, Role, test_each_role};
use crate::harness::Pipeline;

/// Asserts these columns of the inserted rows, in both kinds of history.
#[track_caller]
fn assert_inserts(pipeline: &Pipeline, columns: &str, expected: &[&str]) {
    for history in ["plant__ct WHERE header__change_oper = 'I'", "plant_cnx_acd WHERE cnx_acd_changetype = 'A'"] {
        assert_eq!(pipeline.target.rows(&format!("SELECT {columns} FROM {history} ORDER BY id")), expected);
    }
}

test_each_role!(a_nullable_column_is_added_without_a_reload);
fn a_nullable_column_is_added_without_a_reload(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    let loads = pipeline.events("load");
    pipeline.replicate(
        "INSERT INTO plant VALUES (2, 'moss', 1);
         ALTER TABLE plant ADD bed text;
         INSERT INTO plant VALUES (3, 'ivy', 90, 'north')",
    );
    pipeline.assert_equal(&["plant"]);
    assert_inserts(&pipeline, "id, bed", &["2|NULL", "3|north"]);
    assert_eq!(pipeline.events("load"), loads);
    assert!(pipeline.events("schema") > 0);
}

test_each_role!(old_rows_get_the_default_that_the_sources_got);
fn old_rows_get_the_default_that_the_sources_got(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate(
        "BEGIN;
         INSERT INTO plant VALUES (2, 'moss', 1);
         ALTER TABLE plant ADD light text NOT NULL DEFAULT 'it''s shade', ADD sown timestamptz DEFAULT now();
         ALTER TABLE plant ALTER light SET DEFAULT 'sun';
         INSERT INTO plant VALUES (3, 'ivy', 90);
         COMMIT",
    );
    pipeline.assert_equal(&["plant"]);
    assert_inserts(&pipeline, "id, light", &["2|NULL", "3|sun"]);
}

test_each_role!(a_default_that_differs_by_row_arrives_with_no_row_logged);
fn a_default_that_differs_by_row_arrives_with_no_row_logged(role: Role) {
    let pipeline = role.pipeline(&format!("{PLANT}, (2, 'moss', 1)")).loaded();
    pipeline.replicate("ALTER TABLE plant ADD luck float8 DEFAULT random(), ADD tag serial");
    pipeline.assert_equal(&["plant"]);
    assert_eq!(pipeline.target.count("plant__ct"), 0);
}

test_each_role!(a_dropped_column_stays_in_history);
fn a_dropped_column_stays_in_history(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate(
        "INSERT INTO plant VALUES (2, 'moss', 1); ALTER TABLE plant DROP name; INSERT INTO plant VALUES (3, 90)",
    );
    pipeline.assert_equal(&["plant"]);
    assert_inserts(&pipeline, "id, name, height", &["2|moss|1", "3|NULL|90"]);

    pipeline.replicate("UPDATE plant SET height = 91 WHERE id = 3");
    let mask = "SELECT encode(header__change_mask, 'hex') FROM plant__ct WHERE header__change_oper = 'U'";
    assert_eq!(pipeline.target.value(mask), "0200", "bits count the change table's columns");
}

test_each_role!(a_renamed_column_keeps_its_data);
fn a_renamed_column_keeps_its_data(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate(
        "INSERT INTO plant VALUES (2, 'moss', 1);
         ALTER TABLE plant RENAME height TO centimetres;
         INSERT INTO plant VALUES (3, 'ivy', 90)",
    );
    pipeline.assert_equal(&["plant"]);
    assert_inserts(&pipeline, "id, centimetres", &["2|1", "3|90"]);
}

test_each_role!(two_columns_swap_names);
fn two_columns_swap_names(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate(
        "ALTER TABLE plant RENAME name TO spare;
         ALTER TABLE plant RENAME height TO name;
         ALTER TABLE plant RENAME spare TO height;
         INSERT INTO plant VALUES (2, 'moss', 1)",
    );
    pipeline.assert_equal(&["plant"]);
    assert_inserts(&pipeline, "height, name", &["moss|1"]);
}

test_each_role!(a_dropped_columns_name_is_used_again);
fn a_dropped_columns_name_is_used_again(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate("INSERT INTO plant VALUES (2, 'moss', 860213)");
    pipeline.replicate("ALTER TABLE plant DROP height, ADD height int; INSERT INTO plant VALUES (3, 'ivy', 90)");
    pipeline.assert_equal(&["plant"]);
    assert_eq!(pipeline.target.count("plant__ct c WHERE c::text ~ ',860213[,)]'"), 1);
}

test_each_role!(a_wider_type_widens_replica_and_history);
fn a_wider_type_widens_replica_and_history(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate(
        "INSERT INTO plant VALUES (2, 'moss', 1);
         ALTER TABLE plant ALTER name TYPE text, ALTER height TYPE bigint;
         INSERT INTO plant VALUES (3, 'sequoiadendron', 90000000000)",
    );
    pipeline.assert_equal(&["plant"]);
    assert_eq!(pipeline.target.columns("plant"), pipeline.source.columns("plant"));
    assert_inserts(&pipeline, "name, height", &["moss|1", "sequoiadendron|90000000000"]);
}

test_each_role!(an_unrelated_type_leaves_the_old_values_in_history);
fn an_unrelated_type_leaves_the_old_values_in_history(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate(
        "INSERT INTO plant VALUES (2, 'moss', 1);
         ALTER TABLE plant ALTER name TYPE boolean USING name = 'fern';
         INSERT INTO plant VALUES (3, true, 90)",
    );
    pipeline.assert_equal(&["plant"]);
    assert_eq!(pipeline.target.columns("plant"), pipeline.source.columns("plant"));
    assert_eq!(pipeline.target.count("plant__ct c WHERE c::text LIKE '%,moss,%'"), 1);
}

test_each_role!(a_rewrite_that_keeps_the_type_is_noticed);
fn a_rewrite_that_keeps_the_type_is_noticed(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate("ALTER TABLE plant ALTER height TYPE int USING height * 10");
    pipeline.assert_equal(&["plant"]);
}

test_each_role!(the_key_changes);
fn the_key_changes(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate(
        "ALTER TABLE plant DROP CONSTRAINT plant_pkey, ADD PRIMARY KEY (name);
         INSERT INTO plant VALUES (1, 'moss', 1)",
    );
    pipeline.replicate("UPDATE plant SET height = 2 WHERE name = 'moss'");
    pipeline.assert_equal(&["plant"]);
    let key =
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE conrelid = 'plant'::regclass AND contype = 'p'";
    assert_eq!(pipeline.target.rows(key), ["PRIMARY KEY (name)"]);
}

#[test]
fn the_event_trigger_keeps_history_exact_through_many_migrations() {
    let pipeline = Role::Superuser.pipeline(PLANT).loaded();
    let loads = pipeline.events("load");
    pipeline.replicate(
        "ALTER TABLE plant ADD bed int;             INSERT INTO plant VALUES (2, 'moss', 1, 7);
         ALTER TABLE plant RENAME bed TO plot;      INSERT INTO plant VALUES (3, 'ivy', 90, 8);
         ALTER TABLE plant DROP height;             INSERT INTO plant VALUES (4, 'yew', 9);
         ALTER TABLE plant ADD bed int DEFAULT 0;   INSERT INTO plant VALUES (5, 'box', 10, 11)",
    );
    pipeline.assert_equal(&["plant"]);
    let expected = ["2|1|7|NULL", "3|90|8|NULL", "4|NULL|9|NULL", "5|NULL|10|11"];
    assert_inserts(&pipeline, "id, height, plot, bed", &expected);
    assert_eq!(pipeline.events("load"), loads);
}

#[test]
fn ddl_ignore_keeps_new_columns_out_of_history() {
    let pipeline = Role::Superuser.pipeline(PLANT);
    pipeline.set_text("sink.ct.ddl", "ignore");
    pipeline.set_text("sink.acd.ddl", "ignore");
    pipeline.catch_up();
    let columns = || ["plant__ct", "plant_cnx_acd"].map(|table| pipeline.target.columns(table));
    let before = columns();
    pipeline
        .replicate("TRUNCATE plant; ALTER TABLE plant ADD bed text; INSERT INTO plant VALUES (2, 'moss', 1, 'north')");
    pipeline.assert_equal(&["plant"]);
    assert_eq!(columns(), before);
    assert_inserts(&pipeline, "id, name, height", &["2|moss|1"]);
    assert_eq!(pipeline.target.count("plant__ct"), 1, "a truncate leaves no row");
}
