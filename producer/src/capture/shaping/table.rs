//! Binds the `where` and `mask` of `[[source.table]]` to one table.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use txtrail_log::annotations::FILTERED;
use txtrail_runtime::Finding;
use txtrail_runtime::config::{Config, TableConfig, Text, short_hash, suggest};
use txtrail_runtime::shaping::{Filter, Mask, MaskKey, RowRules, Shape, Undecided};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{ChangeKind, Column, Definition};

use super::provenance::Provenance;
use crate::capture::reload::without_fills;
use crate::capture::rules::{Rules, rule_means};

/// What a hash takes in a row.
const HASH_BYTES: u64 = 67;

/// What the state has of a table with filters or masks. It holds no value of a row.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Record {
    /// As its source reports rows, without fills.
    pub raw: Definition,
    pub provenance: Provenance,
    /// A hash of its filters, if it has any.
    pub filters: Option<String>,
    /// By the ids of the columns that are published.
    pub masks: BTreeMap<i32, Mask>,
    /// The fingerprint of the `mask_key`, if a mask needs that.
    pub key: Option<String>,
    /// It was found without a column that a mask names, and has not had that since.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub awaits_masked_column: bool,
}

impl Record {
    /// Makes the value of the note that tells the sinks what is withheld.
    pub(super) fn withheld(&self) -> BTreeMap<String, &'static str> {
        let masks = self.masks.iter().map(|(column, mask)| (column.to_string(), mask.word()));
        masks.chain(self.filters.as_ref().map(|_| (FILTERED.into(), "filter"))).collect()
    }
}

/// A table, and how far its rules are held to it.
pub(super) struct Binding<'a> {
    pub config: &'a Config,
    pub raw: &'a Definition,
    pub provenance: Provenance,
    pub key: Option<&'a MaskKey>,
    /// Masks that go on applying, by their columns' ids, though no rule may have them any more.
    pub lingering: &'a BTreeMap<i32, Mask>,
    /// The table is as the catalog has it, so a rule cannot mean a column that the stream has yet to reach.
    pub is_current: bool,
    /// None of its rows are published yet. It may have been made in another's place, with a new name for a masked column.
    pub is_new: bool,
}

/// A table with filters or masks.
pub(crate) struct Shaped {
    shape: Shape,
    pub(super) record: Record,
    /// Why its rules cannot be applied yet.
    pub(super) lacking: Option<Error>,
    /// The generated columns that are left out, since they would give a masked column away.
    pub(super) derived: Vec<String>,
    /// The names by which rules know each of the raw columns.
    names: Vec<Vec<String>>,
    growth_bytes: u64,
}

impl Binding<'_> {
    /// Returns None for a table that no filter or mask applies to.
    pub(super) fn bind(self) -> Result<Option<Shaped>> {
        let (raw, rules) = (self.raw, Rules::of(&self.config.source.table, &self.provenance.names));
        if !rules.shape_rows() && self.lingering.is_empty() {
            return Ok(None);
        }
        let names_of = |column: &Column| {
            let names = self.provenance.names_of(column.id);
            names.iter().chain(rules.all().iter().flat_map(|rule| rule.names_before_gap(names))).cloned().collect()
        };
        let has_mask = |id| rules.mask(self.provenance.names_of(id)).is_some() || self.lingering.contains_key(&id);
        let mut derived = self.provenance.computed_from(has_mask);
        derived.retain(|&id| !has_mask(id) && rules.keeps(self.provenance.names_of(id)));
        let keeps = |column: &Column| {
            let is_unsent_and_masked = column.expression.is_some() && has_mask(column.id);
            rules.keeps(self.provenance.names_of(column.id)) && !derived.contains(&column.id) && !is_unsent_and_masked
        };
        let shape_of = |rules: &[RowRules]| Shape::new(raw, rules, &keeps, &names_of, self.key.cloned());

        // Each rule is tried alone, so that a mistake gets its line.
        let (none, mut filters, mut masks, mut lacking) = (BTreeMap::new(), Vec::new(), Vec::new(), None);
        for rule in rules.all().iter().filter(|rule| rule.shapes_rows()) {
            let mut own = rule.row_rules().masks.clone();
            own.retain(|name, _| self.is_reported(rule, name));
            shape_of(&[RowRules { filter: None, masks: &own }]).map_err(|error| error.context(&rule.lines().mask))?;
            masks.push(own);
            let Some(filter) = rule.row_rules().filter else { continue };
            match shape_of(&[RowRules { filter: Some(filter), masks: &none }]) {
                Ok(_) => filters.push(filter),
                Err(error) if !self.is_current && self.lacks_column(rule, filter) => {
                    lacking = Some(error.context(&rule.lines().filter));
                }
                Err(error) => return Err(error.context(&rule.lines().filter)),
            }
        }
        let awaited = rules.all().iter().find_map(|rule| self.require_masked_columns(rule).err());
        let awaited = match awaited.filter(|_| self.is_new || self.is_current) {
            Some(error) if self.is_current => return Err(error),
            awaited => awaited,
        };
        masks.push(self.lingering_masks(&rules));
        let all = filters.iter().map(|&filter| RowRules { filter: Some(filter), masks: &none });
        let all: Vec<_> = all.chain(masks.iter().map(|masks| RowRules { filter: None, masks })).collect();
        let last_line = rules.all().last().map(|rule| &*rule.lines().mask).unwrap_or_default();
        let shape = shape_of(&all).and_then(with_foreign_keys).map_err(|error| error.context(last_line))?;

        let mut texts: Vec<_> = rules.all().iter().filter_map(|it| it.row_rules().filter).map(Filter::text).collect();
        texts.sort_unstable();
        let masked = raw.columns.iter().enumerate().filter_map(|(place, it)| Some((it.id, shape.mask(place)?)));
        let masks: BTreeMap<_, _> = masked.collect();
        let all_columns = || raw.columns.iter().chain(&raw.computed);
        if texts.is_empty() && masks.is_empty() && awaited.is_none() && all_columns().all(keeps) {
            return Ok(None);
        }
        let hashes = masks.values().filter(|mask| **mask == Mask::Hash).count() as u64;
        Ok(Some(Shaped {
            derived: all_columns().filter(|it| derived.contains(&it.id)).map(|it| it.name.clone()).collect(),
            names: raw.columns.iter().map(names_of).collect(),
            growth_bytes: hashes * HASH_BYTES,
            record: Record {
                raw: without_fills(raw),
                filters: (!texts.is_empty()).then(|| short_hash(&texts.join("\n"))),
                masks,
                key: self.key.filter(|_| hashes > 0).map(MaskKey::fingerprint),
                provenance: self.provenance.clone(),
                awaits_masked_column: awaited.is_some(),
            },
            shape,
            lacking: lacking.or(awaited),
        }))
    }

    /// Tells whether a name in a rule means a column whose values the source reports.
    fn is_reported(&self, rule: &TableConfig, name: &str) -> bool {
        self.raw.columns.iter().any(|column| rule_means(rule, name, self.provenance.names_of(column.id)))
    }

    fn lacks_column(&self, rule: &TableConfig, filter: &Filter) -> bool {
        !filter.columns().into_iter().all(|name| self.is_reported(rule, name))
    }

    /// Fails if a rule masks a column that the table lacks. One with a wildcard may be for other tables' columns.
    fn require_masked_columns(&self, rule: &TableConfig) -> Result<()> {
        let exists = |name: &str| self.provenance.column_names().any(|names| rule_means(rule, name, names));
        let Some(name) = rule.row_rules().masks.keys().find(|name| rule.names_one_table() && !exists(name)) else {
            return Ok(());
        };
        let columns: Vec<_> = self.raw.columns.iter().map(|column| &*column.name).collect();
        Err(Error::config(format!("{} has no column {} to mask", self.raw.table_name(), &**name))
            .context(&rule.lines().mask)
            .help(format!("correct the mask, or take it out if its column was dropped; {}", suggest(name, &columns))))
    }

    /// Returns the lingering masks that no rule has replaced. Without its key, a hash gives way to `redact`, where that
    /// is allowed.
    fn lingering_masks(&self, rules: &Rules) -> BTreeMap<Text, Mask> {
        let unruled = self.raw.columns.iter().filter(|it| rules.mask(self.provenance.names_of(it.id)).is_none());
        let mask = |column: &Column| {
            let is_key = self.raw.key_columns().any(|it| it.id == column.id);
            let mask = match *self.lingering.get(&column.id)? {
                Mask::Hash if self.key.is_some() => Mask::Hash,
                _ if is_key => return None,
                Mask::Hash => Mask::Redact,
                other => other,
            };
            Some((column.name.clone().into(), mask))
        };
        unruled.filter_map(mask).collect()
    }
}

/// Refuses a shape that lacks a column by which sinks follow cascades.
fn with_foreign_keys(shape: Shape) -> Result<Shape> {
    let table = shape.definition();
    if table.references.iter().flat_map(|it| &it.columns).all(|&id| table.column(id).is_some()) {
        return Ok(shape);
    }
    Err(Error::config(format!("a column of a cascading foreign key of {} is left out", table.table_name()))
        .help("keep it, with a mask if need be"))
}

impl Shaped {
    /// Returns the definition that is published.
    pub(crate) fn definition(&self) -> &Definition {
        self.shape.definition()
    }

    /// Returns the definition under which its source reports rows.
    pub(crate) fn raw(&self) -> &Definition {
        &self.record.raw
    }

    /// Lists the names that the raw column at this place has had.
    pub(crate) fn names_at(&self, place: usize) -> &[String] {
        &self.names[place]
    }

    /// Does as `Shape::put_change`.
    pub(crate) fn put_change(
        &self,
        kind: ChangeKind,
        rows: [&[u8]; 2],
        out: &mut [Vec<u8>; 2],
    ) -> Result<Option<ChangeKind>, Undecided> {
        if self.awaits_column() && kind != ChangeKind::Truncate {
            return Err(Undecided);
        }
        self.shape.put_change(kind, rows, out)
    }

    pub(crate) fn is_filtered(&self) -> bool {
        self.record.filters.is_some()
    }

    /// Tells whether a rule needs a column that the source does not report yet, so that no row can pass.
    pub(crate) fn awaits_column(&self) -> bool {
        self.lacking.is_some()
    }

    pub(crate) fn filters_by(&self, column: i32) -> bool {
        self.shape.filtered_places().any(|place| self.record.raw.columns[place].id == column)
    }

    pub(crate) fn mask(&self, column: i32) -> Option<Mask> {
        self.record.masks.get(&column).copied()
    }

    /// Returns about how much longer masks can make a row.
    pub(crate) fn most_growth_bytes(&self) -> u64 {
        self.growth_bytes
    }

    /// Warns that a generated column is left out.
    pub(super) fn warning(&self, column: &str) -> Finding {
        let table = self.record.raw.table_name();
        Finding {
            message: format!("the column {column} of {table} is left out: it is computed from a column that is masked"),
            fix: Some("give it a mask of its own, or name it in exclude_columns".into()),
        }
    }
}
