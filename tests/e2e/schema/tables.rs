use super::{PLANT, Role, test_each_role};

test_each_role!(a_renamed_table_takes_its_history_along);
fn a_renamed_table_takes_its_history_along(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate("INSERT INTO plant VALUES (2); ALTER TABLE plant RENAME TO herb; INSERT INTO herb VALUES (3)");
    pipeline.assert_equal(&["herb"]);
    for history in ["herb__ct", "herb_cnx_acd"] {
        assert_eq!(pipeline.target.rows(&format!("SELECT id FROM {history} ORDER BY 1")), ["2", "3"]);
    }
    assert!(!pipeline.target.has_table("plant") && !pipeline.target.has_table("plant__ct"));
}

test_each_role!(new_tables_join_a_running_pipeline_with_their_rows);
fn new_tables_join_a_running_pipeline_with_their_rows(role: Role) {
    let pipeline = role.pipeline(PLANT);
    pipeline.set(r#"source.exclude = ["compost"]"#);
    let process = pipeline.spawn("run");
    pipeline.await_equal(&["plant"]);
    pipeline.source.run(
        "CREATE TABLE compost AS TABLE plant;
         CREATE TABLE cutting AS TABLE plant;
         CREATE SCHEMA shed;
         BEGIN; CREATE TABLE shed.tool (id int PRIMARY KEY); INSERT INTO shed.tool VALUES (1), (2); COMMIT",
    );
    pipeline.await_equal(&["cutting", "shed.tool"]);
    pipeline.source.run("UPDATE cutting SET height = 5; DELETE FROM shed.tool WHERE id = 1");
    pipeline.await_equal(&["cutting", "shed.tool"]);
    process.stop();
    assert_eq!(pipeline.target.rows("SELECT id FROM shed.tool__ct WHERE header__change_oper = 'D'"), ["1"]);
    assert!(!pipeline.target.has_table("compost"));
}

test_each_role!(tables_enter_and_leave_the_configuration);
fn tables_enter_and_leave_the_configuration(role: Role) {
    let pipeline = role.pipeline(&format!("{PLANT}; CREATE TABLE cutting AS TABLE plant"));
    pipeline.set_text("sink.on_drop", "drop");
    pipeline.set(r#"source.tables = ["plant"]"#);
    pipeline.catch_up();

    pipeline.set(r#"source.tables = ["cutting"]"#);
    pipeline.catch_up();
    pipeline.replicate("UPDATE plant SET height = 0; UPDATE cutting SET height = 0");
    pipeline.assert_equal(&["cutting"]);
    assert_eq!(pipeline.target.rows("TABLE plant"), ["1|fern|30"]);
    assert_eq!(pipeline.source.count("pg_publication_tables WHERE tablename = 'plant'"), 0);

    pipeline.set(r#"source.tables = ["*"]"#);
    pipeline.catch_up();
    pipeline.assert_equal(&["plant"]);
}

test_each_role!(on_drop_decides_the_replicas_fate_and_history_stays);
fn on_drop_decides_the_replicas_fate_and_history_stays(role: Role) {
    let pipeline = role.pipeline(PLANT);
    let dropping = pipeline.add_sink("dropping");
    pipeline.set_text("dropping.on_drop", "drop");
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO plant VALUES (2); DROP TABLE plant");
    assert_eq!(pipeline.target.count("plant"), 2);
    assert!(!dropping.has_table("plant"));
    assert_eq!([&pipeline.target, &dropping].map(|target| target.count("plant__ct")), [1, 1]);
}

test_each_role!(a_dropped_tables_name_is_used_again);
fn a_dropped_tables_name_is_used_again(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate(
        "INSERT INTO plant VALUES (2, 'moss', 1);
         DROP TABLE plant;
         CREATE TABLE plant (code text PRIMARY KEY, megawatts int);
         INSERT INTO plant VALUES ('north', 400)",
    );
    pipeline.replicate("INSERT INTO plant VALUES ('south', 500)");
    pipeline.assert_equal(&["plant"]);
    assert_eq!(pipeline.target.rows("SELECT megawatts FROM plant__ct WHERE code = 'south'"), ["500"]);
}

test_each_role!(a_table_is_swapped_for_its_rebuilt_copy);
fn a_table_is_swapped_for_its_rebuilt_copy(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    pipeline.replicate(
        "BEGIN;
         CREATE TABLE rebuilt (LIKE plant INCLUDING ALL);
         INSERT INTO rebuilt SELECT id + 10, upper(name), height FROM plant;
         ALTER TABLE plant RENAME TO retired;
         ALTER TABLE rebuilt RENAME TO plant;
         COMMIT;
         UPDATE plant SET height = 31",
    );
    pipeline.assert_equal(&["plant", "retired"]);
}
