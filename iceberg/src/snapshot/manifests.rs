//! Reads and writes manifests.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use iceberg::spec::{
    DataContentType, DataFile, DataFileBuilder, FormatVersion, Manifest, ManifestContentType, ManifestFile,
    ManifestList, ManifestListWriter, ManifestWriter, ManifestWriterBuilder, SchemaRef, Snapshot, Struct,
    UNASSIGNED_SEQUENCE_NUMBER,
};
use txtrail_runtime::{Error, Result};

use crate::{Loaded, failure};

pub(crate) const READS_AT_ONCE: usize = 8;
/// A manifest is built in memory, and a change to one file rewrites all of it.
const MAX_ENTRIES: usize = 1000;
/// A manifest this small always joins the next one that is written.
const FEW_ENTRIES: usize = 32;

/// A file that a snapshot holds, with what its entry inherits from the manifest list.
pub(crate) struct LiveEntry {
    pub file: DataFile,
    pub sequence_number: i64,
    file_sequence_number: i64,
    snapshot_id: i64,
}

/// Reads a snapshot's manifest list.
pub(crate) async fn read_list(table: &Loaded, snapshot: &Snapshot) -> Result<Vec<ManifestFile>> {
    let path = snapshot.manifest_list();
    let list = ManifestList::parse_with_version(&table.store.read(path).await?, FormatVersion::V2);
    Ok(list
        .map_err(|error| failure(error).context(format!("cannot read {path}")))?
        .consume_entries()
        .into_iter()
        .collect())
}

/// Reads the manifest list of a branch, which is empty if there is no such branch.
pub(super) async fn read_branch(table: &Loaded, branch: &str) -> Result<Vec<ManifestFile>> {
    let version = table.metadata.format_version();
    if version != FormatVersion::V2 {
        return Err(Error::stop(format!("{} has Iceberg's format version {}", table.name, version as u8))
            .detail("txtrail writes only version 2")
            .help("rename or drop the table, then run `txtrail reload` for it"));
    }
    match table.metadata.snapshot_for_ref(branch) {
        Some(snapshot) => read_list(table, snapshot).await,
        None => Ok(Vec::new()),
    }
}

/// Reads the files that a manifest holds, without those that it only notes as deleted.
pub(crate) async fn read_entries(table: &Loaded, manifest: &ManifestFile) -> Result<Vec<LiveEntry>> {
    if live_count(manifest) == 0 {
        return Ok(Vec::new());
    }
    let path = &manifest.manifest_path;
    let parsed = Manifest::parse_avro(&table.store.read(path).await?);
    let (entries, _) = parsed.map_err(|error| failure(error).context(format!("cannot read {path}")))?.into_parts();
    let live = entries.into_iter().filter(|entry| entry.is_alive()).map(Arc::unwrap_or_clone);
    Ok(live
        .map(|entry| LiveEntry {
            sequence_number: entry.sequence_number.unwrap_or(manifest.sequence_number),
            file_sequence_number: entry.file_sequence_number.unwrap_or(manifest.sequence_number),
            snapshot_id: entry.snapshot_id.unwrap_or(manifest.added_snapshot_id),
            file: entry.data_file,
        })
        .collect())
}

pub(super) fn live_count(manifest: &ManifestFile) -> usize {
    let counts = manifest.added_files_count.zip(manifest.existing_files_count);
    counts.map_or(MAX_ENTRIES, |(added, existing)| added as usize + existing as usize)
}

pub(super) fn content_of(file: &DataFile) -> ManifestContentType {
    match file.content_type() {
        DataContentType::Data => ManifestContentType::Data,
        DataContentType::PositionDeletes | DataContentType::EqualityDeletes => ManifestContentType::Deletes,
    }
}

/// Describes a file without its columns' bounds, which may be values that are being erased.
pub(crate) fn without_values(file: &DataFile, partition: Struct) -> Result<DataFile> {
    DataFileBuilder::default()
        .content(file.content_type())
        .file_path(file.file_path().into())
        .file_format(file.file_format())
        .partition(partition)
        .record_count(file.record_count())
        .file_size_in_bytes(file.file_size_in_bytes())
        .equality_ids(file.equality_ids())
        .referenced_data_file(super::target_of(file))
        .build()
        .map_err(|error| Error::stop(error.to_string()))
}

pub(super) enum Status {
    Added(DataFile),
    Existing(LiveEntry),
    Deleted(LiveEntry),
}

/// The manifests of a new snapshot. Each holds one kind of file, of one partition spec.
pub(super) struct Manifests<'a> {
    table: &'a Loaded,
    schema: &'a SchemaRef,
    snapshot_id: i64,
    open: HashMap<(ManifestContentType, i32), (ManifestWriter, usize)>,
    done: Vec<ManifestFile>,
}

impl<'a> Manifests<'a> {
    pub(super) fn new(table: &'a Loaded, schema: &'a SchemaRef, snapshot_id: i64) -> Self {
        Self { table, schema, snapshot_id, open: HashMap::new(), done: Vec::new() }
    }

    /// Tells whether an earlier manifest should join the one being written. Sizes thus double from the newest manifest
    /// to the oldest, so that there are few, and an entry is rewritten only a few times.
    pub(super) fn absorbs(&self, earlier: &ManifestFile) -> bool {
        let open = self.open.get(&(earlier.content, earlier.partition_spec_id));
        open.is_some_and(|(_, entries)| live_count(earlier) <= (2 * entries).clamp(FEW_ENTRIES, MAX_ENTRIES / 2))
    }

    pub(super) fn keep(&mut self, earlier: ManifestFile) {
        self.done.push(earlier);
    }

    pub(super) async fn put(&mut self, spec_id: i32, status: Status) -> Result<()> {
        let content = match &status {
            Status::Added(file) | Status::Existing(LiveEntry { file, .. }) => content_of(file),
            Status::Deleted(entry) => content_of(&entry.file),
        };
        let (writer, entries) = match self.open.entry((content, spec_id)) {
            Entry::Occupied(open) => open.into_mut(),
            Entry::Vacant(none) => {
                none.insert((writer(self.table, self.schema, self.snapshot_id, content, spec_id)?, 0))
            }
        };
        match status {
            Status::Added(file) => writer.add_file(file, UNASSIGNED_SEQUENCE_NUMBER),
            Status::Existing(LiveEntry { file, sequence_number, file_sequence_number, snapshot_id }) => {
                writer.add_existing_file(file, snapshot_id, sequence_number, Some(file_sequence_number))
            }
            Status::Deleted(LiveEntry { file, sequence_number, file_sequence_number, .. }) => {
                let file = without_values(&file, file.partition().clone())?;
                writer.add_delete_file(file, sequence_number, Some(file_sequence_number))
            }
        }
        .map_err(failure)?;
        *entries += 1;
        if *entries == MAX_ENTRIES
            && let Some((full, _)) = self.open.remove(&(content, spec_id))
        {
            self.done.push(full.write_manifest_file().await.map_err(failure)?);
        }
        Ok(())
    }

    /// Writes what is open and the manifest list, whose path it returns.
    pub(super) async fn finish(self, parent_id: Option<i64>) -> Result<String> {
        let open = self.open.into_values().map(|(writer, _)| writer.write_manifest_file());
        let newest = futures_util::future::try_join_all(open).await.map_err(failure)?;
        let path = self.table.new_path("metadata", "avro");
        let output = self.table.store.file_io().new_output(&path).map_err(failure)?;
        let sequence_number = self.table.metadata.next_sequence_number();
        let output = output.writer().await.map_err(failure)?;
        let mut list = ManifestListWriter::v2(output, self.snapshot_id, parent_id, sequence_number);
        list.add_manifests(newest.into_iter().chain(self.done)).map_err(failure)?;
        list.close().await.map_err(failure)?;
        Ok(path)
    }
}

fn writer(
    table: &Loaded,
    schema: &SchemaRef,
    snapshot_id: i64,
    content: ManifestContentType,
    spec_id: i32,
) -> Result<ManifestWriter> {
    let spec = table.metadata.partition_spec_by_id(spec_id);
    let spec = spec.ok_or_else(|| Error::stop(format!("{} has no partition spec {spec_id}", table.name)))?;
    let output = table.store.file_io().new_output(table.new_path("metadata", "avro")).map_err(failure)?;
    let builder = ManifestWriterBuilder::new(output, Some(snapshot_id), schema.clone(), spec.as_ref().clone());
    Ok(match content {
        ManifestContentType::Data => builder.build_v2_data(),
        ManifestContentType::Deletes => builder.build_v2_deletes(),
    })
}
