//! Versions tables, and what `history as-of` makes of reloads.

use std::collections::BTreeMap;
use std::fmt::Write;

use crate::harness::{Database, Dialect, MySql, Pipeline, Postgres, Random, Sqlite, Way, pause};

const IN_ORDER: &str = "header__valid_from, header__change_seq";

fn versioned(source: Database, target: Database, way: Way, write: &str) -> Pipeline {
    let pipeline = Pipeline::between(source, target, way);
    pipeline.set(&format!("sink.write = {write}"));
    pipeline
}

fn postgres(sql: &str) -> Database {
    Postgres::shared().database(sql)
}

fn mariadb(sql: &str) -> Database {
    MySql::mariadb().database(sql)
}

/// Lists the versions of a table by its `id`, each with a star if it is a present one.
#[track_caller]
fn versions(pipeline: &Pipeline, table: &str, columns: &str) -> String {
    let star = "CASE WHEN header__valid_to IS NULL THEN '*' ELSE '' END";
    let rows =
        pipeline.target.rows(&format!("SELECT {columns}, {star} FROM {table}__versions ORDER BY id, {IN_ORDER}"));
    rows.iter().map(|row| row.replace("|*", "*").trim_end_matches('|').to_owned()).collect::<Vec<_>>().join(" ")
}

fn now() -> String {
    chrono::Utc::now().to_rfc3339_opts(chrono::SecondsFormat::Micros, true)
}

#[track_caller]
fn as_of(pipeline: &Pipeline, table: &str, time: &str) -> String {
    let answer = pipeline.txtrail(&format!("history as-of {table} {time} --csv")).succeeds();
    answer.lines().collect::<Vec<_>>().join(" ")
}

#[test]
fn versions_equal_the_snapshots_of_a_random_workload_with_crashes() {
    equal_snapshots(postgres, postgres(""), Way::Direct, r#"["replica", "versions"]"#);
}

#[test]
#[ignore = "scripts/test --all"]
fn versions_equal_the_snapshots_on_other_engines() {
    equal_snapshots(postgres, mariadb(""), Way::Batch, r#"["versions"]"#);
    equal_snapshots(mariadb, Sqlite::database(""), Way::Transactional, r#"["replica", "versions"]"#);
    equal_snapshots(Sqlite::database, MySql::oracle().database(""), Way::Direct, r#"["replica", "versions"]"#);
}

/// Each transaction counts itself in `tick`, whose versions so give the time of each snapshot.
fn equal_snapshots(source: fn(&str) -> Database, target: Database, way: Way, write: &str) {
    const TABLES: [&str; 2] = ["keyed", "heap"];
    let source = source(
        "CREATE TABLE tick (id int PRIMARY KEY, v int); INSERT INTO tick VALUES (1, 0);
         CREATE TABLE keyed (id int PRIMARY KEY, v int); INSERT INTO keyed VALUES (1, 0), (2, 0);
         CREATE TABLE heap (id int, v int); INSERT INTO heap VALUES (1, 0), (1, 0), (2, NULL)",
    );
    let (pipeline, mut random) = (versioned(source, target, way, write).loaded(), Random::seeded());
    let snapshot = |tick| TABLES.map(|it| format!("SELECT {tick}, '{it}', id, coalesce(v, -1) FROM {it};")).concat();
    let (mut taken, mut processes, stages) =
        (pipeline.source.rows(&snapshot(0)), pipeline.spawn_stages(), pipeline.stages());
    for round in 0..6 {
        let mut script = String::new();
        for tick in round * 40 + 1..=round * 40 + 40 {
            script += "BEGIN;";
            for _ in 0..=random.below(5) {
                let [id, other, v] = [8, 8, 3].map(|limit| random.below(limit));
                let is_free =
                    |id| format!("NOT EXISTS (SELECT 1 FROM (SELECT DISTINCT id FROM keyed) k WHERE id = {id})");
                let table = random.pick(&TABLES);
                script += &match random.below(20) {
                    0 if pipeline.source.dialect() == Dialect::Postgres => format!("TRUNCATE {table};"),
                    0..=3 => format!("INSERT INTO keyed SELECT {id}, {v} FROM tick WHERE {};", is_free(id)),
                    4..=7 => format!("INSERT INTO heap VALUES ({id}, {v}), ({other}, NULL);"),
                    8..=10 => format!("DELETE FROM {table} WHERE id = {id};"),
                    11..=12 => format!("UPDATE {table} SET id = {other} WHERE id = {id} AND {};", is_free(other)),
                    _ => format!("UPDATE {table} SET v = {v} WHERE id IN ({id}, {other});"),
                };
            }
            writeln!(script, "UPDATE tick SET v = {tick}; COMMIT; {}", snapshot(tick)).unwrap();
        }
        if round % 3 == 1 {
            pipeline.txtrail("reload --all").succeeds();
        }
        taken.extend(pipeline.source.rows(&script));
        pause(random.below(600));
        let victim = random.index(&stages);
        processes.remove(victim).kill();
        processes.insert(victim, pipeline.spawn(&stages[victim]));
    }
    drop(processes);
    pipeline.catch_up();

    let holds = "x.header__valid_from <= t.header__valid_from
        AND (x.header__valid_to IS NULL OR x.header__valid_to > t.header__valid_from)";
    // Of the commits that share a time, only the last can be asked for. Triggers may take several for one.
    let lasts = "(t.header__valid_to IS NULL OR t.header__valid_to > t.header__valid_from) AND t.v > 0";
    let [seen, lasting] = ["1 = 1", lasts].map(|test| {
        pipeline.target.rows(&format!("SELECT t.v FROM tick__versions t WHERE {test} ORDER BY {IN_ORDER}"))
    });
    let ticks: Vec<_> = (0..=240).map(|tick| tick.to_string()).collect();
    assert!(seen == ticks || pipeline.source.dialect() == Dialect::Sqlite && seen.last() == ticks.last(), "{seen:?}");
    for table in TABLES {
        let at = |tick: &String| {
            let mut rows: Vec<_> = taken.iter().filter_map(|it| it.strip_prefix(&format!("{tick}|{table}|"))).collect();
            rows.sort_unstable();
            rows
        };
        let mut found = pipeline.target.rows(&format!(
            "SELECT t.v, x.id, coalesce(x.v, -1) FROM tick__versions t JOIN {table}__versions x ON {holds} WHERE {lasts}"
        ));
        let mut wanted: Vec<_> =
            lasting.iter().flat_map(|tick| at(tick).into_iter().map(move |row| format!("{tick}|{row}"))).collect();
        found.sort();
        wanted.sort();
        assert_eq!(found, wanted, "{table}");
        // Each row that a snapshot has gained is one version, and there is no other.
        let (mut before, mut gained) = (Vec::new(), 0);
        for rows in seen.iter().map(at) {
            let mut copies = BTreeMap::<_, i64>::new();
            rows.iter().for_each(|row| *copies.entry(*row).or_default() += 1);
            before.iter().for_each(|row| *copies.entry(*row).or_default() -= 1);
            (before, gained) = (rows, gained + copies.values().map(|it| it.max(&0)).sum::<i64>());
        }
        assert_eq!(pipeline.target.count(&format!("{table}__versions")), gained as u64, "{table}");
        assert_eq!(pipeline.target.count(&format!("{table}__versions WHERE header__valid_to < header__valid_from")), 0);
    }
}

#[test]
fn as_of_answers_across_schema_changes_reloads_and_truncates() {
    across_reloads(postgres(""));
}

#[test]
#[ignore = "scripts/test --all"]
fn as_of_answers_from_the_versions_of_other_targets() {
    [mariadb(""), MySql::oracle().database(""), Sqlite::database("")].into_iter().for_each(across_reloads);
}

fn across_reloads(target: Database) {
    let source = postgres("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 20), (3, 30)");
    let (before, pipeline) = (now(), versioned(source, target, Way::Direct, r#"["replica", "versions"]"#));
    assert!(pipeline.txtrail("check --setup").succeeds().contains("header__valid_to"));
    let (pipeline, loaded) = (pipeline.loaded(), now());
    pipeline.replicate(
        "BEGIN; UPDATE t SET n = 11 WHERE id = 1; ALTER TABLE t ADD c int DEFAULT 7; UPDATE t SET n = 12 WHERE id = 1; COMMIT",
    );
    let added = now();
    pipeline.replicate("ALTER TABLE t ALTER n TYPE text USING CASE id WHEN 2 THEN 'x' ELSE n::text END");
    let retyped = now();
    pipeline.replicate(
        "BEGIN; TRUNCATE t; INSERT INTO t VALUES (1, '12', 7), (2, 'y', 7); COMMIT; ALTER TABLE t RENAME TO u",
    );
    assert_eq!(versions(&pipeline, "u", "id, coalesce(n, '-')"), "1|- 1|12* 2|- 2|x 2|y* 3|30");
    assert_eq!(as_of(&pipeline, "u", &loaded), "id,n 1,10 2,20 3,30");
    assert_eq!(as_of(&pipeline, "u", &added), "id,n,c 1,12,7 2,20,7 3,30,7");
    assert_eq!(as_of(&pipeline, "u", &retyped), "id,n,c 1,12,7 2,x,7 3,30,7");
    pipeline.txtrail(&format!("history as-of u {before}")).fails(&["begin with a later load"]);

    // A repair that only undoes damage to the replica is no version.
    pipeline.target.run("UPDATE u SET n = 'damage' WHERE id = 1; DELETE FROM u WHERE id = 2");
    pipeline.target.run("DELETE FROM u__versions WHERE n = 'y'");
    pipeline.txtrail("verify --repair").succeeds();
    pause(20);
    pipeline.txtrail("history purge --before now").succeeds();
    assert_eq!(versions(&pipeline, "u", "id, n"), "1|12* 2|y*");
    pipeline.txtrail(&format!("history as-of u {retyped}")).fails(&["purged"]);
    pipeline.replicate("DROP TABLE u");
    assert_eq!(versions(&pipeline, "u", "id, n"), "1|12 2|y");
}

#[test]
fn versions_begin_with_a_load_when_they_are_switched_on_and_outlast_refused_rows() {
    let source = postgres(
        "CREATE TABLE t (id int PRIMARY KEY DEFERRABLE, n int); INSERT INTO t VALUES (1, 10), (2, 20);
         CREATE TABLE doc (id int PRIMARY KEY, n int, body text); ALTER TABLE doc ALTER body SET STORAGE EXTERNAL;
         INSERT INTO doc VALUES (1, 1, repeat('x', 9000))",
    );
    let pipeline = versioned(source, postgres(""), Way::Direct, r#"["replica"]"#).loaded();
    pipeline.set(r#"sink.write = ["replica", "versions"]"#);
    pipeline.set_text("sink.on_error", "park");
    pipeline.catch_up();
    // Without whole old rows, the source leaves out a large value that an update keeps.
    pipeline.replicate(
        "UPDATE t SET id = 3 - id; BEGIN; ALTER TABLE doc REPLICA IDENTITY DEFAULT; UPDATE doc SET n = n; UPDATE doc SET n = 2;
         UPDATE doc SET id = 5; ALTER TABLE doc REPLICA IDENTITY FULL; COMMIT",
    );
    assert_eq!(versions(&pipeline, "t", "id, n"), "1|10 1|20* 2|20 2|10*");
    assert_eq!(versions(&pipeline, "doc", "id, n, length(body)"), "1|1|9000 5|2|9000*");

    pipeline.target.run(
        "ALTER TABLE doc ADD CONSTRAINT c CHECK (n < 9); ALTER TABLE doc__versions ADD CONSTRAINT c CHECK (n < 9)",
    );
    pipeline.replicate("INSERT INTO doc VALUES (6, 9), (7, 1)");
    assert_eq!((versions(&pipeline, "doc", "id"), pipeline.events("versions_gap")), ("1 5* 7*".into(), 1));
    pipeline.txtrail("history as-of doc now").fails(&["lack changes", "txtrail reload"]);
    pipeline.target.run("ALTER TABLE doc DROP CONSTRAINT c; ALTER TABLE doc__versions DROP CONSTRAINT c");
    pipeline.txtrail("errors retry --all").succeeds();
    assert_eq!(versions(&pipeline, "doc", "id"), "1 5* 6* 7*");
}

#[test]
fn a_retry_leaves_complete_versions_as_they_are() {
    let source = postgres("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)");
    let pipeline = versioned(source, postgres(""), Way::Direct, r#"["replica", "versions"]"#).loaded();
    pipeline.set_text("sink.on_error", "park");
    pipeline.target.run("ALTER TABLE t ADD CONSTRAINT c CHECK (n <> 2)");
    pipeline.replicate("UPDATE t SET n = 2");
    pipeline.target.run(
        "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.n = 9; RETURN NEW; END';
         CREATE TRIGGER f BEFORE UPDATE ON t FOR EACH ROW EXECUTE FUNCTION f()",
    );
    pipeline.txtrail("errors retry --all").succeeds();
    assert_eq!([pipeline.target.value("SELECT n FROM t"), versions(&pipeline, "t", "n")], ["9", "1 2*"]);
}

#[test]
fn a_transaction_may_rename_its_table_between_changes() {
    let source = postgres("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1)");
    let pipeline = versioned(source, mariadb(""), Way::Direct, r#"["replica", "versions"]"#).loaded();
    pipeline.replicate("BEGIN; UPDATE t SET n = 2; ALTER TABLE t RENAME TO u; UPDATE u SET n = 3; COMMIT");
    assert_eq!(versions(&pipeline, "u", "n"), "1 3*");
}

#[test]
fn a_sink_without_constants_closes_no_version_of_another() {
    for constants in ["{}", r#"{ tenant = "a" }"#] {
        let target = Sqlite::database("");
        let [first, second] = ["; INSERT INTO t VALUES (1)", ""].map(|rows| {
            let source = Sqlite::database(&format!("CREATE TABLE t (id int PRIMARY KEY){rows}"));
            versioned(source, target.clone(), Way::Direct, r#"["versions"]"#)
        });
        first.set(&format!("sink.constants = {constants}"));
        first.catch_up();
        assert!(second.txtrail("check").output.contains("no constant sets their rows apart"));
        second.try_catch_up().fails(&["no constant sets their rows apart"]);
        assert_eq!(versions(&first, "t", "id"), "1*");
    }
}

#[test]
fn cascades_reach_the_versions_of_a_sink_with_no_replica() {
    let source = mariadb(
        "CREATE TABLE a (id int PRIMARY KEY); INSERT INTO a VALUES (1), (2), (3);
         CREATE TABLE b (id int PRIMARY KEY, a int, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE c (id int PRIMARY KEY, b int, FOREIGN KEY (b) REFERENCES b (id) ON DELETE SET NULL);
         INSERT INTO b VALUES (10, 1), (20, 2), (30, 3); INSERT INTO c VALUES (100, 10), (200, 20)",
    );
    let pipeline = versioned(source, mariadb(""), Way::Direct, r#"["versions"]"#).loaded();
    pipeline.replicate(
        "BEGIN; INSERT INTO b VALUES (11, 1); INSERT INTO c VALUES (110, 11); DELETE FROM a WHERE id = 1; COMMIT;
         UPDATE a SET id = 4 WHERE id = 2",
    );
    assert_eq!(versions(&pipeline, "b", "id, a"), "10|1 20|2 20|4* 30|3*");
    assert_eq!(versions(&pipeline, "c", "id, coalesce(b, 0)"), "100|10 100|0* 110|0* 200|20*");
    assert!(!pipeline.target.has_table("b"));
}

#[test]
fn closing_reads_only_the_present_versions_of_its_keys_and_of_its_tenant() {
    let tables = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 3000), 0;
        CREATE TABLE heap (id text); INSERT INTO heap SELECT 'x' FROM generate_series(1, 10)";
    let target = postgres("");
    let [one, other] = ["a", "b"].map(|tenant| {
        let pipeline = versioned(postgres(tables), target.clone(), Way::Direct, r#"["versions"]"#);
        pipeline.set(&format!(r#"sink.constants = {{ tenant = "{tenant}" }}"#));
        pipeline.loaded()
    });
    one.replicate(&"UPDATE t SET n = n + 1 WHERE id = 1;".repeat(1000));
    let of_table = "FROM pg_stat_user_tables WHERE relname = 't__versions'";
    let read = |updated| {
        target.await_value(&format!("SELECT n_tup_upd >= {updated} {of_table}"), "t");
        target.value(&format!("SELECT seq_tup_read + idx_tup_fetch {of_table}")).parse::<u64>().unwrap()
    };
    let before = read(1);
    one.replicate(
        "UPDATE t SET n = -1 WHERE id <= 100; DELETE FROM heap WHERE ctid IN (SELECT ctid FROM heap LIMIT 6)",
    );
    assert!(read(100) - before < 500);
    other.replicate("TRUNCATE t");
    let present = |table| {
        target
            .rows(&format!("SELECT tenant, count(*) FROM {table} WHERE header__valid_to IS NULL GROUP BY 1 ORDER BY 1"))
    };
    assert_eq!([present("t__versions"), present("heap__versions")].concat(), ["a|3000", "a|4", "b|10"]);
}

#[test]
#[ignore = "scripts/test --all"]
fn large_transactions_rows_and_reloads_make_one_version_of_each_state() {
    let source = postgres(
        "CREATE TABLE t (id int PRIMARY KEY, n int, v text); INSERT INTO t SELECT generate_series(1, 60000), 0",
    );
    let pipeline = versioned(source, postgres(""), Way::Direct, r#"["replica", "versions"]"#).loaded();
    pipeline.replicate(
        "BEGIN; UPDATE t SET n = 1; UPDATE t SET v = repeat('x', 9 << 20) WHERE id = 1; UPDATE t SET n = 0 WHERE id > 100; COMMIT",
    );
    pipeline.source.run("ALTER TABLE t ALTER n TYPE bigint USING CASE WHEN id > 59990 THEN 5 ELSE n END");
    pipeline.replicate("UPDATE t SET n = 2 WHERE id = 2; UPDATE t SET n = 3 WHERE id = 2");
    let running = pipeline.spawn_stages();
    pipeline.txtrail("reload t").succeeds();
    for n in 1..=20 {
        pipeline.source.run(&format!("UPDATE t SET n = {n} WHERE id = 500"));
        pause(100);
    }
    pipeline.target.await_value("SELECT count(*) FROM txtrail.events WHERE kind = 'load'", "3");
    drop(running);
    pipeline.catch_up();
    assert_eq!(pipeline.target.count("t__versions"), 60000 + 100 + 10 + 2 + 20);
    let sum = "SELECT count(*), sum(n * id), sum(length(v)) FROM";
    assert_eq!(
        pipeline.target.rows(&format!("{sum} t__versions WHERE header__valid_to IS NULL")),
        pipeline.source.rows(&format!("{sum} t"))
    );
}

#[test]
fn without_versions_as_of_passes_a_reload_that_changed_no_row() {
    passes_idle_reloads(postgres(""));
}

#[test]
#[ignore = "scripts/test --all"]
fn as_of_passes_an_idle_reload_on_other_targets() {
    [mariadb(""), Sqlite::database("")].into_iter().for_each(passes_idle_reloads);
}

fn passes_idle_reloads(target: Database) {
    let source = postgres("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 10), (2, 20)");
    let pipeline = versioned(source, target, Way::Direct, r#"["replica", "ct"]"#).loaded();
    pipeline.replicate("UPDATE t SET n = 11 WHERE id = 1");
    let then = now();
    pipeline.replicate("ALTER TABLE t ALTER n TYPE bigint; UPDATE t SET n = 12 WHERE id = 1");
    pipeline.txtrail("reload t").succeeds();
    pipeline.catch_up();
    assert_eq!((as_of(&pipeline, "t", &then), pipeline.events("load")), ("id,n 1,11 2,20".into(), 3));
    pipeline.replicate("ALTER TABLE t ALTER id TYPE bigint USING id + 1");
    pipeline.txtrail(&format!("history as-of t {then}")).fails(&["loaded"]);
    pipeline.replicate("DELETE FROM t WHERE id = 2");
    let then = now();
    pipeline.target.run("UPDATE t SET n = 0");
    pipeline.txtrail("reload t").succeeds();
    pipeline.catch_up();
    pipeline.txtrail(&format!("history as-of t {then}")).fails(&["loaded"]);
}
