//! What the sink keeps in the target beside the users' tables.

mod backlog;
mod checkpoint;
mod own_table;
mod scratch;

use std::rc::Rc;

use serde::de::DeserializeOwned;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, ReloadRequest, Result, now_micros};
use txtrail_schemas::{Kind, Row, TableId, TableName, Value, put_change_seq, put_timestamp};

pub(super) use checkpoint::{StoredCheckpoint, lost_race};
pub(crate) use own_table::{OwnTable, Owner, TableSpec, text_at};
pub(super) use scratch::{Scratch, ScratchRow};

use super::driver::{SqlRead, SqlWrite, select};
use crate::destination::Checkpoint;
use crate::fence::Fence;
use crate::plan::{
    Action, ChangeSeq, Expect, NewColumn, Query, SourceTransaction, Statement, TableRecord, Test, Write,
};

/// The format of checkpoints, of tables' records, and of the producer's state.
const VERSION: i64 = 1;
/// The format of a checkpoint that has a cutover's mark.
const FENCED_VERSION: i64 = 1001;

pub(crate) struct Store {
    checkpoints: OwnTable,
    move_checkpoint: Rc<Statement>,
    tables: OwnTable,
    state: OwnTable,
    scratch: Scratch,
    events: OwnTable,
    transactions: OwnTable,
}

impl Store {
    pub(crate) fn specs() -> [TableSpec; 5] {
        let (own, text, seq) = (NewColumn::own, NewColumn::text, || NewColumn::change_seq("change_seq"));
        let (long, version) = (|name| own(name, Kind::Text), || own("version", Kind::Int64));
        let state = [text("name", 128), own("is_request", Kind::Boolean), version(), long("value")];
        let events = [own("at", Kind::Timestamp), text("kind", 16), long("table_name"), seq(), long("detail")];
        let (committed, changes) = (own("committed_at", Kind::Timestamp), own("changes", Kind::Int64));
        [
            TableSpec::new("checkpoints", [version(), long("position")]).keyed(0),
            TableSpec::new("tables", [own("id", Kind::Int64), version(), long("record")]).keyed(1),
            TableSpec::new("state", state).keyed(1),
            TableSpec::new("events", events),
            TableSpec::new("transactions", [text("txid", 64), seq(), committed, text("position", 128), changes]),
        ]
    }

    /// Opens the tables, and creates those that are missing, together with those of `others`.
    pub(crate) async fn open(target: &mut dyn SqlWrite, owner: &Owner, others: Vec<TableSpec>) -> Result<Self> {
        let (count, specs) = (Self::specs().len(), Vec::from_iter(Self::specs().into_iter().chain(others)));
        let mut tables = OwnTable::open_all(target, owner, &specs).await?;
        tables.truncate(count);
        Ok(Self::of(tables).expect("each spec has its table"))
    }

    /// Opens the tables, unless one is missing.
    pub(crate) async fn find(target: &mut dyn SqlRead, owner: &Owner) -> Result<Option<Self>> {
        let mut tables = Vec::new();
        for spec in Self::specs() {
            tables.extend(OwnTable::find(target, owner, &spec).await?);
        }
        Ok(Self::of(tables))
    }

    fn of(tables: Vec<OwnTable>) -> Option<Self> {
        let [checkpoints, tables, state, events, transactions]: [OwnTable; 5] = tables.try_into().ok()?;
        let move_checkpoint = checkpoints.statement(Action::Update(Expect::One), &["position"], &["position"]);
        Some(Self {
            checkpoints,
            move_checkpoint,
            tables,
            scratch: Scratch(state.clone()),
            state,
            events,
            transactions,
        })
    }

    /// Reads the records, whichever other tables are missing.
    pub(crate) async fn find_records(target: &mut dyn SqlRead, owner: &Owner) -> Result<Vec<TableRecord>> {
        let [_, spec, ..] = Self::specs();
        let Some(table) = OwnTable::find(target, owner, &spec).await? else { return Ok(Vec::new()) };
        read_records(&table, target, None).await
    }

    /// Reads the records of each sink that `is_meant`, if `is_wanted` holds for any one of them.
    pub(crate) async fn records_of_others(
        target: &mut dyn SqlRead,
        owner: &Owner,
        is_meant: impl Fn(&Owner) -> bool,
        is_wanted: impl Fn(&TableRecord) -> bool,
    ) -> Result<Vec<(Owner, TableRecord)>> {
        let ([checkpoints, tables, ..], mut found) = (Self::specs(), Vec::new());
        let checkpoints = OwnTable::find(target, owner, &checkpoints).await?;
        let Some((checkpoints, tables)) = checkpoints.zip(OwnTable::find(target, owner, &tables).await?) else {
            return Ok(found);
        };
        let sinks = select(target, &Query::new(checkpoints.name(), &checkpoints.fields(&["pipeline", "sink"]))).await?;
        for other in sinks.iter().map(|row| Owner { pipeline: text_at(row, 0), sink: text_at(row, 1) }).filter(is_meant)
        {
            let (theirs, wanted) = (tables.of(&other), tables.fields(&["version", "record"]));
            let first = select(target, &Query { limit: Some(1), ..theirs.query(&wanted, None) }).await?.pop();
            if first.map(|row| parse(&theirs, &row)).transpose()?.is_some_and(|record| is_wanted(&record)) {
                found.extend(read_records(&theirs, target, None).await?.into_iter().map(|it| (other.clone(), it)));
            }
        }
        Ok(found)
    }

    pub(crate) fn scratch(&self) -> &Scratch {
        &self.scratch
    }

    pub(crate) fn events(&self) -> &OwnTable {
        &self.events
    }

    pub(crate) fn transactions(&self) -> &OwnTable {
        &self.transactions
    }

    pub(crate) async fn find_checkpoint(&self, target: &mut dyn SqlRead) -> Result<Option<StoredCheckpoint>> {
        let row = self.checkpoints.select(target, &["version", "position"], None).await?.pop();
        let Some(row) = row else { return Ok(None) };
        if row.values().next() == Some(Value::Integer(FENCED_VERSION)) {
            return StoredCheckpoint::read_fenced(text_at(&row, 1))
                .map(Some)
                .map_err(|it| damaged(&self.checkpoints, &it));
        }
        Ok(Some(StoredCheckpoint::read(parse(&self.checkpoints, &row)?, text_at(&row, 1))))
    }

    /// Returns the error that a cutover's mark gives a writer, if there is one.
    pub(crate) async fn refusal(&self, target: &mut dyn SqlRead) -> Result<Option<Error>> {
        Ok(self.find_checkpoint(target).await?.and_then(|it| it.fence).map(|fence| fence.refusal()))
    }

    /// Makes the write that sets or lifts a cutover's mark. It fails as `checkpoint_write` does.
    pub(crate) fn fence_write(&self, from: &StoredCheckpoint, fence: Option<&Fence>) -> Write {
        let statement =
            self.checkpoints.statement(Action::Update(Expect::One), &["position"], &["version", "position"]);
        let (version, text) = (if fence.is_some() { FENCED_VERSION } else { VERSION }, from.text_with(fence));
        self.checkpoints.write(&statement, [Value::text(&from.text), Value::Integer(version), Value::text(&text)])
    }

    /// Makes the writes that delete all this sink's rows.
    pub(crate) fn forgetting_writes(&self) -> [Write; 5] {
        [&self.checkpoints, &self.tables, &self.state, &self.events, &self.transactions]
            .map(|table| table.write(&table.statement(Action::Delete(Expect::Any), &[], &[]), []))
    }

    /// Reads the checkpoint for a writer, and fails at a cutover's mark. A sink that has none gets one that is before the
    /// first message.
    pub(crate) async fn read_checkpoint(&self, target: &mut dyn SqlWrite) -> Result<StoredCheckpoint> {
        if let Some(found) = self.find_checkpoint(target).await? {
            return found.fence.as_ref().map(Fence::refusal).map_or(Ok(found), Err);
        }
        let (first, mut writes) = (StoredCheckpoint::new(Checkpoint::default(), 0), Vec::new());
        self.checkpoints.add(&mut writes, [Value::Integer(VERSION), Value::text(&first.text)]);
        target.write_transactions(&[writes]).await.map_err(lost_race).map(|()| first)
    }

    /// Makes the write that moves the checkpoint. It fails with `ErrorKind::Missing` unless that stands at `from`.
    pub(crate) fn checkpoint_write(&self, from: &StoredCheckpoint, to: &StoredCheckpoint) -> Write {
        self.checkpoints.write(&self.move_checkpoint, [Value::text(&from.text), Value::text(&to.text)])
    }

    /// Makes the write that locks the checkpoint's row wherever that stands, and changes nothing.
    pub(crate) fn checkpoint_lock(&self, owner: &Owner) -> Write {
        let statement = self.checkpoints.statement(Action::Update(Expect::Any), &[], &["sink"]);
        self.checkpoints.write(&statement, [Value::text(&owner.sink)])
    }

    pub(crate) async fn read_records(&self, target: &mut dyn SqlRead) -> Result<Vec<TableRecord>> {
        read_records(&self.tables, target, None).await
    }

    pub(crate) async fn read_record(&self, target: &mut dyn SqlRead, table: TableId) -> Result<Option<TableRecord>> {
        Ok(read_records(&self.tables, target, Some(self.tables.field("id").is(Value::Integer(table)))).await?.pop())
    }

    pub(crate) fn record_write(&self, table: TableId, record: Option<&TableRecord>) -> Write {
        let Some(record) = record else { return self.tables.delete("id", Value::Integer(table)) };
        let text = serde_json::to_string(record).expect("plain data");
        self.tables.upsert([Value::Integer(table), Value::Integer(VERSION), Value::text(&text)])
    }

    pub(crate) async fn read_state(&self, target: &mut dyn SqlRead) -> Result<ProducerState> {
        self.read_notes(target, None).await
    }

    pub(crate) async fn read_requests(&self, target: &mut dyn SqlRead) -> Result<ProducerState> {
        self.read_notes(target, Some(self.state.field("is_request").is(Value::Boolean(true)))).await
    }

    pub(crate) async fn read_note(&self, target: &mut dyn SqlRead, key: &str) -> Result<Option<String>> {
        Ok(self.read_notes(target, Some(self.state.field("name").is(Value::text(key)))).await?.remove(key))
    }

    async fn read_notes(&self, target: &mut dyn SqlRead, test: Option<Test<'_>>) -> Result<ProducerState> {
        let mut rows = self.state.select(target, &["version", "name", "value"], test).await?;
        rows.retain(|row| !scratch::is_scratch(&text_at(row, 1)));
        rows.iter().map(|row| check_version(&self.state, row).map(|()| (text_at(row, 1), text_at(row, 2)))).collect()
    }

    pub(crate) fn state_write(&self, key: &str, value: Option<&str>) -> Write {
        let Some(value) = value else { return self.state.delete("name", Value::text(key)) };
        let is_request = Value::Boolean(ReloadRequest::is_key(key));
        self.state.upsert([Value::text(key), is_request, Value::Integer(VERSION), Value::text(value)])
    }

    /// Adds a row of `events`. `at` is the change that it belongs to, or comes before.
    pub(crate) fn add_event(
        &self,
        writes: &mut Vec<Write>,
        kind: &str,
        table: Option<&TableName>,
        at: ChangeSeq,
        detail: &str,
    ) {
        let (mut now, seq, table) = (Vec::new(), at.to_string(), table.map(TableName::to_string));
        put_timestamp(&mut now, now_micros());
        let (table, detail) = (table.as_deref().map_or(Value::Null, Value::text), detail.replace('\0', "\\0"));
        self.events.add(writes, [Value::Text(&now), Value::text(kind), table, Value::text(&seq), Value::text(&detail)]);
    }

    pub(crate) fn add_transaction(&self, writes: &mut Vec<Write>, transaction: &SourceTransaction, changes: u64) {
        let (mut seq, committed) = (Vec::new(), Value::Text(&transaction.stamps().committed));
        put_change_seq(&mut seq, transaction.clock_micros, transaction.first_change);
        let (id, position) = (Value::text(&transaction.id), Value::text(&transaction.position));
        self.transactions.add(writes, [id, Value::Text(&seq), committed, position, Value::Integer(changes as i64)]);
    }
}

async fn read_records(table: &OwnTable, target: &mut dyn SqlRead, test: Option<Test<'_>>) -> Result<Vec<TableRecord>> {
    table.select(target, &["version", "record"], test).await?.iter().map(|row| parse(table, row)).collect()
}

/// Fails unless the row's first value is the version that this txtrail writes.
fn check_version(table: &OwnTable, row: &Row) -> Result<()> {
    if row.values().next() != Some(Value::Integer(VERSION)) {
        return Err(Error::stop(format!("{} in the target has a newer format", table.name())).help("upgrade txtrail"));
    }
    Ok(())
}

/// Reads a row of a version and a JSON text.
fn parse<T: DeserializeOwned>(table: &OwnTable, row: &Row) -> Result<T> {
    check_version(table, row)?;
    serde_json::from_str(&text_at(row, 1)).map_err(|error| damaged(table, &error))
}

fn damaged(table: &OwnTable, error: &serde_json::Error) -> Error {
    Error::stop(format!("{} in the target is damaged: {error}", table.name()))
}
