use crate::harness::{Database, Dialect, MySql, Pipeline, Postgres, Sqlite, Way, test_each_flavor};

const ITEM: &str = "CREATE TABLE item (id int PRIMARY KEY, qty int); INSERT INTO item VALUES (1, 5)";
const COUNTS: &str = "CREATE TABLE counts (label varchar(40), total int, CONSTRAINT known CHECK (label <> 'bad'));";
const COUNTED: &str = "SELECT label, total FROM counts ORDER BY total, label";

fn pipeline(target: Database, mode: &str) -> Pipeline {
    let pipeline = Pipeline::between(Postgres::shared().database(ITEM), target, Way::Direct);
    pipeline.set_text("source.capture", "triggers");
    pipeline.set_text("sink.mode", mode);
    pipeline.set(r#"sink.methods = ["recount", "commits", "absent", "odd \"name`", "other.short"]"#);
    pipeline.loaded()
}

fn call(name: &str, arguments: &str) -> String {
    format!("SELECT txtrail.call_method($${name}$$, $${arguments}$$);")
}

fn own_table(target: &Database, name: &str) -> String {
    if target.dialect() == Dialect::Postgres { target.own_table(name) } else { name.into() }
}

fn parked(pipeline: &Pipeline) -> Vec<String> {
    let errors = own_table(&pipeline.target, "ReplicatedRowsErrors");
    pipeline.target.rows(&format!("SELECT ErrorMessage FROM {errors} WHERE OperationType = 4 ORDER BY OperationNumber"))
}

#[track_caller]
fn assert_parked(pipeline: &Pipeline, words: &[&str]) {
    let messages = parked(pipeline);
    let each_says_why = messages.iter().zip(words).all(|(message, word)| message.contains(word));
    assert!(messages.len() == words.len() && each_says_why, "{messages:#?}");
}

/// The target has `recount(label, extra)`, which adds two rows to `counts`: ('first', 0), and the label with a sum.
fn calls_run_in_their_place_once_or_are_parked(pipeline: &Pipeline) {
    let (target, recount) =
        (&pipeline.target, |label| call("recount", &format!(r#"{{"extra": 10, "label": {label}}}"#)));
    let (quoted, null, bad) = (recount(r#""'); -- \\å""#), recount("null"), recount(r#""bad""#));
    pipeline.source.run(&format!("BEGIN; UPDATE item SET qty = 6; {quoted} UPDATE item SET qty = 7; {null} COMMIT"));
    let crash = pipeline.spawn_with("run --until-caught-up", &[("TXTRAIL_FAILPOINT", "sink.after_call:2")]).wait();
    assert_eq!((crash.status.code(), target.count("counts")), (None, 0));
    pipeline.source.run(&format!("BEGIN; UPDATE item SET qty = 8; {bad} COMMIT"));
    pipeline.try_catch_up().fails(&["recount", "methods", "known", "on_error"]);
    assert_eq!(target.rows(COUNTED), ["first|0", "first|0", r"'); -- \å|16", "NULL|17"]);
    assert_eq!(target.value("SELECT qty FROM item"), "7");
    let places = target.rows("SELECT DISTINCT CNX_ACD_SequenceNumber FROM item_CNX_ACD ORDER BY 1");
    assert_eq!(places, ["1", "3"], "a call takes a number");

    pipeline.set_text("sink.on_error", "suspend");
    let inexact = r#"{"label": "x", "extra": 5.5}"#;
    let refused =
        [("recount", inexact), ("unlisted", "{}"), ("absent", "{}"), ("recount", r#"{"label": "x", "lable": 1}"#)];
    pipeline.replicate(&refused.map(|(name, arguments)| call(name, arguments)).concat());
    assert_parked(pipeline, &["known", "5.5", "methods", "no such procedure", "lable"]);
    assert_eq!((target.count("counts"), &*target.value("SELECT qty FROM item")), (4, "8"));
    assert!(pipeline.txtrail("errors list").succeeds().contains("unlisted"));
    assert!(pipeline.txtrail("errors show --all").succeeds().contains("bad"));

    let values = own_table(target, "ShadowValuesErrors");
    target.run(&format!(
        "UPDATE {values} SET Value1 = replace(Value1, 'bad', 'ok'), Value2 = replace(Value2, 'bad', 'ok')"
    ));
    pipeline.txtrail("errors retry --all").fails(&["refused 4 again"]);
    pipeline.txtrail("errors discard --all").succeeds();
    assert_eq!(["counts", "counts WHERE label = 'ok' AND total = 18", &values].map(|it| target.count(it)), [6, 1, 0]);
}

fn documents_arrive_once(pipeline: &Pipeline) {
    let (target, documents) = (&pipeline.target, own_table(&pipeline.target, "InboundDocuments"));
    assert!(!target.has_table(&documents));
    let send = "SELECT txtrail.send_document('order', '<a b=\"it''s\">å</a>')";
    let mut rows = pipeline
        .source
        .rows(&format!("BEGIN; INSERT INTO item VALUES (2, 0); {send}; {send}; SELECT txid_current(); COMMIT"));
    pipeline.catch_up();
    let later = "ChangeSeq > (SELECT max(header__change_seq) FROM item__ct)";
    let stored = target.rows(&format!(
        "SELECT sink, DocumentName, Document, TransactionId, ChangeUser FROM {documents} WHERE {later}"
    ));
    assert_eq!(stored, vec![format!("main|order|<a b=\"it's\">å</a>|{}|postgres", rows.pop().unwrap()); 2]);
    assert_eq!(target.count("item__ct WHERE id = 2"), 1);
}

#[test]
fn postgres_runs_procedures_and_functions() {
    let target = Postgres::shared().database(&format!(
        r#"{COUNTS} SET check_function_bodies = off; CREATE SCHEMA other; CREATE DOMAIN code AS varchar(3);
           CREATE PROCEDURE recount(label text, extra int) LANGUAGE sql AS
               $$ INSERT INTO counts VALUES ('first', 0); INSERT INTO counts SELECT label, sum(qty) + extra FROM item $$;
           CREATE FUNCTION recount(label text, extra bigint) RETURNS int RETURN 0;
           CREATE FUNCTION "odd ""name`"("A b" char(5), list int[] = '{{1,2}}') RETURNS void LANGUAGE sql AS
               $$ INSERT INTO counts VALUES ("A b", list[2]); SET standard_conforming_strings = off $$;
           CREATE PROCEDURE other.short(OUT done int, label code) LANGUAGE sql AS
               $$ INSERT INTO counts VALUES (label, 3) RETURNING total $$;
           CREATE PROCEDURE commits() LANGUAGE plpgsql AS $$ BEGIN DELETE FROM counts; COMMIT; END $$"#
    ));
    let pipeline = pipeline(target, "batch");
    calls_run_in_their_place_once_or_are_parked(&pipeline);
    documents_arrive_once(&pipeline);

    pipeline.target.run("DELETE FROM counts");
    let calls = [
        ("odd \"name`", r#"{"A b": "whole"}"#),
        ("other.short", r#"{"label": "abc"}"#),
        ("other.short", r#"{"label": "abcd"}"#),
        ("commits", "{}"),
    ];
    pipeline.replicate(&calls.map(|(name, arguments)| call(name, arguments)).concat());
    assert_eq!(pipeline.target.rows(COUNTED), ["whole|2", "abc|3"]);
    assert_parked(&pipeline, &["too long", "transaction termination"]);
}

test_each_flavor!(mysql_runs_procedures_and_stops_at_one_that_commits);
fn mysql_runs_procedures_and_stops_at_one_that_commits(server: &MySql) {
    let target = server.database(&format!(
        "{COUNTS}
         DELIMITER //
         CREATE PROCEDURE recount(Label text CHARSET utf8mb4, OUT done int, INOUT extra int) BEGIN
             INSERT INTO counts VALUES ('first', 0); SELECT 1; SELECT 2;
             INSERT INTO counts SELECT Label, sum(qty) + extra FROM item;
         END //
         CREATE PROCEDURE `odd \"name```(sure boolean) INSERT INTO counts VALUES ('odd', sure) //
         CREATE PROCEDURE commits() BEGIN INSERT INTO counts VALUES ('torn', 2); COMMIT; START TRANSACTION; END //
         DELIMITER ;
         DO 0"
    ));
    let pipeline = pipeline(target, "transactional");
    calls_run_in_their_place_once_or_are_parked(&pipeline);
    documents_arrive_once(&pipeline);

    pipeline.target.run("DELETE FROM counts");
    pipeline.source.run(&(call("odd \"name`", r#"{"sure": true}"#) + &call("commits", "{}")));
    pipeline.try_catch_up().fails(&["commits", "COMMIT"]);
    let log = pipeline.try_catch_up().fails(&["commits", "COMMIT"]);
    assert_eq!(pipeline.target.rows(COUNTED), ["odd|1", "torn|2"], "a restart does not run it again");
    let advice = &log[log.find("DELETE FROM").unwrap()..];
    pipeline.target.run(&format!("DROP PROCEDURE commits; CREATE PROCEDURE commits() DELETE FROM counts; {advice}"));
    pipeline.catch_up();
    assert_eq!(pipeline.target.count("counts"), 0);
}

#[test]
fn sqlite_takes_documents_and_refuses_calls() {
    let pipeline = pipeline(Sqlite::database(""), "batch");
    documents_arrive_once(&pipeline);
    pipeline.source.run(&call("recount", "{}"));
    pipeline.try_catch_up().fails(&["recount", "methods", "no procedures"]);
    pipeline.set_text("sink.on_error", "park");
    pipeline.catch_up();
    assert_parked(&pipeline, &["no procedures"]);
}
