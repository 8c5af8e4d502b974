//! What all tables of a process share: a folder, and budgets for memory.

use std::cell::{Cell, RefCell};
use std::fs::{DirBuilder, File};
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use txtrail_runtime::{Error, Result};
use uuid::Uuid;

use super::spool::Spool;
use super::write::{MAX_FILE_BYTES, MAX_NETTED_RECORDS};
use crate::keymap::cannot_write;

/// The memory for rows that wait, in all tables together.
const SPOOL_BYTES: usize = 40 << 20;
/// An overflow file takes no more after this, so that its room is given back once its rows are written.
const OVERFLOW_FILE_BYTES: u64 = 256 << 20;
/// A key map that has not changed for this long is taken for that of a dropped table.
const UNUSED_AFTER: Duration = Duration::from_secs(30 * 24 * 3600);

/// Holds the rows that wait for a commit, and the key maps. Two processes may share its folder, and it may be removed at
/// any time.
#[derive(Clone)]
pub struct Cache(Rc<Shared>);

struct Shared {
    folder: PathBuf,
    _temporary: Option<tempfile::TempDir>,
    spools: RefCell<Vec<Weak<RefCell<Spool>>>>,
    spooled_bytes: Cell<usize>,
    /// The file that overflow goes to while any of it is needed, and its length. It has no name, so no crash leaves it.
    overflow: RefCell<(Weak<File>, u64)>,
    /// A permit is a byte of the rows that are being encoded.
    encoding: Arc<Semaphore>,
    /// A permit is a row that is being netted, or that may have to be mapped.
    netting: Arc<Semaphore>,
}

impl Cache {
    /// Without a folder it uses one in `TMPDIR`.
    pub fn new(folder: Option<PathBuf>) -> Result<Self> {
        let (folder, temporary) = match folder.or_else(default_folder) {
            Some(folder) => (folder, None),
            None => {
                let made = tempfile::Builder::new().prefix("txtrail-").tempdir();
                let made = made.map_err(|error| cannot_write(&std::env::temp_dir(), &error))?;
                (made.path().to_owned(), Some(made))
            }
        };
        remove_unused(&folder.join("keys"));
        Ok(Self(Rc::new(Shared {
            folder,
            _temporary: temporary,
            spools: RefCell::default(),
            spooled_bytes: Cell::new(0),
            overflow: RefCell::default(),
            encoding: Arc::new(Semaphore::new(MAX_FILE_BYTES)),
            netting: Arc::new(Semaphore::new(MAX_NETTED_RECORDS as usize)),
        })))
    }

    pub(super) fn key_folder(&self, table: Uuid, branch: &str) -> PathBuf {
        self.0.folder.join("keys").join(format!("{table}-{branch}"))
    }

    pub(super) fn new_spool(&self) -> Rc<RefCell<Spool>> {
        let spool = Rc::new(RefCell::new(Spool::new(self.clone())));
        let mut spools = self.0.spools.borrow_mut();
        if spools.len() == spools.capacity() {
            spools.retain(|spool| spool.strong_count() > 0);
            let live = spools.len();
            spools.reserve(live);
        }
        spools.push(Rc::downgrade(&spool));
        spool
    }

    pub(super) fn account(&self, freed: usize, taken: usize) {
        self.0.spooled_bytes.set(self.0.spooled_bytes.get() + taken - freed);
    }

    /// Moves the largest spools to disk if they take too much memory together. One that is being read stays.
    pub(super) fn keep_budget(&self) -> Result<()> {
        if self.0.spooled_bytes.get() <= SPOOL_BYTES {
            return Ok(());
        }
        let mut spools: Vec<_> = self.0.spools.borrow().iter().filter_map(Weak::upgrade).collect();
        spools.sort_by_key(|spool| spool.try_borrow().map_or(0, |spool| spool.memory_bytes()));
        while self.0.spooled_bytes.get() > SPOOL_BYTES / 2
            && let Some(spool) = spools.pop()
        {
            spool.try_borrow_mut().map_or(Ok(()), |mut spool| spool.evict())?;
        }
        Ok(())
    }

    /// Writes bytes to disk, and returns their file and offset.
    pub(super) fn overflow(&self, bytes: &[u8]) -> Result<(Rc<File>, u64)> {
        let failed = |error| cannot_write(&self.0.folder, &error);
        let mut overflow = self.0.overflow.borrow_mut();
        let (file, offset) = match overflow.0.upgrade() {
            Some(file) if overflow.1 < OVERFLOW_FILE_BYTES => (file, overflow.1),
            _ => {
                std::fs::create_dir_all(&self.0.folder).map_err(failed)?;
                (Rc::new(tempfile::tempfile_in(&self.0.folder).map_err(failed)?), 0)
            }
        };
        file.write_all_at(bytes, offset).map_err(failed)?;
        *overflow = (Rc::downgrade(&file), offset + bytes.len() as u64);
        Ok((file, offset))
    }

    /// Waits until there is memory to net or map this many rows, so that many small tables can be prepared at once.
    pub(super) async fn room_to_net(&self, rows: u64) -> Result<OwnedSemaphorePermit> {
        let permits = self.0.netting.clone().acquire_many_owned(rows.min(MAX_NETTED_RECORDS.into()) as u32);
        permits.await.map_err(|error| Error::stop(format!("cannot look up rows: {error}")))
    }

    /// Waits until there is memory to encode this many bytes of rows.
    pub(super) async fn room_to_encode(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        let permits = self.0.encoding.clone().acquire_many_owned(bytes.min(MAX_FILE_BYTES) as u32);
        permits.await.map_err(|error| Error::stop(format!("cannot write a data file: {error}")))
    }
}

/// Returns this user's folder in `TMPDIR`, unless someone else could write to it. Its name is the same at each start, so
/// key maps outlast the process, and crashes do not leave one folder after another.
fn default_folder() -> Option<PathBuf> {
    let user = tempfile::tempfile().ok()?.metadata().ok()?.uid();
    let folder = std::env::temp_dir().join(format!("txtrail-cache-{user}"));
    _ = DirBuilder::new().mode(0o700).create(&folder);
    let found = folder.symlink_metadata().ok()?;
    (found.is_dir() && found.uid() == user && found.mode() & 0o022 == 0).then_some(folder)
}

fn remove_unused(key_maps: &Path) {
    for entry in std::fs::read_dir(key_maps).into_iter().flatten().flatten() {
        let is_ours =
            entry.file_name().to_str().and_then(|name| name.get(..36)).is_some_and(|id| Uuid::parse_str(id).is_ok());
        let age = entry.metadata().and_then(|metadata| metadata.modified()).ok().and_then(|time| time.elapsed().ok());
        if is_ours && age.is_some_and(|age| age > UNUSED_AFTER) {
            _ = std::fs::remove_dir_all(entry.path());
        }
    }
}
