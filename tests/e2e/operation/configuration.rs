use std::fs;

use super::T;
use crate::harness::{Pipeline, Way};

/// Makes one mistake in a good file, and expects its line and these words.
#[track_caller]
fn assert_refused(good: &str, bad: &str, words: &[&str]) {
    let pipeline = Pipeline::going(Way::Direct, T);
    pipeline.set_text("sink.mode", "transactional");
    pipeline.set("source.load = true");
    let text = pipeline.configuration();
    let line = 1 + text.lines().position(|line| line.contains(good)).unwrap();
    fs::write(pipeline.folder.join("bad.toml"), text.replace(good, bad)).unwrap();

    let message = pipeline.txtrail("run --until-caught-up --config bad.toml").refuses(words);
    let places = [format!("line {line}"), format!("bad.toml:{line}")];
    assert!(places.iter().any(|place| message.contains(place)), "no line {line} in: {message}");
    assert_eq!(pipeline.source.count("pg_publication"), 0);
}

#[test]
fn an_unknown_key_gets_the_nearest_spelling() {
    assert_refused("write =", "wrlte =", &["wrlte", "write"]);
}

#[test]
fn an_unknown_value_gets_the_nearest_spelling() {
    assert_refused("transactional", "transactionnal", &["transactionnal", "transactional"]);
}

#[test]
fn an_unknown_section_gets_the_nearest_spelling() {
    assert_refused("[source]", "[sorce]", &["sorce", "source"]);
}

#[test]
fn a_value_of_the_wrong_type_refuses() {
    assert_refused("load = true", "load = 7", &[]);
}

#[test]
fn broken_syntax_refuses() {
    assert_refused("\"transactional\"", "\"transactional", &[]);
}

#[test]
fn a_rate_that_is_none_refuses() {
    assert_refused("load = true", "load_rate = \"quick\"", &["quick"]);
}

#[test]
fn a_missing_file_or_setting_is_named() {
    let pipeline = Pipeline::going(Way::Direct, T);
    pipeline.txtrail("run -c absent.toml").refuses(&["absent.toml"]);
    pipeline.txtrail("produce").refuses(&["kafka"]);

    let nameless = pipeline.configuration().replacen("pipeline =", "# ", 1);
    fs::write(pipeline.folder.join("bad.toml"), nameless).unwrap();
    pipeline.txtrail("run -c bad.toml").refuses(&["pipeline"]);
}

#[test]
fn a_file_as_an_editor_saves_it_works() {
    let pipeline = Pipeline::going(Way::Direct, T);
    pipeline.set_text("sink.mode", "Batch");
    pipeline.set_text("source.url", &format!("  {} ", pipeline.source.url()));
    let saved = format!("\u{feff}{}", pipeline.configuration().replace('\n', "\r\n"));
    fs::write(pipeline.folder.join("saved.toml"), saved).unwrap();
    pipeline.set_text("sink.mode", "only the saved file is right");

    let process = pipeline.spawn_with("run --until-caught-up", &[("TXTRAIL_CONFIG", "saved.toml")]);
    process.wait().succeeds();
    pipeline.assert_equal(&["t"]);
}

#[test]
fn a_variable_is_read_only_by_the_process_that_needs_it() {
    let pipeline = Pipeline::postgres(T);
    pipeline.set_text("source.url", "${FROM}");
    pipeline.set_text("sink.url", "${INTO}");
    pipeline.txtrail("produce --until-caught-up").refuses(&["FROM"]);

    let (from, into) = (pipeline.source.url(), pipeline.target.url());
    pipeline.spawn_with("produce --until-caught-up", &[("FROM", &from)]).wait().succeeds();
    pipeline.spawn_with("sink --until-caught-up", &[("INTO", &into)]).wait().succeeds();
    pipeline.assert_equal(&["t"]);
}

#[test]
fn one_of_several_sinks_must_be_named() {
    let pipeline = Pipeline::postgres(T);
    pipeline.add_sink("archive");
    pipeline.txtrail("sink").refuses(&["main", "archive"]);
    pipeline.txtrail("sink archve").refuses(&["archive"]);
}
