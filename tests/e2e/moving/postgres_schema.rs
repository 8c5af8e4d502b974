//! What `schema apply` and `cutover` make of a schema within PostgreSQL.

use std::collections::BTreeSet;

use crate::harness::{Database, PASSWORD, Pipeline, Postgres, Process, Way, unique_name};

const EVERYTHING: &str = include_str!("postgres_schema.sql");
const PARTITIONS: &str = "CREATE TABLE visits (
        id serial, day int, customer int REFERENCES customers, PRIMARY KEY (id, day), UNIQUE (customer, day)
    ) PARTITION BY RANGE (day);
    CREATE TABLE early PARTITION OF visits FOR VALUES FROM (0) TO (10);
    CREATE TABLE late PARTITION OF visits FOR VALUES FROM (10) TO (20) PARTITION BY RANGE (day);
    CREATE TABLE later PARTITION OF late DEFAULT;
    CREATE INDEX by_day ON visits (day);
    CREATE TRIGGER noted AFTER UPDATE ON visits FOR EACH ROW EXECUTE FUNCTION note();
    CREATE TABLE notes (id int PRIMARY KEY, visit int, day int, FOREIGN KEY (visit, day) REFERENCES visits);
    INSERT INTO visits (day, customer) VALUES (1, 1), (11, 2);
    CREATE MATERIALIZED VIEW slow AS SELECT pg_sleep(9)::text FROM visits WHERE day = 21";

/// Makes a database on each server that one plain role owns, and runs the SQL in the first as that role.
fn moving(old: &Postgres, new: &Postgres, sql: &str) -> Pipeline {
    let owner = unique_name("owner");
    let [source, target] = [old, new].map(|server| {
        let database = server.database("");
        let _ = database.try_rows(&format!("CREATE ROLE {owner} LOGIN REPLICATION PASSWORD '{PASSWORD}'"));
        database.run(&format!("ALTER DATABASE {} OWNER TO {owner}", database.name()));
        database.as_user(&owner)
    });
    source.run(sql);
    let pipeline = Pipeline::between(source, target, Way::Direct);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline
}

fn spawn(pipeline: &Pipeline, arguments: &str) -> Process {
    pipeline.spawn_with(arguments, &[("PATH", Postgres::newest().server.folder.join("bin").to_str().unwrap())])
}

#[track_caller]
fn run(pipeline: &Pipeline, arguments: &str) -> String {
    spawn(pipeline, arguments).wait().succeeds()
}

fn lines_of_dump(database: &Database) -> BTreeSet<String> {
    let dump = database.dump(&["--schema-only", "--exclude-schema=txtrail", "--no-publications"]);
    let lines = dump.lines().filter(|it| !it.starts_with("--") && !it.starts_with('\\'));
    lines.map(|it| it.trim_end_matches(',').into()).collect()
}

/// Compares the target with what the source's dump gives on the target's server.
#[track_caller]
fn assert_restored(pipeline: &Pipeline, server: &Postgres, unlike: &[&str]) {
    let restored = server.database("");
    restored.run(&format!("ALTER DATABASE {} OWNER TO {}", restored.name(), pipeline.source.user()));
    let dump = pipeline.source.dump(&["--schema-only", "--exclude-schema=txtrail", "--no-publications"]);
    restored.run(&dump);
    let (wanted, found) = (lines_of_dump(&restored), lines_of_dump(&pipeline.target));
    let mut differing: Vec<_> = wanted.symmetric_difference(&found).collect();
    differing.retain(|line| !unlike.iter().any(|it| line.contains(it)));
    assert!(differing.is_empty(), "{differing:#?}");
}

#[test]
fn a_plain_owner_moves_every_kind_of_object_to_the_newest_version_and_back() {
    let pipeline = moving(Postgres::shared(), Postgres::newest(), &format!("{EVERYTHING}{PARTITIONS}"));
    let (old, new) = (&pipeline.source, &pipeline.target);
    new.run(&format!("ALTER DATABASE {} SET timezone = 'Asia/Tokyo'", new.name()));
    // PostgreSQL 14 has no such grant.
    let superuser = old.as_user("postgres");
    if superuser.try_rows(&format!("GRANT SET ON PARAMETER session_replication_role TO {}", old.user())).is_err() {
        superuser.run(&format!("ALTER ROLE {} SUPERUSER", old.user()));
    }
    let before = lines_of_dump(old);
    run(&pipeline, "schema apply");
    let running = pipeline.spawn("run");
    run(&pipeline, "wait");
    run(&pipeline, "schema apply");
    assert!(run(&pipeline, "schema apply").contains("No step is due"));
    old.run(
        "CREATE TABLE last PARTITION OF visits FOR VALUES FROM (20) TO (30); ALTER TYPE mood ADD VALUE 'calm' BEFORE 'glad'",
    );
    run(&pipeline, "schema apply");
    old.run("INSERT INTO customers (email) VALUES ('c@x'); INSERT INTO visits (day, customer) VALUES (21, 3)");

    old.run("INSERT INTO orders (customer, total) VALUES (3, 1)");

    let cutover = spawn(&pipeline, "cutover --yes --way-back back.toml --leave-behind public.scratch").wait();
    assert!(cutover.log.contains("public.slow was not refreshed"), "{}", cutover.log);
    cutover.succeeds();
    running.wait().succeeds();
    assert_eq!(new.value("SELECT (SELECT count(*) FROM audit), * FROM grand"), "1|3");
    assert_eq!(new.value("SELECT nextval('countdown'), nextval('unused'), nextval('customers_id_seq')"), "98|7|4");
    assert!(new.try_rows("INSERT INTO visits (day, customer) VALUES (12, 9)").unwrap_err().contains("foreign key"));
    run(&pipeline, "schema diff --config back.toml");

    // A row that is older than its domain's constraint stays as it is.
    new.run("UPDATE customers SET code = 'b' WHERE id = 1");
    let running = pipeline.spawn("run --config back.toml");
    run(&pipeline, "cutover --yes --config back.toml --leave-behind public.scratch");
    running.wait().succeeds();
    assert_eq!(old.value("SELECT nextval('countdown'), nextval('unused')"), "96|8");
    let lost: Vec<_> = before.difference(&lines_of_dump(old)).cloned().collect();
    assert!(lost.is_empty(), "{lost:#?}");
    // A restore takes from the owner the MAINTAIN that the old version does not have.
    assert_restored(&pipeline, Postgres::newest(), &["UPDATE ON TABLE public.customers"]);
}

#[test]
#[ignore = "scripts/test --all"]
fn tables_that_the_sink_made_get_what_they_lack() {
    let pipeline = moving(Postgres::newest(), Postgres::newest(), EVERYTHING);
    pipeline.source.run("ALTER TABLE customers DROP shout");
    pipeline.catch_up();
    let running = pipeline.spawn("run");
    pipeline.source.run("UPDATE customers SET name = 'x'");
    pipeline.await_equal(&["customers"]);
    run(&pipeline, "schema apply");
    pipeline.source.run(
        "ALTER TABLE orders ADD paid bool NOT NULL DEFAULT false CHECK (paid IS NOT NULL);
         ALTER TABLE customers ALTER state SET DEFAULT 'old'; ALTER INDEX by_customer RENAME TO of_customer;
         CREATE TABLE added (id serial PRIMARY KEY, name text NOT NULL UNIQUE); INSERT INTO added (name) VALUES ('x');
         CREATE OR REPLACE VIEW fresh AS SELECT id, name, mood FROM customers; ALTER SEQUENCE unused CACHE 5;
         CREATE OR REPLACE PROCEDURE nothing() LANGUAGE plpgsql AS 'BEGIN NULL; END';
         UPDATE customers SET codes = '{b}', pair = (2, 'b') WHERE id = 1;
         REVOKE SELECT (name) ON customers FROM PUBLIC",
    );
    run(&pipeline, "wait");
    run(&pipeline, "schema apply");
    run(&pipeline, "cutover --yes --leave-behind public.scratch");
    running.wait().succeeds();
    // The child has its parent's columns as its own too.
    assert_restored(
        &pipeline,
        Postgres::newest(),
        &["legs integer", "id integer", "NOT NULL id", "birds ALTER COLUMN id"],
    );
    assert!(run(&pipeline, "schema diff").contains("whole schema"));
}

#[test]
#[ignore = "scripts/test --all"]
fn what_no_step_mends_is_listed_with_a_way_out() {
    let pipeline = moving(
        Postgres::shared(),
        Postgres::newest(),
        "CREATE TABLE t (id int PRIMARY KEY, n int) PARTITION BY HASH (id); CREATE TABLE kept (id int PRIMARY KEY);
         CREATE TABLE part PARTITION OF t FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO t VALUES (1, 1);
         CREATE FUNCTION f() RETURNS int RETURN 1; CREATE UNLOGGED TABLE cache AS SELECT lo_create(0)",
    );
    let (old, new, reader) = (&pipeline.source, &pipeline.target, unique_name("reader"));
    old.as_user("postgres").run(&format!(
        "CREATE ROLE {reader}; GRANT SELECT ON kept TO {reader}; CREATE EXTENSION file_fdw;
         CREATE FUNCTION on_ddl() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
         CREATE EVENT TRIGGER watch ON sql_drop EXECUTE FUNCTION on_ddl()"
    ));
    for database in [old, new] {
        database.as_user("postgres").run(
            "CREATE EXTENSION citext; CREATE TABLE units (id int); INSERT INTO units VALUES (1); GRANT SELECT ON units TO PUBLIC;
             ALTER EXTENSION citext ADD TABLE units;
             UPDATE pg_extension SET extconfig = ARRAY['units'::regclass], extcondition = '{WHERE id > 1}' WHERE extname = 'citext'",
        );
    }
    old.as_user("postgres").run("INSERT INTO units VALUES (2)");
    pipeline.set(r#"source.exclude = ["public.units"]"#);
    pipeline.catch_up();
    new.run("CREATE FUNCTION f() RETURNS text RETURN ''; CREATE UNIQUE INDEX stray ON kept (id); CREATE VIEW gone AS TABLE t");
    let listed = run(&pipeline, "schema apply");
    let expected = [
        "public.t is not partitioned",
        "function public.f() differs",
        "index stray on public.kept is only in the target",
        "extension file_fdw: it takes a superuser",
        "event trigger watch",
        &format!("role {reader}"),
        "view public.gone is only in the target",
        "large objects",
        "public.units, of the extension citext, are not captured",
        "public.cache is unlogged",
    ];
    assert!(expected.iter().all(|it| listed.contains(it)), "{listed}");

    new.run("DROP TABLE t CASCADE; DROP FUNCTION f; DROP INDEX stray");
    new.as_user("postgres").run(&format!("CREATE ROLE {reader}"));
    run(&pipeline, "schema apply");
    run(&pipeline, "reload public.t");
    pipeline.catch_up();
    run(&pipeline, "schema diff");
    pipeline.assert_equal(&["part"]);
    assert_eq!(new.value(&format!("SELECT has_table_privilege('{reader}', 'kept', 'SELECT')")), "t");

    pipeline.set(r#"sink.schema = "other""#);
    spawn(&pipeline, "schema diff").wait().refuses(&["`schema`", "differ from the source's"]);
}

#[test]
#[ignore = "scripts/test --all"]
fn a_large_table_is_indexed_beside_the_sink_even_after_a_crash() {
    let pipeline = moving(
        Postgres::shared(),
        Postgres::shared(),
        "CREATE TABLE t (id int PRIMARY KEY, n int CONSTRAINT once UNIQUE, filler text); CREATE INDEX by_filler ON t (filler);
         INSERT INTO t SELECT i, i, repeat('x', 1000) FROM generate_series(1, 5000) i",
    );
    let (old, new) = (&pipeline.source, &pipeline.target);
    run(&pipeline, "schema apply");
    let running = pipeline.spawn("run");
    run(&pipeline, "wait");
    let swap = "BEGIN; UPDATE t SET n = -n WHERE id < 3; UPDATE t SET n = 3 + n WHERE id < 3; COMMIT";

    // A build cannot end before this snapshot does.
    let reader = new.begin("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1");
    let applying = spawn(&pipeline, "schema apply");
    new.await_value("SELECT count(*) FROM pg_index WHERE indisready AND NOT indisvalid", "1");
    old.run(swap);
    pipeline.await_equal(&["t"]);
    applying.kill();
    new.await_value("SELECT count(*) FROM pg_stat_progress_create_index WHERE datname = current_database()", "0");
    reader.commit();

    run(&pipeline, "schema apply");
    old.run(swap);
    pipeline.await_equal(&["t"]);
    run(&pipeline, "schema diff");
    assert_eq!(new.value("SELECT count(*), bool_and(indisvalid) FROM pg_index WHERE indrelid = 't'::regclass"), "3|t");
    running.stop();
}
