//! Pipelines with constants, which write the same tables.

use crate::harness::{Database, Dialect, MySql, Pipeline, Postgres, Sqlite, Way, wait_until};

const TABLES: &str = "CREATE TABLE t (id int PRIMARY KEY, v varchar(5), n int, gone varchar(5));
    INSERT INTO t VALUES (1, 'one', 1, 'x'), (2, 'two', 2, 'x');
    CREATE TABLE heap (v varchar(5)); INSERT INTO heap VALUES ('p'), ('p'), ('q')";

fn tenant(name: &str, source: Database, target: &Database) -> Pipeline {
    let pipeline = Pipeline::between(source, target.clone(), Way::Direct);
    pipeline.set(&format!(r#"sink.constants = {{ tenant = "{name}" }}"#));
    pipeline
}

/// Reads one tenant's rows, in the order of their text.
fn rows(target: &Database, tenant: &str, table: &str, columns: &str) -> Result<Vec<String>, String> {
    let mut rows = target.try_rows(&format!("SELECT {columns} FROM {table} WHERE tenant = '{tenant}'"))?;
    rows.sort();
    Ok(rows)
}

/// Waits until a tenant's rows are those of its source.
#[track_caller]
fn await_copy(pipeline: &Pipeline, tenant: &str, table: &str, columns: &str) {
    let mut wanted = pipeline.source.rows(&format!("SELECT {columns} FROM {table}"));
    wanted.sort();
    let arrived = || rows(&pipeline.target, tenant, table, columns).is_ok_and(|rows| rows == wanted);
    wait_until(&format!("{table} has the {columns} of {tenant}"), arrived);
}

/// Two running pipelines race to make the tables, and then go through all that treats a table as a whole.
fn share(target: Database) {
    let [a, b] = ["a", "b"].map(|name| tenant(name, Postgres::shared().database(TABLES), &target));
    [&a, &b].iter().for_each(|it| it.set(r#"sink.write = ["replica", "ct", "acd", "versions"]"#));
    a.set(r#"sink.acd.truncate = "deletes""#);
    a.set(r#"sink.on_drop = "drop""#);
    a.txtrail("check").succeeds();
    let running = [a.spawn("run"), b.spawn("run")];
    let both = |table, columns: [&str; 2]| {
        await_copy(&a, "a", table, columns[0]);
        await_copy(&b, "b", table, columns[1]);
        let present = format!("(SELECT * FROM {table}__versions WHERE header__valid_to IS NULL) present");
        for (tenant, columns) in ["a", "b"].into_iter().zip(columns) {
            assert_eq!(rows(&target, tenant, &present, columns), rows(&target, tenant, table, columns));
        }
    };
    both("t", ["id, v"; 2]);
    both("heap", ["v"; 2]);

    a.source.run(
        "UPDATE t SET v = 'uno' WHERE id = 1; DELETE FROM t WHERE id = 2; DELETE FROM heap WHERE v = 'p';
         INSERT INTO t SELECT g, 'many', g FROM generate_series(10, 1200) g; UPDATE t SET n = 0 WHERE id > 1100",
    );
    b.source.run("UPDATE t SET id = 10 WHERE id = 2; UPDATE heap SET v = 'r' WHERE v = 'q'");
    both("t", ["id, v, n"; 2]);
    both("heap", ["v"; 2]);
    a.source.run("DELETE FROM t WHERE id > 10; TRUNCATE t, heap; INSERT INTO t VALUES (1, 'again', 1, 'y')");
    both("t", ["id, v, n"; 2]);
    both("heap", ["v"; 2]);
    let acd = if target.dialect() == Dialect::Postgres { "heap_cnx_acd" } else { "heap_CNX_ACD" };
    let deleted = rows(&target, "a", acd, "CNX_ACD_ChangeType, v").unwrap();
    assert_eq!(deleted, ["D|p", "D|p", "D|q"]);

    // A reload and a repair mend only their own rows.
    target.run("UPDATE t SET v = 'bad' WHERE id = 1; INSERT INTO heap (tenant, v) VALUES ('a', 'extra')");
    a.txtrail("reload t heap").succeeds();
    await_copy(&a, "a", "t", "id, v");
    await_copy(&a, "a", "heap", "v");
    assert_eq!(b.differences(""), ["t different 1"]);
    b.txtrail("verify --repair").succeeds();
    both("t", ["id, v"; 2]);
    both("heap", ["v"; 2]);

    // One migrates while the other goes on as it was, and then the other follows.
    let migration = |fill| {
        format!(
            "ALTER TABLE t ADD c varchar(5) DEFAULT '{fill}', DROP gone, ALTER v TYPE varchar(9);
             ALTER TABLE t RENAME n TO m; INSERT INTO t VALUES (3, 'ninechars', 3, 'z')"
        )
    };
    b.source.run(&migration("of b"));
    await_copy(&b, "b", "t", "id, v, m, c");
    a.source.run("INSERT INTO t VALUES (4, 'old', 4, 'stays')");
    both("t", ["id, v, n, gone", "id, v, m, c"]);
    assert_eq!(target.count("t WHERE tenant = 'a' AND c IS NOT NULL OR tenant = 'b' AND gone IS NOT NULL"), 0);
    a.source.run(&migration("of a"));
    a.source.run("ALTER TABLE t RENAME TO u; UPDATE u SET m = 7 WHERE id = 3");
    await_copy(&a, "a", "u", "id, v, m, c");
    b.source.run("UPDATE t SET m = 8 WHERE id = 3");
    await_copy(&b, "b", "t", "id, v, m, c");
    b.source.run("ALTER TABLE t RENAME TO u; UPDATE u SET v = 'last' WHERE id = 1");
    both("u", ["id, v, m, c"; 2]);
    assert_eq!([target.count("t"), target.count("t__ct")], [0, 0]);

    a.source.run("INSERT INTO heap VALUES ('s'); DROP TABLE heap; INSERT INTO u (id) VALUES (5)");
    await_copy(&a, "a", "u", "id");
    target.await_value("SELECT DISTINCT tenant FROM heap", "b");
    for pipeline in [&a, &b] {
        assert_eq!(pipeline.differences(""), [""; 0]);
    }
    running.into_iter().for_each(|process| process.stop());
    b.txtrail("check").succeeds();

    // The history's answers and purges are one tenant's too.
    let shown = b.txtrail("history show u 1").succeeds();
    assert!(shown.contains("last") && !shown.contains("uno") && !shown.contains("tenant"), "{shown}");
    let id = target.value("SELECT header__transaction_id FROM u__ct WHERE v = 'last'");
    let script = b.txtrail(&format!("history undo {id}")).succeeds();
    assert!(script.contains("UPDATE") && !script.contains("tenant"), "{script}");
    let theirs = target.count("u__ct WHERE tenant = 'b'");
    a.txtrail("history purge --before now").succeeds();
    assert_eq!(target.count("u__ct"), theirs);
}

#[test]
fn share_tables_in_postgres() {
    share(Postgres::shared().database(""));
}

#[test]
#[ignore = "scripts/test --all"]
fn share_tables_in_mariadb() {
    share(MySql::mariadb().database(""));
}

#[test]
#[ignore = "scripts/test --all"]
fn share_tables_in_mysql() {
    share(MySql::oracle().database(""));
}

#[test]
fn share_tables_in_sqlite() {
    share(Sqlite::database(""));
}

/// Tenants whose sources differ join one after the other, and then alter the same columns at the same time.
fn differ(target: Database, rows: u32) {
    let source = |columns: &str, values: &str| {
        Postgres::shared().database(&format!(
            "CREATE TABLE t (id {columns}, PRIMARY KEY (id)); INSERT INTO t SELECT {values} FROM generate_series(1, {rows}) g"
        ))
    };
    let a =
        tenant("a", source("int, d numeric(5,1), at timestamp(0), x int", "g, 1.5, '2020-01-01', 7"), &target).loaded();
    let wider = "bigint, d numeric(9,3), at timestamp(6), x int, more text";
    let b = tenant("b", source(wider, "g + 5e9, 1.234, '2020-01-01 00:00:00.5', 8, 'm'"), &target);
    b.txtrail("check").succeeds();
    let running = [a.spawn("run"), b.spawn("run")];
    await_copy(&b, "b", "t", "count(*), max(more)");
    for (pipeline, length) in [(&a, 20), (&b, 10)] {
        pipeline.source.run(&format!(
            "UPDATE t SET x = 9 WHERE id % 5000000000 = 1; ALTER TABLE t ADD c varchar({length}) DEFAULT 'old';
             UPDATE t SET c = repeat('c', {length}) WHERE x = 9"
        ));
    }
    // A narrower type takes no room from the other tenant.
    b.source.run("ALTER TABLE t ALTER x TYPE smallint; DELETE FROM t WHERE id = 5000000002");
    await_copy(&b, "b", "t", "count(*), max(c), min(c)");
    a.source.run("UPDATE t SET x = 100000 WHERE id = 2");
    await_copy(&a, "a", "t", "max(x), max(c), min(c)");
    for pipeline in [&a, &b] {
        assert_eq!(pipeline.differences(""), [""; 0]);
    }
    running.into_iter().for_each(|process| process.stop());
}

#[test]
fn sources_may_differ_in_postgres() {
    differ(Postgres::shared().database(""), 3);
}

#[test]
fn sources_may_differ_in_mariadb() {
    differ(MySql::mariadb().database(""), 3);
}

#[test]
fn sources_may_differ_in_sqlite() {
    differ(Sqlite::database(""), 3);
}

#[test]
#[ignore = "scripts/test --all"]
fn sources_may_differ_and_be_large() {
    differ(Postgres::shared().database(""), 51_000);
    differ(MySql::oracle().database(""), 51_000);
}

#[test]
fn keyless_rows_are_found_after_another_tenant_widens_a_column_and_after_a_rename() {
    let tables =
        "CREATE TABLE heap (id int, d numeric(5,1)); INSERT INTO heap SELECT 1, 1.5 FROM generate_series(1, 41)";
    for (target, write) in [(Postgres::shared().database(""), "versions"), (MySql::mariadb().database(""), "replica")] {
        let [a, b] = ["a", "b"].map(|name| {
            let pipeline = tenant(name, Postgres::shared().database(tables), &target);
            pipeline.set(&format!(r#"sink.write = ["{write}"]"#));
            pipeline.loaded()
        });
        let present =
            if write == "replica" { "heap WHERE" } else { "heap__versions WHERE header__valid_to IS NULL AND" };
        let delete = |rows: u32, left: &str| {
            a.source.run(&format!("DELETE FROM heap WHERE ctid IN (SELECT ctid FROM heap LIMIT {rows})"));
            target.await_value(&format!("SELECT count(*) FROM {present} tenant = 'a'"), left);
        };
        let running = a.spawn("run");
        delete(10, "31");
        b.replicate("ALTER TABLE heap ALTER d TYPE numeric(9,3)");
        delete(1, "30");
        delete(10, "20");
        a.source.run("ALTER TABLE heap RENAME id TO code");
        delete(10, "10");
        running.stop();
        assert_eq!(target.count(&format!("{present} tenant = 'b'")), 41);
        if write == "versions" {
            assert_eq!(target.count("pg_indexes WHERE indexdef LIKE '%(tenant, header__valid_to, code)'"), 1);
        }
    }
}

#[test]
fn a_constant_takes_the_type_of_a_column_that_exists() {
    let (own, other) = ("0E984725-C51C-4BF4-9960-E1C80E27ABA0", "00000000-0000-0000-0000-000000000000");
    let targets = [
        (Postgres::shared().database(""), "uuid"),
        (MySql::mariadb().database(""), "uuid"),
        (Sqlite::database(""), "text"),
    ];
    for (target, uuid) in targets {
        target.run(&format!(
            "CREATE TABLE t (org {uuid}, shard int, live boolean, id int, v varchar(5), PRIMARY KEY (org, shard, live, id));
             INSERT INTO t VALUES ('{other}', 7, true, 1, 'other')"
        ));
        let source = "CREATE TABLE t (id int PRIMARY KEY, v varchar(5)); INSERT INTO t VALUES (1, 'own')";
        let pipeline = Pipeline::between(Postgres::shared().database(source), target, Way::Direct);
        pipeline.set(&format!(r#"sink.constants = {{ org = "{own}", shard = "${{SHARD}}", live = true }}"#));
        let txtrail = |arguments| pipeline.spawn_with(arguments, &[("SHARD", "7")]).wait().succeeds();
        txtrail("run --until-caught-up");
        pipeline.source.run("INSERT INTO t SELECT generate_series(2, 1200); DELETE FROM t WHERE id <> 2");
        txtrail("run --until-caught-up");
        txtrail("verify");
        assert_eq!(pipeline.target.rows("SELECT shard, id FROM t WHERE live ORDER BY id"), ["7|1", "7|2"]);
    }
}

#[test]
fn a_cascade_and_a_parked_change_stay_with_their_tenant() {
    let tables = "CREATE TABLE p (id int PRIMARY KEY); INSERT INTO p VALUES (1), (2);
        CREATE TABLE c (id int PRIMARY KEY, p int, q int, FOREIGN KEY (p) REFERENCES p (id) ON DELETE CASCADE,
            FOREIGN KEY (q) REFERENCES p (id) ON DELETE SET NULL);
        INSERT INTO c VALUES (1, 1, 1), (2, 2, 1)";
    let target = MySql::mariadb().database("");
    let [a, b] = ["a", "b"].map(|name| tenant(name, MySql::mariadb().database(tables), &target).loaded());
    a.replicate("DELETE FROM p WHERE id = 1");
    assert_eq!(target.rows("SELECT * FROM c ORDER BY 1, 2"), ["a|2|2|NULL", "b|1|1|1", "b|2|2|1"]);

    target.run("ALTER TABLE p ADD CONSTRAINT small CHECK (id < 9)");
    b.set(r#"sink.on_error = "park""#);
    b.replicate("INSERT INTO p VALUES (9)");
    target.run("ALTER TABLE p DROP CONSTRAINT small");
    b.txtrail("errors retry --all").succeeds();
    assert_eq!(target.rows("SELECT * FROM p ORDER BY 1, 2"), ["a|2", "b|1", "b|2", "b|9"]);
}

#[test]
fn each_tenant_has_rules_of_its_own() {
    let target = Postgres::shared().database("");
    let [a, b] = ["a", "b"].map(|name| tenant(name, Postgres::shared().database(TABLES), &target).loaded());
    a.set(r#"sink.table = [{ name = "t", where = "n > 1", mask = { v = "hash" }, exclude_columns = ["gone"] }]"#);
    a.set_text("sink.mask_key", "sixteen bytes or more");
    a.catch_up();
    a.catch_up();
    let all = target.rows("SELECT tenant, id, length(v), gone FROM t ORDER BY 1, 2");
    assert_eq!(all, ["a|2|64|NULL", "b|1|3|x", "b|2|3|x"]);
    assert_eq!([a.differences(""), b.differences("")].concat(), [""; 0]);
}

#[test]
fn a_table_that_cannot_be_shared_is_refused() {
    let source = || Sqlite::database("CREATE TABLE t (id int PRIMARY KEY, v text)");
    let refuses = |pipeline: &Pipeline, words: &str| {
        let said = pipeline.txtrail("check").output;
        assert!(said.contains(words), "{said}");
        pipeline.try_catch_up().fails(&[words]);
    };
    let target = Sqlite::database("CREATE TABLE t (id int PRIMARY KEY, v text)");
    let a = tenant("a", source(), &target);
    refuses(&a, "has no column tenant");
    target.run("ALTER TABLE t ADD tenant text");
    refuses(&a, "lacks the sink's constants");
    target.run("DROP TABLE t");
    a.catch_up();

    // The table is empty, so only what the first pipeline has stored shows that it is taken.
    let twin = tenant("A ", source(), &target);
    refuses(&twin, "no constant sets their rows apart");
    refuses(&Pipeline::between(source(), target.clone(), Way::Direct), "no constant sets their rows apart");

    let clash = tenant("c", source(), &target);
    clash.set("sink.constants = { v = 1 }");
    assert_eq!(clash.txtrail("check").status.code(), Some(2));
    clash.try_catch_up().refuses(&["txtrail.toml, line", "the constant v has the name of a column"]);
    clash.set("sink.constants = { w = 1.5 }");
    clash.try_catch_up().refuses(&["txtrail.toml, line", "an integer or a boolean"]);
}

#[test]
fn other_constants_or_a_renamed_key_wait_until_the_tables_have_them() {
    let pipeline =
        Pipeline::going(Way::Direct, "CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1)");
    pipeline.set(r#"sink.write = ["replica", "ct"]"#);
    pipeline.catch_up();
    pipeline.replicate("UPDATE t SET v = 2");
    let target = &pipeline.target;

    pipeline.set(r#"sink.constants = { tenant = "a" }"#);
    pipeline.try_catch_up().fails(&["written with no constants", "has no column tenant"]);
    target.run(
        "ALTER TABLE t ADD tenant text NOT NULL DEFAULT 'a', DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (tenant, id);
         ALTER TABLE t__ct ADD tenant text NOT NULL DEFAULT 'a'",
    );
    pipeline.replicate("UPDATE t SET v = 3");

    pipeline.set(r#"sink.constants = { tenant = "b" }"#);
    pipeline.try_catch_up().fails(&["tenant = a", "1 rows that would be left behind"]);
    pipeline.txtrail("verify --repair").fails(&["written with tenant = a"]);
    target.run("UPDATE t SET tenant = 'b'; UPDATE t__ct SET tenant = 'b'");
    pipeline.replicate("UPDATE t SET v = 4");
    assert_eq!(target.rows("SELECT tenant, id, v FROM t"), ["b|1|4"]);

    pipeline.source.run("ALTER TABLE t RENAME id TO code; UPDATE t SET v = 5");
    pipeline.try_catch_up().fails(&["is not renamed to code", "other tenants"]);
    target.run("ALTER TABLE t RENAME id TO code");
    pipeline.catch_up();

    pipeline.set("sink.constants = {}");
    pipeline.try_catch_up().fails(&["still has the column tenant"]);
    target.run("ALTER TABLE t DROP tenant, ADD PRIMARY KEY (code); ALTER TABLE t__ct DROP tenant");
    pipeline.replicate("UPDATE t SET v = 7");
    pipeline.assert_equal(&["t"]);
}
