//! `init`, `check`, `status`, `wait`, `reload`, `verify` and `remove` with a lake as the target.

use std::fs;

use serde_json::Value;

use crate::harness::{Lake, MySql, Pipeline, Postgres, Process, RestCatalog, Sqlite, Way, wait_until};

const PERSON: &str = "CREATE TABLE person (id int PRIMARY KEY, email text, region text, born date);
    INSERT INTO person SELECT n, 'p' || n, CASE WHEN n % 2 = 0 THEN 'EU' END, '2000-01-01' FROM generate_series(1, 20) n";

#[track_caller]
fn json(pipeline: &Pipeline, command: &str) -> Value {
    let outcome = pipeline.txtrail(&format!("{command} --json"));
    serde_json::from_str(&outcome.output).unwrap_or_else(|_| panic!("{}", outcome.log))
}

#[track_caller]
fn assert_says(found: &Value, words: &[&str]) {
    for word in words {
        assert!(found.to_string().contains(word), "{word:?} is not in {found:#}");
    }
}

#[test]
fn what_does_not_apply_is_refused_by_name() {
    let pipeline = Pipeline::lake(PERSON);
    let with = |url: &str, line: &str, command: &str| {
        let text =
            format!("pipeline = 'p'\n[source]\nurl = {:?}\n[sink]\nurl = {url:?}\n{line}", pipeline.source.url());
        fs::write(pipeline.folder.join("txtrail.toml"), text).unwrap();
        Process::spawn(&pipeline.folder, command, &[]).wait()
    };
    let lake = pipeline.target.url();
    let settings = [
        ("write = ['replica', 'versions']", "versions"),
        ("constants = { tenant = 'a' }", "constants"),
        ("on_error = 'park'", "park"),
        ("mode = 'transactional'", "transactional"),
        ("methods = ['f']", "methods"),
        ("migrate = true", "migrate"),
        ("constraints = 'skip'", "constraints"),
        ("on_existing_rows = 'merge'", "merge"),
    ];
    let (all, names) = (settings.map(|it| it.0).join("\n"), settings.map(|it| it.1));
    with(&lake, &all, "run").refuses(&names);
    let checked = with(&lake, &all, "check");
    assert!(names.iter().all(|name| checked.output.contains(name)), "{}", checked.output);
    checked.refuses(&[]);
    let own = "commit_interval = '1s'\nkeep_snapshots = '1d'\ncache_dir = 'cache'";
    with("sqlite:copy.db", own, "run").refuses(&["commit_interval", "keep_snapshots", "cache_dir"]);

    with(&lake, "", "verify --repair").refuses(&["--repair", "txtrail reload"]);
    with(&lake, "", "history purge --before 2020-01-01").refuses(&["history purge", "keep"]);
    for command in ["history show person 1", "errors list", "schema diff", "cutover"] {
        with(&lake, "", command).refuses(&["lake"]);
    }
    with(&lake, "", &format!("init --force --migrate --source sqlite:a.db --target {lake}")).refuses(&["--migrate"]);
    let secret = "init --force --json --source sqlite:a.db --target iceberg+http://127.0.0.1:1?credential=a:b";
    assert!(with(&lake, "", secret).succeeds().contains("\"holds_password\": true"));
    assert!(!Lake::path(&pipeline.target).exists());
}

#[test]
fn check_finds_what_a_start_would_and_changes_nothing() {
    let pipeline = Pipeline::lake(
        "CREATE TABLE a (id int PRIMARY KEY, header__operation text, n numeric, t time, d date DEFAULT 'infinity');
         CREATE TABLE b (id int PRIMARY KEY, n int); CREATE TABLE b__ct (id int PRIMARY KEY)",
    );
    pipeline.set(r#"sink.column = [{ name = "b.n", type = "tinyint" }]"#);
    pipeline.set_text("sink.cache_dir", "txtrail.toml/cache");
    let sink = &json(&pipeline, "check")["parts"][1];
    assert_says(&sink["problems"], &["cache_dir", "header__operation", "infinity", "tinyint", "both public.b"]);
    assert_says(&sink["warnings"], &["n (numeric)", "Spark"]);
    assert!(!Lake::path(&pipeline.target).exists());

    pipeline.source.run("ALTER TABLE a DROP header__operation; DROP TABLE b__ct");
    pipeline.set(r#"sink.column = [{ name = "a.d", unfit = "null" }]"#);
    pipeline.set_text("sink.cache_dir", "cache");
    assert!(pipeline.txtrail("check --setup").succeeds().contains("create the table public.b (id int, n int)"));
    pipeline.catch_up();
    pipeline.txtrail("check").succeeds();

    pipeline.set_text("other.url", &pipeline.target.url());
    assert_says(&json(&pipeline, "check")["parts"][2]["problems"], &["public.a", "belongs to the sink main"]);
}

/// A pipeline goes from its first start through a stop to its removal. Its commits are an hour apart.
fn is_operated(pipeline: Pipeline) {
    pipeline.set_text("sink.commit_interval", "1h");
    let sink = || json(&pipeline, "status")["sinks"][0].clone();
    assert_eq!(sink()["state"], "not_started");
    let stages = pipeline.spawn_stages();
    pipeline.txtrail("wait --timeout 50s").succeeds();
    pipeline.source.run("UPDATE person SET email = 'new' WHERE id = 1");
    pipeline.txtrail("reload person").succeeds();
    pipeline.txtrail("wait --timeout 50s").succeeds();
    pipeline.assert_equal(&["person"]);
    wait_until("the table is loaded again", || pipeline.events("load") == 2);
    let status = json(&pipeline, "status");
    assert_eq!(status["sinks"][0]["tables"][0]["state"], "live", "{status:#}");
    assert_ne!(status["processes"][1]["running"], false, "{status:#}");
    stages.into_iter().for_each(Process::stop);

    pipeline.source.run("UPDATE person SET born = 'infinity' WHERE id = 2");
    pipeline.try_catch_up().fails(&["infinity", "[[sink.column]]"]);
    let status = json(&pipeline, "status");
    assert_eq!((&status["ok"], &status["sinks"][0]["state"]), (&false.into(), &"stopped".into()), "{status:#}");
    assert_says(&status["problems"], &["born", "[[sink.column]]"]);
    pipeline.set(r#"sink.column = [{ name = "person.born", unfit = "null" }]"#);
    pipeline.catch_up();
    pipeline.txtrail("status").succeeds();
    assert_eq!(pipeline.differences(""), [""; 0]);

    pipeline.txtrail("remove --yes").succeeds();
    assert_eq!(pipeline.target.count("person"), 20);
}

#[test]
fn status_wait_reload_and_remove_work_without_kafka() {
    is_operated(Pipeline::lake(PERSON));
}

#[test]
#[ignore = "scripts/test --all"]
fn status_wait_reload_and_remove_work_with_kafka() {
    is_operated(Pipeline::between(Postgres::shared().database(PERSON), Lake::folder(), Way::Batch));
}

#[test]
#[ignore = "scripts/test --all"]
fn status_wait_reload_and_remove_work_in_a_rest_catalog() {
    let catalog = RestCatalog::start(None);
    is_operated(Pipeline::between(Postgres::shared().database(PERSON), catalog.lake(), Way::Direct));
}

#[test]
fn verify_finds_planted_differences_under_a_mask_and_a_filter_while_the_sink_runs() {
    let source = MySql::mariadb().database(
        "CREATE TABLE person (id int PRIMARY KEY, email text, region text); CREATE TABLE note (body text);
         INSERT INTO person SELECT seq, seq, IF(seq % 2, NULL, 'EU') FROM seq_1_to_20; INSERT INTO note VALUES ('a'), ('a')",
    );
    let pipeline = Pipeline::between(source, Lake::folder(), Way::Direct);
    pipeline.set_text("sink.commit_interval", "1h");
    pipeline.set_text("sink.mask_key", "sixteen bytes or more");
    pipeline.set(r#"sink.table = [{ name = "person", where = "region = 'EU'", mask = { email = "hash" } }]"#);
    let pipeline = pipeline.loaded();
    let run = pipeline.spawn("run");
    pipeline.source.run("DELETE FROM person WHERE id = 20");
    pipeline.txtrail("wait --timeout 50s").succeeds();
    assert_eq!((pipeline.target.count("person"), pipeline.differences("")), (9, vec![]));

    pipeline.source.run(
        "UPDATE person SET email = 'in flight' WHERE id > 10; DELETE FROM person WHERE id = 6;
         SET sql_log_bin = 0; UPDATE person SET email = 'other' WHERE id IN (1, 2); UPDATE person SET region = 'EU' WHERE id = 3;
         DELETE FROM person WHERE id = 4; INSERT INTO note VALUES ('a')",
    );
    let mut found = pipeline.differences("");
    found.sort();
    assert_eq!(found, ["note missing a", "person different 2", "person extra 4", "person missing 3"]);
    pipeline.txtrail("verify").fails(&["txtrail reload"]);

    pipeline.txtrail("reload person note").succeeds();
    wait_until("the reload has mended it", || pipeline.txtrail("verify").status.success());
    run.stop();
}

#[test]
fn verify_follows_the_values_of_each_engine_and_the_changes_in_flight() {
    let mysql = MySql::mariadb().database(
        "CREATE TABLE parent (id int PRIMARY KEY, at datetime(3), stamp timestamp(2) NULL, price decimal(9,2), f float,
             big bigint unsigned, bits bit(9), span time, y year);
         CREATE TABLE child (id int PRIMARY KEY, parent int, FOREIGN KEY (parent) REFERENCES parent (id) ON DELETE CASCADE);
         INSERT INTO parent VALUES (1, '2020-01-02 03:04:05.100', '2020-01-02 03:04:05', 1.50, 0.1, 18446744073709551615, 5, '-01:00', 2001);
         INSERT INTO parent (id) VALUES (2); INSERT INTO child VALUES (1, 1), (2, 2), (3, 2)",
    );
    let sqlite = Sqlite::database(
        "CREATE TABLE parent (id integer PRIMARY KEY, loose, n numeric, r real, b blob);
         INSERT INTO parent VALUES (1, 12, 1.50, 2, x'00ff'), (2, 'a', 'b', NULL, NULL), (3, 1.25, 7, 1e300, x'')",
    );
    let postgres = Postgres::shared().database(
        r#"CREATE TABLE parent (id int PRIMARY KEY, n numeric, m numeric(9,3), at timestamptz, t time, u uuid, f real,
             words text[], numbers numeric(5,2)[], j jsonb, span interval, c char(4));
           INSERT INTO parent VALUES (1, 1.50, 2, '2020-01-02 03:04:05.1+02', '01:02:03.5', gen_random_uuid(), 'NaN',
             '{"a b",NULL,"","NULL"}', '{1,2.5}', '{"a": 1}', '1 day', 'x'); INSERT INTO parent (id) VALUES (2)"#,
    );
    for source in [mysql, sqlite, postgres] {
        let pipeline = Pipeline::between(source, Lake::folder(), Way::Direct);
        if pipeline.source.url().starts_with("sqlite") {
            pipeline.set_text("source.capture", "triggers");
        } else if pipeline.source.url().starts_with("postgres") {
            pipeline.set(r#"sink.column = [{ name = "parent.n", type = "decimal(20, 6)" }]"#);
        }
        // PostgreSQL then sends only the key of an old row.
        pipeline.set_text("sink.write", "replica");
        let pipeline = pipeline.loaded();
        pipeline.source.run("DELETE FROM parent WHERE id = 2");
        assert_eq!(pipeline.differences(""), [""; 0]);
    }
}
