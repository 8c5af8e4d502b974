use crate::harness::{Bank, Kafka, Pipeline, Postgres, Process, Way};

#[test]
#[ignore = "scripts/test --all"]
fn the_logs_leader_fails_over_to_another_broker() {
    let (pipeline, kafka) = (Pipeline::postgres(Bank::SCHEMA), Kafka::start(3));
    pipeline.set_text("kafka.brokers", &kafka.addresses);
    pipeline.catch_up();
    let (processes, bank) = (pipeline.spawn_stages(), Bank::open(&pipeline));
    Bank::await_progress(&pipeline);

    kafka.leader(&pipeline.log_topic()).crash();
    Bank::await_progress(&pipeline);
    drop(bank);
    pipeline.await_equal(Bank::TABLES);
    processes.into_iter().for_each(Process::stop);
    Bank::assert_exactly_once(&pipeline);
}

#[test]
#[ignore = "scripts/test --all"]
fn the_source_fails_over_to_a_standby_with_a_synchronised_slot() {
    let target = Postgres::shared().database("");
    let primary = Postgres::start(&["--18"]);
    let mut pipeline = Pipeline::between(primary.database(Bank::SCHEMA), target, Way::Batch);
    let standby = primary.standby();
    let promoted = standby.open(pipeline.source.name());
    // Without this the primary may send txtrail what the standby never gets.
    pipeline.source.run("ALTER SYSTEM SET synchronized_standby_slots = 'standby'; SELECT pg_reload_conf()");
    let both = format!("{},{}", primary.address(), standby.address());
    pipeline.set_text("source.url", &pipeline.source.url().replace(&primary.address(), &both));
    pipeline.catch_up();

    let (processes, bank) = (pipeline.spawn_stages(), Bank::open(&pipeline));
    Bank::await_progress(&pipeline);
    promoted.await_value("SELECT synced AND NOT temporary FROM pg_replication_slots", "t");
    primary.server.crash();
    drop(bank);
    promoted.run("SELECT pg_promote()");

    pipeline.source = promoted;
    let bank = Bank::open(&pipeline);
    Bank::await_progress(&pipeline);
    drop(bank);
    pipeline.await_equal(Bank::TABLES);
    processes.into_iter().for_each(Process::stop);
    Bank::assert_exactly_once(&pipeline);
    assert_eq!(pipeline.events("gap"), 0);
}
