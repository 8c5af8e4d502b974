//! Changes or deletes rows by their values, and moves rows to new files.

use std::rc::Rc;

use iceberg::spec::DataFile;
use roaring::RoaringTreemap;
use txtrail_runtime::Result;

use super::file_set::Member;
use super::journal::Journal;
use super::resolve::Kept;
use super::write::FILE_BYTES;
use super::{Start, Table};
use crate::snapshot::{LOAD, live_files};

/// What is to become of a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Edit {
    Keep,
    /// The row that was written to the buffer takes its place.
    Changed,
    Delete,
}

/// Takes a row, and an empty buffer for what replaces it.
type Editor<'a> = dyn FnMut(&[u8], &mut Vec<u8>) -> Result<Edit> + 'a;

impl Table {
    /// Shows `edit` every row of the files that `which` chooses, and returns how many it changed or deleted. With `purges`,
    /// none of those files keeps a deleted row, and the commit expires all earlier snapshots.
    pub async fn rewrite(
        &mut self,
        which: &dyn Fn(&DataFile) -> bool,
        edit: &mut Editor<'_>,
        purges: bool,
    ) -> Result<u64> {
        self.flush().await?;
        self.finish_uploads().await?;
        self.read_statistics().await?;
        self.now.files.read_deletes(&self.loaded.store).await?;
        let chosen = self.now.files.iter().filter(|member| !member.has_statistics || which(&member.file));
        let (chosen, schema): (Vec<_>, _) = (chosen.cloned().collect(), self.now.schema.clone());
        let (mut count, mut changed, mut stale) = (0, Vec::new(), Vec::new());
        for mut member in chosen {
            let (mut edited, mut journal) = (RoaringTreemap::new(), self.now.journal.clone());
            let mut each = |position, row: &[u8]| {
                changed.clear();
                match edit(row, &mut changed)? {
                    Edit::Keep => return Ok(()),
                    Edit::Changed => journal.load(&changed)?,
                    Edit::Delete => {}
                }
                edited.insert(position);
                Ok(())
            };
            self.read_live(&member, schema.as_struct().fields(), &mut each).await?;
            self.now.journal = journal;
            if !edited.is_empty() {
                count += edited.len();
                member.delete(&edited);
                self.now.files.add(member.clone());
                self.now.uncommitted.changes_rows = true;
                self.spill().await?;
            }
            if purges && !member.deleted().is_empty() {
                stale.push(member);
            }
        }
        self.now.uncommitted.purges |= purges;
        self.relocate(&stale).await?;
        Ok(count)
    }

    /// Deletes all rows of the files that `which` chooses by their partitions, and returns how many. It reads no row, and
    /// leaves those that are in no file yet.
    pub async fn remove_files(&mut self, which: &dyn Fn(&DataFile) -> bool) -> Result<u64> {
        let chosen: Vec<_> = self.now.files.iter().filter(|member| which(&member.file)).cloned().collect();
        if chosen.is_empty() {
            return Ok(0);
        }
        self.now.files.read_deletes(&self.loaded.store).await?;
        self.now.uncommitted.changes_rows = true;
        chosen.iter().for_each(|member| self.now.files.remove(member.path()));
        Ok(chosen.iter().map(|member| member.file.record_count().saturating_sub(member.deleted().len())).sum())
    }

    /// Moves the live rows of these files to new ones. Their delete files must have been read.
    pub(super) async fn relocate(&mut self, members: &[Member]) -> Result<()> {
        let (schema, mut rows) = (self.now.schema.clone(), Journal::new(&self.cache));
        for (index, member) in members.iter().enumerate() {
            self.read_live(member, schema.as_struct().fields(), &mut |_, row| rows.load(row)).await?;
            self.now.files.remove(member.path());
            self.now.uncommitted.compacts = true;
            if rows.bytes >= FILE_BYTES || index + 1 == members.len() {
                self.write(&std::mem::replace(&mut rows, Journal::new(&self.cache)), &Kept::ALL).await?;
            }
        }
        Ok(())
    }

    /// Gives the committed files their statistics back, until the next commit.
    pub(super) async fn read_statistics(&mut self) -> Result<()> {
        if self.now.files.iter().all(|member| member.has_statistics) {
            return Ok(());
        }
        let live = match &self.now.uncommitted.start {
            Start::Adopted { table, .. } => live_files(table, LOAD).await?,
            _ => live_files(&self.loaded, &self.branch).await?,
        };
        for live in live {
            if let Some(member) = self.now.files.get_mut(live.file.file_path()) {
                (member.file, member.has_statistics) = (Rc::new(live.file), true);
            }
        }
        Ok(())
    }
}
