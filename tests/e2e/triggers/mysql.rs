//! Triggers on MySQL and MariaDB.

use crate::harness::{Background, Bank, Database, MySql, Pipeline, Way, create_user, test_each_flavor};

fn by_triggers(source: Database, target: Database, way: Way) -> Pipeline {
    let pipeline = Pipeline::between(source, target, way);
    pipeline.set_text("source.capture", "triggers");
    pipeline
}

fn pipeline(server: &MySql, sql: &str) -> Pipeline {
    by_triggers(server.database(sql), server.database(""), Way::Direct)
}

/// The harness splits arguments at spaces.
fn alter(sql: &str) -> String {
    format!("alter {}", sql.replace(' ', "/**/"))
}

fn the_bank_survives_kills_and_a_second_producer(server: &MySql) {
    let pipeline = by_triggers(Bank::found(server.database("")), server.database(""), Way::Batch).loaded();
    let (bank, sink) = (Bank::open(&pipeline), pipeline.spawn("sink"));
    for point in ["producer.after_claim:1", "producer.before_delete:1"] {
        assert!(!pipeline.spawn_with("produce", &[("TXTRAIL_FAILPOINT", point)]).wait().status.success());
    }
    let first = pipeline.spawn("produce");
    Bank::await_progress(&pipeline);
    let second = pipeline.spawn("produce");
    Bank::await_progress(&pipeline);
    second.kill();
    first.kill();
    drop(bank);
    sink.stop();
    pipeline.catch_up();
    pipeline.assert_equal(Bank::TABLES);
    let transfers = pipeline.source.rows("SELECT id FROM transfer ORDER BY id");
    assert_eq!(pipeline.target.rows("SELECT id FROM transfer__ct ORDER BY header__change_seq"), transfers);
    assert_eq!(pipeline.target.count("account__ct"), 4 * transfers.len() as u64);
    assert_eq!([pipeline.source.count("ReplicatedRows3_mst"), pipeline.source.count("ShadowValues")], [0, 0]);
}
test_each_flavor!(the_bank_survives_kills_and_a_second_producer);

fn an_open_transaction_holds_nothing_up_and_is_not_lost(server: &MySql) {
    let pipeline =
        pipeline(server, "CREATE TABLE t (id int PRIMARY KEY, u int UNIQUE); CREATE TABLE bag (n int)").loaded();
    let (source, target) = (&pipeline.source, &pipeline.target);
    source.run("INSERT INTO t VALUES (1, 1)");
    let late = source.begin("INSERT INTO t VALUES (2, 2); INSERT INTO bag VALUES (1)");
    pipeline
        .replicate("INSERT INTO t VALUES (3, 3); INSERT INTO bag VALUES (1); UPDATE IGNORE t SET u = 1 WHERE id = 3");
    assert_eq!([target.count("t__ct"), source.count("ReplicatedRows3_mst")], [2, 0]);

    // A table with no key is loaded only once its writers have ended.
    pipeline.txtrail("reload bag").succeeds();
    let running = pipeline.spawn("run");
    source.run("UPDATE t SET u = 4 WHERE id = 3");
    target.await_value("SELECT max(u) FROM t", "4");
    late.commit();
    running.stop();
    pipeline.replicate("UPDATE t SET id = 5 WHERE id = 1");
    pipeline.assert_equal(&["t", "bag"]);
    assert_eq!([pipeline.events("load"), target.count("bag__ct")], [3, 2]);
}
test_each_flavor!(an_open_transaction_holds_nothing_up_and_is_not_lost);

fn an_update_that_changes_nothing_keeps_its_timestamp(server: &MySql) {
    let columns = "n int, at timestamp DEFAULT '2020-01-02' ON UPDATE now()";
    let pipeline = pipeline(
        server,
        &format!("CREATE TABLE t (id int PRIMARY KEY, {columns}); CREATE TABLE bag (id int, {columns})"),
    )
    .loaded();
    let writes = "INSERT INTO $ (id, n) VALUES (1, 1), (2, 2), (3, 1); UPDATE $ SET n = 1; UPDATE $ SET at = now() WHERE id = 3;";
    pipeline.replicate(&["t", "bag"].map(|table| writes.replace('$', table)).concat());
    pipeline.assert_equal(&["t", "bag"]);
    assert_eq!(pipeline.target.count("t_CNX_ACD WHERE CNX_ACD_ChangeType = 'C'"), 4);
}
test_each_flavor!(an_update_that_changes_nothing_keeps_its_timestamp);

fn a_table_whose_own_trigger_writes_a_captured_one_gets_its_triggers(server: &MySql) {
    let pipeline = pipeline(
        server,
        "CREATE TABLE audit (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY);
         CREATE TRIGGER audited AFTER INSERT ON t FOR EACH ROW INSERT INTO audit VALUES (NEW.id)",
    );
    pipeline.txtrail(&alter("ALTER TABLE t ADD before_any_start int")).succeeds();
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO t VALUES (1, 1)");
    assert_eq!([pipeline.target.count("t__ct"), pipeline.target.count("audit__ct")], [1, 1]);
}
test_each_flavor!(a_table_whose_own_trigger_writes_a_captured_one_gets_its_triggers);

fn any_writer_stages_exact_values(server: &MySql) {
    let own = match server.flavor {
        crate::harness::Flavor::MariaDb => (include_str!("../mysql/values/mariadb.sql"), "own_types"),
        crate::harness::Flavor::Oracle => (include_str!("../mysql/values/oracle.sql"), "documents"),
    };
    let wide: String = (0..120).map(|at| format!(", c{at} int DEFAULT {at}")).collect();
    let more = format!(
        "CREATE TABLE wide (id int AUTO_INCREMENT PRIMARY KEY, secret text, large longtext CHARSET latin1{wide});
         INSERT INTO wide (secret) VALUES ('hidden')"
    );
    let pipeline = pipeline(server, &[include_str!("../mysql/values/shared.sql"), own.0, &more].concat());
    pipeline.set(r#"source.table = { name = "wide", exclude_columns = ["secret"] }"#);
    pipeline.set("source.trust_username = true");
    pipeline.catch_up();
    let (source, tables) = (&pipeline.source, ["integers", "fractions", "times", "strings", own.1]);
    let grants = tables.iter().chain(&["wide"]).map(|it| format!("SELECT, INSERT, UPDATE ON {}.{it}", source.name()));
    let grants: Vec<_> = grants.collect();
    let writer = create_user(source, &grants.iter().map(|it| &**it).collect::<Vec<_>>());
    let id = writer.value(&format!(
        "SET NAMES latin1; SET time_zone = '+05:45', sql_mode = 'ANSI,PAD_CHAR_TO_FULL_LENGTH,ALLOW_INVALID_DATES'; {}
         SET sql_mode = 'TRADITIONAL', @txtrail_username = 'ann';
         INSERT INTO wide (secret, large) VALUES ('hidden', repeat('x', 9000000)); SELECT LAST_INSERT_ID()",
        tables.map(|table| format!("UPDATE {table} SET id = -id;")).concat()
    ));
    assert_eq!((&*id, source.count("ShadowValues WHERE 'hidden' IN (Value2, Value3)")), ("2", 0));
    pipeline.catch_up();
    if own.1 == "documents" {
        // JSON's text does not tell a decimal or a date from a float or a string.
        assert_eq!(pipeline.target.count("documents WHERE id < 0"), 6);
    }
    pipeline.assert_equal(&tables[..if own.1 == "documents" { 4 } else { 5 }]);
    assert_eq!(pipeline.events("load"), 6);
    assert_eq!(
        pipeline.target.rows("SELECT CNX_ACD_ChangeUser, length(large), c119 FROM wide_CNX_ACD"),
        ["ann|9000000|119"]
    );
    assert_eq!(pipeline.target.value("SELECT DISTINCT CNX_ACD_ChangeUser FROM times_CNX_ACD"), writer.user());
}
test_each_flavor!(any_writer_stages_exact_values, always);

fn alter_misses_no_write_and_other_changes_end_in_a_reload(server: &MySql) {
    let pipeline =
        pipeline(server, "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, a int DEFAULT 1, b int, s tinyint)");
    pipeline.catch_up();
    let (source, target) = (pipeline.source.clone(), &pipeline.target);
    let writing = Background::repeat(move || source.run(&"INSERT INTO t () VALUES ();".repeat(5)));
    pipeline.txtrail(&alter("ALTER TABLE t RENAME COLUMN a TO qty, DROP b")).succeeds();
    let running = pipeline.spawn("run");
    pipeline.txtrail(&alter("ALTER TABLE t DROP missing")).fails(&["missing"]);
    pipeline.txtrail(&alter("ALTER TABLE t DROP qty; DROP TABLE t")).refuses(&["exactly one"]);
    pipeline.txtrail(&alter("ALTER TABLE t ADD b int NOT NULL DEFAULT 7")).succeeds();
    drop(writing);
    running.stop();
    pipeline.replicate("RENAME TABLE t TO u; INSERT INTO u () VALUES (); UPDATE u SET id = -1 WHERE id = 1");
    pipeline.assert_equal(&["u"]);
    assert_eq!(target.count("u__ct WHERE header__change_oper = 'I' AND qty = 1"), pipeline.source.count("u"));
    assert_eq!(pipeline.events("load"), 1);

    let crashing = [("TXTRAIL_FAILPOINT", "producer.before_triggers:1")];
    assert!(!pipeline.spawn_with(&alter("ALTER TABLE u DROP b"), &crashing).wait().status.success());
    for sql in [
        "UPDATE u SET qty = 2",
        "ALTER TABLE u ADD c int DEFAULT 5, MODIFY s int; INSERT INTO u (s) VALUES (100000)",
        "TRUNCATE u; INSERT INTO u () VALUES ()",
    ] {
        pipeline.replicate(sql);
        pipeline.assert_equal(&["u"]);
    }
    assert_eq!(target.count("u__ct WHERE s = 100000"), 1);
    pipeline.replicate("DROP TABLE u");
    assert_eq!(pipeline.source.count("txtrail_captured"), 0);
}
test_each_flavor!(alter_misses_no_write_and_other_changes_end_in_a_reload);

fn a_dba_can_install_and_calls_keep_their_place(server: &MySql) {
    let pipeline = pipeline(
        server,
        "CREATE TABLE p (id int AUTO_INCREMENT PRIMARY KEY);
         CREATE TABLE c (p int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE)",
    );
    let (source, target) = (&pipeline.source, &pipeline.target);
    target.run(
        "CREATE TABLE noted (seen int, amount text, memo text, more text);
         CREATE PROCEDURE note(amount text, memo text, more text) INSERT INTO noted SELECT count(*), amount, memo, more FROM p",
    );
    pipeline.set(r#"sink.methods = ["note"]"#);
    pipeline.set("source.manage = false");
    let message = pipeline.try_catch_up().fails(&["DBA"]);
    source.run(&format!("{}\nDO 0", &message[message.find("USE ").unwrap()..]));
    pipeline.catch_up();
    let id = source.value(
        r#"BEGIN; INSERT INTO p VALUES (7), (NULL); INSERT INTO c SELECT id FROM p;
           CALL txtrail_call_method('note', '{"amount": 12345678901234567890.10, "memo": "\\"é", "more": null}');
           CALL txtrail_call_method_at('note', '{}', 'elsewhere'); CALL txtrail_send_document('order', '<a/>');
           DELETE FROM p WHERE id = 7; COMMIT; SELECT LAST_INSERT_ID()"#,
    );
    assert!(source.try_rows("CALL txtrail_call_method('note', '[1]')").unwrap_err().contains("JSON object"));
    pipeline.catch_up();
    pipeline.assert_equal(&["p", "c"]);
    assert_eq!(target.rows("SELECT * FROM noted"), ["2|12345678901234567890.10|\"é|NULL"]);
    assert_eq!((&*id, target.count("InboundDocuments"), pipeline.events("load")), ("8", 1, 2));

    pipeline.set(r#"source.tables = ["c"]"#);
    pipeline.try_catch_up().fails(&["cascades", ".p too"]);
    assert!(pipeline.txtrail("check").output.contains(".p too"));
}
test_each_flavor!(a_dba_can_install_and_calls_keep_their_place);
