//! The changes of one row.

use txtrail_runtime::Result;
use txtrail_runtime::config::{Ddl, Pattern};
use txtrail_schemas::{Column, Kind, Row, Value, cells};

use super::change_list::ChangeList;
use super::changes::truncates;
use super::events::EventKind;
use super::hashed_key::stored_forms;
use super::snapshot::Snapshot;
use super::table::{OPERATION, SEQ, Table, project};
use super::typed_key::{split_key, typed_value};
use super::users::UserFilter;
use crate::plan::{ChangeSeq, Query, Test};
use crate::sql::driver::select;

/// Key changes beyond these are shown, but get no note.
const MAX_NOTED_MOVES: usize = 10;

pub(super) async fn changes(snapshot: &mut Snapshot, name: &Pattern, key: &[String]) -> Result<ChangeList> {
    let table = snapshot.table(name).await?;
    let (values, mut list) = (find_key(snapshot, &table, key).await?, ChangeList::new()?);
    // An update that changes the key has only one of its two rows among these.
    let (mut halves, before_images) = (Vec::new(), snapshot.settings().ct.before_images);
    let read = snapshot.read_rows(&table, key_tests(&table, &values), |row| {
        let [Some(seq), Some(letter)] = [SEQ, OPERATION].map(|at| cells(row).nth(at)?.0.to_text(Kind::Text)) else {
            return Ok(());
        };
        match &*letter {
            "B" => halves.push((seq, "U")),
            "U" if halves.pop_if(|(of, _)| *of == seq).is_none() && before_images => halves.push((seq, "B")),
            _ => {}
        }
        list.add(row)
    });
    read.await.map_err(|error| error.context(format!("cannot look up that key in {}", table.ct)))?;
    for (seq, letter) in &halves {
        let tests = [(SEQ, &**seq), (OPERATION, *letter)].map(|(at, text)| table.fields[at].is(Value::text(text)));
        snapshot.read_rows(&table, tests.into(), |row| list.add(row)).await?;
    }
    snapshot.read_rows(&table, vec![truncates(&table)], |row| list.add(row)).await?;
    list.users.read(snapshot.reader().target(), &table, UserFilter::Values(&values)).await?;
    if snapshot.first(&table, ChangeSeq::default(), Some(truncates(&table))).await?.is_some() {
        list.users.read(snapshot.reader().target(), &table, UserFilter::Truncates).await?;
    }
    list.users.read_firsts(snapshot.reader()).await?;
    let notes = table_notes(snapshot, &table, 0);
    list.tables.push(table);
    list.notes = [moves(&list)?, notes].concat();
    Ok(list)
}

/// Says what the table's changes from this time on leave untold.
pub(super) fn table_notes(snapshot: &Snapshot, table: &Table, since_micros: i64) -> Vec<String> {
    use EventKind::{Erase, Park, Repair, Unfit};
    let told = table
        .events
        .iter()
        .filter(|it| !matches!(it.kind, Park | Repair | Unfit | Erase) && it.may_follow(since_micros));
    let mut whys: Vec<_> = told.map(|it| it.describe()).chain(table.cascades()).collect();
    if !snapshot.settings().ct.before_images {
        whys.push("with before_images = false, old values and a change to another key are missing".into());
    }
    if snapshot.settings().ct.ddl == Ddl::Ignore {
        whys.push("with ddl = \"ignore\", truncates and new columns are missing".into());
    }
    whys.into_iter()
        .map(|why| format!("Not among the changes: {why}."))
        .chain(snapshot.claims_note(&table.record))
        .chain(table.unfit_notes())
        .collect()
}

/// Makes a note for each change of the row's key.
fn moves(list: &ChangeList) -> Result<Vec<String>> {
    let mut notes = Vec::new();
    list.changes(|place, change| {
        let (table, key) = (&list.tables[place], list.tables[place].key());
        if let [Some(old), Some(new)] = [change.old, change.new].map(|row| row.map(|row| project(&row, &key)))
            && old != new
            && notes.len() < MAX_NOTED_MOVES
        {
            let [old, new] = [old, new].map(|it| if it.is_partial() { "?".into() } else { table.name_row(&key, &it) });
            notes.push(format!(
                "The key changed from ({old}) to ({new}); the other key has the rest of the row's life."
            ));
        }
        Ok(())
    })?;
    Ok(notes)
}

fn key_tests<'a>(table: &'a Table, values: &'a [(usize, Row)]) -> Vec<Test<'a>> {
    let test =
        |(place, value): &'a (usize, Row)| Some(table.fields[table.headers() + place].is(value.values().next()?));
    values.iter().filter_map(test).collect()
}

/// Reads a key as the user typed it, into places in `Table::columns` and their values. Of the forms that a hashed key may
/// have, it takes the first that has a change.
async fn find_key(snapshot: &mut Snapshot, table: &Table, words: &[String]) -> Result<Vec<(usize, Row)>> {
    let key = table.key();
    let places = if key.is_empty() { table.current() } else { key.clone() };
    let columns: Vec<_> = places.iter().map(|&place| &table.columns[place].column).collect();
    let pairs = split_key(&table.name, (&columns, !key.is_empty()), words)?;
    let parse = |((column, _), text): (&(&Column, &str), &String)| {
        let place = table.columns.iter().position(|it| it.column.id == column.id).unwrap_or_default();
        Ok((place, typed_value(column, text)?))
    };
    let (forms, mut values) = (stored_forms(snapshot, table, &pairs)?, Vec::new());
    for form in &forms {
        values = pairs.iter().zip(form).map(parse).collect::<Result<_>>()?;
        let query =
            Query { tests: key_tests(table, &values), limit: Some(1), ..Query::new(&table.ct, &table.fields[..=SEQ]) };
        if forms.last() == Some(form) || !select(snapshot.reader().target(), &query).await?.is_empty() {
            break;
        }
    }
    Ok(values)
}
