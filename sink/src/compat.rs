//! Keeps what version 0.1 exported reachable under its old path. New code does not use these names.

use std::sync::OnceLock;

use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::link::{ProducerState, Recovered};
use txtrail_runtime::snapshot::SnapshotReader;
use txtrail_runtime::{Findings, OnStop, ReloadRequest, Result};
use txtrail_schemas::Definition;

use crate::{ParkedChanges, Sink, Target, TargetStatus, Verifier};

#[doc(hidden)]
impl Sink {
    pub async fn run(self) -> Result<()> {
        self.run_with(OnStop::implied()).await.map(drop)
    }
}

#[doc(hidden)]
impl ParkedChanges {
    pub async fn open(pipeline: &str, settings: &SinkConfig) -> Result<Self> {
        Target::new(pipeline, settings)?.parked_changes().await
    }
}

#[doc(hidden)]
impl<'a> Verifier<'a> {
    pub async fn open(pipeline: &'a str, settings: &'a SinkConfig, source: &'a mut dyn SnapshotReader) -> Result<Self> {
        Target::new(pipeline, settings)?.verifier(source).await
    }
}

pub async fn check_target(
    config: &Config,
    sink: &SinkConfig,
    tables: &OnceLock<Vec<Definition>>,
    findings: &mut Findings,
) -> Result<()> {
    Target::new(config.pipeline(), sink)?.check(config, tables, findings).await
}

pub async fn peek_at_state(pipeline: &str, sink: &SinkConfig) -> Result<Recovered> {
    Target::new(pipeline, sink)?.log_end().await
}

pub async fn target_status(pipeline: &str, settings: &SinkConfig) -> Result<TargetStatus> {
    Target::new(pipeline, settings)?.status().await
}

pub struct StateInTarget(String, SinkConfig);

impl StateInTarget {
    pub async fn open(pipeline: &str, settings: &SinkConfig) -> Result<Self> {
        Ok(Self(pipeline.into(), settings.clone()))
    }

    pub async fn read(&mut self) -> Result<ProducerState> {
        Ok(peek_at_state(&self.0, &self.1).await?.state)
    }

    pub async fn submit(&mut self, request: &ReloadRequest) -> Result<()> {
        Target::new(&self.0, &self.1)?.request_reload(request).await
    }
}

pub mod trail {
    use super::{Config, Result, SinkConfig, Target};
    use crate::query::Purge;
    pub use crate::query::{Cell, ChangeList as Story, History as Trail, ListedChange as Shown, Operation, Position};
    pub use crate::query::{Purged, Rows, Script, utc};

    #[doc(hidden)]
    impl Trail {
        pub async fn open(config: &Config, settings: &SinkConfig) -> Result<Self> {
            Target::new(config.pipeline(), settings)?.history(config).await
        }
    }

    pub async fn purge(config: &Config, settings: &SinkConfig, before_micros: i64, deletes: bool) -> Result<Purged> {
        let how = if deletes { Purge::Delete } else { Purge::Count };
        Target::new(config.pipeline(), settings)?.purge_history(config, before_micros, how).await
    }
}
