//! Writes `data_lake` rows as JSON Lines files, one a claim and table.
//!
//! A file's name follows from its claim, whose rows never change, so a repeat overwrites it with the same lines.
//! Nothing reaches the lake before the whole claim is read, and then each file appears at once.

mod check;
mod shaping;
mod spool;
mod store;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde::de::IgnoredAny;
use spool::Spool;
use store::Store;
use txtrail_runtime::config::{Config, short_hash};
use txtrail_runtime::{Error, Result, failpoint};
use txtrail_schemas::ChangeKind;
use uuid::Uuid;

pub(crate) use check::check_lakes;

use crate::capture::ShapedTables;

const MAX_FOLDER_CHARACTERS: usize = 128;
/// Stands between a line's header and its row.
const DATA: &[u8] = b",\"data\":";

/// A change that a trigger has staged for a lake.
pub(crate) struct Record<'a> {
    /// The id of the lake's route.
    pub lake: &'a str,
    pub table: &'a str,
    /// Is None for what is no change of a table.
    pub kind: Option<ChangeKind>,
    pub number: u64,
    /// The number of its transaction's last operation.
    pub last: u64,
    pub transaction: Option<&'a str>,
    pub user: Option<&'a str>,
    pub time_micros: i64,
    /// The row, as JSON.
    pub data: Option<&'a str>,
}

pub(crate) struct Lake {
    config: Arc<Config>,
    /// The lakes, by their routes' ids.
    stores: BTreeMap<String, Store>,
    file_name: String,
    spool: Spool,
    /// By lake and table, where a file's lines are in the spool.
    files: BTreeMap<(String, String), Vec<Range<u64>>>,
}

impl Lake {
    pub(crate) fn new(config: Arc<Config>) -> Self {
        let (stores, file_name, spool, files) = Default::default();
        Self { config, stores, file_name, spool, files }
    }

    /// Begins the files of the claim with this number, in the ledger with this identity.
    pub(crate) fn begin(&mut self, identity: Uuid, number: u64) {
        self.file_name = format!("{:.12}-{number:012}.jsonl", identity.simple().to_string());
        (self.spool, self.files) = Default::default();
    }

    pub(crate) fn write(&mut self, record: &Record) -> Result<()> {
        let line = line(record).ok_or_else(|| {
            Error::stop(format!("staged operation {} for a lake is no table's row as JSON", record.number))
                .help("correct it in ReplicatedRows3_mst")
        })?;
        let added = self.spool.append(&line)?;
        let ranges = self.files.entry((record.lake.into(), record.table.into())).or_default();
        match ranges.last_mut().filter(|last| last.end == added.start) {
            Some(last) => last.end = added.end,
            None => ranges.push(added),
        }
        Ok(())
    }

    /// Tells whether filters or masks may apply to the claim's lines.
    pub(crate) fn needs_shapes(&self) -> bool {
        !self.files.is_empty() && self.config.source.table.iter().any(|rule| rule.shapes_rows())
    }

    /// Returns once every file of the claim is safe.
    pub(crate) async fn end(&mut self, shapes: &ShapedTables) -> Result<()> {
        let spool = std::mem::take(&mut self.spool);
        for ((lake, table), ranges) in std::mem::take(&mut self.files) {
            let store = match self.stores.entry(lake) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let store = Store::open(&self.config.lake(new.key())?)?;
                    new.insert(store)
                }
            };
            let shaped = shaping::shape_file(&table, spool.parts(&ranges), shapes, &self.config)?;
            let (spool, ranges) = shaped.as_ref().map_or((&spool, &ranges), |(spool, ranges)| (spool, ranges));
            if !ranges.is_empty() {
                store.put(&folder(&table), &self.file_name, spool.parts(ranges)).await?;
            }
            failpoint("producer.after_lake_file");
        }
        Ok(())
    }
}

/// Names a table's folder. A plain name stays. Any other gets a dash, which no plain one has, and its hash: some disks ignore case.
fn folder(table: &str) -> String {
    let safe = |(at, it): (usize, char)| if it.is_ascii_alphanumeric() || it == '.' && at > 0 { it } else { '_' };
    let name: String = table.char_indices().take(MAX_FOLDER_CHARACTERS).map(safe).collect();
    if !name.is_empty() && name.to_lowercase() == table { name } else { format!("{name}-{}", short_hash(table)) }
}

#[derive(Serialize)]
struct Header<'a> {
    operation_number: u64,
    operation: &'static str,
    table: &'a str,
    transaction_id: &'a str,
    /// The number of its transaction's last operation.
    position: u64,
    user: Option<&'a str>,
    time: String,
}

fn line(record: &Record) -> Option<Vec<u8>> {
    let operation = match record.kind? {
        ChangeKind::Insert => "insert",
        ChangeKind::Update => "update",
        ChangeKind::Delete => "delete",
        ChangeKind::Truncate => "truncate",
        _ => return None,
    };
    let (data, last) = (record.data.unwrap_or("null"), record.last.to_string());
    serde_json::from_str::<IgnoredAny>(data).ok()?;
    let time = chrono::DateTime::from_timestamp_micros(record.time_micros)?;
    let header = Header {
        operation_number: record.number,
        operation,
        table: record.table,
        transaction_id: record.transaction.unwrap_or(&last),
        position: record.last,
        user: record.user,
        time: time.format("%Y-%m-%dT%H:%M:%S%.6fZ").to_string(),
    };
    let mut line = serde_json::to_vec(&header).ok()?;
    line.pop();
    line.extend_from_slice(DATA);
    // Copied, since parsing would round its numbers. In valid JSON a line break is only ever white space.
    line.extend(data.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
    line.extend_from_slice(b"}\n");
    Some(line)
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(proptest::prelude::ProptestConfig {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 2000,
        ..Default::default()
    })]

    #[test]
    fn folders_are_safe_and_stay_apart(start in "(a{127})?", ends in ["[aA_./é-]{0,2}", "[aA_./é-]{0,2}"]) {
        let [one, two] = ends.each_ref().map(|end| folder(&format!("{start}{end}")).to_lowercase());
        assert!(!one.starts_with('.') && !one.contains('/') && one.is_ascii() && (1..200).contains(&one.len()));
        assert_eq!(one == two, ends[0] == ends[1]);
    }
}
