//! Deletes old history beside a running sink.
//!
//! The events that say so are durable before the first row goes. Each step then deletes up to one tick of the clock in
//! every table at once, and a transaction's changes share their tick, so none is ever left in part.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Instant;

use txtrail_runtime::config::{Config, OutputKind, SinkConfig};
use txtrail_runtime::{Result, now_micros};
use txtrail_schemas::{Row, TableName, Value};

use super::cutoffs::Cutoffs;
use super::position::{stored_time, utc};
use super::purge_versions::EndedVersions;
use super::snapshot::Snapshot;
use super::table::field;
use crate::plan::history::{acd, ct};
use crate::plan::{ChangeSeq, Checks, Comparison, Field, Query, TargetTable, Test, Write};
use crate::sql::driver::{Condition, Durability, SqlRead, SqlWrite, Trim, select, write_alone};
use crate::sql::{Database, OwnTable, Owner, Reader, Store, text_at};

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

/// What is older than this goes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Cutoff {
    micros: i64,
    /// The first place that stays. It is never beyond what the sink has applied.
    end: ChangeSeq,
}

/// The rows to delete from one table.
struct PurgeRange {
    table: TableName,
    seq: String,
    first: ChangeSeq,
    last: ChangeSeq,
    rows: u64,
    cutoff: Cutoff,
}

#[derive(Default)]
struct Plan {
    /// The rows to delete from each change table, with the name of its table in the source.
    change_tables: Vec<(TableName, PurgeRange)>,
    /// The rows of `transactions` that no ACD table needs any more.
    transactions: Option<PurgeRange>,
    /// Those that stay for some ACD tables, while others lose their rows.
    kept_transactions: Option<PurgeRange>,
    acd_tables: Vec<(TableName, Cutoff)>,
    /// Where each step ends.
    steps: BTreeSet<ChangeSeq>,
}

pub(crate) async fn purge(database: &Database, config: &Config, before_micros: i64, how: Purge) -> Result<Purged> {
    run(database, config, Cutoffs::Before(before_micros), how).await
}

/// Deletes what is older than the sink's `keep`.
pub(crate) async fn purge_expired(database: &Database, config: &Config) -> Result<()> {
    let Some(mut reader) = Reader::open(database).await? else { return Ok(()) };
    if reader.snapshot().await?.is_none() {
        return Ok(());
    }
    drop(reader);
    run(database, config, Cutoffs::Keep { now_micros: now_micros() }, Purge::Delete).await.map(drop)
}

async fn run(database: &Database, config: &Config, cutoffs: Cutoffs, how: Purge) -> Result<Purged> {
    let mut snapshot = Snapshot::take(database, config).await?;
    let mut plan = Plan::read(&mut snapshot, database.settings(), cutoffs).await?;
    let mut versions = Vec::new();
    for record in snapshot.records().to_vec().iter().filter(|it| it.versions.is_some()) {
        let Some(before) = cutoffs.of(&snapshot, record, OutputKind::Versions) else { continue };
        versions.extend(EndedVersions::find(snapshot.reader().target(), database.settings(), record, before).await?);
    }
    if !versions.is_empty() || plan.ranges().next().is_some() {
        cutoffs.admit(&snapshot)?;
    }
    let (store, reader) = snapshot.reader().parts();
    reader.rollback().await?;
    if how == Purge::Delete && !versions.is_empty() {
        let mut target = database.connect().await?;
        for ended in &versions {
            ended.delete(&mut *target, store, cutoffs).await?;
        }
    }
    if let Some(end) = plan.ranges().map(|it| it.last.next_tick()).max().filter(|_| how == Purge::Delete) {
        let (mut target, mut from) = (database.connect().await?, ChangeSeq::default());
        write_alone(&mut *target, &plan.events(store), Durability::Durable).await?;
        plan.steps.insert(end);
        for &to in plan.steps.range(..=end) {
            let began = Instant::now();
            target.begin(Checks::EachChange, None).await?;
            plan.delete(&mut *target, store, database.owner(), from..to).await?;
            target.commit(if to == end { Durability::Durable } else { Durability::Deferred }).await?;
            cutoffs.rest(began).await;
            from = to;
        }
    }
    let change_tables = plan.change_tables.iter().map(|(_, it)| (it.table.to_string(), it.rows));
    let change_tables = change_tables.chain(versions.iter().map(|it| (it.table.to_string(), it.rows))).collect();
    Ok(Purged { change_tables, acd_transactions: plan.transactions.map_or(0, |it| it.rows) })
}

/// Makes a query for the rows of `transactions` between two places.
fn transactions_in<'a>(own: &'a OwnTable, wanted: &'a [Field], [start, end]: &'a [String; 2]) -> Query<'a> {
    let test = |how, seq: &'a String| -> Test<'a> { own.field("change_seq").test(how, Value::text(seq)) };
    let mut query = own.query(wanted, Some(test(Comparison::Below, end)));
    query.tests.push(test(Comparison::AtLeast, start));
    query
}

/// Counts the rows of a query, and adds the steps that they need. It wants a `change_seq`, and may want the number of
/// changes that the row stands for.
async fn measure(
    target: &mut dyn SqlRead,
    (query, cutoff): (Query<'_>, Cutoff),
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
    Ok(ends.map(|(first, last)| PurgeRange { table, seq, first, last, rows, cutoff }))
}

/// Finds when the oldest row of an ACD table was made, if that was before the cutoff.
async fn oldest_acd_row(target: &mut dyn SqlRead, table: &TableName, cutoff: Cutoff) -> Result<Option<i64>> {
    let Some(structure) = target.inspect(table).await? else { return Ok(None) };
    let (created, before) =
        ([field(table, &structure, &acd::headers(&target.dialect().naming)[2])?.1], utc(cutoff.micros));
    let tests = vec![created[0].test(Comparison::Below, Value::text(&before))];
    let query = Query { tests, order: &created, limit: Some(1), ..Query::new(table, &created) };
    select(target, &query).await?.pop().map(|row| stored_time(&text_at(&row, 0))).transpose()
}

impl Plan {
    async fn read(snapshot: &mut Snapshot, settings: &SinkConfig, cutoffs: Cutoffs) -> Result<Self> {
        let (mut plan, next, mut acd_cutoffs) = (Self::default(), snapshot.head().next(), Vec::new());
        let at = |micros| Cutoff { micros, end: ChangeSeq::new(micros, 0).min(next) };
        for record in snapshot.records().to_vec() {
            let [of_ct, of_acd] = [OutputKind::Ct, OutputKind::Acd].map(|it| cutoffs.of(snapshot, &record, it).map(at));
            let target = snapshot.reader().target();
            if let Some(table) = &record.acd
                && target.inspect(&table.name).await?.is_some()
            {
                plan.acd_tables.extend(of_acd.map(|cutoff| (table.name.clone(), cutoff)));
                acd_cutoffs.push(of_acd);
            }
            let Some((TargetTable { name, .. }, cutoff)) = record.ct.as_ref().zip(of_ct) else { continue };
            let Some(structure) = target.inspect(name).await? else { continue };
            let (header, end) =
                (ct::headers(&settings.ct, &target.dialect().naming).swap_remove(0), cutoff.end.to_string());
            let seq = [field(name, &structure, &header)?.1];
            let query =
                Query { tests: vec![seq[0].test(Comparison::Below, Value::text(&end))], ..Query::new(name, &seq) };
            let range = measure(target, (query, cutoff), &mut plan.steps).await?;
            plan.change_tables.extend(range.map(|it| (record.definition.table_name(), it)));
        }
        let shared = acd_cutoffs.into_iter().min().unwrap_or(cutoffs.of_transactions(settings).map(at));
        let (store, target) = snapshot.reader().parts();
        plan.read_transactions(target, store.transactions(), shared).await.map(|()| plan)
    }

    /// Plans what goes from the ACD tables. `shared` is the earliest of their cutoffs, if each has one.
    async fn read_transactions(
        &mut self,
        target: &mut dyn SqlRead,
        own: &OwnTable,
        shared: Option<Cutoff>,
    ) -> Result<()> {
        let (wanted, start) = (own.fields(&["change_seq", "changes"]), shared.map(|it| it.end).unwrap_or_default());
        if let Some(cutoff) = shared {
            let ends = [ChangeSeq::default(), cutoff.end].map(|it| it.to_string());
            self.transactions =
                measure(target, (transactions_in(own, &wanted, &ends), cutoff), &mut self.steps).await?;
        }
        // The others' transactions stay, so only their own rows tell how far earlier purges have come.
        let mut due = Vec::new();
        for (table, cutoff) in std::mem::take(&mut self.acd_tables) {
            if Some(cutoff) > shared {
                let Some(oldest) = oldest_acd_row(target, &table, cutoff).await? else { continue };
                due.push((ChangeSeq::new(oldest, 0).max(start), cutoff));
            }
            self.acd_tables.push((table, cutoff));
        }
        if let Some((first, cutoff)) = due.iter().map(|it| it.0).min().zip(due.iter().map(|it| it.1).max()) {
            let ends = [first, cutoff.end].map(|it| it.to_string());
            let query = transactions_in(own, &wanted, &ends);
            self.kept_transactions = measure(target, (query, cutoff), &mut self.steps).await?;
        }
        Ok(())
    }

    fn ranges(&self) -> impl Iterator<Item = &PurgeRange> {
        self.change_tables.iter().map(|(_, it)| it).chain(&self.transactions).chain(&self.kept_transactions)
    }

    /// Makes the events. Each is just after the last row that goes, so a reader who has come that far has lost nothing.
    fn events(&self, store: &Store) -> Vec<Write> {
        let (mut writes, ranges) = (Vec::new(), self.change_tables.iter().map(|(name, it)| (Some(name), it)));
        for (name, range) in ranges.chain(self.transactions.iter().map(|it| (None, it))) {
            let (PurgeRange { table, rows, last, .. }, before) = (range, utc(range.cutoff.micros));
            let also = if name.is_none() { ", with their ACD rows" } else { "" };
            let detail = format!("{rows} rows of {table} from before {before} UTC are deleted{also}");
            store.add_event(&mut writes, "purge", name, last.next(), &detail);
        }
        for (table, cutoff) in &self.acd_tables {
            let Some(kept) = self.kept_transactions.as_ref().filter(|it| it.first < cutoff.end) else { continue };
            let detail = format!("the rows of {table} from before {} UTC are deleted", utc(cutoff.micros));
            store.add_event(&mut writes, "purge", None, kept.last.next().min(cutoff.end), &detail);
        }
        writes
    }

    async fn delete(
        &self,
        target: &mut dyn SqlWrite,
        store: &Store,
        owner: &Owner,
        step: Range<ChangeSeq>,
    ) -> Result<()> {
        use Comparison::{AtLeast, Below, Equal};
        use Condition::{Compares, IsAmong};
        let meets = |it: &&PurgeRange| it.first < step.end && it.last >= step.start;
        let ends = |it: &PurgeRange| [it.first.max(step.start), it.cutoff.end.min(step.end)].map(|it| it.to_string());
        for range @ PurgeRange { table, seq, .. } in self.change_tables.iter().map(|(_, it)| it).filter(meets) {
            let [start, end] = ends(range);
            target
                .trim(&Trim { table, conditions: &[Compares(seq, AtLeast, &start), Compares(seq, Below, &end)] })
                .await?;
        }
        let (own, headers) = (store.transactions(), acd::headers(&target.dialect().naming));
        let (wanted, mut transactions) = (own.fields(&["txid", "change_seq"]), Vec::new());
        for range in self.transactions.iter().chain(&self.kept_transactions).filter(meets) {
            for row in select(target, &transactions_in(own, &wanted, &ends(range))).await? {
                transactions.push((text_at(&row, 0), ChangeSeq::stored(&text_at(&row, 1))?));
            }
        }
        for (table, cutoff) in &self.acd_tables {
            let ids: Vec<_> =
                transactions.iter().filter(|(_, seq)| *seq < cutoff.end).map(|(id, _)| id.clone()).collect();
            if !ids.is_empty() {
                // The time spares a later transaction to which a restored source gave the same id.
                let before = utc(cutoff.micros);
                let conditions = &[IsAmong(&headers[0].name, &ids), Compares(&headers[2].name, Below, &before)];
                target.trim(&Trim { table, conditions }).await?;
            }
        }
        let Some(range @ PurgeRange { table, seq, .. }) = self.transactions.as_ref().filter(meets) else {
            return Ok(());
        };
        let (is, [_, end]) = (|column, name| Compares(&own.field(column).column.name, Equal, name), ends(range));
        let conditions = &[is("pipeline", &owner.pipeline), is("sink", &owner.sink), Compares(seq, Below, &end)];
        target.trim(&Trim { table, conditions }).await
    }
}
