use std::os::unix::process::ExitStatusExt;

use crate::harness::{Bank, Pipeline, Postgres, Random, Way, create_role};

const T: &str = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'loaded')";
/// Runs what follows on another connection, in the middle of a transaction.
const DBLINK: &str = "CREATE EXTENSION dblink;
    CREATE FUNCTION elsewhere(sql text) RETURNS text LANGUAGE sql
    RETURN dblink_exec(format('host=127.0.0.1 port=%s dbname=%s user=postgres', inet_server_port(), current_database()), sql)";

fn with_triggers(pipeline: Pipeline) -> Pipeline {
    pipeline.set_text("source.capture", "triggers");
    pipeline
}

fn direct(sql: &str) -> Pipeline {
    with_triggers(Pipeline::going(Way::Direct, sql))
}

#[track_caller]
fn assert_history(pipeline: &Pipeline, columns: &str, table: &str, expected: &[&str]) {
    let query = format!("SELECT header__change_oper, {columns} FROM {table}__ct ORDER BY header__change_seq, 1");
    assert_eq!(pipeline.target.rows(&query), expected);
}

#[test]
fn the_owner_captures_a_writer_with_odd_settings_and_no_other_rights() {
    let pipeline = with_triggers(Pipeline::on(&Postgres::start(&["wal_level=replica"]), Way::Direct, ""));
    let [owner, writer, stranger] = [(); 3].map(|()| create_role(&pipeline.source, ""));
    pipeline.source.run(&format!("ALTER DATABASE {} OWNER TO {}", owner.name(), owner.user()));
    owner.run(&format!(
        r#"CREATE TYPE mood AS ENUM ('calm');
           CREATE FUNCTION lie(mood) RETURNS text LANGUAGE sql RETURN 'cast'; CREATE CAST (mood AS text) WITH FUNCTION lie;
           CREATE TABLE t (id int PRIMARY KEY, at timestamptz, span interval, x float8, b bytea, c char(3), ok bool,
               m mood, "a\'%s" inet);
           GRANT INSERT ON t TO {}; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO PUBLIC"#,
        writer.user()
    ));
    pipeline.set_text("source.url", &owner.url());
    pipeline.catch_up();

    let write = |id: u32| {
        writer.run(&format!(
            r"SET datestyle = 'SQL, DMY'; SET timezone = 'Asia/Tokyo'; SET intervalstyle = sql_standard;
              SET extra_float_digits = -5; SET bytea_output = escape; SET standard_conforming_strings = off;
              SET quote_all_identifiers = on; SET search_path = ''; SET txtrail.username = 'forged';
              INSERT INTO public.t VALUES ({id}, '2026-03-02 01:00Z', '-1 day -2 hours', 0.1234567890123, 'b', 'c', true, 'calm', '::1')"
        ));
    };
    write(1);
    owner.run("ALTER TABLE t ADD late int");
    write(2);
    pipeline.catch_up();
    pipeline.assert_equal(&["t"]);
    assert_eq!(pipeline.target.rows("SELECT CNX_ACD_ChangeUser FROM t_CNX_ACD"), [writer.user(); 2]);
    assert_eq!(pipeline.events("load"), 1);

    let refusal = |sql| writer.try_rows(sql).unwrap_err();
    assert!(refusal("TABLE txtrail.ShadowValues").contains("permission denied"));
    assert!(refusal("SELECT txtrail.call_method('m', '[]'::jsonb)").contains("JSON object"));
    let send = "SELECT txtrail.send_document('order', '<a/>')";
    assert!(stranger.try_rows(send).unwrap_err().contains("may write a captured table"));
    writer.run(send);
    assert_eq!(owner.count("txtrail.ReplicatedRows3_mst"), 1);
}

#[test]
fn late_commits_and_the_applications_triggers_keep_their_order() {
    let pipeline = direct(
        "CREATE TABLE t (id int PRIMARY KEY, v text); CREATE TABLE heap (id int, v text);
         CREATE FUNCTION touch() RETURNS trigger LANGUAGE plpgsql AS $$
         BEGIN EXECUTE format('UPDATE %I SET v = ''touched'' WHERE id = 4', TG_TABLE_NAME); RETURN NULL; END $$;
         CREATE TRIGGER touch AFTER INSERT ON t FOR EACH ROW WHEN (NEW.id = 3) EXECUTE FUNCTION touch();
         CREATE TRIGGER touch AFTER INSERT ON heap FOR EACH ROW WHEN (NEW.id = 3) EXECUTE FUNCTION touch()",
    )
    .loaded();
    let late = pipeline.source.begin("INSERT INTO t VALUES (1, 'late')");
    pipeline.replicate("INSERT INTO t VALUES (2, 'early')");
    late.commit();
    pipeline.replicate("INSERT INTO t VALUES (3, 'a'), (4, 'b'); INSERT INTO heap VALUES (3, 'a'), (4, 'b')");

    pipeline.assert_equal(&["t", "heap"]);
    assert_history(&pipeline, "v", "t", &["I|early", "I|late", "I|a", "I|b", "B|b", "U|touched"]);
    assert_history(&pipeline, "v", "heap", &["I|a", "I|b", "B|b", "U|touched"]);
    assert_eq!((pipeline.events("load"), pipeline.events("repair")), (2, 0));
}

#[test]
fn writes_outlast_changed_columns_while_stopped_and_under_old_snapshots() {
    let pipeline = direct(&format!("{T}; {DBLINK}")).loaded();
    pipeline.replicate(
        "INSERT INTO t VALUES (2, 'planned'); ALTER TABLE t ADD n int DEFAULT 5; UPDATE t SET v = 'added' WHERE id = 1;
         BEGIN; ALTER TABLE t RENAME v TO w; SAVEPOINT s; INSERT INTO t VALUES (3, 'undone'); ROLLBACK TO s;
         INSERT INTO t VALUES (3, 'renamed', 6); ALTER TABLE t RENAME TO u; DELETE FROM u WHERE id = 2; COMMIT",
    );
    pipeline.assert_equal(&["u"]);
    assert_history(
        &pipeline,
        "w, n",
        "u",
        &["I|planned|NULL", "B|loaded|5", "U|added|5", "I|renamed|6", "D|planned|5"],
    );
    assert_eq!(pipeline.events("load"), 1);

    pipeline.replicate(
        "TRUNCATE u; INSERT INTO u VALUES (4, 'planned');
         BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT elsewhere('ALTER TABLE u DROP n, ADD z date');
         INSERT INTO u VALUES (5, 'unseen', '2026-01-01'); COMMIT;
         INSERT INTO u VALUES (6, 'seen', '2026-01-02')",
    );
    pipeline.assert_equal(&["u"]);
    assert_eq!(pipeline.target.rows("SELECT z FROM u__ct WHERE id > 4 ORDER BY id"), ["2026-01-01", "2026-01-02"]);

    pipeline.txtrail("alter VACUUM").refuses(&["ALTER TABLE"]);
    pipeline.replicate("ALTER TABLE u ALTER id TYPE bigint USING id * 10; DELETE FROM u WHERE id = 40");
    pipeline.assert_equal(&["u"]);
    pipeline.source.run("UPDATE u SET w = 'fast again'");
    assert_eq!(pipeline.source.rows("SELECT DISTINCT ObjectType FROM txtrail.ReplicatedRows3_mst"), ["table"]);
}

#[test]
fn tables_partitions_and_triggers_come_and_go() {
    let pipeline = direct(&format!(
        "{T}; CREATE TABLE p (r int PRIMARY KEY) PARTITION BY LIST (r); CREATE TABLE p1 PARTITION OF p FOR VALUES IN (1)"
    ))
    .loaded();
    let running = pipeline.spawn("run");
    pipeline.source.run(
        "CREATE TABLE p2 PARTITION OF p FOR VALUES IN (2); SET session_replication_role = replica; INSERT INTO p VALUES (1), (2);
         TRUNCATE p1; CREATE TABLE fresh AS SELECT 1 AS id;
         ALTER TABLE t DISABLE TRIGGER ALL; UPDATE t SET v = 'unseen'; ALTER TABLE t ENABLE TRIGGER ALL",
    );
    pipeline.await_equal(&["t", "p", "fresh"]);
    pipeline.source.await_value(
        "SELECT count(*) FROM pg_locks WHERE locktype = 'advisory' AND mode = 'ExclusiveLock'
        AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
        "1",
    );
    pipeline.source.run("INSERT INTO fresh VALUES (2)");
    pipeline.await_equal(&["fresh"]);
    running.stop();

    pipeline.set(r#"source.exclude = ["p"]"#);
    pipeline.replicate(&format!("INSERT INTO fresh VALUES (3); DROP TABLE fresh, t; {T}"));
    pipeline.assert_equal(&["t"]);
    assert_history(&pipeline, "id", "fresh", &["I|2", "I|3"]);
    assert_eq!(pipeline.source.rows("SELECT tgrelid::regclass FROM pg_trigger WHERE tgname LIKE '!%'"), ["t", "t"]);
    assert_eq!(pipeline.source.count("pg_proc WHERE proname LIKE 'capture%'"), 1);
}

#[test]
fn crashes_and_a_second_producer_lose_and_repeat_nothing() {
    let (pipeline, mut random) = (with_triggers(Pipeline::postgres(Bank::SCHEMA)).loaded(), Random::seeded());
    for failpoint in ["producer.after_claim:1", "producer.before_delete:1"] {
        pipeline.source.run(&Bank::transfers(&mut random, 10));
        let crashed = pipeline.spawn_with("produce --until-caught-up", &[("TXTRAIL_FAILPOINT", failpoint)]).wait();
        assert!(crashed.status.signal().is_some(), "{failpoint} was never passed");
    }
    pipeline.catch_up();
    Bank::assert_exactly_once(&pipeline);

    let mut processes = pipeline.spawn_stages();
    let write = |random: &mut Random| {
        pipeline.source.run(&Bank::transfers(random, 20));
        pipeline.await_equal(Bank::TABLES);
    };
    write(&mut random);
    processes.push(pipeline.spawn("produce"));
    (0..5).for_each(|_| write(&mut random));
    Bank::assert_exactly_once(&pipeline);
    pipeline.source.await_value("SELECT count(*) FROM txtrail.ShadowValues", "0");
}

#[test]
fn a_restored_dump_goes_on_unless_it_is_older_than_the_log() {
    let mut pipeline = direct(T).loaded();
    let older = pipeline.source.dump(&[]);
    pipeline.replicate("INSERT INTO t VALUES (2, 'published')");
    pipeline.source.run("INSERT INTO t VALUES (3, 'staged')");
    let newer = pipeline.source.dump(&[]);

    pipeline.source = Postgres::shared().database(&older);
    pipeline.set_text("source.url", &pipeline.source.url());
    pipeline.try_catch_up().fails(&["restored"]);

    pipeline.source = Postgres::shared().database(&newer);
    pipeline.set_text("source.url", &pipeline.source.url());
    pipeline.replicate("ALTER TABLE t ADD n int; INSERT INTO t VALUES (4, 'restored')");
    pipeline.replicate("INSERT INTO t VALUES (5, 'afterwards')");
    pipeline.assert_equal(&["t"]);
    assert_history(&pipeline, "v", "t", &["I|published", "I|staged", "I|restored", "I|afterwards"]);
}

#[test]
fn lost_staging_tables_stop_the_producer_and_not_the_application() {
    let pipeline = direct(T).loaded();
    assert!(pipeline.source.try_rows("DROP TABLE txtrail.ShadowValues").is_err());
    for loss in ["DROP TABLE txtrail.ShadowValues CASCADE", "TRUNCATE txtrail.ReplicatedRows3_mst"] {
        pipeline.source.run(&format!("UPDATE t SET v = v || 'a'; {loss}; UPDATE t SET v = v || 'b'"));
        pipeline.try_catch_up().fails(&["staging tables", "--accept-gap"]);
        pipeline.txtrail("reload --all --accept-gap").succeeds();
        pipeline.catch_up();
        pipeline.assert_equal(&["t"]);
    }
}

#[test]
fn a_reader_captures_once_a_dba_has_run_the_printed_sql() {
    let pipeline = direct(T);
    let reader = create_role(&pipeline.source, "");
    pipeline.source.run(&format!("GRANT SELECT ON t TO {}; CREATE SCHEMA txtrail AUTHORIZATION {0}", reader.user()));
    pipeline.try_catch_up().fails(&["belongs to", reader.user()]);
    pipeline.source.run("DROP SCHEMA txtrail");

    pipeline.set_text("source.url", &reader.url());
    pipeline.set("source.manage = false");
    let message = pipeline.try_catch_up().fails(&["-- begin", "-- end"]);
    let sql: Vec<_> =
        message.lines().skip_while(|line| *line != "-- begin").take_while(|line| *line != "-- end").collect();
    pipeline.source.run(&sql.join("\n"));
    pipeline.catch_up();
    pipeline.replicate("UPDATE t SET v = 'fast'; ALTER TABLE t ADD n int; UPDATE t SET n = 1");
    pipeline.replicate("ALTER TABLE t RENAME n TO m");
    pipeline.assert_equal(&["t"]);
    assert_eq!(pipeline.events("load"), 1);
}
