//! A change that the source cannot send, or txtrail cannot read.

use super::{T, assert_recovers_by};
use crate::harness::{MySql, Pipeline, Postgres, Way, unique_name};

const ACCEPT: &str = "reload --all --accept-gap";
const CORRECT: &str = "UPDATE t SET v = 'corrected' WHERE id = 2";

fn without_an_encoding(way: Way, capture: &str) -> Pipeline {
    let (postgres, name) = (Postgres::shared(), unique_name("ascii"));
    postgres.database(&format!("CREATE DATABASE {name} ENCODING 'SQL_ASCII' LOCALE 'C' TEMPLATE template0"));
    let pipeline = Pipeline::between(postgres.open(&name), postgres.database(""), way);
    pipeline.source.run(T);
    pipeline.set_text("source.capture", capture);
    pipeline.loaded()
}

/// `insert` adds the row 2, with a byte that is no character.
fn a_gap_gets_past_it(pipeline: &Pipeline, insert: &str, words: &[&str]) {
    pipeline.source.run(insert);
    pipeline.try_catch_up().fails(&[words, &[ACCEPT]].concat());
    assert!(pipeline.txtrail("check").output.contains(ACCEPT));
    pipeline.txtrail("status").fails(&[]);
    pipeline.source.run(CORRECT);
    assert_recovers_by(pipeline, ACCEPT);
    pipeline.txtrail("check").succeeds();

    // The request may also come before the producer has met the byte. It then covers no later one.
    pipeline.source.run(&format!("DELETE FROM t WHERE id > 1; {insert}; {CORRECT}"));
    assert_recovers_by(pipeline, ACCEPT);
    pipeline.txtrail(ACCEPT).succeeds();
    pipeline.replicate("DELETE FROM t WHERE id > 1");
    pipeline.source.run(insert);
    pipeline.try_catch_up().fails(&[ACCEPT]);

    // A load cannot skip it.
    pipeline.txtrail(ACCEPT).succeeds();
    pipeline.try_catch_up().fails(&["cannot load", ".t", "correct the value in the source"]);
    pipeline.source.run(CORRECT);
    assert_recovers_by(pipeline, ACCEPT);
}

const NO_UTF8: &str = "INSERT INTO t VALUES (2, convert_from('\\x636166e9', 'SQL_ASCII'))";

#[test]
fn a_byte_in_the_wal_that_is_no_utf8() {
    a_gap_gets_past_it(&without_an_encoding(Way::Batch, "log"), NO_UTF8, &["public.t", "0xe9", "transaction"]);
}

#[test]
fn a_gap_gets_past_it_while_a_sink_is_behind() {
    let pipeline = without_an_encoding(Way::Direct, "log");
    let other = pipeline.add_full_sink("other", Postgres::shared().database(""));
    pipeline.catch_up();
    pipeline.set_text("other.url", "postgres://nobody@127.0.0.1:1/away");
    let run = pipeline.spawn("run");
    pipeline.source.run("INSERT INTO t VALUES (3)");
    pipeline.await_equal(&["t"]);
    // A heartbeat takes the first sink to a position at which no transaction ends.
    pipeline.source.run("CHECKPOINT");
    std::thread::sleep(std::time::Duration::from_secs(3));
    pipeline.source.run(NO_UTF8);
    run.wait().fails(&[ACCEPT]);

    pipeline.set_text("other.url", &other.url());
    pipeline.source.run(CORRECT);
    assert_recovers_by(&pipeline, ACCEPT);
    other.assert_copy_of(&pipeline.source, "t");
}

#[test]
#[ignore = "scripts/test --all"]
fn a_staged_byte_that_is_no_utf8() {
    a_gap_gets_past_it(&without_an_encoding(Way::Direct, "triggers"), NO_UTF8, &["public.t", "0xe9", "claim"]);
}

#[test]
#[ignore = "scripts/test --all"]
fn a_byte_in_the_binlog_that_is_no_character() {
    let source = MySql::mariadb().database(&T.replace("text", "text CHARSET cp1250"));
    let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Direct).loaded();
    a_gap_gets_past_it(&pipeline, "INSERT INTO t VALUES (2, _cp1250 x'4181')", &[".t (id = 2)", "transaction"]);
}
