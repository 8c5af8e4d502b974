//! What MySQL's catalog says of tables today, which may be far ahead of the binlog.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use txtrail_runtime::config::{Config, any_matches};
use txtrail_runtime::db::TextRow;
use txtrail_runtime::db::mysql::{Address, BUSY_CODES, Base, ColumnType, MISSING_CODES, Session, literal, qualified};
use txtrail_runtime::{Error, ErrorKind, Result, own_table_comment};
use txtrail_schemas::{Effect, TableName};

use super::connection::ask_together;
use super::labels;
use super::online_change::is_working_name;
use super::privileges::{DENIED_CODES, may_select, parse_create_table, show_create_statement, show_create_table};
use super::sql::{Declared, ForeignKey};
use super::versioning::IMPLICIT_END;
use crate::capture::{is_own_name, may_leave_out, same_name};

pub(crate) const SYSTEM_SCHEMAS: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];
/// The engines that are known to hold the rows that are logged under their tables' names, and no others.
const ENGINES: [&str; 8] = ["InnoDB", "MyISAM", "Aria", "MEMORY", "ARCHIVE", "CSV", "RocksDB", "S3"];
/// How many tables one round trip asks `SHOW CREATE TABLE` for.
const TABLES_A_REQUEST: usize = 200;
const EXCLUDE: &str = "leave it out with source.exclude";

/// A table's columns and key, from the catalog or from a table map.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Shape {
    pub table: TableName,
    pub columns: Vec<Attribute>,
    pub key: Vec<String>,
    pub key_has_prefix: bool,
    /// The column that ends the period of a system-versioned table's rows. It is no part of the key.
    pub period_end: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Attribute {
    pub name: String,
    pub column_type: ColumnType,
    pub nullable: bool,
    /// None where only a table map has shown the column.
    pub declared: Option<Declared>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Entry {
    pub shape: Shape,
    pub foreign_keys: Vec<ForeignKey>,
    /// It is no view, no sequence, and not written by this pipeline.
    pub is_data: bool,
    pub engine: String,
    pub estimated_rows: u64,
    /// The columns that the user sees, and may not read.
    pub unreadable: Vec<String>,
    /// Why it cannot be captured, and the way out.
    obstacle: Option<Error>,
}

impl Entry {
    pub(crate) fn check(&self) -> Result<()> {
        self.obstacle.clone().map_or(Ok(()), Err)
    }

    pub(crate) fn is_transactional(&self) -> bool {
        self.engine == "InnoDB"
    }

    pub(crate) fn column(&self, name: &str) -> Option<&Attribute> {
        self.shape.columns.iter().find(|column| same_name(&column.name, name))
    }

    /// Refuses a table of which the user may read only some columns, unless `wanted` are among those.
    pub(crate) fn require_columns<'a>(&self, mut wanted: impl Iterator<Item = &'a str>) -> Result<()> {
        let is_denied =
            |name: &&str| self.column(name).is_none() || self.unreadable.iter().any(|it| same_name(it, name));
        let Some(column) = wanted.find(|name| !self.unreadable.is_empty() && is_denied(name)) else { return Ok(()) };
        let table = &self.shape.table;
        Err(Error::stop(format!("cannot read {table}: the url's user has no SELECT privilege on its column {column}"))
            .help(format!(
                "GRANT SELECT ON {} to the url's user; or leave out the column with exclude_columns, or the table with \
             source.exclude",
                qualified(table)
            )))
    }

    fn refuse(&mut self, why: &str, help: &str) {
        self.obstacle.get_or_insert(Error::stop(format!("cannot capture {}: {why}", self.shape.table)).help(help));
    }

    fn refuse_unseen_columns(&mut self) {
        let help = format!(
            "GRANT SELECT ON {} to the url's user, and name what is secret in exclude_columns; or {EXCLUDE}",
            qualified(&self.shape.table)
        );
        self.refuse("the url's user has privileges on only some of its columns", &help);
    }

    /// Adds what `SHOW CREATE TABLE` says. Without its row, that is asked for.
    async fn read_create_table(&mut self, session: &mut Session, shown: Option<TextRow>) -> Result<()> {
        let create = match shown {
            Some(row) => Ok(parse_create_table(session, &self.shape.table, row)),
            None => show_create_table(session, &self.shape.table).await,
        };
        let create = match create {
            Err(error) if error.has_code(&MISSING_CODES) => {
                self.is_data = false;
                return Ok(());
            }
            Err(error) if error.has_code(&DENIED_CODES) => {
                self.refuse_unseen_columns();
                return Ok(());
            }
            create => create?,
        };
        let (mut unseen, table) = (Vec::new(), self.shape.table.clone());
        for (name, declared) in create.columns {
            match self.shape.columns.iter_mut().find(|column| column.name == name) {
                Some(column) => column.declared = Some(declared),
                None => unseen.push(name),
            }
        }
        // They may also have been added since the catalog's views were read.
        if !unseen.is_empty() && self.obstacle.is_none() && !may_select(session, &table, &unseen).await? {
            self.refuse_unseen_columns();
        }
        self.foreign_keys = create.foreign_keys;
        for column in self.shape.columns.iter_mut().filter(|column| !self.unreadable.contains(&column.name)) {
            match labels::spell(session, &table, column).await {
                // It was dropped or renamed just now, which the stream will tell.
                Err(error) if error.has_code(&MISSING_CODES) => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

pub(crate) type Catalog = BTreeMap<TableName, Entry>;

/// Which tables the configuration asks for.
#[derive(Clone)]
pub(crate) struct Scope {
    pub config: Arc<Config>,
    /// The URL's.
    pub database: String,
}

impl Scope {
    pub(crate) fn new(config: &Arc<Config>, address: &Address) -> Self {
        Self { config: config.clone(), database: address.database.clone() }
    }

    pub(crate) fn captures(&self, table: &TableName) -> bool {
        self.asks_for(table) && !self.is_working_table(table)
    }

    /// Tells whether a table is taken for one of an online schema change: it has such a name, and no setting names it.
    pub(crate) fn is_working_table(&self, table: &TableName) -> bool {
        is_working_name(&table.name) && may_leave_out(&self.config, table)
    }

    pub(crate) fn asks_for(&self, table: &TableName) -> bool {
        !SYSTEM_SCHEMAS.contains(&&*table.schema)
            && !is_own_name(&table.name)
            && self.config.source.captures_in(table, &self.database)
    }

    /// Reads every table of each schema that may have one to capture.
    pub(crate) async fn read_all(&self, session: &mut Session) -> Result<Catalog> {
        let schemas = session.rows("SELECT SCHEMA_NAME FROM information_schema.SCHEMATA").await?;
        let wanted = |schema: &String| {
            !SYSTEM_SCHEMAS.contains(&&**schema)
                && self.config.source.tables.iter().any(|pattern| pattern.reaches(schema, &self.database))
        };
        let mut entries = BTreeMap::new();
        for schema in schemas.into_iter().flatten().flatten().filter(wanted) {
            entries.append(&mut self.read_schema(session, &schema).await?);
        }
        Ok(entries)
    }

    async fn read_schema(&self, session: &mut Session, schema: &str) -> Result<Catalog> {
        let mut entries = self.parse(schema, session.rows(views_query(schema, None)).await?);
        let wanted = entries.iter_mut().filter(|(table, entry)| entry.is_data && self.captures(table));
        let mut wanted: Vec<_> = wanted.map(|(_, entry)| entry).collect();
        for some in wanted.chunks_mut(TABLES_A_REQUEST) {
            let statements: Vec<_> = some.iter().map(|entry| show_create_statement(&entry.shape.table)).collect();
            let shown = unless_refused(session.rows(statements.join(";\n")).await)?;
            let mut shown = shown.filter(|rows| rows.len() == some.len()).unwrap_or_default().into_iter();
            for entry in some {
                self.check_engine(entry);
                entry.read_create_table(session, shown.next()).await?;
            }
        }
        Ok(entries)
    }

    pub(crate) async fn read_one(&self, session: &mut Session, table: &TableName) -> Result<Option<Entry>> {
        let [views, show] = Self::queries_for_one(table);
        let answers = match unless_refused(ask_together(session, [&views, &show]).await)? {
            Some(answers) => answers,
            None => [session.rows(views).await?, Vec::new()],
        };
        self.parse_one(session, table, answers).await
    }

    /// Returns what `parse_one` needs the rows of. The second fails for a table that is missing or hidden.
    pub(crate) fn queries_for_one(table: &TableName) -> [String; 2] {
        [views_query(&table.schema, Some(&table.name)), show_create_statement(table)]
    }

    pub(crate) async fn parse_one(
        &self,
        session: &mut Session,
        table: &TableName,
        [views, mut shown]: [Vec<TextRow>; 2],
    ) -> Result<Option<Entry>> {
        let mut entry = self.parse(&table.schema, views).remove(table);
        if let Some(entry) = entry.as_mut().filter(|entry| entry.is_data) {
            self.check_engine(entry);
            entry.read_create_table(session, shown.pop()).await?;
        }
        Ok(entry)
    }

    fn parse(&self, schema: &str, views: Vec<TextRow>) -> Catalog {
        let (mut reader, own) = (CatalogRows::default(), own_table_comment(self.config.pipeline()));
        for row in views {
            let row: Vec<_> = row.into_iter().map(Option::unwrap_or_default).collect();
            reader.take(schema, &row, &own);
        }
        reader.finish()
    }

    fn check_engine(&self, entry: &mut Entry) {
        let (engine, sinks) = (entry.engine.clone(), &self.config.sinks);
        // The catalog names no engine while it cannot open a table.
        if engine.is_empty() || ENGINES.iter().any(|known| known.eq_ignore_ascii_case(&engine)) {
        } else if !engine.eq_ignore_ascii_case("BLACKHOLE") {
            let why = format!("it has the engine {engine}, whose rows may change with no trace under its name");
            entry.refuse(&why, EXCLUDE);
        } else if sinks.iter().any(|it| it.keeps_rows() && any_matches(&it.tables, &entry.shape.table)) {
            let why = "it has the engine BLACKHOLE, so a replica would keep rows that the source does not";
            entry.refuse(why, &format!("send it only to sinks that write no replica, or {EXCLUDE}"));
        }
    }
}

/// Returns the queries of the catalog's views, for a schema or one table of it.
fn views_query(schema: &str, name: Option<&str>) -> String {
    let table = name.map(|name| format!("AND TABLE_NAME = {}", literal(name))).unwrap_or_default();
    include_str!("catalog.sql").trim().replace("/* chosen */", &format!("= {} {table}", literal(schema)))
}

/// Gives None if the server has refused one of several statements, so that they have to be run one by one to learn which.
pub(crate) fn unless_refused<T>(outcome: Result<T>) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() != ErrorKind::Transient && !error.has_code(&BUSY_CODES) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// Refuses a table that cascades reach through one that is not captured, since no sink could follow them.
pub(crate) fn check_parent(child: &Entry, parent: &Entry) -> Result<()> {
    let passes = child.foreign_keys.iter().filter(|key| key.parent == parent.shape.table).any(|key| {
        parent.foreign_keys.iter().any(|above| {
            let sets = above.columns.iter().any(|name| key.parent_columns.contains(name));
            above.on_delete == Effect::Cascade && key.on_delete != Effect::None || sets && key.on_update != Effect::None
        })
    });
    let (child, parent) = (&child.shape.table, &parent.shape.table);
    if !passes {
        return Ok(());
    }
    Err(Error::stop(format!(
        "cannot capture {child}: foreign keys cascade into it through {parent}, which is not captured"
    ))
    .help(format!("capture {parent} too, or leave {child} out")))
}

#[derive(Default)]
struct CatalogRows {
    entries: BTreeMap<TableName, Entry>,
    /// The columns of the primary key, or of the unique index that the server takes for it.
    primary: BTreeMap<TableName, BTreeSet<String>>,
    /// By table and name: the columns, and whether one has only a prefix.
    indexes: BTreeMap<(TableName, String), (Vec<String>, bool)>,
}

impl CatalogRows {
    fn take(&mut self, schema: &str, row: &[String], own_comment: &str) {
        let [what, name, fields @ ..] = row else { return };
        let table = TableName::new(schema, name);
        match (&**what, fields) {
            ("table", [kind, engine, comment, rows]) => {
                let versioned = kind == "SYSTEM VERSIONED";
                let period_end = versioned.then(|| IMPLICIT_END.into());
                let entry = Entry {
                    shape: Shape { table: table.clone(), period_end, ..Shape::default() },
                    is_data: (kind == "BASE TABLE" || versioned) && comment != own_comment,
                    engine: engine.clone(),
                    estimated_rows: rows.parse().unwrap_or(0),
                    ..Entry::default()
                };
                self.entries.insert(table, entry);
            }
            ("column", [name, spelling, collation, nullable, key, privileges, ends_period]) => {
                let Some(entry) = self.entries.get_mut(&table) else { return };
                let Some(parsed) = ColumnType::parse(spelling) else {
                    let why = format!("its column {name} has the type {spelling}, which txtrail does not know");
                    return entry.refuse(&why, EXCLUDE);
                };
                if ends_period == "1" && entry.shape.period_end.is_some() {
                    entry.shape.period_end = Some(name.clone());
                    if parsed.base != Base::Timestamp {
                        let why = "it has transaction-precise history, whose changes the binlog has only as statements";
                        entry.refuse(why, &format!("version it by timestamps, or {EXCLUDE}"));
                    }
                }
                let collation = Some(collation.clone()).filter(|it| !it.is_empty() && it != "binary");
                let column_type = ColumnType { collation, ..parsed };
                entry.shape.columns.push(Attribute {
                    name: name.clone(),
                    column_type,
                    nullable: nullable == "YES",
                    declared: None,
                });
                entry.unreadable.extend((!privileges.split(',').any(|it| it == "select")).then(|| name.clone()));
                self.primary.entry(table).or_default().extend((key == "PRI").then(|| name.clone()));
            }
            ("index", [index, column, prefix]) => {
                // The primary key sorts first.
                let index = if index == "PRIMARY" { String::new() } else { index.clone() };
                let (columns, has_prefix) = self.indexes.entry((table, index)).or_default();
                columns.push(column.clone());
                *has_prefix |= !prefix.is_empty();
            }
            _ => {}
        }
    }

    fn finish(mut self) -> Catalog {
        for ((table, _), (mut columns, has_prefix)) in self.indexes {
            if self.primary.get(&table) == Some(&columns.iter().cloned().collect())
                && let Some(entry) = self.entries.get_mut(&table).filter(|entry| entry.shape.key.is_empty())
            {
                columns.retain(|column| Some(column) != entry.shape.period_end.as_ref());
                (entry.shape.key, entry.shape.key_has_prefix) = (columns, has_prefix);
            }
        }
        // One that was dropped while it was being read.
        self.entries.retain(|_, entry| !entry.shape.columns.is_empty() || entry.obstacle.is_some());
        self.entries
    }
}
