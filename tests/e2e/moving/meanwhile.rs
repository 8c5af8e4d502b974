//! What an application does during a move and on the way back: migrations, and writes that it should have stopped.

use std::fs;

use crate::harness::{Background, Database, MySql, Pipeline, Postgres, Way, wait_until};

/// Makes a copy with the configuration that `init` writes, in `m.toml`.
fn copied(old: Database, new: Database) -> Pipeline {
    let init = format!("init --migrate -c m.toml --source {} --target {}", old.url(), new.url());
    let pipeline = Pipeline::between(old, new, Way::Direct);
    pipeline.txtrail(&init).succeeds();
    // Slots belong to the whole server, so the name must be this test's own.
    let file = pipeline.folder.join("m.toml");
    let (text, name) = (fs::read_to_string(&file).unwrap(), format!("pipeline = \"{}\"", pipeline.source.name()));
    let lines = text.lines().map(|line| if line.starts_with("pipeline =") { &name } else { line });
    fs::write(file, Vec::from_iter(lines).join("\n")).unwrap();
    for command in ["schema apply", "run --until-caught-up", "schema apply"] {
        pipeline.txtrail(&format!("{command} -c m.toml")).succeeds();
    }
    pipeline
}

#[test]
fn migrations_are_followed_or_have_a_way_out_in_both_directions() {
    let old = Postgres::shared().database(
        "CREATE TABLE gone (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY); CREATE TABLE later (id serial PRIMARY KEY);
         CREATE TABLE once (id serial PRIMARY KEY, v int UNIQUE);
         CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY LIST (id); CREATE TABLE one PARTITION OF parts FOR VALUES IN (1)",
    );
    let pipeline = copied(old, Postgres::shared().database(""));
    let (old, new) = (&pipeline.source, &pipeline.target);
    let catch_up = |file: &str| pipeline.txtrail(&format!("run --until-caught-up -c {file}"));
    old.run("DROP TABLE gone");
    catch_up("m.toml").succeeds();
    new.try_rows("TABLE gone").unwrap_err();
    old.run("CREATE TABLE two PARTITION OF parts FOR VALUES IN (2); INSERT INTO parts VALUES (2)");
    catch_up("m.toml").fails(&["no partition", "`txtrail schema apply`"]);
    pipeline.txtrail("schema apply -c m.toml").succeeds();
    catch_up("m.toml").succeeds();

    new.run("CREATE TABLE beside (id int GENERATED ALWAYS AS IDENTITY, n serial)");
    pipeline.txtrail("cutover -c m.toml --way-back back.toml --yes").succeeds();
    new.run("DROP TABLE later; ALTER TABLE once DROP CONSTRAINT once_v_key; INSERT INTO once (v) VALUES (1), (1)");
    catch_up("back.toml").fails(&["once_v_key", "`txtrail schema diff`"]);
    let drop = "ALTER TABLE public.once DROP CONSTRAINT \"once_v_key\"";
    let diff = pipeline.txtrail("schema diff -c back.toml").output;
    assert!(diff.contains(drop), "{diff}");
    old.run(drop);
    pipeline.txtrail("cutover -c back.toml --yes").succeeds();
    old.try_rows("TABLE later").unwrap_err();
    assert_eq!(old.rows("INSERT INTO once (v) VALUES (1) RETURNING id"), ["3"]);
}

#[test]
#[ignore = "scripts/test --all"]
fn a_column_that_only_the_old_database_computes_is_no_obstacle_to_going_back() {
    let old = MySql::oracle().database(
        "CREATE TABLE p (id int PRIMARY KEY, title varchar(50), len int AS (char_length(title)) STORED) CHARSET utf8mb3;
         CREATE TABLE keyless (title varchar(50), len int AS (char_length(title)) STORED) CHARSET utf8mb3",
    );
    let pipeline = copied(old, Postgres::shared().database(""));
    let (old, new, schema) = (&pipeline.source, &pipeline.target, pipeline.source.name());
    pipeline.txtrail("cutover -c m.toml --way-back back.toml --yes").succeeds();
    for sql in [
        format!("INSERT INTO {schema}.p VALUES (1, 'hello'); INSERT INTO {schema}.keyless VALUES ('a'), ('b')"),
        format!("UPDATE {schema}.keyless SET title = 'abc' WHERE title = 'a'"),
    ] {
        new.run(&sql);
        pipeline.txtrail("run --until-caught-up -c back.toml").succeeds();
    }
    old.run("UPDATE p SET title = 'other one'");
    pipeline.txtrail("verify -c back.toml").fails(&["differences"]);
    // The server warns that the character set is deprecated.
    let back = pipeline.spawn("run -c back.toml");
    pipeline.txtrail(&format!("reload -c back.toml {schema}.p --sink main")).succeeds();
    pipeline.txtrail("wait -c back.toml").succeeds();
    assert!(pipeline.txtrail("verify -c back.toml").succeeds().contains("not compared: the generated column len"));
    pipeline.txtrail("cutover -c back.toml --yes").succeeds();
    back.wait().succeeds();
    assert_eq!(old.rows("SELECT len FROM p UNION ALL SELECT len FROM keyless ORDER BY 1"), ["1", "3", "5"]);
}

#[test]
fn a_busy_source_is_refused_before_anything_is_changed() {
    let old = Postgres::shared().database("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)");
    let pipeline = copied(old, Postgres::shared().database(""));
    let (_running, writer) = (pipeline.spawn("run -c m.toml"), pipeline.source.clone());
    fs::create_dir_all(pipeline.folder.join("hold")).unwrap();
    let cutover = pipeline.spawn_with(
        "cutover -c m.toml --way-back back.toml --yes",
        &[("TXTRAIL_FAILPOINT", "cutover.after_wait:hold")],
    );
    let held = pipeline.folder.join("hold/cutover.after_wait");
    wait_until("the cutover is held", || held.exists());
    let _application = Background::repeat(move || writer.run("UPDATE t SET n = n + 1"));
    wait_until("a write has arrived", || pipeline.target.rows("SELECT n FROM t") != ["0"]);
    fs::remove_file(held).unwrap();
    let outcome = cutover.wait();
    assert!(!outcome.log.contains("verifying"), "{}", outcome.log);
    outcome.fails(&["not quiet", "public.t", "nothing is lost"]);
}
