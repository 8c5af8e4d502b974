//! Looks at the source as a start would, and changes nothing.

use std::sync::Arc;

use txtrail_runtime::config::{Config, Url};
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::Definition;

use super::{mysql, postgres, sqlite};

/// Returns the tables that would be captured.
pub async fn check_source(config: &Arc<Config>, findings: &mut Findings) -> Result<Vec<Definition>> {
    let tables = match config.source.url()? {
        Url::Postgres(address) => postgres::check(config, &address, findings).await?,
        Url::MySql(address) => mysql::check(config, &address, findings).await?,
        Url::Sqlite(path) => sqlite::check(config, &path, findings)?,
    };
    if tables.is_empty() {
        findings.warn("there is no table to capture", "see source.tables, source.exclude and the user's privileges");
    }
    for table in tables.iter().filter(|table| table.key.is_empty()) {
        findings.warn(
            format!("{} has no key, so a target finds its rows by all their values, which is slow", table.table_name()),
            "add a primary key, or name unique columns as `key` in its [[source.table]]",
        );
    }
    Ok(tables)
}

/// Takes the script out of the stop that `manage = false` makes, whose help has it after one line of words.
pub(super) fn note_script(config: &Config, stop: &Error, findings: &mut Findings) {
    findings.setup.extend(stop.advice().and_then(|help| help.split_once('\n')).map(|(_, script)| script.into()));
    if !config.source.manage {
        findings.problem(unprepared());
    }
}

pub(super) fn unprepared() -> Error {
    Error::stop("the source is not prepared for capture, and manage = false")
        .help("have a DBA run the source's setup, which is printed here")
}
