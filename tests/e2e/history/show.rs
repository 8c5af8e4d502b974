//! `show`, and how answers are printed.

use serde_json::{Value, json};

use super::{BOOK, ask, csv};
use crate::harness::{Pipeline, Way};

fn each(story: &Value, field: &str) -> Value {
    story["changes"].as_array().unwrap().iter().map(|change| change[field].clone()).collect()
}

#[test]
fn a_row_and_a_transaction_are_told_under_any_names() {
    let tables = "CREATE TABLE loan (reader text, day date, fee numeric, PRIMARY KEY (day, reader)); CREATE TABLE note (said text)";
    let pipeline = Pipeline::going(Way::Direct, &format!("{BOOK}; {tables}"));
    let settings = [
        "source.trust_username = true",
        "sink.schema = 'copy'",
        "sink.rename = { book = 'volume' }",
        "sink.ct = { suffix = '_log', schema = 'past', header_prefix = 'h_' }",
    ];
    settings.into_iter().for_each(|line| pipeline.set(line));
    pipeline.txtrail("history show book 1").fails(&["nothing", "yet"]);
    pipeline.catch_up();
    let id = pipeline.source.value(
        "BEGIN; SET LOCAL txtrail.username = 'ann'; UPDATE book SET copies = 3; INSERT INTO note VALUES ('lent');
         INSERT INTO loan VALUES ('a=b', '2026-03-02', -1.50);
         SET LOCAL txtrail.username = 'bob'; UPDATE book SET id = 2; SELECT txid_current(); COMMIT",
    );
    pipeline.replicate("SET txtrail.username = 'cy'; DELETE FROM book; TRUNCATE book");

    let life = ask(&pipeline, "show book 1");
    assert_eq!(each(&life, "user"), json!(["ann", "bob", "cy"]));
    assert_eq!(each(&life, "changed"), json!([["copies"], ["id"], []]));
    assert_eq!(life["changes"][0]["before"], json!({ "id": 1, "title": "Emma", "copies": 4 }));
    assert!(life["notes"][0].as_str().unwrap().contains("from (id = 1) to (id = 2)"));
    assert_eq!(each(&ask(&pipeline, "show volume id=2"), "operation"), json!(["update", "delete", "truncate"]));
    for row in ["loan 2026-03-02 a=b", "loan reader=a=b day=2026-03-02", "note said=lent"] {
        assert_eq!(each(&ask(&pipeline, &format!("show {row}")), "transaction_id"), json!([id]));
    }
    let story = ask(&pipeline, &format!("show --transaction {id} --sink main"));
    assert_eq!(each(&story, "table"), json!(["public.book", "public.note", "public.loan", "public.book"]));
    assert_eq!(each(&story, "user"), json!(["ann", "ann", "ann", "bob"]));
    assert_eq!(ask(&pipeline, &format!("show --transaction {:032x}", id.parse::<u64>().unwrap())), story);
    let table = pipeline.txtrail("history show book 1").succeeds();
    assert!(table.starts_with("committed (UTC)") && table.contains("update     id = 1, copies: 4 → 3\n"), "{table}");

    pipeline.set("sink.ct = { suffix = '_log', schema = 'past', header_prefix = 'h_', user = true }");
    pipeline.set("source.record_user = true");
    pipeline.set(r#"sink.write = ["replica", "ct"]"#);
    pipeline.replicate(
        r#"SET txtrail.username = 'di'; INSERT INTO book VALUES (-1, '=1+1', -5), (2, '', NULL), (3, '-5', 0),
           (4, ' @a,"b"', 0), (5, '''x', 0), (6, E'\033[2J', 0)"#,
    );
    assert_eq!(each(&ask(&pipeline, "show book -1"), "user"), json!(["cy", "di"]));
    let rows = ["-1,'=1+1,-5", "2,\"\",", "3,'-5,0", r#"4,"' @a,""b""",0"#, "5,''x,0"];
    assert_eq!(csv(&pipeline, "as-of book now")[..5], rows);
    assert_eq!(csv(&pipeline, "as-of loan now"), ["a=b,2026-03-02,-1.50"]);
    let table = pipeline.spawn_with("history as-of book 0s ago", &[("TZ", "IST-5:30")]).wait().succeeds();
    assert!(table.contains(" +05:30 (") && table.contains("6 rows") && !table.contains('\x1b'), "{table}");

    pipeline.txtrail("history show --transaction 1").fails(&["no change table", "transaction 1"]);
    pipeline.txtrail("history show bok 1").refuses(&["book"]);
    pipeline.txtrail("history show book one").refuses(&["no value of id"]);
    pipeline.txtrail("history show loan 1").refuses(&["day=VALUE reader=VALUE"]);
    pipeline.txtrail("history show book 1 --sink other").refuses(&["other"]);
    pipeline.txtrail("history as-of book soon").refuses(&["2h ago"]);
    pipeline.txtrail("history purge --before 2999-01-01").refuses(&["future"]);
    pipeline.txtrail("history net book --since 12").refuses(&["35 digits"]);
    for action in ["show", "as-of", "net", "undo", "purge"] {
        let help = pipeline.txtrail(&format!("history {action} --help")).succeeds();
        assert!(help.contains(&format!("  txtrail history {action} ")) && help.contains("--json"), "{help}");
    }
}
