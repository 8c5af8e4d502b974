//! Moves from one engine to another, and back.

use crate::harness::{Database, Dialect, MySql, Pipeline, Postgres, Sqlite, Way};

const IN_MYSQL: &str = "
    CREATE TABLE customer (id int unsigned AUTO_INCREMENT PRIMARY KEY, email varchar(40) NOT NULL UNIQUE,
        tier enum('plain', 'gold') NOT NULL, note text DEFAULT ('it''s \\\\'), credit decimal(6,2) DEFAULT -1.5,
        active boolean NOT NULL DEFAULT true, since timestamp(3) NOT NULL DEFAULT now(3) ON UPDATE now(3),
        flags bit(9) DEFAULT b'101', token varchar(36) DEFAULT (uuid()), KEY by_day (since DESC, id), FULLTEXT words (note));
    CREATE TABLE sale (id bigint AUTO_INCREMENT PRIMARY KEY, customer int unsigned, day date DEFAULT '2020-02-29',
        KEY by_day (day), CONSTRAINT buyer FOREIGN KEY (customer) REFERENCES customer (id) ON DELETE CASCADE,
        CONSTRAINT positive CHECK (day > '2000-01-01'));
    CREATE TABLE line (sale bigint, place int, PRIMARY KEY (sale, place), FOREIGN KEY (sale) REFERENCES sale (id) ON DELETE CASCADE);
    CREATE VIEW rich AS SELECT id FROM customer";
const IN_POSTGRES: &str = "
    CREATE TABLE customer (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, email varchar(40) NOT NULL UNIQUE,
        tier text NOT NULL DEFAULT 'plain', note text DEFAULT 'it''s \\', credit numeric(6,2) DEFAULT -1.5,
        active boolean NOT NULL DEFAULT true, since timestamptz NOT NULL DEFAULT now(),
        flags bytea DEFAULT '\\x0005', token uuid DEFAULT gen_random_uuid());
    CREATE INDEX by_day ON customer (since DESC, id); CREATE INDEX ON customer (tier); CREATE INDEX words ON customer (lower(note));
    CREATE TABLE sale (id bigserial PRIMARY KEY, customer int REFERENCES customer ON DELETE CASCADE DEFERRABLE INITIALLY DEFERRED,
        day date DEFAULT '2020-02-29' CONSTRAINT positive CHECK (day > '2000-01-01'));
    CREATE TABLE line (sale bigint REFERENCES sale ON DELETE CASCADE, place int, PRIMARY KEY (sale, place));
    CREATE VIEW rich AS SELECT id FROM customer";
const IN_SQLITE: &str = "
    CREATE TABLE customer (id INTEGER PRIMARY KEY AUTOINCREMENT, email TEXT NOT NULL UNIQUE,
        tier TEXT NOT NULL DEFAULT 'plain', note TEXT DEFAULT 'it''s \\', credit REAL DEFAULT -1.5,
        active INTEGER NOT NULL DEFAULT TRUE, since DATETIME NOT NULL DEFAULT CURRENT_TIMESTAMP,
        flags BLOB DEFAULT x'0005', token TEXT DEFAULT (hex(randomblob(4))));
    CREATE INDEX by_day ON customer (since DESC, id); CREATE INDEX words ON customer (lower(note));
    CREATE TABLE sale (id INTEGER PRIMARY KEY AUTOINCREMENT, customer INTEGER REFERENCES Customer ON DELETE CASCADE,
        day TEXT DEFAULT '2020-02-29' CHECK (day > '2000-01-01' AND 'positive' NOT NULL));
    CREATE TABLE line (sale INTEGER REFERENCES sale (id) ON DELETE CASCADE, place INTEGER, PRIMARY KEY (sale, place));
    CREATE VIEW rich AS SELECT id FROM customer";
const ROWS: &str = "
    INSERT INTO customer (email) VALUES ('a'), ('b'), ('c'), ('d'); DELETE FROM customer WHERE id = 4;
    INSERT INTO sale (customer) VALUES (1), (2), (3); INSERT INTO line VALUES (1, 1), (2, 1), (3, 1)";
const TABLES: &[&str] = &["customer", "sale", "line"];

/// Runs statements as an application would, which in SQLite turns foreign keys on.
fn write(database: &Database, sql: &str) -> Result<Vec<String>, String> {
    let pragma = if database.dialect() == Dialect::Sqlite { "PRAGMA foreign_keys = ON;" } else { "" };
    database.try_rows(&format!("{pragma} {sql}"))
}

fn moving(source: Database, target: Database) -> Pipeline {
    let pipeline = Pipeline::between(source, target, Way::Direct);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.set("sink.migrate = true");
    pipeline
}

/// Moves the shop, works on the new database, and goes back. Without `schema_first`, the sink makes the tables.
fn assert_moves(old: Database, new: Database, schema_first: bool) {
    old.run(match old.dialect() {
        Dialect::MySql => IN_MYSQL,
        Dialect::Postgres => IN_POSTGRES,
        Dialect::Sqlite => IN_SQLITE,
    });
    old.run(ROWS);
    old.run(match old.dialect() {
        Dialect::MySql => "CREATE TRIGGER moves_on BEFORE INSERT ON sale FOR EACH ROW SET NEW.day = '2030-01-01'",
        Dialect::Postgres => {
            "CREATE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN NEW.day = '2030-01-01'; RETURN NEW; END $$;
             CREATE TRIGGER moves_on BEFORE INSERT ON sale FOR EACH ROW EXECUTE FUNCTION f()"
        }
        Dialect::Sqlite => {
            "CREATE TRIGGER moves_on AFTER INSERT ON sale BEGIN UPDATE sale SET day = '2030-01-01' WHERE id = NEW.id; END"
        }
    });
    let pipeline = moving(old, new);
    let (old, new) = (&pipeline.source, &pipeline.target);
    if schema_first {
        pipeline.txtrail("schema apply").succeeds();
    }
    let running = pipeline.spawn("run");
    pipeline.txtrail("wait").succeeds();
    let said = pipeline.txtrail("schema apply").succeeds();
    ["rich", "moves_on", "words", "positive", "customer.token"]
        .iter()
        .for_each(|name| assert!(said.contains(name), "{name}: {said}"));
    // The sink has yet to hear of the unique index, and a cascade passes two levels that have no foreign key yet.
    let swap = "BEGIN; UPDATE customer SET email = 'x' WHERE id = 1; UPDATE customer SET email = 'a' WHERE id = 2;
        UPDATE customer SET email = 'b' WHERE id = 1; COMMIT; DELETE FROM customer WHERE id = 3";
    write(old, swap).unwrap();
    pipeline.txtrail("wait").succeeds();
    pipeline.txtrail("cutover --way-back back.toml --yes").succeeds();
    running.wait().succeeds();
    assert_eq!(TABLES.iter().map(|table| new.count(table)).collect::<Vec<_>>(), [2, 2, 2]);
    pipeline.txtrail("schema diff").succeeds();

    write(new, "INSERT INTO customer (email) VALUES ('e'); INSERT INTO sale (customer) VALUES (5)").unwrap();
    let is_usual = "tier = 'plain' AND length(note) = 6 AND note = (SELECT note FROM customer WHERE id = 1)
        AND flags = (SELECT flags FROM customer WHERE id = 1) AND credit = (SELECT credit FROM customer WHERE id = 1)
        AND active = (SELECT active FROM customer WHERE id = 1) AND since > '2020-01-01'";
    assert_eq!(new.rows(&format!("SELECT id FROM customer WHERE email = 'e' AND {is_usual}")), ["5"]);
    assert_eq!(new.rows("SELECT id FROM sale WHERE customer = 5 AND day = '2020-02-29'"), ["4"]);
    write(new, "DELETE FROM customer WHERE id = 1").unwrap();
    assert_eq!(new.rows("SELECT sale FROM line"), ["2"]);
    for refused in ["customer (email) VALUES ('e')", "customer (email) VALUES (NULL)", "line VALUES (9, 1)"] {
        write(new, &format!("INSERT INTO {refused}")).unwrap_err();
    }

    assert!(!pipeline.txtrail("schema apply --config back.toml").succeeds().contains("Took"));
    let back = pipeline.spawn("run --config back.toml");
    pipeline.txtrail("cutover --config back.toml --yes").succeeds();
    back.wait().succeeds();
    write(old, "INSERT INTO customer (email) VALUES ('f')").unwrap();
    assert_eq!(old.rows("SELECT email FROM customer ORDER BY id"), ["a", "e", "f"]);
    write(old, "INSERT INTO sale (customer) VALUES (5)").unwrap();
    assert_eq!(old.rows("SELECT day FROM sale ORDER BY id"), ["2020-02-29", "2020-02-29", "2030-01-01"]);
    assert_eq!(old.count("line"), 1);
    pipeline.txtrail("schema diff --config back.toml").succeeds();
}

#[test]
fn a_database_moves_from_mysql_to_postgres_and_back() {
    assert_moves(MySql::oracle().database(""), Postgres::shared().database(""), true);
}

#[test]
fn tables_that_the_sink_made_get_their_rules_afterwards() {
    assert_moves(Postgres::shared().database(""), Sqlite::database(""), false);
}

#[test]
fn a_database_moves_from_sqlite_to_mariadb_and_back() {
    assert_moves(Sqlite::database(""), MySql::mariadb().database(""), true);
}

#[test]
#[ignore = "scripts/test --all"]
fn a_database_moves_between_any_two_engines() {
    let engines: [fn() -> Database; 4] = [
        || Postgres::shared().database(""),
        || MySql::mariadb().database(""),
        || MySql::oracle().database(""),
        || Sqlite::database(""),
    ];
    for (old, new, schema_first) in (0..32).map(|it| (engines[it % 4](), engines[it / 4 % 4](), it < 16)) {
        if old.dialect() != new.dialect() {
            println!("from {} to {}, schema first: {schema_first}", old.url(), new.url());
            assert_moves(old, new, schema_first);
        }
    }
}

#[test]
fn what_would_mean_something_else_in_the_target_is_listed_or_spelt_out() {
    const SCHEMA: &str = "
        CREATE SEQUENCE s CYCLE; CREATE TABLE t (id int PRIMARY KEY, n int UNIQUE DEFAULT nextval('s'), day date DEFAULT now(),
            up int REFERENCES t ON UPDATE CASCADE, other int NOT NULL DEFAULT 1 REFERENCES t ON DELETE SET NULL)";
    let pipeline = moving(Postgres::shared().database(SCHEMA), MySql::mariadb().database(""));
    let said = pipeline.txtrail("schema apply").succeeds();
    for words in ["place of each NULL", "the cycle of", "the ON UPDATE of", "no SET NULL"] {
        assert!(said.contains(words), "{words}: {said}");
    }
    let pipeline = moving(Postgres::shared().database(SCHEMA), Sqlite::database(""));
    pipeline.txtrail("schema apply").succeeds();
    pipeline.target.run("INSERT INTO t (id) VALUES (1)");
    assert_eq!(pipeline.target.rows("SELECT length(day) FROM t"), ["10"]);
}

#[test]
fn a_translation_follows_column_rules_and_migrations() {
    let source = MySql::mariadb().database(
        "SET sql_mode = ''; CREATE TABLE t (id bigint unsigned AUTO_INCREMENT PRIMARY KEY, code varchar(2) NOT NULL DEFAULT 'a',
             born date NOT NULL DEFAULT '0000-00-00', n int NOT NULL, UNIQUE once (code)); INSERT INTO t (id, n) VALUES (41, 1)",
    );
    let pipeline = moving(source, Postgres::shared().database(""));
    let (old, new) = (&pipeline.source, &pipeline.target);
    pipeline.set(r#"sink.column = [{ name = "t.born", unfit = "null" }, { name = "t.code", rename = "label" }]"#);
    assert!(pipeline.txtrail("schema apply").succeeds().contains("NOT NULL of"));
    old.run("ALTER TABLE t ADD early int NOT NULL DEFAULT 3");
    pipeline.txtrail("schema apply").succeeds();
    pipeline.catch_up();
    pipeline.txtrail("schema apply").succeeds();
    pipeline.txtrail("schema diff").succeeds();

    old.run("ALTER TABLE t MODIFY code varchar(5) NOT NULL DEFAULT 'wide', ADD late int NOT NULL DEFAULT 7, DROP INDEX once");
    let diff = pipeline.txtrail("schema diff --json");
    assert!(diff.fails(&[]).contains("drifted"));
    pipeline.catch_up();
    pipeline.txtrail("schema apply").succeeds();
    pipeline.txtrail("cutover --yes").fails(&[]);
    new.run("ALTER TABLE t DROP CONSTRAINT once");
    pipeline.txtrail("cutover --yes").succeeds();
    new.run("INSERT INTO t (n) VALUES (2)");
    assert_eq!(
        new.rows("SELECT concat_ws(' ', id, label, born, early, late) FROM t ORDER BY id"),
        ["41 a 3 7", "42 wide 3 7"]
    );

    pipeline.set(r#"sink.table = [{ name = "t", exclude_columns = ["n"] }]"#);
    pipeline.txtrail("schema diff").refuses(&["cannot take its source's place"]);
}
