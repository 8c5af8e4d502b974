//! The changes of one user, or of some time.

use txtrail_runtime::Result;
use txtrail_runtime::config::Pattern;
use txtrail_schemas::{Value, cells};

use super::change_list::ChangeList;
use super::position::utc;
use super::row::table_notes;
use super::snapshot::Snapshot;
use super::table::{COMMITTED, SEQ, Table, USER};
use super::users::UserFilter;
use crate::plan::{ChangeSeq, Comparison};

/// Narrows a list of changes. The default lets all through.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Search {
    pub user: Option<String>,
    /// The first and the last commit time.
    pub since_micros: Option<i64>,
    pub until_micros: Option<i64>,
}

impl Search {
    pub(super) fn admits(&self, committed_micros: i64, user: Option<&str>) -> bool {
        self.since_micros.is_none_or(|since| since <= committed_micros)
            && self.until_micros.is_none_or(|until| committed_micros <= until)
            && self.user.as_deref().is_none_or(|wanted| user == Some(wanted))
    }
}

/// Reads the changes that the search may admit, of one table or of all.
pub(super) async fn changes(snapshot: &mut Snapshot, name: Option<&Pattern>, search: &Search) -> Result<ChangeList> {
    let mut list = ChangeList::new()?;
    if let Some(name) = name {
        let table = snapshot.table(name).await?;
        list.notes = table_notes(snapshot, &table, search.since_micros.unwrap_or(0));
        read(snapshot, table, search, &mut list).await?;
    }
    let records = snapshot.records().iter().filter(|it| name.is_none() && it.ct.is_some());
    for record in Vec::from_iter(records.cloned()) {
        let ct = record.ct.as_ref().map(|it| it.name.clone()).unwrap_or_default();
        if snapshot.reader().target().inspect(&ct).await?.is_none() {
            list.notes.push(format!("The change table {ct} is missing from the target, with whatever it had."));
            continue;
        }
        let table = snapshot.open_table(record).await?;
        let losses = table.losses_since(search.since_micros.unwrap_or(0));
        list.notes.extend(losses.map(|it| format!("In {}, {}.", table.name, it.describe())));
        read(snapshot, table, search, &mut list).await?;
    }
    list.users.read_firsts(snapshot.reader()).await?;
    Ok(list)
}

async fn read(snapshot: &mut Snapshot, table: Table, search: &Search, list: &mut ChangeList) -> Result<()> {
    // A change's place is never before its commit, and has an index.
    let first = search.since_micros.map(|since| ChangeSeq::new(since, 0).to_string());
    let end = search.until_micros.map(|until| utc(until + 1));
    let bounds = [(SEQ, Comparison::AtLeast, &first), (COMMITTED, Comparison::Below, &end)];
    let tests =
        bounds.iter().filter_map(|(at, how, text)| Some(table.fields[*at].test(*how, Value::text(text.as_ref()?))));
    let (wanted, mut has_rows, mut lacks_users) = (search.user.as_deref(), false, false);
    let add = |row: &[u8]| {
        let user = cells(row).take(table.headers()).nth(USER).map(|(it, _)| it).filter(|it| *it != Value::Null);
        if user.zip(wanted).is_some_and(|(user, wanted)| user != Value::text(wanted)) {
            return Ok(());
        }
        (has_rows, lacks_users) = (true, lacks_users || user.is_none());
        list.add(row)
    };
    snapshot.read_rows(&table, tests.collect(), add).await?;
    if lacks_users {
        list.users.read(snapshot.reader().target(), &table, UserFilter::Values(&[])).await?;
    }
    list.tables.extend(has_rows.then_some(table));
    Ok(())
}
