//! Shows `verify` the replicas of a SQL database, and repairs their rows.
//!
//! A repair holds the checkpoint, so a running sink waits, and then applies its next changes over rows that are just as
//! those changes expect.

use std::time::Duration;

use async_trait::async_trait;
use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::snapshot::{EachRow, SnapshotReader};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, ChangeKind, Definition};

use super::database::Database;
use super::driver::SqlRead;
use super::reader::Reader;
use super::store::Store;
use super::tables::{Tables, columns};
use super::transaction::Transaction;
use super::versions;
use super::writer::{Writer, without_replay};
use crate::destination::{Checkpoint, Stored};
use crate::plan::{Layout, Planner, Query, TableRecord, Usage, Write, named_row};
use crate::verify::{Difference, Hasher, Repair, Repaired, Replica, Replicas, Subject};

/// This is well within the time after which a target ends a silent transaction.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) struct SqlReplicas {
    database: Database,
    reader: Option<Reader>,
    /// The connection of the last repair, if that succeeded.
    writer: Option<Writer>,
}

impl SqlReplicas {
    pub(crate) fn new(database: &Database) -> Self {
        Self { database: database.clone(), reader: None, writer: None }
    }

    fn reader(&mut self) -> Result<&mut Reader> {
        self.reader.as_mut().ok_or_else(|| Error::transient("not connected"))
    }
}

#[async_trait(?Send)]
impl Replicas for SqlReplicas {
    async fn connect(&mut self) -> Result<Option<(Stored, ProducerState)>> {
        let Some(mut reader) = Reader::open(&self.database).await? else { return Ok(None) };
        let Some(stored) = reader.snapshot().await? else { return Ok(None) };
        super::tenants::expect_unchanged(self.database.settings(), stored.records.iter())?;
        let state = reader.read_state().await?;
        self.reader.insert(reader).target().rollback().await.map(|()| Some((stored, state)))
    }

    fn disconnect(&mut self) {
        self.reader = None;
    }

    async fn hold(&mut self, subject: &Subject) -> Result<Checkpoint> {
        self.hold_rows(subject).await?;
        let (store, target) = self.reader()?.parts();
        checkpoint_of(subject, store, target).await
    }

    async fn hold_rows(&mut self, subject: &Subject) -> Result<()> {
        self.reader()?.target().begin_snapshot_of(&subject.replica).await
    }

    async fn open(&mut self, record: &TableRecord) -> Result<Replica> {
        let settings = self.database.settings().clone();
        open(self.reader()?.target(), &settings, record).await
    }

    async fn scan(&mut self, query: &Query<'_>, each: &mut EachRow<'_>) -> Result<()> {
        self.reader()?.target().scan(query, each).await
    }

    async fn release(&mut self) -> Result<()> {
        self.reader()?.target().rollback().await
    }

    async fn repair(
        &mut self,
        source: &mut dyn SnapshotReader,
        subject: &Subject,
        hasher: &Hasher,
        differences: &[Difference],
    ) -> Result<Repaired> {
        let mut writer = match self.writer.take() {
            Some(writer) => writer,
            None => Writer::connect_to_correct(&self.database).await?,
        };
        source.pin().await?;
        writer.begin_beside_sink().await?;
        let Writer { transaction, tables, parking } = &mut writer;
        let ((store, target), table) = (transaction.parts(), subject.table());
        let checkpoint = checkpoint_of(subject, store, target).await?;
        if parking.has_stored(transaction, table.id).await? {
            return Err(Error::stop("it has parked changes, which count on the replica as it is")
                .help("first run `txtrail errors retry --all`, or discard them"));
        }
        let structure = transaction.inspect(&subject.replica).await?.unwrap_or_default();
        let mut repair = Repair::new(subject, hasher, differences);
        kept_alive(transaction, repair.read_source(source, tables.settings(), &checkpoint, &structure)).await?;
        without_replay(tables.open(transaction, table.id).await)?;
        let replica = open(transaction.target(), tables.settings(), &subject.records[0]).await?;
        repair.read_replica(&replica, async |query, each| transaction.target().scan(query, each).await).await?;
        let changes = repair.changes();
        let (repaired, made) = write(transaction, tables, table, &changes).await?;
        without_replay(versions::follow_replica(&mut writer, table.id, &made).await)?;
        writer.transaction.commit(None).await?;
        self.writer = Some(writer);
        Ok(Repaired { spreads: structure.has_side_effects() && repaired.rows > 0, ..repaired })
    }
}

/// Reads the checkpoint in an open transaction, and fails if the subject's records are not as they were.
async fn checkpoint_of(subject: &Subject, store: &Store, target: &mut dyn SqlRead) -> Result<Checkpoint> {
    let moved = || Error::transient("the replica keeps being altered or loaded");
    let stored = store.find_checkpoint(target).await?.ok_or_else(moved)?;
    for record in &subject.records {
        store.read_record(target, record.definition.id).await?.filter(|now| now == record).ok_or_else(moved)?;
    }
    Ok(stored.checkpoint)
}

async fn open(
    target: &mut dyn SqlRead,
    settings: &SinkConfig,
    TableRecord { definition, replica, .. }: &TableRecord,
) -> Result<Replica> {
    let table = definition.table_name();
    let missing = || {
        Error::stop(format!("the replica of {table} is missing from the target"))
            .help(format!("run `txtrail reload {table}`"))
    };
    let name = replica.as_ref().ok_or_else(missing)?.name.clone();
    let structure = target.inspect(&name).await?.ok_or_else(missing)?;
    let structure = columns::with_adapters(target, settings, definition, &definition.columns, structure);
    let layout = Layout::new(&name, definition, &structure, Usage::Replica)?;
    let fields = (0..definition.columns.len()).map(|place| layout.field(place).clone()).collect();
    Ok(Replica {
        name,
        fields,
        structure,
        losses: target.dialect().losses,
        round_trips: Vec::new(),
        lacks_indexes: false,
    })
}

async fn kept_alive(transaction: &mut Transaction, work: impl Future<Output = Result<()>>) -> Result<()> {
    let mut work = std::pin::pin!(work);
    loop {
        match tokio::time::timeout(KEEP_ALIVE_INTERVAL, &mut work).await {
            Ok(outcome) => return outcome,
            Err(_) => transaction.target().keep_alive().await?,
        }
    }
}

/// Writes the repairs all at once if the target takes that, and otherwise each by itself. Returns those that it took.
async fn write(
    transaction: &mut Transaction,
    tables: &Tables,
    table: &Definition,
    repairs: &[Change],
) -> Result<(Repaired, Vec<Change>)> {
    let mut made = Vec::new();
    let (mut repaired, took_all) = (Repaired::default(), transaction.try_write(&plan(tables, repairs)?).await?.is_ok());
    for repair in repairs {
        let key = table.describe_key(named_row(repair));
        if !took_all && let Err(error) = transaction.try_write(&plan(tables, std::slice::from_ref(repair))?).await? {
            repaired.refusal.get_or_insert(error.context(format!("the target refuses to have {key} mended")));
            continue;
        }
        let what = match repair.kind {
            ChangeKind::Insert => "a missing row, and inserted it",
            ChangeKind::Delete => "an extra row, and deleted it",
            _ => "a row that differed, and updated it",
        };
        transaction.event("repair", table, &format!("verify found {what} ({key})"));
        repaired.rows += 1;
        made.push(repair.clone());
    }
    Ok((repaired, made))
}

fn plan(tables: &Tables, repairs: &[Change]) -> Result<Vec<Write>> {
    let (mut planner, mut writes) = (Planner::default(), Vec::new());
    for repair in repairs {
        let layout = tables.open_tables().get(&repair.table).and_then(|it| it.rows.as_ref()).filter(|it| !it.loading);
        let layout = layout.ok_or_else(|| Error::transient("the replica is about to be loaded"))?;
        if repair.kind == ChangeKind::Delete && layout.keyed {
            // A replica with no unique index may have the key twice.
            layout.put_identity(Write::last_of(&mut writes, &layout.clear), &repair.old);
        } else {
            planner.add(layout, repair);
        }
    }
    writes.append(&mut planner.finish());
    Ok(writes)
}
