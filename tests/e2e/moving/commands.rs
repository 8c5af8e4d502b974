//! `wait`, `schema apply`, `schema diff`, `init --migrate`, and what `check` says of a move.

use serde_json::Value;

use crate::harness::{
    Background, Bank, Database, MySql, Pipeline, Postgres, Process, Random, Sqlite, Way, create_role, wait_until,
};

const T: &str = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'loaded')";
const SHOP: &str = "
    CREATE TABLE customer (id serial PRIMARY KEY, name text NOT NULL UNIQUE);
    CREATE TABLE sale (id int PRIMARY KEY, customer int REFERENCES customer, day date DEFAULT current_date);
    CREATE INDEX sale_by_day ON sale (day);
    CREATE FUNCTION greet() RETURNS text LANGUAGE sql AS $$ SELECT 'a;\n-- b' $$;
    INSERT INTO customer (name) VALUES ('Ada'); INSERT INTO sale VALUES (1, 1)";

/// Begins a wait before the first start, and others behind a new table, a busy source and a pipeline that has ended.
fn assert_waits(source: Database, target: Database, way: Way, capture: &str) {
    source.run(T);
    let pipeline = Pipeline::between(source, target, way);
    pipeline.set_text("source.capture", capture);
    let (source, target) = (&pipeline.source, &pipeline.target);
    let early = pipeline.spawn("wait");
    let stages = pipeline.spawn_stages();
    assert!(early.wait().succeeds().contains("caught up"));
    assert_eq!(target.rows("SELECT v FROM t"), ["loaded"]);

    source.run(
        "INSERT INTO t VALUES (2, 'streamed'); CREATE TABLE late (id int PRIMARY KEY); INSERT INTO late VALUES (7)",
    );
    [pipeline.spawn("wait"), pipeline.spawn("wait --sink main")].into_iter().for_each(|it| _ = it.wait().succeeds());
    assert_eq!((target.count("t"), target.count("late")), (2, 1));

    let (writer, mut id) = (source.clone(), 2);
    let application = Background::repeat(move || {
        id += 1;
        writer.run(&format!("INSERT INTO t VALUES ({id}, 'busy')"));
    });
    for _ in 0..3 {
        let committed = source.count("t");
        pipeline.txtrail("wait").succeeds();
        assert!(target.count("t") >= committed);
    }
    drop(application);
    pipeline.txtrail("wait").succeeds();
    pipeline.assert_equal(&["t"]);

    stages.into_iter().for_each(Process::stop);
    pipeline.txtrail("wait").succeeds();
    source.run("INSERT INTO late VALUES (8)");
    let mut behind = pipeline.spawn("wait");
    wait_until("it misses the pipeline", || behind.log().contains("does not run") || !behind.is_running());
    assert!(behind.is_running());
    pipeline.catch_up();
    behind.wait().succeeds();
    assert_eq!(target.count("late"), 2);
}

#[test]
fn wait_follows_the_wal_without_kafka() {
    assert_waits(Postgres::shared().database(""), Postgres::shared().database(""), Way::Direct, "log");
}

#[test]
fn wait_follows_the_binlog_through_kafka() {
    assert_waits(MySql::mariadb().database(""), Sqlite::database(""), Way::Batch, "log");
}

#[test]
fn wait_follows_sqlite() {
    assert_waits(Sqlite::database(""), MySql::mariadb().database(""), Way::Direct, "triggers");
}

#[test]
#[ignore = "scripts/test --all"]
fn wait_follows_the_other_ways_of_capture() {
    let (postgres, mariadb) = (Postgres::shared(), MySql::mariadb());
    assert_waits(postgres.database(""), postgres.database(""), Way::Batch, "log");
    assert_waits(postgres.database(""), Sqlite::database(""), Way::Direct, "triggers");
    assert_waits(mariadb.database(""), mariadb.database(""), Way::Direct, "log");
    assert_waits(mariadb.database(""), postgres.database(""), Way::Batch, "triggers");
}

#[test]
fn wait_covers_every_sink_and_a_reload() {
    let pipeline = Pipeline::going(Way::Direct, Bank::SCHEMA);
    let history = pipeline.add_sink("history");
    pipeline.set(r#"history.write = ["ct"]"#);
    let _running = pipeline.spawn("run");
    pipeline.txtrail("wait").succeeds();
    pipeline.source.run(&Bank::transfers(&mut Random::seeded(), 50));
    pipeline.target.run("INSERT INTO account VALUES (-1, 0)");
    pipeline.txtrail("reload account").succeeds();
    let report: Value = serde_json::from_str(&pipeline.txtrail("wait --json").succeeds()).unwrap();
    assert_eq!((history.count("transfer__ct"), pipeline.target.count("account")), (50, 200));
    assert_eq!([&report["sinks"][0]["name"], &report["sinks"][1]["name"]], ["history", "main"]);
}

#[test]
fn wait_fails_at_its_timeout_a_stop_and_a_parked_change() {
    let pipeline = Pipeline::going(Way::Direct, T);
    pipeline.txtrail("wait --timeout soon").refuses(&["--timeout"]);
    pipeline.txtrail("wait --sink other").refuses(&["other"]);
    pipeline.txtrail("wait --timeout 0.5").fails(&["timed out", "help:"]);
    pipeline.catch_up();
    pipeline.target.run("ALTER TABLE t ADD CONSTRAINT small CHECK (id < 9)");
    pipeline.source.run("INSERT INTO t VALUES (9, 'refused')");
    pipeline.txtrail("run").fails(&["small"]);
    pipeline.txtrail("wait").fails(&["small", "help:"]);
    pipeline.set_text("sink.on_error", "park");
    let _running = pipeline.spawn("run");
    wait_until("it is parked", || pipeline.txtrail("errors list").output.contains("small"));
    pipeline.txtrail("wait").fails(&["1 parked change", "errors retry"]);
}

fn moving(source: Database, target: Database) -> Pipeline {
    let pipeline = Pipeline::between(source, target, Way::Direct);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline
}

/// Runs a command that finds the programs of the PostgreSQL under test.
fn spawn(pipeline: &Pipeline, arguments: &str) -> Process {
    pipeline.spawn_with(arguments, &[("PATH", Postgres::shared().server.folder.join("bin").to_str().unwrap())])
}

#[test]
fn schema_apply_takes_each_step_once_and_when_it_is_safe() {
    let pipeline = moving(Postgres::shared().database(SHOP), Postgres::shared().database(""));
    let constraints = "SELECT string_agg(contype::text, '' ORDER BY contype) FROM pg_constraint
                       WHERE connamespace = 'public'::regnamespace AND contype <> 'n'";
    let apply_twice_at_once = || {
        let reports = [(); 2].map(|()| spawn(&pipeline, "schema apply --json"));
        let reports = reports.map(|it| serde_json::from_str::<Value>(&it.wait().succeeds()).unwrap());
        assert_eq!(reports.iter().filter(|it| it["applied"][0].is_object()).count(), 1);
    };
    apply_twice_at_once();
    assert_eq!(pipeline.target.value(constraints), "pp");
    pipeline.catch_up();
    apply_twice_at_once();
    assert_eq!(pipeline.target.value(constraints), "ppu");

    pipeline.source.run("CREATE INDEX sale_by_customer ON sale (customer)");
    let lacking = spawn(&pipeline, "schema diff").wait().output;
    assert!(lacking.contains("sale_by_customer") && !lacking.contains("sale_by_day"), "{lacking}");
    let printed = spawn(&pipeline, "schema apply").wait().succeeds();
    assert!(printed.contains("sale_by_customer") && printed.contains("Left for `txtrail cutover`"), "{printed}");

    pipeline.set(r#"sink.write = ["ct"]"#);
    spawn(&pipeline, "schema apply").wait().refuses(&["no replica", "help:"]);
}

#[test]
fn schema_diff_changes_nothing_and_prints_a_script_that_psql_takes() {
    let pipeline = moving(Postgres::shared().database(SHOP), Postgres::shared().database(""));
    let outcome = spawn(&pipeline, "schema diff").wait();
    let script = outcome.output.clone();
    outcome.fails(&["the target lacks", "schema apply"]);
    assert!(!pipeline.target.has_table("sale") && !pipeline.target.has_table("txtrail.state"));
    pipeline.target.run(&script);
    assert_eq!(pipeline.target.rows("SELECT greet()"), ["a;", "-- b"]);
    let nothing = spawn(&pipeline, "schema diff").wait().succeeds();
    assert!(nothing.lines().all(|line| line.starts_with("--")), "{nothing}");
}

#[test]
fn check_prints_the_grant_for_a_move_and_leaves_other_pipelines_alone() {
    let source = Postgres::shared().database("");
    let owner = create_role(&source, "REPLICATION");
    source.run(&format!("ALTER DATABASE {} OWNER TO {}", source.name(), owner.user()));
    owner.run(SHOP);
    let pipeline = moving(owner, Postgres::shared().database(""));
    let grant = "GRANT SET ON PARAMETER session_replication_role";
    let init =
        format!("init --migrate -c m.toml --source {} --target {}", pipeline.source.url(), pipeline.target.url());
    assert!(pipeline.txtrail(&init).succeeds().contains("txtrail schema apply --config=m.toml"));
    assert!(spawn(&pipeline, "check -c m.toml").wait().succeeds().contains(grant));

    let printed = spawn(&pipeline, "check").wait().succeeds();
    assert!(printed.contains(grant) && printed.matches("a move").count() == 1, "{printed}");
    pipeline.set(r#"sink.write = ["replica", "ct"]"#);
    assert!(!spawn(&pipeline, "check").wait().succeeds().contains(grant));
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.catch_up();
    assert!(!spawn(&pipeline, "check").wait().succeeds().contains(grant));
}
