//! `history erase`, and what the other commands say of erased values.

use serde_json::{Value, json};

use crate::harness::{Database, Dialect, Kafka, MySql, Pipeline, Postgres, Sqlite, Way};

const PERSON: &str = "CREATE TABLE person (id int PRIMARY KEY, email varchar(40), age int);
    INSERT INTO person VALUES (1, 'secret0', 30), (9, 'other', 90)";
const ERRORS: [&str; 2] = ["ReplicatedRowsErrors", "ShadowValuesErrors"];

#[track_caller]
fn ask(pipeline: &Pipeline, question: &str) -> Value {
    serde_json::from_str(&pipeline.txtrail(&format!("history {question} --json")).succeeds()).unwrap()
}

fn history(target: &Database, table: &str, columns: &str) -> Vec<String> {
    target.rows(&format!("SELECT header__change_oper, {columns} FROM {table}__ct ORDER BY header__change_seq, 1"))
}

/// Lists the rows with this text in a table's history, and in txtrail's own tables.
fn rows_with(target: &Database, table: &str, text: &str) -> Vec<String> {
    let errors =
        ERRORS.map(|it| if target.dialect() == Dialect::Postgres { format!("txtrail.{it}") } else { it.into() });
    let own = ["events", "state"].map(|name| target.own_table(name));
    let history = ["__ct", "_CNX_ACD"].map(|suffix| format!("{table}{suffix}"));
    let rows = [history, own, errors].concat().into_iter().flat_map(|it| target.rows(&format!("SELECT * FROM {it}")));
    rows.filter(|row| row.contains(text)).collect()
}

/// A row changes its key twice, and other rows take the keys that it has left. Its table and columns change too.
fn follows_a_row(pipeline: Pipeline) {
    pipeline.set(r#"sink.write = ["replica", "ct", "acd", "versions"]"#);
    let (pipeline, is_mysql) = (pipeline.loaded(), |it: &Database| it.dialect() == Dialect::MySql);
    let target = &pipeline.target;
    let loaded = target.value("SELECT min(header__valid_from) FROM person__versions").replace(' ', "T") + "Z";
    // MariaDB's commit times are whole seconds.
    std::thread::sleep(std::time::Duration::from_secs(is_mysql(&pipeline.source).into()));
    pipeline.replicate(
        "UPDATE person SET email = 'secret1' WHERE id = 1; UPDATE person SET id = 2 WHERE id = 1;
         INSERT INTO person VALUES (1, 'second', 2); UPDATE person SET id = 3, age = 31 WHERE id = 2;
         UPDATE person SET id = 2 WHERE id = 9",
    );
    let masks = || target.rows("SELECT header__change_seq, header__change_mask FROM person__ct ORDER BY 1, 2");
    let (before, listed) = (masks(), ask(&pipeline, "erase person 3"));
    assert_eq!(listed["sinks"][0]["keys"], json!(["id = 1", "id = 2", "id = 3"]), "{listed}");
    assert_eq!([0, 1].map(|at| listed["sinks"][0]["tables"][at][1].as_u64()), [Some(6); 2], "{listed}");
    let warnings = listed["warnings"].to_string();
    assert!(warnings.contains("still exists in the source") && warnings.contains("still has the row"), "{warnings}");
    let spared = ask(&pipeline, "erase person 1")["warnings"].to_string();
    assert!(spared.contains("went on as (id = 2)"), "{spared}");
    pipeline.catch_up();
    assert_eq!(pipeline.events("erase"), 0);

    pipeline.source.run("DELETE FROM person WHERE id = 3");
    let printed = pipeline.txtrail("history erase person 3 --yes").succeeds();
    assert!(printed.contains("backups") && !printed.contains("exists in the source"), "{printed}");
    pipeline.catch_up();
    pipeline.catch_up();
    let erased = |row: &str| format!("{row}|NULL|NULL");
    let expected = [
        &["B|1", "U|1", "B|1", "U|2"].map(erased)[..],
        &["I|1|second|2".into(), erased("B|2"), erased("U|3"), "B|9|other|90".into(), "U|2|other|90".into()],
        &[erased("D|3")],
    ];
    assert_eq!(history(target, "person", "id, email, age"), expected.concat());
    assert_eq!(target.rows("SELECT email FROM person_CNX_ACD WHERE email IS NOT NULL ORDER BY 1"), ["other", "second"]);
    assert_eq!((&masks()[..9], pipeline.events("erase")), (&before[..], 1));
    assert_eq!(rows_with(target, "person", "secret"), [""; 0]);
    pipeline.assert_equal(&["person"]);
    let versions = target.rows("SELECT DISTINCT id, email FROM person__versions WHERE email IS NOT NULL ORDER BY 1");
    assert_eq!(versions, ["1|second", "2|other", "9|other"]);
    let past = ask(&pipeline, &format!("as-of person {loaded}"));
    assert_eq!(past["rows"], json!([{ "id": 1 }, { "id": 9, "email": "other", "age": 90 }]), "{past}");
    assert!(past["notes"].to_string().contains("erased"), "{past}");

    // A history table may be stricter than the sink made it.
    target.run("DELETE FROM person__ct WHERE email IS NULL");
    match target.dialect() {
        Dialect::Postgres => target.run("ALTER TABLE person__ct ALTER email SET NOT NULL"),
        _ if is_mysql(target) => target.run("ALTER TABLE person__ct MODIFY email varchar(40) NOT NULL"),
        _ => {}
    }
    pipeline.txtrail("history erase person 1 --columns email --yes").succeeds();
    pipeline.catch_up();
    assert_eq!(history(target, "person", "id, email, age"), ["I|1|NULL|2", "B|9|other|90", "U|2|other|90"]);
    assert_eq!(target.count("person__versions WHERE email = 'second'"), 1);
}

#[test]
fn a_row_is_followed_through_its_keys_from_postgres_to_mariadb() {
    follows_a_row(Pipeline::between(Postgres::shared().database(PERSON), MySql::mariadb().database(""), Way::Direct));
}

#[test]
fn a_row_is_followed_through_its_keys_from_sqlite_to_postgres() {
    follows_a_row(Pipeline::between(Sqlite::database(PERSON), Postgres::shared().database(""), Way::Direct));
}

#[test]
fn a_row_is_followed_through_its_keys_from_mariadb_to_sqlite() {
    follows_a_row(Pipeline::between(MySql::mariadb().database(PERSON), Sqlite::database(""), Way::Direct));
}

#[test]
#[ignore = "scripts/test --all"]
fn a_row_is_followed_through_its_keys_in_oracle_mysql() {
    let pipeline = Pipeline::between(MySql::oracle().database(PERSON), MySql::oracle().database(""), Way::Batch);
    pipeline.set_text("source.capture", "triggers");
    follows_a_row(pipeline);
}

#[test]
fn earlier_shapes_of_a_table_are_erased_and_the_answers_say_so() {
    let tables = "CREATE TABLE a (site text, n int, mail text, phone int, note text, PRIMARY KEY (site, n));
        CREATE TABLE visit (who int, page text); CREATE TABLE gone (id int PRIMARY KEY, mail text)";
    let pipeline = Pipeline::going(Way::Direct, &format!("{PERSON}; {tables}")).loaded();
    let (source, target) = (&pipeline.source, &pipeline.target);
    pipeline.replicate(
        "INSERT INTO a VALUES ('x', 1, 'secret', 4711471, 'secret note'), ('y', 1, 'kept', 1, 'kept');
         INSERT INTO visit VALUES (5, 'secret'), (6, 'kept'); INSERT INTO gone VALUES (1, 'secret')",
    );
    pipeline.replicate(
        "ALTER TABLE a RENAME TO b; ALTER TABLE b DROP note, ALTER phone TYPE text, ALTER n TYPE text; DROP TABLE gone",
    );
    pipeline.replicate("ALTER TABLE b RENAME phone TO tel; UPDATE b SET tel = '4711471-2' WHERE site = 'x'");
    pipeline.txtrail("history erase b x 1 --columns tel --yes").succeeds();
    pipeline.catch_up();
    assert_eq!((rows_with(target, "b", "4711471"), rows_with(target, "b", "secret note").len()), (vec![], 2));
    for row in ["b n=1 site=x", "visit who=5", "gone 1"] {
        pipeline.txtrail(&format!("history erase {row} --yes")).succeeds();
    }
    pipeline.catch_up();
    for (table, kept) in [("b", 2), ("visit", 2), ("gone", 0)] {
        assert_eq!((rows_with(target, table, "secret"), rows_with(target, table, "kept").len()), (vec![], kept));
    }

    let change = |sql: &str| source.value(&format!("BEGIN; {sql}; SELECT txid_current(); COMMIT"));
    let aged = change("UPDATE person SET age = 31 WHERE id = 1");
    let (then, mailed) =
        (source.value("SELECT now()").replace(' ', "T"), change("UPDATE person SET email = 'secret1'"));
    let deleted = change("DELETE FROM person WHERE id = 1");
    pipeline.txtrail("history erase person 1 --columns email --yes").succeeds();
    pipeline.catch_up();
    pipeline.replicate("ALTER TABLE person RENAME email TO mail");
    let life = ask(&pipeline, "show person 1");
    assert_eq!([0, 1].map(|at| life["changes"][at]["changed"].clone()), [json!(["age"]), json!(["mail"])]);
    let past = ask(&pipeline, &format!("as-of person {then}"));
    assert_eq!(past["rows"], json!([{ "id": 1, "age": 31 }, { "id": 9, "mail": "other", "age": 90 }]));
    for answer in [life, past] {
        assert!(answer["notes"].to_string().contains("of email in the row (id = 1) were erased"), "{answer}");
    }
    let script = pipeline.txtrail(&format!("history undo {aged}")).succeeds();
    assert!(script.contains(r#"SET "age" = 30 WHERE"#), "{script}");
    for id in [mailed, deleted] {
        pipeline.txtrail(&format!("history undo {id}")).fails(&["mail", "erased"]);
    }

    pipeline.txtrail("history erase persn 1").refuses(&["person"]);
    pipeline.txtrail("history erase person one").refuses(&["no value of id"]);
    pipeline.txtrail("history erase person 1 --columns id").refuses(&["key"]);
    pipeline.txtrail("history erase person 1 --columns mial --yes").refuses(&["mail"]);

    // A history that refuses the update is a stop, until it no longer does.
    target.run("ALTER TABLE person__ct ADD CONSTRAINT known CHECK (age IS NOT NULL)");
    pipeline.txtrail("history erase person 9 --yes").succeeds();
    pipeline.try_catch_up().fails(&["cannot erase", "known", "start again"]);
    target.run("ALTER TABLE person__ct DROP CONSTRAINT known");
    pipeline.catch_up();
    assert_eq!((rows_with(target, "person", "other"), rows_with(target, "person", "known")), (vec![], vec![]));
}

#[test]
fn parked_changes_lose_their_values_and_no_retry_writes_nulls() {
    let pipeline =
        Pipeline::going(Way::Direct, &format!("{PERSON}; INSERT INTO person VALUES (5, 'five', 5)")).loaded();
    let target = &pipeline.target;
    target.run(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''not %'', new.email; END';
         CREATE TRIGGER guard BEFORE UPDATE ON person FOR EACH ROW WHEN (new.age = 0) EXECUTE FUNCTION refuse();
         CREATE TRIGGER guard BEFORE INSERT ON person__ct FOR EACH ROW WHEN (new.age = -1) EXECUTE FUNCTION refuse()",
    );
    pipeline.set_text("sink.on_error", "park");
    pipeline.replicate(
        "UPDATE person SET email = 'secret1', age = 0 WHERE id = 1; UPDATE person SET email = 'kept', age = 0 WHERE id = 9;
         UPDATE person SET email = 'secret5', age = -1 WHERE id = 5",
    );
    for id in [1, 5] {
        let listed = &ask(&pipeline, &format!("erase person {id} --yes"))["sinks"][0];
        assert_eq!([&listed["parked_changes"], &listed["events"]], [1, 1], "{listed}");
    }
    pipeline.catch_up();
    assert_eq!((rows_with(target, "person", "secret"), rows_with(target, "person", "not kept").len()), (vec![], 2));

    target.run("DROP FUNCTION refuse CASCADE");
    pipeline.txtrail("errors retry --all").fails(&["refused 2"]);
    assert_eq!(target.rows("SELECT * FROM person ORDER BY 1"), ["1|secret0|30", "5|five|5", "9|kept|0"]);
    // A later change takes the place of the replica's part, and the history's can then be written.
    pipeline.replicate("UPDATE person SET email = 'new', age = 7 WHERE id < 9");
    pipeline.txtrail("errors retry --all").succeeds();
    pipeline.assert_equal(&["person"]);
    assert_eq!(history(target, "person", "id, email")[4..6], ["B|5|NULL", "U|5|NULL"]);
}

#[test]
fn each_sink_erases_once_whenever_it_reads_the_log() {
    let pipeline = Pipeline::postgres(PERSON);
    let late = pipeline.add_full_sink("late", Postgres::shared().database(""));
    pipeline.set(r#"topics.partitions = 1"#);
    pipeline.catch_up();
    pipeline.replicate("UPDATE person SET email = 'secret1' WHERE id = 1; DELETE FROM person WHERE id = 1");
    let topics = ask(&pipeline, "erase person 1 --yes")["topics"].clone();
    assert_eq!(
        [&topics[0]["topic"], &topics[1]["topic"]],
        [&pipeline.log_topic(), &format!("{}.public.person", pipeline.name)]
    );
    assert!(topics[1]["expired_by"].as_str() > Some(&chrono::Utc::now().to_rfc3339()), "{topics}");
    let run = |stage: &str| drop(pipeline.txtrail(&format!("{stage} --until-caught-up")).succeeds());
    run("produce");
    pipeline.source.run("INSERT INTO person VALUES (1, 'next', 1)");
    let new = pipeline.add_full_sink("new", Postgres::shared().database(""));
    ["produce", "sink main", "sink new"].into_iter().for_each(run);

    // The last sink never sees the note at its own place.
    Kafka::shared().expire(&pipeline.log_topic());
    pipeline.source.run("UPDATE person SET age = 2 WHERE id = 1");
    pipeline.txtrail("reload --all").succeeds();
    pipeline.catch_up();
    for target in [&pipeline.target, &new, &late] {
        assert_eq!(rows_with(target, "person", "secret"), [""; 0]);
        assert_eq!(target.count("txtrail.events WHERE kind = 'erase'"), 1);
    }
    assert_eq!(history(&new, "person", "email")[3..], ["I|next", "B|next", "U|next"]);

    // An earlier release has only stored a note, which is about the changes up to its own place.
    let mut notes = Kafka::shared().records(&pipeline.state_topic()).into_iter().filter_map(|record| {
        use rdkafka::Message;
        let [key, value] = [record.key()?, record.payload()?].map(|it| String::from_utf8_lossy(it).into_owned());
        key.starts_with("erase/1/").then_some((key, value))
    });
    let (key, value) = notes.next_back().unwrap();
    new.run(&format!(
        "UPDATE person__ct SET email = 'secret' WHERE email IS NULL; DELETE FROM txtrail.events WHERE kind = 'erase';
         INSERT INTO txtrail.state VALUES ('{}', 'new', '{key}', false, 1, '{value}')",
        pipeline.name
    ));
    run("sink new");
    assert_eq!(history(&new, "person", "email"), ["B|NULL", "U|NULL", "D|NULL", "I|next", "B|next", "U|next"]);
    assert_eq!(new.count("txtrail.state WHERE name LIKE 'erase%'"), 0);
}

#[test]
fn without_kafka_a_sink_that_is_away_erases_later_and_sees_no_raw_key() {
    let source = "CREATE TABLE person (id text PRIMARY KEY, email text)";
    let pipeline = Pipeline::going(Way::Direct, source);
    let hashed = pipeline.add_full_sink("hashed", Postgres::shared().database(""));
    pipeline.set_text("hashed.mask_key", "0123456789abcdef");
    pipeline.set(r#"hashed.table = [{ name = "person", mask = { id = "hash" } }]"#);
    pipeline.set(r#"hashed.constants = { tenant = "a" }"#);
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO person VALUES ('rawkey', 'secret'), ('rawkey2', 'second'); DELETE FROM person");
    hashed.run(
        "INSERT INTO person__ct (header__change_seq, header__change_oper, id, email, tenant)
                SELECT header__change_seq, header__change_oper, id, 'theirs', 'b' FROM person__ct",
    );

    pipeline.set_text("hashed.url", "postgres://nobody@127.0.0.1:1/away");
    let run = pipeline.spawn("run");
    assert!(pipeline.txtrail("history erase person rawkey --yes").succeeds().contains("sink hashed cannot be counted"));
    pipeline.target.await_value("SELECT count(*) FROM txtrail.events WHERE kind = 'erase'", "1");
    run.stop();
    pipeline.set_text("hashed.url", &hashed.url());
    pipeline.catch_up();
    for target in [&pipeline.target, &hashed] {
        assert_eq!((rows_with(target, "person", "secret"), rows_with(target, "person", "second").len()), (vec![], 3));
        assert_eq!(
            [target.count("txtrail.events WHERE kind = 'erase'"), target.count("txtrail.state WHERE is_request")],
            [1, 0]
        );
    }

    // A target that has only hashes cannot hold the request for one that needs the key.
    pipeline.set_text("sink.url", "postgres://nobody@127.0.0.1:1/away");
    pipeline.txtrail("history erase person rawkey2 --yes").fails(&["--sink main"]);
    assert_eq!(rows_with(&hashed, "person", "rawkey"), [""; 0]);
    pipeline.set_text("sink.url", &pipeline.target.url());
    pipeline.txtrail("history erase person rawkey2 --sink main --yes").succeeds();
    pipeline.catch_up();
    assert_eq!([&pipeline.target, &hashed].map(|it| rows_with(it, "person", "second").len()), [0; 2]);
    assert_eq!((rows_with(&hashed, "person", "rawkey"), rows_with(&hashed, "person", "theirs").len()), (vec![], 4));
}

#[test]
fn a_key_that_the_source_hashes_is_erased_from_one_tenants_versions() {
    let pipeline = Pipeline::postgres("CREATE TABLE person (id text PRIMARY KEY, email text)");
    pipeline.set_text("source.mask_key", "0123456789abcdef");
    pipeline.set(r#"source.table = [{ name = "person", mask = { id = "hash" } }]"#);
    pipeline.set(r#"sink.write = ["replica", "versions"]"#);
    pipeline.set(r#"sink.constants = { tenant = "a" }"#);
    pipeline.source.run("INSERT INTO person VALUES ('rawkey', 'secret'), ('other', 'kept')");
    pipeline.catch_up();
    assert!(pipeline.txtrail("history erase person rawkey").succeeds().contains("still exists in the source"));
    pipeline.replicate("DELETE FROM person");
    pipeline.target.run(
        "INSERT INTO person__versions (header__valid_from, header__valid_to, header__change_seq, id, email, tenant)
         SELECT header__valid_from, header__valid_to, header__change_seq, id, 'theirs', 'b' FROM person__versions",
    );
    pipeline.txtrail("history erase person rawkey --yes").succeeds();
    pipeline.catch_up();
    let emails = || pipeline.target.rows("SELECT email FROM person__versions ORDER BY 1");
    assert_eq!(emails(), ["kept", "theirs", "theirs", "NULL"]);
    assert!([pipeline.log_topic(), pipeline.state_topic()].iter().all(|it| !Kafka::shared().holds_text(it, "rawkey")));

    pipeline.set(r#"sink.table = [{ name = "person", keep = "1ms" }]"#);
    pipeline.replicate("INSERT INTO person VALUES ('new', 'present')");
    assert_eq!(emails(), ["present", "theirs", "theirs"]);
}

#[test]
fn a_sink_that_filters_and_has_come_to_hash_the_key_erases_under_both() {
    let source = "CREATE TABLE person (id varchar(64) PRIMARY KEY, email text, region text);
        CREATE TABLE visit (who text, page text)";
    let pipeline = Pipeline::going(Way::Direct, source);
    let set_rules = |mask: &str| {
        let person = format!(r#"{{ name = "person", where = "region = 'EU'"{mask} }}"#);
        pipeline.set(&format!(r#"sink.table = [{person}, {{ name = "visit", exclude_columns = ["who"] }}]"#));
        pipeline.catch_up();
    };
    pipeline.set(r#"sink.write = ["replica", "ct", "acd", "versions"]"#);
    pipeline.set_text("sink.mask_key", "0123456789abcdef");
    set_rules("");
    pipeline.replicate(
        "INSERT INTO person VALUES ('ann', 'secret1', 'EU'), ('bob', 'kept', 'EU'), ('outsider', 'secret', 'US')",
    );
    set_rules(r#", mask = { id = "hash" }"#);
    pipeline.replicate("UPDATE person SET region = 'US' WHERE id = 'ann'");
    let warnings = ask(&pipeline, "erase person ann --yes")["warnings"].to_string();
    assert!(warnings.contains("a where left the row out") && warnings.contains("mask_key has changed"), "{warnings}");
    pipeline.txtrail("history erase person outsider --yes").succeeds();
    pipeline.txtrail("history erase visit who=outsider --yes").refuses(&["leaves out who", "--sink"]);
    pipeline.catch_up();
    let target = &pipeline.target;
    assert_eq!([rows_with(target, "person", "secret"), rows_with(target, "person", "outsider")].concat(), [""; 0]);
    assert_eq!(target.rows("SELECT DISTINCT email FROM person__versions ORDER BY 1"), ["kept", "NULL"]);
    assert_eq!((rows_with(target, "person", "kept").len(), pipeline.events("erase")), (2, 2));
}

#[test]
fn changes_are_found_by_user_and_time_and_check_warns_if_no_user_is_recorded() {
    let pipeline = Pipeline::going(Way::Direct, &format!("{PERSON}; CREATE TABLE note (said text)"));
    pipeline.set("source.trust_username = true");
    pipeline.catch_up();
    let by = |user: &str, sql: &str| pipeline.source.run(&format!("SET txtrail.username = '{user}'; {sql}"));
    by("ann", "UPDATE person SET age = 1 WHERE id = 1; INSERT INTO note VALUES ('a')");
    let middle = pipeline.source.value("SELECT now()").replace(' ', "T");
    by("bob", "UPDATE person SET age = 2");
    by("ann", "DELETE FROM person WHERE id = 9");
    pipeline.catch_up();
    let found = |search: &str| {
        let describe = |it: &Value| format!("{} {}", it["user"].as_str().unwrap(), it["operation"].as_str().unwrap());
        Vec::from_iter(ask(&pipeline, &format!("show {search}"))["changes"].as_array().unwrap().iter().map(describe))
    };
    assert_eq!(found("--user ann"), ["ann update", "ann insert", "ann delete"]);
    assert_eq!(found(&format!("person --since {middle}")), ["bob update", "bob update", "ann delete"]);
    assert_eq!(found(&format!("--until {middle} --since 2h ago")), ["ann update", "ann insert"]);
    assert_eq!(found("person 9 --user bob"), ["bob update"]);
    assert_eq!(found("person --user cy"), [""; 0]);
    pipeline.txtrail("history show person").refuses(&["--user"]);
    pipeline.txtrail("history show --since now --until 1h ago").refuses(&["after"]);

    let warns = |pipeline: &Pipeline, why: &str| {
        pipeline.set("sink.ct.user = true");
        let output = pipeline.txtrail("check").succeeds();
        assert!(output.contains("would record no one") != why.is_empty() && output.contains(why), "{output}");
    };
    warns(&pipeline, "");
    pipeline.set(r#"sink.write = ["replica", "ct"]"#);
    warns(&pipeline, "record_user is off");
    warns(&Pipeline::between(MySql::mariadb().database(PERSON), Sqlite::database(""), Way::Direct), "binlog");
    warns(&Pipeline::between(Sqlite::database(PERSON), Sqlite::database(""), Way::Direct), "SQLite has no users");
}
