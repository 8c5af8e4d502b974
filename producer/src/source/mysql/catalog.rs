//! What MySQL's catalog says of tables today, which may be far ahead of the binlog.

use std::collections::{BTreeMap, BTreeSet};

use txtrail_runtime::config::Config;
use txtrail_runtime::mysql::{ColumnType, MISSING_CODES, Session, literal, qualified};
use txtrail_runtime::{Error, Result, own_table_comment};
use txtrail_schemas::{Effect, TableName};

use crate::source::is_own_name;

const SYSTEM_SCHEMAS: [&str; 4] = ["mysql", "sys", "information_schema", "performance_schema"];

/// A table's columns and key, from the catalog or from a table map.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shape {
    pub table: TableName,
    pub columns: Vec<Attribute>,
    pub key: Vec<String>,
    pub key_has_prefix: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attribute {
    pub name: String,
    pub column_type: ColumnType,
    pub nullable: bool,
}

/// One that changes its table's rows.
#[derive(Clone, Debug)]
pub struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Effect,
    pub on_update: Effect,
}

#[derive(Clone, Debug, Default)]
pub struct Entry {
    pub shape: Shape,
    pub foreign_keys: Vec<ForeignKey>,
    /// It is no view, no sequence, and not written by this pipeline.
    pub is_data: bool,
    pub transactional: bool,
    pub estimated_rows: u64,
    /// Why it cannot be captured.
    obstacle: Option<String>,
}

impl Entry {
    pub fn check(&self) -> Result<()> {
        self.obstacle.as_ref().map_or(Ok(()), |why| {
            Err(Error::stop(format!("cannot capture {}: {why}", self.shape.table))
                .help("leave it out with source.exclude"))
        })
    }
}

/// Which tables the configuration asks for.
#[derive(Clone)]
pub struct Scope {
    pub config: std::sync::Arc<Config>,
    /// The URL's.
    pub database: String,
}

impl Scope {
    pub fn captures(&self, table: &TableName) -> bool {
        !SYSTEM_SCHEMAS.contains(&&*table.schema)
            && !is_own_name(&table.name)
            && self.config.source.captures_in(table, &self.database)
    }

    /// Every table of each schema that may have one to capture.
    pub async fn read_all(&self, session: &mut Session) -> Result<BTreeMap<TableName, Entry>> {
        let schemas = session.rows("SELECT SCHEMA_NAME FROM information_schema.SCHEMATA").await?;
        let wanted = |schema: &String| {
            !SYSTEM_SCHEMAS.contains(&&**schema)
                && self.config.source.tables.iter().any(|pattern| pattern.reaches(schema, &self.database))
        };
        let mut entries = BTreeMap::new();
        for schema in schemas.into_iter().flatten().flatten().filter(wanted) {
            entries.append(&mut self.read(session, &schema, None).await?);
        }
        Ok(entries)
    }

    pub async fn read_one(&self, session: &mut Session, table: &TableName) -> Result<Option<Entry>> {
        Ok(self.read(session, &table.schema, Some(&table.name)).await?.remove(table))
    }

    async fn read(
        &self,
        session: &mut Session,
        schema: &str,
        name: Option<&str>,
    ) -> Result<BTreeMap<TableName, Entry>> {
        let table = name.map(|name| format!("AND TABLE_NAME = {}", literal(name))).unwrap_or_default();
        let sql = include_str!("catalog.sql").split("/* chosen */").collect::<Vec<_>>();
        let rows = session.rows(sql.join(&format!("= {} {table}", literal(schema)))).await?;
        let (mut reader, own) = (Reader::default(), own_table_comment(self.config.pipeline()));
        for row in rows {
            let row: Vec<_> = row.into_iter().map(Option::unwrap_or_default).collect();
            reader.take(schema, &row, &own);
        }
        let mut entries = reader.finish();
        // The catalog's views hide foreign keys' rules from a user who may only read.
        for (table, entry) in
            entries.iter_mut().filter(|(table, it)| it.is_data && (name.is_some() || self.captures(table)))
        {
            match session.rows(format!("SHOW CREATE TABLE {}", qualified(table))).await {
                Err(error) if error.has_code(&MISSING_CODES) => entry.is_data = false,
                rows => {
                    let statement = rows?.pop().and_then(|mut row| row.pop().flatten()).unwrap_or_default();
                    entry.foreign_keys = super::sql::cascading_keys(&statement, schema);
                }
            }
        }
        Ok(entries)
    }
}

#[derive(Default)]
struct Reader {
    entries: BTreeMap<TableName, Entry>,
    /// The columns of the primary key, or of the unique index that the server takes for it.
    primary: BTreeMap<TableName, BTreeSet<String>>,
    /// By table and name: the columns, and whether one has only a prefix.
    indexes: BTreeMap<(TableName, String), (Vec<String>, bool)>,
}

impl Reader {
    fn take(&mut self, schema: &str, row: &[String], own_comment: &str) {
        let [what, name, fields @ ..] = row else { return };
        let table = TableName::new(schema, name);
        match (&**what, fields) {
            ("table", [kind, engine, comment, rows]) => {
                let versioned = kind == "SYSTEM VERSIONED";
                let entry = Entry {
                    shape: Shape { table: table.clone(), ..Shape::default() },
                    foreign_keys: Vec::new(),
                    is_data: (kind == "BASE TABLE" || versioned) && comment != own_comment,
                    transactional: engine == "InnoDB",
                    estimated_rows: rows.parse().unwrap_or(0),
                    obstacle: versioned.then(|| "it is system-versioned".into()),
                };
                self.entries.insert(table, entry);
            }
            ("column", [name, spelling, collation, nullable, key]) => {
                let Some(entry) = self.entries.get_mut(&table) else { return };
                let Some(parsed) = ColumnType::parse(spelling) else {
                    entry.obstacle =
                        Some(format!("its column {name} has the type {spelling}, which txtrail does not know"));
                    return;
                };
                let collation = Some(collation.clone()).filter(|it| !it.is_empty() && it != "binary");
                let column_type = ColumnType { collation, ..parsed };
                entry.shape.columns.push(Attribute { name: name.clone(), column_type, nullable: nullable == "YES" });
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

    fn finish(mut self) -> BTreeMap<TableName, Entry> {
        for ((table, _), (columns, has_prefix)) in self.indexes {
            if self.primary.get(&table) == Some(&columns.iter().cloned().collect())
                && let Some(entry) = self.entries.get_mut(&table).filter(|entry| entry.shape.key.is_empty())
            {
                (entry.shape.key, entry.shape.key_has_prefix) = (columns, has_prefix);
            }
        }
        // One that was dropped while it was being read.
        self.entries.retain(|_, entry| !entry.shape.columns.is_empty() || entry.obstacle.is_some());
        self.entries
    }
}
