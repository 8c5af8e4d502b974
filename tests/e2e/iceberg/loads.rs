//! Loads and reloads, which fill a branch.

use crate::harness::{Background, Pipeline};

#[test]
fn reload_under_changes_and_crashes_is_never_seen_half_done() {
    let pipeline = Pipeline::lake(
        "CREATE TABLE big (id int PRIMARY KEY, n int, filler text);
         INSERT INTO big SELECT g, 0, repeat('x', 200) FROM generate_series(1, 30000) g",
    )
    .loaded();
    pipeline.set_text("sink.commit_interval", "1ms");
    pipeline.txtrail("reload big").succeeds();
    let (source, mut step) = (pipeline.source.clone(), 0);
    let changes = Background::repeat(move || {
        step += 1;
        source.run(&format!(
            "UPDATE big SET n = n + 1 WHERE id % 3000 = {step}; UPDATE big SET id = -id WHERE id = 30000 - {step}"
        ));
    });
    for failpoint in ["lake.after_decision:3", "lake.before_decision:3", "lake.after_tables:2"] {
        assert!(!pipeline.spawn_with("run", &[("TXTRAIL_FAILPOINT", failpoint)]).wait().status.success());
        assert_eq!(pipeline.target.value("SELECT count(*) || ' ' || count(DISTINCT abs(id)) FROM big"), "30000 30000");
    }
    drop(changes);
    pipeline.catch_up();
    pipeline.assert_equal(&["big"]);
    assert_eq!((pipeline.events("load"), pipeline.events("repair")), (2, 0));
}

#[test]
fn loads_and_waits_do_not_wait_for_the_commit_interval() {
    let pipeline = Pipeline::lake("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    pipeline.set_text("sink.commit_interval", "1h");
    let run = pipeline.spawn("run");
    pipeline.await_equal(&["t"]);
    pipeline.source.run("INSERT INTO t VALUES (2)");
    pipeline.txtrail("wait").succeeds();
    pipeline.assert_equal(&["t"]);
    run.stop();
}
