//! Gathers the outcomes of successive transactions into a few statements.

use std::rc::Rc;

use foldhash::HashMap;
use txtrail_schemas::{Row, Value, put_change_seq, put_timestamp};

use super::net::Outcome;
use super::table::{Identity, VersionsTable};
use crate::plan::columns::adapt_writes;
use crate::plan::entry::{LARGE_ROW_BYTES, Moment};
use crate::plan::statement::{Statement, Write};

struct Version {
    row: Row,
    from: Moment,
    number: u64,
    to_micros: Option<i64>,
}

pub(crate) struct Timeline {
    table: Rc<VersionsTable>,
    /// The stored versions that end, and when.
    closed: Vec<(Row, i64)>,
    amended: Vec<Row>,
    opened: Vec<Version>,
    /// The places of the opened versions that still hold. A key is here also once its stored version is closed.
    present: HashMap<Identity, Vec<usize>>,
}

impl Timeline {
    pub(crate) fn new(table: &Rc<VersionsTable>) -> Self {
        let (closed, amended, opened, present) = Default::default();
        Self { table: table.clone(), closed, amended, opened, present }
    }

    pub(crate) fn add(&mut self, outcome: Outcome, at: Moment) {
        let at = Moment { micros: self.table.time_of(at), ..at };
        match outcome {
            Outcome::Close(row) => {
                let identity = self.table.identity(&row);
                match self.present.get_mut(&identity).map(Vec::pop) {
                    Some(Some(place)) => self.opened[place].to_micros = Some(at.micros),
                    Some(None) if self.table.is_keyed() => {}
                    _ => {
                        self.present.entry(identity).or_default();
                        self.closed.push((row, at.micros));
                    }
                }
            }
            Outcome::Open { row, number } => {
                self.present.entry(self.table.identity(&row)).or_default().push(self.opened.len());
                self.opened.push(Version { row, from: at, number, to_micros: None });
            }
            Outcome::Amend(row) => self.amended.push(row),
        }
    }

    /// Plans the writes. The stored versions are closed first, while they are the only present ones.
    pub(crate) fn into_writes(self) -> Vec<Write> {
        let (table, mut writes, mut text) = (&self.table, Vec::new(), Vec::new());
        for (row, micros) in &self.closed {
            let (statement, places) = table.closing(row);
            let out = add_row(&mut writes, statement, row);
            row.put_places(places, out);
            put_time(out, Some(*micros), &mut text);
        }
        for row in &self.amended {
            row.put_places(&table.amended_places, add_row(&mut writes, &table.amend, row));
        }
        for Version { row, from, number, to_micros } in &self.opened {
            let out = add_row(&mut writes, &table.layout.insert, row);
            put_time(out, Some(from.micros), &mut text);
            put_time(out, *to_micros, &mut text);
            text.clear();
            put_change_seq(&mut text, from.clock_micros, *number);
            Value::Text(&text).put(out);
            table.layout.put_data(out, row, None);
        }
        adapt_writes(&mut writes);
        writes
    }
}

/// Returns the buffer for one more row. A large one has a write to itself, which a driver sends in pieces.
fn add_row<'a>(writes: &'a mut Vec<Write>, statement: &Rc<Statement>, row: &Row) -> &'a mut Vec<u8> {
    if row.encoded().len() >= LARGE_ROW_BYTES || writes.last().is_some_and(Write::has_large_rows) {
        writes.push(Write::new(statement));
    }
    Write::last_of(writes, statement).add_row()
}

/// Appends a time. `text` is room to work in.
pub(super) fn put_time(out: &mut Vec<u8>, micros: Option<i64>, text: &mut Vec<u8>) {
    text.clear();
    micros.into_iter().for_each(|micros| put_timestamp(text, micros));
    if micros.is_some() { Value::Text(text) } else { Value::Null }.put(out);
}
