//! How Iceberg's fields are laid out as Parquet's columns, by the appendix of Iceberg's specification.

use std::collections::HashSet;
use std::sync::Arc;

use iceberg::spec::{NestedField, NestedFieldRef, PrimitiveType, Type};
use parquet::basic::{Compression, LogicalType, Repetition, TimeUnit, Type as Physical, ZstdLevel};
use parquet::errors::{ParquetError, Result};
use parquet::file::properties::{WriterProperties, WriterPropertiesBuilder};
use parquet::schema::types::{Type as Node, TypePtr};

const PAGE_BYTES: usize = 256 << 10;
/// A column of distinct values gives its dictionary up at this size. All that went into it was wasted work.
const DICTIONARY_BYTES: usize = 128 << 10;

/// A top-level field, and the one column that holds its values.
pub(super) struct Column<'a> {
    pub field: &'a NestedField,
    /// The field itself, or its list's element.
    pub leaf: &'a NestedField,
    pub primitive: &'a PrimitiveType,
}

impl<'a> Column<'a> {
    pub(super) fn of(field: &'a NestedField) -> Result<Self> {
        let leaf = match &*field.field_type {
            Type::List(list) => &list.element_field,
            _ => field,
        };
        let primitive = leaf.field_type.as_primitive_type().ok_or_else(|| unsupported(field))?;
        Ok(Self { field, leaf, primitive })
    }

    pub(super) fn all(fields: &'a [NestedFieldRef]) -> Result<Vec<Self>> {
        fields.iter().map(|field| Self::of(field)).collect()
    }

    pub(super) fn is_list(&self) -> bool {
        matches!(*self.field.field_type, Type::List(_))
    }

    fn node(&self, name: &str) -> Result<Node> {
        if !self.is_list() {
            return self.leaf_node(name);
        }
        let repeated = Node::group_type_builder("list")
            .with_repetition(Repetition::REPEATED)
            .with_fields(vec![Arc::new(self.leaf_node("element")?)]);
        Node::group_type_builder(name)
            .with_repetition(repetition(self.field))
            .with_logical_type(Some(LogicalType::List))
            .with_id(Some(self.field.id))
            .with_fields(vec![Arc::new(repeated.build()?)])
            .build()
    }

    fn leaf_node(&self, name: &str) -> Result<Node> {
        let of = |physical, logical| Node::primitive_type_builder(name, physical).with_logical_type(logical);
        let unit = TimeUnit::MICROS;
        let builder = match *self.primitive {
            PrimitiveType::Boolean => of(Physical::BOOLEAN, None),
            PrimitiveType::Int => of(Physical::INT32, None),
            PrimitiveType::Long => of(Physical::INT64, None),
            PrimitiveType::Float => of(Physical::FLOAT, None),
            PrimitiveType::Double => of(Physical::DOUBLE, None),
            PrimitiveType::Decimal { precision, scale } => {
                let length = Type::decimal_required_bytes(precision).map_err(|_| unsupported(self.field))?;
                let (precision, scale) = (precision as i32, scale as i32);
                let logical = Some(LogicalType::Decimal { scale, precision });
                let builder = match precision {
                    ..=9 => of(Physical::INT32, logical),
                    10..=18 => of(Physical::INT64, logical),
                    _ => of(Physical::FIXED_LEN_BYTE_ARRAY, logical).with_length(length as i32),
                };
                builder.with_precision(precision).with_scale(scale)
            }
            PrimitiveType::Date => of(Physical::INT32, Some(LogicalType::Date)),
            PrimitiveType::Time => of(Physical::INT64, Some(LogicalType::Time { is_adjusted_to_u_t_c: false, unit })),
            PrimitiveType::Timestamp | PrimitiveType::Timestamptz => {
                let is_adjusted_to_u_t_c = *self.primitive == PrimitiveType::Timestamptz;
                of(Physical::INT64, Some(LogicalType::Timestamp { is_adjusted_to_u_t_c, unit }))
            }
            PrimitiveType::String => of(Physical::BYTE_ARRAY, Some(LogicalType::String)),
            PrimitiveType::Uuid => of(Physical::FIXED_LEN_BYTE_ARRAY, Some(LogicalType::Uuid)).with_length(16),
            PrimitiveType::Fixed(length) => of(Physical::FIXED_LEN_BYTE_ARRAY, None).with_length(length as i32),
            PrimitiveType::Binary => of(Physical::BYTE_ARRAY, None),
            PrimitiveType::TimestampNs | PrimitiveType::TimestamptzNs => return Err(unsupported(self.field)),
        };
        builder.with_repetition(repetition(self.leaf)).with_id(Some(self.leaf.id)).build()
    }
}

fn unsupported(field: &NestedField) -> ParquetError {
    ParquetError::General(format!("column {} has the type {}, which txtrail lacks", field.name, field.field_type))
}

fn repetition(field: &NestedField) -> Repetition {
    if field.required { Repetition::REQUIRED } else { Repetition::OPTIONAL }
}

pub(super) fn message(columns: &[Column]) -> Result<TypePtr> {
    let mut taken = HashSet::new();
    let node = |column: &Column| {
        let mut name = plain_name(&column.field.name);
        while !taken.insert(name.to_lowercase()) {
            name = format!("{name}_{}", column.field.id);
        }
        column.node(&name).map(Arc::new)
    };
    Node::group_type_builder("table")
        .with_fields(columns.iter().map(node).collect::<Result<_>>()?)
        .build()
        .map(Arc::new)
}

/// Spells a name as Iceberg's own writers do. Readers find a column by its id, but some take a dot for a path.
fn plain_name(name: &str) -> String {
    let mut plain = String::from(if name.starts_with(|first: char| first.is_ascii_digit()) { "_" } else { "" });
    for character in name.chars() {
        if character.is_alphanumeric() || character == '_' {
            plain.push(character);
        } else {
            plain += &format!("_x{:X}", u32::from(character));
        }
    }
    plain
}

pub(super) fn properties() -> WriterPropertiesBuilder {
    WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::default()))
        .set_data_page_size_limit(PAGE_BYTES)
        .set_dictionary_page_size_limit(DICTIONARY_BYTES)
}
