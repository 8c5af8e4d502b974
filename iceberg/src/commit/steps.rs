//! A delta as it is stored, and how it is fitted to a table that another engine has changed since.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use iceberg::spec::{
    DataContentType, DataFile, FormatVersion, SchemaRef, Struct, StructType, TableMetadata,
    deserialize_data_file_from_json, serialize_data_file_to_json,
};
use serde::{Deserialize, Serialize};
use txtrail_runtime::{Error, ErrorKind, Result};

use crate::snapshot::{Contents, Delta, Draft, LOAD, MAIN, head_of, is_own, target_of, without_values};
use crate::{Cache, Loaded, Table, failure};

const OUTDATED: &str = "outdated delta";

/// The table for which a delta was made.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct Base {
    main: Option<i64>,
    load: Option<i64>,
    sequence_number: i64,
    schema_id: i32,
    last_column_id: i32,
}

impl Base {
    fn of(table: &TableMetadata) -> Self {
        Self {
            main: head_of(table, MAIN),
            load: head_of(table, LOAD),
            sequence_number: table.last_sequence_number(),
            schema_id: table.current_schema_id(),
            last_column_id: table.last_column_id(),
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Step {
    base: Base,
    branch: String,
    schema: Option<SchemaRef>,
    identity: Vec<i32>,
    clears: bool,
    adopts_load: bool,
    drops_branch: bool,
    is_rewrite: bool,
    expires_earlier: bool,
    /// The partition spec of the added files.
    spec_id: i32,
    added: Vec<String>,
    /// Without partitions and bounds.
    removed: Vec<String>,
}

impl Step {
    pub(super) fn new(table: &TableMetadata, delta: &Delta) -> Result<Self> {
        let encode = |file: DataFile, partition: &StructType| {
            if file.partition().fields().len() != partition.fields().len() {
                return Err(outdated(Error::stop("another engine has changed the table's partitioning")));
            }
            serialize_data_file_to_json(file, partition, FormatVersion::V2).map_err(failure)
        };
        let added = delta.added.iter().map(|file| encode(file.clone(), table.default_partition_type()));
        let unpartitioned = StructType::default();
        let removed = delta.removed.iter().map(|file| encode(without_values(file, Struct::empty())?, &unpartitioned));
        Ok(Self {
            base: Base::of(table),
            branch: delta.branch.clone(),
            schema: delta.schema.clone(),
            identity: delta.identity.clone(),
            clears: delta.clears,
            adopts_load: delta.adopts_load,
            drops_branch: delta.drops_branch,
            is_rewrite: delta.is_rewrite,
            expires_earlier: delta.expires_earlier,
            spec_id: table.default_partition_spec_id(),
            added: added.collect::<Result<_>>()?,
            removed: removed.collect::<Result<_>>()?,
        })
    }

    fn delta(&self, table: &TableMetadata) -> Result<Delta> {
        if self.spec_id != table.default_partition_spec_id() {
            return Err(outdated(Error::stop("another engine has changed the table's partitioning")));
        }
        let delta = Delta {
            branch: self.branch.clone(),
            schema: self.schema.clone(),
            identity: self.identity.clone(),
            clears: self.clears,
            adopts_load: self.adopts_load,
            drops_branch: self.drops_branch,
            is_rewrite: self.is_rewrite,
            expires_earlier: self.expires_earlier,
            added: Vec::new(),
            removed: Vec::new(),
        };
        let decode = |files: &[String], partition: &StructType| -> Result<Vec<_>> {
            let decode = |json: &String| {
                deserialize_data_file_from_json(json, self.spec_id, partition, delta.schema_in(table)).map_err(failure)
            };
            files.iter().map(decode).collect()
        };
        let added = decode(&self.added, table.default_partition_type())?;
        let removed = decode(&self.removed, &StructType::default())?;
        Ok(Delta { added, removed, ..delta })
    }

    pub(super) fn expires_earlier(&self) -> bool {
        self.expires_earlier
    }

    /// Tells whether it sets a schema that was made without knowing of another engine's change.
    pub(super) fn overrides_schema(&self, table: &TableMetadata) -> bool {
        let now = Base::of(table);
        self.schema.is_some() && (now.schema_id, now.last_column_id) != (self.base.schema_id, self.base.last_column_id)
    }
}

/// Adds the steps to a draft that has none yet, and returns them as they fit its table.
pub(super) async fn take(
    draft: &mut Draft,
    steps: &[Step],
    notes: &HashMap<String, String>,
    cache: Option<&Path>,
) -> Result<Vec<Step>> {
    let (table, mut taken) = (draft.now().metadata.clone(), Vec::new());
    let now = Base::of(&table);
    for step in steps {
        let mut delta = step.delta(&draft.now().metadata)?;
        if step.base.load.is_some() && now.load.is_none() && delta.source() == LOAD && !delta.drops_branch {
            return Err(outdated(Error::stop(format!("another engine has dropped the branch {LOAD}"))));
        }
        let has_moved = (now.main, now.load) != (step.base.main, step.base.load);
        let follows_another = draft.now().metadata.snapshot_for_ref(delta.source()).is_some_and(|head| !is_own(head));
        if (has_moved || follows_another) && !delta.drops_branch && (delta.adopts_load || !delta.clears) {
            delta = fit(draft.now(), delta, step.base, cache).await?;
            taken.push(Step::new(&table, &delta)?);
        } else {
            taken.push(step.clone());
        }
        draft.apply(&delta, notes).await?;
    }
    Ok(taken)
}

async fn fit(table: &Loaded, mut delta: Delta, base: Base, cache: Option<&Path>) -> Result<Delta> {
    let contents = Contents::read(table, delta.source()).await?;
    if conflicts(&contents, &delta, base) {
        delta = if delta.adopts_load {
            return Err(outdated(Error::stop(format!("another engine has rewritten the branch {LOAD}"))));
        } else if delta.is_rewrite && !delta.expires_earlier {
            Delta { added: Vec::new(), removed: Vec::new(), ..delta }
        } else {
            tracing::info!("another engine has rewritten files of {}; finding the changed rows in them", table.name);
            Table::redo(table.clone(), &delta, &Cache::new(cache.map(Path::to_owned))?).await.map_err(outdated)?
        };
    }
    // Some readers count rows by the summary's totals, in which a dangling delete would count.
    let removed: HashSet<_> = delta.removed.iter().map(|file| file.file_path().to_owned()).collect();
    delta.removed.extend(contents.dangling.into_iter().filter(|file| !removed.contains(file.file_path())));
    Ok(delta)
}

/// Tells whether a delta names a file that is gone, or replaces one from which rows have been deleted since.
fn conflicts(contents: &Contents, delta: &Delta, base: Base) -> bool {
    let files = contents.files.values().flat_map(|live| live.deletes.iter().chain([&live.file]));
    let held: HashSet<_> = files.chain(&delta.added).map(DataFile::file_path).collect();
    let is_changed = |path: &str| {
        !held.contains(path) || contents.files.get(path).is_some_and(|live| live.last_delete > base.sequence_number)
    };
    let mut deletes = delta.added.iter().filter(|file| file.content_type() != DataContentType::Data);
    delta.removed.iter().any(|file| is_changed(file.file_path()))
        || deletes.any(|file| target_of(file).is_none_or(|target| is_changed(&target)))
}

/// Marks the failure of a delta that no longer fits. Before the decision, the sink can make it anew.
fn outdated(error: Error) -> Error {
    match error.kind() {
        ErrorKind::Transient | ErrorKind::Superseded => error,
        _ => {
            error.with_code(OUTDATED).help("if this lasts, drop the table in the lake, and run `txtrail reload` for it")
        }
    }
}

pub(super) fn is_outdated(error: &Error) -> bool {
    error.has_code(&[OUTDATED])
}
