//! The changes of one transaction, across tables.

use txtrail_runtime::{Error, Result};
use txtrail_schemas::Value;

use super::change_list::{ChangeList, plain_id};
use super::snapshot::Snapshot;
use super::table::TRANSACTION;
use super::users::{UserFilter, hex_id};
use crate::plan::ChangeSeq;

/// What a transaction's rows say of it.
pub(super) struct Extent {
    pub first: ChangeSeq,
    pub last: ChangeSeq,
    pub committed_micros: i64,
    /// Why the changes may not be that of one whole transaction.
    pub doubts: Vec<String>,
}

pub(super) async fn changes(snapshot: &mut Snapshot, id: &str) -> Result<ChangeList> {
    let (mut list, extent) = read(snapshot, id).await?;
    let plain = if is_hex(id) { plain_id(id) } else { id.into() };
    for table in &list.tables {
        list.users.read(snapshot.reader().target(), table, UserFilter::Transaction(&plain)).await?;
    }
    list.users.read_firsts(snapshot.reader()).await?;
    list.notes.extend(extent.doubts.iter().map(|why| format!("This may not be one whole transaction: {why}.")));
    Ok(list)
}

pub(super) async fn read(snapshot: &mut Snapshot, id: &str) -> Result<(ChangeList, Extent)> {
    let hex = if is_hex(id) { id.to_ascii_uppercase() } else { hex_id(id) };
    let (mut list, mut purges, mut doubts) = (ChangeList::new()?, Vec::new(), Vec::new());
    let records: Vec<_> = snapshot.records().iter().filter(|it| it.ct.is_some()).cloned().collect();
    for record in records {
        let ct = record.ct.as_ref().map(|it| it.name.clone()).unwrap_or_default();
        if snapshot.reader().target().inspect(&ct).await?.is_none() {
            list.notes.push(format!("The change table {ct} is missing from the target, with whatever it had."));
            continue;
        }
        let (table, mut found) = (snapshot.open_table(record).await?, false);
        let tests = vec![table.fields[TRANSACTION].is(Value::text(&hex))];
        snapshot.read_rows(&table, tests, |row| list.add(row).map(|()| found = true)).await?;
        purges.extend(table.purge().cloned());
        list.tables.extend(found.then_some(table));
    }
    let (mut first, mut last) = (None, None);
    list.changes(|_, change| {
        first.get_or_insert((change.seq, change.committed_micros));
        last = Some((change.seq, change.committed_micros));
        Ok(())
    })?;
    let purge = purges.into_iter().max_by_key(|it| it.seq);
    let Some(((first, committed_micros), (last, ended_micros))) = first.zip(last) else {
        let error = Error::stop(format!("no change table of this sink has a change of transaction {id}"));
        return Err(purge
            .into_iter()
            .fold(error, |error, it| error.detail(it.describe()))
            .help("give the id that `history show TABLE KEY` prints, the source's own, or a header__transaction_id"));
    };
    doubts.extend(purge.filter(|it| it.seq.next_tick() > first).map(|it| it.describe()));
    doubts.extend((committed_micros != ended_micros).then(|| "the source has used this id more than once".into()));
    list.notes.extend(list.tables.first().and_then(|table| snapshot.claims_note(&table.record)));
    list.notes.extend(unseen_notes(snapshot, &list, first));
    Ok((list, Extent { first, last, committed_micros, doubts }))
}

/// Makes notes on the other tables that the transaction may have changed, unseen.
fn unseen_notes(snapshot: &Snapshot, list: &ChangeList, first: ChangeSeq) -> Vec<String> {
    let (mut notes, mut unrecorded) = (Vec::new(), Vec::new());
    for record in snapshot.records().iter().filter(|it| !it.displaced) {
        let (name, references) = (record.definition.table_name(), &record.definition.references);
        if references.iter().any(|it| list.tables.iter().any(|table| table.name == it.parent)) {
            notes.push(format!("What foreign keys' cascades did to {name} is not in the history."));
        }
        if record.unrecorded
            || record.ct.is_none()
            || snapshot.events().of(&name).iter().any(|it| it.is_own_gap() && it.seq > first)
        {
            unrecorded.push(name.to_string());
        }
    }
    if !unrecorded.is_empty() {
        notes.push(format!("The history may lack what it did to {}.", unrecorded.join(", ")));
    }
    notes
}

fn is_hex(id: &str) -> bool {
    id.len() == 32 && id.bytes().all(|byte| byte.is_ascii_hexdigit())
}
