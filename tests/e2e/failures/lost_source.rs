use super::{T, assert_producer_stops};
use crate::harness::{Pipeline, Postgres, Way};

/// Leaves a change in the slot unread, and waits until the server has let go of the slot.
fn with_an_unread_change(postgres: &Postgres, way: Way) -> Pipeline {
    let pipeline = Pipeline::on(postgres, way, T).loaded();
    pipeline.replicate("INSERT INTO t VALUES (2, 'read')");
    let active = format!("SELECT active FROM pg_replication_slots WHERE slot_name = '{}'", pipeline.slot());
    pipeline.source.await_value(&active, "f");
    pipeline.source.run("UPDATE t SET v = 'unread'");
    pipeline
}

fn assert_dropped_slot_stops(way: Way) {
    let pipeline = with_an_unread_change(Postgres::shared(), way);
    pipeline.source.run(&format!("SELECT pg_drop_replication_slot('{}')", pipeline.slot()));
    assert_producer_stops(&pipeline, &pipeline.slot());
    assert_eq!(pipeline.target.rows("SELECT v FROM t__ct ORDER BY id"), ["read", "afterwards"]);
}

#[test]
fn a_dropped_slot_is_a_stop() {
    assert_dropped_slot_stops(Way::Batch);
}

#[test]
fn a_dropped_slot_is_a_stop_without_kafka_too() {
    assert_dropped_slot_stops(Way::Direct);
}

#[test]
fn a_slot_that_someone_advanced_is_a_stop() {
    let pipeline = with_an_unread_change(Postgres::shared(), Way::Batch);
    pipeline.source.run(&format!("SELECT pg_replication_slot_advance('{}', pg_current_wal_lsn())", pipeline.slot()));
    assert_producer_stops(&pipeline, &pipeline.slot());
}

const FILL_THREE_WAL_FILES: &str = "
    SELECT txid_current(); SELECT pg_switch_wal();
    SELECT txid_current(); SELECT pg_switch_wal();
    SELECT txid_current(); SELECT pg_switch_wal()";

#[test]
fn an_invalidated_slot_is_a_stop() {
    let pipeline = with_an_unread_change(&Postgres::start(&["max_slot_wal_keep_size=16MB"]), Way::Batch);
    pipeline.source.run(FILL_THREE_WAL_FILES);
    pipeline.source.await_value("CHECKPOINT; SELECT wal_status FROM pg_replication_slots", "lost");
    assert_producer_stops(&pipeline, &pipeline.slot());
}

#[test]
fn a_source_restored_from_a_backup_is_a_stop() {
    let postgres = Postgres::start(&[]);
    let pipeline = Pipeline::between(postgres.database(T), Postgres::shared().database(""), Way::Batch).loaded();
    postgres.back_up();
    pipeline.replicate(&format!("{FILL_THREE_WAL_FILES}; INSERT INTO t VALUES (2, 'newer than the backup')"));
    postgres.restore();
    assert_producer_stops(&pipeline, "source");
}

#[test]
fn another_server_in_the_sources_place_is_a_stop() {
    let mut pipeline = Pipeline::postgres(T).loaded();
    pipeline.source = Postgres::start(&[]).database(&format!("{T}, (2, 'elsewhere')"));
    pipeline.source.run(&format!("SELECT pg_create_logical_replication_slot('{}', 'pgoutput')", pipeline.slot()));
    pipeline.set_text("source.url", &pipeline.source.url());
    assert_producer_stops(&pipeline, "system");
}
