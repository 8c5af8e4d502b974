//! Reads a table's rows as they are with its uncommitted changes. No data file is written for that.

use foldhash::{HashMap, HashMapExt};
use iceberg::spec::{DataFile, NestedFieldRef};
use roaring::RoaringTreemap;
use txtrail_runtime::Result;
use txtrail_schemas::{Value, cells};

use super::Table;
use super::file_set::{Member, explain};
use super::net::{Change, net};
use crate::files::read_rows;
use crate::keymap::{RowHash, Wanted};

impl Table {
    pub(super) async fn read_file(
        &self,
        file: &DataFile,
        fields: &[NestedFieldRef],
        only: Option<&RoaringTreemap>,
        each: &mut dyn FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        match read_rows(&self.loaded.store, file, fields, only, each).await {
            Ok(()) => Ok(()),
            Err(error) => Err(explain(&self.loaded.store, file, error).await),
        }
    }

    /// Reads a file's rows that are not deleted. Its delete files must have been read.
    pub(super) async fn read_live(
        &self,
        member: &Member,
        fields: &[NestedFieldRef],
        each: &mut dyn FnMut(u64, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let deleted = member.deleted();
        if deleted.len() >= member.file.record_count() {
            return Ok(());
        }
        let mut live = |position, row: &[u8]| if deleted.contains(position) { Ok(()) } else { each(position, row) };
        self.read_file(&member.file, fields, None, &mut live).await
    }

    /// Reads these fields of every row, in no particular order.
    pub async fn scan(&mut self, fields: &[NestedFieldRef], each: &mut dyn FnMut(&[u8]) -> Result<()>) -> Result<()> {
        self.scan_where(None, fields, each).await
    }

    /// Does the same, but passes over the files whose statistics `which` rules out.
    pub async fn scan_where(
        &mut self,
        which: Option<&dyn Fn(&DataFile) -> bool>,
        fields: &[NestedFieldRef],
        each: &mut dyn FnMut(&[u8]) -> Result<()>,
    ) -> Result<()> {
        let (journal, kept) = self.resolve().await?;
        self.keep_waiting(journal, &kept)?;
        self.finish_uploads().await?;
        if which.is_some() {
            self.read_statistics().await?;
        }
        self.now.files.read_deletes(&self.loaded.store).await?;
        for member in self.now.files.iter().filter(|it| !it.has_statistics || which.is_none_or(|which| which(&it.file)))
        {
            self.read_live(member, fields, &mut |_, row| each(row)).await?;
        }
        let own = self.now.schema.as_struct().fields();
        let places: Vec<_> = fields.iter().map(|field| own.iter().position(|own| own.id == field.id)).collect();
        let mut projected = Vec::new();
        self.now.journal.read(|record| {
            let values: Vec<_> = cells(record.row).map(|(value, _)| value).collect();
            projected.clear();
            for place in &places {
                place.and_then(|place| values.get(place).copied()).unwrap_or(Value::Null).put(&mut projected);
            }
            each(&projected)
        })
    }

    /// Returns, for each of these rows, the table's row with the same identity. Each call passes over the journal once.
    pub async fn find(&mut self, rows: &[&[u8]]) -> Result<Vec<Option<Vec<u8>>>> {
        let identity = self.now.identity.clone();
        if rows.is_empty() || identity.is_empty() {
            return Ok(vec![None; rows.len()]);
        }
        let hashes: Vec<_> = rows.iter().map(|row| identity.hash(row, &mut self.scratch)).collect();
        let mut found: HashMap<RowHash, Option<Vec<u8>>> = hashes.iter().map(|hash| (*hash, None)).collect();
        let mut changes = Vec::new();
        self.now.journal.read(|record| {
            let hash = record.hash.unwrap_or_else(|| identity.hash(record.row, &mut self.scratch));
            if found.contains_key(&hash) {
                changes.push(Change { hash, number: record.number, operation: record.operation });
            }
            Ok(())
        })?;
        let mut net = net(changes, self.now.is_unique);
        if !net.kept.is_empty() {
            net.kept.sort_unstable();
            self.now.journal.read(|record| {
                if net.kept.binary_search(&record.number).is_ok() {
                    found.insert(identity.hash(record.row, &mut self.scratch), Some(record.row.to_vec()));
                }
                Ok(())
            })?;
        }
        // The row that remains is the one after those that the journal deletes.
        let deletes =
            |hash| net.wanted.binary_search_by_key(hash, |wanted| wanted.hash).map_or(0, |at| net.wanted[at].count);
        let elsewhere = found.iter().filter(|(_, row)| row.is_none());
        let mut wanted: Vec<_> = elsewhere.map(|(hash, _)| Wanted { hash: *hash, count: deletes(hash) + 1 }).collect();
        wanted.sort_unstable_by_key(|wanted| wanted.hash);
        self.fetch(wanted, &mut found).await?;
        Ok(hashes.iter().map(|hash| found.get(hash).cloned().flatten()).collect())
    }

    /// Reads from the files the last row of each hash that has as many as are wanted.
    async fn fetch(&mut self, mut wanted: Vec<Wanted>, found: &mut HashMap<RowHash, Option<Vec<u8>>>) -> Result<()> {
        let mut last = vec![(0, 0); wanted.len()];
        self.locate(&mut wanted, |index, slot, position| last[index] = (slot, position)).await?;
        let mut by_file = HashMap::<usize, HashMap<u64, RowHash>>::new();
        for (wanted, (slot, position)) in wanted.iter().zip(last).filter(|(wanted, _)| wanted.count == 0) {
            by_file.entry(slot).or_default().insert(position, wanted.hash);
        }
        for (slot, member) in self.now.files.iter().enumerate() {
            let Some(hashes) = by_file.get(&slot) else { continue };
            let mut keep = |position, row: &[u8]| {
                found.extend(hashes.get(&position).map(|hash| (*hash, Some(row.to_vec()))));
                Ok(())
            };
            let positions = hashes.keys().copied().collect();
            self.read_file(&member.file, self.now.schema.as_struct().fields(), Some(&positions), &mut keep).await?;
        }
        Ok(())
    }
}
