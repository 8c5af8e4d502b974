//! `verify` finds what was planted and nothing else, whatever is in flight, and `--repair` mends it.

use super::{Route, test_routes};
use crate::harness::{Background, Dialect, Pipeline, Random, Way, wait_until};

/// The workload touches only the rows with an `id` below this, and never the column `cold`.
const HOT: u64 = 20;
const PLANTED: [&str; 7] = [
    "keyed different 3",
    "keyed missing 101",
    "keyed different 102",
    "keyed extra 900",
    "keyless missing 101,0,c",
    "keyless extra 101,0,C",
    "keyless extra 102,0,c",
];

fn loaded(route: Route, way: Way, triggers: bool) -> Pipeline {
    let rows: Vec<_> = (0..HOT).chain(100..140).map(|id| format!("({id}, 0, 'c')")).collect();
    let source = route.source.database(&format!(
        "CREATE TABLE keyed (id int PRIMARY KEY, n int, cold varchar(9)); INSERT INTO keyed VALUES {0};
         CREATE TABLE keyless (id int, n int, cold varchar(9)); INSERT INTO keyless VALUES {0}, (1, 0, 'c')",
        rows.join(", ")
    ));
    if source.dialect() == Dialect::Sqlite {
        source.run("PRAGMA journal_mode = WAL");
    }
    let pipeline = route.between(source, route.target.database(""), way);
    pipeline.set(r#"sink.write = ["replica"]"#);
    // A repair that is ahead of the sink, or behind it, would be a stop.
    pipeline.set_text("sink.on_conflict", "error");
    if triggers {
        pipeline.set_text("source.capture", "triggers");
    }
    pipeline.loaded()
}

/// Row 3 of `keyed` is always updated, and never deleted.
fn transactions(random: &mut Random, count: usize) -> String {
    let transaction = |_| {
        let (id, table) = (4 + random.below(HOT - 4), random.pick(&["keyed", "keyless"]));
        let more = match random.below(4) {
            0 => format!("DELETE FROM {table} WHERE id = {id}; INSERT INTO {table} VALUES ({id}, 7, 'new');"),
            1 => format!("DELETE FROM {table} WHERE id = -{id}; UPDATE {table} SET id = -id WHERE id = {id};"),
            2 => format!("INSERT INTO keyless VALUES ({id}, 0, 'c');"),
            _ => "UPDATE keyless SET n = 1 - n WHERE id = 1;".into(),
        };
        format!("BEGIN; UPDATE keyed SET n = n + 1 WHERE id = 3; {more} COMMIT;")
    };
    (0..count).map(transaction).collect()
}

fn plant(pipeline: &Pipeline, in_hot_row: bool) {
    let statements = format!(
        "UPDATE keyed SET cold = 'c ' WHERE id = 102 OR id = 3 AND {in_hot_row}; DELETE FROM keyed WHERE id = 101;
         INSERT INTO keyed VALUES (900, NULL, NULL);
         UPDATE keyless SET cold = 'C' WHERE id = 101; INSERT INTO keyless VALUES (102, 0, 'c')"
    );
    // On MySQL, one may lose a deadlock with the sink.
    statements.split(';').for_each(|sql| wait_until(sql, || pipeline.target.try_rows(sql).is_ok()));
}

#[track_caller]
fn assert_finds(pipeline: &Pipeline, planted: &[&str]) {
    let (mut found, mut planted) = (pipeline.differences(""), planted.to_vec());
    found.sort();
    planted.sort();
    assert_eq!(found, planted);
}

fn assert_exact_while_stopped(pipeline: &Pipeline, publish: impl Fn()) {
    let mut random = Random::seeded();
    pipeline.source.run(&transactions(&mut random, 20));
    publish();
    pipeline.source.run(&transactions(&mut random, 20));
    assert!(pipeline.txtrail("verify").succeeds().contains("had yet to apply"));

    plant(pipeline, true);
    pipeline.txtrail("verify").fails(&["differences in 2 of 2 tables", "--repair"]);
    if pipeline.source.dialect() == Dialect::Postgres && !pipeline.configuration().contains("triggers") {
        // The log has no old row, and its new one will overwrite all of row 3.
        assert_finds(pipeline, &PLANTED[1..]);
        pipeline.target.run("DELETE FROM keyed WHERE id = 3");
        assert_finds(pipeline, &[&["keyed missing 3"], &PLANTED[1..]].concat());
    } else {
        assert_finds(pipeline, &PLANTED);
    }
    assert!(pipeline.txtrail("verify --repair").succeeds().contains("repaired"));
    assert_eq!(pipeline.events("repair"), 7);
    pipeline.catch_up();
    pipeline.assert_equal(&["keyed", "keyless"]);
}

fn assert_exact_under_load(pipeline: &Pipeline) {
    let (source, mut random) = (pipeline.source.clone(), Random::seeded());
    let running = pipeline.spawn_stages();
    let load = Background::repeat(move || source.run(&transactions(&mut random, 150)));
    pipeline.target.await_value("SELECT count(*) FROM keyed WHERE id = 3 AND n > 50", "1");
    assert_finds(pipeline, &[]);
    plant(pipeline, false);
    assert_finds(pipeline, &PLANTED[1..]);
    pipeline.txtrail("verify --repair").succeeds();
    drop(load);
    pipeline.await_equal(&["keyed", "keyless"]);
    running.into_iter().for_each(|process| process.stop());
    assert_eq!(pipeline.events("repair"), 7 + 6);
}

test_routes!(from_the_log {
    postgres_to_postgres: Postgres => Postgres, "batch";
    mariadb_to_sqlite: MariaDb => Sqlite, "batch";
    #[ignore = "scripts/test --all"]
    oracle_to_mariadb: Oracle => MariaDb, "batch";
});
fn from_the_log(route: Route) {
    let pipeline = loaded(route, Way::Direct, false);
    assert_exact_while_stopped(&pipeline, || ());
    assert_exact_under_load(&pipeline);
}

test_routes!(from_triggers {
    #[ignore = "scripts/test --all"]
    postgres_to_oracle: Postgres => Oracle, "batch";
    mariadb_to_postgres: MariaDb => Postgres, "batch";
    sqlite_to_sqlite: Sqlite => Sqlite, "batch";
});
fn from_triggers(route: Route) {
    let pipeline = loaded(route, Way::Direct, true);
    assert_exact_while_stopped(&pipeline, || ());
    assert_exact_under_load(&pipeline);
}

test_routes!(when_only_kafka_has_some_changes {
    postgres_to_sqlite: Postgres => Sqlite, "batch";
    sqlite_to_postgres: Sqlite => Postgres, "transactional";
});
fn when_only_kafka_has_some_changes(route: Route) {
    let pipeline = loaded(route, Way::Batch, false);
    assert_exact_while_stopped(&pipeline, || drop(pipeline.txtrail("produce --until-caught-up").succeeds()));
    assert_exact_under_load(&pipeline);
}

test_routes!(a_large_table_is_compared_in_ranges {
    postgres_to_mariadb: Postgres => MariaDb, "batch";
    mariadb_to_postgres: MariaDb => Postgres, "batch";
});
fn a_large_table_is_compared_in_ranges(route: Route) {
    let rows: Vec<_> = (0..400).map(|id| format!("({id}, 'a', 0)")).collect();
    let table = |name: &str, key: &str| {
        format!(
            "CREATE TABLE {name} (id int, part varchar(5), n int, PRIMARY KEY ({key})); INSERT INTO {name} VALUES {};",
            rows.join(", ")
        )
    };
    let source = route.source.database(&(table("cut", "id, part") + &table("whole", "part, id")));
    let pipeline = route.between(source, route.target.database(""), Way::Direct).loaded();
    // Only the source's estimate says that they are large. MariaDB's counts rows that are never committed.
    let _estimate = pipeline.source.begin(match pipeline.source.dialect() {
        Dialect::Postgres => {
            "ALTER TABLE cut SET (autovacuum_enabled = off); ALTER TABLE whole SET (autovacuum_enabled = off);
             UPDATE pg_class SET reltuples = 1e6 WHERE relname IN ('cut', 'whole'); COMMIT"
        }
        _ => "INSERT INTO cut SELECT seq, 'a', 0 FROM seq_10000_to_250000",
    });
    pipeline.source.run(
        "UPDATE cut SET id = id + 1000 WHERE id = 5; UPDATE cut SET id = -7 WHERE id = 250; DELETE FROM cut WHERE id = 399",
    );
    let outcome = pipeline.txtrail("verify");
    // A table that the workers leave over is announced again.
    let said = ["comparing", "is cut into", "cut is cut into 4 ranges"].map(|words| outcome.log.matches(words).count());
    assert_eq!(said, [2, 1, 1], "{}", outcome.log);
    let report = outcome.succeeds();
    assert!(report.contains("with 799 rows: 2 equal") && report.ends_with("no difference: 3\n"), "{report}");

    // The ranges meet at 100, 200 and 300, and the source has rows below and above all of the replica's.
    pipeline.catch_up();
    pipeline.target.run(
        "DELETE FROM cut WHERE id IN (-7, 99, 1005); UPDATE cut SET n = 1 WHERE id IN (100, 199, 200);
         INSERT INTO cut VALUES (300, 'b', 0), (399, 'a', 0); DELETE FROM whole WHERE id = 7",
    );
    let planted = [
        "cut missing -7,a",
        "cut missing 99,a",
        "cut different 100,a",
        "cut different 199,a",
        "cut different 200,a",
        "cut extra 300,b",
        "cut extra 399,a",
        "cut missing 1005,a",
        "whole missing a,7",
    ];
    let (source, running) = (pipeline.source.clone(), pipeline.spawn_stages());
    let moves = "UPDATE cut SET id = 360 - id, n = n + 1 WHERE id IN (10, 350) AND part = 'm';".repeat(50);
    source.run("INSERT INTO cut VALUES (10, 'm', 0)");
    let load = Background::repeat(move || source.run(&moves));
    pipeline.target.await_value("SELECT count(*) FROM cut WHERE n > 10", "1");
    assert_eq!(pipeline.differences(""), planted);
    drop(load);
    running.into_iter().for_each(|process| process.stop());
    assert!(pipeline.txtrail("verify --repair --limit 3 --table cut").succeeds().contains("and 5 more"));
}

test_routes!(cascades_in_flight_raise_no_alarm {
    mariadb_to_postgres: MariaDb => Postgres, "batch";
});
fn cascades_in_flight_raise_no_alarm(route: Route) {
    let follows = "ON DELETE CASCADE ON UPDATE CASCADE";
    let pipeline = route.pipeline(&format!(
        "CREATE TABLE a (id varchar(5) PRIMARY KEY);
         CREATE TABLE b (a varchar(5), id int, PRIMARY KEY (a, id), FOREIGN KEY (a) REFERENCES a (id) {follows});
         CREATE TABLE c (a varchar(5), b int, n int, FOREIGN KEY (a, b) REFERENCES b (a, id) {follows});
         CREATE TABLE tree (id int PRIMARY KEY, up int, FOREIGN KEY (up) REFERENCES tree (id) ON DELETE CASCADE);
         INSERT INTO a VALUES ('x'), ('y'), ('z'); INSERT INTO b VALUES ('X', 1), ('x', 2), ('y', 1), ('z', 1);
         INSERT INTO c VALUES ('x', 1, 0), ('x', 1, 0), ('y', 1, 0), ('z', 1, 0);
         INSERT INTO tree VALUES (1, NULL), (2, 1), (3, 2), (4, 3), (5, NULL)"
    ));
    pipeline.catch_up();
    pipeline.source.run(
        "INSERT INTO b VALUES ('y', 2); INSERT INTO c VALUES ('y', 2, 0), ('x', 2, 0); DELETE FROM a WHERE id = 'y';
         UPDATE a SET id = 'y' WHERE id = 'x'; UPDATE c SET n = 1 WHERE b = 2; DELETE FROM tree WHERE id = 1",
    );
    assert_finds(&pipeline, &[]);
    pipeline.target.run("UPDATE c SET n = 5 WHERE a = 'z'");
    assert_finds(&pipeline, &["c missing z,1,0", "c extra z,1,5"]);
}

test_routes!(what_a_repair_cascades_to_is_compared_again {
    mariadb_to_mariadb: MariaDb => MariaDb, "batch";
});
fn what_a_repair_cascades_to_is_compared_again(route: Route) {
    let schema = "CREATE TABLE parent (id varchar(5) PRIMARY KEY);
        CREATE TABLE child (id int PRIMARY KEY, up varchar(5), FOREIGN KEY (up) REFERENCES parent (id) ON DELETE CASCADE);";
    let pipeline =
        route.pipeline(&format!("{schema} INSERT INTO parent VALUES ('abc'); INSERT INTO child VALUES (1, 'abc')"));
    pipeline.target.run(schema);
    pipeline.catch_up();
    pipeline.target.run("SET foreign_key_checks = 0; UPDATE parent SET id = 'ABC'");
    pipeline.txtrail("verify --repair").succeeds();
    pipeline.assert_equal(&["parent", "child"]);
}

test_routes!(a_wider_column_hides_nothing {
    postgres_to_mariadb: Postgres => MariaDb, "batch";
});
fn a_wider_column_hides_nothing(route: Route) {
    let pipeline = route.pipeline(
        "CREATE TABLE t (id int PRIMARY KEY, b boolean, d date); INSERT INTO t SELECT generate_series(1, 3), true, '2020-01-10'",
    );
    pipeline.target.run("CREATE TABLE t (id int PRIMARY KEY, b tinyint(1), d datetime(3))");
    pipeline.catch_up();
    pipeline.target.run("UPDATE t SET b = -7 WHERE id = 1; UPDATE t SET d = '2020-01-10 13:45:00' WHERE id = 2");
    assert_finds(&pipeline, &["t different 1", "t different 2"]);
    pipeline.txtrail("verify --repair").succeeds();
}

test_routes!(a_table_without_snapshots_is_read_past_its_waiting_writers {
    mariadb_to_sqlite: MariaDb => Sqlite, "batch";
});
fn a_table_without_snapshots_is_read_past_its_waiting_writers(route: Route) {
    let pipeline =
        route.pipeline("CREATE TABLE t (id int, n int) ENGINE = MyISAM; INSERT INTO t VALUES (1, 0), (2, 0)");
    let source = pipeline.source.clone();
    let _load =
        Background::repeat(move || source.run(&"UPDATE t SET n = n + 1 WHERE id = 1; DO sleep(0.001);".repeat(1000)));
    pipeline.catch_up();
    pipeline.target.run("DELETE FROM t WHERE id = 2");
    assert_finds(&pipeline, &["t missing 2,0"]);
}
