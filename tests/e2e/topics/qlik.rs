//! Qlik Replicate's envelope, as JSON.

use rdkafka::Message;
use serde_json::{Value, json};

use super::values;
use crate::harness::{Kafka, Pipeline, Postgres, Sqlite, Way};

fn with_qlik(pipeline: Pipeline) -> Pipeline {
    pipeline.set_text("topics.envelope", "qlik");
    pipeline.set("topics.partitions = 1");
    pipeline
}

fn headers(messages: &[Value], names: &[&str]) -> Vec<String> {
    let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), Into::into);
    let line = |message: &Value| names.iter().map(|name| text(&message["headers"][name])).collect::<Vec<_>>().join("|");
    messages.iter().map(line).collect()
}

#[test]
fn messages_have_masks_counters_and_the_change_tables_stamps() {
    let pipeline = Pipeline::postgres(
        r"CREATE TABLE t (note text, id bigint PRIMARY KEY, amount numeric, at timestamp, ok bool, f real, b bytea,
                          day date, n smallint, last text);
          CREATE TABLE loose (a int, b int);
          INSERT INTO t VALUES ('é', 9007199254740993, 12345678901234567890.120, '2026-03-02 14:07:11.070009', true,
                                0.1, '\x00ff', 'infinity', -1, NULL)",
    );
    let pipeline = with_qlik(pipeline).loaded();
    pipeline.source.run(
        "BEGIN; INSERT INTO t (id) VALUES (2); INSERT INTO loose VALUES (1, 2);
         UPDATE t SET note = 'x', last = 'y' WHERE id = 2; DELETE FROM loose;
         UPDATE t SET id = 3 WHERE id = 2; DELETE FROM t WHERE id = 3; COMMIT",
    );
    pipeline.source.run("UPDATE t SET n = n");
    pipeline.replicate("TRUNCATE t");

    let mut messages = values(&pipeline, "public.t");
    let row = json!({"note": "é", "id": 9007199254740993_i64, "amount": "12345678901234567890.120", "ok": true,
        "at": "2026-03-02 14:07:11.070009", "f": 0.1, "b": "AP8=", "day": "infinity", "n": -1, "last": null});
    let loaded = json!({"operation": "REFRESH", "changeSequence": "", "timestamp": "", "streamPosition": "",
        "transactionId": "", "changeMask": null, "columnMask": null, "transactionEventCounter": null,
        "transactionLastEvent": null});
    assert_eq!(messages.remove(0), json!({"data": row, "beforeData": null, "headers": loaded}));
    let names = ["operation", "changeMask", "columnMask", "transactionEventCounter", "transactionLastEvent"];
    let expected = [
        "INSERT|FF03|FF03|1|false",
        "UPDATE|0102|FF03|3|false",
        "UPDATE|0200|FF03|5|false",
        "DELETE|0200|FF03|6|true",
        "UPDATE|0000|FF03|1|true",
        "TRUNCATE|null|null|1|true",
    ];
    assert_eq!(headers(&messages, &names), expected);
    assert_eq!(headers(&values(&pipeline, "public.loose"), &names), ["INSERT|03|03|2|false", "DELETE|03|03|4|false"]);
    let ids = |side: &str| messages.iter().map(|it| it[side]["id"].clone()).collect::<Value>();
    assert_eq!(ids("data"), json!([2, 2, 3, 3, row["id"], null]));
    assert_eq!(ids("beforeData"), json!([null, 2, 2, null, row["id"], null]));
    let records = Kafka::shared().records(&format!("{}.public.t", pipeline.name));
    assert_eq!((records[3].key(), records[6].key()), (Some(&br#"{"id":3}"#[..]), None));

    // A change table has no row for an update that changes nothing.
    messages.remove(4);
    let stamps = pipeline.target.rows(
        r#"SELECT concat_ws('|', header__change_seq, to_char(header__timestamp, 'YYYY-MM-DD"T"HH24:MI:SS.MS'),
                            header__stream_position, header__transaction_id)
           FROM t__ct WHERE header__change_oper <> 'B' ORDER BY 1"#,
    );
    assert_eq!(headers(&messages, &["changeSequence", "timestamp", "streamPosition", "transactionId"]), stamps);
}

#[test]
fn sqlites_values_keep_their_own_types() {
    let source = Sqlite::database("CREATE TABLE t (id INTEGER PRIMARY KEY, n INT)");
    let pipeline = with_qlik(Pipeline::between(source, Postgres::shared().database(""), Way::Batch));
    pipeline.txtrail("produce --until-caught-up").succeeds();
    pipeline.source.run("INSERT INTO t (n) VALUES (9007199254740993), (0.1), ('ten'), (x'00ff'), (NULL)");
    pipeline.txtrail("produce --until-caught-up").succeeds();
    let found: Value = values(&pipeline, "main.t").iter().map(|message| message["data"]["n"].clone()).collect();
    assert_eq!(found, json!([9007199254740993_i64, 0.1, "ten", "AP8=", null]));
}
