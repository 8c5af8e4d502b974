use super::{PRODUCER, SINK, T, Watched};
use crate::harness::{Pipeline, Postgres, Way, create_role, wait_until};

#[test]
fn a_server_that_is_away_makes_it_unready_but_not_unhealthy() {
    let postgres = Postgres::start(&[]);
    let as_source = Pipeline::between(postgres.database(T), Postgres::shared().database(""), Way::Direct);
    let as_target = Pipeline::between(Postgres::shared().database(T), postgres.database(""), Way::Batch);
    as_source.set_text("source.url", &create_role(&as_source.source, "SUPERUSER").url());
    as_target.set_text("sink.url", &create_role(&as_target.target, "SUPERUSER").url());
    let both = [&as_source, &as_target].map(|pipeline| Watched::spawn(pipeline, "run"));
    both.iter().for_each(Watched::await_ready);
    as_source.txtrail(&format!("run --listen {}", both[0].address)).refuses(&["cannot listen", &both[0].address]);

    postgres.server.stop();
    for (watched, stage, name) in [(&both[0], PRODUCER, "producer: "), (&both[1], SINK, "sink main: ")] {
        wait_until("it says what it waits for", || {
            let (status, body) = watched.get("/readyz");
            status == 503 && body.lines().any(|line| line.starts_with(name) && line.contains(&postgres.address()))
        });
        assert_eq!(["ready", "stopped"].map(|name| watched.metric(name, stage)), [Some(0.0); 2]);
        assert!(watched.metric("reconnects_total", stage) > Some(0.0));
        assert_eq!(watched.get("/healthz").0, 200);
    }

    postgres.server.start();
    both.iter().for_each(Watched::await_ready);
}

#[test]
fn a_stopped_sink_stays_up_with_its_reason_and_its_backlog() {
    let pipeline = Pipeline::postgres(T).loaded();
    pipeline.set_text("sink.url", &create_role(&pipeline.target, "SUPERUSER").url());
    pipeline.target.run("ALTER TABLE t ADD CONSTRAINT small CHECK (v < 100)");
    pipeline.source.run("INSERT INTO t VALUES (3, 0); INSERT INTO t VALUES (4, 500); UPDATE t SET v = 1 WHERE id < 4");
    pipeline.txtrail("produce --until-caught-up").succeeds();

    let mut sink = Watched::spawn(&pipeline, "sink");
    sink.await_metric("stopped", SINK, 1);
    assert!(sink.metric("lag_seconds", SINK) > Some(0.0), "what waited before its start is lag too");
    sink.await_metric("lag_changes", SINK, 4);
    let (text, (status, why)) = (sink.get("/metrics").1, sink.get("/readyz"));
    assert!(text.lines().any(|line| line.starts_with("txtrail_stop_info") && line.contains("public.t")), "{text}");
    assert!(status == 503 && why.starts_with("sink main: stopped") && why.contains("small"), "{why}");
    assert_eq!(sink.get("/healthz").0, 200);
    sink.process.signal("TERM");
    wait_until("it ends", || !sink.process.is_running());

    pipeline.txtrail("sink --until-caught-up --listen 127.0.0.1:0").fails(&["small"]);
}
