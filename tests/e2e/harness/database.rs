//! SQL in, rows out, through an engine's own command-line client.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::Arc;
use std::thread;

use super::background::comes_true;
use super::contents::{contents, describe};

/// The password of every user but the administrator.
pub const PASSWORD: &str = "Tr0ub4dor-and-3";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Postgres,
    MySql,
    Sqlite,
}

/// One database of one engine. `user` is `None` for the administrator.
pub trait Engine: Send + Sync {
    fn dialect(&self) -> Dialect;
    fn name(&self) -> &str;
    fn url(&self, user: Option<&str>) -> String;
    /// Runs standard input up to the first error, and prints a row a line: `1|text|NULL`.
    fn client(&self, user: Option<&str>) -> Command;
    /// Answers a query, if the engine does so without a client.
    fn answer(&self, _sql: &str) -> Option<Result<Vec<String>, String>> {
        None
    }
    /// What the client prints in place of `|`.
    fn separator(&self) -> char {
        '|'
    }
    /// Prints SQL that makes the database again.
    fn dumper(&self) -> Command;
    /// A query for `name|type` of each column, in order.
    fn columns_query(&self, table: &str) -> String;
    /// An expression for a column's exact text or bytes, in upper-case hex.
    fn hex_of(&self, column: &str, data_type: &str) -> String;
}

#[derive(Clone)]
pub struct Database {
    pub(super) engine: Arc<dyn Engine>,
    user: Option<String>,
}

impl Database {
    pub fn new(engine: impl Engine + 'static) -> Self {
        let engine = Arc::new(engine);
        Self { engine, user: None }
    }

    pub fn as_user(&self, user: &str) -> Self {
        let (engine, user) = (Arc::clone(&self.engine), Some(user.to_owned()));
        Self { engine, user }
    }

    pub fn dialect(&self) -> Dialect {
        self.engine.dialect()
    }

    pub fn is_lake(&self) -> bool {
        self.url().starts_with("iceberg")
    }

    /// The name that one of txtrail's own tables has here, such as `events`.
    pub fn own_table(&self, name: &str) -> String {
        format!("txtrail{}{name}", if self.dialect() == Dialect::Postgres { '.' } else { '_' })
    }

    pub fn name(&self) -> &str {
        self.engine.name()
    }

    pub fn user(&self) -> &str {
        self.user.as_deref().expect("not the administrator")
    }

    pub fn url(&self) -> String {
        self.engine.url(self.user.as_deref())
    }

    fn connect(&self) -> Child {
        (self.engine.client(self.user.as_deref()))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .expect("the client starts")
    }

    pub fn try_rows(&self, sql: &str) -> Result<Vec<String>, String> {
        if let Some(answer) = self.engine.answer(sql) {
            return answer;
        }
        let mut client = self.connect();
        let mut input = client.stdin.take().unwrap();
        let output = thread::scope(|scope| {
            // A client that stops early breaks the pipe, and says why itself.
            scope.spawn(move || writeln!(input, "{sql}\n;"));
            client.wait_with_output().unwrap()
        });
        if !output.status.success() {
            return Err(String::from_utf8_lossy(&output.stderr).into_owned());
        }
        let text = String::from_utf8_lossy(&output.stdout).replace(self.engine.separator(), "|");
        Ok(text.lines().map(str::to_owned).collect())
    }

    #[track_caller]
    pub fn rows(&self, sql: &str) -> Vec<String> {
        match self.try_rows(sql) {
            Ok(rows) => rows,
            Err(error) => panic!("{error}in {}: {sql:.2000}", self.name()),
        }
    }

    /// Each statement commits by itself, unless between BEGIN and COMMIT.
    #[track_caller]
    pub fn run(&self, sql: &str) {
        self.rows(sql);
    }

    #[track_caller]
    pub fn value(&self, sql: &str) -> String {
        let mut rows = self.rows(sql);
        assert_eq!(rows.len(), 1, "{sql} gave {rows:?}");
        rows.remove(0)
    }

    /// Counts the rows of a table, which a WHERE clause may follow.
    #[track_caller]
    pub fn count(&self, from: &str) -> u64 {
        let count = self.value(&format!("SELECT count(*) FROM {from}"));
        count.parse().unwrap()
    }

    #[track_caller]
    pub fn await_value(&self, sql: &str, expected: &str) {
        let arrived = comes_true(|| self.try_rows(sql).is_ok_and(|rows| rows == [expected]));
        assert!(arrived, "{sql} still gives {:?}", self.try_rows(sql));
    }

    #[track_caller]
    pub fn has_table(&self, table: &str) -> bool {
        let answer = self.try_rows(&format!("SELECT count(*) FROM {table}"));
        // A database that is out of reach must not pass for one without the table.
        self.run("SELECT 1");
        answer.is_ok()
    }

    #[track_caller]
    pub fn columns(&self, table: &str) -> Vec<String> {
        self.rows(&self.engine.columns_query(table))
    }

    #[track_caller]
    pub fn column_names(&self, table: &str) -> Vec<String> {
        let name = |column: &String| column.rsplit_once('|').unwrap().0.to_owned();
        self.columns(table).iter().map(name).collect()
    }

    /// Asserts that the table has the same column names and rows here as in the source.
    #[track_caller]
    pub fn assert_copy_of(&self, source: &Database, table: &str) {
        let names = source.column_names(table);
        assert_eq!(self.column_names(table), names, "columns of {table}");
        let (copy, original) = (contents(self, table, [source, self]), contents(source, table, [source, self]));
        let (copy, original) = (copy.unwrap(), original.unwrap());
        let at = (copy.iter().zip(&original)).take_while(|(a, b)| a == b);
        let at = at.count();
        assert!(
            copy == original,
            "{table} has {} rows for the source's {}; first difference: {} for {}",
            copy.len(),
            original.len(),
            describe(copy.get(at)),
            describe(original.get(at)),
        );
    }

    #[track_caller]
    pub fn await_copy_of(&self, source: &Database, table: &str) {
        let original = contents(source, table, [source, self]);
        comes_true(|| contents(self, table, [source, self]) == original);
        self.assert_copy_of(source, table);
    }

    pub fn dump(&self, options: &[&str]) -> String {
        super::servers::output_of(self.engine.dumper().args(options))
    }

    /// Begins a transaction with these statements, and leaves it open.
    #[track_caller]
    pub fn begin(&self, sql: &str) -> OpenTransaction {
        let mut client = self.connect();
        let output = BufReader::new(client.stdout.take().unwrap());
        let mut transaction = OpenTransaction { client, output };
        transaction.run(&format!("BEGIN; {sql}"));
        transaction
    }
}

pub struct OpenTransaction {
    client: Child,
    output: BufReader<ChildStdout>,
}

impl OpenTransaction {
    #[track_caller]
    pub fn run(&mut self, sql: &str) {
        let input = self.client.stdin.as_mut().unwrap();
        writeln!(input, "{sql}; SELECT 'done';").unwrap();
        let mut lines = (&mut self.output).lines();
        assert!(lines.any(|line| line.unwrap() == "done"), "{sql} failed");
    }

    #[track_caller]
    pub fn commit(mut self) {
        self.run("COMMIT");
    }
}

impl Drop for OpenTransaction {
    fn drop(&mut self) {
        let _ = self.client.kill();
        let _ = self.client.wait();
    }
}
