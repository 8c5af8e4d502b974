//! Carries out erasures, in the transaction that moves the checkpoint past their notes.
//!
//! An erasure may come more than once, and its `erase` event shows that it is done. One that comes late, after a gap or an
//! upgrade, leaves the changes after its own place in the log alone.

mod history;
mod listing;
mod search;
mod texts;

use std::rc::Rc;

use txtrail_runtime::erasure::Erasure;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::Value;

pub(crate) use listing::list_erasure;

use super::holds::Holds;
use super::store::text_at;
use super::transaction::Transaction;
use super::writer::Writer;
use crate::destination::{Flow, Interrupt};
use crate::erasure::{PASSED_KEY, Reach, Subject, TEXT_KEYS, records_of};
use crate::plan::{Ddl, SourceTransaction, TableRecord, Write};
use crate::query::{Erased, Renames};
use search::{Found, Search};

const UPDATES_AT_ONCE: usize = 1000;

#[derive(Default)]
pub(super) struct Erasures {
    /// Those that an earlier txtrail has only stored, oldest first.
    overdue: Vec<Erasure>,
    /// The stored serial, as of this transaction of the log.
    passed: Option<(Rc<SourceTransaction>, i64)>,
}

/// Tells whether an erasure may be about this table.
pub(super) fn may_concern(erasure: &Erasure, record: &TableRecord) -> bool {
    record.definition.id == erasure.table_id || record.definition.table_name() == erasure.table
}

impl Erasures {
    pub(super) fn resume(state: &ProducerState) -> Self {
        let mut overdue: Vec<_> = state.iter().filter_map(|(key, value)| Erasure::of_note(key, value)).collect();
        overdue.sort_by_key(|erasure| erasure.serial);
        Self { overdue, passed: None }
    }

    /// Carries out the overdue erasures. No transaction is open.
    pub(super) async fn catch_up(&mut self, writer: &mut Writer, holds: &mut Holds) -> Flow {
        for erasure in std::mem::take(&mut self.overdue) {
            holds.end(writer, |record, _| may_concern(&erasure, record)).await?;
            let between = writer.transaction.begin_between(None).await?;
            Box::pin(carry_out(writer, &erasure)).await?;
            let deletion = writer.transaction.store().state_write(&erasure.note_key(), None);
            writer.transaction.queue().push(deletion);
            writer.transaction.end_between(between).await?;
        }
        Ok(())
    }

    /// Takes an erasure from the log, in the open transaction.
    pub(super) async fn take(&mut self, writer: &mut Writer, erasure: &Erasure, at: &Rc<SourceTransaction>) -> Flow {
        if erasure.is_repeat {
            let passed = match self.passed.take().filter(|(of, _)| Rc::ptr_eq(of, at)) {
                Some((_, passed)) => passed,
                None => {
                    let (store, target) = writer.transaction.parts();
                    store.read_note(target, PASSED_KEY).await?.and_then(|it| it.parse().ok()).unwrap_or(0)
                }
            };
            self.passed = Some((at.clone(), passed));
            if erasure.serial <= Some(passed) {
                return Ok(());
            }
        }
        Box::pin(carry_out(writer, erasure)).await
    }
}

async fn carry_out(writer: &mut Writer, erasure: &Erasure) -> Flow {
    let transaction = &mut writer.transaction;
    let passed = erasure.serial.map(|serial| transaction.store().state_write(PASSED_KEY, Some(&serial.to_string())));
    transaction.queue().extend(passed);
    let all: Vec<_> = writer.tables.catalog().records().collect();
    let records = records_of(erasure, all.into_iter(), transaction.checkpoint().head.stream);
    let records: Vec<_> = records.into_iter().cloned().collect();
    let is_ours = erasure.sink.as_deref().is_none_or(|sink| *sink == *writer.tables.settings().name);
    if !is_ours || records.is_empty() || is_done(transaction, erasure).await? {
        return Ok(());
    }
    let mut done = None::<(&TableRecord, Erased)>;
    for record in &records {
        match (erase(writer, erasure, record).await.map_err(|it| explain(it, record))?, &mut done) {
            (Ok(erased), None) => done = Some((record, erased)),
            (Ok(erased), Some((_, all))) => all.add(erased),
            (Err(_), _) if record.displaced => {}
            (Err(error), _) => {
                let detail = format!("erasure {} is not carried out: {}", erasure.id, error.summary());
                tracing::warn!(help = "run `txtrail history erase` again", "{detail}");
                writer.transaction.event("discard", &record.definition, &detail);
            }
        }
    }
    let Some((record, erased)) = done else { return Ok(()) };
    tracing::info!("erased a row of {} from {} rows of its history", erasure.table, erased.rows);
    writer.transaction.event("erase", &record.definition, &erased.detail());
    let deletions = TEXT_KEYS.map(|key| writer.transaction.store().state_write(key, None));
    writer.transaction.queue().extend(deletions);
    Ok(())
}

fn explain(interrupt: Interrupt, record: &TableRecord) -> Interrupt {
    const HELP: &str = "let the sink update that table's history, and set its columns to NULL; then start again";
    interrupt.map_error(|error| match error.kind() {
        ErrorKind::Transient | ErrorKind::Superseded => error,
        _ => {
            let error =
                error.context(format!("cannot erase a row from the history of {}", record.definition.table_name()));
            if error.advice().is_some() { error } else { error.help(HELP) }.with_kind(ErrorKind::Stop)
        }
    })
}

async fn is_done(transaction: &mut Transaction, erasure: &Erasure) -> Result<bool> {
    transaction.send_queued(0).await?;
    let ((store, target), id, mut is_done) = (transaction.parts(), erasure.id.to_string(), false);
    let (own, wanted) = (store.events(), store.events().fields(&["detail"]));
    let mut look = |row: &[u8]| {
        is_done |= text_at(&txtrail_schemas::Row::from_encoded(row.to_vec()), 0).contains(&id);
        Ok(())
    };
    target.scan(&own.query(&wanted, Some(own.field("kind").is(Value::text("erase")))), &mut look).await?;
    Ok(is_done)
}

/// Erases the row from all that one record stands for. The inner error says why its key means nothing there.
async fn erase(writer: &mut Writer, erasure: &Erasure, record: &TableRecord) -> Flow<Result<Erased>> {
    let Writer { transaction, tables, parking } = writer;
    let (settings, stream) = (tables.settings().clone(), transaction.checkpoint().head.stream);
    let last_change = erasure.after_change.filter(|last| last + 1 < transaction.position().number);
    let (store, target) = transaction.parts();
    let renames = Renames::read(store, target, &record.definition.table_name()).await?;
    let subject = match Subject::new(&settings, (record, stream), erasure, renames, target.dialect().naming.max_bytes) {
        Ok(subject) => subject,
        Err(error) => return Ok(Err(error)),
    };
    let errors = Some(parking.tables());
    let search = Search { settings: &settings, store, errors, subject: &subject, erasure, last_change };
    target.savepoint().await?;
    let found = match search.run(target, Reach::Key).await {
        Ok(found) => target.end_savepoint(true).await.map(|()| found)?,
        Err(error) if error.kind() == ErrorKind::Transient => return Err(error.into()),
        // The key may be no value of its column, and that must not stop the sink for good.
        Err(_) => {
            target.end_savepoint(false).await?;
            search.run(target, Reach::Table).await?
        }
    };
    for (place, table) in found.tables.iter().enumerate() {
        let strict: Vec<_> = table.erased.iter().map(|it| &it.column).filter(|it| it.not_null).collect();
        if !strict.is_empty() && found.lives.count(place)? > 0 {
            for column in strict {
                transaction.alter(&table.name, &Ddl::DropNotNull(column.name.clone())).await?;
            }
            tables.close(|table| table == record.definition.id);
        }
    }
    update_history(transaction, &found).await?;
    for change in &found.parked {
        let is_erased = |id, name: &str| subject.erases_parked(change.table_id, id, name);
        let writes = parking.tables().erase(transaction.target(), change, erasure.id, is_erased).await?;
        transaction.queue().extend(writes);
        transaction.send_queued(UPDATES_AT_ONCE).await?;
    }
    transaction.queue().extend(Some(found.events.clone()).filter(|write| write.rows > 0));
    transaction.send_queued(0).await?;
    Ok(Ok(summary(erasure, &subject, &found)?))
}

async fn update_history(transaction: &mut Transaction, Found { tables, holders, lives, .. }: &Found) -> Result<()> {
    let mut statements = Vec::new();
    for (place, holder) in holders.iter().enumerate() {
        let table = &tables[holder.table];
        lives.plan_updates(place, table.finds_keys())?;
        statements.push([false, true].map(|with_locator| table.statement(holder, with_locator)));
    }
    for done in (0..).step_by(UPDATES_AT_ONCE) {
        let mut writes = Vec::new();
        for update in lives.updates(done, UPDATES_AT_ONCE)? {
            let statement = &statements[update.holder][usize::from(update.locator.is_some())];
            let row = Write::last_of(&mut writes, statement).add_row();
            row.extend(update.stored_key.into_iter().chain(update.locator.into_iter().flatten()));
            statement.set.iter().for_each(|_| Value::Null.put(row));
        }
        if writes.is_empty() {
            break;
        }
        transaction.target().write(&writes).await.map_err(|error: Error| error.context("the target refused it"))?;
    }
    Ok(())
}

fn summary(erasure: &Erasure, subject: &Subject, found: &Found) -> Result<Erased> {
    let rows = found.rows()?.iter().map(|(_, rows)| rows).sum();
    let mut erased = subject.summary(erasure, &found.lives, rows, found.parked.len() as u64)?;
    for (place, _) in found.tables.iter().enumerate().filter(|(_, table)| table.has_versions()) {
        erased.version_keys = found.lives.keys_in(place, Erased::MAX_KEYS)?;
    }
    Ok(erased)
}
