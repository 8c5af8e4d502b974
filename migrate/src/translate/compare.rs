//! Works out what a target lacks. It does no I/O.
//!
//! Objects are matched by what they do, never by their names. A table that txtrail did not create, such as one of the old
//! database on the way back, keeps its types and all that it has beyond the source's.

use std::collections::BTreeMap;

use txtrail_runtime::Finding;
use txtrail_runtime::config::short_hash;
use txtrail_schemas::TableName;

use super::defaults::DefaultValue;
use super::limits::{admit_counter, admit_foreign_key, fit_index};
use super::model::{Action, Column, Counter, Deferral, Engine, ForeignKey, Index, IndexKind, Schema, Table};
use super::names::Names;
use super::types::Family;
use super::wanted::{BY_HAND, OWN_PREFIX, Wanted, finding};
use crate::Phase;

const LEFT_TO_SINK: &str = "the sink sees to that: let the pipeline run, and try again after `txtrail wait`";

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Change {
    /// With its primary key, and no other index.
    CreateTable(Table),
    AddColumn(Column),
    AlterColumn {
        from: Column,
        to: Column,
    },
    /// It takes the place of an invalid one that has its name.
    AddIndex(Index),
    /// It leaves the rows that exist unchecked.
    AddForeignKey(ForeignKey),
    CheckForeignKey(ForeignKey),
}

impl Change {
    pub(super) fn phase(&self) -> Phase {
        match self {
            Self::AlterColumn { from, to } if to.not_null && !from.not_null || to.counter != from.counter => {
                Phase::AfterLoad
            }
            Self::CreateTable(_) | Self::AddColumn(_) | Self::AlterColumn { .. } => Phase::BeforeLoad,
            Self::AddIndex(_) => Phase::AfterLoad,
            Self::AddForeignKey(_) => Phase::Cutover,
            Self::CheckForeignKey(_) => Phase::AfterCutover,
        }
    }

    pub(super) fn describe(&self, table: &TableName) -> String {
        match self {
            Self::CreateTable(_) => format!("table {table}"),
            Self::AddColumn(column) | Self::AlterColumn { to: column, .. } => format!("column {table}.{}", column.name),
            Self::AddIndex(index) => index.describe(table),
            Self::AddForeignKey(key) => key.describe(table),
            Self::CheckForeignKey(key) => format!("validation of {}", key.describe(table)),
        }
    }

    /// Leaves the table as the change would.
    pub(super) fn apply(&self, table: &mut Table) {
        match self {
            Self::CreateTable(created) => *table = created.clone(),
            Self::AddColumn(column) => table.columns.push(column.clone()),
            Self::AlterColumn { to, .. } => {
                table.columns.iter_mut().filter(|it| it.name == to.name).for_each(|it| *it = to.clone())
            }
            Self::AddIndex(index) => {
                table.indexes.retain(|it| !it.is_invalid || it.name != index.name);
                table.indexes.push(index.clone());
            }
            Self::AddForeignKey(key) => table.foreign_keys.push(ForeignKey { is_unchecked: true, ..key.clone() }),
            Self::CheckForeignKey(key) => {
                table.foreign_keys.iter_mut().filter(|it| it.means(key)).for_each(|it| it.is_unchecked = false)
            }
        }
    }
}

#[derive(Default)]
pub(super) struct Differences {
    /// In an order that works, within each phase.
    pub changes: Vec<(TableName, Change)>,
    pub drift: Vec<Finding>,
    pub untranslated: Vec<Finding>,
}

struct Comparison {
    engine: Engine,
    names: Names,
    found: Differences,
}

pub(super) fn compare(engine: Engine, wanted: &[Wanted], target: &Schema) -> Differences {
    let mut comparison = Comparison { engine, names: Names::new(engine, target), found: Differences::default() };
    wanted.iter().for_each(|it| comparison.names.reserve_for(&it.table));
    // A sink that has begun may be behind the source, on its way to a rename, or about to put a loaded table in place.
    let (mut tables, sink_has_begun) = (target.tables.clone(), wanted.iter().any(|it| it.is_followed));
    let mut whole = Vec::new();
    for Wanted { table: wanted, is_followed } in wanted {
        if !tables.contains_key(&wanted.name) && sink_has_begun {
            comparison.drift(format!("the target lacks the table {}", wanted.name), LEFT_TO_SINK);
            continue;
        }
        let table = tables.entry(wanted.name.clone()).or_insert_with(|| comparison.create(wanted));
        if comparison.add_columns(wanted, table, *is_followed) {
            wanted.indexes.iter().for_each(|index| comparison.index(index, table));
            wanted.columns.iter().for_each(|column| comparison.column(column, table));
            whole.push(wanted);
        }
    }
    for wanted in &whole {
        for key in &wanted.foreign_keys {
            comparison.foreign_key(&wanted.name, key, &mut tables);
        }
        target.tables.get(&wanted.name).into_iter().for_each(|table| comparison.surplus(wanted, table));
    }
    comparison.found
}

impl Comparison {
    fn change(&mut self, table: &mut Table, change: Change) {
        change.apply(table);
        self.found.changes.push((table.name.clone(), change));
    }

    fn drift(&mut self, message: String, fix: &str) {
        self.found.drift.push(finding(message, fix));
    }

    fn leave(&mut self, message: String, fix: &str) {
        self.found.untranslated.push(finding(message, fix));
    }

    /// Plans a table with all that it can have from the start. What it cannot have is listed with its columns.
    fn create(&mut self, wanted: &Table) -> Table {
        let indexes = Vec::from_iter(wanted.primary_key().cloned());
        let mut table = Table { name: wanted.name.clone(), indexes, is_own: true, ..Table::default() };
        for column in &wanted.columns {
            let is_indexed = self.engine != Engine::MySql || table.has_lookup(std::slice::from_ref(&column.name));
            let counts = column.counter.is_some() && is_indexed && admit_counter(self.engine, &table, column).is_ok();
            let default = column.default.clone().filter(|it| it.fits(self.engine, &column.family()));
            let counter = counts.then_some(Counter::Declared);
            table.columns.push(Column { counter, default, is_generated: false, ..column.clone() });
        }
        self.found.changes.push((table.name.clone(), Change::CreateTable(table.clone())));
        table
    }

    /// Plans the columns that the table lacks, and tells whether it then has them all.
    fn add_columns(&mut self, wanted: &Table, table: &mut Table, is_followed: bool) -> bool {
        let missing: Vec<_> = wanted.columns.iter().filter(|it| table.column(&it.name).is_none()).collect();
        for Column { name, native, off_row, .. } in &missing {
            if is_followed {
                self.drift(format!("the target lacks the column {}.{name}", table.name), LEFT_TO_SINK);
            } else {
                let (name, native, off_row) = (name.clone(), native.clone(), off_row.clone());
                self.change(table, Change::AddColumn(Column { name, native, off_row, ..Column::default() }));
            }
        }
        missing.is_empty() || !is_followed
    }

    fn column(&mut self, wanted: &Column, table: &mut Table) {
        let Some(from) = table.column(&wanted.name).filter(|it| !it.is_generated).cloned() else { return };
        let (mut to, object) = (from.clone(), format!("{}.{}", table.name, wanted.name));
        if table.is_own {
            to.native = self.native(wanted, &from, &object);
        }
        let is_key = table.primary_key().is_some_and(|key| key.columns().contains(&from.name));
        if !is_key && from.counter.is_none() {
            to.not_null = wanted.not_null || from.not_null && !table.is_own;
        }
        to.default = self.default(wanted, &to, table.is_own, &object);
        let lacks_counter = match (&wanted.counter, &from.counter) {
            (Some(Counter::RowId), None) | (Some(_), Some(Counter::RowId)) => table.is_own,
            (wanted, found) => wanted.is_some() && found.is_none(),
        };
        match admit_counter(self.engine, table, &to) {
            _ if !lacks_counter => {}
            Err(why) => self.leave(format!("the counter of {object}: {why}"), BY_HAND),
            Ok(()) => {
                self.lookup(table, std::slice::from_ref(&to.name));
                (to.counter, to.default, to.not_null) = (Some(Counter::Declared), None, true);
            }
        }
        if to != from {
            self.change(table, Change::AlterColumn { from, to });
        }
    }

    /// Returns the type that a column is to have. Only a wider one of the same sort is safe to change to.
    fn native(&mut self, wanted: &Column, found: &Column, object: &str) -> String {
        let (family, due) = (found.family(), wanted.family());
        let is_off_row = wanted.off_row.as_deref().map(Family::of).as_ref() == Some(&family);
        if family.holds(&due) || is_off_row || family.is_unlimited() && matches!(family, Family::Text(_)) {
            return found.native.clone();
        }
        if due.holds(&family) {
            return wanted.native.clone();
        }
        self.drift(
            format!("the column {object} is {}, where the sink would now choose {}", found.native, wanted.native),
            "alter it in the target; or, to keep its type, name that in a [[sink.column]]",
        );
        found.native.clone()
    }

    /// Returns the default that a column is to have. An expression in the target is someone's own, and stays.
    fn default(&mut self, wanted: &Column, found: &Column, is_own: bool, object: &str) -> Option<DefaultValue> {
        let family = found.family();
        match (&wanted.default, &found.default) {
            (None, Some(DefaultValue::Literal(_) | DefaultValue::Bytes(_) | DefaultValue::Now { .. })) if is_own => {
                None
            }
            (None, _) | (_, Some(DefaultValue::Expression(_))) => found.default.clone(),
            (Some(due), Some(has)) if has.means(due, &family) => found.default.clone(),
            (Some(due), _) if found.counter.is_none() && due.fits(self.engine, &family) => Some(due.clone()),
            (Some(due), None) => {
                self.leave(format!("the default of {object}: {due}"), BY_HAND);
                None
            }
            (Some(_), has) => has.clone(),
        }
    }

    fn index(&mut self, wanted: &Index, table: &mut Table) {
        let object = wanted.describe(&table.name);
        if !table.usable_indexes().any(|it| it.serves(wanted)) {
            // A table that has another key keeps that.
            let kind = wanted.kind.max(IndexKind::Unique);
            match fit_index(self.engine, table, &Index { kind, ..wanted.clone() }) {
                Ok(index) => self.add_index(table, index),
                Err(why) => return self.leave(format!("{object}: {why}"), BY_HAND),
            }
        }
        let is_cut = table.usable_indexes().filter(|it| it.serves(wanted)).all(Index::has_prefix);
        if wanted.is_unique() && is_cut && table.is_own {
            self.leave(
                format!("{object}, in part: it has only the start of long values, and refuses two that differ later"),
                "give its columns shorter types, such as varchar(200), with a [[sink.column]] before the table is made",
            );
        }
    }

    fn add_index(&mut self, table: &mut Table, index: Index) {
        let failed = table.indexes.iter().find(|it| it.is_invalid && it.obstacle.is_none() && it.parts == index.parts);
        let name = failed.map_or_else(|| self.names.of_index(&table.name, &index), |it| it.name.clone());
        self.change(table, Change::AddIndex(Index { name, ..index }));
    }

    /// Plans the index that MySQL needs for a counter or a foreign key, and would otherwise build at the cutover.
    fn lookup(&mut self, table: &mut Table, columns: &[String]) {
        if self.engine == Engine::MySql && !table.has_lookup(columns) {
            let name = format!("{OWN_PREFIX}by_{}", short_hash(&columns.join(",")));
            self.add_index(table, Index { name, ..Index::on(IndexKind::Plain, columns) });
        }
    }

    fn foreign_key(&mut self, name: &TableName, wanted: &ForeignKey, tables: &mut BTreeMap<TableName, Table>) {
        let Some((child, parent)) = tables.get(name).zip(tables.get(&wanted.parent)) else { return };
        let (object, is_own) = (wanted.describe(name), child.is_own);
        let mut changes = Vec::new();
        let key = match child.foreign_keys.iter().find(|it| it.means(wanted)) {
            Some(found) => found.clone(),
            None if child.foreign_keys.iter().any(|it| it.links_as(wanted)) && !is_own => {
                let message = format!("{object} has other actions in the target");
                return self.drift(message, "drop it there, and the cutover adds it anew");
            }
            None => {
                if let Err(why) = admit_foreign_key(self.engine, [child, parent], wanted) {
                    let fix =
                        "where types are in the way, choose others with a [[sink.column]] before the tables are made";
                    return self.leave(format!("{object}: {why}"), fix);
                }
                let name = self.names.of_foreign_key(name, wanted);
                let key = ForeignKey { name, is_unchecked: true, ..wanted.clone() };
                changes.push(Change::AddForeignKey(key.clone()));
                key
            }
        };
        if self.engine == Engine::MySql && wanted.deferral != Deferral::Never && is_own {
            let message = format!("the deferral of {object}: MySQL checks it at once");
            self.leave(message, "let the application write a parent before its children");
        }
        let updates_itself = wanted.parent == *name && matches!(wanted.on_update, Action::Cascade | Action::SetNull);
        if self.engine == Engine::MySql && updates_itself && is_own {
            let message = format!("the ON UPDATE of {object}: within one table, MySQL refuses the update instead");
            self.leave(message, "let the application change no key that other rows of the table refer to");
        }
        changes.extend((key.is_unchecked && !wanted.is_unchecked).then_some(Change::CheckForeignKey(key)));
        if changes.is_empty() {
            return;
        }
        tables.get_mut(&wanted.parent).into_iter().for_each(|parent| self.lookup(parent, &wanted.parent_columns));
        let Some(child) = tables.get_mut(name) else { return };
        self.lookup(child, &wanted.columns);
        changes.into_iter().for_each(|change| self.change(child, change));
    }

    /// Lists what a table of txtrail's making still has, although the source has dropped it, and may refuse rows for.
    fn surplus(&mut self, wanted: &Table, table: &Table) {
        let is_implied = |index: &Index| {
            let is_within = |due: &Index| due.parts.iter().all(|part| index.columns().contains(&part.column));
            wanted.indexes.iter().any(|due| due.is_unique() && is_within(due))
        };
        let indexes = table.usable_indexes().filter(|it| it.kind == IndexKind::Unique && !is_implied(it));
        let keys = table.foreign_keys.iter().filter(|it| !wanted.foreign_keys.iter().any(|due| due.means(it)));
        let objects = indexes.map(|it| it.describe(&table.name)).chain(keys.map(|it| it.describe(&table.name)));
        for object in objects.filter(|_| table.is_own) {
            self.drift(format!("the source has nothing like the target's {object}"), "drop it in the target");
        }
    }
}
