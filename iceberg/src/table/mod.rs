//! One branch of one table, with the changes that are not committed yet.
//!
//! Changes go to a journal. When it is large, or a commit comes, they are netted: rows that stay become a data file, and
//! deletes of earlier rows become positions, by way of the key map. A commit's delta is the difference between the files
//! that the table has now and those that it had. All that a rollback must undo is in `Version`, whose parts are shared and
//! either immutable or only appended to, so a savepoint copies a few pointers.

mod cache;
mod compact;
mod delta;
mod file_set;
mod journal;
mod net;
mod read;
mod redo;
mod resolve;
mod rewrite;
mod spool;
pub(crate) mod tiers;
mod write;

use std::rc::Rc;

use iceberg::spec::SchemaRef;
use txtrail_runtime::{Error, Result};

pub use self::cache::Cache;
use self::file_set::FileSet;
use self::journal::Journal;
pub use self::rewrite::Edit;
use self::write::{Upload, Volume};
use crate::catalog::Loaded;
use crate::keymap::{Identity, KeyMap};
use crate::snapshot::branch_schema;

/// Counts the changes that did not find the table as they expected it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Conflicts {
    /// Deletes that found no row.
    pub missing: u64,
    /// Inserts that replaced a row.
    pub replaced: u64,
}

/// What the next delta is relative to.
#[derive(Clone, Default)]
enum Start {
    /// The branch's committed files.
    #[default]
    Committed,
    /// No files.
    Cleared,
    /// The committed files of a load's branch.
    Adopted { table: Loaded, files: FileSet },
}

/// What has happened since the last commit, beside what the journal and the files show.
#[derive(Clone, Default)]
struct Uncommitted {
    start: Start,
    changes_rows: bool,
    changes_schema: bool,
    compacts: bool,
    purges: bool,
    /// The load's branch ends with this commit.
    ends_load: bool,
    written_bytes: u64,
}

#[derive(Clone)]
struct Version {
    schema: SchemaRef,
    identity: Rc<Identity>,
    is_unique: bool,
    files: FileSet,
    /// Data files that belong to `files` once they are written.
    uploads: Rc<Vec<Upload>>,
    journal: Journal,
    uncommitted: Uncommitted,
    conflicts: Conflicts,
}

/// A state of a table that it can return to until its next commit. A rollback ends all later savepoints.
#[derive(Clone)]
pub struct Savepoint {
    version: Version,
    commits: u64,
}

/// After an error it must be rolled back or dropped.
pub struct Table {
    loaded: Loaded,
    branch: String,
    cache: Cache,
    committed: FileSet,
    now: Version,
    key_map: KeyMap,
    /// All since the last commit, so that files which it does not name are removed.
    uploads: Vec<Upload>,
    /// It is set from `prepare` to `committed`, and tells whether the delta changes files.
    prepared: Option<bool>,
    commits: u64,
    written: Volume,
    scratch: Vec<u8>,
}

fn new_identity(table: &Loaded, schema: &SchemaRef, field_ids: &[i32]) -> Result<Rc<Identity>> {
    let identity = Identity::new(schema, field_ids, table.metadata.uuid().as_u64_pair().1);
    identity.map(Rc::new).map_err(|error| error.context(format!("cannot write to {}", table.name)))
}

impl Table {
    /// The identity is the field ids of the key, all of them if there is none, or none if rows are only added.
    pub async fn open(
        loaded: Loaded,
        branch: &str,
        identity: Vec<i32>,
        is_unique: bool,
        cache: &Cache,
    ) -> Result<Self> {
        let schema = branch_schema(&loaded.metadata, branch).clone();
        let committed = FileSet::read(&loaded, branch, &FileSet::default()).await?;
        let now = Version {
            identity: new_identity(&loaded, &schema, &identity)?,
            schema,
            is_unique: is_unique && !identity.is_empty(),
            files: committed.clone(),
            uploads: Rc::default(),
            journal: Journal::new(cache),
            uncommitted: Uncommitted::default(),
            conflicts: Conflicts::default(),
        };
        Ok(Self {
            key_map: KeyMap::open(cache.key_folder(loaded.metadata.uuid(), branch)),
            loaded,
            branch: branch.into(),
            cache: cache.clone(),
            committed,
            now,
            uploads: Vec::new(),
            prepared: None,
            commits: 0,
            written: Volume::default(),
            scratch: Vec::new(),
        })
    }

    pub fn loaded(&self) -> &Loaded {
        &self.loaded
    }

    pub fn branch(&self) -> &str {
        &self.branch
    }

    pub fn schema(&self) -> &SchemaRef {
        &self.now.schema
    }

    pub fn is_dirty(&self) -> bool {
        let Uncommitted { changes_rows, changes_schema, compacts, purges, ends_load, .. } = self.now.uncommitted;
        self.now.journal.records > 0 || changes_rows || changes_schema || compacts || purges || ends_load
    }

    /// Returns the size of the rows that wait for a commit, whether in a file or not.
    pub fn pending_bytes(&self) -> u64 {
        self.now.uncommitted.written_bytes + self.now.journal.bytes as u64
    }

    /// Adds a row. If the identity is unique, it replaces any row with the same one.
    pub fn insert(&mut self, row: &[u8]) -> Result<()> {
        match self.now.is_unique {
            true => self.now.journal.upsert(self.now.identity.hash(row, &mut self.scratch), row),
            false => self.load(row),
        }
    }

    /// Adds a row that is known to be new, which takes no look-up.
    pub fn load(&mut self, row: &[u8]) -> Result<()> {
        self.now.journal.load(row)
    }

    /// Deletes one row with this row's identity.
    pub fn delete(&mut self, row: &[u8]) -> Result<()> {
        if self.now.identity.is_empty() {
            return Err(Error::stop(format!("cannot delete from {}, which is only added to", self.loaded.name)));
        }
        self.now.journal.delete(self.now.identity.hash(row, &mut self.scratch))
    }

    /// Deletes all rows.
    pub fn clear(&mut self) {
        self.now.files = FileSet::default();
        self.now.uploads = Rc::default();
        self.now.journal = Journal::new(&self.cache);
        self.now.uncommitted.start = Start::Cleared;
        self.now.uncommitted.changes_rows = true;
        self.now.uncommitted.ends_load &= self.branch != crate::LOAD;
    }

    /// Gives up the load that this branch holds. The next commit removes the branch, unless rows are added before it.
    pub fn drop_branch(&mut self) {
        self.clear();
        self.now.uncommitted.ends_load = true;
    }

    /// Takes rows of another schema from here on. Earlier rows are read by field id.
    pub async fn set_schema(&mut self, schema: SchemaRef, identity: Vec<i32>, is_unique: bool) -> Result<()> {
        let identity = new_identity(&self.loaded, &schema, &identity)?;
        let is_unique = is_unique && !identity.is_empty();
        let is_new = schema.as_struct() != self.now.schema.as_struct();
        if is_new || is_unique != self.now.is_unique || identity.field_ids() != self.now.identity.field_ids() {
            self.flush().await?;
        }
        let key = |schema: &SchemaRef| schema.identifier_field_ids().collect::<std::collections::BTreeSet<_>>();
        self.now.uncommitted.changes_schema |= is_new || key(&schema) != key(&self.now.schema);
        (self.now.schema, self.now.identity, self.now.is_unique) = (schema, identity, is_unique);
        Ok(())
    }

    /// Replaces the rows and the schema with those of the same table's load.
    pub async fn adopt(&mut self, mut load: Table) -> Result<()> {
        load.flush().await?;
        load.finish_uploads().await?;
        let has_branch = load.loaded.metadata.snapshot_for_ref(&load.branch).is_some();
        let start = match load.now.uncommitted.start {
            Start::Committed if has_branch => Start::Adopted { table: load.loaded, files: load.committed },
            _ => Start::Cleared,
        };
        let uncommitted = Uncommitted {
            start,
            changes_rows: true,
            changes_schema: true,
            purges: self.now.uncommitted.purges || load.now.uncommitted.purges,
            ends_load: has_branch,
            ..load.now.uncommitted
        };
        // A savepoint of the load may still share its journal.
        self.now =
            Version { uncommitted, conflicts: self.now.conflicts, journal: Journal::new(&self.cache), ..load.now };
        self.key_map.adopt(load.key_map);
        self.uploads.extend(load.uploads);
        self.written = load.written;
        Ok(())
    }

    pub async fn savepoint(&mut self) -> Result<Savepoint> {
        Ok(Savepoint { version: self.now.clone(), commits: self.commits })
    }

    pub fn roll_back(&mut self, to: Savepoint) -> Result<()> {
        if to.commits != self.commits {
            return Err(Error::transient(format!("cannot roll {} back past a commit", self.loaded.name)));
        }
        (self.now, self.prepared) = (to.version, None);
        self.now.journal.rewind();
        Ok(())
    }

    /// Returns the conflicts found since the last call. A change is checked when it leaves the journal.
    pub fn take_conflicts(&mut self) -> Conflicts {
        std::mem::take(&mut self.now.conflicts)
    }
}
