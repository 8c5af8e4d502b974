use super::T;
use crate::harness::{Kafka, PASSWORD, Pipeline, Postgres, Way, create_role, wait_until};

#[test]
fn a_database_that_is_down_is_named_or_waited_for() {
    let postgres = Postgres::start(&[]);
    let as_source = Pipeline::between(postgres.database(T), Postgres::shared().database(""), Way::Direct);
    let as_target = Pipeline::between(Postgres::shared().database(T), postgres.database(""), Way::Batch);
    as_target.txtrail("produce --until-caught-up").succeeds();
    postgres.server.stop();

    let address = postgres.address();
    let hurried = [as_source.spawn("run --until-caught-up"), as_target.spawn("sink --until-caught-up")];
    for process in hurried {
        process.wait().fails(&[&address]);
    }

    let patient = [as_source.spawn("run"), as_target.spawn("sink")];
    wait_until("both say what they wait for", || patient.iter().all(|it| it.log().contains(&address)));
    postgres.server.start();
    as_source.await_equal(&["t"]);
    as_target.await_equal(&["t"]);
    for process in patient {
        process.stop();
    }
}

#[test]
#[ignore = "scripts/test --all"]
fn a_broker_that_is_down_is_named_or_waited_for() {
    let kafka = Kafka::start(1);
    kafka.brokers[0].crash();
    let pipeline = Pipeline::postgres(T);
    pipeline.set_text("kafka.brokers", &kafka.addresses);
    for process in [pipeline.spawn("produce --until-caught-up"), pipeline.spawn("sink --until-caught-up")] {
        process.wait().fails(&[&kafka.addresses]);
    }

    let (impatient, patient) = (pipeline.spawn("produce"), pipeline.spawn("run"));
    wait_until("it says what it waits for", || impatient.log().contains(&kafka.addresses));
    impatient.stop();
    kafka.brokers[0].start();
    pipeline.await_equal(&["t"]);
    patient.stop();
}

#[test]
fn a_wrong_password_is_a_stop_and_is_never_printed() {
    for side in ["source.url", "sink.url"] {
        let pipeline = Pipeline::going(Way::Direct, T);
        let login = create_role(&pipeline.source, "SUPERUSER");
        pipeline.set_text(side, &login.url().replace(PASSWORD, "not-the-one"));
        let outcome = pipeline.txtrail("run");
        assert_eq!(outcome.output, "");
        let message = outcome.fails(&["password", login.user()]);
        assert!(!message.contains("not-the-one"), "{message}");
    }
}

#[test]
fn wal_level_replica_is_a_stop_that_names_the_fix() {
    let pipeline = Pipeline::on(&Postgres::start(&["wal_level=replica"]), Way::Direct, T);
    pipeline.txtrail("run").fails(&["wal_level", "logical", "restart"]);
    // A publication left behind could make the application's updates fail.
    assert_eq!(pipeline.source.count("pg_publication"), 0);
}

#[test]
fn a_source_role_without_replication_is_told_so() {
    let pipeline = Pipeline::postgres(T);
    let login = create_role(&pipeline.source, "");
    pipeline.set_text("source.url", &login.url());
    pipeline.txtrail("produce").fails(&[login.user(), "REPLICATION"]);
}

#[test]
fn a_target_role_that_may_not_create_is_told_so() {
    let pipeline = Pipeline::going(Way::Direct, T);
    pipeline.set_text("sink.url", &create_role(&pipeline.target, "").url());
    pipeline.txtrail("run").fails(&["GRANT"]);
}

#[test]
fn a_log_topic_that_would_lose_order_or_messages_refuses() {
    for (partitions, policy, complaint) in [(3, "delete", "partition"), (1, "compact", "cleanup.policy")] {
        let pipeline = Pipeline::postgres(T);
        Kafka::shared().create_topic(&pipeline.log_topic(), partitions, policy);
        pipeline.txtrail("produce").fails(&[&pipeline.log_topic(), complaint]);
    }
}
