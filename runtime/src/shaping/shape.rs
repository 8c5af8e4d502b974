//! One table under its rules: the definition, rows and changes that they leave of it.
//!
//! A filter sees the raw values, also of columns that are masked or left out. A rule whose column is not there is an
//! error, so nothing passes that the rule was to hold back.

use std::collections::BTreeMap;

use txtrail_schemas::{Change, ChangeKind, Column, Definition, Kind, Row, Value, cells};

use super::condition::Condition;
use super::{Filter, Mask, MaskKey};
use crate::config::{Text, suggest};
use crate::{Error, Result};

/// A filter that reads no column after so many needs no allocation.
const FEW_COLUMNS: usize = 32;
const ROOM_FOR_MASKS: usize = 128;

/// A value, and its encoding.
type Cell<'a> = (Value<'a>, &'a [u8]);

/// The `where` and `mask` of one `[[source.table]]` or `[[sink.table]]`.
#[derive(Clone, Copy)]
pub struct RowRules<'a> {
    pub filter: Option<&'a Filter>,
    pub masks: &'a BTreeMap<Text, Mask>,
}

/// The code of the error of a rule whose column is not there.
pub const NO_COLUMN: &str = "no column";

/// Gives the names that a column has had before today's.
pub type ColumnNames<'a> = &'a dyn Fn(&Column) -> Vec<String>;

/// The source did not send a value that the filter needs, or that a row needs which enters it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Undecided;

#[derive(Clone, Copy, PartialEq)]
enum Treatment {
    Keep,
    LeaveOut,
    Mask(Mask, Kind),
}

pub struct Shape {
    definition: Definition,
    conditions: Vec<Condition>,
    /// How many of the raw columns the filters need, from the first on.
    filtered_width: usize,
    /// One for each of the raw columns.
    treatments: Vec<Treatment>,
    /// No column is masked or left out.
    keeps_values: bool,
    key: Option<MaskKey>,
}

impl Shape {
    /// Applies all the rules that match a table. A row must pass every filter. `keeps` picks the columns that stay.
    pub fn new(
        raw: &Definition,
        rules: &[RowRules],
        keeps: &dyn Fn(&Column) -> bool,
        former_names: ColumnNames,
        key: Option<MaskKey>,
    ) -> Result<Self> {
        let table = raw.table_name();
        let find = |name: &str, is_quoted: bool| match places(raw, former_names, name, is_quoted)?[..] {
            [place] => Ok(place),
            _ => Err(Error::config(format!("several columns have or had the name {name}"))
                .help("give the one that is meant a name that no other column has had")),
        };
        let filters = || rules.iter().filter_map(|rule| rule.filter);
        let conditions = filters().map(|filter| Condition::bind(filter, &raw.columns, &find)).collect::<Result<_>>();
        let conditions: Vec<Condition> = conditions.map_err(|error| error.context(format!("the where of {table}")))?;
        let treatments = treatments(raw, rules, keeps, former_names, key.is_some());
        let treatments = treatments.map_err(|error| error.context(format!("the rules of {table}")))?;

        let filtered_width = conditions.iter().flat_map(|it| &it.places).max().map_or(0, |last| last + 1);
        let keeps_values = treatments.iter().all(|it| *it == Treatment::Keep);
        let mut shape = Self { definition: raw.clone(), conditions, filtered_width, treatments, keeps_values, key };
        shape.definition = shape.define(raw, keeps)?;
        Ok(shape)
    }

    fn define(&self, raw: &Definition, keeps: &dyn Fn(&Column) -> bool) -> Result<Definition> {
        let mut definition = Definition { columns: Vec::new(), ..raw.clone() };
        for (column, treatment) in raw.columns.iter().zip(&self.treatments) {
            match *treatment {
                Treatment::Keep => definition.columns.push(column.clone()),
                Treatment::LeaveOut => {}
                Treatment::Mask(mask, _) => definition.columns.push(self.masked(column, mask, raw)?),
            }
        }
        let kept_before =
            |place: usize| self.treatments[..place].iter().filter(|it| **it != Treatment::LeaveOut).count();
        for (at, place) in raw.key_places().into_iter().enumerate() {
            definition.key[at] = kept_before(place) as i32;
            if self.treatments[place] != Treatment::Keep
                && let Some(default) = definition.key_defaults.get_mut(at)
            {
                *default = None;
            }
        }
        definition.computed.retain(keeps);
        Ok(definition)
    }

    fn masked(&self, column: &Column, mask: Mask, raw: &Definition) -> Result<Column> {
        let data_type = mask.data_type(&column.data_type, &raw.engine).ok_or_else(|| {
            let (table, name, native) = (raw.table_name(), &column.name, &column.data_type.native);
            Error::config(format!("the mask {} does not apply to {name} of {table}, which is {native}", mask.word()))
                .help("give it another mask, such as \"null\"")
        })?;
        let fill = column.fill.as_ref().and_then(|text| {
            let (kind, mut value, mut masked) = (column.data_type.kind, Vec::new(), Vec::new());
            Value::put_parsed(kind, text.as_bytes(), &mut value);
            mask.put(cells(&value).next()?.0, kind, self.key.as_ref(), &mut masked);
            cells(&masked).next()?.0.to_text(data_type.kind)
        });
        Ok(Column { id: column.id, name: column.name.clone(), data_type, fill, expression: None })
    }

    /// Returns the table as the rules leave it.
    pub fn definition(&self) -> &Definition {
        &self.definition
    }

    /// Lists the raw places of the columns that the filters read.
    pub fn filtered_places(&self) -> impl Iterator<Item = usize> {
        self.conditions.iter().flat_map(|condition| condition.places.iter().copied())
    }

    /// Returns the mask of the column at this raw place.
    pub fn mask(&self, place: usize) -> Option<Mask> {
        if let Treatment::Mask(mask, _) = self.treatments.get(place)? { Some(*mask) } else { None }
    }

    /// Tells whether a raw row passes the filters.
    pub fn admits(&self, row: &Row) -> Result<bool, Undecided> {
        self.admits_values(row.values())
    }

    fn admits_values<'a>(&self, values: impl Iterator<Item = Value<'a>>) -> Result<bool, Undecided> {
        if self.conditions.is_empty() {
            return Ok(true);
        }
        let (mut few, mut many) = ([Value::Unchanged; FEW_COLUMNS], Vec::new());
        let row = few.get_mut(..self.filtered_width).unwrap_or_else(|| {
            many.resize(self.filtered_width, Value::Unchanged);
            &mut many
        });
        row.iter_mut().zip(values).for_each(|(slot, value)| *slot = value);
        if self.filtered_places().any(|place| matches!(row[place], Value::Unchanged)) {
            return Err(Undecided);
        }
        Ok(self.conditions.iter().all(|condition| condition.holds(row)))
    }

    /// Masks a raw row, and drops the values that are left out. It does not ask the filters.
    pub fn row(&self, raw: &Row) -> Row {
        if raw.width() == 0 || self.keeps_values {
            return raw.clone();
        }
        let mut encoded = Vec::with_capacity(raw.encoded().len() + ROOM_FOR_MASKS);
        self.put_cells(raw.cells(), &mut encoded);
        Row::from_encoded(encoded)
    }

    fn put_cells<'a>(&self, raw: impl Iterator<Item = Cell<'a>>, out: &mut Vec<u8>) {
        raw.zip(&self.treatments).for_each(|(cell, treatment)| self.put_cell(cell, *treatment, out));
    }

    #[inline]
    fn put_cell(&self, (value, bytes): Cell, treatment: Treatment, out: &mut Vec<u8>) {
        match treatment {
            Treatment::Keep => out.extend_from_slice(bytes),
            Treatment::LeaveOut => {}
            Treatment::Mask(mask, kind) => mask.put(value, kind, self.key.as_ref(), out),
        }
    }

    /// Returns what is left of a raw change. An update that enters the filter is an insert, and one that leaves it a
    /// delete. A cascade names no single row, so it is only masked.
    pub fn change(&self, raw: &Change) -> Result<Option<Change>, Undecided> {
        let rows = [raw.old.encoded(), raw.new.encoded()];
        let Some(kind) = self.kind_left(raw.kind, rows)? else { return Ok(None) };
        if self.keeps_values && kind == raw.kind {
            return Ok(Some(raw.clone()));
        }
        let mut left = rows.map(|row| Vec::with_capacity(if row.is_empty() { 0 } else { row.len() + ROOM_FOR_MASKS }));
        self.put_rows(kind, rows, &mut left);
        let [old, new] = left.map(|row| if row.is_empty() { Row::default() } else { Row::from_encoded(row) });
        Ok(Some(Change { table: raw.table, kind, in_load: raw.in_load, old, new }))
    }

    /// Does as `change` for an old and a new row as `Value::put` writes them, and appends what is left of those to `out`.
    pub fn put_change(
        &self,
        kind: ChangeKind,
        rows: [&[u8]; 2],
        out: &mut [Vec<u8>; 2],
    ) -> Result<Option<ChangeKind>, Undecided> {
        Ok(self.kind_left(kind, rows)?.inspect(|&kind| self.put_rows(kind, rows, out)))
    }

    /// Says what the filters make of a change.
    fn kind_left(&self, kind: ChangeKind, [old, new]: [&[u8]; 2]) -> Result<Option<ChangeKind>, Undecided> {
        let admits = |row| self.admits_values(cells(row).map(|(value, _)| value));
        let whole = || over(new, old).map(|(value, _)| value);
        Ok(match kind {
            _ if self.conditions.is_empty() => Some(kind),
            ChangeKind::Insert | ChangeKind::Load => admits(new)?.then_some(kind),
            ChangeKind::Delete => admits(old)?.then_some(kind),
            ChangeKind::Update => match (admits(old)?, self.admits_values(whole())?) {
                (true, true) => Some(ChangeKind::Update),
                (true, false) => Some(ChangeKind::Delete),
                (false, true) => {
                    let is_lacking =
                        |(value, it): (_, &Treatment)| value == Value::Unchanged && *it != Treatment::LeaveOut;
                    if whole().zip(&self.treatments).any(is_lacking) {
                        return Err(Undecided);
                    }
                    Some(ChangeKind::Insert)
                }
                (false, false) => None,
            },
            ChangeKind::Truncate | ChangeKind::Cascade => Some(kind),
        })
    }

    /// Appends the rows that a change of this kind has.
    fn put_rows(&self, kind: ChangeKind, [old, new]: [&[u8]; 2], [old_out, new_out]: &mut [Vec<u8>; 2]) {
        match kind {
            ChangeKind::Insert | ChangeKind::Load => self.put_cells(over(new, old), new_out),
            ChangeKind::Delete => self.put_cells(cells(old), old_out),
            _ if old.is_empty() || new.is_empty() => {
                self.put_cells(cells(old), old_out);
                self.put_cells(cells(new), new_out);
            }
            // Most values are the same on both sides, and are masked once.
            _ => {
                for ((before, after), &treatment) in cells(old).zip(cells(new)).zip(&self.treatments) {
                    let start = old_out.len();
                    self.put_cell(before, treatment, old_out);
                    if before.1 == after.1 {
                        new_out.extend_from_slice(&old_out[start..]);
                    } else {
                        self.put_cell(after, treatment, new_out);
                    }
                }
            }
        }
    }
}

/// Iterates over a new row, with the old row's values where the source has sent none.
fn over<'a>(new: &'a [u8], old: &'a [u8]) -> impl Iterator<Item = Cell<'a>> {
    let (mut old, mut passed) = (cells(old), 0);
    cells(new).enumerate().map(move |(place, cell)| match cell.0 {
        Value::Unchanged => old.nth(place - std::mem::replace(&mut passed, place + 1)).unwrap_or(cell),
        _ => cell,
    })
}

/// Finds the columns that have or had a name: as it is written or, failing that and without quotes, in any case.
fn places(raw: &Definition, former_names: ColumnNames, name: &str, is_quoted: bool) -> Result<Vec<usize>> {
    let named = |columns: &[Column], is_it: &dyn Fn(&String) -> bool| {
        let has_it = |column: &Column| is_it(&column.name) || former_names(column).iter().any(is_it);
        Vec::from_iter((0..columns.len()).filter(|&place| has_it(&columns[place])))
    };
    let loosely = |own: &String| own == name || !is_quoted && own.to_lowercase() == name.to_lowercase();
    let mut found = [named(&raw.columns, &|own| own == name), named(&raw.columns, &loosely)].into_iter();
    found.find(|places| !places.is_empty()).ok_or_else(|| {
        if !named(&raw.computed, &loosely).is_empty() {
            return Error::config(format!("{name} is a generated column, whose values the source does not send"))
                .help("use the columns that it is computed from");
        }
        let hint = suggest(name, &Vec::from_iter(raw.columns.iter().map(|column| &*column.name)));
        let quotes = if is_quoted { " (text goes in single quotes)" } else { "" };
        Error::config(format!("there is no column {name}"))
            .with_code(NO_COLUMN)
            .help(format!("correct the rule or take it out{quotes}; {hint}"))
    })
}

fn treatments(
    raw: &Definition,
    rules: &[RowRules],
    keeps: &dyn Fn(&Column) -> bool,
    former_names: ColumnNames,
    has_key: bool,
) -> Result<Vec<Treatment>> {
    let first = |column| if keeps(column) { Treatment::Keep } else { Treatment::LeaveOut };
    let mut treatments: Vec<_> = raw.columns.iter().map(first).collect();
    for (name, &mask) in rules.iter().flat_map(|rule| rule.masks) {
        if mask == Mask::Hash && !has_key {
            return Err(Error::config("the mask hash needs a mask_key"));
        }
        for place in places(raw, former_names, name, false)? {
            let column = &raw.columns[place];
            match treatments[place] {
                Treatment::Keep => treatments[place] = Treatment::Mask(mask, column.data_type.kind),
                Treatment::Mask(other, _) if other != mask => {
                    let (name, one, other) = (&column.name, mask.word(), other.word());
                    return Err(Error::config(format!("{name} has two masks, {other} and {one}")).help("keep one"));
                }
                _ => {}
            }
        }
    }
    for place in raw.key_places() {
        let name = &raw.columns[place].name;
        match treatments[place] {
            Treatment::Keep | Treatment::Mask(Mask::Hash, _) => {}
            Treatment::LeaveOut => {
                return Err(Error::config(format!("{name} is part of the key, and is left out"))
                    .help("keep it, with the mask hash if need be"));
            }
            Treatment::Mask(mask, _) => {
                return Err(Error::config(format!("{name} is part of the key, and has the mask {}", mask.word()))
                    .help("only hash keeps keys apart; use that"));
            }
        }
    }
    if treatments.iter().all(|it| *it == Treatment::LeaveOut) && !treatments.is_empty() {
        return Err(Error::config("every column is left out").help("leave the table out instead"));
    }
    Ok(treatments)
}
