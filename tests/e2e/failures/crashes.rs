use crate::harness::{
    Background, Bank, Kafka, Pipeline, Postgres, Process, Random, Shop, Sqlite, Way, pause, test_each_way,
};

test_each_way!(processes_killed_at_random_lose_and_repeat_nothing, always);
fn processes_killed_at_random_lose_and_repeat_nothing(way: Way) {
    let pipeline = Pipeline::going(way, Bank::SCHEMA).loaded();
    let (stages, mut processes) = (pipeline.stages(), pipeline.spawn_stages());
    let (bank, mut random) = (Bank::open(&pipeline), Random::seeded());
    for round in 1..=15 {
        pause(random.below(1200));
        let victim = random.index(&stages);
        processes.remove(victim).kill();
        processes.insert(victim, pipeline.spawn(&stages[victim]));
        if round % 5 == 0 {
            Bank::await_progress(&pipeline);
            pipeline.txtrail("reload account").succeeds();
        }
    }
    drop((bank, processes));
    pipeline.catch_up();
    Bank::assert_exactly_once(&pipeline);
}

#[test]
fn processes_killed_at_random_keep_a_target_with_foreign_keys_whole() {
    let pipeline = Pipeline::postgres(&format!("{}; {}", Shop::SCHEMA, Shop::CUSTOMERS));
    pipeline.target.run(Shop::SCHEMA);
    pipeline.set_text("sink.on_conflict", "error");
    pipeline.catch_up();
    let (stages, mut processes) = (pipeline.stages(), pipeline.spawn_stages());
    let (source, target) = (pipeline.source.clone(), pipeline.target.clone());
    let (mut random, mut choices) = (Random::seeded(), Random::seeded());
    let shop = Background::repeat(move || {
        source.run(&Shop::transactions(&mut choices, 40));
        assert_eq!(target.value(Shop::AUDIT), "0", "a reader saw part of a transaction");
    });
    for _ in 0..8 {
        pause(random.below(1200));
        let victim = random.index(&stages);
        processes.remove(victim).kill();
        processes.insert(victim, pipeline.spawn(&stages[victim]));
    }
    drop((shop, processes));
    pipeline.catch_up();
    pipeline.assert_equal(Shop::TABLES);
    let operations =
        ["INSERT", "DELETE"].map(|it| pipeline.target.count(&format!("line__ct WHERE header__operation = '{it}'")));
    assert_eq!(operations[0] - operations[1], pipeline.source.count("line"));
}

#[test]
fn several_sinks_without_kafka_lose_and_repeat_nothing() {
    let (pipeline, postgres) = (Pipeline::going(Way::Direct, Bank::SCHEMA), Postgres::start(&[]));
    let others = [("far", postgres.database("")), ("file", Sqlite::database(""))];
    let others = others.map(|(name, target)| pipeline.add_full_sink(name, target));
    pipeline.set_text("far.mode", "transactional");
    pipeline.catch_up();
    let (mut run, bank, mut random) = (pipeline.spawn("run"), Bank::open(&pipeline), Random::seeded());
    for round in 1..=12 {
        pause(random.below(1200));
        run.kill();
        run = pipeline.spawn("run");
        if round % 4 == 0 {
            Bank::await_progress(&pipeline);
            pipeline.txtrail("reload account").succeeds();
        }
    }
    // The others go on while one target is away, also across a restart.
    postgres.server.crash();
    Bank::await_progress(&pipeline);
    run.kill();
    run = pipeline.spawn("run");
    Bank::await_progress(&pipeline);
    postgres.server.start();

    run.signal("STOP");
    let twin = pipeline.spawn("run");
    pause(1500);
    run.signal("CONT");
    Bank::await_progress(&pipeline);
    drop((bank, run, twin));
    pipeline.catch_up();
    for target in others.iter().chain([&pipeline.target]) {
        Bank::assert_exactly_once_in(target, &pipeline.source);
        assert_eq!(target.count(&format!("{} WHERE kind = 'gap'", target.own_table("events"))), 0);
    }
}

test_each_way!(running_processes_ride_out_a_crash_of_either_database);
fn running_processes_ride_out_a_crash_of_either_database(way: Way) {
    let (source, target) = (Postgres::start(&[]), Postgres::start(&[]));
    let pipeline = Pipeline::between(source.database(Bank::SCHEMA), target.database(""), way);
    // A lost connection must not be taken for a refused row.
    pipeline.set_text("sink.on_error", "park");
    pipeline.catch_up();
    let (processes, bank) = (pipeline.spawn_stages(), Bank::open(&pipeline));
    for postgres in [&source, &target] {
        Bank::await_progress(&pipeline);
        postgres.server.crash();
        pause(2000);
        postgres.server.start();
    }
    Bank::await_progress(&pipeline);
    drop(bank);
    pipeline.await_equal(Bank::TABLES);
    for process in processes {
        let log = process.log();
        assert!(log.lines().count() < 60, "an outage is said once, not in a flood:\n{log}");
        process.stop();
    }
    Bank::assert_exactly_once(&pipeline);
}

#[test]
#[ignore = "scripts/test --all"]
fn the_producer_keeps_its_connection_through_a_crash_of_the_broker() {
    let (postgres, kafka) = (Postgres::start(&["wal_sender_timeout=5s"]), Kafka::start(1));
    let pipeline = Pipeline::on(&postgres, Way::Batch, Bank::SCHEMA);
    pipeline.set_text("kafka.brokers", &kafka.addresses);
    pipeline.catch_up();
    let (processes, bank) = (pipeline.spawn_stages(), Bank::open(&pipeline));
    Bank::await_progress(&pipeline);

    let sender = "SELECT pid FROM pg_stat_replication";
    let before = pipeline.source.value(sender);
    kafka.brokers[0].crash();
    pause(8000);
    assert_eq!(pipeline.source.rows(sender), [before]);
    kafka.brokers[0].start();

    Bank::await_progress(&pipeline);
    drop(bank);
    pipeline.await_equal(Bank::TABLES);
    processes.into_iter().for_each(Process::stop);
    Bank::assert_exactly_once(&pipeline);
}
