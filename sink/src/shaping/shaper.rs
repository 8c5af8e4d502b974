//! Rewrites the log's messages for one session of a sink.
//!
//! It starts from the records, and follows the definitions as it reads them, which is ahead of the destination. What an
//! unfinished transaction has taught it is forgotten when the producer begins that transaction again.
//!
//! A rule may name a column that the log has yet to bring. Nothing of that table passes meanwhile, and the mistake is
//! raised at its first change, or once the sink has caught up.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use foldhash::HashMap;
use txtrail_log::Item;
use txtrail_log::annotations::{Derivations, GENERATED_KEY};
use txtrail_log::feed::{Arrival, Received};
use txtrail_log::heritage::{HERITAGE_KEY, Heritage};
use txtrail_log::state::{entries, parse_entry};
use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::shaping::{NO_COLUMN, Undecided};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, ChangeKind, Column, Define, Definition, Gap, Mark, Operation, Step, TableId, Value};
use uuid::Uuid;

use super::cascades::missed_by;
use super::gaps;
use super::notes::RuleEvent;
use super::rules::{Unmatched, find_unmatched};
use super::table::TableShape;
use crate::destination::TableEvent;
use crate::plan::{Catalog, Provenance, ReplicaState};

const UNDECIDED: &str = "the source has not sent a value that its where needs";
const MISFIT: &str = "its load came before the columns that its rules name";
const CASCADE: &str = "a foreign key's cascade cannot be followed under the sink's rules";

#[derive(Clone, Copy, PartialEq)]
enum Status {
    Live,
    /// Its replica has missed changes, and a load is asked for.
    StandsStill,
    Gone,
}

#[derive(Clone)]
struct Known {
    table: Rc<TableShape>,
    status: Status,
    misfit: Option<Rc<Misfit>>,
}

/// The rules name a column that the table does not have yet.
struct Misfit {
    error: Error,
    /// The table as the destination has it.
    definition: Definition,
}

impl Known {
    fn new(table: TableShape, status: Status) -> Self {
        Self { table: Rc::new(table), status, misfit: None }
    }
}

pub(crate) struct Shaper {
    settings: Rc<SinkConfig>,
    stream: Uuid,
    tables: HashMap<TableId, Known>,
    /// As the producer has noted them, also of tables that have no rules.
    derivations: BTreeMap<TableId, Derivations>,
    heritages: BTreeMap<TableId, Heritage>,
    /// The tables as they were before each step of the open transaction.
    undo: Vec<(TableId, Option<Known>)>,
    /// The tables whose history has a gap in the open transaction.
    with_gap: BTreeSet<TableId>,
    /// By a cascade's table, the columns that it names and whether it deletes: the tables that miss it.
    cascades: HashMap<(TableId, Vec<bool>, bool), BTreeSet<TableId>>,
    /// Before the first row, it looks for a rule that has missed its table.
    awaits_rows: bool,
    is_concluded: bool,
    /// What is to be stored of the mistake that has ended the session.
    last_event: Option<RuleEvent>,
}

impl Shaper {
    /// Starts at a checkpoint of this stream, and returns the events that bring the records in step with the rules.
    /// Gives None for a sink that has no rules, and had none.
    pub(crate) fn resume(
        catalog: &Catalog,
        state: &ProducerState,
        stream: Uuid,
    ) -> Result<Option<(Self, Vec<TableEvent>)>> {
        let settings = catalog.settings().clone();
        if settings.table.is_empty() && catalog.records().all(|record| record.provenance.is_none()) {
            return Ok(None);
        }
        let (mut tables, mut changed, mut definitions) = (HashMap::default(), Vec::new(), Vec::new());
        let standing: BTreeSet<_> = catalog.added().map(|it| it.id).collect();
        let derivations = entries::<Derivations>(state, GENERATED_KEY)?;
        let heritages = entries::<Heritage>(state, HERITAGE_KEY)?;
        for record in catalog.records() {
            let (table, mut recorded) = (record.definition.id, record.provenance());
            recorded.inherit(heritages.get(&table));
            recorded.derivations.extend(derivations.get(&table).into_iter().flatten());
            if record.state == ReplicaState::Retired {
                tables.insert(table, Known::new(TableShape::of_past(recorded), Status::Gone));
                continue;
            }
            let shape = match TableShape::new(&settings, &recorded) {
                Err(error) if error.has_code(&[NO_COLUMN]) => {
                    let missed = RuleEvent::Missed { table, why: MISFIT.into() };
                    changed.extend(record.awaits_load().then_some(TableEvent::Rules(missed)));
                    let stands_still = record.awaits_load() || standing.contains(&table);
                    let status = if stands_still { Status::StandsStill } else { Status::Live };
                    let misfit = Some(Rc::new(Misfit { error, definition: record.definition.source().clone() }));
                    tables.insert(table, Known { misfit, ..Known::new(TableShape::of_past(recorded), status) });
                    continue;
                }
                outcome => outcome?,
            };
            shape.warn_of_generated(&settings, Some(&recorded));
            let (provenance, is_changed) = (shape.to_record(), !shape.provenance().has_rules_of(&recorded));
            if is_changed {
                changed.push(TableEvent::Rules(RuleEvent::Changed { table }));
                let define = Define { definition: shape.definition().clone(), load: None };
                definitions.push(TableEvent::Define(Box::new(define)));
            }
            if provenance != record.provenance {
                definitions.push(TableEvent::Rules(RuleEvent::Defined { table, provenance: provenance.map(Box::new) }));
            }
            let status = if is_changed || standing.contains(&table) { Status::StandsStill } else { Status::Live };
            tables.insert(table, Known::new(shape, status));
        }
        // A definition may end another table's load, which must not be one under the earlier rules.
        changed.append(&mut definitions);
        let (undo, with_gap, cascades, last_event) = Default::default();
        Ok(Some((
            Self {
                settings,
                stream,
                tables,
                derivations,
                heritages,
                undo,
                with_gap,
                cascades,
                awaits_rows: true,
                is_concluded: false,
                last_event,
            },
            changed,
        )))
    }

    /// Shapes the messages. At a mistake in the rules, it leaves only those before it.
    pub(crate) fn shape(&mut self, received: &mut Received) -> Result<()> {
        let (messages, items) = (std::mem::take(&mut received.messages), std::mem::take(&mut received.items));
        received.items.reserve(items.len());
        let mut items = items.into_iter();
        for mut message in messages {
            let start = received.items.len();
            self.begin(&message);
            for item in items.by_ref().take(message.items) {
                self.take(item, &mut received.items, &mut message.added_bytes)?;
            }
            if message.header().last {
                self.undo.clear();
            }
            message.items = received.items.len() - start;
            received.messages.push(message);
        }
        Ok(())
    }

    pub(crate) fn take_last_event(&mut self) -> Option<TableEvent> {
        self.last_event.take().map(TableEvent::Rules)
    }

    /// Fails at a mistake that the log might still have mended, now that the sink has caught up.
    pub(crate) fn conclude(&mut self) -> Result<()> {
        if self.is_concluded || self.tables.values().all(|it| it.status == Status::Gone) {
            return Ok(());
        }
        self.tables.values().find_map(|it| it.misfit.as_ref()).map_or(Ok(()), |it| Err(it.error.clone()))?;
        for Unmatched { error, is_mistake, .. } in self.unmatched() {
            if is_mistake {
                return Err(error);
            }
            tracing::warn!(help = error.advice(), "{}", error.summary());
        }
        self.is_concluded = true;
        Ok(())
    }

    fn unmatched(&self) -> Vec<Unmatched> {
        let [present, past] = [false, true].map(|is_gone| {
            let some = self.tables.values().filter(|it| (it.status == Status::Gone) == is_gone);
            Vec::from_iter(some.map(|it| it.table.provenance()))
        });
        find_unmatched(&self.settings, &present, &past)
    }

    fn set(&mut self, table: TableId, known: Option<Known>) {
        let before = self.replace(table, known);
        self.undo.push((table, before));
    }

    fn replace(&mut self, table: TableId, known: Option<Known>) -> Option<Known> {
        self.cascades.clear();
        if let Some(known) = known { self.tables.insert(table, known) } else { self.tables.remove(&table) }
    }

    fn set_status(&mut self, table: TableId, status: Status) {
        self.set(
            table,
            self.tables.get(&table).map(|known| Known {
                status,
                misfit: known.misfit.clone().filter(|_| status != Status::Gone),
                ..known.clone()
            }),
        );
    }

    fn begin(&mut self, message: &Arrival) {
        let header = message.header();
        if header.part != 0 {
            return;
        }
        self.with_gap.clear();
        while let Some((table, known)) = self.undo.pop() {
            self.replace(table, known);
        }
        let is_new_stream = std::mem::replace(&mut self.stream, header.stream) != header.stream;
        if message.skipped.is_none() {
            return;
        }
        // After a hole no table is known to exist, and another stream may give the ids to other tables.
        let mut unused = self.tables.keys().fold(0, |least, id| least.min(*id));
        for (id, known) in self.tables.clone() {
            let provenance = known.table.provenance();
            let is_lost = provenance.is_lost || known.status != Status::Gone;
            let table = TableShape::of_past(Provenance { is_lost, ..provenance.clone() });
            unused -= 1;
            self.set(id, None);
            self.set(if is_new_stream { unused } else { id }, Some(Known::new(table, Status::Gone)));
        }
        self.awaits_rows = true;
    }

    fn take(&mut self, mut item: Item, out: &mut Vec<Item>, added_bytes: &mut usize) -> Result<()> {
        match item.operation {
            Operation::Change(ref change) => {
                if std::mem::take(&mut self.awaits_rows) {
                    self.unmatched().into_iter().find(|it| it.is_urgent).map_or(Ok(()), |it| Err(it.error))?;
                }
                let (table, raw_bytes) = (change.table, change.old.encoded().len() + change.new.encoded().len());
                if let Some(misfit) = self.tables.get(&table).and_then(|it| it.misfit.as_ref()) {
                    return if change.kind == ChangeKind::Load {
                        Ok(())
                    } else {
                        Err(ahead_of_log(misfit.error.clone()))
                    };
                }
                if change.kind == ChangeKind::Cascade && !self.follows(change, &item, out) {
                    return Ok(());
                }
                // The destination stops at a table that it does not know.
                let Some(known) = self.tables.get(&table).filter(|known| !known.table.is_raw()) else {
                    out.push(item);
                    return Ok(());
                };
                admit_width(&known.table, change)?;
                match known.table.change(change.clone()) {
                    Ok(None) => {}
                    Ok(Some(change)) => {
                        *added_bytes +=
                            (change.old.encoded().len() + change.new.encoded().len()).saturating_sub(raw_bytes);
                        item.operation = Operation::Change(change);
                        out.push(item);
                    }
                    Err(Undecided) => {
                        let gap = Gap { table, detail: format!("changes may be missing: {UNDECIDED}") };
                        out.extend(self.with_gap.insert(table).then(|| item.with(Operation::Note(gap.note()))));
                        self.stand_still(table, UNDECIDED, &item, out);
                    }
                }
            }
            // The load begins again with the definition that fits, unless it ends before that.
            Operation::Define(ref mut define) if let Some(misfit) = self.same_misfit(&define.definition) => {
                define.definition = misfit.definition.clone();
                if define.load.as_ref().is_some_and(|audience| audience.includes(&self.settings.name)) {
                    self.set_status(define.definition.id, Status::Live);
                }
                out.push(item);
            }
            Operation::Mark(Mark { table, step: Step::LoadEnd })
                if self.tables.get(&table).is_some_and(|it| it.misfit.is_some()) =>
            {
                self.stand_still(table, MISFIT, &item, out);
            }
            Operation::Define(ref define) => out.extend(self.define(define)?.into_iter().map(|it| item.with(it))),
            Operation::Mark(Mark { table, step: Step::Dropped | Step::Released }) => {
                self.set_status(table, Status::Gone);
                out.push(item);
            }
            Operation::Note(ref note)
                if let Some(table) = note.key.strip_prefix(GENERATED_KEY).and_then(|id| id.parse().ok()) =>
            {
                match &note.value {
                    Some(value) => self.derivations.insert(table, parse_entry(&note.key, value)?),
                    None => self.derivations.remove(&table),
                };
                out.push(item);
            }
            Operation::Note(ref note)
                if let Some(table) = note.key.strip_prefix(HERITAGE_KEY).and_then(|id| id.parse().ok()) =>
            {
                match &note.value {
                    Some(value) => self.heritages.insert(table, parse_entry(&note.key, value)?),
                    None => self.heritages.remove(&table),
                };
                out.push(item);
            }
            _ => out.push(item),
        }
        Ok(())
    }

    /// Returns the misfit of a table, if this definition only repeats the one that its rules do not fit.
    fn same_misfit(&self, raw: &Definition) -> Option<Rc<Misfit>> {
        let bare = |it: &Definition| {
            let columns = it.columns.iter().map(|column| Column { fill: None, ..column.clone() }).collect();
            Definition { columns, key_defaults: Vec::new(), ..it.clone() }
        };
        let known = self.tables.get(&raw.id)?;
        known.misfit.clone().filter(|_| bare(known.table.raw()) == bare(raw))
    }

    fn define(&mut self, Define { definition: raw, load }: &Define) -> Result<Vec<Operation>> {
        let (table, known) = (raw.id, self.tables.get(&raw.id).cloned());
        let had_name = |it: &Known| it.status == Status::Gone && it.table.raw().table_name() == raw.table_name();
        let gone = || self.tables.iter().find(|(_, it)| had_name(it)).map(|(id, it)| (*id, it.table.clone()));
        let gone = if known.is_none() { gone() } else { None };
        let mut provenance = match (&known, &gone) {
            (Some(known), _) => known.table.provenance().followed_by(raw.clone(), true),
            (_, Some((_, gone))) => gone.provenance().followed_by(raw.clone(), false),
            _ => Provenance::new(raw.clone()),
        };
        provenance.inherit(self.heritages.get(&table));
        provenance.derivations = self.derivations.get(&table).cloned().unwrap_or_default();
        let mut shape = TableShape::new(&self.settings, &provenance).inspect_err(|_| {
            let before = known.iter().flat_map(|it| it.table.provenance().columns()).map(|it| it.id);
            let columns: Vec<_> = before.filter(|id| provenance.columns().all(|it| it.id != *id)).collect();
            self.last_event = (!columns.is_empty()).then_some(RuleEvent::Leaving { table, columns });
        })?;
        if shape.to_record().is_none() {
            // Its record keeps no former names, and a later session must come to the same rules.
            shape = TableShape::new(&self.settings, &Provenance::new(raw.clone()))?;
        }
        if known.is_none() {
            self.admit_newcomer(&shape, gone.as_ref().map(|(id, _)| *id))?;
        }
        shape.warn_of_generated(&self.settings, known.as_ref().map(|it| it.table.provenance()));
        let is_changed = known.as_ref().is_some_and(|it| !shape.provenance().has_rules_of(it.table.provenance()));
        let (mut operations, provenance) = (Vec::new(), shape.to_record());
        operations.extend(is_changed.then(|| Operation::Note(RuleEvent::Changed { table }.note())));
        operations
            .push(Operation::Define(Box::new(Define { definition: shape.definition().clone(), load: load.clone() })));
        operations.push(Operation::Note(RuleEvent::Defined { table, provenance: provenance.map(Box::new) }.note()));
        let loads = load.as_ref().is_some_and(|audience| audience.includes(&self.settings.name));
        let stands_still = !loads && (is_changed || known.is_some_and(|it| it.status == Status::StandsStill));
        if let Some((id, _)) = gone {
            self.set(id, None);
        }
        let status = if stands_still { Status::StandsStill } else { Status::Live };
        self.set(table, Some(Known::new(shape, status)));
        Ok(operations)
    }

    /// Holds a new table against those that an earlier stream has left: its `namesake`, or else all of them.
    fn admit_newcomer(&self, shape: &TableShape, namesake: Option<TableId>) -> Result<()> {
        let lost = self.tables.iter().filter(|(id, it)| **id < 0 && it.table.provenance().is_lost);
        lost.map(|(id, it)| (*id, it.table.provenance())).try_for_each(|(id, lost)| match namesake {
            Some(namesake) if namesake == id => gaps::admit_columns(&self.settings, lost, shape),
            Some(_) => Ok(()),
            None => gaps::admit_table(&self.settings, lost, shape.provenance()),
        })
    }

    /// Has the replicas stand still that would miss some of a cascade, and tells whether its own table takes it.
    fn follows(&mut self, cascade: &Change, at: &Item, out: &mut Vec<Item>) -> bool {
        let named = cascade.old.values().map(|value| value != Value::Unchanged).collect();
        let missed = self.cascades.entry((cascade.table, named, cascade.new.width() == 0)).or_insert_with(|| {
            let children = self.tables.values().filter(|it| it.status != Status::Gone);
            let children: Vec<_> = children.map(|it| &*it.table).filter(|it| !it.raw().references.is_empty()).collect();
            missed_by(cascade, &children, |id| self.tables.get(&id).is_some_and(|it| it.status == Status::StandsStill))
        });
        let missed = missed.clone();
        missed.iter().for_each(|&table| self.stand_still(table, CASCADE, at, out));
        !missed.contains(&cascade.table)
    }

    fn stand_still(&mut self, table: TableId, why: &str, at: &Item, out: &mut Vec<Item>) {
        let is_live = self.tables.get(&table).is_some_and(|it| it.status == Status::Live);
        if is_live && self.settings.keeps_rows() {
            self.set_status(table, Status::StandsStill);
            out.push(at.with(Operation::Note(RuleEvent::Missed { table, why: why.into() }.note())));
        }
    }
}

fn ahead_of_log(error: Error) -> Error {
    let help = format!(
        "{}; if the column comes later in the log, let the sink pass that place with its earlier rules, and with `columns` \
         to keep a new column out",
        error.advice().unwrap_or_default().trim_end_matches('?')
    );
    error.help(help)
}

/// Fails at a row whose values would meet other columns' rules.
fn admit_width(table: &TableShape, change: &Change) -> Result<()> {
    let raw = table.raw();
    if [&change.old, &change.new].iter().all(|row| row.width() == 0 || row.width() == raw.columns.len()) {
        return Ok(());
    }
    Err(Error::stop(format!("the log has a row of {} that does not fit its definition", raw.table_name())))
}
