//! Spark and ClickHouse read a lake, and Spark rewrites its files under the sink.

use super::upkeep::faults;
use crate::harness::{Lake, Pipeline, installed, output_of};

const REWRITE: &str = "CALL system.rewrite_data_files(table => 'public.{}', options => map('rewrite-all', 'true'))";

fn run_in(engine: &str, pipeline: &Pipeline, arguments: &[&str]) -> Vec<String> {
    let mut command = installed("lake-readers/bin/python");
    command.env("PYTHONUTF8", "1").args(["tests/e2e/other_engines.py", engine]);
    output_of(command.arg(Lake::path(&pipeline.target)).args(arguments)).lines().map(String::from).collect()
}

/// Asserts that both engines read what the source has, and that Spark still does after these statements.
fn assert_read_alike(pipeline: &Pipeline, then: &[&str]) {
    let queries = [
        ("orders", "SELECT id, note, CAST(total * 100 AS int), day FROM {table} ORDER BY id"),
        ("orders", "SELECT count(*) FROM {table}"),
        ("notes", "SELECT n FROM {table} ORDER BY n"),
    ];
    let sql = queries.map(|(table, sql)| sql.replace("{table}", &format!("public.{table}")));
    let expected = sql.each_ref().map(|sql| pipeline.source.rows(sql));
    for ((table, sql), expected) in queries.iter().zip(&expected) {
        assert_eq!(&run_in("clickhouse", pipeline, &[&format!("public.{table}"), sql]), expected, "{sql}");
    }
    let history = "SELECT count(*) FROM public.orders__ct WHERE header__timestamp > '2020-01-01'";
    let reads: Vec<_> = sql.iter().map(String::as_str).chain([history]).collect();
    let expected = [expected.concat(), pipeline.target.rows(history)].concat();
    assert_eq!(run_in("spark", pipeline, &[&reads, then, &reads].concat()), [&expected[..], &expected].concat());
}

#[test]
#[ignore = "scripts/test --all"]
fn spark_and_clickhouse_read_equal_tables_and_the_sink_goes_on_after_a_rewrite() {
    let pipeline = Pipeline::lake(
        "CREATE TABLE orders (id int PRIMARY KEY, note text, total numeric(7,2), day date, old int);
         INSERT INTO orders SELECT g, 'né ' || g, g / 4.0, date '2020-01-01' + g FROM generate_series(1, 200) g;
         CREATE TABLE notes (n int); ALTER TABLE notes REPLICA IDENTITY FULL;
         INSERT INTO notes SELECT g % 50 FROM generate_series(1, 100) g",
    )
    .loaded();
    let change = |round: u32| {
        pipeline.source.run(&format!(
            "BEGIN; UPDATE orders SET total = total + 1, note = NULL WHERE id % 40 = {round};
             DELETE FROM orders WHERE id = 100 + {round}; INSERT INTO orders (id) VALUES (-{round});
             DELETE FROM notes WHERE ctid = (SELECT ctid FROM notes WHERE n = {round} LIMIT 1); COMMIT"
        ));
    };
    let rewrites = ["orders", "notes", "orders__ct"].map(|table| REWRITE.replace("{}", table));
    let rewrites = rewrites.each_ref().map(String::as_str);
    pipeline.txtrail("reload orders").succeeds();
    pipeline.replicate("ALTER TABLE orders DROP old, ALTER id TYPE bigint, ADD new int");

    // Between two commits of a running sink.
    let run = pipeline.spawn("run");
    change(1);
    pipeline.await_equal(&["orders", "notes"]);
    assert_read_alike(&pipeline, &rewrites);
    change(2);
    pipeline.await_equal(&["orders", "notes"]);
    run.stop();

    // Between a commit's decision and its tables.
    change(3);
    _ = pipeline.spawn_with("run", &[("TXTRAIL_FAILPOINT", "lake.after_decision:1")]).wait();
    run_in("spark", &pipeline, &rewrites);
    pipeline.catch_up();
    let expire = "CALL system.expire_snapshots(table => 'public.orders', older_than => TIMESTAMP '2999-01-01')";
    assert_read_alike(&pipeline, &[rewrites[0], "CALL system.rewrite_manifests('public.notes')", expire]);

    // While the sink is stopped.
    pipeline.set_text("sink.keep_snapshots", "1ms");
    change(4);
    pipeline.catch_up();
    pipeline.assert_equal(&["orders", "notes"]);
    assert_read_alike(&pipeline, &[]);
    assert_eq!((pipeline.events("repair"), faults(&pipeline)), (0, vec![]));
}
