//! A run: an immutable file of entries in the order of their hashes.
//!
//! It holds blocks of entries, each with a checksum; then the first hash of each block, a JSON header, and a trailer
//! with their length and checksum. Nothing is synced, since whatever a crash has torn fails a checksum. The file is open
//! only while it is read.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use twox_hash::XxHash3_128;

use super::identity::{RowHash, Signature};

const VERSION: u32 = 1;
const ENTRY_BYTES: usize = 24;
const BLOCK_ENTRIES: usize = 128;
const WORD_BYTES: usize = 8;
const BLOCK_BYTES: usize = BLOCK_ENTRIES * ENTRY_BYTES + WORD_BYTES;
const TRAILER_BYTES: usize = 3 * WORD_BYTES;

/// Says that the row at a position of a data file has a hash.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry {
    pub(super) hash: RowHash,
    /// An index into the header's `files`.
    pub(super) file: u32,
    pub(super) position: u32,
}

impl Entry {
    fn read(bytes: &[u8; ENTRY_BYTES]) -> Self {
        let place = word(bytes, 2);
        Self { hash: RowHash(word(bytes, 0), word(bytes, 1)), file: (place >> 32) as u32, position: place as u32 }
    }

    fn put(self, out: &mut Vec<u8>) {
        for word in [self.hash.0, self.hash.1, u64::from(self.file) << 32 | u64::from(self.position)] {
            out.extend_from_slice(&word.to_le_bytes());
        }
    }
}

/// A data file of which a run has every row, deleted or not.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Covered {
    pub(super) path: String,
    pub(super) rows: u64,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Header {
    version: u32,
    pub(super) signature: Signature,
    pub(super) files: Vec<Covered>,
    pub(super) entries: u64,
}

pub(crate) struct Run {
    pub(super) path: PathBuf,
    pub(super) header: Header,
    /// The upper half of each block's first hash.
    fences: Vec<u64>,
}

fn word(bytes: &[u8], index: usize) -> u64 {
    bytes.as_chunks().0.get(index).map_or(0, |word| u64::from_le_bytes(*word))
}

/// The seed is the bytes' offset, so that a block in the wrong place fails too.
fn checksum(offset: u64, bytes: &[u8]) -> u64 {
    XxHash3_128::oneshot_with_seed(offset, bytes) as u64
}

fn damaged() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it is damaged, or of another version")
}

impl Run {
    pub(super) fn open(path: PathBuf) -> io::Result<Self> {
        let file = File::open(&path)?;
        let end = file.metadata()?.len().checked_sub(TRAILER_BYTES as u64).ok_or_else(damaged)?;
        let mut trailer = [0; TRAILER_BYTES];
        file.read_exact_at(&mut trailer, end)?;
        let (start, length) = (word(&trailer, 0), word(&trailer, 1));
        if start.checked_add(length) != Some(end) {
            return Err(damaged());
        }
        let mut footer = vec![0; length as usize];
        file.read_exact_at(&mut footer, start)?;
        if checksum(start, &footer) != word(&trailer, 2) {
            return Err(damaged());
        }
        let blocks = (start as usize).div_ceil(BLOCK_BYTES);
        let (fences, header) = footer.split_at_checked(blocks * WORD_BYTES).ok_or_else(damaged)?;
        let header: Header = serde_json::from_slice(header)?;
        let fences = (0..blocks).map(|block| word(fences, block)).collect();
        (header.version == VERSION).then_some(Self { path, header, fences }).ok_or_else(damaged)
    }

    pub(super) fn reader(&self) -> io::Result<Reader<'_>> {
        Ok(Reader { run: self, file: File::open(&self.path)?, block: None, bytes: Vec::new(), next: 0 })
    }

    pub(super) fn remove(&self) {
        _ = std::fs::remove_file(&self.path);
    }
}

/// Reads a run's entries in order, from its start or from a hash.
pub(super) struct Reader<'a> {
    run: &'a Run,
    file: File,
    /// The block whose entries `bytes` holds.
    block: Option<usize>,
    bytes: Vec<u8>,
    /// The next entry of that block.
    next: usize,
}

impl Reader<'_> {
    fn load(&mut self, block: usize) -> io::Result<()> {
        self.next = 0;
        if self.block == Some(block) {
            return Ok(());
        }
        let entries = (self.run.header.entries as usize).saturating_sub(block * BLOCK_ENTRIES).min(BLOCK_ENTRIES);
        let (offset, length) = ((block * BLOCK_BYTES) as u64, entries * ENTRY_BYTES);
        self.block = None;
        self.bytes.resize(length + WORD_BYTES, 0);
        self.file.read_exact_at(&mut self.bytes, offset)?;
        if checksum(offset, &self.bytes[..length]) != word(&self.bytes[length..], 0) {
            return Err(damaged());
        }
        self.block = Some(block);
        Ok(())
    }

    /// Goes to the first entry whose hash is not less than this one.
    pub(super) fn seek(&mut self, hash: RowHash) -> io::Result<()> {
        if !self.run.fences.is_empty() {
            self.load(self.run.fences.partition_point(|fence| *fence < hash.0).saturating_sub(1))?;
            self.next = self.bytes.as_chunks().0.partition_point(|entry| Entry::read(entry).hash < hash);
        }
        Ok(())
    }

    pub(super) fn next_entry(&mut self) -> io::Result<Option<Entry>> {
        loop {
            if let Some(bytes) = self.bytes.as_chunks().0.get(self.next) {
                self.next += 1;
                return Ok(Some(Entry::read(bytes)));
            }
            match self.block.map_or(0, |block| block + 1) {
                block if block < self.run.fences.len() => self.load(block)?,
                _ => return Ok(None),
            }
        }
    }
}

/// Writes a run from entries that come in order.
pub(super) struct Writer {
    path: PathBuf,
    out: BufWriter<File>,
    block: Vec<u8>,
    offset: u64,
    entries: u64,
    fences: Vec<u64>,
}

impl Writer {
    pub(super) fn create(folder: &Path) -> io::Result<Self> {
        std::fs::create_dir_all(folder)?;
        let path = folder.join(format!("{}.run", uuid::Uuid::now_v7()));
        let out = BufWriter::with_capacity(32 * BLOCK_BYTES, File::create_new(&path)?);
        Ok(Self { path, out, block: Vec::with_capacity(BLOCK_BYTES), offset: 0, entries: 0, fences: Vec::new() })
    }

    pub(super) fn push(&mut self, entry: Entry) -> io::Result<()> {
        if self.block.len() == BLOCK_ENTRIES * ENTRY_BYTES {
            self.end_block()?;
        }
        if self.block.is_empty() {
            self.fences.push(entry.hash.0);
        }
        entry.put(&mut self.block);
        self.entries += 1;
        Ok(())
    }

    fn end_block(&mut self) -> io::Result<()> {
        let checksum = checksum(self.offset, &self.block);
        self.block.extend_from_slice(&checksum.to_le_bytes());
        self.out.write_all(&self.block)?;
        self.offset += self.block.len() as u64;
        self.block.clear();
        Ok(())
    }

    pub(super) fn finish(mut self, signature: Signature, files: Vec<Covered>) -> io::Result<Run> {
        if !self.block.is_empty() {
            self.end_block()?;
        }
        let header = Header { version: VERSION, signature, files, entries: self.entries };
        let mut footer: Vec<u8> = self.fences.iter().flat_map(|fence| fence.to_le_bytes()).collect();
        serde_json::to_writer(&mut footer, &header)?;
        self.out.write_all(&footer)?;
        for word in [self.offset, footer.len() as u64, checksum(self.offset, &footer)] {
            self.out.write_all(&word.to_le_bytes())?;
        }
        self.out.flush()?;
        Ok(Run { path: self.path, header, fences: self.fences })
    }
}
