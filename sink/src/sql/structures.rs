//! Remembers the structure of tables for one piece of work, and reads many in one round trip.
//!
//! Whoever knows which tables are about to be needed foresees them. The first that is then asked for brings the others.

use foldhash::{HashMap, HashSet};
use txtrail_runtime::Result;
use txtrail_schemas::TableName;

use super::driver::SqlWrite;
use super::tenants::Claims;
use crate::plan::{Ddl, Structure, is_shadow};

const TABLES_AT_ONCE: usize = 500;

#[derive(Default)]
pub(super) struct Structures {
    /// None for a table that is missing.
    known: HashMap<TableName, Option<Structure>>,
    foreseen: HashSet<TableName>,
    /// The tables that were just found to have no rows.
    empty: HashSet<TableName>,
    /// What other sinks write, once that has been read.
    pub claims: Option<Claims>,
}

impl Structures {
    pub(super) fn foresee(&mut self, tables: impl IntoIterator<Item = TableName>) {
        self.foreseen.extend(tables.into_iter().filter(|table| !self.known.contains_key(table)));
    }

    pub(super) async fn get(&mut self, target: &mut dyn SqlWrite, table: &TableName) -> Result<Option<Structure>> {
        self.foreseen.remove(table);
        if !self.known.contains_key(table) && !self.foreseen.is_empty() {
            let others = self.foreseen.extract_if(|_| true).take(TABLES_AT_ONCE);
            let tables: Vec<_> = others.chain([table.clone()]).collect();
            self.known.extend(target.inspect_together(&tables).await?);
        }
        if let Some(found) = self.known.get(table) {
            return Ok(found.clone());
        }
        let found = target.inspect(table).await?;
        self.known.insert(table.clone(), found.clone());
        Ok(found)
    }

    /// Finds out at once which of these tables are empty, for `has_rows`.
    pub(super) async fn foresee_rows(&mut self, target: &mut dyn SqlWrite, tables: Vec<TableName>) -> Result<()> {
        let counts = target.count_rows(&tables, 1).await?;
        self.empty.extend(tables.into_iter().zip(counts).filter(|(_, rows)| *rows == 0).map(|(table, _)| table));
        Ok(())
    }

    pub(super) async fn has_rows(&mut self, target: &mut dyn SqlWrite, table: &TableName) -> Result<bool> {
        if self.empty.remove(table) { Ok(false) } else { target.has_rows(table).await }
    }

    /// Forgets what a step makes untrue. Only those listed here are known to leave other tables as they are.
    pub(super) fn follow(&mut self, table: &TableName, step: &Ddl) {
        self.known.remove(table);
        match step {
            Ddl::Create { .. } | Ddl::AddIndex(_) => self.foresee([table.clone()]),
            Ddl::AddKey { .. } | Ddl::AddLookup { .. } => {}
            Ddl::Drop if is_shadow(table) => {}
            Ddl::Rename(to) if is_shadow(table) => drop(self.known.remove(to)),
            _ => *self = Self::default(),
        }
    }
}
