//! Turns rows into data files, which are encoded and stored while the next rows come.

use std::rc::Rc;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::{LocalBoxFuture, Shared};
use iceberg::spec::DataFile;
use tokio::sync::OwnedSemaphorePermit;
use txtrail_runtime::{Error, Result};

use super::Table;
use super::file_set::Member;
use super::journal::{Cursor, Journal, Record};
use super::resolve::Kept;
use crate::files::write_data;
use crate::keymap::{self, Builder, Run, cannot_write};

/// A journal of this size is written. Sizes here are those of rows in memory, which a file holds in far less.
pub(super) const FILE_BYTES: usize = 32 << 20;
/// It is a little more, so that the batch that fills a journal makes no second file.
pub(super) const MAX_FILE_BYTES: usize = 40 << 20;
/// This bounds the memory that netting takes, which does not depend on the size of a row.
pub(super) const MAX_NETTED_RECORDS: u32 = 400_000;
/// This bounds it for the first change that follows a load of tiny rows.
const MAX_LOADED_RECORDS: u32 = 1_500_000;

/// How much a table has written since it was opened, from which the size of other rows is guessed.
#[derive(Clone, Copy, Default)]
pub(super) struct Volume {
    pub(super) rows: u64,
    pub(super) bytes: u64,
}

pub(super) struct Written {
    pub(super) files: Vec<DataFile>,
    pub(super) run: Option<Arc<Run>>,
    row_bytes: u64,
}

/// Files on their way to the store. A savepoint shares the future, and so need not wait for it.
pub(super) type Upload = Shared<LocalBoxFuture<'static, Result<Rc<Written>>>>;

impl Table {
    /// Writes files if much is waiting. Call it after each batch.
    pub async fn spill(&mut self) -> Result<()> {
        let journal = &self.now.journal;
        let max_records = if journal.needs_netting { MAX_NETTED_RECORDS } else { MAX_LOADED_RECORDS };
        if journal.bytes >= FILE_BYTES || journal.records >= max_records {
            let (journal, kept) = self.resolve().await?;
            let (mut rows, mut bytes) = (0, 0);
            if journal.needs_netting {
                journal.read(|record| {
                    if kept.has(record.number) {
                        (rows, bytes) = (rows + 1, bytes + record.row.len());
                    }
                    Ok(())
                })?;
            }
            // Where the same rows change again and again, they go on waiting.
            match journal.needs_netting && bytes < FILE_BYTES / 8 && rows < MAX_NETTED_RECORDS / 4 {
                true => self.keep_waiting(journal, &kept)?,
                false => self.write_changes(&journal, &kept).await?,
            }
        }
        if self.now.uploads.last().is_some_and(|upload| upload.clone().now_or_never().is_none()) {
            // Uploads share this thread between their turns on another.
            tokio::task::yield_now().await;
        }
        Ok(())
    }

    /// Empties the journal. The files may still be on their way.
    pub(super) async fn flush(&mut self) -> Result<()> {
        if self.now.journal.records == 0 {
            return Ok(());
        }
        let (journal, kept) = self.resolve().await?;
        self.write_changes(&journal, &kept).await
    }

    async fn write_changes(&mut self, journal: &Journal, kept: &Kept) -> Result<()> {
        let bytes = self.write(journal, kept).await?;
        self.now.uncommitted.written_bytes += bytes;
        self.now.uncommitted.changes_rows |= bytes > 0;
        Ok(())
    }

    /// Starts to write a journal's kept rows, in files of about equal size. Returns the rows' size.
    pub(super) async fn write(&mut self, journal: &Journal, kept: &Kept) -> Result<u64> {
        // A table that has only been loaded needs no key map yet. Rows of several partitions change their order.
        let maps = !self.now.identity.is_empty()
            && (journal.needs_netting || !self.key_map.is_empty())
            && self.loaded.metadata.default_partition_spec().is_unpartitioned();
        let file_bytes = journal.bytes.div_ceil(journal.bytes.div_ceil(MAX_FILE_BYTES).max(1));
        let (mut cursor, before, mut has_more) = (Cursor::default(), self.written.bytes, journal.records > 0);
        while has_more {
            let room = self.cache.room_to_encode(file_bytes).await?;
            let (mut rows, mut count) = (Vec::with_capacity(file_bytes + file_bytes / 16), 0);
            let mut builder = maps.then(|| self.key_map.builder(&self.now.identity));
            while has_more && rows.len() < file_bytes {
                has_more = journal.read_on(&mut cursor, &mut |record: Record| {
                    if !kept.has(record.number) {
                        return Ok(());
                    }
                    rows.extend_from_slice(record.row);
                    count += 1;
                    let Some(builder) = &mut builder else { return Ok(()) };
                    let hash = record.hash.unwrap_or_else(|| self.now.identity.hash(record.row, &mut self.scratch));
                    builder.push(hash).map_err(|error| cannot_write(self.key_map.folder(), &error))
                })?;
            }
            if count > 0 {
                self.written.rows += count;
                self.written.bytes += rows.len() as u64;
                self.upload(rows, builder, room);
                tokio::task::yield_now().await;
            }
        }
        Ok(self.written.bytes - before)
    }

    fn upload(&mut self, rows: Vec<u8>, builder: Option<Builder>, room: OwnedSemaphorePermit) {
        let (table, schema, folder) = (self.loaded.clone(), self.now.schema.clone(), self.key_map.folder().to_owned());
        let task = tokio::spawn(async move {
            let row_bytes = rows.len() as u64;
            let files = write_data(&table, &schema, rows.into()).await?;
            let mut run = None;
            if let (Some(mut builder), [file]) = (builder, &files[..]) {
                builder.end_file(file.file_path());
                run = keymap::finish(builder, &folder).await?;
            }
            drop(room);
            Ok(Written { files, run, row_bytes })
        });
        let upload = task.map(|joined| match joined {
            Ok(written) => written.map(Rc::new),
            Err(error) => Err(Error::stop(format!("cannot write a data file: {error}"))),
        });
        let upload = upload.boxed_local().shared();
        self.uploads.push(upload.clone());
        Rc::make_mut(&mut self.now.uploads).push(upload);
    }

    /// Waits for the files that are on their way, and makes them the table's.
    pub(super) async fn finish_uploads(&mut self) -> Result<()> {
        for upload in std::mem::take(&mut self.now.uploads).iter() {
            let written = upload.clone().await?;
            let rows: u64 = written.files.iter().map(DataFile::record_count).sum();
            for file in &written.files {
                let row_bytes = (written.row_bytes * file.record_count()).checked_div(rows);
                self.now.files.add(Member::new(file.clone(), row_bytes));
            }
            self.key_map.add(written.run.clone());
        }
        Ok(())
    }
}
