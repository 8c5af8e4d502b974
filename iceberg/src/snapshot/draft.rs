//! Turns deltas into the request that commits them.
//!
//! Every delta moves `MAIN` or `LOAD` to a new snapshot, and `LOAD` never ends without a move of `MAIN`. A request
//! asserts where both stand, so it is applied once at most, however late it arrives.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use iceberg::spec::{
    DataFile, ManifestContentType, ManifestFile, Schema, SchemaRef, Snapshot, TableMetadata, TableMetadataBuilder,
};
use iceberg::{TableRequirement, TableUpdate};
use txtrail_runtime::{Error, Result, now_micros};

use super::manifests::{Manifests, Status, content_of, live_count, read_branch, read_entries};
use super::summary::{Counts, summary};
use super::{Delta, LOAD, MAIN, head_of};
use crate::{Loaded, TableChange, failure};

/// Marks the summary of a snapshot that holds files of another branch.
pub(crate) const ADOPTS_LOAD: &str = "txtrail.adopts-load";

pub(crate) fn ref_unchanged(table: &TableMetadata, name: &str) -> TableRequirement {
    TableRequirement::RefSnapshotIdMatch { r#ref: name.into(), snapshot_id: head_of(table, name) }
}

/// Changes to one table whose files are written, and which the catalog has yet to see.
pub(crate) struct Draft {
    base: Loaded,
    /// The table as it will be.
    now: Loaded,
    updates: Vec<TableUpdate>,
}

impl Draft {
    pub(crate) fn new(base: Loaded) -> Self {
        Self { now: base.clone(), base, updates: Vec::new() }
    }

    pub(crate) fn now(&self) -> &Loaded {
        &self.now
    }

    pub(crate) fn edit(
        &mut self,
        edit: impl FnOnce(TableMetadataBuilder) -> iceberg::Result<TableMetadataBuilder>,
    ) -> Result<()> {
        let builder = self.now.metadata.as_ref().clone().into_builder(None);
        let built = edit(builder).and_then(TableMetadataBuilder::build).map_err(failure)?;
        self.now.metadata = Arc::new(built.metadata);
        self.updates.extend(built.changes);
        Ok(())
    }

    /// Writes the delta's manifests, and adds its snapshot with `notes` in the summary.
    pub(crate) async fn apply(&mut self, delta: &Delta, notes: &HashMap<String, String>) -> Result<()> {
        if delta.drops_branch {
            let schema = self.now.metadata.current_schema();
            let snapshot = write_snapshot(&self.now, &Delta::empty(MAIN), schema, notes).await?;
            return self.edit(|table| table.remove_ref(LOAD).set_branch_snapshot(snapshot, MAIN));
        }
        let schema = self.register(delta.schema_in(&self.now.metadata).clone())?;
        let snapshot = write_snapshot(&self.now, delta, &schema, notes).await?;
        self.edit(|mut table| {
            if delta.branch == MAIN {
                table = table.set_current_schema(schema.schema_id())?;
            }
            if delta.adopts_load {
                table = table.remove_ref(LOAD);
            }
            table.set_branch_snapshot(snapshot, &delta.branch)
        })
    }

    /// Returns the table's own copy of a schema, with the id that it has there.
    fn register(&mut self, schema: SchemaRef) -> Result<SchemaRef> {
        let key = |it: &Schema| it.identifier_field_ids().collect::<HashSet<_>>();
        let find = |table: &TableMetadata| {
            let mut known = [table.current_schema()].into_iter().chain(table.schemas_iter());
            known.find(|it| it.as_struct() == schema.as_struct() && key(it) == key(&schema)).cloned()
        };
        if find(&self.now.metadata).is_none() {
            self.edit(|table| table.add_schema(schema.as_ref().clone()))?;
        }
        find(&self.now.metadata).ok_or_else(|| Error::stop(format!("{} did not take its new schema", self.now.name)))
    }

    pub(crate) fn into_change(self) -> TableChange {
        let table = &self.base.metadata;
        let requirements = vec![
            TableRequirement::UuidMatch { uuid: table.uuid() },
            ref_unchanged(table, MAIN),
            ref_unchanged(table, LOAD),
            TableRequirement::CurrentSchemaIdMatch { current_schema_id: table.current_schema_id() },
            TableRequirement::LastAssignedFieldIdMatch { last_assigned_field_id: table.last_column_id() },
        ];
        TableChange { base: self.base, requirements, updates: self.updates }
    }
}

async fn write_snapshot(
    table: &Loaded,
    delta: &Delta,
    schema: &SchemaRef,
    notes: &HashMap<String, String>,
) -> Result<Snapshot> {
    let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
    let id = ((high ^ low) >> 1).cast_signed();
    let mut next = NextSnapshot {
        table,
        delta,
        manifests: Manifests::new(table, schema, id),
        to_remove: delta.removed.iter().map(|file| (file.file_path(), content_of(file))).collect(),
        added: Counts::default(),
        removed: Counts::default(),
    };
    next.write().await?;
    let parent = table.metadata.snapshot_for_ref(&delta.branch).map(Arc::as_ref);
    let parent_id = parent.map(Snapshot::snapshot_id);
    let mut summary = summary(parent, next.added, next.removed, delta.is_rewrite);
    summary.additional_properties.extend(notes.clone());
    summary.additional_properties.extend(delta.adopts_load.then(|| (ADOPTS_LOAD.into(), "true".into())));
    Ok(Snapshot::builder()
        .with_snapshot_id(id)
        .with_parent_snapshot_id(parent_id)
        .with_sequence_number(table.metadata.next_sequence_number())
        .with_timestamp_ms((now_micros() / 1000).max(table.metadata.last_updated_ms() + 1))
        .with_manifest_list(next.manifests.finish(parent_id).await?)
        .with_summary(summary)
        .with_schema_id(schema.schema_id())
        .build())
}

struct NextSnapshot<'a> {
    table: &'a Loaded,
    delta: &'a Delta,
    manifests: Manifests<'a>,
    /// The removed files that have not been met yet.
    to_remove: HashMap<&'a str, ManifestContentType>,
    added: Counts,
    removed: Counts,
}

impl NextSnapshot<'_> {
    async fn write(&mut self) -> Result<()> {
        let (table, delta) = (self.table, self.delta);
        let spec_id = table.metadata.default_partition_spec_id();
        for file in &delta.added {
            self.add(spec_id, file.clone()).await?;
        }
        if delta.adopts_load {
            // They all take this snapshot's sequence number, and a position delete applies to files of its own number.
            for manifest in read_branch(table, LOAD).await? {
                for entry in read_entries(table, &manifest).await? {
                    self.add(manifest.partition_spec_id, entry.file).await?;
                }
            }
        }
        let mut earlier = read_branch(table, &delta.branch).await?;
        earlier.retain(|manifest| live_count(manifest) > 0);
        earlier.sort_by_key(|manifest| Reverse(manifest.sequence_number));
        let adds_deletes = delta.added.iter().any(|file| content_of(file) == ManifestContentType::Deletes);
        let is_of_other_spec =
            |it: &ManifestFile| it.content == ManifestContentType::Data && it.partition_spec_id != spec_id;
        if adds_deletes && !self.clears() && earlier.iter().any(is_of_other_spec) {
            return Err(repartitioned(table));
        }
        for manifest in earlier {
            self.carry_over(manifest).await?;
        }
        match self.to_remove.keys().next().filter(|_| !delta.clears) {
            Some(path) => Err(Error::transient(format!("{} no longer holds {path}", table.name))),
            None => Ok(()),
        }
    }

    fn clears(&self) -> bool {
        self.delta.clears || self.delta.adopts_load
    }

    async fn add(&mut self, spec_id: i32, file: DataFile) -> Result<()> {
        if self.to_remove.remove(file.file_path()).is_some() {
            return Ok(());
        }
        let spec = self.table.metadata.partition_spec_by_id(spec_id);
        if spec.is_none_or(|spec| spec.fields().len() != file.partition().fields().len()) {
            return Err(repartitioned(self.table));
        }
        self.added.add(&file);
        self.manifests.put(spec_id, Status::Added(file)).await
    }

    /// Keeps a manifest of the parent as it is, or puts its entries into a new one.
    async fn carry_over(&mut self, manifest: ManifestFile) -> Result<()> {
        // Another engine's manifest keeps the bounds of files that it has deleted, so an erasure rewrites that too.
        let is_rewritten = self.clears()
            || self.manifests.absorbs(&manifest)
            || self.delta.expires_earlier && manifest.has_deleted_files();
        if !is_rewritten && !self.to_remove.values().any(|content| *content == manifest.content) {
            self.manifests.keep(manifest);
            return Ok(());
        }
        let entries = read_entries(self.table, &manifest).await?;
        if !is_rewritten && !entries.iter().any(|entry| self.to_remove.contains_key(entry.file.file_path())) {
            self.manifests.keep(manifest);
            return Ok(());
        }
        for entry in entries {
            let status = if self.to_remove.remove(entry.file.file_path()).is_some() || self.clears() {
                self.removed.add(&entry.file);
                Status::Deleted(entry)
            } else {
                Status::Existing(entry)
            };
            self.manifests.put(manifest.partition_spec_id, status).await?;
        }
        Ok(())
    }
}

fn repartitioned(table: &Loaded) -> Error {
    Error::stop(format!("another engine has changed how {} is partitioned", table.name)).help(
        "give the table its former partitioning, and rewrite the files that were written since, as with Spark's \
         rewrite_data_files",
    )
}
