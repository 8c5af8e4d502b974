//! The columns of a versions table, its index, and the statements that write it.

use std::hash::{Hash, Hasher};
use std::rc::Rc;

use txtrail_runtime::config::VersionsConfig;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, ChangeKind, Column, Kind, Row, TableId, TableName, Value, cells};

use super::record::{Versioning, VersionsState};
use super::timeline::put_time;
use crate::plan::catalog::TargetTable;
use crate::plan::columns::{TargetDefinition, adapt_writes};
use crate::plan::entry::Moment;
use crate::plan::history::HistoryLayout;
use crate::plan::names::Naming;
use crate::plan::statement::{Action, Expect, Field, Statement, Test, Write};
use crate::plan::structure::{Ddl, NewColumn, SourceType, Structure};

// Places among the headers.
pub(crate) const VALID_FROM: usize = 0;
pub(crate) const VALID_TO: usize = 1;
const CHANGE_SEQ: usize = 2;

/// How many columns of a table with no key are indexed.
const INDEXED_COLUMNS: usize = 4;

pub(crate) fn headers(config: &VersionsConfig, naming: &Naming) -> Vec<NewColumn> {
    let name = |name| naming.added(&format!("{}{name}", &*config.header_prefix));
    vec![
        NewColumn::own(&name("valid_from"), Kind::Timestamp),
        NewColumn::own(&name("valid_to"), Kind::Timestamp),
        NewColumn::change_seq(&name("change_seq")),
    ]
}

/// Lists the ids of the columns by which a present version is looked up: the key, or else the first that any index can
/// hold. With `takes_text`, the target indexes text of any length.
pub(crate) fn index_columns(definition: &TargetDefinition, takes_text: bool) -> Vec<i32> {
    if !definition.key.is_empty() {
        return definition.key_columns().map(|column| column.id).collect();
    }
    let fits = |column: &&Column| match column.data_type.kind {
        _ if definition.has_own_type(column.id) => false,
        Kind::Uuid | Kind::Date | Kind::Timestamp | Kind::Instant => true,
        Kind::Text | Kind::Char | Kind::Any => takes_text,
        kind => kind.is_integer(),
    };
    definition.columns.iter().filter(fits).take(INDEXED_COLUMNS).map(|column| column.id).collect()
}

/// Names the index's columns. `valid_to` leads, so that the present versions lie together however long the history is.
pub(crate) fn index_step(headers: &[NewColumn], definition: &TargetDefinition, ids: &[i32]) -> Ddl {
    let names = ids.iter().filter_map(|id| definition.column(*id)).map(|column| column.name.clone());
    Ddl::AddIndex([headers[VALID_TO].name.clone()].into_iter().chain(names).collect())
}

/// The values that tell a row from the others: its key, or all of them.
#[derive(PartialEq, Eq)]
pub(crate) struct Identity(Row);

impl Identity {
    pub(super) fn of(row: &Row, key: &[usize]) -> Self {
        let mut values = Vec::new();
        row.put_places(key, &mut values);
        Self(if key.is_empty() { row.clone() } else { Row::from_encoded(values) })
    }
}

impl Hash for Identity {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.encoded().hash(state);
    }
}

/// A column that was set aside for one of another type, and still has the values of older versions.
pub(crate) struct Carry {
    /// The place of the new column in the definition, and its kind.
    pub place: usize,
    pub kind: Kind,
    pub earlier: Field,
}

impl Carry {
    /// Takes a row that has `width` values and then one for each of the carries. Moves those into their places, where
    /// these are NULL, and tells whether it did.
    pub(crate) fn apply(carries: &[Self], width: usize, encoded: &[u8]) -> (Row, bool) {
        if carries.is_empty() {
            return (Row::from_encoded(encoded.to_vec()), false);
        }
        let (values, mut row, mut is_carried) = (cells(encoded).collect::<Vec<_>>(), Vec::new(), false);
        for (place, (value, bytes)) in values.iter().take(width).enumerate() {
            let earlier = carries.iter().zip(values.iter().skip(width));
            let mut earlier = earlier.filter(|(carry, _)| carry.place == place && *value == Value::Null);
            match earlier.find_map(|(it, (value, _))| Some((it.kind, value.to_text(it.earlier.values.kind)?))) {
                Some((kind, text)) if Value::put_parsed(kind, text.as_bytes(), &mut row) => is_carried = true,
                _ => row.extend_from_slice(bytes),
            }
        }
        (Row::from_encoded(row), is_carried)
    }
}

pub(crate) struct VersionsTable {
    pub id: TableId,
    pub layout: HistoryLayout,
    /// It takes changes.
    pub is_current: bool,
    pub has_open_period: bool,
    floor_micros: i64,
    /// The places of the key, if that names one row at every moment.
    key: Vec<usize>,
    all_places: Vec<usize>,
    close_by_key: Rc<Statement>,
    close_by_row: Rc<Statement>,
    pub carries: Vec<Carry>,
    /// Sets the carried columns of a key's present version, from the values at these places.
    pub(super) amend: Rc<Statement>,
    pub(super) amended_places: Vec<usize>,
}

impl VersionsTable {
    pub(crate) fn new(
        layout: HistoryLayout,
        definition: &TargetDefinition,
        (table, structure): (&TargetTable, &Structure),
        versioning: &Versioning,
    ) -> Result<Self> {
        if layout.positions.iter().any(Option::is_none) {
            return Err(Error::stop(format!("the history table {} lacks a column", table.name)).help("add it again"));
        }
        let (headers, fields) = layout.insert.set.split_at(CHANGE_SEQ + 1);
        let pick = |places: &[usize]| places.iter().map(|&place| fields[place].clone()).collect::<Vec<_>>();
        let key = if definition.has_usable_key() { definition.key_places() } else { Vec::new() };
        let carry = |id: i32, set_aside: i32| {
            let (place, stored) = (definition.columns.iter().position(|it| it.id == id)?, table.column(set_aside)?);
            let values = SourceType::new(&definition.engine, &stored.data_type);
            let earlier = Field { column: structure.column(&stored.name)?.clone(), values };
            Some(Carry { place, kind: definition.columns[place].data_type.kind, earlier })
        };
        let due = versioning.column_changes.iter().rev().filter(|it| !it.is_carried && !versioning.is_outdated);
        let carries: Vec<_> = due.filter_map(|it| carry(it.id, it.set_aside?)).collect();
        let carried: Vec<_> = (0..fields.len()).filter(|place| carries.iter().any(|it| it.place == *place)).collect();

        let (valid_to, name) = (&headers[VALID_TO], &table.name);
        let place = |name: &String| fields.iter().position(|it| structure.same_name(&it.column.name, name));
        let leading = structure.indexes.iter().filter_map(|names| names.split_first());
        let leading = leading.filter(|(first, _)| structure.same_name(first, &valid_to.column.name));
        let indexes = leading.map(|(_, names)| names.iter().map_while(place).collect::<Vec<_>>());
        let indexes = indexes.filter(|places| !places.is_empty()).collect();
        let update = |by, set| update_present(name, valid_to, by, set);
        Ok(Self {
            id: definition.id,
            is_current: versioning.state == VersionsState::Current,
            has_open_period: versioning.has_open_period(),
            floor_micros: versioning.floor_micros,
            all_places: (0..fields.len()).collect(),
            close_by_key: Rc::new(update(pick(&key), vec![valid_to.clone()])),
            close_by_row: Rc::new(Statement {
                exact: true,
                indexes,
                ..update(fields.to_vec(), vec![valid_to.clone()])
            }),
            amend: Rc::new(Statement { in_order: true, ..update(pick(&key), pick(&carried)) }),
            amended_places: [&key[..], &carried].concat(),
            carries,
            key,
            layout,
        })
    }

    pub(crate) fn name(&self) -> &TableName {
        &self.layout.insert.table
    }

    /// Returns `valid_from`, `valid_to` and `change_seq`.
    pub(crate) fn headers(&self) -> [&Field; 3] {
        [VALID_FROM, VALID_TO, CHANGE_SEQ].map(|place| &self.layout.insert.set[place])
    }

    /// Returns its column for each of the definition's.
    pub(crate) fn fields(&self) -> &[Field] {
        &self.layout.insert.set[CHANGE_SEQ + 1..]
    }

    pub(crate) fn is_keyed(&self) -> bool {
        !self.key.is_empty()
    }

    pub(crate) fn identity(&self, row: &Row) -> Identity {
        Identity::of(row, &self.key)
    }

    /// Tells whether the change lacks values that only the row's present version has.
    pub(crate) fn lacks_values(&self, Change { kind, old, new, .. }: &Change) -> bool {
        new.is_partial() || old.is_partial() && (*kind == ChangeKind::Update || !self.is_keyed())
    }

    /// Returns the time at which versions begin and end at this moment.
    pub(crate) fn time_of(&self, at: Moment) -> i64 {
        at.micros.max(self.floor_micros)
    }

    /// Makes the tests for the present versions that have the row's values at these places.
    pub(crate) fn present<'a>(&'a self, places: &[usize], row: &'a Row) -> Vec<Test<'a>> {
        let values = self.fields().iter().zip(row.values()).enumerate().filter(|(place, _)| places.contains(place));
        let tests = values.map(|(_, (field, value))| field.is(value));
        [self.headers()[VALID_TO].is(Value::Null)].into_iter().chain(tests).collect()
    }

    pub(crate) fn key(&self) -> &[usize] {
        &self.key
    }

    /// Returns the statement that closes the row's version, and the places of the values that it goes by.
    pub(super) fn closing(&self, row: &Row) -> (&Rc<Statement>, &[usize]) {
        let has_null_key =
            || row.values().enumerate().any(|(at, value)| value == Value::Null && self.key.contains(&at));
        if !self.is_keyed() || has_null_key() && !row.is_partial() {
            (&self.close_by_row, &self.all_places)
        } else {
            (&self.close_by_key, &self.key)
        }
    }

    /// Plans the write that gives all present versions one value in a column.
    fn set_present(&self, field: &Field, value: Vec<u8>) -> Write {
        let statement = update_present(self.name(), self.headers()[VALID_TO], Vec::new(), vec![field.clone()]);
        let mut write = Write { statement: Rc::new(statement), values: value, rows: 1 };
        adapt_writes(std::slice::from_mut(&mut write));
        write
    }

    pub(crate) fn close_all(&self, at: Moment) -> Write {
        let mut time = Vec::new();
        put_time(&mut time, Some(self.time_of(at)), &mut Vec::new());
        self.set_present(self.headers()[VALID_TO], time)
    }

    /// Plans the write that gives the present versions what the source's rows have in the new column at this place.
    pub(crate) fn fill(&self, place: usize, fill: &Row) -> Write {
        self.set_present(&self.fields()[place], fill.encoded().to_vec())
    }
}

fn update_present(table: &TableName, valid_to: &Field, by: Vec<Field>, set: Vec<Field>) -> Statement {
    let while_null = Some(valid_to.column.name.clone());
    Statement { while_null, ..Statement::new(table, Action::Update(Expect::Any), by, set) }
}
