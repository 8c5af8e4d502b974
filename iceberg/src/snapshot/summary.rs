//! A snapshot's summary. Engines plan by its totals, and look for conflicts by its operation.

use std::collections::HashMap;

use iceberg::spec::{DataContentType, DataFile, Operation, Snapshot, Summary};

pub(super) const ENGINE: (&str, &str) = ("engine-name", "txtrail");

/// The names of each count: what was added, what was removed, and the total.
const NAMES: [[&str; 3]; 6] = [
    ["added-data-files", "deleted-data-files", "total-data-files"],
    ["added-records", "deleted-records", "total-records"],
    ["added-delete-files", "removed-delete-files", "total-delete-files"],
    ["added-position-deletes", "removed-position-deletes", "total-position-deletes"],
    ["added-equality-deletes", "removed-equality-deletes", "total-equality-deletes"],
    ["added-files-size", "removed-files-size", "total-files-size"],
];

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Counts {
    data_files: u64,
    records: u64,
    delete_files: u64,
    position_deletes: u64,
    equality_deletes: u64,
    bytes: u64,
}

impl Counts {
    pub(super) fn add(&mut self, file: &DataFile) {
        let (files, rows) = match file.content_type() {
            DataContentType::Data => (&mut self.data_files, &mut self.records),
            DataContentType::PositionDeletes => (&mut self.delete_files, &mut self.position_deletes),
            DataContentType::EqualityDeletes => (&mut self.delete_files, &mut self.equality_deletes),
        };
        *files += 1;
        *rows += file.record_count();
        self.bytes += file.file_size_in_bytes();
    }

    fn in_order_of_names(self) -> [u64; 6] {
        [self.data_files, self.records, self.delete_files, self.position_deletes, self.equality_deletes, self.bytes]
    }
}

/// Leaves out a total that the parent lacks, since readers would trust a wrong one.
pub(super) fn summary(parent: Option<&Snapshot>, added: Counts, removed: Counts, is_rewrite: bool) -> Summary {
    let operation = match (added.data_files, added.delete_files) {
        (_, 0) if removed == Counts::default() => Operation::Append,
        _ if is_rewrite => Operation::Replace,
        (0, _) => Operation::Delete,
        _ => Operation::Overwrite,
    };
    let mut properties = HashMap::from([(ENGINE.0.to_owned(), ENGINE.1.to_owned())]);
    let counts = added.in_order_of_names().into_iter().zip(removed.in_order_of_names());
    for (names @ [_, _, total], (added, removed)) in NAMES.into_iter().zip(counts) {
        let before = parent.map_or(Some(0), |it| it.summary().additional_properties.get(total)?.parse::<u64>().ok());
        let after = before.and_then(|before| before.checked_add(added)?.checked_sub(removed));
        let values = [(added > 0).then_some(added), (removed > 0).then_some(removed), after];
        properties.extend(names.into_iter().zip(values).filter_map(|(name, it)| Some((name.into(), it?.to_string()))));
    }
    Summary { operation, additional_properties: properties }
}
