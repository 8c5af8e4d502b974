//! Reads a table's structure from the server.

use txtrail_runtime::db::mysql::{Base, ColumnType, Session, identifier, literal, qualified};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

use super::keys::ROW_ID;
use super::types::without_width;
use crate::plan::{Obstacle, shape_refusal};

pub(super) const PRIMARY: &str = "PRIMARY";
/// The warning with which MariaDB leaves a table out of an answer, where waiting for its DDL could be a deadlock.
const SKIPPED_CODE: &str = "1684";

#[derive(Clone)]
pub(super) struct Table {
    /// What the server calls it now.
    pub physical: TableName,
    pub columns: Vec<Stored>,
    pub indexes: Vec<Index>,
    pub triggers: Vec<String>,
    pub partitioned: bool,
    /// Its primary key is txtrail's own column, and neither of them is listed here.
    pub has_row_id: bool,
}

#[derive(Clone)]
pub(super) struct Stored {
    /// What the sink calls it.
    pub name: String,
    pub physical: String,
    pub column_type: ColumnType,
    pub nullable: bool,
    pub has_default: bool,
    pub generated: bool,
    /// An update that leaves it out sets it to the present.
    pub stamped: bool,
    pub invisible_key: bool,
    /// It ends the period of a system-versioned row, and the server adds it to each unique index.
    pub ends_period: bool,
    /// The type in the server's own words.
    declared: String,
}

#[derive(Clone)]
pub(super) struct Index {
    pub name: String,
    pub unique: bool,
    /// It has an expression, or only the start or the words of some column.
    pub partial: bool,
    /// Their physical names.
    pub columns: Vec<String>,
    /// Those of them of which it has only the start.
    pub prefixed: Vec<String>,
}

/// Returns one value of a row, which is empty for NULL.
pub(super) fn text(row: &[Option<String>], place: usize) -> &str {
    row.get(place).and_then(Option::as_deref).unwrap_or_default()
}

pub(super) fn missing(name: &TableName) -> Error {
    Error::stop(format!("{name} is missing from the target"))
}

pub(super) async fn read(session: &mut Session, name: &TableName) -> Result<Option<Table>> {
    read_all(session, std::slice::from_ref(name)).await?.pop().unwrap_or(Ok(None))
}

/// Reads the tables in one round trip. An inner error says that one is of a kind that the sink cannot use.
pub(super) async fn read_all(session: &mut Session, names: &[TableName]) -> Result<Vec<Result<Option<Table>>>> {
    let rows = session.rows(names.iter().map(queries).collect::<Vec<_>>().join("; SELECT 'next';")).await?;
    Ok(names.iter().zip(rows.split(|row| text(row, 0) == "next")).map(|(name, rows)| parse(name, rows)).collect())
}

fn queries(name: &TableName) -> String {
    let (schema, table) = (literal(&name.schema), literal(&name.name));
    let this = format!("WHERE TABLE_SCHEMA = {schema} AND TABLE_NAME = {table}");
    format!(
        "SELECT TABLE_TYPE, ENGINE, CREATE_OPTIONS FROM information_schema.TABLES {this}; SHOW WARNINGS;
         SELECT 'column', COLUMN_NAME, COLUMN_TYPE, COLLATION_NAME, IS_NULLABLE, upper(EXTRA), GENERATION_EXPRESSION,
                 COLUMN_DEFAULT IS NULL
             FROM information_schema.COLUMNS {this} ORDER BY ORDINAL_POSITION; SHOW WARNINGS;
         SELECT 'index', INDEX_NAME, NON_UNIQUE, COLUMN_NAME, SUB_PART, INDEX_TYPE
             FROM information_schema.STATISTICS {this} ORDER BY INDEX_NAME, SEQ_IN_INDEX; SHOW WARNINGS;
         SELECT 'trigger', TRIGGER_NAME FROM information_schema.TRIGGERS
             WHERE EVENT_OBJECT_SCHEMA = {schema} AND EVENT_OBJECT_TABLE = {table}; SHOW WARNINGS"
    )
}

fn parse(name: &TableName, rows: &[Vec<Option<String>>]) -> Result<Option<Table>> {
    let is_busy = || Error::transient(format!("another session is creating or altering {name} in the target"));
    let (warnings, rows): (Vec<_>, Vec<_>) =
        rows.iter().partition(|row| ["Note", "Warning", "Error"].contains(&text(row, 0)));
    if warnings.iter().any(|row| text(row, 1) == SKIPPED_CODE) {
        return Err(is_busy());
    }
    let Some((kind, rows)) = rows.split_first() else { return Ok(None) };
    // It was made between two of the queries.
    if ["column", "index", "trigger"].contains(&text(kind, 0)) {
        return Ok(None);
    }
    match (text(kind, 0), text(kind, 1)) {
        ("BASE TABLE" | "SYSTEM VERSIONED", "InnoDB") => {}
        ("BASE TABLE", "") => return Err(is_busy()),
        ("BASE TABLE" | "SYSTEM VERSIONED", engine) => {
            return Err(Error::stop(format!("{name} in the target is {engine}, and only InnoDB can roll back"))
                .help(format!("ALTER TABLE {} ENGINE = InnoDB", qualified(name))));
        }
        (other, _) => {
            return Err(shape_refusal(name, &Obstacle::NoTable { what: format!("a {}", other.to_lowercase()) }));
        }
    }
    let partitioned = text(kind, 2).contains("partitioned");
    let mut table = Table {
        physical: name.clone(),
        columns: Vec::new(),
        indexes: Vec::new(),
        triggers: Vec::new(),
        partitioned,
        has_row_id: false,
    };
    for row in rows {
        match text(row, 0) {
            "column" if text(row, 1) == ROW_ID && text(row, 5).contains("AUTO_INCREMENT") => table.has_row_id = true,
            "index" if table.has_row_id && text(row, 1) == PRIMARY => {}
            "column" => table.columns.push(Stored::from_row(row)),
            "index" => table.add_index_part(row),
            _ => table.triggers.push(text(row, 1).into()),
        }
    }
    Ok(Some(table))
}

impl Stored {
    fn from_row(row: &[Option<String>]) -> Self {
        let known = ColumnType::parse(text(row, 2)).unwrap_or_else(|| ColumnType::new(Base::Text(4), &[]));
        let collation = Some(text(row, 3).to_string()).filter(|name| !name.is_empty());
        Self {
            name: text(row, 1).into(),
            physical: text(row, 1).into(),
            column_type: without_width(ColumnType { collation, ..known }),
            nullable: text(row, 4) == "YES",
            has_default: text(row, 7) != "1"
                || text(row, 5).contains("AUTO_INCREMENT")
                || text(row, 2).starts_with("enum"),
            generated: text(row, 5).contains(" GENERATED"),
            stamped: text(row, 5).contains("ON UPDATE"),
            invisible_key: text(row, 1) == "my_row_id" && text(row, 5).contains("AUTO_INCREMENT"),
            ends_period: text(row, 6) == "ROW END",
            declared: text(row, 2).into(),
        }
    }

    pub(super) fn is_called(&self, name: &str) -> bool {
        self.name.eq_ignore_ascii_case(name)
    }

    pub(super) fn quoted(&self) -> String {
        identifier(&self.physical)
    }
}

impl Table {
    fn add_index_part(&mut self, row: &[Option<String>]) {
        let (name, unique) = (text(row, 1), text(row, 2) == "0");
        if self.indexes.last().is_none_or(|index| index.name != name) {
            self.indexes.push(Index {
                name: name.into(),
                unique,
                partial: false,
                columns: Vec::new(),
                prefixed: Vec::new(),
            });
        }
        if let Some(index) = self.indexes.last_mut() {
            index.partial |= text(row, 3).is_empty() || !text(row, 4).is_empty() || text(row, 5) == "FULLTEXT";
            index.columns.push(text(row, 3).into());
            index.prefixed.extend((!text(row, 4).is_empty()).then(|| text(row, 3).into()));
        }
    }

    pub(super) fn has_triggers(&self) -> bool {
        !self.triggers.is_empty()
    }

    pub(super) fn column(&self, name: &str) -> Result<&Stored> {
        let found = self.columns.iter().find(|column| column.is_called(name));
        found.ok_or_else(|| Error::stop(format!("{} in the target has no column {name}", self.physical)))
    }

    /// Lists those of an index's columns that the sink can see.
    pub(super) fn columns_of(&self, index: &Index) -> Vec<&Stored> {
        index.columns.iter().filter_map(|name| self.columns.iter().find(|it| it.physical == *name)).collect()
    }

    pub(super) fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.name == PRIMARY)
    }
}

/// A table's `CREATE TABLE`, from which `MODIFY` takes all that it would otherwise drop from a column.
pub(super) struct Declarations(String);

impl Declarations {
    pub(super) async fn read(session: &mut Session, table: &TableName) -> Result<Self> {
        let row = session.rows(format!("SHOW CREATE TABLE {}", qualified(table))).await?.pop();
        Ok(Self(text(&row.unwrap_or_default(), 1).into()))
    }

    /// Returns all that follows the column's name.
    pub(super) fn of(&self, column: &Stored) -> Option<&str> {
        let (_, rest) = self.0.split_once(&format!("\n  {} ", column.quoted()))?;
        Some(rest.lines().next()?.trim_end_matches(','))
    }

    /// Spells the clause that lets the column be NULL, and changes nothing else.
    pub(super) fn drop_not_null(&self, column: &Stored) -> Option<String> {
        Some(format!(
            "MODIFY {} {}{}",
            column.quoted(),
            column.declared,
            self.of(column)?.strip_prefix(&column.declared)?.replacen(" NOT NULL", " NULL", 1)
        ))
    }

    /// Spells the clause that changes the column's type and nothing else.
    pub(super) fn retype(&self, column: &Stored, to: &ColumnType) -> String {
        let mut rest = self.of(column).and_then(|all| all.strip_prefix(&column.declared));
        for word in [" CHARACTER SET ", " COLLATE "] {
            if let Some(name) = rest.and_then(|rest| rest.strip_prefix(word)) {
                rest = Some(&name[name.find(' ').unwrap_or(name.len())..]);
            }
        }
        format!(
            "MODIFY {} {to}{}",
            column.quoted(),
            rest.unwrap_or(if column.nullable { " NULL" } else { " NOT NULL" })
        )
    }
}
