//! What a sink knows of each source table. The records are stored with the checkpoint, so their JSON is a format.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use txtrail_runtime::config::{OnExistingRows, OutputKind, SinkConfig};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, Definition, Reference, TableId, TableName};

use super::columns::{ChosenType, TargetDefinition, UnfitNotes};
use super::entry::ChangeSeq;
use super::names::Naming;
use super::provenance::{Provenance, RulePeriods, Withheld};
use super::scope::{self, Constants};
use super::versions::{Versioning, VersionsState};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct TableRecord {
    pub definition: TargetDefinition,
    pub state: ReplicaState,
    pub replica: Option<TargetTable>,
    pub ct: Option<TargetTable>,
    pub acd: Option<TargetTable>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub versions: Option<TargetTable>,
    #[serde(default, skip_serializing_if = "Versioning::is_unused")]
    pub versioning: Versioning,
    /// It is being reloaded, and its replica and change table had every change until then.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reload: Option<Reload>,
    /// The table in which a load's rows are kept apart from what readers see.
    pub shadow: Option<TargetTable>,
    /// Another table has taken its name, and its own new one is yet to come.
    pub displaced: bool,
    /// A load has reached the replica.
    pub loaded: bool,
    /// Its changes have been going by with no change table.
    #[serde(default)]
    pub unrecorded: bool,
    /// The clock and number of the last change whose mask may count the change table's invisible key as column 0.
    /// Version 0.1.0 wrote such masks. With None, every mask does, if the table has that key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shifted_masks_end: Option<(i64, u64)>,
    /// Its replica stands still only because of the settings, so the sink asks for its load once they want it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unwanted: bool,
    /// Why its history tables cannot follow its definition. They are not written until a reload.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history_refusal: Option<String>,
    /// The ids of the columns that the source was last known to have as `NOT NULL`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub not_null: Vec<i32>,
    #[serde(default, skip_serializing_if = "UnfitNotes::is_empty")]
    pub unfit: UnfitNotes,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// The sink's constants, which its rows in these tables have.
    #[serde(default, skip_serializing_if = "Constants::is_empty")]
    pub constants: Constants,
    /// What the definition was shaped from, if the sink has rules for the table.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Provenance>,
    #[serde(default, skip_serializing_if = "RulePeriods::is_empty")]
    pub sink_rules: RulePeriods,
    #[serde(default, skip_serializing_if = "RulePeriods::is_empty")]
    pub source_rules: RulePeriods,
    /// The last name under which the sink took it, if a rename has taken it out of the settings since.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub taken_as: Option<TableName>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Reload {
    /// The `change_seq` from which the replica has stood still.
    pub since: String,
    /// The loaded rows are known to be the replica's, with the changes since.
    pub is_unchanged: bool,
}

/// A table that a rename has taken out of the sink's settings.
pub(crate) struct RenamedOut {
    pub why: String,
    /// The sink's `tables` have its former name outright, so it is still asked for.
    pub is_named: bool,
}

impl RenamedOut {
    pub(crate) const HELP: &str =
        "put its new name in the sink's `tables` to have it loaded again, or take the old one out";

    pub(crate) fn reason(former: &TableName) -> String {
        format!("it was renamed from {former}, and the sink's `tables` lack its new name, so it gets no changes")
    }
}

pub(crate) type HoldId = u64;

/// Keeps a table's changes in a backlog, for a time during its load.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Hold {
    /// Tables that foreign keys link share one, and so one backlog.
    pub id: HoldId,
    pub until: Until,
    /// How often the work that it waits for was begun.
    pub attempts: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Until {
    /// The shadow has its key, and takes the backlog.
    Key,
    /// The replica has the shadow's rows, and takes the backlog.
    Switch,
}

impl Hold {
    pub(crate) fn new(until: Until) -> Self {
        Self { id: uuid::Uuid::new_v4().as_u64_pair().0, until, attempts: 0 }
    }
}

/// Whether a replica takes changes. History is written in every state, unless it has a refusal of its own.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ReplicaState {
    Live,
    /// A load is to come, and the replica stands still until then.
    Planned,
    Loading,
    /// The shadow is whole, and waits for its hold to end or for the tables that foreign keys link it to. A replica that
    /// is only held with those has no shadow.
    Loaded,
    /// The replica has missed changes, and stands still until a reload.
    Suspended,
    /// The table is no longer in the log.
    Retired,
}

/// A table of the target, and the source's columns as it has them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct TargetTable {
    pub name: TableName,
    /// These have the ids and types of the source, and the names of the target.
    pub columns: Vec<Column>,
    /// The source's key, as of when this table's key or index was built.
    pub key: Option<SourceKey>,
    /// txtrail created it.
    pub created: bool,
    /// The ids of the columns of each foreign key whose cascades have an index.
    #[serde(default)]
    pub lookups: Vec<Vec<i32>>,
    /// The user's choices of type that it has followed, by the ids of their columns. None before the first look.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub types: Option<BTreeMap<i32, ChosenType>>,
}

/// A source table's key. It is stored as an array, from which serde reads a struct too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "(Vec<i32>, bool)")]
pub struct SourceKey {
    pub column_ids: Vec<i32>,
    deferrable: bool,
}

impl From<SourceKey> for (Vec<i32>, bool) {
    fn from(key: SourceKey) -> Self {
        (key.column_ids, key.deferrable)
    }
}

impl SourceKey {
    pub fn of(definition: &Definition) -> Option<Self> {
        let column_ids = definition.key_columns().map(|column| column.id).collect();
        (!definition.key.is_empty()).then_some(Self { column_ids, deferrable: definition.key_deferrable })
    }

    /// Tells whether no two rows ever share it.
    pub(crate) fn is_usable(&self) -> bool {
        !self.deferrable
    }
}

pub(crate) fn key_names(definition: &Definition) -> Vec<String> {
    definition.key_columns().map(|column| column.name.clone()).collect()
}

impl TargetTable {
    pub(crate) fn column(&self, id: i32) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }

    /// Tells whether it has the definition's key. It does not while a load is due to change or rename that.
    pub(crate) fn has_key_of(&self, definition: &Definition) -> bool {
        let is_there = |column: &Column| self.column(column.id).is_some_and(|it| it.name == column.name);
        self.key == SourceKey::of(definition) && definition.key_columns().all(is_there)
    }

    /// Tells whether this replica may have rows of its own, which no load takes away.
    pub(crate) fn merges(&self, settings: &SinkConfig) -> bool {
        settings.on_existing_rows == OnExistingRows::Merge && !self.created
    }

    /// Finds a foreign key whose cascades have no index yet. Only a table that txtrail created gets one.
    pub(crate) fn missing_lookup<'a>(&self, definition: &'a Definition) -> Option<&'a Reference> {
        definition.references.iter().find(|reference| self.created && !self.lookups.contains(&reference.columns))
    }
}

impl TableRecord {
    pub(crate) fn new(definition: TargetDefinition) -> Self {
        let (replica, ct, acd, shadow, displaced, loaded, unrecorded, shifted_masks_end) = Default::default();
        let state = ReplicaState::Live;
        let (unwanted, history_refusal, not_null, unfit) = Default::default();
        Self {
            definition,
            state,
            replica,
            ct,
            acd,
            versions: None,
            versioning: Versioning::default(),
            reload: None,
            shadow,
            displaced,
            loaded,
            unrecorded,
            shifted_masks_end,
            unwanted,
            history_refusal,
            not_null,
            unfit,
            hold: None,
            constants: Constants::new(),
            provenance: None,
            sink_rules: RulePeriods::default(),
            source_rules: RulePeriods::default(),
            taken_as: None,
        }
    }

    /// Says why the sink has stopped writing it, if its `tables` still have the name that it has lost to no other of the
    /// `records`.
    pub(crate) fn renamed_out<'a>(
        &self,
        settings: &SinkConfig,
        mut records: impl Iterator<Item = &'a Self>,
    ) -> Option<RenamedOut> {
        let (former, name) = (self.taken_as.as_ref()?, self.definition.table_name());
        let is_successor = |it: &Self| it.state != ReplicaState::Retired && it.definition.table_name() == *former;
        let is_missed = self.state != ReplicaState::Retired && settings.takes(former) && !settings.takes(&name);
        (is_missed && !records.any(is_successor)).then(|| RenamedOut {
            why: RenamedOut::reason(former),
            is_named: settings.tables.iter().any(|it| it.is_exact() && it.matches(former)),
        })
    }

    /// Returns its `taken_as` under its next definition, and whether that is the one to take it out of the settings.
    pub(crate) fn taken_as_after(&self, settings: &SinkConfig, next: &Definition) -> (Option<TableName>, bool) {
        match self.definition.table_name() {
            _ if settings.takes(&next.table_name()) => (None, false),
            former if settings.takes(&former) => (Some(former), true),
            _ => (self.taken_as.clone(), false),
        }
    }

    /// Notes what its definition is shaped from, as of this change.
    pub(crate) fn shape_from(&mut self, provenance: Option<Provenance>, from: ChangeSeq) {
        let withheld = provenance.as_ref().map_or_else(Withheld::default, |it| Withheld {
            masked: it.masks.keys().copied().collect(),
            is_filtered: it.filter.is_some(),
        });
        self.sink_rules.begin(from, withheld);
        self.provenance = provenance;
    }

    /// Tells whether its replica has missed changes, and the sink itself asks for its load.
    pub(crate) fn needs_load(&self, catalog: &Catalog) -> bool {
        self.state == ReplicaState::Suspended && self.unwanted && catalog.wants(&self.definition, OutputKind::Replica)
    }

    /// Returns the table as the log has it, and the rules that it was last written under.
    pub(crate) fn provenance(&self) -> Provenance {
        let mut provenance =
            self.provenance.clone().unwrap_or_else(|| Provenance::new(self.definition.source().clone()));
        provenance.raw.id = self.definition.id;
        provenance
    }

    /// Tells whether the target has a table for it, or is about to.
    pub(crate) fn has_place(&self) -> bool {
        self.outputs().next().is_some() || self.awaits_load()
    }

    /// Tells whether a load of its replica has been announced, and is not in place yet.
    pub(crate) fn awaits_load(&self) -> bool {
        matches!(self.state, ReplicaState::Planned | ReplicaState::Loading | ReplicaState::Loaded)
    }

    /// Tells whether the log is yet to bring the end of its load.
    pub(crate) fn is_being_read(&self) -> bool {
        matches!(self.state, ReplicaState::Planned | ReplicaState::Loading)
    }

    pub(crate) fn is_switching(&self) -> bool {
        self.hold.is_some_and(|hold| hold.until == Until::Switch)
    }

    pub(crate) fn lacks_shadow_key(&self) -> bool {
        self.shadow.as_ref().is_some_and(|shadow| shadow.key.is_none() && self.definition.has_usable_key())
    }

    /// Lists the replica and history tables that it has.
    pub(crate) fn outputs(&self) -> impl Iterator<Item = &TargetTable> {
        [&self.replica, &self.ct, &self.acd, &self.versions].into_iter().flatten()
    }

    pub(crate) fn outputs_mut(&mut self) -> impl Iterator<Item = &mut TargetTable> {
        [&mut self.replica, &mut self.ct, &mut self.acd, &mut self.versions].into_iter().flatten()
    }
}

pub(crate) const OUTPUTS: [OutputKind; 4] =
    [OutputKind::Replica, OutputKind::Ct, OutputKind::Acd, OutputKind::Versions];

/// A sink's records, with the settings that say which tables it wants.
pub(crate) struct Catalog {
    settings: Rc<SinkConfig>,
    records: HashMap<TableId, TableRecord>,
    /// The tables that await a load.
    loading: BTreeSet<TableId>,
}

impl Catalog {
    pub(crate) fn new(settings: Rc<SinkConfig>, records: Vec<TableRecord>) -> Self {
        let loading = records.iter().filter(|it| it.awaits_load()).map(|it| it.definition.id).collect();
        Self { settings, records: records.into_iter().map(|it| (it.definition.id, it)).collect(), loading }
    }

    pub(crate) fn settings(&self) -> &Rc<SinkConfig> {
        &self.settings
    }

    pub(crate) fn records(&self) -> impl Iterator<Item = &TableRecord> {
        self.records.values()
    }

    pub(crate) fn find(&self, table: TableId) -> Option<&TableRecord> {
        self.records.get(&table)
    }

    /// Returns the record of a table that the log must have defined.
    pub(crate) fn get(&self, table: TableId) -> Result<&TableRecord> {
        self.find(table).ok_or_else(|| {
            Error::stop(format!("the log has a change of table {table}, whose definition this target lacks"))
                .help(reload_advice(&self.settings, "--all"))
        })
    }

    pub(crate) fn set(&mut self, table: TableId, record: Option<TableRecord>) {
        self.loading.remove(&table);
        self.loading.extend(record.as_ref().is_some_and(TableRecord::awaits_load).then_some(table));
        match record {
            Some(record) => self.records.insert(table, record),
            None => self.records.remove(&table),
        };
    }

    /// Applies the settings to a source's definition. `known` is the table's record so far.
    pub(crate) fn map(
        &self,
        naming: &Naming,
        source: Definition,
        known: Option<&TableRecord>,
    ) -> Result<TargetDefinition> {
        let (id, earlier) = (source.id, known.filter(|it| it.has_place()).map(|it| &it.definition));
        let others =
            self.records().filter(|it| it.definition.id != id && it.state != ReplicaState::Retired && it.has_place());
        let mapped = TargetDefinition::new(source, &self.settings, naming, earlier, others.map(|it| &it.definition))?;
        scope::admit_names(&self.settings, naming, &mapped).map(|()| mapped)
    }

    pub(crate) fn wants(&self, definition: &Definition, output: OutputKind) -> bool {
        self.settings.writes(output) && self.settings.takes(&definition.table_name())
    }

    pub(crate) fn awaits_load(&self) -> bool {
        !self.loading.is_empty()
    }

    /// Lists the tables that await a load.
    pub(crate) fn loads(&self) -> impl Iterator<Item = &TableRecord> {
        self.loading.iter().filter_map(|table| self.find(*table))
    }

    /// Lists the tables that are wanted, and stand still until someone reloads them.
    pub(crate) fn suspended(&self) -> impl Iterator<Item = &Definition> {
        let is_due = |it: &&TableRecord| match it.history_refusal {
            Some(_) => self.settings.takes(&it.definition.table_name()),
            None => !it.unwanted && self.wants(&it.definition, OutputKind::Replica),
        };
        self.records()
            .filter(move |it| {
                it.state == ReplicaState::Suspended && is_due(it) || self.has_versions(it, VersionsState::Suspended)
            })
            .map(|it| -> &Definition { &it.definition })
    }

    /// Lists the tables whose replicas or versions have entered the settings or fallen behind the rules, and need a load.
    pub(crate) fn added(&self) -> impl Iterator<Item = &Definition> {
        let is_added = |it: &&TableRecord| {
            it.needs_load(self) || self.has_versions(it, VersionsState::Waiting) && !it.is_being_read()
        };
        self.records().filter(is_added).map(|it| -> &Definition { &it.definition })
    }

    /// Tells whether the sink wants the versions of a table that is still captured, and they are in this state.
    pub(crate) fn has_versions(&self, record: &TableRecord, state: VersionsState) -> bool {
        let is_captured = record.state != ReplicaState::Retired;
        record.versioning.state == state && is_captured && self.wants(&record.definition, OutputKind::Versions)
    }
}

pub(crate) fn reload_advice(settings: &SinkConfig, tables: impl std::fmt::Display) -> String {
    format!("run `txtrail reload {tables} --sink {}`", &*settings.name)
}

#[test]
fn a_key_is_stored_as_an_array() {
    let key: SourceKey = serde_json::from_str("[[1,2],true]").unwrap();
    assert_eq!(key, SourceKey { column_ids: vec![1, 2], deferrable: true });
    assert_eq!(serde_json::to_string(&key).unwrap(), "[[1,2],true]");
}
