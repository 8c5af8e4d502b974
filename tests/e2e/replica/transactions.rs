use crate::harness::{Bank, Pipeline, Postgres, Process, Way, test_each_way};

const T: &str = "CREATE TABLE t (id int PRIMARY KEY, note text)";

#[test]
fn what_was_rolled_back_never_arrives() {
    let pipeline = Pipeline::postgres(T).loaded();
    pipeline.replicate(
        "BEGIN; INSERT INTO t VALUES (1); ROLLBACK;
         BEGIN;
         INSERT INTO t VALUES (2);
         SAVEPOINT doubt; INSERT INTO t VALUES (3); TRUNCATE t; ROLLBACK TO doubt;
         INSERT INTO t VALUES (4);
         COMMIT",
    );
    pipeline.assert_equal(&["t"]);
    let changes = "SELECT cnx_acd_sequencenumber, id FROM t_cnx_acd ORDER BY 1";
    assert_eq!(pipeline.target.rows(changes), ["1|2", "2|4"]);
}

#[test]
fn transactions_arrive_in_the_order_of_their_commits() {
    let pipeline = Pipeline::on(&Postgres::start(&[]), Way::Batch, T).loaded();
    let slow = pipeline.source.begin("INSERT INTO t VALUES (1)");
    pipeline.replicate("INSERT INTO t VALUES (2)");
    slow.commit();
    pipeline.catch_up();
    let changes = "SELECT id FROM t__ct ORDER BY header__change_seq";
    assert_eq!(pipeline.target.rows(changes), ["2", "1"]);
}

test_each_way!(a_transaction_of_many_parts_is_one_commit);
fn a_transaction_of_many_parts_is_one_commit(way: Way) {
    let pipeline = Pipeline::going(way, T).loaded();
    pipeline.replicate(
        "BEGIN;
         INSERT INTO t SELECT n, repeat(md5(n::text), 8) FROM generate_series(1, 12000) n;
         DELETE FROM t WHERE id % 4 = 0;
         COMMIT",
    );
    pipeline.assert_equal(&["t"]);
    let history = "SELECT count(*), count(DISTINCT header__change_seq) FROM t__ct";
    assert_eq!(pipeline.target.value(history), "15000|15000");
    let writers = "(SELECT xmin::text FROM t UNION SELECT xmin::text FROM t__ct) writers";
    assert_eq!(pipeline.target.count(writers), 1);
}

#[test]
fn transactional_mode_commits_each_transaction_by_itself() {
    let pipeline = Pipeline::going(Way::Transactional, T).loaded();
    pipeline.replicate("INSERT INTO t VALUES (1), (2); INSERT INTO t VALUES (3); INSERT INTO t VALUES (4)");
    let commits = "SELECT array_agg(id ORDER BY id) FROM t GROUP BY xmin::text ORDER BY 1";
    assert_eq!(pipeline.target.rows(commits), ["{1,2}", "{3}", "{4}"]);
}

test_each_way!(a_reader_never_sees_part_of_a_transaction);
fn a_reader_never_sees_part_of_a_transaction(way: Way) {
    let pipeline = Pipeline::going(way, Bank::SCHEMA).loaded();
    let processes = pipeline.spawn_stages();
    let bank = Bank::open(&pipeline);
    for _ in 0..5 {
        Bank::await_progress(&pipeline);
    }
    drop(bank);
    pipeline.await_equal(Bank::TABLES);
    processes.into_iter().for_each(Process::stop);
    Bank::assert_exactly_once(&pipeline);
}
