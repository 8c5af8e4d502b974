//! Expiry, and the removal of what failed commits leave.

use std::fs;

use crate::harness::{Lake, Pipeline, output_of, python, wait_until};

/// Lists the files that are missing or that no snapshot holds, and wrong totals.
pub fn faults(pipeline: &Pipeline) -> Vec<String> {
    output_of(python("audit_iceberg.py").arg(Lake::path(&pipeline.target))).lines().map(String::from).collect()
}

#[test]
fn old_snapshots_and_leftovers_go_but_not_what_is_tagged_or_foreign() {
    let pipeline = Pipeline::lake(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT g, 0 FROM generate_series(1, 100) g",
    );
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.catch_up();
    let folder = Lake::path(&pipeline.target);
    output_of(python("audit_iceberg.py").arg(&folder).args(["public.t", "first"]));
    let foreign = ["mine.parquet", "txtrail-01900000-0000-7000-8000-000000000000.parquet"];
    let foreign = foreign.map(|name| folder.join("public/t/data").join(name));
    foreign.iter().for_each(|path| fs::write(path, "").unwrap());

    pipeline.source.run("UPDATE t SET n = 1 WHERE id < 10");
    _ = pipeline.spawn_with("run", &[("TXTRAIL_FAILPOINT", "lake.before_decision:1")]).wait();
    assert!(faults(&pipeline).len() > foreign.len(), "the crash has left nothing");
    for sql in ["UPDATE t SET n = 2 WHERE id > 50", "TRUNCATE t; INSERT INTO t VALUES (1, 3)", "UPDATE t SET n = 4"] {
        pipeline.replicate(sql);
    }
    assert!(pipeline.target.count(r#""t$snapshots""#) >= 4);

    pipeline.set_text("sink.keep_snapshots", "1ms");
    pipeline.source.run("INSERT INTO t VALUES (2, 5)");
    _ = pipeline.spawn_with("run", &[("TXTRAIL_FAILPOINT", "lake.after_expiry:1")]).wait();
    pipeline.replicate("INSERT INTO t VALUES (3, 6)");
    pipeline.assert_equal(&["t"]);
    assert!(pipeline.target.count(r#""t$snapshots""#) <= 3);
    assert_eq!(pipeline.target.rows(r#"SELECT name FROM "t$refs" ORDER BY 1"#), ["first", "main"]);
    let mut faults = faults(&pipeline);
    faults.sort();
    assert_eq!(faults, foreign.map(|path| format!("unheld {}", path.display())));
}

#[test]
#[ignore = "scripts/test --all"]
fn metadata_stays_bounded_and_an_idle_pipeline_writes_no_snapshots() {
    let pipeline =
        Pipeline::lake("CREATE TABLE t (id serial PRIMARY KEY); CREATE SCHEMA other; CREATE TABLE other.u ()");
    pipeline.set(r#"source.tables = ["public.t"]"#);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.set_text("sink.commit_interval", "1ms");
    let (run, state) = (pipeline.spawn("run"), format!("{}_main", pipeline.name));
    let count = |table: &str, part: &str| pipeline.target.count(&format!(r#""{table}${part}""#));
    pipeline.await_equal(&["t"]);
    wait_until("there have been many commits", || {
        pipeline.source.run(&"INSERT INTO t DEFAULT VALUES; SELECT pg_sleep(0.1);".repeat(10));
        count("t", "snapshots") > 40
    });
    pipeline.await_equal(&["t"]);
    run.stop();
    assert!(count("t", "manifests") <= 2 && count(&state, "snapshots") <= 20);

    pipeline.catch_up();
    let snapshots =
        || ["t", &state].map(|it| pipeline.target.rows(&format!(r#"SELECT snapshot_id FROM "{it}$snapshots""#)));
    let (before, guard) = (snapshots(), format!(r#"SELECT name FROM "{state}$refs" WHERE name <> 'main'"#));
    let old_guard = pipeline.target.value(&guard);
    pipeline.replicate("INSERT INTO other.u DEFAULT VALUES");
    assert_ne!(pipeline.target.value(&guard), old_guard, "the checkpoint has not moved");
    assert_eq!(snapshots(), before);
    assert_eq!(faults(&pipeline), [""; 0]);
}
