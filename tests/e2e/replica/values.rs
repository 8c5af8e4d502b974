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

/// Many rows go by COPY, whose format changes at the first odd value.
#[test]
fn plain_values_arrive_exactly_in_bulk_before_and_after_an_odd_one() {
    let pipeline = Pipeline::going(
        Way::Direct,
        "CREATE TABLE t (id int PRIMARY KEY, s smallint, b bigint, yes boolean, r real, f float8, n numeric, m numeric(14,3),
             c char(4), v varchar(9), j json, k jsonb, y bytea, u uuid, d date, local timestamp, at timestamptz(3));
         CREATE FUNCTION fill(int, int) RETURNS void LANGUAGE sql AS $$
             INSERT INTO t SELECT id, (x * 32767)::smallint, (x * 9e18)::bigint, x > 0, x * 10 ^ (id % 60 - 30), x * 10 ^ (id % 600 - 300),
                 round(x::numeric * 10::numeric ^ (id % 31 - 10), id % 13), x * 10 ^ (id % 11), left('é\\\t', id % 4),
                 nullif(left(E'a\n 🙂', id % 5), 'a'), '{\"b\":  1.50}', jsonb_build_array(x), int4send(id), md5(x::text)::uuid,
                 '5000-01-01'::date + (x * 1825000)::int, '2000-01-01'::timestamp + x * 10 ^ (id % 11) * interval '1 s',
                 '1970-01-01Z'::timestamptz + x * interval '1900 years'
             FROM (SELECT id, sin(id) AS x FROM generate_series($1, $2) id) drawn $$;
         SELECT fill(0, 999)",
    );
    pipeline.catch_up();
    for (column, odd) in [("n", "NaN"), ("d", "0044-03-15 BC"), ("local", "infinity"), ("at", "10000-01-01Z")] {
        let first = pipeline.source.count("t");
        pipeline.replicate(&format!(
            "BEGIN; SELECT fill({first}, {first} + 49); INSERT INTO t (id, {column}) VALUES ({first} + 50, '{odd}');
             SELECT fill({first} + 51, {first} + 99); COMMIT"
        ));
    }
    pipeline.assert_equal(&["t"]);
    let columns = pipeline.source.column_names("t").join(", ");
    let inserted = pipeline.source.rows("SELECT * FROM t WHERE id > 999 ORDER BY id");
    assert_eq!(pipeline.target.rows(&format!("SELECT {columns} FROM t__ct ORDER BY header__change_seq")), inserted);
}
