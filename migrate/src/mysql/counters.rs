//! Sets the target's auto-increment counters and sequences. None is ever set back.
//!
//! A counter lags where the source's last rows were deleted, or a statement took more values than it used. Each such one
//! takes an `ALTER TABLE` of its own: with any other clause beside it, even a foreign key, MySQL rebuilds the table.

use std::collections::BTreeMap;

use futures_util::future::try_join;
use txtrail_producer::is_own_name;
use txtrail_runtime::db::mysql::identifier;
use txtrail_runtime::{Error, Result};

use super::CUTOVER_CONNECTIONS;
use super::connection::{Connection, Pool, Row};

const COUNTERS: &str = "SELECT TABLE_NAME, TABLE_TYPE, AUTO_INCREMENT FROM information_schema.TABLES
    WHERE TABLE_SCHEMA = DATABASE() AND TABLE_TYPE <> 'VIEW'";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Scope {
    Counters,
    WithSequences,
}

pub(super) async fn copy(source: &mut Connection, target: &mut Pool, scope: Scope) -> Result<usize> {
    let (at_source, at_target) = try_join(source.rows(COUNTERS), target.first().rows(COUNTERS)).await?;
    let next = |row: &Row| row[2].parse::<u64>().ok();
    let at_target: BTreeMap<_, _> = at_target.iter().map(|row| (&row[0], next(row).unwrap_or(1))).collect();
    let shared = at_source.iter().filter(|row| !is_own_name(&row[0]) && at_target.contains_key(&row[0]));
    let (sequences, tables): (Vec<_>, Vec<_>) =
        shared.partition(|row| row[1] == "SEQUENCE" && scope == Scope::WithSequences);
    let counters: Vec<_> = tables.iter().filter_map(|row| Some((&row[0], next(row)?))).collect();

    let behind = counters.iter().filter(|(table, next)| at_target[table] < *next);
    let mut statements: Vec<_> =
        behind.map(|(table, next)| format!("ALTER TABLE {} AUTO_INCREMENT = {next}", identifier(table))).collect();
    // The values that the source has in its cache are skipped, as after a restart. A sequence may have run out.
    let state = |row: &&Row| {
        format!(
            "SELECT greatest(minimum_value, least(maximum_value, next_not_cached_value)),
                 next_not_cached_value NOT BETWEEN minimum_value AND maximum_value, cycle_count FROM {}",
            identifier(&row[0])
        )
    };
    for (row, state) in sequences.iter().zip(source.results_of(sequences.iter().map(state).collect()).await?) {
        statements.push(format!("DO SETVAL({}, {})", identifier(&row[0]), state.concat().join(", ")));
    }
    let set = async |connection: &mut Connection, sql: &String| {
        connection
            .run(&sql.clone().into())
            .await
            .map(drop)
            .map_err(|error: Error| error.context(format!("cannot run {sql}")))
    };
    target.each(CUTOVER_CONNECTIONS, &statements, set).await?;
    Ok(counters.len() + sequences.len())
}
