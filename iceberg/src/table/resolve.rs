//! Finds the rows that a journal's changes name.

use roaring::RoaringTreemap;
use txtrail_runtime::{Error, Result};

use super::Table;
use super::journal::Journal;
use super::net::{Change, net};
use crate::keymap::{self, Builder, Wanted, cannot_write};

/// The key map is rebuilt when a part of it cannot be read, which a second process can cause for a moment.
const LOOK_UP_TRIES: usize = 4;

/// Tells for each of a journal's records whether its row stays. None means that all do.
pub(super) struct Kept(Option<Vec<bool>>);

impl Kept {
    pub(super) const ALL: Self = Self(None);

    pub(super) fn has(&self, number: u32) -> bool {
        self.0.as_ref().is_none_or(|kept| kept[number as usize])
    }
}

impl Table {
    /// Takes the journal, and marks the rows of files that it deletes or replaces. The caller must add the kept rows.
    pub(super) async fn resolve(&mut self) -> Result<(Journal, Kept)> {
        let journal = std::mem::replace(&mut self.now.journal, Journal::new(&self.cache));
        if !journal.needs_netting {
            return Ok((journal, Kept::ALL));
        }
        let stored: u64 = self.now.files.iter().map(|member| member.file.record_count()).sum();
        let _room = self.cache.room_to_net(stored + u64::from(journal.records)).await?;
        let mut changes = Vec::with_capacity(journal.records as usize);
        journal.read(|record| {
            let hash = record.hash.unwrap_or_else(|| self.now.identity.hash(record.row, &mut self.scratch));
            changes.push(Change { hash, number: record.number, operation: record.operation });
            Ok(())
        })?;
        let mut net = net(changes, self.now.is_unique);
        let found = self.locate(&mut net.wanted, |_, _, _| {}).await?;
        if found.iter().any(|positions| !positions.is_empty()) {
            let deleted = self.now.files.iter_mut().zip(&found).filter(|(_, positions)| !positions.is_empty());
            deleted.for_each(|(member, positions)| member.delete(positions));
            self.now.uncommitted.changes_rows = true;
        }
        let conflicts = net.conflicts();
        self.now.conflicts.missing += conflicts.missing;
        self.now.conflicts.replaced += conflicts.replaced;
        let mut kept = vec![false; journal.records as usize];
        net.kept.iter().for_each(|number| kept[*number as usize] = true);
        Ok((journal, Kept(Some(kept))))
    }

    /// Makes the kept rows the journal, which then has only loads.
    pub(super) fn keep_waiting(&mut self, journal: Journal, kept: &Kept) -> Result<()> {
        if !journal.needs_netting {
            self.now.journal = journal;
            return Ok(());
        }
        journal.read(|record| if kept.has(record.number) { self.now.journal.load(record.row) } else { Ok(()) })
    }

    /// Finds rows of files that are not deleted, and counts `wanted` down. It returns their positions for each file, and
    /// tells `each` the index of the hash, the file's slot and the position.
    pub(super) async fn locate(
        &mut self,
        wanted: &mut [Wanted],
        mut each: impl FnMut(usize, usize, u64),
    ) -> Result<Vec<RoaringTreemap>> {
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        self.finish_uploads().await?;
        let (files, identity) = (self.now.files.clone(), self.now.identity.clone());
        files.read_deletes(&self.loaded.store).await?;
        let slots = files.slots();
        self.key_map.tidy(&identity, &slots, false).await?;
        let deleted: Vec<Vec<_>> = files.iter().map(|member| member.deleted_parts().collect()).collect();
        let mut found = vec![RoaringTreemap::new(); slots.len()];
        let mut take = |index, slot: usize, position| {
            let is_taken = !deleted[slot].iter().any(|part| part.contains(position)) && found[slot].insert(position);
            if is_taken {
                each(index, slot, position);
            }
            is_taken
        };
        for _ in 0..LOOK_UP_TRIES {
            if self.map_files().await? && self.key_map.look_up(&identity, &slots, wanted, &mut take) {
                return Ok(found);
            }
        }
        Err(Error::transient(format!("cannot read the key map in {}", self.key_map.folder().display()))
            .help("check that disk, or set the sink's `cache_dir` to another folder"))
    }

    /// Reads the identities of the files that the key map lacks. Returns false if it still lacks any.
    async fn map_files(&mut self) -> Result<bool> {
        let covered = self.key_map.covered(&self.now.identity);
        let mut unmapped: Vec<_> =
            self.now.files.iter().filter(|member| !covered.contains(member.path())).cloned().collect();
        let (fields, identity) = self.now.identity.projected();
        let (folder, mut scratch) = (self.key_map.folder().to_owned(), Vec::new());
        while !unmapped.is_empty() {
            let mut builder: Builder = self.key_map.builder(&identity);
            while !builder.is_full()
                && let Some(member) = unmapped.pop()
            {
                let mut push = |_, row: &[u8]| {
                    builder.push(identity.hash(row, &mut scratch)).map_err(|error| cannot_write(&folder, &error))
                };
                self.read_file(&member.file, &fields, None, &mut push).await?;
                builder.end_file(member.path());
            }
            match keymap::finish(builder, &folder).await? {
                None => return Ok(false),
                run => self.key_map.add(run),
            }
        }
        Ok(true)
    }
}
