//! The files of a branch, with each position delete beside the data files that it may apply to.

use std::collections::BTreeMap;
use std::ops::Bound;

use futures_util::{StreamExt, TryStreamExt, stream};
use iceberg::metadata_columns::RESERVED_FIELD_ID_DELETE_FILE_PATH as FILE_PATH;
use iceberg::spec::{DataContentType, DataFile, DataFileFormat, Datum, PrimitiveLiteral};
use txtrail_runtime::{Error, Result};

use super::manifests::{LiveEntry, READS_AT_ONCE, read_branch, read_entries};
use crate::Loaded;

#[derive(Clone)]
#[non_exhaustive]
pub struct LiveFile {
    pub file: DataFile,
    /// The position deletes that may apply. One from another engine may also hold positions of other files.
    pub deletes: Vec<DataFile>,
    /// The greatest sequence number among the deletes, or 0.
    pub(crate) last_delete: i64,
    sequence_number: i64,
}

/// Lists a branch's data files, oldest first. A branch that does not exist has none.
pub async fn live_files(table: &Loaded, branch: &str) -> Result<Vec<LiveFile>> {
    let mut files: Vec<_> = Contents::read(table, branch).await?.files.into_values().collect();
    files.sort_by_key(|live| live.sequence_number);
    Ok(files)
}

#[derive(Default)]
pub(crate) struct Contents {
    /// By path.
    pub files: BTreeMap<String, LiveFile>,
    /// Position deletes whose data files are gone, as other engines' compactions leave them.
    pub dangling: Vec<DataFile>,
}

impl Contents {
    pub(crate) async fn read(table: &Loaded, branch: &str) -> Result<Self> {
        let manifests = read_branch(table, branch).await?;
        let mut read = stream::iter(&manifests).map(|it| read_entries(table, it)).buffered(READS_AT_ONCE);
        let (mut contents, mut deletes) = (Self::default(), Vec::new());
        while let Some(entries) = read.try_next().await? {
            for LiveEntry { file, sequence_number, .. } in entries {
                match (file.content_type(), file.file_format()) {
                    (DataContentType::Data, DataFileFormat::Parquet) => {
                        let live = LiveFile { file, deletes: Vec::new(), last_delete: 0, sequence_number };
                        contents.files.insert(live.file.file_path().into(), live);
                    }
                    (DataContentType::PositionDeletes, DataFileFormat::Parquet) => {
                        deletes.push((file, sequence_number))
                    }
                    (DataContentType::EqualityDeletes, _) => return Err(unreadable(table, &file, "equality deletes")),
                    (_, format) => return Err(unreadable(table, &file, &format!("a file in the format {format}"))),
                }
            }
        }
        for (delete, sequence_number) in deletes {
            contents.assign(delete, sequence_number);
        }
        Ok(contents)
    }

    fn assign(&mut self, delete: DataFile, sequence_number: i64) {
        let (first, last) = match target_of(&delete) {
            Some(target) => (Some(target.clone()), Some(target)),
            None => (text(delete.lower_bounds().get(&FILE_PATH)), text(delete.upper_bounds().get(&FILE_PATH))),
        };
        let from = self.files.range_mut((first.map_or(Bound::Unbounded, Bound::Included), Bound::Unbounded));
        let mut applies = false;
        for (_, live) in from.take_while(|(path, _)| last.as_ref().is_none_or(|last| *path <= last)) {
            if live.sequence_number <= sequence_number {
                live.deletes.push(delete.clone());
                live.last_delete = live.last_delete.max(sequence_number);
                applies = true;
            }
        }
        if !applies {
            self.dangling.push(delete);
        }
    }
}

/// Names the data file of a position delete that is known to have only one.
pub(crate) fn target_of(delete: &DataFile) -> Option<String> {
    delete.referenced_data_file().or_else(|| {
        let first = text(delete.lower_bounds().get(&FILE_PATH));
        first.filter(|first| text(delete.upper_bounds().get(&FILE_PATH)).as_ref() == Some(first))
    })
}

fn text(bound: Option<&Datum>) -> Option<String> {
    if let PrimitiveLiteral::String(text) = bound?.literal() { Some(text.clone()) } else { None }
}

fn unreadable(table: &Loaded, file: &DataFile, what: &str) -> Error {
    Error::stop(format!("another engine has written {what} to {}, which txtrail does not read", table.name))
        .detail(file.file_path())
        .help(
            "rewrite the table's files as Parquet without deletes, as with Spark's rewrite_data_files and its options \
             rewrite-all and remove-dangling-deletes; or drop the table and run `txtrail reload` for it",
        )
}
