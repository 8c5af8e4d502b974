//! Lists and deletes files on disk. `object_store` would hide the half-written files that a crash leaves.

use std::fs;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use txtrail_runtime::{Error, Result};

/// Returns each file's path below the folder, and the microsecond of its last change.
pub(super) fn list(folder: &str) -> Result<Vec<(String, i64)>> {
    let walk = || {
        let (mut files, mut waiting) = (Vec::new(), vec![String::new()]);
        while let Some(below) = waiting.pop() {
            for entry in unless_gone(fs::read_dir(format!("{folder}/{below}")))?.into_iter().flatten() {
                let entry = entry?;
                let (Ok(name), Some(facts)) = (entry.file_name().into_string(), unless_gone(entry.metadata())?) else {
                    continue;
                };
                if facts.is_dir() {
                    waiting.push(format!("{below}{name}/"));
                } else {
                    files.push((format!("{below}{name}"), facts.mtime() * 1_000_000 + facts.mtime_nsec() / 1000));
                }
            }
        }
        Ok(files)
    };
    walk().map_err(|error| disk_failure(&error).context(format!("cannot list {folder}")))
}

pub(super) fn delete(paths: &[String]) -> Result<()> {
    for path in paths {
        unless_gone(fs::remove_file(path))
            .map_err(|error| disk_failure(&error).context(format!("cannot delete {path}")))?;
    }
    Ok(())
}

/// Finds out whether a folder could be made and written, and leaves nothing there.
pub(crate) fn check_writable(folder: &Path) -> Result<()> {
    let nearest = folder.ancestors().find(|path| path.exists()).unwrap_or(folder);
    let failed = |error| disk_failure(&error).context(format!("cannot write in {}", nearest.display()));
    tempfile::tempfile_in(nearest).map(drop).map_err(failed)
}

pub(crate) fn disk_failure(error: &io::Error) -> Error {
    let message = error.to_string();
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Error::transient(message).help("make room on that disk"),
        ErrorKind::TimedOut | ErrorKind::Interrupted | ErrorKind::StaleNetworkFileHandle => {
            Error::transient(message).help("check the disk")
        }
        _ => Error::stop(message).help("make the lake's folder one that txtrail may read and write, and start again"),
    }
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}
