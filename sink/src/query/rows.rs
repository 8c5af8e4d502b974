//! An answer that is made of rows.

use txtrail_runtime::Result;
use txtrail_schemas::{Kind, Row};

use super::position::Position;
use crate::spool::Spool;

/// Rows of one table.
pub struct Rows {
    pub table: String,
    pub columns: Vec<(String, Kind)>,
    /// Where `net` goes on after them.
    pub position: Option<Position>,
    pub notes: Vec<String>,
    pub(super) spool: Spool,
}

impl Rows {
    pub fn each(&self, mut each: impl FnMut(&Row) -> Result<()>) -> Result<()> {
        self.spool.in_order_added(false, |row| each(&Row::from_encoded(row.to_vec())))
    }
}
