//! Ends large loads beside the stream: builds a shadow's key, and applies its difference to the replica.
//!
//! Meanwhile the table is held. Its history is written as ever, but its rows stand still, and its changes go to a backlog
//! that is stored with the checkpoint. A [`Job`] does the work, and commits nothing. The sink then locks the checkpoint in
//! the job's transaction, applies the backlog there, and commits it all at once. After a crash the hold and its backlog
//! are still there, and the job is done again.
//!
//! Whatever cannot wait in a backlog ends the hold first, and the stream waits for that. Each step changes the
//! checkpoint's mark, so a second copy of the sink never works from a hold that has ended.

use std::collections::{BTreeMap, BTreeSet};

use txtrail_runtime::Result;
use txtrail_runtime::config::OnError;
use txtrail_schemas::{Change, ChangeKind, Mark, Step, TableId};

use super::database::Database;
use super::driver::SqlWrite;
use super::erasure::may_concern;
use super::job::{Job, Work};
use super::loads::{LARGE_ROWS, Swapping, is_read_at_end};
use super::rows::Rows;
use super::tables::replica;
use super::writer::Writer;
use crate::destination::{Flow, Interrupt, Replay, TableEvent};
use crate::plan::{
    Catalog, Checks, Entry, Hold, HoldId, ReplicaState, TableRecord, TargetTable, Until, held_bytes, moves,
};

/// The bound on all backlogs together, each of which is applied from memory.
const MAX_HELD_BYTES: usize = 32 << 20;
/// Every target takes a value of this size.
const MAX_CHANGE_BYTES: usize = 2 << 20;
/// A job's locks may be what ends its sessions, so after this many the work is done in the stream.
const MAX_ATTEMPTS: u32 = 3;

pub(super) struct Holds {
    database: Database,
    running: Option<Running>,
    /// How large each backlog is, at most.
    bytes: BTreeMap<HoldId, usize>,
}

struct Running {
    job: Job,
    /// The tables that were held for it.
    tables: BTreeMap<TableId, HoldId>,
    /// The shadows whose keys it builds, as they are with them.
    keyed: BTreeMap<TableId, TargetTable>,
}

fn held(catalog: &Catalog) -> impl Iterator<Item = (&TableRecord, Hold)> {
    catalog.loads().filter_map(|record| Some((record, record.hold?)))
}

fn holds_of(catalog: &Catalog, is_meant: impl Fn(&TableRecord, Hold) -> bool) -> BTreeSet<HoldId> {
    held(catalog).filter(|(record, hold)| is_meant(record, *hold)).map(|(_, hold)| hold.id).collect()
}

fn members(catalog: &Catalog, id: HoldId) -> Vec<TableRecord> {
    held(catalog).filter(|(_, hold)| hold.id == id).map(|(record, _)| record.clone()).collect()
}

fn is_until(record: &TableRecord, until: Until) -> bool {
    record.hold.is_some_and(|hold| hold.until == until)
}

/// Tells whether a change may wait in a backlog.
fn can_wait(record: &TableRecord, change: &Change) -> bool {
    // The producer reads such a row again, and that chunk must come after it.
    let is_reread = change.kind == ChangeKind::Update
        && change.new.is_partial()
        && record.state == ReplicaState::Loading
        && moves(&record.definition.identity(), &change.old, &change.new);
    held_bytes(change) <= MAX_CHANGE_BYTES && !is_reread
}

impl Holds {
    pub(super) fn new(database: &Database) -> Self {
        Self { database: database.clone(), running: None, bytes: BTreeMap::new() }
    }

    pub(super) fn is_at_work(&self) -> bool {
        self.running.is_some()
    }

    /// Measures the stored backlogs, and deletes those whose loads were given up.
    pub(super) async fn resume(&mut self, Writer { transaction, tables, .. }: &mut Writer) -> Result<()> {
        let (scratch, holds) = (transaction.store().scratch().clone(), holds_of(tables.catalog(), |_, _| true));
        for (hold, rows) in scratch.backlogs(transaction.target()).await? {
            if holds.contains(&hold) {
                self.bytes.insert(hold, rows.bytes);
            } else {
                transaction.begin().await?;
                transaction.queue().extend(scratch.delete(&rows.names));
                transaction.commit(None).await?;
            }
        }
        Ok(())
    }

    /// Ends the holds that these changes cannot wait for, and holds the large shadows that they would need a key in.
    pub(super) async fn admit(&mut self, writer: &mut Writer, entries: &[Entry]) -> Flow {
        let (catalog, keys_late) = (writer.tables.catalog(), writer.transaction.dialect().builds_keys_late);
        if !catalog.awaits_load() {
            return Ok(());
        }
        let (mut coming, mut urgent, mut cascades) = (BTreeMap::<TableId, usize>::new(), BTreeSet::new(), false);
        for Entry { change, .. } in entries.iter().filter(|entry| entry.change.kind != ChangeKind::Load) {
            cascades |= change.kind == ChangeKind::Cascade;
            let may_be_held = |it: &&TableRecord| it.hold.is_some() || keys_late && it.lacks_shadow_key();
            let Some(record) = catalog.find(change.table).filter(may_be_held) else { continue };
            *coming.entry(change.table).or_default() += held_bytes(change);
            urgent.extend((!can_wait(record, change)).then_some(change.table));
        }
        let holds = holds_of(catalog, |_, _| true);
        self.bytes.retain(|hold, _| holds.contains(hold));
        if self.bytes.values().chain(coming.values()).sum::<usize>() > MAX_HELD_BYTES {
            urgent.extend(coming.keys());
        }
        // A cascade finds the rows that it goes on to in the tables themselves.
        let is_urgent = |record: &TableRecord| {
            urgent.contains(&record.definition.id) || cascades && !record.definition.references.is_empty()
        };
        self.end(writer, |record, _| is_urgent(record)).await?;
        let records = coming.keys().filter_map(|table| writer.tables.catalog().find(*table));
        let unkeyed = records.filter(|it| it.hold.is_none() && it.lacks_shadow_key() && !is_urgent(it));
        // A hold is committed by itself, or else the undoing of a transaction to end it would undo its start too.
        if !writer.transaction.is_open() {
            hold_if_large(writer, unkeyed.map(|it| it.definition.id).collect()).await?;
        }
        for (table, bytes) in coming {
            if let Some(hold) = writer.tables.catalog().get(table)?.hold {
                *self.bytes.entry(hold.id).or_default() += bytes;
            }
        }
        Ok(())
    }

    /// Ends the holds whose tables the event may touch.
    pub(super) async fn make_way(&mut self, writer: &mut Writer, event: &TableEvent) -> Flow {
        let catalog = writer.tables.catalog();
        if held(catalog).next().is_none() {
            return Ok(());
        }
        // Through names, inheritance, foreign keys or a procedure, these may reach any replica.
        let reaches_replicas = match event {
            TableEvent::Mark(Mark { step: Step::LoadEnd, table }) => {
                let is_read = catalog.find(*table).is_some_and(|it| it.is_being_read() && is_read_at_end(catalog, it));
                return self.end(writer, |record, _| is_read && record.definition.id == *table).await;
            }
            // Its load is given up, so only a job that is at work is in the way.
            TableEvent::Rules(_) if self.running.is_none() => return Ok(()),
            TableEvent::Mark(Mark { step, .. }) => *step == Step::Dropped,
            TableEvent::Call(call) => call.document.is_none(),
            TableEvent::Define(define) => match catalog.find(define.definition.id) {
                Some(known) => *known.definition.source() != define.definition,
                None => catalog.records().any(|it| it.definition.table_name() == define.definition.table_name()),
            },
            _ => false,
        };
        let is_touched = |record: &TableRecord, hold: Hold| match event {
            TableEvent::Hole { .. } => true,
            TableEvent::Erase(erasure) => may_concern(erasure, record),
            TableEvent::Truncate(entries) => entries.iter().any(|it| it.change.table == record.definition.id),
            _ => event.table() == Some(record.definition.id) || reaches_replicas && hold.until == Until::Switch,
        };
        self.end(writer, is_touched).await
    }

    /// Ends some holds now. An open transaction is undone for that, and must be read again.
    pub(super) async fn end(&mut self, writer: &mut Writer, is_meant: impl Fn(&TableRecord, Hold) -> bool) -> Flow {
        let holds = holds_of(writer.tables.catalog(), is_meant);
        if holds.is_empty() {
            return Ok(());
        }
        let was_open = writer.transaction.is_open();
        writer.rollback().await?;
        if self.running.as_ref().is_some_and(|it| it.tables.values().any(|hold| holds.contains(hold))) {
            Box::pin(self.end_job(writer)).await?;
        }
        for hold in holds_of(writer.tables.catalog(), |_, hold| holds.contains(&hold.id)) {
            release_all(writer, &BTreeSet::from([hold]), None, &BTreeMap::new()).await?;
        }
        if was_open { Err(Interrupt::Again(Replay::TableChanged)) } else { Ok(()) }
    }

    /// Takes up a job that is done, and starts the next. With `waits`, it goes on until there is none. No transaction
    /// is open.
    pub(super) async fn advance(&mut self, writer: &mut Writer, waits: bool) -> Flow {
        loop {
            if writer.tables.has_given_up_load() {
                writer.tables.postpone(writer.tables.whole_shadows());
            }
            match &self.running {
                Some(running) if waits || running.job.is_done() => Box::pin(self.end_job(writer)).await?,
                Some(_) => return Ok(()),
                None => match writer.tables.next_postponed() {
                    Some(table) => Box::pin(self.begin_job(writer, table)).await?,
                    None => return Ok(()),
                },
            }
        }
    }

    /// Takes the next step for a whole shadow and those that it is linked to.
    async fn begin_job(&mut self, writer: &mut Writer, table: TableId) -> Flow {
        let Writer { transaction, tables, .. } = writer;
        let group = match tables.catalog().get(table)?.hold {
            Some(Hold { id, until: Until::Switch, .. }) => members(tables.catalog(), id),
            _ => match tables.group_of(transaction, table).await? {
                group if group.is_ready => tables.records_of(&group.tables),
                _ => return Ok(()),
            },
        };
        // Held tables are behind the others by their backlog, so they take their places first.
        let switching = group.iter().find(|it| it.is_switching()).and_then(|it| it.hold);
        let group = switching.map_or(group, |hold| members(tables.catalog(), hold.id));
        let is_spent = |hold: &Hold| hold.until == Until::Switch && hold.attempts >= MAX_ATTEMPTS;
        if let Some(hold) = group.iter().filter_map(|it| it.hold).find(is_spent) {
            return release_all(writer, &BTreeSet::from([hold.id]), None, &BTreeMap::new()).await;
        }
        let between = writer.transaction.begin_between(None).await?;
        let is_large = writer.loads().are_large(std::slice::from_ref(&group)).await? == [true];
        let keys_late = writer.transaction.dialect().builds_keys_late;
        // The difference is found without the shadow's key.
        let needs_key = |it: &&TableRecord| {
            is_until(it, Until::Key) || is_large && keys_late && it.replica.is_none() && it.lacks_shadow_key()
        };
        let start = match group.iter().find(needs_key) {
            Some(record) => plan_key(writer, record.clone()).await?,
            None => plan_switch(writer, group, is_large).await?,
        };
        writer.transaction.end_between(between).await?;
        self.running =
            start.map(|Start { work, tables, keyed }| Running { job: Job::start(&self.database, work), tables, keyed });
        Ok(())
    }

    async fn end_job(&mut self, writer: &mut Writer) -> Flow {
        let Some(Running { job, tables, keyed }) = self.running.take() else { return Ok(()) };
        let outcome = job.finish().await;
        // Done again in the stream, the work meets the same refusal, and `on_error` decides.
        let outcome = outcome.inspect_err(|error| tracing::warn!("the stream waits for a load: {}", error.summary()));
        let is_held = |table: &TableId| writer.tables.catalog().find(*table).is_some_and(|it| it.hold.is_some());
        let connection = outcome.ok().filter(|_| tables.keys().all(is_held));
        let holds: BTreeSet<_> = tables.into_values().collect();
        release_all(writer, &holds, connection, &keyed).await
    }
}

/// A job that starts once its holds are committed.
struct Start {
    work: Work,
    tables: BTreeMap<TableId, HoldId>,
    keyed: BTreeMap<TableId, TargetTable>,
}

fn next_attempt(hold: Option<Hold>, until: Until) -> Hold {
    let hold = hold.unwrap_or_else(|| Hold::new(until));
    Hold { attempts: hold.attempts + 1, ..hold }
}

async fn hold_if_large(Writer { transaction, tables, .. }: &mut Writer, candidates: BTreeSet<TableId>) -> Result<()> {
    let records = tables.records_of(&candidates);
    let shadows: Vec<_> = records.iter().filter_map(|it| Some(it.shadow.as_ref()?.name.clone())).collect();
    let counts = transaction.target().count_rows(&shadows, LARGE_ROWS).await?;
    for (record, _) in records.into_iter().zip(counts).filter(|(_, rows)| *rows >= LARGE_ROWS) {
        tables.save(transaction, TableRecord { hold: Some(Hold::new(Until::Key)), ..record }).await?;
    }
    if transaction.is_open() { transaction.commit_in_place().await } else { Ok(()) }
}

async fn plan_key(writer: &mut Writer, mut record: TableRecord) -> Flow<Option<Start>> {
    let (table, hold) = (record.definition.id, next_attempt(record.hold, Until::Key));
    record.hold = Some(hold);
    writer.tables.save(&mut writer.transaction, record).await?;
    // Opening it may alter the shadow, which the job is about to lock.
    writer.tables.open(&mut writer.transaction, table).await?;
    let record = writer.tables.catalog().get(table)?;
    let Some(mut shadow) = record.shadow.clone().filter(|_| hold.attempts <= MAX_ATTEMPTS) else {
        return release(writer, hold.id, None, Checks::AtCommit).await.map(|()| None);
    };
    let steps = replica::index_steps(&mut shadow, &record.definition);
    let work = Work::Alter(steps.into_iter().map(|step| (shadow.name.clone(), step)).collect());
    Ok(Some(Start { work, tables: [(table, hold.id)].into(), keyed: [(table, shadow)].into() }))
}

async fn plan_switch(writer: &mut Writer, mut group: Vec<TableRecord>, is_large: bool) -> Flow<Option<Start>> {
    group.retain(|it| matches!(it.state, ReplicaState::Loaded | ReplicaState::Live));
    let (before, ids): (_, BTreeSet<_>) =
        (group.iter().find_map(|it| it.hold), group.iter().map(|it| it.definition.id).collect());
    let hold = next_attempt(before, Until::Switch);
    // A parked change may be retried at any time, and is not known to a backlog.
    let may_wait = is_large && !ids.iter().any(|id| writer.parking.has_any(*id));
    let swapping = if may_wait { Swapping::Offer } else { Swapping::Now };
    let Some(replacements) = writer.loads().swap_or_suspend(group, swapping).await? else {
        if let Some(hold) = before {
            let stops = writer.tables.settings().on_error == OnError::Stop;
            apply_backlog(writer, hold.id, &ids, if stops { Checks::AtCommit } else { Checks::EachChange }).await?;
        }
        return Ok(None);
    };
    // The linked replicas that have no load stand still too, since their foreign keys count on the others' rows.
    for record in writer.tables.records_of(&ids) {
        let record = TableRecord { state: ReplicaState::Loaded, hold: Some(hold), ..record };
        writer.tables.save(&mut writer.transaction, record).await?;
    }
    writer.tables.take_up(&ids);
    let tables = ids.into_iter().map(|table| (table, hold.id)).collect();
    Ok(Some(Start { work: Work::Replace(replacements), tables, keyed: BTreeMap::new() }))
}

/// Ends holds in a transaction of their own. With a `connection`, their job's work is open there.
///
/// A refusal at the commit names no change. So unless it is a stop, all is done again with each change checked.
async fn release_all(
    writer: &mut Writer,
    holds: &BTreeSet<HoldId>,
    mut connection: Option<Box<dyn SqlWrite>>,
    keyed: &BTreeMap<TableId, TargetTable>,
) -> Flow {
    let mut checks = Checks::AtCommit;
    loop {
        let done = connection.is_some().then_some(keyed);
        let between = writer.transaction.begin_between(connection.take()).await?;
        for &hold in holds {
            Box::pin(release(writer, hold, done, checks)).await?;
        }
        let may_retry = checks == Checks::AtCommit && writer.tables.settings().on_error != OnError::Stop;
        match writer.transaction.end_between(between).await {
            Err(error) if may_retry && error.is_about_data() => writer.rollback().await?,
            outcome => return Ok(outcome?),
        }
        checks = Checks::EachChange;
    }
}

/// Ends a hold. With `done`, its job's work is in the open transaction, and these are the shadows that it has keyed.
async fn release(
    writer: &mut Writer,
    hold: HoldId,
    done: Option<&BTreeMap<TableId, TargetTable>>,
    checks: Checks,
) -> Flow {
    let group = members(writer.tables.catalog(), hold);
    let ids = group.iter().map(|record| record.definition.id).collect();
    if group.iter().any(|record| is_until(record, Until::Switch)) {
        let swapping = if done.is_some() { Swapping::Replaced } else { Swapping::Now };
        writer.loads().swap_or_suspend(group, swapping).await?;
    } else {
        for mut record in group {
            let (Writer { transaction, tables, .. }, table) = (&mut *writer, record.definition.id);
            if let (Some(shadow), Some(keyed)) = (&mut record.shadow, done.and_then(|keyed| keyed.get(&table))) {
                (shadow.key, shadow.lookups) = (keyed.key.clone(), keyed.lookups.clone());
            }
            tables.save(transaction, TableRecord { hold: None, ..record }).await?;
            tables.index_shadow(transaction, table).await?;
            tables.postpone([table]);
        }
    }
    apply_backlog(writer, hold, &ids, checks).await
}

async fn apply_backlog(writer: &mut Writer, hold: HoldId, tables: &BTreeSet<TableId>, checks: Checks) -> Flow {
    let (scratch, position) = (writer.transaction.store().scratch().clone(), writer.transaction.position());
    let (mut entries, deletes) = scratch.backlog(writer.transaction.target(), hold).await?;
    entries.retain(|entry| tables.contains(&entry.change.table));
    if !entries.is_empty() {
        if checks == Checks::AtCommit {
            writer.transaction.target().defer_checks().await?;
        }
        Rows::new(writer).apply_without_history(&entries).await?;
    }
    writer.transaction.move_to(position);
    writer.transaction.queue().extend(deletes);
    // A table that was linked to the held ones meanwhile has a shadow, which waited for them.
    writer.tables.postpone(writer.tables.whole_shadows());
    Ok(())
}
