//! Makes a decided change again, after another engine has moved the rows that it deletes to other files.
//!
//! The delta's new data files are still right. Each row that it deletes is either where it was, or is read from its old file
//! and deleted by its identity.

use std::collections::{HashMap, HashSet};

use iceberg::spec::{DataContentType, DataFile};
use roaring::RoaringTreemap;
use txtrail_runtime::{Error, Result};

use super::{Cache, Table, branch_schema};
use crate::catalog::Loaded;
use crate::files::{read_deletes, read_rows};
use crate::snapshot::Delta;
use crate::store::Store;

fn is_data(file: &&DataFile) -> bool {
    file.content_type() == DataContentType::Data
}

impl Table {
    /// Returns a delta that changes the same rows as this one, in the table as it is now.
    pub async fn redo(now: Loaded, delta: &Delta, cache: &Cache) -> Result<Delta> {
        if delta.clears || delta.adopts_load || delta.drops_branch {
            return Ok(delta.clone());
        }
        // The delta's own key may be one that the earlier rows do not have yet.
        let identity = match delta.identity.is_empty() || delta.schema.is_some() {
            true => branch_schema(&now, &delta.branch)?.as_struct().fields().iter().map(|field| field.id).collect(),
            false => delta.identity.clone(),
        };
        let mut table = Self::open(now, &delta.branch, identity, false, cache).await?;
        let store = table.loaded.store.clone();
        let new_data: HashSet<_> = delta.added.iter().filter(is_data).map(DataFile::file_path).collect();
        let (mut added, mut deleted): (Vec<_>, _) = (delta.added.iter().filter(is_data).cloned().collect(), Vec::new());
        for file in delta.added.iter().filter(|file| !is_data(file)) {
            let positions = read_deletes(&store, file).await?;
            match positions.keys().all(|path| new_data.contains(path.as_str())) {
                true => added.push(file.clone()),
                false => deleted.extend(positions),
            }
        }
        if delta.is_rewrite && !table.has_inputs(delta, &deleted) {
            // Compaction is given up, since the other engine has done it.
            return Ok(Delta { added: Vec::new(), removed: Vec::new(), ..delta.clone() });
        }
        let removed = delta.removed.iter().filter(is_data);
        deleted.extend(removed.map(|file| (file.file_path().to_owned(), every_position(file))));

        let mut moved = Vec::new();
        for (path, positions) in deleted {
            match table.now.files.get_mut(&path) {
                Some(member) => member.delete(&positions),
                None => moved.push((path, positions)),
            }
        }
        table.delete_moved(delta, moved).await.map_err(|error| {
            error.context(format!("cannot finish a commit to {}, which another engine has changed", table.loaded.name))
        })?;
        if delta.expires_earlier {
            table.now.files.read_deletes(&store).await?;
            let stale = table.now.files.iter().filter(|member| !member.unwritten_deletes.is_empty());
            table.relocate(&stale.cloned().collect::<Vec<_>>()).await?;
        }
        let own = table.prepare().await?.pop().unwrap_or_default();
        added.extend(own.added);
        Ok(Delta { added, removed: own.removed, ..delta.clone() })
    }

    /// Tells whether the files that a compaction has read are still the table's, and have no other deletes.
    fn has_inputs(&self, delta: &Delta, deleted: &[(String, RoaringTreemap)]) -> bool {
        let removed: HashSet<_> = delta.removed.iter().map(DataFile::file_path).collect();
        let is_unchanged = |file: &DataFile| {
            let member = self.now.files.get(file.file_path());
            member.is_some_and(|member| member.deletes.iter().all(|deletes| removed.contains(deletes.file.file_path())))
        };
        delta.removed.iter().filter(is_data).all(is_unchanged)
            && deleted.iter().all(|(path, _)| self.now.files.get(path).is_some())
    }

    /// Deletes the rows that were at these positions of files that the table no longer has.
    async fn delete_moved(&mut self, delta: &Delta, moved: Vec<(String, RoaringTreemap)>) -> Result<()> {
        if moved.is_empty() {
            return Ok(());
        }
        let store = self.loaded.store.clone();
        let moved: HashMap<_, _> = moved.into_iter().collect();
        let mut earlier = HashMap::<String, RoaringTreemap>::new();
        for file in delta.removed.iter().filter(|file| !is_data(file)) {
            if file.referenced_data_file().is_none_or(|path| moved.contains_key(&path)) {
                expect_unexpired(&store, file).await?;
                for (path, positions) in read_deletes(&store, file).await? {
                    *earlier.entry(path).or_default() |= positions;
                }
            }
        }
        let (fields, identity) = self.now.identity.projected();
        for (path, positions) in moved {
            let positions = positions - earlier.remove(&path).unwrap_or_default();
            let file = describe(&store, &path).await?;
            let mut delete = |_, row: &[u8]| self.now.journal.delete(identity.hash(row, &mut self.scratch));
            read_rows(&store, &file, &fields, Some(&positions), &mut delete).await?;
            self.spill().await?;
        }
        self.flush().await
    }
}

fn every_position(file: &DataFile) -> RoaringTreemap {
    let mut positions = RoaringTreemap::new();
    positions.insert_range(0..file.record_count());
    positions
}

/// Describes a data file that no manifest names any more, as far as reading it needs.
async fn describe(store: &Store, path: &str) -> Result<DataFile> {
    let file = |bytes| {
        iceberg::spec::DataFileBuilder::default()
            .content(DataContentType::Data)
            .file_path(path.to_owned())
            .file_format(iceberg::spec::DataFileFormat::Parquet)
            .record_count(0)
            .file_size_in_bytes(bytes)
            .build()
            .map_err(|error| Error::stop(format!("cannot read {path}: {error}")))
    };
    expect_unexpired(store, &file(0)?).await?;
    let input = store.file_io().new_input(path).map_err(crate::store::failure)?;
    file(input.metadata().await.map_err(crate::store::failure)?.size)
}

async fn expect_unexpired(store: &Store, file: &DataFile) -> Result<()> {
    match store.file_io().exists(file.file_path()).await.map_err(crate::store::failure)? {
        true => Ok(()),
        false => Err(Error::stop(format!("the file {} has been removed", file.file_path()))
            .help("drop the table in the catalog and run `txtrail reload` for it; leave the expiry of snapshots to txtrail")),
    }
}
