//! Follows each row through its changes.
//!
//! A change takes one row away and puts one in. Sorted by the row's key, or by all its values if there is none, these
//! steps give the row before, between and after them, and show whether any is missing.

use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Row, Value};

use crate::spool::{Spool, sort_key};

const TAKE: u8 = 0;
const PUT: u8 = 1;
const STORED: u8 = 2;
const ERASED: u8 = 3;

pub(super) struct Timelines {
    spool: Spool,
    /// Places in the rows; none if rows have no key.
    key: Option<Vec<usize>>,
}

/// Copies of a row.
#[derive(Clone, Default)]
struct Held {
    /// How many there are beyond those before the first step.
    copies: i64,
    row: Row,
}

/// All the steps of one key.
#[derive(Default)]
pub(super) struct RowTimeline {
    keyed: bool,
    /// The row of the first step, and whether that took it away.
    first: Option<(Row, bool)>,
    last: Held,
    /// The row as it was before the first late step.
    at_cut: Option<Held>,
    fewest: i64,
    stored: Held,
    /// Some step does not start from where the one before it ended.
    torn: bool,
    /// Some step has lost values to an erasure.
    pub is_erased: bool,
}

impl Timelines {
    pub(super) fn new(key: Option<Vec<usize>>) -> Result<Self> {
        Ok(Self { spool: Spool::new()?, key })
    }

    /// Adds a change, in the history's order. A `late` one comes after the moment that is asked for.
    pub(super) fn add_change(&self, old: Option<Row>, new: Option<Row>, late: bool) -> Result<()> {
        old.map_or(Ok(()), |row| self.add(TAKE, late, &row))?;
        new.map_or(Ok(()), |row| self.add(PUT, late, &row))
    }

    /// Notes that a step of this row's key has lost values to an erasure.
    pub(super) fn add_erased(&self, row: &Row) -> Result<()> {
        self.add(ERASED, false, row)
    }

    /// Adds a row of the replica.
    pub(super) fn add_stored(&self, row: &Row) -> Result<()> {
        self.add(STORED, false, row)
    }

    fn add(&self, step: u8, late: bool, row: &Row) -> Result<()> {
        let mut values: Vec<_> = row.values().collect();
        if let Some(key) = &self.key {
            values = key.iter().filter_map(|&place| values.get(place).copied()).collect();
        }
        if values.contains(&Value::Unchanged) {
            return Err(lacks_values("a change does not say which row it changed"));
        }
        self.spool.add_joined(&sort_key(values), [&[step, late.into()], row.encoded()])
    }

    pub(super) fn each(&self, mut each: impl FnMut(&RowTimeline) -> Result<()>) -> Result<()> {
        let mut open: Option<(Vec<u8>, RowTimeline)> = None;
        self.spool.by_key(|key, record| {
            open.take_if(|(own, _)| own != key).map_or(Ok(()), |(_, timeline)| each(&timeline))?;
            let (_, timeline) = open.get_or_insert_with(|| {
                (key.into(), RowTimeline { keyed: self.key.is_some(), ..RowTimeline::default() })
            });
            timeline.step(record[0], record[1] == 1, Row::from_encoded(record[2..].to_vec()));
            Ok(())
        })?;
        open.map_or(Ok(()), |(_, timeline)| each(&timeline))
    }
}

pub(super) fn lacks_values(what: &str) -> Error {
    Error::stop(what).detail("it was written with before_images = false, or while the source logged partial rows")
}

/// Tells whether two rows have the same values, as far as both are known.
fn agree(one: &Row, other: &Row) -> bool {
    let unknown = |value| matches!(value, Value::Unchanged);
    one.cells().zip(other.cells()).all(|(one, other)| one.1 == other.1 || unknown(one.0) || unknown(other.0))
}

impl RowTimeline {
    fn step(&mut self, step: u8, late: bool, mut row: Row) {
        if step == ERASED {
            return self.is_erased = true;
        }
        if step == STORED {
            self.stored = Held { copies: self.stored.copies + 1, row };
            return;
        }
        let held = self.first.as_ref().map(|(_, took)| self.last.copies + i64::from(*took) == 1);
        if let Some(held) = held.filter(|_| self.keyed) {
            self.torn |= held != (step == TAKE) || held && !agree(&row, &self.last.row);
            if step == TAKE {
                row = row.over(&self.last.row);
            }
        }
        if late && self.at_cut.is_none() {
            self.at_cut = Some(Held { copies: self.last.copies, row: row.clone() });
        }
        self.first.get_or_insert_with(|| (row.clone(), step == TAKE));
        self.last = Held { copies: self.last.copies + if step == TAKE { -1 } else { 1 }, row };
        self.fewest = self.fewest.min(self.last.copies);
    }

    /// Returns any of its rows, to name it by.
    pub(super) fn row(&self) -> &Row {
        if self.first.is_some() { &self.last.row } else { &self.stored.row }
    }

    fn at_cut(&self, before: i64) -> (i64, &Row) {
        let held = self.at_cut.as_ref().unwrap_or(&self.last);
        (before + held.copies, &held.row)
    }

    /// Counts the copies of the row at the cut, if the table was empty before the first step and the steps agree.
    pub(super) fn since_empty(&self) -> Option<(i64, &Row)> {
        (!self.torn && self.fewest == 0).then(|| self.at_cut(0))
    }

    /// Counts them back from the replica. One that `lags` counts only for keys that have no steps.
    pub(super) fn back_from_replica(&self, lags: bool) -> Option<(i64, &Row)> {
        let Some((_, took)) = self.first else {
            return (!self.keyed || self.stored.copies == 1).then_some((self.stored.copies, &self.stored.row));
        };
        let before = if self.keyed { i64::from(took) } else { self.stored.copies - self.last.copies };
        let ends_alike = self.stored.copies == before + self.last.copies
            && (self.stored.copies == 0 || agree(&self.stored.row, &self.last.row));
        (!self.torn && before + self.fewest >= 0 && (lags || ends_alike)).then(|| self.at_cut(before))
    }

    /// Returns the copies that all steps together add or take away, and whether they change a row that stays.
    pub(super) fn net(&self) -> Option<(i64, bool)> {
        let differs = |first: &Row| *first != self.last.row || first.is_partial();
        let updated = self.last.copies == 0 && self.first.as_ref().is_some_and(|(row, took)| *took && differs(row));
        (!self.torn).then_some((self.last.copies, updated))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    type Pair = (i64, i64);

    fn row((key, value): Pair) -> Row {
        Row::new([Value::Integer(key), Value::Integer(value)])
    }

    /// Takes away the row at a place, puts one in, or both; unless that would double a key.
    fn change(table: &mut Vec<Pair>, keyed: bool, (place, new): (usize, Option<Pair>)) -> [Option<Row>; 2] {
        let old = (place < table.len()).then(|| table.remove(place));
        let new = new.filter(|new| !keyed || table.iter().all(|it| it.0 != new.0));
        table.extend(new);
        [old.map(row), new.map(row)]
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded(500))]

        #[test]
        fn the_rows_at_any_cut_are_found_from_either_end(
            steps in prop::collection::vec((0..6usize, prop::option::weighted(0.8, (0..4i64, 0..2i64))), 0..30),
            marks in [0..30usize, 0..30], keyed: bool,
        ) {
            let (start, cut) = (marks[0].min(marks[1]), marks[0].max(marks[1]));
            let [forward, backward] = [(); 2].map(|()| Timelines::new(keyed.then(|| vec![0])).unwrap());
            let (mut table, mut expected) = (Vec::new(), Vec::new());
            for (at, step) in steps.into_iter().enumerate() {
                let [old, new] = change(&mut table, keyed, step);
                forward.add_change(old.clone(), new.clone(), at >= cut).unwrap();
                if at >= start {
                    backward.add_change(old, new, at >= cut).unwrap();
                }
                if at < cut {
                    expected.clone_from(&table);
                }
            }
            table.iter().for_each(|it| backward.add_stored(&row(*it)).unwrap());
            expected.sort();
            for (timelines, back) in [(forward, false), (backward, true)] {
                let mut found = Vec::new();
                timelines.each(|timeline| {
                    let (copies, row) = if back { timeline.back_from_replica(false) } else { timeline.since_empty() }.unwrap();
                    found.extend((0..copies).map(|_| row.clone()));
                    Ok(())
                }).unwrap();
                prop_assert_eq!(found, expected.iter().copied().map(row).collect::<Vec<_>>());
            }
        }
    }
}
