use super::BOOK;
use crate::harness::{Pipeline, Way, create_role, test_each_way};

const CHANGES: &str = "
    SELECT CNX_ACD_SequenceNumber, CNX_ACD_ChangeType, id, title, copies FROM book_CNX_ACD
    ORDER BY CNX_ACD_TXID::bigint, 1, 2, id";

test_each_way!(every_kind_of_change_has_its_rows);
fn every_kind_of_change_has_its_rows(way: Way) {
    let pipeline = Pipeline::going(way, BOOK).loaded();
    pipeline.replicate(
        "BEGIN;
         INSERT INTO book VALUES (2, 'Ulysses', 1);
         UPDATE book SET id = 3 WHERE id = 2;
         DELETE FROM book WHERE id = 3;
         COMMIT;
         UPDATE book SET copies = copies;
         TRUNCATE book",
    );
    assert_eq!(
        pipeline.target.rows(CHANGES),
        [
            "1|A|2|Ulysses|1",
            "2|B|2|NULL|NULL",
            "2|C|3|Ulysses|1",
            "3|D|3|NULL|NULL",
            "1|B|1|NULL|NULL",
            "1|C|1|Emma|4",
            "1|T|NULL|NULL|NULL",
        ]
    );
}

#[test]
fn headers_come_first_and_the_key_has_a_plain_index() {
    let pipeline = Pipeline::postgres(BOOK).loaded();
    assert_eq!(
        pipeline.target.columns("book_cnx_acd"),
        [
            "cnx_acd_txid|character varying(64)",
            "cnx_acd_sequencenumber|integer",
            "cnx_acd_timecreated|timestamp(6) without time zone",
            "cnx_acd_changeuser|character varying(256)",
            "cnx_acd_changetype|character(1)",
            "id|integer",
            "title|text",
            "copies|integer",
        ]
    );
    let unique = "SELECT indexdef ~ 'UNIQUE' FROM pg_indexes
                  WHERE tablename = 'book_cnx_acd' AND indexdef LIKE '%(id)'";
    assert_eq!(pipeline.target.rows(unique), ["f"]);
    assert_eq!(pipeline.target.count("book_cnx_acd"), 0);
}

#[test]
fn numbers_run_across_tables_and_keyless_rows_are_whole() {
    let pipeline = Pipeline::postgres(&format!("{BOOK}; CREATE TABLE loan (who text, days int)"));
    pipeline.catch_up();
    let txid = pipeline.source.value(
        "BEGIN;
         INSERT INTO loan VALUES ('Ida', 7);
         DELETE FROM book;
         UPDATE loan SET days = 14;
         DELETE FROM loan;
         SELECT txid_current();
         COMMIT",
    );
    pipeline.catch_up();
    let loans = "SELECT cnx_acd_sequencenumber, cnx_acd_changetype, who, days FROM loan_cnx_acd ORDER BY 1, 2";
    let expected = ["1|A|Ida|7", "3|B|Ida|7", "3|C|Ida|14", "4|D|Ida|14"];
    assert_eq!(pipeline.target.rows(loans), expected);
    assert_eq!(pipeline.target.rows(CHANGES), ["2|D|1|NULL|NULL"]);

    let transactions = "
        SELECT pipeline, sink, txid, changes, committed_at = header__timestamp
        FROM txtrail.transactions JOIN loan__ct ON header__change_seq = change_seq
        WHERE header__change_oper = 'I'";
    let expected = format!("{}|main|{txid}|4|t", pipeline.name);
    assert_eq!(pipeline.target.value(transactions), expected);
}

#[test]
fn suffix_and_schema_name_the_table() {
    let pipeline = Pipeline::postgres(BOOK);
    pipeline.set(r#"sink.acd = { suffix = "_moves", schema = "audit" }"#);
    pipeline.catch_up();
    pipeline.replicate("DELETE FROM book");
    assert_eq!(pipeline.target.count("audit.book_moves"), 1);
    assert!(!pipeline.target.has_table("book_cnx_acd"));
}

#[test]
fn a_key_update_can_be_a_delete_and_an_add() {
    let pipeline = Pipeline::postgres(BOOK);
    pipeline.set_text("sink.acd.key_update", "delete_add");
    pipeline.catch_up();
    pipeline.replicate("UPDATE book SET id = 2; UPDATE book SET copies = 0");
    let changes = "SELECT cnx_acd_changetype, id, title FROM book_cnx_acd ORDER BY 1";
    let expected = ["A|2|Emma", "B|2|NULL", "C|2|Emma", "D|1|NULL"];
    assert_eq!(pipeline.target.rows(changes), expected);
}

#[test]
fn a_truncate_can_be_a_delete_of_each_row() {
    let pipeline = Pipeline::postgres(BOOK);
    pipeline.set_text("sink.acd.truncate", "deletes");
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO book VALUES (2, 'Ulysses', 1); TRUNCATE book");
    let changes = "SELECT cnx_acd_changetype, id, title FROM book_cnx_acd ORDER BY 1, 2";
    let expected = ["A|2|Ulysses", "D|1|NULL", "D|2|NULL"];
    assert_eq!(pipeline.target.rows(changes), expected);
}

const USERS: &str = "SELECT cnx_acd_changeuser FROM book_cnx_acd ORDER BY id";
const AS_RENEE_THEN_PLAIN: &str = "
    BEGIN; SET LOCAL txtrail.username = 'Renée'; INSERT INTO book VALUES (2, 'Nana'); COMMIT;
    INSERT INTO book VALUES (3, 'Kim')";

#[test]
fn the_user_is_the_login_whatever_the_application_claims() {
    let pipeline = Pipeline::postgres(BOOK).loaded();
    let librarian = create_role(&pipeline.source, "");
    let login = librarian.user();
    (pipeline.source).run(&format!("GRANT INSERT ON book TO {login}"));
    librarian.run(AS_RENEE_THEN_PLAIN);
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows(USERS), [login, login]);
}

#[test]
fn a_trusted_application_names_the_user() {
    let pipeline = Pipeline::postgres(BOOK);
    pipeline.set("source.trust_username = true");
    pipeline.catch_up();
    pipeline.replicate(AS_RENEE_THEN_PLAIN);
    assert_eq!(pipeline.target.rows(USERS), ["Renée", "postgres"]);
}

#[test]
fn the_time_is_the_statements() {
    let pipeline = Pipeline::postgres(BOOK).loaded();
    let between = pipeline.source.value(
        "BEGIN;
         INSERT INTO book VALUES (2, 'Nana');
         SELECT clock_timestamp()::timestamp;
         INSERT INTO book VALUES (3, 'Kim');
         COMMIT",
    );
    pipeline.catch_up();
    let earlier = format!("SELECT cnx_acd_timecreated < '{between}' FROM book_cnx_acd ORDER BY id");
    assert_eq!(pipeline.target.rows(&earlier), ["t", "f"]);
}

#[test]
fn without_record_user_there_is_no_trigger_no_user_and_the_commit_time() {
    let pipeline = Pipeline::postgres(BOOK);
    pipeline.set("source.record_user = false");
    pipeline.catch_up();
    pipeline.replicate("DELETE FROM book");
    let who_and_when = "SELECT cnx_acd_changeuser, cnx_acd_timecreated = header__timestamp
                        FROM book_cnx_acd, book__ct";
    assert_eq!(pipeline.target.rows(who_and_when), ["NULL|t"]);
    let triggers = "pg_trigger WHERE tgrelid = 'book'::regclass";
    assert_eq!(pipeline.source.count(triggers), 0);
}
