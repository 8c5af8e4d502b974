use serde_json::{Value, json};

use crate::harness::{MySql, Pipeline, Sqlite, Way};

#[test]
fn tail_prints_transactions_as_text_and_as_json() {
    let pipeline = Pipeline::postgres("CREATE TABLE t (id int PRIMARY KEY, v text, n numeric); CREATE TABLE u (id int); INSERT INTO t VALUES (1, 'a', 1.50)").loaded();
    pipeline.replicate(r"BEGIN; UPDATE t SET v = E'b\x1b[2J'; INSERT INTO u VALUES (7); COMMIT; ALTER TABLE t RENAME v TO w; DELETE FROM t");

    let text = pipeline.txtrail("tail --from-start --until-caught-up").succeeds();
    let lines: Vec<_> =
        text.lines().map(|line| if line.starts_with("transaction ") { "transaction" } else { line }).collect();
    assert_eq!(
        lines,
        [
            "  load     public.t  id = 1, v = 'a', n = 1.50",
            "transaction",
            r"  update   public.t  id = 1, v = 'a' → 'b\u{1b}[2J', n = 1.50",
            "  insert   public.u  id = 7",
            "transaction",
            r"  delete   public.t  id = 1, w = 'b\u{1b}[2J', n = 1.50",
        ]
    );
    let json = pipeline.txtrail("tail --until-caught-up --json --table u").succeeds();
    let change: Value = serde_json::from_str(&json).unwrap();
    assert_eq!(
        [&change["operation"], &change["before"], &change["after"]],
        [&json!("insert"), &Value::Null, &json!({ "id": 7 })]
    );

    // One that joins now has the definitions from the state, and prints nothing older.
    let (producer, tail) = (pipeline.spawn("produce"), pipeline.spawn("tail --json"));
    crate::harness::wait_until("a change is printed", || {
        pipeline.source.run("INSERT INTO u VALUES (8)");
        tail.printed().contains(r#""after":{"id":8}"#)
    });
    assert!(!tail.printed().contains("public.t"));
    tail.stop();
    producer.stop();
}

#[test]
fn tail_says_when_what_it_printed_was_undone() {
    let source = MySql::mariadb()
        .database("CREATE TABLE t (id int PRIMARY KEY, v longtext); CREATE TABLE plain (id int) ENGINE = MyISAM");
    let pipeline = Pipeline::between(source, Sqlite::database(""), Way::Batch).loaded();
    pipeline.replicate(
        "BEGIN; SAVEPOINT s; INSERT INTO t SELECT seq, repeat('x', 300000) FROM seq_1_to_5; INSERT INTO plain VALUES (1);
         ROLLBACK TO s; INSERT INTO t VALUES (6, ''); COMMIT",
    );
    let json = pipeline.txtrail("tail --until-caught-up --json --table t").succeeds();
    let lines: Vec<Value> = json.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let valid = lines.rsplit(|line| line["operation"] == "void").next().unwrap();
    assert_eq!(valid.iter().map(|line| &line["after"]["id"]).collect::<Vec<_>>(), [6]);
}
