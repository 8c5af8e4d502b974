use crate::harness::{Pipeline, Way, test_each_way};

const LOCKER: &str = "
    CREATE TABLE locker (id int PRIMARY KEY, tenant text, deed text);
    ALTER TABLE locker ALTER deed SET STORAGE EXTERNAL;
    INSERT INTO locker VALUES (860213, 'Ada', repeat('whereas ', 1000))";

/// What is done to the replica, and the change that then conflicts.
const CONFLICTS: [(&str, &str); 3] = [
    ("DELETE FROM locker", "UPDATE locker SET tenant = 'Bo'"),
    ("DELETE FROM locker", "DELETE FROM locker"),
    ("INSERT INTO locker VALUES (860213, 'squatter')", "INSERT INTO locker VALUES (860213, 'Cy')"),
];

test_each_way!(conflicts_are_repaired_and_on_record);
fn conflicts_are_repaired_and_on_record(way: Way) {
    let pipeline = Pipeline::going(way, LOCKER).loaded();
    for (tampering, change) in CONFLICTS {
        let repairs = pipeline.events("repair");
        pipeline.target.run(tampering);
        pipeline.replicate(change);
        pipeline.assert_equal(&["locker"]);
        assert!(pipeline.events("repair") > repairs, "{change}");
    }
    let history = "SELECT header__change_oper, tenant FROM locker__ct ORDER BY header__change_seq, 1";
    assert_eq!(pipeline.target.rows(history), ["B|Ada", "U|Bo", "D|Bo", "I|Cy"]);
}

test_each_way!(on_conflict_error_makes_each_a_stop);
fn on_conflict_error_makes_each_a_stop(way: Way) {
    let pipeline = Pipeline::going(way, LOCKER).loaded();
    for (tampering, change) in CONFLICTS {
        pipeline.target.run(tampering);
        pipeline.source.run(change);
        pipeline.set_text("sink.on_conflict", "error");
        pipeline.try_catch_up().fails(&["public.locker", "860213"]);
        pipeline.set_text("sink.on_conflict", "repair");
        pipeline.catch_up();
    }
    pipeline.assert_equal(&["locker"]);
}

#[test]
fn a_missing_row_is_not_made_up_from_an_update_that_lacks_values() {
    let pipeline = Pipeline::postgres(LOCKER);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.catch_up();
    pipeline.target.run("DELETE FROM locker");
    pipeline.source.run("UPDATE locker SET tenant = 'Bo'");
    pipeline.try_catch_up().fails(&["public.locker", "860213"]);
    assert_eq!(pipeline.target.count("locker"), 0);
}
