//! Reads what a statement in the binlog does. Whatever is not known to leave rows alone counts as changing them.

mod alter;
mod tokens;

use txtrail_schemas::{Effect, TableName};

use super::catalog::ForeignKey;
pub use alter::{Edit, Initial};
use tokens::{Cursor, Token, tokens};

#[derive(Debug, PartialEq)]
pub enum Statement {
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
    Harmless,
    /// It may change rows: of this table, if it plainly writes one, or of those that have one of these names.
    Unlogged {
        target: Option<TableName>,
        names: Vec<String>,
    },
}

#[derive(Debug, PartialEq)]
pub enum Ddl {
    /// Unless `replaces`, it did nothing if the table was there.
    Create {
        table: TableName,
        replaces: bool,
    },
    Drop(Vec<TableName>),
    DropSchema(String),
    /// One after the other.
    Rename(Vec<(TableName, TableName)>),
    Alter(TableName, Vec<Edit>),
}

impl Statement {
    /// The tables that it acts on, as they were called before.
    pub fn tables(&mut self) -> Vec<&mut TableName> {
        match self {
            Self::Truncate(table) | Self::Ddl(Ddl::Create { table, .. } | Ddl::Alter(table, _)) => vec![table],
            Self::Ddl(Ddl::Drop(tables)) => tables.iter_mut().collect(),
            Self::Ddl(Ddl::Rename(pairs)) => pairs.iter_mut().map(|(from, _)| from).collect(),
            Self::Unlogged { target, .. } => target.iter_mut().collect(),
            _ => Vec::new(),
        }
    }
}

/// `schema` is the session's. With `folds`, the server keeps tables' names in lower case.
pub fn parse(sql: &str, schema: &str, sql_mode: u64, folds: bool) -> Statement {
    let tokens = tokens(sql, sql_mode);
    let mut cursor = Cursor { rest: &tokens, schema, folds };
    if cursor.take("SET STATEMENT") {
        cursor = cursor.after("FOR").unwrap_or(cursor);
    }
    control(cursor).or_else(|| structure(cursor)).unwrap_or_else(|| Statement::Unlogged {
        target: target(cursor),
        names: tokens.iter().filter_map(Token::name).map(Into::into).collect(),
    })
}

/// The table and the edits of a text that is one `ALTER TABLE` and no more.
pub fn single_alter(sql: &str, schema: &str, folds: bool) -> Option<(TableName, Vec<Edit>)> {
    let tokens = tokens(sql, 0);
    let cursor = Cursor { rest: &tokens, schema, folds };
    let alone = cursor.after(";").is_none_or(|after| after.rest.is_empty());
    match structure(cursor)? {
        Statement::Ddl(Ddl::Alter(table, edits)) if alone && tokens.first()?.is("ALTER") => Some((table, edits)),
        _ => None,
    }
}

/// The foreign keys in the text of `SHOW CREATE TABLE` that change the table's rows.
pub fn cascading_keys(create: &str, schema: &str) -> Vec<ForeignKey> {
    let tokens = tokens(create, 0);
    let read = |item: Cursor| {
        let names = |list: Cursor| list.after("(")?.items().iter_mut().map(Cursor::name).collect::<Option<Vec<_>>>();
        let (own, mut other) = (item.after("FOREIGN KEY")?, item.after("REFERENCES")?);
        let [on_delete, on_update] = ["ON DELETE", "ON UPDATE"].map(|event| match item.after(event) {
            Some(rule) if { rule }.take("CASCADE") => Effect::Cascade,
            Some(rule) if { rule }.take("SET NULL") => Effect::SetNull,
            _ => Effect::None,
        });
        let key = ForeignKey {
            columns: names(own)?,
            parent: other.table()?,
            parent_columns: names(other)?,
            on_delete,
            on_update,
        };
        ((on_delete, on_update) != (Effect::None, Effect::None)).then_some(key)
    };
    let body = Cursor { rest: &tokens, schema, folds: false }.after("(");
    body.into_iter().flat_map(Cursor::items).filter_map(read).collect()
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
    const HARMLESS: [&str; 14] = [
        "CREATE",
        "ALTER",
        "DROP",
        "GRANT",
        "REVOKE",
        "FLUSH",
        "ANALYZE",
        "OPTIMIZE",
        "RELEASE",
        "INSTALL",
        "UNINSTALL",
        "RENAME USER",
        "SET PASSWORD",
        "SET DEFAULT ROLE",
    ];
    let alters = |table| Some(Ddl::Alter(table?, Vec::new()));
    let ddl = if it.take_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
        return it.table().map(Statement::Truncate);
    } else if it.take_any(&["CREATE TABLE", "CREATE OR REPLACE TABLE"]) {
        Ddl::Create { replaces: !it.take("IF NOT EXISTS"), table: it.table()? }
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
        alter::parse(it, false)?
    } else if it.take_any(&["ALTER IGNORE TABLE", "ALTER ONLINE IGNORE TABLE", "ALTER IGNORE ONLINE TABLE"]) {
        alter::parse(it, true)?
    } else if it.take_any(&["CREATE UNIQUE INDEX", "CREATE OR REPLACE UNIQUE INDEX", "DROP INDEX"]) {
        alters(it.after("ON")?.table())?
    } else if it.take("REPAIR") {
        let mut tables = it.after("TABLE")?.items().into_iter().filter_map(|mut item| item.table());
        Ddl::Alter(tables.next()?, tables.map(Edit::Exchange).chain([Edit::Rewrite]).collect())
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

#[cfg(test)]
mod tests {
    use super::*;

    fn read(sql: &str) -> Statement {
        parse(sql, "shop", 0, false)
    }

    fn table(name: &str) -> TableName {
        TableName::new("shop", name)
    }

    #[test]
    fn comments_and_quotes_hide_nothing() {
        assert_eq!(read("/* a */ # b\n truncate -- c\n `shop` . `t``s`"), Statement::Truncate(table("t`s")));
        assert_eq!(read("DROP /*!40005 TEMPORARY */ TABLE IF EXISTS `t`"), Statement::Harmless);
        assert_eq!(read("/*!50001 DROP TABLE a, b */"), Statement::Ddl(Ddl::Drop(vec![table("a"), table("b")])));
        assert_eq!(parse("SET STATEMENT a = 1 FOR TRUNCATE \"T\"", "shop", 4, true), Statement::Truncate(table("t")));
    }

    #[test]
    fn an_alter_is_read_clause_by_clause() {
        let sql =
            "ALTER TABLE t ADD (a decimal(9, 2) DEFAULT -1.5, b text COMMENT 'DEFAULT, x'), DROP `key`, DROP KEY k,
                   CHANGE c d int NOT NULL, ADD e datetime DEFAULT now(), ALGORITHM = COPY, TRUNCATE PARTITION p";
        let edits = vec![
            Edit::Add("a".into(), Initial::Constant("-1.5".into())),
            Edit::Add("b".into(), Initial::Implicit),
            Edit::Drop("key".into()),
            Edit::Modify("c".into()),
            Edit::Rename("c".into(), "d".into()),
            Edit::Add("e".into(), Initial::Unknown),
            Edit::Rewrite,
        ];
        assert_eq!(read(sql), Statement::Ddl(Ddl::Alter(table("t"), edits)));
    }

    #[test]
    fn what_is_not_understood_may_change_rows() {
        for sql in ["UPDATE a, b SET x = 1", "SELECT `shop`.`f`()", "LOAD DATA INFILE 'x' INTO TABLE t", "DO f()"] {
            assert!(matches!(read(sql), Statement::Unlogged { target: None, .. }), "{sql}");
        }
    }

    proptest::proptest! {
        #![proptest_config(crate::seeded(2000))]

        #[test]
        fn no_text_panics(sql in "(ALTER TABLE t |ADD |DEFAULT |RENAME |[-/*!M#'\"`\\\\(),.é1 \n]){0,20}", mode: u64) {
            parse(&sql, "shop", mode, false);
        }
    }
}
