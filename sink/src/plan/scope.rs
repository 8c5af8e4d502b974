//! One tenant's part of a table that several pipelines write: the rows that have its constants.

use std::collections::BTreeMap;

use txtrail_runtime::config::{Constant, SinkConfig};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Definition, Kind, Row, TableName, Value};

use super::names::Naming;
use super::shape::shape_refusal;
use super::statement::{Action, Field, Statement, Test, Write};
use super::structure::{Ddl, NewColumn, Obstacle, Structure};

/// The text of each constant, by its column's name.
pub(crate) type Constants = BTreeMap<String, String>;

pub(crate) fn constants_of(settings: &SinkConfig) -> Constants {
    settings.constants().map(|(name, constant)| (name.into(), constant.text.clone())).collect()
}

/// Tells whether no row can have both sets of constants, under any usual collation and in any type.
pub(crate) fn are_apart(one: &Constants, other: &Constants) -> bool {
    let plain = |text: &str| {
        let text = text.trim().to_lowercase();
        let uuid = uuid::Uuid::try_parse(&text).ok().map(|it| it.to_string());
        uuid.or_else(|| Some(integer(&text)?.to_string())).unwrap_or(text)
    };
    one.iter().any(|(name, text)| other.iter().any(|it| it.0.eq_ignore_ascii_case(name) && plain(it.1) != plain(text)))
}

/// Fails if one of the table's columns has the name of a constant.
pub(super) fn admit_names(settings: &SinkConfig, naming: &Naming, table: &Definition) -> Result<()> {
    let names = Structure { cased_names: naming.cased_columns, ..Structure::default() };
    for (name, constant) in settings.constants().filter(|_| settings.takes(&table.table_name())) {
        if table.columns.iter().any(|column| names.same_name(&column.name, name)) {
            return Err(constant
                .mistake(format!("the constant {name} has the name of a column of {}", table.table_name()))
                .help("give the constant another name, or the column one with a column rule's rename"));
        }
    }
    Ok(())
}

/// Puts the constants into a step that makes a table, its key or an index.
pub(crate) fn steps_with_constants(settings: &SinkConfig, step: &Ddl) -> Vec<Ddl> {
    let column = |(name, constant): (&str, &Constant)| NewColumn {
        not_null: true,
        ..match constant.kind {
            Kind::Text => NewColumn::text(name, Constant::MAX_CHARACTERS as i32),
            kind => NewColumn::own(name, kind),
        }
    };
    let own: Vec<_> = settings.constants().map(column).collect();
    let led = |names: &[String]| own.iter().map(|it| &it.name).chain(names).cloned().collect();
    let mut step = step.clone();
    match &mut step {
        Ddl::Create { columns, key, .. } => {
            // A history table has headers, and indexes of its own.
            let is_history = columns.iter().any(|it| it.data_type.is_own());
            let place = if is_history { columns.len() } else { 0 };
            columns.splice(place..place, own.iter().cloned());
            if !key.is_empty() {
                *key = led(key);
            } else if !is_history {
                return vec![step, Ddl::AddIndex(led(&[]))];
            }
        }
        Ddl::AddKey { columns, .. } | Ddl::AddIndex(columns) => *columns = led(columns),
        Ddl::AddLookup { by, .. } => drop(by.splice(..0, own.iter().cloned())),
        _ => {}
    }
    vec![step]
}

/// Shows a table as if it had only one tenant's rows: without the constants' columns, also in its keys and indexes.
pub(crate) fn without_constants(constants: &Constants, mut structure: Structure) -> Structure {
    let names = Structure { cased_names: structure.cased_names, ..Structure::default() };
    let is_constant = |name: &String| constants.keys().any(|it| names.same_name(it, name));
    if let Some(column) = constants.keys().find(|name| structure.column(name).is_none()) {
        structure.obstacles.push(Obstacle::NoConstant { column: column.clone() });
    }
    let lacks_one = |index: &&Vec<String>| index.iter().filter(|name| is_constant(name)).count() < constants.len();
    structure.unique_across_tenants =
        structure.keys.unique.iter().map(|it| &it.columns).filter(lacks_one).cloned().collect();

    structure.columns.retain(|column| !is_constant(&column.name));
    let Structure { unique_keys, unique_at_commit, indexes, keys, .. } = &mut structure;
    let lists = unique_keys.iter_mut().chain(unique_at_commit).chain(indexes);
    for columns in lists.chain(keys.unique.iter_mut().flat_map(|it| [&mut it.columns, &mut it.reads])) {
        columns.retain(|name| !is_constant(name));
    }
    for key in &mut keys.foreign {
        let pairs = key.columns.drain(..).zip(key.parent_columns.drain(..));
        (key.columns, key.parent_columns) = pairs.filter(|(column, _)| !is_constant(column)).unzip();
    }
    keys.foreign.retain(|key| !key.columns.is_empty());
    structure
}

fn integer(text: &str) -> Option<i64> {
    match text {
        "true" => Some(1),
        "false" => Some(0),
        _ => text.parse().ok(),
    }
}

/// Reads a constant as a value of a column with this type. Any type but these takes its text.
fn value_in(native: &str, text: &str, out: &mut Vec<u8>) -> Option<Kind> {
    const INTEGERS: [&str; 6] = ["tinyint", "smallint", "mediumint", "int", "integer", "bigint"];
    let (base, lowered) = (native.split([' ', '(']).next()?.to_lowercase(), text.to_lowercase());
    let (kind, value) = match &*base {
        "boolean" => (Kind::Boolean, Value::Boolean(integer(text).filter(|it| (0..=1).contains(it))? == 1)),
        "uuid" => (Kind::Uuid, Value::text(&lowered)),
        base if INTEGERS.contains(&base) => (Kind::Int64, Value::Integer(integer(text)?)),
        _ => (Kind::Text, Value::text(text)),
    };
    value.put(out);
    Some(kind)
}

/// The constants, as the columns of one table hold them. The default has none, and so stands for all rows.
#[derive(Clone, Default)]
pub(crate) struct Scope {
    fields: Vec<Field>,
    values: Row,
}

impl Scope {
    pub(crate) fn new(constants: &Constants, table: &TableName, structure: &Structure) -> Result<Self> {
        let (mut fields, mut values) = (Vec::new(), Vec::new());
        for (name, text) in constants {
            let missing = || shape_refusal(table, &Obstacle::NoConstant { column: name.clone() });
            let column = structure.column(name).ok_or_else(missing)?.clone();
            if column.ignores_case && !text.is_ascii() {
                let why = format!("the column {name} of {table} may take the constant {text} for another tenant's");
                return Err(Error::stop(why).help("give the column a collation that compares text exactly"));
            }
            let kind = value_in(&column.native, text, &mut values).ok_or_else(|| {
                Error::stop(format!(
                    "the column {name} of {table} is {}, and cannot hold the constant {text}",
                    column.native
                ))
                .help("give the constant a value of that type")
            })?;
            fields.push(Field { column, values: NewColumn::own(name, kind).data_type });
        }
        Ok(Self { fields, values: Row::from_encoded(values) })
    }

    pub(crate) fn values(&self) -> impl Iterator<Item = (&Field, Value<'_>)> {
        self.fields.iter().zip(self.values.values())
    }

    pub(crate) fn tests(&self) -> impl Iterator<Item = Test<'_>> {
        self.values().map(|(field, value)| field.is(value))
    }

    /// Makes a statement insert rows that have the constants, or find only such rows. Its rows begin with them.
    pub(crate) fn statement(&self, statement: &Statement) -> Statement {
        let count = self.fields.len();
        let mut scoped = Statement { constants: count, ..statement.clone() };
        let fields =
            if matches!(scoped.action, Action::Insert | Action::Upsert) { &mut scoped.set } else { &mut scoped.by };
        fields.splice(..0, self.fields.iter().cloned());
        if !scoped.key.is_empty() {
            scoped.key.splice(..0, self.fields.iter().map(|field| field.column.name.clone()));
        }
        if scoped.exact && !scoped.by.is_empty() {
            let led = |index: &Vec<usize>| (0..count).chain(index.iter().map(|place| place + count)).collect();
            scoped.indexes = statement.indexes.iter().chain([&Vec::new()]).map(led).collect();
        }
        scoped
    }

    /// Returns the rows of a write for the statement that `statement` has made of its own.
    pub(crate) fn rows(&self, write: &Write) -> Vec<u8> {
        let mut values = Vec::with_capacity(write.values.len() + write.rows * self.values.encoded().len());
        for row in write.each_row() {
            values.extend_from_slice(self.values.encoded());
            values.extend_from_slice(row);
        }
        values
    }
}
