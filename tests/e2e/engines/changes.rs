use super::{Product, Route, test_routes};
use crate::harness::{Pipeline, Way};

const TABLES: &[&str] = &["book", "visit", "word"];

test_routes!(every_kind_of_change_reaches_replica_and_history {
    postgres_to_mariadb: Postgres => MariaDb, "batch";
    #[ignore = "scripts/test --all"]
    postgres_to_oracle: Postgres => Oracle, "transactional";
    postgres_to_sqlite: Postgres => Sqlite, "transactional";
    #[ignore = "scripts/test --all"]
    mariadb_to_oracle: MariaDb => Oracle, "batch";
    mariadb_to_postgres: MariaDb => Postgres, "transactional";
    #[ignore = "scripts/test --all"]
    oracle_to_mariadb: Oracle => MariaDb, "transactional";
    #[ignore = "scripts/test --all"]
    oracle_to_sqlite: Oracle => Sqlite, "batch";
});
fn every_kind_of_change_reaches_replica_and_history(route: Route) {
    let exact = if route.source == Product::Postgres { "" } else { "COLLATE utf8mb4_bin" };
    let pipeline = route.pipeline(&format!(
        "CREATE TABLE book (id int PRIMARY KEY, title text, copies int);
         CREATE TABLE visit (who varchar(20) {exact}, minutes int);
         CREATE TABLE word (spelling varchar(20) {exact} PRIMARY KEY, uses int);
         INSERT INTO book VALUES (1, 'Emma', 4);
         INSERT INTO visit VALUES ('ann', 5), ('ann', 5), ('ANN', 5), (NULL, NULL);
         INSERT INTO word VALUES ('resume', 1), ('Resume', 1), ('résumé', 1)"
    ));
    pipeline.catch_up();
    pipeline.assert_equal(TABLES);
    assert_eq!(pipeline.target.count("book__ct"), 0, "a load is no history");

    change_books(&pipeline);
    change_rows_that_look_alike(&pipeline, route);
    pipeline.catch_up();
    pipeline.assert_equal(TABLES);
    assert_history(&pipeline, route);
    assert_eq!(pipeline.events("repair"), 0);

    assert_repairs_and_reloads(&pipeline);
}

fn change_books(pipeline: &Pipeline) {
    pipeline.source.run(
        "BEGIN;
         INSERT INTO book VALUES (2, 'Ulysses', NULL);
         UPDATE book SET copies = 4 WHERE id = 2;
         COMMIT;
         BEGIN; DELETE FROM book; ROLLBACK;
         UPDATE book SET id = 3, title = 'Persuasion' WHERE id = 1;
         DELETE FROM book WHERE id = 2;
         TRUNCATE book;
         INSERT INTO book VALUES (4, 'Kim', 1)",
    );
}

/// They differ in case, accent or a trailing space, or not at all; and enough of them for the set-based paths.
fn change_rows_that_look_alike(pipeline: &Pipeline, route: Route) {
    let rows = |word: &str| (0..100).map(|n| format!("('{word}{n}', {n})")).collect::<Vec<_>>().join(", ");
    let (lower, upper) = (rows("w"), rows("W"));
    let one_of_two = match route.source {
        Product::Postgres => {
            "ctid = (SELECT min(ctid) FROM visit WHERE who = 'ann'); INSERT INTO word VALUES ('w1 ', 0)"
        }
        _ => "who = 'ann' LIMIT 1",
    };
    pipeline.source.run(&format!(
        "INSERT INTO word VALUES {lower}, {upper};
         INSERT INTO visit VALUES {lower}, {upper}, {upper};
         UPDATE word SET uses = 2 WHERE spelling = 'Resume';
         UPDATE word SET spelling = 'RÉSUMÉ' WHERE spelling = 'résumé';
         UPDATE visit SET minutes = 0 WHERE who IS NULL;
         DELETE FROM visit WHERE who = 'ANN';
         UPDATE visit SET minutes = 6 WHERE {one_of_two}"
    ));
    pipeline.catch_up();
    pipeline.source.run(
        "UPDATE word SET uses = uses + 1000 WHERE spelling LIKE 'W%';
         DELETE FROM word WHERE spelling LIKE 'w%' AND uses > 50;
         UPDATE visit SET minutes = minutes + 1000 WHERE who LIKE 'W%' AND minutes > 50;
         DELETE FROM visit WHERE who LIKE 'W%' AND minutes < 50",
    );
}

fn assert_history(pipeline: &Pipeline, route: Route) {
    let target = &pipeline.target;
    let mask = match route.target {
        Product::Postgres => "encode(header__change_mask, 'hex')",
        _ => "nullif(hex(header__change_mask), '')",
    };
    let changes = format!(
        "SELECT header__change_oper, header__operation, {mask}, id, title, copies
         FROM book__ct ORDER BY header__change_seq, header__change_oper"
    );
    let expected = [
        "I|INSERT|0380|2|Ulysses|NULL",
        "B|BEFOREIMAGE|NULL|2|Ulysses|NULL",
        "U|UPDATE|0200|2|Ulysses|4",
        "B|BEFOREIMAGE|NULL|1|Emma|4",
        "U|UPDATE|0180|3|Persuasion|4",
        "D|DELETE|80|2|Ulysses|4",
        "T|TRUNCATE|NULL|NULL|NULL|NULL",
        "I|INSERT|0380|4|Kim|1",
    ];
    assert_eq!(target.rows(&changes), expected);
    assert_eq!(target.value("SELECT count(DISTINCT header__transaction_id) FROM book__ct"), "5");

    let operations = format!(
        "SELECT CNX_ACD_SequenceNumber, CNX_ACD_ChangeType, id, title, copies
         FROM book_CNX_ACD JOIN {} ON txid = CNX_ACD_TXID ORDER BY change_seq, 1, 2",
        target.own_table("transactions")
    );
    let expected = [
        "1|A|2|Ulysses|NULL",
        "2|B|2|NULL|NULL",
        "2|C|2|Ulysses|4",
        "1|B|1|NULL|NULL",
        "1|C|3|Persuasion|4",
        "1|D|2|NULL|NULL",
        "1|T|NULL|NULL|NULL",
        "1|A|4|Kim|1",
    ];
    assert_eq!(target.rows(&operations), expected);
}

fn assert_repairs_and_reloads(pipeline: &Pipeline) {
    let history = pipeline.target.count("word__ct");
    pipeline.target.run(
        "DELETE FROM book; INSERT INTO book VALUES (5, 'stray', 0);
         DELETE FROM word WHERE uses > 1000; UPDATE word SET uses = -1; INSERT INTO word VALUES ('stray', 0);
         INSERT INTO visit VALUES ('ann', 5); UPDATE visit SET who = 'ANN' WHERE minutes = 6",
    );
    pipeline.txtrail("reload word visit").succeeds();
    pipeline.replicate("UPDATE book SET copies = 2; INSERT INTO book VALUES (5, 'Nostromo', 1)");
    pipeline.assert_equal(TABLES);
    assert!(pipeline.events("repair") > 0);
    assert_eq!(pipeline.target.count("word__ct"), history);
}

test_routes!(a_target_can_be_captured_by_triggers_in_turn {
    sqlite_to_mariadb: Sqlite => MariaDb, "batch";
    mariadb_to_sqlite: MariaDb => Sqlite, "batch";
});
fn a_target_can_be_captured_by_triggers_in_turn(route: Route) {
    let first = route.pipeline("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").loaded();
    let second = Pipeline::between(first.target.clone(), Product::Sqlite.database(""), Way::Direct);
    second.set_text("source.capture", "triggers");
    second.set(r#"source.tables = ["t"]"#);
    second.catch_up();
    first.replicate("INSERT INTO t VALUES (2)");
    second.catch_up();
    assert_eq!(second.target.rows("SELECT id FROM t ORDER BY id"), ["1", "2"]);

    second.txtrail("remove --yes").succeeds();
    first.replicate("INSERT INTO t VALUES (3)");
    first.assert_equal(&["t"]);
}
