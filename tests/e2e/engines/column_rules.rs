//! Values that do not fit a target, and the types and rules that let them in.

use std::cell::RefCell;

use super::{Product, Route, test_routes};
use crate::harness::{Pipeline, http_get, wait_until};

const MYSQL_TO_POSTGRES: Route = Route { source: Product::MariaDb, target: Product::Postgres, mode: "batch" };

/// The rules that a user has pasted from messages.
#[derive(Default)]
struct Pasted(RefCell<Vec<String>>);

impl Pasted {
    #[track_caller]
    fn add(&self, pipeline: &Pipeline, message: &str) {
        let lines: Vec<_> = message.lines().map(|line| line.split("  #").next().unwrap().trim()).collect();
        let rules =
            lines.windows(3).filter(|it| it[0] == "[[sink.column]]").map(|it| format!("{{ {}, {} }}", it[1], it[2]));
        let (mut all, rules) = (self.0.borrow_mut(), rules.collect::<Vec<_>>());
        assert!(!rules.is_empty(), "no rule in {message}");
        all.splice(0..0, rules);
        pipeline.set(&format!("sink.column = [{}]", all.join(", ")));
    }
}

#[test]
fn a_blog_loads_by_following_the_messages() {
    let pipeline = MYSQL_TO_POSTGRES.pipeline(
        r"SET sql_mode = '';
          CREATE TABLE posts (ID bigint(20) unsigned PRIMARY KEY AUTO_INCREMENT, slug varchar(200) NOT NULL DEFAULT '',
              made datetime NOT NULL DEFAULT '0000-00-00 00:00:00', due date, body longtext NOT NULL, KEY (slug(191)));
          INSERT INTO posts VALUES (1, 'a', DEFAULT, '2024-01-01', 'x\0y'), (2, 'b', '2024-05-06 07:08:09', NULL, '')",
    );
    let (pasted, checked) = (Pasted::default(), pipeline.txtrail("check"));
    pasted.add(&pipeline, &checked.output);
    checked.fails(&["1 problem"]);
    pipeline.txtrail("check").succeeds();
    pasted.add(&pipeline, &pipeline.try_catch_up().fails(&["a loaded row", "ID = 1", r#"unfit = "replace""#]));
    pipeline.catch_up();

    // Replica and history have rows by now.
    pipeline.replicate("UPDATE posts SET due = '2025-02-03' WHERE ID = 2");
    pipeline.source.run("SET sql_mode = ''; INSERT INTO posts VALUES (3, 'c', DEFAULT, '2024-02-00', '')");
    pasted.add(&pipeline, &pipeline.try_catch_up().fails(&["an insert", r#"type = "text""#]));
    pipeline.catch_up();
    assert_eq!(
        pipeline.target.rows("SELECT made, due, body FROM posts ORDER BY slug"),
        [
            "0000-00-00 00:00:00|2024-01-01|x\u{fffd}y",
            "2024-05-06 07:08:09|2025-02-03|",
            "0000-00-00 00:00:00|2024-02-00|"
        ]
    );
    assert_eq!(pipeline.target.rows("SELECT due FROM posts__ct ORDER BY 1"), ["2024-02-00", "2025-02-03", "NULL"]);
    assert!(pipeline.differences("").is_empty());
    assert!(!pipeline.txtrail("check").succeeds().contains("altered"));
}

#[test]
fn adapted_values_are_counted_recorded_and_verified() {
    let pipeline = MYSQL_TO_POSTGRES.pipeline(
        "SET sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY, day date, flag tinyint(1)); CREATE TABLE loose (day date);
         INSERT INTO t VALUES (1, 0, 1), (2, 0, 0), (3, '2024-01-01', 7); INSERT INTO loose VALUES (0), (0), (NULL)",
    );
    pipeline.set(r#"sink.column = [{ name = "*.*", source_type = "tinyint", type = "boolean" }, { name = "*.*", unfit = "null" }]"#);
    let run = pipeline.spawn("run --listen 127.0.0.1:0");
    let address = || Some(run.log().split_once("listening on ")?.1.split_once('\n')?.0.to_owned());
    let counts = |values: u32| {
        let metrics = address().map(|address| http_get(&address, "/metrics").1).unwrap_or_default();
        let is_it = |line: &&str| {
            line.starts_with("txtrail_unfit_values_total") && line.contains(".t\"") && line.contains("\"day\"")
        };
        metrics.lines().find(is_it).is_some_and(|line| line.ends_with(&format!(" {values}")))
    };
    wait_until("the loaded values are counted", || counts(2));
    pipeline.target.await_value("SELECT count(*) FROM txtrail.events WHERE kind = 'load'", "2");
    pipeline
        .source
        .run("SET sql_mode = ''; INSERT INTO t VALUES (4, 0, 1); DELETE FROM loose WHERE day IS NOT NULL LIMIT 1");
    wait_until("the change is counted", || counts(3));
    run.stop();
    pipeline.replicate("SET sql_mode = ''; INSERT INTO t VALUES (5, 0, 0)");

    let rows = ["1|NULL|t", "2|NULL|f", "3|2024-01-01|NULL", "4|NULL|t", "5|NULL|f"];
    assert_eq!(pipeline.target.rows("SELECT * FROM t ORDER BY id"), rows);
    assert_eq!(pipeline.target.count("loose"), 2);
    // One for the load, and one for each day.
    let events = "txtrail.events WHERE kind = 'unfit' AND table_name LIKE '%.t' AND detail LIKE 'column day%'";
    assert_eq!(
        pipeline
            .target
            .value(&format!("SELECT count(*) - count(DISTINCT at::date) <= 1 AND count(*) >= 2 FROM {events}")),
        "t"
    );
    assert!(pipeline.differences("").is_empty());
    pipeline.target.run("UPDATE t SET day = '2000-01-01' WHERE id = 1");
    assert_eq!(pipeline.differences(""), ["t different 1"]);
    pipeline.txtrail("verify --repair").succeeds();
    assert_eq!(pipeline.target.rows("SELECT * FROM t ORDER BY id"), rows);
    let id = pipeline.target.value("SELECT max(header__transaction_id) FROM t__ct");
    let undo = pipeline.txtrail(&format!("history undo {id}"));
    assert!((undo.output + &undo.log).contains("Not all values are the source's"));
}

#[test]
fn a_table_that_a_start_would_suspend_is_only_a_warning() {
    let pipeline = MYSQL_TO_POSTGRES
        .pipeline("CREATE TABLE t (id int PRIMARY KEY, code text); INSERT INTO t VALUES (1, '007')")
        .loaded();
    pipeline.set(r#"sink.column = [{ name = "t.code", type = "integer" }]"#);
    pipeline.txtrail("check").fails(&["1 problem"]);
    pipeline.set_text("sink.on_error", "suspend");
    assert!(pipeline.txtrail("check").succeeds().contains("will suspend"));
    pipeline.replicate("INSERT INTO t VALUES (2, '8')");
    assert_eq!(pipeline.events("suspend"), 1);
}

#[test]
fn a_key_is_never_adapted() {
    let pipeline = MYSQL_TO_POSTGRES.pipeline(
        r"CREATE TABLE t (k varchar(9) COLLATE utf8mb4_bin PRIMARY KEY); INSERT INTO t VALUES ('a�'), ('b\\c')",
    );
    pipeline.set(r#"sink.column = [{ name = "t.k", unfit = "replace" }]"#);
    assert!(pipeline.txtrail("check").succeeds().contains("two could become one"));
    pipeline.catch_up();
    pipeline.source.run(r"INSERT INTO t VALUES ('a\0')");
    Pasted::default().add(&pipeline, &pipeline.try_catch_up().fails(&["unfit never changes a key"]));
    pipeline.replicate(r"UPDATE t SET k = 'b\\d' WHERE k = 'b\\c'");
    assert_eq!(pipeline.target.rows("SELECT encode(k, 'hex') FROM t ORDER BY 1"), ["6100", "61efbfbd", "625c64"]);
    assert!(pipeline.differences("").is_empty());
}

#[test]
fn a_narrow_type_goes_with_its_replica() {
    let pipeline = MYSQL_TO_POSTGRES
        .pipeline("CREATE TABLE t (id int PRIMARY KEY, name varchar(20)); INSERT INTO t VALUES (1, 'longer')");
    pipeline.set_text("sink.schema", "public");
    pipeline.target.run("CREATE TABLE public.t (id int PRIMARY KEY, name varchar(2))");
    pipeline.set(r#"sink.column = [{ name = "t.name", unfit = "null" }]"#);
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows("SELECT * FROM t"), ["1|NULL"]);
    pipeline.target.run("DROP TABLE t");
    pipeline.txtrail("reload t").succeeds();
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows("SELECT * FROM t"), ["1|longer"]);
}

#[test]
fn a_replica_that_forbids_null_gets_none() {
    let pipeline = MYSQL_TO_POSTGRES
        .pipeline("SET sql_mode = ''; CREATE TABLE t (id int PRIMARY KEY, day date); INSERT INTO t VALUES (1, 0)");
    pipeline.set_text("sink.schema", "public");
    pipeline.target.run("CREATE TABLE public.t (id int PRIMARY KEY, day date NOT NULL)");
    pipeline.set(r#"sink.column = [{ name = "t.day", unfit = "null" }]"#);
    assert!(pipeline.txtrail("check").succeeds().contains("which is NOT NULL"));
    pipeline.try_catch_up().fails(&["day", "mend the table"]);
    pipeline.target.run("ALTER TABLE t ALTER day DROP NOT NULL");
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows("SELECT * FROM t"), ["1|NULL"]);
}

test_routes!(a_replica_with_text_holds_for_loads_and_history {
    into_mariadb: Postgres => MariaDb, "batch";
    #[ignore = "scripts/test --all"]
    into_mysql: Postgres => Oracle, "transactional";
});

fn a_replica_with_text_holds_for_loads_and_history(route: Route) {
    let pipeline = route.pipeline(
        "CREATE TABLE t (id int PRIMARY KEY, until date DEFAULT 'infinity', at timestamptz, part real);
         INSERT INTO t VALUES (1, DEFAULT, '2024-01-02 03:04:05.5Z', 0.12345678)",
    );
    pipeline.txtrail("check").fails(&["1 problem"]);
    pipeline.try_catch_up().fails(&["a loaded row", "until"]);
    pipeline.target.run("CREATE TABLE t (id int PRIMARY KEY, until text, at datetime(6), part float)");
    pipeline.txtrail("check").succeeds();
    pipeline.catch_up();
    pipeline.replicate("UPDATE t SET until = '-infinity'");

    let pasted = Pasted::default();
    pipeline.source.run("INSERT INTO t VALUES (2, DEFAULT, 'infinity', 'NaN')");
    pasted.add(&pipeline, &pipeline.try_catch_up().fails(&["public.t.at", "public.t.part"]));
    pipeline.source.run("ALTER TABLE t ADD since date DEFAULT '-infinity'");
    pasted.add(&pipeline, &pipeline.try_catch_up().fails(&["cannot hold its default"]));
    pipeline.catch_up();
    assert_eq!(
        pipeline.target.rows("SELECT until, at, since FROM t ORDER BY id"),
        ["-infinity|2024-01-02 03:04:05.5+00|-infinity", "infinity|infinity|-infinity"]
    );
    assert_eq!(pipeline.target.count("t__ct WHERE until LIKE '%infinity'"), 3);
    assert!(pipeline.differences("").is_empty());
}

test_routes!(values_of_another_class_arrive_as_text_or_bytes {
    into_postgres: Sqlite => Postgres, "transactional";
    into_mariadb: Sqlite => MariaDb, "batch";
});

fn values_of_another_class_arrive_as_text_or_bytes(route: Route) {
    let pipeline = route.pipeline(
        r"CREATE TABLE t (id integer PRIMARY KEY, weight integer DEFAULT '', size integer, public blob);
          INSERT INTO t VALUES (1, 5, 1, 'a\b'), (2, '', '', x'00ff')",
    );
    pipeline.set(r#"sink.column = [{ name = "t.size", unfit = "null" }]"#);
    let checked = pipeline.txtrail("check").output;
    assert!(checked.contains(r#"name = "t.weight""#), "{checked}");
    pipeline.set(r#"sink.column = [{ name = "t.size", unfit = "null" }, { name = "t.weight", type = "text" }]"#);
    pipeline.catch_up();
    pipeline.replicate("INSERT INTO t VALUES (3, 2.5, 2.5, 'ssh')");
    assert_eq!(
        pipeline.target.rows("SELECT weight, size, length(public) FROM t ORDER BY id"),
        ["5|1|3", "|NULL|2", "2.5|NULL|3"]
    );
    assert!(pipeline.differences("").is_empty());
    assert!(pipeline.txtrail("history show t 3").succeeds().contains("2.5"));
}

test_routes!(a_type_is_known_and_alters_no_value {
    into_postgres: Postgres => Postgres, "batch";
    into_mariadb: Postgres => MariaDb, "batch";
    into_sqlite: Postgres => Sqlite, "batch";
});

fn a_type_is_known_and_alters_no_value(route: Route) {
    let pipeline =
        route.pipeline("CREATE TABLE t (id int PRIMARY KEY, code text); INSERT INTO t VALUES (1, '007')").loaded();
    pipeline.source.run("INSERT INTO t VALUES (2, '8')");
    for (words, why) in [("txet", "has no type txet"), ("integer", "would not survive as integer")] {
        pipeline.set(&format!(
            r#"sink.column = [{{ name = "t.code", type = "{words}" }}, {{ name = "t.nothing", unfit = "null" }}]"#
        ));
        let checked = pipeline.txtrail("check");
        assert!(
            checked.output.contains(why) && checked.output.contains("t.nothing matches no column"),
            "{}",
            checked.output
        );
        checked.fails(&["1 problem"]);
        pipeline.try_catch_up().fails(&[why]);
    }
    pipeline.set(r#"sink.column = [{ name = "t.code", type = "integer", unfit = "null" }]"#);
    pipeline.target.run("DROP TABLE t");
    pipeline.catch_up();
    pipeline.txtrail("reload t").succeeds();
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows("SELECT * FROM t ORDER BY id"), ["1|NULL", "2|8"]);
    assert!(pipeline.differences("").is_empty());
}

#[test]
fn a_type_does_not_round_the_default_of_a_new_column() {
    let route = Route { source: Product::Postgres, target: Product::Postgres, mode: "batch" };
    let pipeline = route.pipeline("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)").loaded();
    pipeline.set(r#"sink.column = [{ name = "t.part", type = "real" }]"#);
    pipeline.source.run("ALTER TABLE t ADD part numeric DEFAULT 0.123456789012; INSERT INTO t VALUES (2, 0.5)");
    pipeline.try_catch_up().fails(&["cannot hold the value exactly"]);
    pipeline.set(r#"sink.column = [{ name = "t.part", type = "text" }]"#);
    pipeline.catch_up();
    assert_eq!(pipeline.target.rows("SELECT part FROM t ORDER BY id"), ["0.123456789012", "0.5"]);
}

#[test]
fn a_parked_change_is_adapted_when_it_is_retried() {
    let pipeline = MYSQL_TO_POSTGRES.pipeline("CREATE TABLE t (id int PRIMARY KEY, day date)");
    pipeline.set(r#"sink.write = ["replica"]"#);
    pipeline.set_text("sink.on_error", "park");
    pipeline.catch_up();
    pipeline.source.run("SET sql_mode = ''; INSERT INTO t VALUES (1, 0)");
    assert!(pipeline.try_catch_up().log.contains("[[sink.column]]"));
    pipeline.set(r#"sink.column = [{ name = "t.day", unfit = "null" }]"#);
    pipeline.txtrail("errors retry --all").succeeds();
    assert_eq!(pipeline.target.rows("SELECT * FROM t"), ["1|NULL"]);
    assert_eq!(pipeline.events("unfit"), 1);
}

#[test]
fn a_history_keeps_its_type_if_a_rule_would_round_its_values() {
    let route = Route { source: Product::Postgres, target: Product::Postgres, mode: "batch" };
    let pipeline = route.pipeline("CREATE TABLE t (id int PRIMARY KEY, part numeric)").loaded();
    pipeline.replicate("INSERT INTO t VALUES (1, 0.123456789012); UPDATE t SET part = 0.5");
    pipeline.set(r#"sink.column = [{ name = "t.part", type = "real" }]"#);
    pipeline.replicate("INSERT INTO t VALUES (2, 0.25)");
    assert_eq!(pipeline.target.rows("SELECT pg_typeof(part), part FROM t ORDER BY id"), ["real|0.5", "real|0.25"]);
    assert!(pipeline.target.count("t__ct WHERE part = 0.123456789012") > 0);
}

#[test]
fn a_mistake_in_a_rule_has_its_line() {
    let pipeline = Route { source: Product::Sqlite, target: Product::Sqlite, mode: "batch" }.pipeline("");
    let mistakes = [
        (r#"name = "total", unfit = "null""#, "no column name"),
        (r#"name = "t.v", unfit = "nul""#, "did you mean `null`"),
        (r#"name = "t.v", typ = "text""#, "did you mean `type`"),
        (r#"name = "t.v""#, "sets none of"),
        (r#"name = "t.*", rename = "v""#, "several columns one name"),
    ];
    for (rule, words) in mistakes {
        pipeline.set(&format!("sink.column = [{{ {rule} }}]"));
        let line = 1 + pipeline.configuration().lines().position(|line| line.starts_with("column")).unwrap();
        pipeline.txtrail("check").refuses(&[words, &format!("line {line}")]);
    }
}
