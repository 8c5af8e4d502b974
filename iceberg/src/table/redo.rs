//! Makes a change again, after another engine has moved the rows that it deletes to other files.
//!
//! The delta's new data files are still right. Each row that it deletes is either where it was, or is read from its old file
//! and deleted by its identity.

use std::collections::{HashMap, HashSet};

use iceberg::spec::{DataContentType, DataFile, DataFileBuilder, DataFileFormat};
use roaring::RoaringTreemap;
use txtrail_runtime::{Error, Result};

use super::{Cache, Table};
use crate::catalog::Loaded;
use crate::files::{read_deletes, read_rows};
use crate::snapshot::{Delta, branch_schema};
use crate::store::{Store, failure};

/// Positions, by the path of their data file.
type Positions = HashMap<String, RoaringTreemap>;

fn is_data(file: &&DataFile) -> bool {
    file.content_type() == DataContentType::Data
}

impl Table {
    /// Returns a delta that changes the same rows as this one, in the table as it is now. The delta must start from the
    /// branch's own files.
    pub async fn redo(now: Loaded, delta: &Delta, cache: &Cache) -> Result<Delta> {
        // The delta's own key may be one that the earlier rows do not have yet.
        let identity = match delta.identity.is_empty() || delta.schema.is_some() {
            true => {
                branch_schema(&now.metadata, &delta.branch).as_struct().fields().iter().map(|field| field.id).collect()
            }
            false => delta.identity.clone(),
        };
        let mut table = Self::open(now, &delta.branch, identity, false, cache).await?;
        let store = table.loaded.store.clone();
        let (mut added, mut deleted) = split(&store, delta).await?;
        table.now.files.read_deletes(&store).await?;
        for (path, positions) in &mut deleted {
            if let Some(member) = table.now.files.get_mut(path) {
                let elsewhere = member.deleted() & &*positions;
                member.delete(positions);
                *positions = elsewhere;
            }
        }
        table.delete_moved(deleted).await?;
        if delta.expires_earlier {
            let stale = table.now.files.iter().filter(|member| !member.unwritten_deletes.is_empty());
            table.relocate(&stale.cloned().collect::<Vec<_>>()).await?;
        }
        let own = table.prepare().await?.pop().unwrap_or_default();
        added.extend(own.added);
        Ok(Delta { added, removed: own.removed, ..delta.clone() })
    }

    /// Deletes the rows that were at these positions, wherever they are now.
    async fn delete_moved(&mut self, moved: Positions) -> Result<()> {
        let (store, (fields, identity)) = (self.loaded.store.clone(), self.now.identity.projected());
        for (path, positions) in moved.into_iter().filter(|(_, positions)| !positions.is_empty()) {
            let file = describe(&store, &path).await?;
            let mut delete = |_, row: &[u8]| self.now.journal.delete(identity.hash(row, &mut self.scratch));
            read_rows(&store, &file, &fields, Some(&positions), &mut delete).await?;
            self.spill().await?;
        }
        self.flush().await
    }
}

/// Returns a delta's files that do not depend on earlier ones, and the earlier rows that it deletes.
async fn split(store: &Store, delta: &Delta) -> Result<(Vec<DataFile>, Positions)> {
    let new_data: HashSet<_> = delta.added.iter().filter(is_data).map(DataFile::file_path).collect();
    let mut independent: Vec<_> = delta.added.iter().filter(is_data).cloned().collect();
    let mut deleted = Positions::new();
    for file in delta.added.iter().filter(|file| !is_data(file)) {
        let positions = read_deletes(store, file).await?;
        match positions.keys().all(|path| new_data.contains(path.as_str())) {
            true => independent.push(file.clone()),
            false => deleted.extend(positions),
        }
    }
    for file in delta.removed.iter().filter(is_data) {
        deleted.entry(file.file_path().into()).or_default().insert_range(0..file.record_count());
    }
    for file in delta.removed.iter().filter(|file| !is_data(file)) {
        for (path, earlier) in read_deletes(store, file).await? {
            deleted.entry(path).and_modify(|positions| *positions -= earlier);
        }
    }
    Ok((independent, deleted))
}

/// Describes a data file that no manifest may name any more, as far as reading it needs.
async fn describe(store: &Store, path: &str) -> Result<DataFile> {
    let bytes = store.file_io().new_input(path).map_err(failure)?.metadata().await.map_err(failure)?.size;
    DataFileBuilder::default()
        .content(DataContentType::Data)
        .file_path(path.to_owned())
        .file_format(DataFileFormat::Parquet)
        .record_count(0)
        .file_size_in_bytes(bytes)
        .build()
        .map_err(|error| Error::stop(format!("cannot read {path}: {error}")))
}
