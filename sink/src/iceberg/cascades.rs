//! Carries out the cascades of foreign keys, which name rows by other columns than their key.
//!
//! That takes a pass over those of a replica's files that may have such rows. So cascades that only take rows away from
//! their parents wait for each other, until another change comes to a table that they may reach.

use std::collections::VecDeque;

use foldhash::{HashMap, HashSet};
use iceberg::spec::DataFile;
use txtrail_iceberg::{Edit, may_hold};
use txtrail_runtime::Result;
use txtrail_runtime::config::OutputKind;
use txtrail_schemas::{Change, Row, Value, cells};

use super::definitions;
use super::routes::{self, Rows};
use super::tables::Slot;
use super::writer::Writer;
use crate::plan::{Entry, Link, ReplicaState, links_below, set_places, tables_below};

/// The limit on the cascades that one pass fires in the tables below.
const MAX_FIRED: usize = 200_000;

#[derive(Default)]
pub(super) struct Cascades {
    /// Each group is of one foreign key, and either deletes its rows or sets its columns.
    groups: Vec<Vec<Change>>,
    reached: HashSet<Slot>,
}

fn places(cascade: &Change) -> impl Iterator<Item = usize> {
    cascade.old.values().enumerate().filter(|(_, value)| *value != Value::Unchanged).map(|(place, _)| place)
}

impl Cascades {
    /// Tells whether the waiting cascades may change this branch.
    #[inline]
    pub(super) fn reach(&self, slot: Slot) -> bool {
        !self.groups.is_empty() && self.reached.contains(&slot)
    }

    pub(super) async fn add(&mut self, writer: &mut Writer, entry: &Entry) -> Result<()> {
        let cascade = &entry.change;
        if !writer.target.settings.writes(OutputKind::Replica) {
            return Ok(());
        }
        let may_wait = cascade.new.values().all(|value| matches!(value, Value::Null | Value::Unchanged));
        if !may_wait {
            self.carry_out(writer).await?;
        }
        writer.position = entry.seq();
        let is_alike = |it: &Change| {
            (it.table, it.in_load, &it.new) == (cascade.table, cascade.in_load, &cascade.new)
                && places(it).eq(places(cascade))
        };
        if let Some(group) = self.groups.iter_mut().find(|group| is_alike(&group[0])) {
            group.push(cascade.clone());
            return Ok(());
        }
        let links = links_below(&writer.catalog, cascade.table, set_places(cascade).as_deref());
        for table in tables_below(&writer.catalog, links).into_iter().chain([cascade.table]) {
            self.reached.extend(routes::open(writer, table).await?.rows.as_ref().map(|rows| rows.slot));
        }
        self.groups.push(vec![cascade.clone()]);
        if may_wait { Ok(()) } else { self.carry_out(writer).await }
    }

    /// Carries out the waiting cascades, and those that they fire in turn. The log has only the first level.
    pub(super) async fn carry_out(&mut self, writer: &mut Writer) -> Result<()> {
        let mut groups = VecDeque::from(std::mem::take(self).groups);
        while let Some(group) = groups.pop_front() {
            let Some(first) = group.first() else { continue };
            let route = routes::open(writer, first.table).await?;
            let links = links_below(&writer.catalog, first.table, set_places(first).as_deref());
            let record = writer.catalog.get(first.table)?;
            let through = format!("a foreign key's cascade comes to it through {}", record.definition.table_name());
            let Some(rows) = route.rows_for(first) else {
                // A load has the outcome, and the producer loads the tables below too.
                if !record.awaits_load() {
                    suspend_below(writer, links, &format!("{through}, whose replica this sink does not keep up"))
                        .await?;
                }
                continue;
            };
            let (links, mut lost): (Vec<_>, Vec<_>) =
                links.into_iter().partition(|link| link.places.len() == link.reference.columns.len());
            for (fired, link) in apply(writer, rows, &group, &links).await?.into_iter().zip(links) {
                if fired.len() > MAX_FIRED { lost.push(link) } else { groups.push_back(fired) }
            }
            suspend_below(writer, lost, &format!("{through}, by too many rows or a column that is left out")).await?;
        }
        Ok(())
    }
}

/// Appends the values at these places of a stored row. With `is_folded`, text is spelt as the source compares it.
fn put_key(row: &[u8], places: &[usize], is_folded: bool, key: &mut Vec<u8>) {
    for (_, (value, bytes)) in cells(row).enumerate().filter(|(place, _)| places.contains(place)) {
        match value {
            Value::Text(text) if is_folded => {
                Value::text(&String::from_utf8_lossy(text).trim_end_matches(' ').to_lowercase()).put(key)
            }
            _ => key.extend_from_slice(bytes),
        }
    }
}

/// Applies one group to its replica, and returns the cascades that it fires along each link.
async fn apply(writer: &mut Writer, rows: &Rows, group: &[Change], links: &[Link]) -> Result<Vec<Vec<Change>>> {
    let (definition, places) = (&writer.catalog.get(group[0].table)?.definition, Vec::from_iter(places(&group[0])));
    let is_named = |id: &i32| places.iter().any(|&place| definition.columns[place].id == *id);
    let is_folded = definition.references.iter().any(|it| it.folded && it.columns.iter().all(is_named));
    let (mut by_key, mut named) = (HashMap::default(), Vec::new());
    for cascade in group {
        // No row has a value that does not fit.
        let (mut stored, mut key) = (Vec::new(), Vec::new());
        if rows.whole.put(cascade.old.encoded(), &mut stored, &mut Vec::new()).is_ok() {
            put_key(&stored, &places, is_folded, &mut key);
            by_key.insert(key, cascade);
            named.push(stored);
        }
    }
    writer.undisturbed.remove(&group[0].table);
    writer.backlog.has_work = true;
    let table = writer.tables.edit(rows.slot).await?;
    let fields = table.schema().as_struct().fields().to_vec();
    let may_have = |file: &DataFile| {
        named.iter().any(|stored| {
            cells(stored).zip(&fields).all(|((value, _), field)| match value {
                Value::Unchanged => true,
                Value::Text(_) if is_folded => true,
                value => may_hold(file, field, value),
            })
        })
    };
    let (mut fired, mut key) = (vec![Vec::new(); links.len()], Vec::new());
    let mut edit = |row: &[u8], out: &mut Vec<u8>| {
        key.clear();
        put_key(row, &places, is_folded, &mut key);
        let Some(cascade) = by_key.get(&key) else { return Ok(Edit::Keep) };
        for (link, fired) in links.iter().zip(&mut fired).filter(|(_, fired)| fired.len() <= MAX_FIRED) {
            fired.extend(link.fire_from(cascade, &rows.whole.restore(row)?));
        }
        if cascade.new.width() == 0 {
            return Ok(Edit::Delete);
        }
        let mut set = Vec::new();
        rows.whole.put(cascade.new.encoded(), &mut set, &mut Vec::new())?;
        out.extend_from_slice(Row::from_encoded(set).over(&Row::from_encoded(row.to_vec())).encoded());
        Ok(Edit::Changed)
    };
    table.rewrite(&may_have, &mut edit, false).await?;
    Ok(fired)
}

/// Suspends every replica that these foreign keys could change.
async fn suspend_below(writer: &mut Writer, links: Vec<Link>, why: &str) -> Result<()> {
    for table in tables_below(&writer.catalog, links) {
        let mut record = writer.catalog.get(table)?.clone();
        if matches!(record.state, ReplicaState::Live | ReplicaState::Loading | ReplicaState::Loaded) {
            definitions::suspend(writer, &mut record, why).await?;
            writer.save(record);
        }
    }
    Ok(())
}
