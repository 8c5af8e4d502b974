use super::{T, direct, stop, stops};
use crate::harness::{Kafka, Pipeline, Sqlite, Way, create_role};

/// Has the log hold a change that the sink has not read, and more after it.
fn with_an_unread_change() -> Pipeline {
    let pipeline = Pipeline::postgres(T).loaded();
    for change in ["INSERT INTO t VALUES (2, 'unread')", "INSERT INTO t VALUES (3, 'beyond')"] {
        pipeline.source.run(change);
        pipeline.txtrail("produce --until-caught-up").succeeds();
    }
    pipeline
}

stops! {
    "A hole in the log"
    fn an_expired_log() -> Pipeline {
        let pipeline = with_an_unread_change();
        Kafka::shared().expire(&pipeline.log_topic());
        stop(&pipeline, "log").run_command();
        pipeline
    }

    "Without Kafka, that it is behind"
    fn a_sink_that_the_source_has_left_behind() -> Pipeline {
        let pipeline = direct("");
        let other = pipeline.add_sink("other");
        pipeline.catch_up();
        pipeline.remove_section("other");
        pipeline.replicate("INSERT INTO t VALUES (2)");
        pipeline.set_text("other.url", &other.url());
        stop(&pipeline, "behind the others").run_command();
        pipeline.catch_up();
        other.assert_copy_of(&pipeline.source, "t");
        pipeline.remove_section("other");
        pipeline
    }

    "A log that does not go on"
    fn a_log_that_expired_before_the_sink_came_to_kafka() -> Pipeline {
        let pipeline = direct("").loaded();
        pipeline.set_text("kafka.brokers", &Kafka::shared().addresses);
        pipeline.source.run("INSERT INTO t VALUES (2)");
        pipeline.txtrail("produce --until-caught-up").succeeds();
        Kafka::shared().expire(&pipeline.log_topic());
        stop(&pipeline, "log").run_command();
        pipeline
    }

    "A record that fails Kafka's checksum"
    fn a_damaged_record() -> Pipeline {
        let (pipeline, kafka) = (with_an_unread_change(), Kafka::shared());
        kafka.damage(&pipeline.log_topic(), "unread");
        let help = stop(&pipeline, "offset");
        help.says("kafka-delete-records.sh");
        kafka.expire(&pipeline.log_topic());
        help.run_command();
        pipeline
    }

    "A table that another sink writes"
    fn a_tenant_that_is_taken() -> Pipeline {
        let first = direct("DELETE FROM t");
        let pipeline = Pipeline::between(Sqlite::database(T), first.target.clone(), Way::Direct);
        [&first, &pipeline].iter().for_each(|it| it.set(r#"sink.constants = { tenant = "a" }"#));
        first.catch_up();
        stop(&pipeline, "no constant sets their rows apart").says("ended_pipelines");
        pipeline.set_text("sink.ended_pipelines", &first.name);
        pipeline
    }

    "Constants that are not those"
    fn another_constant() -> Pipeline {
        let pipeline = direct("");
        pipeline.set("sink.constants = { tenant = 1 }");
        pipeline.catch_up();
        pipeline.set("sink.constants = { tenant = 2 }");
        stop(&pipeline, "left behind").says("give this sink's rows the new ones");
        pipeline.target.run("UPDATE t SET tenant = 2");
        pipeline
    }

    "A new key for a table that tenants share"
    fn a_tenants_new_key() -> Pipeline {
        let pipeline = direct("ALTER TABLE t ALTER v SET DEFAULT ''");
        pipeline.set("sink.constants = { tenant = 1 }");
        pipeline.catch_up();
        pipeline.source.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, v); UPDATE t SET v = 'x'");
        stop(&pipeline, "does not become (tenant, id, v)").says("make it in the target yourself");
        pipeline.target.run("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (tenant, id, v)");
        pipeline
    }

    "Rows in a replica before its first load"
    fn a_replica_that_has_rows() -> Pipeline {
        let pipeline = direct("");
        pipeline.target.run(&format!("{T}, (7, 'stale')"));
        stop(&pipeline, "public.t").set(r#"sink.on_existing_rows = "replace""#);
        pipeline
    }

    "A change that the target refuses"
    fn a_refused_change() -> Pipeline {
        let pipeline = direct("").loaded();
        pipeline.target.run("ALTER TABLE t ADD CONSTRAINT polite CHECK (v <> 'rude')");
        pipeline.source.run("INSERT INTO t VALUES (2, 'rude')");
        stop(&pipeline, "polite").set(r#"sink.on_error = "park""#);
        pipeline.catch_up();
        pipeline.target.run("ALTER TABLE t DROP CONSTRAINT polite");
        pipeline.txtrail("errors retry --all").succeeds();
        pipeline
    }

    "A replica that lacks a column"
    fn a_replica_without_a_column() -> Pipeline {
        let pipeline = direct("");
        pipeline.target.run("CREATE TABLE t (id int PRIMARY KEY)");
        stop(&pipeline, "column").says("add it there");
        pipeline.target.run("ALTER TABLE t ADD v text");
        pipeline
    }

    "DDL that the target refuses"
    fn a_view_that_cannot_be_made_again() -> Pipeline {
        let pipeline = direct("").loaded();
        pipeline.target.run("CREATE VIEW lowered AS SELECT lower(v) FROM t");
        pipeline.source.run("ALTER TABLE t ALTER v TYPE int USING 5");
        stop(&pipeline, "lowered").says("drop what is named here");
        pipeline.target.run("DROP VIEW lowered");
        pipeline
    }

    "A table that the target publishes"
    fn a_published_table_without_an_identity() -> Pipeline {
        let pipeline = direct("CREATE TABLE bag (n int); INSERT INTO bag VALUES (1)");
        let role = create_role(&pipeline.target, "");
        let (user, database) = (role.user(), role.name());
        pipeline.target.run(&format!(
            "ALTER DATABASE {database} OWNER TO {user}; CREATE TABLE bag (n int); GRANT ALL ON bag TO {user};
             CREATE PUBLICATION onward FOR TABLE bag"
        ));
        pipeline.set_text("sink.url", &role.url());
        stop(&pipeline, "replica identity").says("REPLICA IDENTITY FULL");
        pipeline.target.run("ALTER TABLE bag REPLICA IDENTITY FULL");
        pipeline.catch_up();
        pipeline.assert_equal(&["bag"]);
        pipeline
    }

    "DDL that the target refuses"
    fn a_schema_change_that_the_target_refuses() -> Pipeline {
        let pipeline = direct("").loaded();
        pipeline.target.run("CREATE POLICY hidden ON t USING (v <> '')");
        pipeline.source.run("ALTER TABLE t ALTER v TYPE varchar(40)");
        stop(&pipeline, "policy").says("remove what stands in its way");
        pipeline.target.run("DROP POLICY hidden ON t");
        pipeline
    }

    "A replica whose key is not unique"
    fn a_replica_that_is_no_ordinary_table() -> Pipeline {
        let pipeline = direct("");
        pipeline.target.run("CREATE UNLOGGED TABLE t (id int PRIMARY KEY, v text)");
        stop(&pipeline, "unlogged").says("SET LOGGED");
        pipeline.target.run("ALTER TABLE t SET LOGGED");
        pipeline
    }

    "A replica whose key is not unique"
    fn a_replica_whose_key_is_not_unique() -> Pipeline {
        let pipeline = direct("");
        pipeline.target.run("CREATE TABLE t (id int, v text, own serial PRIMARY KEY)");
        let key = stop(&pipeline, "public.t").between("create a unique index on ", " there").to_owned();
        pipeline.target.run(&format!("CREATE UNIQUE INDEX ON t {key}"));
        pipeline
    }

    "A table whose changes would"
    fn a_loop() -> Pipeline {
        let there = direct("").loaded();
        let back = Pipeline::between(there.target.clone(), there.source.clone(), Way::Direct);
        for line in [r#"source.tables = "t""#, "source.load = false", r#"sink.write = "replica""#] {
            back.set(line);
        }
        stop(&back, "loop").says(&format!("end {} with `txtrail remove`", there.name));
        there.txtrail("remove --yes").succeeds();
        back
    }

    "At its first start, a target that publishes"
    fn a_target_that_publishes_all_tables() -> Pipeline {
        let pipeline = direct("");
        let slot = format!("pg_create_logical_replication_slot('{}', 'pgoutput')", pipeline.target.name());
        pipeline.target.run(&format!("CREATE PUBLICATION theirs FOR ALL TABLES; SELECT {slot}"));
        stop(&pipeline, "theirs").set("sink.alter_shared_publications = true");
        pipeline
    }

    "Two tables that map to one name"
    fn two_tables_with_one_name() -> Pipeline {
        let pipeline = direct("CREATE SCHEMA other; CREATE TABLE other.t (id int PRIMARY KEY)");
        pipeline.set_text("sink.schema", "public");
        stop(&pipeline, "other.t").set(r#"sink.rename = { "other.t" = "other_t" }"#);
        pipeline
    }

    "A value, or a new column's default"
    fn a_value_that_does_not_fit() -> Pipeline {
        let source = Sqlite::database("CREATE TABLE t (id integer PRIMARY KEY, weight integer)");
        let pipeline = Pipeline::between(source, direct("").target, Way::Direct).loaded();
        pipeline.source.run("INSERT INTO t VALUES (2, 'heavy')");
        stop(&pipeline, "weight").paste_rule();
        pipeline
    }

    "A column rule whose type is unknown"
    fn a_rule_with_an_unknown_type() -> Pipeline {
        let pipeline = direct("");
        pipeline.set(r#"sink.column = [{ name = "t.v", type = "longtext" }]"#);
        stop(&pipeline, "longtext").says("such as text");
        pipeline.set(r#"sink.column = [{ name = "t.v", type = "text" }]"#);
        pipeline
    }

    "A source column named like a history header"
    fn a_column_named_like_a_header() -> Pipeline {
        let pipeline = direct("ALTER TABLE t ADD header__operation text");
        stop(&pipeline, "header__operation").paste_rule();
        pipeline
    }
}
