//! Reads what a statement in the binlog does. Whatever is not known to leave rows alone counts as changing them.

mod alter;
mod create;
mod declaration;
#[cfg(test)]
mod tests;
mod tokens;

use tokens::{Cursor, Token, tokens};
use txtrail_schemas::TableName;

pub(crate) use alter::{Alter, Edit};
pub(crate) use create::{CreateTable, Declared, ForeignKey};
pub(crate) use declaration::Initial;
pub(crate) use tokens::Syntax;

#[derive(Debug, PartialEq)]
pub(crate) enum Statement {
    Begin,
    Commit,
    Rollback,
    Savepoint(String),
    RollbackTo(String),
    XaStart,
    /// Each with the transaction's name.
    XaEnd(String),
    XaCommit(String),
    XaRollback(String),
    Truncate(TableName),
    Ddl(Ddl),
    /// Makes a temporary table, which only a session that logs statements puts in the binlog.
    Temporary(TableName),
    /// Some user may have fewer privileges now.
    Revoke,
    Harmless,
    /// It may change rows: of this table, if it plainly writes one, or of those that have one of these names.
    Unlogged {
        target: Option<TableName>,
        names: Vec<String>,
    },
}

#[derive(Debug, PartialEq)]
pub(crate) enum Ddl {
    /// Unless `replaces`, it did nothing if the table was there.
    Create {
        table: TableName,
        replaces: bool,
        /// The tables beneath it, if it is a MERGE table.
        merge_members: Vec<TableName>,
        /// The table that it is a copy of.
        like: Option<TableName>,
    },
    Drop(Vec<TableName>),
    DropSchema(String),
    /// One after the other.
    Rename(Vec<(TableName, TableName)>),
    Alter(Alter),
}

impl Statement {
    /// Returns the tables that it acts on, as they were called before.
    pub(crate) fn tables(&mut self) -> Vec<&mut TableName> {
        match self {
            Self::Truncate(table) | Self::Temporary(table) => vec![table],
            Self::Ddl(Ddl::Create { table, .. } | Ddl::Alter(Alter { table, .. })) => vec![table],
            Self::Ddl(Ddl::Drop(tables)) => tables.iter_mut().collect(),
            Self::Ddl(Ddl::Rename(pairs)) => pairs.iter_mut().map(|(from, _)| from).collect(),
            Self::Unlogged { target, .. } => target.iter_mut().collect(),
            _ => Vec::new(),
        }
    }
}

/// Reads a statement. `schema` is the session's.
pub(crate) fn parse(sql: &str, schema: &str, syntax: Syntax) -> Statement {
    let tokens = tokens(sql, syntax);
    let mut cursor = Cursor { rest: &tokens, schema, folds: syntax.folds_names };
    // The later modes, such as MariaDB's EMPTY_STRING_IS_NULL, are not known to leave an empty string as it is.
    let mut knows_mode = syntax.sql_mode >> 32 == 0;
    if cursor.take("SET STATEMENT") {
        knows_mode &= !cursor.before("FOR").has("sql_mode");
        cursor = cursor.after("FOR").unwrap_or(cursor);
    }
    let mut statement = control(cursor).or_else(|| structure(cursor)).unwrap_or_else(|| Statement::Unlogged {
        target: target(cursor),
        names: tokens.iter().filter_map(Token::name).map(Into::into).collect(),
    });
    if let Statement::Ddl(Ddl::Alter(Alter { edits, .. })) = &mut statement {
        for edit in edits.iter_mut().filter(|_| !knows_mode) {
            if let Edit::Add(_, initial) = edit
                && *initial == Initial::Constant(String::new())
            {
                *initial = Initial::Unknown;
            }
        }
    }
    statement
}

/// Returns the table and the edits of a text that is one `ALTER TABLE` and no more.
pub(crate) fn single_alter(sql: &str, schema: &str, syntax: Syntax) -> Option<(TableName, Vec<Edit>)> {
    let tokens = tokens(sql, syntax);
    let cursor = Cursor { rest: &tokens, schema, folds: syntax.folds_names };
    let alone = cursor.after(";").is_none_or(|after| after.rest.is_empty());
    match structure(cursor)? {
        Statement::Ddl(Ddl::Alter(Alter { table, mut edits, .. })) if alone && tokens.first()?.is("ALTER") => {
            // Only the binlog tells whether the server ran a versioned comment.
            edits.extend((sql.contains("/*!") || sql.contains("/*M!")).then_some(Edit::Rewrite));
            Some((table, edits))
        }
        _ => None,
    }
}

fn control(mut it: Cursor) -> Option<Statement> {
    let xid = |it: Cursor| {
        let parts = it.rest.iter().take_while(|token| !token.is("ONE") && !token.is("SUSPEND"));
        let parts = parts.filter_map(|token| if let Token::Text(text) = token { Some(&**text) } else { token.name() });
        parts.collect::<Vec<_>>().join(" ").to_lowercase()
    };
    Some(match () {
        () if it.take_any(&["BEGIN", "START TRANSACTION"]) => Statement::Begin,
        () if it.take("COMMIT") => Statement::Commit,
        () if it.take_any(&["ROLLBACK TO SAVEPOINT", "ROLLBACK TO"]) => {
            Statement::RollbackTo(it.name()?.to_lowercase())
        }
        () if it.take("ROLLBACK") => Statement::Rollback,
        () if it.take("SAVEPOINT") => Statement::Savepoint(it.name()?.to_lowercase()),
        () if it.take("XA START") => Statement::XaStart,
        () if it.take("XA END") => Statement::XaEnd(xid(it)),
        () if it.take("XA COMMIT") => Statement::XaCommit(xid(it)),
        () if it.take("XA ROLLBACK") => Statement::XaRollback(xid(it)),
        () => return None,
    })
}

fn structure(mut it: Cursor) -> Option<Statement> {
    #[rustfmt::skip]
    const HARMLESS: [&str; 14] = [
        "CREATE", "ALTER", "DROP", "GRANT", "FLUSH", "ANALYZE", "OPTIMIZE", "RELEASE", "INSTALL", "UNINSTALL", "RENAME USER",
        "SET PASSWORD", "SET DEFAULT ROLE", "DELETE HISTORY FROM",
    ];
    let alters = |table| Some(Ddl::Alter(Alter { table: table?, edits: Vec::new(), merge_members: None }));
    let ddl = if it.take_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
        return it.table().map(Statement::Truncate);
    } else if it.take_any(&["CREATE TABLE", "CREATE OR REPLACE TABLE"]) {
        let (replaces, table) = (!it.take("IF NOT EXISTS"), it.table()?);
        let merge_members = create::merge_members(it.before("SELECT")).unwrap_or_default();
        let like = if it.take_any(&["LIKE", "( LIKE"]) { it.table() } else { None };
        Ddl::Create { table, replaces, merge_members, like }
    } else if it.take_any(&["CREATE TEMPORARY TABLE", "CREATE OR REPLACE TEMPORARY TABLE"]) {
        it.take("IF NOT EXISTS");
        return it.table().map(Statement::Temporary);
    } else if it.take_any(&["REVOKE", "DROP ROLE", "DROP USER", "FLUSH PRIVILEGES"]) {
        return Some(Statement::Revoke);
    } else if it.take_any(&["DROP TABLE", "DROP TABLES"]) {
        it.take("IF EXISTS");
        Ddl::Drop(it.items().iter_mut().map(Cursor::table).collect::<Option<_>>()?)
    } else if it.take_any(&["DROP DATABASE", "DROP SCHEMA", "CREATE OR REPLACE DATABASE", "CREATE OR REPLACE SCHEMA"]) {
        it.take("IF EXISTS");
        Ddl::DropSchema(it.folded_name()?)
    } else if it.take_any(&["RENAME TABLE", "RENAME TABLES"]) {
        it.take("IF EXISTS");
        let pair = |mut item: Cursor| Some((item.table()?, item.after("TO")?.table()?));
        Ddl::Rename(it.items().into_iter().map(pair).collect::<Option<_>>()?)
    } else if it.take_any(&["ALTER TABLE", "ALTER ONLINE TABLE"]) {
        Ddl::Alter(alter::parse(it, false)?)
    } else if it.take_any(&["ALTER IGNORE TABLE", "ALTER ONLINE IGNORE TABLE", "ALTER IGNORE ONLINE TABLE"]) {
        Ddl::Alter(alter::parse(it, true)?)
    } else if it.take_any(&["CREATE UNIQUE INDEX", "CREATE OR REPLACE UNIQUE INDEX", "DROP INDEX"]) {
        alters(it.after("ON")?.table())?
    } else if it.take("REPAIR") {
        let mut tables = it.after("TABLE")?.items().into_iter().filter_map(|mut item| item.table());
        let table = tables.next()?;
        Ddl::Alter(Alter {
            table,
            edits: tables.map(Edit::RewriteOther).chain([Edit::Rewrite]).collect(),
            merge_members: None,
        })
    } else {
        return (it.rest.is_empty() || it.take_any(&HARMLESS)).then_some(Statement::Harmless);
    };
    Some(Statement::Ddl(ddl))
}

fn target(mut it: Cursor) -> Option<TableName> {
    if it.has("JOIN") || !it.take_any(&["INSERT", "REPLACE", "UPDATE", "DELETE FROM"]) {
        return None;
    }
    while it.take_any(&["LOW_PRIORITY", "DELAYED", "HIGH_PRIORITY", "IGNORE", "INTO"]) {}
    it.table().filter(|_| it.rest.is_empty() || it.take_any(&["(", "SET", "VALUES", "VALUE", "SELECT", "WHERE"]))
}
