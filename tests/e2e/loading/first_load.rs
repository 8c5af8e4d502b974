use std::time::{Duration, Instant};

use super::STOCK;
use crate::harness::{Background, Pipeline, Process, Random, Way, create_role, pause, test_each_way};

#[test]
fn an_empty_table_gets_all_three_tables_and_an_event() {
    let pipeline = Pipeline::postgres("CREATE TABLE t (id int PRIMARY KEY)").loaded();
    for table in ["t", "t__ct", "t_cnx_acd"] {
        assert_eq!(pipeline.target.count(table), 0);
    }
    let events = "SELECT DISTINCT pipeline, sink, table_name ~ '(^|\\.)t$' FROM txtrail.events WHERE kind = 'load'";
    assert_eq!(pipeline.target.value(events), format!("{}|main|t", pipeline.name));
}

#[test]
fn without_a_load_only_changes_arrive() {
    let pipeline = Pipeline::postgres("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    pipeline.set("source.load = false");
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO t VALUES (2)");
    assert_eq!(pipeline.target.rows("TABLE t"), ["2"]);
}

fn with_rows_in_the_replica() -> Pipeline {
    let table = "CREATE TABLE t (id int PRIMARY KEY, side text)";
    let pipeline = Pipeline::postgres(&format!("{table}; INSERT INTO t VALUES (1, 'source'), (2, 'source')"));
    (pipeline.target).run(&format!("{table}; INSERT INTO t VALUES (2, 'target'), (3, 'target')"));
    pipeline
}

#[test]
fn rows_in_the_replica_are_a_stop_until_they_may_be_replaced() {
    let pipeline = with_rows_in_the_replica();
    pipeline.try_catch_up().fails(&["public.t", "on_existing_rows"]);
    assert_eq!(pipeline.target.rows("TABLE t ORDER BY id"), ["2|target", "3|target"]);

    pipeline.set_text("sink.on_existing_rows", "replace");
    pipeline.catch_up();
    pipeline.assert_equal(&["t"]);
}

#[test]
fn merge_keeps_the_rows_that_the_source_lacks() {
    let pipeline = with_rows_in_the_replica();
    pipeline.set_text("sink.on_existing_rows", "merge");
    pipeline.catch_up();
    let rows = pipeline.target.rows("TABLE t ORDER BY id");
    assert_eq!(rows, ["1|source", "2|source", "3|target"]);
}

#[test]
fn load_rate_holds_a_load_back() {
    let pipeline = Pipeline::postgres(STOCK);
    pipeline.set_text("source.load_rate", "1MB/s");
    let start = Instant::now();
    pipeline.txtrail("produce --until-caught-up").succeeds();
    // A lower bound, which no slow machine can break.
    assert!(start.elapsed() > Duration::from_secs(2));
    pipeline.catch_up();
    pipeline.assert_equal(&["stock"]);
}

#[test]
fn a_row_security_policy_fails_a_load_rather_than_hide_rows() {
    let pipeline = Pipeline::postgres("");
    let owner = create_role(&pipeline.source, "REPLICATION");
    let (role, database) = (owner.user(), owner.name());
    pipeline.source.run(&format!(
        "GRANT CREATE ON DATABASE {database} TO {role};
         CREATE TABLE diary (id int PRIMARY KEY);
         INSERT INTO diary VALUES (1), (2);
         CREATE POLICY first_only ON diary USING (id = 1);
         ALTER TABLE diary OWNER TO {role}, ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY"
    ));
    pipeline.set_text("source.url", &owner.url());
    pipeline.try_catch_up().fails(&["diary", "security"]);
}

/// Updates, deletes and inserts, and moves keys across the chunks' borders both ways, some with a
/// value that the log leaves out.
fn churn(pipeline: &Pipeline) -> Background {
    let (source, mut random, mut round) = (pipeline.source.clone(), Random::seeded(), 0);
    Background::repeat(move || {
        round += 1;
        let [a, b, c, d] = [(); 4].map(|()| random.below(10_000));
        source.run(&format!(
            "UPDATE stock SET count = count + 1 WHERE id BETWEEN {a} AND {a} + 20;
             DELETE FROM stock WHERE id = {b};
             INSERT INTO stock VALUES ({c}, 0, 'back') ON CONFLICT DO NOTHING;
             UPDATE stock SET id = -{round} WHERE id = 10000 - {round};
             UPDATE stock SET id = 20000 + {round} WHERE id = {d};
             INSERT INTO visit VALUES ({round} % 3), ({round} % 5);
             DELETE FROM visit WHERE ctid = (SELECT min(ctid) FROM visit)"
        ));
    })
}

fn with_a_slow_load(way: Way) -> Pipeline {
    let pipeline = Pipeline::going(
        way,
        &format!(
            "{STOCK};
             ALTER TABLE stock ALTER label SET STORAGE EXTERNAL;
             UPDATE stock SET label = repeat(label, 10) WHERE id > 9900;
             CREATE TABLE visit (door int)"
        ),
    );
    pipeline.set_text("source.load_rate", "1MB/s");
    pipeline
}

fn assert_converges_under_writes(pipeline: &Pipeline, meanwhile: impl FnOnce()) {
    let writes = churn(pipeline);
    meanwhile();
    pipeline.catch_up();
    drop(writes);
    pipeline.catch_up();
    pipeline.assert_equal(&["stock", "visit"]);
}

test_each_way!(a_load_under_writes_converges);
fn a_load_under_writes_converges(way: Way) {
    let pipeline = with_a_slow_load(way);
    assert_converges_under_writes(&pipeline, || ());
    assert!(pipeline.target.count("stock__ct") > 0);
}

#[test]
fn a_load_converges_when_the_log_leaves_values_out() {
    let pipeline = with_a_slow_load(Way::Batch);
    pipeline.set(r#"sink.write = ["replica"]"#);
    assert_converges_under_writes(&pipeline, || ());
}

test_each_way!(a_load_that_is_killed_goes_on);
fn a_load_that_is_killed_goes_on(way: Way) {
    let pipeline = with_a_slow_load(way);
    assert_converges_under_writes(&pipeline, || {
        for milliseconds in [300, 2000, 1500] {
            let processes = pipeline.spawn_stages();
            pause(milliseconds);
            processes.into_iter().for_each(Process::kill);
        }
    });
}
