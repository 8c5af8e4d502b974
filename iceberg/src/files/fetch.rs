//! Fetches the parts of a Parquet file that a read needs, with few requests and in bounded memory.

use std::fs::File;
use std::io::Read;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use bytes::{Buf, Bytes};
use futures_util::future::try_join_all;
use iceberg::io::FileRead;
use iceberg::spec::DataFile;
use parquet::errors::ParquetError;
use parquet::file::FOOTER_SIZE;
use parquet::file::metadata::{FooterTail, ParquetMetaData, ParquetMetaDataReader};
use parquet::file::reader::{ChunkReader, Length};
use txtrail_runtime::{Error, Result};

use super::unreadable;
use crate::{Store, failure};

/// The first request takes this much of the file's end, which is all of a small file.
const TAIL_BYTES: u64 = 256 << 10;
/// To read over such a gap is quicker than another request.
const GAP_BYTES: u64 = 256 << 10;
/// More than this goes to a temporary file. Other engines write row groups of 128 MiB.
const MEMORY_BYTES: u64 = 16 << 20;

pub(super) struct Fetcher<'a> {
    path: &'a str,
    reader: Box<dyn FileRead>,
    tail: Piece,
}

#[derive(Clone)]
pub(super) struct Piece {
    start: u64,
    bytes: Bytes,
}

impl Piece {
    /// Returns its bytes from an offset of the file on, if it has them.
    fn rest(&self, offset: u64) -> Option<Bytes> {
        let skipped = usize::try_from(offset.checked_sub(self.start)?).ok()?;
        (skipped < self.bytes.len()).then(|| self.bytes.slice(skipped..))
    }
}

/// Some ranges of a file, each at the offset that it has there.
pub(super) enum Fetched {
    Memory(Vec<Piece>),
    Disk(File),
}

impl<'a> Fetcher<'a> {
    pub(super) async fn open(store: &Store, file: &'a DataFile) -> Result<Self> {
        let (path, size) = (file.file_path(), file.file_size_in_bytes());
        let reader = store.file_io().new_input(path).map_err(failure)?.reader().await.map_err(failure)?;
        let mut fetcher = Self { path, reader, tail: Piece { start: size, bytes: Bytes::new() } };
        fetcher.tail = fetcher.piece(size.saturating_sub(TAIL_BYTES)..size).await?;
        Ok(fetcher)
    }

    pub(super) async fn metadata(&self) -> Result<ParquetMetaData> {
        let cut_short = || unreadable(self.path, "it is cut short");
        let footer = self.tail.bytes.last_chunk::<FOOTER_SIZE>().ok_or_else(cut_short)?;
        let length = FooterTail::try_new(footer).map_err(|error| unreadable(self.path, error))?.metadata_length();
        let end = self.tail.start + (self.tail.bytes.len() - FOOTER_SIZE) as u64;
        let encoded = self.piece(end.checked_sub(length as u64).ok_or_else(cut_short)?..end).await?;
        ParquetMetaDataReader::decode_metadata(&encoded.bytes).map_err(|error| unreadable(self.path, error))
    }

    async fn piece(&self, range: Range<u64>) -> Result<Piece> {
        let (start, length) = (range.start, (range.end - range.start) as usize);
        let bytes = match self.tail.rest(start) {
            Some(rest) => rest.slice(..length.min(rest.len())),
            None => self.reader.read(range).await.map_err(failure)?,
        };
        if bytes.len() == length { Ok(Piece { start, bytes }) } else { Err(unreadable(self.path, "it is cut short")) }
    }

    pub(super) async fn fetch(&self, mut wanted: Vec<Range<u64>>) -> Result<Fetched> {
        wanted.sort_by_key(|range| range.start);
        wanted.dedup_by(|next, last| {
            let is_near = next.start <= last.end + GAP_BYTES;
            last.end = if is_near { last.end.max(next.end) } else { last.end };
            is_near
        });
        if wanted.iter().map(|range| range.end - range.start).sum::<u64>() <= MEMORY_BYTES {
            return try_join_all(wanted.into_iter().map(|range| self.piece(range))).await.map(Fetched::Memory);
        }
        let no_room = |error: std::io::Error| {
            Error::stop(format!("cannot write a temporary file: {error}"))
                .help("make room in the folder that TMPDIR names, or name another")
        };
        let file = tempfile::tempfile().map_err(no_room)?;
        for range in wanted {
            for start in range.clone().step_by(MEMORY_BYTES as usize / 2) {
                let piece = self.piece(start..range.end.min(start + MEMORY_BYTES / 2)).await?;
                file.write_all_at(&piece.bytes, start).map_err(no_room)?;
            }
        }
        Ok(Fetched::Disk(file))
    }
}

fn rest_of(pieces: &[Piece], start: u64, least: usize) -> Result<Bytes, ParquetError> {
    let found = pieces.iter().find_map(|piece| piece.rest(start)).unwrap_or_default();
    if found.len() >= least { Ok(found) } else { Err(ParquetError::EOF("a page lies outside its column".into())) }
}

impl Length for Fetched {
    fn len(&self) -> u64 {
        match self {
            Self::Memory(pieces) => pieces.last().map_or(0, |last| last.start + last.bytes.len() as u64),
            Self::Disk(file) => file.len(),
        }
    }
}

impl ChunkReader for Fetched {
    type T = Box<dyn Read>;

    fn get_read(&self, start: u64) -> Result<Self::T, ParquetError> {
        Ok(match self {
            Self::Memory(pieces) => Box::new(rest_of(pieces, start, 0)?.reader()),
            Self::Disk(file) => Box::new(file.get_read(start)?),
        })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes, ParquetError> {
        match self {
            Self::Memory(pieces) => Ok(rest_of(pieces, start, length)?.slice(..length)),
            Self::Disk(file) => file.get_bytes(start, length),
        }
    }
}
