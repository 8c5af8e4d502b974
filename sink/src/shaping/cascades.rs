//! Finds the replicas to which a foreign key's cascade cannot be followed under the rules.
//!
//! A cascade names its rows by the foreign key's values, and goes on from the rows that it finds in a replica. So it is
//! exact only where those values still tell rows apart, where it moves no row across a filter, and where no table above
//! hides rows or masks the referenced columns in another way.

use std::collections::BTreeSet;

use txtrail_runtime::shaping::Mask;
use txtrail_schemas::{Change, Effect, Reference, TableId, Value};

use super::table::TableShape;
use crate::plan::{links_among, set_places};

/// A cascade on its way into one table.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Step {
    table: TableId,
    /// The raw places of the foreign key's columns.
    places: Vec<usize>,
    is_folded: bool,
    deletes: bool,
    /// The sink knows exactly which values come from above.
    is_known: bool,
}

/// What a replica has in place of a column's values.
#[derive(PartialEq)]
enum Kept {
    Values,
    Hashes,
}

fn kept(table: &TableShape, place: usize) -> Option<Kept> {
    table.definition().column(table.raw().columns.get(place)?.id)?;
    table.mask(place).map_or(Some(Kept::Values), |mask| (mask == Mask::Hash).then_some(Kept::Hashes))
}

fn places_of(child: &TableShape, reference: &Reference) -> Vec<usize> {
    reference.columns.iter().filter_map(|id| child.raw().columns.iter().position(|it| it.id == *id)).collect()
}

/// Lists the tables that miss some of what a raw cascade does. `tables` are those with foreign keys that cascade, and
/// `stands_still` tells whether a replica has missed changes already.
pub(super) fn missed_by(
    cascade: &Change,
    tables: &[&TableShape],
    stands_still: impl Fn(TableId) -> bool,
) -> BTreeSet<TableId> {
    let find = |id| tables.iter().find(|it| it.raw().id == id);
    let named = cascade.old.values().enumerate().filter(|(_, value)| *value != Value::Unchanged);
    let places: Vec<_> = named.map(|(place, _)| place).collect();
    let is_folded = find(cascade.table).is_some_and(|table| {
        let mut folded = table.raw().references.iter().filter(|it| it.folded);
        folded.any(|it| places_of(table, it).iter().all(|place| places.contains(place)))
    });
    let deletes = set_places(cascade).is_none();
    let mut open = vec![Step { table: cascade.table, places, is_folded, deletes, is_known: true }];
    let (mut seen, mut missed) = (BTreeSet::new(), BTreeSet::new());
    while let Some(step) = open.pop() {
        let Some(table) = find(step.table).filter(|_| seen.insert(step.clone())) else { continue };
        let is_followed = |&place: &usize| {
            kept(table, place).is_some_and(|it| it == Kept::Values || !step.is_folded)
                && (step.deletes || !table.filters_by(place))
        };
        let is_exact = step.is_known && !stands_still(step.table) && step.places.iter().all(is_followed);
        missed.extend((!is_exact).then_some(step.table));
        let set = (!step.deletes).then_some(&step.places[..]);
        for link in links_among(tables.iter().map(|it| it.raw()), table.raw(), set) {
            let Some(child) = find(link.child.id) else { continue };
            let places = places_of(child, &link.reference);
            let is_alike = link.places.iter().zip(&places).all(|(&own, &its)| kept(table, own) == kept(child, its));
            open.push(Step {
                table: link.child.id,
                places,
                is_folded: link.reference.folded,
                deletes: step.deletes && link.reference.on_delete == Effect::Cascade,
                is_known: is_exact && is_alike && table.provenance().filter.is_none(),
            });
        }
    }
    missed
}
