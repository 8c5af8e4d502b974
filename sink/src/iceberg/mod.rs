//! The destination for an Apache Iceberg lake.
//!
//! A sink's records say which tables it has, as in a SQL target, and each column is found by its name there. They are
//! stored with the checkpoint in the sink's state table, whose commit decides that of all the others.

mod cascades;
mod check;
mod definitions;
mod destination;
mod encoder;
mod erasure;
mod events;
mod evolution;
mod loads;
mod own_tables;
mod retention;
mod routes;
mod rows;
mod state;
mod status;
mod tables;
mod types;
mod values;
mod verify;
mod writer;

use std::collections::HashMap;
use std::path::PathBuf;
use std::rc::Rc;
use std::time::Duration;

use txtrail_iceberg::{Cache, Catalog, Lake, LakeOptions, Loaded};
use txtrail_runtime::config::{OnExistingRows, SinkConfig};
use txtrail_runtime::db::iceberg::Address;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Definition;

pub(crate) use check::check;
pub(crate) use destination::IcebergDestination;
pub(crate) use erasure::list_erasure;
pub(crate) use verify::IcebergReplicas;

use crate::plan::columns::NameLimits;
use crate::plan::{Naming, Schemas, TableCase};

const KEEP_SNAPSHOTS: Duration = Duration::from_secs(7 * 86_400);
/// The properties by which a sink knows its own tables.
const OWNER_KEYS: [&str; 2] = ["txtrail.pipeline", "txtrail.sink"];

/// One sink's lake. Making one connects to nothing.
#[derive(Clone)]
pub(crate) struct IcebergTarget {
    pub pipeline: String,
    pub settings: Rc<SinkConfig>,
    pub address: Address,
    commit_interval: Duration,
}

impl IcebergTarget {
    pub(crate) fn new(pipeline: &str, settings: &SinkConfig, address: Address) -> Self {
        let commit_interval = settings.commit_delay();
        Self { pipeline: pipeline.into(), settings: Rc::new(settings.clone()), address, commit_interval }
    }

    /// Connects to the catalog. Unless it `creates`, it makes no file.
    async fn catalog(&self, creates: bool) -> Result<Rc<dyn Catalog>> {
        txtrail_iceberg::connect(&self.address, creates).await
    }

    async fn lake(&self, creates: bool) -> Result<Lake> {
        self.lake_in(self.catalog(creates).await?).await
    }

    async fn lake_in(&self, catalog: Rc<dyn Catalog>) -> Result<Lake> {
        let keep_snapshots = self.settings.keep_snapshots.map_or(KEEP_SNAPSHOTS, |it| it.0);
        let (pipeline, sink) = (self.pipeline.clone(), self.settings.name.to_string());
        Lake::open(catalog, LakeOptions { pipeline, sink, cache_folder: self.cache_folder(), keep_snapshots }).await
    }

    fn cache_folder(&self) -> Option<PathBuf> {
        self.settings.cache_dir.as_deref().map(PathBuf::from)
    }

    fn cache(&self) -> Result<Cache> {
        Cache::new(self.cache_folder())
    }

    fn commit_interval(&self) -> Duration {
        self.commit_interval
    }

    /// Returns the properties that each of this sink's tables is created with.
    fn owner_properties(&self) -> HashMap<String, String> {
        OWNER_KEYS.map(String::from).into_iter().zip([self.pipeline.clone(), self.settings.name.to_string()]).collect()
    }

    fn owns(&self, table: &Loaded) -> bool {
        self.owner_properties().iter().all(|(key, value)| table.metadata.properties().get(key) == Some(value))
    }

    /// Fails if a table of this sink's, which no record has, is about to lose its rows to a first load.
    fn admit_as_replica(&self, table: &Loaded) -> Result<()> {
        if table.metadata.current_snapshot().is_none() || self.settings.on_existing_rows == OnExistingRows::Replace {
            return Ok(());
        }
        Err(Error::stop(format!("{} in the lake has been written before, and its first load is to come", table.name))
            .help("drop it there, or set on_existing_rows = \"replace\""))
    }

    /// Fails unless this sink has created the table.
    fn admit(&self, table: &Loaded) -> Result<()> {
        let whose = match OWNER_KEYS.map(|key| table.metadata.properties().get(key)) {
            _ if self.owns(table) => return Ok(()),
            [Some(pipeline), Some(sink)] => format!("belongs to the sink {sink} of the pipeline {pipeline}"),
            _ => "was not created by txtrail".into(),
        };
        Err(Error::stop(format!("the lake has a table {} already, which {whose}", table.name))
            .help("drop or rename it there, or choose another name with the sink's schema or rename"))
    }
}

/// Says how a table's outputs and columns are named. A source that has no schemas gets the namespace `main`.
fn naming(table: &Definition) -> Naming {
    Naming {
        schemas: if table.schema.is_empty() { Schemas::Default("main".into()) } else { Schemas::AsInSource },
        max_bytes: 255,
        adds_lowercase: true,
        table_case: TableCase::Sensitive,
        cased_columns: true,
        limits: NameLimits::default(),
    }
}
