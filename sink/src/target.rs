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

use crate::destination::{Checkpoint, Destination};
use crate::erasure::ErasureListing;
use crate::failed_work::FailedWork;
use crate::fence::Fence;
use crate::iceberg::{self, IcebergDestination, IcebergReplicas, IcebergTarget};
use crate::plan::{ReplicaState, TableRecord, reload_advice};
use crate::query::{self, History, Purge, Purged};
use crate::sql::driver::Driver;
use crate::sql::{self, Database, ParkedChanges, Reader, SqlDestination, SqlReplicas};
use crate::status::TargetStatus;
use crate::verify::{Replicas, Verifier};
use crate::{settings, stop};

/// How long the reason of a stop may take to reach the target.
const NOTE_PATIENCE: Duration = Duration::from_secs(3);

/// The place that one sink writes to. Making one connects to nothing, and no method prints.
pub struct Target(TargetKind);

enum TargetKind {
    Sql(Database),
    Iceberg(IcebergTarget),
}

impl Target {
    /// Fails at a setting that does not apply to this kind of destination.
    pub fn new(pipeline: &str, settings: &SinkConfig) -> Result<Self> {
        if let Some(address) = settings.lake_address()? {
            settings::admit_for_lake(settings)?;
            return Ok(Self(TargetKind::Iceberg(IcebergTarget::new(pipeline, settings, address))));
        }
        let driver: Rc<dyn Driver> = match settings.target_url()? {
            TargetUrl::Postgres(address) => Rc::new(sql::driver::postgres::PostgresDriver(address)),
            TargetUrl::MySql(address) => Rc::new(sql::driver::mysql::MySqlDriver(address)),
            TargetUrl::Sqlite(path) => Rc::new(sql::driver::sqlite::SqliteDriver(path)),
        };
        settings::admit_for_database(settings)?;
        Ok(Self(TargetKind::Sql(Database::new(driver, pipeline, settings))))
    }

    fn settings(&self) -> &Rc<SinkConfig> {
        match &self.0 {
            TargetKind::Sql(database) => database.settings(),
            TargetKind::Iceberg(lake) => &lake.settings,
        }
    }

    /// Returns the database for `what`, which only a SQL database can do. `instead` is the way out for a lake.
    fn database(&self, what: &str, instead: &str) -> Result<&Database> {
        match &self.0 {
            TargetKind::Sql(database) => Ok(database),
            TargetKind::Iceberg(lake) => {
                let sink = &*lake.settings.name;
                Err(Error::config(format!("the sink {sink} writes an Iceberg lake, to which {what} does not apply"))
                    .help(instead))
            }
        }
    }

    fn database_of_move(&self) -> Result<&Database> {
        self.database("moving a database", "name a sink that writes to PostgreSQL, MySQL or SQLite")
    }

    pub(crate) async fn destination(&self, load_workers: usize) -> Result<Box<dyn Destination>> {
        Ok(match &self.0 {
            TargetKind::Sql(database) => Box::new(SqlDestination::connect(database, load_workers).await?),
            TargetKind::Iceberg(lake) => Box::new(IcebergDestination::connect(lake).await?),
        })
    }

    /// Stores a note about the checkpoint, if the sink has one.
    async fn note_at_checkpoint(&self, note: impl FnOnce(Checkpoint) -> Note) -> Result<()> {
        let write = async {
            match &self.0 {
                TargetKind::Sql(database) => database.note_at_checkpoint(note).await,
                TargetKind::Iceberg(lake) => lake.note_at_checkpoint(note).await,
            }
        };
        tokio::time::timeout(NOTE_PATIENCE, write).await.unwrap_or_else(|_| Err(Error::transient("no answer")))
    }

    /// Leaves the reason of a stop for `status`. The process's output has it too, so a failure here is none.
    pub(crate) async fn record_stop(&self, error: &Error, lasting: Option<&FailedWork>) {
        if let Err(failure) = self.note_at_checkpoint(|checkpoint| stop::note(error, lasting, checkpoint)).await {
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
        match &self.0 {
            TargetKind::Sql(database) => sql::check(database, config, tables, findings).await,
            TargetKind::Iceberg(lake) => iceberg::check(lake, (tables, config.source.load), findings).await,
        }
    }

    pub async fn status(&self) -> Result<TargetStatus> {
        self.status_poller()().await
    }

    /// Makes a function that gives the status at each call, and keeps its connection between them.
    pub fn status_poller(&self) -> impl AsyncFnMut() -> Result<TargetStatus> {
        let (kind, mut reader, mut view) = (&self.0, None, None);
        async move || match kind {
            TargetKind::Sql(database) => sql::status(database, &mut reader).await,
            TargetKind::Iceberg(lake) => lake.status(&mut view).await,
        }
    }

    /// Says whether the sink is connected, and who holds it up.
    pub async fn activity(&self) -> Result<Activity> {
        match &self.0 {
            TargetKind::Sql(database) => database.activity().await,
            TargetKind::Iceberg(lake) => Ok(lake.activity()),
        }
    }

    /// Leaves the producer's report for `status`, for a pipeline without Kafka, and gives it the checkpoint.
    pub async fn record_trouble(&self, report: &mut TroubleReport) -> Result<()> {
        if self.settings().shapes() {
            report.trouble.reason = report.trouble.reason.as_deref().map(without_key);
        }
        let write = self.note_at_checkpoint(|checkpoint| {
            report.checkpoint = Some(checkpoint.head);
            Note { key: TroubleReport::KEY.into(), value: Some(report.text()) }
        });
        write.await
    }

    /// Reads where the log ends and the producer's state as of there, for a pipeline without Kafka.
    pub async fn log_end(&self) -> Result<Recovered> {
        match &self.0 {
            TargetKind::Sql(database) => sql::log_end(database).await,
            TargetKind::Iceberg(lake) => {
                let TargetStatus { head, state, .. } = lake.status(&mut None).await?;
                Ok(Recovered { head: Some(head).filter(|head| head.sequence > 0), state, lost: None })
            }
        }
    }

    /// Leaves a request for the producer, for a pipeline without Kafka.
    pub async fn request_reload(&self, request: &ReloadRequest) -> Result<()> {
        let (key, value) = request.entry();
        self.leave_request(key, value).await
    }

    /// Does the same for any request, as its key and value.
    pub async fn leave_request(&self, key: String, value: String) -> Result<()> {
        match &self.0 {
            TargetKind::Sql(database) => database.put_note(&Note { key, value: Some(value) }).await,
            TargetKind::Iceberg(lake) => lake.leave_request(&key, &value).await,
        }
    }

    /// Does the same for an erasure.
    pub async fn request_erasure(&self, erasure: &Erasure) -> Result<()> {
        let (key, value) = erasure.request();
        self.leave_request(key, value).await
    }

    /// Says what an erasure would do, and changes nothing. `table` is its table as the log has it.
    pub async fn list_erasure(&self, erasure: &Erasure, table: &Definition) -> Result<ErasureListing> {
        match &self.0 {
            TargetKind::Sql(database) => sql::list_erasure(database, erasure, table).await,
            TargetKind::Iceberg(lake) => iceberg::list_erasure(lake, erasure, table).await,
        }
    }

    async fn records(&self) -> Result<Vec<TableRecord>> {
        let stored = match &self.0 {
            TargetKind::Sql(database) => match Reader::open(database).await? {
                Some(mut reader) => reader.snapshot().await?,
                None => None,
            },
            TargetKind::Iceberg(lake) => lake.stored().await?,
        };
        Ok(stored.unwrap_or_default().records)
    }

    /// Lists the tables that it has something of, as the log last had them.
    pub async fn tables(&self) -> Result<Vec<Definition>> {
        let mut records = self.records().await?;
        records.sort_by_key(|record| record.displaced);
        Ok(records.iter().filter(|it| it.has_place()).map(|it| it.provenance().raw).collect())
    }

    /// Lists each table of the source that has a replica, and that replica's name.
    pub async fn replicas(&self) -> Result<BTreeMap<TableName, TableName>> {
        let current = self.records().await?.into_iter().filter(|it| it.state != ReplicaState::Retired);
        Ok(current.filter_map(|it| Some((it.definition.table_name(), it.replica?.name))).collect())
    }

    /// Reads the mark of a cutover, if there is one.
    pub async fn fence(&self) -> Result<Option<Fence>> {
        match &self.0 {
            TargetKind::Sql(database) => sql::fence::read(database).await,
            TargetKind::Iceberg(_) => Ok(None),
        }
    }

    /// Sets or lifts that mark, durably. No sink commits anything while it is there.
    pub async fn set_fence(&self, fence: Option<&Fence>) -> Result<()> {
        sql::fence::write(self.database_of_move()?, fence).await
    }

    /// Deletes what a sink that does not run has stored about itself, so that its next start is a first one.
    pub async fn forget(&self) -> Result<()> {
        sql::fence::forget(self.database_of_move()?).await
    }

    /// Says which names and types the sink gives the tables of a source of another engine, and changes nothing.
    pub async fn describe_replicas(&self, tables: Vec<Definition>) -> Result<Vec<sql::Replica>> {
        sql::replicas(self.database_of_move()?, tables).await
    }

    /// Deletes the history that is older than the sink's `keep`.
    pub(crate) async fn purge_expired(&self, config: &Config) -> Result<()> {
        match &self.0 {
            TargetKind::Sql(database) => query::purge_expired(database, config).await,
            // A lake has one writer, so its destination does this.
            TargetKind::Iceberg(_) => Ok(()),
        }
    }

    pub async fn parked_changes(&self) -> Result<ParkedChanges> {
        let instead = "it parks no changes; `txtrail status` shows its stop and its suspended tables";
        ParkedChanges::connect(self.database("`txtrail errors`", instead)?).await
    }

    pub async fn verifier<'a>(&self, source: &'a mut dyn SnapshotReader) -> Result<Verifier<'a>> {
        let replicas: Box<dyn Replicas> = match &self.0 {
            TargetKind::Sql(database) => Box::new(SqlReplicas::new(database)),
            TargetKind::Iceberg(lake) => Box::new(IcebergReplicas::new(lake)),
        };
        Verifier::connect(self.settings().clone(), replicas, source).await
    }

    /// Fails unless a verifier can repair single rows here. The error's advice is the other way to mend a table.
    pub fn admit_repair(&self) -> Result<()> {
        let instead = format!("{} for each table that differs", reload_advice(self.settings(), "TABLE"));
        self.database("--repair", &instead).map(drop)
    }

    /// Takes a snapshot of the change tables, to answer one question from.
    pub async fn history(&self, config: &Config) -> Result<History> {
        let instead = "query its history tables with an engine that reads Iceberg, or name another sink with --sink";
        History::connect(self.database("this `txtrail history` command", instead)?, config).await
    }

    pub async fn purge_history(&self, config: &Config, before_micros: i64, how: Purge) -> Result<Purged> {
        let instead = "set keep in [sink.ct] or [sink.acd], and the sink deletes each day that is older";
        query::purge(self.database("`txtrail history purge`", instead)?, config, before_micros, how).await
    }
}
