//! Says what the next commit does to a table, and takes the table on from that commit.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};
use iceberg::spec::DataFile;
use txtrail_runtime::Result;

use super::file_set::{DeleteFile, FileSet, Member, REQUESTS_AT_ONCE};
use super::{Start, Table, Uncommitted};
use crate::catalog::Loaded;
use crate::files::write_deletes;
use crate::keymap::KeyMap;
use crate::snapshot::{Delta, LOAD, MAIN};

/// A delete file with this many positions stays beside a second one, until that has an eighth as many.
const LARGE_DELETE_FILE_ROWS: u64 = 4096;
const LARGE_DELETE_FILE_RATIO: u64 = 8;

impl Table {
    /// Writes all files that the next commit needs, and returns what it is to do. It returns none if nothing changed.
    pub async fn prepare(&mut self) -> Result<Vec<Delta>> {
        self.flush().await?;
        self.finish_uploads().await?;
        let start = match &self.now.uncommitted.start {
            Start::Committed => self.committed.clone(),
            Start::Cleared => FileSet::default(),
            Start::Adopted { files, .. } => files.clone(),
        };
        self.write_delete_files(&start).await?;
        let (added, removed) = difference(&start, &self.now.files);
        let uncommitted = &self.now.uncommitted;
        let mut delta = Delta {
            branch: self.branch.clone(),
            schema: (uncommitted.changes_schema || self.branch != MAIN).then(|| self.now.schema.clone()),
            identity: self.now.identity.field_ids(),
            clears: matches!(uncommitted.start, Start::Cleared),
            adopts_load: matches!(uncommitted.start, Start::Adopted { .. }),
            is_rewrite: !(uncommitted.changes_rows || uncommitted.changes_schema || uncommitted.purges),
            expires_earlier: uncommitted.purges,
            drops_branch: false,
            added,
            removed,
        };
        let changes_files = !delta.added.is_empty() || !delta.removed.is_empty();
        let drop_load = Delta { branch: LOAD.into(), drops_branch: true, ..Delta::default() };
        let mut deltas = Vec::new();
        if uncommitted.ends_load && self.branch == LOAD && !changes_files {
            delta = drop_load;
        } else if uncommitted.ends_load && self.branch == MAIN && !delta.adopts_load {
            deltas.push(drop_load);
        }
        let replaces = delta.clears || delta.adopts_load || delta.drops_branch;
        if changes_files || replaces || uncommitted.changes_schema || uncommitted.purges {
            deltas.push(delta);
        }
        self.prepared = Some(changes_files);
        Ok(deltas)
    }

    /// Writes the unwritten deletes, and drops the files that have no row left.
    ///
    /// `redo` relies on two things. A new delete file's positions are new, or are in a delete file that this delta
    /// removes. And a data file goes together with all its delete files, so those that it shares are first split up.
    async fn write_delete_files(&mut self, start: &FileSet) -> Result<()> {
        let files = self.now.files.clone();
        let is_touched =
            |member: &&Member| files.get(member.path()).is_none_or(|now| !now.unwritten_deletes.is_empty());
        let has_shared = |member: &Member| member.deletes.iter().any(|deletes| deletes.is_shared);
        let splits = start.iter().filter(is_touched).any(has_shared);
        let due: Vec<_> = files.iter().filter(|member| is_touched(member) || splits && has_shared(member)).collect();
        if !due.is_empty() {
            files.read_deletes(&self.loaded.store).await?;
        }
        let writes = stream::iter(&due).map(|member| with_delete_file(&self.loaded, member));
        let written: Vec<_> = writes.buffered(REQUESTS_AT_ONCE).try_collect().await?;
        for (before, after) in due.iter().zip(written) {
            match after {
                Some(after) => self.now.files.add(after),
                None => self.now.files.remove(before.path()),
            }
        }
        Ok(())
    }

    /// Takes the table as the catalog has it after a commit, or after upkeep.
    pub async fn committed(&mut self, now: Loaded) -> Result<()> {
        let before = self.loaded.metadata.snapshot_for_ref(&self.branch).map(|snapshot| snapshot.snapshot_id());
        let head = now.metadata.snapshot_for_ref(&self.branch);
        let is_unmoved = head.map(|head| head.snapshot_id()) == before;
        let prepared = self.prepared.take();
        if prepared.is_none() && (is_unmoved || self.is_dirty()) {
            // Uncommitted changes stay with the snapshot that they were made on, so that their commit meets the conflict.
            if is_unmoved {
                self.loaded = now;
            }
            return Ok(());
        }
        // The manifests need not be read if the delta was applied as it is. A compaction may have been given up.
        let is_next = self.now.uncommitted.changes_rows
            && head.is_some_and(|head| head.parent_snapshot_id() == before && now.owns(head.manifest_list()));
        let is_known = matches!(self.now.uncommitted.start, Start::Committed)
            && if prepared == Some(true) { is_next } else { is_unmoved };

        let unnamed = self.unnamed_files().await;
        if is_known {
            self.now.files.iter_mut().for_each(|member| member.drop_statistics(&now));
        } else {
            self.now.files = FileSet::read(&now, &self.branch, &self.now.files).await?;
            // `redo` may have added to the key map, and merged it.
            self.key_map = KeyMap::open(self.key_map.folder().to_owned());
        }
        let Uncommitted { purges, .. } = std::mem::take(&mut self.now.uncommitted);
        (self.loaded, self.committed) = (now, self.now.files.clone());
        self.commits += 1;
        if !unnamed.is_empty() {
            self.loaded.store.delete(&unnamed).await?;
        }
        self.key_map.tidy(&self.now.identity, &self.committed.slots(), purges).await
    }

    /// Returns the files that were written since the last commit, and then rolled back or replaced.
    async fn unnamed_files(&mut self) -> Vec<String> {
        let mut paths = Vec::new();
        for upload in std::mem::take(&mut self.uploads) {
            if let Ok(written) = upload.await {
                paths.extend(written.files.iter().map(|file| file.file_path().to_owned()));
                self.key_map.add(written.run.clone());
            }
        }
        paths.retain(|path| self.now.files.get(path).is_none());
        paths
    }
}

/// Returns the data file with all its deletes in at most two files of its own, or none if no row is left.
async fn with_delete_file(table: &Loaded, member: &Member) -> Result<Option<Member>> {
    let mut positions = member.deleted();
    if positions.len() >= member.file.record_count() {
        return Ok(None);
    }
    let own = member.deletes.iter().filter(|deletes| !deletes.is_shared);
    let large =
        own.filter_map(|deletes| Some((deletes, deletes.positions.get()?.get(member.path())?))).find(|(_, kept)| {
            kept.len() >= LARGE_DELETE_FILE_ROWS.max(LARGE_DELETE_FILE_RATIO * (positions.len() - kept.len()))
        });
    let mut deletes = Vec::new();
    if let Some((file, kept)) = large {
        positions -= kept;
        deletes.push(file.clone());
    }
    if !positions.is_empty() {
        let file = write_deletes(table, &member.file, &positions).await?;
        let positions = OnceCell::from(HashMap::from([(member.path().to_owned(), positions)]));
        deletes.push(Rc::new(DeleteFile { file, is_shared: false, positions }));
    }
    Ok(Some(Member { deletes, unwritten_deletes: Rc::default(), ..member.clone() }))
}

/// Returns the files that were added, and those that were removed.
fn difference(before: &FileSet, after: &FileSet) -> (Vec<DataFile>, Vec<DataFile>) {
    let only_in = |one: &FileSet, other: &FileSet| {
        let data = one.iter().filter(|member| other.get(member.path()).is_none());
        let others = other.delete_files();
        let deletes = one.delete_files().into_iter().filter(|(path, _)| !others.contains_key(path));
        data.map(|member| (*member.file).clone()).chain(deletes.map(|(_, deletes)| deletes.file.clone())).collect()
    };
    (only_in(after, before), only_in(before, after))
}
