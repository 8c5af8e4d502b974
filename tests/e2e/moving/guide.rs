//! Runs the commands of the guide as they stand there: from the PostgreSQL under test to version 18 and back, under load, as
//! the database's plain owner.

use crate::harness::{
    Background, Bank, Database, PASSWORD, Postgres, Process, Random, create_role, scratch_path, unique_name, wait_until,
};

const GUIDE: &str = include_str!("../../../docs/moving-a-database.md");
/// Each transfer takes values of two sequences, and fires a trigger whose second firing would show.
const SCHEMA: &str = "
    CREATE DOMAIN label AS text CHECK (VALUE <> '');
    CREATE TABLE receipt (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, kind label NOT NULL DEFAULT 'paid',
                          transfer int NOT NULL UNIQUE REFERENCES transfer, at timestamptz NOT NULL DEFAULT now());
    CREATE INDEX ON transfer (amount);
    CREATE FUNCTION give_receipt() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN INSERT INTO public.receipt (transfer) VALUES (NEW.id); RETURN NULL; END';
    CREATE TRIGGER give_receipt AFTER INSERT ON transfer FOR EACH ROW EXECUTE FUNCTION give_receipt();
    CREATE VIEW total AS SELECT sum(balance) FROM account;
    COMMENT ON TABLE receipt IS 'One for each transfer'";
const TABLES: [&str; 3] = ["account", "transfer", "receipt"];

fn lines_in(language: &str) -> impl Iterator<Item = &'static str> {
    GUIDE.split("```").filter_map(move |block| block.strip_prefix(language)?.strip_prefix('\n')).flat_map(str::lines)
}

/// Fails the test if any of its statements does.
fn start_application(database: &Database) -> Background {
    let (before, writer, mut random) = (database.count("receipt"), database.clone(), Random::seeded());
    let application = Background::repeat(move || writer.run(&Bank::transfers(&mut random, 8)));
    wait_until("the application has written", || database.count("receipt") > before);
    application
}

fn definitions(database: &Database) -> Vec<String> {
    database.rows(
        "SELECT pg_get_constraintdef(oid) FROM pg_constraint WHERE connamespace = 'public'::regnamespace AND contype <> 'n'
         UNION ALL SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
         UNION ALL SELECT pg_get_triggerdef(oid) || tgenabled::text FROM pg_trigger WHERE NOT tgisinternal
         UNION ALL SELECT concat_ws(' ', relname, relkind, relreplident, relowner::regrole, obj_description(oid, 'pg_class'))
                   FROM pg_class WHERE relnamespace = 'public'::regnamespace
         ORDER BY 1",
    )
}

#[test]
fn the_guide_moves_a_busy_database_to_postgresql_18_and_back_as_its_owner() {
    let (old_server, new_server) = (Postgres::start(&[]), Postgres::start(&["--18"]));
    let administrators = [old_server.database(""), new_server.database("")];
    let old = create_role(&administrators[0], "");
    let (owner, new) = (old.user(), administrators[1].as_user(old.user()));
    administrators[1].run(&format!("CREATE ROLE {owner} LOGIN PASSWORD '{}'", PASSWORD));
    for database in &administrators {
        database.run(&format!("ALTER DATABASE {} OWNER TO {owner}", database.name()));
        lines_in("sql").for_each(|statement| database.run(&statement.replace(" app", &format!(" {owner}"))));
    }
    old.run(&format!("{}; {SCHEMA}", Bank::SCHEMA));
    let original = definitions(&old);

    let (folder, programs) = (scratch_path(&unique_name("guide")), new_server.server.folder.join("bin"));
    std::fs::create_dir(&folder).unwrap();
    let (mut application, mut pipeline, mut cutovers) = (Some(start_application(&old)), None::<Process>, 0);
    for line in lines_in("sh") {
        if line == "# Stop the application." {
            drop(application.take().expect("it runs"));
        } else if let Some(place) = line.strip_prefix("# Start the application on ") {
            pipeline.take().expect("one ran").wait().succeeds();
            let (now, before) = if place == "NEW." { (&new, &old) } else { (&old, &new) };
            TABLES.iter().for_each(|table| now.assert_copy_of(before, table));
            assert_eq!(
                now.rows("SELECT *, (SELECT count(*) FROM receipt) - (SELECT count(*) FROM transfer) FROM total"),
                ["0|0"]
            );
            assert_eq!(definitions(before), original);
            assert_eq!(before.count("pg_replication_slots") + before.count("pg_publication"), 0);
            (application, cutovers) = (Some(start_application(now)), cutovers + 1);
        } else {
            let (command, comment) = line.split_once('#').unwrap_or((line, ""));
            let arguments = command.strip_prefix("txtrail ").expect(line);
            let arguments = arguments.replace("\"$OLD\"", &old.url()).replace("\"$NEW\"", &new.url());
            let process = Process::spawn(&folder, &arguments, &[("PATH", programs.to_str().unwrap())]);
            match (arguments.starts_with("run"), comment.contains("exits 1")) {
                (true, _) => pipeline = Some(process),
                (false, true) => _ = process.wait().fails(&["lacks"]),
                (false, false) => _ = process.wait().succeeds(),
            }
        }
    }
    assert_eq!(cutovers, 2);
    Process::spawn(&folder, "wait", &[]).wait().fails(&["ended"]);
    assert_eq!(definitions(&old), original);
}
