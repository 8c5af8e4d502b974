//! Works out the changes that give rows of a replica the values that the source had at the sink's checkpoint.
//!
//! The source's rows are read later than that checkpoint, and the changes in between are taken back.

use foldhash::{HashMap, HashSet};
use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::snapshot::{EachRow, SnapshotReader};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, ChangeKind, Definition, Row, Value};

use super::digest::Difference;
use super::hasher::Hasher;
use super::in_flight::rewind;
use super::replicas::{Replica, Subject};
use crate::destination::Checkpoint;
use crate::plan::{Query, Structure};

/// The limit on each side's rows.
const MAX_BYTES: usize = 32 << 20;

/// The rows that have some identities.
struct RowsByIdentity {
    hasher: Hasher,
    wanted: HashSet<u64>,
    rows: HashMap<u64, Vec<Row>>,
    bytes: usize,
}

impl RowsByIdentity {
    fn new(hasher: &Hasher, differences: &[Difference]) -> Self {
        let wanted = differences.iter().map(|it| it.identity).collect();
        Self { hasher: hasher.clone(), wanted, rows: HashMap::default(), bytes: 0 }
    }

    /// Keeps a row that is wanted. Once it is full, it gives up whole identities, which a later round takes.
    fn take(&mut self, row: &[u8]) -> Result<()> {
        let identity = self.hasher.identity(row);
        if self.wanted.contains(&identity) && self.bytes > MAX_BYTES {
            self.wanted.remove(&identity);
        } else if self.wanted.contains(&identity) {
            self.bytes += row.len() + 2 * size_of::<Row>();
            self.rows.entry(identity).or_default().push(Row::from_encoded(row.into()));
        }
        Ok(())
    }
}

/// The rows that differ, as the source and the replica have them.
pub(crate) struct Repair<'a> {
    subject: &'a Subject,
    differences: &'a [Difference],
    right: RowsByIdentity,
    present: RowsByIdentity,
}

impl<'a> Repair<'a> {
    pub(crate) fn new(subject: &'a Subject, hasher: &Hasher, differences: &'a [Difference]) -> Self {
        let [right, present] = [(); 2].map(|()| RowsByIdentity::new(hasher, differences));
        Self { subject, differences, right, present }
    }

    /// Reads the source's rows as of the checkpoint, for a replica with this structure.
    pub(crate) async fn read_source(
        &mut self,
        source: &mut dyn SnapshotReader,
        sink: &SinkConfig,
        checkpoint: &Checkpoint,
        replica: &Structure,
    ) -> Result<()> {
        let (table, right) = (self.subject.table(), &mut self.right);
        source.hold(self.subject.raw(), true).await?;
        let mut changes = self.subject.changes(source, sink, checkpoint).await?;
        // A value that cannot be taken back is written ahead of its time, when another row may still have it.
        let constrained = replica.has_side_effects() || replica.other_unique || replica.unique_keys.len() > 1;
        let mut partial = changes.iter().filter(|it| it.kind == ChangeKind::Update && it.old.is_partial());
        if constrained && partial.any(|it| right.wanted.contains(&right.hasher.identity(it.old.encoded()))) {
            return Err(Error::transient("a row to mend is being changed, and the source logs no old values")
                .help("let the sink catch up, or reload the table"));
        }
        if changes.iter().any(|change| matches!(change.kind, ChangeKind::Cascade | ChangeKind::Truncate)) {
            return Err(
                Error::transient("a truncate or a cascade is on its way to the replica").help("let the sink catch up")
            );
        }
        changes.retain(|change| change.table == table.id);
        let mut keys: Vec<_> = self.differences.iter().filter_map(|it| key_text(table, &it.name)).collect();
        // A row that moves on to another key may leave values unsent, which only that key's row has.
        for change in changes.iter().filter(|it| it.kind == ChangeKind::Update && it.old.is_partial()) {
            let new = change.new.over(&change.old);
            if right.wanted.contains(&right.hasher.identity(change.old.encoded()))
                && right.wanted.insert(right.hasher.identity(new.encoded()))
            {
                let mut key = Vec::new();
                new.put_places(&table.key_places(), &mut key);
                keys.extend(key_text(table, &Row::from_encoded(key)));
            }
        }
        let (keyed, mut seen) = (table.has_usable_key(), HashSet::default());
        // A collation may find one row by two keys.
        let mut take = |row: &[u8]| {
            let identity = right.hasher.identity(row);
            if keyed && right.wanted.contains(&identity) && !seen.insert(identity) { Ok(()) } else { right.take(row) }
        };
        let (subject, keys) = (self.subject, (keyed && self.subject.has_raw_key()).then_some(&keys[..]));
        source.scan(subject.raw(), keys, &mut |raw| subject.shape_row(raw, &mut take)).await?;
        rewind(&mut right.rows, &changes, |row| right.hasher.identity(row));
        Ok(())
    }

    /// Reads the replica's rows, by a `scan` that runs a query.
    pub(crate) async fn read_replica(
        &mut self,
        replica: &Replica,
        mut scan: impl AsyncFnMut(&Query<'_>, &mut EachRow<'_>) -> Result<()>,
    ) -> Result<()> {
        let (table, present) = (self.subject.table(), &mut self.present);
        if !table.has_usable_key() {
            return scan(&Query::new(&replica.name, &replica.fields), &mut |row| present.take(row)).await;
        }
        for difference in self.differences {
            let (places, mut like) = (table.key_places(), vec![Value::Unchanged; table.columns.len()]);
            places.iter().zip(difference.name.values()).for_each(|(&place, value)| like[place] = value);
            // A collation may also find the rows of other keys.
            let mut take = |row: &[u8]| {
                if present.hasher.identity(row) == difference.identity { present.take(row) } else { Ok(()) }
            };
            scan(&replica.query_like(&Row::new(like), false), &mut take).await?;
        }
        Ok(())
    }

    /// Lists the changes that make the replica's rows right.
    pub(crate) fn changes(mut self) -> Vec<Change> {
        let mut changes = Vec::new();
        for Difference { identity, .. } in self.differences {
            let take = |it: &mut RowsByIdentity| {
                it.wanted.contains(identity).then(|| it.rows.remove(identity).unwrap_or_default())
            };
            if let [Some(present), Some(right)] = [&mut self.present, &mut self.right].map(take) {
                changes.extend(changes_between(self.subject.table(), present, right));
            }
        }
        // A row that goes may hold a unique value that another needs.
        changes.sort_by_key(|it| (it.kind != ChangeKind::Delete, it.kind != ChangeKind::Update));
        changes
    }
}

/// Returns the texts of a key, unless a value is NULL, by which no query finds a row.
fn key_text(table: &Definition, key: &Row) -> Option<Vec<String>> {
    table.key_columns().zip(key.values()).map(|(column, value)| value.to_text(column.data_type.kind)).collect()
}

/// Lists the changes that make the rows of one identity right.
fn changes_between(table: &Definition, mut present: Vec<Row>, mut right: Vec<Row>) -> Vec<Change> {
    let change = |kind, old, new| Change { table: table.id, kind, in_load: false, old, new };
    match (&present[..], &right[..]) {
        ([old], [new]) if table.has_usable_key() => {
            let new = new.over(old);
            return Vec::from_iter((*old != new).then(|| change(ChangeKind::Update, old.clone(), new)));
        }
        _ if table.has_usable_key() => present.truncate(1),
        _ => {
            let shared = present.len().min(right.len());
            (present, right) = (present.split_off(shared), right.split_off(shared));
        }
    }
    // What is still partial is about to be deleted.
    let inserts =
        right.into_iter().filter(|row| !row.is_partial()).map(|row| change(ChangeKind::Insert, Row::default(), row));
    present.into_iter().map(|row| change(ChangeKind::Delete, row, Row::default())).chain(inserts).collect()
}
