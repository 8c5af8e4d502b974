//! Rewrites the log's messages for one session of a sink.
//!
//! It starts from the records, and follows the definitions as it reads them, which is ahead of the destination. What an
//! unfinished transaction has taught it is forgotten when the producer begins that transaction again.

use std::collections::BTreeSet;
use std::rc::Rc;

use foldhash::HashMap;
use txtrail_log::Item;
use txtrail_log::feed::{Arrival, Received};
use txtrail_runtime::config::{OutputKind, SinkConfig};
use txtrail_runtime::shaping::Undecided;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, ChangeKind, Define, Gap, Mark, Operation, Step, TableId};
use uuid::Uuid;

use super::cascades::missed_by;
use super::notes::RuleEvent;
use super::rules::find_unmatched;
use super::table::TableShape;
use crate::destination::TableEvent;
use crate::plan::{Catalog, Provenance, ReplicaState};

const UNDECIDED: &str = "the source has not sent a value that its where needs";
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
}

pub(crate) struct Shaper {
    settings: Rc<SinkConfig>,
    stream: Uuid,
    tables: HashMap<TableId, Known>,
    /// The tables as they were before each step of the open transaction.
    undo: Vec<(TableId, Option<Known>)>,
    /// The tables whose history has a gap in the open transaction.
    with_gap: BTreeSet<TableId>,
    /// By a cascade's table, the columns that it names and whether it deletes: the tables that miss it.
    cascades: HashMap<(TableId, Vec<bool>, bool), BTreeSet<TableId>>,
    /// It is yet to be seen whether each rule has a table.
    must_match: bool,
}

impl Shaper {
    /// Starts at a checkpoint of this stream, and returns the events that bring the records in step with the rules.
    /// Gives None for a sink that has no rules, and had none.
    pub(crate) fn resume(catalog: &Catalog, stream: Uuid) -> Result<Option<(Self, Vec<TableEvent>)>> {
        let settings = catalog.settings().clone();
        if settings.table.is_empty() && catalog.records().all(|record| record.provenance.is_none()) {
            return Ok(None);
        }
        let (mut tables, mut changed, mut definitions) = (HashMap::default(), Vec::new(), Vec::new());
        let standing: BTreeSet<_> = catalog.added().map(|it| it.id).collect();
        for record in catalog.records() {
            let (table, recorded) = (record.definition.id, record.provenance());
            if record.state == ReplicaState::Retired {
                tables.insert(table, Known { table: Rc::new(TableShape::of_past(recorded)), status: Status::Gone });
                continue;
            }
            let shape = TableShape::new(&settings, &recorded)?;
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
            tables.insert(table, Known { table: Rc::new(shape), status });
        }
        // A definition may end another table's load, which must not be one under the earlier rules.
        changed.append(&mut definitions);
        let (undo, with_gap, cascades) = Default::default();
        Ok(Some((Self { settings, stream, tables, undo, with_gap, cascades, must_match: true }, changed)))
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

    /// Warns of each rule that matches no table, or fails if it seems meant for one that is about to go unshaped.
    pub(crate) fn match_rules(&mut self) -> Result<()> {
        if !self.must_match || self.tables.values().all(|it| it.status == Status::Gone) {
            return Ok(());
        }
        let [present, past] = [false, true].map(|is_gone| {
            let some = self.tables.values().filter(|it| (it.status == Status::Gone) == is_gone);
            Vec::from_iter(some.map(|it| it.table.provenance()))
        });
        for unmatched in find_unmatched(&self.settings, &present, &past) {
            if unmatched.is_mistake {
                return Err(unmatched.error);
            }
            tracing::warn!(help = unmatched.error.advice(), "{}", unmatched.error.summary());
        }
        self.must_match = false;
        Ok(())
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
        self.set(table, self.tables.get(&table).map(|known| Known { status, ..known.clone() }));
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
            let table = Rc::new(TableShape::of_past(Provenance { is_lost, ..provenance.clone() }));
            unused -= 1;
            self.set(id, None);
            self.set(if is_new_stream { unused } else { id }, Some(Known { table, status: Status::Gone }));
        }
        self.must_match = true;
    }

    fn take(&mut self, mut item: Item, out: &mut Vec<Item>, added_bytes: &mut usize) -> Result<()> {
        match item.operation {
            Operation::Change(ref change) => {
                if self.must_match {
                    self.match_rules()?;
                }
                let (table, raw_bytes) = (change.table, change.old.encoded().len() + change.new.encoded().len());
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
            Operation::Define(ref define) => out.extend(self.define(define)?.into_iter().map(|it| item.with(it))),
            Operation::Mark(Mark { table, step: Step::Dropped | Step::Released }) => {
                self.set_status(table, Status::Gone);
                out.push(item);
            }
            _ => out.push(item),
        }
        Ok(())
    }

    fn define(&mut self, Define { definition: raw, load }: &Define) -> Result<Vec<Operation>> {
        let (table, known) = (raw.id, self.tables.get(&raw.id).cloned());
        let had_name = |it: &Known| it.status == Status::Gone && it.table.raw().table_name() == raw.table_name();
        let gone = || self.tables.iter().find(|(_, it)| had_name(it)).map(|(id, it)| (*id, it.table.clone()));
        let gone = if known.is_none() { gone() } else { None };
        let provenance = match (&known, &gone) {
            (Some(known), _) => known.table.provenance().followed_by(raw.clone(), true),
            (_, Some((_, gone))) => gone.provenance().followed_by(raw.clone(), false),
            _ => Provenance::new(raw.clone()),
        };
        let mut shape = TableShape::new(&self.settings, &provenance)?;
        if shape.to_record().is_none() {
            // Its record keeps no former names, and a later session must come to the same rules.
            shape = TableShape::new(&self.settings, &Provenance::new(raw.clone()))?;
        }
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
        self.set(table, Some(Known { table: Rc::new(shape), status }));
        Ok(operations)
    }

    /// Has the replicas stand still that would miss some of a cascade, and tells whether its own table takes it.
    fn follows(&mut self, cascade: &Change, at: &Item, out: &mut Vec<Item>) -> bool {
        let named = cascade.old.values().map(|value| value != txtrail_schemas::Value::Unchanged).collect();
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
        if is_live && self.settings.writes(OutputKind::Replica) {
            self.set_status(table, Status::StandsStill);
            out.push(at.with(Operation::Note(RuleEvent::Missed { table, why: why.into() }.note())));
        }
    }
}

/// Fails at a row whose values would meet other columns' rules.
fn admit_width(table: &TableShape, change: &Change) -> Result<()> {
    let raw = table.raw();
    if [&change.old, &change.new].iter().all(|row| row.width() == 0 || row.width() == raw.columns.len()) {
        return Ok(());
    }
    Err(Error::stop(format!("the log has a row of {} that does not fit its definition", raw.table_name())))
}
