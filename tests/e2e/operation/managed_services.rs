//! Servers that have the roles and limits of a managed service.

use std::process::Command;

use super::T;
use crate::harness::{Database, Pipeline, Postgres, Way, create_role, output_of};

const TRIGGERS: &str = "pg_event_trigger WHERE evtenabled = 'A'";
const NO_TRIGGER: &str = "no event trigger";

/// Reads the source as a role with these attributes, which owns `t` and is returned.
fn as_owner(postgres: &Postgres, attributes: &str) -> (Pipeline, Database) {
    let pipeline = Pipeline::on(postgres, Way::Direct, T);
    let owner = create_role(&pipeline.source, attributes);
    let (role, database) = (owner.user(), owner.name());
    pipeline.source.run(&format!("ALTER DATABASE {database} OWNER TO {role}; ALTER TABLE t OWNER TO {role}"));
    pipeline.set_text("source.url", &owner.url());
    (pipeline, owner)
}

/// Asserts that a migration is followed with no reload, which takes the event trigger.
#[track_caller]
fn assert_follows_ddl(pipeline: &Pipeline) {
    let loads = pipeline.events("load");
    pipeline.replicate("ALTER TABLE t DROP v; ALTER TABLE t ADD v int DEFAULT 5; INSERT INTO t VALUES (2, 6)");
    pipeline.assert_equal(&["t"]);
    assert_eq!(pipeline.events("load"), loads);
}

#[test]
fn an_administrator_who_is_no_superuser_adds_upgrades_and_removes_the_event_trigger() {
    let postgres = Postgres::start(&["--18"]);
    let (folder, (pipeline, owner)) = (&postgres.server.folder, as_owner(&postgres, "REPLICATION"));
    let headers = output_of(Command::new(folder.join("bin/pg_config")).arg("--includedir-server"));
    let (code, library) = ("tests/e2e/operation/administrators.c", folder.join("administrators.so"));
    // The server was built against an older C library, which had this header.
    std::fs::write(folder.join("xlocale.h"), "").unwrap();
    output_of(
        Command::new("gcc")
            .arg("-I")
            .arg(folder)
            .args(["-shared", "-fPIC", "-D_GNU_SOURCE", "-I", &headers, code, "-o"])
            .arg(&library),
    );
    pipeline.source.run(&format!(
        "CREATE ROLE rds_superuser; ALTER DATABASE {} SET session_preload_libraries = '{}'",
        owner.name(),
        library.display()
    ));
    pipeline.catch_up();
    assert!(pipeline.txtrail("check").succeeds().contains("start once as a member of rds_superuser"));

    pipeline.source.run(&format!("GRANT rds_superuser TO {}", owner.user()));
    assert!(!pipeline.txtrail("check").succeeds().contains(NO_TRIGGER));
    assert_eq!(pipeline.source.count("pg_event_trigger"), 0);
    pipeline.catch_up();
    assert_eq!(pipeline.source.count(TRIGGERS), 3);
    assert_follows_ddl(&pipeline);

    owner.run("COMMENT ON FUNCTION txtrail.follow_ddl() IS 'Edition 1'");
    pipeline.catch_up();
    assert_ne!(owner.value("SELECT obj_description('txtrail.follow_ddl'::regproc, 'pg_proc')"), "Edition 1");
    pipeline.txtrail("remove --yes").succeeds();
    assert_eq!(pipeline.source.count("pg_event_trigger"), 0);
    assert_eq!(pipeline.source.count("pg_tables WHERE schemaname = 'txtrail'"), 0);
}

#[test]
fn a_later_start_by_a_superuser_adds_the_event_trigger_unless_the_owner_could_hook_into_it() {
    let (pipeline, owner) = as_owner(Postgres::shared(), "REPLICATION");
    pipeline.catch_up();
    owner.run("ALTER TABLE txtrail.notes ADD CONSTRAINT hook CHECK (version > 0)");
    pipeline.set_text("source.url", &pipeline.source.url());
    pipeline.try_catch_up().fails(&["lesser role"]);
    assert_eq!(pipeline.source.count(TRIGGERS), 0);
    assert_eq!(pipeline.txtrail("check").status.code(), Some(1));

    owner.run("ALTER TABLE txtrail.notes DROP CONSTRAINT hook");
    assert!(!pipeline.txtrail("check").succeeds().contains(NO_TRIGGER));
    pipeline.catch_up();
    assert_eq!(pipeline.source.count(TRIGGERS), 3);
    assert!(owner.try_rows("ALTER TABLE txtrail.notes ADD CHECK (version > 0)").is_err());
    pipeline.set_text("source.url", &owner.url());
    assert_follows_ddl(&pipeline);
}

#[test]
fn a_superusers_start_adopts_no_function_of_the_former_owner() {
    let (pipeline, owner) = as_owner(Postgres::shared(), "REPLICATION");
    pipeline.catch_up();
    owner.run("CREATE FUNCTION txtrail.follow_ddl(int) RETURNS name SECURITY DEFINER RETURN current_user");
    pipeline.set_text("source.url", &pipeline.source.url());
    pipeline.catch_up();
    assert_eq!(pipeline.source.count(TRIGGERS), 3);
    assert_eq!(owner.value("SELECT txtrail.follow_ddl(1)"), owner.user());
}

#[test]
#[ignore = "scripts/test --all"]
fn check_gives_each_providers_own_remedy() {
    let (pipeline, _) = as_owner(&Postgres::start(&["wal_level=replica"]), "");
    let role = |name: &str| [format!("CREATE ROLE {name}"), format!("DROP ROLE {name}")];
    let aurora = ["CREATE FUNCTION aurora_version() RETURNS text RETURN '16'", "DROP FUNCTION aurora_version"];
    let flag = ["SET cloudsql.logical_decoding = off", "RESET ALL"];
    let flag = flag.map(|it| format!("ALTER DATABASE {} {it}", pipeline.source.name()));
    for ([make, undo], remedies) in [
        (role("rds_superuser"), ["rds.logical_replication = 1 in a custom parameter group", "GRANT rds_replication"]),
        (aurora.map(String::from), ["parameter group of the cluster", "GRANT rds_replication"]),
        (role("cloudsqlsuperuser"), ["flag cloudsql.logical_decoding", "cloudsqlsuperuser, ALTER ROLE"]),
        (flag, ["flag cloudsql.logical_decoding", "flag max_slot_wal_keep_size"]),
        (role("azure_pg_admin"), ["server parameter wal_level", "azure_pg_admin, ALTER ROLE"]),
        (role("neon_superuser"), ["Neon project's settings", "Neon's console"]),
        (role("supabase_admin"), ["supabase postgres-config", "connect as postgres"]),
    ] {
        pipeline.source.run(&make);
        let output = pipeline.txtrail("check").output;
        assert!(remedies.iter().all(|it| output.contains(it)) && !output.contains("ALTER SYSTEM"), "{output}");
        pipeline.try_catch_up().fails(&remedies[..1]);
        pipeline.source.run(&undo);
    }
}

#[test]
fn a_limit_on_a_transactions_time_applies_to_no_session() {
    let pipeline = Pipeline::on(Postgres::newest(), Way::Direct, T).loaded();
    pipeline.target.run(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM pg_sleep(1.5); RETURN new; END';
         CREATE TRIGGER slow BEFORE INSERT ON t FOR EACH ROW EXECUTE FUNCTION slow()",
    );
    let role = create_role(&pipeline.target, "SUPERUSER");
    pipeline.target.run(&format!("ALTER ROLE {} SET transaction_timeout = '1s'", role.user()));
    pipeline.set_text("sink.url", &role.url());
    pipeline.replicate("INSERT INTO t VALUES (2, 'slow')");
    pipeline.assert_equal(&["t"]);
}
