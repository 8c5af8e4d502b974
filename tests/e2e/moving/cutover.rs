//! `txtrail cutover`: its rehearsal, a source that is not quiet, a crash at each step, and the way back.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::harness::{Database, Dialect, MySql, Pipeline, Postgres, Process, Sqlite, Way, create_role, wait_until};

const TABLES: [&str; 3] = ["customers", "orders", "audit"];
/// Needs two sequences, a foreign key and the trigger.
const ORDER: &str =
    "INSERT INTO customers (name) VALUES ('x'); INSERT INTO orders (customer) SELECT max(id) FROM customers";
const CUTOVER: &str = "cutover --yes --way-back back.toml";

const POSTGRES: &str = "CREATE TABLE customers (id serial PRIMARY KEY, name text);
    CREATE TABLE orders (id serial PRIMARY KEY, customer int REFERENCES customers);
    CREATE TABLE audit (id serial PRIMARY KEY, ordered int);
    CREATE INDEX by_customer ON orders (customer);
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO public.audit (ordered) VALUES (NEW.id); RETURN NULL; END';
    CREATE TRIGGER noted AFTER INSERT ON orders FOR EACH ROW EXECUTE FUNCTION note()";
const MYSQL: &str = "CREATE TABLE customers (id int AUTO_INCREMENT PRIMARY KEY, name text);
    CREATE TABLE orders (id int AUTO_INCREMENT PRIMARY KEY, customer int, FOREIGN KEY (customer) REFERENCES customers (id));
    CREATE TABLE audit (id int AUTO_INCREMENT PRIMARY KEY, ordered int);
    CREATE TRIGGER noted AFTER INSERT ON orders FOR EACH ROW INSERT INTO audit (ordered) VALUES (NEW.id)";
const SQLITE: &str = "CREATE TABLE customers (id integer PRIMARY KEY AUTOINCREMENT, name text);
    CREATE TABLE orders (id integer PRIMARY KEY AUTOINCREMENT, customer integer REFERENCES customers);
    CREATE TABLE audit (id integer PRIMARY KEY AUTOINCREMENT, ordered integer);
    CREATE TRIGGER noted AFTER INSERT ON orders BEGIN INSERT INTO audit (ordered) VALUES (NEW.id); END";

fn moving(source: Database, target: Database, way: Way) -> Pipeline {
    source.run(ORDER);
    let pipeline = Pipeline::between(source, target, way);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline
}

fn postgres(way: Way) -> Pipeline {
    moving(Postgres::shared().database(POSTGRES), Postgres::shared().database(""), way)
}

/// Leaves out the lines that differ between any two dumps.
fn schema_of(database: &Database, option: &str) -> String {
    database.dump(&["--schema-only", option]).split_inclusive('\n').filter(|line| !line.starts_with('\\')).collect()
}

fn prepare(pipeline: &Pipeline) {
    pipeline.txtrail("schema apply").succeeds();
    pipeline.catch_up();
    pipeline.txtrail("schema apply").succeeds();
}

fn start(pipeline: &Pipeline) -> Vec<Process> {
    let running = pipeline.spawn_stages();
    pipeline.source.run(ORDER);
    pipeline.await_equal(&TABLES);
    running
}

#[track_caller]
fn kill_after(pipeline: &Pipeline, step: &str) {
    let command = if step == "verify" { CUTOVER.into() } else { format!("{CUTOVER} --no-verify") };
    let outcome = pipeline.spawn_with(&command, &[("TXTRAIL_FAILPOINT", &format!("cutover.after_{step}:1"))]).wait();
    assert_eq!(outcome.status.code(), None, "it did not get to {step}:\n{}{}", outcome.output, outcome.log);
}

/// Runs a cutover, and does something while it is held after a step.
fn meanwhile(pipeline: &Pipeline, command: &str, step: &str, act: impl FnOnce()) -> Process {
    fs::create_dir_all(pipeline.folder.join("hold")).unwrap();
    let cutover = pipeline.spawn_with(command, &[("TXTRAIL_FAILPOINT", &format!("cutover.after_{step}:hold"))]);
    let held = pipeline.folder.join(format!("hold/cutover.after_{step}"));
    wait_until("the cutover is held", || held.exists());
    act();
    fs::remove_file(held).unwrap();
    cutover
}

/// Every order has its one row in `audit`, so no trigger has fired twice, or failed to.
#[track_caller]
fn assert_whole(pipeline: &Pipeline, orders: u64) {
    pipeline.assert_equal(&TABLES);
    assert_eq!(TABLES.map(|table| pipeline.target.count(table)), [orders; 3]);
}

/// Kills the cutover after each step, with writes to whichever database is the application's.
fn survives_crashes(pipeline: &Pipeline) {
    let (old, new) = (&pipeline.source, &pipeline.target);
    prepare(pipeline);
    let running = start(pipeline);
    for step in ["wait", "verify", "fence", "schema", "undo", "sequences", "way_back"] {
        kill_after(pipeline, step);
        old.run(ORDER);
    }
    kill_after(pipeline, "decision");
    assert_whole(pipeline, 9);
    for step in ["announcement", "exit", "removal", "set_aside", "release", "validation"] {
        kill_after(pipeline, step);
        new.run(ORDER);
    }
    assert!(pipeline.txtrail(CUTOVER).succeeds().contains("start it on NEW"));
    running.into_iter().for_each(|process| _ = process.wait().succeeds());
    assert!(pipeline.txtrail(CUTOVER).succeeds().contains("has been done"));
    assert!(pipeline.txtrail("remove").succeeds().contains("There is nothing"));
    for command in pipeline.stages().iter().map(|it| &**it).chain(["schema apply"]) {
        pipeline.txtrail(command).fails(&["a cutover has ended this pipeline"]);
    }
    assert_eq!(fs::metadata(pipeline.folder.join("back.toml")).unwrap().permissions().mode() & 0o777, 0o600);

    new.run(ORDER);
    pipeline.txtrail("run --config back.toml --until-caught-up").succeeds();
    assert_whole(pipeline, 16);
}

fn survives_crashes_and_goes_back(pipeline: Pipeline) {
    let (old, new) = (&pipeline.source, &pipeline.target);
    let schema = || (old.dialect() == Dialect::Postgres).then(|| schema_of(old, "--exclude-schema=txtrail"));
    let before = schema();
    survives_crashes(&pipeline);
    if old.dialect() == Dialect::Sqlite {
        // The old file gets the history tables, empty.
        pipeline.txtrail("schema apply --config back.toml").succeeds();
    }
    // The way back does not run, and has yet to deliver this.
    new.run(ORDER);
    let back = "cutover --config back.toml --yes";
    assert_eq!(
        pipeline.spawn_with(back, &[("TXTRAIL_FAILPOINT", "cutover.after_schema:1")]).wait().status.code(),
        None
    );
    new.run(ORDER);
    pipeline.txtrail(back).succeeds();
    assert_whole(&pipeline, 18);
    old.run(ORDER);
    assert_eq!(TABLES.map(|table| old.count(table)), [19; 3]);
    assert_eq!(schema(), before);
}

#[test]
fn survives_crashes_within_postgres() {
    survives_crashes(&postgres(Way::Direct));
}

#[test]
#[ignore = "scripts/test --all"]
fn survives_crashes_with_kafka_and_triggers() {
    let pipeline = postgres(Way::Batch);
    pipeline.set_text("source.capture", "triggers");
    // The history tables stay in the new database.
    pipeline.set(r#"sink.write = ["replica", "ct"]"#);
    survives_crashes_and_goes_back(pipeline);
}

#[test]
#[ignore = "scripts/test --all"]
fn survives_crashes_within_mysql() {
    for (server, way) in [(MySql::mariadb(), Way::Direct), (MySql::oracle(), Way::Batch)] {
        survives_crashes_and_goes_back(moving(server.database(MYSQL), server.database(""), way));
    }
}

#[test]
#[ignore = "scripts/test --all"]
fn survives_crashes_within_mysql_by_triggers() {
    let pipeline = moving(MySql::mariadb().database(MYSQL), MySql::mariadb().database(""), Way::Direct);
    pipeline.set_text("source.capture", "triggers");
    survives_crashes_and_goes_back(pipeline);
}

#[test]
#[ignore = "scripts/test --all"]
fn survives_crashes_within_sqlite() {
    let pipeline = moving(Sqlite::database(SQLITE), Sqlite::database(""), Way::Direct);
    pipeline.set(r#"sink.write = ["replica", "ct"]"#);
    survives_crashes_and_goes_back(pipeline);
}

#[test]
fn a_write_takes_it_back_and_neighbours_go_on_in_both_databases() {
    let pipeline = postgres(Way::Direct);
    let (old, new) = (&pipeline.source, &pipeline.target);
    old.run("CREATE SCHEMA stays; CREATE TABLE stays.t (id serial PRIMARY KEY)");
    pipeline.set(r#"source.exclude = ["stays.*"]"#);
    prepare(&pipeline);
    let command = "cutover --yes --no-verify --leave-behind stays.*";
    let cutover = meanwhile(&pipeline, command, "sequences", || {
        old.run(ORDER);
        new.run(
            "CREATE SCHEMA other; CREATE TABLE other.orders (id int PRIMARY KEY, parent int REFERENCES other.orders);
             ALTER TABLE other.orders ENABLE ROW LEVEL SECURITY",
        );
    });
    cutover.wait().fails(&["not quiet", "nothing is lost"]);
    let kept = schema_of(new, "--schema=other");
    assert!(kept.contains("FOREIGN KEY") && kept.contains("ROW LEVEL SECURITY"), "{kept}");
    new.run("DROP SCHEMA other CASCADE");
    meanwhile(&pipeline, command, "sequences", || old.run("INSERT INTO stays.t DEFAULT VALUES")).wait().succeeds();
    assert_whole(&pipeline, 2);
}

#[test]
#[ignore = "scripts/test --all"]
fn prepared_transactions_and_a_last_look_that_fails_stop_it() {
    let server = Postgres::start(&["max_prepared_transactions=2"]);
    let pipeline = moving(server.database(POSTGRES), server.database(""), Way::Direct);
    let (old, other) = (&pipeline.source, server.database("CREATE TABLE t (id int)"));
    prepare(&pipeline);
    old.run(&format!("BEGIN; {ORDER}; PREPARE TRANSACTION 'own'"));
    other.run("BEGIN; INSERT INTO t VALUES (1); PREPARE TRANSACTION 'foreign'");
    pipeline.txtrail(CUTOVER).fails(&["not quiet", "prepared transaction 'own'"]);
    old.run("COMMIT PREPARED 'own'");
    other.run("SELECT pg_sleep(5)");
    pipeline.txtrail(CUTOVER).fails(&["slot would wait", "'foreign'"]);
    other.run("ROLLBACK PREPARED 'foreign'");

    kill_after(&pipeline, "exit");
    assert_whole(&pipeline, 2);
    old.run("ALTER TABLE customers ADD late int; UPDATE customers SET late = 1");
    pipeline.txtrail(CUTOVER).fails(&["cannot make sure", "--leave-behind '*'"]);
    pipeline.txtrail(&format!("{CUTOVER} --leave-behind *")).succeeds();
}

#[test]
#[ignore = "scripts/test --all"]
fn a_write_meanwhile_fails_it_and_the_pipeline_goes_on() {
    let pipeline = postgres(Way::Batch);
    let old = &pipeline.source;
    old.run("CREATE UNLOGGED TABLE cache (id int)");
    prepare(&pipeline);
    let running = start(&pipeline);
    let command = format!("{CUTOVER} --no-verify --leave-behind cache");
    let open = old.begin(ORDER);
    pipeline.txtrail(&command).fails(&["not quiet", "transaction that has written"]);
    open.commit();

    for (step, write, words) in [
        ("way_back", ORDER, "public.orders"),
        ("schema", "SELECT nextval('orders_id_seq')", "orders_id_seq"),
        ("wait", "TRUNCATE cache", "public.cache"),
    ] {
        let cutover = meanwhile(&pipeline, &command, step, || old.run(write));
        cutover.wait().fails(&["not quiet", words, "nothing is lost"]);
        pipeline.await_equal(&TABLES);
    }
    assert!(!pipeline.folder.join("back.toml").exists());

    // The cutover dies just after its decision, and someone starts the application on the old database again.
    _ = pipeline.spawn_with(&command, &[("TXTRAIL_FAILPOINT", "cutover.after_decision:1")]).wait();
    old.run(ORDER);
    pipeline.txtrail(&command).fails(&["a write after the cutover", "--cancel --yes"]);
    drop(running);
    pipeline.txtrail("cutover --cancel").fails(&["may have written"]);
    pipeline.txtrail("cutover --cancel --yes").succeeds();
    _ = pipeline.spawn_with(&command, &[("TXTRAIL_FAILPOINT", "cutover.after_exit:1")]).wait();
    assert_whole(&pipeline, 5);
    old.run("INSERT INTO customers (name) VALUES ('late')");
    pipeline.txtrail(&command).fails(&["a write after the cutover", "public.customers"]);
    pipeline.txtrail(&format!("{command} --leave-behind customers")).succeeds();
}

#[test]
#[ignore = "scripts/test --all"]
fn the_way_back_takes_one_grant_and_no_superuser() {
    let [old, new] = [(); 2].map(|()| {
        let database = Postgres::shared().database("");
        let owner = create_role(&database, "REPLICATION");
        database.run(&format!("ALTER DATABASE {} OWNER TO {}", database.name(), owner.user()));
        owner
    });
    old.run(POSTGRES);
    let pipeline = moving(old, new, Way::Direct);
    pipeline.set("sink.migrate = true");
    let grant = format!("GRANT SET ON PARAMETER session_replication_role TO \"{}\"", pipeline.source.user());
    assert!(pipeline.txtrail("check").succeeds().contains(&grant));
    prepare(&pipeline);
    pipeline.txtrail("cutover --way-back back.toml").fails(&[&grant]);
    pipeline.source.as_user("postgres").run(&grant);
    pipeline.txtrail(CUTOVER).succeeds();
    pipeline.target.run(ORDER);
    pipeline.txtrail("cutover --config back.toml --yes").succeeds();
    assert_whole(&pipeline, 2);
}

#[test]
#[ignore = "scripts/test --all"]
fn a_rehearsal_lists_what_is_in_the_way_and_changes_nothing() {
    let pipeline = postgres(Way::Direct);
    let (old, new) = (&pipeline.source, &pipeline.target);
    let in_the_way = |words: &[&str]| {
        let dumps = || [old, new].map(|database| schema_of(database, "--no-owner"));
        let before = dumps();
        for command in ["cutover --way-back back.toml", CUTOVER] {
            let outcome = pipeline.txtrail(command);
            assert!(words.iter().all(|word| outcome.output.contains(word)), "{}{}", outcome.output, outcome.log);
            outcome.fails(&["in its way"]);
        }
        assert_eq!(dumps(), before);
    };
    pipeline.set_text("sink.on_error", "park");
    pipeline.txtrail("schema apply").succeeds();
    in_the_way(&["the first load has not been done"]);

    pipeline.catch_up();
    old.run("CREATE UNLOGGED TABLE cache (id int); SELECT lo_from_bytea(0, 'x')");
    fs::write(pipeline.folder.join("back.toml"), "mine").unwrap();
    in_the_way(&["by_customer", "public.cache is not captured", "large object", "back.toml exists"]);
    assert_eq!(fs::read_to_string(pipeline.folder.join("back.toml")).unwrap(), "mine");

    old.run("DROP TABLE cache; SELECT lo_unlink(oid) FROM pg_largeobject_metadata");
    fs::remove_file(pipeline.folder.join("back.toml")).unwrap();
    new.run("ALTER TABLE customers ADD CONSTRAINT named CHECK (name <> '')");
    pipeline.replicate("INSERT INTO customers (name) VALUES ('')");
    in_the_way(&["1 parked change"]);

    new.run("ALTER TABLE customers DROP CONSTRAINT named");
    pipeline.txtrail("errors retry --all").succeeds();
    pipeline.txtrail("schema apply").succeeds();
    assert!(pipeline.txtrail("cutover --way-back back.toml").succeeds().contains("Set every sequence"));
    new.run("UPDATE customers SET name = 'other'");
    pipeline.txtrail(CUTOVER).fails(&["no cutover", "differences"]);

    // The way back keeps a reference to a variable as it was written.
    pipeline.set_text("source.url", "${OLD}");
    pipeline.spawn_with(&format!("{CUTOVER} --no-verify"), &[("OLD", &old.url())]).wait().succeeds();
    assert!(fs::read_to_string(pipeline.folder.join("back.toml")).unwrap().contains("url = \"${OLD}\""));
}
