//! Connections that read and change a schema, and a pool that works on several tables at a time.

use std::cell::RefCell;
use std::time::Duration;

use futures_util::future::join_all;
use mysql_async::Value;
use mysql_async::prelude::Queryable;
use txtrail_runtime::db::mysql::{Address, Flavor, Session, literal};
use txtrail_runtime::{Error, ErrorKind, Result};

use super::program::Context;
use super::tokens::as_text;

/// Without `foreign_key_checks`, a foreign key is added in place and reads no rows.
const SETTINGS: &str = "SET SESSION foreign_key_checks = 0, sql_quote_show_create = 1, lock_wait_timeout = 60,
    explicit_defaults_for_timestamp = 1, @txtrail_sql_mode = @@sql_mode";
/// MySQL would answer with auto-increment counters that are up to a day old.
const ORACLE_SETTINGS: &str = "information_schema_stats_expiry = 0";
/// Earlier releases and MariaDB let a foreign key refer to any index, or to the start of one.
pub(super) const ANY_PARENT_KEY: &str = "/*!80400 , restrict_fk_on_non_standard_key = 0 */";
const MARIADB_SETTINGS: &str = "system_versioning_alter_history = KEEP";
const OWN_CONTEXT: &str = "SET NAMES utf8mb4; SET sql_mode = @txtrail_sql_mode, time_zone = '+00:00'";

const STATEMENTS_AT_ONCE: usize = 500;
const DEADLOCK: &str = "1213";
const TOO_MANY_CONNECTIONS: [&str; 3] = ["1040", "1203", "1226"];
/// MySQL also locks a table's parents and children for an `ALTER TABLE`, so those of one step often meet.
const ATTEMPTS: u32 = 20;

/// NULL reads as empty text.
pub(super) type Row = Vec<String>;

#[derive(Clone)]
pub(super) struct Statement {
    pub sql: String,
    pub context: Context,
}

impl From<String> for Statement {
    fn from(sql: String) -> Self {
        Self { sql, context: Context::default() }
    }
}

pub(super) struct Connection {
    session: Session,
    context: Context,
}

impl Connection {
    async fn open(address: &Address, role: &str) -> Result<Self> {
        let mut session = Session::open(address, role).await?;
        let own = if session.flavor == Flavor::MariaDb { MARIADB_SETTINGS } else { ORACLE_SETTINGS };
        session.run(format!("{SETTINGS}, {own} {ANY_PARENT_KEY}")).await?;
        Ok(Self { session, context: Context::default() })
    }

    pub(super) fn flavor(&self) -> Flavor {
        self.session.flavor
    }

    pub(super) fn database(&self) -> &str {
        &self.session.backend.address.database
    }

    /// Runs statements in one round trip, and returns the rows of each.
    pub(super) async fn results(&mut self, sql: &str) -> Result<Vec<Vec<Row>>> {
        self.enter(&Context::default()).await?;
        self.send(sql.as_bytes()).await
    }

    pub(super) async fn results_of(&mut self, statements: Vec<String>) -> Result<Vec<Vec<Row>>> {
        let mut results = Vec::new();
        for some in statements.chunks(STATEMENTS_AT_ONCE) {
            results.extend(self.results(&some.join(";\n")).await?);
        }
        Ok(results)
    }

    pub(super) async fn rows(&mut self, sql: &str) -> Result<Vec<Row>> {
        Ok(self.results(sql).await?.concat())
    }

    /// Runs a statement in its context, and again if it lost a deadlock.
    ///
    /// A sink that knows of no unique index may write a duplicate that lasts only within its transaction. That fails an
    /// index which is built meanwhile, so then the sink is made to wait.
    pub(super) async fn run(&mut self, statement: &Statement) -> Result<Vec<Row>> {
        let mut sql = self.encode(statement).await?;
        self.enter(&statement.context).await?;
        let (mut attempt, mut is_online) = (1, statement.sql.starts_with("ALTER TABLE"));
        loop {
            match self.send(&sql).await {
                Err(error) if is_online && error.kind() == ErrorKind::Duplicate => {
                    sql.extend(b", LOCK=SHARED");
                    is_online = false;
                }
                Err(error) if attempt < ATTEMPTS && error.has_code(&[DEADLOCK]) => {
                    tokio::time::sleep(Duration::from_millis(10) * attempt).await;
                    attempt += 1;
                }
                outcome => return Ok(outcome?.concat()),
            }
        }
    }

    /// Returns the statement in the character set that its context says it is in.
    async fn encode(&mut self, Statement { sql, context }: &Statement) -> Result<Vec<u8>> {
        let Some(charset) =
            context.character_set_client.as_ref().filter(|it| !sql.is_ascii() && !it.starts_with("utf8"))
        else {
            return Ok(sql.clone().into());
        };
        let digits = self.rows(&format!("SELECT hex(CONVERT({} USING {}))", literal(sql), literal(charset))).await?;
        let digits = digits.concat().concat();
        Ok((0..digits.len()).step_by(2).filter_map(|at| u8::from_str_radix(digits.get(at..at + 2)?, 16).ok()).collect())
    }

    async fn enter(&mut self, context: &Context) -> Result<()> {
        if self.context != *context {
            let own = context.assignments().join(", ");
            // Should the server refuse a setting, the next statement still finds that it must make its own.
            self.context = Context { time_zone: Some(String::new()), ..Context::default() };
            self.session
                .run(if own.is_empty() { OWN_CONTEXT.into() } else { format!("{OWN_CONTEXT}; SET {own}") })
                .await?;
            self.context = context.clone();
        }
        Ok(())
    }

    async fn send(&mut self, sql: &[u8]) -> Result<Vec<Vec<Row>>> {
        let Session { connection, backend, .. } = &mut self.session;
        let text = |value| if let Value::Bytes(bytes) = value { as_text(&bytes) } else { String::new() };
        let read = async {
            let (mut answer, mut results) = (connection.query_iter(sql).await?, Vec::new());
            while !answer.is_empty() {
                results.push(answer.map(|row| row.unwrap().into_iter().map(text).collect()).await?);
            }
            answer.drop_result().await.map(|()| results)
        };
        backend.watch(read).await
    }
}

pub(super) struct Pool {
    address: Address,
    role: &'static str,
    first: Connection,
    others: Vec<Connection>,
}

impl Pool {
    pub(super) async fn open(address: Address, role: &'static str) -> Result<Self> {
        Ok(Self { first: Connection::open(&address, role).await?, address, role, others: Vec::new() })
    }

    pub(super) fn first(&mut self) -> &mut Connection {
        &mut self.first
    }

    /// Works on up to `width` jobs at a time. One that fails does not keep the others from being done.
    pub(super) async fn each<T>(
        &mut self,
        width: usize,
        jobs: &[T],
        work: impl AsyncFn(&mut Connection, &T) -> Result<()>,
    ) -> Result<()> {
        let lacking = self.others.len() + 1..width.min(jobs.len());
        for opened in join_all(lacking.map(|_| Connection::open(&self.address, self.role))).await {
            match opened {
                Err(error) if error.has_code(&TOO_MANY_CONNECTIONS) => {}
                opened => self.others.push(opened?),
            }
        }
        let (queue, failure) = (RefCell::new(jobs.iter()), RefCell::new(None::<Error>));
        let next = || queue.borrow_mut().next();
        let worker = async |connection: &mut Connection| {
            while let Some(job) = next() {
                if let Err(error) = work(connection, job).await {
                    failure.borrow_mut().get_or_insert(error);
                }
            }
        };
        join_all([&mut self.first].into_iter().chain(&mut self.others).take(width).map(worker)).await;
        failure.into_inner().map_or(Ok(()), Err)
    }
}
