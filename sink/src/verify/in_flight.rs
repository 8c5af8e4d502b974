//! Works out what the changes in flight will do to a replica, without writing to it.
//!
//! A change takes its old row away and adds its new one. So a replica that lacks that old row stays in debt, and the
//! difference shows even in a row that the change would overwrite. What the source did not send is read from the
//! replica's snapshot, as are the rows that a cascade reaches.

use foldhash::HashMap;
use txtrail_runtime::Result;
use txtrail_schemas::{Change, ChangeKind, Definition, Row, TableId, Value};

use crate::plan::{cascade_outcome, links_among, set_places};

/// Says which rows to read: those that have the values of the row, where it has any.
pub(super) struct RowLookup<'a> {
    pub table: &'a Definition,
    pub like: &'a Row,
    pub folded: bool,
}

/// How one table differs from its snapshot.
#[derive(Default)]
pub(super) struct Shift {
    /// None of the snapshot's rows is left.
    pub emptied: bool,
    /// The rows by their identity, each with how many more there are of it.
    rows: HashMap<Vec<u8>, Vec<(Row, i64)>>,
}

fn identity(table: &Definition, row: &Row) -> Vec<u8> {
    let mut bytes = Vec::new();
    row.put_places(&table.identity(), &mut bytes);
    bytes
}

impl Shift {
    pub(super) fn rows(&self) -> impl Iterator<Item = &(Row, i64)> {
        self.rows.values().flatten()
    }

    fn add(&mut self, table: &Definition, row: Row, copies: i64) {
        let versions = self.rows.entry(identity(table, &row)).or_default();
        match versions.iter_mut().find(|(known, _)| *known == row) {
            Some((_, count)) => *count += copies,
            None => versions.push((row, copies)),
        }
        versions.retain(|(_, count)| *count != 0);
    }

    /// Returns the rows that a lookup finds by now, and their copies. `stored` are those that it finds in the snapshot.
    fn find(&self, lookup: &RowLookup, stored: Vec<Row>, candidates: Vec<&(Row, i64)>) -> Vec<(Row, i64)> {
        let mut found = HashMap::<Vec<u8>, (Row, i64)>::default();
        for row in stored.into_iter().filter(|_| !self.emptied) {
            found.entry(row.encoded().into()).or_insert((row, 0)).1 += 1;
        }
        let probe = Change {
            table: 0,
            kind: ChangeKind::Cascade,
            in_load: false,
            old: lookup.like.clone(),
            new: Row::default(),
        };
        for (row, copies) in candidates {
            if found.contains_key(row.encoded()) || cascade_outcome(&probe, lookup.folded, row).is_some() {
                found.entry(row.encoded().into()).or_insert((row.clone(), 0)).1 += copies;
            }
        }
        found.into_values().filter(|(_, copies)| *copies > 0).collect()
    }
}

/// Works out the shift of the first of `tables`. The others are those that cascades come to it through.
pub(super) async fn shift(
    tables: &[Definition],
    changes: Vec<Change>,
    mut read: impl AsyncFnMut(&RowLookup) -> Result<Vec<Row>>,
) -> Result<Shift> {
    let mut shifts = HashMap::<TableId, Shift>::default();
    let mut pending: Vec<_> = changes.into_iter().rev().collect();
    while let Some(change) = pending.pop() {
        let Some(table) = tables.iter().find(|table| table.id == change.table) else { continue };
        let shift = shifts.entry(table.id).or_default();
        match change.kind {
            ChangeKind::Truncate => *shift = Shift { emptied: true, ..Shift::default() },
            ChangeKind::Insert | ChangeKind::Load => shift.add(table, change.new, 1),
            ChangeKind::Update | ChangeKind::Delete => {
                let Some(old) = whole(table, &change, shift, &mut read).await? else {
                    // After an update, the source's own row shows that it is missing.
                    shift.add(table, change.old, -i64::from(change.kind == ChangeKind::Delete));
                    continue;
                };
                if change.kind == ChangeKind::Update {
                    shift.add(table, change.new.over(&old), 1);
                }
                shift.add(table, old, -1);
            }
            ChangeKind::Cascade => {
                let lookup = RowLookup { table, like: &change.old, folded: is_folded(table, &change) };
                let reached = shift.find(&lookup, read(&lookup).await?, shift.rows().collect());
                for link in links_among(tables.iter(), table, set_places(&change).as_deref()).iter().rev() {
                    pending.extend(reached.iter().filter_map(|(row, _)| link.fire_from(&change, row)));
                }
                for (row, copies) in reached {
                    if change.new.width() > 0 {
                        shift.add(table, change.new.over(&row), copies);
                    }
                    shift.add(table, row, -copies);
                }
            }
        }
    }
    Ok(tables.first().and_then(|table| shifts.remove(&table.id)).unwrap_or_default())
}

/// Returns the row before the change, unless the source did not send it and the replica lacks it.
async fn whole(
    table: &Definition,
    change: &Change,
    shift: &Shift,
    read: &mut impl AsyncFnMut(&RowLookup) -> Result<Vec<Row>>,
) -> Result<Option<Row>> {
    if !change.old.is_partial() {
        return Ok(Some(change.old.clone()));
    }
    let versions = shift.rows.get(&identity(table, &change.old)).map_or(Vec::new(), |it| it.iter().collect());
    if let Some((row, _)) = versions.iter().find(|(_, copies)| *copies > 0) {
        return Ok(Some(change.old.over(row)));
    }
    let lookup = RowLookup { table, like: &key_of(table, &change.old), folded: false };
    Ok(shift.find(&lookup, read(&lookup).await?, versions).pop().map(|(row, _)| change.old.over(&row)))
}

/// Leaves only the values that tell the row apart.
pub(super) fn key_of(table: &Definition, row: &Row) -> Row {
    let places = table.identity();
    Row::new(row.values().enumerate().map(|(at, it)| if places.contains(&at) { it } else { Value::Unchanged }))
}

pub(super) fn is_folded(table: &Definition, cascade: &Change) -> bool {
    let named = table.columns.iter().zip(cascade.old.values()).filter(|(_, value)| *value != Value::Unchanged);
    let named: Vec<_> = named.map(|(column, _)| column.id).collect();
    table
        .references
        .iter()
        .any(|it| it.folded && it.columns.len() == named.len() && it.columns.iter().all(|id| named.contains(id)))
}

/// Takes changes back from rows that are filed by `identity`. A value that the source did not send stays as it is.
pub(super) fn rewind(rows: &mut HashMap<u64, Vec<Row>>, changes: &[Change], mut identity: impl FnMut(&[u8]) -> u64) {
    for change in changes.iter().rev() {
        let new = change.new.over(&change.old);
        let after =
            (change.kind != ChangeKind::Delete).then(|| rows.get_mut(&identity(new.encoded()))?.pop()).flatten();
        if change.kind != ChangeKind::Insert {
            rows.entry(identity(change.old.encoded())).or_default().push(change.old.over(&after.unwrap_or(new)));
        }
    }
}

#[cfg(test)]
pub(super) mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use txtrail_schemas::Kind;

    use super::*;
    use crate::fixtures::{column, definition};
    use crate::verify::hasher::Hasher;

    pub(crate) fn table(id: TableId, keyed: bool) -> Definition {
        let columns = vec![column(1, "c1", Kind::Int64), column(2, "c2", Kind::Int64)];
        Definition { id, name: format!("t{id}"), ..definition(columns, Vec::from_iter(keyed.then_some(0))) }
    }

    pub(crate) fn pair(key: i64, value: i64) -> Row {
        Row::new([Value::Integer(key), Value::Integer(value)])
    }

    /// Makes changes. A step has a key, the key that it moves to or None to delete, and a value or None for unsent.
    fn play(rows: &mut BTreeMap<i64, i64>, steps: &[(i64, Option<i64>, Option<i64>)], whole: bool) -> Vec<Change> {
        let row =
            |key, value: Option<i64>| Row::new([Value::Integer(key), value.map_or(Value::Unchanged, Value::Integer)]);
        let step = |&(key, to, value): &(i64, Option<i64>, Option<i64>)| {
            let before = rows.remove(&key);
            let to = to.map(|to| if rows.contains_key(&to) { key } else { to }).or(before.is_none().then_some(key));
            let after = value.or(before).unwrap_or(0);
            rows.extend(to.map(|to| (to, after)));
            let (kind, sent) = match (before, to) {
                (None, _) => (ChangeKind::Insert, Some(after)),
                (_, None) => (ChangeKind::Delete, None),
                _ => (ChangeKind::Update, if whole { Some(after) } else { value }),
            };
            let old = before.map(|before| row(key, whole.then_some(before))).unwrap_or_default();
            Change { table: 1, kind, in_load: false, old, new: to.map(|to| row(to, sent)).unwrap_or_default() }
        };
        steps.iter().map(step).collect()
    }

    fn counted<'a>(rows: impl Iterator<Item = (&'a Row, i64)>) -> BTreeMap<Vec<u8>, i64> {
        let mut counts = BTreeMap::new();
        rows.for_each(|(row, copies)| *counts.entry(row.encoded().to_vec()).or_default() += copies);
        counts.retain(|_, copies| *copies != 0);
        counts
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded(500))]

        #[test]
        fn a_shift_leads_to_the_source_and_rewinding_leads_back(
            mut rows in prop::collection::btree_map(0..5i64, 0..3i64, 0..5),
            steps in prop::collection::vec((0..5i64, prop::option::of(0..5i64), prop::option::of(0..3i64)), 0..12),
            (keyed, whole) in prop::sample::select(vec![(true, true), (true, false), (false, true)]),
        ) {
            let listed = |rows: &BTreeMap<i64, i64>| rows.iter().map(|(&key, &value)| pair(key, value)).collect::<Vec<_>>();
            let (tables, before) = ([table(1, keyed)], listed(&rows));
            let (changes, after) = (play(&mut rows, &steps, whole), listed(&rows));
            let read = async |lookup: &RowLookup| {
                Ok(before.iter().filter(|row| row.values().next() == lookup.like.values().next()).cloned().collect())
            };
            let shift = txtrail_runtime::tasks::block_on(shift(&tables, changes.clone(), read)).unwrap();
            let shifted = before.iter().map(|row| (row, 1)).chain(shift.rows().map(|(row, copies)| (row, *copies)));
            prop_assert_eq!(counted(shifted), counted(after.iter().map(|row| (row, 1))));

            let (mut hasher, mut filed) = (Hasher::new(&tables[0], Default::default()), HashMap::<u64, Vec<Row>>::default());
            after.iter().for_each(|row| filed.entry(hasher.identity(row.encoded())).or_default().push(row.clone()));
            rewind(&mut filed, &changes, |row| hasher.identity(row));
            let key = |row: &Row| if whole { row.clone() } else { Row::new(row.values().take(1)) };
            let [rewound, before] = [filed.values().flatten().map(key).collect::<Vec<_>>(), before.iter().map(key).collect()];
            prop_assert_eq!(counted(rewound.iter().map(|row| (row, 1))), counted(before.iter().map(|row| (row, 1))));
        }
    }
}
