//! What a record keeps of its table from before the sink's rules, and which rules its history was written under.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use txtrail_log::annotations::Derivations;
use txtrail_log::heritage::Heritage;
use txtrail_schemas::{Column, Definition, TableName};

use super::entry::ChangeSeq;

/// A table as the log has it, and what the sink's rules make of it. It holds no value of a row, and no secret.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Provenance {
    pub raw: Definition,
    /// Rules go on applying after a rename.
    pub former_names: Vec<TableName>,
    pub former_columns: BTreeMap<i32, Vec<String>>,
    #[serde(default, skip_serializing_if = "Derivations::is_empty")]
    pub derivations: Derivations,
    /// Stands for the filters, if there are any.
    pub filter: Option<String>,
    /// By each column's id, its mask's word, and after a space what stands for the key of a hash.
    pub masks: BTreeMap<i32, String>,
    pub left_out: Vec<i32>,
    /// The columns that the log is about to drop, each with its mask's word, or with none if it is left out. They stay
    /// hidden without a rule, which the user must take out to get past the drop.
    pub leaving: BTreeMap<i32, Option<String>>,
    /// A hole in the log has ended it, so it may live on under a name that the sink never saw it take.
    pub is_lost: bool,
}

impl Provenance {
    /// Describes a table that has no rules and no past.
    pub(crate) fn new(raw: Definition) -> Self {
        let (former_names, former_columns, derivations, filter, masks, left_out, leaving) = Default::default();
        Self { raw, former_names, former_columns, derivations, filter, masks, left_out, leaving, is_lost: false }
    }

    /// Describes the table under its next definition, before any rule. Unless it `keeps_ids`, only names count.
    pub(crate) fn followed_by(&self, raw: Definition, keeps_ids: bool) -> Self {
        let mut next = Self::new(raw);
        next.former_names = self.names().filter(|name| *name != next.raw.table_name()).collect();
        next.derivations.extend(self.derivations.iter().filter(|_| keeps_ids));
        for new in next.raw.columns.iter().chain(&next.raw.computed) {
            let is_it = |old: &&Column| if keeps_ids { old.id == new.id } else { old.name == new.name };
            let Some(old) = self.columns().find(is_it) else { continue };
            let names: Vec<_> = self.names_of(old).filter(|name| **name != new.name).cloned().collect();
            next.leaving.extend(self.leaving.get(&old.id).map(|mask| (new.id, mask.clone())));
            next.former_columns.extend((!names.is_empty()).then_some((new.id, names)));
        }
        next
    }

    /// Takes the names of the tables that its rows come from, and of their columns, as former names of its own.
    pub(crate) fn inherit(&mut self, heritage: Option<&Heritage>) {
        let Some(Heritage { tables, columns, .. }) = heritage else { return };
        let new: Vec<_> = tables.iter().filter(|name| self.names().all(|own| own != **name)).cloned().collect();
        self.former_names.extend(new);
        for column in self.raw.columns.iter().chain(&self.raw.computed) {
            for name in columns.get(&column.id).into_iter().flatten().filter(|name| **name != column.name) {
                let own = self.former_columns.entry(column.id).or_default();
                own.extend((!own.contains(name)).then(|| name.clone()));
            }
        }
    }

    pub(crate) fn columns(&self) -> impl Iterator<Item = &Column> {
        self.raw.columns.iter().chain(&self.raw.computed)
    }

    /// Lists every name that the table has had.
    pub(crate) fn names(&self) -> impl Iterator<Item = TableName> {
        self.former_names.iter().cloned().chain([self.raw.table_name()])
    }

    /// Lists every name that a column has had.
    pub(crate) fn names_of<'a>(&'a self, column: &'a Column) -> impl Iterator<Item = &'a String> {
        self.former_columns.get(&column.id).into_iter().flatten().chain([&column.name])
    }

    /// Keeps those of these columns hidden that are so now.
    pub(crate) fn hide_until_dropped(&mut self, columns: &[i32]) {
        for id in columns {
            let mask = self.masks.get(id).and_then(|mask| mask.split(' ').next()).map(String::from);
            if mask.is_some() || self.left_out.contains(id) {
                self.leaving.insert(*id, mask);
            }
        }
    }

    /// Tells whether rows that were written under `earlier` are as these rules would have them.
    pub(crate) fn has_rules_of(&self, earlier: &Self) -> bool {
        let is_alike = |id: i32| {
            self.masks.get(&id) == earlier.masks.get(&id)
                && self.left_out.contains(&id) == earlier.left_out.contains(&id)
        };
        let mut shared = self.columns().map(|it| it.id).filter(|id| earlier.columns().any(|it| it.id == *id));
        self.filter == earlier.filter && shared.all(is_alike)
    }
}

/// What rules keep from a table's history.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Withheld {
    /// The ids of the columns whose values are masked.
    pub masked: Vec<i32>,
    /// Some rows are left out, so an insert or a delete may stand for an update.
    pub is_filtered: bool,
}

/// What one side's rules have withheld over time. Each entry holds from its clock and change number on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct RulePeriods(Vec<((i64, u64), Withheld)>);

impl RulePeriods {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn begin(&mut self, from: ChangeSeq, withheld: Withheld) {
        if self.0.last().map_or(&Withheld::default(), |(_, last)| last) != &withheld {
            self.0.push(((from.clock_micros, from.number), withheld));
        }
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = &Withheld> {
        self.0.iter().map(|(_, withheld)| withheld)
    }

    /// Returns what was withheld from the change at this position.
    pub(crate) fn at(&self, seq: ChangeSeq) -> Option<&Withheld> {
        self.0.iter().rfind(|(from, _)| *from <= (seq.clock_micros, seq.number)).map(|(_, withheld)| withheld)
    }

    pub(crate) fn present(&self) -> Option<&Withheld> {
        self.0.last().map(|(_, withheld)| withheld)
    }

    /// Gives the columns the ids that they have in a table which takes this one's place.
    pub(crate) fn renumber(&mut self, new_id: impl Fn(&i32) -> Option<i32>) {
        for (_, withheld) in &mut self.0 {
            withheld.masked = withheld.masked.iter().filter_map(&new_id).collect();
        }
    }
}
