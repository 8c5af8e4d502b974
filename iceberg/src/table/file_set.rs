//! The data files of a branch, each with its delete files and with the deletes that are in no file yet.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use futures_util::{StreamExt, TryStreamExt, stream};
use iceberg::spec::{DataFile, DataFileBuilder};
use roaring::RoaringTreemap;
use txtrail_runtime::{Error, Result};

use crate::catalog::Loaded;
use crate::files::read_deletes;
use crate::keymap::Slots;
use crate::snapshot::live_files;
use crate::store::Store;

/// How many small files a table reads or writes at once.
pub(super) const REQUESTS_AT_ONCE: usize = 8;

pub(super) struct DeleteFile {
    pub(super) file: DataFile,
    /// It may apply to more than one data file, as some other engines' do.
    pub(super) is_shared: bool,
    /// By data file, once it has been read.
    pub(super) positions: OnceCell<HashMap<String, RoaringTreemap>>,
}

#[derive(Clone)]
pub(super) struct Member {
    pub(super) file: Rc<DataFile>,
    /// Committed files are kept without their statistics, which thousands of tables have no memory for.
    pub(super) has_statistics: bool,
    pub(super) deletes: Vec<Rc<DeleteFile>>,
    pub(super) unwritten_deletes: Rc<RoaringTreemap>,
    /// The size of its rows in memory, if this process wrote it.
    pub(super) row_bytes: Option<u64>,
}

impl Member {
    pub(super) fn new(file: DataFile, row_bytes: Option<u64>) -> Self {
        Self { file: file.into(), has_statistics: true, deletes: vec![], unwritten_deletes: Rc::default(), row_bytes }
    }

    pub(super) fn path(&self) -> &str {
        self.file.file_path()
    }

    /// Returns the deleted positions, in parts. Its delete files must have been read.
    pub(super) fn deleted_parts(&self) -> impl Iterator<Item = &RoaringTreemap> {
        let written = self.deletes.iter().filter_map(|deletes| deletes.positions.get()?.get(self.path()));
        written.chain([&*self.unwritten_deletes])
    }

    pub(super) fn deleted(&self) -> RoaringTreemap {
        self.deleted_parts().fold(RoaringTreemap::new(), |all, part| all | part)
    }

    pub(super) fn delete(&mut self, positions: &RoaringTreemap) {
        *Rc::make_mut(&mut self.unwritten_deletes) |= positions;
    }

    pub(super) fn drop_statistics(&mut self, table: &Loaded) {
        // A file does not tell its partition spec, so it can be copied only if the table has had just one.
        if !self.has_statistics || table.metadata.partition_specs_iter().len() > 1 {
            return;
        }
        let bare = DataFileBuilder::default()
            .content(self.file.content_type())
            .file_path(self.path().to_owned())
            .file_format(self.file.file_format())
            .partition(self.file.partition().clone())
            .partition_spec_id(table.metadata.default_partition_spec_id())
            .record_count(self.file.record_count())
            .file_size_in_bytes(self.file.file_size_in_bytes())
            .build();
        if let Ok(bare) = bare {
            (self.file, self.has_statistics) = (bare.into(), false);
        }
    }
}

/// A clone is cheap, and is copied only when one of the two changes.
#[derive(Clone, Default)]
pub(super) struct FileSet(Rc<BTreeMap<Rc<str>, Member>>);

impl FileSet {
    /// Reads a branch's manifests. What `known` has learnt of the same files is kept.
    pub(super) async fn read(table: &Loaded, branch: &str, known: &Self) -> Result<Self> {
        let live = live_files(table, branch).await?;
        let mut uses = HashMap::<String, usize>::new();
        for file in live.iter().flat_map(|live| &live.deletes) {
            *uses.entry(file.file_path().into()).or_default() += 1;
        }
        let (mut set, mut delete_files) = (Self::default(), known.delete_files());
        delete_files.retain(|path, deletes| uses.get(path).is_some_and(|uses| deletes.is_shared == (*uses > 1)));
        for live in live {
            let row_bytes = known.get(live.file.file_path()).and_then(|member| member.row_bytes);
            let mut member = Member::new(live.file, row_bytes);
            for file in live.deletes {
                let is_shared = uses.get(file.file_path()).is_some_and(|uses| *uses > 1);
                let deletes = delete_files.entry(file.file_path().into());
                let new = || Rc::new(DeleteFile { file, is_shared, positions: OnceCell::new() });
                member.deletes.push(deletes.or_insert_with(new).clone());
            }
            member.drop_statistics(table);
            set.add(member);
        }
        Ok(set)
    }

    pub(super) fn get(&self, path: &str) -> Option<&Member> {
        self.0.get(path)
    }

    pub(super) fn get_mut(&mut self, path: &str) -> Option<&mut Member> {
        Rc::make_mut(&mut self.0).get_mut(path)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = &Member> {
        self.0.values()
    }

    pub(super) fn iter_mut(&mut self) -> impl Iterator<Item = &mut Member> {
        Rc::make_mut(&mut self.0).values_mut()
    }

    pub(super) fn add(&mut self, member: Member) {
        Rc::make_mut(&mut self.0).insert(member.path().into(), member);
    }

    pub(super) fn remove(&mut self, path: &str) {
        Rc::make_mut(&mut self.0).remove(path);
    }

    /// Numbers the files in the order of `iter`.
    pub(super) fn slots(&self) -> Slots<'_> {
        self.iter().map(Member::path).zip(0..).collect()
    }

    pub(super) fn delete_files(&self) -> BTreeMap<String, Rc<DeleteFile>> {
        let all = self.iter().flat_map(|member| &member.deletes);
        all.map(|deletes| (deletes.file.file_path().into(), deletes.clone())).collect()
    }

    /// Reads the delete files that have not been read yet.
    pub(super) async fn read_deletes(&self, store: &Store) -> Result<()> {
        let unread = self.delete_files().into_values().filter(|deletes| deletes.positions.get().is_none());
        let read = |deletes: Rc<DeleteFile>| async move {
            match read_deletes(store, &deletes.file).await {
                Ok(positions) => _ = deletes.positions.set(positions),
                Err(error) => return Err(explain(store, &deletes.file, error).await),
            }
            Ok(())
        };
        stream::iter(unread).map(read).buffer_unordered(REQUESTS_AT_ONCE).try_collect().await
    }
}

/// Explains the failure to read a file that is gone. Another engine has then compacted the table and expired the snapshot
/// that this process knows, and a new session will find the files that it wrote.
pub(super) async fn explain(store: &Store, file: &DataFile, error: Error) -> Error {
    match store.file_io().exists(file.file_path()).await {
        Ok(false) => Error::transient(format!("the file {} is gone", file.file_path()))
            .help("if another engine has not just compacted the table, run `txtrail reload` for it"),
        _ => error,
    }
}
