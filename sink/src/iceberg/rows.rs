//! Writes changes to replicas and history tables, a slice at a time.
//!
//! A slice is first staged: every row that it needs is read, and every value is converted. Only that step can refuse a
//! change, and it alters no table. So a refusal leaves no part of a change behind.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use txtrail_runtime::config::{AcdTruncate, OnConflict, OnError, OnTruncate};
use txtrail_runtime::metrics::METRICS;
use txtrail_runtime::{Error, Result, now_micros};
use txtrail_schemas::{Change, ChangeKind, Row, TableId};

use super::cascades::Cascades;
use super::definitions;
use super::routes::{self, History, Route, Rows};
use super::tables::Slot;
use super::writer::Writer;
use crate::plan::history::Images;
use crate::plan::{Entry, PARTIAL_ROWS, Write, refusal};

/// How many of a replica's rows are read for one slice, if they are known to take no more than `LOOKUP_BYTES`.
const MAX_LOOKUPS: usize = 8192;
const LOOKUP_BYTES: usize = 8 << 20;
/// The same while nothing is known of a table's rows.
const FIRST_LOOKUPS: usize = 8;
/// A slice ends once its changes have this many bytes.
const MAX_SLICE_BYTES: usize = 4 << 20;
const DAY_MICROS: i64 = 86_400_000_000;

/// A change that cannot be written.
pub(super) struct Refusal {
    /// Its place in the slice.
    pub place: usize,
    error: Error,
    part: Part,
}

#[derive(Clone, Copy, PartialEq)]
enum Part {
    /// Its table could not be made ready, which `on_error` has had its say about.
    Route,
    Replica,
    History,
}

enum Step {
    Insert(Slot, Range<usize>),
    Load(Slot, Range<usize>),
    Delete(Slot, Range<usize>),
    Clear(Slot),
    /// The place of a cascade in the slice.
    Cascade(usize),
}

/// Tells whether a change needs the row that its replica has.
fn needs_lookup(change: &Change, checks: bool) -> bool {
    match change.kind {
        ChangeKind::Update => checks || change.new.is_partial() && change.old.is_partial(),
        ChangeKind::Insert | ChangeKind::Delete => checks,
        _ => false,
    }
}

/// Tells whether a row that has this change's new key must be another row of the source, whose key is stored alike.
fn guards_key(rows: &Rows, change: &Change, is_undisturbed: bool) -> bool {
    rows.may_merge_keys
        && match change.kind {
            ChangeKind::Load => is_undisturbed,
            ChangeKind::Insert => !rows.is_shadow,
            ChangeKind::Update => !rows.is_shadow && change.old.width() > 0,
            _ => false,
        }
}

/// Counts how many of the first changes make one slice. No row is read after a cascade, which may change it.
pub(super) fn slice_length(writer: &Writer, entries: &[Entry]) -> usize {
    let checks = writer.target.settings.on_conflict == OnConflict::Error;
    let (mut lookup_bytes, mut bytes, mut has_cascade) = (0, 0, false);
    let ends_slice = |Entry { change, .. }: &Entry| {
        let looks = needs_lookup(change, checks);
        let is_full = bytes >= MAX_SLICE_BYTES || looks && (has_cascade || lookup_bytes >= LOOKUP_BYTES);
        if looks {
            let known = writer.row_bytes.get(&change.table).copied();
            lookup_bytes += known.unwrap_or(LOOKUP_BYTES / FIRST_LOOKUPS).max(LOOKUP_BYTES / MAX_LOOKUPS);
        }
        bytes += change.old.encoded().len() + change.new.encoded().len();
        has_cascade |= change.kind == ChangeKind::Cascade;
        is_full
    };
    entries.iter().position(ends_slice).unwrap_or(entries.len())
}

/// Writes the changes of an open transaction, and does what `on_error` says with those that are refused.
pub(super) async fn write(writer: &mut Writer, mut rest: &[Entry]) -> Result<()> {
    while !rest.is_empty() {
        let slice = &rest[..slice_length(writer, rest)];
        let Err(Refusal { place, error, part }) = try_write(writer, slice).await? else {
            rest = &rest[slice.len()..];
            continue;
        };
        if part == Part::Route || writer.target.settings.on_error == OnError::Stop {
            return Err(error);
        }
        Box::pin(write(writer, &slice[..place])).await?;
        rest = &rest[place..];
        let mut record = writer.catalog.get(rest[0].change.table)?.clone();
        writer.position = rest[0].seq();
        if let Some(help) = error.advice() {
            tracing::warn!(help, "the lake refuses a change of {}", record.definition.table_name());
        }
        match part {
            Part::History => definitions::suspend_history(writer, &mut record, &error.summary()).await?,
            _ => definitions::suspend(writer, &mut record, &error.summary()).await?,
        }
        writer.save(record);
    }
    Ok(())
}

/// Writes one slice whole, or else none of its changes.
pub(super) async fn try_write(writer: &mut Writer, entries: &[Entry]) -> Result<Result<(), Refusal>> {
    let mut stage = Stage::new(writer);
    let mut last = None;
    for (place, entry) in entries.iter().enumerate() {
        let table = entry.change.table;
        if last.replace(table) != Some(table) && !stage.routes.contains_key(&table) {
            writer.position = entry.seq();
            match routes::open(writer, table).await {
                Ok(route) => _ = stage.routes.insert(table, route),
                Err(error) if error.kind() == txtrail_runtime::ErrorKind::Transient => return Err(error),
                Err(error) => return Ok(Err(Refusal { place, error, part: Part::Route })),
            }
        }
    }
    stage.look_up(writer, entries).await?;
    if let Err(refusal) = stage.add_all(writer, entries) {
        return Ok(Err(refusal));
    }
    stage.apply(writer, entries).await.map(Ok)
}

/// A slice's stored rows, and what is to be done with each.
#[derive(Default)]
struct Stage {
    routes: HashMap<TableId, Rc<Route>>,
    bytes: Vec<u8>,
    steps: Vec<Step>,
    /// The rows that some change needs, by their identities, as they are after the steps so far.
    present: HashMap<Slot, HashMap<Vec<u8>, Option<Vec<u8>>>>,
    checks: bool,
    truncates: bool,
    /// A cascade may have changed the rows that were read.
    has_cascade: bool,
    /// The columns in which the last change has adapted values.
    adapted: Vec<i32>,
    /// For each column, and for loaded rows apart, how many values were adapted and the place of the first.
    unfit: BTreeMap<(TableId, i32, bool), (u64, usize)>,
    /// The place of each table's first change of which the history lacks values.
    partial: BTreeMap<TableId, usize>,
    mask: Vec<u8>,
    history_rows: Vec<u8>,
}

impl Stage {
    fn new(writer: &Writer) -> Self {
        let settings = &writer.target.settings;
        let (checks, truncates) =
            (settings.on_conflict == OnConflict::Error, settings.on_truncate == OnTruncate::Truncate);
        Self { checks, truncates, ..Self::default() }
    }

    /// Reads the rows that the changes need, with one question to each table.
    async fn look_up(&mut self, writer: &mut Writer, entries: &[Entry]) -> Result<()> {
        let mut wanted = BTreeMap::<(TableId, Slot), HashSet<Vec<u8>>>::new();
        for Entry { change, .. } in entries.iter().filter(|it| needs_lookup(&it.change, self.checks)) {
            let Some(rows) = self.routes.get(&change.table).and_then(|route| route.rows_for(change)) else { continue };
            let named = [Some(&change.old), Some(&change.new).filter(|_| self.checks && rows.is_unique)];
            for row in named.into_iter().flatten().filter(|row| row.width() > 0) {
                // One that does not fit is refused when its change is staged.
                let mut identity = Vec::new();
                if rows.identity.put(row.over(&change.old).encoded(), &mut identity, &mut Vec::new()).is_ok()
                    && !Row::from_encoded(identity.clone()).is_partial()
                {
                    wanted.entry((change.table, rows.slot)).or_default().insert(identity);
                }
            }
        }
        let may_merge_keys = self.routes.values().any(|route| route.rows.as_ref().is_some_and(|it| it.may_merge_keys));
        for Entry { change, .. } in entries.iter().filter(|_| may_merge_keys) {
            let Some(rows) = self.routes.get(&change.table).and_then(|route| route.rows_for(change)) else { continue };
            let (mut new, mut old) = (Vec::new(), Vec::new());
            if guards_key(rows, change, writer.undisturbed.contains(&change.table))
                && rows.identity.put(change.new.encoded(), &mut new, &mut Vec::new()).is_ok()
                && rows.identity.put(change.old.encoded(), &mut old, &mut Vec::new()).is_ok()
                && new != old
                && !lacks_values(&new)
            {
                wanted.entry((change.table, rows.slot)).or_default().insert(new);
            }
        }
        for ((table, slot), identities) in wanted {
            let identities = Vec::from_iter(identities);
            let found =
                writer.tables.edit(slot).await?.find(&Vec::from_iter(identities.iter().map(Vec::as_slice))).await?;
            let largest = found.iter().flatten().map(Vec::len).max().unwrap_or(0);
            let known = writer.row_bytes.entry(table).or_insert(LOOKUP_BYTES / FIRST_LOOKUPS);
            *known = largest.max(*known / 4);
            self.present.insert(slot, identities.into_iter().zip(found).collect());
        }
        Ok(())
    }

    fn add_all(&mut self, writer: &mut Writer, entries: &[Entry]) -> Result<(), Refusal> {
        let mut place = 0;
        for run in entries.chunk_by(|one, next| one.change.table == next.change.table) {
            let table = run[0].change.table;
            let Some(route) = self.routes.get(&table).cloned() else { continue };
            if route.rows.as_ref().is_some_and(|it| it.is_shadow)
                && run.iter().any(|it| it.change.kind != ChangeKind::Load)
            {
                writer.undisturbed.remove(&table);
            }
            let is_undisturbed = writer.undisturbed.contains(&table);
            for entry in run {
                if let Err((part, cause)) = self.add(&route, entry, place, is_undisturbed) {
                    let verb = if part == Part::History { "write the history of" } else { "apply" };
                    let error =
                        cause.advice().into_iter().fold(refusal(&writer.catalog, entry, verb, &cause), Error::help);
                    return Err(Refusal { place, error, part });
                }
                place += 1;
            }
        }
        Ok(())
    }

    fn add(&mut self, route: &Route, entry: &Entry, place: usize, is_undisturbed: bool) -> Result<(), (Part, Error)> {
        let change = &entry.change;
        if !route.fits(change) {
            return Err((Part::Route, Error::stop("the log's row does not fit its table's definition")));
        }
        if change.kind.is_numbered() {
            self.add_history(route, entry).map_err(|error| (Part::History, error))?;
            if (route.ct.is_some() || route.acd.is_some()) && change.new.is_partial()
                || route.ct.is_some() && change.old.is_partial()
            {
                self.partial.entry(change.table).or_insert(place);
            }
        }
        if change.kind == ChangeKind::Cascade {
            self.steps.push(Step::Cascade(place));
            self.has_cascade = true;
        } else if let Some(rows) = route.rows_for(change) {
            self.add_rows(rows, change, is_undisturbed).map_err(|error| (Part::Replica, error))?;
        }
        if !self.adapted.is_empty() {
            self.adapted.sort_unstable();
            self.adapted.dedup();
            for column in self.adapted.drain(..) {
                self.unfit.entry((change.table, column, change.kind == ChangeKind::Load)).or_insert((0, place)).0 += 1;
            }
        }
        Ok(())
    }

    fn add_history(&mut self, route: &Route, entry: &Entry) -> Result<()> {
        if let Some(ct) = &route.ct {
            let mut write = self.room_for(&ct.table.layout.insert);
            ct.table.add(entry, Images::Both, &mut write, &mut self.mask);
            self.add_history_rows(ct, write)?;
        }
        if let Some(acd) = &route.acd {
            let mut write = self.room_for(&acd.table.layout.insert);
            acd.table.add(entry, Images::Both, &mut write);
            self.add_history_rows(acd, write)?;
        }
        Ok(())
    }

    fn room_for(&mut self, statement: &Rc<crate::plan::Statement>) -> Write {
        self.history_rows.clear();
        Write { values: std::mem::take(&mut self.history_rows), ..Write::new(statement) }
    }

    fn add_history_rows<T>(&mut self, history: &History<T>, write: Write) -> Result<()> {
        let mut add = |row: &[u8]| {
            let start = self.bytes.len();
            history.encoder.put(row, &mut self.bytes, &mut self.adapted)?;
            self.steps.push(Step::Insert(history.slot, start..self.bytes.len()));
            Ok(())
        };
        let outcome = if write.rows == 1 { add(&write.values) } else { write.each_row().try_for_each(add) };
        self.history_rows = write.values;
        outcome
    }

    fn add_rows(&mut self, rows: &Rows, change: &Change, is_undisturbed: bool) -> Result<()> {
        let (Change { old, new, kind, .. }, slot) = (change, rows.slot);
        let checks = self.checks && !rows.is_shadow;
        if *kind == ChangeKind::Truncate {
            if self.truncates {
                self.steps.push(Step::Clear(slot));
                self.present.get_mut(&slot).into_iter().flat_map(HashMap::values_mut).for_each(|row| *row = None);
            }
            return Ok(());
        }
        let mut before = None;
        if old.width() > 0 {
            let start = self.bytes.len();
            rows.identity.put(old.encoded(), &mut self.bytes, &mut self.adapted)?;
            if old.is_partial() && lacks_values(&self.bytes[start..]) {
                return Err(Error::stop("the source did not send the values that find its row").help(RELOAD));
            }
            if let Some(row) = self.present.get_mut(&slot).and_then(|it| it.get_mut(&self.bytes[start..])) {
                // Of equal rows, others may remain.
                before = if rows.is_unique { row.take() } else { row.clone() };
            }
            if checks && before.is_none() {
                return Err(Error::stop("the replica has no such row").help(REPAIR));
            }
            self.steps.push(Step::Delete(slot, start..self.bytes.len()));
        }
        if new.width() == 0 {
            return Ok(());
        }
        let (start, whole) = (self.bytes.len(), new.is_partial().then(|| new.over(old)));
        let new = whole.as_ref().unwrap_or(new);
        rows.whole.put(new.encoded(), &mut self.bytes, &mut self.adapted)?;
        if new.is_partial() {
            let stored = Row::from_encoded(self.bytes.split_off(start));
            match before {
                Some(before) => self.bytes.extend_from_slice(stored.over(&Row::from_encoded(before)).encoded()),
                // A later chunk has the row.
                None if rows.is_shadow && *kind == ChangeKind::Update => return Ok(()),
                None => {
                    return Err(Error::stop("the source did not send all its values, and the replica lacks its row")
                        .help(RELOAD));
                }
            }
        }
        if let Some(present) = self.present.get_mut(&slot) {
            let mut identity = Vec::new();
            rows.identity.put(new.encoded(), &mut identity, &mut Vec::new())?;
            let replaced = present.get_mut(&identity).and_then(|row| row.replace(self.bytes[start..].to_vec()));
            if replaced.is_some() && !self.has_cascade && guards_key(rows, change, is_undisturbed) {
                return Err(Error::stop("its key, as the lake stores it, is that of another row").help(MERGED));
            }
            if checks && rows.is_unique && replaced.is_some() {
                return Err(Error::stop("the replica has a row with its key already").help(REPAIR));
            }
        }
        let (row, is_new) = (start..self.bytes.len(), *kind == ChangeKind::Load && (is_undisturbed || !rows.is_unique));
        self.steps.push(if is_new { Step::Load(slot, row) } else { Step::Insert(slot, row) });
        Ok(())
    }

    async fn apply(self, writer: &mut Writer, entries: &[Entry]) -> Result<()> {
        let (mut cascades, mut touched, mut last) = (Cascades::default(), HashSet::default(), None);
        for step in &self.steps {
            let slot = match *step {
                Step::Insert(slot, _) | Step::Load(slot, _) | Step::Delete(slot, _) | Step::Clear(slot) => slot,
                Step::Cascade(place) => {
                    Box::pin(cascades.add(writer, &entries[place])).await?;
                    continue;
                }
            };
            if cascades.reach(slot) {
                Box::pin(cascades.carry_out(writer)).await?;
            }
            if last.replace(slot) != Some(slot) && touched.insert(slot) {
                writer.tables.edit(slot).await?;
            }
            let table = writer.tables.get(slot)?;
            match step {
                Step::Insert(_, row) => table.insert(&self.bytes[row.clone()])?,
                Step::Load(_, row) => table.load(&self.bytes[row.clone()])?,
                Step::Delete(_, row) => table.delete(&self.bytes[row.clone()])?,
                Step::Clear(_) => table.clear(),
                Step::Cascade(_) => {}
            }
        }
        cascades.carry_out(writer).await?;
        writer.backlog.bytes += self.bytes.len();
        writer.backlog.has_work |= !self.steps.is_empty();
        self.report(writer, entries)?;
        for slot in touched {
            writer.tables.get(slot)?.spill().await?;
        }
        Ok(())
    }

    /// Writes the events for the values that were adapted or not sent.
    fn report(self, writer: &mut Writer, entries: &[Entry]) -> Result<()> {
        for (table, place) in self.partial {
            let name = writer.catalog.get(table)?.definition.table_name();
            writer.position = entries[place].seq();
            writer.event_by_name("gap", Some(&name), PARTIAL_ROWS);
        }
        for ((table, column, is_loaded), (count, place)) in self.unfit {
            let mut record = writer.catalog.get(table)?.clone();
            let Some(name) = record.definition.source().column(column).map(|it| it.name.clone()) else { continue };
            let table = record.definition.table_name().to_string();
            METRICS
                .unfit_values
                .with_label_values(&["sink", &writer.target.settings.name, &table, &name])
                .inc_by(count);
            if record.unfit.add(column, (!is_loaded).then(|| now_micros() / DAY_MICROS)) {
                let detail = format!("column {name}: values that the lake cannot hold are adapted, by a column rule");
                tracing::warn!("{table}, {detail}");
                writer.position = entries[place].seq();
                writer.event("unfit", &record.definition, &detail);
                writer.save(record);
            }
        }
        Ok(())
    }
}

const RELOAD: &str = "set on_error = \"suspend\" and start again, then run `txtrail reload` on the table";
const MERGED: &str = "give the key's columns types that keep their values apart, or change one of the two keys at the \
                      source; then set on_error = \"suspend\", start again, and run `txtrail reload` on the table";
const REPAIR: &str = "set on_conflict = \"repair\" and start again";

fn lacks_values(row: &[u8]) -> bool {
    txtrail_schemas::cells(row).any(|(value, _)| value == txtrail_schemas::Value::Unchanged)
}

/// Applies the tables of one TRUNCATE. An ACD table may get a `D` row for each row of the replica in place of a marker.
pub(super) async fn truncate(writer: &mut Writer, entries: &[Entry]) -> Result<()> {
    let settings = writer.settings();
    let lists_rows = settings.acd.truncate == AcdTruncate::Deletes && settings.on_truncate == OnTruncate::Truncate;
    for entry in entries {
        let route = routes::open(writer, entry.change.table).await?;
        let rows = route.rows_for(&entry.change).filter(|rows| lists_rows && !rows.is_shadow);
        let Some((rows, acd)) = rows.zip(route.acd.as_ref()) else {
            write(writer, std::slice::from_ref(entry)).await?;
            continue;
        };
        let [replica, history] = writer.tables.pair(rows.slot, acd.slot).await?;
        let (fields, mut stored) = (replica.schema().as_struct().fields().to_vec(), Vec::new());
        let mut list = |row: &[u8]| {
            let deleted = Change { kind: ChangeKind::Delete, old: rows.whole.restore(row)?, ..entry.change.clone() };
            let mut write = Write::new(&acd.table.layout.insert);
            acd.table.add(&entry.with(deleted), Images::Both, &mut write);
            stored.clear();
            acd.encoder.put(&write.values, &mut stored, &mut Vec::new())?;
            history.insert(&stored)
        };
        replica.scan(&fields, &mut list).await?;
        history.spill().await?;
        let mut stage = Stage::new(writer);
        stage.add_history(&route, entry)?;
        stage.steps.retain(|step| !matches!(step, Step::Insert(slot, _) if *slot == acd.slot));
        stage.steps.push(Step::Clear(rows.slot));
        stage.apply(writer, &[]).await?;
    }
    Ok(())
}
