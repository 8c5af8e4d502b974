//! Looks at a target as a start would, and changes nothing.

mod ahead;
mod columns;
mod fit;
mod rules;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::sync::OnceLock;

use txtrail_runtime::config::{Config, Constraints, OnError, OnExistingRows, OutputKind, SinkConfig, TableConfig};
use txtrail_runtime::{Error, ErrorKind, Findings, Result, lineage};
use txtrail_schemas::{Column, Definition, Kind, TableName};

use super::database::Database;
use super::driver::{SqlCheck, list};
use super::loops::Loops;
use super::store::{Owner, Store};
use super::tables::columns::{admit_key_types, admit_retyping, admit_types, inherit, with_adapters};
use super::tenants::{self, Claims};
use crate::check::shape_tables;
use crate::plan::columns::Role;
use crate::plan::history::admit_names;
use crate::plan::history::{acd, headers};
use crate::plan::schema::{history, replica};
use crate::plan::versions;
use crate::plan::{
    Catalog, Ddl, Layout, Naming, NewColumn, OUTPUTS, ReplicaState, SourceType, Structure, TableRecord,
    TargetDefinition, TargetTable, Uniqueness, Usage, admit_changes, admit_inserts, admit_key, key_names,
};
use ahead::Ahead;
use fit::Fit;

/// This bounds the structures in memory, and the locks that one query takes.
const TABLES_AT_ONCE: usize = 200;

/// Adds to `findings` what a start would run into. It waits for the source's `tables` only once the target has
/// answered.
pub(crate) async fn check(
    database: &Database,
    config: &Config,
    tables: &OnceLock<Vec<Definition>>,
    findings: &mut Findings,
) -> Result<()> {
    let (mut target, settings) = (database.examine(findings).await?, &**database.settings());
    let records = findings.passes(Store::find_records(&mut *target, database.owner()).await);
    if findings.passes(tenants::admit_change(database, records.as_deref().unwrap_or_default()).await).is_none() {
        return Ok(());
    }
    if let Ok(Some(store)) = Store::find(&mut *target, database.owner()).await
        && let Ok(Some(refusal)) = store.refusal(&mut *target).await
    {
        return Err(refusal);
    }
    let known: HashMap<_, _> = records.iter().flatten().map(|it| (it.definition.table_name(), it)).collect();
    let mut preflight = Preflight {
        target,
        ahead: Ahead::default(),
        owner: database.owner(),
        claims: None,
        settings,
        source_rules: &config.source.table,
        loads: config.source.load,
        findings,
    };
    let mut written = vec![preflight.own_tables().await?];
    let has_types = preflight.findings.passes(admit_types(&mut *preflight.target, settings).await).is_some();
    let shaped = shape_tables(settings, tables.wait(), records.as_deref().unwrap_or_default(), preflight.findings);
    let taken: Vec<_> = shaped.iter().map(|table| &**table).collect();
    let mut catalog = Catalog::new(database.settings().clone(), records.clone().unwrap_or_default());
    for ((place, &table), unused_id) in taken.iter().enumerate().zip((i64::MIN..).take_while(|_| has_types)) {
        if place % TABLES_AT_ONCE == 0 {
            preflight.look_ahead(&taken[place..taken.len().min(place + TABLES_AT_ONCE)], &known).await;
        }
        // The sink may have yet to hear of a rename. A table that the producer does not know may have no id.
        let renamed = || records.iter().flatten().find(|it| table.id != 0 && it.definition.id == table.id);
        let record = known.get(&table.table_name()).copied().or_else(renamed);
        let source = Definition { id: record.map_or(unused_id, |it| it.definition.id), ..table.clone() };
        let Some(table) = preflight.findings.passes(catalog.map(preflight.naming(), source, record)) else { continue };
        // Without the records, rows of its own would pass for someone else's.
        if records.is_some() {
            let outcome = preflight.table(&catalog, table.clone(), record).await;
            preflight.findings.passes(outcome.map_err(|error| error.context(format!("table {}", table.table_name()))));
        }
        written.extend(preflight.outputs(&table).into_iter().map(|(_, name)| name));
        if record.is_none() {
            catalog.set(unused_id, Some(TableRecord { state: ReplicaState::Planned, ..TableRecord::new(table) }));
        }
    }
    let Preflight { mut target, findings, .. } = preflight;
    // Whatever keeps it from being read is the source's to report.
    if !tables.wait().is_empty()
        && let Ok(Ok(lineages)) = lineage::read(config).await
    {
        findings.passes(Loops::new(known.is_empty()).admit_all(settings, &target.dialect().naming, &lineages).await);
    }
    let mut seen = HashSet::new();
    findings.setup.retain(|statement| seen.insert(statement.clone()));
    target.check_privileges(&written, findings).await
}

/// Fails unless the sink may write the history table. It only adds to one, except to close versions.
fn admit_history(output: OutputKind, table: &TableName, structure: &Structure) -> Result<()> {
    if output == OutputKind::Versions { admit_changes(table, structure) } else { admit_inserts(table, structure) }
}

struct Preflight<'a> {
    target: Box<dyn SqlCheck>,
    ahead: Ahead,
    owner: &'a Owner,
    /// What other sinks write, once that has been read.
    claims: Option<Claims>,
    settings: &'a SinkConfig,
    source_rules: &'a [TableConfig],
    /// A new table's rows will be loaded.
    loads: bool,
    findings: &'a mut Findings,
}

impl Preflight<'_> {
    fn naming(&self) -> &Naming {
        &self.target.dialect().naming
    }

    fn outputs(&self, table: &TargetDefinition) -> Vec<(OutputKind, TableName)> {
        let outputs = OUTPUTS.into_iter().filter(|output| self.settings.writes(*output));
        outputs.map(|output| (output, table.output_name(self.naming(), self.settings, output))).collect()
    }

    /// Asks at once for what the target has under the names that these tables' outputs are likely to have.
    async fn look_ahead(&mut self, tables: &[&Definition], known: &HashMap<TableName, &TableRecord>) {
        let (mut names, mut new_replicas) = (Vec::new(), Vec::new());
        for table in tables.iter().map(|table| table.table_name()) {
            for output in OUTPUTS.into_iter().filter(|output| self.settings.writes(*output)) {
                let name = self.naming().wanted(self.settings, &table, output);
                if output == OutputKind::Replica && self.loads && !known.contains_key(&table) {
                    new_replicas.push(name.clone());
                }
                names.push(name);
            }
        }
        self.ahead = Ahead::read(&mut *self.target, &names, new_replicas).await;
    }

    async fn inspect(&mut self, table: &TableName) -> Result<Option<Structure>> {
        self.ahead.inspect(&mut *self.target, table).await
    }

    /// Notes a refusal that is one table's alone. It is no problem where `on_error` lets a start suspend that table.
    fn table_passes<T>(&mut self, outcome: Result<T>) -> Option<T> {
        let may_suspend = self.settings.on_error != OnError::Stop;
        match outcome {
            Err(error) if may_suspend && (error.kind() == ErrorKind::Stop || error.is_about_data()) => {
                let fix = error.advice().unwrap_or("mend the table in the target");
                self.findings.warn(format!("{}, so the sink will suspend that table", error.summary()), fix);
                None
            }
            outcome => self.findings.passes(outcome),
        }
    }

    /// Checks a table that this sink is about to take, and that another may write.
    async fn sharing(&mut self, name: &TableName) -> Result<()> {
        let claims = match &mut self.claims {
            Some(claims) => claims,
            unread => unread.insert(Claims::read(&mut *self.target, self.owner, self.settings).await?),
        };
        self.findings.passes(claims.admit(&self.target.dialect().naming, name));
        Ok(())
    }

    /// Warns of the unique indexes in which two tenants' rows may collide.
    fn shared_indexes(&mut self, name: &TableName, structure: &Structure) {
        for index in &structure.unique_across_tenants {
            self.findings.warn(
                format!("a unique index of {name}, on ({}), lacks the sink's constants", index.join(", ")),
                "add their columns to it, unless its values are to be unique among all tenants",
            );
        }
    }

    async fn note_creation(&mut self, name: &TableName, steps: &[Ddl]) -> Result<()> {
        self.findings.setup.extend(self.target.creation(name, steps).await?.into_iter().map(|sql| sql + ";"));
        Ok(())
    }

    /// Notes those of txtrail's own tables that a start would create, and returns the name of the first.
    async fn own_tables(&mut self) -> Result<TableName> {
        for spec in Store::specs() {
            let name = spec.name(self.naming());
            match self.findings.passes(self.target.inspect(&name).await) {
                Some(None) => self.note_creation(&name, &spec.steps(self.naming())).await?,
                Some(Some(_)) => {}
                None => break,
            }
        }
        Ok(Store::specs()[0].name(self.naming()))
    }

    /// Makes the steps that create one of a table's outputs.
    fn creation_steps(&self, table: &TargetDefinition, output: OutputKind) -> Vec<Ddl> {
        if output == OutputKind::Replica {
            let create = replica::create(table, self.target.dialect().computes(table));
            return [table.with_types(create, Role::Replica)].into_iter().chain(replica::add_key(table)).collect();
        }
        let steps = history::create(&headers(self.settings, self.naming(), output), table, output);
        let mut steps: Vec<_> = steps.into_iter().map(|step| table.with_types(step, Role::History)).collect();
        steps.extend((output == OutputKind::Acd && !table.key.is_empty()).then(|| Ddl::AddIndex(key_names(table))));
        if output == OutputKind::Versions {
            let ids = versions::index_columns(table, self.target.dialect().indexes_long_text);
            steps.push(versions::index_step(&headers(self.settings, self.naming(), output), table, &ids));
        }
        steps
    }

    /// Checks a table as the source's catalog has it now. `record` is what the sink knows of it.
    async fn table(
        &mut self,
        catalog: &Catalog,
        mut table: TargetDefinition,
        record: Option<&TableRecord>,
    ) -> Result<()> {
        admit_key_types(&mut *self.target, &table).await?;
        for (output, _) in self.outputs(&table) {
            let names = admit_names(self.naming(), &headers(self.settings, self.naming(), output), &table);
            self.table_passes(names);
        }
        let known = record.and_then(|it| it.replica.as_ref());
        let name = known
            .map_or_else(|| table.output_name(self.naming(), self.settings, OutputKind::Replica), |it| it.name.clone());
        let replica = if self.settings.writes(OutputKind::Replica) { self.inspect(&name).await? } else { None };
        if let Some(structure) = &replica {
            inherit(&*self.target, self.settings, &mut table, None, structure);
        }
        if replica.as_ref().is_some_and(|it| !it.links.is_empty()) {
            rules::warn_of_foreign_keys(self.settings, &table, record, self.findings);
        }
        let adapted = replica.clone().map(|it| with_adapters(&*self.target, self.settings, &table, &table.columns, it));
        let is_to_load = self.loads && record.is_none_or(TableRecord::awaits_load);
        columns::check(&mut *self.target, self.settings, &table, (adapted.as_ref(), is_to_load), self.findings).await?;
        if let Some(structure) = &adapted {
            let (settings, source_rules) = (self.settings, self.source_rules);
            let fit = Fit { settings, source_rules, table: &table, record, name: &name, structure };
            for refusal in fit.masks(&mut *self.target).await?.into_iter().chain(fit.unfilled_columns()) {
                self.table_passes::<()>(Err(refusal));
            }
        }
        let Some(record) = record else { return self.new_table(&table, replica).await };
        if let Some(known) = known.filter(|_| record.state == ReplicaState::Live && replica.is_some()) {
            let table = catalog.map(self.naming(), record.definition.source().clone(), Some(record))?;
            let retyping = admit_retyping(&mut *self.target, known, &table).await?;
            self.table_passes(retyping);
        }
        self.known_table(record, replica).await
    }

    /// Checks a table that this sink has yet to see. `replica` is the table that the target has under its name.
    async fn new_table(&mut self, table: &TargetDefinition, mut replica: Option<Structure>) -> Result<()> {
        let mut creates = false;
        for (output, name) in self.outputs(table) {
            match if output == OutputKind::Replica { replica.take() } else { self.inspect(&name).await? } {
                Some(structure) if output == OutputKind::Replica => {
                    self.found_replica(table, &name, &structure).await?
                }
                Some(structure) => {
                    self.table_passes(admit_history(output, &name, &structure));
                    self.shared_indexes(&name, &structure);
                    if self.settings.has_constants() || output == OutputKind::Versions {
                        self.sharing(&name).await?;
                    }
                }
                None => {
                    self.note_creation(&name, &self.creation_steps(table, output)).await?;
                    creates = true;
                }
            }
        }
        let mut texts = Vec::new();
        for Column { name, data_type, .. } in table
            .source()
            .columns
            .iter()
            .filter(|it| creates && !it.data_type.native.is_empty() && !table.has_own_type(it.id))
        {
            let is_text = matches!(data_type.kind, Kind::Char | Kind::Text);
            if !is_text && self.target.becomes_text(&SourceType::new(&table.engine, data_type)).await? {
                texts.push(format!("{name} ({})", data_type.native));
            }
        }
        if !texts.is_empty() {
            self.findings.warn(
                format!("columns of {} will become text: {}", table.table_name(), texts.join(", ")),
                "values stay exact; to have other types, add column rules, or create the types in the target first",
            );
        }
        Ok(())
    }

    /// Checks a replica that someone else made.
    async fn found_replica(&mut self, table: &TargetDefinition, name: &TableName, structure: &Structure) -> Result<()> {
        if self.findings.passes(admit_changes(name, structure)).is_none() {
            return Ok(());
        }
        if tenants::may_be_shared(self.settings, table, structure) {
            self.sharing(name).await?;
        }
        // A tenant adds the columns that another's table lacks.
        if !(self.settings.has_constants() && self.target.is_made_by_txtrail(name).await?) {
            self.findings.passes(Layout::new(name, table, structure, Usage::Replica));
        }
        let found = TargetTable { name: name.clone(), columns: table.columns.clone(), ..TargetTable::default() };
        let is_emptied =
            self.loads && self.settings.on_existing_rows != OnExistingRows::Merge && structure.links.is_empty();
        if !is_emptied {
            let retyping = admit_retyping(&mut *self.target, &found, table).await?;
            self.table_passes(retyping);
        }
        let merges = self.settings.on_existing_rows == OnExistingRows::Merge;
        let uniqueness = self.findings.passes(admit_key(name, table, structure, merges));
        self.key(name, uniqueness);
        self.triggers(name, structure);
        self.shared_indexes(name, structure);
        if self.loads && self.ahead.has_rows(&mut *self.target, name).await? {
            let (findings, message) = (&mut *self.findings, format!("{name} has rows already, before its first load"));
            match self.settings.on_existing_rows {
                OnExistingRows::Stop => findings
                    .problem(Error::stop(message).help("empty it, or set on_existing_rows = \"replace\" or \"merge\"")),
                OnExistingRows::Replace => findings.warn(message, "the load deletes them: save any that matter"),
                OnExistingRows::Merge => findings.warn(message, "the load overwrites those whose key the source has"),
            }
        }
        Ok(())
    }

    fn key(&mut self, name: &TableName, uniqueness: Option<Uniqueness>) {
        if uniqueness == Some(Uniqueness::Assumed) {
            self.findings.warn(
                format!("the replica {name} is partitioned so that no index keeps the source's key unique"),
                "let nothing else write it: a change reaches every row that has its key",
            );
        }
    }

    /// Warns of triggers. A replica that was made from a dump has the source's, whose effects are in the log already.
    fn triggers(&mut self, name: &TableName, structure: &Structure) {
        // txtrail's own capture the replica for another pipeline.
        let triggers = list(structure.triggers.iter().filter(|it| !it.starts_with("txtrail_")), String::clone);
        let (setting, remedy) = match self.settings.constraints {
            Constraints::Skip => ("skip", "disable them, or enable them in the ordinary way"),
            _ if self.target.dialect().can_idle_triggers => ("enforce", "set constraints = \"skip\", or drop them"),
            _ => ("enforce", "drop them, since constraints = \"skip\" cannot keep MySQL's triggers idle"),
        };
        if !triggers.is_empty() {
            let fire = format!("fire for the sink, under constraints = \"{setting}\"");
            let fix = format!("if they alter rows, or repeat what the source's triggers did, {remedy}");
            self.findings.warn(format!("the triggers of the replica {name} ({triggers}) {fire}"), fix);
        }
    }

    async fn known_table(&mut self, record: &TableRecord, found: Option<Structure>) -> Result<()> {
        let (settings, definition) = (self.settings, &record.definition);
        if let Some(replica @ TargetTable { name, .. }) = &record.replica
            && settings.writes(OutputKind::Replica)
        {
            match found {
                None => {
                    let fix = format!("run `txtrail reload {}`", definition.table_name());
                    self.findings.warn(format!("the replica {name} is missing"), fix);
                }
                // The sink does not write these.
                Some(_) if matches!(record.state, ReplicaState::Suspended | ReplicaState::Retired) => {}
                Some(structure) => {
                    if self.table_passes(admit_changes(name, &structure)).is_some() && replica.has_key_of(definition) {
                        let outcome = admit_key(name, definition, &structure, replica.merges(settings));
                        let uniqueness = self.table_passes(outcome);
                        self.key(name, uniqueness);
                    }
                    self.triggers(name, &structure);
                    self.shared_indexes(name, &structure);
                }
            }
        }
        for (output, table) in
            [(OutputKind::Ct, &record.ct), (OutputKind::Acd, &record.acd), (OutputKind::Versions, &record.versions)]
        {
            if let Some(table) = table.as_ref().filter(|_| settings.writes(output)) {
                self.known_history(definition, table, output).await?;
            }
        }
        Ok(())
    }

    async fn known_history(&mut self, definition: &Definition, table: &TargetTable, output: OutputKind) -> Result<()> {
        let name = &table.name;
        let Some(structure) = self.inspect(name).await? else {
            let fix = "restore it; otherwise the sink makes an empty one, and records the gap";
            self.findings.warn(format!("the history table {name} is missing"), fix);
            return Ok(());
        };
        self.shared_indexes(name, &structure);
        // Other tenants add columns, and widen them.
        if self.table_passes(admit_history(output, name, &structure)).is_none() || self.settings.has_constants() {
            return Ok(());
        }
        let prefix = match output {
            OutputKind::Ct => &*self.settings.ct.header_prefix,
            OutputKind::Versions => &*self.settings.versions.header_prefix,
            _ => acd::HEADER_PREFIX,
        };
        let lost = table.columns.iter().filter(|it| structure.column(&it.name).is_none());
        let added = structure.columns.iter().filter(|found| {
            !found.invisible_key
                && !found.name.to_lowercase().starts_with(&prefix.to_lowercase())
                && !table.columns.iter().any(|it| structure.same_name(&it.name, &found.name))
        });
        let mut differences: BTreeSet<_> = (lost.map(|it| format!("it lacks {}", it.name)))
            .chain(added.filter(|_| table.created).map(|it| format!("it has gained {}", it.name)))
            .collect();
        let is_as_usual = |column: &&Column| table.types.as_ref().is_none_or(|types| !types.contains_key(&column.id));
        let usual = table.columns.iter().filter(is_as_usual).map(|column| NewColumn::of(definition, column));
        let columns = [headers(self.settings, self.naming(), output), usual.collect()];
        for column in columns.iter().flatten().filter(|_| table.created) {
            if let Some(found) = structure.column(&column.name)
                && !self.target.is_as_made(found, &column.data_type).await?
            {
                differences.insert(format!("{} has become {}", found.name, found.native));
            }
        }
        if !differences.is_empty() {
            let message = format!("someone altered the history table {name}: {}", list(&differences, String::clone));
            self.findings.warn(message, "undo that, unless it was meant");
        }
        Ok(())
    }
}
