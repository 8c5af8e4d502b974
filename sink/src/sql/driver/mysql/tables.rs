//! Keeps what is known of the tables, and shows them as they will be once the steps that wait for the commit have run.

use std::convert::Infallible;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use txtrail_runtime::db::mysql::Session;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

use super::catalog::{self, Index, Table};
use super::foreign_keys;
use super::plan::Plan;
use super::step::Step;
use super::types::compares_loosely;
use crate::plan::{Keys, Reaction, Statement, Structure, TargetColumn, UniqueIndex};

/// A bound on the cached plans, since some statements are made for one use.
const MAX_PLANS: usize = 4096;
/// Begins the name that a table or column has until its commit.
pub(super) const TEMPORARY: &str = "txtrail_new_";

#[derive(Clone, Default)]
pub(super) struct Overlay {
    /// The tables by the names that the sink knows, with None for one that is gone.
    pub tables: HashMap<TableName, Option<Alias>>,
    /// The steps in order. Each has the names that those before it leave.
    pub steps: Vec<Step>,
    /// The ids of the steps that went ahead, and are part of this transaction.
    pub used: HashSet<String>,
}

#[derive(Clone)]
pub(super) struct Alias {
    pub physical: TableName,
    /// What the sink calls each physical column, where that differs. None for one that is gone.
    pub columns: HashMap<String, Option<String>>,
}

impl Alias {
    pub(super) fn new(physical: &TableName) -> Self {
        Self { physical: physical.clone(), columns: HashMap::default() }
    }
}

impl Overlay {
    pub(super) fn alias(&self, table: &TableName) -> Option<Alias> {
        self.tables.get(table).cloned().unwrap_or_else(|| Some(Alias::new(table)))
    }

    pub(super) fn name_column(&mut self, table: &TableName, physical: &str, name: Option<&str>) {
        if let Some(alias) = self.tables.entry(table.clone()).or_insert_with(|| Some(Alias::new(table))) {
            alias.columns.insert(physical.into(), name.map(Into::into));
        }
    }

    fn known_as(&self, physical: &TableName) -> TableName {
        let found = self.tables.iter().find(|(_, alias)| alias.as_ref().is_some_and(|it| it.physical == *physical));
        found.map_or(physical, |(name, _)| name).clone()
    }
}

#[derive(Default)]
pub(super) struct Tables {
    enforced: bool,
    /// The tables as they were last read, by the names that the sink knows.
    known: HashMap<TableName, Rc<Table>>,
    /// Each keeps its statement, so that no other gets its address.
    plans: HashMap<*const Statement, Rc<Plan>>,
    foreign_keys: foreign_keys::Cache,
    overlay: Rc<Overlay>,
    /// The overlay as of each open savepoint.
    at_savepoints: Vec<Rc<Overlay>>,
}

impl Tables {
    pub(super) fn new(enforced: bool) -> Self {
        Self { enforced, ..Self::default() }
    }

    pub(super) fn overlay(&mut self) -> &mut Overlay {
        Rc::make_mut(&mut self.overlay)
    }

    pub(super) fn foreign_keys(&mut self) -> &mut foreign_keys::Cache {
        &mut self.foreign_keys
    }

    /// Tells whether the waiting steps rename or drop a table that has a foreign key, or one of its columns.
    pub(super) fn alters_foreign_keys(&self) -> bool {
        self.overlay.tables.keys().any(|table| self.foreign_keys.involve(table))
    }

    pub(super) fn forget(&mut self, name: &TableName) {
        self.known.remove(name);
        self.plans.clear();
    }

    pub(super) fn forget_all(&mut self) {
        self.known.clear();
        self.plans.clear();
    }

    /// Sets a savepoint, and returns how many others are open.
    pub(super) fn savepoint(&mut self) -> usize {
        self.at_savepoints.push(self.overlay.clone());
        self.at_savepoints.len() - 1
    }

    /// Ends the last savepoint, and returns how many others are open.
    pub(super) fn end_savepoint(&mut self, keep: bool) -> usize {
        let before = self.at_savepoints.pop().unwrap_or_default();
        if !keep && !Rc::ptr_eq(&before, &self.overlay) {
            self.forget_all();
            self.overlay = before;
        }
        self.at_savepoints.len()
    }

    pub(super) fn end_transaction(&mut self) {
        (self.overlay, self.at_savepoints) = Default::default();
    }

    pub(super) async fn plan(&mut self, session: &mut Session, statement: &Rc<Statement>) -> Result<Rc<Plan>> {
        if let Some(plan) = self.plans.get(&Rc::as_ptr(statement)) {
            return Ok(plan.clone());
        }
        if self.plans.len() >= MAX_PLANS {
            self.plans.clear();
        }
        let plan = Rc::new(Plan::new(statement, Box::pin(self.get(session, &statement.table)).await?, session.flavor)?);
        self.plans.insert(Rc::as_ptr(statement), plan.clone());
        Ok(plan)
    }

    /// Reads a table anew.
    pub(super) async fn find(&mut self, session: &mut Session, name: &TableName) -> Result<Option<Rc<Table>>> {
        self.find_all(session, std::slice::from_ref(name)).await?.pop().unwrap_or(Ok(None))
    }

    /// Reads tables anew, in one round trip. An inner error is the refusal of one.
    pub(super) async fn find_all(
        &mut self,
        session: &mut Session,
        names: &[TableName],
    ) -> Result<Vec<Result<Option<Rc<Table>>>>> {
        names.iter().for_each(|name| drop(self.known.remove(name)));
        self.plans.retain(|_, plan| !names.contains(&plan.statement.table));
        let aliases: Vec<_> = names.iter().map(|name| self.overlay.alias(name)).collect();
        let physical: Vec<_> = aliases.iter().flatten().map(|alias| alias.physical.clone()).collect();
        let found = if physical.is_empty() { Vec::new() } else { catalog::read_all(session, &physical).await? };
        if found.iter().any(|it| matches!(it, Ok(Some(_)))) {
            self.foreign_keys.refresh(session).await?;
        }
        let mut found = found.into_iter();
        let keep = |(name, alias): (&TableName, Option<Alias>)| {
            let Some(alias) = alias else { return Ok(None) };
            found.next().unwrap_or(Ok(None))?.map(|table| self.keep(name, &alias, table)).transpose()
        };
        Ok(names.iter().zip(aliases).map(keep).collect())
    }

    fn keep(&mut self, name: &TableName, alias: &Alias, mut table: Table) -> Result<Rc<Table>> {
        if table.has_triggers() && !self.enforced {
            return Err(Error::stop(format!("{name} in the target has triggers, which MySQL cannot keep idle"))
                .help("drop them, or set constraints = \"enforce\""));
        }
        table.columns.retain_mut(|column| match alias.columns.get(&column.physical) {
            Some(name) => name.as_ref().map(|name| column.name.clone_from(name)).is_some(),
            None => !column.physical.starts_with(TEMPORARY),
        });
        let table = Rc::new(table);
        self.known.insert(name.clone(), table.clone());
        Ok(table)
    }

    /// Returns a table as it was last read.
    pub(super) async fn get(&mut self, session: &mut Session, name: &TableName) -> Result<Rc<Table>> {
        match self.known.get(name) {
            Some(table) => Ok(table.clone()),
            None => self.find(session, name).await?.ok_or_else(|| catalog::missing(name)),
        }
    }

    /// Lists the unique keys. An index on the start of a column counts, as does a key that waits for the commit.
    fn unique_at_commit(&self, table: &Table) -> Vec<Vec<String>> {
        let built = table.indexes.iter().filter(|index| index.unique).filter_map(|index| {
            let columns = Some(table.columns_of(index)).filter(|columns| columns.len() == index.columns.len())?;
            Some(columns.iter().filter(|column| !column.ends_period).map(|column| column.name.clone()).collect())
        });
        let overlay = &self.overlay;
        let waiting = overlay.steps.iter().filter_map(|step| match step {
            Step::Key(name, columns) | Step::PrefixKey(name, columns) if *name == overlay.known_as(&table.physical) => {
                Some(columns.clone())
            }
            _ => None,
        });
        built.chain(waiting).collect()
    }

    fn keys(&self, table: &Table) -> Keys {
        let unique = table.indexes.iter().filter(|index| index.unique).map(|index| {
            let (seen, mut described) = (table.columns_of(index), UniqueIndex::default());
            // It has an expression, which may read any column.
            if seen.len() < index.columns.len() {
                described.reads.extend(table.columns.iter().map(|column| column.name.clone()));
            }
            for column in seen.into_iter().filter(|column| !column.ends_period) {
                let is_whole = !index.prefixed.contains(&column.physical);
                if is_whole { &mut described.columns } else { &mut described.reads }.push(column.name.clone());
            }
            described
        });
        let name = |owner: &TableName, physical: &str| {
            let own = table.columns.iter().find(|it| *owner == table.physical && it.physical == physical);
            own.map_or(physical, |column| &column.name).to_string()
        };
        let Ok(foreign) = Keys::gather_foreign::<Infallible>(&table.physical, |end| {
            let keys =
                self.foreign_keys.all.iter().filter(|key| self.enforced && [&key.child, &key.parent].contains(&end));
            Ok(keys.map(|key| key.describe(name)).collect())
        });
        // InnoDB's cascades fire no triggers.
        Keys { table: table.physical.clone(), unique: unique.collect(), foreign, cascades_fire_triggers: false }
    }

    pub(super) fn structure(&self, table: &Table) -> Structure {
        let columns = table.columns.iter().map(|column| TargetColumn {
            name: column.name.clone(),
            native: column.column_type.to_string(),
            generated: column.generated,
            invisible_key: column.invisible_key,
            not_null: !column.nullable,
            required: !column.nullable && !column.has_default,
            ignores_case: compares_loosely(&column.column_type),
            ..TargetColumn::default()
        });
        let is_whole = |index: &&Index| !index.partial && table.columns_of(index).len() == index.columns.len();
        let (whole, others): (Vec<_>, Vec<_>) = table.indexes.iter().filter(|index| index.unique).partition(is_whole);
        let names = |index: &Index| table.columns_of(index).iter().map(|column| column.name.clone()).collect();
        let keys = self.foreign_keys.all.iter().filter(|_| self.enforced);
        let ends = keys.clone().flat_map(|key| [(&key.child, &key.parent), (&key.parent, &key.child)]);
        let links = ends.filter(|(near, _)| **near == table.physical);
        Structure {
            columns: columns.collect(),
            unique_keys: whole.into_iter().map(names).collect(),
            other_unique: !others.is_empty(),
            keys: self.keys(table),
            indexes: table.indexes.iter().filter(is_whole).map(names).collect(),
            unique_at_commit: self.unique_at_commit(table),
            triggers: table.triggers.clone(),
            partitioned: table.partitioned,
            obstacles: Vec::new(),
            cased_names: false,
            heirs: Vec::new(),
            unique_across_tenants: Vec::new(),
            links: links.map(|(_, far)| self.overlay.known_as(far)).collect(),
            cascades: keys.clone().any(|key| key.child == table.physical && key.on_delete == Reaction::Cascade),
        }
    }
}
