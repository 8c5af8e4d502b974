//! A table as it was.
//!
//! Loaded rows are no history, so the rows are worked out from one of the two moments at which all are known: back
//! from the replica, or on from a truncate. Nothing is known from before the last gap, or the last load
//! that changed a row.

use std::rc::Rc;

use txtrail_runtime::config::{Ddl, OnTruncate, OutputKind, SinkConfig};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Row, Value};

use super::changes::truncates;
use super::events::{Event, EventKind};
use super::position::{Position, utc};
use super::rows::Rows;
use super::snapshot::Snapshot;
use super::table::{COMMITTED, Table, field, project};
use super::timeline::Timelines;
use crate::plan::{ChangeSeq, Comparison, NewColumn, Query, ReplicaState, TargetTable};
use crate::spool::Spool;

/// The moment that is asked for.
#[derive(Clone, Copy)]
struct Cut {
    micros: i64,
    /// The table's changes from here on come after it.
    seq: ChangeSeq,
}

/// Where the changes that are read begin, and what they are joined to.
#[derive(Clone, Copy)]
enum Anchor {
    Truncate(ChangeSeq),
    /// The replica as it is now. If it `lags`, it lacks some of the changes.
    Replica {
        from: ChangeSeq,
        lags: bool,
    },
}

struct AsOf<'a> {
    snapshot: &'a mut Snapshot,
    settings: Rc<SinkConfig>,
    table: &'a Table,
    cut: Cut,
}

pub(super) async fn rows(snapshot: &mut Snapshot, table: &Table, micros: i64) -> Result<Rows> {
    AsOf::new(snapshot, table, micros).await?.rows().await
}

/// Returns the position from which `net` goes on after that time, if it can be told.
pub(super) async fn position(snapshot: &mut Snapshot, table: &Table, micros: i64) -> Result<Option<Position>> {
    AsOf::new(snapshot, table, micros).await?.position_at().await
}

impl<'a> AsOf<'a> {
    async fn new(snapshot: &'a mut Snapshot, table: &'a Table, micros: i64) -> Result<Self> {
        let time = utc(micros);
        let late = table.fields[COMMITTED].test(Comparison::Above, Value::text(&time));
        let seq = snapshot.first(table, ChangeSeq::new(micros, 0), Some(late)).await?.unwrap_or(snapshot.head().next());
        Ok(Self { settings: snapshot.settings().clone(), snapshot, table, cut: Cut { micros, seq } })
    }

    async fn rows(&mut self) -> Result<Rows> {
        let (table, cut @ Cut { micros, .. }) = (self.table, self.cut);
        let start = self.whole_since().await?;
        let anchor = self.anchor(start).await?;
        let (places, mut notes) = self.known_columns(anchor).await?;

        let timelines = table.timelines(&places)?;
        let (Anchor::Truncate(from) | Anchor::Replica { from, .. }) = anchor;
        let (mut truncated, mut erasure_notes) = (false, Vec::new());
        self.snapshot
            .read_changes(table, from, |change| {
                let late = change.seq >= cut.seq;
                truncated |= late && change.old.is_none() && change.new.is_none();
                if !truncated {
                    table.follow_erased(&change, (&timelines, &places), &mut erasure_notes)?;
                }
                let [old, new] = [change.old, change.new].map(|row| row.map(|row| project(&row, &places)));
                if truncated { Ok(()) } else { timelines.add_change(old, new, late) }
            })
            .await?;
        if matches!(anchor, Anchor::Replica { .. }) {
            self.read_replica(&places, &timelines).await?;
        }
        let spool = Spool::new()?;
        timelines.each(|timeline| {
            let found = match anchor {
                Anchor::Truncate(_) => timeline.since_empty(),
                Anchor::Replica { lags, .. } => timeline.back_from_replica(lags),
            };
            let (copies, row) = found.ok_or_else(|| table.torn(&places, timeline))?;
            if copies > 0 && row.is_partial() {
                if !timeline.is_erased {
                    return Err(table.incomplete(&places, timeline));
                }
                notes.append(&mut erasure_notes);
            }
            (0..copies).try_for_each(|_| spool.add(&[], row.encoded()))
        })?;

        notes.extend(
            self.snapshot
                .lag_note(micros)
                .into_iter()
                .chain(self.snapshot.claims_note(&table.record))
                .chain(table.blindness_note()),
        );
        // Readers may delete what they have processed, oldest first, and that leaves no event.
        if self.snapshot.head().clock_micros > micros
            && self.snapshot.first(table, ChangeSeq::default(), None).await?.is_none_or(|it| it >= cut.seq)
            && table.purge().is_none()
        {
            notes.push(format!("{} has nothing older; this holds only if no reader has deleted from it.", table.ct));
        }
        let position = self.position_at().await?;
        Ok(Rows { table: table.name.to_string(), columns: table.headings(&places), position, notes, spool })
    }

    /// Tells whether an event is surely before the cut, as it is if it was written by then, or a later change was made.
    async fn is_past(&mut self, event: &Event) -> Result<bool> {
        let (table, cut) = (self.table, self.cut);
        if event.seq > cut.seq || event.seq.clock_micros > cut.micros {
            return Ok(false);
        }
        Ok(event.at_micros <= cut.micros
            || self.snapshot.first(table, event.seq, None).await?.is_some_and(|it| it < cut.seq))
    }

    /// Returns the place from which the change table has every change, if that is before the cut.
    async fn whole_since(&mut self) -> Result<ChangeSeq> {
        let (table, cut) = (self.table, self.cut);
        if let Some(why) = table.cascades() {
            return Err(Error::stop(why));
        }
        match table.record.state {
            _ if self.settings.ct.ddl == Ddl::Ignore => {
                return Err(Error::stop("with ddl = \"ignore\", its change table does not show truncates"));
            }
            ReplicaState::Retired => return Err(Error::stop("it was dropped at the source, or is no longer captured")),
            ReplicaState::Planned | ReplicaState::Loading | ReplicaState::Loaded => {
                return Err(Error::stop("it is being loaded").help("ask for a time after that load has ended"));
            }
            ReplicaState::Live | ReplicaState::Suspended => {}
        }
        let mut start = ChangeSeq::default();
        if let Some(event) = table.breaks().rfind(|it| !it.is_idle_load()) {
            if !self.is_past(event).await? {
                let known = utc(event.at_micros.max(event.seq.clock_micros) + 1_000_000);
                return Err(Error::stop(format!("since then, {}", event.describe()))
                    .help(format!("ask for {} UTC or later", &known[..19])));
            }
            start = event.seq;
        }
        match table.purge() {
            Some(purge) if purge.seq.next_tick() > ChangeSeq::new(cut.micros, 0) => {
                Err(Error::stop(purge.describe()).help("ask for a later time"))
            }
            purge => Ok(purge.map_or(start, |it| it.seq.max(start))),
        }
    }

    async fn anchor(&mut self, start: ChangeSeq) -> Result<Anchor> {
        let (table, cut) = (self.table, self.cut);
        let since_load = || table.events.iter().rev().take_while(|it| it.kind != EventKind::Load || it.is_idle_load());
        let parked = since_load().filter(|it| it.kind == EventKind::Park).last();
        let mut doubt = self.doubt_of_replica().or_else(|| {
            let repair = since_load().find(|it| it.kind == EventKind::Repair);
            // The history stands in for the replica, but only by key.
            repair.or(parked.filter(|it| !table.is_keyed() || it.seq < start)).map(Event::describe)
        });
        // Earlier changes have the old values that an update with no before image lacks.
        let reads_all = doubt.is_some() || !self.settings.ct.before_images;
        let from = if reads_all { start } else { parked.map_or(cut.seq, |it| it.seq.min(cut.seq)) };
        if doubt.is_none() {
            match self.snapshot.first(table, from, Some(truncates(table))).await? {
                Some(seq) => doubt = Some(format!("it was truncated at {} UTC", &utc(seq.clock_micros)[..22])),
                None => return Ok(Anchor::Replica { from, lags: parked.is_some() }),
            }
        }
        let (mut last, mut from) = (None, start);
        while let Some(seq) = self.snapshot.first(table, from, Some(truncates(table))).await?.filter(|it| *it < cut.seq)
        {
            (last, from) = (Some(Anchor::Truncate(seq)), seq.next());
        }
        last.ok_or_else(|| {
            Error::stop(doubt.unwrap_or_default())
                .detail("rows that have not changed since their load are in no change table")
        })
    }

    /// Says why the replica may not have just the source's rows, whatever its events say.
    fn doubt_of_replica(&self) -> Option<String> {
        let (table, record, settings) = (self.table, &self.table.record, &self.settings);
        let why = match &record.replica {
            _ if !settings.writes(OutputKind::Replica) => "this sink writes no replica",
            _ if record.state != ReplicaState::Live => "its replica is suspended",
            Some(_) if !record.loaded => "its replica was never loaded",
            Some(replica) if replica.merges(settings) => {
                "with on_existing_rows = \"merge\", its replica may have rows of its own"
            }
            _ if settings.on_truncate == OnTruncate::Ignore => {
                "with on_truncate = \"ignore\", its replica may have rows that the source has not"
            }
            _ if !settings.updates_all_columns(&table.name) => {
                "with update_all_columns = false, its replica may have values of its own"
            }
            _ => return None,
        };
        Some(why.into())
    }

    /// Returns the places of the columns whose values are known, and what there is to say of the others.
    async fn known_columns(&mut self, anchor: Anchor) -> Result<(Vec<usize>, Vec<String>)> {
        let table = self.table;
        let (mut places, mut notes) = (Vec::new(), Vec::new());
        for place in table.current() {
            let (kept, name) = (&table.columns[place], &table.columns[place].column.name);
            match (&kept.added, anchor) {
                (Some(event), _) if !self.is_past(event).await? => {
                    notes.push(format!("The column {name} is left out: it may not have existed yet."));
                }
                (Some(event), Anchor::Truncate(seq)) if event.seq > seq => {
                    notes.push(format!(
                        "The column {name} is left out: what it got in older rows is not in the history."
                    ));
                }
                _ => places.push(place),
            }
        }
        notes.extend(table.unfit_notes());
        let computed = table.record.definition.computed.iter();
        notes.extend(computed.map(|it| format!("The column {} is left out: it is generated.", it.name)));
        for event in table.events.iter().filter(|it| it.kind == EventKind::Schema) {
            if !event.detail.ends_with(" added") || event.detail.contains("; ") {
                let past = self.is_past(event).await?;
                notes.extend((!past).then(|| {
                    format!("Columns are today's, and dropped ones are missing: since then, {}.", event.describe())
                }));
            }
        }
        Ok((places, notes))
    }

    async fn read_replica(&mut self, places: &[usize], timelines: &Timelines) -> Result<()> {
        let table = self.table;
        let missing = || Error::stop("its replica is missing from the target");
        let replica @ TargetTable { name, .. } = table.record.replica.as_ref().ok_or_else(missing)?;
        let structure = self.snapshot.reader().target().inspect(name).await?.ok_or_else(missing)?;
        let columns = places.iter().map(|&place| &table.columns[place].column);
        let columns = columns.map(|it| NewColumn::of(&table.record.definition, replica.column(it.id).unwrap_or(it)));
        let fields = columns.map(|column| Ok(field(name, &structure, &column)?.1));
        let fields: Vec<_> = fields.collect::<Result<_>>()?;
        let mut add = |row: &[u8]| timelines.add_stored(&Row::from_encoded(row.to_vec()));
        self.snapshot.reader().target().scan(&Query::new(name, &fields), &mut add).await
    }

    /// Returns the position of the cut, unless some event may be on either side of it.
    async fn position_at(&mut self) -> Result<Option<Position>> {
        let (table, cut) = (self.table, self.cut);
        if let Some(event) = table.events.iter().rfind(|it| it.is_counted() && it.seq <= cut.seq)
            && !self.is_past(event).await?
        {
            return Ok(None);
        }
        let seq = cut.seq.previous();
        Ok(Some(Position { seq, events: table.counted_after(seq).filter(|it| it.seq <= cut.seq).count() }))
    }
}
