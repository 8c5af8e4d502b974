//! `undo`, by running what it prints on the source.

use super::ask;
use crate::harness::{Database, MySql, Pipeline, Postgres, Sqlite, Way};

const CHANGES: &str = "BEGIN;
    UPDATE thing SET id = id + 10, said = 'other' WHERE id = 1; INSERT INTO thing (id, said) VALUES (1, 'new');
    DELETE FROM thing WHERE id = 2; UPDATE thing SET said = 'x' WHERE id = 1;
    INSERT INTO heap SELECT * FROM heap; UPDATE heap SET id = 5 WHERE id = 2;
    INSERT INTO heap (id, said) VALUES (3, 'A'); COMMIT";

/// `thing` has a key and `heap` has none. Both have the rows 1 and 2, and `heap` has (3, 'a').
fn undoes(schema: &str, database: impl Fn(&str) -> Database, target: Database, session: &str) -> Pipeline {
    let (original, pipeline) = (database(schema), Pipeline::between(database(schema), target, Way::Direct).loaded());
    pipeline.replicate(CHANGES);
    let id = pipeline.target.value("SELECT DISTINCT header__transaction_id FROM thing__ct");
    let script = pipeline.txtrail(&format!("history undo {id}")).succeeds();
    assert!(!script.contains("Changed later"), "{script}");
    pipeline.replicate(&format!("{session}\n{script}"));
    for table in ["thing", "heap"] {
        pipeline.source.assert_copy_of(&original, table);
    }
    let warnings = ask(&pipeline, &format!("undo {id}"))["warnings"].to_string();
    assert!(warnings.contains("Changed later: the row (id = 11)"), "{warnings}");
    pipeline
}

const POSTGRES: &str = r#"
    CREATE TYPE mood AS ENUM ('so''so');
    CREATE TABLE thing (id int PRIMARY KEY, said text, "a ""b" bytea, f real, n numeric, at timestamptz, span interval,
        j json, list text[], ok boolean, m mood, c char(3));
    INSERT INTO thing SELECT id, E'it''s \\ é\n; -- :x', '\x00ff', 0.1, -1.50, '2026-03-02 14:00:00.5+01', '-1 day 2 hours',
        '{"a":  1}', '{"x y",NULL}', true, 'so''so', 'a' FROM generate_series(1, 2) id;
    CREATE TABLE heap AS SELECT * FROM thing; INSERT INTO heap (id, said) VALUES (3, 'a');
    CREATE TABLE parent (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY);
    CREATE TABLE child (name text PRIMARY KEY, parent int REFERENCES parent ON DELETE CASCADE);
    INSERT INTO parent DEFAULT VALUES; INSERT INTO child VALUES (E'\nDROP TABLE heap; --', 1)"#;
const ODD_POSTGRES: &str =
    "SET standard_conforming_strings = off; SET intervalstyle = sql_standard; SET timezone = 'Asia/Tokyo';";

#[test]
fn on_postgres() {
    let database = |sql: &str| Postgres::shared().database(sql);
    let pipeline = undoes(POSTGRES, database, database(""), ODD_POSTGRES);
    let run = |sql| pipeline.source.value(&format!("BEGIN; {sql}; SELECT txid_current(); COMMIT"));
    let (cascade, truncate) = (run("DELETE FROM parent"), run("TRUNCATE heap"));
    pipeline.replicate(r"INSERT INTO child VALUES (E'\nDROP TABLE heap; --', NULL); DELETE FROM child");
    let script = pipeline.txtrail(&format!("history undo {cascade}")).succeeds();
    assert!(script.contains("-- WARNING: Changed later"), "{script}");
    pipeline.source.run(&script);
    assert_eq!(["heap", "parent WHERE id = 1", "child"].map(|it| pipeline.source.count(it)), [0, 1, 1]);
    pipeline.txtrail(&format!("history undo {truncate}")).fails(&["truncated public.heap"]);
}

#[test]
fn on_postgres_from_a_history_in_mysql() {
    undoes(POSTGRES, |sql| Postgres::shared().database(sql), MySql::oracle().database(""), ODD_POSTGRES);
}

fn on_mysql(mysql: &MySql, target: Database) {
    let schema = r#"
        CREATE TABLE thing (id int PRIMARY KEY, said varchar(40) CHARSET latin1, `a ``b` blob, f float, n decimal(30,2),
            at timestamp(3) NULL, span time, j json, bits bit(9), big bigint unsigned, m enum('so''so'), y year);
        INSERT INTO thing SELECT id, 'it''s \\ é\n; -- ', x'00ff', 0.1, -1.50, '2026-03-02 14:00:00.5', '-100:00:01',
            '{"a":  1}', 257, 18446744073709551615, 'so''so', 2026 FROM (SELECT 1 id UNION SELECT 2) ids;
        CREATE TABLE heap AS SELECT * FROM thing; INSERT INTO heap (id, said) VALUES (3, 'a')"#;
    let session = "SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI_QUOTES', time_zone = '+09:00';";
    undoes(schema, |sql| mysql.database(sql), target, session);
}

#[test]
fn on_mariadb_from_a_history_in_postgres() {
    on_mysql(MySql::mariadb(), Postgres::shared().database(""));
}

#[test]
#[ignore = "scripts/test --all"]
fn on_oracle_mysql() {
    on_mysql(MySql::oracle(), MySql::oracle().database(""));
}

#[test]
fn on_sqlite() {
    let schema = r#"
        CREATE TABLE thing (id INTEGER PRIMARY KEY, said TEXT, "a ""b" BLOB, f REAL, anything);
        INSERT INTO thing VALUES (1, 'it''s \ é' || char(13, 10) || '.quit', x'00ff', 0.1, 1.0), (2, '', x'', -9e999, '12');
        CREATE TABLE heap (id INTEGER, said TEXT COLLATE NOCASE, "a ""b" BLOB, f REAL, anything);
        INSERT INTO heap SELECT * FROM thing; INSERT INTO heap (id, said) VALUES (3, 'a')"#;
    undoes(schema, Sqlite::database, Sqlite::database(""), "");
}
