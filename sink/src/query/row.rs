//! The changes of one row.

use txtrail_runtime::config::{Ddl, Pattern};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Kind, Row, Value, cells};

use super::change_list::ChangeList;
use super::changes::truncates;
use super::events::EventKind;
use super::snapshot::Snapshot;
use super::table::{OPERATION, SEQ, Table, project};
use super::users::UserFilter;
use crate::plan::ChangeSeq;

/// Key changes beyond these are shown, but get no note.
const MAX_NOTED_MOVES: usize = 10;

pub(super) async fn changes(snapshot: &mut Snapshot, name: &Pattern, key: &[String]) -> Result<ChangeList> {
    let table = snapshot.table(name).await?;
    let (values, mut list) = (parse_key(&table, key)?, ChangeList::new()?);
    let tests = values
        .iter()
        .filter_map(|(place, value)| Some(table.fields[table.headers() + place].is(value.values().next()?)));
    // An update that changes the key has only one of its two rows among these.
    let (mut halves, before_images) = (Vec::new(), snapshot.settings().ct.before_images);
    let read = snapshot.read_rows(&table, tests.collect(), |row| {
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
    let notes = row_notes(snapshot, &table);
    list.tables.push(table);
    list.notes = [moves(&list)?, notes].concat();
    Ok(list)
}

fn row_notes(snapshot: &Snapshot, table: &Table) -> Vec<String> {
    let told =
        table.events.iter().filter(|it| !matches!(it.kind, EventKind::Park | EventKind::Repair | EventKind::Unfit));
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

/// Reads a key as the user typed it, into places in `Table::columns` and their values.
fn parse_key(table: &Table, words: &[String]) -> Result<Vec<(usize, Row)>> {
    let key = table.key();
    let choices = if key.is_empty() { table.current() } else { key.clone() };
    let name = |place: &usize| &*table.columns[*place].column.name;
    let named = |word| choices.iter().find_map(|it| Some((*it, str::strip_prefix(word, name(it))?.strip_prefix('=')?)));
    let pairs: Vec<_> = match words.iter().map(|word| named(word)).collect() {
        Some(pairs) => pairs,
        None if words.len() == key.len() => key.iter().copied().zip(words.iter().map(|it| &**it)).collect(),
        None => Vec::new(),
    };
    if pairs.is_empty() || key.iter().any(|place| pairs.iter().all(|(given, _)| given != place)) {
        let form = choices.iter().map(|it| format!("{}=VALUE", name(it))).collect::<Vec<_>>().join(" ");
        return Err(match key.len() {
            0 => Error::config(format!("{} has no key", table.name)).help(format!("give one or more of {form}")),
            _ => Error::config(format!("that is no key of {}", table.name)).help(format!("give {form}")),
        });
    }
    let parse = |(place, text): (usize, &str)| {
        let (column, mut encoded) = (&table.columns[place].column, Vec::new());
        let text: String = match (column.data_type.kind, text) {
            (Kind::Boolean, "true" | "1") => "t".into(),
            (Kind::Boolean, "false" | "0") => "f".into(),
            (Kind::Uuid, _) => text.to_ascii_lowercase(),
            _ => text.into(),
        };
        // SQLite does not take 5 and '5' for the same in a column with no type.
        let is_whole = column.data_type.kind == Kind::Any && text.parse::<i64>().is_ok_and(|it| it.to_string() == text);
        match Value::put_parsed(
            if is_whole { Kind::Int64 } else { column.data_type.kind },
            text.as_bytes(),
            &mut encoded,
        ) {
            true => Ok((place, Row::from_encoded(encoded))),
            false => Err(Error::config(format!(
                "{text} is no value of {}, which is {}",
                column.name, column.data_type.native
            ))),
        }
    };
    pairs.into_iter().map(parse).collect()
}
