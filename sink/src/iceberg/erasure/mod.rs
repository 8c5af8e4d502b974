//! Carries out erasures, in the commit that moves the checkpoint past their notes.
//!
//! A lake's files never change. So each that has one of the row's values is written anew, as is each file of the replica
//! that hides an earlier state of the row behind a delete. The commit then expires these tables' earlier snapshots, and
//! removes every file that only those had.

mod history;
mod keys;
mod listing;
mod search;

use txtrail_iceberg::{Edit, LOAD, MAIN};
use txtrail_runtime::Result;
use txtrail_runtime::erasure::Erasure;
use txtrail_schemas::{Value, cells};
use uuid::Uuid;

pub(crate) use listing::list_erasure;

use super::own_tables::OwnTable;
use super::state::{self, Placement, REASON_KEY};
use super::writer::Writer;
use super::{events, naming, routes};
use crate::erasure::{Key, PASSED_KEY, Quotes, Subject, TEXT_KEYS, limits_of_search, records_of};
use crate::plan::TableRecord;
use crate::query::{Discontinuities, Erased, Events, Renames};
use keys::KeyFields;
use search::{Found, search};

const QUOTING_COLUMNS: [&str; 4] = ["kind", "change_seq", "table_name", "detail"];

/// Takes an erasure from the log. One may come more than once, and its `erase` event shows that it is done.
pub(super) async fn carry_out(writer: &mut Writer, erasure: &Erasure, stream: Uuid) -> Result<()> {
    let passed = writer.note(PASSED_KEY).and_then(|serial| serial.parse().ok()).unwrap_or(0);
    if erasure.is_repeat && erasure.serial <= Some(passed) {
        return Ok(());
    } else if let Some(serial) = erasure.serial {
        writer.set_note(PASSED_KEY, Some(serial.to_string()));
    }
    let all: Vec<_> = writer.catalog.records().collect();
    let records: Vec<_> = records_of(erasure, all.into_iter(), stream).into_iter().cloned().collect();
    let is_ours = erasure.sink.as_deref().is_none_or(|sink| *sink == *writer.target.settings.name);
    if !is_ours || records.is_empty() || is_done(writer, erasure).await? {
        return Ok(());
    }
    let (past, mut done) = (events::past(writer).await?, None::<(&TableRecord, Erased)>);
    for record in &records {
        let subject = match subject(writer, (record, stream), erasure, &past) {
            Ok(subject) => subject,
            Err(_) if record.displaced => continue,
            Err(error) => {
                let detail = format!("erasure {} is not carried out: {}", erasure.id, error.summary());
                tracing::warn!(help = "run `txtrail history erase` again", "{detail}");
                writer.event("discard", &record.definition, &detail);
                continue;
            }
        };
        let context = || format!("cannot erase a row from the history of {}", record.definition.table_name());
        let erased = erase(writer, (&subject, erasure), &past).await.map_err(|error| error.context(context()))?;
        match &mut done {
            Some((_, all)) => all.add(erased),
            None => done = Some((record, erased)),
        }
    }
    let Some((record, erased)) = done else { return Ok(()) };
    tracing::info!("erased a row of {} from {} rows of its history", erasure.table, erased.rows);
    writer.event("erase", &record.definition, &erased.detail());
    // These go ahead of the commit, which then removes the metadata files that had them.
    let lake = writer.target.lake(false).await?;
    for key in lake.requests().await?.into_keys().filter(|key| TEXT_KEYS.contains(&&**key)) {
        lake.put_request(&key, None).await?;
    }
    Ok(())
}

fn subject<'a>(
    writer: &Writer,
    (record, stream): (&'a TableRecord, Uuid),
    erasure: &Erasure,
    past: &Events,
) -> Result<Subject<'a>> {
    let (renames, naming) = (Renames::new(past, &record.definition.table_name()), naming(&record.definition));
    Subject::new(&writer.target.settings, (record, stream), erasure, renames, naming.max_bytes)
}

async fn is_done(writer: &mut Writer, erasure: &Erasure) -> Result<bool> {
    let (id, mut is_done) = (erasure.id.to_string(), false);
    let look = |[kind, detail]: [String; 2]| {
        is_done |= kind == "erase" && detail.contains(&id);
        Ok(())
    };
    events::scan(writer, OwnTable::Events, ["kind", "detail"], look).await?;
    Ok(is_done)
}

/// Erases the row from all that one record stands for.
async fn erase(writer: &mut Writer, (subject, erasure): (&Subject<'_>, &Erasure), past: &Events) -> Result<Erased> {
    let last_change = erasure.after_change.filter(|last| last + 1 < writer.position.number);
    let Found { tables, lives } = search(writer, (subject, erasure), last_change).await?;
    let mut rows = 0;
    // Where `keep` has taken all of the row's images, earlier snapshots may still have them.
    for (origin, table) in tables.iter().enumerate() {
        rows += lives.count(origin)?;
        table.erase(writer.tables.edit(table.slot).await?, (&lives, origin)).await?;
    }
    let past = Discontinuities::new(past, &subject.definition().table_name());
    let knows_every_key = !(tables.is_empty() || past.is_purged || past.may_have_changed_rules)
        && limits_of_search(&writer.target.settings, subject, &past).is_empty();
    let keys = lives.few_keys()?.filter(|_| knows_every_key).map(|keys| [keys, vec![subject.key.clone()]].concat());
    purge_replica(writer, subject, keys.as_deref()).await?;
    cut_quotes(writer, &Quotes::new(subject, &lives)).await?;
    writer.backlog.has_work = true;
    subject.summary(erasure, &lives, rows, 0)
}

/// Takes the deleted rows out of the replica's files that may have one of the `keys`, or with None out of all.
async fn purge_replica(writer: &mut Writer, subject: &Subject<'_>, keys: Option<&[Key]>) -> Result<()> {
    for (branch, table) in [(MAIN, &subject.record.replica), (LOAD, &subject.record.shadow)] {
        let Some(table) = table else { continue };
        let Some(slot) = routes::open_rows(writer, table, branch).await? else { continue };
        let rows = writer.tables.edit(slot).await?;
        let fields = KeyFields::find(subject, Placement { table, schema: rows.schema() });
        let may_have_row = |file: &_| fields.as_ref().is_none_or(|fields| fields.may_be_in(file, keys));
        rows.rewrite(&may_have_row, &mut |_, _| Ok(Edit::Keep), true).await?;
    }
    Ok(())
}

async fn count_quotes(writer: &mut Writer, quotes: &Quotes<'_>) -> Result<u64> {
    let mut count = 0;
    let look = |event: [String; 4]| quotes.cut(&event).map(|cut| count += u64::from(cut.is_some()));
    events::scan(writer, OwnTable::Events, QUOTING_COLUMNS, look).await?;
    Ok(count)
}

/// Cuts the events that quote the row, and the reasons of suspensions, which repeat them.
async fn cut_quotes(writer: &mut Writer, quotes: &Quotes<'_>) -> Result<()> {
    let has_quotes = count_quotes(writer, quotes).await? > 0;
    let Some(slot) = OwnTable::Events.open(writer).await?.filter(|_| has_quotes) else { return Ok(()) };
    let mut reasons = state::reasons(&writer.state);
    let table = writer.tables.edit(slot).await?;
    let (wanted, schema) = (events::fields(table, QUOTING_COLUMNS)?, table.schema().clone());
    let mut edit = |row: &[u8], out: &mut Vec<u8>| {
        let values = || cells(row).zip(schema.as_struct().fields()).map(|((value, _), field)| (value, field.id));
        let event = [0, 1, 2, 3].map(|at| events::text(values().find(|(_, id)| *id == wanted[at].id).map(|it| it.0)));
        let Some(cut) = quotes.cut(&event)? else { return Ok(Edit::Keep) };
        values().for_each(|(value, id)| if id == wanted[3].id { Value::text(&cut) } else { value }.put(out));
        let [.., table, detail] = event;
        if let Some(reason) = reasons.get_mut(&table).filter(|reason| **reason == detail) {
            *reason = cut;
        }
        Ok(Edit::Changed)
    };
    table.rewrite(&|_| true, &mut edit, true).await?;
    reasons.into_iter().for_each(|(table, why)| writer.set_entry(format!("{REASON_KEY}{table}"), Some(why)));
    Ok(())
}
