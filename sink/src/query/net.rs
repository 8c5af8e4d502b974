//! One net change for each key, from a position up to the sink's checkpoint, which is at a transaction's end.

use txtrail_runtime::config::Ddl;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Kind, Row, Value};

use super::changes::Operation;
use super::events::{Event, EventKind};
use super::position::{Position, utc};
use super::rows::Rows;
use super::snapshot::Snapshot;
use super::table::{HistoryColumn, Table};
use crate::plan::ReplicaState;
use crate::spool::Spool;

pub(super) async fn changes(snapshot: &mut Snapshot, table: &Table, since: Position) -> Result<Rows> {
    if since.seq > snapshot.head() {
        return Err(Error::stop(format!("the sink has only come to {}", snapshot.head()))
            .help("wait for it, or ask the sink that gave this position"));
    }
    let mut notes = expect_whole(table, since)?;
    let places = table.current();
    let timelines = table.timelines(&places)?;
    let (mut begun, mut erasure_notes) = (None, Vec::new());
    snapshot
        .read_changes(table, since.seq, |change| {
            if change.seq == since.seq {
                begun = Some(change.transaction);
                return Ok(());
            }
            if begun.take().is_some_and(|it| it == change.transaction) {
                return Err(Error::stop("that is in the middle of a transaction")
                    .help("give a position that `net` or `as-of` printed, or a transaction's last change_seq"));
            }
            if change.operation == Operation::Truncate {
                return Err(broken(table, format!("it was truncated at {} UTC", utc(change.committed_micros))));
            }
            table.follow_erased(&change, (&timelines, &places), &mut erasure_notes)?;
            // Only a column that is NULL in older rows can have been added.
            let filled = |row: Row| {
                let values = row.values().zip(&table.columns).filter(|(_, kept)| !kept.dropped);
                Row::new(values.map(|(value, kept)| if kept.exists_at(change.seq) { value } else { Value::Null }))
            };
            timelines.add_change(change.old.map(filled), change.new.map(filled), false)
        })
        .await?;

    let spool = Spool::new()?;
    timelines.each(|timeline| {
        let (operation, copies) = match timeline.net().ok_or_else(|| table.torn(&places, timeline))? {
            (0, false) => return Ok(()),
            (0, true) => (Operation::Update, 1),
            (copies @ 1.., _) => (Operation::Insert, copies),
            (copies, _) => (Operation::Delete, -copies),
        };
        match (timeline.row().is_partial(), timeline.is_erased, operation) {
            (false, ..) => {}
            (_, false, _) => return Err(table.incomplete(&places, timeline)),
            (.., Operation::Delete) => notes.append(&mut erasure_notes),
            _ => {
                let row = table.name_row(&places, timeline.row());
                return Err(broken(table, format!("values of the row ({row}) were erased")));
            }
        }
        let row = Row::new([Value::text(operation.word())].into_iter().chain(timeline.row().values()));
        (0..copies).try_for_each(|_| spool.add(&[], row.encoded()))
    })?;

    if snapshot.settings().ct.ddl == Ddl::Ignore {
        notes.push("With ddl = \"ignore\", truncates and new columns are not shown.".into());
    }
    notes.extend(table.blindness_note());
    let operation = (format!("{}operation", &*snapshot.settings().ct.header_prefix), Kind::Text);
    let columns = [operation].into_iter().chain(table.headings(&places)).collect();
    let position = Some(Position { seq: snapshot.head(), events: table.counted_after(snapshot.head()).count() });
    Ok(Rows { table: table.name.to_string(), columns, position, notes, spool })
}

fn broken(table: &Table, why: String) -> Error {
    Error::stop(why).help(format!(
        "take the whole table with `txtrail history as-of {} now`, and go on from the position that it prints",
        table.name
    ))
}

/// Fails unless the change table has all that happened to the rows. Returns notes.
fn expect_whole(table: &Table, since: Position) -> Result<Vec<String>> {
    if let Some(why) = table.cascades() {
        return Err(Error::stop(why));
    }
    if table.record.state == ReplicaState::Retired {
        return Err(Error::stop("it was dropped at the source, or is no longer captured"));
    }
    if let Some(purge) = table.purge().filter(|it| it.seq.previous() > since.seq) {
        return Err(broken(table, purge.describe()));
    }
    let (mut notes, mut awaits_load) = (Vec::new(), since == Position::default());
    for event in table.counted_after(since.seq).skip(since.events) {
        if event.kind == EventKind::Load && std::mem::take(&mut awaits_load) {
            notes.push("The rows of the table's first load are no changes, and are not among these.".into());
        } else if table.is_break(event) || table.columns.iter().any(|kept| fills(table, kept, event)) {
            return Err(broken(table, event.describe()));
        } else {
            notes.push(format!("Columns are today's: {}.", event.describe()));
        }
    }
    Ok(notes)
}

/// Tells whether the event added the column, and may have given it a value in every row. Only a replica's record knows.
fn fills(table: &Table, kept: &HistoryColumn, event: &Event) -> bool {
    let replica = table.record.replica.as_ref().filter(|_| table.record.state == ReplicaState::Live);
    let stored = replica.and_then(|replica| replica.column(kept.column.id));
    kept.added.as_ref() == Some(event) && stored.is_none_or(|column| column.fill.is_some())
}
