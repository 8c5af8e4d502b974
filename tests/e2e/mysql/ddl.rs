//! Schema changes, as the binlog has them.

use super::pipeline;
use crate::harness::{Flavor, MySql, test_each_flavor};

fn renames_and_plain_columns_cost_no_reload(server: &MySql) {
    let pipeline = pipeline(
        server,
        "CREATE TABLE t (id int PRIMARY KEY, a int, b varchar(5), e enum('x')); INSERT INTO t VALUES (1, 2, 'b', 'x')",
    );
    pipeline.replicate(
        "ALTER TABLE t CHANGE a b bigint, CHANGE b a text; INSERT INTO t VALUES (2, 1e10, 'long text', 'x');
         ALTER TABLE t ADD n date AFTER id, ADD price decimal(9, 2) NOT NULL DEFAULT 1.5, ADD zero int NOT NULL, MODIFY e enum('x', 'y');
         CREATE INDEX by_b ON t (b); RENAME TABLE t TO u; UPDATE u SET e = 'y' WHERE id = 2; ALTER TABLE u ADD `é` char(3) DEFAULT 'new'",
    );
    pipeline.assert_equal(&["u"]);
    assert_eq!(pipeline.events("load"), 1);
    assert_eq!(pipeline.target.rows("SELECT b FROM u__ct WHERE header__change_oper = 'I'"), ["10000000000"]);
}
test_each_flavor!(renames_and_plain_columns_cost_no_reload, always);

fn rows_that_ddl_changed_are_loaded_again(server: &MySql) {
    let pipeline = pipeline(
        server,
        "CREATE TABLE parts (id int PRIMARY KEY) PARTITION BY RANGE (id) (PARTITION a VALUES LESS THAN (5), PARTITION b VALUES LESS THAN (9));
         CREATE TABLE listed (id int PRIMARY KEY) PARTITION BY LIST (id) (PARTITION a VALUES IN (1, 2)); INSERT INTO listed VALUES (1), (2);
         CREATE TABLE cut (id int PRIMARY KEY, d decimal(9, 2)); CREATE TABLE nulls (id int PRIMARY KEY, n int);
         CREATE TABLE one (id int PRIMARY KEY); CREATE TABLE two (id int PRIMARY KEY); CREATE TABLE again (id int PRIMARY KEY);
         INSERT INTO parts VALUES (1), (6); INSERT INTO cut VALUES (1, 1.25); INSERT INTO nulls VALUES (1, NULL);
         INSERT INTO one VALUES (1); INSERT INTO two VALUES (2); INSERT INTO again VALUES (1)",
    );
    pipeline.replicate(
        "SET sql_mode = ''; ALTER TABLE parts TRUNCATE PARTITION a; ALTER TABLE nulls MODIFY n int NOT NULL;
         ALTER TABLE listed REORGANIZE PARTITION a INTO (PARTITION a VALUES IN (1));
         ALTER TABLE cut MODIFY d decimal(9, 0); ALTER TABLE cut MODIFY d decimal(9, 2), ADD stamp datetime(6) DEFAULT now(6);
         RENAME TABLE one TO passing, two TO one, passing TO two; DROP TABLE again; CREATE TABLE again (k char(1) PRIMARY KEY) SELECT 'k' AS k",
    );
    pipeline.assert_equal(&["parts", "listed", "cut", "nulls", "one", "two", "again"]);
    assert_eq!(pipeline.target.rows("SELECT k FROM again__ct"), ["k"]);
}
test_each_flavor!(rows_that_ddl_changed_are_loaded_again);

/// Each table has one row, and the statements that name it. The column `n` is 5 there, and `f` is 1.25.
fn old_rows_end_equal_whatever_a_statement_does_to_them(server: &MySql) {
    let mut migrations = vec![
        "ALTER TABLE $ ADD c text DEFAULT ''",
        "ALTER TABLE $ ADD c int DEFAULT 5 DEFAULT 7",
        "ALTER TABLE $ ADD c enum('a', 'A') DEFAULT 'A'; ALTER TABLE $ MODIFY c varchar(1)",
        "ALTER TABLE $ ADD c int /*M! DEFAULT 5 */",
        "ALTER TABLE $ MODIFY n year",
        "ALTER TABLE $ MODIFY f double(5, 1); INSERT INTO $ (id) VALUES (2); ALTER TABLE $ MODIFY f double",
        "ALTER TABLE $ DROP PRIMARY KEY, ADD PRIMARY KEY (empty_); ALTER TABLE $ DROP PRIMARY KEY, ADD PRIMARY KEY (id), MODIFY empty_ int NULL",
        "ALTER TABLE $ MODIFY at datetime(3)",
    ];
    if server.flavor == Flavor::MariaDb {
        migrations.extend([
            "ALTER TABLE $ ADD c int NOT NULL DEFAULT 5, ALTER c DROP DEFAULT",
            "ALTER TABLE $ ADD c int, ALTER c SET DEFAULT 7",
            "ALTER TABLE $ ADD c int DEFAULT 5, MODIFY c int DEFAULT 7",
            "ALTER TABLE $ DROP n, ADD IF NOT EXISTS n int DEFAULT 6; ALTER TABLE $ ADD IF NOT EXISTS n int DEFAULT 7",
            "SET sql_mode = EMPTY_STRING_IS_NULL; ALTER TABLE $ ADD c varchar(5) DEFAULT ''",
        ]);
    }
    let tables: Vec<_> = (0..migrations.len()).map(|number| format!("t{number}")).collect();
    let create =
        "CREATE TABLE $ (id int PRIMARY KEY, n tinyint, f double, empty_ int, at datetime, width int AS (length(at)));
                  INSERT INTO $ (id, n, f, at) VALUES (1, 5, 1.25, '2020-01-02');";
    let pipeline = pipeline(server, &tables.iter().map(|table| create.replace('$', table)).collect::<String>());
    let each =
        migrations.iter().zip(&tables).map(|(sql, table)| format!("SET sql_mode = ''; {};", sql.replace('$', table)));
    pipeline.replicate(&each.collect::<String>());
    pipeline.assert_equal(&tables.iter().map(|table| &**table).collect::<Vec<_>>());
}
test_each_flavor!(old_rows_end_equal_whatever_a_statement_does_to_them);
