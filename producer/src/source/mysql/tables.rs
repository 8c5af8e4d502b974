//! The captured tables, and the one way in which new facts about them are reported.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use txtrail_log::LeftOut;
use txtrail_log::state::{entries, entry};
use txtrail_runtime::Result;
use txtrail_runtime::link::ProducerState;
use txtrail_schemas::{Definition, Reference, Step, TableId, TableName};

use super::catalog::{Catalog, Entry, Scope, Shape};
use super::online_change::OnlineChanges;
use super::sql::{Alter, Ddl, Edit, ForeignKey};
use super::tracked::{KEYS_CHANGED, Tracked, Update, renamed};
use crate::capture::{
    Alteration, Annotation, Definitions, Feed, Listed, NewTable, Reload, TableNames, add_fills, judge,
    stored_definitions,
};
use crate::source::Start;

const KEY: &str = "mysql/table/";
const HEIRS_KEY: &str = "mysql/heirs/1";
const LAST_ID_KEY: &str = "mysql/last_id";
const UNLOADED_KEY: &str = "mysql/unloaded";

pub(crate) fn noted_names(state: &ProducerState) -> Result<Vec<TableNames>> {
    let (tracked, online) = (entries::<Tracked>(state, KEY)?, OnlineChanges::new(state)?);
    Ok(tracked.values().chain(online.replaced()).map(|it| it.describe().into_names()).collect())
}

pub(crate) struct Tables {
    scope: Scope,
    tracked: BTreeMap<TableName, Tracked>,
    definitions: Definitions,
    last_id: TableId,
    /// With `load = false`, the tables that existed at the first start, until all are captured.
    unloaded: BTreeSet<TableName>,
    /// The names that have been left out, until they are dropped. The catalog may not show them.
    left_out: BTreeSet<TableName>,
    /// Counts changes to any table.
    version: u64,
    /// The names that the stream has spoken of since the catalog was last read.
    touched: BTreeSet<TableName>,
    online: OnlineChanges,
    /// The tables that have taken a partition's rows and are not captured yet, each with that partition's table.
    heirs: Vec<(TableName, TableNames)>,
}

impl Tables {
    pub(crate) fn new(scope: Scope, state: &ProducerState) -> Result<Self> {
        let tracked = entries::<Tracked>(state, KEY)?.into_values().map(|it| (it.table.clone(), it)).collect();
        let (last_id, unloaded) =
            (entry(state, LAST_ID_KEY)?.unwrap_or(0), entry(state, UNLOADED_KEY)?.unwrap_or_default());
        let (definitions, left_out) = (stored_definitions(state)?, LeftOut::all(state).map(|it| it.table).collect());
        Ok(Self {
            scope,
            tracked,
            definitions,
            last_id,
            unloaded,
            left_out,
            version: 0,
            touched: BTreeSet::new(),
            online: OnlineChanges::new(state)?,
            heirs: entry(state, HEIRS_KEY)?.unwrap_or_default(),
        })
    }

    pub(crate) fn scope(&self) -> &Scope {
        &self.scope
    }

    pub(crate) fn all(&self) -> &BTreeMap<TableName, Tracked> {
        &self.tracked
    }

    pub(crate) fn get(&self, table: &TableName) -> Option<&Tracked> {
        self.tracked.get(table)
    }

    pub(crate) fn by_id(&self, id: TableId) -> Option<&Tracked> {
        self.tracked.get(&self.definitions.get(&id)?.table_name())
    }

    pub(crate) fn definition(&self, id: TableId) -> Option<&Rc<Definition>> {
        self.definitions.get(&id)
    }

    pub(crate) fn version(&self) -> u64 {
        self.version
    }

    /// Forgets the touched names that are not asked for, and tells whether any is left.
    pub(crate) fn is_touched(&mut self) -> bool {
        self.touched.retain(|name| self.scope.asks_for(name));
        !self.touched.is_empty()
    }

    pub(crate) fn touched(&self) -> &BTreeSet<TableName> {
        &self.touched
    }

    pub(crate) fn take_touched(&mut self) -> BTreeSet<TableName> {
        std::mem::take(&mut self.touched)
    }

    /// Lists the tables that foreign keys cascade into from this one, each with that key.
    pub(crate) fn children<'a>(&'a self, parent: &'a TableName) -> impl Iterator<Item = (&'a Tracked, &'a Reference)> {
        let all = self.tracked.values().flat_map(|child| child.references.iter().map(move |it| (child, it)));
        all.filter(move |(_, reference)| reference.parent == *parent)
    }

    /// Lists the catalog's tables, and the tracked ones with the names that they and their columns have had.
    pub(crate) fn listed(&self, catalog: &Catalog) -> Vec<Listed> {
        let live = catalog.values().map(|entry| Listed {
            names: vec![entry.shape.table.clone()],
            columns: entry.shape.columns.iter().map(|column| column.name.clone()).collect(),
            captured: self.scope.captures(&entry.shape.table),
            is_in_catalog: true,
        });
        let known = self.tracked.values().chain(self.online.replaced()).map(|it| it.describe().into_names());
        live.chain(known.map(|it| Listed {
            names: it.table,
            columns: it.columns.concat(),
            captured: false,
            is_in_catalog: false,
        }))
        .collect()
    }

    /// Spares the tables of a first start their load, if the configuration says so.
    pub(crate) fn spare_loads(&mut self, catalog: &Catalog, start: Start) {
        if matches!(start, Start::First) && !self.scope.config.source.load {
            self.unloaded = catalog.keys().filter(|table| self.scope.captures(table)).cloned().collect();
        }
    }

    pub(crate) fn is_unloaded(&self, table: &TableName) -> bool {
        self.unloaded.contains(table)
    }

    /// Lets every table that is found from now on be loaded.
    pub(crate) fn end_sparing(&mut self, feed: &mut Feed) {
        if !std::mem::take(&mut self.unloaded).is_empty() {
            self.note_unloaded(feed);
        }
    }

    fn note_unloaded(&self, feed: &mut Feed) {
        feed.note(UNLOADED_KEY, Some(&self.unloaded).filter(|names| !names.is_empty()));
    }

    /// Applies the configuration, which may have changed since the last session.
    pub(crate) fn reconfigure(&mut self, feed: &mut Feed) -> Result<()> {
        if !self.unloaded.is_empty() {
            self.note_unloaded(feed);
        }
        for (name, tracked) in self.tracked.clone() {
            self.update(&name, Update::of(tracked), feed)?;
        }
        self.tracked.values().for_each(|tracked| self.report_not_null(tracked, feed));
        Ok(())
    }

    /// Reports which columns are NOT NULL, which only the tables' topics need to know.
    fn report_not_null(&self, tracked: &Tracked, feed: &mut Feed) {
        if self.scope.config.topics().is_some() {
            let columns = tracked.columns.iter().filter(|it| !it.nullable).map(|it| it.id).collect();
            feed.annotate(Annotation::NotNull { table: tracked.id, columns });
        }
    }

    /// Reports that the binlog lacks changes, which may be of any table.
    pub(crate) fn report_gap(&mut self, why: &str, feed: &mut Feed) {
        self.end_sparing(feed);
        feed.reload_all(why);
    }

    pub(crate) fn left_out(&self) -> &BTreeSet<TableName> {
        &self.left_out
    }

    /// Reports all the tables that are left out, after a look at the whole catalog.
    pub(crate) fn leave_out_only(&mut self, tables: Vec<LeftOut>, feed: &mut Feed) {
        self.left_out = tables.iter().map(|it| it.table.clone()).collect();
        feed.leave_out_only(tables);
    }

    pub(crate) fn leave_out(&mut self, left_out: LeftOut, feed: &mut Feed) {
        let table = left_out.table.clone();
        feed.leave_out(left_out);
        if self.tracked.contains_key(&table) {
            self.retire(&table, Step::Released, feed);
        }
        self.left_out.insert(table);
    }

    /// Tells whether a table that the stream has met can be captured. If not, it is left out, or is a stop.
    pub(crate) fn admits(&mut self, entry: &Entry, tracked: &Tracked, feed: &mut Feed) -> Result<bool> {
        let Err(refusal) = self.require_capturable(entry, tracked) else { return Ok(true) };
        self.leave_out(judge(&self.scope.config, &entry.shape.table, refusal)?, feed);
        Ok(false)
    }

    /// Refuses a table for what it is by itself. Settings that no longer fit a captured one fail when it is defined.
    pub(crate) fn require_capturable(&self, entry: &Entry, tracked: &Tracked) -> Result<()> {
        entry.check()?;
        match tracked.definition(&self.scope.config) {
            Err(_) if self.tracked.contains_key(&entry.shape.table) => Ok(()),
            outcome => outcome.and_then(|_| self.require_readable(entry, tracked)),
        }
    }

    /// Refuses a table that would have a column in the log which the user may not read, by the catalog's entry.
    fn require_readable(&self, entry: &Entry, tracked: &Tracked) -> Result<()> {
        if entry.unreadable.is_empty() {
            return Ok(());
        }
        // A column that the entry lacks was dropped or renamed since, and if it is known, it was checked before.
        let old = self.tracked.get(&entry.shape.table);
        let is_due = |name: &&str| entry.column(name).is_some() || old.is_none_or(|old| old.column(name).is_none());
        let definition = tracked.definition(&self.scope.config)?;
        entry.require_columns(definition.columns.iter().map(|column| &*column.name).filter(is_due))
    }

    pub(crate) fn capture(
        &mut self,
        shape: &Shape,
        foreign_keys: &[ForeignKey],
        confirmed: bool,
        feed: &mut Feed,
    ) -> Result<()> {
        let mut tracked = Tracked::new(0, shape);
        (tracked.references, tracked.confirmed) = (tracked.resolve(foreign_keys), confirmed);
        self.add(tracked, feed).map(drop)
    }

    /// Captures a table as the catalog has it.
    pub(crate) fn capture_listed(&mut self, entry: &Entry, confirmed: bool, feed: &mut Feed) -> Result<()> {
        if !self.admits(entry, &Tracked::new(0, &entry.shape), feed)? {
            return Ok(());
        }
        self.capture(&entry.shape, &entry.foreign_keys, confirmed, feed)
    }

    /// Captures a table under a new id. The binlog has all its changes, and triggers only those from now on.
    pub(crate) fn add(&mut self, mut tracked: Tracked, feed: &mut Feed) -> Result<TableId> {
        self.last_id += 1;
        tracked.id = self.last_id;
        feed.atomically(|feed| {
            let parents = self.take_parents(&tracked.table, feed);
            feed.inherit(tracked.id, tracked.inherit(&parents));
            self.publish(tracked, feed)
        })?;
        Ok(self.last_id)
    }

    fn publish(&mut self, tracked: Tracked, feed: &mut Feed) -> Result<()> {
        let definition = Rc::new(tracked.definition(&self.scope.config)?);
        let (needs_load, found_late) = (!self.is_unloaded(&tracked.table), self.scope.config.source.uses_triggers());
        feed.atomically(|feed| {
            feed.note(LAST_ID_KEY, Some(&self.last_id));
            feed.add_table(
                NewTable { definition: definition.clone(), needs_load, found_late },
                tracked.describe().into_provenance(),
            )?;
            self.store(tracked, definition, feed);
            Ok(())
        })
    }

    /// Takes new facts about the table that has this name so far.
    pub(crate) fn update(&mut self, name: &TableName, update: Update, feed: &mut Feed) -> Result<()> {
        let Update { tracked, fills, reload, gap } = update;
        // One whose every column was replaced is a new table.
        if !self.scope.captures(&tracked.table) || tracked.columns.is_empty() {
            self.retire(name, Step::Released, feed);
            return Ok(());
        }
        let Some((old, published)) = self.get(name).zip(self.definition(tracked.id)) else { return Ok(()) };
        let mut definition = tracked.definition(&self.scope.config)?;
        // `txtrail alter` stages all of a statement's edits at once, and explains them.
        if gap || !self.scope.config.source.uses_triggers() {
            tracked.refuse_unseen_rename(old, &definition, &self.scope.config)?;
        }
        add_fills(&mut definition, &fills);
        let reload = reload.or_else(|| tracked.reason_to_reload(old, published, &definition)).map(|why| match why {
            _ if gap => Reload::Gap(why),
            KEYS_CHANGED => Reload::Cascading(why),
            _ => Reload::Altered(why),
        });
        let (definition, is_same) = (Rc::new(definition), *old == tracked);
        let (last_column, restarts_load) = (old.last_column(), old.confirmed && !tracked.confirmed);
        feed.atomically(|feed| {
            let alteration = Alteration { definition: definition.clone(), last_column, reload, restarts_load };
            if feed.alter_table(alteration, tracked.describe().into_provenance())? || !is_same {
                self.tracked.remove(name);
                self.store(tracked, definition, feed);
            }
            Ok(())
        })
    }

    fn store(&mut self, tracked: Tracked, definition: Rc<Definition>, feed: &mut Feed) {
        feed.note(format!("{KEY}{}", tracked.id), Some(&tracked.without_hidden_values(&self.scope.config)));
        self.report_not_null(&tracked, feed);
        self.version += 1;
        self.touched.insert(tracked.table.clone());
        self.definitions.insert(tracked.id, definition);
        self.tracked.insert(tracked.table.clone(), tracked);
    }

    pub(crate) fn retire(&mut self, name: &TableName, step: Step, feed: &mut Feed) {
        self.version += 1;
        self.touched.insert(name.clone());
        if step == Step::Dropped {
            self.left_out.remove(name);
            self.take_parents(name, feed);
        }
        if self.unloaded.remove(name) {
            self.note_unloaded(feed);
        }
        if let Some(tracked) = self.tracked.remove(name) {
            self.definitions.remove(&tracked.id);
            feed.retire_table(tracked.id, step, format!("{KEY}{}", tracked.id));
        }
    }

    /// Follows a statement of the binlog, inside its transaction.
    pub(crate) fn follow(&mut self, ddl: Ddl, feed: &mut Feed) -> Result<()> {
        let before = self.online.clone();
        self.online.follow(&ddl, &self.scope, &self.tracked, feed);
        self.apply(ddl, feed)?;
        if self.online != before {
            self.online.note(feed);
        }
        Ok(())
    }

    /// Takes the working tables that the catalog has, since they may be older than the stream.
    pub(crate) fn add_working_tables(&mut self, catalog: &Catalog) {
        catalog.keys().filter(|it| self.scope.is_working_table(it)).for_each(|table| self.online.add(table));
    }

    fn apply(&mut self, ddl: Ddl, feed: &mut Feed) -> Result<()> {
        match ddl {
            Ddl::Create { table, replaces: true, .. } => self.retire(&table, Step::Dropped, feed),
            Ddl::Create { table, .. } => _ = self.touched.insert(table),
            Ddl::Drop(tables) => tables.iter().for_each(|table| self.retire(table, Step::Dropped, feed)),
            Ddl::DropSchema(schema) => {
                let known = self.tracked.keys().chain(&self.left_out);
                let tables = known.filter(|table| table.schema == schema).cloned().collect();
                return self.apply(Ddl::Drop(tables), feed);
            }
            Ddl::Rename(pairs) => return self.rename_all(&pairs, feed),
            Ddl::Alter(Alter { table, edits, .. }) => return self.alter(&table, &edits, feed),
        }
        Ok(())
    }

    fn alter(&mut self, table: &TableName, edits: &[Edit], feed: &mut Feed) -> Result<()> {
        self.version += 1;
        self.touched.insert(table.clone());
        if let Some(tracked) = self.tracked.get(table) {
            self.update(table, tracked.edit(edits), feed)?;
        } else if !edits.is_empty() && self.unloaded.remove(table) {
            // Its replica, which another tool made, is no longer known to be right.
            self.note_unloaded(feed);
        }
        self.edit_references(table, feed, |reference| {
            reference.parent_columns.iter_mut().for_each(|name| *name = renamed(edits, name).unwrap_or(name.clone()));
        })?;
        edits.iter().try_for_each(|edit| match edit {
            Edit::RenameTable(to) if to != table => self.rename(table, to, feed),
            Edit::Exchange(other) => {
                self.hand_down(table, other, feed)?;
                self.alter(other, &[Edit::Rewrite], feed)
            }
            Edit::RewriteOther(other) => self.alter(other, &[Edit::Rewrite], feed),
            _ => Ok(()),
        })
    }

    /// Gives a table that takes the rows of a partition the rules of the `parent`, now or once it is captured.
    fn hand_down(&mut self, parent: &TableName, heir: &TableName, feed: &mut Feed) -> Result<()> {
        let unknown = || TableNames { table: vec![parent.clone()], columns: Vec::new() };
        let parent = self.tracked.get(parent).map_or_else(unknown, |it| it.describe().into_names());
        let Some(mut tracked) = self.tracked.get(heir).cloned() else {
            let awaited = (heir.clone(), parent);
            if !self.heirs.contains(&awaited) {
                self.heirs.push(awaited);
                self.note_heirs(feed);
            }
            return Ok(());
        };
        let (id, heritage) = (tracked.id, tracked.inherit(&[parent]));
        self.update(heir, Update::of(tracked), feed).map(|()| feed.inherit(id, heritage))
    }

    /// Returns the parents that have handed rows down to a table that was not captured, and forgets them.
    fn take_parents(&mut self, heir: &TableName, feed: &mut Feed) -> Vec<TableNames> {
        let parents: Vec<_> = self.heirs.extract_if(.., |(name, _)| name == heir).map(|(_, parent)| parent).collect();
        if !parents.is_empty() {
            self.note_heirs(feed);
        }
        parents
    }

    fn note_heirs(&self, feed: &mut Feed) {
        feed.note(HEIRS_KEY, Some(&self.heirs).filter(|heirs| !heirs.is_empty()));
    }

    fn rename_all(&mut self, mut pairs: &[(TableName, TableName)], feed: &mut Feed) -> Result<()> {
        while let Some((from, to)) = pairs.split_off_first() {
            let is_swap = pairs.first().is_some_and(|(_, next)| next == from) && self.scope.is_working_table(to);
            match (self.tracked.get(from).cloned(), pairs.first()) {
                // A table that is captured has a history and settings of its own, and is no copy.
                (Some(tracked), Some((copy, _))) if is_swap && copy != to && !self.tracked.contains_key(copy) => {
                    pairs = &pairs[1..];
                    self.update(from, self.online.swap(tracked, copy), feed)?;
                    // Foreign keys go with the table that they refer to.
                    self.edit_references(from, feed, |reference| reference.parent = to.clone())?;
                    self.edit_references(copy, feed, |reference| reference.parent = from.clone())?;
                    self.online.add(to);
                    self.online.rename(copy, None);
                    self.touched.insert(from.clone());
                    self.retire(copy, Step::Dropped, feed);
                }
                _ => self.rename(from, to, feed)?,
            }
        }
        Ok(())
    }

    fn rename(&mut self, from: &TableName, to: &TableName, feed: &mut Feed) -> Result<()> {
        let replaced =
            self.online.take_replaced(to).filter(|_| self.scope.is_working_table(from) && self.scope.captures(to));
        let successor = replaced.map(|tracked| self.online.swap(tracked, from).tracked);
        self.online.rename(from, Some(to).filter(|to| self.scope.is_working_table(to)));
        if let Some(tracked) = self.tracked.get(from).filter(|_| self.scope.is_working_table(to)) {
            self.online.set_aside(tracked.without_hidden_values(&self.scope.config));
        }
        // With IF EXISTS, a statement is logged though it did nothing; then the new name may be taken.
        if !self.tracked.contains_key(to) {
            if let Some(tracked) = successor.filter(|tracked| !tracked.columns.is_empty()) {
                self.publish(tracked, feed)?;
            }
            if let Some(mut tracked) = self.tracked.get(from).cloned() {
                tracked.former_names.push(std::mem::replace(&mut tracked.table, to.clone()));
                tracked.confirmed = false;
                self.update(from, Update::of(tracked), feed)?;
            }
            self.edit_references(from, feed, |reference| reference.parent = to.clone())?;
        }
        if self.heirs.iter().any(|(name, _)| name == from) {
            self.heirs.iter_mut().filter(|(name, _)| name == from).for_each(|(name, _)| name.clone_from(to));
            self.note_heirs(feed);
        }
        self.touched.insert(to.clone());
        self.retire(from, Step::Dropped, feed);
        Ok(())
    }

    fn edit_references(&mut self, parent: &TableName, feed: &mut Feed, edit: impl Fn(&mut Reference)) -> Result<()> {
        let children = self.tracked.values().filter(|it| it.references.iter().any(|it| it.parent == *parent));
        for mut child in children.cloned().collect::<Vec<_>>() {
            child.references.iter_mut().filter(|reference| reference.parent == *parent).for_each(&edit);
            self.update(&child.table.clone(), Update::of(child), feed)?;
        }
        Ok(())
    }
}
