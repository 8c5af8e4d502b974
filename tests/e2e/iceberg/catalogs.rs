//! The folder catalog and the REST catalog, and the stores behind them.

use std::fs;
use std::process::Command;

use crate::harness::{
    Database, Lake, Pipeline, Postgres, RestCatalog, S3, Way, output_of, scratch_path, unique_name, wait_until,
};

const SHOP: &str = r#"
    CREATE TABLE item (id int PRIMARY KEY, name text);
    CREATE SCHEMA "a b#c";
    CREATE TABLE "a b#c"."50% of ?/ö+" (id int PRIMARY KEY, name text);
    INSERT INTO item SELECT n, 'item ' || n FROM generate_series(1, 50) n;
    INSERT INTO "a b#c"."50% of ?/ö+" VALUES (1, 'odd')"#;
const ODD: &str = r#""a b#c"."50% of ?/ö+""#;

fn shop(lake: Database) -> Pipeline {
    let pipeline = Pipeline::between(Postgres::shared().database(SHOP), lake, Way::Direct);
    pipeline.set(r#"sink.write = ["replica", "ct"]"#);
    pipeline
}

/// One transaction on both tables.
fn change(id: u32) -> String {
    format!("BEGIN; UPDATE item SET name = 'changed' WHERE id = {id}; INSERT INTO {ODD} VALUES (100 + {id}); COMMIT")
}

#[track_caller]
fn assert_has_changes(pipeline: &Pipeline, changes: u64) {
    pipeline.await_equal(&["item", ODD]);
    pipeline.target.await_value("SELECT count(*) FROM item__ct", &(2 * changes).to_string());
}

#[test]
#[ignore = "scripts/test --all"]
fn folder_takes_odd_names_keeps_few_metadata_files_and_cannot_be_copied() {
    let folder = scratch_path(&unique_name("a lake #?%20 ö"));
    let pipeline = shop(Lake::at(&folder));
    pipeline.txtrail("check").succeeds();
    assert!(!folder.exists());
    pipeline.catch_up();

    let metadata = folder.join("public/item/metadata");
    let stray = metadata.join("00001-00000000-0000-0000-0000-000000000000.metadata.json");
    fs::write(&stray, "left by a crash").unwrap();
    pipeline.set_text("sink.commit_interval", "10ms");
    let run = pipeline.spawn("run");
    for id in 1..=24 {
        pipeline.source.run(&change(id));
        pipeline.target.await_value("SELECT count(*) FROM item WHERE name = 'changed'", &id.to_string());
    }
    run.stop();
    assert_has_changes(&pipeline, 24);
    let names = fs::read_dir(metadata).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    assert_eq!(names.filter(|name| name.ends_with(".metadata.json")).count(), 21);
    assert!(!stray.exists());

    let copy = scratch_path(&unique_name("copy"));
    output_of(Command::new("cp").arg("-r").args([&folder, &copy]));
    pipeline.set_text("sink.url", &Lake::at(&copy).url());
    pipeline.try_catch_up().fails(&["outside the lake", "cannot be moved or copied"]);
}

#[test]
#[ignore = "scripts/test --all"]
fn rest_catalog_with_s3_takes_logins_and_rides_out_trouble() {
    let s3 = S3::start();
    let catalog = RestCatalog::start(Some(&s3));
    catalog.switch("login", true);
    let pipeline = shop(catalog.lake());

    let mistakes = [
        ("", 1, "token=${TOKEN}"),
        ("&token=hunter2", 1, "401"),
        ("&credential=txtrail:hunter2", 1, "invalid_client"),
        ("&token=half&hunter2=", 2, "%26"),
        ("&token=hunter2#", 2, "%23"),
        ("&token=catalog-token&warehouse=pond", 1, "no such warehouse"),
    ];
    for (parameters, status, words) in mistakes {
        pipeline.set_text("sink.url", &catalog.url(parameters));
        for command in ["check", "run --until-caught-up"] {
            let outcome = pipeline.txtrail(command);
            let said = outcome.output + &outcome.log;
            assert_eq!(outcome.status.code(), Some(status), "{command}: {said}");
            assert!(said.contains(words) && !said.contains("hunter2"), "{command}: {said}");
        }
    }

    pipeline.set_text("sink.url", &pipeline.target.url());
    catalog.switch("wrong-key", true);
    let outcome = pipeline.txtrail("check");
    assert!(!outcome.status.success() && outcome.output.contains("403"), "{}", outcome.output);
    catalog.switch("wrong-key", false);
    pipeline.txtrail("check").succeeds();
    assert!(!pipeline.target.has_table("txtrail_check"));
    pipeline.catch_up();
    pipeline.replicate(&change(1));
    assert_has_changes(&pipeline, 1);
    assert!(catalog.requests("transactions/commit 204") > 0);

    // Tokens and vended credentials last two seconds.
    pipeline.set_text("sink.url", &catalog.url("&credential=${CLIENT}"));
    let run = pipeline.spawn_with("run", &[("CLIENT", RestCatalog::CREDENTIAL)]);
    pipeline.source.run(&change(2));
    wait_until("the token is renewed", || catalog.requests("oauth/tokens 200") > 1);
    assert_has_changes(&pipeline, 2);

    catalog.switch("lose-answer", true);
    pipeline.source.run(&change(3));
    assert_has_changes(&pipeline, 3);
    assert_eq!(catalog.requests(" 504"), 1);

    catalog.server.crash();
    pipeline.source.run(&change(4));
    wait_until("it misses the catalog", || run.log().contains("trying again"));
    catalog.server.start();
    assert_has_changes(&pipeline, 4);
    assert!(!run.log().contains("secret"), "{}", run.log());
    run.stop();
}

#[test]
#[ignore = "scripts/test --all"]
fn rest_catalog_without_transactions_commits_table_by_table_and_its_keys_are_renewed() {
    let s3 = S3::start();
    let catalog = RestCatalog::start(Some(&s3));
    catalog.switch("no-transactions", true);
    let pipeline = shop(catalog.lake());
    assert!(pipeline.txtrail("check").succeeds().contains("one table at a time"));

    // A file of several parts.
    pipeline.source.run(
        "INSERT INTO item SELECT n, (SELECT string_agg(md5(n || '.' || part), '') FROM generate_series(1, 50) part)
         FROM generate_series(1001, 15000) n",
    );
    pipeline.catch_up();
    let mut run = pipeline.spawn("run");
    catalog.switch("lose-answer", true);
    pipeline.source.run(&change(1));
    assert_has_changes(&pipeline, 1);
    assert_eq!(catalog.requests("transactions/commit"), 0);

    s3.server.stop();
    pipeline.source.run(&change(2));
    wait_until("it misses S3", || run.log().contains("trying again"));
    s3.server.start();
    assert_has_changes(&pipeline, 2);

    catalog.switch("wrong-key", true);
    wait_until("it takes the new key", || {
        pipeline.source.run(&format!("UPDATE {ODD} SET name = random() WHERE id = 1"));
        !run.is_running()
    });
    run.wait().fails(&["403"]);

    // With no key from the catalog or the URL, the variables count.
    catalog.switch("no-vending", true);
    let url = catalog.url("");
    pipeline.set_text("sink.url", url.split_once("&s3.access-key-id").unwrap().0);
    pipeline.source.run(&change(3));
    pipeline.spawn_with("run --until-caught-up", &s3.environment(S3::SECRET)).wait().succeeds();
    assert_has_changes(&pipeline, 3);
}

#[test]
#[ignore = "scripts/test --all"]
fn table_that_takes_a_renamed_ones_name_has_its_own_files() {
    let catalog = RestCatalog::start(None);
    for lake in [Lake::folder(), catalog.lake()] {
        let pipeline = shop(lake).loaded();
        pipeline.set_text("sink.keep_snapshots", "1s");
        pipeline.replicate("ALTER TABLE item RENAME TO old_item; UPDATE old_item SET name = 'old' WHERE id = 1");
        pipeline.replicate("CREATE TABLE item (id int PRIMARY KEY); INSERT INTO item VALUES (1)");
        pipeline.replicate("INSERT INTO item VALUES (2); DELETE FROM old_item WHERE id = 2");
        pipeline.assert_equal(&["item", "old_item"]);
    }
}
