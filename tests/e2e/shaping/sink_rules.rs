//! `[[sink.table]]`: a masked copy beside a full one, on the same log.

use crate::harness::{Database, Dialect, MySql, Pipeline, Postgres, Sqlite, Way, test_each_flavor};

/// Begins every value that the masked sink may not have.
const MARKER: &str = "zqx";
const KEY: &str = "0123456789abcdef";
const PERSON: &str = r#"{ name = "person", exclude_columns = ["notes"], where = "region = 'EU'",
    mask = { email = "hash", card = "last4", secret = "redact" } }"#;

fn set_rules(pipeline: &Pipeline, rules: &str) {
    pipeline.set_text("sink.mask_key", KEY);
    pipeline.set(&format!("sink.table = [{}]", rules.replace('\n', " ")));
}

/// Runs a command that must end with this status and show no marker, and returns all that it has said.
#[track_caller]
fn discreetly(pipeline: &Pipeline, arguments: &str, status: i32) -> String {
    let outcome = pipeline.txtrail(arguments);
    let said = outcome.output + &outcome.log;
    assert!(outcome.status.code() == Some(status) && !said.contains(MARKER), "{arguments}: {}\n{said}", outcome.status);
    said
}

#[track_caller]
fn assert_no_marker(target: &Database) {
    let dump = target.dump(&[]);
    assert_eq!(dump.lines().find(|line| line.contains(MARKER)), None);
}

/// Runs the SQL and catches up, and returns what the stages have said.
#[track_caller]
fn replicate(pipeline: &Pipeline, sql: &str) -> String {
    pipeline.source.run(sql);
    let catch_up = |stage: &String| discreetly(pipeline, &format!("{stage} --until-caught-up"), 0);
    pipeline.stages().iter().map(catch_up).collect()
}

fn last_transaction(pipeline: &Pipeline, table: &str) -> String {
    let sql = format!("SELECT header__transaction_id FROM {table}__ct ORDER BY header__change_seq DESC LIMIT 1");
    pipeline.target.value(&sql)
}

fn nothing_goes_round_a_rule(source: Database, target: Database, way: Way) {
    source.run(
        "CREATE TABLE person (email varchar(30) PRIMARY KEY, n int, region varchar(9), card varchar(30),
            secret varchar(30), notes varchar(30));
        INSERT INTO person VALUES ('zqx1', 1, 'EU', 'zqx-1111', 'zqx', 'zqx'), ('zqx2', 2, 'EU', NULL, NULL, 'zqx'),
            ('zqx3', 3, 'zqx', 'zqx-3333', 'zqx', 'zqx'), ('zqx4', 4, NULL, NULL, NULL, NULL)",
    );
    let pipeline = Pipeline::between(source, target, way);
    let (audit, target) = (pipeline.add_full_sink("audit", Postgres::shared().database("")), &pipeline.target);
    pipeline.set_text("sink.on_error", "park");
    set_rules(&pipeline, PERSON);
    discreetly(&pipeline, "check", 0);
    replicate(&pipeline, "SELECT 1");
    assert_eq!(target.column_names("person"), ["email", "n", "region", "card", "secret"]);
    let rows = |table: &str| target.rows(&format!("SELECT n, length(email), card FROM {table} ORDER BY n"));
    assert_eq!(rows("person"), ["1|64|****1111", "2|64|NULL"]);

    target.run("CREATE UNIQUE INDEX one_n ON person (n)");
    replicate(
        &pipeline,
        "UPDATE person SET region = 'zqx' WHERE n = 2; UPDATE person SET region = 'EU' WHERE n = 3;
        UPDATE person SET email = 'zqx5' WHERE n = 1; DELETE FROM person WHERE n = 4;
        INSERT INTO person VALUES ('zqx6', 3, 'EU', 'zqx-6666', 'zqx', 'zqx')",
    );
    assert_eq!(rows("person"), ["1|64|****1111", "3|64|****3333"]);
    let history = "SELECT header__change_oper, n FROM person__ct ORDER BY header__change_seq, 1";
    assert_eq!(target.rows(history), ["D|2", "I|3", "B|1", "U|1", "I|3"]);
    assert!(discreetly(&pipeline, "errors list --sink main", 0).contains("person"));
    assert_no_marker(target);
    replicate(&pipeline, "UPDATE person SET n = 6 WHERE email = 'zqx6'");

    // SQLite's triggers need `txtrail alter` for this.
    let mut table = "person";
    if pipeline.source.dialect() != Dialect::Sqlite {
        table = "people";
        replicate(
            &pipeline,
            "ALTER TABLE person RENAME TO people; ALTER TABLE people RENAME COLUMN notes TO remarks;
            ALTER TABLE people RENAME COLUMN secret TO told; UPDATE people SET told = 'zqx', remarks = 'zqx' WHERE n = 1",
        );
        replicate(
            &pipeline,
            "ALTER TABLE people ADD secret varchar(9) DEFAULT 'zqx', ADD notes varchar(9) DEFAULT 'zqx'",
        );
        assert_no_marker(target);
        replicate(&pipeline, "UPDATE people SET card = 'zqx-0000' WHERE n = 6");
        assert_eq!(target.rows("SELECT DISTINCT told, secret FROM people"), ["***|***"]);
    }
    let expected = rows(table);
    target.run(&format!("DELETE FROM {table} WHERE n = 1; UPDATE {table} SET card = 'wrong' WHERE n = 3"));
    discreetly(&pipeline, "verify main", 1);
    discreetly(&pipeline, "verify main --repair", 0);
    assert_eq!(rows(table), expected);
    // With changes in flight, of which one enters the filter and one leaves it.
    pipeline.source.run(&format!("UPDATE {table} SET region = CASE n WHEN 2 THEN 'EU' ELSE 'zqx' END WHERE n < 3"));
    discreetly(&pipeline, "verify main", 0);
    replicate(&pipeline, "SELECT 1");
    discreetly(&pipeline, "check", 0);
    assert!(!pipeline.txtrail("status").output.contains(MARKER));
    assert_no_marker(target);
    audit.assert_copy_of(&pipeline.source, table);
    assert_eq!(audit.count(&format!("{} WHERE kind = 'load'", audit.own_table("events"))), 1);
}

mod nothing_goes_round_a_rule {
    use super::*;

    fn postgres() -> Database {
        Postgres::shared().database("")
    }

    #[test]
    fn postgres_without_kafka() {
        nothing_goes_round_a_rule(postgres(), postgres(), Way::Direct);
    }

    #[test]
    #[ignore = "scripts/test --all"]
    fn mariadb_to_sqlite_through_kafka() {
        nothing_goes_round_a_rule(MySql::mariadb().database(""), Sqlite::database(""), Way::Transactional);
    }

    #[test]
    #[ignore = "scripts/test --all"]
    fn sqlite_to_mariadb() {
        nothing_goes_round_a_rule(Sqlite::database(""), MySql::mariadb().database(""), Way::Direct);
    }
}

fn a_changed_rule_reloads(target: Database, way: Way) {
    let source = Postgres::shared().database(
        "CREATE TABLE t (id int PRIMARY KEY, n int, said text); INSERT INTO t VALUES (1, 1, 'one'), (2, 2, 'two')",
    );
    let pipeline = Pipeline::between(source, target, way).loaded();
    let (target, loads) = (&pipeline.target, || pipeline.events("load"));
    pipeline.set_text("sink.on_error", "park");
    target.run("CREATE UNIQUE INDEX one_n ON t (n)");
    pipeline.replicate("INSERT INTO t VALUES (3, 1, 'parked')");
    pipeline.replicate("UPDATE t SET said = 'three' WHERE id = 2");

    set_rules(&pipeline, r#"{ name = "t", where = "id < 3", mask = { id = "hash", said = "redact" } }"#);
    assert!(discreetly(&pipeline, "check", 0).contains("will be loaded again"));
    assert!(discreetly(&pipeline, "errors retry --all", 1).contains("other rules"));
    assert!(replicate(&pipeline, "UPDATE t SET said = 'zqx'").contains("keeps what it has"));
    assert_eq!(target.rows("SELECT length(id), said FROM t"), ["64|***", "64|***"]);
    assert_eq!((loads(), pipeline.events("discard")), (2, 1));
    assert!(!discreetly(&pipeline, "errors list", 0).contains("insert"));
    assert_no_marker(target);
    let masked = last_transaction(&pipeline, "t");

    // The producer does not know the table's former name, so the sink has to ask.
    let hash = || target.value("SELECT id FROM u WHERE n = 1");
    replicate(&pipeline, "ALTER TABLE t RENAME TO u");
    let (earlier, stages) = (hash(), {
        pipeline.set_text("sink.mask_key", "another sixteen bytes");
        pipeline.spawn_stages()
    });
    target.await_value(&format!("SELECT count(*) FROM {} WHERE kind = 'load'", target.own_table("events")), "3");
    stages.into_iter().for_each(|stage| stage.stop());
    assert_ne!(hash(), earlier);

    pipeline.source.run("DELETE FROM u WHERE id = 3");
    pipeline.set("sink.table = []");
    for _ in pipeline.stages() {
        pipeline.catch_up();
    }
    pipeline.assert_equal(&["u"]);
    pipeline.txtrail(&format!("history undo {masked}")).fails(&[]);
}

mod a_changed_rule_reloads {
    use super::*;

    #[test]
    fn through_kafka() {
        a_changed_rule_reloads(Postgres::shared().database(""), Way::Batch);
    }

    #[test]
    #[ignore = "scripts/test --all"]
    fn in_mariadb_without_kafka() {
        a_changed_rule_reloads(MySql::mariadb().database(""), Way::Direct);
    }

    #[test]
    #[ignore = "scripts/test --all"]
    fn in_sqlite_without_kafka() {
        a_changed_rule_reloads(Sqlite::database(""), Way::Direct);
    }
}

#[test]
fn mistakes_and_dropped_columns_fail_closed() {
    let pipeline = Pipeline::going(
        Way::Direct,
        "CREATE TABLE customers (id int PRIMARY KEY, email text, notes text); INSERT INTO customers VALUES (1, 'zqx', 'zqx')",
    );
    for (rule, words) in [
        (r#"name = "custmers", mask = { email = "null" }"#, "did you mean `public.customers`"),
        (r#"name = "clients", mask = { email = "null" }"#, "did you mean `public.customers`"),
        (r#"name = "customers", mask = { emial = "null" }"#, "no column emial"),
        (r#"name = "customers", exclude_columns = ["ntoes"]"#, "no column ntoes"),
        (r#"name = "customers", mask = { id = "redact" }"#, "part of the key"),
    ] {
        set_rules(&pipeline, &format!("{{ {rule} }}"));
        for command in ["check", "run --until-caught-up"] {
            let said = discreetly(&pipeline, command, 2);
            assert!(said.contains(words) && said.contains("txtrail.toml, line "), "{said}");
        }
    }
    let rule = |masks: &str| format!(r#"{{ name = "customers", exclude_columns = ["notes"], mask = {{ {masks} }} }}"#);
    set_rules(&pipeline, &rule(r#"email = "hash""#));
    replicate(&pipeline, "SELECT 1");

    for other in [r#"name = "absent", where = "a = 1""#, r#"name = "customers", where = "a = 1""#] {
        set_rules(&pipeline, &format!("{}, {{ {other} }}", rule(r#"email = "hash""#)));
        assert!(discreetly(&pipeline, "run --until-caught-up", 2).contains("txtrail.toml, line "));
    }

    // The rule is ahead of the sink's place in the log.
    set_rules(&pipeline, &rule(r#"email = "hash", phone = "last4""#));
    replicate(&pipeline, "ALTER TABLE customers ADD phone text DEFAULT 'zqx-0100'");
    assert_eq!(pipeline.target.rows("SELECT phone FROM customers"), ["****0100"]);

    pipeline.source.run(
        "INSERT INTO customers VALUES (2, 'zqx');
        BEGIN; UPDATE customers SET email = 'zqx2'; ALTER TABLE customers DROP email; COMMIT; INSERT INTO customers VALUES (3)",
    );
    assert!(discreetly(&pipeline, "run --until-caught-up", 2).contains("no column email"));
    assert_eq!(pipeline.target.count("customers"), 2);
    set_rules(&pipeline, &rule(r#"phone = "last4""#));
    replicate(&pipeline, "SELECT 1");
    assert_eq!((pipeline.target.count("customers"), pipeline.target.count("customers__ct")), (3, 6));
    assert_no_marker(&pipeline.target);
}

mod undo_writes_back_only_what_the_source_had {
    #[test]
    fn under_the_sinks_rules() {
        super::undo_writes_back_only_what_the_source_had("sink");
    }

    #[test]
    fn under_the_sources_rules() {
        super::undo_writes_back_only_what_the_source_had("source");
    }
}

fn undo_writes_back_only_what_the_source_had(side: &str) {
    let pipeline = Pipeline::going(
        Way::Direct,
        "CREATE TABLE t (id int PRIMARY KEY, n int, card text); CREATE TABLE f (id int PRIMARY KEY, n int);
        INSERT INTO t VALUES (1, 1, '11111'); INSERT INTO f VALUES (1, 0)",
    );
    let rules = r#"{ name = "t", mask = { card = "last4" } }, { name = "f", where = "n > 0" }"#;
    pipeline.set(&format!("{side}.table = [{rules}]"));
    pipeline.catch_up();
    let changes = ["UPDATE t SET n = 2", "UPDATE t SET card = '22222'", "DELETE FROM t", "UPDATE f SET n = 1"];
    let ids = changes.map(|sql| pipeline.source.value(&format!("BEGIN; {sql}; SELECT txid_current(); COMMIT")));
    pipeline.catch_up();
    pipeline.set(&format!("{side}.table = []"));
    pipeline.catch_up();
    let undo = |id: &str| pipeline.txtrail(&format!("history undo {id}"));
    let script = undo(&ids[0]).succeeds();
    assert!(script.contains("UPDATE") && script.contains("is masked") && !script.contains("1111"), "{script}");
    undo(&ids[1]).fails(&["masked values of card"]);
    undo(&ids[2]).fails(&["masked values of card"]);
    undo(&ids[3]).fails(&["may stand for an update"]);
    pipeline.replicate("INSERT INTO t VALUES (2, 2, '33333'); DELETE FROM t");
    assert!(undo(&last_transaction(&pipeline, "t")).succeeds().contains("33333"));
}

#[test]
fn a_filter_has_the_source_log_old_rows_and_reloads_without_them() {
    let pipeline =
        Pipeline::going(Way::Direct, "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1), (2, 0)");
    pipeline.set(r#"sink.write = ["replica"]"#);
    set_rules(&pipeline, r#"{ name = "t", where = "n > 0" }"#);
    pipeline.catch_up();
    pipeline.replicate("UPDATE t SET n = 1 - n");
    assert_eq!((pipeline.target.rows("SELECT id FROM t"), pipeline.events("load")), (vec!["2".into()], 1));
    pipeline.replicate("ALTER TABLE t REPLICA IDENTITY DEFAULT; UPDATE t SET n = 1 - n");
    assert_eq!(pipeline.target.rows("SELECT id FROM t"), ["1"]);
    assert_eq!(pipeline.events("suspend"), 1);
}

#[test]
fn a_generated_column_gives_no_masked_one_away() {
    let source = MySql::mariadb().database(
        "CREATE TABLE t (id int PRIMARY KEY, name text, tail text AS (concat(name, '!')) STORED,
            longer text AS (concat(tail, '!')) VIRTUAL, twice int AS (2 * id) STORED);
        INSERT INTO t (id, name) VALUES (1, 'plain')",
    );
    let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Direct).loaded();
    let rules = r#"{ name = "t", mask = { name = "redact" } }"#;
    set_rules(&pipeline, rules);
    assert!(replicate(&pipeline, "UPDATE t SET name = 'zqx'").contains("the column longer of"));
    let late = pipeline.add_full_sink("late", Postgres::shared().database(""));
    pipeline.set(&format!("late.table = [{rules}]"));
    replicate(&pipeline, "SELECT 1");
    replicate(
        &pipeline,
        "ALTER TABLE t ADD head text AS (left(name, 3)) VIRTUAL; INSERT INTO t (id, name) VALUES (2, 'zqx')",
    );
    for target in [&pipeline.target, &late] {
        assert_eq!(target.rows("SELECT * FROM t ORDER BY 1"), ["1|***|2", "2|***|4"]);
        assert_no_marker(target);
    }
    discreetly(&pipeline, "verify main", 0);
}

#[test]
fn a_rename_within_a_gap_fails_closed() {
    let pipeline = Pipeline::going(
        Way::Direct,
        "CREATE TABLE eu_a (id int PRIMARY KEY, notes text); CREATE TABLE eu_b (n int PRIMARY KEY, notes text);
        INSERT INTO eu_a VALUES (1, 'zqx'); INSERT INTO eu_b VALUES (1, 'zqx')",
    );
    let exclude = |table: &str, column: &str| format!(r#"{{ name = "{table}", exclude_columns = ["{column}"] }},"#);
    let mut rules = exclude("eu_*", "notes");
    set_rules(&pipeline, &rules);
    pipeline.catch_up();
    let slot = pipeline.slot();
    pipeline.source.await_value(&format!("SELECT active FROM pg_replication_slots WHERE slot_name = '{slot}'"), "f");
    pipeline.source.run(&format!("SELECT pg_drop_replication_slot('{slot}')"));
    pipeline.source.run("ALTER TABLE eu_a RENAME notes TO remarks; ALTER TABLE eu_b RENAME TO old_b");
    pipeline.txtrail("reload --all --accept-gap").succeeds();
    for _ in 0..2 {
        let said = discreetly(&pipeline, "run --until-caught-up", 2);
        rules += &if said.contains("become remarks") { exclude("eu_a", "remarks") } else { exclude("old_b", "notes") };
        set_rules(&pipeline, &rules);
    }
    replicate(&pipeline, "UPDATE eu_a SET id = 2; UPDATE old_b SET n = 2");
    assert_eq!(pipeline.target.rows("TABLE eu_a UNION ALL TABLE old_b"), ["2", "2"]);
    assert_no_marker(&pipeline.target);
}

#[test]
fn a_load_leaves_no_key_in_the_state() {
    let pipeline = Pipeline::going(
        Way::Direct,
        "CREATE TABLE t (email text PRIMARY KEY); INSERT INTO t SELECT 'zqx' || n FROM generate_series(1, 3000) n",
    );
    set_rules(&pipeline, r#"{ name = "t", mask = { email = "hash" } }"#);
    pipeline.set_text("source.load_rate", "1KB/s");
    let run = pipeline.spawn("run");
    let shadow =
        "SELECT count(*) FROM pg_stat_user_tables WHERE relname LIKE 'txtrail_load_%' AND pg_relation_size(relid) > 0";
    pipeline.target.await_value(shadow, "1");
    run.kill();
    assert_no_marker(&pipeline.target);
    pipeline.set_text("source.load_rate", "100MB/s");
    replicate(&pipeline, "DELETE FROM t WHERE email = 'zqx1'");
    assert_eq!(pipeline.target.count("t"), 2999);
    discreetly(&pipeline, "verify", 0);
}

#[test]
fn a_tenant_keeps_versions_under_its_own_rules() {
    let target = Postgres::shared().database("");
    let [a, b] = ["a", "b"].map(|name| {
        let source = Postgres::shared().database(
            "CREATE TABLE t (email text PRIMARY KEY, n int, old text); INSERT INTO t VALUES ('zqx1', 1), ('zqx2', 2)",
        );
        let pipeline = Pipeline::between(source, target.clone(), Way::Direct);
        pipeline.set(&format!(r#"sink.constants = {{ tenant = "{name}" }}"#));
        pipeline.set(r#"sink.write = ["replica", "ct", "versions"]"#);
        set_rules(&pipeline, r#"{ name = "t", where = "n > 1", mask = { email = "hash" } }"#);
        pipeline.loaded()
    });
    replicate(&a, "UPDATE t SET n = 3 - n");
    set_rules(&b, r#"{ name = "t", where = "n < 2", mask = { email = "hash", old = "null" } }"#);
    replicate(&b, "UPDATE t SET old = 'zqx'");
    let versions = "SELECT tenant, n, header__valid_to IS NULL FROM t__versions ORDER BY 1, 3";
    assert_eq!(target.rows(versions), ["a|2|f", "a|2|t", "b|2|f", "b|1|t"]);
    for pipeline in [a, b] {
        discreetly(&pipeline, "verify", 0);
    }
    assert_no_marker(&target);
}

test_each_flavor!(a_cascade_is_followed_or_else_reloads);
fn a_cascade_is_followed_or_else_reloads(mysql: &MySql) {
    let source = mysql.database(
        "CREATE TABLE a (id int PRIMARY KEY);
        CREATE TABLE b (id int PRIMARY KEY, a int, n int, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
        CREATE TABLE c (id int PRIMARY KEY, b int, FOREIGN KEY (b) REFERENCES b (id) ON DELETE CASCADE);
        CREATE TABLE d (id int PRIMARY KEY, a int, FOREIGN KEY (a) REFERENCES a (id) ON DELETE CASCADE);
        INSERT INTO a VALUES (1), (2); INSERT INTO b VALUES (1, 1, 1), (2, 1, 0), (3, 2, 1);
        INSERT INTO c VALUES (1, 1), (2, 2), (3, 3); INSERT INTO d VALUES (1, 1), (2, 2)",
    );
    let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Direct);
    let rules = r#"{ name = "b", where = "n > 0", mask = { a = "hash" } }, { name = "d", exclude_columns = ["a"] }"#;
    set_rules(&pipeline, rules);
    pipeline.catch_up();
    pipeline.replicate("DELETE FROM a WHERE id = 1");
    pipeline.catch_up();
    let ids = |table: &str| pipeline.target.rows(&format!("SELECT id FROM {table}"));
    assert_eq!([ids("b"), ids("c"), ids("d")], [["3"], ["3"], ["2"]]);
    let reloaded = "SELECT right(table_name, 1) FROM txtrail.events WHERE kind = 'suspend' ORDER BY 1";
    assert_eq!(pipeline.target.rows(reloaded), ["c", "d"]);
    assert!(pipeline.differences("").is_empty());
}
