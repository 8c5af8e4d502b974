//! Foreign-key cascades that a source neither logs nor fires triggers for.
//!
//! The producer publishes the first level, and the sink finds the deeper ones in its replicas. That needs the rows of
//! each table on the way as they are at that place in the log, and a load's rows are not; so where a cascade passes
//! a table that is being loaded, the tables below it are loaded again, after it. So is a table in which a cascade
//! changes a generated column, since only the source can compute that, and one in which filters or masks
//! keep a sink from finding the rows that the cascade reaches.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use txtrail_runtime::Result;
use txtrail_runtime::shaping::Mask;
use txtrail_schemas::{ChangeKind, Definition, Effect, Reference, TableId, Value, cells};

use super::output::Output;
use super::reload::Reload;
use super::rules::same_name;
use super::tables::Tables;

pub(crate) const RECOMPUTED: &str = "a foreign key's cascade changes a generated column";
const HIDDEN: &str = "a where or a mask hides which of its rows a foreign key's cascade has reached";
const CROSSED: &str = "a foreign key's cascade has crossed a load";

/// A foreign key, as seen from its parent.
pub(crate) struct Link {
    pub child: TableId,
    pub reference: Reference,
    /// The places of the parent's columns in the rows that the source reports.
    pub places: Vec<usize>,
    /// The tables in which a generated column may change when the child's rows are updated.
    pub recomputed_by_update: Vec<TableId>,
    /// The same when they are deleted.
    pub recomputed_by_delete: Vec<TableId>,
}

/// The columns that a cascade sets in a table's rows. It is None if the cascade deletes the rows.
pub(crate) type Outcome<'a> = Option<&'a [i32]>;

/// Publishes what follows from a change of a parent's row. `holds` tells whether a load's snapshot sees that change.
/// `withheld` is the table whose filter has held back the last change.
pub(super) fn publish(
    links: &[Link],
    rows: &[Vec<u8>; 2],
    withheld: Option<TableId>,
    holds: &dyn Fn(&str) -> bool,
    tables: &mut Tables,
    output: &mut Output,
) -> Result<()> {
    let [old, new] = rows.each_ref().map(|row| cells(row).map(|(value, _)| value).collect::<Vec<_>>());
    for link @ Link { reference, places, .. } in links {
        let [old, new] = [&old, &new].map(|row| Vec::from_iter(places.iter().filter_map(|&at| row.get(at).copied())));
        let Some(child) = tables.definitions().get(&link.child).cloned() else { continue };
        let Some([from, to]) = reference.cascade(&child, &old, Some(&new[..]).filter(|it| !it.is_empty())) else {
            continue;
        };
        if old.contains(&Value::Unchanged) {
            tables.reload(
                child.id,
                Reload::Cascading("the source has not logged what a cascade into it goes by"),
                output,
            );
            continue;
        }
        let outcome = (to.width() > 0).then_some(&reference.columns[..]);
        if !tables.shapes.is_empty() {
            let hidden = hidden_from_sinks(tables, &child, reference, outcome, withheld);
            hidden.iter().for_each(|&table| _ = tables.reload(table, Reload::Cascading(HIDDEN), output));
            if hidden.contains(&child.id) {
                continue;
            }
        }
        let (in_load, rows) = (tables.loads.is_ahead(child.id, holds), [from.encoded(), to.encoded()]);
        tables.put_rows(&child, ChangeKind::Cascade, in_load, rows.map(Cow::Borrowed), output)?;
        if !tables.loads.all().is_empty() {
            let moves = !new.is_empty() && reference.on_update == Effect::Cascade;
            Walk { tables, holds, output, seen: BTreeSet::new() }.repair_loads(&child, outcome, moves, Route::First);
        }
        for &table in if outcome.is_some() { &link.recomputed_by_update } else { &link.recomputed_by_delete } {
            if !tables.loads.is_ahead(table, holds) {
                tables.reload(table, Reload::Altered(RECOMPUTED), output);
            }
        }
    }
    Ok(())
}

/// Lists the highest tables, from `child` down, in which the rules keep a sink from following a cascade.
fn hidden_from_sinks(
    tables: &Tables,
    child: &Definition,
    reference: &Reference,
    outcome: Outcome,
    withheld: Option<TableId>,
) -> BTreeSet<TableId> {
    let is_filtered = |table: &Definition| tables.shapes.find(table.id).is_some_and(|it| it.is_filtered());
    let mask = |table: &Definition, column: i32| tables.shapes.find(table.id)?.mask(column);
    let finds_rows = |table: &Definition, reference: &Reference, outcome: Outcome| {
        let keeps_apart = |&id: &i32| mask(table, id).is_none_or(|mask| mask == Mask::Hash && !reference.folded);
        let filters_by = |&id: &i32| tables.shapes.find(table.id).is_some_and(|it| it.filters_by(id));
        reference.columns.iter().all(keeps_apart) && !outcome.is_some_and(|set| set.iter().any(filters_by))
    };
    // The cascade would name a parent that is filtered out, and that no published row may name.
    let hidden_parent = withheld.and_then(|table| tables.definitions().get(&table));
    let tells = is_filtered(child) && hidden_parent.is_some_and(|it| it.table_name() == reference.parent);
    if tells || !finds_rows(child, reference, outcome) {
        return [child.id].into();
    }
    let (mut hidden, mut seen, mut open) = (BTreeSet::new(), BTreeSet::new(), vec![(child, outcome)]);
    while let Some((parent, outcome)) = open.pop() {
        for (child, reference) in tables.children(parent) {
            let onward = match effect(parent, outcome, reference) {
                Effect::None => continue,
                Effect::Cascade if outcome.is_none() => None,
                _ => Some(&reference.columns[..]),
            };
            let is_published_alike = |(name, &id): (&String, &i32)| {
                let referred = parent.columns.iter().find(|column| same_name(&column.name, name));
                referred.and_then(|column| mask(parent, column.id)) == mask(child, id)
            };
            let joins = reference.parent_columns.iter().zip(&reference.columns).all(is_published_alike);
            if is_filtered(parent) || !joins || !finds_rows(child, reference, onward) {
                hidden.insert(child.id);
            } else if seen.insert((child.id, onward)) {
                open.push((child, onward));
            }
        }
    }
    hidden
}

/// Lists the tables whose loads would only begin again, since cascades may reach them through one that is being loaded.
/// Those of a cycle do not wait for each other.
pub(super) fn waiting_for_ancestors(tables: &Tables) -> BTreeSet<TableId> {
    let all: Vec<_> = tables.referring().collect();
    let places: HashMap<_, _> = all.iter().enumerate().map(|(place, it)| ((&it.schema, &it.name), place)).collect();
    let place_of = |it: &Reference| places.get(&(&it.parent.schema, &it.parent.name)).copied();
    let parents: Vec<Vec<_>> = all.iter().map(|it| it.references.iter().filter_map(place_of).collect()).collect();
    let ancestors = |place: usize| {
        let (mut found, mut open) = (BTreeSet::new(), vec![place]);
        while let Some(child) = open.pop() {
            open.extend(parents[child].iter().filter(|&&parent| found.insert(parent)));
        }
        found
    };
    let loading = (0..all.len()).filter(|&place| tables.loads.all().contains_key(&all[place].id));
    let above: HashMap<_, _> = loading.map(|place| (place, ancestors(place))).collect();
    let waits = |place: &usize| above[place].iter().any(|it| above.get(it).is_some_and(|up| !up.contains(place)));
    above.keys().filter(|place| waits(place)).map(|&place| all[place].id).collect()
}

/// Says what a foreign key does to its own table when a cascade does this to rows of its parent.
pub(crate) fn effect(parent: &Definition, outcome: Outcome, reference: &Reference) -> Effect {
    match outcome {
        None => reference.on_delete,
        Some(set) if refers_to(reference, parent, set) => reference.on_update,
        Some(_) => Effect::None,
    }
}

fn refers_to(reference: &Reference, parent: &Definition, columns: &[i32]) -> bool {
    let mut names = columns.iter().filter_map(|&id| parent.column(id)).map(|column| &column.name);
    names.any(|name| reference.parent_columns.iter().any(|it| same_name(it, name)))
}

/// How a cascade came to a table.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Route {
    First,
    /// Through replicas whose rows are right.
    Known,
    /// Through a table that is being loaded.
    Unknown,
}

struct Walk<'a> {
    tables: &'a mut Tables,
    holds: &'a dyn Fn(&str) -> bool,
    output: &'a mut Output,
    seen: BTreeSet<(TableId, Option<Vec<i32>>, Route)>,
}

impl Walk<'_> {
    fn children(&self, parent: &Definition) -> Vec<(Rc<Definition>, Reference)> {
        self.tables.children(parent).map(|(child, reference)| (child.clone(), reference.clone())).collect()
    }

    /// Loads again what the sinks cannot get right, from this table down. With `moves`, the columns get values, not NULL.
    fn repair_loads(&mut self, table: &Definition, outcome: Outcome, moves: bool, route: Route) {
        if !self.seen.insert((table.id, outcome.map(Vec::from), route)) {
            return;
        }
        let load = self.tables.loads.all().get(&table.id);
        let (loading, whole) = (load.is_some(), load.is_some_and(|it| it.snapshot.is_some()));
        let (started, ahead) = (load.is_some_and(|it| it.started), self.tables.loads.is_ahead(table.id, self.holds));
        // Replayed over later rows, one new value could be taken for another's old one.
        if route == Route::Unknown || started && !whole && moves || ahead && route == Route::Known {
            self.tables.reload(table.id, Reload::Altered(CROSSED), self.output);
        }
        let onward =
            if route == Route::Unknown || loading && (!whole || ahead) { Route::Unknown } else { Route::Known };
        for (child, reference) in &self.children(table) {
            match effect(table, outcome, reference) {
                Effect::None => {}
                // Its one chunk has all that this cascade does to it.
                _ if child.id == table.id && loading && (ahead || !started) => {
                    self.pass_within(table, reference, outcome)
                }
                Effect::Cascade if outcome.is_none() => self.repair_loads(child, None, false, onward),
                effect => self.repair_loads(child, Some(&reference.columns), effect == Effect::Cascade, onward),
            }
        }
    }

    /// Follows a cascade within a table, which may change more of its rows, to the other tables below it.
    fn pass_within(&mut self, table: &Definition, within: &Reference, outcome: Outcome) {
        if outcome.is_some() || within.on_delete != Effect::Cascade {
            for (child, reference) in self.children(table) {
                if child.id != table.id && refers_to(&reference, table, &within.columns) {
                    self.tables.reload(child.id, Reload::Cascading(CROSSED), self.output);
                }
            }
        }
    }
}
