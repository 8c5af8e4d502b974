//! Reads the keys of one history table as steps, and makes the statements that erase its rows.

use std::rc::Rc;

use txtrail_runtime::Result;
use txtrail_runtime::config::{KeyUpdate, OutputKind, SinkConfig};
use txtrail_schemas::{Column, Kind, TableName, Value, cells};

use super::lives::{Lives, Side, Step, point};
use super::subject::Subject;
use crate::plan::history::headers;
use crate::plan::versions::VersionsState;
use crate::plan::{
    Action, ChangeSeq, Expect, Field, NewColumn, Query, ReplicaState, Statement, TableRecord, TargetTable,
};
use crate::query::{field, stored_time, typed_value};
use crate::sql::driver::SqlRead;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Reach {
    /// Only the rows that have the given key.
    Key,
    Table,
}

pub(super) struct HistoryTable {
    pub name: TableName,
    output: OutputKind,
    /// The headers that are read: those that tell a key's rows apart, and then the time.
    headers: Vec<Field>,
    /// For each column of the key, the fields that may have its value.
    keys: Vec<Vec<Field>>,
    pub erased: Vec<Field>,
    has_before_images: bool,
    /// A change of key is written as a delete and an insert, and no other table shows it.
    splits_moves: bool,
    /// Its present versions follow the source, and so stay as the replica's rows do.
    is_current: bool,
}

/// One way to a history table's rows: the fields that have their key.
#[derive(Clone, PartialEq)]
pub(super) struct Holder {
    pub table: usize,
    choices: Vec<usize>,
    /// How many of the first headers do not help to find them: a present version has no end.
    skipped: usize,
}

/// What a row's headers say.
struct Image {
    step: Step,
    micros: i64,
}

impl HistoryTable {
    /// Gives None if the table is missing, or has no column for some part of the key.
    pub(super) async fn open(
        target: &mut dyn SqlRead,
        settings: &SinkConfig,
        subject: &Subject<'_>,
        (output, table): (OutputKind, &TargetTable),
    ) -> Result<Option<Self>> {
        let Some(structure) = target.inspect(&table.name).await? else { return Ok(None) };
        let find = |column: &NewColumn| field(&table.name, &structure, column).map(|(_, field)| field);
        let stored = |column: &Column| find(&NewColumn::of(subject.definition(), column)).ok();
        let all = headers(settings, &target.dialect().naming, output);
        let places: &[usize] = match output {
            OutputKind::Ct => &[0, 1, 6],
            OutputKind::Acd => &[0, 1, 4, 2],
            _ => &[1, 2, 0],
        };
        let TableRecord { versioning, state, .. } = subject.record;
        let headers = places.iter().map(|&place| find(&all[place])).collect::<Result<_>>()?;
        let places = |family| Vec::from_iter(subject.key_places(family, table).into_iter().filter_map(stored));
        let keys: Vec<_> = subject.key_columns.iter().map(places).collect();
        let erased = table.columns.iter().filter(|it| subject.erases(it)).filter_map(stored);
        let (has_before_images, writes_ct) = (settings.ct.before_images, settings.writes(OutputKind::Ct));
        Ok(keys.iter().all(|fields| !fields.is_empty()).then(|| Self {
            name: table.name.clone(),
            output,
            headers,
            keys,
            erased: erased.filter(|field| !field.column.generated).collect(),
            has_before_images,
            is_current: versioning.state == VersionsState::Current
                && versioning.has_open_period()
                && *state != ReplicaState::Retired,
            splits_moves: settings.acd.key_update == KeyUpdate::DeleteAdd && !(writes_ct && has_before_images),
        }))
    }

    pub(super) fn has_versions(&self) -> bool {
        self.output == OutputKind::Versions
    }

    /// Tells whether a query by the key finds all the rows that have it.
    pub(super) fn has_key_in_one_place(&self) -> bool {
        self.keys.iter().all(|fields| fields.len() == 1)
    }

    /// Adds a step for each row. `origin` is its number among the tables.
    pub(super) async fn read(
        &self,
        target: &mut dyn SqlRead,
        (subject, asked_micros): (&Subject<'_>, i64),
        (origin, reach): (usize, Reach),
        (lives, holders): (&Lives, &mut Vec<Holder>),
    ) -> Result<()> {
        let wanted: Vec<_> = self.headers.iter().chain(self.keys.iter().flatten()).cloned().collect();
        let mut values = Vec::new();
        for (fields, text) in self.keys.iter().zip(&subject.key).filter(|_| reach == Reach::Key) {
            let (name, data_type) = (fields[0].column.name.clone(), (*fields[0].values).clone());
            let column = Column { id: 0, name, data_type, fill: None, expression: None };
            values.push((&fields[0], typed_value(&column, text)?));
        }
        let tests = values.iter().filter_map(|(field, row)| Some(field.is(row.values().next()?))).collect();
        let mut add = |row: &[u8]| {
            let cells: Vec<_> = cells(row).collect();
            let (headers, mut rest) = cells.split_at(self.headers.len());
            let texts: Vec<_> = headers.iter().map(|(it, _)| it.to_text(Kind::Text).unwrap_or_default()).collect();
            let Some(Image { mut step, micros }) = self.image(&texts)? else { return Ok(()) };
            let is_present = self.output == OutputKind::Versions && headers[0].0 == Value::Null;
            let mut holder = Holder { table: origin, choices: Vec::new(), skipped: is_present.into() };
            for fields in &self.keys {
                let own = rest.split_off(..fields.len()).unwrap_or_default();
                let Some(choice) = own.iter().position(|(value, _)| *value != Value::Null) else { return Ok(()) };
                step.key.extend(own[choice].0.to_text(fields[choice].values.kind));
                if self.output != OutputKind::Ct {
                    step.stored_key.extend_from_slice(own[choice].1);
                    holder.choices.push(choice);
                }
            }
            step.locator =
                headers[holder.skipped..self.locators().len()].iter().flat_map(|(_, bytes)| *bytes).copied().collect();
            if !holders.contains(&holder) {
                holders.push(holder.clone());
            }
            let stays = self.erased.is_empty() || is_present && self.is_current;
            let holder = holders.iter().position(|it| *it == holder).filter(|_| !stays);
            lives.add(Step { origin, holder, is_recent: micros > asked_micros, ..step })
        };
        let query = Query { tests, estimated_rows: Some(u64::MAX), ..Query::new(&self.name, &wanted) };
        target.scan(&query, &mut add).await
    }

    fn locators(&self) -> &[Field] {
        &self.headers[..self.headers.len() - 1]
    }

    fn image(&self, headers: &[String]) -> Result<Option<Image>> {
        let (step, time) = match (self.output, headers) {
            (OutputKind::Ct, [seq, letter, time]) => {
                let (side, is_edge) = match &**letter {
                    "I" => (Side::New, true),
                    "D" => (Side::Old, true),
                    "B" => (Side::Old, false),
                    "U" => (Side::New, false),
                    _ => return Ok(None),
                };
                let (point, pair) = (point(ChangeSeq::stored(seq)?.number, side), Some(seq.clone()));
                let is_half = !is_edge && self.has_before_images;
                (Step { point, is_edge, is_certain: true, is_half, pair, ..Step::default() }, time)
            }
            (OutputKind::Versions, [_, seq, time]) => {
                (Step { point: point(ChangeSeq::stored(seq)?.number, Side::New), ..Step::default() }, time)
            }
            (_, [txid, place, letter, time]) => {
                let (side, is_edge) = match &**letter {
                    "A" => (Side::New, true),
                    "D" => (Side::Old, true),
                    "B" => (Side::Old, false),
                    "C" => (Side::New, false),
                    _ => return Ok(None),
                };
                let point = point(place.parse::<u64>().unwrap_or(1).saturating_sub(1), side);
                let (pair, txid) = (Some(format!("{place} {txid}")), Some(txid.clone()));
                (Step { point, is_edge, is_half: !is_edge || self.splits_moves, pair, txid, ..Step::default() }, time)
            }
            _ => return Ok(None),
        };
        Ok(Some(Image { step, micros: stored_time(time).unwrap_or(0) }))
    }

    /// Tells whether one statement may erase all rows of a key. Only an ACD table has an index for that.
    pub(super) fn finds_keys(&self) -> bool {
        self.output == OutputKind::Acd
    }

    /// Makes the statement that erases a holder's rows by their key and, `with_locator`, their headers.
    pub(super) fn statement(&self, holder: &Holder, with_locator: bool) -> Rc<Statement> {
        let key = self.keys.iter().zip(&holder.choices).map(|(fields, &choice)| &fields[choice]);
        let by = key.chain(self.locators()[holder.skipped..].iter().filter(|_| with_locator)).cloned().collect();
        let statement = Statement::new(&self.name, Action::Update(Expect::Any), by, self.erased.clone());
        Rc::new(Statement { in_order: !self.finds_keys(), ..statement })
    }
}
