//! Reads the keys of one history table as steps, and makes the statements that erase its rows.

use std::rc::Rc;

use txtrail_runtime::Result;
use txtrail_runtime::config::{OutputKind, SinkConfig};
use txtrail_schemas::{Column, Kind, TableName, Value, cells};

use crate::erasure::{Image, Images, Lives, Reach, Step, Subject};
use crate::plan::history::headers;
use crate::plan::versions::VersionsState;
use crate::plan::{Action, Expect, Field, NewColumn, Query, ReplicaState, Statement, TableRecord, TargetTable};
use crate::query::{field, typed_value};
use crate::sql::driver::SqlRead;

pub(super) struct HistoryTable {
    pub name: TableName,
    output: OutputKind,
    /// The headers that are read: those that tell a key's rows apart, and then the time.
    headers: Vec<Field>,
    /// For each column of the key, the fields that may have its value.
    keys: Vec<Vec<Field>>,
    pub erased: Vec<Field>,
    images: Images,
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
        let TableRecord { versioning, state, .. } = subject.record;
        let images = Images::new(settings, output);
        let headers = images.header_places().iter().map(|&place| find(&all[place])).collect::<Result<_>>()?;
        let places = |family| Vec::from_iter(subject.key_places(family, table).into_iter().filter_map(stored));
        let keys: Vec<_> = subject.key_columns.iter().map(places).collect();
        let erased = table.columns.iter().filter(|it| subject.erases(it)).filter_map(stored);
        Ok(keys.iter().all(|fields| !fields.is_empty()).then(|| Self {
            name: table.name.clone(),
            output,
            headers,
            keys,
            erased: erased.filter(|field| !field.column.generated).collect(),
            images,
            is_current: versioning.state == VersionsState::Current
                && versioning.has_open_period()
                && *state != ReplicaState::Retired,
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
            let Some(Image { mut step, micros }) = self.images.read(&texts)? else { return Ok(()) };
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
