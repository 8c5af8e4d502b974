//! A table's changes that are in no file yet, in their order.

use std::cell::RefCell;
use std::rc::Rc;

use txtrail_runtime::{Error, Result};

use super::cache::Cache;
use super::spool::Spool;
use crate::keymap::{HASH_BYTES, RowHash};

/// A record is its operation, its row's length, its hash unless it is a load, and its row unless it is a delete.
const HEAD_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Operation {
    /// Adds a row, and replaces none.
    Load,
    /// Adds a row in place of any that has its key.
    Upsert,
    Delete,
}

pub(super) struct Record<'a> {
    /// It counts from 0.
    pub(super) number: u32,
    pub(super) operation: Operation,
    pub(super) hash: Option<RowHash>,
    pub(super) row: &'a [u8],
}

/// A place between two of a journal's chunks.
#[derive(Default)]
pub(super) struct Cursor {
    chunk: usize,
    records: u32,
}

/// A clone marks a length, which `rewind` returns to.
#[derive(Clone)]
pub(super) struct Journal {
    cache: Cache,
    spool: Rc<RefCell<Spool>>,
    pub(super) bytes: usize,
    pub(super) records: u32,
    /// It is false while the journal has only loads.
    pub(super) needs_netting: bool,
}

impl Journal {
    pub(super) fn new(cache: &Cache) -> Self {
        Self { cache: cache.clone(), spool: cache.new_spool(), bytes: 0, records: 0, needs_netting: false }
    }

    pub(super) fn load(&mut self, row: &[u8]) -> Result<()> {
        self.append(Operation::Load, &[], row)
    }

    pub(super) fn upsert(&mut self, hash: RowHash, row: &[u8]) -> Result<()> {
        self.append(Operation::Upsert, &hash.to_bytes(), row)
    }

    pub(super) fn delete(&mut self, hash: RowHash) -> Result<()> {
        self.append(Operation::Delete, &hash.to_bytes(), &[])
    }

    fn append(&mut self, operation: Operation, hash: &[u8], row: &[u8]) -> Result<()> {
        let length = u32::try_from(row.len())
            .map_err(|_| Error::stop("a row has more than 4 GiB").help("leave its largest column out of this sink"))?;
        let mut head = [operation as u8; HEAD_BYTES];
        head[1..].copy_from_slice(&length.to_le_bytes());
        let grew = self.spool.borrow_mut().append([&head, hash, row]);
        self.bytes += HEAD_BYTES + hash.len() + row.len();
        self.records += 1;
        self.needs_netting |= operation != Operation::Load;
        if grew { self.cache.keep_budget() } else { Ok(()) }
    }

    /// Forgets what clones have appended since this one was made.
    pub(super) fn rewind(&self) {
        self.spool.borrow_mut().truncate(self.bytes);
    }

    /// Reads the next chunk's records. Returns false if there was none.
    pub(super) fn read_on(&self, cursor: &mut Cursor, each: &mut impl FnMut(Record) -> Result<()>) -> Result<bool> {
        let spool = self.spool.borrow();
        let Some(chunk) = spool.chunk(cursor.chunk)? else { return Ok(false) };
        let mut rest = &chunk[..];
        while !rest.is_empty() {
            let record = take_record(&mut rest, cursor.records).ok_or_else(|| {
                Error::stop("a temporary file is damaged")
                    .help("check the disk of the sink's `cache_dir`, and start again")
            })?;
            each(record)?;
            cursor.records += 1;
        }
        cursor.chunk += 1;
        Ok(true)
    }

    pub(super) fn read(&self, mut each: impl FnMut(Record) -> Result<()>) -> Result<()> {
        let mut cursor = Cursor::default();
        while self.read_on(&mut cursor, &mut each)? {}
        Ok(())
    }
}

fn take_record<'a>(bytes: &mut &'a [u8], number: u32) -> Option<Record<'a>> {
    let (&[operation, length @ ..], mut rest) = bytes.split_first_chunk::<HEAD_BYTES>()?;
    let operation = *[Operation::Load, Operation::Upsert, Operation::Delete].get(usize::from(operation))?;
    let mut hash = None;
    if operation != Operation::Load {
        let (own, after) = rest.split_first_chunk::<HASH_BYTES>()?;
        (hash, rest) = (Some(RowHash::from_bytes(*own)), after);
    }
    let (row, rest) = rest.split_at_checked(u32::from_le_bytes(length) as usize)?;
    *bytes = rest;
    Some(Record { number, operation, hash, row })
}
