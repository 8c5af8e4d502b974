//! Keeps a table's files few and their deleted rows a small share, while rewriting each row only a few times.

use std::collections::HashMap;

use iceberg::spec::{Literal, PrimitiveLiteral, Struct};
use txtrail_runtime::Result;

use super::Table;
use super::file_set::Member;
use super::tiers::smallest_tier;
use super::write::FILE_BYTES;

/// A file with this many bytes of live rows is merged with no other.
const FULL_BYTES: u64 = FILE_BYTES as u64 / 3;
/// Files of up to this size count as equally small, since opening one costs a reader more than its rows do.
const SMALL_BYTES: u64 = 512 << 10;
const TIER_RATIO: u64 = 3;
const FILES_PER_MERGE: usize = 3;
/// A file is rewritten once one in this many of its rows is deleted.
const DELETED_ONE_IN: u64 = 5;
/// One call rewrites about this much, or one file.
const SHARE_BYTES: u64 = 4 * FILE_BYTES as u64;
const SHARE_FILES: usize = 256;

struct Candidate<'a> {
    member: &'a Member,
    /// An estimate of its live rows' size in memory.
    bytes: u64,
    is_sparse: bool,
}

impl Table {
    /// Rewrites a bounded share of the files that are small or have many deleted rows. The rows stay the same.
    pub async fn compact(&mut self) -> Result<()> {
        self.finish_uploads().await?;
        let files = self.now.files.clone();
        if files.iter().flat_map(|member| &member.deletes).any(|deletes| deletes.is_shared) {
            files.read_deletes(&self.loaded.store).await?;
        }
        let mut partitions = HashMap::<&Struct, Vec<Candidate>>::new();
        for member in files.iter() {
            partitions.entry(member.file.partition()).or_default().push(self.candidate(member));
        }
        let today = partitions.keys().filter_map(|partition| day(partition)).max();
        let (mut bytes_left, mut files_left) = (SHARE_BYTES, SHARE_FILES);
        for (partition, candidates) in partitions {
            let mut group = Vec::new();
            for candidate in choose(candidates, day(partition).is_some_and(|day| Some(day) < today)) {
                if bytes_left > 0 && files_left > 0 {
                    (bytes_left, files_left) = (bytes_left.saturating_sub(candidate.bytes), files_left - 1);
                    group.push(candidate.member.clone());
                }
            }
            if !group.is_empty() {
                files.read_deletes(&self.loaded.store).await?;
                self.relocate(&group).await?;
            }
        }
        Ok(())
    }

    fn candidate<'a>(&self, member: &'a Member) -> Candidate<'a> {
        let rows = member.file.record_count().max(1);
        let written = member.deletes.iter().map(|deletes| match deletes.positions.get() {
            Some(positions) => positions.get(member.path()).map_or(0, |positions| positions.len()),
            None => deletes.file.record_count(),
        });
        let deleted = rows.min(written.sum::<u64>() + member.unwritten_deletes.len());
        // A guess that is too low costs one rewrite, which measures the rows.
        let guess = || match self.written.bytes.checked_div(self.written.rows) {
            None => 8 * member.file.file_size_in_bytes(),
            Some(mean) => member.file.file_size_in_bytes().max(rows * mean),
        };
        let bytes = member.row_bytes.unwrap_or_else(guess).div_ceil(rows) * (rows - deleted);
        Candidate { member, bytes, is_sparse: deleted * DELETED_ONE_IN >= rows }
    }
}

fn day(partition: &Struct) -> Option<i32> {
    match partition.fields() {
        [Some(Literal::Primitive(PrimitiveLiteral::Int(day)))] => Some(*day),
        _ => None,
    }
}

/// Chooses the files of one partition to rewrite. A day that is past gets no more rows, so all its small files are merged.
fn choose(mut candidates: Vec<Candidate>, is_past: bool) -> Vec<Candidate> {
    candidates.sort_by_key(|candidate| candidate.bytes);
    let sizes: Vec<_> =
        candidates.iter().map(|candidate| candidate.bytes).take_while(|bytes| *bytes < FULL_BYTES).collect();
    let tier = if is_past { sizes.len() } else { smallest_tier(&sizes, SMALL_BYTES, TIER_RATIO) };
    // Small files wait for each other even if they are sparse, or a small table would be rewritten after every commit.
    let is_due = |candidate: &Candidate| candidate.is_sparse && (is_past || candidate.bytes > SMALL_BYTES / 8);
    let merges = tier >= if is_past { 2 } else { FILES_PER_MERGE } || candidates.iter().any(is_due);
    let chosen = candidates.into_iter().enumerate().filter(|(index, candidate)| *index < tier || candidate.is_sparse);
    chosen.filter(|_| merges).map(|(_, candidate)| candidate).collect()
}
