use super::{Role, test_each_role};

const HARVEST: &str = "
    CREATE TABLE harvest (year int PRIMARY KEY, tons int) PARTITION BY LIST (year);
    CREATE TABLE harvest_30 PARTITION OF harvest FOR VALUES IN (2030);
    CREATE TABLE harvest_31 PARTITION OF harvest FOR VALUES IN (2031);
    CREATE TABLE harvest_32 PARTITION OF harvest FOR VALUES IN (2032);
    INSERT INTO harvest VALUES (2030, 5), (2031, 6), (2032, 7)";

/// Each step is followed by itself, so that one step's reload cannot cover for another.
fn assert_follows(role: Role, steps: &[&str]) {
    let pipeline = role.pipeline(HARVEST).loaded();
    for step in steps {
        pipeline.replicate(step);
        pipeline.assert_equal(&["harvest"]);
    }
}

test_each_role!(partitions_arrive_with_their_rows);
fn partitions_arrive_with_their_rows(role: Role) {
    assert_follows(
        role,
        &[
            "CREATE TABLE harvest_33 PARTITION OF harvest FOR VALUES IN (2033);
             INSERT INTO harvest VALUES (2033, 8);
             UPDATE harvest SET tons = tons + 1",
            "CREATE TABLE harvest_29 (tons int, year int PRIMARY KEY);
             INSERT INTO harvest_29 VALUES (4, 2029);
             ALTER TABLE harvest ATTACH PARTITION harvest_29 FOR VALUES IN (2029)",
            "UPDATE harvest SET tons = tons + 1",
        ],
    );
}

test_each_role!(partitions_leave_with_their_rows);
fn partitions_leave_with_their_rows(role: Role) {
    assert_follows(
        role,
        &["ALTER TABLE harvest DETACH PARTITION harvest_30", "DROP TABLE harvest_31", "TRUNCATE harvest_32"],
    );
}

test_each_role!(a_column_is_added_to_every_partition);
fn a_column_is_added_to_every_partition(role: Role) {
    assert_follows(role, &["ALTER TABLE harvest ADD crop text DEFAULT 'rye'; UPDATE harvest_31 SET tons = 0"]);
}

#[test]
fn a_keyless_partitioned_table_is_refused_without_the_event_trigger() {
    let pipeline = Role::Owner.pipeline(&HARVEST.replace(" PRIMARY KEY", ""));
    pipeline.try_catch_up().fails(&["public.harvest", "key"]);
    pipeline.source.run("UPDATE harvest SET tons = 0");
}
