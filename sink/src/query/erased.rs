//! What an `erase` event says, and which NULLs of a change table it accounts for.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use txtrail_schemas::{Row, Value};
use uuid::Uuid;

use super::events::{Event, EventKind, column_names};
use crate::plan::ChangeSeq;

/// With more stretches of changes, neighbours are joined.
const MAX_STRETCHES: usize = 500;
/// Erasures are looked up by blocks of this many changes.
const BLOCK: u64 = 1024;
const MAX_NOTES: usize = 10;

/// The event's detail, as JSON.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Erased {
    erasure: Uuid,
    /// Names the row, unless the sink had nothing of it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The source's names of that day.
    pub columns: Vec<String>,
    /// How many rows of history tables have lost values.
    pub rows: u64,
    pub parked: u64,
    /// The first and last number of each stretch of the row's changes.
    changes: Vec<(u64, u64)>,
    /// The stretches have changes of other rows too.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_rough: bool,
    /// The first few keys of the versions that have lost values.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub version_keys: Vec<Vec<String>>,
}

impl Erased {
    pub(crate) const MAX_KEYS: usize = 20;

    pub(crate) fn new(erasure: Uuid, columns: Vec<String>) -> Self {
        Self { erasure, columns, ..Self::default() }
    }

    /// Adds a change that comes after all the others.
    pub(crate) fn add_change(&mut self, number: u64) {
        match self.changes.last_mut() {
            Some((_, last)) if *last + 1 == number => *last = number,
            _ => self.changes.push((number, number)),
        }
        if self.changes.len() > MAX_STRETCHES {
            self.changes = self.changes.chunks(2).map(|pair| (pair[0].0, pair[pair.len() - 1].1)).collect();
            self.is_rough = true;
        }
    }

    /// Adds what was erased from an earlier table of the same name.
    pub(crate) fn add(&mut self, other: Self) {
        (self.rows, self.parked) = (self.rows + other.rows, self.parked + other.parked);
        self.key = self.key.take().or(other.key);
        self.is_rough |= other.is_rough;
        self.changes.extend(other.changes);
        self.changes.sort_unstable();
    }

    pub(crate) fn detail(&self) -> String {
        serde_json::to_string(self).expect("plain data")
    }

    fn has_change(&self, number: u64) -> bool {
        let later = self.changes.partition_point(|(_, last)| *last < number);
        self.changes.get(later).is_some_and(|(first, _)| *first <= number)
    }

    /// Describes it in a clause.
    pub(super) fn describe(&self) -> String {
        let row = self.key.as_ref().map_or("a row".into(), |key| format!("the row ({key})"));
        format!("the values of {} in {row} were erased", self.columns.join(", "))
    }
}

struct Known {
    event: Event,
    erased: Erased,
    /// The places of its columns.
    places: Vec<usize>,
}

/// The erasures of one table.
#[derive(Default)]
pub(super) struct Erasures {
    all: Vec<Known>,
    by_block: HashMap<u64, Vec<usize>>,
    rough: Vec<usize>,
    by_version_key: HashMap<Vec<String>, Vec<usize>>,
}

impl Erasures {
    /// `columns` has today's name of each place in a row, unless the source has dropped it.
    pub(super) fn new(events: &[Event], columns: &[Option<&str>]) -> Self {
        let mut erasures = Self::default();
        let mut later: Vec<_> = events.iter().filter(|it| it.kind == EventKind::Schema).cloned().collect();
        for event in events {
            later.drain(..usize::from(event.kind == EventKind::Schema));
            let (Some(erased), own) = (event.erased(), erasures.all.len()) else { continue };
            let is_erased = |place: &usize| {
                let name_then = columns[*place].and_then(|name| column_names(&later, name).pop());
                name_then.is_some_and(|name| erased.columns.contains(&name))
            };
            let places = (0..columns.len()).filter(is_erased).collect();
            if erased.is_rough {
                erasures.rough.push(own);
            }
            for (first, last) in erased.changes.iter().filter(|_| !erased.is_rough) {
                for block in first / BLOCK..=last / BLOCK {
                    let known = erasures.by_block.entry(block).or_default();
                    known.extend((known.last() != Some(&own)).then_some(own));
                }
            }
            for key in &erased.version_keys {
                erasures.by_version_key.entry(key.clone()).or_default().push(own);
            }
            erasures.all.push(Known { event: event.clone(), erased, places });
        }
        erasures
    }

    /// Lists the erased values of one of the change table's rows, by their places, each with its erasure's number.
    pub(super) fn of_row(&self, seq: ChangeSeq, data: &[Value]) -> Vec<(usize, usize)> {
        let (mut found, is_null) = (Vec::new(), |place: &usize| data.get(*place) == Some(&Value::Null));
        for &number in self.by_block.get(&(seq.number / BLOCK)).into_iter().flatten().chain(&self.rough) {
            let Known { event, erased, places } = &self.all[number];
            if seq < event.seq && erased.has_change(seq.number) && (!erased.is_rough || places.iter().all(is_null)) {
                found.extend(places.iter().copied().filter(is_null).map(|place| (place, number)));
            }
        }
        found
    }

    /// Returns a version that held at this time without the NULLs that later erasures have left, and notes those.
    pub(super) fn of_version(&self, (key, row): (&[String], Row), micros: i64, notes: &mut Vec<String>) -> Row {
        let later =
            self.by_version_key.get(key).into_iter().flatten().filter(|it| self.all[**it].event.at_micros > micros);
        later.fold(row, |row, &number| {
            let is_erased = |place, value| value == Value::Null && self.all[number].places.contains(&place);
            let known = Row::new(
                row.values().enumerate().map(|(at, it)| if is_erased(at, it) { Value::Unchanged } else { it }),
            );
            if known != row {
                self.note(number, notes);
            }
            known
        })
    }

    /// Makes a note for each later erasure whose versions may not be found by their keys.
    pub(super) fn unplaced_notes(&self, micros: i64, finds_keys: bool) -> impl Iterator<Item = String> {
        let least = if finds_keys { Erased::MAX_KEYS } else { 1 };
        let unplaced =
            self.all.iter().filter(move |it| it.event.at_micros > micros && it.erased.version_keys.len() >= least);
        unplaced.take(MAX_NOTES).map(|it| format!("Some NULLs may not be the source's: {}.", it.event.describe()))
    }

    pub(super) fn has_versions(&self) -> bool {
        !self.by_version_key.is_empty()
    }

    pub(super) fn describe(&self, number: usize) -> String {
        self.all[number].event.describe()
    }

    /// Adds the note on one erasure, unless it is there, or enough others are.
    pub(super) fn note(&self, number: usize, notes: &mut Vec<String>) {
        let note = match notes.len() {
            ..MAX_NOTES => format!("Some values are not known: {}.", self.describe(number)),
            _ => "Values of more rows were erased; `events` has them all.".into(),
        };
        notes.extend((!notes.contains(&note)).then_some(note));
    }
}
