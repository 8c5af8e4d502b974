//! Schema changes, as the binlog has them.

use super::pipeline;
use crate::harness::{MySql, Random, test_each_flavor};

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
test_each_flavor!(renames_and_plain_columns_cost_no_reload);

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

fn random_migrations_end_equal(server: &MySql) {
    let pipeline =
        pipeline(server, "CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, c0 int); INSERT INTO t VALUES (1, 1)");
    let mut random = Random::seeded();
    for _ in 0..4 {
        for _ in 0..12 {
            let [a, b] = [(); 2].map(|()| format!("c{}", random.below(4)));
            let (number, kind) =
                (random.below(90), ["int", "bigint", "varchar(30)", "decimal(12, 2)"][random.below(4) as usize]);
            let statement = match random.below(9) {
                0 => format!("ALTER TABLE t ADD {a} {kind} DEFAULT {number}"),
                1 => format!("ALTER TABLE t ADD {a} {kind} AFTER id"),
                2 => format!("ALTER TABLE t DROP {a}"),
                3 => format!("ALTER TABLE t DROP {a}, ADD {a} {kind}"),
                4 => format!("ALTER TABLE t CHANGE {a} {b} {kind}"),
                5 => format!("ALTER TABLE t RENAME COLUMN {a} TO {b}, RENAME COLUMN {b} TO {a}"),
                6 => format!("UPDATE t SET {a} = id + {number}"),
                _ => format!("INSERT INTO t ({a}) VALUES ({number})"),
            };
            // Many name a column that is not there, or is there already.
            _ = pipeline.source.try_rows(&statement);
        }
        pipeline.catch_up();
        pipeline.assert_equal(&["t"]);
    }
}
test_each_flavor!(random_migrations_end_equal);
