//! Names that a target cannot take, and names that a rule gives.

use super::{Product, Route, test_routes};

const LONG: &str = "насколько_вы_довольны_обслуживанием";

#[test]
fn postgres_gets_other_names_for_long_and_system_columns() {
    let route = Route { source: Product::MariaDb, target: Product::Postgres, mode: "batch" };
    let pipeline = route.pipeline(&format!(
        "CREATE TABLE box (xmin int PRIMARY KEY, {LONG}_днём int, {LONG}_ночью int); INSERT INTO box VALUES (1, 2, 3)"
    ));
    let listed = pipeline.txtrail("check").succeeds();
    pipeline.catch_up();
    let names = pipeline.target.column_names("box");
    assert!(names[0] == "xmin_" && names.iter().all(|name| listed.contains(name)), "{names:?} in {listed}");

    // The column that was first keeps the name.
    pipeline.replicate(
        "ALTER TABLE box ADD xmin_ int; INSERT INTO box VALUES (4, 5, 6, 7); UPDATE box SET xmin = 0 WHERE xmin = 1",
    );
    assert_eq!(pipeline.target.column_names("box")[..3], names);
    assert_eq!(pipeline.target.rows("SELECT * FROM box ORDER BY 1"), ["0|2|3|NULL", "4|5|6|7"]);
    assert_eq!(pipeline.target.rows("SELECT xmin_, xmin__ FROM box__ct WHERE header__operation = 'INSERT'"), ["4|7"]);
    assert!(pipeline.differences("").is_empty());
}

test_routes!(names_that_differ_only_in_case_stay_apart {
    into_mariadb: Postgres => MariaDb, "batch";
    into_sqlite: Postgres => Sqlite, "transactional";
});

fn names_that_differ_only_in_case_stay_apart(route: Route) {
    let pipeline = route.pipeline(
        r#"CREATE TABLE sheet (id int PRIMARY KEY, "ID" int, "Total " int, "🙂" int); INSERT INTO sheet VALUES (1, 2, 3, 4);
           CREATE TABLE "tab 🙂" (id int PRIMARY KEY); INSERT INTO "tab 🙂" VALUES (1)"#,
    );
    assert!(pipeline.txtrail("check").succeeds().contains(r#""ID" is "ID_""#));
    pipeline.catch_up();
    pipeline.replicate(
        r#"UPDATE sheet SET "ID" = 5; CREATE TABLE "Sheet" (id int PRIMARY KEY); INSERT INTO "Sheet" VALUES (9)"#,
    );
    pipeline.replicate(r#"INSERT INTO "Sheet" VALUES (10)"#);
    assert_eq!(pipeline.target.rows("SELECT * FROM sheet"), ["1|5|3|4"]);
    assert!(pipeline.differences("").is_empty());
}

test_routes!(a_rule_renames_a_column_that_exists {
    into_postgres: Postgres => Postgres, "batch";
    #[ignore = "scripts/test --all"]
    into_mysql: Postgres => Oracle, "batch";
});

fn a_rule_renames_a_column_that_exists(route: Route) {
    let pipeline = route.pipeline("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)").loaded();
    pipeline.replicate("UPDATE t SET v = 2");
    pipeline.set(r#"sink.column = [{ name = "t.v", rename = "id" }]"#);
    pipeline.txtrail("check").fails(&["1 problem"]);
    pipeline.source.run("UPDATE t SET v = 3");
    pipeline.try_catch_up().fails(&["which another column is called", "choose another name"]);

    pipeline.set(r#"sink.column = [{ name = "t.v", rename = "amount" }, { name = "*.id", rename = "code" }]"#);
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows("SELECT code, amount FROM t"), ["1|3"]);
    assert!(pipeline.txtrail("history show t id=1").succeeds().contains(" v"));
    let id = pipeline.target.value("SELECT max(header__transaction_id) FROM t__ct");
    assert!(pipeline.txtrail(&format!("history undo {id}")).succeeds().contains(r#"SET "v" = 2 WHERE "id" = 1"#));

    pipeline.replicate("ALTER TABLE t RENAME v TO w; UPDATE t SET w = 4");
    assert_eq!(
        pipeline.target.rows("SELECT amount FROM t__ct WHERE header__operation = 'UPDATE' ORDER BY 1"),
        ["2", "3", "4"]
    );
    pipeline.target.run("UPDATE t SET amount = 0");
    pipeline.txtrail("verify --repair").succeeds();
    assert_eq!(pipeline.target.value("SELECT amount FROM t"), "4");
}
