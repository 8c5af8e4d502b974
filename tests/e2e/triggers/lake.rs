use std::fs;

use crate::harness::{Pipeline, S3, Way, output_of, python, wait_until};

const TABLES: &str = r#"CREATE TABLE sale (id int PRIMARY KEY, amount numeric, note text, extra json);
    CREATE TABLE "../Sale" (id int PRIMARY KEY); CREATE TABLE stock (id int PRIMARY KEY)"#;
/// More than one part of an upload, and than is kept in memory.
const LARGE: &str = "INSERT INTO sale SELECT n, n, repeat(md5(n::text), 3000) FROM generate_series(101, 200) n";
const LARGE_ROWS: &str = "SELECT count(*), count(DISTINCT data.id) FROM read_json('**/*sale/*.jsonl')
    WHERE data.note = repeat(md5(data.id::text), 3000)";

fn pipeline(lake: impl Fn(&Pipeline) -> String) -> Pipeline {
    let pipeline = Pipeline::going(Way::Direct, TABLES);
    pipeline.set_text("source.capture", "triggers");
    let lake = lake(&pipeline);
    pipeline.set(&format!(r#"source.rule = [{{ tables = ["*ale"], transfer = "data_lake", lake = {lake:?} }}]"#));
    pipeline
}

#[track_caller]
fn duckdb(place: &str, queries: &[&str]) -> Vec<String> {
    output_of(python("read_lake.py").arg(place).args(queries)).lines().map(Into::into).collect()
}

#[test]
fn duckdb_reads_each_operation_once_from_a_folder_despite_a_crash() {
    let pipeline = pipeline(|it| format!("file://{}/a lake", it.folder.display())).loaded();
    let lake = pipeline.folder.join("a lake");
    let txid = pipeline.source.value(
        r#"BEGIN; INSERT INTO sale VALUES (1, 12345678901234567890.123456789010, E'a\n"å"', E'{\r\n"b": 1}');
           UPDATE sale SET note = NULL; DELETE FROM sale; TRUNCATE sale;
           INSERT INTO "../Sale" VALUES (7); INSERT INTO stock VALUES (8); SELECT txid_current(); COMMIT"#,
    );
    fs::write(&lake, "in the way").unwrap();
    pipeline.try_catch_up().fails(&["a lake", "folder"]);
    fs::remove_file(&lake).unwrap();
    for file in [1, 2] {
        let failpoint = format!("producer.after_lake_file:{file}");
        let outcome = pipeline.spawn_with("run --until-caught-up", &[("TXTRAIL_FAILPOINT", &failpoint)]).wait();
        assert_eq!(outcome.status.code(), None);
    }
    pipeline.catch_up();
    pipeline.replicate(&format!(r#"{LARGE}; INSERT INTO "../Sale" VALUES (9)"#));

    let lines = format!(
        "SELECT operation, to_json(data.note), data.extra.b, \"user\" FROM read_json('*sale/*.jsonl')
         WHERE transaction_id = '{txid}' AND time > '2020-01-01' ORDER BY position, operation_number"
    );
    let digits =
        "SELECT content LIKE '%12345678901234567890.123456789010%' FROM read_text('*sale/*') ORDER BY filename LIMIT 1";
    let others = "SELECT count(DISTINCT filename), list(data.id ORDER BY data.id) FROM read_json('*Sale-*/*.jsonl')";
    assert_eq!(
        duckdb(lake.to_str().unwrap(), &[&lines, digits, others, LARGE_ROWS, "SELECT count(*) FROM glob('**')"]),
        [
            r#"insert|"a\n\"å\""|1|postgres"#,
            "update|NULL|1|postgres",
            "delete|NULL|1|postgres",
            "truncate|NULL|NULL|postgres",
            "True",
            "2|[7, 9]",
            "100|100",
            "4"
        ]
    );
    pipeline.assert_equal(&["stock"]);
    assert!(!pipeline.target.has_table("sale") && !pipeline.target.has_table("sale__ct"));
}

#[test]
#[ignore = "scripts/test --all"]
fn s3_gets_each_operation_once_despite_refusals_an_outage_and_a_crash() {
    let (s3, pipeline) = (S3::start(), pipeline(|_| "s3://${PLACE}".into()));
    let spawn = |arguments, secret, place, failpoint| {
        let own = vec![("PLACE", place), ("TXTRAIL_FAILPOINT", failpoint)];
        pipeline.spawn_with(arguments, &[s3.environment(secret), own].concat())
    };
    let once = |secret, place, failpoint| spawn("run --until-caught-up", secret, place, failpoint).wait();
    once(S3::SECRET, "lake/shop", "").succeeds();
    pipeline.source.run(r#"INSERT INTO "../Sale" VALUES (7)"#);
    let logs = [
        once("hunter2", "lake/shop", "").fails(&["s3://lake/shop", "403", "AWS_SECRET_ACCESS_KEY"]),
        once(S3::SECRET, "me:hunter2@lake/shop", "").refuses(&["s3://bucket/prefix"]),
    ];
    assert!(!logs.concat().contains("hunter2"));
    assert_eq!(once(S3::SECRET, "lake/shop", "producer.after_lake_file:1").status.code(), None);

    pipeline.source.run(&format!("{LARGE}; INSERT INTO stock VALUES (8)"));
    s3.server.crash();
    let running = spawn("run", S3::SECRET, "lake/shop", "");
    wait_until("the outage is reported", || running.log().contains("trying again"));
    s3.server.start();
    pipeline.await_equal(&["stock"]);
    running.stop();
    let others = "SELECT data.id FROM read_json('shop/*Sale-*/*.jsonl')";
    assert_eq!(duckdb(&format!("{}/lake", s3.endpoint), &[LARGE_ROWS, others]), ["100|100", "7"]);
}
