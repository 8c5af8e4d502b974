//! A table as it was, from its versions table.

use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, Row, Value};

use super::erased::Erasures;
use super::events::EventKind;
use super::position::utc;
use super::rows::Rows;
use super::snapshot::Snapshot;
use super::table::{field, unfit_notes};
use crate::plan::versions::{Carry, VALID_FROM, VALID_TO, headers};
use crate::plan::{Comparison, NewColumn, Query, TableRecord, TargetTable};
use crate::spool::{Spool, sort_key};

/// Fails unless the versions have every row of that time.
pub(super) fn admit(snapshot: &Snapshot, record: &TableRecord, micros: i64) -> Result<()> {
    let (name, versioning) = (record.definition.table_name(), &record.versioning);
    let from_then_on = |micros: i64| format!("ask for {} UTC or later", &utc(micros + 1_000_000)[..19]);
    let reload = format!("run `txtrail reload {name}`, and ask for a time after that");
    let events = snapshot.events().of(&name);
    let purges = events.iter().filter(|it| it.kind == EventKind::VersionsPurge);
    if let Some(purge) = purges.max_by_key(|it| it.seq).filter(|it| micros < it.seq.clock_micros) {
        return Err(Error::stop(purge.describe()).help(from_then_on(purge.seq.clock_micros)));
    }
    let next = versioning.periods.iter().find(|it| it.is_loaded && it.from_micros > micros);
    let help = next.map_or(reload, |it| from_then_on(it.from_micros));
    let ended = versioning.periods.iter().filter_map(|it| it.until_micros).rfind(|until| *until <= micros);
    let why = match (versioning.period_at(micros), ended) {
        (Some(period), _) if period.is_loaded || snapshot.loads_first() => return Ok(()),
        (Some(_), _) => "its versions lack the rows that were never loaded".into(),
        (None, Some(until)) => format!("its versions lack changes after {} UTC", &utc(until)[..19]),
        (None, None) => "its versions begin with a later load".into(),
    };
    Err(Error::stop(why).help(help))
}

/// One column of the answer.
struct Shown<'a> {
    column: &'a Column,
    /// The column that had its values at the time, and then those that were set aside before that one.
    stored: Vec<&'a Column>,
}

/// Lists the columns that existed at that time, and what there is to say of the others.
fn columns<'a>(record: &'a TableRecord, table: &'a TargetTable, micros: i64) -> (Vec<Shown<'a>>, Vec<String>) {
    let (mut shown, mut notes) = (Vec::new(), Vec::new());
    for column in &record.definition.columns {
        let changes = || record.versioning.column_changes.iter().filter(|it| it.id == column.id);
        let then = changes().find(|it| it.micros > micros).map_or(Some(column.id), |it| it.set_aside);
        let earlier = changes().rev().filter(|it| it.micros <= micros).filter_map(|it| table.column(it.set_aside?));
        match then.and_then(|id| table.column(id)) {
            Some(stored) => shown.push(Shown { column, stored: [stored].into_iter().chain(earlier).collect() }),
            None => notes.push(format!("The column {} is left out: it may not have existed yet.", column.name)),
        }
    }
    let computed = record.definition.computed.iter();
    notes.extend(computed.map(|it| format!("The column {} is left out: it is generated.", it.name)));
    (shown, notes)
}

pub(super) async fn rows(snapshot: &mut Snapshot, record: &TableRecord, micros: i64) -> Result<Rows> {
    let (definition, settings) = (&record.definition, snapshot.settings().clone());
    let events = snapshot.events().of(&definition.table_name());
    let missing = || Error::stop("its versions table is missing from the target");
    let (table, target) = (record.versions.as_ref().ok_or_else(missing)?, snapshot.reader().target());
    let structure = target.inspect(&table.name).await?.ok_or_else(missing)?;
    let find = |column: &NewColumn| field(&table.name, &structure, column).map(|(_, field)| field);
    let (shown, mut notes) = columns(record, table, micros);
    let (mut wanted, mut carries) = (Vec::new(), Vec::new());
    for (place, Shown { stored, .. }) in shown.iter().enumerate() {
        wanted.push(find(&NewColumn::of(definition, stored[0]))?);
        for earlier in &stored[1..] {
            let earlier = find(&NewColumn::of(definition, earlier))?;
            carries.push(Carry { place, kind: stored[0].data_type.kind, earlier });
        }
    }
    wanted.extend(carries.iter().map(|it| it.earlier.clone()));

    let place = |column: &Column| shown.iter().position(|it| it.column.id == column.id);
    let key = definition.key_columns().map(place).collect::<Option<Vec<_>>>().filter(|key| !key.is_empty());
    let names: Vec<_> = shown.iter().map(|it| Some(&*it.column.name)).collect();
    let (erasures, mut erasure_notes) = (Erasures::new(&events, &names), Vec::new());
    let keeps_key = key.is_some() && !events.iter().any(|it| it.detail.ends_with("key changed"));
    notes.extend(erasures.unplaced_notes(micros, keeps_key));
    let (key, found) = (key.unwrap_or_else(|| (0..shown.len()).collect()), Spool::new()?);
    let mut add = |row: &[u8]| {
        let (mut row, mut identity) = (Carry::apply(&carries, shown.len(), row).0, Vec::new());
        row.put_places(&key, &mut identity);
        if erasures.has_versions() {
            let text = |&place: &usize| row.values().nth(place)?.to_text(shown[place].stored[0].data_type.kind);
            row = erasures.of_version(
                (&Vec::from_iter(key.iter().filter_map(text)), row.clone()),
                micros,
                &mut erasure_notes,
            );
        }
        found.add(&sort_key(Row::from_encoded(identity).values()), row.encoded())
    };
    let headers = headers(&settings.versions, &target.dialect().naming);
    let (from, to, after) = (find(&headers[VALID_FROM])?, find(&headers[VALID_TO])?, utc(micros + 1));
    for holds in [to.is(Value::Null), to.test(Comparison::AtLeast, Value::text(&after))] {
        let tests = vec![holds, from.test(Comparison::Below, Value::text(&after))];
        let query = Query { tests, estimated_rows: Some(u64::MAX), ..Query::new(&table.name, &wanted) };
        target.scan(&query, &mut add).await?;
    }
    let spool = Spool::new()?;
    found.by_key(|_, row| spool.add(&[], row))?;

    notes.extend(erasure_notes.into_iter().chain(caveats(snapshot, record, micros)));
    let columns = shown.iter().map(|it| (it.column.name.clone(), it.stored[0].data_type.kind)).collect();
    Ok(Rows { table: definition.table_name().to_string(), columns, position: None, notes, spool })
}

fn caveats(snapshot: &Snapshot, record: &TableRecord, micros: i64) -> Vec<String> {
    let name = record.definition.table_name();
    let events = snapshot.events().of(&name);
    let mut notes = Vec::from_iter(unfit_notes(&name, &events));
    let is_dropped = |column: &Column| column.id >= 0 && record.definition.column(column.id).is_none();
    if record.versions.iter().flat_map(|it| &it.columns).any(is_dropped) {
        notes.push("Columns are today's, and dropped ones are missing.".into());
    }
    if let Some(corrected) = record.versioning.corrected_micros.filter(|it| *it > micros) {
        notes.push(format!(
            "A reload found rows that differed at {} UTC. Their versions begin then, though the source changed them earlier.",
            &utc(corrected)[..19]
        ));
    }
    notes.extend(record.is_being_read().then(|| "It is being reloaded, which may find rows that differ.".into()));
    notes.extend(snapshot.lag_note(micros).into_iter().chain(snapshot.claims_note(record)));
    notes
}
