//! No statement of the application fails because txtrail is attached.

use super::{PLANT, Role, test_each_role};
use crate::harness::{Postgres, create_role};

test_each_role!(updates_work_after_the_key_is_dropped);
fn updates_work_after_the_key_is_dropped(role: Role) {
    let pipeline = role.pipeline(PLANT);
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.catch_up();
    pipeline.replicate("ALTER TABLE plant DROP id; INSERT INTO plant TABLE plant; UPDATE plant SET height = 31");
    pipeline.assert_equal(&["plant"]);
}

#[test]
fn updates_work_in_a_new_partition_of_a_keyless_table() {
    let pipeline = Role::Superuser.pipeline("CREATE TABLE rain (day int, mm int) PARTITION BY RANGE (day)").loaded();
    pipeline.replicate(
        "CREATE TABLE any_day PARTITION OF rain DEFAULT; INSERT INTO rain VALUES (1, 2); UPDATE rain SET mm = 3",
    );
    pipeline.assert_equal(&["rain"]);
}

#[test]
fn a_role_with_no_rights_on_txtrails_objects_runs_any_ddl() {
    let pipeline = Role::Superuser.pipeline(PLANT).loaded();
    let gardener = create_role(&pipeline.source, "");
    pipeline.source.run(&format!("CREATE SCHEMA garden AUTHORIZATION {}", gardener.user()));
    gardener.run(
        "SET search_path = garden;
         CREATE TABLE bed (id int PRIMARY KEY, soil text);
         INSERT INTO bed VALUES (1, 'clay');
         CREATE INDEX CONCURRENTLY by_soil ON bed (soil);
         CREATE VIEW beds AS TABLE bed;
         CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM bed;
         CREATE TEMPORARY TABLE notes (n int); ALTER TABLE notes ADD m int; DROP TABLE notes;
         CREATE UNLOGGED TABLE scratch (n int); INSERT INTO scratch VALUES (1); UPDATE scratch SET n = 2;
         BEGIN; ALTER TABLE bed ADD regretted int; ROLLBACK;
         COMMENT ON TABLE bed IS 'raised';
         DROP INDEX CONCURRENTLY by_soil;
         ALTER TABLE bed ADD depth int DEFAULT 40;
         VACUUM FULL bed;
         UPDATE bed SET soil = 'loam'",
    );
    pipeline.catch_up();
    pipeline.assert_equal(&["garden.bed"]);
    gardener.run("DROP SCHEMA garden CASCADE");
    pipeline.replicate("DELETE FROM plant");
    pipeline.assert_equal(&["plant"]);
}

test_each_role!(other_roles_cannot_write_txtrails_tables_and_its_functions_pin_their_path);
fn other_roles_cannot_write_txtrails_tables_and_its_functions_pin_their_path(role: Role) {
    let source = role.pipeline(PLANT).loaded().source;
    let tables = "pg_class WHERE relkind = 'r' AND relnamespace::regnamespace::text LIKE 'txtrail%'";
    assert_eq!(source.count(&format!("{tables} AND has_table_privilege('public', oid, 'INSERT, UPDATE, DELETE')")), 0);
    let functions = "pg_proc WHERE pronamespace::regnamespace::text LIKE 'txtrail%'";
    assert!(source.count(functions) > 0);
    let unpinned = "prosecdef AND coalesce(proconfig::text, '') NOT LIKE '%search_path=%'";
    assert_eq!(source.count(&format!("{functions} AND {unpinned}")), 0);
}

test_each_role!(a_dump_restores_into_a_database_that_works_without_txtrail);
fn a_dump_restores_into_a_database_that_works_without_txtrail(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    let restored = Postgres::shared().database(&pipeline.source.dump(&[]));
    restored.assert_copy_of(&pipeline.source, "plant");
    restored
        .run("ALTER TABLE plant ADD bed int; UPDATE plant SET bed = 1; CREATE TABLE pot (id int); DROP TABLE plant");
}

test_each_role!(a_table_restored_in_place_is_followed);
fn a_table_restored_in_place_is_followed(role: Role) {
    let pipeline = role.pipeline(PLANT).loaded();
    let backup = pipeline.source.dump(&["--clean", "--table=plant"]);
    pipeline.replicate("INSERT INTO plant VALUES (2, 'weed', 200)");
    pipeline.replicate(&backup);
    pipeline.assert_equal(&["plant"]);
    pipeline.replicate("UPDATE plant SET height = 31");
    pipeline.assert_equal(&["plant"]);
}
