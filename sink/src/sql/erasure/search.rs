//! Finds all that one table's history, parked changes and events have of a row. It only reads.
//!
//! Each history table is asked for the key. Only if that shows a change of key is it read once more, whole.

use txtrail_runtime::Result;
use txtrail_runtime::config::{OutputKind, SinkConfig};
use txtrail_runtime::erasure::Erasure;
use txtrail_schemas::{Row, TableName};

use super::history::{HistoryTable, Holder};
use super::texts;
use crate::erasure::{Key, Lives, Reach, Side, Step, Subject, point};
use crate::plan::{ChangeSeq, Write};
use crate::sql::driver::SqlRead;
use crate::sql::parking::{ErrorTables, KeyColumn, ParkedChange, ParkedKeys};
use crate::sql::store::{Store, text_at};

/// What a search reads through.
#[derive(Clone, Copy)]
pub(super) struct Search<'a> {
    pub settings: &'a SinkConfig,
    pub store: &'a Store,
    pub errors: Option<&'a ErrorTables>,
    pub subject: &'a Subject<'a>,
    pub erasure: &'a Erasure,
    /// The last change that the erasure is about, if the history has later ones.
    pub last_change: Option<u64>,
}

pub(super) struct Found {
    pub tables: Vec<HistoryTable>,
    pub holders: Vec<Holder>,
    pub lives: Lives,
    pub parked: Vec<ParkedChange>,
    /// Cuts the events that quote the row.
    pub events: Write,
}

impl Found {
    /// Counts the rows of each history table.
    pub(super) fn rows(&self) -> Result<Vec<(TableName, u64)>> {
        self.tables.iter().enumerate().map(|(at, table)| Ok((table.name.clone(), self.lives.count(at)?))).collect()
    }
}

impl Search<'_> {
    /// With `Reach::Table`, no value of the key is sent to the target.
    pub(super) async fn run(self, target: &mut dyn SqlRead, mut reach: Reach) -> Result<Found> {
        let (subject, record, mut tables) = (self.subject, self.subject.record, Vec::new());
        let outputs = [OutputKind::Ct, OutputKind::Acd, OutputKind::Versions];
        for (output, table) in outputs.into_iter().zip([&record.ct, &record.acd, &record.versions]) {
            let Some(table) = table else { continue };
            tables.extend(HistoryTable::open(target, self.settings, subject, (output, table)).await?);
        }
        let parked = self.read_parked(target).await?;
        let mut keys = Vec::from_iter([subject.key.clone()].into_iter().chain(subject.former_key.clone()));
        if keys.len() > 1 || !tables.iter().all(HistoryTable::has_key_in_one_place) {
            reach = Reach::Table;
        }
        let (mut lives, mut holders) = self.read_tables(target, &tables, reach).await?;
        if reach == Reach::Key {
            // The target may spell the key otherwise than the user has.
            keys.extend(lives.keys()?.into_iter().filter(|key| *key != subject.key));
            let is_given = |key: &Option<Key>| key.as_ref().is_some_and(|key| keys.contains(key));
            let moves = |it: &ParkedKeys| it.is_move() && it.keys.iter().any(is_given);
            if lives.has_lone_halves()? || parked.iter().any(moves) {
                (lives, holders) = self.read_tables(target, &tables, Reach::Table).await?;
                reach = Reach::Table;
            }
        }
        let needs_order = reach == Reach::Table || self.last_change.is_some() || lives.has_recent_steps()?;
        if needs_order && lives.has_unplaced_steps()? {
            self.place_transactions(target, &lives).await?;
        }
        parked
            .iter()
            .try_for_each(|it| add_parked(&lives, it, (tables.len(), tables.iter().all(HistoryTable::has_versions))))?;
        if subject.is_unique() {
            lives.take_rows(&keys)?
        } else {
            lives.take_images(&keys)?
        }

        let mut own = Vec::new();
        for ParkedKeys { change, .. } in parked {
            own.extend(lives.has_change(change.number)?.then_some(change));
        }
        let events = texts::plan(target, self.store, subject, &lives).await?;
        Ok(Found { tables, holders, lives, parked: own, events })
    }

    async fn read_tables(
        self,
        target: &mut dyn SqlRead,
        tables: &[HistoryTable],
        reach: Reach,
    ) -> Result<(Lives, Vec<Holder>)> {
        let (lives, mut holders) = (Lives::new(self.last_change)?, Vec::new());
        for (origin, table) in tables.iter().enumerate() {
            let subject = (self.subject, self.erasure.asked_micros);
            table.read(target, subject, (origin, reach), (&lives, &mut holders)).await?;
        }
        Ok((lives, holders))
    }

    /// Puts the ACD rows in order, which only `transactions` can.
    async fn place_transactions(self, target: &mut dyn SqlRead, lives: &Lives) -> Result<()> {
        let (own, wanted) = (self.store.transactions(), self.store.transactions().fields(&["txid", "change_seq"]));
        let mut place = |row: &[u8]| {
            let row = Row::from_encoded(row.to_vec());
            lives.place(&text_at(&row, 0), ChangeSeq::stored(&text_at(&row, 1))?.number)
        };
        target.scan(&own.query(&wanted, None), &mut place).await
    }

    async fn read_parked(self, target: &mut dyn SqlRead) -> Result<Vec<ParkedKeys>> {
        let (Some(errors), table) = (self.errors, self.subject.definition()) else { return Ok(Vec::new()) };
        let key = self.subject.key_columns.iter().map(|family| {
            let kind = family.id.and_then(|id| table.column(id)).map(|it| it.data_type.kind).unwrap_or_default();
            KeyColumn { id: family.id, name: &family.name, kind }
        });
        errors.read_keys(target, table, &key.collect::<Vec<_>>()).await
    }
}

/// Adds a parked change's images. One that a replica lacks may have absorbed earlier ones, so it says where a row went only
/// if no history table does.
fn add_parked(
    lives: &Lives,
    ParkedKeys { change, keys }: &ParkedKeys,
    (origin, is_alone): (usize, bool),
) -> Result<()> {
    for (side, key) in [Side::Old, Side::New].into_iter().zip(keys) {
        let Some(key) = key.clone() else { continue };
        let (point, pair) = (point(change.number, side), Some(change.stored_number.to_string()));
        let is_certain = change.for_history || is_alone;
        let is_edge = is_certain && change.operation != "update";
        lives.add(Step { key, point, is_edge, is_certain, origin, pair, ..Step::default() })?;
    }
    Ok(())
}
