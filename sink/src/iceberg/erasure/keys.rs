//! Finds the key of an erasure's row in the stored rows and the files of one table.

use iceberg::spec::{DataFile, NestedFieldRef};
use txtrail_iceberg::may_hold;
use txtrail_runtime::Result;
use txtrail_schemas::{Column, Row, Value};

use crate::erasure::{Key, Subject};
use crate::iceberg::state::Placement;
use crate::iceberg::values::Converter;
use crate::query::typed_value;

/// A field that has, or once had, the values of one of the key's columns.
struct KeyField {
    field: NestedFieldRef,
    column: Column,
    converter: Converter,
}

impl KeyField {
    /// Gives None for a text that is no value of this field.
    fn stored(&self, text: &str) -> Option<Row> {
        let mut stored = Vec::new();
        self.converter.store(typed_value(&self.column, text).ok()?.values().next()?, &mut stored).ok()?;
        Some(Row::from_encoded(stored))
    }

    fn text(&self, stored: Value) -> Result<String> {
        let mut value = Vec::new();
        self.converter.restore(stored, &mut value)?;
        let text = Row::from_encoded(value).values().next().and_then(|it| it.to_text(self.column.data_type.kind));
        Ok(text.unwrap_or_default())
    }
}

/// For each column of the key, the fields that may have its value, the present one first.
pub(super) struct KeyFields(Vec<Vec<KeyField>>);

impl KeyFields {
    /// Gives None if the table has no field for some part of the key.
    pub(super) fn find(subject: &Subject, Placement { table, schema }: Placement) -> Option<Self> {
        let field = |column: &Column| {
            let field = schema.as_struct().field_by_name(&column.name)?.clone();
            let converter = Converter::new(&subject.definition().engine, &column.data_type, &field.field_type, None);
            Some(KeyField { field, column: column.clone(), converter })
        };
        let parts = subject.key_columns.iter().map(|family| subject.key_places(family, table).into_iter());
        let parts: Vec<Vec<_>> = parts.map(|columns| columns.filter_map(field).collect()).collect();
        parts.iter().all(|fields| !fields.is_empty()).then_some(Self(parts))
    }

    pub(super) fn fields(&self) -> impl Iterator<Item = &NestedFieldRef> {
        self.0.iter().flatten().map(|it| &it.field)
    }

    /// Reads a key from the values of those fields. Gives None for a row that lacks a part of it.
    pub(super) fn read(&self, mut values: &[Value]) -> Result<Option<Key>> {
        let mut key = Key::new();
        for fields in &self.0 {
            let mut own = fields.iter().zip(values.split_off(..fields.len()).unwrap_or_default());
            let Some((field, value)) = own.find(|(_, value)| **value != Value::Null) else { return Ok(None) };
            key.push(field.text(*value)?);
        }
        Ok(Some(key))
    }

    /// Spells a key as `read` would, which may not be as the user has.
    pub(super) fn respell(&self, key: &Key) -> Option<Key> {
        let part =
            |(fields, text): (&Vec<KeyField>, &String)| fields[0].text(fields[0].stored(text)?.values().next()?).ok();
        self.0.iter().zip(key).map(part).collect()
    }

    /// Tells whether a file may have a row with one of these keys. With None, the keys are not known.
    pub(super) fn may_be_in(&self, file: &DataFile, keys: Option<&[Key]>) -> bool {
        let holds = |it: &KeyField, text: &str| {
            it.stored(text).is_some_and(|stored| stored.values().all(|value| may_hold(file, &it.field, value)))
        };
        let has = |key: &Key| self.0.iter().zip(key).all(|(fields, text)| fields.iter().any(|it| holds(it, text)));
        keys.is_none_or(|keys| keys.iter().any(has))
    }
}
