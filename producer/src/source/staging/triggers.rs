//! What an engine's triggers have to tell the code that all staging tables share.

use std::rc::Rc;

use async_trait::async_trait;
use tokio::sync::watch;
use txtrail_runtime::Result;
use txtrail_schemas::{ChangeKind, Definition, TableId, TableName};

use super::lines::Staged;
use crate::capture::{Feed, Link, Range};
use crate::source::{Marker, Nullability, Permit};

/// A staged operation, in the terms of its table's definition.
pub(crate) struct Encoded {
    pub table: Rc<Definition>,
    pub kind: ChangeKind,
    /// The old and the new row, as `Value::put` writes them. One that is absent is empty.
    pub rows: [Vec<u8>; 2],
    /// What `Triggers::sees` knows it by: its transaction's id, or its own number.
    pub stamp: Option<u64>,
    pub order: RowOrder,
    /// It was made by a trigger, and so may have been staged ahead of its turn by any distance.
    pub nested: bool,
    /// The foreign keys that it set to work, in a database where those fire no triggers.
    pub cascades: Option<Rc<[Link]>>,
}

/// What tells the true order of a transaction's operations on one row.
#[derive(Clone, Copy)]
pub(crate) enum RowOrder {
    /// The database always stages them in it.
    Given,
    /// An operation's old values are the new ones of that before it.
    Values,
    /// Likewise with these numbers for the old and the new row, which the transaction uses for no other.
    Versions([u64; 2]),
}

pub(crate) enum Decoded {
    Change(Encoded),
    /// Its table is not captured, or a load will make up for it.
    Skip,
    /// It needs `Triggers::prepare` first.
    Unprepared,
}

/// A database's triggers, and the tables that have them.
///
/// A definition is staged like an operation, in the transaction or under the lock that made it true, and so reaches
/// the log between the operations of the old shape and those of the new.
#[async_trait(?Send)]
pub(crate) trait Triggers {
    /// Reports, into a session's first transaction, what differs from the last session.
    fn begin(&mut self, feed: &mut Feed) -> Result<()>;

    /// Decodes an `Object::Table`. Earlier operations may still wait for their turn.
    fn decode(&mut self, staged: &Staged, kind: ChangeKind) -> Result<Decoded>;

    /// Takes an `Object::Definition`, or an operation that asked for this. All before it is published.
    async fn prepare(&mut self, staged: &Staged, feed: &mut Feed) -> Result<()>;

    /// Tells whether the snapshot of a table that was read in one piece sees the operation with this stamp.
    fn sees(&self, snapshot: &str, stamp: u64) -> bool;

    /// Does as `Source::survey`, and makes the triggers that are missing or outdated.
    async fn survey(&mut self, markers: &Markers, feed: &mut Feed, outdated: bool) -> Result<bool>;

    /// Does as `Source::nullability`.
    async fn nullability(&mut self, tables: &[TableName]) -> Result<Nullability>;

    /// Does as `Source::permit`. Only visible rows are claimed, so every later snapshot sees all that is published.
    fn permit(&mut self, table: TableId, range: &Range, feed: &mut Feed) -> Result<Option<Permit>>;
}

/// Hands out markers. One is passed once all that was committed before it is published, whatever the rules' intervals.
#[derive(Default)]
pub(crate) struct Markers {
    last: watch::Sender<Marker>,
    passed: Marker,
}

impl Markers {
    pub(crate) fn mark(&self) -> Marker {
        self.last.send_modify(|last| last.0 += 1);
        *self.last.borrow()
    }

    pub(crate) fn has_passed(&self, marker: Marker) -> bool {
        self.passed >= marker
    }

    pub(super) fn subscribe(&self) -> watch::Receiver<Marker> {
        self.last.subscribe()
    }

    pub(super) fn pass(&mut self, marker: Marker) {
        self.passed = marker;
    }
}
