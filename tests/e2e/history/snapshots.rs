//! `as-of`, `net` and `purge` against what the source had, beside a running sink.

use serde_json::Value;

use super::{ask, csv, now};
use crate::harness::{Background, Database, MySql, Pipeline, Postgres, Random, Sqlite, Way, pause};

const SCHEMA: &str = "
    CREATE TABLE stock (shop varchar(9), item int, amount int, PRIMARY KEY (item, shop));
    CREATE TABLE tally (shop varchar(9), item int, amount int);
    CREATE TABLE beat (n int);
    INSERT INTO stock VALUES ('a', 0, 1), ('b', 1, NULL), ('a', 2, 3), ('still', 0, 7);
    INSERT INTO tally SELECT * FROM stock;
    INSERT INTO tally SELECT * FROM stock";
const TABLES: [&str; 2] = ["stock", "tally"];
const COLUMNS: [&str; 3] = ["shop", "item", "amount"];

fn statement(random: &mut Random) -> String {
    let (table, shop) = (random.pick(&TABLES), random.pick(&["a", "b"]));
    let (item, other, amount) = (random.below(5), random.below(5), random.pick(&["NULL", "-1", "2"]));
    let is_free = format!("NOT EXISTS (SELECT 1 FROM stock WHERE shop = '{shop}' AND item = {other})");
    let row = format!("shop = '{shop}' AND item = {item}");
    match random.below(6) {
        0 | 1 => format!("INSERT INTO {table} SELECT '{shop}', {other}, {amount} WHERE {is_free};"),
        2 => format!("UPDATE {table} SET amount = {amount} WHERE item = {item} AND shop <> 'still';"),
        3 => format!("UPDATE {table} SET amount = amount + 1 WHERE shop = '{shop}';"),
        4 => format!("UPDATE {table} SET item = {other} WHERE {row} AND {is_free};"),
        _ => format!("DELETE FROM {table} WHERE {row};"),
    }
}

fn sorted(mut rows: Vec<String>) -> Vec<String> {
    rows.sort();
    rows
}

fn snapshot(source: &Database, table: &str) -> Vec<String> {
    sorted(
        source
            .rows(&format!("SELECT * FROM {table}"))
            .iter()
            .map(|it| it.replace('|', ",").replace("NULL", ""))
            .collect(),
    )
}

fn line(row: &Value) -> String {
    COLUMNS.map(|column| row[column].to_string().replace('"', "").replace("null", "")).join(",")
}

/// What an incremental job has of a table.
struct Job {
    table: &'static str,
    rows: Vec<String>,
    position: String,
}

impl Job {
    fn start(pipeline: &Pipeline, table: &'static str) -> Self {
        let whole = ask(pipeline, &format!("as-of {table} now"));
        let rows = whole["rows"].as_array().unwrap().iter().map(line).collect();
        Self { table, rows, position: whole["position"].as_str().unwrap().into() }
    }

    fn go_on(&mut self, pipeline: &Pipeline) {
        let net = ask(pipeline, &format!("net {} --since {}", self.table, self.position));
        for change in net["changes"].as_array().unwrap() {
            let (row, operation) = (line(&change["row"]), &change["operation"]);
            let name = if self.table == "stock" { &row[..=row.rfind(',').unwrap()] } else { &row };
            let is_it = |it: &String| if self.table == "stock" { it.starts_with(name) } else { it == name };
            if operation != "insert" {
                self.rows.remove(self.rows.iter().position(is_it).unwrap());
            }
            self.rows.extend((operation != "delete").then_some(row));
        }
        self.position = net["position"].as_str().unwrap().into();
    }
}

fn the_past_is_as_the_source_had_it(pipeline: Pipeline) {
    let (before_load, pipeline, mut random) = (now(), pipeline.loaded(), Random::seeded());
    let (source, target, running) = (&pipeline.source, &pipeline.target, pipeline.spawn("run"));
    let (mut jobs, mut moments) = (TABLES.map(|table| Job::start(&pipeline, table)), Vec::new());
    let first_position = jobs[0].position.clone();
    let mut transactions = move |count| -> String {
        (0..count).map(|_| format!("BEGIN; {} COMMIT;", [(); 4].map(|()| statement(&mut random)).concat())).collect()
    };
    for round in 0..6 {
        let rows = TABLES.map(|table| snapshot(source, table));
        // A purge goes by hundredths of a second.
        pause(10);
        moments.push((now(), rows));
        source.run(&transactions(4));
        jobs[round % 2].go_on(&pipeline);
    }
    source.run("INSERT INTO beat VALUES (1)");
    pipeline.await_equal(&["beat"]);
    let writer = source.clone();
    let writes = Background::repeat(move || writer.run(&transactions(3)));
    let assert_moments = |moments: &[(String, [Vec<String>; 2])]| {
        for (time, tables) in moments {
            for (table, rows) in TABLES.iter().zip(tables) {
                assert_eq!(&sorted(csv(&pipeline, &format!("as-of {table} {time}"))), rows, "{table} at {time}");
            }
        }
    };
    assert_moments(&moments);
    pipeline.txtrail(&format!("history as-of stock {before_load}")).fails(&["cannot know", "loaded", "or later"]);

    let purge = format!("purge --before {}", moments[4].0);
    let planned = ask(&pipeline, &format!("{purge} --dry-run"));
    assert_eq!(pipeline.events("purge"), 0);
    assert_eq!(ask(&pipeline, &purge)["change_tables"], planned["change_tables"]);
    assert_eq!(pipeline.events("purge"), 3);
    assert!(pipeline.txtrail(&format!("history {purge}")).succeeds().contains("nothing"));
    let (kept, time) = (target.own_table("transactions"), moments[4].0.replace('T', " ").replace('Z', ""));
    assert_eq!(target.count(&format!("{kept} WHERE committed_at < '{time}'")), 0);
    assert_eq!(target.count(&format!("stock_CNX_ACD WHERE CNX_ACD_TXID NOT IN (SELECT txid FROM {kept})")), 0);
    assert_eq!(target.count(&format!("stock__ct WHERE header__timestamp < '{time}'")), 0);
    assert_moments(&moments[4..5]);
    pipeline.txtrail(&format!("history as-of stock {}", moments[2].0)).fails(&["purged"]);
    pipeline.txtrail(&format!("history net stock --since {first_position}")).fails(&["purged", "as-of"]);

    drop(writes);
    running.stop();
    pipeline.catch_up();
    for mut job in jobs {
        job.go_on(&pipeline);
        assert_eq!(sorted(job.rows), snapshot(source, job.table));
    }
}

#[test]
fn in_postgres() {
    the_past_is_as_the_source_had_it(Pipeline::going(Way::Direct, SCHEMA));
}

#[test]
fn in_mariadb() {
    let (source, target) = (Postgres::shared().database(SCHEMA), MySql::mariadb().database(""));
    the_past_is_as_the_source_had_it(Pipeline::between(source, target, Way::Direct));
}

#[test]
#[ignore = "scripts/test --all"]
fn in_oracle_mysql() {
    let (source, target) = (Postgres::shared().database(SCHEMA), MySql::oracle().database(""));
    the_past_is_as_the_source_had_it(Pipeline::between(source, target, Way::Direct));
}

#[test]
fn in_sqlite() {
    let (source, target) = (Postgres::shared().database(SCHEMA), Sqlite::database(""));
    the_past_is_as_the_source_had_it(Pipeline::between(source, target, Way::Direct));
}

#[test]
fn a_purge_that_fails_is_on_record_and_leaves_whole_transactions() {
    let pipeline = Pipeline::going(Way::Direct, "CREATE TABLE a (n int); CREATE TABLE b (n int)").loaded();
    pipeline.replicate(
        "BEGIN; INSERT INTO a SELECT generate_series(1, 5000); INSERT INTO b VALUES (1); COMMIT; SELECT pg_sleep(0.02);
         BEGIN; INSERT INTO a VALUES (0); INSERT INTO b VALUES (2); COMMIT",
    );
    let target = &pipeline.target;
    target.run(
        "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RAISE ''on hold''; END';
                CREATE TRIGGER hold BEFORE DELETE ON b_cnx_acd FOR EACH ROW WHEN (old.n = 2) EXECUTE FUNCTION refuse()",
    );
    pipeline.txtrail("history purge --before now").fails(&["on hold"]);
    let left = || ["a__ct", "b__ct", "a_cnx_acd", "b_cnx_acd", "txtrail.transactions"].map(|it| target.count(it));
    assert_eq!((left(), pipeline.events("purge")), ([1; 5], 3));
    let id = target.value("SELECT txid FROM txtrail.transactions");
    pipeline.txtrail(&format!("history undo {id}")).fails(&["purged"]);
    target.run("DROP TRIGGER hold ON b_cnx_acd");
    pipeline.txtrail("history purge --before now").succeeds();
    assert_eq!(left(), [0; 5]);
}
