use crate::harness::{Kafka, Pipeline, output_of, python};

#[test]
fn apaches_avro_library_reads_the_log_with_only_the_schema_file() {
    let pipeline = Pipeline::postgres(
        "CREATE TABLE t (id int PRIMARY KEY, ok boolean, share float8, raw bytea, price numeric, name text);
         INSERT INTO t (id) VALUES (1)",
    );
    pipeline.catch_up();
    let txid = pipeline.source.value(
        r"BEGIN;
          INSERT INTO t VALUES (2, true, 0.25, '\x00ff', 9.90, 'Åsa' || repeat('x', 600000));
          UPDATE t SET ok = false WHERE id = 1;
          DELETE FROM t WHERE id = 1;
          TRUNCATE t;
          SELECT txid_current();
          COMMIT",
    );
    pipeline.catch_up();

    let mut reader = python("../../examples/read_log.py");
    let printed = output_of(reader.args([&Kafka::shared().addresses, &pipeline.name]));
    let rest = "'share': None, 'raw': None, 'price': None, 'name': None}";
    assert_eq!(
        printed
            .replace(&format!("\n{txid} "), "\nTXID ")
            .replace(rest, "…")
            .replace(&"x".repeat(600_000), "LARGE")
            .lines()
            .collect::<Vec<_>>(),
        [
            "- LOAD t {'id': 1, 'ok': None, …",
            r"TXID INSERT t {'id': 2, 'ok': True, 'share': 0.25, 'raw': b'\x00\xff', 'price': '9.90', 'name': 'ÅsaLARGE'}",
            "TXID UPDATE t {'id': 1, 'ok': False, …",
            "TXID DELETE t {'id': 1, 'ok': False, …",
            "TXID TRUNCATE t {}",
        ]
    );
}
