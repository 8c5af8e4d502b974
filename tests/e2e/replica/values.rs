use crate::harness::{Database, Pipeline, Way, test_each_way};

fn with_edge_values(way: Way) -> Pipeline {
    let pipeline = Pipeline::going(way, include_str!("edge_values.sql"));
    pipeline.set(r#"source.tables = ["public.*"]"#);
    pipeline
}

fn assert_exact_when_loaded_and_streamed(pipeline: &Pipeline) {
    let tables = &["edge", "edge_keyless"];
    pipeline.catch_up();
    pipeline.assert_equal(tables);
    assert_eq!(pipeline.target.columns("edge"), pipeline.source.columns("edge"));

    for table in tables {
        pipeline
            .source
            .run(&format!("UPDATE {table} SET id = id + 100; INSERT INTO {table} SELECT * FROM fixture.sample"));
    }
    pipeline.catch_up();
    pipeline.assert_equal(tables);

    let columns = pipeline.source.column_names("edge").join(", ");
    pipeline.replicate("UPDATE edge SET small = 1; DELETE FROM edge_keyless WHERE id > 100");
    pipeline.assert_equal(tables);
    let samples = pipeline.source.rows("TABLE fixture.sample ORDER BY id");
    for history in ["edge__ct WHERE header__change_oper = 'I'", "edge_cnx_acd WHERE cnx_acd_changetype = 'A'"] {
        let inserted = format!("SELECT {columns} FROM {history} ORDER BY id");
        assert_eq!(pipeline.target.rows(&inserted), samples);
    }
    assert_eq!(pipeline.events("repair"), 0);
    assert_eq!(pipeline.differences(""), [""; 0]);
}

test_each_way!(edge_values_arrive_exactly);
fn edge_values_arrive_exactly(way: Way) {
    assert_exact_when_loaded_and_streamed(&with_edge_values(way));
}

fn set_defaults(database: &Database, settings: &[&str]) {
    for setting in settings {
        database.run(&format!("ALTER DATABASE {} SET {setting}", database.name()));
    }
}

#[test]
fn the_databases_own_formats_change_no_value() {
    let pipeline = with_edge_values(Way::Batch);
    set_defaults(
        &pipeline.source,
        &[
            "datestyle = 'SQL, DMY'",
            "timezone = 'Asia/Kathmandu'",
            "intervalstyle = sql_standard",
            "extra_float_digits = -3",
            "bytea_output = escape",
        ],
    );
    set_defaults(&pipeline.target, &["datestyle = 'German'", "timezone = 'America/St_Johns'"]);
    assert_exact_when_loaded_and_streamed(&pipeline);
}

#[test]
fn a_domain_becomes_its_base_type_and_an_unknown_type_text() {
    let pipeline = Pipeline::postgres(
        "CREATE DOMAIN percent AS numeric(5, 2) CHECK (VALUE <= 100);
         CREATE TYPE dimensions AS (width int, unit text);
         CREATE TABLE rug (id int PRIMARY KEY, wool percent, size dimensions);
         INSERT INTO rug VALUES (1, 80, (2, 'm'))",
    );
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO rug VALUES (2, 12.5, (90, 'c m'))");
    let columns = ["id|integer", "wool|numeric(5,2)", "size|text"];
    assert_eq!(pipeline.target.columns("rug"), columns);
    pipeline.assert_equal(&["rug"]);
}

#[test]
fn generated_and_identity_columns_match_the_source() {
    let pipeline = Pipeline::postgres(
        "CREATE TABLE tile (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, side int,
                            area int GENERATED ALWAYS AS (side * side) STORED);
         INSERT INTO tile (side) VALUES (2)",
    );
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO tile (side) VALUES (3); UPDATE tile SET side = side + 1");
    pipeline.assert_equal(&["tile"]);
}
