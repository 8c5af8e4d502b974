//! The published tables: defines, reloads and retires them, and records the gaps in their history.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;

use txtrail_log::annotations::NOT_NULL_KEY;
use txtrail_log::heritage::Heritage;
use txtrail_log::state::{LAST_GAP_KEY, LOAD_ID_KEY, LastGap, TABLE_KEY, entries};
use txtrail_runtime::Result;
use txtrail_runtime::config::Config;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::shaping::Undecided;
use txtrail_schemas::{Audience, ChangeKind, Define, Definition, Gap, Mark, Operation, Reference, Step, TableId};

use super::cursor::Cursor;
use super::generated::GeneratedColumns;
use super::heritage::Heirs;
use super::left_out::LeftOutTables;
use super::loads::Loads;
use super::output::Output;
use super::reload::{Alteration, NewTable, Reload};
use super::rules::{Definitions, stored_definitions};
use super::shaping::{Provenance, ShapedTables, Shapes};
use super::writer::MAX_PART_BYTES;

/// Is in the state from a stream's first message until all the tables that it began with are defined.
pub(crate) const STARTING_KEY: &str = "starting/1";

const UNDECIDED: &str = "a change lacks values that its where or mask needs";

/// What has become of a change or a loaded row.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Passage {
    Published(ChangeKind),
    Withheld,
}

pub(crate) struct Tables {
    /// As their source reports rows. What is published of some is in `shapes`.
    definitions: Definitions,
    pub(super) shapes: Shapes,
    generated: GeneratedColumns,
    /// Room for what the rules leave of an old and a new row.
    shaped_rows: [Vec<u8>; 2],
    /// The tables for which this session has recorded a gap because their filter could not decide.
    undecided: BTreeSet<TableId>,
    /// The tables that foreign keys cascade into.
    referring: BTreeSet<TableId>,
    heirs: Heirs,
    pub(super) loads: Loads,
    pub(super) left_out: LeftOutTables,
    /// The ids of each table's NOT NULL columns, as far as the log has them.
    not_null: BTreeMap<TableId, Vec<i32>>,
    is_starting: bool,
}

impl Tables {
    pub(crate) fn new(config: &Arc<Config>, state: &ProducerState) -> Result<Self> {
        let (definitions, shapes) = (stored_definitions(state)?, Shapes::new(config.clone(), state)?);
        Ok(Self {
            referring: definitions.values().filter(|it| !it.references.is_empty()).map(|it| it.id).collect(),
            definitions,
            loads: Loads::new(state, |table| shapes.cursor(table))?,
            shapes,
            generated: GeneratedColumns::new(state)?,
            shaped_rows: Default::default(),
            undecided: BTreeSet::new(),
            left_out: LeftOutTables::new(state),
            heirs: Heirs::new(state)?,
            not_null: entries(state, NOT_NULL_KEY)?,
            is_starting: state.contains_key(STARTING_KEY),
        })
    }

    pub(crate) fn definitions(&self) -> &Definitions {
        &self.definitions
    }

    pub(crate) fn name(&self, table: TableId) -> Option<String> {
        Some(self.definitions.get(&table)?.table_name().to_string())
    }

    pub(super) fn shaped_tables(&mut self) -> ShapedTables {
        self.shapes.take_snapshot(&self.definitions)
    }

    /// Publishes what the rules leave of an old and a new row. Every change, cascade and loaded row passes here.
    pub(super) fn put_rows(
        &mut self,
        table: &Definition,
        kind: ChangeKind,
        in_load: bool,
        rows: [Cow<[u8]>; 2],
        output: &mut Output,
    ) -> Result<Passage> {
        let Some(shaped) = self.shapes.get(table.id)? else {
            return output.put_rows(table, kind, in_load, rows).map(|()| Passage::Published(kind));
        };
        self.shaped_rows.iter_mut().for_each(Vec::clear);
        let left = shaped.put_change(kind, [&rows[0], &rows[1]], &mut self.shaped_rows);
        drop(rows);
        match left {
            Ok(Some(kind)) => {
                let rows = self.shaped_rows.each_mut().map(|row| match row.len() > MAX_PART_BYTES {
                    true => Cow::Owned(std::mem::take(row)),
                    false => Cow::Borrowed(&row[..]),
                });
                return output.put_rows(shaped.definition(), kind, in_load, rows).map(|()| Passage::Published(kind));
            }
            Ok(None) => {}
            Err(Undecided) if self.undecided.insert(table.id) || !self.loads.is_queued(table.id) => {
                self.reload(table.id, Reload::Gap(UNDECIDED), output);
            }
            Err(Undecided) => {}
        }
        Ok(Passage::Withheld)
    }

    /// Lists the tables that foreign keys cascade into.
    pub(crate) fn referring(&self) -> impl Iterator<Item = &Rc<Definition>> {
        self.referring.iter().filter_map(|table| self.definitions.get(table))
    }

    /// Lists the tables that foreign keys cascade into from this one, each with that key.
    pub(crate) fn children<'a>(
        &'a self,
        parent: &Definition,
    ) -> impl Iterator<Item = (&'a Rc<Definition>, &'a Reference)> {
        let all = self.referring().flat_map(|child| child.references.iter().map(move |it| (child, it)));
        all.filter(|(_, it)| it.parent.name == parent.name && it.parent.schema == parent.schema)
    }

    pub(crate) fn descendants(&self, table: &Definition) -> BTreeSet<TableId> {
        let (mut found, mut open) = (BTreeSet::new(), vec![table]);
        while let Some(parent) = open.pop() {
            open.extend(self.children(parent).map(|(child, _)| &**child).filter(|child| found.insert(child.id)));
        }
        found
    }

    /// Says whether the stream has yet to define the tables that it began with.
    pub(crate) fn set_starting(&mut self, is_starting: bool, output: &mut Output) {
        if std::mem::replace(&mut self.is_starting, is_starting) != is_starting {
            output.note(STARTING_KEY.into(), is_starting.then_some(&true));
        }
    }

    pub(crate) fn set_not_null(&mut self, table: TableId, mut columns: Vec<i32>, output: &mut Output) {
        columns.retain(|&column| self.shapes.keeps_not_null(table, column));
        if self.not_null.get(&table) != Some(&columns) {
            output.note(format!("{NOT_NULL_KEY}{table}"), Some(&columns));
            self.not_null.insert(table, columns);
        }
    }

    /// Publishes a definition. A load follows if one is asked for, or was open under the old one.
    pub(crate) fn define(&mut self, definition: Rc<Definition>, load: Option<Audience>, output: &mut Output) {
        let table = definition.id;
        if let Some(audience) = &load {
            self.loads.queue(table, audience, !self.definitions.contains_key(&table));
        }
        self.heirs.announce(table, output);
        self.loads.restart(table);
        if self.loads.all().contains_key(&table) {
            output.note(format!("{LOAD_ID_KEY}{table}"), Some(&uuid::Uuid::new_v4()));
        }
        self.loads.set_cursor(table, self.shapes.cursor(table));
        self.generated.announce(table, output);
        let published = self.shapes.announce(&definition, output).clone();
        output.note(format!("{TABLE_KEY}{table}"), Some(&published));
        output.put(Operation::Define(Box::new(Define { definition: published, load })));
        _ = if definition.references.is_empty() { self.referring.remove(&table) } else { self.referring.insert(table) };
        self.definitions.insert(table, definition);
    }

    pub(crate) fn add(&mut self, table: NewTable, provenance: Provenance, output: &mut Output) -> Result<()> {
        let NewTable { definition, needs_load, found_late } = table;
        self.generated.follow(&definition, &provenance, output);
        self.shapes.follow(&definition, None, provenance, output)?;
        tracing::info!("capturing {}", definition.table_name());
        let was_left_out = self.left_out.take_in(&definition.table_name(), output);
        let (needs_load, found_late) = (needs_load || was_left_out, found_late || was_left_out);
        self.define(definition.clone(), needs_load.then(Audience::default), output);
        if found_late && !self.is_starting {
            let detail = "the table is new, and what was changed before it was found is not in the history";
            record_gap(definition.id, detail.into(), output);
        }
        if found_late && needs_load {
            self.reload_descendants(&definition, output);
        }
        Ok(())
    }

    /// Returns false if the alteration changes nothing for the sinks.
    pub(crate) fn alter(
        &mut self,
        alteration: Alteration,
        provenance: Provenance,
        output: &mut Output,
    ) -> Result<bool> {
        let table = alteration.definition.id;
        let Some(before) = self.definitions.get(&table) else { return Ok(false) };
        let derives_anew = self.generated.follow(&alteration.definition, &provenance, output);
        let shift = self.shapes.follow(&alteration.definition, Some(before), provenance, output)?;
        let reason = alteration.reason_to_reload(before).or(shift.reload.map(Reload::Altered));
        let restarts_load = alteration.restarts_load && self.loads.all().contains_key(&table);
        if !restarts_load && !shift.redefines && !derives_anew && !alteration.redefines(before) {
            return Ok(reason.inspect(|&reason| _ = self.reload(table, reason, output)).is_some());
        }
        tracing::info!("{} has changed", alteration.definition.table_name());
        self.define(alteration.definition.clone(), reason.map(|_| Audience::default()), output);
        reason.inspect(|&reason| self.follow_up(&alteration.definition, reason, true, output));
        Ok(true)
    }

    /// Has the sinks apply other tables' rules to this one. If it is published already, it is loaded again.
    pub(super) fn inherit(&mut self, table: TableId, heritage: Heritage, output: &mut Output) {
        if self.heirs.add(table, heritage)
            && let Some(definition) = self.definitions.get(&table).cloned()
        {
            self.define(definition, Some(Audience::default()), output);
        }
    }

    /// Holds a table that has not changed against its filters and masks again.
    pub(super) fn reshape(&mut self, table: TableId, output: &mut Output) -> Result<()> {
        let Some(definition) = self.definitions.get(&table).cloned() else { return Ok(()) };
        self.alter(Alteration::none(definition), self.shapes.provenance(table), output).map(drop)
    }

    /// Loads a table again. Returns false if a load that has yet to begin will do.
    pub(crate) fn reload(&mut self, table: TableId, reason: Reload, output: &mut Output) -> bool {
        let Some(definition) = self.definitions.get(&table).cloned() else { return false };
        let is_new = self.queue_load(table, output);
        self.follow_up(&definition, reason, is_new, output);
        is_new
    }

    /// Loads a table again for a gap that all tables have, so that those below it need no thought.
    pub(crate) fn reload_after_gap(&mut self, table: TableId, why: &str, output: &mut Output) {
        record_gap(table, missing(why), output);
        self.queue_load(table, output);
    }

    fn queue_load(&mut self, table: TableId, output: &mut Output) -> bool {
        let definition = self.definitions.get(&table).filter(|_| !self.loads.is_queued(table)).cloned();
        definition.map(|definition| self.define(definition, Some(Audience::default()), output)).is_some()
    }

    /// Says why a table is loaded again, and does what else follows from that reason.
    fn follow_up(&mut self, table: &Definition, reason: Reload, is_new: bool, output: &mut Output) {
        match reason {
            Reload::Gap(why) => {
                tracing::warn!("{} will be loaded again, and its history may lack changes: {why}", table.table_name());
                record_gap(table.id, missing(why), output);
            }
            Reload::Altered(why) | Reload::Cascading(why) if is_new => {
                tracing::info!("{} will be loaded again: {why}", table.table_name());
            }
            _ => {}
        }
        if !matches!(reason, Reload::Altered(_)) {
            self.reload_descendants(table, output);
        }
    }

    fn reload_descendants(&mut self, table: &Definition, output: &mut Output) {
        for below in self.descendants(table) {
            self.reload(below, Reload::Altered("cascades into it may have been missed"), output);
        }
    }

    pub(crate) fn retire(&mut self, table: TableId, step: Step, output: &mut Output) {
        if let Some(definition) = self.definitions.remove(&table) {
            let what = if step == Step::Dropped { "was dropped" } else { "is no longer captured" };
            tracing::info!("{} {what}", definition.table_name());
        }
        self.heirs.retire(table, output);
        self.referring.remove(&table);
        self.loads.set(table, None);
        self.loads.set_cursor(table, Cursor::Plain);
        self.shapes.retire(table, output);
        self.generated.retire(table, output);
        [TABLE_KEY, LOAD_ID_KEY, LAST_GAP_KEY].iter().for_each(|prefix| output.forget(format!("{prefix}{table}")));
        if self.not_null.remove(&table).is_some() {
            output.forget(format!("{NOT_NULL_KEY}{table}"));
        }
        output.put(Operation::Mark(Mark { table, step }));
    }
}

fn missing(why: &str) -> String {
    format!("changes may be missing: {why}")
}

/// Has the sinks record that a table's history may lack changes up to here.
fn record_gap(table: TableId, detail: String, output: &mut Output) {
    output.note(format!("{LAST_GAP_KEY}{table}"), Some(&LastGap::new(detail.clone())));
    let note = Gap { table, detail }.note();
    let key = note.key.clone();
    output.put(Operation::Note(note));
    output.forget(key);
}
