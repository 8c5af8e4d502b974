//! Finds out whether the reload that follows a wider type has changed any row, so that `history as-of` can pass it.
//!
//! The replica has stood still since the reload was announced. If it has the loaded rows once the change table's rows
//! since then are applied to it, the source has changed nothing that it did not log. Sums of hashes show that.

use std::hash::{BuildHasher, RandomState};

use txtrail_runtime::Result;
use txtrail_runtime::config::OutputKind;
use txtrail_schemas::{TableId, Value, cells};

use super::driver::SqlWrite;
use super::writer::Writer;
use crate::destination::Flow;
use crate::plan::history::ct;
use crate::plan::{Catalog, Comparison, Field, Query, Reload, ReplicaState, TableRecord};

/// Tells whether the table is being reloaded with the columns and key that its replica has, some of them wider.
pub(super) fn is_widened(catalog: &Catalog, record: &TableRecord) -> bool {
    let (Some(_), Some(replica), definition) = (&record.reload, &record.replica, &record.definition) else {
        return false;
    };
    let stored: Vec<_> = replica.columns.iter().filter(|it| it.expression.is_none()).collect();
    let pairs = || stored.iter().zip(&definition.columns);
    record.state == ReplicaState::Loading
        && !catalog.settings().writes(OutputKind::Versions)
        && stored.len() == definition.columns.len()
        && pairs().all(|(old, new)| old.id == new.id && new.data_type.holds(&old.data_type))
        && pairs().any(|(old, new)| old.data_type != new.data_type)
}

/// Compares the rows of a load that has just ended, and notes the outcome in its record.
pub(super) async fn compare(Writer { transaction, tables, .. }: &mut Writer, table: TableId) -> Flow {
    if !is_widened(tables.catalog(), tables.catalog().get(table)?) {
        return Ok(());
    }
    tables.open(transaction, table).await?;
    let (record, open) = (tables.catalog().get(table)?, &tables.open_tables()[&table]);
    let (Some(reload), Some(replica), Some(shadow), Some(changes)) =
        (&record.reload, &record.replica, &open.rows, &open.ct)
    else {
        return Ok(());
    };
    let structure = transaction.inspect(&replica.name).await?.unwrap_or_default();
    let loaded: Vec<_> = (0..open.width).map(|place| shadow.field(place).clone()).collect();
    let in_replica = |(column, field): (&txtrail_schemas::Column, &Field)| {
        Some(Field { column: structure.column(&replica.column(column.id)?.name)?.clone(), ..field.clone() })
    };
    let stored: Option<Vec<_>> = record.definition.columns.iter().zip(&loaded).map(in_replica).collect();
    let headers = &changes.layout.insert.set;
    let logged = (0..open.width).map(|place| changes.layout.field(place));
    let logged: Option<Vec<_>> = [headers.get(ct::OPERATION)].into_iter().chain(logged).map(|it| it.cloned()).collect();
    let (Some(stored), Some(logged)) = (stored, logged) else { return Ok(()) };

    let since = vec![headers[0].test(Comparison::AtLeast, Value::text(&reload.since))];
    let since =
        Query { tests: since, estimated_rows: Some(u64::MAX), ..Query::new(&changes.layout.insert.table, &logged) };
    let queries = [Query::new(&replica.name, &stored), since, Query::new(&shadow.insert.table, &loaded)];
    let mut is_unchanged = false;
    // If they cannot be read, the reload counts as a change.
    _ = transaction.attempt(async |target| add_up(target, &queries).await.map(|it| is_unchanged = it)).await?;
    let record = TableRecord { reload: Some(Reload { is_unchanged, ..reload.clone() }), ..record.clone() };
    Ok(tables.save(transaction, record).await?)
}

/// Tells whether the stored rows and the logged changes add up to the loaded rows.
async fn add_up(target: &mut dyn SqlWrite, [stored, logged, loaded]: &[Query<'_>; 3]) -> Result<bool> {
    let (hasher, mut sum) = (RandomState::new(), 0u64);
    let mut add = |row: &[u8], sign: i64| {
        sum = sum.wrapping_add(hasher.hash_one(row).wrapping_mul(sign as u64));
        Ok(())
    };
    target.scan(stored, &mut |row| add(row, 1)).await?;
    target.scan(loaded, &mut |row| add(row, -1)).await?;
    let mut add_change = |row: &[u8]| match cells(row).next() {
        Some((Value::Text(b"BEFOREIMAGE" | b"DELETE"), operation)) => add(&row[operation.len()..], -1),
        // A truncate's row is in neither table, so nothing adds up.
        other => add(&row[other.map_or(0, |(_, operation)| operation.len())..], 1),
    };
    target.scan(logged, &mut add_change).await?;
    Ok(sum == 0)
}
