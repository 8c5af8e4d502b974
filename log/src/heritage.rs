//! Says whose rules a table falls under beside its own, since it has rows that were another table's.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use txtrail_schemas::TableName;

/// A table's id follows. Its value is a `Heritage`. It comes before each definition of a table that has one.
pub const HERITAGE_KEY: &str = "heritage/1/";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Heritage {
    /// Every name that the other tables have had.
    pub tables: BTreeSet<TableName>,
    /// By the ids of this table's columns, the earlier names that they had in those.
    pub columns: BTreeMap<i32, BTreeSet<String>>,
}
