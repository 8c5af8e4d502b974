//! Turns a batch of changes into the writes to replicas and history tables.

use std::rc::Rc;

use foldhash::HashMap;
use txtrail_schemas::{Change, ChangeKind, TableId};

use super::backlog::{Backlog, plan_backlogs};
use super::columns::{Adapter, CapacityOf, adapt_writes};
use super::entry::{Entry, fits_width};
use super::history::{AcdTable, ChangeTable, Images};
use super::replica::{LEAST_COUNTED, Layout, Planner, Unsent, count_run};
use super::statement::{Field, Write};
use super::versions::VersionsTable;

/// The detail of the event that says that history rows have NULL for values that the source did not send.
pub(crate) const PARTIAL_ROWS: &str =
    "the source did not log whole rows here, as its replica identity was not FULL; what it left out is NULL";

/// The detail of the event for a reload that has changed no row.
pub(crate) const UNCHANGED_ROWS: &str = "the replica has the source's rows as of here, and no row differed";

/// So few changes gain too little from sets to risk a plan that the target refuses.
const FEW_CHANGES: usize = 64;

/// Where one source table's changes go. It is void once the table's record changes.
#[derive(Default)]
pub(crate) struct OpenTable {
    pub width: usize,
    /// The replica or the shadow.
    pub rows: Option<Layout>,
    /// The rows of a load are coming.
    pub takes_load: bool,
    /// A load has filled the shadow so far, and its key or a lookup is not built yet.
    pub unindexed: bool,
    /// It is held, and its changes go here in place of `rows`.
    pub backlog: Option<Backlog>,
    pub ct: Option<ChangeTable>,
    pub acd: Option<AcdTable>,
    pub versions: Option<Rc<VersionsTable>>,
    pub capacity: Option<CapacityOf>,
    /// The adapters of each of the definition's columns, or nothing if none has any.
    pub adapters: Vec<Vec<Rc<Adapter>>>,
}

impl OpenTable {
    /// Lists the columns that the values at this place go into, the replica's first.
    pub(crate) fn fields(&self, place: usize) -> impl Iterator<Item = &Field> {
        let history = self.ct.iter().map(|it| &it.layout).chain(self.acd.iter().map(|it| &it.layout));
        let history = history.chain(self.versions.iter().map(|it| &it.layout));
        self.rows.iter().map(move |rows| rows.field(place)).chain(history.filter_map(move |it| it.field(place)))
    }

    /// Gathers the adapters of its layouts.
    pub(crate) fn with_adapters(self) -> Self {
        let of = |place| self.fields(place).filter_map(|field| field.column.adapter.clone()).collect();
        let adapters: Vec<Vec<_>> = (0..self.width).map(of).collect();
        Self { adapters: if adapters.iter().all(Vec::is_empty) { Vec::new() } else { adapters }, ..self }
    }

    /// Lists the places at which a value of the change is adapted, each with an adapter that does it.
    pub(crate) fn adapted<'a>(&'a self, change: &'a Change) -> impl Iterator<Item = (usize, &'a Rc<Adapter>)> {
        let (mut new, mut old) = (change.new.values(), change.old.values());
        let adapters = if change.kind == ChangeKind::Load && !self.takes_load { &[][..] } else { &self.adapters };
        adapters.iter().enumerate().filter_map(move |(place, adapters)| {
            let values = [new.next(), old.next()];
            // Loaded rows are no history.
            let mut adapters = adapters.iter().take(if change.kind == ChangeKind::Load { 1 } else { usize::MAX });
            Some((place, adapters.find(|adapter| values.iter().flatten().any(|value| adapter.adapts(*value)))?))
        })
    }

    /// Tells whether the change's history rows have NULL for values that the source did not send.
    pub(crate) fn history_lacks_values(&self, change: &Change) -> bool {
        let has_history = self.ct.is_some() || self.acd.is_some();
        has_history && change.new.is_partial() || self.ct.is_some() && change.old.is_partial()
    }

    /// Plans the history of one change, a row at a time.
    pub(crate) fn history_rows(&self, entry: &Entry) -> impl Iterator<Item = Write> {
        let apart = [Images::Before, Images::Own];
        let ct = self.ct.iter().flat_map(move |table| apart.map(|images| (table, images))).map(|(table, images)| {
            let mut write = Write::new(&table.layout.insert);
            table.add(entry, images, &mut write, &mut Vec::new());
            write
        });
        let acd = self.acd.iter().flat_map(move |table| apart.map(|images| (table, images))).map(|(table, images)| {
            let mut write = Write::new(&table.layout.insert);
            table.add(entry, images, &mut write);
            write
        });
        ct.chain(acd).filter(|write| write.rows > 0).map(|mut write| {
            adapt_writes(std::slice::from_mut(&mut write));
            write
        })
    }

    /// Tells whether the change's rows fit the table's definition.
    pub(crate) fn fits(&self, change: &Change) -> bool {
        let is_unknown = |rows: &Layout| change.kind == ChangeKind::Cascade && rows.cascade(change).is_none();
        fits_width(change, self.width) && !self.rows.as_ref().is_some_and(is_unknown)
    }
}

pub(crate) type OpenTables = HashMap<TableId, OpenTable>;

/// Returns the layout of the table that the change goes to, unless it goes only to the history.
pub(crate) fn layout_for<'a>(tables: &'a OpenTables, change: &Change) -> Option<&'a Layout> {
    let table = tables.get(&change.table)?;
    let goes = if change.kind == ChangeKind::Load { table.takes_load } else { !(change.in_load && table.takes_load) };
    table.rows.as_ref().filter(|_| goes && (table.backlog.is_none() || change.kind == ChangeKind::Load))
}

fn backlog_for<'a>(tables: &'a OpenTables, change: &Change) -> Option<&'a Backlog> {
    let table = tables.get(&change.table)?;
    table.backlog.as_ref().filter(|_| change.kind.is_numbered() && !(change.in_load && table.takes_load))
}

pub(crate) fn plan_rows(tables: &OpenTables, entries: &[Entry], unsent: Unsent) -> Vec<Write> {
    let new_planner = || Planner::new(if entries.len() > FEW_CHANGES { unsent } else { Unsent::MayBeAny });
    let (mut writes, mut planner) = (Vec::new(), new_planner());
    for run in entries.chunk_by(|one, next| one.change.table == next.change.table) {
        let changes = run.iter().map(|entry| &entry.change);
        if run.len() >= LEAST_COUNTED
            && let Some(counted) = layout_for(tables, &run[0].change).and_then(|it| count_run(it, changes.clone()))
        {
            writes.extend(std::mem::replace(&mut planner, new_planner()).finish().into_iter().chain(counted));
            continue;
        }
        for change in changes {
            if let Some(layout) = layout_for(tables, change) {
                planner.add(layout, change);
            }
        }
    }
    writes.append(&mut planner.finish());
    writes.extend(plan_backlogs(entries.iter().filter_map(|it| Some((backlog_for(tables, &it.change)?, it)))));
    writes
}

pub(crate) struct HistoryPlan<'a> {
    pub writes: Vec<Write>,
    /// Each table's first change of which the history lacks values.
    pub partial: Vec<&'a Entry>,
}

/// Plans the history of the changes. Those with the numbers `in_acd` have their ACD rows already.
pub(crate) fn plan_history<'a>(tables: &OpenTables, entries: &'a [Entry], in_acd: &[u64]) -> HistoryPlan<'a> {
    let (mut lanes, mut mask, mut partial) = (HashMap::default(), Vec::new(), Vec::new());
    for entry @ Entry { change, .. } in entries.iter().filter(|entry| entry.change.kind.is_numbered()) {
        let has_history = |table: &&OpenTable| table.ct.is_some() || table.acd.is_some();
        let Some(table @ OpenTable { ct, acd, .. }) = tables.get(&change.table).filter(has_history) else { continue };
        let (ct_rows, acd_rows, is_partial) = lanes.entry(change.table).or_insert_with(|| {
            let ct_rows = ct.as_ref().map(|it| Write::new(&it.layout.insert));
            (ct_rows, acd.as_ref().map(|it| Write::new(&it.layout.insert)), false)
        });
        ct.iter().zip(ct_rows).for_each(|(table, write)| table.add(entry, Images::Both, write, &mut mask));
        let acd = acd.iter().filter(|_| !in_acd.contains(&entry.number));
        acd.zip(acd_rows).for_each(|(table, write)| table.add(entry, Images::Both, write));
        if table.history_lacks_values(change) && !std::mem::replace(is_partial, true) {
            partial.push(entry);
        }
    }
    let writes = lanes.into_values().flat_map(|(ct, acd, _)| ct.into_iter().chain(acd));
    let mut writes: Vec<_> = writes.filter(|write| write.rows > 0).collect();
    adapt_writes(&mut writes);
    HistoryPlan { writes, partial }
}
