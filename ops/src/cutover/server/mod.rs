//! The few things that a cutover asks of a database itself, on each engine.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use txtrail_producer::is_own_name;
use txtrail_runtime::db::{SourceUrl, TargetUrl, TextRow, mysql, postgres, sqlite};
use txtrail_runtime::{ErrorKind, Result};
use txtrail_schemas::TableName;

const MYSQL_ACCESS_DENIED: &str = "1227";

pub(super) enum Server {
    Postgres(Box<postgres::Session>),
    MySql(Box<mysql::Session>),
    Sqlite(PathBuf),
}

/// A transaction that has written, and has not ended.
pub(super) struct Writer {
    pub is_prepared: bool,
    pub who: String,
}

/// What the catalog shows of a database's tables and sequences at one moment. Each value changes when its object does.
#[derive(Default)]
pub(super) struct Objects {
    pub tables: BTreeMap<TableName, Option<String>>,
    /// The server's statistics of each table's writes, which may lag.
    pub writes: BTreeMap<TableName, Option<String>>,
    pub sequences: BTreeMap<TableName, Option<String>>,
}

impl Server {
    pub(super) async fn source(url: SourceUrl) -> Result<Self> {
        Self::open(url, "source").await
    }

    pub(super) async fn target(url: TargetUrl) -> Result<Self> {
        let url = match url {
            TargetUrl::Postgres(address) => SourceUrl::Postgres(address),
            TargetUrl::MySql(address) => SourceUrl::MySql(address),
            TargetUrl::Sqlite(path) => SourceUrl::Sqlite(path),
        };
        Self::open(url, "target").await
    }

    async fn open(url: SourceUrl, role: &str) -> Result<Self> {
        Ok(match url {
            SourceUrl::Postgres(address) => {
                let mut session = postgres::Session::open(&address, role).await?;
                session.run("SET search_path = ''; SET jit = off").await?;
                Self::Postgres(session.into())
            }
            SourceUrl::MySql(address) => {
                let mut session = mysql::Session::open(&address, role).await?;
                if session.flavor == mysql::Flavor::Oracle {
                    session.run("SET SESSION information_schema_stats_expiry = 0").await?;
                }
                Self::MySql(session.into())
            }
            SourceUrl::Sqlite(path) => Self::Sqlite(path),
        })
    }

    async fn rows(&mut self, sql: &str) -> Result<Vec<TextRow>> {
        match self {
            Self::Postgres(session) => session.rows(sql).await,
            Self::MySql(session) => session.rows(sql).await,
            Self::Sqlite(path) => {
                let connection = sqlite::open(path, "database", false)?;
                let mut statement = connection.prepare(sql)?;
                let columns = statement.column_count();
                let rows = statement.query_map([], |row| (0..columns).map(|place| row.get(place)).collect())?;
                Ok(rows.collect::<Result<_, _>>()?)
            }
        }
    }

    /// Lists the user's tables and sequences.
    pub(super) async fn objects(&mut self) -> Result<Objects> {
        let rows = match self {
            Self::Postgres(_) => self.rows(include_str!("postgres/objects.sql")).await?,
            Self::MySql(_) => self.rows(include_str!("mysql/objects.sql")).await?,
            Self::Sqlite(_) => {
                let mut rows = self.rows(include_str!("sqlite/objects.sql")).await?;
                if !self.rows("SELECT name FROM sqlite_schema WHERE name = 'sqlite_sequence'").await?.is_empty() {
                    rows.extend(
                        self.rows("SELECT 'sequence', '', name, CAST(seq AS text) FROM sqlite_sequence").await?,
                    );
                }
                rows
            }
        };
        let mut objects = Objects::default();
        for row in rows {
            let Ok([Some(kind), Some(schema), Some(name), value]) = <[_; 4]>::try_from(row) else { continue };
            let list = match &*kind {
                _ if is_own_name(&name) && !matches!(self, Self::Postgres(_)) => continue,
                "table" => &mut objects.tables,
                "rows" => &mut objects.writes,
                _ => &mut objects.sequences,
            };
            list.insert(TableName::new(&schema, &name), value);
        }
        Ok(objects)
    }

    /// Lists the transactions that have written and are still open. Gives None if the user may not see them.
    pub(super) async fn writers(&mut self) -> Result<Option<Vec<Writer>>> {
        let rows = match self {
            Self::Postgres(_) => self.rows(include_str!("postgres/writers.sql")).await?,
            Self::MySql(_) => match self.rows(include_str!("mysql/writers.sql")).await {
                Err(error) if error.has_code(&[MYSQL_ACCESS_DENIED]) => return Ok(None),
                rows => rows?,
            },
            Self::Sqlite(path) => {
                let connection = sqlite::open(path, "source", false)?;
                let locked = connection.execute_batch("PRAGMA busy_timeout = 100; BEGIN IMMEDIATE; ROLLBACK");
                match locked.map_err(txtrail_runtime::Error::from) {
                    Ok(()) => Vec::new(),
                    Err(error) if error.kind() == ErrorKind::Transient => {
                        vec![vec![None, Some("a process that has the file's write lock".into())]]
                    }
                    Err(error) => return Err(error),
                }
            }
        };
        let writer = |mut row: TextRow| Writer {
            who: row.pop().flatten().unwrap_or_default(),
            is_prepared: row.pop().flatten().is_some_and(|kind| kind == "prepared"),
        };
        Ok(Some(rows.into_iter().map(writer).collect()))
    }

    /// Returns, for each object that would act on a replicated row, the statement that takes it away.
    pub(super) async fn undoing(&mut self) -> Result<Vec<String>> {
        let query = match self {
            Self::Postgres(_) => include_str!("postgres/undo.sql"),
            Self::MySql(_) => include_str!("mysql/undo.sql"),
            Self::Sqlite(_) => include_str!("sqlite/undo.sql"),
        };
        let mut seen = BTreeSet::new();
        Ok(self.rows(query).await?.into_iter().flatten().flatten().filter(|it| seen.insert(it.clone())).collect())
    }

    pub(super) async fn run(&mut self, statement: &str) -> Result<()> {
        self.rows(statement).await.map(drop)
    }

    /// Returns the schema of a table whose name has none.
    pub(super) fn default_schema(&self) -> &str {
        if let Self::MySql(session) = self { &session.backend.address.database } else { "" }
    }
}
