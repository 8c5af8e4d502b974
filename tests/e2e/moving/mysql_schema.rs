//! The schema's way from one MySQL or MariaDB database to another, and back.

use std::collections::BTreeSet;

use crate::harness::{Database, MySql, Pipeline, Sqlite, Way, create_user};

const TABLES: [&str; 5] = ["customers", "orders", "`order lines`", "codes", "audit"];

fn shop(old: &MySql, new: &MySql) -> Pipeline {
    let source = old.database("");
    source.run(&include_str!("mysql_schema.sql").replace("{db}", source.name()));
    moving(source, new.database(""))
}

fn moving(source: Database, target: Database) -> Pipeline {
    let pipeline = Pipeline::between(source, target, Way::Direct);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline
}

/// The lines that describe its schema, with no counters and without the database's name.
fn schema(database: &Database) -> BTreeSet<String> {
    let listed = |columns: &str, view: &str, by: &str| {
        format!("SELECT {columns} FROM information_schema.{view} WHERE {by} = DATABASE()")
    };
    let context = "DEFINER, SQL_MODE, CHARACTER_SET_CLIENT, COLLATION_CONNECTION";
    let mut queries = vec![
        listed("DEFAULT_COLLATION_NAME", "SCHEMATA", "SCHEMA_NAME"),
        listed(&format!("TRIGGER_NAME, ACTION_ORDER, ACTION_STATEMENT, {context}"), "TRIGGERS", "TRIGGER_SCHEMA"),
        listed(&format!("ROUTINE_NAME, ROUTINE_DEFINITION, {context}"), "ROUTINES", "ROUTINE_SCHEMA"),
        listed(&format!("EVENT_NAME, STATUS, STARTS, EVENT_DEFINITION, {context}"), "EVENTS", "EVENT_SCHEMA"),
        listed("TABLE_NAME, COLUMN_NAME, ORDINAL_POSITION, COLLATION_NAME", "COLUMNS", "TABLE_SCHEMA")
            + " AND TABLE_NAME NOT LIKE 'txtrail%' AND TABLE_NAME NOT LIKE '%Errors'",
    ];
    let tables =
        database.rows("SHOW TABLES").into_iter().filter(|it| !it.starts_with("txtrail_") && !it.ends_with("Errors"));
    queries.extend(tables.map(|table| format!("SHOW CREATE TABLE `{table}`")));
    let is_counter = |word: &&str| word.starts_with("AUTO_INCREMENT=");
    let plain = |line: String| {
        let line = line.replace(database.name(), "db").replace("`db`", "db").replace("CHARACTER SET utf8mb4 ", "");
        line.trim_end_matches(',').split(' ').filter(|it| !is_counter(it)).collect::<Vec<_>>().join(" ")
    };
    database.rows(&queries.join(";")).into_iter().map(plain).collect()
}

#[track_caller]
fn assert_schema(database: &Database, expected: &BTreeSet<String>) {
    let differences: Vec<_> = schema(database).symmetric_difference(expected).cloned().collect();
    assert!(differences.is_empty(), "{differences:#?}");
}

/// Fires triggers and every kind of cascade.
fn work(database: &Database, name: &str) {
    database.run(&format!(
        "INSERT INTO customers (email) VALUES ('{name}'); INSERT INTO orders (customer) VALUES (last_insert_id());
         INSERT INTO `order lines` (shop, `order`) VALUES (2, last_insert_id());
         UPDATE customers SET id = -id WHERE id > 0 ORDER BY id LIMIT 1; DELETE FROM customers WHERE id > 0 ORDER BY id LIMIT 1"
    ));
}

fn goes_there_and_back(server: &MySql) {
    let pipeline = shop(server, server);
    let (old, new) = (&pipeline.source, &pipeline.target);
    let reader = create_user(old, &["SELECT, UPDATE (notes) ON customers", "EXECUTE ON FUNCTION half"]);
    let before = schema(old);
    pipeline.txtrail("schema apply").succeeds();
    let indexes = "information_schema.STATISTICS WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = 'customers'";
    assert_eq!(new.count(indexes), 1);

    let running = pipeline.spawn("run");
    pipeline.txtrail("wait").succeeds();
    pipeline.txtrail("schema apply").succeeds();
    let counter = new.rows("SHOW CREATE TABLE customers").concat();
    assert!(counter.contains("AUTO_INCREMENT=7"), "a counter is left for the downtime: {counter}");
    work(old, "forward");
    // A crash between storing the triggers and dropping them loses none.
    let cutover = "cutover --way-back back.toml --yes";
    let crashed = pipeline.spawn_with(cutover, &[("TXTRAIL_FAILPOINT", "cutover.after_storing_triggers:1")]).wait();
    assert!(crashed.status.code().is_none(), "{}", crashed.log);
    pipeline.txtrail(cutover).succeeds();
    running.wait().succeeds();
    pipeline.assert_equal(&TABLES);
    assert_schema(new, &before);
    pipeline.txtrail("schema diff").succeeds();
    assert_eq!(new.as_user(reader.user()).value("UPDATE customers SET notes = NULL; SELECT half(4)"), "2");
    assert_eq!(old.rows("SHOW TRIGGERS; SHOW EVENTS"), [""; 0]);

    let next = "INSERT INTO customers (email) VALUES ('next'); SELECT id, score FROM customers WHERE email = 'next'";
    assert_eq!(new.value(next), "8|20");
    work(new, "back");
    new.run("SET foreign_key_checks = 0; DELETE FROM customers WHERE email = 'back'");
    let running = pipeline.spawn("run --config back.toml");
    pipeline.txtrail("cutover --config back.toml --yes").succeeds();
    running.wait().succeeds();
    pipeline.assert_equal(&TABLES);
    assert_schema(old, &before);
    assert!(!old.has_table("txtrail_set_aside"));
}

#[test]
fn a_mariadb_schema_goes_there_and_back() {
    goes_there_and_back(MySql::mariadb());
}

#[test]
#[ignore = "scripts/test --all"]
fn a_mysql_schema_goes_there_and_back() {
    goes_there_and_back(MySql::oracle());
}

fn catches_up_with_a_sink_and_migrations(server: &MySql) {
    let pipeline = shop(server, server);
    let (old, new) = (&pipeline.source, &pipeline.target);
    let running = pipeline.spawn("run");
    pipeline.txtrail("wait").succeeds();
    pipeline.txtrail("schema apply").succeeds();
    work(old, "first");
    pipeline.txtrail("wait").succeeds();
    running.stop();

    old.run(
        "ALTER TABLE orders ADD state varchar(5) NOT NULL DEFAULT 'new' AFTER id, ADD KEY (state);
         ALTER TABLE visits MODIFY paid bool, ADD seen bool;
         ALTER TABLE customers DROP KEY by_score; RENAME TABLE codes TO tags; CREATE OR REPLACE VIEW a_best AS SELECT 1 one",
    );
    let diff = pipeline.txtrail("schema diff");
    for drift in ["lacks the column orders.state", "tags, which may be a renamed one", "DROP INDEX `by_score`"] {
        assert!(format!("{}{}", diff.output, diff.log).contains(drift), "{}", diff.output);
    }
    let running = pipeline.spawn("run");
    pipeline.txtrail("wait").succeeds();
    new.run("ALTER TABLE customers DROP INDEX by_score");
    pipeline.txtrail("schema apply").succeeds();
    work(old, "second");
    pipeline.txtrail("cutover --yes").succeeds();
    running.wait().succeeds();
    assert_schema(new, &schema(old));
}

#[test]
fn mariadb_tables_that_the_sink_made_or_migrations_changed_are_put_right() {
    catches_up_with_a_sink_and_migrations(MySql::mariadb());
}

#[test]
#[ignore = "scripts/test --all"]
fn mysql_tables_that_the_sink_made_or_migrations_changed_are_put_right() {
    catches_up_with_a_sink_and_migrations(MySql::oracle());
}

#[test]
#[ignore = "scripts/test --all"]
fn between_mariadb_and_mysql_what_does_not_carry_is_listed() {
    let only_mariadb = "CREATE SEQUENCE numbers;
        CREATE TABLE extra (id int PRIMARY KEY DEFAULT nextval(numbers), t text DEFAULT 'x', j json, u uuid, CHECK (id > 0))";
    let only_mysql = "CREATE TABLE extra (id int PRIMARY KEY, t varchar(9), KEY lowered ((lower(t)))) CHARSET utf8mb4";
    for (old, new, sql, listed) in [
        (MySql::mariadb(), MySql::oracle(), only_mariadb, ["sequence numbers", "column extra.id"]),
        (MySql::oracle(), MySql::mariadb(), only_mysql, ["index extra.lowered", "utf8mb4_0900_ai_ci"]),
    ] {
        let pipeline = shop(old, new);
        pipeline.source.run(sql);
        let before = schema(&pipeline.source);
        let applied = pipeline.txtrail("schema apply --json").succeeds();
        assert!(listed.iter().all(|it| applied.contains(it)), "{applied}");
        let running = pipeline.spawn("run");
        pipeline.txtrail("wait").succeeds();
        pipeline.txtrail("schema apply").succeeds();
        pipeline.txtrail("cutover --way-back back.toml --yes").succeeds();
        running.wait().succeeds();
        pipeline.txtrail("schema diff").succeeds();
        work(&pipeline.target, "there");
        assert_eq!(pipeline.target.value("SELECT score FROM customers WHERE email = 'there'"), "20");
        let running = pipeline.spawn("run --config back.toml");
        pipeline.txtrail("cutover --config back.toml --yes").succeeds();
        running.wait().succeeds();
        assert_schema(&pipeline.source, &before);
    }
}

#[test]
fn triggers_are_set_aside_for_the_way_back_from_another_engine() {
    let old = MySql::mariadb().database(
        "CREATE TABLE t (id int PRIMARY KEY, n int); CREATE TRIGGER doubles BEFORE INSERT ON t FOR EACH ROW SET NEW.n = 2 * NEW.n",
    );
    let (before, pipeline) = (schema(&old), moving(old.clone(), Sqlite::database("")));
    pipeline.txtrail("schema apply").succeeds();
    pipeline.catch_up();
    pipeline.txtrail("cutover --way-back back.toml --yes").succeeds();
    pipeline.target.run("INSERT INTO t VALUES (1, 1)");
    pipeline.txtrail("cutover --config back.toml --yes").succeeds();
    assert_eq!(old.rows("INSERT INTO t VALUES (2, 1); SELECT n FROM t ORDER BY id"), ["1", "2"]);
    assert_schema(&old, &before);
}

#[test]
fn a_plain_user_is_told_what_it_lacks_and_what_does_not_carry() {
    let server = MySql::mariadb();
    let old = server.database(
        "CREATE SEQUENCE numbers NOCACHE; CREATE TABLE t (id int PRIMARY KEY DEFAULT nextval(numbers)) ENGINE = MyISAM;
         INSERT INTO t VALUES (), (); CREATE VIEW v AS SELECT id FROM t;
         CREATE TABLE gone (a int); CREATE VIEW broken AS SELECT a FROM gone; DROP TABLE gone",
    );
    let new = server.database("");
    let source =
        create_user(&old, &["SELECT, LOCK TABLES, SHOW VIEW ON *", "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"]);
    let pipeline = moving(source.clone(), create_user(&new, &["ALL ON *"]));
    pipeline.set("sink.migrate = true");
    let check = pipeline.txtrail("check");
    assert!(!check.status.success() && check.output.contains("GRANT EVENT, EXECUTE, TRIGGER ON"), "{}", check.output);
    old.run(&format!("GRANT EVENT, EXECUTE, TRIGGER ON * TO {}", source.user()));

    let applied = pipeline.txtrail("schema apply --json").succeeds();
    for listed in ["view v gets the definer", "view broken is broken", "InnoDB in place of MyISAM"] {
        assert!(applied.contains(listed), "{applied}");
    }
    let running = pipeline.spawn("run");
    pipeline.txtrail("wait").succeeds();
    pipeline.txtrail("cutover --yes").succeeds();
    running.wait().succeeds();
    assert_eq!(new.rows("INSERT INTO t VALUES (); SELECT id FROM v"), ["1", "2", "3"]);

    pipeline.set(r#"sink.rename.t = "u""#);
    pipeline.txtrail("schema diff").refuses(&["`rename`"]);
}
