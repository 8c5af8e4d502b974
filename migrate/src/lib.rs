//! Carries a database's schema and sequences to the copy that is to replace it.
//!
//! A plan is always worked out afresh from the two catalogs, and nothing is remembered between two runs. So any step may
//! be tried again after a crash, and what the application's migrations change meanwhile shows up in the next plan.

mod alike;
mod lock;
mod mysql;
mod plan;
mod postgres;
mod sqlite;
mod translate;

use async_trait::async_trait;
use txtrail_runtime::config::{Config, OutputKind, SinkConfig};
use txtrail_runtime::db::{SourceUrl, TargetUrl};
use txtrail_runtime::{Error, Findings, Result};

pub use lock::SchemaLock;
pub use plan::{Phase, Plan, Step};

/// The schemas of a source and of one sink's target.
#[async_trait(?Send)]
pub trait SchemaCopy {
    /// Finds the programs and privileges that a move lacks. It changes nothing.
    async fn check(&mut self, findings: &mut Findings) -> Result<()>;

    /// Compares the two schemas. It changes nothing.
    async fn plan(&mut self) -> Result<Plan>;

    /// Carries out steps of one phase of the last plan, several at a time where their order is free.
    async fn apply(&mut self, steps: &[&Step]) -> Result<()>;

    /// Sets each sequence and auto-increment counter of the target to go on after the source's, and counts them.
    async fn copy_sequences(&mut self) -> Result<usize>;

    /// Keeps the source's triggers from firing on the rows that the way back will write there, where no session can leave
    /// them idle. It is for a quiet source whose target has its triggers, and may be repeated. The cutover back restores them.
    async fn set_aside_source_triggers(&mut self) -> Result<()> {
        Ok(())
    }
}

/// Chooses the way to carry the schema by the two engines.
pub async fn open(config: &Config, sink: &SinkConfig) -> Result<Box<dyn SchemaCopy>> {
    if !sink.writes(OutputKind::Replica) {
        return Err(Error::config(format!("the sink {} writes no replica", &*sink.name))
            .help("name another sink, or add \"replica\" to its `write`"));
    }
    match (config.source.url()?, sink.target_url()?) {
        // Within PostgreSQL.
        (SourceUrl::Postgres(source), TargetUrl::Postgres(target)) => {
            Ok(Box::new(postgres::PostgresCopy::open(config, sink, &source, &target).await?))
        }

        // Within MySQL, and within SQLite.
        (SourceUrl::MySql(source), TargetUrl::MySql(target)) => {
            alike::require_alike(config, sink)?;
            Ok(Box::new(mysql::MySqlCopy::open(config, sink, source, target).await?))
        }
        (SourceUrl::Sqlite(source), TargetUrl::Sqlite(target)) => {
            alike::require_alike(config, sink)?;
            Ok(Box::new(sqlite::SqliteCopy { source, target }))
        }

        // Between engines.
        _ => Ok(Box::new(mysql::WithSetAside::open(translate::Translation::new(config, sink)?, config, sink).await?)),
    }
}
