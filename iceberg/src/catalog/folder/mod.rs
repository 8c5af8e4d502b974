//! A lake in a folder, which needs no server.
//!
//! A commit writes each table's next metadata file, and then moves all the tables in one SQLite transaction, if each
//! is still at the file that the requirements were checked against.

mod database;

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use iceberg::TableCreation;
use iceberg::spec::{TableMetadata, TableMetadataBuilder};
use txtrail_runtime::{Error, Findings, Result};
use txtrail_schemas::TableName;
use uuid::Uuid;

use self::database::{Database, Swap};
use super::{CONCURRENCY, Catalog, DELETES_OLD_METADATA, Loaded, Outcome, TableChange};
use crate::store::s3::Buckets;
use crate::store::{Location, Store, check_writable, disk_failure, failure};
use crate::upkeep::may_delete;

/// How often a commit is tried when others commit in between, and yet its requirements hold.
const ATTEMPTS: usize = 10;

pub(super) struct FolderCatalog {
    root: PathBuf,
    database: Database,
    store: Store,
    /// The tables whose stray metadata files have been looked for.
    swept: RefCell<HashSet<Uuid>>,
}

/// A table's next metadata, before it is committed.
struct Step {
    from: String,
    to: String,
    table: Loaded,
    /// The metadata files that the table's log no longer names.
    expired: Vec<String>,
}

impl FolderCatalog {
    pub(super) fn open(folder: &Path, creates: bool) -> Result<Self> {
        if folder.to_str().is_none_or(|text| text.chars().any(char::is_control)) {
            return Err(Error::config("the lake's folder has a name that is not plain text").help("choose another"));
        }
        let root = without_dots(folder);
        let (database, store) = (Database::at(&root), Store::new(Buckets::default()));
        if creates {
            make_folder(&root)?;
            database.create()?;
        }
        Ok(Self { root, database, store, swept: RefCell::default() })
    }

    /// Loads a table, and reads no file if it is still as `known`.
    async fn current(&self, name: &TableName, known: Option<&Loaded>) -> Result<Option<Loaded>> {
        loop {
            let Some(location) = self.database.location(name)? else { return Ok(None) };
            if let Some(known) = known.filter(|known| known.metadata_location.as_ref() == Some(&location)) {
                return Ok(Some(known.clone()));
            }
            self.require_inside(name, &location)?;
            match TableMetadata::read_from(self.store.file_io(), &location).await {
                Ok(metadata) => return Ok(Some(self.loaded(name, metadata, &location))),
                // Later commits have removed the file.
                Err(_) if self.database.location(name)?.as_ref() != Some(&location) => {}
                Err(error) => return Err(failure(error).context(format!("cannot read the metadata of {name}"))),
            }
        }
    }

    /// Iceberg's paths are absolute, so the catalog in a copy of a lake would have us change the original's files.
    fn require_inside(&self, name: &TableName, location: &str) -> Result<()> {
        let is_root = |folder: &Path| matches!((folder.canonicalize(), self.root.canonicalize()), (Ok(one), Ok(other)) if one == other);
        match Location::parse(location) {
            Ok(Location::Disk(path)) if Path::new(path).starts_with(&self.root) => Ok(()),
            Ok(Location::Disk(path)) if Path::new(path).ancestors().any(is_root) => Ok(()),
            _ => Err(Error::stop(format!(
                "the table {name} is at {location}, outside the lake {}",
                self.root.display()
            ))
            .help("a lake cannot be moved or copied: put it back at the path where it was made, or begin a new one")),
        }
    }

    fn loaded(&self, name: &TableName, metadata: TableMetadata, location: &str) -> Loaded {
        let (name, metadata, store) = (name.clone(), Arc::new(metadata), self.store.clone());
        Loaded { name, metadata, metadata_location: Some(location.into()), store }
    }

    /// Makes a folder that is this table's alone.
    fn claim_folder(&self, name: &TableName) -> Result<PathBuf> {
        let parent = self.root.join(super::folder_name(&name.schema));
        make_folder(&parent)?;
        let mut folder = parent.join(super::folder_name(&name.name));
        loop {
            match fs::create_dir(&folder).and_then(|()| fs::File::open(&parent)?.sync_all()) {
                Ok(()) => return Ok(folder),
                Err(error) if error.kind() == std::io::ErrorKind::AlreadyExists => {
                    folder = parent.join(super::unique_folder_name(&name.name));
                }
                Err(error) => return Err(disk_failure(&error).context(format!("cannot make {}", folder.display()))),
            }
        }
    }

    /// Writes a table's next metadata. Gives None if a requirement fails.
    async fn step(&self, TableChange { base, requirements, updates }: &TableChange) -> Result<Option<Step>> {
        let current = self.current(&base.name, Some(base)).await?;
        let Some(Loaded { metadata, metadata_location, .. }) = current else { return Ok(None) };
        if metadata.uuid() != base.metadata.uuid() || requirements.iter().any(|it| it.check(Some(&metadata)).is_err()) {
            return Ok(None);
        }
        let builder = Arc::unwrap_or_clone(metadata).into_builder(metadata_location.clone());
        let builder = updates.iter().cloned().try_fold(builder, |builder, update| update.apply(builder));
        let built = match builder.and_then(TableMetadataBuilder::build) {
            Ok(built) => built,
            // A commit to another branch has taken the sequence number, for example.
            Err(_) if metadata_location != base.metadata_location => return Ok(None),
            Err(error) => return Err(failure(error).context(format!("cannot change {}", base.name))),
        };
        let from = metadata_location.unwrap_or_default();
        let to = metadata_path(&built.metadata, version_of(&from).map_or(0, |version| version + 1))?;
        let expired = built.expired_metadata_logs.into_iter().map(|entry| entry.metadata_file).collect();
        let json = json_of(&built.metadata)?;
        let table = self.loaded(&base.name, built.metadata, &to).abridged()?;
        self.store.write(&to, json.into()).await?;
        Ok(Some(Step { from, to, table, expired }))
    }

    /// Returns the metadata files that a committed step has made needless. The first time, these include what crashes
    /// have left: a file that is numbered as this one or lower can no longer become the current one.
    async fn needless(&self, step: &Step) -> Result<Vec<String>> {
        let metadata = &step.table.metadata;
        if metadata.properties().get(DELETES_OLD_METADATA).is_none_or(|value| value != "true") {
            return Ok(Vec::new());
        }
        let folder = format!("{}/metadata", metadata.location());
        let is_first = self.swept.borrow_mut().insert(metadata.uuid());
        if !is_first || self.database.tables_in(&folder)? > 1 {
            return Ok(step.expired.clone());
        }
        let logged = metadata.metadata_log().iter().map(|entry| &entry.metadata_file);
        let kept: HashSet<_> = logged.chain([&step.to]).map(|path| path.rsplit('/').next()).collect();
        let is_needless = |path: &String| {
            version_of(path).is_some_and(|version| Some(version) <= version_of(&step.to))
                && !kept.contains(&path.rsplit('/').next())
        };
        let strays = self.store.list(&folder).await?.into_iter().map(|file| file.path).filter(is_needless);
        Ok(strays.chain(step.expired.iter().cloned()).collect())
    }

    async fn remove_needless(&self, steps: &[Step]) -> Result<()> {
        let mut paths = Vec::new();
        for step in steps {
            paths.extend(self.needless(step).await?);
        }
        self.store.delete(&paths).await
    }
}

#[async_trait(?Send)]
impl Catalog for FolderCatalog {
    async fn load_whole(&self, name: &TableName) -> Result<Option<Loaded>> {
        self.current(name, None).await
    }

    async fn create(&self, name: &TableName, creation: TableCreation) -> Result<Option<Loaded>> {
        if !self.database.exists()? {
            return Err(Error::stop(format!("there is no lake in {}", self.root.display())).help("start the sink"));
        }
        if self.database.location(name)?.is_some() {
            return Ok(None);
        }
        let folder = self.claim_folder(name)?;
        let creation =
            TableCreation { location: Some(location_of(&folder)), ..super::with_default_properties(creation) };
        let written = async {
            let built = TableMetadataBuilder::from_table_creation(creation).and_then(TableMetadataBuilder::build);
            let metadata = built.map_err(failure)?.metadata;
            let location = metadata_path(&metadata, 0)?;
            self.store.write(&location, json_of(&metadata)?.into()).await?;
            Ok((metadata, location))
        };
        let outcome: Result<_> = match written.await {
            Ok((metadata, location)) if self.database.insert(name, &location)? => {
                return Ok(Some(self.loaded(name, metadata, &location)));
            }
            other => other.map(|_| None),
        };
        _ = fs::remove_dir_all(folder);
        outcome.map_err(|error| error.context(format!("cannot create {name}")))
    }

    async fn commit(&self, changes: Vec<TableChange>) -> Result<Outcome> {
        for _ in 0..ATTEMPTS {
            let (mut steps, mut holds) = (Vec::new(), Ok(true));
            for step in stream::iter(&changes).map(|it| self.step(it)).buffered(CONCURRENCY).collect::<Vec<_>>().await {
                match step {
                    Ok(Some(step)) => steps.push(step),
                    Ok(None) => holds = holds.and(Ok(false)),
                    Err(error) => holds = Err(error),
                }
            }
            let swaps: Vec<_> =
                steps.iter().map(|step| Swap { name: &step.table.name, from: &step.from, to: &step.to }).collect();
            match if steps.len() == changes.len() { self.database.swap(&swaps) } else { Ok(false) } {
                Ok(true) => {
                    if let Err(error) = self.remove_needless(&steps).await {
                        tracing::warn!(help = error.advice(), "old metadata stays: {}", error.summary());
                    }
                    return Ok(Outcome::Done(steps.into_iter().map(|step| step.table).collect()));
                }
                Ok(false) => _ = self.store.delete(&Vec::from_iter(steps.into_iter().map(|step| step.to))).await,
                Err(error) => return Ok(Outcome::Unknown(error)),
            }
            if !holds? {
                break;
            }
        }
        Ok(Outcome::Conflict)
    }

    async fn rename(&self, from: &TableName, to: &TableName) -> Result<()> {
        if self.database.rename(from, to)? { Ok(()) } else { Err(super::cannot_rename(from, to)) }
    }

    async fn drop_table(&self, name: &TableName) -> Result<()> {
        let Some(table) = self.load(name).await? else { return Ok(()) };
        self.database.delete(name)?;
        let Location::Disk(folder) = Location::parse(table.metadata.location())? else { return Ok(()) };
        let is_tables_folder = Path::new(folder).strip_prefix(&self.root).is_ok_and(|below| {
            matches!(Vec::from_iter(below.components())[..], [Component::Normal(_), Component::Normal(_)])
        });
        if is_tables_folder
            && may_delete(&table)
            && self.database.tables_in(folder)? == 0
            && let Err(error) = fs::remove_dir_all(folder)
        {
            tracing::warn!(help = "delete that folder", "the files of {name} stay in {folder}: {error}");
        }
        Ok(())
    }

    async fn check(&self, findings: &mut Findings) -> Result<()> {
        findings.passes(check_writable(&self.root));
        match findings.passes(self.database.is_writable()) {
            Some(None) => findings.setup.push(format!("create the catalog {}", self.database.path.display())),
            Some(Some(false)) => findings.problem(
                Error::stop(format!("cannot write {}", self.database.path.display()))
                    .help("let txtrail's user write that file"),
            ),
            Some(Some(true)) | None => {}
        }
        Ok(())
    }
}

fn json_of(metadata: &TableMetadata) -> Result<Vec<u8>> {
    let failed = |error| Error::stop(format!("cannot write the metadata of {}: {error}", metadata.location()));
    let mut json = serde_json::to_value(metadata).map_err(failed)?;
    // The `iceberg` crate writes these in any order, and readers show them as they come.
    for (list, key) in [("snapshots", "sequence-number"), ("schemas", "schema-id")] {
        if let Some(items) = json.get_mut(list).and_then(|items| items.as_array_mut()) {
            items.sort_by_cached_key(|item| item[key].as_i64());
        }
    }
    serde_json::to_vec(&json).map_err(failed)
}

/// Resolves each `..`, which a location cannot have.
fn without_dots(folder: &Path) -> PathBuf {
    let mut path = PathBuf::new();
    for part in folder.components() {
        if part == Component::ParentDir {
            path = path.canonicalize().unwrap_or(path);
            path.pop();
        } else {
            path.push(part);
        }
    }
    path
}

/// Makes a folder and those above it, for good.
fn make_folder(folder: &Path) -> Result<()> {
    let missing: Vec<_> = folder.ancestors().take_while(|path| !path.exists()).collect();
    let sync = |path: &&Path| path.parent().map_or(Ok(()), |parent| fs::File::open(parent)?.sync_all());
    let made = fs::create_dir_all(folder).and_then(|()| missing.iter().try_for_each(sync));
    made.map_err(|error| disk_failure(&error).context(format!("cannot make the folder {}", folder.display())))
}

/// Readers would take `?` or `#` in a `file:` location for the end of its path.
fn location_of(folder: &Path) -> String {
    let path = folder.to_string_lossy();
    if path.contains(['?', '#']) { path.into() } else { format!("file://{path}") }
}

/// Names a metadata file as other engines do, some of which find the current one by its number.
fn metadata_path(metadata: &TableMetadata, version: u64) -> Result<String> {
    Ok(format!("{}/{version:05}-{}.metadata.json", metadata.metadata_location().map_err(failure)?, Uuid::new_v4()))
}

fn version_of(path: &str) -> Option<u64> {
    let name = path.rsplit('/').next().filter(|name| name.contains(".metadata.json"))?;
    name.split_once('-')?.0.parse::<u32>().ok().map(u64::from)
}
