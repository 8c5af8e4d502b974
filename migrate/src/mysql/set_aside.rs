//! Stores a source's triggers and events in a table and drops them, since no session can keep them idle.
//!
//! The table is written, in one transaction, before anything is dropped. Whoever reads the database as a source counts
//! its rows among the triggers and events, so nothing is lost at any moment. A plan that has the database as its target
//! creates them from these rows, and then drops the table.

use txtrail_runtime::db::mysql::literal;
use txtrail_runtime::{Error, Result, failpoint};

use super::catalog::Catalog;
use super::connection::{Connection, Pool};
use super::program::{Program, Sort};
use super::{CUTOVER_CONNECTIONS, check};

pub(super) const TABLE: &str = "txtrail_set_aside";
const VERSION: &str = "1";

pub(super) fn applies_to(program: &Program) -> bool {
    matches!(program.sort, Sort::Trigger | Sort::Event)
}

pub(super) async fn read(connection: &mut Connection) -> Result<Vec<Program>> {
    let rows = connection.rows(&format!("SELECT version, definition FROM {TABLE} ORDER BY position")).await?;
    let parse = |row: &Vec<String>| match &*row[0] {
        VERSION => serde_json::from_str(&row[1]).map_err(|error| {
            Error::stop(format!("a row of {TABLE} cannot be read: {error}")).help("correct or delete that row")
        }),
        other => Err(Error::newer_format(format!("{TABLE} has version {other} of its format"))),
    };
    rows.iter().map(parse).collect()
}

pub(super) async fn store_and_drop(source: &mut Pool) -> Result<()> {
    let catalog = Catalog::read_triggers(source.first()).await?;
    check::can_restore(&catalog)?;
    let programs = catalog.with_set_aside();
    if programs.is_empty() {
        return Ok(());
    }
    let mut rows = Vec::new();
    for (position, program) in programs.iter().enumerate() {
        let definition = serde_json::to_string(program).map_err(|error| Error::stop(error.to_string()))?;
        rows.push(format!("INSERT INTO {TABLE} VALUES ({position}, {VERSION}, {})", literal(&definition)));
    }
    let create = format!(
        "CREATE TABLE IF NOT EXISTS {TABLE} (position int PRIMARY KEY, version int NOT NULL, definition longtext NOT NULL)
         ENGINE = InnoDB CHARACTER SET utf8mb4 COMMENT 'Triggers and events that txtrail restores at the cutover back'"
    );
    let statements = [vec![create, "BEGIN".into(), format!("DELETE FROM {TABLE}")], rows, vec!["COMMIT".into()]];
    source.first().results_of(statements.concat()).await?;
    failpoint("cutover.after_storing_triggers");
    let drop = async |connection: &mut Connection, program: &Program| {
        let dropped = connection.run(&program.drop_statement().into()).await;
        dropped.map(drop).map_err(|error| error.context(format!("cannot set the {} aside", program.describe())))
    };
    source.each(CUTOVER_CONNECTIONS, &programs, drop).await
}
