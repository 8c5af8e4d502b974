//! A table with no key is not read once for each of its changes.

use super::{Product, Route, test_routes};
use crate::harness::{Database, Pipeline};

const ROWS: u64 = 2000;
/// Every hundredth row is there twice. Texts differ in case and spaces only, and each column has NULLs.
const READINGS: &str = "
    CREATE TABLE plain (n int, tag varchar(20), price numeric(8, 3), weight float8, at timestamp(3), day date, flag bool,
                        note text, raw bytea, lap time(2), id uuid);
    INSERT INTO plain
        SELECT nullif(i, 50), (ARRAY['a', 'A', 'a ', 'é''\\', NULL])[i / 10 % 5 + 1] || i / 50, nullif(i, 70) / -8.0,
               nullif(i, 80) / 7.0, timestamp '2026-01-01' + nullif(i, 90) / 20 * interval '0.25 s', date '2026-01-01' + i / 9,
               i % 3 = 0, repeat(' x ', i % 4), int4send(nullif(i, 110)), time '00:00' + i * interval '0.05 s', md5(i::text)::uuid
        FROM generate_series(1, 2000) i, generate_series(0, (i % 100 = 0)::int);
    CREATE TABLE indexed AS TABLE plain; CREATE TABLE tagged AS TABLE plain";

/// Returns how many rows the server has read of a table, where it keeps count.
fn rows_read(route: Route, target: &Database, table: &str) -> Option<u64> {
    let query = match route.target {
        Product::Postgres => {
            // A session reports its counts when it ends, at the latest.
            let sessions = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'txtrail%'";
            target.await_value(sessions, "0");
            format!(
                "SELECT seq_tup_read + coalesce(idx_tup_fetch, 0) FROM pg_stat_user_tables WHERE relname = '{table}'"
            )
        }
        Product::MariaDb => format!(
            "SET GLOBAL userstat = ON; SELECT coalesce(sum(ROWS_READ), 0) FROM information_schema.TABLE_STATISTICS
             WHERE TABLE_SCHEMA = database() AND TABLE_NAME = '{table}'"
        ),
        Product::Oracle | Product::Sqlite => return None,
    };
    Some(target.value(&query).parse().unwrap())
}

/// Replicates the changes, and asserts that they read the table no more than this many times.
#[track_caller]
fn assert_scans(route: Route, pipeline: &Pipeline, table: &str, changes: &str, most: u64) {
    let before = rows_read(route, &pipeline.target, table);
    pipeline.replicate(changes);
    if let Some((before, after)) = before.zip(rows_read(route, &pipeline.target, table)) {
        assert!(after - before <= most * ROWS, "{} rows of {table} were read", after - before);
    }
}

test_routes!(many_changes_share_a_scan_or_use_an_index {
    postgres: Postgres => Postgres, "transactional";
    mariadb: Postgres => MariaDb, "batch";
    #[ignore = "scripts/test --all"]
    oracle: Postgres => Oracle, "transactional";
    sqlite: Postgres => Sqlite, "transactional";
});
fn many_changes_share_a_scan_or_use_an_index(route: Route) {
    let pipeline = route.pipeline(READINGS);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.set(r#"sink.on_conflict = "error""#);
    pipeline.catch_up();
    pipeline.target.run("CREATE INDEX by_number ON indexed (n); CREATE INDEX by_tag ON tagged (tag)");

    let changes = "BEGIN; UPDATE plain SET flag = NOT flag WHERE coalesce(n, 50) % 10 = 0 AND n IS DISTINCT FROM 300;
        DELETE FROM plain WHERE ctid = (SELECT min(ctid) FROM plain WHERE n = 300) OR n % 10 = 1;
        UPDATE plain SET note = 'again' WHERE n % 20 = 0; COMMIT";
    assert_scans(route, &pipeline, "plain", changes, 4);
    let singly = |table: &str| -> String {
        let update = |n| format!("UPDATE {table} SET note = 'one' WHERE coalesce(n, 50) = {n};");
        (10..=ROWS).step_by(40).map(update).collect()
    };
    assert_scans(route, &pipeline, "indexed", &singly("indexed"), 1);
    assert_scans(route, &pipeline, "tagged", &singly("tagged"), 8);
    assert_scans(route, &pipeline, "indexed", "DELETE FROM indexed WHERE n % 10 = 3", 1);
    assert_eq!(pipeline.differences(""), [""; 0]);
}
