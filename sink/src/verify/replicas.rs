//! What `verify` needs of a destination.

use std::rc::Rc;

use async_trait::async_trait;
use txtrail_runtime::config::{OnTruncate, SinkConfig};
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::snapshot::{EachRow, Since, SnapshotReader};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Change, ChangeKind, Definition, Row, TableName, Value};

use super::digest::Difference;
use super::hasher::Hasher;
use crate::destination::{Checkpoint, Stored};
use crate::plan::{Field, Losses, Query, Structure, TableRecord};
use crate::shaping::TableShape;

/// After any error, `connect` comes next. A transient one may only mean that the moment was bad.
#[async_trait(?Send)]
pub(crate) trait Replicas {
    /// Reads what the sink has stored, with its notes. Gives None if it has applied nothing yet.
    async fn connect(&mut self) -> Result<Option<(Stored, ProducerState)>>;

    /// Lets go of all that it holds.
    fn disconnect(&mut self);

    /// Takes a snapshot, and returns the checkpoint that it stands at. This fails if the subject's records have
    /// changed.
    async fn hold(&mut self, subject: &Subject) -> Result<Checkpoint>;

    /// Takes a snapshot of the replica alone, which may stand at any checkpoint.
    async fn hold_rows(&mut self, subject: &Subject) -> Result<()>;

    async fn open(&mut self, record: &TableRecord) -> Result<Replica>;

    async fn scan(&mut self, query: &Query<'_>, each: &mut EachRow<'_>) -> Result<()>;

    /// Ends the snapshot.
    async fn release(&mut self) -> Result<()>;

    /// Gives the rows that differ the values that the source had at the sink's checkpoint, in one transaction.
    async fn repair(
        &mut self,
        source: &mut dyn SnapshotReader,
        subject: &Subject,
        hasher: &Hasher,
        differences: &[Difference],
    ) -> Result<Repaired>;
}

/// A replica, as a destination has it.
pub(crate) struct Replica {
    pub name: TableName,
    /// Its column for each of the source's.
    pub fields: Vec<Field>,
    pub structure: Structure,
    pub losses: Losses,
    /// For each column whose values may come back in another form than the log has, what becomes of one.
    pub round_trips: Vec<Option<RoundTrip>>,
    /// Each query reads the whole table, however few rows it finds.
    pub lacks_indexes: bool,
}

/// Appends a value as it would be read back, and tells whether it could.
pub(crate) type RoundTrip = Rc<dyn Fn(Value, &mut Vec<u8>) -> bool>;

impl Replica {
    /// Makes the query for the rows that have the values of `like`, where it has any.
    pub(crate) fn query_like<'a>(&'a self, like: &'a Row, folded: bool) -> Query<'a> {
        let tests = self.fields.iter().zip(like.values()).filter(|(_, value)| *value != Value::Unchanged);
        Query {
            tests: tests.map(|(field, value)| field.is(value)).collect(),
            folded,
            ..Query::new(&self.name, &self.fields)
        }
    }
}

#[derive(Default)]
pub(crate) struct Repaired {
    pub rows: u64,
    /// Foreign keys or triggers may have changed other rows.
    pub spreads: bool,
    /// Why the target refused one.
    pub refusal: Option<Error>,
}

/// A table that is to be compared.
pub(crate) struct Subject {
    /// The record of its live replica, then those of the tables that cascades come to it through.
    pub records: Vec<TableRecord>,
    /// The rules of each of those tables.
    pub shapes: Vec<TableShape>,
    pub replica: TableName,
}

impl Subject {
    pub(crate) fn table(&self) -> &Definition {
        self.records[0].definition.source()
    }

    /// Returns the table as the source has it, before the sink's rules.
    pub(crate) fn raw(&self) -> &Definition {
        self.shapes[0].raw()
    }

    /// Tells whether the replica's keys are the source's own, so that the source can find rows by them.
    pub(crate) fn has_raw_key(&self) -> bool {
        let masks = &self.shapes[0].provenance().masks;
        self.raw().key_columns().all(|column| !masks.contains_key(&column.id))
    }

    /// Hands `each` what the rules leave of one of the source's rows.
    pub(crate) fn shape_row(&self, raw: &[u8], each: impl FnOnce(&[u8]) -> Result<()>) -> Result<()> {
        if self.shapes[0].is_raw() {
            return each(raw);
        }
        let row = self.shapes[0].row(Row::from_encoded(raw.into())).map_err(|_| unfollowed())?;
        row.map_or(Ok(()), |row| each(row.encoded()))
    }

    pub(crate) fn tables(&self) -> Vec<Definition> {
        self.records.iter().map(|record| record.definition.source().clone()).collect()
    }

    /// Reads the changes after the checkpoint that the source's snapshot holds, as the rules leave them.
    pub(crate) async fn changes(
        &self,
        source: &mut dyn SnapshotReader,
        sink: &SinkConfig,
        checkpoint: &Checkpoint,
    ) -> Result<Vec<Change>> {
        let (bookmark, offset) = (&*checkpoint.head.bookmark, checkpoint.offset);
        let tables: Vec<_> = self.shapes.iter().map(|shape| shape.raw().clone()).collect();
        let mut changes = source.changes(&Since { sink: &sink.name, bookmark, offset, tables: &tables }).await?;
        changes.retain(|change| change.kind != ChangeKind::Truncate || sink.on_truncate != OnTruncate::Ignore);
        if self.shapes.iter().all(TableShape::is_raw) {
            return Ok(changes);
        }
        let mut shaped = Vec::new();
        for change in changes {
            let shape = self.shapes.iter().find(|it| it.raw().id == change.table && change.kind != ChangeKind::Cascade);
            shaped.extend(shape.ok_or_else(unfollowed)?.change(change).map_err(|_| unfollowed())?);
        }
        Ok(shaped)
    }
}

fn unfollowed() -> Error {
    Error::transient("a change is on its way whose outcome under the sink's rules is not known")
        .help("let the sink catch up")
}
