//! Works out which foreign keys a cascade fires in turn, and what it does to a row.

use txtrail_schemas::{Change, ChangeKind, Definition, Effect, Reference, Row, TableId, Value};

use super::catalog::{Catalog, ReplicaState};

/// A foreign key that a cascade into its parent fires.
pub(crate) struct Link {
    pub child: Definition,
    pub reference: Reference,
    /// The places of the referenced columns in the parent.
    pub places: Vec<usize>,
}

/// Lists the places of the columns that a cascade sets, or gives None if it deletes.
pub(crate) fn set_places(cascade: &Change) -> Option<Vec<usize>> {
    let set = cascade.new.values().enumerate().filter(|(_, value)| *value != Value::Unchanged);
    (cascade.new.width() > 0).then(|| set.map(|(place, _)| place).collect())
}

impl Link {
    /// Makes the next cascade, for a row that `cascade` reaches and whose referenced columns have the values `old`.
    pub(crate) fn fire(&self, cascade: &Change, old: &[Value]) -> Option<Change> {
        let new: Option<Vec<_>> = self.places.iter().map(|&place| cascade.new.values().nth(place)).collect();
        let [old, new] = self.reference.cascade(&self.child, old, new.as_deref())?;
        Some(Change { table: self.child.id, kind: ChangeKind::Cascade, in_load: false, old, new })
    }

    /// Makes the next cascade, given the whole row that `cascade` reaches.
    pub(crate) fn fire_from(&self, cascade: &Change, row: &Row) -> Option<Change> {
        let old: Option<Vec<_>> = self.places.iter().map(|&place| row.values().nth(place)).collect();
        self.fire(cascade, &old?)
    }
}

/// Finds the foreign keys that fire when rows of `parent` are deleted, or have the columns at `set` changed.
pub(crate) fn links_among<'a>(
    tables: impl Iterator<Item = &'a Definition>,
    parent: &Definition,
    set: Option<&[usize]>,
) -> Vec<Link> {
    let mut links = Vec::new();
    for child in tables {
        for reference in
            child.references.iter().filter(|it| it.parent.name == parent.name && it.parent.schema == parent.schema)
        {
            let place =
                |name: &String| parent.columns.iter().position(|it| it.name.to_lowercase() == name.to_lowercase());
            let places: Vec<_> = reference.parent_columns.iter().filter_map(place).collect();
            let fires = set.map_or(reference.on_delete != Effect::None, |set| {
                reference.on_update != Effect::None && places.iter().any(|place| set.contains(place))
            });
            links.extend(fires.then(|| Link { child: child.clone(), reference: reference.clone(), places }));
        }
    }
    links.sort_by_key(|link| link.child.id);
    links
}

/// Finds those foreign keys among the tables that are still captured.
pub(crate) fn links_below(catalog: &Catalog, table: TableId, set: Option<&[usize]>) -> Vec<Link> {
    let children = catalog.records().filter(|it| it.state != ReplicaState::Retired).map(|it| it.definition.source());
    catalog.find(table).map_or(Vec::new(), |parent| links_among(children, parent.definition.source(), set))
}

/// Spells a text so that two are equal if they differ only in case or trailing spaces.
pub(crate) fn fold(text: &[u8]) -> String {
    String::from_utf8_lossy(text).trim_end_matches(' ').to_lowercase()
}

/// Works out what a cascade makes of a row, which is nothing if it deletes. Gives None if it does not reach the row.
pub(crate) fn cascade_outcome(cascade: &Change, folded: bool, row: &Row) -> Option<Option<Row>> {
    let reaches = cascade.old.values().zip(row.values()).all(|pair| match pair {
        (Value::Unchanged, _) => true,
        (Value::Text(wanted), Value::Text(found)) if folded => fold(wanted) == fold(found),
        (wanted, found) => wanted == found,
    });
    reaches.then(|| (cascade.new.width() > 0).then(|| cascade.new.over(row)))
}

/// Lists the tables that these foreign keys could change, however far down. One may come twice.
pub(crate) fn tables_below(catalog: &Catalog, mut links: Vec<Link>) -> Vec<TableId> {
    let mut seen = Vec::new();
    while let Some(Link { child, reference, .. }) = links.pop() {
        if seen.contains(&(child.id, reference.clone())) {
            continue;
        }
        if reference.on_delete == Effect::Cascade {
            links.extend(links_below(catalog, child.id, None));
        }
        let set: Vec<_> =
            (0..child.columns.len()).filter(|&at| reference.columns.contains(&child.columns[at].id)).collect();
        links.extend(links_below(catalog, child.id, Some(&set)));
        seen.push((child.id, reference));
    }
    seen.into_iter().map(|(table, _)| table).collect()
}
