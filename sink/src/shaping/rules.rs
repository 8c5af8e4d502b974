//! Finds the `[[sink.table]]`s of a table and the columns that they keep, and the rules that have missed their table.

use txtrail_runtime::config::{SinkConfig, SinkTableConfig, is_near, suggest};
use txtrail_runtime::shaping::NO_COLUMN;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Column;

use super::table::apply;
use crate::plan::Provenance;

fn reaches(rule: &SinkTableConfig, table: &Provenance) -> bool {
    table.names().any(|name| rule.name().matches(&name))
}

/// Tells whether a table has a `keep`, which has to follow its renames as the other rules do.
pub(super) fn has_keep(settings: &SinkConfig, table: &Provenance) -> bool {
    settings.table.iter().any(|rule| rule.keep.is_some() && reaches(rule, table))
}

/// Lists the rules that shape a table, by any name that it has had.
pub(super) fn rules_of<'a>(settings: &'a SinkConfig, table: &Provenance) -> Vec<&'a SinkTableConfig> {
    settings.table.iter().filter(|rule| rule.shapes() && reaches(rule, table)).collect()
}

/// Finds the columns that have or had a name: as it is written or, failing that, in any case.
pub(super) fn named<'a>(table: &'a Provenance, name: &str) -> Vec<&'a Column> {
    let having = |is_it: &dyn Fn(&String) -> bool| {
        Vec::from_iter(table.columns().filter(|column| table.names_of(column).any(is_it)))
    };
    Some(having(&|own| own == name))
        .filter(|found| !found.is_empty())
        .unwrap_or_else(|| having(&|own| own.to_lowercase() == name.to_lowercase()))
}

pub(super) fn keeps(rule: &SinkTableConfig, table: &Provenance, column: &Column) -> bool {
    let is_it = |name: &str| {
        table.names_of(column).any(|own| own.to_lowercase() == name.to_lowercase())
            && named(table, name).iter().any(|it| it.id == column.id)
    };
    rule.columns.as_ref().is_none_or(|listed| listed.iter().any(|name| is_it(name)))
        && !rule.exclude_columns.iter().any(|name| is_it(name))
}

/// Fails if a rule for one table lists a column that is not there. One for many tables may list those of any of them.
pub(super) fn admit_columns(rule: &SinkTableConfig, table: &Provenance) -> Result<()> {
    let mut listed = rule.columns.iter().flat_map(|names| names.iter()).chain(rule.exclude_columns.iter());
    let Some(name) = listed.find(|name| rule.name().is_exact() && named(table, name).is_empty()) else { return Ok(()) };
    let hint = suggest(name, &Vec::from_iter(table.columns().map(|column| &*column.name)));
    Err(Error::config(format!("there is no column {}", &**name))
        .with_code(NO_COLUMN)
        .context(format!("the rules of {}", table.raw.table_name()))
        .help(format!("correct the rule or take it out; {hint}")))
}

/// A rule that matches no table.
pub(crate) struct Unmatched {
    pub error: Error,
    /// It names a table outright.
    pub is_mistake: bool,
    /// A table that is there may be the one that is meant, so no row may be written.
    pub is_urgent: bool,
}

/// Finds the rules that match none of the `past` tables, nor of the `present` ones.
pub(crate) fn find_unmatched(settings: &SinkConfig, present: &[&Provenance], past: &[&Provenance]) -> Vec<Unmatched> {
    let known = || present.iter().chain(past).filter(|table| !table.is_lost);
    let unmatched = settings.table.iter().filter(|rule| !known().any(|table| reaches(rule, table)));
    let judge = |rule: &SinkTableConfig| {
        let (name, rows) = (rule.name().to_string(), rule.row_rules());
        let names_columns = rows.filter.is_some() || !rows.masks.is_empty() || !rule.exclude_columns.is_empty();
        let is_named_alike = |table: &Provenance| is_near(name.rsplit('.').next().unwrap_or(&name), &table.raw.name);
        let fits = |table: &Provenance| {
            (names_columns || rule.columns.as_ref().is_some_and(|it| it.len() > 1))
                && apply(settings, &[rule], table).is_ok()
        };
        let is_bare = |table: &Provenance| {
            let has_own = rules_of(settings, table).iter().any(|it| it.name().is_exact());
            !has_own && settings.takes(&table.raw.table_name())
        };
        let may_err = rule.shapes() && rule.name().is_exact();
        let meant = present.iter().find(|table| {
            may_err
                && settings.takes(&table.raw.table_name())
                && is_named_alike(table)
                && (is_bare(table) || fits(table))
        });
        let meant = meant.or_else(|| present.iter().find(|table| may_err && is_bare(table) && fits(table)));
        let hint = meant.map_or("correct the name.".into(), |it| format!("did you mean `{}`?", it.raw.table_name()));
        let help = format!("{hint} The name of a table that is yet to come needs a star");
        let error = Error::config(format!("[[sink.table]] names {name}, which is no captured table"));
        Unmatched {
            error: error.context(rule.line()).help(help),
            is_mistake: rule.name().is_exact(),
            is_urgent: meant.is_some(),
        }
    };
    unmatched.map(judge).collect()
}
