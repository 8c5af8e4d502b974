//! Changes from any number of change tables, put in commit order.

use txtrail_runtime::Result;
use txtrail_schemas::cells;

use super::changes::{Cell, Change, Operation, Pairing};
use super::search::Search;
use super::table::{OPERATION, Table};
use super::users::Users;
use crate::spool::{Spool, sort_key};

/// Changes, in commit order.
pub struct ChangeList {
    pub notes: Vec<String>,
    pub(super) tables: Vec<Table>,
    /// Rows of change tables, each after its table's place in `tables`.
    rows: Spool,
    pub(super) users: Users,
    search: Search,
}

pub struct ListedChange<'a> {
    pub change_seq: String,
    /// The transaction's id as the source numbers it, or else in hex.
    pub transaction: String,
    pub committed_micros: i64,
    pub user: Option<String>,
    pub table: String,
    pub operation: Operation,
    /// The values of the columns that the table had.
    pub cells: Vec<Cell<'a>>,
}

/// Returns the decimal id that 32 hex digits stand for, unless they are a hash.
pub(super) fn plain_id(hex: &str) -> String {
    u64::from_str_radix(hex, 16).map_or_else(|_| hex.into(), |id| id.to_string())
}

impl ChangeList {
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            notes: Vec::new(),
            tables: Vec::new(),
            rows: Spool::new()?,
            users: Users::new()?,
            search: Search::default(),
        })
    }

    /// Adds a row of the table that is next to be pushed.
    pub(super) fn add(&self, row: &[u8]) -> Result<()> {
        let key = sort_key(cells(row).take(OPERATION + 1).map(|(value, _)| value));
        self.rows.add_joined(&key, [&self.tables.len().to_le_bytes(), row])
    }

    /// Hands over each change in order, with its table's place in `tables`.
    pub(super) fn changes(&self, mut each: impl FnMut(usize, Change) -> Result<()>) -> Result<()> {
        let mut pairing = Pairing::default();
        self.rows.by_key(|_, record| {
            let Some((place, row)) = record.split_first_chunk() else { return Ok(()) };
            let place = usize::from_le_bytes(*place);
            pairing.take(&self.tables[place], row)?.map_or(Ok(()), |change| each(place, change))
        })?;
        pairing.end()
    }

    /// Keeps only the changes that the search admits, and adds the notes on those.
    pub fn narrowed(mut self, search: Search) -> Result<Self> {
        let (mut notes, mut lacks_users) = (Vec::new(), false);
        self.changes(|place, change| {
            let (table, user) = (&self.tables[place], self.user_of(place, &change)?);
            lacks_users |= user.is_none() && search.admits(change.committed_micros, search.user.as_deref());
            if search.admits(change.committed_micros, user.as_deref()) {
                change.erased.iter().for_each(|it| table.erasures.note(it.erasure, &mut notes));
            }
            Ok(())
        })?;
        if lacks_users && search.user.is_some() {
            notes.push("The history does not say who made some changes, and those are left out.".into());
        }
        self.notes.append(&mut notes);
        Ok(Self { search, ..self })
    }

    fn user_of(&self, place: usize, change: &Change) -> Result<Option<String>> {
        if change.user.is_some() { Ok(change.user.clone()) } else { self.users.of(&self.tables[place], change) }
    }

    pub fn each(&self, mut each: impl FnMut(&ListedChange) -> Result<()>) -> Result<()> {
        self.changes(|place, change| {
            let (table, user) = (&self.tables[place], self.user_of(place, &change)?);
            if !self.search.admits(change.committed_micros, user.as_deref()) {
                return Ok(());
            }
            each(&ListedChange {
                change_seq: change.seq.to_string(),
                transaction: plain_id(&change.transaction),
                committed_micros: change.committed_micros,
                user,
                table: table.name.to_string(),
                operation: change.operation,
                cells: change.cells(table).map(|(_, cell)| cell).collect(),
            })
        })
    }
}
