//! Makes the present versions those of another table's rows, and writes only what differs.
//!
//! A first pass over both sums the rows' hashes in buckets. Only the rows of buckets that differ are then netted, so a
//! large table that has hardly changed needs no room on disk.

use std::hash::{BuildHasher, RandomState};
use std::rc::Rc;

use foldhash::HashSet;
use txtrail_runtime::Result;
use txtrail_runtime::config::OutputKind;
use txtrail_schemas::{Change, Row, TableId, TableName, Value, put_timestamp};

use super::apply;
use super::ledger::Ledger;
use crate::destination::Flow;
use crate::plan::versions::{Carry, Step, StepKind, VersionsTable};
use crate::plan::{ChangeSeq, Field, Moment, Query, ReplicaState, RowCopy, Scope};
use crate::sql::driver::select;
use crate::sql::writer::Writer;

const BUCKETS: usize = 1 << 18;

/// Opens a table, and returns its versions table if the sink may write that.
pub(super) async fn open(writer: &mut Writer, table: TableId) -> Flow<Option<Rc<VersionsTable>>> {
    Box::pin(writer.tables.open(&mut writer.transaction, table)).await?;
    Ok(writer.tables.open_tables().get(&table).and_then(|it| it.versions.clone()))
}

/// Hands over each present version as a step.
pub(super) async fn read_present(
    writer: &mut Writer,
    table: &VersionsTable,
    mut each: impl FnMut(Step) -> Result<()>,
) -> Result<()> {
    let wanted: Vec<_> = table.fields().iter().chain(table.carries.iter().map(|it| &it.earlier)).cloned().collect();
    let mut take = |row: &[u8]| {
        let (row, is_carried) = Carry::apply(&table.carries, table.fields().len(), row);
        each(Step { kind: if is_carried { StepKind::Carried } else { StepKind::Stored }, row, number: 0 })
    };
    let (none, estimated_rows) = (Row::default(), Some(u64::MAX));
    let query = Query { tests: table.present(&[], &none), estimated_rows, ..Query::new(table.name(), &wanted) };
    writer.transaction.target().scan(&query, &mut take).await
}

/// A versions table, and the shadow or replica whose rows it is to have.
struct Comparison {
    table: Rc<VersionsTable>,
    from: TableName,
    fields: Vec<Field>,
    at: Moment,
    /// The number of the last change before that moment.
    number: u64,
}

impl Comparison {
    async fn open(writer: &mut Writer, id: TableId) -> Flow<Option<Self>> {
        let table = open(writer, id).await?;
        let rows = writer.tables.open_tables().get(&id).and_then(|it| it.rows.as_ref());
        let (at, number) = (writer.transaction.moment(), writer.transaction.position().previous().number);
        Ok(table.zip(rows).map(|(table, rows)| {
            let fields = (0..table.fields().len()).map(|place| rows.field(place).clone()).collect();
            Self { table, from: rows.insert.table.clone(), fields, at, number }
        }))
    }

    async fn read_both(&self, writer: &mut Writer, mut each: impl FnMut(Step) -> Result<()>) -> Result<()> {
        read_present(writer, &self.table, &mut each).await?;
        let number = self.number;
        let mut take = |row: &[u8]| each(Step { kind: StepKind::Add, row: Row::from_encoded(row.to_vec()), number });
        writer.transaction.target().scan(&Query::new(&self.from, &self.fields), &mut take).await
    }

    /// Writes the differences among the rows that `is_meant`, and tells whether there were any.
    async fn write_among(&self, writer: &mut Writer, is_meant: impl Fn(&Row) -> bool) -> Flow<bool> {
        let mut ledger = Ledger::default();
        let lane = ledger.open(&self.table, true);
        self.read_both(writer, |step| if is_meant(&step.row) { ledger.add(lane, step) } else { Ok(()) }).await?;
        ledger.write(writer, self.at).await
    }

    /// Writes all differences, and tells whether there were any.
    async fn write(&self, writer: &mut Writer) -> Flow<bool> {
        let (hasher, mut sums, mut ledger) = (RandomState::new(), vec![0u64; BUCKETS], Ledger::default());
        let bucket = |row: &Row| hasher.hash_one(self.table.identity(row)) as usize % BUCKETS;
        // A small table needs no second pass.
        let (lane, mut is_small) = (ledger.open(&self.table, true), true);
        let add = |step: Step| {
            let (sum, hash) =
                (&mut sums[bucket(&step.row)], hasher.hash_one((step.row.encoded(), step.kind == StepKind::Carried)));
            *sum = if step.kind == StepKind::Add { sum.wrapping_add(hash) } else { sum.wrapping_sub(hash) };
            is_small &= ledger.has_room(&step.row);
            if is_small { ledger.add(lane, step) } else { Ok(()) }
        };
        self.read_both(writer, add).await?;
        match is_small {
            true => ledger.write(writer, self.at).await,
            false if sums.iter().all(|sum| *sum == 0) => Ok(false),
            false => self.write_among(writer, |row| sums[bucket(row)] != 0).await,
        }
    }

    async fn has_present_versions(&self, writer: &mut Writer) -> Result<bool> {
        let (none, [from, ..]) = (Row::default(), self.table.headers());
        let query = Query::new(self.table.name(), std::slice::from_ref(from));
        let query = Query { tests: self.table.present(&[], &none), limit: Some(1), ..query };
        Ok(!select(writer.transaction.target(), &query).await?.is_empty())
    }

    /// Opens a version for each row, inside the target. Tells whether that took them all.
    async fn copy(&self, writer: &mut Writer) -> Result<bool> {
        let (mut time, seq) = (Vec::new(), ChangeSeq::new(self.at.clock_micros, self.number).to_string());
        put_timestamp(&mut time, self.table.time_of(self.at));
        let [valid_from, _, change_seq] = self.table.headers();
        let constants = vec![(valid_from, Value::Text(&time)), (change_seq, Value::text(&seq))];
        let columns = self.table.fields().iter().zip(self.fields.iter().map(|it| &*it.column.name)).collect();
        let copy = RowCopy { from: &self.from, to: self.table.name(), constants, columns, scope: Scope::default() };
        Ok(writer.transaction.attempt(async |target| target.copy_rows(&copy).await).await?.is_ok())
    }
}

/// Gives the versions the rows of a load that has just ended, whose shadow has taken every change so far.
pub(crate) async fn end_load(writer: &mut Writer, id: TableId) -> Flow {
    let catalog = writer.tables.catalog();
    let record = catalog.get(id)?;
    if record.state != ReplicaState::Loading || !catalog.wants(&record.definition, OutputKind::Versions) {
        return Ok(());
    }
    let Some(comparison) = Comparison::open(writer, id).await? else { return Ok(()) };
    let (mut record, Comparison { table, at, .. }) = (writer.tables.catalog().get(id)?.clone(), &comparison);
    let (before, micros) = (record.versioning.clone(), table.time_of(*at));
    // This comes first, so that a row which the target refuses ends the period again.
    record.versioning.start(micros, true);
    (record.versioning.floor_micros, record.versioning.is_outdated) = (micros, false);
    record.versioning.column_changes.iter_mut().for_each(|it| it.is_carried = true);
    writer.tables.save(&mut writer.transaction, record).await?;

    if before.is_outdated {
        apply::write(writer, vec![(id, vec![table.close_all(*at)])]).await?;
    }
    let is_copied = !comparison.has_present_versions(writer).await? && comparison.copy(writer).await?;
    if (is_copied || comparison.write(writer).await?) && before.has_open_period() {
        let mut record = writer.tables.catalog().get(id)?.clone();
        record.versioning.corrected_micros = Some(micros);
        writer.tables.save(&mut writer.transaction, record).await?;
    }
    if writer.parking.has_any(id) && writer.parking.has_stored(&mut writer.transaction, id).await? {
        apply::note_gap(writer, id, "a change that came with its load is parked").await?;
    }
    Ok(())
}

/// Gives the versions what the replica has of the rows that these changes have just corrected there.
pub(crate) async fn follow_replica(writer: &mut Writer, id: TableId, changes: &[Change]) -> Flow {
    if !super::are_written(writer) || changes.is_empty() {
        return Ok(());
    }
    let is_live = writer.tables.catalog().get(id)?.state == ReplicaState::Live;
    let Some(comparison) = Comparison::open(writer, id).await?.filter(|it| it.table.is_current && is_live) else {
        return Ok(());
    };
    let rows = changes.iter().flat_map(|change| [&change.old, &change.new]).filter(|row| row.width() > 0);
    let meant: HashSet<_> = rows.map(|row| comparison.table.identity(row)).collect();
    comparison.write_among(writer, |row| meant.contains(&comparison.table.identity(row))).await.map(drop)
}
