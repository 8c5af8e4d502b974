//! Compares one table, or one range of its keys, with its replica.
//!
//! The replica's snapshot comes first, and stands at the checkpoint that it holds. The source's is later by some
//! changes. The replica's rows, shifted by just those, must be the source's.

use std::cell::RefCell;

use foldhash::HashMap;
use serde::Serialize;
use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::db::{TargetUrl, mysql, postgres, sqlite};
use txtrail_runtime::logging::Progress;
use txtrail_runtime::snapshot::SnapshotReader;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, ChangeKind, Definition, Row};

use super::digest::{Differences, Digest};
use super::hasher::Hasher;
use super::in_flight::{RowLookup, Shift, shift};
use super::prefetch::Prefetched;
use super::replicas::{Replica, Replicas, Subject};
use super::share::Share;
use super::span::Span;
use crate::plan::{Query, named_row};

/// A smaller table is first read as if at rest, which spares the source a reader of its log.
const SMALL_ROWS: u64 = 100_000;
/// The limit on the replica's rows that are read to follow the changes in flight.
const MAX_REACHED_BYTES: usize = 32 << 20;
/// What workers share for their hashes, before those go to files.
const SPOOL_BYTES: usize = 8 << 20;
/// What they share for the changes in flight that they have read, and for the rows that are passing through.
const CHANGES_BYTES: usize = 24 << 20;
const ROWS_BYTES: usize = 8 << 20;
const PROGRESS_ROWS: u64 = 1 << 12;

/// A generated column whose values the source does not publish, or that only the replica computes.
#[derive(Clone, Serialize)]
#[non_exhaustive]
pub struct NotCompared {
    pub column: String,
    /// The replica has the column, and so computes it or has values of its own there.
    pub in_replica: bool,
    /// The source has it as a plain column, since a move could not carry its expression to that engine.
    pub is_plain_in_source: bool,
}

pub(super) struct Comparison {
    /// How many rows the source has.
    pub rows: u64,
    pub in_flight: usize,
    pub differences: Differences,
    pub hasher: Hasher,
    pub not_compared: Vec<NotCompared>,
    /// The compared columns that the replica computes, and that no repair can write.
    pub generated: Vec<String>,
}

/// What a first look at a table has shown.
pub(super) enum Glance {
    /// The replica has the source's present rows.
    Equal(Box<Comparison>),
    /// The table is large, and is to be compared in these ranges.
    Cut(Vec<Span>),
    /// Its rows may be too large to be received beside other workers'.
    Alone,
    Undecided,
}

/// The two open snapshots of a table.
struct Snapshots<'a> {
    subject: &'a Subject,
    replica: Replica,
    span: Option<&'a Span>,
    estimated_rows: u64,
    /// What leads from the replica's snapshot to the source's.
    changes: Vec<Change>,
}

pub(super) struct Comparer<'a> {
    pub sink: &'a SinkConfig,
    pub source: &'a mut dyn SnapshotReader,
    pub target: &'a mut dyn Replicas,
    pub share: &'a Share,
}

impl Comparer<'_> {
    /// Reads a small table as if at rest, and cuts a large one into a range for each worker.
    pub(super) async fn glance(&mut self, subject: &Subject) -> Result<Glance> {
        // With no key, a row that is there ahead of its insert would be there twice after it.
        if !subject.table().has_usable_key() {
            if self.share.workers() > 1 {
                self.source.hold(subject.raw(), false).await?;
                self.source.release().await?;
            }
            return Ok(if self.needs_all_memory() { Glance::Alone } else { Glance::Undecided });
        }
        let hold_replica = async {
            self.target.hold_rows(subject).await?;
            self.target.open(&subject.records[0]).await
        };
        let (estimated_rows, replica) = tokio::try_join!(self.source.hold(subject.raw(), false), hold_replica)?;
        if self.needs_all_memory() {
            tokio::try_join!(self.source.release(), self.target.release())?;
            return Ok(Glance::Alone);
        }
        if estimated_rows > SMALL_ROWS {
            self.source.release().await?;
            let spans =
                Span::plan(self.target, (subject.table(), &replica), estimated_rows, self.share.workers()).await?;
            self.target.release().await?;
            return Ok(if spans.len() > 1 { Glance::Cut(spans) } else { Glance::Undecided });
        }
        let snapshots = Snapshots { subject, replica, span: None, estimated_rows, changes: Vec::new() };
        let (comparison, mut digest) = self.read_both(snapshots).await?;
        Ok(if digest.is_even() { Glance::Equal(Box::new(comparison)) } else { Glance::Undecided })
    }

    /// Tells whether the table that the source has last held is to wait until the other workers have ended.
    fn needs_all_memory(&self) -> bool {
        self.share.workers() > 1 && self.source.may_have_large_rows()
    }

    /// Compares as of the sink's checkpoint, and lists up to `limit` differences.
    pub(super) async fn exactly(&mut self, subject: &Subject, span: Option<&Span>, limit: usize) -> Result<Comparison> {
        let turn = self.share.turn().await;
        self.source.pin().await?;
        let checkpoint = self.target.hold(subject).await?;
        let hold_source = async {
            let estimated_rows = self.source.hold(subject.raw(), true).await?;
            Ok((estimated_rows, subject.changes(self.source, self.sink, &checkpoint).await?))
        };
        let ((estimated_rows, changes), replica) =
            tokio::try_join!(hold_source, self.target.open(&subject.records[0]))?;
        let bytes = |it: &Change| it.old.encoded().len() + it.new.encoded().len() + 3 * size_of::<Change>();
        self.share.admit(changes.iter().map(bytes).sum(), CHANGES_BYTES)?;
        drop(turn);

        let (mut comparison, mut digest) =
            self.read_both(Snapshots { subject, replica, span, estimated_rows, changes }).await?;
        if !digest.is_even() {
            let _turn = self.share.turn().await;
            comparison.differences = digest.differences(limit)?;
        }
        Ok(comparison)
    }

    /// Reads both snapshots into a digest, and ends them. The comparison has no differences yet.
    async fn read_both(&mut self, snapshots: Snapshots<'_>) -> Result<(Comparison, Digest)> {
        let Snapshots { subject, replica, span, estimated_rows, changes } = snapshots;
        let (table, share) = (subject.table(), self.share);
        let tests = span.map_or(Ok(Vec::new()), |span| span.tests(table, &replica))?;
        let is_inside = |row: &[u8]| span.is_none_or(|span| span.has(row));
        let own = || changes.iter().filter(|change| change.table == table.id);
        let in_flight = own().filter(|change| is_inside(named_row(change).encoded())).count();
        let limit = own().any(|change| change.kind == ChangeKind::Truncate).then_some(0);
        let query =
            Query { tests, limit, estimated_rows: Some(estimated_rows), ..Query::new(&replica.name, &replica.fields) };

        let (goes_back, key) = (goes_back_to_another_engine(self.sink, table)?, table.key_places());
        let (ignored, generated): (Vec<_>, Vec<_>) = (0..replica.fields.len())
            .filter(|&place| replica.fields[place].column.generated)
            .partition(|place| goes_back && !key.contains(place));
        let hasher = Hasher::new(table, replica.losses).adapting(&replica.fields);
        let hasher = hasher.with_round_trips(&replica.round_trips).ignoring(&ignored);
        let (digest, mut rows) = (RefCell::new(Digest::new(hasher.clone(), share.of(SPOOL_BYTES))), 0);
        let add = |row: &[u8], present| {
            share.admit(row.len(), ROWS_BYTES)?;
            digest.borrow_mut().add(row, present)
        };
        let mut progress = Progress::new("comparing", table.table_name().to_string());
        let expected_rows = if span.is_some() { estimated_rows / share.workers() as u64 } else { estimated_rows };
        let mut take = |row: &[u8]| {
            if !is_inside(row) {
                return Ok(());
            }
            rows += 1;
            if rows % PROGRESS_ROWS == 0 {
                progress.update(rows, expected_rows);
            }
            add(row, false)
        };
        let mut from_source = |raw: &[u8]| subject.shape_row(raw, &mut take);
        let scan_source = async {
            match span {
                Some(span) => self.source.scan_span(subject.raw(), span.keys.clone(), &mut from_source).await,
                None => self.source.scan(subject.raw(), None, &mut from_source).await,
            }
        };
        let scan_replica = async {
            self.target.scan(&query, &mut |row| add(row, true)).await?;
            for (row, copies) in follow(self.target, share, subject, changes).await?.rows() {
                if is_inside(row.encoded()) {
                    (0..copies.abs()).try_for_each(|_| add(row.encoded(), *copies > 0))?;
                }
            }
            self.target.release().await
        };
        tokio::try_join!(scan_source, scan_replica)?;

        let left_out = |name: &String, is_plain_in_source| NotCompared {
            column: name.clone(),
            in_replica: replica.structure.column(name).is_some(),
            is_plain_in_source,
        };
        let unpublished = table.computed.iter().map(|column| left_out(&column.name, false));
        let not_compared =
            unpublished.chain(ignored.iter().map(|&it| left_out(&table.columns[it].name, true))).collect();
        let generated = generated.iter().map(|&place| table.columns[place].name.clone()).collect();
        let differences = Differences::default();
        Ok((Comparison { rows, in_flight, differences, hasher, not_compared, generated }, digest.into_inner()))
    }
}

/// Tells whether the replica is the old table of a move between engines, which made its generated columns plain.
fn goes_back_to_another_engine(sink: &SinkConfig, table: &Definition) -> Result<bool> {
    if sink.ended_pipelines.is_empty() {
        return Ok(false);
    }
    let engine = match sink.target_url()? {
        TargetUrl::Postgres(_) => postgres::ENGINE,
        TargetUrl::MySql(_) => mysql::ENGINE,
        TargetUrl::Sqlite(_) => sqlite::ENGINE,
    };
    Ok(table.engine != engine)
}

/// Works out what the changes will do to the replica, from its open snapshot.
async fn follow(target: &mut dyn Replicas, share: &Share, subject: &Subject, changes: Vec<Change>) -> Result<Shift> {
    let (mut opened, mut bytes) = (HashMap::<_, (Replica, Prefetched)>::default(), 0);
    let mut admit = |row: &[u8]| {
        bytes += row.len() + 4 * size_of::<Row>();
        share.admit(bytes, MAX_REACHED_BYTES)?;
        if bytes <= MAX_REACHED_BYTES {
            return Ok(Row::from_encoded(row.into()));
        }
        Err(Error::transient("the changes in flight reach too many rows").help("let the sink catch up"))
    };
    let mut expected = HashMap::default();
    for table in subject.records.iter().map(|it| it.definition.source()) {
        expected.insert(table.id, Prefetched::expecting(table, &changes));
    }
    let read = async |lookup: &RowLookup| {
        let id = lookup.table.id;
        if let Some(record) = subject.records.iter().find(|it| it.definition.id == id && !opened.contains_key(&id)) {
            let replica = target.open(record).await?;
            let mut prefetched = expected.remove(&id).filter(|_| replica.lacks_indexes).unwrap_or_default();
            if !prefetched.is_empty() {
                let all = Query::new(&replica.name, &replica.fields);
                target.scan(&all, &mut |row| prefetched.offer(row, &mut admit)).await?;
            }
            opened.insert(id, (replica, prefetched));
        }
        let ((replica, prefetched), mut rows) = (&opened[&id], Vec::new());
        if let Some(rows) = prefetched.find(lookup) {
            return Ok(rows.to_vec());
        }
        let mut keep = |row: &[u8]| admit(row).map(|row| rows.push(row));
        target.scan(&replica.query_like(lookup.like, lookup.folded), &mut keep).await?;
        Ok(rows)
    };
    shift(&subject.tables(), changes, read).await
}
