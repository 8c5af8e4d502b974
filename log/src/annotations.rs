//! Facts about changes that the log's schema has no field for. They travel as notes, which other readers ignore.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use txtrail_runtime::Result;
use txtrail_runtime::link::ProducerState;
use txtrail_schemas::{Note, TableId};

use crate::state::{entries, parse_entry};

/// Its value is a `BinlogPosition`, which holds for the rest of its transaction.
pub const BINLOG_POSITION_KEY: &str = "binlog_position/1";
/// A table's id follows. Its value is the ids of that table's NOT NULL columns.
pub const NOT_NULL_KEY: &str = "not_null/1/";
/// The same as of a look at the source's catalog, which may be ahead of the stream or behind it.
pub const CATALOG_NOT_NULL_KEY: &str = "catalog_not_null/1/";
/// A table's id follows. Its value is an object from the ids of the columns that the producer masks to each mask's word.
/// It comes before each definition of such a table, and is deleted once the table has no mask and no filter.
pub const MASKS_KEY: &str = "masks/1/";
/// Is a key of that object too, if the producer filters the table's rows.
pub const FILTERED: &str = "where";
/// A table's id follows. Its value is `Derivations`. It comes before each definition of a table that has any.
pub const GENERATED_KEY: &str = "generated/1/";

/// Says that a column is or was computed from another, perhaps by way of others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Derivation {
    pub column: i32,
    pub input: i32,
}

pub type Derivations = BTreeSet<Derivation>;

/// Where a transaction begins in MySQL's binlog; or, for loaded rows, how far the binlog was published by then.
#[derive(Clone, Serialize, Deserialize)]
pub struct BinlogPosition {
    pub file: String,
    pub offset: u64,
    /// Of the server that first ran the transaction; 0 for loaded rows.
    pub server_id: u32,
}

/// What the notes before a change say about it.
#[derive(Default)]
pub struct Annotation {
    pub binlog_position: Option<Arc<BinlogPosition>>,
    not_null: Option<Arc<[i32]>>,
}

impl Annotation {
    /// Tells whether a column is known to be NOT NULL.
    pub fn is_not_null(&self, column: i32) -> bool {
        self.not_null.as_ref().is_some_and(|columns| columns.contains(&column))
    }
}

/// Follows these notes along the log.
#[derive(Default)]
pub struct Annotations {
    binlog_position: Option<Arc<BinlogPosition>>,
    not_null: BTreeMap<TableId, Arc<[i32]>>,
}

impl Annotations {
    pub fn new(state: &ProducerState) -> Result<Self> {
        let not_null = entries::<Vec<i32>>(state, NOT_NULL_KEY)?.into_iter().map(|(id, it)| (id, it.into())).collect();
        Ok(Self { binlog_position: None, not_null })
    }

    pub fn begin_transaction(&mut self) {
        self.binlog_position = None;
    }

    pub fn read(&mut self, Note { key, value }: &Note) -> Result<()> {
        if key == BINLOG_POSITION_KEY {
            self.binlog_position = value.as_ref().map(|value| parse_entry(key, value)).transpose()?.map(Arc::new);
        } else if let Some(table) = key.strip_prefix(NOT_NULL_KEY).and_then(|id| id.parse().ok()) {
            match value {
                Some(value) => self.not_null.insert(table, parse_entry::<Vec<i32>>(key, value)?.into()),
                None => self.not_null.remove(&table),
            };
        }
        Ok(())
    }

    pub fn of_change(&self, table: TableId) -> Annotation {
        Annotation { binlog_position: self.binlog_position.clone(), not_null: self.not_null.get(&table).cloned() }
    }
}
