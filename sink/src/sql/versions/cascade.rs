//! Follows a foreign key's cascade through the present versions, since the source does not log the rows that it reaches.

use std::collections::VecDeque;

use foldhash::HashSet;
use txtrail_runtime::config::OutputKind;
use txtrail_schemas::{Change, Row, TableId, Value};

use super::pending::Pending;
use crate::destination::Flow;
use crate::plan::tables_below;
use crate::plan::versions::{Step, StepKind};
use crate::plan::{Entry, Link, Query, links_below, set_places};
use crate::sql::rows::Rows;
use crate::sql::writer::Writer;

/// The limit on the cascades that one level fires in the next.
const MAX_FIRED_BYTES: usize = 32 << 20;
const CASCADE_BYTES: usize = 256;

pub(super) async fn follow(pending: &mut Pending, writer: &mut Writer, entry: &Entry) -> Flow {
    // The cascades of one group are of one foreign key, and reach different rows.
    let mut groups = VecDeque::from([vec![entry.clone()]]);
    while let Some(group) = groups.pop_front() {
        for fired in take_group(pending, writer, &group).await?.into_iter().filter(|it| !it.is_empty()) {
            let fired = groups.push_back_mut(fired.into_iter().map(|it| entry.with(it)).collect());
            let is_loading = writer.tables.catalog().get(fired[0].change.table)?.is_being_read();
            if is_loading && !writer.tables.settings().writes(OutputKind::Replica) {
                Rows::new(writer).apply_without_history(fired).await?;
            }
        }
    }
    Ok(())
}

/// Takes the rows that the cascades reach, and returns those that each foreign key below fires in turn.
async fn take_group(pending: &mut Pending, writer: &mut Writer, group: &[Entry]) -> Flow<Vec<Vec<Change>>> {
    let first @ Entry { change: Change { table: id, .. }, .. } = &group[0];
    let table = pending.table_for(writer, first).await?;
    let links = links_below(writer.tables.catalog(), *id, set_places(&first.change).as_deref());
    let Some(table) = table else {
        // The producer loads the tables below one that it is reading.
        let lost = if writer.tables.catalog().get(*id)?.is_being_read() { Vec::new() } else { links };
        return suspend_below(writer, *id, lost, "whose versions this sink does not keep up")
            .await
            .map(|()| Vec::new());
    };
    if pending.has_unwritten(*id) {
        pending.flush(writer).await?;
    }
    let definition = &writer.tables.catalog().get(*id)?.definition;
    let named = first.change.old.values().enumerate().filter(|(_, value)| *value != Value::Unchanged);
    let places: Vec<_> = named.map(|(place, _)| place).collect();
    let is_named = |ids: &[i32]| places.iter().all(|&place| ids.contains(&definition.columns[place].id));
    let folded = definition.references.iter().any(|it| it.folded && is_named(&it.columns));
    // A cascade has the number of the change after it, which may be another transaction's.
    let number = first.number.saturating_sub(1).max(first.transaction.first_change);

    let (links, mut lost): (Vec<_>, _) =
        links.into_iter().partition(|it| it.places.len() == it.reference.columns.len());
    let (mut fired, mut seen, mut bytes) = (vec![Vec::new(); links.len()], HashSet::default(), 0);
    for Entry { change, .. } in group {
        let mut take = |row: &[u8]| {
            let row = Row::from_encoded(row.to_vec());
            for (place, link) in links.iter().enumerate() {
                let next = link.fire_from(change, &row).filter(|_| bytes <= MAX_FIRED_BYTES);
                let next = next.filter(|it| seen.insert((place, it.old.encoded().to_vec())));
                bytes += next.as_ref().map_or(0, |it| CASCADE_BYTES + 3 * it.old.encoded().len());
                fired[place].extend(next);
            }
            let new = (change.new.width() > 0).then(|| (StepKind::Add, change.new.over(&row)));
            let mut steps = [(StepKind::Remove, row)].into_iter().chain(new);
            steps.try_for_each(|(kind, row)| pending.add(&table, Step { kind, row, number }))
        };
        let tests = table.present(&places, &change.old);
        let query = Query { tests, folded, ..Query::new(table.name(), table.fields()) };
        writer.transaction.target().scan(&query, &mut take).await?;
    }
    if bytes > MAX_FIRED_BYTES {
        fired.clear();
        lost.extend(links);
    }
    suspend_below(writer, *id, lost, "in too many rows, or by a column that is left out").await.map(|()| fired)
}

async fn suspend_below(writer: &mut Writer, parent: TableId, links: Vec<Link>, how: &str) -> Flow {
    let name = writer.tables.catalog().get(parent)?.definition.table_name();
    for table in tables_below(writer.tables.catalog(), links) {
        super::suspend(writer, table, &format!("a foreign key's cascade comes to it through {name}, {how}")).await?;
    }
    Ok(())
}
