//! Knows the target's tables, and makes each ready for its changes: named, created, altered, and its statements laid out.

pub(super) mod columns;
mod groups;
pub(super) mod history;
pub(super) mod inheritance;
pub(super) mod replica;
pub(super) mod versions;

use std::rc::Rc;

use txtrail_runtime::config::{Mode, OnError, OutputKind, SinkConfig};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, ChangeKind, Definition, TableId, TableName};

use super::database::Database;
use super::store::{Scratch, Store};
use super::tenants;
use super::transaction::Transaction;
use crate::destination::Flow;
use crate::plan::versions::VersionsState;
use crate::plan::{
    AcdTable, Backlog, Catalog, ChangeTable, Ddl, Entry, HistoryLayout, Layout, Naming, OUTPUTS, OpenTable, OpenTables,
    ReplicaState, TableRecord, TargetDefinition, TargetTable, Unsent, Usage, Withheld, Write, admit_changes, admit_key,
    constants_of, fit, layout_for, plan_rows,
};

pub(super) struct Tables {
    catalog: Catalog,
    open: OpenTables,
    /// A table was suspended while it awaited a load, for which the loads of linked tables may have been waiting.
    gave_up_load: bool,
    /// The tables whose definitions are known to follow the settings, and the types that their replicas have.
    mapped: foldhash::HashSet<TableId>,
    waiting: groups::Waiting,
    scratch: Scratch,
    /// What the producer withholds of the tables that the open transaction is about to define.
    pub announced: foldhash::HashMap<TableId, Withheld>,
}

impl Tables {
    pub(super) fn new(settings: Rc<SinkConfig>, records: Vec<TableRecord>, store: &Store) -> Self {
        let catalog = Catalog::new(settings, records);
        Self {
            waiting: groups::Waiting::new(&catalog),
            scratch: store.scratch().clone(),
            catalog,
            open: OpenTables::default(),
            gave_up_load: false,
            mapped: Default::default(),
            announced: Default::default(),
        }
    }

    pub(super) fn catalog(&self) -> &Catalog {
        &self.catalog
    }

    pub(super) fn settings(&self) -> &Rc<SinkConfig> {
        self.catalog.settings()
    }

    pub(super) fn open_tables(&self) -> &OpenTables {
        &self.open
    }

    pub(super) fn layout_for(&self, change: &Change) -> Option<&Layout> {
        layout_for(&self.open, change)
    }

    pub(super) fn plan_rows(&self, entries: &[Entry]) -> Vec<Write> {
        plan_rows(&self.open, entries, Unsent::MayBeAny)
    }

    /// Forgets the structure of some tables, which someone may have altered.
    pub(super) fn close(&mut self, is_closed: impl Fn(TableId) -> bool) {
        self.open.retain(|table, _| !is_closed(*table));
        self.mapped.retain(|table| !is_closed(*table));
    }

    /// Applies the settings to a definition that has just come. `known` is the table's record so far.
    pub(super) async fn map(
        &mut self,
        transaction: &mut Transaction,
        source: Definition,
        known: Option<&TableRecord>,
    ) -> Result<TargetDefinition> {
        self.mapped.remove(&source.id);
        let definition = self.catalog.map(&transaction.dialect().naming, source, known)?;
        columns::admit_key_types(transaction.target(), &definition).await.map(|()| definition)
    }

    /// Lists the tables whose column rules have changed since they were last written.
    pub(super) fn with_new_rules(&self, naming: &Naming) -> Vec<TableId> {
        let is_behind = |record: &&TableRecord| {
            let now = self.catalog.map(naming, record.definition.source().clone(), Some(record));
            record.state != ReplicaState::Retired && record.has_place() && now.ok().as_ref() != Some(&record.definition)
        };
        self.catalog.records().filter(is_behind).map(|record| record.definition.id).collect()
    }

    /// Brings the record's definition in step with the column rules, and with the types that its replica has.
    pub(super) async fn follow_rules(&mut self, transaction: &mut Transaction, record: &mut TableRecord) -> Result<()> {
        if !self.mapped.contains(&record.definition.id) {
            record.definition = self.map(transaction, record.definition.source().clone(), Some(record)).await?;
            columns::read_inherited(transaction, self.settings(), record).await?;
            self.mapped.insert(record.definition.id);
        }
        Ok(())
    }

    /// Tells whether a load was given up since the last call.
    pub(super) fn has_given_up_load(&mut self) -> bool {
        std::mem::take(&mut self.gave_up_load)
    }

    /// Marks the suspended replicas that the settings leave out, so that each is loaded if it enters them.
    pub(super) async fn mark_unwanted(&mut self, transaction: &mut Transaction) -> Result<()> {
        let unmarked = self.catalog.records().filter(|it| it.state == ReplicaState::Suspended && !it.unwanted);
        let unwanted = unmarked.filter(|it| !self.catalog.wants(&it.definition, OutputKind::Replica));
        for record in unwanted.cloned().collect::<Vec<_>>() {
            self.save(transaction, TableRecord { unwanted: true, ..record }).await?;
        }
        Ok(())
    }

    /// Takes the settings' constants in place of those that the tables were written with, if the tables are ready.
    pub(super) async fn follow_constants(&mut self, transaction: &mut Transaction, database: &Database) -> Result<()> {
        let constants = constants_of(self.settings());
        let behind: Vec<_> = self.catalog.records().filter(|it| it.constants != constants).cloned().collect();
        tenants::admit_change(database, &behind).await?;
        for record in behind {
            self.save(transaction, record).await?;
        }
        if transaction.is_open() { transaction.commit_in_place().await } else { Ok(()) }
    }

    /// Stores a record, if it has changed.
    pub(super) async fn save(&mut self, transaction: &mut Transaction, mut record: TableRecord) -> Result<()> {
        let table = record.definition.id;
        record.hold = record.hold.filter(|_| record.awaits_load());
        record.constants = constants_of(self.settings());
        record.reload = record.reload.take().filter(|_| record.awaits_load());
        if self.catalog.find(table) == Some(&record) {
            Ok(())
        } else {
            self.set(transaction, table, Some(record)).await
        }
    }

    pub(super) async fn forget(&mut self, transaction: &mut Transaction, table: TableId) -> Result<()> {
        self.set(transaction, table, None).await
    }

    async fn set(&mut self, transaction: &mut Transaction, table: TableId, record: Option<TableRecord>) -> Result<()> {
        transaction.begin().await?;
        let write = transaction.store().record_write(table, record.as_ref());
        transaction.queue().push(write);
        // Whether a table may be written depends on the state of those that it is linked to.
        self.open.retain(|id, it| *id != table && it.rows.as_ref().is_none_or(|rows| rows.links.is_empty()));
        self.gave_up_load |= self.catalog.find(table).is_some_and(TableRecord::awaits_load)
            && record.as_ref().is_some_and(|it| it.state == ReplicaState::Suspended);
        self.catalog.set(table, record);
        Ok(())
    }

    /// Has what these tables have in the target inspected at once, when the first of it is needed.
    pub(super) fn foresee(&self, transaction: &mut Transaction, tables: impl IntoIterator<Item = TableId>) {
        for record in tables.into_iter().filter_map(|id| self.catalog.find(id)) {
            transaction.foresee(record.outputs().chain(&record.shadow).map(|table| table.name.clone()));
        }
    }

    /// Opens the entries' tables, and checks that their rows fit.
    pub(super) async fn open_for(&mut self, transaction: &mut Transaction, entries: &[Entry]) -> Flow {
        // Opening one table may close others that it is linked to.
        let mut opened_any = true;
        while std::mem::take(&mut opened_any) {
            for Entry { change, .. } in entries {
                match self.open.get(&change.table) {
                    Some(table) if table.unindexed && change.kind != ChangeKind::Load => {
                        Box::pin(self.index_shadow(transaction, change.table)).await?;
                    }
                    Some(table) if table.fits(change) => continue,
                    Some(_) => {
                        let name = self.catalog.get(change.table)?.definition.table_name();
                        return Err(Error::stop(format!(
                            "the log has a row of {name} that does not fit its definition"
                        ))
                        .into());
                    }
                    None => {}
                }
                if !std::mem::replace(&mut opened_any, true) {
                    let closed = entries.iter().map(|it| it.change.table).filter(|id| !self.open.contains_key(id));
                    self.foresee(transaction, closed.collect::<foldhash::HashSet<_>>());
                }
                Box::pin(self.open(transaction, change.table)).await?;
            }
        }
        Ok(())
    }

    /// Builds the key or lookups by which changes find a shadow's rows. A table fills faster without them.
    pub(super) async fn index_shadow(&mut self, transaction: &mut Transaction, table: TableId) -> Flow {
        let mut record = self.catalog.get(table)?.clone();
        if let Some(shadow) = &mut record.shadow {
            transaction.begin_table_work();
            let work = async {
                if shadow.key.is_none() {
                    replica::add_key(transaction, shadow, &record.definition).await?;
                }
                replica::add_lookups(transaction, shadow, &record.definition).await
            };
            let outcome = work.await;
            if let Err(error) = transaction.end_table_work(outcome).await? {
                replica::suspend(transaction, self.settings(), &mut record, &error.summary()).await?;
            }
        }
        Ok(self.save(transaction, record).await?)
    }

    /// Creates the history tables that `open` would, in a transaction that is hurried. It then finds those of many
    /// tables in one round trip.
    pub(super) async fn create_history(&mut self, transaction: &mut Transaction, table: TableId) -> Flow {
        let mut record = self.catalog.get(table)?.clone();
        if record.history_refusal.is_none() {
            self.follow_rules(transaction, &mut record).await?;
            for output in [OutputKind::Ct, OutputKind::Acd] {
                history::create_missing(transaction, &self.catalog, &mut record, output).await?;
            }
            if record.versions.is_none() {
                versions::create(transaction, &self.catalog, &mut record).await?;
            }
        }
        Ok(self.save(transaction, record).await?)
    }

    pub(super) async fn open(&mut self, transaction: &mut Transaction, table: TableId) -> Flow {
        if self.open.contains_key(&table) {
            return Ok(());
        }
        let (mut record, settings) = (self.catalog.get(table)?.clone(), self.settings().clone());
        self.follow_rules(transaction, &mut record).await?;
        self.follow_names(transaction, &mut record).await?;
        let [ct, acd] = self.open_history(transaction, &mut record).await?;
        if std::mem::replace(&mut record.unrecorded, ct.is_none()) && ct.is_some() {
            transaction.event("gap", &record.definition, "its change table was not written up to here");
        }
        let mut versions = versions::open(transaction, &self.catalog, &mut record).await?;
        let before = record.clone();
        transaction.begin_table_work();
        let outcome = self.open_rows(transaction, &mut record).await;
        let rows = match transaction.end_table_work(outcome).await? {
            Ok(rows) => rows,
            Err(error) => {
                record = before;
                replica::suspend(transaction, &settings, &mut record, &error.summary()).await.map(|()| None)?
            }
        };
        versions.take_if(|_| record.versioning.state == VersionsState::Suspended);
        let (definition, hold) = (&record.definition, record.hold.filter(|_| record.awaits_load()));
        let opened = OpenTable {
            width: definition.columns.len(),
            takes_load: rows.as_ref().is_some_and(|rows| rows.loading) && record.state == ReplicaState::Loading,
            unindexed: hold.is_none()
                && (record.lacks_shadow_key()
                    || record.shadow.as_ref().is_some_and(|shadow| shadow.missing_lookup(definition).is_some())),
            backlog: hold.map(|hold| Backlog { hold: hold.id, store: Box::new(self.scratch.clone()) }),
            rows,
            ct: ct.map(|layout| ChangeTable::new(layout, definition, &settings.ct)),
            acd: acd.map(|layout| AcdTable::new(layout, definition, &settings.acd)),
            versions,
            capacity: Some(transaction.dialect().capacity),
            adapters: Vec::new(),
        };
        self.save(transaction, record).await?;
        self.open.insert(table, opened.with_adapters());
        Ok(())
    }

    /// Lays out the change table and the ACD table. If they cannot follow the definition, `on_error` may suspend the
    /// table, and then its replica stands still too, since it must not have changes that the history lacks.
    async fn open_history(
        &self,
        transaction: &mut Transaction,
        record: &mut TableRecord,
    ) -> Flow<[Option<HistoryLayout>; 2]> {
        // Only a command opens a retired table, and no reload would end its suspension.
        let is_retired = record.state == ReplicaState::Retired;
        if record.history_refusal.is_some() && !is_retired {
            return Ok([None, None]);
        }
        let mut opened = record.clone();
        transaction.begin_table_work();
        let work = async {
            let ct = history::open(transaction, &self.catalog, &mut opened, OutputKind::Ct).await?;
            Ok([ct, history::open(transaction, &self.catalog, &mut opened, OutputKind::Acd).await?])
        };
        let outcome = work.await;
        let error = match transaction.end_table_work(outcome).await? {
            Ok(layouts) => {
                *record = opened;
                return Ok(layouts);
            }
            Err(error) if is_retired => return Err(error.into()),
            Err(error) => error,
        };
        let why = format!("its history cannot be written: {}", error.summary());
        replica::suspend(transaction, self.settings(), record, &why).await?;
        transaction.event("gap", &record.definition, "its history is suspended from here on");
        record.history_refusal = Some(error.summary());
        Ok([None, None])
    }

    /// Lays out the replica or the shadow, whichever takes the changes now.
    async fn open_rows(&self, transaction: &mut Transaction, record: &mut TableRecord) -> Flow<Option<Layout>> {
        let settings = self.settings();
        let is_wanted = self.catalog.wants(&record.definition, OutputKind::Replica)
            || self.catalog.wants(&record.definition, OutputKind::Versions) && record.is_being_read();
        if !is_wanted && record.state != ReplicaState::Retired {
            replica::drop_shadow(transaction, record).await?;
            (record.state, record.unwanted) = (ReplicaState::Suspended, true);
        }
        columns::follow_definition(transaction, settings, record).await?;
        if record.state == ReplicaState::Live {
            let (Some(table), definition) = (&mut record.replica, &record.definition) else { return Ok(None) };
            let name = table.name.clone();
            let Some(structure) = transaction.inspect(&name).await? else {
                (record.state, record.replica) = (ReplicaState::Suspended, None);
                let why = format!("its replica {name} is missing from the target");
                replica::report_suspension(transaction, settings, definition, &why);
                return Ok(None);
            };
            admit_changes(&name, &structure)?;
            admit_key(&name, definition, &structure, table.merges(settings))?;
            replica::add_lookups(transaction, table, definition).await?;
            if structure.links.is_empty() || !self.is_linked_to_load(transaction, definition.id).await? {
                let usage = if settings.mode == Mode::Transactional { Usage::OrderedReplica } else { Usage::Replica };
                let structure =
                    columns::with_adapters(transaction.target(), settings, definition, &definition.columns, structure);
                // A parked change is known by all of its row's values.
                let goes_back = !settings.ended_pipelines.is_empty() && settings.on_error == OnError::Stop;
                let lay_out = if goes_back { Layout::ignoring_generated } else { Layout::new };
                let layout = lay_out(&name, definition, &structure, usage)?;
                return Ok(Some(if settings.updates_all_columns(&definition.table_name()) {
                    layout
                } else {
                    layout.sparing()
                }));
            }
            // While a linked table stands still, this one's changes would break their foreign keys. So they go to a
            // copy, which takes the replica's place together with the other's load.
            replica::copy_to_shadow(transaction, settings, record).await?;
        }
        let Some(shadow) = &record.shadow else { return Ok(None) };
        let (structure, usage) =
            (transaction.structure(&shadow.name).await?, Usage::Shadow { has_key: shadow.key.is_some() });
        let definition = &record.definition;
        let structure =
            columns::with_adapters(transaction.target(), settings, definition, &definition.columns, structure);
        Ok(Some(Layout::new(&shadow.name, definition, &structure, usage)?))
    }

    /// Renames the record's tables after a rename at the source or a change of the settings.
    pub(super) async fn follow_names(&mut self, transaction: &mut Transaction, record: &mut TableRecord) -> Flow {
        let (definition, mut refusal) = (&record.definition, None);
        let tables = [&mut record.replica, &mut record.ct, &mut record.acd, &mut record.versions];
        for (output, table) in OUTPUTS.into_iter().zip(tables) {
            let wanted = definition.output_name(&transaction.dialect().naming, self.settings(), output);
            let settled = table.as_ref().map_or(!self.catalog.wants(definition, output), |table| table.name == wanted);
            if settled || record.displaced {
                continue;
            }
            self.claim(transaction, &wanted, definition).await?;
            let Some(table) = table else { continue };
            transaction.begin_table_work();
            let outcome = transaction.alter_if_exists(&table.name, &Ddl::Rename(wanted.clone())).await;
            match transaction.end_table_work(outcome).await? {
                Ok(()) => table.name = wanted,
                Err(error) if output == OutputKind::Replica => refusal = Some(error.summary()),
                Err(error) => tracing::warn!("{} keeps its name: {}", table.name, error.summary()),
            }
        }
        match refusal.filter(|_| record.state == ReplicaState::Live || record.awaits_load()) {
            Some(why) => replica::suspend(transaction, self.settings(), record, &why).await,
            None => Ok(()),
        }
    }

    /// Moves the tables of whichever other source table had this name out of the way, under numbered names.
    async fn claim(&mut self, transaction: &mut Transaction, name: &TableName, claimant: &Definition) -> Flow {
        let naming = &transaction.dialect().naming;
        let (is_it, max_bytes) = (|it: &TableName| naming.is_same_table(it, name), naming.max_bytes);
        let has = |it: &TableRecord| it.outputs().any(|table| is_it(&table.name));
        let awaits = |it: &TableRecord| {
            it.replica.is_none()
                && it.state == ReplicaState::Planned
                && !it.displaced
                && is_it(&it.definition.output_name(naming, self.settings(), OutputKind::Replica))
        };
        let holder = self.catalog.records().find(|it| it.definition.id != claimant.id && (has(it) || awaits(it)));
        let Some(mut holder) = holder.cloned() else { return Ok(()) };
        let (theirs, ours) = (holder.definition.table_name(), claimant.table_name());
        if holder.state != ReplicaState::Retired && theirs != ours {
            let error = Error::stop(format!("both {theirs} and {ours} would be written to {name}"));
            return Err(error.help("give one another name with the sink's rename").into());
        }
        holder.displaced = true;
        for TargetTable { name, .. } in holder.outputs_mut() {
            if transaction.inspect(name).await?.is_none() {
                continue;
            }
            for number in 1.. {
                let aside = TableName::new(&name.schema, fit(&name.name, &format!("_{number}"), max_bytes));
                if transaction.inspect(&aside).await?.is_none() {
                    transaction.alter(name, &Ddl::Rename(aside.clone())).await?;
                    transaction.event(
                        "schema",
                        claimant,
                        &format!("{name} belonged to an earlier table, and is now {aside}"),
                    );
                    *name = aside;
                    break;
                }
            }
        }
        Ok(self.save(transaction, holder).await?)
    }
}
