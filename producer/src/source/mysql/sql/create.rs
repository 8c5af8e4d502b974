//! Reads of `SHOW CREATE TABLE` what the catalog's views hide from a user who may only read, or spell by flavor.

use txtrail_runtime::config::short_hash;
use txtrail_runtime::db::mysql::Flavor;
use txtrail_schemas::{Effect, TableName};

use super::declaration;
use super::tokens::{Cursor, INDEXES, Syntax, Token, tokens};

/// What only a table's `CREATE TABLE` says of a column.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Declared {
    /// As SQL.
    pub default: Option<String>,
    pub generated: Option<Generated>,
}

/// A generated column's expression.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Generated {
    /// Its words, among which are the names of the columns that it reads.
    pub inputs: Vec<String>,
    pub digest: String,
}

/// A foreign key that changes its table's rows.
#[derive(Clone, Debug)]
pub(crate) struct ForeignKey {
    pub columns: Vec<String>,
    pub parent: TableName,
    pub parent_columns: Vec<String>,
    pub on_delete: Effect,
    pub on_update: Effect,
}

pub(crate) struct CreateTable {
    pub columns: Vec<(String, Declared)>,
    /// Those that change the table's rows.
    pub foreign_keys: Vec<ForeignKey>,
    /// The tables beneath it, if it is a MERGE table.
    pub merge_members: Vec<TableName>,
}

impl CreateTable {
    pub(crate) fn parse(sql: &str, schema: &str, flavor: Flavor) -> Self {
        let tokens = tokens(sql, Syntax { flavor, sql_mode: 0, folds_names: false });
        let statement = Cursor { rest: &tokens, schema, folds: false };
        let items = statement.after("(").map(Cursor::items).unwrap_or_default();
        Self {
            columns: items.iter().filter_map(|item| column(*item, &items)).collect(),
            foreign_keys: items.into_iter().filter_map(cascading_key).collect(),
            merge_members: merge_members(statement).unwrap_or_default(),
        }
    }
}

/// Returns the tables in the statement's `UNION` option.
pub(crate) fn merge_members(statement: Cursor) -> Option<Vec<TableName>> {
    let list = statement.after("UNION = (").or_else(|| statement.after("UNION ("))?;
    Some(list.items().iter_mut().filter_map(Cursor::table).collect())
}

/// Reads the expression in a column's declaration, if it has one.
pub(super) fn generated(item: Cursor) -> Option<Generated> {
    item.after("AS (")?.items().into_iter().next().map(|expression| Generated {
        inputs: expression.rest.iter().filter_map(Token::name).map(Into::into).collect(),
        digest: short_hash(&print(expression.rest)),
    })
}

fn column(mut item: Cursor, all: &[Cursor]) -> Option<(String, Declared)> {
    if item.take_any(&INDEXES) {
        return None;
    }
    let name = item.name()?;
    // A row's period starts anew when any of its values changes.
    let generated = generated(item).or_else(|| {
        let inputs = all.iter().filter_map(|other| other.rest.first()?.name()).map(Into::into);
        item.has("AS ROW START").then(|| Generated { inputs: inputs.collect(), digest: String::new() })
    });
    let default = item.after("DEFAULT").and_then(|mut rest| declaration::take_value(&mut rest)).map(print);
    Some((name, Declared { default: default.filter(|sql| sql != "NULL" && generated.is_none()), generated }))
}

fn print(tokens: &[Token]) -> String {
    let mut sql = String::new();
    for (at, token) in tokens.iter().enumerate() {
        let needs_space = at > 0 && token.name().is_some() && !matches!(tokens[at - 1], Token::Mark(_));
        sql += &format!("{}{token}", if needs_space { " " } else { "" });
    }
    sql
}

fn cascading_key(item: Cursor) -> Option<ForeignKey> {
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
}
