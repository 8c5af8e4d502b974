//! Keeps a load's rows in a shadow table, and puts them in the replica's place when they are whole.

use std::rc::Rc;

use txtrail_runtime::config::{OnError, OutputKind, SinkConfig};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::TableId;

use super::driver::{Dialect, SqlWrite, list};
use super::tables::{Tables, columns, replica};
use super::transaction::Transaction;
use super::unfit::{with_advice, with_schema_advice};
use super::writer::Writer;
use super::{loosen, unchanged, versions};
use crate::destination::Flow;
use crate::plan::columns::{Misfit, Role, rule_advice};
use crate::plan::{
    Catalog, Ddl, Field, Layout, Replacement, ReplicaState, TableRecord, TargetTable, UNCHANGED_ROWS, Usage,
    admit_changes, admit_key, key_names,
};

/// From this many rows on, a key is built or a difference is found beside the stream.
pub(super) const LARGE_ROWS: u64 = 50_000;

/// Who gives the replicas of a group the rows of their shadows.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Swapping {
    Now,
    /// The caller has that done elsewhere, unless the replicas must be altered for it or have triggers.
    Offer,
    /// It has been done in the open transaction.
    Replaced,
}

pub(super) struct Loads<'a> {
    transaction: &'a mut Transaction,
    tables: &'a mut Tables,
    settings: Rc<SinkConfig>,
    /// The loads that have ended, and have no event yet.
    ended: Vec<Ended>,
}

struct Ended {
    table: TableId,
    is_unchanged: bool,
    /// The name of its shadow, if no row has changed unless the replacement changed one.
    shadow: Option<String>,
}

/// Tells whether the table's shadow must have every change by the end of its load, since it is read then.
pub(super) fn is_read_at_end(catalog: &Catalog, record: &TableRecord) -> bool {
    catalog.wants(&record.definition, OutputKind::Versions) || unchanged::is_widened(catalog, record)
}

/// Ends these tables' loads.
pub(super) async fn end(writer: &mut Writer, tables: &[TableId]) -> Flow {
    if writer.tables.settings().writes(OutputKind::Versions) {
        writer.tables.foresee(&mut writer.transaction, tables.iter().copied());
    }
    for &table in tables {
        Box::pin(versions::end_load(writer, table)).await?;
        Box::pin(unchanged::compare(writer, table)).await?;
    }
    writer.loads().end(tables).await
}

/// What remains to be done for a replica that exists, once it has the columns of its load.
struct Swap {
    replacement: Replacement,
    /// Its key is to be built after the rows are replaced.
    rekeys: bool,
    /// Deleting and inserting a row that differs would do no harm, though an update is gentler.
    may_reinsert: bool,
}

impl<'a> Loads<'a> {
    pub(super) fn new(transaction: &'a mut Transaction, tables: &'a mut Tables) -> Self {
        Self { settings: tables.settings().clone(), transaction, tables, ended: Vec::new() }
    }

    pub(super) async fn start(&mut self, table: TableId) -> Flow {
        let mut record = self.tables.catalog().get(table)?.clone();
        // Otherwise the load is for another sink.
        if matches!(record.state, ReplicaState::Planned | ReplicaState::Loading) {
            record.unfit.begin_load();
            self.transaction.begin_table_work();
            let outcome = replica::create_shadow(self.transaction, &self.settings, &mut record).await;
            if let Err(error) = self.transaction.end_table_work(outcome).await? {
                return self.suspend(table, &error.summary()).await;
            }
            self.tables.save(self.transaction, TableRecord { state: ReplicaState::Loading, ..record }).await?;
        }
        Ok(())
    }

    async fn end(&mut self, tables: &[TableId]) -> Flow {
        for &table in tables {
            let mut record = self.tables.catalog().get(table)?.clone();
            if record.state != ReplicaState::Loading {
                continue;
            }
            record.state = ReplicaState::Loaded;
            // It was only for the versions.
            if !self.tables.catalog().wants(&record.definition, OutputKind::Replica) {
                replica::drop_shadow(self.transaction, &mut record).await?;
                (record.state, record.unwanted) = (ReplicaState::Suspended, true);
                self.transaction.event("load", &record.definition, "the versions have the source's rows as of here");
            }
            self.tables.save(self.transaction, record).await?;
        }
        self.swap_ready().await
    }

    /// Stops writing a replica, and gives up its load if it has one.
    pub(super) async fn suspend(&mut self, table: TableId, why: &str) -> Flow {
        let mut record = self.tables.catalog().get(table)?.clone();
        replica::suspend(self.transaction, &self.settings, &mut record, why).await?;
        self.set_state(record, ReplicaState::Suspended).await
    }

    /// Saves a record in a state that no load waits for, and puts every whole shadow in place that waits for no other.
    pub(super) async fn set_state(&mut self, record: TableRecord, state: ReplicaState) -> Flow {
        self.tables.save(self.transaction, TableRecord { state, ..record }).await?;
        self.swap_ready().await
    }

    /// Puts every whole shadow in place that waits for no other. Large ones are postponed, for `Holds` to see to.
    pub(super) async fn swap_ready(&mut self) -> Flow {
        let (mut whole, mut ready) = (self.tables.whole_shadows(), Vec::new());
        self.tables.foresee(self.transaction, whole.iter().copied());
        for record in whole.iter().filter_map(|id| self.tables.catalog().find(*id)) {
            self.transaction.foresee([replica::wanted_name(self.transaction, &self.settings, &record.definition)]);
        }
        while let Some(table) = whole.pop_first() {
            let group = self.tables.group_of(self.transaction, table).await?;
            whole.retain(|id| !group.tables.contains(id));
            if group.is_ready {
                self.tables.foresee(self.transaction, group.tables.iter().copied());
                let records = self.tables.records_of(&group.tables).into_iter();
                ready.push(records.filter(|record| record.state == ReplicaState::Loaded).collect());
            }
        }
        for (is_large, group) in self.are_large(&ready).await?.into_iter().zip(ready) {
            if is_large || group.iter().any(|record| record.hold.is_some()) {
                self.tables.postpone(group.iter().map(|record| record.definition.id));
            } else {
                self.swap_group(group, Swapping::Now).await?;
            }
        }
        Ok(self.record_ends().await?)
    }

    /// Writes the events of the loads that have ended, and asks the target once which of them changed no row.
    async fn record_ends(&mut self) -> Result<()> {
        let asks = self.ended.iter().any(|it| it.shadow.is_some());
        let equal = if asks { self.transaction.target().found_equal().await? } else { Vec::new() };
        for Ended { table, is_unchanged, shadow } in std::mem::take(&mut self.ended) {
            let detail = match is_unchanged || shadow.is_some_and(|it| equal.contains(&it)) {
                true => UNCHANGED_ROWS,
                false => "the replica has the source's rows as of here; loaded rows are no history",
            };
            self.transaction.event("load", &self.tables.catalog().get(table)?.definition, detail);
        }
        Ok(())
    }

    /// Tells for each group whether putting it in place is work for another connection.
    pub(super) async fn are_large(&mut self, groups: &[Vec<TableRecord>]) -> Result<Vec<bool>> {
        let Dialect { has_one_writer, builds_keys_late, .. } = *self.transaction.dialect();
        let (mut names, mut places, mut rows) = (Vec::new(), Vec::new(), vec![0u64; groups.len()]);
        for (place, group) in groups.iter().enumerate().filter(|_| !has_one_writer) {
            // Any other shadow is only renamed.
            let takes_work = |it: &&TableRecord| {
                it.shadow.is_some() && it.replica.is_some() || builds_keys_late && it.lacks_shadow_key()
            };
            for table in group.iter().filter(takes_work).flat_map(|it| [&it.shadow, &it.replica]).flatten() {
                if self.transaction.inspect(&table.name).await?.is_some_and(|it| it.obstacles.is_empty()) {
                    names.push(table.name.clone());
                    places.push(place);
                }
            }
        }
        // If they cannot be read, the swap says why.
        let mut counts = Vec::new();
        if !names.is_empty() {
            let count =
                async |target: &mut dyn SqlWrite| target.count_rows(&names, LARGE_ROWS).await.map(|it| counts = it);
            _ = self.transaction.attempt(count).await?;
        }
        places.into_iter().zip(counts).for_each(|(place, count)| rows[place] = rows[place].saturating_add(count));
        Ok(rows.into_iter().map(|rows| rows >= LARGE_ROWS).collect())
    }

    /// Puts a group's shadows in place, or else does what `on_error` says. Returns what it leaves to the caller.
    pub(super) async fn swap_or_suspend(
        &mut self,
        group: Vec<TableRecord>,
        swapping: Swapping,
    ) -> Flow<Option<Vec<Replacement>>> {
        let offered = self.swap_group(group, swapping).await?;
        Ok(self.record_ends().await.map(|()| offered)?)
    }

    async fn swap_group(&mut self, group: Vec<TableRecord>, swapping: Swapping) -> Flow<Option<Vec<Replacement>>> {
        let (group, only_linked): (Vec<_>, Vec<_>) = group.into_iter().partition(|record| record.shadow.is_some());
        let mut may_offer = swapping == Swapping::Offer;
        // A trigger may lock rows that the stream needs.
        for replica in group.iter().filter_map(|record| record.replica.as_ref()) {
            may_offer =
                may_offer && self.transaction.inspect(&replica.name).await?.is_some_and(|it| !it.has_triggers());
        }
        let swapping = if swapping == Swapping::Offer && !may_offer { Swapping::Now } else { swapping };
        self.transaction.begin_table_work();
        let (ended, outcome) = (self.ended.len(), self.swap(group.clone(), swapping).await);
        match self.transaction.end_table_work(outcome).await? {
            Ok(Some(offered)) => return Ok(Some(offered)),
            Ok(None) => {}
            Err(error) => {
                self.ended.truncate(ended);
                for mut record in group {
                    // What the swap had saved of it is undone in the target only.
                    self.tables.save(self.transaction, record.clone()).await?;
                    replica::suspend(self.transaction, &self.settings, &mut record, &error.summary()).await?;
                    self.tables.save(self.transaction, record).await?;
                }
            }
        }
        for record in only_linked {
            self.tables.save(self.transaction, TableRecord { state: ReplicaState::Live, ..record }).await?;
        }
        Ok(None)
    }

    async fn swap(&mut self, mut group: Vec<TableRecord>, swapping: Swapping) -> Flow<Option<Vec<Replacement>>> {
        let (mut replacements, mut rekeyed, mut outcome) = (Vec::new(), Vec::new(), Ok(()));
        let (steps_before, mut reinsertable) = (self.transaction.steps(), Vec::new());
        for record in &mut group {
            self.tables.follow_rules(self.transaction, record).await?;
            if let Some(Swap { replacement, rekeys, may_reinsert }) = self.prepare_swap(record).await? {
                reinsertable.extend((may_reinsert && !replacement.reinserts).then_some(replacements.len()));
                replacements.push(replacement);
                rekeyed.extend(rekeys.then_some(record.definition.id));
            }
        }
        // A replica that was altered must get its rows in the same transaction.
        let is_unaltered = self.transaction.steps() == steps_before;
        match if is_unaltered { swapping } else { Swapping::Now } {
            _ if replacements.is_empty() => {}
            Swapping::Now => outcome = self.replace(&mut replacements, &reinsertable).await?,
            Swapping::Offer => {
                for record in group {
                    self.tables.save(self.transaction, record).await?;
                }
                return Ok(Some(replacements));
            }
            Swapping::Replaced => {}
        }
        if let Some(error) =
            outcome.clone().err().filter(|it| self.settings.on_error == OnError::Stop || !it.is_about_data())
        {
            let names = list(&replacements, |replacement| replacement.table.to_string());
            let error = error.with_kind(ErrorKind::Stop).context(format!("cannot put the loaded rows into {names}"));
            let remedy = error.advice().unwrap_or("mend the table in the target and start again");
            let error = error.clone().help(format!("{remedy}, or set on_error = \"suspend\""));
            let error = with_schema_advice(error, &self.settings);
            return Err(with_advice(error, self.advice(&group, &replacements).await.ok().flatten()).into());
        }
        for mut record in group {
            let (shadow, reload) = (record.shadow.as_ref().map(|it| it.name.name.clone()), record.reload.take());
            replica::drop_shadow(self.transaction, &mut record).await?;
            let definition = &record.definition;
            if let Err(error) = &outcome {
                record.state = ReplicaState::Suspended;
                replica::report_suspension(self.transaction, &self.settings, definition, &error.summary());
            } else {
                if let Some(table) = &mut record.replica {
                    if rekeyed.contains(&definition.id) {
                        replica::add_key(self.transaction, table, definition).await?;
                    }
                    replica::add_lookups(self.transaction, table, definition).await?;
                }
                (record.state, record.loaded) = (ReplicaState::Live, true);
                tracing::info!("the replica of {} is loaded", definition.table_name());
                self.ended.push(Ended {
                    table: definition.id,
                    shadow: shadow.filter(|_| reload.is_some() && is_unaltered),
                    is_unchanged: reload.is_some_and(|it| it.is_unchanged),
                });
            }
            self.tables.save(self.transaction, record).await?;
        }
        Ok(None)
    }

    /// Replaces the rows. Updates cannot trade unique values, so after a duplicate the replacements at the places
    /// `reinsertable` delete and insert. The inner error is the target's refusal.
    async fn replace(&mut self, replacements: &mut [Replacement], reinsertable: &[usize]) -> Result<Result<()>> {
        const HELP: &str = "if rows have traded unique values, drop that unique index in the target until the load has \
                            ended; otherwise mend the table there. Then start again";
        let error = match self.transaction.attempt(async |target| target.replace_rows(replacements).await).await? {
            Err(error) if error.kind() == ErrorKind::Duplicate => error,
            outcome => return Ok(outcome),
        };
        reinsertable.iter().for_each(|&place| replacements[place].reinserts = true);
        if !reinsertable.is_empty()
            && self.transaction.attempt(async |target| target.replace_rows(replacements).await).await?.is_ok()
        {
            return Ok(Ok(()));
        }
        Ok(Err(if replacements.iter().all(|it| it.reinserts) && reinsertable.is_empty() {
            error
        } else {
            error.help(HELP)
        }))
    }

    /// Writes the column rules that would give the first replica that needs it room for its loaded values.
    async fn advice(&mut self, group: &[TableRecord], replacements: &[Replacement]) -> Result<Option<String>> {
        for TableRecord { definition, shadow, .. } in group {
            let is_its = |it: &&Replacement| shadow.as_ref().is_some_and(|shadow| shadow.name == it.from);
            let Some(Replacement { from, fields, .. }) = replacements.iter().find(is_its) else { continue };
            let structure = self.transaction.structure(from).await?;
            let pair = |to: &Field| {
                let loaded = Field { column: structure.column(&to.column.name)?.clone(), ..to.clone() };
                Some((definition.named(&to.column.name)?.id, loaded, to.clone()))
            };
            let pairs: Vec<_> = fields.iter().filter_map(pair).collect();
            let misfits = columns::find_misfits(self.transaction.target(), from, definition, &pairs).await?;
            // The rows are loaded, so it is too late to adapt them.
            let misfits: Vec<_> = misfits.into_iter().map(Misfit::by_type_only).collect();
            if let Some(advice) = rule_advice(&self.settings, definition.source(), &misfits) {
                return Ok(Some(advice));
            }
        }
        Ok(None)
    }

    /// Renames the shadow if there is no replica, and otherwise alters the replica to take the shadow's rows.
    async fn prepare_swap(&mut self, record: &mut TableRecord) -> Flow<Option<Swap>> {
        columns::follow_definition(self.transaction, &self.settings, record).await?;
        let (transaction, settings, definition) = (&mut *self.transaction, &self.settings, &record.definition);
        let known = record.replica.as_ref().map(|it| it.name.clone());
        let name = known.unwrap_or_else(|| replica::wanted_name(transaction, settings, definition));
        if record.replica.is_none() || transaction.inspect(&name).await?.is_none() {
            record.replica = replica::adopt(transaction, settings, definition, true).await?;
        }
        let Some(shadow) = &mut record.shadow else { return Ok(None) };
        let Some(table) = &mut record.replica else {
            if shadow.key.is_none() {
                replica::add_key(transaction, shadow, definition).await?;
            }
            transaction.alter(&shadow.name, &Ddl::Rename(name.clone())).await?;
            record.replica = record.shadow.take().map(|shadow| TargetTable { name, ..shadow });
            return Ok(None);
        };
        admit_changes(&name, &transaction.structure(&name).await?)?;
        let rekeys = replica::alter(transaction, settings, table, definition, true).await?;
        loosen::like_shadow(transaction, &name, &shadow.name, definition).await?;
        // The old values need not convert, since they are about to go.
        if columns::admit_retyping(transaction.target(), table, definition).await?.is_err()
            && let structure = transaction.structure(&name).await?
            && structure.links.is_empty()
            && !table.merges(settings)
        {
            let (names, row_by_row) = (std::slice::from_ref(&name), structure.has_triggers());
            transaction.attempt(async |target| target.truncate(names, row_by_row).await).await??;
        }
        columns::retype(transaction, (table, Role::Replica), definition).await?;
        let (structure, merge) = (transaction.structure(&name).await?, table.merges(settings));
        let layout = Layout::new(&name, definition, &structure, Usage::Replica)?;
        if !rekeys {
            admit_key(&name, definition, &structure, merge)?;
        }
        let key = if rekeys && structure.links.is_empty() && !merge { Vec::new() } else { key_names(definition) };
        if key.is_empty() && !structure.links.is_empty() && !structure.unique_keys.is_empty() {
            let why =
                format!("{name} has no key to load it by, and replacing all its rows could cascade to other tables");
            return Err(Error::stop(why)
                .help("give it a key in [[source.table]], or set constraints = \"skip\"")
                .into());
        }
        if merge && key.is_empty() && record.loaded {
            let error =
                Error::stop(format!("{name} has no key, so merging another load into it would double its rows"));
            return Err(error.help("give it a key in [[source.table]], or set on_existing_rows = \"replace\"").into());
        }
        let (from, fields) = (shadow.name.clone(), layout.fields().cloned().collect());
        let cascades = transaction.dialect().cascades_in_replacements && structure.keys.cascade_from_deletes();
        Ok(Some(Swap {
            replacement: Replacement {
                table: name,
                from,
                fields,
                key,
                merge,
                reinserts: layout.plain,
                scope: Default::default(),
            },
            rekeys,
            may_reinsert: !(merge || cascades || layout.has_own_columns || structure.has_triggers()),
        }))
    }
}
