//! Records that may not fit in memory. SQLite keeps and sorts them, in temporary files that it unlinks at once.
//!
//! It would copy a large record several times, so those are in a file beside it.

use std::cell::OnceCell;
use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::fs::FileExt;

use rusqlite::{Connection, Params, params};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Value;

/// The transaction is never committed, so nothing is written while the cache has room.
const START: &str = "PRAGMA temp_store = FILE; PRAGMA journal_mode = OFF; PRAGMA cache_size = -16384;
    CREATE TABLE spool (key BLOB, record BLOB, start INTEGER, length INTEGER); BEGIN";
const LARGE_RECORD_BYTES: usize = 1 << 20;

pub(crate) struct Spool {
    connection: Connection,
    large_records: OnceCell<File>,
}

fn failed(error: impl std::fmt::Display) -> Error {
    Error::stop(format!("cannot use a temporary file: {error}")).help("set TMPDIR to a folder with room")
}

impl Spool {
    pub(crate) fn new() -> Result<Self> {
        let connection = Connection::open("").map_err(failed)?;
        connection.execute_batch(START).map_err(failed)?;
        Ok(Self { connection, large_records: OnceCell::new() })
    }

    pub(crate) fn add(&self, key: &[u8], record: &[u8]) -> Result<()> {
        self.add_joined(key, [&[], record])
    }

    /// Adds the record that the parts make up.
    pub(crate) fn add_joined(&self, key: &[u8], parts: [&[u8]; 2]) -> Result<()> {
        let mut insert = self.connection.prepare_cached("INSERT INTO spool VALUES (?1, ?2, ?3, ?4)").map_err(failed)?;
        let length = parts[0].len() + parts[1].len();
        let (record, start) = match length < LARGE_RECORD_BYTES {
            true => (Some(parts.concat()), None),
            false => (None, Some(self.append_large(parts).map_err(failed)? as i64)),
        };
        insert.execute(params![key, record, start, start.map(|_| length as i64)]).map(drop).map_err(failed)
    }

    /// Returns where the record starts.
    fn append_large(&self, parts: [&[u8]; 2]) -> std::io::Result<u64> {
        let mut file = self.large_records()?;
        let start = file.stream_position()?;
        parts.iter().try_for_each(|part| file.write_all(part)).map(|()| start)
    }

    fn large_records(&self) -> std::io::Result<&File> {
        match self.large_records.get() {
            Some(file) => Ok(file),
            None => tempfile::tempfile().map(|file| self.large_records.get_or_init(|| file)),
        }
    }

    pub(crate) fn in_order_added(&self, reversed: bool, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.read(if reversed { "ORDER BY rowid DESC" } else { "ORDER BY rowid" }, [], |_, record| each(record))
    }

    /// Returns the records that were added after the first `skipped`, up to the one that brings them to `bytes`.
    pub(crate) fn page(&self, skipped: usize, bytes: usize) -> Result<Vec<Vec<u8>>> {
        let (mut records, mut size) = (Vec::new(), 0);
        self.read_while("WHERE rowid > ?1 ORDER BY rowid", [skipped as i64], |_, record| {
            size += records.push_mut(record.to_vec()).len();
            Ok(size < bytes)
        })?;
        Ok(records)
    }

    /// Hands over the records by key. Those of one key come in the order in which they were added.
    pub(crate) fn by_key(&self, each: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.read("ORDER BY key, rowid", [], each)
    }

    /// Makes `find` fast.
    pub(crate) fn index(&self) -> Result<()> {
        self.connection.execute_batch("CREATE INDEX keys ON spool (key)").map_err(failed)
    }

    pub(crate) fn find(&self, key: &[u8], mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.read("WHERE key = ?1 ORDER BY rowid", [key], |_, record| each(record))
    }

    fn read(&self, clauses: &str, values: impl Params, mut each: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        self.read_while(clauses, values, |key, record| each(key, record).map(|()| true))
    }

    fn read_while(
        &self,
        clauses: &str,
        values: impl Params,
        mut each: impl FnMut(&[u8], &[u8]) -> Result<bool>,
    ) -> Result<()> {
        let mut select = self
            .connection
            .prepare_cached(&format!("SELECT key, record, start, length FROM spool {clauses}"))
            .map_err(failed)?;
        let mut rows = select.query(values).map_err(failed)?;
        while let Some(row) = rows.next().map_err(failed)? {
            let bytes = |place| row.get_ref(place).map(|it| it.as_blob().unwrap_or_default()).map_err(failed);
            let mut large = Vec::new();
            if let Some(start) = row.get::<_, Option<i64>>(2).map_err(failed)? {
                large = vec![0; row.get::<_, i64>(3).map_err(failed)? as usize];
                self.large_records().and_then(|file| file.read_exact_at(&mut large, start as u64)).map_err(failed)?;
            }
            if !each(bytes(0)?, if large.is_empty() { bytes(1)? } else { &large })? {
                break;
            }
        }
        Ok(())
    }
}

/// Makes a key that is equal only for equal values. Integers sort as numbers, and text by its bytes.
pub(crate) fn sort_key<'a>(values: impl IntoIterator<Item = Value<'a>>) -> Vec<u8> {
    let mut key = Vec::new();
    for value in values {
        match value {
            Value::Integer(number) => {
                key.push(1);
                key.extend((number as u64 ^ 1 << 63).to_be_bytes());
            }
            Value::Text(text) => {
                key.push(2);
                for &byte in text {
                    key.push(byte);
                    key.extend((byte == 0).then_some(1));
                }
                key.extend([0, 0]);
            }
            other => {
                key.push(3);
                other.put(&mut key);
            }
        }
    }
    key
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::fixtures::seeded(2000))]

    #[test]
    fn keys_sort_as_their_values(one in ("[\0\x01a]{0,2}", -2..2i64), other in ("[\0\x01a]{0,2}", -2..2i64)) {
        let key = |(text, number): &(String, i64)| sort_key([Value::text(text), Value::Integer(*number)]);
        assert_eq!(key(&one).cmp(&key(&other)), one.cmp(&other));
    }
}
