//! The map from a row's identity to its data file and position, which is a cache on disk.
//!
//! It holds only facts that stay true: the row at this position of this immutable file has this hash. Whether that file
//! is in the table, and whether the row is deleted, is for the table to say. So no crash, rollback, second process or other
//! engine can make the map wrong. It can only lack a file, and then the table reads that file's keys again.

mod build;
mod identity;
mod run;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use txtrail_runtime::{Error, Result, tasks};

pub(crate) use self::build::Builder;
use self::build::Input;
pub(crate) use self::identity::{HASH_BYTES, Identity, RowHash};
pub(crate) use self::run::Run;
use crate::table::tiers::smallest_tier;

const RUNS_PER_MERGE: usize = 4;
/// Runs of up to this many entries count as equally small.
const SMALL_RUN_ENTRIES: u64 = 2048;

/// Gives a number to the path of each data file that the table has.
pub(crate) type Slots<'a> = HashMap<&'a str, usize>;

/// Asks for a number of rows with one hash.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Wanted {
    pub(crate) hash: RowHash,
    pub(crate) count: u32,
}

pub(crate) struct KeyMap {
    folder: PathBuf,
    runs: Vec<Arc<Run>>,
    /// Files to remove. Opening removes none, since a process that only reads may do that beside one that writes.
    unreadable: Vec<PathBuf>,
}

pub(crate) fn cannot_write(folder: &Path, error: &io::Error) -> Error {
    Error::stop(format!("cannot write to {}: {error}", folder.display()))
        .help("set the sink's `cache_dir` to a folder that txtrail may write to and that has room")
}

/// Finishes a run in the key map's folder. A failure to read what it merges leaves those files unmapped, and is no error.
pub(crate) async fn finish(builder: Builder, folder: &Path) -> Result<Option<Arc<Run>>> {
    use io::ErrorKind::{InvalidData, NotFound, UnexpectedEof};
    let run = if builder.is_large() { tasks::on_thread(|| Ok(builder.finish())).await? } else { builder.finish() };
    match run {
        Ok(run) => Ok(Some(Arc::new(run))),
        Err(error) if matches!(error.kind(), InvalidData | NotFound | UnexpectedEof) => Ok(None),
        Err(error) => Err(cannot_write(folder, &error)),
    }
}

impl KeyMap {
    pub(crate) fn open(folder: PathBuf) -> Self {
        let (mut runs, mut unreadable) = (Vec::new(), Vec::new());
        let paths = std::fs::read_dir(&folder).into_iter().flatten().flatten().map(|entry| entry.path());
        for path in paths.filter(|path| path.extension().is_some_and(|extension| extension == "run")) {
            match Run::open(path.clone()) {
                Ok(run) => runs.push(Arc::new(run)),
                Err(_) => unreadable.push(path),
            }
        }
        Self { folder, runs, unreadable }
    }

    pub(crate) fn folder(&self) -> &Path {
        &self.folder
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.runs.is_empty()
    }

    pub(crate) fn builder(&self, identity: &Identity) -> Builder {
        Builder::new(self.folder.clone(), identity.signature())
    }

    pub(crate) fn add(&mut self, run: Option<Arc<Run>>) {
        let new = run.filter(|run| self.runs.iter().all(|known| known.path != run.path));
        self.runs.extend(new);
    }

    /// Moves another map's runs into this one.
    pub(crate) fn adopt(&mut self, other: Self) {
        _ = std::fs::create_dir_all(&self.folder);
        for run in other.runs {
            let path = self.folder.join(run.path.file_name().unwrap_or_default());
            self.add(std::fs::rename(&run.path, &path).and_then(|()| Run::open(path)).ok().map(Arc::new));
        }
    }

    /// Returns the paths of the data files whose rows it has.
    pub(crate) fn covered(&self, identity: &Identity) -> HashSet<&str> {
        let signature = identity.signature();
        let usable = self.runs.iter().filter(|run| run.header.signature.holds_for(&signature));
        usable.flat_map(|run| &run.header.files).map(|file| file.path.as_str()).collect()
    }

    /// Offers `take` each row with a wanted hash, as the hash's index, the file's slot and the position, and counts down
    /// those that it takes. The hashes must be in order. Returns false if a run could not be read and is now forgotten.
    pub(crate) fn look_up(
        &mut self,
        identity: &Identity,
        slots: &Slots,
        wanted: &mut [Wanted],
        take: &mut impl FnMut(usize, usize, u64) -> bool,
    ) -> bool {
        let (signature, before) = (identity.signature(), self.runs.len());
        // A row is most likely alive where it was written last, and small runs are the recent ones.
        self.runs.sort_by_key(|run| run.header.entries);
        self.runs.retain(|run| {
            let searched =
                if run.header.signature.holds_for(&signature) { search(run, slots, wanted, take) } else { Ok(()) };
            if let Err(error) = &searched {
                tracing::warn!("cannot read the key map {}, which is built again: {error}", run.path.display());
                run.remove();
            }
            searched.is_ok()
        });
        self.runs.len() == before
    }

    /// Removes the runs of no use, and merges small ones and those that are mostly of files that the table no longer has.
    /// With `purges`, no hash from such a file stays.
    pub(crate) async fn tidy(&mut self, identity: &Identity, slots: &Slots<'_>, purges: bool) -> Result<()> {
        self.unreadable.drain(..).for_each(|path| _ = std::fs::remove_file(path));
        let signature = identity.signature();
        let live_entries = |run: &Run| -> u64 {
            run.header.files.iter().filter(|file| slots.contains_key(file.path.as_str())).map(|file| file.rows).sum()
        };
        let useless = |run: &mut Arc<Run>| !run.header.signature.holds_for(&signature) || live_entries(run) == 0;
        self.runs.extract_if(.., useless).for_each(|run| run.remove());

        self.runs.sort_by_cached_key(|run| live_entries(run));
        let sizes: Vec<_> = self.runs.iter().map(|run| live_entries(run)).collect();
        let tier = Some(smallest_tier(&sizes, SMALL_RUN_ENTRIES, 1)).filter(|count| *count >= RUNS_PER_MERGE);
        let mut merged: Vec<_> = self.runs.drain(..tier.unwrap_or(0)).collect();
        let excess = if purges { 1 } else { 2 };
        merged.extend(self.runs.extract_if(.., |run| run.header.entries > excess * live_entries(run)));
        if merged.is_empty() {
            return Ok(());
        }
        let (mut builder, mut seen) = (self.builder(identity), HashSet::new());
        for run in merged {
            let numbers = run.header.files.iter().map(|file| {
                (slots.contains_key(file.path.as_str()) && seen.insert(file.path.clone())).then(|| {
                    builder.files.push(file.clone());
                    builder.files.len() as u32 - 1
                })
            });
            let numbers = numbers.collect();
            builder.inputs.push(Input { run, numbers });
        }
        let run = finish(builder, &self.folder).await?;
        self.add(run);
        Ok(())
    }
}

fn search(
    run: &Run,
    slots: &Slots,
    wanted: &mut [Wanted],
    take: &mut impl FnMut(usize, usize, u64) -> bool,
) -> io::Result<()> {
    let slots: Vec<_> = run.header.files.iter().map(|file| slots.get(file.path.as_str()).copied()).collect();
    let mut reader = run.reader()?;
    for (index, wanted) in wanted.iter_mut().enumerate().filter(|(_, wanted)| wanted.count > 0) {
        reader.seek(wanted.hash)?;
        while wanted.count > 0
            && let Some(entry) = reader.next_entry()?.filter(|entry| entry.hash <= wanted.hash)
        {
            if entry.hash == wanted.hash
                && let Some(&Some(slot)) = slots.get(entry.file as usize)
                && take(index, slot, entry.position.into())
            {
                wanted.count -= 1;
            }
        }
    }
    Ok(())
}
