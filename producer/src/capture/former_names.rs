//! Keeps `[[source.table]]` rules on renamed tables and columns across an accepted gap.
//!
//! A gap voids what the producer knows of its tables, and with it the names by which a rule still applied. So those names
//! are carried into the new stream's state, and each session turns them into rules for today's names.

use std::sync::Arc;

use txtrail_log::state::entry;
use txtrail_runtime::config::Config;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Definition;

use super::rules::{Rules, TableNames};

pub(crate) const KEY: &str = "former_names/1";

/// Adds the names from before an earlier gap.
fn extend(names: &mut TableNames, earlier: &TableNames) {
    fn join<T: Clone + PartialEq>(later: &mut Vec<T>, earlier: &[T]) -> bool {
        let is_same = earlier.last().is_some_and(|name| later.contains(name));
        let lacking: Vec<_> = earlier.iter().filter(|name| is_same && !later.contains(name)).cloned().collect();
        later.splice(..0, lacking);
        is_same
    }
    if join(&mut names.table, &earlier.table) {
        for names in &mut names.columns {
            earlier.columns.iter().for_each(|earlier| _ = join(names, earlier));
        }
    }
}

pub(crate) fn has_rule(config: &Config, names: &TableNames) -> bool {
    !Rules::of(&config.source.table, &names.table).all().is_empty()
}

fn stored(state: &ProducerState) -> Result<Vec<TableNames>> {
    Ok(entry(state, KEY)?.unwrap_or_default())
}

/// Returns the configuration, with a rule for each table that one reached by a name from before a gap.
pub(crate) fn inherit(config: &Arc<Config>, state: &ProducerState) -> Result<Arc<Config>> {
    Ok(with_rules(config, &stored(state)?))
}

pub(crate) fn with_rules(config: &Arc<Config>, tables: &[TableNames]) -> Arc<Config> {
    let mut inherited = Config::clone(config);
    tables.iter().for_each(|names| inherited.source.follow_renames(&names.table, &names.columns));
    Arc::new(inherited)
}

/// Returns the names to keep of a stream that ends in a gap. `known` are those that its source had noted, and `present`
/// reads today's tables. Fails if what a rule holds back may have been renamed within the gap, where no one saw it.
pub(crate) async fn carry_over(
    config: &Arc<Config>,
    state: &ProducerState,
    mut known: Vec<TableNames>,
    present: impl AsyncFnOnce(Arc<Config>) -> Result<Vec<Definition>>,
) -> Result<Vec<TableNames>> {
    for earlier in stored(state).unwrap_or_default() {
        known.iter_mut().for_each(|names| extend(names, &earlier));
        if !known.iter().any(|names| earlier.table.last().is_some_and(|name| names.table.contains(name))) {
            known.push(earlier);
        }
    }
    let mut kept = known.clone();
    kept.retain(|names| has_rule(config, names));
    if !kept.is_empty() {
        let mut unruled = Config::clone(config);
        unruled.source.table = Default::default();
        let present = present(Arc::new(unruled)).await?;
        let inherited = with_rules(config, &kept);
        kept.iter().try_for_each(|names| refuse_unseen_rename(&inherited, names, &known, &present))?;
    }
    kept.retain(|it| it.table.len() > 1 || it.columns.iter().any(|names| names.len() > 1));
    Ok(kept)
}

fn refuse_unseen_rename(config: &Config, old: &TableNames, known: &[TableNames], present: &[Definition]) -> Result<()> {
    let is_known_as = |names: &TableNames, table: &Definition| names.table.last() == Some(&table.table_name());
    let columns =
        |table: &Definition| Vec::from_iter(table.columns.iter().chain(&table.computed).map(|it| it.name.clone()));
    let rules_of = |table: &Definition| Rules::of(&config.source.table, &[table.table_name()]);
    let captures = |table: &Definition, column: &str| rules_of(table).show(&[column.into()]);
    let unknown = || present.iter().filter(|table| !known.iter().any(|names| is_known_as(names, table)));
    let same = present.iter().find(|table| is_known_as(old, table));
    let latest = || old.columns.iter().filter_map(|names| names.last());
    let rules = Rules::of(&config.source.table, &old.table);
    for left_out in old.columns.iter().filter(|names| !rules.show(names)).filter_map(|names| names.last()) {
        let suspect = match same {
            Some(table) if columns(table).contains(left_out) => None,
            Some(table) => (columns(table).into_iter())
                .find(|column| !latest().any(|it| it == column) && captures(table, column))
                .map(|column| (table, column)),
            None => unknown()
                .find(|table| columns(table).contains(left_out) && captures(table, left_out))
                .map(|table| (table, left_out.clone())),
        };
        if let Some(((table, column), former)) = suspect.zip(old.table.last()) {
            let table = table.table_name();
            return Err(Error::stop(format!(
                "the column {left_out} of {former}, which was left out or masked, is gone since the gap, and may now be the column {column} of {table}"
            ))
            .help(format!(
                "name {column} in the exclude_columns or the mask of {table}; if it is another column, you may take it out again after one start"
            )));
        }
    }
    let filtered: Vec<_> = old.columns.iter().filter(|it| rules.filter_by(it)).filter_map(|it| it.last()).collect();
    let is_suspect = |table: &&Definition| {
        !rules_of(table).filter_rows() && filtered.iter().all(|name| columns(table).contains(name))
    };
    match unknown().find(is_suspect).zip(old.table.last()).filter(|_| same.is_none() && !filtered.is_empty()) {
        None => Ok(()),
        Some((table, former)) => {
            let table = table.table_name();
            Err(Error::stop(format!("{former}, which had a where, is gone since the gap, and may now be {table}"))
                .help(format!(
                    "give {table} that where; if it is another table, give it where = \"TRUE\" for one start"
                )))
        }
    }
}
