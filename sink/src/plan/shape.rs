//! Decides whether the sink may write a table that someone else made or altered.
//!
//! Each target lists what sets a relation apart from an ordinary, durable table in which a statement does just what it
//! says. A table with any such obstacle is refused, by `check` and by a running sink alike.

use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Definition, TableName};

use super::structure::{Obstacle, Structure};

pub(crate) fn shape_refusal(table: &TableName, obstacle: &Obstacle) -> Error {
    let (what, help) = match obstacle {
        Obstacle::NoTable { what } => (
            format!("is {what}, not an ordinary table"),
            "make it one, or give the source's table another name with the sink's rename".into(),
        ),
        Obstacle::Unlogged { table } => (
            "is unlogged, in whole or in part, so a crash would empty it and keep the checkpoint".into(),
            format!("ALTER TABLE {table} SET LOGGED"),
        ),
        Obstacle::ForeignPartition { table } => (
            format!("has the foreign partition {table}, whose rows do not commit with the checkpoint"),
            "replace that partition by an ordinary table".into(),
        ),
        Obstacle::NoConstant { column } => (
            format!("has no column {column}, which the sink's constants name"),
            "add that column, and put it into the table's key and unique indexes".into(),
        ),
        Obstacle::RowSecurity => (
            "has row security, which may hide rows from the url's user".into(),
            "give that role BYPASSRLS, or disable row level security on the table".into(),
        ),
        Obstacle::Rule { name, .. } => (
            format!("has the rule {name}, which would rewrite some of the sink's statements and not others"),
            "drop or disable the rule; one that is not enabled ALWAYS or REPLICA is idle under constraints = \"skip\""
                .into(),
        ),
        Obstacle::RoutingTrigger { name } => (
            format!("has child tables, and its trigger {name} may send new rows there, where no change finds them"),
            "set constraints = \"skip\" or drop the trigger; to spread the rows, use PARTITION BY".into(),
        ),
    };
    Error::stop(format!("{table} in the target {what}")).help(help)
}

/// Fails unless the sink may insert into the table, as into a history table.
pub(crate) fn admit_inserts(table: &TableName, structure: &Structure) -> Result<()> {
    let found = structure.obstacles.iter().find(|it| !matches!(it, Obstacle::Rule { on_insert: false, .. }));
    found.map_or(Ok(()), |obstacle| Err(shape_refusal(table, obstacle)))
}

/// Fails unless the sink may also update and delete in the table.
pub(crate) fn admit_changes(table: &TableName, structure: &Structure) -> Result<()> {
    structure.obstacles.first().map_or(Ok(()), |obstacle| Err(shape_refusal(table, obstacle)))
}

/// How a replica keeps two rows from having the same key of the source.
#[derive(Debug, PartialEq)]
pub(crate) enum Uniqueness {
    /// An index does, or else the source has no key to go by.
    Enforced,
    /// Its unique index must include the columns that it is partitioned by. They are the source's, as are all its rows.
    Assumed,
}

/// Fails if a change, which finds its row by the source's key, could reach other rows too.
/// With `merges`, the replica may have rows that did not come from the source.
pub(crate) fn admit_key(
    table: &TableName,
    definition: &Definition,
    structure: &Structure,
    merges: bool,
) -> Result<Uniqueness> {
    let key: Vec<_> = definition.key_columns().map(|column| &*column.name).collect();
    let in_key = |name: &String| key.iter().any(|it| structure.same_name(it, name));
    let is_within_key = |index: &&Vec<String>| !index.is_empty() && index.iter().all(in_key);
    if let Some(index) = structure.unique_across_tenants.iter().find(is_within_key) {
        let why = format!("the key ({}) of the replica {table} lacks the sink's constants", index.join(", "));
        return Err(Error::stop(format!("{why}, so two tenants could not have the same key"))
            .help("put the constants' columns at the front of that key or unique index"));
    }
    if !definition.has_usable_key() || structure.unique_at_commit.iter().any(|index| index.iter().all(in_key)) {
        return Ok(Uniqueness::Enforced);
    }
    let in_source = |name: &String| definition.columns.iter().any(|it| structure.same_name(&it.name, name));
    let widens_key =
        |index: &Vec<String>| index.iter().all(in_source) && index.iter().filter(|it| in_key(it)).count() == key.len();
    if structure.partitioned && !merges && structure.unique_at_commit.iter().any(widens_key) {
        return Ok(Uniqueness::Assumed);
    }
    let (source, key) = (definition.table_name(), key.join(", "));
    Err(Error::stop(format!(
        "the key of {source}, ({key}), is not unique in the replica {table}, so one change could reach several rows"
    ))
    .help(format!(
        "create a unique index on ({key}) there, or give {source} a table of its own with the sink's rename"
    )))
}

#[cfg(test)]
mod tests {
    use txtrail_schemas::Kind;

    use super::*;
    use crate::fixtures::{column, definition, structure};

    #[test]
    fn a_key_is_unique_only_if_an_index_has_no_other_column() {
        let columns = (1..).zip(["a", "b", "day"]).map(|(id, name)| column(id, name, Kind::Text));
        let table = definition(columns.collect(), vec![0, 1]);
        let judge = |index: &[&str], partitioned, merges| {
            let unique_at_commit = vec![index.iter().map(|name| name.to_string()).collect()];
            let found = Structure { unique_at_commit, partitioned, ..structure(["a", "b", "day", "tenant"]) };
            admit_key(&table.table_name(), &table, &found, merges).ok()
        };
        assert_eq!(judge(&["B", "a"], false, true), Some(Uniqueness::Enforced));
        assert_eq!(judge(&["a"], false, true), Some(Uniqueness::Enforced));
        assert_eq!(judge(&["a", "b", "day"], true, false), Some(Uniqueness::Assumed));
        assert_eq!(judge(&["a", "b", "day"], true, true), None);
        assert_eq!(judge(&["a", "b", "day"], false, false), None);
        assert_eq!(judge(&["a", "day"], true, false), None);
        assert_eq!(judge(&["a", "b", "tenant"], true, false), None);
    }
}
