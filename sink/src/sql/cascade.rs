//! Finds where a foreign key's cascade goes next, and suspends the replicas to which it cannot be followed.

use txtrail_runtime::Result;
use txtrail_schemas::{Change, cells};

use super::driver::SqlRead;
use super::parking::Reached;
use super::writer::Writer;
use crate::destination::Flow;
use crate::plan::{Layout, Link, Query, ReplicaState, tables_below};

/// The limit on the referenced values of the rows that one cascade reaches.
const MAX_REACHED_BYTES: usize = 32 << 20;

/// Reads the values that `link` refers to, from each of the source's rows that the cascade reaches, if they are to be
/// had.
pub(super) async fn read_reached(
    target: &mut dyn SqlRead,
    layout: &Layout,
    change: &Change,
    link: &Link,
    parked: &Reached,
) -> Result<Option<Vec<u8>>> {
    let is_whole = link.places.len() == link.reference.columns.len();
    let Some(cascade) = layout.cascade(change).filter(|_| is_whole) else { return Ok(None) };
    let identity = if parked.outdated.is_empty() { &[][..] } else { &layout.identity };
    let wanted: Vec<_> = link.places.iter().chain(identity).map(|&place| layout.field(place).clone()).collect();
    let old: Vec<_> = change.old.values().collect();
    let tests = cascade.places.iter().map(|&place| layout.field(place).is(old[place])).collect();
    let query = Query { tests, folded: cascade.delete.folded, ..Query::new(&layout.insert.table, &wanted) };

    let (mut values, mut outdated) = (Vec::new(), parked.outdated.clone());
    let mut keep = |row: &[u8]| {
        let (referenced, key) = row.split_at(cells(row).take(link.places.len()).map(|(_, bytes)| bytes.len()).sum());
        match outdated.get_mut(key) {
            Some(copies @ 1..) => *copies -= 1,
            _ if values.len() <= MAX_REACHED_BYTES => values.extend_from_slice(referenced),
            _ => {}
        }
        Ok(())
    };
    target.scan(&query, &mut keep).await?;
    parked.rows.iter().for_each(|row| row.put_places(&link.places, &mut values));
    Ok((values.len() <= MAX_REACHED_BYTES).then_some(values))
}

/// Suspends every replica that these foreign keys could change.
pub(super) async fn suspend_below(writer: &mut Writer, links: Vec<Link>, why: &str) -> Flow {
    for table in tables_below(writer.tables.catalog(), links) {
        let state = writer.tables.catalog().get(table)?.state;
        if matches!(state, ReplicaState::Live | ReplicaState::Loading | ReplicaState::Loaded) {
            writer.loads().suspend(table, why).await?;
        }
    }
    Ok(())
}
