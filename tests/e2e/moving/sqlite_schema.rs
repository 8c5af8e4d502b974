//! The schema's way from one SQLite file to another, and back.

use crate::harness::{Database, Pipeline, Sqlite, Way};

const SCHEMA: &str = "PRAGMA user_version = 7;
    CREATE TABLE customers (id INTEGER PRIMARY KEY AUTOINCREMENT, email TEXT NOT NULL UNIQUE COLLATE NOCASE,
        score INT DEFAULT 1 CHECK (score > 0), doubled AS (score * 2));
    CREATE TABLE orders (id INTEGER PRIMARY KEY, -- It's a comment.
        customer INT CONSTRAINT whose REFERENCES customers ON DELETE CASCADE NOT DEFERRABLE NOT NULL);
    CREATE TABLE lines (id INT PRIMARY KEY, a INT, b INT,
        FOREIGN KEY (a) REFERENCES orders (id) ON DELETE SET NULL DEFERRABLE INITIALLY DEFERRED
        CONSTRAINT other FOREIGN KEY (b) REFERENCES orders (id)) WITHOUT ROWID, STRICT;
    CREATE TABLE audit (what);
    CREATE VIRTUAL TABLE search USING fts5(email, content = customers, content_rowid = id);
    CREATE INDEX by_customer ON orders (customer) WHERE customer > 0;
    CREATE VIEW best AS SELECT id FROM customers WHERE score > 1;
    CREATE TRIGGER noted AFTER INSERT ON customers BEGIN
        INSERT INTO audit VALUES (NEW.email); INSERT INTO search (rowid, email) VALUES (NEW.id, NEW.email);
    END;
    INSERT INTO customers (email) VALUES ('a'), ('b'), ('c'), ('d'), ('e'), ('gone'); DELETE FROM customers WHERE id = 6;
    INSERT INTO orders SELECT id, id FROM customers; INSERT INTO lines SELECT id, id, NULL FROM orders";
const TABLES: [&str; 4] = ["customers", "orders", "lines", "audit"];

fn moving() -> Pipeline {
    moving_from(Sqlite::database(SCHEMA))
}

fn moving_from(source: Database) -> Pipeline {
    let pipeline = Pipeline::between(source, Sqlite::database(""), Way::Direct);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.set(r#"source.exclude = ["search"]"#);
    pipeline
}

fn schema(database: &Database) -> Vec<String> {
    database.rows(
        "SELECT sql FROM sqlite_schema WHERE tbl_name NOT LIKE 'txtrail%' AND tbl_name NOT LIKE '%Errors' ORDER BY name; PRAGMA user_version; PRAGMA integrity_check",
    )
}

/// Deletes one customer with the cascades, and one without, as an application may.
fn delete_two(database: &Database) {
    let delete = "DELETE FROM customers WHERE id = (SELECT min(id) FROM customers)";
    database.run(&format!("PRAGMA foreign_keys = ON; {delete}; PRAGMA foreign_keys = OFF; {delete}"));
}

#[test]
fn a_sqlite_schema_goes_there_and_back() {
    let pipeline = moving();
    let (old, new) = (&pipeline.source, &pipeline.target);
    let before = schema(old);
    pipeline.txtrail("schema apply").succeeds();
    let running = pipeline.spawn("run");
    pipeline.txtrail("wait").succeeds();
    pipeline.txtrail("schema apply").succeeds();
    delete_two(old);
    pipeline.txtrail("cutover --way-back back.toml --yes").succeeds();
    running.wait().succeeds();
    pipeline.assert_equal(&TABLES);
    pipeline.txtrail("schema diff").succeeds();

    new.run("INSERT INTO customers (email) VALUES ('next')");
    delete_two(new);
    let running = pipeline.spawn("run --config back.toml");
    pipeline.txtrail("cutover --config back.toml --yes").succeeds();
    running.wait().succeeds();
    pipeline.assert_equal(&TABLES);
    for database in [old, new] {
        assert_eq!(schema(database), before);
        assert_eq!(database.rows("SELECT rowid FROM search('next OR e')"), ["5", "7"]);
    }
}

#[test]
fn sqlite_tables_that_the_sink_made_or_migrations_changed_are_rebuilt() {
    let pipeline = moving();
    let (old, new) = (&pipeline.source, &pipeline.target);
    let running = pipeline.spawn("run");
    pipeline.txtrail("wait").succeeds();
    pipeline.txtrail("schema apply").succeeds();
    old.run(
        "CREATE TABLE tags (name TEXT NOT NULL DEFAULT '' PRIMARY KEY); CREATE INDEX by_score ON customers (score);",
    );
    delete_two(old);
    new.await_value("SELECT count(*) FROM tags", "0");
    pipeline.txtrail("wait").succeeds();
    pipeline.txtrail("schema apply").succeeds();
    pipeline.txtrail("cutover --yes").succeeds();
    running.wait().succeeds();
    pipeline.assert_equal(&TABLES);
    assert_eq!(schema(new), schema(old));
}

#[test]
fn a_full_text_index_finds_the_same_rows_where_row_ids_change() {
    let old = Sqlite::database(
        "CREATE TABLE pages (path TEXT PRIMARY KEY, body TEXT);
         INSERT INTO pages (rowid, path, body) VALUES (2, 'a', 'one'), (9, 'b', 'two');
         CREATE VIRTUAL TABLE search USING fts5(body, content = 'pages'); INSERT INTO search (search) VALUES ('rebuild')",
    );
    let pipeline = moving_from(old);
    pipeline.txtrail("schema apply").succeeds();
    pipeline.catch_up();
    pipeline.txtrail("cutover --yes").succeeds();
    let found = "SELECT path FROM pages WHERE rowid IN (SELECT rowid FROM search('one'))";
    assert_eq!(pipeline.target.rows(found), ["a"]);
}
