//! Judges constants that are not those which a sink's tables were written with.
//!
//! txtrail never relabels rows itself, since a slip in the settings would then hand them to another tenant. It takes the
//! new constants once the user has done that: no row is left behind, and no other sink has the new ones.

use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

use super::claims::Claims;
use crate::plan::{Constants, Query, Scope, Structure, TableRecord, constants_of};
use crate::sql::database::Database;
use crate::sql::driver::{SqlRead, list};

fn difference(old: &Constants, new: &Constants) -> String {
    let [old, new] = [old, new].map(|all| match list(all, |(name, text)| format!("{name} = {text}")) {
        text if text.is_empty() => "no constants".into(),
        text => text,
    });
    format!("the sink's tables were written with {old}, and its settings have {new}")
}

/// Fails unless the sink has run with these settings' constants.
pub(crate) fn expect_unchanged<'a>(
    settings: &SinkConfig,
    mut records: impl Iterator<Item = &'a TableRecord>,
) -> Result<()> {
    let new = constants_of(settings);
    records.find(|record| record.constants != new).map_or(Ok(()), |record| {
        Err(Error::stop(difference(&record.constants, &new))
            .help("use the configuration that the sink runs with, or start the sink with this one first"))
    })
}

/// Fails unless the records' tables are ready for the settings' constants.
pub(crate) async fn admit_change(database: &Database, records: &[TableRecord]) -> Result<()> {
    let new = constants_of(database.settings());
    if records.iter().all(|record| record.constants == new) {
        return Ok(());
    }
    let mut target = database.connect_to_all_tenants().await?;
    let claims = Claims::read(&mut *target, database.owner(), database.settings()).await?;
    for mut record in records.iter().filter(|record| record.constants != new).cloned() {
        let old = std::mem::take(&mut record.constants);
        for table in record.outputs_mut().map(|table| &table.name) {
            let Some(structure) = target.inspect(table).await? else { continue };
            if let Some(why) = obstacle(&mut *target, table, &structure, [&old, &new]).await? {
                return Err(Error::stop(difference(&old, &new)).detail(format!("{table} {why}")).help(
                    "put the constants back; or give this sink's rows the new ones in each replica and history table, \
                     as docs/tenants.md shows, and start again",
                ));
            }
            claims.admit(&target.dialect().naming, table)?;
        }
    }
    Ok(())
}

/// Says why a table is not ready, if it is not.
async fn obstacle(
    target: &mut dyn SqlRead,
    table: &TableName,
    structure: &Structure,
    [old, new]: [&Constants; 2],
) -> Result<Option<String>> {
    if let Some(name) = new.keys().find(|name| structure.column(name).is_none()) {
        return Ok(Some(format!("has no column {name}")));
    }
    let mut left = old.clone();
    left.retain(|name, _| structure.column(name).is_some());
    if let Some(name) = left.keys().find(|name| !new.keys().any(|it| structure.same_name(it, name))) {
        return Ok(Some(format!("still has the column {name}")));
    }
    // With the old columns renamed or dropped, nothing is left to find old rows by.
    if left.is_empty() && !old.is_empty() {
        return Ok(None);
    }
    // A column that has been given a type for the new value may be unable to hold the old one.
    let (Ok(before), after) = (Scope::new(&left, table, structure), Scope::new(new, table, structure)?) else {
        return Ok(None);
    };
    let (wanted, mut counts) = (Vec::from_iter(after.values().map(|(field, _)| field.clone())), [0u64; 2]);
    let queries = [before.tests().collect(), before.tests().chain(after.tests()).collect()];
    for (tests, count) in queries.into_iter().zip(&mut counts) {
        let mut add = |_: &[u8]| {
            *count += 1;
            Ok(())
        };
        target.scan(&Query { tests, estimated_rows: Some(u64::MAX), ..Query::new(table, &wanted) }, &mut add).await?;
    }
    Ok((counts[0] > counts[1]).then(|| format!("has {} rows that would be left behind", counts[0] - counts[1])))
}
