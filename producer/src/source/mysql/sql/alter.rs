//! Reads of an `ALTER TABLE` what no table map tells: which column became which, and what old rows got.

use serde::{Deserialize, Serialize};
use txtrail_schemas::TableName;

use super::Ddl;
use super::tokens::{Cursor, Token};

/// Columns have the names that they had before the statement.
#[derive(Debug, PartialEq)]
pub enum Edit {
    Add(String, Initial),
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
}

/// What the rows that exist get in a new column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Initial {
    /// NULL, or the type's zero.
    Implicit,
    Constant(String),
    Unknown,
}

const INDEXES: [&str; 11] = [
    "INDEX",
    "KEY",
    "UNIQUE",
    "PRIMARY",
    "FULLTEXT",
    "SPATIAL",
    "VECTOR INDEX",
    "CONSTRAINT",
    "FOREIGN",
    "CHECK",
    "PERIOD FOR",
];

#[rustfmt::skip]
const HARMLESS: [&str; 33] = [
    "ALTER", "ALGORITHM", "LOCK", "FORCE", "ENABLE", "DISABLE", "ORDER", "WITH", "WITHOUT", "RENAME INDEX", "RENAME KEY",
    "ADD PARTITION", "PARTITION", "REMOVE", "COALESCE", "REORGANIZE", "ANALYZE", "OPTIMIZE", "REBUILD",
    "ENGINE", "AUTO_INCREMENT", "COMMENT", "DEFAULT", "CHARACTER", "CHARSET", "COLLATE", "ROW_FORMAT", "KEY_BLOCK_SIZE",
    "STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES", "ENCRYPTION", "TABLESPACE",
];

/// With `ignores`, the server deleted or cut what did not fit.
pub fn parse(mut it: Cursor, ignores: bool) -> Option<Ddl> {
    it.take("IF EXISTS");
    let (table, mut edits) = (it.table()?, Vec::new());
    if !it.take("NOWAIT") && it.take("WAIT") {
        it.name();
    }
    for item in it.items() {
        if clause(item, &mut edits).is_none() {
            edits.push(Edit::Rewrite);
        }
    }
    edits.extend((it.has("REFERENCES") && (it.has("CASCADE") || it.has("SET NULL"))).then_some(Edit::AddCascade));
    edits.extend(ignores.then_some(Edit::Rewrite));
    Some(Ddl::Alter(table, edits))
}

/// None if it may have changed rows.
fn clause(mut it: Cursor, edits: &mut Vec<Edit>) -> Option<()> {
    let column = |it: &mut Cursor| {
        it.take("COLUMN");
        it.take_any(&["IF EXISTS", "IF NOT EXISTS"]);
        it.name()
    };
    if it.rest.is_empty() || it.take_any(&HARMLESS) {
        // A partition that is given fewer values loses the rows that had the others.
        return (!it.has("BLACKHOLE") && !it.has("INTO (") || it.has("LESS THAN")).then_some(());
    } else if it.take_any(&["DROP PARTITION", "ADD SYSTEM VERSIONING", "DROP SYSTEM VERSIONING"]) {
        return None;
    } else if it.take("ADD") {
        it.take("COLUMN");
        it.take("IF NOT EXISTS");
        for mut item in if it.take("(") { it.items() } else { vec![it] } {
            if !item.take_any(&INDEXES) {
                edits.push(Edit::Add(item.name()?, initial(item)));
            }
        }
    } else if it.take_any(&["DROP FOREIGN", "DROP CONSTRAINT"]) {
        edits.push(Edit::DropConstraint);
    } else if it.take("DROP") {
        if !it.take_any(&INDEXES) {
            edits.push(Edit::Drop(column(&mut it)?));
        }
    } else if it.take("MODIFY") {
        edits.push(Edit::Modify(column(&mut it)?));
        return (!computes(it)).then_some(());
    } else if it.take("CHANGE") {
        let (from, to) = (column(&mut it)?, it.name()?);
        edits.extend([Edit::Modify(from.clone()), Edit::Rename(from, to)]);
        return (!computes(it)).then_some(());
    } else if it.take("RENAME COLUMN") {
        edits.push(Edit::Rename(column(&mut it)?, it.after("TO")?.name()?));
    } else if it.take_any(&["RENAME TO", "RENAME AS", "RENAME =", "RENAME"]) {
        edits.push(Edit::RenameTable(it.table()?));
    } else {
        let mut other = it.after("TABLE")?;
        edits.push(Edit::Exchange(other.table()?));
        return None;
    }
    Some(())
}

fn computes(declaration: Cursor) -> bool {
    ["AS (", "AUTO_INCREMENT", "SERIAL"].iter().any(|words| declaration.has(words))
}

fn initial(declaration: Cursor) -> Initial {
    if computes(declaration) {
        return Initial::Unknown;
    }
    let Some(mut it) = declaration.after("DEFAULT") else { return Initial::Implicit };
    let sign = if it.take("-") { "-" } else { "" };
    let digits = |word: &str| word.bytes().all(|byte| byte.is_ascii_digit());
    let (constant, rest) = match it.rest {
        [word, ..] if word.is("NULL") => return Initial::Implicit,
        [word, rest @ ..] if word.is("TRUE") || word.is("FALSE") => (u8::from(word.is("TRUE")).to_string(), rest),
        [Token::Word(whole), Token::Mark('.'), Token::Word(part), rest @ ..] if digits(whole) && digits(part) => {
            (format!("{whole}.{part}"), rest)
        }
        [Token::Word(whole), rest @ ..] if digits(whole) => (whole.clone(), rest),
        [Token::Text(text), rest @ ..] => (text.clone(), rest),
        _ => return Initial::Unknown,
    };
    match rest.first() {
        None | Some(Token::Word(_)) => Initial::Constant(format!("{sign}{constant}")),
        _ => Initial::Unknown,
    }
}
