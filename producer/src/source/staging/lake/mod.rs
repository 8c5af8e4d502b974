//! Writes `data_lake` rows as JSON Lines files, one a claim and table.
//!
//! A file's name follows from its claim, whose rows never change, so a repeat overwrites it with the same lines.
//! Nothing reaches the lake before the whole claim is read, and then each file appears at once.

mod check;
mod spool;
mod store;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use serde::Serialize;
use serde::de::IgnoredAny;
use txtrail_runtime::config::{Config, short_hash};
use txtrail_runtime::{Error, Result, failpoint};
use txtrail_schemas::ChangeKind;

use super::{Claim, Object, Staged};
pub use check::check_lakes;
use spool::Spool;
use store::Store;

const MAX_FOLDER_CHARACTERS: usize = 128;

pub struct Lake {
    config: Arc<Config>,
    /// By their routes' ids.
    stores: BTreeMap<String, Store>,
    file_name: String,
    spool: Spool,
    /// By lake and table, where a file's lines are in the spool.
    files: BTreeMap<(String, String), Vec<Range<u64>>>,
}

impl Lake {
    pub fn new(config: Arc<Config>) -> Self {
        let (stores, file_name, spool, files) = Default::default();
        Self { config, stores, file_name, spool, files }
    }

    pub fn begin(&mut self, claim: Claim) {
        self.file_name = format!("{:.12}-{:012}.jsonl", claim.identity.simple().to_string(), claim.number);
        (self.spool, self.files) = Default::default();
    }

    pub async fn write(&mut self, staged: &Staged) -> Result<()> {
        let line = line(staged).ok_or_else(|| {
            Error::stop(format!("staged operation {} for a lake is no table's row as JSON", staged.number))
                .help("correct it in ReplicatedRows3_mst")
        })?;
        let added = self.spool.append(&line)?;
        let ranges = self.files.entry((staged.context.clone(), staged.name.clone())).or_default();
        match ranges.last_mut().filter(|last| last.end == added.start) {
            Some(last) => last.end = added.end,
            None => ranges.push(added),
        }
        Ok(())
    }

    /// Returns once every file of the claim is safe.
    pub async fn end(&mut self) -> Result<()> {
        let spool = std::mem::take(&mut self.spool);
        for ((lake, table), ranges) in std::mem::take(&mut self.files) {
            let store = match self.stores.entry(lake) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(new) => {
                    let store = Store::open(&self.config.lake(new.key())?)?;
                    new.insert(store)
                }
            };
            store.put(&folder(&table), &self.file_name, spool.parts(&ranges)).await?;
            failpoint("producer.after_lake_file");
        }
        Ok(())
    }
}

/// A plain name stays. Any other gets a dash, which no plain one has, and its hash: some disks ignore case.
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

fn line(staged: &Staged) -> Option<Vec<u8>> {
    let operation = match staged.object {
        Object::Table(ChangeKind::Insert) => "insert",
        Object::Table(ChangeKind::Update) => "update",
        Object::Table(ChangeKind::Delete) => "delete",
        Object::Table(ChangeKind::Truncate) => "truncate",
        _ => return None,
    };
    let (data, last) = (staged.data.as_deref().unwrap_or("null"), staged.last.to_string());
    serde_json::from_str::<IgnoredAny>(data).ok()?;
    let time = chrono::DateTime::from_timestamp_micros(staged.time_micros)?;
    let header = Header {
        operation_number: staged.number,
        operation,
        table: &staged.name,
        transaction_id: staged.transaction.as_deref().unwrap_or(&last),
        position: staged.last,
        user: staged.user.as_deref(),
        time: time.format("%Y-%m-%dT%H:%M:%S%.6fZ").to_string(),
    };
    let mut line = serde_json::to_vec(&header).ok()?;
    line.pop();
    line.extend_from_slice(b",\"data\":");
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
