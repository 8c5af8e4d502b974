//! What a target is asked to write and read, in no database's SQL.

use std::hash::{BuildHasher, Hasher};
use std::rc::Rc;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use txtrail_schemas::{DataType, Kind, TableName, Value, cells};

use super::entry::LARGE_ROW_BYTES;
use super::scope::Scope;
use super::structure::{SourceType, TargetColumn};

/// A column of the target, and the type of the values that go into it.
#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub column: TargetColumn,
    pub values: SourceType,
}

impl Field {
    pub(crate) fn is<'a>(&'a self, value: Value<'a>) -> Test<'a> {
        self.test(Comparison::Equal, value)
    }

    pub(crate) fn test<'a>(&'a self, comparison: Comparison, value: Value<'a>) -> Test<'a> {
        Test { field: self, comparison, value }
    }
}

/// A condition on the rows that a query reads. NULL equals NULL.
#[derive(Clone, Copy)]
pub(crate) struct Test<'a> {
    pub field: &'a Field,
    pub comparison: Comparison,
    pub value: Value<'a>,
}

impl Test<'_> {
    pub(crate) fn is_for_null(&self) -> bool {
        self.comparison == Comparison::Equal && self.value == Value::Null
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Comparison {
    Equal,
    Below,
    Above,
    AtLeast,
}

impl Comparison {
    pub(crate) fn symbol(self) -> &'static str {
        match self {
            Self::Equal => "=",
            Self::Below => "<",
            Self::Above => ">",
            Self::AtLeast => ">=",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Expect {
    /// Each row finds one. Otherwise the error is `ErrorKind::Missing`.
    One,
    /// No row may be found, with the same error.
    None,
    Any,
}

/// A row of values has those of `by`, then those of `set`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Action {
    Insert,
    /// Inserts, or overwrites the row that has its `key` columns.
    Upsert,
    Update(Expect),
    Delete(Expect),
}

#[derive(Clone, Debug)]
pub(crate) struct Statement {
    pub table: TableName,
    pub action: Action,
    pub by: Vec<Field>,
    pub set: Vec<Field>,
    /// The columns that an upsert goes by; or, with `exact`, those of `by` that an index may have.
    pub key: Vec<String>,
    /// `by` is a whole row: NULL matches NULL, values match by their text, and of equal rows one is taken.
    pub exact: bool,
    /// With `exact`, the places in `by` of the first columns of each index.
    pub indexes: Vec<Vec<usize>>,
    /// Its rows depend on each other, and go one by one.
    pub in_order: bool,
    pub fires_triggers: bool,
    /// Text in `by` matches as in the source: without regard to case or trailing spaces.
    pub folded: bool,
    /// The source's columns, in an update. Those that it does not set must keep their values.
    pub source_columns: Vec<String>,
    /// An update finds only rows that have NULL in this column, which leads the index that finds them.
    pub while_null: Option<String>,
    /// How many of its first fields are a tenant's constants, which are the same in all its rows.
    pub constants: usize,
    /// Some of its columns have adapters.
    pub adapts: bool,
}

impl Statement {
    pub(crate) fn new(table: &TableName, action: Action, by: Vec<Field>, set: Vec<Field>) -> Self {
        Self {
            table: table.clone(),
            action,
            adapts: by.iter().chain(&set).any(|field| field.column.adapter.is_some()),
            by,
            set,
            key: Vec::new(),
            exact: false,
            indexes: Vec::new(),
            in_order: false,
            fires_triggers: false,
            folded: false,
            source_columns: Vec::new(),
            while_null: None,
            constants: 0,
        }
    }

    /// Tells whether it is meant to change rows that exist.
    pub(crate) fn needs_its_rows(&self) -> bool {
        matches!(self.action, Action::Update(expect) | Action::Delete(expect) if expect != Expect::None)
    }

    pub(crate) fn is_indexed(&self, place: usize) -> bool {
        self.indexes.iter().any(|index| index.contains(&place))
    }

    pub(crate) fn fields(&self) -> impl Iterator<Item = &Field> + Clone {
        self.by.iter().chain(&self.set)
    }
}

/// Tells whether `folded` applies to a column with these values.
pub(crate) fn folds(values: &DataType) -> bool {
    matches!(values.kind, Kind::Text | Kind::Char)
}

/// A statement and its rows.
#[derive(Clone, Debug)]
pub(crate) struct Write {
    pub statement: Rc<Statement>,
    /// The rows' values as `Value::put` writes them, row after row.
    pub values: Vec<u8>,
    pub rows: usize,
}

impl Write {
    pub(crate) fn new(statement: &Rc<Statement>) -> Self {
        Self { statement: statement.clone(), values: Vec::new(), rows: 0 }
    }

    pub(crate) fn one<'a>(statement: &Rc<Statement>, values: impl IntoIterator<Item = Value<'a>>) -> Self {
        let mut write = Self::new(statement);
        let row = write.add_row();
        values.into_iter().for_each(|value| value.put(row));
        write
    }

    /// Returns a copy with some values replaced, unless none is. `put` appends a replacement, and tells whether it did.
    pub(crate) fn with_values(&self, put: impl Fn(&Field, Value, &mut Vec<u8>) -> bool) -> Option<Self> {
        let (mut values, mut room, mut copied, mut at) = (Vec::new(), Vec::new(), 0, 0);
        for ((value, bytes), field) in cells(&self.values).zip(self.statement.fields().cycle()) {
            if put(field, value, &mut room) {
                values.extend_from_slice(&self.values[copied..at]);
                values.append(&mut room);
                copied = at + bytes.len();
            }
            at += bytes.len();
        }
        (copied > 0).then(|| {
            values.extend_from_slice(&self.values[copied..]);
            Self { statement: self.statement.clone(), values, rows: self.rows }
        })
    }

    /// Tells whether its rows are so large that a driver should send their values in pieces.
    pub(crate) fn has_large_rows(&self) -> bool {
        self.values.len() >= LARGE_ROW_BYTES * self.rows.max(1)
    }

    /// Iterates over its rows, each as `Value::put` writes it.
    pub(crate) fn each_row(&self) -> impl Iterator<Item = &[u8]> {
        let (mut rest, width) = (&self.values[..], self.statement.fields().count());
        (0..self.rows).map(move |_| {
            let length = cells(rest).take(width).map(|(_, bytes)| bytes.len()).sum::<usize>();
            rest.split_off(..length).unwrap_or_default()
        })
    }

    pub(crate) fn into_halves(mut self) -> [Self; 2] {
        let rows = self.rows / 2;
        let values = self.values.split_off(self.each_row().take(rows).map(<[u8]>::len).sum());
        let back = Self { statement: self.statement.clone(), values, rows: self.rows - rows };
        [Self { rows, ..self }, back]
    }

    /// Picks the index that best tells these rows apart, unless none does so well enough. Looking up each row in it then
    /// costs no more than a few scans of the table, and mostly far less.
    pub(crate) fn serving_index(&self) -> Option<&[usize]> {
        const MOST_ALIKE: usize = 8;
        let most_alike = |places: &[usize]| {
            let (mut counts, seed) = (HashMap::<u64, usize>::default(), RandomState::default());
            for row in self.each_row() {
                let mut hasher = seed.build_hasher();
                let indexed = cells(row).enumerate().filter(|(place, _)| places.contains(place));
                indexed.for_each(|(_, (_, bytes))| hasher.write(bytes));
                *counts.entry(hasher.finish()).or_default() += 1;
            }
            counts.into_values().max().unwrap_or(0)
        };
        let indexes = self.statement.indexes.iter().map(|places| (most_alike(places), &places[..]));
        indexes.min().filter(|(alike, _)| *alike <= MOST_ALIKE).map(|(_, places)| places)
    }

    /// Tells whether it deletes or closes whole rows that are best found all together, in a scan of the table.
    pub(crate) fn is_for_sweep(&self) -> bool {
        const LEAST_ROWS: usize = 4;
        let Statement { action, exact, in_order, by, while_null, .. } = &*self.statement;
        let may_sweep =
            (*action == Action::Delete(Expect::One) || while_null.is_some()) && *exact && !in_order && !by.is_empty();
        may_sweep && self.rows >= LEAST_ROWS && self.serving_index().is_none()
    }

    /// Counts one more row, and returns the buffer to which the caller is to append its values.
    pub(crate) fn add_row(&mut self) -> &mut Vec<u8> {
        self.rows += 1;
        &mut self.values
    }

    /// Returns the last of `writes` if it has this statement, or else a new one after it.
    pub(crate) fn last_of<'a>(writes: &'a mut Vec<Self>, statement: &Rc<Statement>) -> &'a mut Self {
        if !writes.last().is_some_and(|last| Rc::ptr_eq(&last.statement, statement)) {
            writes.push(Self::new(statement));
        }
        writes.last_mut().expect("just made sure")
    }
}

/// Reads rows. Their values are as the log would have them for each field's type.
pub(crate) struct Query<'a> {
    pub table: &'a TableName,
    pub wanted: &'a [Field],
    pub tests: Vec<Test<'a>>,
    /// Text matches without regard to case or trailing spaces.
    pub folded: bool,
    /// The fields to sort by, in rising order unless `descending`.
    pub order: &'a [Field],
    pub descending: bool,
    pub limit: Option<u64>,
    /// About how many rows it finds, where that is known. It only helps to choose how they are sent.
    pub estimated_rows: Option<u64>,
}

impl<'a> Query<'a> {
    pub(crate) fn new(table: &'a TableName, wanted: &'a [Field]) -> Self {
        Self {
            table,
            wanted,
            tests: Vec::new(),
            folded: false,
            order: &[],
            descending: false,
            limit: None,
            estimated_rows: None,
        }
    }

    /// Returns what follows each field of `order` in SQL.
    pub(crate) fn direction(&self) -> &'static str {
        if self.descending { " DESC" } else { "" }
    }
}

/// Inserts a row into one table for each row of another.
pub(crate) struct RowCopy<'a> {
    pub from: &'a TableName,
    pub to: &'a TableName,
    /// Columns of `to` that get the same value in every row.
    pub constants: Vec<(&'a Field, Value<'a>)>,
    /// Columns of `to`, each with the name of the column that it is copied from.
    pub columns: Vec<(&'a Field, &'a str)>,
    /// The rows of `from` that are meant.
    pub scope: Scope,
}

/// Makes a table's rows those of another.
#[derive(Clone)]
pub(crate) struct Replacement {
    pub table: TableName,
    pub from: TableName,
    pub fields: Vec<Field>,
    /// Rows that have the same key are updated where they differ. With none, all are replaced.
    pub key: Vec<String>,
    /// Rows that `from` lacks stay.
    pub merge: bool,
    /// A row that differs is deleted and inserted, which lets rows trade their unique values.
    pub reinserts: bool,
    /// The rows of `table` that are meant. New ones get its constants, which `from` does not have.
    pub scope: Scope,
}
