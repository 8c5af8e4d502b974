//! What a table's snapshots hold, and how a change becomes the next one.

mod draft;
mod live;
mod manifests;
mod summary;

use iceberg::spec::{DataFile, SchemaRef, TableMetadata};

pub(crate) use draft::{ADOPTS_LOAD, Draft, ref_unchanged};
pub(crate) use live::{Contents, target_of};
pub use live::{LiveFile, live_files};
pub(crate) use manifests::{READS_AT_ONCE, read_entries, read_list, without_values};

/// The branch that readers see.
pub const MAIN: &str = "main";
/// The branch that a load fills. It begins empty, and readers do not see it.
pub const LOAD: &str = "txtrail_load";

/// What one commit does to one branch.
#[derive(Clone, Default)]
pub struct Delta {
    pub branch: String,
    /// The branch's new schema. On `MAIN` it becomes the table's current one.
    pub schema: Option<SchemaRef>,
    /// The ids of the fields by which a row is found.
    pub identity: Vec<i32>,
    /// All files that the branch had before go.
    pub clears: bool,
    /// `MAIN` takes the files of `LOAD` in place of its own, and `LOAD` ends. `removed` then names files of `LOAD`.
    pub adopts_load: bool,
    pub drops_branch: bool,
    /// Data files and position deletes.
    pub added: Vec<DataFile>,
    pub removed: Vec<DataFile>,
    /// The rows stay the same.
    pub is_rewrite: bool,
    /// Earlier snapshots go at once, with the files that only they held.
    pub expires_earlier: bool,
}

impl Delta {
    /// Makes a delta that changes nothing.
    pub(crate) fn empty(branch: &str) -> Self {
        Self { branch: branch.into(), ..Self::default() }
    }

    /// Names the branch whose files it starts from.
    pub(crate) fn source(&self) -> &str {
        if self.adopts_load { LOAD } else { &self.branch }
    }

    /// Returns the schema that the branch has afterwards.
    pub(crate) fn schema_in<'a>(&'a self, table: &'a TableMetadata) -> &'a SchemaRef {
        self.schema.as_ref().unwrap_or_else(|| branch_schema(table, self.source()))
    }
}

/// Returns the table's current schema for `MAIN`, and for another branch that of its last snapshot.
pub fn branch_schema<'a>(table: &'a TableMetadata, branch: &str) -> &'a SchemaRef {
    let last = table.snapshot_for_ref(branch).filter(|_| branch != MAIN);
    last.and_then(|last| table.schema_by_id(last.schema_id()?)).unwrap_or(table.current_schema())
}

/// Returns the id of the snapshot that a branch or tag names.
pub(crate) fn head_of(table: &TableMetadata, name: &str) -> Option<i64> {
    table.snapshot_for_ref(name).map(|snapshot| snapshot.snapshot_id())
}

/// Tells whether txtrail wrote a snapshot.
pub(crate) fn is_own(snapshot: &iceberg::spec::Snapshot) -> bool {
    snapshot.summary().additional_properties.get(summary::ENGINE.0).is_some_and(|name| name == summary::ENGINE.1)
}
