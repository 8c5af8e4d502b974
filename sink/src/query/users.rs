//! Who made a change, from the ACD table.

use foldhash::HashMap;
use txtrail_runtime::Result;
use txtrail_schemas::{Kind, Row, Stamps, Value};

use super::changes::{Change, Operation};
use super::table::{Table, field};
use crate::plan::history::acd;
use crate::plan::{ChangeSeq, NewColumn, Query};
use crate::spool::{Spool, sort_key};
use crate::sql::driver::SqlRead;
use crate::sql::{Reader, text_at};

/// Which of an ACD table's rows to read.
pub(super) enum UserFilter<'a> {
    /// The rows with these values, at places in `Table::columns`.
    Values(&'a [(usize, Row)]),
    Truncates,
    Transaction(&'a str),
}

pub(super) struct Users {
    /// For each table and transaction, the places at which the user changes. Truncates are kept apart.
    runs: Spool,
    /// The number of the first change, of transactions that have several users.
    firsts: HashMap<String, Option<u64>>,
}

/// Spells a transaction's id as a change table has it.
pub(super) fn hex_id(id: &str) -> String {
    String::from_utf8_lossy(&Stamps::new(id, 0, 0).hex_id).into_owned()
}

fn key(table: &Table, transaction: &str, is_truncate: bool) -> Vec<u8> {
    sort_key([Value::Integer(table.record.definition.id), Value::text(transaction), Value::Boolean(is_truncate)])
}

impl Users {
    pub(super) fn new() -> Result<Self> {
        let runs = Spool::new()?;
        runs.index().map(|()| Self { runs, firsts: HashMap::default() })
    }

    pub(super) fn of(&self, table: &Table, change: &Change) -> Result<Option<String>> {
        // Without the transaction's first number, none of several users is named.
        let place = match self.firsts.get(&change.transaction) {
            Some(first) => first.map_or(0, |first| (change.seq.number + 1).saturating_sub(first) as i64),
            None => i64::MAX,
        };
        let mut user = None;
        self.runs.find(&key(table, &change.transaction, change.operation == Operation::Truncate), |run| {
            let run = Row::from_encoded(run.to_vec());
            if let [Value::Integer(from), name] = run.values().collect::<Vec<_>>()[..]
                && from <= place
            {
                user = name.to_text(Kind::Text);
            }
            Ok(())
        })?;
        Ok(user)
    }

    pub(super) async fn read(&mut self, target: &mut dyn SqlRead, table: &Table, filter: UserFilter<'_>) -> Result<()> {
        let Some(placed) = &table.record.acd else { return Ok(()) };
        let Some(structure) = target.inspect(&placed.name).await? else { return Ok(()) };
        let find = |column: &NewColumn| field(&placed.name, &structure, column).map(|(_, field)| field);
        let headers = acd::headers(&target.dialect().naming);
        let headers: Vec<_> = headers.iter().map(find).collect::<Result<_>>()?;
        let mut tests = Vec::new();
        match filter {
            UserFilter::Truncates => tests.push((headers[4].clone(), Value::text("T"))),
            UserFilter::Transaction(id) => tests.push((headers[0].clone(), Value::text(id))),
            UserFilter::Values(values) => {
                for (place, value) in values {
                    let Some(column) = placed.column(table.columns[*place].column.id) else { return Ok(()) };
                    let column = NewColumn::of(&table.record.definition, column);
                    tests.push((find(&column)?, value.values().next().unwrap_or(Value::Null)));
                }
            }
        }
        let tests = tests.iter().map(|(field, value)| field.is(*value)).collect();
        let mut last = None;
        let mut keep = |row: &[u8]| {
            let row = Row::from_encoded(row.to_vec());
            let [_, place, _, user, kind] = row.values().collect::<Vec<_>>()[..] else { return Ok(()) };
            let id = hex_id(&text_at(&row, 0));
            let run = (id.clone(), user.to_text(Kind::Text), kind == Value::text("T"));
            if last.as_ref().is_some_and(|(other, name, _)| *other == id && *name != run.1) {
                self.firsts.insert(id.clone(), None);
            }
            if last.as_ref() != Some(&run) {
                self.runs.add(&key(table, &id, run.2), Row::new([place, user]).encoded())?;
                last = Some(run);
            }
            Ok(())
        };
        target.scan(&Query { tests, order: &headers[..2], ..Query::new(&placed.name, &headers) }, &mut keep).await
    }

    /// Reads where the transactions with several users begin. It comes after the last `read`.
    pub(super) async fn read_firsts(&mut self, reader: &mut Reader) -> Result<()> {
        if self.firsts.is_empty() {
            return Ok(());
        }
        let (store, target) = reader.parts();
        let wanted = store.transactions().fields(&["txid", "change_seq"]);
        let mut keep = |row: &[u8]| {
            let row = Row::from_encoded(row.to_vec());
            if let Some(first) = self.firsts.get_mut(&hex_id(&text_at(&row, 0))) {
                *first = Some(ChangeSeq::stored(&text_at(&row, 1))?.number);
            }
            Ok(())
        };
        target.scan(&store.transactions().query(&wanted, None), &mut keep).await
    }
}
