//! Works out the Iceberg schema that a replica or a history table is to have. It does no I/O.
//!
//! A field keeps its id for as long as its values can be read as they are. Any other column gets a new field.

use iceberg::spec::{ListType, NestedField, NestedFieldRef, PrimitiveType, Schema, Type};
use txtrail_iceberg::failure;
use txtrail_runtime::Result;
use txtrail_runtime::config::{self, OutputKind, SinkConfig};
use txtrail_schemas::{Column, TableName};

use super::naming;
use super::state::Placement;
use super::types::{promotes, stored_type};
use crate::plan::columns::Role;
use crate::plan::history::headers;
use crate::plan::schema::history::{self, Follows};
use crate::plan::{Ddl, SourceKey, Structure, TargetColumn, TargetDefinition, TargetTable};

/// A table as it is to be.
pub(super) struct Evolved {
    pub table: TargetTable,
    pub schema: Schema,
    /// The highest field id that has been given out.
    pub last_id: i32,
    /// The places of a replica's new columns.
    pub added: Vec<usize>,
    /// Why the rows that a replica has cannot be read under this schema.
    pub obstacle: Option<String>,
}

/// Returns the type that a column of the source is stored as.
pub(super) fn wanted_type(definition: &TargetDefinition, column: &Column) -> Result<Type> {
    let chosen = definition.types(Role::Replica).remove(&column.id).map(|it| it.words);
    stored_type(&definition.engine, &column.data_type, chosen.as_deref()).map_err(|error| {
        error.context(format!("cannot store the column {} of {}", column.name, definition.table_name()))
    })
}

/// Makes a field. It has the ids of `earlier`, or else the next ones after `last_id`.
fn field(name: &str, stored: Type, earlier: Option<&NestedField>, last_id: &mut i32) -> NestedFieldRef {
    let mut id_of = |earlier: Option<&NestedField>| {
        *last_id += i32::from(earlier.is_none());
        earlier.map_or(*last_id, |field| field.id)
    };
    let id = id_of(earlier);
    let stored = match (stored, earlier.map(|it| &*it.field_type)) {
        (Type::List(ListType { element_field }), earlier) => {
            let id = id_of(if let Some(Type::List(list)) = earlier { Some(&list.element_field) } else { None });
            Type::List(ListType::new(NestedField { id, ..(*element_field).clone() }.into()))
        }
        (other, _) => other,
    };
    NestedField { doc: earlier.and_then(|it| it.doc.clone()), ..NestedField::optional(id, name, stored) }.into()
}

fn schema(fields: Vec<NestedFieldRef>) -> Result<Schema> {
    Schema::builder().with_fields(fields).build().map_err(failure)
}

fn without_fills(definition: &TargetDefinition) -> impl Iterator<Item = Column> {
    definition.columns.iter().map(|column| Column { fill: None, ..column.clone() })
}

/// Describes a table that no record has, by those of the definition's columns whose names it has.
pub(super) fn found(name: &TableName, definition: &TargetDefinition, schema: Option<&Schema>) -> TargetTable {
    let is_there = |column: &Column| schema.is_some_and(|it| it.as_struct().field_by_name(&column.name).is_some());
    let columns = without_fills(definition).filter(is_there).collect();
    TargetTable { name: name.clone(), columns, key: SourceKey::of(definition), created: true, ..TargetTable::default() }
}

/// Brings a replica or a shadow to the definition. With `is_empty`, it gets just the types that a new one would.
pub(super) fn replica(
    earlier: Placement,
    definition: &TargetDefinition,
    mut last_id: i32,
    is_empty: bool,
) -> Result<Evolved> {
    let (mut fields, mut added, mut obstacle) = (Vec::new(), Vec::new(), None);
    for (place, column) in definition.columns.iter().enumerate() {
        let (wanted, known) = (wanted_type(definition, column)?, earlier.field(column.id));
        fields.push(match known {
            Some(known) if promotes(&known.field_type, &wanted) => {
                field(&column.name, wanted, Some(known), &mut last_id)
            }
            Some(known) if !is_empty && promotes(&wanted, &known.field_type) => {
                field(&column.name, (*known.field_type).clone(), Some(known), &mut last_id)
            }
            _ => {
                let name = &column.name;
                match known.map(|it| &it.field_type) {
                    Some(from) => obstacle = Some(format!("Iceberg cannot change {name} from {from} to {wanted}")),
                    None if earlier.table.column(column.id).is_none() => added.push(place),
                    None => obstacle = Some(format!("its column {name} is missing from the lake")),
                }
                field(name, wanted, None, &mut last_id)
            }
        });
    }
    let (columns, key) = (without_fills(definition).collect(), SourceKey::of(definition));
    let table = TargetTable { columns, key, ..earlier.table.clone() };
    Ok(Evolved { table, schema: schema(fields)?, last_id, added, obstacle })
}

/// Shows a schema to `plan`, which needs only its names.
pub(super) fn structure(fields: &[NestedFieldRef]) -> Structure {
    let columns = fields.iter().map(|it| TargetColumn { name: it.name.clone(), ..TargetColumn::default() }).collect();
    Structure { columns, cased_names: true, ..Structure::default() }
}

/// Brings a history table to the definition. It keeps every field that it has.
pub(super) fn history(
    earlier: Placement,
    definition: &TargetDefinition,
    (settings, output): (&SinkConfig, OutputKind),
    mut last_id: i32,
) -> Result<Evolved> {
    let (naming, mut table) = (naming(definition), earlier.table.clone());
    let mut fields = earlier.schema.as_struct().fields().to_vec();
    let place_of = |fields: &[NestedFieldRef], name: &str| fields.iter().position(|it| it.name == name);
    for header in headers(settings, &naming, output) {
        if place_of(&fields, &header.name).is_none() {
            fields.push(field(&header.name, stored_type("", &header.data_type, None)?, None, &mut last_id));
        }
    }
    let adds = config::Ddl::Apply == if output == OutputKind::Ct { settings.ct.ddl } else { settings.acd.ddl };
    for column in &definition.columns {
        let Some(at) = table.columns.iter().position(|it| it.id == column.id) else { continue };
        let (stored, wanted) = (&table.columns[at], wanted_type(definition, column)?);
        let Some(place) = place_of(&fields, &stored.name) else {
            table.columns.remove(at);
            continue;
        };
        let (known, holds) = (fields[place].clone(), stored.data_type.holds(&column.data_type));
        let is_roomier_text =
            *known.field_type == Type::Primitive(PrimitiveType::String) && holds && !definition.has_own_type(column.id);
        if promotes(&known.field_type, &wanted) {
            if holds || column.data_type.holds(&stored.data_type) {
                fields[place] = field(&known.name, wanted, Some(&known), &mut last_id);
            }
        } else if adds && !is_roomier_text && !promotes(&wanted, &known.field_type) {
            // Its values stay, as those of a column that the source has dropped.
            table.columns[at].id = table.columns.iter().fold(0, |least, it| it.id.min(least)) - 1;
        }
    }
    let follows = Follows { adds, alters: adds || output == OutputKind::Ct, is_shared: false };
    for step in history::steps(&mut table, definition, &structure(&fields), follows, naming.max_bytes) {
        match step {
            Ddl::RenameColumn { from, to } if let Some(place) = place_of(&fields, &from) => {
                fields[place] = NestedField { name: to, ..(*fields[place]).clone() }.into();
            }
            Ddl::AddColumn(new) if let Some(column) = definition.named(&new.name) => {
                fields.push(field(&new.name, wanted_type(definition, column)?, None, &mut last_id));
            }
            _ => {}
        }
    }
    Ok(Evolved { table, schema: schema(fields)?, last_id, added: Vec::new(), obstacle: None })
}

/// Returns the schema of a new table for one output.
pub(super) fn first_schema(definition: &TargetDefinition, settings: &SinkConfig, output: OutputKind) -> Result<Schema> {
    let (mut fields, mut last_id) = (Vec::new(), 0);
    for header in headers(settings, &naming(definition), output) {
        fields.push(field(&header.name, stored_type("", &header.data_type, None)?, None, &mut last_id));
    }
    for column in &definition.columns {
        fields.push(field(&column.name, wanted_type(definition, column)?, None, &mut last_id));
    }
    schema(fields)
}
