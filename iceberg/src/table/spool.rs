//! Bytes that are appended in memory and go to disk when memory is short. No record is split between two chunks.

use std::borrow::Cow;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::rc::Rc;

use txtrail_runtime::{Error, Result};

use super::cache::Cache;

/// Chunks begin small, since there may be thousands of spools.
const FIRST_CHUNK_BYTES: usize = 2 << 10;
const MAX_CHUNK_BYTES: usize = 64 << 10;

enum Chunk {
    Memory(Vec<u8>),
    Disk { file: Rc<File>, offset: u64, length: usize },
}

pub(super) struct Spool {
    cache: Cache,
    chunks: Vec<Chunk>,
    length: usize,
    memory_bytes: usize,
}

impl Spool {
    pub(super) fn new(cache: Cache) -> Self {
        Self { cache, chunks: Vec::new(), length: 0, memory_bytes: 0 }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        self.memory_bytes
    }

    fn account(&mut self, freed: usize, taken: usize) {
        self.memory_bytes = self.memory_bytes + taken - freed;
        self.cache.account(freed, taken);
    }

    /// Appends the record that the parts make up, and tells whether that took more memory.
    pub(super) fn append(&mut self, parts: [&[u8]; 3]) -> bool {
        let length: usize = parts.iter().map(|part| part.len()).sum();
        self.length += length;
        if let Some(Chunk::Memory(last)) = self.chunks.last_mut()
            && last.capacity() - last.len() >= length
        {
            parts.iter().for_each(|part| last.extend_from_slice(part));
            return false;
        }
        let mut chunk = Vec::with_capacity(self.memory_bytes.clamp(FIRST_CHUNK_BYTES, MAX_CHUNK_BYTES).max(length));
        parts.iter().for_each(|part| chunk.extend_from_slice(part));
        self.account(0, chunk.capacity());
        self.chunks.push(Chunk::Memory(chunk));
        true
    }

    pub(super) fn truncate(&mut self, length: usize) {
        while self.length > length
            && let Some(last) = self.chunks.last_mut()
        {
            let excess = self.length - length;
            let (had, freed) = match last {
                Chunk::Memory(bytes) => {
                    let had = bytes.len();
                    bytes.truncate(had.saturating_sub(excess));
                    (had, bytes.capacity())
                }
                Chunk::Disk { length, .. } => (std::mem::replace(length, length.saturating_sub(excess)), 0),
            };
            self.length -= had.min(excess);
            if had <= excess {
                self.chunks.pop();
                self.account(freed, 0);
            }
        }
    }

    pub(super) fn evict(&mut self) -> Result<()> {
        for index in 0..self.chunks.len() {
            if let Chunk::Memory(bytes) = &self.chunks[index] {
                let ((file, offset), length, freed) = (self.cache.overflow(bytes)?, bytes.len(), bytes.capacity());
                self.chunks[index] = Chunk::Disk { file, offset, length };
                self.account(freed, 0);
            }
        }
        Ok(())
    }

    /// Returns a chunk's records, or none past the last chunk.
    pub(super) fn chunk(&self, index: usize) -> Result<Option<Cow<'_, [u8]>>> {
        Ok(match self.chunks.get(index) {
            None => None,
            Some(Chunk::Memory(bytes)) => Some(Cow::Borrowed(bytes)),
            Some(Chunk::Disk { file, offset, length }) => {
                let mut bytes = vec![0; *length];
                file.read_exact_at(&mut bytes, *offset).map_err(|error| {
                    Error::stop(format!("cannot read a temporary file: {error}"))
                        .help("check the disk of the sink's `cache_dir`, and start again")
                })?;
                Some(Cow::Owned(bytes))
            }
        })
    }
}

impl Drop for Spool {
    fn drop(&mut self) {
        self.cache.account(self.memory_bytes, 0);
    }
}
