//! Converts a column's values between the log's form and that of a stored row.
//!
//! A value is stored exactly, or refused, unless a column rule says what takes its place. Equal values get equal bytes.

mod literals;
mod scalar;
#[cfg(test)]
mod tests;

use iceberg::spec::{PrimitiveType, Type};
use txtrail_runtime::config::{SinkConfig, Unfit};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Column, DataType, Definition, Kind, Value, cells};

use self::scalar::Scalar;
use super::types::element_type;
use crate::plan::columns::{Misfit, rule_advice};

/// How much of a refused value its error shows.
const SHOWN_BYTES: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fit {
    Exact,
    /// A column rule has changed the value.
    Adapted,
}

/// Converts the values of one column. Null and unchanged values pass as they are.
#[derive(Clone, Debug)]
pub(crate) struct Converter {
    form: Form,
    unfit: Unfit,
}

#[derive(Clone, Debug)]
enum Form {
    Single(Scalar),
    List(Scalar),
    /// A struct, a map, or a list for what is no array.
    Foreign(Type),
}

impl Converter {
    /// `unfit` is what the rules say of values that do not fit. A column that identifies rows must get none.
    pub(crate) fn new(engine: &str, data_type: &DataType, stored: &Type, unfit: Option<Unfit>) -> Self {
        let form = match stored {
            Type::Primitive(stored) => Some(Form::Single(Scalar::new(data_type, stored))),
            Type::List(list) => element_type(engine, data_type)
                .zip(list.element_field.field_type.as_primitive_type())
                .map(|(element, stored)| Form::List(Scalar::new(&element, stored))),
            _ => None,
        };
        let unfit = unfit.unwrap_or(Unfit::Error);
        Self { form: form.unwrap_or_else(|| Form::Foreign(stored.clone())), unfit }
    }

    /// Appends the stored value. After an error, which is of the kind `Refused`, it has appended nothing.
    #[inline]
    pub(crate) fn store(&self, value: Value, out: &mut Vec<u8>) -> Result<Fit> {
        match self.store_exactly(value, out) {
            Some(()) => Ok(Fit::Exact),
            None => self.adapt(value, out),
        }
    }

    #[inline]
    fn store_exactly(&self, value: Value, out: &mut Vec<u8>) -> Option<()> {
        match (&self.form, value) {
            (Form::Single(scalar), _) => return scalar.store(value, out),
            (_, Value::Null | Value::Unchanged) => value.put(out),
            (Form::List(element), Value::Text(text)) => Value::Bytes(&store_list(element, text)?).put(out),
            _ => return None,
        }
        Some(())
    }

    #[cold]
    fn adapt(&self, value: Value, out: &mut Vec<u8>) -> Result<Fit> {
        match (self.unfit, self.replaced(value)) {
            (Unfit::Null, _) => Value::Null.put(out),
            (Unfit::Replace, Some(text)) => Value::text(&text).put(out),
            _ => return Err(self.refusal(value)),
        }
        Ok(Fit::Adapted)
    }

    /// Puts U+FFFD for what is no UTF-8, which is all that a string cannot hold.
    fn replaced(&self, value: Value) -> Option<String> {
        match (&self.form, value) {
            (Form::Single(Scalar { stored: PrimitiveType::String, .. }), Value::Text(text) | Value::Bytes(text)) => {
                Some(String::from_utf8_lossy(text).into_owned())
            }
            _ => None,
        }
    }

    fn refusal(&self, value: Value) -> Error {
        let (kind, stored) = match &self.form {
            Form::Single(scalar) => (scalar.kind, describe(&scalar.stored)),
            Form::List(element) => (
                Kind::Array,
                format!("a list, which has one dimension and begins at 1, of {}", describe(&element.stored)),
            ),
            Form::Foreign(stored) => (Kind::Other, format!("a {stored} that txtrail has not made")),
        };
        let mut pieces = value.text_pieces(kind, SHOWN_BYTES);
        let (shown, cut) = (pieces.next().unwrap_or_default(), if pieces.next().is_some() { "…" } else { "" });
        Error::new(ErrorKind::Refused, format!("the value {shown:?}{cut} does not fit Iceberg's type {stored}")).help(
            format!("give the column a [[sink.column]] rule with type = \"{}\", and start again", roomier_type(value)),
        )
    }

    /// Gives an error of `store` the column's name, and as its help the rule that would let the value in.
    pub(crate) fn explain(
        &self,
        refusal: Error,
        value: Value,
        settings: &SinkConfig,
        (source, column): (&Definition, &Column),
    ) -> Error {
        let unfit = if self.replaced(value).is_some() { "replace" } else { "null" };
        let misfit = Misfit::new(source, column, roomier_type(value), unfit);
        let refusal = refusal.context(format!("cannot write column {} of {}", column.name, source.table_name()));
        rule_advice(settings, source, &[misfit]).into_iter().fold(refusal, Error::help)
    }

    /// Appends the log's value for a stored one. Where a type has several spellings of one value, as a number has in
    /// a decimal that a rule chose, or where it keeps only the text of SQLite's values, this is the plainest of them.
    pub(crate) fn restore(&self, value: Value, out: &mut Vec<u8>) -> Result<()> {
        let restored = match (&self.form, value) {
            (Form::Single(scalar), _) => scalar.restore(value, out),
            (_, Value::Null | Value::Unchanged) => {
                value.put(out);
                Some(())
            }
            (Form::List(element), Value::Bytes(list)) => {
                restore_list(element, list).map(|it| Value::Text(&it).put(out))
            }
            _ => None,
        };
        restored.ok_or_else(|| {
            Error::stop("the lake holds a value that the source's column cannot have")
                .help("another program has written to the table; run `txtrail reload` on it")
        })
    }
}

fn store_list(element: &Scalar, text: &[u8]) -> Option<Vec<u8>> {
    let (mut list, mut parsed) = (Vec::with_capacity(text.len() + 16), Vec::new());
    literals::array(text, |text| {
        let Some(text) = text else { return element.store(Value::Null, &mut list) };
        parsed.clear();
        Value::put_parsed(element.kind, text, &mut parsed).then_some(())?;
        element.store(cells(&parsed).next()?.0, &mut list)
    })?;
    Some(list)
}

fn restore_list(element: &Scalar, list: &[u8]) -> Option<Vec<u8>> {
    let (mut array, mut restored, mut text) = (vec![b'{'], Vec::new(), Vec::new());
    for (place, (value, _)) in cells(list).enumerate() {
        array.extend_from_slice(if place > 0 { b"," } else { b"" });
        restored.clear();
        element.restore(value, &mut restored)?;
        match cells(&restored).next()?.0 {
            Value::Null => array.extend_from_slice(b"NULL"),
            Value::Float(float) => literals::put_array_float(float, element.kind, &mut array),
            value => {
                text.clear();
                value.print(element.kind, &mut text);
                literals::put_element(&text, &mut array);
            }
        }
    }
    array.push(b'}');
    Some(array)
}

/// Names a type, with the limits that its name does not tell.
fn describe(stored: &PrimitiveType) -> String {
    let limits = match stored {
        PrimitiveType::Date | PrimitiveType::Timestamp | PrimitiveType::Timestamptz => " (the years 1 to 9999)",
        PrimitiveType::Time => " (before 24:00)",
        PrimitiveType::String => " (UTF-8)",
        _ => "",
    };
    format!("{stored}{limits}")
}

/// Names a type that holds this value and every other.
fn roomier_type(value: Value) -> &'static str {
    match value {
        Value::Text(text) | Value::Bytes(text) if str::from_utf8(text).is_err() => "binary",
        _ => "string",
    }
}
