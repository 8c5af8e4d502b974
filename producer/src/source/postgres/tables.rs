//! The captured tables, and the one way in which new facts about them are reported.

use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use txtrail_log::state::entries;
use txtrail_runtime::Result;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::postgres::Session;
use txtrail_runtime::link::ProducerState;
use txtrail_schemas::{Definition, Step};

use super::facts::Facts;
use super::inventory::{Ancestor, Inventory, is_wanted};
use super::layout::{Layout, UnknownLabel};
use super::pgoutput::{Oid, Relation};
use super::reload::alteration;
use super::tracked::{Evidence, Tracked, TrackedTables};
use super::types::Types;
use crate::capture::{Alteration, Definitions, Feed, NewTable, Reload, TableNames, stored_definitions};

const KEY: &str = "postgres/table/";

pub(crate) fn stored_tables(state: &ProducerState) -> Result<TrackedTables> {
    Ok(entries(state, KEY)?.into_iter().map(|(oid, tracked)| (oid as Oid, tracked)).collect())
}

pub(crate) fn noted_names(state: &ProducerState) -> Result<Vec<TableNames>> {
    Ok(entries::<Tracked>(state, KEY)?.values().map(|it| it.describe().into_names()).collect())
}

pub(crate) struct Tables {
    config: Arc<Config>,
    tracked: TrackedTables,
    definitions: Definitions,
    /// Each is made at a table's first change after a relation message. It is None for a table that is not captured.
    layouts: HashMap<Oid, Option<Layout>>,
    /// The tables whose facts changed since the survey last read the catalog.
    touched: HashSet<Oid>,
    /// With `load = false`, the tables that existed at the first start. Later ones may have rows from before they were noticed.
    unloaded_up_to: Oid,
    /// Of the tables that are yet to be captured, as far as the catalog has shown them.
    ancestors: HashMap<Oid, Vec<Ancestor>>,
    /// The partitioned tables that this session has retired, which a detached partition may outlive.
    retired_parents: Vec<Tracked>,
}

impl Tables {
    pub(crate) fn new(config: Arc<Config>, state: &ProducerState, unloaded_up_to: Oid) -> Result<Self> {
        let (tracked, definitions, (layouts, touched)) =
            (stored_tables(state)?, stored_definitions(state)?, Default::default());
        let (ancestors, retired_parents) = Default::default();
        Ok(Self { config, tracked, definitions, layouts, touched, unloaded_up_to, ancestors, retired_parents })
    }

    /// Notes what the tables that are yet to be captured inherit from.
    pub(crate) fn learn_ancestors(&mut self, inventory: &Inventory) {
        let new = inventory.captured.iter().filter(|(it, _)| !self.tracked.contains_key(&it.oid));
        self.ancestors.extend(new.map(|(it, _)| (it.oid, it.ancestors.clone())));
    }

    /// Reads the catalog, if this table is new and no look at that has shown it.
    pub(crate) async fn look_up_ancestors(&mut self, session: &mut Session, table: Oid) -> Result<()> {
        if !self.tracked.contains_key(&table) && !self.ancestors.contains_key(&table) {
            self.learn_ancestors(&Inventory::read(session, &self.config).await?);
            self.ancestors.entry(table).or_default();
        }
        Ok(())
    }

    pub(crate) fn all(&self) -> &TrackedTables {
        &self.tracked
    }

    pub(crate) fn get(&self, table: Oid) -> Option<&Tracked> {
        self.tracked.get(&table)
    }

    pub(crate) fn definition(&self, table: Oid) -> Option<&Rc<Definition>> {
        self.definitions.get(&table.into())
    }

    pub(crate) fn layout(&self, table: Oid) -> Option<&Option<Layout>> {
        self.layouts.get(&table)
    }

    pub(crate) fn lay_out(&mut self, relation: &Relation) {
        let known = self.get(relation.oid).zip(self.definition(relation.oid));
        let layout = known.map(|(tracked, definition)| Layout::new(tracked, definition.clone(), relation));
        self.layouts.insert(relation.oid, layout);
    }

    pub(crate) fn forget_layout(&mut self, table: Oid) {
        self.layouts.remove(&table);
    }

    pub(crate) fn is_touched(&self) -> bool {
        !self.touched.is_empty()
    }

    /// Returns the tables whose facts have changed since the last call.
    pub(crate) fn take_touched(&mut self) -> HashSet<Oid> {
        std::mem::take(&mut self.touched)
    }

    /// Gives the tables that an earlier release stored a publication stamp, from which any real one differs.
    pub(crate) fn stamp_all(&mut self) {
        self.tracked.values_mut().for_each(|it| _ = it.publication_stamp.get_or_insert_default());
    }

    /// Applies the configuration, which may have changed since the last session.
    pub(crate) fn reconfigure(&mut self, feed: &mut Feed) -> Result<()> {
        let mut tables: Vec<_> = self.tracked.values().cloned().collect();
        tables.sort_by_key(|tracked| tracked.facts.oid);
        tables.into_iter().try_for_each(|tracked| self.observe(tracked, Evidence::Catalog, None, feed))
    }

    /// Takes new facts. `doubt` is a cause for a reload that they do not show.
    pub(crate) fn observe(
        &mut self,
        mut new: Tracked,
        evidence: Evidence,
        doubt: Option<Reload>,
        feed: &mut Feed,
    ) -> Result<()> {
        let oid = new.facts.oid;
        if !is_wanted(&self.config, &new.facts.table_name()) {
            self.retire(oid, Step::Released, feed);
            return Ok(());
        }
        feed.atomically(|feed| {
            if !self.tracked.contains_key(&oid) {
                let ancestors = self.ancestors.remove(&oid).unwrap_or_default();
                feed.inherit(oid.into(), new.inherit(&ancestors, self.tracked.values().chain(&self.retired_parents)));
            }
            let provenance = new.describe().into_provenance();
            let definition = if let Some(old) = self.get(oid).filter(|_| self.definition(oid).is_some()) {
                let mut alteration: Alteration = alteration(old, &new, evidence, &self.config)?;
                let gap = [alteration.reload, doubt].into_iter().flatten().find(|it| matches!(it, Reload::Gap(_)));
                alteration.reload = gap.or(alteration.reload).or(doubt);
                let definition = alteration.definition.clone();
                if !feed.alter_table(alteration, provenance)? && new.is_stored_as(old) {
                    return Ok(());
                }
                definition
            } else {
                let definition = Rc::new(new.definition(&self.config)?);
                let needs_load = self.config.source.load || oid > self.unloaded_up_to;
                feed.add_table(NewTable { definition: definition.clone(), needs_load, found_late: true }, provenance)?;
                definition
            };
            feed.note(format!("{KEY}{oid}"), Some(&new));
            self.definitions.insert(oid.into(), definition);
            self.tracked.insert(oid, new);
            self.layouts.remove(&oid);
            self.touched.insert(oid);
            Ok(())
        })
    }

    /// Adds a label that is new, or that a row still has under a name that it has lost since.
    pub(crate) async fn learn_label(
        &mut self,
        session: &mut Session,
        table: Oid,
        unknown: UnknownLabel,
        feed: &mut Feed,
    ) -> Result<()> {
        let UnknownLabel { column, label } = unknown;
        let old = &self.tracked[&table];
        let types = Types::read(session, old.facts.attributes.iter()).await?;
        let mut new = old.clone();
        for (attribute, its_type) in new.facts.attributes.iter().zip(&mut new.types) {
            let Some(known) = its_type.data_type.enumeration.as_mut().filter(|_| column == i32::from(attribute.number))
            else {
                continue;
            };
            let now = types.of(attribute).and_then(|it| it.data_type.enumeration.clone());
            let mut labels = now.map(|it| it.labels).unwrap_or_default();
            let lost: Vec<_> = known.labels.iter().chain([&label]).filter(|it| !labels.contains(it)).cloned().collect();
            labels.extend(lost);
            known.labels = labels;
            its_type.label_ids.extend(types.of(attribute).into_iter().flat_map(|it| it.label_ids.clone()));
        }
        self.observe(new, Evidence::Catalog, None, feed)
    }

    /// Finds the tracked tables that are no longer among the captured ones, and whether each still exists.
    pub(crate) async fn departed(&self, session: &mut Session, inventory: &Inventory) -> Result<Vec<(Oid, Step)>> {
        let gone: Vec<_> = self.tracked.keys().copied().filter(|&oid| !inventory.captures(oid)).collect();
        let existing = Facts::read(session, &gone).await?;
        let step = |oid| if existing.iter().any(|facts| facts.oid == oid) { Step::Released } else { Step::Dropped };
        Ok(gone.into_iter().map(|oid| (oid, step(oid))).collect())
    }

    pub(crate) fn retire(&mut self, oid: Oid, step: Step, feed: &mut Feed) {
        if let Some(tracked) = self.tracked.remove(&oid) {
            self.retired_parents.extend(tracked.facts.partitioned.then_some(tracked));
            feed.retire_table(oid.into(), step, format!("{KEY}{oid}"));
            self.definitions.remove(&oid.into());
            self.layouts.remove(&oid);
            self.touched.insert(oid);
        }
    }

    /// Releases every table, so that each is found and loaded anew.
    pub(crate) fn start_over(&mut self, feed: &mut Feed) {
        self.tracked
            .keys()
            .copied()
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|oid| self.retire(oid, Step::Released, feed));
        self.retired_parents.clear();
        self.unloaded_up_to = 0;
    }
}
