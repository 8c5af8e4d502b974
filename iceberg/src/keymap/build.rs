//! Makes runs: by sorting hashes in bounded memory, and by merging other runs.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use super::identity::{RowHash, Signature};
use super::run::{Covered, Entry, Run, Writer};

const SORTED_AT_ONCE: usize = 1 << 19;

/// A run to merge, with the new number of each of its files, or none to leave that file out.
pub(super) struct Input {
    pub(super) run: Arc<Run>,
    pub(super) numbers: Vec<Option<u32>>,
}

/// Makes one run from the hashes of whole data files.
pub(crate) struct Builder {
    folder: PathBuf,
    signature: Signature,
    pub(super) files: Vec<Covered>,
    pub(super) inputs: Vec<Input>,
    entries: Vec<Entry>,
    /// These name no data file, so the next process takes any that a crash has left for runs of no use.
    parts: Vec<Run>,
    rows: u64,
}

impl Builder {
    pub(super) fn new(folder: PathBuf, signature: Signature) -> Self {
        Self { folder, signature, files: vec![], inputs: vec![], entries: vec![], parts: vec![], rows: 0 }
    }

    /// Adds the next row of the data file that `end_file` will name.
    pub(crate) fn push(&mut self, hash: RowHash) -> io::Result<()> {
        let position = u32::try_from(self.rows).map_err(|_| io::Error::other("a data file has too many rows"))?;
        if self.entries.len() == SORTED_AT_ONCE {
            let part = self.sort(Vec::new())?;
            self.parts.push(part);
        }
        self.entries.push(Entry { hash, file: self.files.len() as u32, position });
        self.rows += 1;
        Ok(())
    }

    pub(crate) fn end_file(&mut self, path: &str) {
        self.files.push(Covered { path: path.into(), rows: std::mem::take(&mut self.rows) });
    }

    /// Tells whether more files would take too many open files to merge.
    pub(crate) fn is_full(&self) -> bool {
        self.parts.len() >= 64
    }

    /// Tells whether finishing takes long enough to be worth a thread.
    pub(super) fn is_large(&self) -> bool {
        self.files.iter().map(|file| file.rows).sum::<u64>() > 20_000
    }

    fn sort(&mut self, files: Vec<Covered>) -> io::Result<Run> {
        self.entries.sort_unstable_by_key(|entry| entry.hash);
        let mut writer = Writer::create(&self.folder)?;
        self.entries.drain(..).try_for_each(|entry| writer.push(entry))?;
        writer.finish(self.signature.clone(), files)
    }

    /// Writes the run, and removes those that it was merged from even if that fails.
    pub(super) fn finish(mut self) -> io::Result<Run> {
        let files = std::mem::take(&mut self.files);
        if self.parts.is_empty() && self.inputs.is_empty() {
            return self.sort(files);
        }
        if !self.entries.is_empty() {
            let part = self.sort(Vec::new())?;
            self.parts.push(part);
        }
        let numbers: Vec<_> = (0..files.len() as u32).map(Some).collect();
        self.inputs.extend(self.parts.drain(..).map(|run| Input { run: Arc::new(run), numbers: numbers.clone() }));
        let merged = Writer::create(&self.folder).and_then(|mut writer| {
            merge(&self.inputs, &mut writer)?;
            writer.finish(self.signature, files)
        });
        self.inputs.iter().for_each(|input| input.run.remove());
        merged
    }
}

fn merge(inputs: &[Input], writer: &mut Writer) -> io::Result<()> {
    let mut readers = inputs.iter().map(|input| input.run.reader()).collect::<io::Result<Vec<_>>>()?;
    let mut heads = BinaryHeap::new();
    for (index, reader) in readers.iter_mut().enumerate() {
        heads.extend(reader.next_entry()?.map(|entry| Reverse((entry, index))));
    }
    while let Some(mut head) = heads.peek_mut() {
        let Reverse((entry, index)) = *head;
        if let Some(&Some(file)) = inputs[index].numbers.get(entry.file as usize) {
            writer.push(Entry { file, ..entry })?;
        }
        match readers[index].next_entry()? {
            Some(next) => *head = Reverse((next, index)),
            None => _ = PeekMut::pop(head),
        }
    }
    Ok(())
}
