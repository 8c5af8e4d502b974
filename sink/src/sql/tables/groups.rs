//! Finds the replicas that foreign keys link, whose loads take their places together.

use std::collections::BTreeSet;
use std::hash::BuildHasher;

use foldhash::HashMap;
use txtrail_runtime::Result;
use txtrail_schemas::TableId;

use super::Tables;
use crate::plan::{Catalog, ReplicaState, TableRecord};
use crate::sql::transaction::Transaction;

/// A search that has gone through this many links asks for every replica that is being loaded, to end in one more step.
const FAR: usize = 4;

pub(crate) struct Group {
    pub tables: BTreeSet<TableId>,
    /// None of them has a load that is yet to end.
    pub is_ready: bool,
}

/// Why whole shadows are not in place yet, as far as that is known.
pub(super) struct Waiting {
    /// For each table, one linked table whose load was open. Its group needs no look until that has ended.
    for_load: HashMap<TableId, TableId>,
    /// The tables that are put in place between batches.
    postponed: BTreeSet<TableId>,
}

impl Waiting {
    pub(super) fn new(catalog: &Catalog) -> Self {
        let whole = catalog.loads().filter(|it| it.state == ReplicaState::Loaded);
        Self { for_load: HashMap::default(), postponed: whole.map(|it| it.definition.id).collect() }
    }
}

impl Tables {
    /// Tells whether the log is yet to bring the end of a table's load, which the sink may have yet to ask for.
    fn is_being_read(&self, table: &TableId) -> bool {
        self.catalog.find(*table).is_some_and(|it| it.is_being_read() || it.needs_load(&self.catalog))
    }

    /// Lists the tables with a whole shadow that is not known to wait for anything.
    pub(crate) fn whole_shadows(&self) -> BTreeSet<TableId> {
        let Waiting { for_load, postponed } = &self.waiting;
        let whole = self.catalog.loads().filter(|it| it.state == ReplicaState::Loaded && !it.is_switching());
        let waits = |id: &TableId| postponed.contains(id) || for_load.get(id).is_some_and(|it| self.is_being_read(it));
        whole.map(|it| it.definition.id).filter(|id| !waits(id)).collect()
    }

    pub(crate) fn postpone(&mut self, tables: impl IntoIterator<Item = TableId>) {
        self.waiting.postponed.extend(tables);
    }

    /// Notes that these tables are being seen to.
    pub(crate) fn take_up(&mut self, tables: &BTreeSet<TableId>) {
        self.waiting.postponed.retain(|table| !tables.contains(table));
    }

    pub(crate) fn next_postponed(&mut self) -> Option<TableId> {
        let is_whole = |id: &TableId| self.catalog.find(*id).is_some_and(|it| it.state == ReplicaState::Loaded);
        std::iter::from_fn(|| self.waiting.postponed.pop_first()).find(is_whole)
    }

    pub(crate) fn records_of(&self, tables: &BTreeSet<TableId>) -> Vec<TableRecord> {
        tables.iter().filter_map(|table| self.catalog.find(*table)).cloned().collect()
    }

    pub(crate) async fn group_of(&mut self, transaction: &mut Transaction, table: TableId) -> Result<Group> {
        let tables = self.linked(transaction, table).await?;
        // In whatever order the loads end, one that is picked at random outlasts half of the others.
        let random = foldhash::quality::RandomState::default();
        let open = tables.iter().filter(|it| self.is_being_read(it)).min_by_key(|it| random.hash_one(it)).copied();
        if let Some(open) = open {
            self.waiting.for_load.extend(tables.iter().map(|&table| (table, open)));
            self.take_up(&tables);
        }
        Ok(Group { tables, is_ready: open.is_none() })
    }

    pub(super) async fn is_linked_to_load(&self, transaction: &mut Transaction, table: TableId) -> Result<bool> {
        let awaits_load = |id: &TableId| self.catalog.find(*id).is_some_and(TableRecord::awaits_load);
        Ok(self.catalog.awaits_load() && self.linked(transaction, table).await?.iter().any(awaits_load))
    }

    /// Finds the tables whose replicas foreign keys link to that of `table`, however far. It is among them.
    async fn linked(&self, transaction: &mut Transaction, table: TableId) -> Result<BTreeSet<TableId>> {
        let replica = |record: &TableRecord| Some(record.replica.as_ref()?.name.clone());
        let (mut group, mut reached, mut owners) = (BTreeSet::from([table]), vec![table], None);
        for distance in 0.. {
            let names: Vec<_> = reached.drain(..).filter_map(|id| replica(self.catalog.find(id)?)).collect();
            if names.is_empty() {
                break;
            }
            transaction.foresee(names.iter().cloned());
            if distance == FAR {
                transaction.foresee(self.catalog.loads().filter_map(replica));
            }
            for name in names {
                for link in transaction.inspect(&name).await?.unwrap_or_default().links {
                    let naming = &transaction.dialect().naming;
                    let owners: &HashMap<_, _> = owners.get_or_insert_with(|| {
                        let owner = |it: &TableRecord| Some((naming.comparable(replica(it)?), it.definition.id));
                        self.catalog.records().filter_map(owner).collect()
                    });
                    reached.extend(owners.get(&naming.comparable(link)).filter(|&&id| group.insert(id)));
                }
            }
        }
        Ok(group)
    }
}
