use crate::harness::{Pipeline, Way, test_each_way};

test_each_way!(names_that_need_quotes_are_kept);
fn names_that_need_quotes_are_kept(way: Way) {
    let table = r#""Q1; 'x'"."user.""list""""#;
    let pipeline = Pipeline::going(
        way,
        &format!(
            r#"CREATE SCHEMA "Q1; 'x'";
               CREATE TABLE {table} ("from" int PRIMARY KEY, "Größe" text, "größe" text, "$2 \ %s" text);
               CREATE TABLE "Case" (id int PRIMARY KEY);
               CREATE TABLE "case" (id int PRIMARY KEY);
               INSERT INTO {table} VALUES (1, 'a', 'b', 'c')"#
        ),
    );
    pipeline.catch_up();
    pipeline.replicate(&format!(
        r#"INSERT INTO {table} VALUES (2, 'd', 'e', 'f');
           UPDATE {table} SET "größe" = 'g';
           DELETE FROM {table} WHERE "from" = 2;
           INSERT INTO "Case" VALUES (1);
           INSERT INTO "case" VALUES (2)"#
    ));
    pipeline.assert_equal(&[table, r#""Case""#, r#""case""#]);
    assert_eq!(pipeline.target.count(r#""Q1; 'x'"."user.""list""__ct""#), 6);
}

#[test]
fn long_names_that_share_a_start_get_history_tables_of_their_own() {
    let [first, second] = ["1", "2"].map(|end| format!("{}{end}", "ü".repeat(31)));
    let pipeline = Pipeline::postgres(&format!(
        "CREATE TABLE {first} (id int PRIMARY KEY); CREATE TABLE {second} (id int PRIMARY KEY)"
    ));
    pipeline.catch_up();
    pipeline.replicate(&format!("INSERT INTO {first} VALUES (1); INSERT INTO {second} VALUES (2)"));
    pipeline.assert_equal(&[&first, &second]);
    let tables = "SELECT oid::regclass FROM pg_class WHERE relkind = 'r' AND relname LIKE 'ü%'";
    let tables = pipeline.target.rows(tables);
    let counts: Vec<_> = tables.iter().map(|it| pipeline.target.count(it)).collect();
    assert_eq!(counts, [1; 6]);
}

#[test]
fn schema_moves_all_three_tables() {
    let pipeline = Pipeline::postgres("CREATE TABLE t (id int PRIMARY KEY)");
    pipeline.set_text("sink.schema", "mirror");
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO t VALUES (1)");
    for table in ["mirror.t", "mirror.t__ct", "mirror.t_cnx_acd"] {
        assert_eq!(pipeline.target.count(table), 1);
    }
    assert!(!pipeline.target.has_table("public.t"));
}

#[test]
fn rename_names_the_replica_and_its_history() {
    let pipeline = Pipeline::postgres("CREATE TABLE t (id int PRIMARY KEY)");
    pipeline.set(r#"sink.rename = { "public.t" = "ticket" }"#);
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO t VALUES (1)");
    for table in ["ticket", "ticket__ct", "ticket_cnx_acd"] {
        assert_eq!(pipeline.target.count(table), 1);
    }
    assert!(!pipeline.target.has_table("t"));
}
