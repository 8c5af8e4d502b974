//! Each engine's types and values, as pyiceberg reads them.

use crate::harness::{Database, Lake, MySql, Pipeline, Postgres, Sqlite, Way, test_each_flavor};

fn into_lake(source: Database) -> Pipeline {
    let pipeline = Pipeline::between(source, Lake::folder(), Way::Direct);
    pipeline.set(r#"sink.write = ["replica", "ct"]"#);
    pipeline
}

/// A table `t` with a column for each case: the source's type, a literal, the lake's type, and DuckDB's text for the
/// value. One row is loaded, and one streamed. A third is found by all its values and deleted, since there is no key.
#[track_caller]
fn assert_arrives(database: impl Fn(&str) -> Database, cases: &[[&str; 4]]) {
    let columns: Vec<_> = cases.iter().enumerate().map(|(place, case)| format!("c{place} {}", case[0])).collect();
    let part = |place: usize| cases.iter().map(|case| case[place]).collect::<Vec<_>>();
    let insert = |id| format!("INSERT INTO t VALUES ({id}, {});", part(1).join(", "));
    let table = format!("CREATE TABLE t (id int, {}); {} {}", columns.join(", "), insert(1), insert(3));
    let pipeline = into_lake(database(&table)).loaded();
    pipeline.replicate(&format!("{} DELETE FROM t WHERE id = 3; INSERT INTO t (id) VALUES (4)", insert(2)));

    let lake = &pipeline.target;
    assert_eq!(lake.rows(r#"SELECT type FROM "t$columns" WHERE name <> 'id'"#), part(2));
    let (values, nulls) = (part(3).join("|"), vec!["NULL"; cases.len()].join("|"));
    assert_eq!(lake.rows("FROM t ORDER BY id"), [format!("1|{values}"), format!("2|{values}"), format!("4|{nulls}")]);
    assert_eq!(lake.rows(r"SELECT COLUMNS('^c\d+$') FROM t__ct WHERE id < 4"), [&*values, &values]);
    pipeline.txtrail("verify").succeeds();
}

#[test]
fn postgres_values_arrive_with_real_types() {
    let (uuid, nines) = ("f0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "-9999999999999999999999999999.9999999999");
    assert_arrives(
        |sql| Postgres::shared().database(&format!("CREATE TYPE mood AS ENUM ('so so'); {sql}")),
        &[
            ["boolean", "true", "boolean", "t"],
            ["smallint", "-32768", "int", "-32768"],
            ["bigint", "-9223372036854775808", "long", "-9223372036854775808"],
            ["real", "0.1", "float", "0.1"],
            ["float8", "'NaN'", "double", "nan"],
            ["float8", "'-0'", "double", "-0.0"],
            ["numeric(5,2)", "-0.5", "decimal(5, 2)", "-0.50"],
            ["numeric(18,0)", "1e17", "decimal(18, 0)", "100000000000000000"],
            ["numeric(38,10)", nines, "decimal(38, 10)", nines],
            ["numeric", "1.500", "string", "1.500"],
            ["numeric(39,0)", "'NaN'", "string", "NaN"],
            ["char(3)", "'é'", "string", "é  "],
            ["bytea", r"'\x00ff'", "binary", r"\x00\xFF"],
            ["date", "'0001-01-01'", "date", "0001-01-01"],
            ["time", "'23:59:59.999999'", "time", "23:59:59.999999"],
            ["timestamp", "'1969-12-31 23:59:59.5'", "timestamp", "1969-12-31 23:59:59.5"],
            ["timestamptz", "'9999-12-31 23:00+05:45'", "timestamptz", "9999-12-31 17:15:00+00"],
            ["interval", "'1 mon -2 days'", "string", "1 mon -2 days"],
            ["uuid", &format!("'{uuid}'"), "uuid", uuid],
            ["jsonb", "'[9007199254740993, 1.10]'", "string", "[9007199254740993, 1.10]"],
            ["mood", "'so so'", "string", "so so"],
            ["int[]", "'{1,NULL}'", "list<int>", "[1, NULL]"],
            ["text[]", r#"ARRAY['x"y', 'z z', NULL]"#, "list<string>", r#"['x"y', z z, NULL]"#],
            ["mood[]", "'{}'", "list<string>", "[]"],
            ["float8[]", "'{1e23,1e-5,3}'", "list<double>", "[1e+23, 1e-05, 3.0]"],
            ["numeric(4,1)[]", "'{2}'", "list<decimal(4, 1)>", "[2.0]"],
            ["uuid[]", &format!("'{{{uuid}}}'"), "list<uuid>", &format!("[{uuid}]")],
            ["date[]", "'{2030-01-02}'", "list<date>", "[2030-01-02]"],
            ["box[]", "'{(1,1),(0,0);(2,2),(0,0)}'", "string", "{(1,1),(0,0);(2,2),(0,0)}"],
        ],
    );
}

test_each_flavor!(mysql_values_arrive_with_real_types);
fn mysql_values_arrive_with_real_types(server: &MySql) {
    assert_arrives(
        |sql| server.database(sql),
        &[
            ["tinyint(1)", "7", "int", "7"],
            ["int unsigned", "4294967295", "long", "4294967295"],
            ["bigint unsigned", "18446744073709551615", "decimal(20, 0)", "18446744073709551615"],
            ["decimal(6,3) zerofill", "1.5", "decimal(6, 3)", "1.500"],
            ["decimal(65,2)", "-1", "string", "-1.00"],
            ["float", "0.1", "float", "0.1"],
            ["bit(9)", "257", "binary", r"\x01\x01"],
            ["year", "2155", "int", "2155"],
            ["date", "'1000-01-01'", "date", "1000-01-01"],
            ["time(2)", "'-838:59:58.5'", "string", "-838:59:58.5"],
            ["datetime(6)", "'9999-12-31 23:59:59.999999'", "timestamp", "9999-12-31 23:59:59.999999"],
            ["timestamp(3) NULL", "from_unixtime(1.25)", "timestamptz", "1970-01-01 00:00:01.25+00"],
            ["varchar(5) CHARSET latin1", "'€ñ'", "string", "€ñ"],
            ["binary(2)", "x'ab'", "binary", r"\xAB\x00"],
            ["set('r','w')", "'w,r'", "string", "r,w"],
        ],
    );
}

#[test]
fn sqlite_values_go_by_their_affinity() {
    assert_arrives(
        Sqlite::database,
        &[
            ["integer", "9223372036854775807", "long", "9223372036854775807"],
            ["real", "0.1 + 0.2", "double", "0.30000000000000004"],
            ["real", "2", "double", "2.0"],
            ["varchar(2)", "'longer'", "string", "longer"],
            ["blob", "'text'", "binary", "text"],
            ["decimal(9,2)", "0.99", "string", "0.99"],
            ["datetime", "'yesterday'", "string", "yesterday"],
            ["", "x'00ff'", "string", r"\x00ff"],
        ],
    );
}

#[test]
fn a_value_that_does_not_fit_stops_until_a_rule_lets_it_in() {
    let source = Postgres::shared().database(
        r#"CREATE TABLE t (k time PRIMARY KEY, "a.b c" date, n numeric(5,2), grid int[], free numeric);
           INSERT INTO t VALUES ('12:00', '2030-01-01', 1, '{1}', 1.50)"#,
    );
    let pipeline = into_lake(source);
    let mut rules = vec![r#"{ name = "t.free", type = "decimal(38, 3)" }"#];
    let set = |rules: &[&str]| pipeline.set(&format!("sink.column = [{}]", rules.join(", ")));
    set(&rules);
    pipeline.catch_up();
    pipeline.source.run("INSERT INTO t VALUES ('24:00', '0044-03-15 BC', 'NaN', '{{1},{2}}', 2)");
    for (words, rule) in [
        (["column k", "24:00:00", "unfit never changes a key"], r#"{ name = "t.k", type = "string" }"#),
        (["column a.b c", "BC", "[[sink.column]]"], r#"{ name = "t.*", source_type = "date", unfit = "null" }"#),
        (["column n", "NaN", r#"type = "string"  # or unfit = "null""#], r#"{ name = "t.n", unfit = "null" }"#),
        (["column grid", "one dimension", r#"name = "public.t.grid""#], r#"{ name = "t.grid", type = "text" }"#),
    ] {
        pipeline.try_catch_up().fails(&words);
        rules.push(rule);
        set(&rules);
    }
    pipeline.catch_up();
    let rows = ["12:00:00|2030-01-01|1.00|{1}|1.500", "24:00:00|NULL|NULL|{{1},{2}}|2.000"];
    assert_eq!(pipeline.target.rows("FROM t ORDER BY k"), rows);
    assert_eq!(pipeline.target.rows(r#"SELECT k, "a.b c", n, grid, free FROM t__ct"#), rows[1..]);
    pipeline.txtrail("verify").succeeds();
}

#[test]
fn two_keys_that_the_lake_would_store_as_one_are_a_stop() {
    let pipeline =
        into_lake(Sqlite::database("CREATE TABLE t (k PRIMARY KEY, v text); INSERT INTO t VALUES (12, 'a')"));
    pipeline.catch_up();
    pipeline.source.run("DELETE FROM t; INSERT INTO t VALUES (12, 'b'), (13, 'c'); UPDATE t SET k = 14 WHERE k = 13");
    pipeline.catch_up();
    pipeline.source.run("INSERT INTO t VALUES ('12', 'text')");
    pipeline.try_catch_up().fails(&["is that of another row"]);
    assert_eq!(pipeline.target.rows("FROM t ORDER BY k"), ["12|b", "14|c"]);
}
