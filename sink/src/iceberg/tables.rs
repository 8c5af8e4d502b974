//! The lake's tables as the next commit will leave them: their names, and the branches that are open for changes.
//!
//! A catalog cannot create a table as part of a commit. So a table is created at once, empty, and a session that finds
//! one of this sink's that no record has takes it over. Renames and drops wait for the commit.

use std::rc::Rc;

use foldhash::HashMap;
use futures_util::{StreamExt, stream};
use iceberg::TableCreation;
use iceberg::spec::{Schema, Transform, UnboundPartitionField, UnboundPartitionSpec};
use txtrail_iceberg::{Cache, Catalog, LOAD, Loaded, MAIN, Move, Savepoint, Table, branch_schema, failure};
use txtrail_runtime::config::short_hash;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

use super::IcebergTarget;

const CREATED_AT_ONCE: usize = 8;

/// Stands for an open branch, whatever its table is called.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Slot(u64);

#[derive(Clone, Default)]
struct Names {
    /// The open branches, by their tables' names and their own.
    slots: HashMap<(TableName, &'static str), Slot>,
    moves: Vec<Move>,
    /// What each name that a move touches will stand for.
    moved: HashMap<TableName, Option<Loaded>>,
}

/// What `roll_back` goes back to.
struct Undo {
    /// The branches from this one on were not open.
    first_new: Slot,
    /// The names before the first move.
    names: Option<Names>,
    savepoints: HashMap<Slot, Savepoint>,
}

pub(super) struct Tables {
    target: IcebergTarget,
    catalog: Rc<dyn Catalog>,
    cache: Cache,
    open: HashMap<Slot, Table>,
    next: Slot,
    names: Names,
    /// The tables that `create_ahead` has found or made since the last commit.
    ahead: HashMap<TableName, Loaded>,
    undo: Option<Undo>,
}

impl Tables {
    pub(super) fn new(target: &IcebergTarget, catalog: Rc<dyn Catalog>, cache: Cache) -> Self {
        let (open, names, ahead) = Default::default();
        Self { target: target.clone(), catalog, cache, open, next: Slot(0), names, ahead, undo: None }
    }

    /// Finds the table that has this name, whoever it belongs to.
    pub(super) async fn find_any(&self, name: &TableName) -> Result<Option<Loaded>> {
        if let Some(table) = [MAIN, LOAD].into_iter().find_map(|branch| self.open.get(&self.slot(name, branch)?)) {
            return Ok(Some(table.loaded().clone()));
        }
        match (self.names.moved.get(name), self.ahead.get(name)) {
            (Some(moved), _) => Ok(moved.clone()),
            (None, Some(table)) => Ok(Some(table.clone())),
            (None, None) => self.catalog.load(name).await,
        }
    }

    /// Finds a table of this sink's, and fails at another's.
    pub(super) async fn find(&self, name: &TableName) -> Result<Option<Loaded>> {
        self.find_any(name).await?.map(|table| self.target.admit(&table).map(|()| table)).transpose()
    }

    /// Creates a table, or finds the one that an earlier session has left. `day` names a field to partition it by.
    pub(super) async fn create(&mut self, name: &TableName, schema: Schema, day: Option<&str>) -> Result<Loaded> {
        if !self.names.moved.contains_key(name) {
            return self.create_now(name, schema, day).await;
        } else if let Some(found) = self.find(name).await? {
            return Ok(found);
        }
        // In the catalog, the name is taken until the commit.
        let interim = format!("txtrail_new_{}_{}", short_hash(&name.name), self.names.moves.len());
        let table = self.create_now(&TableName::new(&name.schema, interim), schema, day).await?;
        self.add_move(&table.name.clone(), Some(name), table.clone());
        Ok(table)
    }

    /// Creates many tables at once, as `create` would. That reports any failure when it comes to the table.
    pub(super) async fn create_ahead(&mut self, tables: Vec<(TableName, Schema, Option<String>)>) {
        let free = tables.into_iter().filter(|(name, ..)| !self.names.moved.contains_key(name));
        let create = async |(name, schema, day): (TableName, Schema, Option<String>)| {
            self.create_now(&name, schema, day.as_deref()).await.ok().map(|table| (name, table))
        };
        let created: Vec<_> = stream::iter(free).map(create).buffered(CREATED_AT_ONCE).collect().await;
        self.ahead.extend(created.into_iter().flatten());
    }

    async fn create_now(&self, name: &TableName, schema: Schema, day: Option<&str>) -> Result<Loaded> {
        if let Some(found) = self.find(name).await? {
            return Ok(found);
        }
        let spec = day.and_then(|day| schema.as_struct().field_by_name(day)).map(|field| {
            let mut free = (1..).map(|count| format!("{}{}day", field.name, "_".repeat(count)));
            let name = free.find(|name| schema.field_by_name(name).is_none()).unwrap_or_default();
            let field = UnboundPartitionField::builder().source_id(field.id).name(name).transform(Transform::Day);
            UnboundPartitionSpec::builder().add_partition_fields([field.build()]).map(|spec| spec.build())
        });
        let creation = TableCreation::builder()
            .name(name.name.clone())
            .schema(schema)
            .partition_spec_opt(spec.transpose().map_err(failure)?)
            .properties(self.target.owner_properties())
            .build();
        match self.catalog.create(name, creation).await? {
            Some(table) => Ok(table),
            None => self.find(name).await?.ok_or_else(|| Error::transient(format!("{name} has just been dropped"))),
        }
    }

    /// Renames a table, or with no new name drops it. Does nothing if it is missing.
    pub(super) async fn move_table(&mut self, from: &TableName, to: Option<&TableName>) -> Result<()> {
        let Some(table) = self.find(from).await? else { return Ok(()) };
        if let Some(name) = to
            && let Some(leftover) = self.find(name).await?
        {
            if leftover.metadata.snapshots().next().is_some() {
                return Err(Error::stop(format!("cannot rename {from}, since the lake has a table {name} already"))
                    .help("drop or rename it there, and start again"));
            }
            self.add_move(name, None, leftover);
        }
        self.add_move(from, to, table);
        Ok(())
    }

    fn add_move(&mut self, from: &TableName, to: Option<&TableName>, table: Loaded) {
        if let Some(undo) = &mut self.undo {
            undo.names.get_or_insert_with(|| self.names.clone());
        }
        let Names { slots, moves, moved } = &mut self.names;
        for branch in [MAIN, LOAD] {
            let slot = slots.remove(&(from.clone(), branch));
            slots.extend(to.map(|to| (to.clone(), branch)).zip(slot));
        }
        let from = from.clone();
        moved.insert(from.clone(), None);
        moved.extend(to.map(|to| (to.clone(), Some(table))));
        moves.push(match to.cloned() {
            Some(to) => Move::Rename { from, to },
            None => Move::Drop(from),
        });
    }

    pub(super) fn has_moves(&self) -> bool {
        !self.names.moves.is_empty()
    }

    pub(super) fn slot(&self, name: &TableName, branch: &'static str) -> Option<Slot> {
        self.names.slots.get(&(name.clone(), branch)).copied()
    }

    /// Opens a branch, unless its table is missing. `identity` says what finds a row, given the branch's schema.
    pub(super) async fn open(
        &mut self,
        name: &TableName,
        branch: &'static str,
        identity: impl FnOnce(&Schema) -> (Vec<i32>, bool),
    ) -> Result<Option<Slot>> {
        if let Some(slot) = self.slot(name, branch) {
            return Ok(Some(slot));
        }
        let Some(table) = self.find(name).await? else { return Ok(None) };
        self.open_found(name, table, branch, identity).await.map(Some)
    }

    /// Does the same for a table that was just found or created.
    pub(super) async fn open_found(
        &mut self,
        name: &TableName,
        table: Loaded,
        branch: &'static str,
        identity: impl FnOnce(&Schema) -> (Vec<i32>, bool),
    ) -> Result<Slot> {
        if let Some(slot) = self.slot(name, branch) {
            return Ok(slot);
        }
        let (identity, is_unique) = identity(branch_schema(&table.metadata, branch));
        let table = Table::open(table, branch, identity, is_unique, &self.cache).await?;
        let slot = self.next;
        self.next.0 += 1;
        self.open.insert(slot, table);
        self.names.slots.insert((name.clone(), branch), slot);
        Ok(slot)
    }

    /// Returns a branch to read from, or one that `edit` has returned since the last `begin`.
    pub(super) fn get(&mut self, slot: Slot) -> Result<&mut Table> {
        self.open.get_mut(&slot).ok_or_else(closed)
    }

    /// Returns a branch to change.
    pub(super) async fn edit(&mut self, slot: Slot) -> Result<&mut Table> {
        let table = self.open.get_mut(&slot).ok_or_else(closed)?;
        if let Some(undo) = self.undo.as_mut().filter(|it| slot < it.first_new && !it.savepoints.contains_key(&slot)) {
            undo.savepoints.insert(slot, table.savepoint().await?);
        }
        Ok(table)
    }

    /// Returns one branch to read from, and another to change.
    pub(super) async fn pair(&mut self, read: Slot, changed: Slot) -> Result<[&mut Table; 2]> {
        self.edit(changed).await?;
        let [read, changed] = self.open.get_disjoint_mut([&read, &changed]);
        Ok([read.ok_or_else(closed)?, changed.ok_or_else(closed)?])
    }

    /// Closes a table's load branch, and gives its rows to the main one. That cannot be undone.
    pub(super) async fn adopt(&mut self, main: Slot, load: Slot) -> Result<()> {
        self.names.slots.retain(|_, slot| *slot != load);
        let load = self.open.remove(&load).ok_or_else(closed)?;
        self.get(main)?.adopt(load).await
    }

    pub(super) fn begin(&mut self) {
        self.undo = Some(Undo { first_new: self.next, names: None, savepoints: HashMap::default() });
    }

    pub(super) fn release(&mut self) {
        self.undo = None;
    }

    pub(super) fn roll_back(&mut self) -> Result<()> {
        let Some(Undo { first_new, names, savepoints }) = self.undo.take() else { return Ok(()) };
        if let Some(names) = names {
            self.names = names;
        }
        self.names.slots.retain(|_, slot| *slot < first_new);
        self.open.retain(|slot, _| *slot < first_new);
        savepoints.into_iter().try_for_each(|(slot, savepoint)| self.get(slot)?.roll_back(savepoint))
    }

    /// Returns the open branches and the moves, for a commit.
    pub(super) fn pending(&mut self) -> (Vec<&mut Table>, &[Move]) {
        self.ahead.clear();
        if self.has_moves() {
            let named: foldhash::HashSet<_> = self.names.slots.values().collect();
            self.open.retain(|slot, _| named.contains(slot));
        }
        (self.open.values_mut().collect(), &self.names.moves)
    }

    /// Closes the tables that a commit has moved.
    pub(super) fn settle_moves(&mut self) {
        let Names { slots, moves, moved } = &mut self.names;
        slots.extract_if(|(name, _), _| moved.contains_key(name)).for_each(|(_, slot)| _ = self.open.remove(&slot));
        moves.clear();
        moved.clear();
    }
}

/// Says that the rows of a history table are never looked for.
pub(super) fn append_only(_: &Schema) -> (Vec<i32>, bool) {
    (Vec::new(), false)
}

fn closed() -> Error {
    Error::stop("a table of the lake was closed while it was in use").help("start again")
}
