use super::{Product, Route, test_routes};
use crate::harness::{Bank, Pipeline, Process, Random, Way, pause};

test_routes!(crashes_kills_and_twins_lose_and_repeat_nothing {
    #[ignore = "scripts/test --all"]
    mariadb_to_oracle: MariaDb => Oracle, "batch";
    #[ignore = "scripts/test --all"]
    oracle_to_mariadb: Oracle => MariaDb, "transactional";
    mariadb_to_sqlite: MariaDb => Sqlite, "batch";
    sqlite_to_postgres: Sqlite => Postgres, "batch";
});
fn crashes_kills_and_twins_lose_and_repeat_nothing(route: Route) {
    let (source, source_server) = route.source.on_its_own_server();
    let (target, target_server) = route.target.on_its_own_server();
    let way = if route.target == Product::Sqlite { Way::Direct } else { Way::Batch };
    let pipeline = route.between(Bank::found(source), target, way);
    // A lost connection or a held lock must not be taken for a refused row.
    pipeline.set_text("sink.on_error", "park");
    pipeline.catch_up();
    let (mut processes, bank) = (pipeline.spawn_stages(), Bank::open(&pipeline));

    for server in [source_server, target_server].iter().flatten() {
        Bank::await_progress(&pipeline);
        server.crash();
        server.start();
    }
    Bank::await_progress(&pipeline);
    kill_at_random(&pipeline, &mut processes);
    let twins = wake_beside_twins(&pipeline, &mut processes);

    drop((bank, processes, twins));
    pipeline.catch_up();
    Bank::assert_exactly_once(&pipeline);
    assert_eq!(["park", "suspend", "gap"].map(|kind| pipeline.events(kind)), [0; 3]);
}

fn kill_at_random(pipeline: &Pipeline, processes: &mut Vec<Process>) {
    let (stages, mut random) = (pipeline.stages(), Random::seeded());
    for round in 1..=8 {
        if round % 4 == 1 {
            pipeline.txtrail("reload account").succeeds();
        }
        pause(random.below(1000));
        let victim = random.index(&stages);
        processes.remove(victim).kill();
        processes.insert(victim, pipeline.spawn(&stages[victim]));
        if round % 4 == 0 {
            Bank::await_progress(pipeline);
        }
    }
}

/// Either copy of a stage may give up, but the transfers must flow.
fn wake_beside_twins(pipeline: &Pipeline, processes: &mut [Process]) -> Vec<Process> {
    processes.iter_mut().for_each(|process| process.signal("STOP"));
    let twins = pipeline.spawn_stages();
    pause(2000);
    processes.iter_mut().for_each(|process| process.signal("CONT"));
    pause(2000);
    Bank::await_progress(pipeline);
    twins
}
