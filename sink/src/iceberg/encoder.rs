//! Turns rows of the log into the stored rows of one Iceberg table, and back.

use std::rc::Rc;

use iceberg::spec::{NestedField, Schema, Type};
use txtrail_runtime::config::SinkConfig;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Column, Row, Value, cells};

use super::values::{Converter, Fit};
use crate::plan::columns::identifies_rows;
use crate::plan::{NewColumn, TargetDefinition};

/// Makes the converter for a column that is stored with this type, under the sink's rules.
pub(super) fn converter(
    settings: &SinkConfig,
    definition: &TargetDefinition,
    column: &Column,
    stored: &Type,
) -> Converter {
    let unfit = definition.unfit(settings, column.id).filter(|_| !identifies_rows(definition, column));
    Converter::new(&definition.engine, &column.data_type, stored, unfit)
}

/// The table that values come from, and the settings that they are stored under.
pub(super) struct Origin {
    settings: Rc<SinkConfig>,
    definition: TargetDefinition,
}

impl Origin {
    pub(super) fn new(settings: Rc<SinkConfig>, definition: &TargetDefinition) -> Rc<Self> {
        Rc::new(Self { settings, definition: definition.clone() })
    }
}

/// Where one field's values come from.
pub(super) struct Input {
    /// Their place in the rows that are given.
    place: usize,
    /// The id of the source's column. A header has none.
    column: Option<(i32, Rc<Origin>)>,
    converter: Converter,
}

impl Input {
    pub(super) fn of_header(place: usize, header: &NewColumn, field: &NestedField) -> Self {
        Self { place, column: None, converter: Converter::new("", &header.data_type, &field.field_type, None) }
    }

    pub(super) fn of_column(place: usize, origin: &Rc<Origin>, column: &Column, field: &NestedField) -> Self {
        let converter = converter(&origin.settings, &origin.definition, column, &field.field_type);
        Self { place, column: Some((column.id, origin.clone())), converter }
    }

    /// Appends one stored value. If a rule adapts it, its column is added to `adapted`.
    #[inline]
    pub(super) fn put(&self, value: Value, out: &mut Vec<u8>, adapted: &mut Vec<i32>) -> Result<()> {
        if self.converter.store(value, out).map_err(|error| self.explain(error, value))? == Fit::Adapted {
            adapted.extend(self.column.as_ref().map(|(id, _)| id));
        }
        Ok(())
    }

    #[cold]
    fn explain(&self, error: Error, value: Value) -> Error {
        let Some((id, origin)) = &self.column else { return error };
        let source = origin.definition.source();
        let explain = |error, column| self.converter.explain(error, value, &origin.settings, (source, column));
        source.column(*id).into_iter().fold(error, explain)
    }
}

/// Has an input for each field that gets values. The others are NULL.
pub(super) struct Encoder(Vec<Option<Input>>);

impl Encoder {
    pub(super) fn new(schema: &Schema, input: impl Fn(&NestedField) -> Option<Input>) -> Self {
        Self(schema.as_struct().fields().iter().map(|field| input(field)).collect())
    }

    /// Appends a stored row. A value that was not sent stays so.
    pub(super) fn put(&self, row: &[u8], out: &mut Vec<u8>, adapted: &mut Vec<i32>) -> Result<()> {
        let (mut values, mut next) = (cells(row), 0);
        for input in &self.0 {
            let Some(input) = input else {
                Value::Null.put(out);
                continue;
            };
            if input.place < next {
                (values, next) = (cells(row), 0);
            }
            let value = values.nth(input.place - next).map_or(Value::Null, |(value, _)| value);
            next = input.place + 1;
            input.put(value, out, adapted)?;
        }
        Ok(())
    }

    /// Turns a replica's stored row back into one of the log. A field that has no input is NULL.
    pub(super) fn restore(&self, stored: &[u8]) -> Result<Row> {
        let mut row = Vec::new();
        for (input, (value, _)) in self.0.iter().zip(cells(stored)) {
            match input.as_ref().filter(|_| value != Value::Null) {
                Some(input) => input.converter.restore(value, &mut row)?,
                None => Value::Null.put(&mut row),
            }
        }
        Ok(Row::from_encoded(row))
    }
}
