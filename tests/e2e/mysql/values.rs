//! Each type's extremes and each character set arrive exactly, by a load and by the binlog.

use crate::harness::{MySql, Pipeline, Postgres, Way, test_each_flavor};

const SHARED: &str = include_str!("values/shared.sql");
const SHARED_TABLES: [&str; 4] = ["integers", "fractions", "times", "strings"];

/// Loads the tables, then has all their rows come again through the binlog.
fn loaded_and_streamed(server: &MySql, sql: &str, tables: &[&str]) {
    let pipeline = super::pipeline(server, sql);
    let loads = pipeline.events("load");
    pipeline.assert_equal(tables);
    pipeline.replicate(&tables.iter().map(|table| format!("UPDATE {table} SET id = -id;")).collect::<String>());
    pipeline.assert_equal(tables);
    assert_eq!(pipeline.events("load"), loads);
}

#[test]
fn mariadbs_extremes_arrive() {
    let sql = [SHARED, include_str!("values/mariadb.sql")].concat();
    loaded_and_streamed(MySql::mariadb(), &sql, &[&SHARED_TABLES[..], &["own_types"]].concat());
}

#[test]
fn oracles_extremes_arrive() {
    loaded_and_streamed(MySql::oracle(), SHARED, &SHARED_TABLES);
}

#[test]
fn json_arrives_as_the_server_prints_it_even_from_compressed_diffs() {
    let source = MySql::oracle().database(include_str!("values/oracle.sql"));
    source.run("ALTER TABLE documents ADD printed longtext AS (concat_ws(' ', a, b)) STORED");
    let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Direct).loaded();
    pipeline.replicate(
        r#"UPDATE documents SET id = -id;
           SET binlog_row_value_options = 'PARTIAL_JSON', binlog_transaction_compression = ON;
           UPDATE documents SET a = json_remove(json_set(a, '$.b[last]', 2, '$.aa."c d"', false), '$.b[0]', '$[1]');
           UPDATE documents SET a = json_set(a, '$.small[5]', 'more', '$.new', 1.5, '$.n', 'longer than before')"#,
    );
    assert_eq!(pipeline.target.count("documents WHERE concat_ws(' ', a, b) = printed"), 6);
}

/// Each column has every character that its set shares with a range of Unicode, beside the server's own conversion.
/// U+FFFD is left out: some sets give it to bytes that are no character.
fn every_character_set_arrives(server: &MySql) {
    let source = server.database(
        "CREATE TABLE points (n int PRIMARY KEY);
         INSERT INTO points WITH RECURSIVE b (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM b WHERE n < 255)
           SELECT high.n * 256 + low.n FROM b high, b low WHERE high.n NOT BETWEEN 216 AND 223;
         UPDATE points SET n = 128512 WHERE n = 0;
         DELETE FROM points WHERE n = 65533;
         SET group_concat_max_len = 1000000;
         CREATE TABLE alphabet (id int PRIMARY KEY, letters mediumtext CHARSET utf32);
         INSERT INTO alphabet SELECT 1, group_concat(char(n USING utf32) SEPARATOR '') FROM points;
         DROP TABLE points",
    );
    let charsets = source
        .rows("SELECT CHARACTER_SET_NAME FROM information_schema.CHARACTER_SETS WHERE CHARACTER_SET_NAME <> 'binary'");
    let each = |sql: &str| charsets.iter().map(|charset| sql.replace("{}", charset)).collect::<Vec<_>>();
    source.run(&format!(
        "SET sql_mode = '';
         CREATE TABLE texts (id int PRIMARY KEY, {});
         INSERT INTO texts SELECT 1, {} FROM alphabet;
         UPDATE texts SET {}",
        each("in_{} mediumtext CHARSET {}, from_{} mediumtext CHARSET utf8mb4").join(", "),
        each("CONVERT(letters USING {}), NULL").join(", "),
        each("from_{} = in_{}").join(", "),
    ));
    let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Direct).loaded();
    let same = each("in_{} = from_{}").join(" AND ");
    assert_eq!(pipeline.target.count(&format!("texts WHERE {same}")), 1);
    pipeline.replicate("UPDATE texts SET id = 2");
    assert_eq!(pipeline.target.count(&format!("texts WHERE id = 2 AND {same}")), 1);
}

test_each_flavor!(every_character_set_arrives, always);

#[test]
fn a_byte_that_is_no_character_is_refused_by_its_column() {
    let source = MySql::mariadb().database("CREATE TABLE t (id int PRIMARY KEY, note text CHARSET cp1251)");
    let pipeline = Pipeline::between(source, Postgres::shared().database(""), Way::Direct).loaded();
    pipeline.source.run("INSERT INTO t VALUES (1, X'98')");
    pipeline.try_catch_up().fails(&["column note", "Unicode"]);
}
