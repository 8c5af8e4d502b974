//! `history erase` and `keep` in a lake.

use serde_json::{Value, json};

use crate::harness::{Lake, MySql, Pipeline, Postgres, Way, output_of, python};

/// The erased values are the greatest of their files, so that they are in the files' bounds too.
const PERSON: &str = "CREATE TABLE person (id int PRIMARY KEY, email text, born date);
    INSERT INTO person SELECT n, 'other' || n FROM generate_series(10, 99) n; INSERT INTO person VALUES (1, 'zsecret0')";

fn files_with(pipeline: &Pipeline, text: &str) -> Vec<String> {
    let found = output_of(python("search_iceberg.py").arg(Lake::path(&pipeline.target)).arg(text));
    found.lines().map(String::from).collect()
}

/// A row changes its key and its values, and another takes the key that it has left. Its table and a column are renamed.
fn erases_a_row_from_every_file(pipeline: Pipeline) {
    let pipeline = pipeline.loaded();
    pipeline.replicate("UPDATE person SET email = 'zsecret1' WHERE id = 1; UPDATE person SET id = 2 WHERE id = 1");
    pipeline.replicate(
        "INSERT INTO person VALUES (1, 'second'); ALTER TABLE person RENAME email TO mail;
         ALTER TABLE person RENAME TO people; UPDATE people SET id = 300, mail = 'zsecret2' WHERE id = 2",
    );
    let listed: Value = serde_json::from_str(&pipeline.txtrail("history erase people 300 --json").succeeds()).unwrap();
    assert_eq!(listed["sinks"][0]["keys"], json!(["id = 1", "id = 2", "id = 300"]), "{listed:#}");
    assert_eq!(listed["sinks"][0]["tables"], json!([["public.people__ct", 6], ["public.people_cnx_acd", 6]]));
    assert!(listed["warnings"].to_string().contains("still has the row (id = 300)"), "{listed:#}");
    let before = files_with(&pipeline, "zsecret");
    assert!([".parquet", ".avro"].iter().all(|kind| before.iter().any(|it| it.ends_with(kind))), "{before:?}");

    pipeline.source.run("DELETE FROM people WHERE id = 300");
    pipeline.txtrail("history erase people 300 --yes").succeeds();
    pipeline.catch_up();
    assert_eq!(files_with(&pipeline, "zsecret"), [""; 0]);
    pipeline.replicate("UPDATE people SET mail = 'later' WHERE id IN (1, 10)");
    let history = "SELECT header__change_oper, id, mail FROM people__ct WHERE id <> 10 ORDER BY header__change_seq, 1";
    let expected = "B|1|NULL U|1|NULL B|1|NULL U|2|NULL I|1|second B|2|NULL U|300|NULL D|300|NULL B|1|second U|1|later";
    assert_eq!((pipeline.target.rows(history).join(" "), pipeline.events("erase")), (expected.into(), 1));
    pipeline.assert_equal(&["people"]);
}

#[test]
fn an_erased_row_is_in_no_file_without_kafka() {
    erases_a_row_from_every_file(Pipeline::lake(PERSON));
}

#[test]
#[ignore = "scripts/test --all"]
fn an_erased_row_is_in_no_file_with_kafka() {
    erases_a_row_from_every_file(Pipeline::between(Postgres::shared().database(PERSON), Lake::folder(), Way::Batch));
}

/// With no history, nothing tells which keys the row has had. A stop and a suspension quote one of its values.
#[test]
fn an_erasure_reaches_a_lone_replica_and_what_quotes_the_row() {
    let pipeline = Pipeline::lake(&format!("{PERSON}; ALTER TABLE person ADD code text"));
    pipeline.set_text("sink.write", "replica");
    pipeline.set(r#"sink.column = [{ name = "person.code", type = "int" }]"#);
    let pipeline = pipeline.loaded();
    pipeline.replicate("UPDATE person SET id = 200 WHERE id = 1");
    pipeline.replicate("DELETE FROM person WHERE id = 200");
    pipeline.source.run("INSERT INTO person (id, code) VALUES (200, 'zsecret3'); DELETE FROM person WHERE id = 200");
    pipeline.try_catch_up().fails(&["zsecret3"]);
    pipeline.set_text("sink.on_error", "suspend");
    _ = pipeline.try_catch_up();
    assert_eq!(pipeline.target.count("txtrail.events WHERE detail LIKE '%zsecret3%'"), 1);
    pipeline.txtrail("history erase person 200 --yes").succeeds();
    _ = pipeline.try_catch_up();
    assert_eq!((files_with(&pipeline, "zsecret"), pipeline.target.count("person")), (vec![], 90));
}

#[test]
fn keep_deletes_whole_days() {
    let source = MySql::mariadb().database("CREATE TABLE a (id int PRIMARY KEY); CREATE TABLE b (id int PRIMARY KEY)");
    let pipeline = Pipeline::between(source, Lake::folder(), Way::Direct).loaded();
    let insert = |days| {
        format!(
            "SET timestamp = DEFAULT; SET timestamp = unix_timestamp() - {days} * 86400;
        BEGIN; INSERT INTO a VALUES ({days}); INSERT INTO b VALUES ({days}); COMMIT;"
        )
    };
    pipeline.replicate(&[30, 10, 0].map(insert).concat());
    pipeline.set(r#"sink.ct.keep = "5d""#);
    pipeline.set(r#"sink.acd.keep = "5d""#);
    pipeline.set(r#"sink.table = [{ name = "b", keep = "20d" }]"#);
    pipeline.catch_up();
    let tables = ["a", "a__ct", "a_cnx_acd", "b__ct", "b_cnx_acd", "txtrail.transactions"];
    assert_eq!((tables.map(|table| pipeline.target.count(table)), pipeline.events("purge")), ([3, 1, 1, 2, 2, 2], 5));
}
