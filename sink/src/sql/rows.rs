//! Writes changes to replicas and history. Finds those that the target refuses, and repairs, parks, suspends or stops.
//!
//! A slice that fails is halved and one that holds is doubled, so one bad row among n costs about log n tries. Unless a
//! refusal is a stop, the history goes first, so that a replica does not take a change that its history has refused.

use std::collections::BTreeMap;

use txtrail_runtime::config::{OnConflict, OnError};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{ChangeKind, cells};

use super::repairs::Repairs;
use super::unfit::{advice, advise, with_advice, with_schema_advice};
use super::writer::Writer;
use super::{cascade, loosen};
use crate::destination::{Flow, Interrupt};
use crate::plan::{Entry, Write, links_below, refusal, repairs, set_places};

const CASCADES_AT_ONCE: usize = 2000;

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Replicas,
    History,
}

pub(super) struct Rows<'a> {
    writer: &'a mut Writer,
    repairs: Repairs,
    /// By their numbers, the changes that the history has refused and that are not parked yet.
    unrecorded: BTreeMap<u64, Error>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(writer: &'a mut Writer) -> Self {
        Self { writer, repairs: Repairs::default(), unrecorded: BTreeMap::new() }
    }

    /// Writes changes other than truncates.
    pub(super) async fn apply(mut self, entries: &[Entry]) -> Flow {
        let writes = self.plan(entries).await?;
        self.apply_planned(entries, writes).await
    }

    /// Opens the transaction and the changes' tables, and plans the replicas' rows.
    pub(super) async fn plan(&mut self, entries: &[Entry]) -> Flow<Vec<Write>> {
        self.writer.transaction.begin().await?;
        self.writer.open_for(entries).await?;
        Ok(self.writer.plan_hopefully(entries))
    }

    /// Writes the changes for which `plan` has given `writes`.
    pub(super) async fn apply_planned(mut self, entries: &[Entry], mut writes: Vec<Write>) -> Flow {
        let writer = &mut *self.writer;
        if !entries.iter().any(|entry| writer.must_isolate(entry)) {
            writes.append(&mut writer.plan_history(entries, &[]));
            if writer.transaction.try_write(&writes).await?.is_ok() {
                return Ok(());
            }
            writer.tables.close(|table| entries.iter().any(|entry| entry.change.table == table));
        }
        drop(writes);
        let stops = writer.tables.settings().on_error == OnError::Stop;
        for part in if stops { [Part::Replicas, Part::History] } else { [Part::History, Part::Replicas] } {
            Box::pin(self.isolate(entries, part)).await?;
        }
        self.repairs.log_the_rest();
        for entry in entries.iter().filter(|entry| entry.change.kind.is_numbered()) {
            let Some(error) = self.unrecorded.remove(&entry.number) else { continue };
            self.writer.park_history(entry, &error, false).await?;
        }
        Ok(())
    }

    /// Writes changes whose history is written already.
    pub(super) async fn apply_without_history(mut self, entries: &[Entry]) -> Flow {
        Box::pin(self.isolate(entries, Part::Replicas)).await.map(|()| self.repairs.log_the_rest())
    }

    fn is_unrecorded(&self, entry: &Entry) -> bool {
        entry.change.kind.is_numbered() && self.unrecorded.contains_key(&entry.number)
    }

    async fn isolate(&mut self, mut rest: &[Entry], part: Part) -> Flow {
        let mut size = rest.len();
        while let Some(first) = rest.first() {
            let slice = &rest[..size.min(rest.len())];
            self.writer.open_for(slice).await?;
            let goes_alone = |entry: &Entry| match part {
                Part::Replicas => self.writer.must_apply_alone(entry) || self.is_unrecorded(entry),
                Part::History => self.writer.history_refusal(entry).is_some(),
            };
            let slice = &slice[..slice.iter().position(goes_alone).unwrap_or(slice.len())];
            self.writer.transaction.move_to(first.seq());
            if slice.is_empty() {
                self.take_alone(first, part).await?;
                (rest, size) = (&rest[1..], size.min(64));
                continue;
            }
            let writer = &mut *self.writer;
            let writes =
                if part == Part::Replicas { writer.tables.plan_rows(slice) } else { writer.plan_history(slice, &[]) };
            match writer.transaction.try_write(&writes).await? {
                Ok(()) => (rest, size) = (&rest[slice.len()..], slice.len() * 2),
                Err(error) if slice.len() > 1 => {
                    let is_conflict = part == Part::Replicas && error.kind() != ErrorKind::Refused;
                    match if is_conflict { self.repairs.apply_together(writer, slice).await? } else { 0 } {
                        0 => size = slice.len() / 2,
                        applied => (rest, size) = (&rest[applied..], applied * 2),
                    }
                }
                Err(_) if part == Part::History && loosen::for_history(writer, first).await? => {}
                Err(error) if part == Part::History && writer.tables.settings().on_error == OnError::Stop => {
                    let refusal = refusal(writer.tables.catalog(), first, "write the history of", &error);
                    let refusal = refusal.help("mend the history table and start again, or set on_error = \"park\"");
                    return Err(with_advice(refusal, advice(&writer.tables, &first.change)).into());
                }
                Err(error) if part == Part::History => {
                    if self.unrecorded.is_empty() {
                        advise(writer, first, &error);
                    }
                    self.unrecorded.insert(first.number, error);
                    (rest, size) = (&rest[1..], 1);
                }
                Err(error) => {
                    self.apply_one(first, Some(error)).await?;
                    (rest, size) = (&rest[1..], 1);
                }
            }
            self.writer.transaction.send_queued(256).await?;
        }
        Ok(())
    }

    async fn take_alone(&mut self, entry: &Entry, part: Part) -> Flow {
        match (part, entry.change.kind) {
            (Part::History, _) => {
                let why = self.writer.history_refusal(entry).map(|why| Error::new(ErrorKind::Refused, why));
                self.unrecorded.extend(why.map(|error| (entry.number, error)));
                Ok(())
            }
            (_, ChangeKind::Cascade) => self.apply_cascade(entry).await,
            _ if self.is_unrecorded(entry) => self.hold_back(entry).await,
            _ => self.apply_absorbing(entry).await,
        }
    }

    /// Keeps a change that the history has refused from its replica too.
    async fn hold_back(&mut self, entry: &Entry) -> Flow {
        let (Writer { tables, parking, .. }, change) = (&*self.writer, &entry.change);
        // No reader sees a shadow, and a change that absorbs a parked one is how the source mends a row.
        let (layout, parks) = (tables.layout_for(change), tables.settings().on_error == OnError::Park);
        if layout.is_none_or(|it| it.loading) || parks && parking.meets(change, layout) {
            return self.apply_absorbing(entry).await;
        }
        let Some(error) = self.unrecorded.get(&entry.number).cloned() else { return Ok(()) };
        if !parks {
            let why = refusal(tables.catalog(), entry, "write the history of", &error).summary();
            return self.writer.loads().suspend(change.table, &why).await;
        }
        self.unrecorded.remove(&entry.number);
        Ok(self.writer.park_history(entry, &error, true).await?)
    }

    /// Applies one change to its replica, repaired if need be and allowed. `known` is its error, if it has just failed.
    pub(super) async fn apply_repairing(&mut self, entry: &Entry, known: Option<Error>) -> Flow<Result<()>> {
        let (Writer { transaction, tables, .. }, one) = (&mut *self.writer, std::slice::from_ref(entry));
        tables.open_for(transaction, one).await?;
        let mut error = match known {
            Some(error) => error,
            None if entry.change.kind == ChangeKind::Insert && entry.change.new.is_partial() => {
                Error::new(ErrorKind::Refused, "the row lacks values")
            }
            None => match transaction.try_write(&tables.plan_rows(one)).await? {
                Ok(()) => return Ok(Ok(())),
                Err(error) => error,
            },
        };
        let layout = tables.layout_for(&entry.change).filter(|_| tables.settings().on_conflict == OnConflict::Repair);
        for (what, changes) in layout.map_or(Vec::new(), |layout| repairs(layout, &entry.change, error.kind())) {
            let writes: Vec<_> =
                changes.into_iter().flat_map(|change| tables.plan_rows(&[entry.with(change)])).collect();
            match transaction.try_write(&writes).await? {
                Ok(()) => return Ok(Ok(self.repairs.record(transaction, tables, entry, what)?)),
                Err(other) if other.kind() != ErrorKind::Missing => error = other,
                Err(_) => {}
            }
        }
        Ok(Err(error))
    }

    /// Applies one change, and does what `on_error` says if that fails.
    async fn apply_one(&mut self, entry: &Entry, known: Option<Error>) -> Flow {
        let mut outcome = self.apply_repairing(entry, known).await?;
        while outcome.is_err() && loosen::for_replica(self.writer, entry).await? {
            outcome = self.apply_repairing(entry, None).await?;
        }
        let Err(error) = outcome else { return Ok(()) };
        advise(self.writer, entry, &error);
        let (Writer { transaction, tables, parking }, change) = (&mut *self.writer, &entry.change);
        // A load's rows have no replica yet to be retried on, and a cascade would later reach other rows.
        let cascades = change.kind == ChangeKind::Cascade;
        let can_wait = !cascades && !tables.layout_for(change).is_some_and(|layout| layout.loading);
        let refusal = refusal(tables.catalog(), entry, "apply", &error);
        match tables.settings().on_error {
            OnError::Park if can_wait => Ok(parking
                .park(transaction, tables.catalog().get(change.table)?.definition.source(), entry, &error)
                .await?),
            OnError::Park | OnError::Suspend => self.writer.loads().suspend(change.table, &refusal.summary()).await,
            OnError::Stop => {
                let refusal = refusal.help(match error.kind() {
                    _ if cascades => "mend the target's table and start again, or set on_error = \"suspend\"",
                    ErrorKind::Missing => {
                        "put the row back and start again; or set on_error = \"suspend\", and run `txtrail reload` on the table"
                    }
                    _ => "mend the target's table and start again, or set on_error = \"park\"",
                });
                let is_missing = error.kind() == ErrorKind::Missing;
                let refusal = if is_missing { refusal } else { with_schema_advice(refusal, tables.settings()) };
                Err(Interrupt::Failed(with_advice(refusal, advice(tables, change))))
            }
        }
    }

    /// Applies a change together with the parked ones that it meets.
    async fn apply_absorbing(&mut self, entry: &Entry) -> Flow {
        let (Writer { transaction, tables, parking }, change) = (&mut *self.writer, &entry.change);
        let (record, layout) = (tables.catalog().get(change.table)?, tables.layout_for(change));
        let Some(entries) = parking.absorb(transaction, record, layout, entry).await? else {
            let why = "a change takes the key of a parked one, and the source did not send all their values";
            return self.writer.loads().suspend(change.table, why).await;
        };
        for entry in entries {
            self.apply_one(&entry, None).await?;
        }
        Ok(())
    }

    /// Applies a cascade, and carries it on to parked changes and to the tables below.
    ///
    /// The log has only the first level. The rows that it reaches there are read from the replica just before it is
    /// applied, and give the next level's cascades.
    async fn apply_cascade(&mut self, entry: &Entry) -> Flow {
        let (Writer { transaction, tables, parking }, change) = (&mut *self.writer, &entry.change);
        let record = tables.catalog().get(change.table)?;
        let links = links_below(tables.catalog(), change.table, set_places(change).as_deref());
        let comes = "a foreign key's cascade comes to it through";
        let name = record.definition.table_name();
        let Some(layout) = tables.layout_for(change) else {
            // A load has the outcome, and the producer loads the tables below too.
            if record.awaits_load() {
                return Ok(());
            }
            let why = format!("{comes} {name}, whose replica this sink does not keep up");
            return cascade::suspend_below(self.writer, links, &why).await;
        };
        let parked = parking.take_reached(transaction, record, layout, change).await?;
        let (mut below, mut lost) = (Vec::new(), Vec::new());
        for link in links {
            match cascade::read_reached(transaction.target(), layout, change, &link, &parked).await? {
                Some(values) => below.push((link, values)),
                None => lost.push(link),
            }
        }
        self.apply_one(entry, None).await?;
        for rest in &parked.rest {
            self.writer.open_for(std::slice::from_ref(rest)).await?;
            self.apply_absorbing(rest).await?;
        }
        let why = format!("{comes} too many rows of {name}, or a column that is left out");
        cascade::suspend_below(self.writer, lost, &why).await?;
        for (link, values) in below {
            let mut values = cells(&values).map(|(value, _)| value).peekable();
            while values.peek().is_some() {
                let some: Vec<_> = values.by_ref().take(CASCADES_AT_ONCE * link.places.len()).collect();
                let (fired, mut seen) = (some.chunks(link.places.len()), foldhash::HashSet::default());
                let fired =
                    fired.filter_map(|old| link.fire(change, old)).filter(|it| seen.insert(it.old.encoded().to_vec()));
                Box::pin(self.isolate(&fired.map(|it| entry.with(it)).collect::<Vec<_>>(), Part::Replicas)).await?;
            }
        }
        Ok(())
    }
}
