//! One connection, with the settings that make a value's text exact, and a watch for hangs.

use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use serde::de::DeserializeOwned;
use sqlx::postgres::{PgListener, PgPoolOptions};
use sqlx::{AssertSqlSafe, Connection, PgConnection, Row};
use tokio::time::timeout;
use txtrail_schemas::{Kind, TableName};

use super::{Address, Host, copy_text, literal, qualified};
use crate::{Error, ErrorKind, Result};

/// Whatever decides how a value is printed or read.
pub const VALUE_SETTINGS: &str = "SET datestyle = 'ISO, YMD'; SET timezone = 'UTC'; SET intervalstyle = 'postgres';
    SET extra_float_digits = 3; SET bytea_output = 'hex'; SET lc_monetary = 'C'; SET xmloption = 'content';
    SET array_nulls = on; SET standard_conforming_strings = on; SET client_encoding = 'UTF8';";

const SESSION_SETTINGS: &str = "SET statement_timeout = 0; SET idle_session_timeout = 0; SET jit = off;
    SET default_transaction_isolation = 'read committed'; SET client_min_messages = error;
    SET tcp_keepalives_idle = 20; SET tcp_keepalives_interval = 5; SET tcp_keepalives_count = 3;";

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// How often a silent statement is looked up from another connection.
const SUSPICION: Duration = Duration::from_secs(15);

pub type TextRow = Vec<Option<String>>;

pub struct Session {
    pub connection: PgConnection,
    pub backend: Backend,
    /// Such as 150004.
    pub version: u32,
}

/// The server's side of a session.
pub struct Backend {
    pub address: Address,
    pub host: Host,
    /// Selects it in `pg_stat_activity`.
    identity: String,
}

impl Session {
    /// Connects to the first of the address's hosts that is a primary. `role` is "source" or "target".
    pub async fn open(address: &Address, role: &str) -> Result<Self> {
        let mut failure = Error::config("the URL has no host");
        for host in &address.hosts {
            let opened = timeout(CONNECT_TIMEOUT, Self::open_at(address, host)).await;
            failure = match opened.unwrap_or_else(|_| Err(Error::transient("no answer"))) {
                Ok(session) => return Ok(session),
                Err(error) if error.kind() == ErrorKind::Transient => {
                    error.help(format!("check that PostgreSQL runs at {host} as a primary, and the {role}'s url"))
                }
                Err(error) => error,
            }
            .context(format!("cannot connect to the {role} at {host}"));
            if failure.kind() != ErrorKind::Transient {
                break;
            }
        }
        Err(failure)
    }

    async fn open_at(address: &Address, host: &Host) -> Result<Self> {
        let mut connection = PgConnection::connect_with(&address.driver_options(host)?).await?;
        let version = connection.server_version_num().unwrap_or_default();
        if version < 140_000 {
            return Err(Error::stop("txtrail needs PostgreSQL 14 or later"));
        }
        let sql = format!(
            "{VALUE_SETTINGS} {SESSION_SETTINGS}
             SELECT format('pid = %s AND backend_start <= %L', pg_backend_pid(), now()) WHERE NOT pg_is_in_recovery()"
        );
        let row = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await?.pop();
        let identity = row.ok_or_else(|| Error::transient("it is a standby"))?.try_get(0)?;
        Ok(Self { connection, version, backend: Backend { address: address.clone(), host: host.clone(), identity } })
    }

    /// Runs statements, in one round trip, and counts the rows that they touched.
    pub async fn run(&mut self, sql: impl Into<String>) -> Result<u64> {
        let done = sqlx::raw_sql(AssertSqlSafe(sql.into())).execute(&mut self.connection);
        Ok(self.backend.watch(done).await?.rows_affected())
    }

    pub async fn rows(&mut self, sql: impl Into<String>) -> Result<Vec<TextRow>> {
        let rows = sqlx::raw_sql(AssertSqlSafe(sql.into())).fetch_all(&mut self.connection);
        let rows = self.backend.watch(rows).await?;
        rows.iter().map(|row| (0..row.len()).map(|place| Ok(row.try_get_unchecked(place)?)).collect()).collect()
    }

    /// The first value of the last row.
    pub async fn value(&mut self, sql: impl Into<String>) -> Result<Option<String>> {
        Ok(self.rows(sql).await?.pop().and_then(|row| row.into_iter().next().flatten()))
    }

    /// Hands each row of a query to `each`, as `Value::put` writes it. After an error from there, the session is unusable.
    pub async fn scan(
        &mut self,
        query: &str,
        kinds: &[Kind],
        each: impl AsyncFnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        self.copy_out(&format!("({query})"), kinds, each).await
    }

    /// As `scan`, for a query that only reads `columns` of all of `table`. The server copies a plain table faster without it.
    pub async fn scan_table(
        &mut self,
        query: &str,
        (table, columns): (&TableName, &str),
        kinds: &[Kind],
        each: impl AsyncFnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let table = qualified(table);
        let plain = format!(
            "SELECT FROM pg_catalog.pg_class c WHERE oid = {}::regclass AND relkind = 'r' AND NOT relhassubclass
                 AND NOT EXISTS (SELECT FROM pg_catalog.pg_attribute WHERE attrelid = c.oid AND attgenerated <> '')",
            literal(&table)
        );
        let is_plain = !kinds.is_empty() && !self.rows(plain).await?.is_empty();
        self.copy_out(&if is_plain { format!("{table} ({columns})") } else { format!("({query})") }, kinds, each).await
    }

    async fn copy_out(
        &mut self,
        what: &str,
        kinds: &[Kind],
        mut each: impl AsyncFnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (statement, mut row) = (format!("COPY {what} TO STDOUT"), Vec::new());
        let mut lines = self.backend.watch(self.connection.copy_out_raw(&statement)).await?;
        loop {
            let line = match lines.next().now_or_never() {
                Some(line) => line.transpose()?,
                None => self.backend.watch(lines.next().map(Option::transpose)).await?,
            };
            let Some(line) = line else { return Ok(()) };
            row.clear();
            copy_text::parse_line(&line, kinds, &mut row)
                .ok_or_else(|| Error::stop("a row does not fit the table's definition"))?;
            each(&row).await?;
        }
    }

    /// Reads each row of one query into a type with a field for each column.
    pub async fn records<T: DeserializeOwned>(&mut self, query: &str) -> Result<Vec<T>> {
        let rows = self.rows(format!("SELECT pg_catalog.to_json(record) FROM ({query}\n) record")).await?;
        rows.iter().flatten().flatten().map(|json| read_record(json)).collect()
    }

    pub async fn record<T: DeserializeOwned>(&mut self, query: &str) -> Result<T> {
        self.records(query).await?.pop().ok_or_else(|| Error::transient("the catalog changed meanwhile"))
    }
}

/// The catalog's functions see past a query's snapshot, and give NULL for what has been dropped since.
fn read_record<T: DeserializeOwned>(json: &str) -> Result<T> {
    serde_json::from_str(json).map_err(|error| match error.to_string() {
        text if text.starts_with("invalid type: null") => {
            Error::transient(format!("the catalog changed meanwhile: {text}"))
        }
        text => Error::stop(format!("catalog: {text}")),
    })
}

impl Backend {
    /// Waits for as long as the server is at work on `step`, which may be long, but not for a dead connection.
    pub async fn watch<T, E: Into<Error>>(&self, step: impl Future<Output = Result<T, E>>) -> Result<T> {
        let hang = async {
            let mut doubts = 0;
            while doubts < 2 {
                tokio::time::sleep(SUSPICION).await;
                let working = "state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'";
                doubts = if self.look_up(working).await { 0 } else { doubts + 1 };
            }
            // It would keep its locks until the server noticed by itself.
            self.look_up("pg_terminate_backend(pid)").await;
        };
        tokio::select! {
            biased;
            outcome = step => outcome.map_err(Into::into),
            () = hang => Err(Error::transient(format!("the connection to {} hangs", self.host))),
        }
    }

    /// Opens another connection to the same server, for a channel's notifications. It does not reconnect by itself.
    pub async fn listen(&self, channel: &str) -> Result<PgListener> {
        let options = self.address.driver_options(&self.host)?.options([("idle_session_timeout", "0")]);
        let pool =
            PgPoolOptions::new().max_connections(1).idle_timeout(None).max_lifetime(None).connect_lazy_with(options);
        let listen = async {
            let mut listener = PgListener::connect_with(&pool).await?;
            listener.eager_reconnect(false);
            listener.listen(channel).await.map(|()| listener)
        };
        Ok(timeout(CONNECT_TIMEOUT, listen)
            .await
            .map_err(|_| Error::transient(format!("no answer from {}", self.host)))??)
    }

    async fn look_up(&self, test: &str) -> bool {
        let sql = format!("SELECT {test} FROM pg_stat_activity WHERE {}", self.identity);
        let ask = async {
            let mut other = Session::open_at(&self.address, &self.host).await.ok()?;
            sqlx::raw_sql(AssertSqlSafe(sql)).fetch_one(&mut other.connection).await.ok()?.try_get(0).ok()
        };
        timeout(CONNECT_TIMEOUT, Box::pin(ask)).await == Ok(Some(true))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_null_in_the_catalog_is_worth_another_try_and_other_misfits_are_not() {
        let kind = |json| read_record::<(bool, String)>(json).err().map(|error| error.kind());
        assert_eq!(kind(r#"[true, "t"]"#), None);
        assert_eq!([kind(r#"[null, "t"]"#), kind("[true, null]")], [Some(ErrorKind::Transient); 2]);
        assert_eq!(kind(r#"[1, "t"]"#), Some(ErrorKind::Stop));
    }
}
