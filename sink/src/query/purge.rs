//! Deletes old history beside a running sink.
//!
//! The events that say so are durable before the first row goes. Each step then deletes up to one tick of the clock in
//! every table at once, and a transaction's changes share their tick, so none is ever left in part.

use std::collections::BTreeSet;

use txtrail_runtime::Result;
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_schemas::{Row, TableName, Value};

use super::position::utc;
use super::purge_versions::EndedVersions;
use super::snapshot::Snapshot;
use super::table::field;
use crate::plan::history::{acd, ct};
use crate::plan::{ChangeSeq, Checks, Comparison, Query, TableRecord, TargetTable, Test, Write};
use crate::sql::driver::{Condition, Durability, SqlRead, SqlWrite, Trim, write_alone};
use crate::sql::{Database, OwnTable, Owner, Store, text_at};

const STEP_CHANGES: u64 = 5000;

#[derive(Clone, Copy, PartialEq)]
#[non_exhaustive]
pub enum Purge {
    Delete,
    /// Only count what would be deleted.
    Count,
}

pub struct Purged {
    /// Each change table or versions table that had such rows, and how many.
    pub change_tables: Vec<(String, u64)>,
    /// How many transactions went from `transactions` and the ACD tables.
    pub acd_transactions: u64,
}

/// The rows to delete from one table.
struct PurgeRange {
    table: TableName,
    seq: String,
    first: ChangeSeq,
    last: ChangeSeq,
    rows: u64,
}

#[derive(Default)]
struct Plan {
    /// The rows to delete from each change table, with the name of its table in the source.
    change_tables: Vec<(TableName, PurgeRange)>,
    transactions: Option<PurgeRange>,
    acd_tables: Vec<TableName>,
    /// Where each step ends.
    steps: BTreeSet<ChangeSeq>,
}

pub(crate) async fn purge(database: &Database, config: &Config, before_micros: i64, how: Purge) -> Result<Purged> {
    let mut snapshot = Snapshot::take(database, config).await?;
    let (end, records) = (ChangeSeq::new(before_micros, 0).min(snapshot.head().next()), snapshot.records().to_vec());
    let (store, reader) = snapshot.reader().parts();
    let plan = Plan::read(reader, store, database.settings(), &records, &end.to_string()).await?;
    let mut versions = Vec::new();
    for record in &records {
        versions.extend(EndedVersions::find(reader, database.settings(), record, before_micros).await?);
    }
    reader.rollback().await?;
    if how == Purge::Delete && !versions.is_empty() {
        let mut target = database.connect().await?;
        for ended in &versions {
            ended.delete(&mut *target, store).await?;
        }
    }
    if how == Purge::Delete && (!plan.change_tables.is_empty() || plan.transactions.is_some()) {
        let (mut target, mut from) = (database.connect().await?, ChangeSeq::default());
        write_alone(&mut *target, &plan.events(store, before_micros), Durability::Durable).await?;
        for &to in plan.steps.range(..end).chain([&end]) {
            target.begin(Checks::EachChange, None).await?;
            plan.delete(&mut *target, store, database.owner(), from..to, before_micros).await?;
            target.commit(if to == end { Durability::Durable } else { Durability::Deferred }).await?;
            from = to;
        }
    }
    let change_tables = plan.change_tables.iter().map(|(_, it)| (it.table.to_string(), it.rows));
    let change_tables = change_tables.chain(versions.iter().map(|it| (it.table.to_string(), it.rows))).collect();
    Ok(Purged { change_tables, acd_transactions: plan.transactions.map_or(0, |it| it.rows) })
}

fn is_before<'a>(transactions: &'a OwnTable, end: &'a str) -> Option<Test<'a>> {
    Some(transactions.field("change_seq").test(Comparison::Below, Value::text(end)))
}

/// Counts the rows of a query, and adds the steps that they need. It wants a `change_seq`, and may want the number of
/// changes that the row stands for.
async fn measure(
    target: &mut dyn SqlRead,
    query: Query<'_>,
    steps: &mut BTreeSet<ChangeSeq>,
) -> Result<Option<PurgeRange>> {
    let (mut ends, mut rows, mut changes) = (None, 0, 0);
    let mut count = |row: &[u8]| {
        let row = Row::from_encoded(row.to_vec());
        let seq = ChangeSeq::stored(&text_at(&row, 0))?;
        ends.get_or_insert((seq, seq)).1 = seq;
        (rows, changes) = (rows + 1, changes + text_at(&row, 1).parse().unwrap_or(1));
        if changes >= STEP_CHANGES {
            steps.insert(seq.next_tick());
            changes = 0;
        }
        Ok(())
    };
    let query = Query { order: &query.wanted[..1], ..query };
    target.scan(&query, &mut count).await?;
    let (table, seq) = (query.table.clone(), query.wanted[0].column.name.clone());
    Ok(ends.map(|(first, last)| PurgeRange { table, seq, first, last, rows }))
}

impl Plan {
    async fn read(
        target: &mut dyn SqlRead,
        store: &Store,
        settings: &SinkConfig,
        records: &[TableRecord],
        end: &str,
    ) -> Result<Self> {
        let (mut plan, header) = (Self::default(), ct::headers(&settings.ct, &target.dialect().naming).swap_remove(0));
        for record in records {
            if let Some(table) = &record.acd
                && target.inspect(&table.name).await?.is_some()
            {
                plan.acd_tables.push(table.name.clone());
            }
            let Some(TargetTable { name, .. }) = &record.ct else { continue };
            let Some(structure) = target.inspect(name).await? else { continue };
            let seq = [field(name, &structure, &header)?.1];
            let query =
                Query { tests: vec![seq[0].test(Comparison::Below, Value::text(end))], ..Query::new(name, &seq) };
            let range = measure(target, query, &mut plan.steps).await?;
            plan.change_tables.extend(range.map(|it| (record.definition.table_name(), it)));
        }
        let (own, wanted) = (store.transactions(), store.transactions().fields(&["change_seq", "changes"]));
        plan.transactions = measure(target, own.query(&wanted, is_before(own, end)), &mut plan.steps).await?;
        Ok(plan)
    }

    /// Makes the events. Each is just after the last row that goes, so a reader who has come that far has lost nothing.
    fn events(&self, store: &Store, before_micros: i64) -> Vec<Write> {
        let (mut writes, before) = (Vec::new(), utc(before_micros));
        let ranges = self.change_tables.iter().map(|(name, it)| (Some(name), it));
        for (name, PurgeRange { table, rows, last, .. }) in ranges.chain(self.transactions.iter().map(|it| (None, it)))
        {
            let also = if name.is_none() { ", with their ACD rows" } else { "" };
            let detail = format!("{rows} rows of {table} from before {before} UTC are deleted{also}");
            store.add_event(&mut writes, "purge", name, last.next(), &detail);
        }
        writes
    }

    async fn delete(
        &self,
        target: &mut dyn SqlWrite,
        store: &Store,
        owner: &Owner,
        step: std::ops::Range<ChangeSeq>,
        before_micros: i64,
    ) -> Result<()> {
        use Comparison::{AtLeast, Below, Equal};
        use Condition::{Compares, IsAmong};
        let meets = |it: &&PurgeRange| it.first < step.end && it.last >= step.start;
        let (start, end, before) = (step.start.to_string(), step.end.to_string(), utc(before_micros));
        for PurgeRange { table, seq, .. } in self.change_tables.iter().map(|(_, it)| it).filter(meets) {
            target
                .trim(&Trim { table, conditions: &[Compares(seq, AtLeast, &start), Compares(seq, Below, &end)] })
                .await?;
        }
        let Some(PurgeRange { table, seq, .. }) = self.transactions.as_ref().filter(meets) else { return Ok(()) };
        let (own, headers) = (store.transactions(), acd::headers(&target.dialect().naming));
        let ids = own.select(target, &["txid"], is_before(own, &end)).await?;
        let ids: Vec<_> = ids.iter().map(|row| text_at(row, 0)).collect();
        for table in self.acd_tables.iter().filter(|_| !ids.is_empty()) {
            // The time spares a later transaction to which a restored source gave the same id.
            let conditions = &[IsAmong(&headers[0].name, &ids), Compares(&headers[2].name, Below, &before)];
            target.trim(&Trim { table, conditions }).await?;
        }
        let is = |column, name| Compares(&own.field(column).column.name, Equal, name);
        let conditions = &[is("pipeline", &owner.pipeline), is("sink", &owner.sink), Compares(seq, Below, &end)];
        target.trim(&Trim { table, conditions }).await
    }
}
