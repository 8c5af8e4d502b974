use serde_json::{Value, json};

use super::T;
use crate::harness::{
    Background, Database, Dialect, Kafka, MySql, Pipeline, Postgres, Sqlite, Way, create_role, pause, test_each_flavor,
};

const SHAPES: &str = "CREATE TABLE loose (v int); INSERT INTO loose VALUES (0);
    CREATE TABLE coded (code int NOT NULL); CREATE UNIQUE INDEX by_code ON coded (code);
    ALTER TABLE coded REPLICA IDENTITY USING INDEX by_code;
    CREATE TABLE bare (id int PRIMARY KEY); ALTER TABLE bare REPLICA IDENTITY NOTHING;
    CREATE TABLE whole (id int PRIMARY KEY); ALTER TABLE whole REPLICA IDENTITY FULL;
    CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE part1 PARTITION OF parts FOR VALUES FROM (0) TO (10)";
const MIGRATION: &str = r#"ALTER TABLE coded RENAME TO "Re named"; REINDEX INDEX CONCURRENTLY by_code;
    CREATE TABLE part2 PARTITION OF parts FOR VALUES FROM (10) TO (20); ALTER TABLE parts DETACH PARTITION part1;
    CREATE UNIQUE INDEX by_id ON t (id); ALTER TABLE t REPLICA IDENTITY USING INDEX by_id"#;

/// Everything but the rows.
fn catalog(source: &Database) -> Vec<String> {
    let lines =
        |dump: String| dump.lines().filter(|it| !it.starts_with(['\\', '-'])).map(Into::into).collect::<Vec<_>>();
    match source.dialect() {
        Dialect::Postgres => {
            let slots = source.rows("SELECT slot_name FROM pg_replication_slots WHERE database = current_database()");
            [lines(source.dump(&["--schema-only"])), slots].concat()
        }
        Dialect::MySql => source.rows(
            "SHOW TABLES; SELECT TRIGGER_NAME FROM information_schema.TRIGGERS WHERE TRIGGER_SCHEMA = DATABASE() ORDER BY 1;
             SELECT ROUTINE_NAME FROM information_schema.ROUTINES WHERE ROUTINE_SCHEMA = DATABASE()",
        ),
        Dialect::Sqlite => source.rows("SELECT sql FROM sqlite_schema ORDER BY name"),
    }
}

fn direct(source: &Database) -> Pipeline {
    Pipeline::between(source.clone(), Sqlite::database(""), Way::Direct)
}

fn by_triggers(source: &Database) -> Pipeline {
    let pipeline = direct(source);
    pipeline.set_text("source.capture", "triggers");
    pipeline
}

#[track_caller]
fn report(pipeline: &Pipeline, options: &str) -> Value {
    serde_json::from_str(&pipeline.txtrail(&format!("remove --json {options}")).succeeds()).unwrap()
}

/// Dies after each step in turn, and has the application write in between.
fn remove_haltingly(pipeline: &Pipeline, write: &str) {
    let dies = [("TXTRAIL_FAILPOINT", "remove.after_step:1")];
    while pipeline.spawn_with("remove --yes", &dies).wait().status.code().is_none() {
        pipeline.source.run(write);
    }
    assert!(pipeline.txtrail("remove --yes").succeeds().contains("nothing of"));
}

/// The start fails and puts nothing back; after the gap is accepted, it is on record.
fn assert_restart_is_no_silent_gap(pipeline: &Pipeline) {
    pipeline.source.run("INSERT INTO t VALUES (77, 'missed')");
    let before = catalog(&pipeline.source);
    pipeline.try_catch_up().fails(&["--accept-gap"]);
    assert_eq!(catalog(&pipeline.source), before);
    assert_eq!(report(pipeline, "")["source"], json!([]));
    pipeline.txtrail("reload --all --accept-gap").succeeds();
    pipeline.catch_up();
    pipeline.assert_equal(&["t"]);
    assert!(pipeline.events("gap") > 0);
}

#[test]
fn the_log_of_postgres_is_left_as_it_was_by_the_last_of_two_pipelines() {
    let [source, twin] = [(); 2].map(|()| Postgres::shared().database(&format!("{T}; {SHAPES}")));
    let (first, second) = (direct(&source).loaded(), direct(&source));
    second.set(r#"source.tables = ["t", "loose"]"#);
    let running = second.spawn("run");
    second.await_equal(&["t", "loose"]);
    second.txtrail("remove --yes").fails(&["is running", "nothing was removed"]);
    assert_eq!(report(&first, "")["warnings"], json!([]));
    [&source, &twin].iter().for_each(|it| it.run(&format!("{MIGRATION}; UPDATE t SET v = 'unread'")));

    let before = catalog(&source);
    let listing = first.txtrail("remove").succeeds();
    for phrase in [&*first.slot(), "part1", "Re named", "slot holds (1)", "changes to public.loose", "--yes"] {
        assert!(listing.contains(phrase), "no {phrase} in {listing}");
    }
    assert_eq!(catalog(&source), before);

    // A lock that it waits for holds up no writer.
    let (reader, mut removing) = (source.begin("SELECT FROM bare"), first.spawn("remove --yes"));
    source.await_value(&format!("SELECT count(*) FROM pg_publication WHERE pubname = '{}'", first.slot()), "0");
    pause(300);
    source.run("UPDATE bare SET id = 1");
    assert!(removing.is_running());
    reader.commit();
    assert!(removing.wait().succeeds().contains("Removed:"));
    assert_eq!(
        source.rows("SELECT relname FROM pg_class WHERE relreplident = 'f' ORDER BY 1"),
        ["loose", "notes", "t", "whole"]
    );
    source.run("UPDATE loose SET v = 1; UPDATE t SET v = 'later'");
    second.await_equal(&["t", "loose"]);
    running.stop();

    assert_restart_is_no_silent_gap(&first);
    second.txtrail("remove --yes").succeeds();
    remove_haltingly(&first, "UPDATE loose SET v = v + 1; UPDATE bare SET id = 1; DELETE FROM parts");
    assert_eq!(catalog(&source), catalog(&twin));
}

#[test]
fn what_others_made_stays_and_so_does_a_sink_in_the_same_database() {
    let source =
        Postgres::shared().database(&format!("{T}; CREATE TABLE u (id int PRIMARY KEY); CREATE TABLE loose (v int)"));
    let theirs = format!("theirs_{}", source.name());
    source.run(&format!(
        "CREATE PUBLICATION {theirs} FOR TABLE t WITH (publish = 'insert, update');
         SELECT pg_create_logical_replication_slot('{theirs}', 'pgoutput')"
    ));
    let (before, pipeline) = (catalog(&source), direct(&source));
    ["source.slot", "source.publication"].iter().for_each(|key| pipeline.set_text(key, &theirs));
    pipeline.catch_up();
    assert!(report(&pipeline, "--yes")["warnings"].to_string().contains("keeps WAL"));
    assert_eq!(catalog(&source), before);
    source.run("UPDATE t SET v = 'missed'; DELETE FROM t; INSERT INTO u VALUES (1)");
    pipeline.try_catch_up().fails(&["was removed", "--accept-gap"]);
    assert_eq!(catalog(&source), before);
    source.run(&format!("SELECT pg_drop_replication_slot('{theirs}'); DROP PUBLICATION {theirs}"));

    let pipeline = Pipeline::between(source.clone(), source.clone(), Way::Direct);
    pipeline.set_text("sink.schema", "copy");
    ["source.slot", "source.publication"].iter().for_each(|key| pipeline.set_text(key, &theirs));
    pipeline.catch_up();
    source.run("CREATE PUBLICATION later FOR TABLE loose");
    let target =
        || source.dump(&["--data-only", "-n", "copy", "-t", "copy.*", "-t", "txtrail.(checkpoints|tables|events)"]);
    let rows = |dump: String| dump.lines().filter(|line| !line.starts_with('\\')).collect::<String>();
    let copied = rows(target());
    assert!(report(&pipeline, "--yes")["kept"].to_string().contains("the publication later has the table"));
    source.run("UPDATE loose SET v = 1");
    assert_eq!(rows(target()), copied);
    assert!(!catalog(&source).concat().contains(&theirs) && !source.has_table("txtrail.notes"));
}

#[test]
fn a_role_that_is_no_superuser_removes_its_own_or_prints_the_sql() {
    let source = Postgres::shared().database(T);
    let role = create_role(&source, "REPLICATION");
    source.run(&format!("GRANT SELECT ON t TO {}", role.user()));
    let (before, pipeline) = (catalog(&source), direct(&role));
    pipeline.set("source.manage = false");
    let check: Value = serde_json::from_str(&pipeline.txtrail("check --json").output).unwrap();
    source.run(check["parts"][0]["setup"][0].as_str().unwrap());
    pipeline.catch_up();
    let (prepared, outcome) = (catalog(&source), pipeline.txtrail("remove --yes"));
    let script = outcome.output.split_once("-- begin").unwrap().1.to_owned();
    outcome.fails(&["manage = false"]);
    assert_eq!(catalog(&source), prepared);
    source.run(&script);
    assert_eq!(catalog(&source), before);
    pipeline.txtrail("remove --yes").succeeds();

    source.run(&format!("ALTER TABLE t OWNER TO {0}; GRANT CREATE ON DATABASE {1} TO {0}", role.user(), source.name()));
    let before = catalog(&source);
    for pipeline in [direct(&role).loaded(), by_triggers(&role).loaded()] {
        pipeline.txtrail("remove --yes").succeeds();
    }
    assert_eq!(catalog(&source), before);
}

/// `caller` makes something of the application's that stages a call, and `undo` drops that.
fn triggers_go_with_the_last_of_two_pipelines(source: Database, [caller, undo]: [&str; 2]) {
    source.run("CREATE TABLE u (id int PRIMARY KEY)");
    let (before, first, second) = (catalog(&source), by_triggers(&source).loaded(), by_triggers(&source));
    let running = second.spawn("run");
    second.await_equal(&["t", "u"]);
    second.txtrail("remove --yes").fails(&["is running"]);
    source.run("INSERT INTO t VALUES (2, 'unread'); ALTER TABLE u RENAME TO w");
    assert!(report(&first, "")["warnings"].to_string().contains("staged operations (1)"));
    let writer = source.clone();
    let writes = Background::repeat(move || writer.run("UPDATE t SET v = 'busy' WHERE id = 1"));
    assert_eq!(report(&first, "--yes")["removed"], true);
    drop(writes);
    second.await_equal(&["t", "w"]);
    let staged = |table| if source.dialect() == Dialect::Postgres { format!("txtrail.{table}") } else { table };
    for table in ["ReplicatedRows3_mst", "ShadowValues"] {
        source.await_value(&format!("SELECT count(*) FROM {}", staged(table.into())), "0");
    }
    running.stop();
    assert_restart_is_no_silent_gap(&first);
    assert_eq!(report(&direct(&first.target), "")["source"], json!([]), "a sink's tables are no staging tables");

    first.set("source.manage = false");
    source.run(report(&first, "")["sql"].as_str().unwrap());
    first.txtrail("remove --yes").succeeds();
    source.run(caller);
    second.txtrail("remove --yes").fails(&["caller", "would fail"]);
    source.run(&format!("{undo}; ALTER TABLE w RENAME TO u"));
    remove_haltingly(&second, "UPDATE t SET v = 'between'");
    second.try_catch_up().fails(&["--accept-gap"]);
    assert_eq!(catalog(&source).join("\n").replace("\"u\"", "u"), before.join("\n"));
}

#[test]
fn triggers_of_postgres() {
    let caller =
        "CREATE PROCEDURE caller() LANGUAGE plpgsql AS $$ BEGIN PERFORM txtrail.call_method('m', '{}'); END $$";
    let parts =
        "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id); CREATE TABLE part PARTITION OF parts DEFAULT";
    let source = Postgres::shared().database(&format!("{T}; {parts}"));
    triggers_go_with_the_last_of_two_pipelines(source, [caller, "DROP PROCEDURE caller"]);
}

fn triggers_of_mysql(server: &MySql) {
    let (source, caller) = (server.database(T), "CREATE PROCEDURE caller() CALL txtrail_call_method('m', '{}')");
    let by_log = Pipeline::between(source.clone(), server.database(""), Way::Direct);
    let running = by_log.spawn("run");
    by_log.await_equal(&["t"]);
    by_log.txtrail("remove --yes").fails(&["is running"]);
    running.stop();
    assert!(by_log.txtrail("remove --yes").succeeds().contains("nothing of"));
    assert_eq!(report(&by_triggers(&by_log.target), "")["source"], json!([]), "a sink's tables are no staging tables");
    triggers_go_with_the_last_of_two_pipelines(source, [caller, "DROP PROCEDURE caller"]);
}
test_each_flavor!(triggers_of_mysql);

#[test]
fn triggers_of_sqlite() {
    let caller =
        "CREATE TRIGGER caller AFTER DELETE ON t BEGIN INSERT INTO txtrail_call_method VALUES ('m', '{}', '*'); END";
    triggers_go_with_the_last_of_two_pipelines(Sqlite::database(T), [caller, "DROP TRIGGER caller"]);
}

#[test]
#[ignore = "scripts/test --all"]
fn only_its_own_topics_go() {
    let eu = "CREATE SCHEMA eu; CREATE TABLE eu.orders (id int PRIMARY KEY); CREATE TABLE old (id int PRIMARY KEY)";
    let (shop, mut longer) = (Pipeline::postgres(&format!("{T}; {eu}")), Pipeline::postgres(T));
    let (kafka, name) = (Kafka::shared(), &shop.name);
    longer.name = format!("{name}.eu");
    [&shop, &longer].iter().for_each(|it| it.set("topics.partitions = 1"));
    longer.catch_up();
    shop.catch_up();
    kafka.create_topic(&format!("{name}.orders.v1"), 1, "delete");
    assert_eq!(report(&shop, "--topics")["warnings"], json!([]));
    shop.source.run("DROP TABLE old; INSERT INTO t VALUES (2, 'not applied')");
    shop.txtrail("produce --until-caught-up").succeeds();

    let removed = report(&shop, "--yes --topics");
    let topics = removed["topics"].as_array().unwrap().iter().map(|it| &it.as_str().unwrap()[name.len()..]);
    let topics: Vec<_> = topics.filter(|topic| *topic != ".transaction").collect();
    assert_eq!(topics, [".eu.orders", ".public.old", ".public.t", ".log", ".state"]);
    assert_eq!(removed["groups"], json!([format!("{name}.main")]));
    assert!(removed["warnings"].to_string().contains("sink main has not applied"), "{removed}");
    let again = report(&shop, "--yes --topics");
    assert!(again["topics"] == json!([]) && again["kept"].to_string().contains("orders.v1"), "{again}");
    assert_eq!(report(&longer, "--topics")["groups"], json!([format!("{name}.eu.main")]));
    longer.replicate("INSERT INTO t VALUES (2, 'goes on')");
    longer.assert_equal(&["t"]);

    shop.try_catch_up().fails(&["reload --all"]);
    shop.txtrail("reload --all --accept-gap").succeeds();
    shop.catch_up();
    shop.assert_equal(&["t"]);
    let gaps = shop.events("gap");
    assert!(gaps > 0);

    // The same, if the gap is accepted ahead of the start.
    shop.txtrail("remove --yes --topics").succeeds();
    shop.txtrail("reload --all --accept-gap").succeeds();
    shop.replicate("INSERT INTO t VALUES (3, 'missed')");
    shop.assert_equal(&["t"]);
    assert!(shop.events("gap") > gaps);
}

#[test]
fn records_of_a_newer_format_are_neither_used_nor_removed() {
    let pipeline = direct(&Postgres::shared().database(T)).loaded();
    let before = catalog(&pipeline.source);
    for table in ["txtrail.identities", "txtrail.pipelines", "txtrail.publications"] {
        pipeline.source.run(&format!("UPDATE {table} SET version = 2"));
        for command in ["run --until-caught-up", "remove --yes"] {
            pipeline.txtrail(command).fails(&[table, "newer format", "upgrade txtrail"]);
        }
        pipeline.source.run(&format!("UPDATE {table} SET version = 1"));
    }
    assert_eq!(catalog(&pipeline.source), before);
    pipeline.catch_up();
}
