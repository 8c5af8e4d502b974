use std::fs;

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
          INSERT INTO t VALUES (2, true, 0.25, '\x00ff', 9.90, 'Åsa');
          UPDATE t SET ok = false WHERE id = 1;
          DELETE FROM t WHERE id = 1;
          TRUNCATE t;
          SELECT txid_current();
          COMMIT",
    );
    pipeline.catch_up();

    let mut reader = python("read_log.py");
    reader.arg("schemas/message.avsc");
    for (index, message) in Kafka::shared().messages(&pipeline.log_topic()).iter().enumerate() {
        let file = pipeline.folder.join(format!("message{index}"));
        fs::write(&file, message).unwrap();
        reader.arg(file);
    }
    assert_eq!(
        output_of(&mut reader).replace(&format!("\n{txid} "), "\nTXID ").lines().collect::<Vec<_>>(),
        [
            "- LOAD [] [1, None, None, None, None, None]",
            r"TXID INSERT [] [2, True, 0.25, b'\x00\xff', '9.90', 'Åsa']",
            "TXID UPDATE [1, None, None, None, None, None] [1, False, None, None, None, None]",
            "TXID DELETE [1, False, None, None, None, None] []",
            "TXID TRUNCATE [] []",
        ]
    );
}
