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

/// The statement that takes a trigger, a foreign key or the like away.
pub(super) struct Undo {
    pub statement: String,
    /// Is false for an object of the whole database, such as an event.
    pub has_table: bool,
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

    /// Names the prepared transactions of the whole server that a new replication slot would wait for without end.
    pub(super) async fn slot_blockers(&mut self) -> Result<Vec<String>> {
        let Self::Postgres(session) = self else { return Ok(Vec::new()) };
        Ok(session.rows(include_str!("postgres/forgotten.sql")).await?.into_iter().flatten().flatten().collect())
    }

    /// Lists the objects that would act on a row of these tables. Those of other tables are not a cutover's business.
    pub(super) async fn undoing(&mut self, tables: impl Iterator<Item = &TableName>) -> Result<Vec<Undo>> {
        let tables = Vec::from_iter(tables.map(|table| self.in_full(table)));
        let query = match self {
            Self::Postgres(_) => include_str!("postgres/undo.sql").into(),
            Self::MySql(session) => {
                let schemas = tables.iter().map(|it| &it.schema).chain([&session.backend.address.database]);
                let of_schema = |it: &String| include_str!("mysql/undo.sql").replace("{schema}", &mysql::literal(it));
                Vec::from_iter(BTreeSet::from_iter(schemas).into_iter().map(of_schema)).join(";")
            }
            Self::Sqlite(_) => include_str!("sqlite/undo.sql").into(),
        };
        // The other catalogs may spell a table's name in another case than its statements do.
        let is_exact = matches!(self, Self::Postgres(_));
        let key =
            |schema: &str, name: &str| [schema, name].map(|it| if is_exact { it.into() } else { it.to_lowercase() });
        let tables = BTreeSet::from_iter(tables.iter().map(|it| key(&it.schema, &it.name)));
        let (mut seen, mut found) = (BTreeSet::new(), Vec::new());
        for row in self.rows(&query).await? {
            let Ok([schema, name, Some(statement)]) = <[_; 3]>::try_from(row) else { continue };
            let table = schema.zip(name).map(|(schema, name)| key(&schema, &name));
            if table.as_ref().is_none_or(|it| tables.contains(it)) && seen.insert(statement.clone()) {
                found.push(Undo { statement, has_table: table.is_some() });
            }
        }
        Ok(found)
    }

    pub(super) async fn run(&mut self, statement: &str) -> Result<()> {
        self.rows(statement).await.map(drop)
    }

    /// Adds the schema to a table's name that has none.
    pub(super) fn in_full(&self, table: &TableName) -> TableName {
        match self {
            Self::MySql(session) if table.schema.is_empty() => {
                TableName::new(&session.backend.address.database, &table.name)
            }
            _ => table.clone(),
        }
    }
}
