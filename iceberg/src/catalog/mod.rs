//! A catalog says which metadata is each table's current one, and replaces it only if a commit's requirements hold.

mod folder;
mod rest;

use std::rc::Rc;
use std::sync::Arc;

use async_trait::async_trait;
use iceberg::spec::TableMetadata;
use iceberg::{TableCreation, TableRequirement, TableUpdate};
use txtrail_runtime::db::iceberg::Address;
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::TableName;
use uuid::Uuid;

use crate::snapshot::{LOAD, MAIN, head_of};
use crate::store::{Store, failure};

const FILE_PREFIX: &str = "txtrail-";
/// How many tables are read or written at once.
const CONCURRENCY: usize = 8;
/// A table is kept in memory with at most this many snapshots.
const HELD_SNAPSHOTS: usize = 32;
const DELETES_OLD_METADATA: &str = "write.metadata.delete-after-commit.enabled";
/// Without these, a table keeps the metadata file of every commit for ever.
const DEFAULT_PROPERTIES: [(&str, &str); 2] =
    [(DELETES_OLD_METADATA, "true"), ("write.metadata.previous-versions-max", "20")];

/// A table as its catalog had it at one moment.
#[derive(Clone)]
#[non_exhaustive]
pub struct Loaded {
    pub name: TableName,
    pub metadata: Arc<TableMetadata>,
    /// The file that holds exactly this metadata, if one is known to.
    pub metadata_location: Option<String>,
    pub store: Store,
}

pub struct TableChange {
    /// What the change was worked out from. Only the requirements say how much of it must still hold.
    pub base: Loaded,
    pub requirements: Vec<TableRequirement>,
    pub updates: Vec<TableUpdate>,
}

/// After any outcome but `Done`, and after an error, any of the changes may have been applied.
pub enum Outcome {
    /// Has each change's table in their order, as `load` gives it, with the branches where the change put them.
    Done(Vec<Loaded>),
    /// A requirement does not hold, a table is gone, or another writer has moved a branch since.
    Conflict,
    /// The catalog did not say whether it has committed, and may yet do so.
    Unknown(Error),
}

#[async_trait(?Send)]
pub trait Catalog {
    /// Loads a table with all its snapshots.
    async fn load_whole(&self, name: &TableName) -> Result<Option<Loaded>>;

    /// Loads a table to read or change it. It may lack earlier snapshots, and branches and tags of users.
    async fn load(&self, name: &TableName) -> Result<Option<Loaded>> {
        self.load_whole(name).await?.map(Loaded::abridged).transpose()
    }

    /// Makes the table and its namespace, or gives None if the table exists. The catalog numbers the fields anew.
    async fn create(&self, name: &TableName, creation: TableCreation) -> Result<Option<Loaded>>;

    /// Commits all the tables at once where the catalog can, and otherwise in any order. Each table has one change.
    async fn commit(&self, changes: Vec<TableChange>) -> Result<Outcome>;

    /// Leaves the table's files where they are.
    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()>;

    /// Drops the table with its files. One that is gone already is no error.
    async fn drop_table(&self, name: &TableName) -> Result<()>;

    /// Finds what would stop a start, and leaves nothing behind.
    async fn check(&self, findings: &mut Findings) -> Result<()>;
}

/// Opens a lake's catalog. Unless it `creates`, a folder that is no lake yet stays as it is, and has no tables.
pub async fn connect(address: &Address, creates: bool) -> Result<Rc<dyn Catalog>> {
    match address {
        Address::Folder(folder) => Ok(Rc::new(folder::FolderCatalog::open(folder, creates)?)),
        Address::Rest(url) => Ok(Rc::new(rest::RestCatalog::connect(url).await?)),
        _ => Err(Error::config("this kind of catalog is not known")),
    }
}

impl Loaded {
    /// Leaves out the earlier snapshots if they are many. A week of them takes tens of megabytes for each table.
    fn abridged(self) -> Result<Self> {
        if self.metadata.snapshots().len() <= HELD_SNAPSHOTS {
            return Ok(self);
        }
        let heads = [MAIN, LOAD].map(|branch| head_of(&self.metadata, branch));
        let ids = self.metadata.snapshots().map(|snapshot| snapshot.snapshot_id());
        let earlier: Vec<_> = ids.filter(|id| !heads.contains(&Some(*id))).collect();
        let built = Arc::unwrap_or_clone(self.metadata).into_builder(None).remove_snapshots(&earlier).build();
        Ok(Self { metadata: Arc::new(built.map_err(failure)?.metadata), metadata_location: None, ..self })
    }

    /// Returns the location for a new file, in a folder such as `data`, with an extension such as `parquet`.
    pub fn new_path(&self, folder: &str, extension: &str) -> String {
        let mut id = Uuid::now_v7().into_bytes();
        id[12..].copy_from_slice(&self.metadata.uuid().as_bytes()[12..]);
        format!("{}/{folder}/{FILE_PREFIX}{}.{extension}", self.metadata.location(), Uuid::from_bytes(id))
    }

    /// Tells whether [`Self::new_path`] named this file for this very table. A renamed table keeps its folder, and many
    /// catalogs give that folder to the next table of the old name too. So a file's id ends as its table's does.
    pub fn owns(&self, path: &str) -> bool {
        let id = path.rsplit('/').next().and_then(|name| name.strip_prefix(FILE_PREFIX)?.split('.').next());
        let id = id.and_then(|id| Uuid::try_parse(id).ok());
        id.is_some_and(|id| id.as_bytes()[12..] == self.metadata.uuid().as_bytes()[12..])
    }
}

fn with_default_properties(mut creation: TableCreation) -> TableCreation {
    for (name, value) in DEFAULT_PROPERTIES {
        creation.properties.entry(name.into()).or_insert_with(|| value.into());
    }
    creation
}

/// Turns a namespace's or a table's name into one for a folder that every reader and file system takes.
fn folder_name(name: &str) -> String {
    let plain = |it: char| if it.is_ascii_alphanumeric() || it == '-' { it } else { '_' };
    if name.is_empty() { "_".into() } else { name.chars().take(128).map(plain).collect() }
}

/// Returns a folder's name for a table whose own is taken.
fn unique_folder_name(name: &str) -> String {
    format!("{}-{:08x}", folder_name(name), Uuid::new_v4().as_fields().0)
}

/// A second copy of the sink may have been quicker, which a new session will see.
fn cannot_rename(from: &TableName, to: &TableName) -> Error {
    Error::transient(format!("cannot rename {from} to {to}: the first is gone, or the second exists"))
        .help(format!("if this lasts, rename or drop the lake's table {to}"))
}
