//! The `where` and `mask` of `[[source.table]]`.

use std::fs;
use std::path::Path;

use crate::harness::{Database, Dialect, Kafka, MySql, Pipeline, Postgres, Sqlite, Way};

const KEY: &str = r#"source.mask_key = "0123456789abcdef""#;
/// The hash of `ada@example.org` under that key.
const ADA: &str = "48eef52843ab78cd641876afd0f93ce36cd8f1140d12da77c82ac27f919a849d";

fn texts_in(folder: &Path) -> String {
    let read = |path: &Path| if path.is_dir() { texts_in(path) } else { fs::read_to_string(path).unwrap() };
    fs::read_dir(folder).unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

/// Looks in the target, the lake, all that any process has printed, and these topics.
#[track_caller]
fn assert_no_marker(pipeline: &Pipeline, topics: &[String]) {
    let records = |topic: &String| {
        let records = Kafka::shared().uncommitted_records(topic);
        assert!(!records.is_empty(), "{topic}");
        let parts = records.iter().flat_map(|it| [rdkafka::Message::key(it), rdkafka::Message::payload(it)]);
        parts.flatten().map(String::from_utf8_lossy).collect::<String>()
    };
    for text in topics.iter().map(records).chain([texts_in(&pipeline.folder), pipeline.target.dump(&[])]) {
        let text = text.to_lowercase();
        // A SQLite load's cursor is in hex.
        if let Some(at) = text.find("marker").or(text.find("6d61726b6572")) {
            panic!("{}", String::from_utf8_lossy(&text.as_bytes()[at.saturating_sub(300)..text.len().min(at + 100)]));
        }
    }
}

fn leaves_no_marker(source: Database, capture: &str) {
    let people = (0..900).map(|n| match n % 3 {
        0 => format!("('marker{n}', 'US', 'marker', 'marker', 'marker', 1)"),
        _ => format!("('marker{n}', 'EU', 'marker', 'marker', 'shown', 1)"),
    });
    // Every chunk of it ends with a row that is filtered out.
    let visits = (0..900).map(|n| if n % 256 == 9 { format!("('{n:04}', 1)") } else { format!("('{n:04}marker', 0)") });
    source.run(&format!(
        "CREATE TABLE person (email varchar(40) PRIMARY KEY, region varchar(9), card varchar(20), name varchar(20) NOT NULL,
                              note varchar(20), points int, shout varchar(20) GENERATED ALWAYS AS (upper(name)) STORED);
         CREATE TABLE visit (code varchar(20) PRIMARY KEY, is_public int);
         INSERT INTO person (email, region, card, name, note, points) VALUES {}; INSERT INTO visit VALUES {}",
        Vec::from_iter(people).join(", "),
        Vec::from_iter(visits).join(", ")
    ));
    let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Batch);
    let (source, target) = (&pipeline.source, &pipeline.target);
    let set_rules = |more: &str| {
        pipeline.set(&format!(
            r#"source.table = [{{ name = "visit", where = "is_public = 1" }}, {{ name = "person", exclude_columns = ["region"], where = "region = 'EU'", mask = {{ email = "hash", card = "redact", name = "null"{more} }} }}]"#
        ));
    };
    set_rules("");
    for line in [KEY, r#"sink.on_error = "park""#, r#"source.load_rate = "20kB/s""#, "topics.partitions = 1"] {
        pipeline.set(line);
    }
    pipeline.set_text("source.capture", capture);
    if capture == "triggers" {
        let lake = format!("file://{}/lake", pipeline.folder.display());
        pipeline.set(&format!(r#"source.rule = [{{}}, {{ transfer = "data_lake", lake = {lake:?} }}]"#));
    }
    assert!(pipeline.txtrail("check").succeeds().contains("shout"));
    let producer = pipeline.spawn("produce");
    Kafka::shared().await_text(&pipeline.log_topic(), r#""after":[""#);
    producer.kill();
    pipeline.set(r#"source.load_rate = "1GB/s""#);
    pipeline.catch_up();
    assert_eq!((target.count("person"), target.count("visit")), (600, 4));

    target.run("ALTER TABLE person ADD CHECK (points <> 13)");
    pipeline.replicate(
        "INSERT INTO person (email, region, name, points) VALUES ('ada@example.org', 'EU', 'marker', 2);
         UPDATE person SET region = 'EU', note = 'enters' WHERE email = 'marker0';
         UPDATE person SET region = 'US', note = 'marker' WHERE email = 'marker1';
         UPDATE person SET email = 'marker-moved', note = 'moves' WHERE email = 'marker2';
         DELETE FROM person WHERE email = 'marker3'; UPDATE person SET points = 13 WHERE email = 'marker4'",
    );
    let history = "SELECT header__change_oper, note FROM person__ct WHERE points < 13 AND header__change_oper <> 'B'
                   ORDER BY header__change_seq";
    assert_eq!(target.rows(history), ["I|NULL", "I|enters", "D|shown", "U|moves"]);
    assert!(pipeline.txtrail("errors list").succeeds().contains("person"));
    target.run("ALTER TABLE person DROP CONSTRAINT person_points_check");
    pipeline.txtrail("errors retry --all").succeeds();

    set_rules(r#", pin = "redact""#);
    let edits = ["ADD pin varchar(20) DEFAULT 'marker'", "RENAME COLUMN card TO iban", "RENAME COLUMN region TO area"];
    if (source.dialect(), capture) == (Dialect::MySql, "triggers") {
        // Its triggers name the old columns otherwise.
        let sql = format!("ALTER TABLE person {}", edits.join(", "));
        pipeline.txtrail(&format!("alter {}", sql.replace(' ', "/**/"))).succeeds();
    } else {
        edits.iter().for_each(|edit| source.run(&format!("ALTER TABLE person {edit}")));
    }
    source.run("ALTER TABLE person RENAME TO client");
    pipeline.replicate(
        "INSERT INTO client (email, area, iban, name, note) VALUES
         ('marker-in', 'EU', 'marker', 'marker', 'late'), ('marker-out', 'US', 'marker', 'marker', 'marker')",
    );
    let replica = if target.has_table("client") { "client" } else { "person" };
    assert_eq!(target.column_names(replica), ["email", "iban", "name", "note", "points", "pin"]);
    assert_eq!(target.count(&format!("{replica} WHERE iban = '***' AND name IS NULL AND pin = '***'")), 601);
    // Triggers stage the first changes after a rename under the old name.
    if capture == "triggers" {
        pipeline.replicate("UPDATE client SET points = 3 WHERE note = 'late'");
    }
    target.run(&format!("DELETE FROM {replica} WHERE note IS NULL OR note = 'late'; DELETE FROM visit"));
    pipeline.txtrail("verify --repair").succeeds();
    assert_eq!(
        target.rows(&format!("SELECT email, iban, pin FROM {replica} WHERE points = 2")),
        [format!("{ADA}|NULL|***")]
    );
    assert_eq!((target.count(replica), target.count("visit")), (602, 4));

    if capture == "triggers" {
        let lake = texts_in(&pipeline.folder.join("lake"));
        assert!(
            lake.contains(&format!(r#""data":{{"email":"{ADA}","card":null,"name":null,"note":null,"points":2}}"#))
        );
        assert!(lake.contains(r#":"***","name":null,"note":"late""#), "{lake}");
    }
    let schema = match source.dialect() {
        Dialect::Postgres => "public.".into(),
        Dialect::MySql => format!("{}.", source.name()),
        Dialect::Sqlite => "main.".into(),
    };
    let topics = ["person", "client", "visit"].map(|table| format!("{}.{schema}{table}", pipeline.name));
    assert_no_marker(&pipeline, &[&topics[..], &[pipeline.log_topic(), pipeline.state_topic()]].concat());
}

#[test]
fn no_marker_leaves_the_wal() {
    leaves_no_marker(Postgres::shared().database(""), "log");
}

#[test]
fn no_marker_leaves_sqlite() {
    leaves_no_marker(Sqlite::database(""), "triggers");
}

#[test]
fn no_marker_leaves_the_binlog() {
    leaves_no_marker(MySql::mariadb().database(""), "log");
}

#[test]
#[ignore = "scripts/test --all"]
fn no_marker_leaves_the_staging_tables_of_postgres() {
    leaves_no_marker(Postgres::shared().database(""), "triggers");
}

#[test]
#[ignore = "scripts/test --all"]
fn no_marker_leaves_the_staging_tables_of_mariadb() {
    leaves_no_marker(MySql::mariadb().database(""), "triggers");
}

#[test]
#[ignore = "scripts/test --all"]
fn no_marker_leaves_the_binlog_of_oracle() {
    leaves_no_marker(MySql::oracle().database(""), "log");
}

#[test]
fn mistakes_changed_rules_and_dropped_columns() {
    let pipeline = Pipeline::going(
        Way::Direct,
        "CREATE TABLE t (id int PRIMARY KEY, n int, email text, card text);
         INSERT INTO t VALUES (1, 1, 'ada@example.org', 'marker'), (2, 2, NULL, 'marker')",
    );
    let set_rule = |rule: &str| pipeline.set(&format!(r#"source.table = [{{ name = "t", {rule} }}]"#));
    let rows = || pipeline.target.rows("TABLE t ORDER BY 1");
    pipeline.set(KEY);
    for (rule, words) in [
        (r#"where = "m = 1""#, "no column m"),
        (r#"where = "n = 'one'""#, "another type"),
        (r#"mask = { emial = "hash" }"#, "did you mean `email`"),
        (r#"mask = { id = "redact" }"#, "part of the key"),
    ] {
        set_rule(rule);
        let line = pipeline.configuration().lines().position(|it| it.starts_with("table =")).unwrap() + 1;
        for command in ["check", "run --until-caught-up"] {
            let outcome = pipeline.txtrail(command);
            let said = outcome.output.clone() + &outcome.log;
            assert!(said.contains(words) && said.contains(&format!("line {line}")), "{command}: {said}");
            outcome.refuses(&[]);
        }
    }
    pipeline.set(r#"source.table = [{ name = "u*", where = "n = 1" }]"#);
    assert!(pipeline.txtrail("check").succeeds().contains("matches no table"));

    set_rule(r#"where = "n = 1", mask = { email = "hash", card = "redact" }"#);
    pipeline.catch_up();
    assert_eq!(rows(), [format!("1|1|{ADA}|***")]);
    assert!(!pipeline.try_catch_up().log.contains("loaded"));
    set_rule(r#"where = "n > 0", mask = { email = "hash", card = "redact" }"#);
    assert_eq!(pipeline.differences(""), ["t unknown"]);
    assert!(pipeline.try_catch_up().log.contains("keep what they have"));
    assert_eq!(rows().len(), 2);
    pipeline.set(r#"source.mask_key = "another key, as long""#);
    pipeline.catch_up();
    assert!(!rows()[0].contains(ADA));

    // The change before the drop is still to be published when the mask is taken out.
    pipeline.source.run("BEGIN; INSERT INTO t VALUES (3, 3, NULL, 'marker'); ALTER TABLE t DROP card; COMMIT");
    pipeline.try_catch_up().refuses(&["no column card", "take it out"]);
    pipeline.source.run("INSERT INTO t VALUES (4, 0, NULL); ALTER TABLE t DROP n; INSERT INTO t VALUES (5, NULL)");
    set_rule(r#"where = "n > 0""#);
    pipeline.try_catch_up().refuses(&["no column n"]);
    set_rule(r#"where = "id <> 4""#);
    pipeline.catch_up();
    assert_eq!(rows(), ["1|ada@example.org", "2|NULL", "3|NULL", "5|NULL"]);
    assert_no_marker(&pipeline, &[]);
}

#[test]
fn a_mask_that_goes_with_its_column_hides_the_backlog_and_rules_outlast_a_gap() {
    let pipeline = Pipeline::postgres("CREATE TABLE t (id int PRIMARY KEY, n int, name text, card text)");
    pipeline.set(r#"source.table = [{ name = "t", where = "n = 1", mask = { name = "redact", card = "redact" } }]"#);
    pipeline.catch_up();
    pipeline.set(r#"source.table = [{ name = "t", where = "n = 1", mask = { name = "redact" } }]"#);
    pipeline.replicate(
        "INSERT INTO t VALUES (1, 1, 'marker', 'marker'), (2, 2, 'marker', 'marker'); ALTER TABLE t DROP card;
         ALTER TABLE t RENAME n TO m; ALTER TABLE t RENAME name TO alias; ALTER TABLE t RENAME TO u",
    );
    let accept_gap = || {
        let slot = pipeline.slot();
        pipeline
            .source
            .await_value(&format!("SELECT active FROM pg_replication_slots WHERE slot_name = '{slot}'"), "f");
        pipeline.source.run(&format!("SELECT pg_drop_replication_slot('{slot}')"));
        pipeline.txtrail("reload --all --accept-gap").succeeds();
    };
    pipeline.source.run("INSERT INTO u VALUES (3, 1, 'marker'), (4, 2, 'marker')");
    accept_gap();
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO u VALUES (5, 1, 'marker'), (6, 2, 'marker')");
    assert_eq!(pipeline.target.rows("SELECT id, alias FROM u ORDER BY 1"), ["1|***", "3|***", "5|***"]);
    pipeline.source.run("ALTER TABLE u RENAME alias TO unseen");
    accept_gap();
    pipeline.try_catch_up().fails(&["may now be the column unseen"]);
    assert_no_marker(&pipeline, &[pipeline.log_topic(), pipeline.state_topic()]);
}

#[test]
fn cascades_and_partial_rows_of_mysql_pass_the_rules() {
    let source = MySql::mariadb().database(
        "CREATE TABLE shop (id int PRIMARY KEY);
         CREATE TABLE sale (id int PRIMARY KEY, shop int, is_public int, card text,
                            FOREIGN KEY (shop) REFERENCES shop (id) ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE line (id int PRIMARY KEY, sale int, FOREIGN KEY (sale) REFERENCES sale (id) ON DELETE CASCADE);
         INSERT INTO shop VALUES (1), (2), (3); INSERT INTO line VALUES (0, NULL);
         INSERT INTO sale VALUES (1, 1, 1, 'marker'), (2, 1, 0, 'marker'), (3, 2, 1, 'marker'), (4, 3, 0, 'marker');
         INSERT INTO line VALUES (1, 1), (2, 2), (3, 3)",
    );
    let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Direct);
    let ids = |table: &str| pipeline.target.rows(&format!("SELECT id FROM {table} ORDER BY 1"));
    pipeline.set(KEY);
    pipeline.set(r#"source.table = [{ name = "sale", where = "is_public", mask = { shop = "hash", card = "null" } }]"#);
    pipeline.catch_up();
    let log = {
        pipeline.source.run("UPDATE shop SET id = 9 WHERE id = 2; DELETE FROM shop WHERE id = 1");
        pipeline.try_catch_up().log
    };
    assert!(log.contains("line will be loaded again") && !log.contains("sale will be loaded again"), "{log}");
    assert_eq!((ids("sale"), ids("line")), (vec!["3".into()], vec!["0".into(), "3".into()]));
    assert!(pipeline.differences("").is_empty());

    pipeline.replicate(
        "ALTER TABLE sale ADD shout text AS (upper(card)) VIRTUAL; UPDATE sale SET shop = 3 WHERE id = 3;
         SET binlog_row_image = MINIMAL; UPDATE sale SET is_public = 1 WHERE id = 4",
    );
    assert_eq!(ids("sale"), ["3", "4"]);
    assert_eq!(pipeline.events("gap"), 1);
    assert_no_marker(&pipeline, &[]);
}

#[test]
fn the_sources_rules_hold_under_a_sinks_own_with_versions_and_constants() {
    let pipeline = Pipeline::going(
        Way::Direct,
        "CREATE TABLE t (email text PRIMARY KEY, n int, name text, essay text); ALTER TABLE t ALTER essay SET STORAGE EXTERNAL;
         INSERT INTO t VALUES ('ada@example.org', 0, 'marker', repeat('x', 9000)), ('marker', 1, 'marker', '')",
    );
    pipeline.set(KEY);
    pipeline.set(r#"source.table = [{ name = "t", where = "n > 0", mask = { email = "hash", name = "redact" } }]"#);
    pipeline.set(r#"sink.table = [{ name = "t", where = "n <> 2", mask = { essay = "last4" } }]"#);
    pipeline.set(r#"sink.write = ["replica", "versions"]"#);
    pipeline.set(r#"sink.constants = { tenant = "a" }"#);
    pipeline.catch_up();
    pipeline.replicate("UPDATE t SET n = n + 1");
    let rows = "SELECT tenant, email, name, length(essay) FROM t";
    assert_eq!(pipeline.target.rows(rows), [format!("a|{ADA}|***|9000")]);
    let versions = "SELECT length(essay), header__valid_to IS NULL FROM t__versions ORDER BY 1";
    assert_eq!(pipeline.target.rows(versions), ["0|f", "9000|t"]);
    pipeline.target.run("DELETE FROM t");
    pipeline.txtrail("verify --repair").succeeds();
    assert_eq!(pipeline.target.rows(rows), [format!("a|{ADA}|***|9000")]);
    assert_no_marker(&pipeline, &[]);
}
