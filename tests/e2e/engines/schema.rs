use super::{Product, Route, test_routes};
use crate::harness::Pipeline;

test_routes!(replica_and_history_follow_migrations {
    postgres_to_mariadb: Postgres => MariaDb, "transactional";
    postgres_to_sqlite: Postgres => Sqlite, "batch";
    #[ignore = "scripts/test --all"]
    mariadb_to_oracle: MariaDb => Oracle, "batch";
    #[ignore = "scripts/test --all"]
    oracle_to_postgres: Oracle => Postgres, "batch";
});
fn replica_and_history_follow_migrations(route: Route) {
    let pipeline = route.pipeline(
        "CREATE TABLE plant (id int PRIMARY KEY, name varchar(5), height int, bed int);
         CREATE TABLE weed (id int PRIMARY KEY);
         INSERT INTO plant VALUES (1, 'fern', 30, 7)",
    );
    pipeline.set_text("sink.on_drop", "drop");
    pipeline.catch_up();
    change_columns(&pipeline, route);
    change_tables(&pipeline, route);
}

fn retype(route: Route, table: &str, column: &str, data_type: &str) -> String {
    match route.source {
        Product::Postgres => format!("ALTER TABLE {table} ALTER {column} TYPE {data_type}"),
        _ => format!("ALTER TABLE {table} MODIFY {column} {data_type}"),
    }
}

/// All in one backlog, so the source's catalog is ahead of every row.
fn change_columns(pipeline: &Pipeline, route: Route) {
    let longer_name = retype(route, "plant", "name", "varchar(30)");
    pipeline.replicate(&format!(
        "INSERT INTO plant VALUES (2, 'moss', 1, 8);
         ALTER TABLE plant ADD COLUMN colour varchar(9) DEFAULT 'green';
         INSERT INTO plant VALUES (3, 'rose', 90, 9, 'red');
         ALTER TABLE plant RENAME COLUMN height TO size;
         ALTER TABLE plant DROP COLUMN bed;
         {longer_name};
         INSERT INTO plant VALUES (4, 'forget-me-not', 20, 'blue')"
    ));
    pipeline.assert_equal(&["plant"]);
    let history = "SELECT id, name, size, bed, colour FROM plant__ct ORDER BY header__change_seq";
    assert_eq!(pipeline.target.rows(history), ["2|moss|1|8|NULL", "3|rose|90|9|red", "4|forget-me-not|20|NULL|blue"]);
    assert!(pipeline.events("schema") > 0);
}

fn change_tables(pipeline: &Pipeline, route: Route) {
    let old_key = if route.source == Product::Postgres { "CONSTRAINT plant_pkey" } else { "PRIMARY KEY" };
    let (wider, unrelated) = (retype(route, "flora", "id", "bigint"), retype(route, "flora", "size", "varchar(9)"));
    pipeline.replicate(&format!(
        "ALTER TABLE plant RENAME TO flora;
         {wider}; {unrelated};
         ALTER TABLE flora DROP {old_key}, ADD PRIMARY KEY (id, name);
         INSERT INTO flora VALUES (5000000000, 'oak', 'tall', NULL), (1, 'ivy', 'long', NULL);
         DROP TABLE weed;
         CREATE TABLE tool (id int PRIMARY KEY, name text);
         INSERT INTO tool VALUES (1, 'spade')"
    ));
    pipeline.replicate("UPDATE tool SET name = 'rake'; DELETE FROM flora WHERE name = 'fern'");
    pipeline.assert_equal(&["flora", "tool"]);
    let target = &pipeline.target;
    let history = "SELECT id, size_1, size FROM flora__ct WHERE name IN ('moss', 'oak') ORDER BY id";
    assert_eq!(target.rows(history), ["2|1|NULL", "5000000000|NULL|tall"]);
    assert_eq!(["plant", "plant__ct", "weed", "weed__ct"].map(|it| target.has_table(it)), [false, false, false, true]);
}
