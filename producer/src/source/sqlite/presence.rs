//! Shows that a pipeline's producer runs, by a lock on an empty file beside the database.
//!
//! The database's own file will not do: closing it would give up the locks that SQLite holds on it.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};

use txtrail_runtime::config::{Config, short_hash};

pub fn file(config: &Config, database: &Path) -> PathBuf {
    let mut name = database.canonicalize().unwrap_or_else(|_| database.into()).into_os_string();
    name.push(format!("-txtrail-{}", short_hash(config.pipeline())));
    name.into()
}

/// Lasts as long as the file is open. None where the folder allows no such thing, which is no reason not to capture.
pub fn announce(config: &Config, database: &Path) -> Option<File> {
    let path = file(config, database);
    let file = File::open(&path).or_else(|_| File::create(&path)).ok()?;
    file.lock_shared().ok().map(|()| file)
}

pub fn is_announced(config: &Config, database: &Path) -> bool {
    File::open(file(config, database)).is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
}
