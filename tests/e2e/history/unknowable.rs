//! What `as-of` and `net` still know when the history is not the whole story, and what they refuse.

use super::{BOOK, ask, csv, now, position};
use crate::harness::{MySql, Pipeline, Sqlite, Way, wait_until};

#[track_caller]
fn refused(pipeline: &Pipeline, question: &str, why: &str) {
    pipeline.txtrail(&format!("history {question}")).fails(&["cannot know", why]);
}

#[test]
fn truncates_reloads_and_gaps() {
    let pipeline = Pipeline::going(Way::Direct, BOOK).loaded();
    let (loaded, start) = (now(), position(&pipeline, "book"));
    assert_eq!(csv(&pipeline, &format!("net book --since {start}")), [""; 0]);
    pipeline.source.run("TRUNCATE book; INSERT INTO book VALUES (2, 'Ulysses', 1), (3, 'Ivanhoe', 2)");
    let between = now();
    pipeline.replicate("DELETE FROM book WHERE id = 2; TRUNCATE book; INSERT INTO book VALUES (3, 'Kim', 5)");
    refused(&pipeline, &format!("as-of book {loaded}"), "truncated");
    refused(&pipeline, &format!("net book --since {start}"), "truncated");
    assert_eq!(csv(&pipeline, &format!("as-of book {between}")), ["2,Ulysses,1", "3,Ivanhoe,2"]);

    let inside = pipeline.target.value("SELECT min(header__change_seq) FROM book__ct WHERE id = 2");
    refused(&pipeline, &format!("net book --since {inside}"), "middle of a transaction");

    let before_reload = position(&pipeline, "book");
    pipeline.target.run("UPDATE book SET copies = 0");
    pipeline.txtrail("reload book").succeeds();
    pipeline.catch_up();
    refused(&pipeline, &format!("as-of book {between}"), "loaded");
    refused(&pipeline, &format!("net book --since {before_reload}"), "loaded");
    assert_eq!(csv(&pipeline, &format!("net book --since {}", position(&pipeline, "book"))), [""; 0]);

    let whole = now();
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.replicate("INSERT INTO book VALUES (4, 'Unseen', 1)");
    pipeline.txtrail("history as-of book now").fails(&["change table"]);
    pipeline.set(r#"sink.write = ["replica", "ct"]"#);
    pipeline.replicate("UPDATE book SET copies = 6 WHERE id = 3");
    refused(&pipeline, &format!("as-of book {whole}"), "gap");
    assert_eq!(csv(&pipeline, "as-of book now"), ["3,Kim,6", "4,Unseen,1"]);

    let mended = now();
    pipeline.replicate("UPDATE book SET copies = 7 WHERE id = 3; UPDATE book SET copies = 8 WHERE id = 3");
    pipeline
        .target
        .run("DELETE FROM book__ct WHERE header__change_seq = (SELECT max(header__change_seq) FROM book__ct)");
    refused(&pipeline, &format!("as-of book {mended}"), "(id = 3) do not fit");
    pipeline.set_text("sink.ct.ddl", "ignore");
    refused(&pipeline, "as-of book now", "truncates");
}

#[test]
fn columns_and_names_that_changed() {
    let pipeline = Pipeline::going(Way::Direct, BOOK).loaded();
    let (loaded, start) = (now(), position(&pipeline, "book"));
    pipeline.replicate(
        "INSERT INTO book VALUES (2, 'Ulysses', 1); ALTER TABLE book ADD isbn text; ALTER TABLE book RENAME isbn TO code;
         ALTER TABLE book RENAME TO title; UPDATE title SET code = 'x' WHERE id = 1",
    );
    assert_eq!(csv(&pipeline, &format!("net title --since {start}")), ["update,1,Emma,4,x", "insert,2,Ulysses,1,"]);
    let renamed = now();
    pipeline.replicate("ALTER TABLE title ADD shelf int DEFAULT 9, DROP copies; DELETE FROM title WHERE id = 2");
    refused(&pipeline, &format!("net title --since {start}"), "shelf");
    assert_eq!(csv(&pipeline, &format!("as-of title {renamed}")), ["1,Emma,x", "2,Ulysses,"]);
    assert_eq!(csv(&pipeline, "as-of title now"), ["1,Emma,x,9"]);
    let first = ask(&pipeline, &format!("as-of title {loaded}"));
    assert_eq!(first["rows"].to_string(), r#"[{"id":1,"title":"Emma"}]"#);
    assert!(
        ["code is left out", "copies dropped", "no reader has deleted"]
            .iter()
            .all(|it| first["notes"].to_string().contains(it)),
        "{first}"
    );
    let life = pipeline.txtrail("history show title 2").succeeds();
    assert!(life.contains("id = 2, title = Ulysses, copies = 1\n"), "{life}");
    assert!(life.contains("id = 2, title = Ulysses, code = NULL, shelf = 9\n"), "{life}");
    refused(&pipeline, "as-of title 1h ago", "loaded");
    pipeline.replicate("DROP TABLE title");
    refused(&pipeline, &format!("as-of title {renamed}"), "dropped");
}

#[test]
fn a_replica_that_lacks_changes() {
    let pipeline = Pipeline::going(Way::Direct, BOOK).loaded();
    pipeline.target.run("ALTER TABLE book ADD CHECK (copies < 100)");
    pipeline.set_text("sink.on_error", "park");
    pipeline.replicate("UPDATE book SET copies = 100; INSERT INTO book VALUES (2, 'Ulysses', 200), (3, 'Kim', 1)");
    pipeline.txtrail("errors discard --all").succeeds();
    assert_eq!(csv(&pipeline, "as-of book now"), ["1,Emma,100", "2,Ulysses,200", "3,Kim,1"]);
    pipeline.replicate("DELETE FROM book WHERE id = 2");
    refused(&pipeline, "as-of book now", "disagreed");
    pipeline.set_text("sink.on_error", "suspend");
    pipeline.replicate("UPDATE book SET copies = 300");
    refused(&pipeline, "as-of book now", "suspended");
    pipeline.replicate("TRUNCATE book; INSERT INTO book VALUES (4, 'Ivanhoe', 400)");
    assert_eq!(csv(&pipeline, "as-of book now"), ["4,Ivanhoe,400"]);
}

#[test]
fn no_before_images_and_no_replica() {
    let pipeline = Pipeline::going(Way::Direct, BOOK);
    pipeline.set("sink.ct.before_images = false");
    pipeline.set_text("sink.ct.mask_order", "little");
    pipeline.catch_up();
    let (loaded, start) = (now(), position(&pipeline, "book"));
    pipeline.source.run("UPDATE book SET copies = 5");
    let updated = now();
    pipeline.replicate("UPDATE book SET title = 'Kim'");
    refused(&pipeline, &format!("as-of book {loaded}"), "before_images");
    assert_eq!(csv(&pipeline, &format!("as-of book {updated}")), ["1,Emma,5"]);
    assert_eq!(csv(&pipeline, &format!("net book --since {start}")), ["update,1,Kim,5"]);
    assert!(pipeline.txtrail("history show book 1").succeeds().contains("id = 1, copies: ? → 5\n"));
    let id = pipeline.target.value("SELECT max(header__transaction_id) FROM book__ct");
    refused(&pipeline, &format!("undo {id}"), "before_images");
    pipeline.replicate("UPDATE book SET id = 2");
    refused(&pipeline, &format!("net book --since {start}"), "which row");

    pipeline.set(r#"sink.write = ["ct"]"#);
    refused(&pipeline, "as-of book now", "no replica");
    pipeline.replicate("TRUNCATE book; INSERT INTO book VALUES (3, 'Ivanhoe', 2)");
    assert_eq!(csv(&pipeline, "as-of book now"), ["3,Ivanhoe,2"]);
}

#[test]
fn partial_rows_and_a_lost_position() {
    let pipeline = Pipeline::going(Way::Direct, BOOK).loaded();
    let (loaded, start) = (now(), position(&pipeline, "book"));
    pipeline.replicate("BEGIN; SET LOCAL session_replication_role = replica; ALTER TABLE book REPLICA IDENTITY DEFAULT; DELETE FROM book; COMMIT");
    refused(&pipeline, &format!("as-of book {loaded}"), "partial rows");
    let id = pipeline.target.value("SELECT header__transaction_id FROM book__ct");
    refused(&pipeline, &format!("undo {id}"), "partial rows");
    assert_eq!(csv(&pipeline, "as-of book now"), [""; 0]);

    let lose = format!("SELECT pg_drop_replication_slot('{}')", pipeline.slot());
    wait_until("the slot is dropped", || pipeline.source.try_rows(&lose).is_ok());
    pipeline.source.run("INSERT INTO book VALUES (2, 'Unseen', 1)");
    let in_gap = now();
    pipeline.txtrail("reload --all --accept-gap").succeeds();
    pipeline.catch_up();
    refused(&pipeline, &format!("as-of book {in_gap}"), "loaded");
    refused(&pipeline, &format!("net book --since {start}"), "gap");
    assert_eq!(csv(&pipeline, "as-of book now"), ["2,Unseen,1"]);
    assert_eq!(csv(&pipeline, &format!("net book --since {}", position(&pipeline, "book"))), [""; 0]);
}

#[test]
fn cascades_that_the_source_does_not_log() {
    let source = MySql::mariadb().database(&format!(
        "{BOOK}; CREATE TABLE loan (id int PRIMARY KEY, book int, FOREIGN KEY (book) REFERENCES book (id) ON DELETE CASCADE);
         INSERT INTO loan VALUES (7, 1)"
    ));
    let pipeline = Pipeline::between(source, Sqlite::database(""), Way::Direct).loaded();
    pipeline.replicate("DELETE FROM book");
    refused(&pipeline, "as-of loan now", "cascades");
    refused(&pipeline, "net loan --since 0", "cascades");
    assert_eq!(csv(&pipeline, "net book --since 0"), ["delete,1,Emma,4"]);
    let gtid = pipeline.target.value("SELECT txid FROM txtrail_transactions");
    assert!(ask(&pipeline, &format!("undo {gtid}"))["warnings"].to_string().contains("loan is not in the history"));
}
