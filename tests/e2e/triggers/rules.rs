use crate::harness::{Pipeline, Way};

fn pipeline(way: Way, sql: &str, rules: &str) -> Pipeline {
    let pipeline = Pipeline::going(way, sql);
    pipeline.set_text("source.capture", "triggers");
    pipeline.set(&format!("source.rule = [{rules}]"));
    pipeline
}

#[test]
fn each_site_gets_what_is_for_it_at_its_own_interval() {
    let pipeline = pipeline(
        Way::Batch,
        "CREATE TABLE near (id int PRIMARY KEY); CREATE TABLE far (LIKE near INCLUDING ALL);
         CREATE TABLE shared (LIKE near INCLUDING ALL); INSERT INTO near VALUES (1); INSERT INTO far VALUES (1)",
        r#"{ tables = ["near", "shared"], to_site = "main" }, { tables = ["far", "shared"], to_site = "branch", interval = "24h" }"#,
    );
    let (main, branch) = (&pipeline.target, pipeline.add_sink("branch"));
    pipeline.txtrail("produce --until-caught-up").succeeds();
    let stages = pipeline.spawn_stages();
    // Once this has arrived, the producer's start is over, and with it the claims that take every site.
    pipeline.source.run("INSERT INTO near VALUES (2)");
    pipeline.await_equal(&["near"]);
    pipeline.source.run(
        "BEGIN; INSERT INTO far VALUES (3); INSERT INTO shared VALUES (3); INSERT INTO near VALUES (3);
         SELECT txtrail.send_document('one', '<a/>', 'branch'); COMMIT",
    );
    pipeline.await_equal(&["near", "shared"]);
    let waiting = "txtrail.ReplicatedRows3_mst WHERE ToSite = 'branch' AND ProcessingPointer IS NULL";
    assert_eq!(pipeline.source.count(waiting), 3);
    for stage in stages {
        assert!(!stage.log().to_lowercase().contains("warn"), "{}", stage.log());
        stage.stop();
    }

    pipeline.replicate("SELECT txtrail.send_document('all', '<a/>'); ALTER TABLE far ADD note text; TRUNCATE near");
    ["far", "shared"].iter().for_each(|table| branch.assert_copy_of(&pipeline.source, table));
    pipeline.assert_equal(&["near", "shared"]);
    let documents = "SELECT DocumentName FROM txtrail.InboundDocuments ORDER BY ChangeSeq";
    assert_eq!([main.rows(documents), branch.rows(documents)], [&["all"][..], &["one", "all"]]);
    assert_eq!([main.count("shared__ct"), branch.count("shared__ct")], [1, 1]);
    assert!(["", "__ct", "_cnx_acd"].iter().all(|suffix| !main.has_table(&format!("far{suffix}"))));
    assert!(!branch.has_table("near"));
    assert_eq!(main.count("txtrail.events WHERE kind <> 'schema' AND table_name LIKE '%far'"), 0);
}

#[test]
fn an_update_may_set_only_what_it_changed() {
    let pipeline = pipeline(
        Way::Direct,
        "CREATE TABLE item (id int PRIMARY KEY, qty int, note text);
         INSERT INTO item SELECT n, 0, 'head' FROM generate_series(1, 5) n",
        "{ update_all_columns = false }",
    );
    for mode in ["batch", "transactional"] {
        pipeline.set_text("sink.mode", mode);
        pipeline.replicate("DELETE FROM item; INSERT INTO item SELECT n, 0, 'head' FROM generate_series(1, 5) n");
        pipeline.target.run("UPDATE item SET note = 'local'");
        pipeline.replicate(
            "BEGIN; UPDATE item SET qty = 1 WHERE id = 1; UPDATE item SET note = 'away' WHERE id = 2;
             UPDATE item SET qty = 2, note = 'head' WHERE id = 2; UPDATE item SET id = 30 WHERE id = 3;
             UPDATE item SET note = note WHERE id = 4; COMMIT",
        );
        pipeline.target.run("DELETE FROM item WHERE id = 5; INSERT INTO item VALUES (6, 0, 'local')");
        pipeline.replicate("UPDATE item SET qty = 5 WHERE id = 5; INSERT INTO item VALUES (6, 6, 'head')");
        assert_eq!(
            pipeline.target.rows("SELECT * FROM item ORDER BY id"),
            ["1|1|local", "2|2|head", "4|0|local", "5|5|head", "6|6|head", "30|0|local"]
        );
    }
    assert_eq!(pipeline.target.count("item__ct WHERE note IS NULL OR note = 'local'"), 0);
}
