use super::{Role, test_each_role};

const FRUIT: &str = "
    CREATE TYPE ripeness AS ENUM ('green', 'ripe');
    CREATE TABLE fruit (id int PRIMARY KEY, state ripeness, past ripeness[]);
    INSERT INTO fruit VALUES (1, 'ripe', '{green}')";

test_each_role!(an_enum_is_created_and_gains_labels_in_order);
fn an_enum_is_created_and_gains_labels_in_order(role: Role) {
    let pipeline = role.pipeline(FRUIT).loaded();
    assert_eq!(pipeline.target.columns("fruit")[1], "state|ripeness");
    let loads = pipeline.events("load");
    pipeline.replicate(
        "ALTER TYPE ripeness ADD VALUE 'isn''t yet' BEFORE 'ripe';
         ALTER TYPE ripeness ADD VALUE 'rotten';
         INSERT INTO fruit VALUES (2, 'rotten', '{isn''t yet,ripe}')",
    );
    pipeline.assert_equal(&["fruit"]);
    let labels = "SELECT unnest(enum_range(NULL::ripeness))";
    assert_eq!(pipeline.target.rows(labels), ["green", "isn't yet", "ripe", "rotten"]);
    assert_eq!(pipeline.target.rows("SELECT state FROM fruit__ct"), ["rotten"]);
    assert_eq!(pipeline.events("load"), loads);
}

test_each_role!(a_renamed_label_changes_rows_with_none_logged);
fn a_renamed_label_changes_rows_with_none_logged(role: Role) {
    let pipeline = role.pipeline(FRUIT).loaded();
    pipeline.replicate("ALTER TYPE ripeness RENAME VALUE 'ripe' TO 'ready'");
    pipeline.assert_equal(&["fruit"]);
}
