//! Reads of an `ALTER TABLE` what no table map tells: which column became which, and what old rows got.
//!
//! A clause counts as leaving rows alone only if it is on a list here.

use serde::{Deserialize, Serialize};
use txtrail_schemas::TableName;

use super::create;
use super::declaration::{self, Initial};
use super::tokens::{Cursor, INDEXES};
use crate::capture::same_name;

#[derive(Debug, PartialEq)]
pub(crate) struct Alter {
    pub table: TableName,
    pub edits: Vec<Edit>,
    /// The tables beneath it from now on, if the statement tells: none once it has an engine other than MERGE.
    pub merge_members: Option<Vec<TableName>>,
}

/// Columns have the names that they had before the statement.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Edit {
    Add(String, Initial),
    /// A column that is added is generated, by an expression with these names.
    Generate(String, Vec<String>),
    Drop(String),
    Rename(String, String),
    Modify(String),
    RenameTable(TableName),
    /// A foreign key that cascades was added.
    AddCascade,
    DropConstraint,
    /// Rows may have changed.
    Rewrite,
    /// So may those of this table.
    Exchange(TableName),
    /// The same statement rewrites this table too.
    RewriteOther(TableName),
}

/// Whole clauses, by their first words.
#[rustfmt::skip]
const CLAUSES: [&str; 17] = [
    "ALTER INDEX", "ALTER KEY", "ALTER CHECK", "ALTER CONSTRAINT", "RENAME INDEX", "RENAME KEY", "ORDER BY", "FORCE",
    "ENABLE KEYS", "DISABLE KEYS", "WITH VALIDATION", "WITHOUT VALIDATION",
    "ADD PARTITION", "COALESCE PARTITION", "ANALYZE PARTITION", "OPTIMIZE PARTITION", "REBUILD PARTITION",
];
/// Each has one value, and needs no comma before the next.
#[rustfmt::skip]
const OPTIONS: [&str; 22] = [
    "ALGORITHM", "LOCK", "AUTO_INCREMENT", "COMMENT", "DEFAULT CHARACTER SET", "DEFAULT CHARSET", "DEFAULT COLLATE",
    "CHARACTER SET", "CHARSET", "COLLATE", "ROW_FORMAT", "KEY_BLOCK_SIZE", "STATS_PERSISTENT", "STATS_AUTO_RECALC",
    "STATS_SAMPLE_PAGES", "ENCRYPTION", "ENCRYPTED", "COMPRESSION", "PAGE_COMPRESSED", "TABLESPACE", "PACK_KEYS", "CHECKSUM",
];
/// These take over every row with its exact values.
const ENGINES: [&str; 3] = ["InnoDB", "MyISAM", "Aria"];
/// These are no MERGE, and are built in. A server may ignore the name of an engine that it lacks.
const PLAIN_ENGINES: [&str; 5] = ["InnoDB", "MyISAM", "Aria", "MEMORY", "CSV"];

#[derive(Default)]
struct Clauses {
    edits: Vec<Edit>,
    /// Columns, by their names after the statement, whose declaration a clause sets or changes without adding them.
    redeclared: Vec<String>,
    /// The value of the last `ENGINE` option.
    engine: Option<String>,
}

/// Reads what follows `ALTER TABLE`. With `ignores`, the server deleted or cut what did not fit.
pub(crate) fn parse(mut it: Cursor, ignores: bool) -> Option<Alter> {
    it.take("IF EXISTS");
    let (table, mut clauses) = (it.table()?, Clauses::default());
    if !it.take("NOWAIT") && it.take("WAIT") {
        it.name();
    }
    // New partitioning comes last, and fails unless it has a place for every row.
    for item in it.before("PARTITION BY").before("REMOVE PARTITIONING").items() {
        if clauses.read(item).is_none() {
            clauses.edits.push(Edit::Rewrite);
        }
    }
    let Clauses { mut edits, redeclared, engine } = clauses;
    for edit in &mut edits {
        if let Edit::Add(name, initial) = edit
            && redeclared.iter().any(|other| same_name(name, other))
        {
            *initial = Initial::Unknown;
        }
    }
    edits.extend((it.has("REFERENCES") && (it.has("CASCADE") || it.has("SET NULL"))).then_some(Edit::AddCascade));
    edits.extend(ignores.then_some(Edit::Rewrite));
    let is_plain = engine.is_some_and(|name| PLAIN_ENGINES.iter().any(|plain| plain.eq_ignore_ascii_case(&name)));
    let merge_members = if is_plain { Some(Vec::new()) } else { create::merge_members(it) };
    Some(Alter { table, edits, merge_members })
}

impl Clauses {
    /// Returns None if the clause may have changed rows.
    fn read(&mut self, mut it: Cursor) -> Option<()> {
        if it.take_any(&CLAUSES) {
        } else if it.take("REORGANIZE PARTITION") {
            // Ranges must cover what they did, but a list that is given fewer values loses the rows that had the others.
            return it.has("LESS THAN").then_some(());
        } else if it.take_any(&["DROP PARTITION", "ADD SYSTEM VERSIONING", "DROP SYSTEM VERSIONING"]) {
            return None;
        } else if it.take("ADD") {
            it.take("COLUMN");
            it.take("IF NOT EXISTS");
            let items = if it.take("(") { it.items() } else { vec![it] };
            return items.into_iter().try_for_each(|item| self.add(item));
        } else if it.take_any(&["DROP FOREIGN", "DROP CONSTRAINT"]) {
            self.edits.push(Edit::DropConstraint);
        } else if it.take("DROP") {
            if !it.take_any(&INDEXES) {
                self.edits.push(Edit::Drop(column(&mut it)?));
            }
        } else if it.take("ALTER") {
            self.redeclared.push(column(&mut it)?);
            return it.take_any(&["SET DEFAULT", "DROP DEFAULT", "SET VISIBLE", "SET INVISIBLE"]).then_some(());
        } else if it.take("MODIFY") {
            self.modify(column(&mut it)?);
            return keeps_values(it);
        } else if it.take("CHANGE") {
            let (from, to) = (column(&mut it)?, it.name()?);
            self.redeclared.push(to.clone());
            self.edits.extend([Edit::Modify(from.clone()), Edit::Rename(from, to)]);
            return keeps_values(it);
        } else if it.take("RENAME COLUMN") {
            self.edits.push(Edit::Rename(column(&mut it)?, it.after("TO")?.name()?));
        } else if it.take_any(&["RENAME TO", "RENAME AS", "RENAME =", "RENAME"]) {
            self.edits.push(Edit::RenameTable(it.table()?));
        } else {
            let mut rest = it;
            while let Some(later) = rest.after("ENGINE") {
                rest = later;
                self.engine = option_value(&mut rest);
            }
            if options(it).is_none() {
                self.edits.push(Edit::Exchange(it.after("TABLE")?.table()?));
                return None;
            }
        }
        Some(())
    }

    fn add(&mut self, mut item: Cursor) -> Option<()> {
        if !{ item }.take_any(&INDEXES) {
            let name = item.name()?;
            self.edits.extend(create::generated(item).map(|it| Edit::Generate(name.clone(), it.inputs)));
            self.edits.push(Edit::Add(name, declaration::read(item).map_or(Initial::Unknown, |it| it.initial)));
        } else if let Some(key) = item.after("PRIMARY KEY") {
            // Its columns become NOT NULL.
            for mut part in key.after("(")?.items() {
                self.modify(part.name()?);
            }
        }
        Some(())
    }

    fn modify(&mut self, name: String) {
        self.redeclared.push(name.clone());
        self.edits.push(Edit::Modify(name));
    }
}

fn column(it: &mut Cursor) -> Option<String> {
    it.take("COLUMN");
    it.take_any(&["IF EXISTS", "IF NOT EXISTS"]);
    it.name()
}

/// Returns None unless the column's values stay, as far as its new type holds them.
fn keeps_values(it: Cursor) -> Option<()> {
    declaration::read(it).filter(|declaration| !declaration.rounds).map(drop)
}

/// Returns None unless the clause is table options that leave rows alone.
fn options(mut it: Cursor) -> Option<()> {
    while !it.rest.is_empty() {
        let is_engine = it.take("ENGINE");
        if !is_engine && !it.take_any(&OPTIONS) {
            return None;
        }
        let value = option_value(&mut it)?;
        if is_engine && !ENGINES.iter().any(|engine| engine.eq_ignore_ascii_case(&value)) {
            return None;
        }
    }
    Some(())
}

/// Takes the value of a table option, without its quotes.
fn option_value(it: &mut Cursor) -> Option<String> {
    it.take("=");
    Some(it.skip()?.to_string().trim_matches(['\'', '`']).into())
}
