//! What a table looks like at one place in the log.

use serde::{Deserialize, Serialize};

use crate::Row;

/// Outlasts a rename.
pub type TableId = i64;

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct TableName {
    pub schema: String,
    pub name: String,
}

impl TableName {
    pub fn new(schema: impl Into<String>, name: impl Into<String>) -> Self {
        Self { schema: schema.into(), name: name.into() }
    }
}

impl std::fmt::Display for TableName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}.{}", self.schema, self.name)
    }
}

/// A type's family, the same for every engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Kind {
    Boolean,
    Int16,
    Int32,
    Int64,
    Float32,
    Float64,
    Decimal,
    /// Padded with spaces.
    Char,
    Text,
    Bytes,
    Date,
    Time,
    Timestamp,
    /// A timestamp with a zone, in UTC.
    Instant,
    Uuid,
    Json,
    Enum,
    Array,
    Other,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DataType {
    pub kind: Kind,
    /// As the source's engine spells it.
    pub native: String,
    /// Characters, or a decimal's digits.
    pub size: Option<i32>,
    /// Digits after the point.
    pub scale: Option<i32>,
    /// Of an enum, or of an array's items.
    pub enumeration: Option<Enumeration>,
}

impl DataType {
    /// Whether every value of `narrower` is one of this type too, with the same text.
    pub fn holds(&self, narrower: &Self) -> bool {
        let reaches = |wide: Option<i32>, narrow: Option<i32>| wide.is_none() || narrow.is_some() && wide >= narrow;
        match (self.kind, narrower.kind) {
            _ if self.native == narrower.native => true,
            (Kind::Int64, Kind::Int16 | Kind::Int32) | (Kind::Int32, Kind::Int16) => true,
            (Kind::Text, Kind::Text) => reaches(self.size, narrower.size),
            (Kind::Decimal, Kind::Decimal) => {
                self.size.is_none() || self.scale == narrower.scale && reaches(self.size, narrower.size)
            }
            (Kind::Timestamp, Kind::Timestamp) | (Kind::Instant, Kind::Instant) | (Kind::Time, Kind::Time) => {
                reaches(self.scale, narrower.scale)
            }
            _ => false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Enumeration {
    pub schema: String,
    pub name: String,
    pub labels: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Column {
    /// Outlasts a rename.
    pub id: i32,
    pub name: String,
    pub data_type: DataType,
    /// What rows older than the column hold in it, as canonical text.
    pub fill: Option<String>,
    /// Of a computed column, in the engine's SQL.
    pub expression: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Definition {
    pub id: TableId,
    pub engine: String,
    pub schema: String,
    pub name: String,
    /// A row has one value for each.
    pub columns: Vec<Column>,
    /// Generated columns that rows do not carry. Their ids place them among the others.
    pub computed: Vec<Column>,
    /// Places in `columns`.
    pub key: Vec<i32>,
    /// Two rows may share the key for a moment.
    pub key_deferrable: bool,
}

impl Definition {
    pub fn table_name(&self) -> TableName {
        TableName::new(&self.schema, &self.name)
    }

    pub fn key_places(&self) -> Vec<usize> {
        self.key.iter().map(|&place| place as usize).collect()
    }

    pub fn key_columns(&self) -> impl Iterator<Item = &Column> {
        self.key.iter().filter_map(|&place| self.columns.get(place as usize))
    }

    pub fn has_usable_key(&self) -> bool {
        !self.key.is_empty() && !self.key_deferrable
    }

    /// The places of the values that find a row: its key, or all of them.
    pub fn identity(&self) -> Vec<usize> {
        if self.has_usable_key() { self.key_places() } else { (0..self.columns.len()).collect() }
    }

    pub fn column(&self, id: i32) -> Option<&Column> {
        self.columns.iter().find(|column| column.id == id)
    }

    /// Names a row for a message, such as `id = 4711`.
    pub fn describe_key(&self, row: &Row) -> String {
        const MAX_COLUMNS: usize = 8;
        const MAX_CHARACTERS: usize = 60;
        let places = if self.key.is_empty() { self.identity() } else { self.key_places() };
        let pairs = places.iter().take(MAX_COLUMNS).filter_map(|&place| {
            let column = self.columns.get(place)?;
            let text = row.values().nth(place)?.to_text(column.data_type.kind).unwrap_or_else(|| "NULL".into());
            Some(format!("{} = {}", column.name, text.chars().take(MAX_CHARACTERS).collect::<String>()))
        });
        pairs.collect::<Vec<_>>().join(", ")
    }
}
