//! Finds in one pass the rows that the changes in flight will ask for, in a replica that has no index.

use foldhash::HashMap;
use txtrail_runtime::Result;
use txtrail_schemas::{Change, ChangeKind, Definition, Row, Value, cells};

use super::in_flight::{RowLookup, is_folded, key_of};
use crate::plan::fold;

/// The columns by which some lookups go.
#[derive(PartialEq, Eq, Hash)]
struct Columns {
    is_named: Vec<bool>,
    folded: bool,
}

impl Columns {
    fn of(like: &Row, folded: bool) -> Self {
        Self { is_named: like.values().map(|value| value != Value::Unchanged).collect(), folded }
    }

    /// Returns the same bytes for a lookup and for the rows that it finds.
    fn probe(&self, row: &[u8]) -> Vec<u8> {
        let mut probe = Vec::new();
        for ((value, bytes), _) in cells(row).zip(&self.is_named).filter(|(_, is_named)| **is_named) {
            match value {
                Value::Text(text) if self.folded => Value::text(&fold(text)).put(&mut probe),
                _ => probe.extend_from_slice(bytes),
            }
        }
        probe
    }
}

#[derive(Default)]
pub(super) struct Prefetched(HashMap<Columns, HashMap<Vec<u8>, Vec<Row>>>);

impl Prefetched {
    /// Notes the lookups that the changes make in one table. Those of a cascade that another sets off are not known yet.
    pub(super) fn expecting(table: &Definition, changes: &[Change]) -> Self {
        let mut expected = Self::default();
        for change in changes.iter().filter(|change| change.table == table.id) {
            let (like, folded) = match change.kind {
                ChangeKind::Update | ChangeKind::Delete if change.old.is_partial() => {
                    (key_of(table, &change.old), false)
                }
                ChangeKind::Cascade => (change.old.clone(), is_folded(table, change)),
                _ => continue,
            };
            let columns = Columns::of(&like, folded);
            let probe = columns.probe(like.encoded());
            expected.0.entry(columns).or_default().entry(probe).or_default();
        }
        expected
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes one of the replica's rows, and has `keep` copy it for each lookup that finds it.
    pub(super) fn offer(&mut self, row: &[u8], mut keep: impl FnMut(&[u8]) -> Result<Row>) -> Result<()> {
        for (columns, lookups) in &mut self.0 {
            if let Some(rows) = lookups.get_mut(&columns.probe(row)) {
                rows.push(keep(row)?);
            }
        }
        Ok(())
    }

    /// Gives None for a lookup that was not expected.
    pub(super) fn find(&self, lookup: &RowLookup) -> Option<&[Row]> {
        let (columns, lookups) = self.0.get_key_value(&Columns::of(lookup.like, lookup.folded))?;
        lookups.get(&columns.probe(lookup.like.encoded())).map(Vec::as_slice)
    }
}
