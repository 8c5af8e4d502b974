//! Chooses a sink's destination by its URL, and answers the commands' questions about it.
//!
//! This is the only place that matches on the engine. Each method matches on the kind of destination, so a new kind
//! must answer each question, or else refuse it by name.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::OnceLock;
use std::time::Duration;

use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::db::{Activity, TargetUrl};
use txtrail_runtime::erasure::Erasure;
use txtrail_runtime::link::Recovered;
use txtrail_runtime::snapshot::SnapshotReader;
use txtrail_runtime::{Error, Findings, ReloadRequest, Result, TroubleReport, without_key};
use txtrail_schemas::{Definition, Note, TableName};

use crate::destination::Destination;
use crate::failed_work::FailedWork;
use crate::fence::Fence;
use crate::plan::ReplicaState;
use crate::query::{self, History, Purge, Purged};
use crate::sql::driver::Driver;
use crate::sql::{self, Database, ErasureListing, ParkedChanges, Reader, SqlDestination, SqlReplicas};
use crate::status::TargetStatus;
use crate::stop;
use crate::verify::Verifier;

/// How long the reason of a stop may take to reach the target.
const NOTE_PATIENCE: Duration = Duration::from_secs(3);

/// The place that one sink writes to. Making one connects to nothing, and no method prints.
pub struct Target(TargetKind);

enum TargetKind {
    Sql(Database),
}

impl Target {
    pub fn new(pipeline: &str, settings: &SinkConfig) -> Result<Self> {
        let sql = |driver: Rc<dyn Driver>| TargetKind::Sql(Database::new(driver, pipeline, settings));
        Ok(Self(match settings.target_url()? {
            TargetUrl::Postgres(address) => sql(Rc::new(sql::driver::postgres::PostgresDriver(address))),
            TargetUrl::MySql(address) => sql(Rc::new(sql::driver::mysql::MySqlDriver(address))),
            TargetUrl::Sqlite(path) => sql(Rc::new(sql::driver::sqlite::SqliteDriver(path))),
        }))
    }

    pub(crate) async fn destination(&self, load_workers: usize) -> Result<Box<dyn Destination>> {
        let TargetKind::Sql(database) = &self.0;
        Ok(Box::new(SqlDestination::connect(database, load_workers).await?))
    }

    /// Leaves the reason of a stop for `status`. The process's output has it too, so a failure here is none.
    pub(crate) async fn record_stop(&self, error: &Error, lasting: Option<&FailedWork>) {
        let TargetKind::Sql(database) = &self.0;
        let write = database.note_at_checkpoint(|checkpoint| stop::note(error, lasting, checkpoint));
        if let Ok(Err(failure)) = tokio::time::timeout(NOTE_PATIENCE, write).await {
            tracing::debug!("cannot leave the reason in the target: {}", failure.summary());
        }
    }

    /// Adds to `findings` what a start would run into, and changes nothing. It waits for the source's `tables` only
    /// once the target has answered.
    pub async fn check(
        &self,
        config: &Config,
        tables: &OnceLock<Vec<Definition>>,
        findings: &mut Findings,
    ) -> Result<()> {
        let TargetKind::Sql(database) = &self.0;
        sql::check(database, config, tables, findings).await
    }

    pub async fn status(&self) -> Result<TargetStatus> {
        self.status_poller()().await
    }

    /// Makes a function that gives the status at each call, and keeps its connection between them.
    pub fn status_poller(&self) -> impl AsyncFnMut() -> Result<TargetStatus> {
        let (TargetKind::Sql(database), mut reader) = (&self.0, None);
        async move || sql::status(database, &mut reader).await
    }

    /// Says whether the sink is connected, and who holds it up.
    pub async fn activity(&self) -> Result<Activity> {
        let TargetKind::Sql(database) = &self.0;
        database.activity().await
    }

    /// Leaves the producer's report for `status`, for a pipeline without Kafka, and gives it the checkpoint.
    pub async fn record_trouble(&self, report: &mut TroubleReport) -> Result<()> {
        let TargetKind::Sql(database) = &self.0;
        if database.settings().shapes() {
            report.trouble.reason = report.trouble.reason.as_deref().map(without_key);
        }
        let write = database.note_at_checkpoint(|checkpoint| {
            report.checkpoint = Some(checkpoint.head);
            Note { key: TroubleReport::KEY.into(), value: Some(report.text()) }
        });
        tokio::time::timeout(NOTE_PATIENCE, write).await.unwrap_or_else(|_| Err(Error::transient("no answer")))
    }

    /// Reads where the log ends and the producer's state as of there, for a pipeline without Kafka.
    pub async fn log_end(&self) -> Result<Recovered> {
        let TargetKind::Sql(database) = &self.0;
        sql::log_end(database).await
    }

    /// Leaves a request for the producer, for a pipeline without Kafka.
    pub async fn request_reload(&self, request: &ReloadRequest) -> Result<()> {
        let (TargetKind::Sql(database), (key, value)) = (&self.0, request.entry());
        database.put_note(&Note { key, value: Some(value) }).await
    }

    /// Does the same for any request, as its key and value.
    pub async fn leave_request(&self, key: String, value: String) -> Result<()> {
        let TargetKind::Sql(database) = &self.0;
        database.put_note(&Note { key, value: Some(value) }).await
    }

    /// Does the same for an erasure.
    pub async fn request_erasure(&self, erasure: &Erasure) -> Result<()> {
        let (TargetKind::Sql(database), (key, value)) = (&self.0, erasure.request());
        database.put_note(&Note { key, value: Some(value) }).await
    }

    /// Says what an erasure would do, and changes nothing. `table` is its table as the log has it.
    pub async fn list_erasure(&self, erasure: &Erasure, table: &Definition) -> Result<ErasureListing> {
        let TargetKind::Sql(database) = &self.0;
        sql::list_erasure(database, erasure, table).await
    }

    /// Lists the tables that it has something of, as the log last had them.
    pub async fn tables(&self) -> Result<Vec<Definition>> {
        let TargetKind::Sql(database) = &self.0;
        let Some(mut reader) = Reader::open(database).await? else { return Ok(Vec::new()) };
        let mut records = reader.snapshot().await?.unwrap_or_default().records;
        records.sort_by_key(|record| record.displaced);
        Ok(records.iter().filter(|it| it.has_place()).map(|it| it.provenance().raw).collect())
    }

    /// Lists each table of the source that has a replica, and that replica's name.
    pub async fn replicas(&self) -> Result<BTreeMap<TableName, TableName>> {
        let TargetKind::Sql(database) = &self.0;
        let Some(mut reader) = Reader::open(database).await? else { return Ok(BTreeMap::new()) };
        let records = reader.snapshot().await?.unwrap_or_default().records.into_iter();
        let current = records.filter(|it| it.state != ReplicaState::Retired);
        Ok(current.filter_map(|it| Some((it.definition.table_name(), it.replica?.name))).collect())
    }

    /// Reads the mark of a cutover, if there is one.
    pub async fn fence(&self) -> Result<Option<Fence>> {
        let TargetKind::Sql(database) = &self.0;
        sql::fence::read(database).await
    }

    /// Sets or lifts that mark, durably. No sink commits anything while it is there.
    pub async fn set_fence(&self, fence: Option<&Fence>) -> Result<()> {
        let TargetKind::Sql(database) = &self.0;
        sql::fence::write(database, fence).await
    }

    /// Deletes what a sink that does not run has stored about itself, so that its next start is a first one.
    pub async fn forget(&self) -> Result<()> {
        let TargetKind::Sql(database) = &self.0;
        sql::fence::forget(database).await
    }

    /// Says which names and types the sink gives the tables of a source of another engine, and changes nothing.
    pub async fn describe_replicas(&self, tables: Vec<Definition>) -> Result<Vec<sql::Replica>> {
        let TargetKind::Sql(database) = &self.0;
        sql::replicas(database, tables).await
    }

    /// Deletes the history that is older than the sink's `keep`.
    pub(crate) async fn purge_expired(&self, config: &Config) -> Result<()> {
        let TargetKind::Sql(database) = &self.0;
        query::purge_expired(database, config).await
    }

    pub async fn parked_changes(&self) -> Result<ParkedChanges> {
        let TargetKind::Sql(database) = &self.0;
        ParkedChanges::connect(database).await
    }

    pub async fn verifier<'a>(&self, source: &'a mut dyn SnapshotReader) -> Result<Verifier<'a>> {
        let TargetKind::Sql(database) = &self.0;
        Verifier::connect(database.settings().clone(), Box::new(SqlReplicas::new(database)), source).await
    }

    /// Takes a snapshot of the change tables, to answer one question from.
    pub async fn history(&self, config: &Config) -> Result<History> {
        let TargetKind::Sql(database) = &self.0;
        History::connect(database, config).await
    }

    pub async fn purge_history(&self, config: &Config, before_micros: i64, how: Purge) -> Result<Purged> {
        let TargetKind::Sql(database) = &self.0;
        query::purge(database, config, before_micros, how).await
    }
}
