//! One table under a sink's rules: its definition, rows and changes as the destination gets them.

use std::collections::BTreeMap;

use txtrail_runtime::config::{SinkConfig, SinkTableConfig, Text, short_hash};
use txtrail_runtime::shaping::{Mask, RowRules, Shape, Undecided};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, Column, Definition, Row};

use super::rules::{admit_columns, has_keep, keeps, named, rules_of};
use crate::plan::{Provenance, TableRecord};

pub(crate) struct TableShape {
    provenance: Provenance,
    /// None if no rule applies, or if the sink does not take the table.
    shape: Option<Shape>,
    has_rules: bool,
}

impl TableShape {
    /// Applies the rules that match any name which the table has had.
    pub(crate) fn new(settings: &SinkConfig, table: &Provenance) -> Result<Self> {
        let rules = rules_of(settings, table);
        let mut provenance = table.followed_by(table.raw.clone(), true);
        let has_rules = !rules.is_empty() || !table.leaving.is_empty() || has_keep(settings, table);
        let is_shaped = has_rules && settings.takes(&table.raw.table_name());
        let shape = is_shaped.then(|| locate(settings, &rules, table)).transpose()?;
        if let Some(shape) = &shape {
            describe(settings, &rules, shape, &mut provenance)?;
        }
        if has_rules {
            provenance.raw.columns.iter_mut().for_each(|column| column.fill = None);
            provenance.raw.key_defaults.clear();
        }
        Ok(Self { provenance, shape, has_rules })
    }

    /// Stands for a table that gets no rows, and whose names and rules are only remembered.
    pub(super) fn of_past(provenance: Provenance) -> Self {
        Self { provenance, shape: None, has_rules: false }
    }

    /// Applies the rules to a record's table. Fails if the sink has yet to follow a change of them.
    pub(crate) fn as_recorded(settings: &SinkConfig, record: &TableRecord) -> Result<Self> {
        let recorded = record.provenance();
        let shape = Self::new(settings, &recorded)?;
        if shape.provenance.has_rules_of(&recorded) {
            return Ok(shape);
        }
        Err(Error::transient(format!("the sink has written {} under other rules", recorded.raw.table_name()))
            .help("use the earlier rules, or start the sink with these: it discards the table's parked changes, and loads it again"))
    }

    pub(crate) fn provenance(&self) -> &Provenance {
        &self.provenance
    }

    /// Returns what the table's record is to keep, unless the table passes as it is.
    pub(super) fn to_record(&self) -> Option<Provenance> {
        self.has_rules.then(|| self.provenance.clone())
    }

    /// Warns of the generated columns that are left out unasked, unless they were so `before`.
    pub(super) fn warn_of_generated(&self, settings: &SinkConfig, before: Option<&Provenance>) {
        let (table, rules) = (&self.provenance, rules_of(settings, &self.provenance));
        let is_news = |id| table.left_out.contains(id) && before.is_none_or(|it| !it.left_out.contains(id));
        for column in table.columns().filter(|it| is_news(&it.id) && gives_away(&rules, table, it.id)) {
            if rules.iter().all(|rule| keeps(rule, table, column)) {
                let (name, table) = (&column.name, table.raw.table_name());
                tracing::warn!(
                    help = "give it a mask of its own, or name it in exclude_columns",
                    "the column {name} of {table} is left out: it is computed from a column that is masked"
                );
            }
        }
    }

    /// Tells whether its rows pass as they are.
    pub(crate) fn is_raw(&self) -> bool {
        self.shape.is_none()
    }

    /// Returns the table as the log has it.
    pub(crate) fn raw(&self) -> &Definition {
        &self.provenance.raw
    }

    pub(crate) fn definition(&self) -> &Definition {
        self.shape.as_ref().map_or(&self.provenance.raw, Shape::definition)
    }

    /// Tells whether a filter reads the column at this raw place.
    pub(super) fn filters_by(&self, place: usize) -> bool {
        self.shape.as_ref().is_some_and(|shape| shape.filtered_places().any(|it| it == place))
    }

    pub(super) fn mask(&self, place: usize) -> Option<Mask> {
        self.shape.as_ref()?.mask(place)
    }

    /// Returns what is left of a raw row.
    pub(crate) fn row(&self, raw: Row) -> Result<Option<Row>, Undecided> {
        let Some(shape) = &self.shape else { return Ok(Some(raw)) };
        Ok(shape.admits(&raw)?.then(|| shape.row(&raw)))
    }

    /// Returns what is left of a raw change.
    pub(crate) fn change(&self, raw: Change) -> Result<Option<Change>, Undecided> {
        match &self.shape {
            Some(shape) => shape.change(&raw),
            None => Ok(Some(raw)),
        }
    }
}

/// Applies the rules, and gives a mistake the line of the first rule that brings it about.
fn locate(settings: &SinkConfig, rules: &[&SinkTableConfig], table: &Provenance) -> Result<Shape> {
    apply(settings, rules, table).map_err(|error| {
        let mistake = |count| Some(apply(settings, &rules[..count], table).err()?.context(rules[count - 1].line()));
        (1..=rules.len()).find_map(mistake).unwrap_or(error)
    })
}

pub(super) fn apply(settings: &SinkConfig, rules: &[&SinkTableConfig], table: &Provenance) -> Result<Shape> {
    rules.iter().try_for_each(|rule| admit_columns(rule, table))?;
    let (mut row_rules, leaving) =
        (Vec::from_iter(rules.iter().map(|it| it.row_rules())), leaving(settings, rules, table));
    row_rules.push(RowRules { filter: None, masks: &leaving });
    let hashes = row_rules.iter().flat_map(|rule| rule.masks.values()).any(|mask| *mask == Mask::Hash);
    let key = if hashes { settings.mask_key()? } else { None };
    let is_kept = |column: &Column| {
        table.leaving.get(&column.id) != Some(&None)
            && !gives_away(rules, table, column.id)
            && rules.iter().all(|rule| keeps(rule, table, column))
    };
    let former_names = |column: &Column| table.former_columns.get(&column.id).cloned().unwrap_or_default();
    Shape::new(&table.raw, &row_rules, &is_kept, &former_names, key)
}

fn is_masked(rules: &[&SinkTableConfig], table: &Provenance, column: i32) -> bool {
    let mut names = rules.iter().flat_map(|rule| rule.row_rules().masks.keys());
    names.any(|name| named(table, name).iter().any(|it| it.id == column))
}

/// Tells whether a column is computed from a masked one, and has no mask of its own.
fn gives_away(rules: &[&SinkTableConfig], table: &Provenance, column: i32) -> bool {
    let has_mask = |id| is_masked(rules, table, id) || matches!(table.leaving.get(&id), Some(Some(_)));
    table.derivations.iter().any(|it| it.column == column && has_mask(it.input)) && !has_mask(column)
}

/// Returns the masks of the columns that are about to be dropped, and that the rules no longer mask.
fn leaving(settings: &SinkConfig, rules: &[&SinkTableConfig], table: &Provenance) -> BTreeMap<Text, Mask> {
    let mask = |column: &Column| {
        let word = table.leaving.get(&column.id)?.as_deref().filter(|_| !is_masked(rules, table, column.id))?;
        let mask = serde_json::from_value(word.into()).ok();
        let mask = mask.filter(|it| *it != Mask::Hash || matches!(settings.mask_key(), Ok(Some(_))));
        Some((column.name.as_str().into(), mask.unwrap_or(Mask::Null)))
    };
    table.raw.columns.iter().filter_map(mask).collect()
}

/// Notes what the rules do, so that a later session can tell whether they have changed.
fn describe(settings: &SinkConfig, rules: &[&SinkTableConfig], shape: &Shape, table: &mut Provenance) -> Result<()> {
    let mut filters: Vec<_> =
        rules.iter().filter_map(|rule| Some(rule.row_rules().filter?.text().to_owned())).collect();
    if !filters.is_empty() {
        filters.extend(shape.filtered_places().map(|place| table.raw.columns[place].id.to_string()));
        filters.sort();
        table.filter = Some(short_hash(&filters.join("\n")));
    }
    for (place, column) in table.raw.columns.iter().enumerate() {
        let Some(mask) = shape.mask(place) else { continue };
        let key = if mask == Mask::Hash { settings.mask_key()? } else { None };
        let proof = key.map(|key| key.fingerprint());
        table.masks.insert(column.id, format!("{}{}", mask.word(), proof.map_or(String::new(), |it| format!(" {it}"))));
    }
    let kept = || shape.definition().columns.iter().chain(&shape.definition().computed);
    table.left_out = table.columns().map(|it| it.id).filter(|id| kept().all(|it| it.id != *id)).collect();
    Ok(())
}
