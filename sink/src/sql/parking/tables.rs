//! Reads and writes `ReplicatedRowsErrors`, with a row for each parked change, and `ShadowValuesErrors`, with its values.

use serde::Serialize;
use txtrail_runtime::{Error, Result, now_micros};
use txtrail_schemas::{Kind, Row, TableId, Value, put_timestamp};
use uuid::Uuid;

use super::history::HistoryHeaders;
use crate::plan::history::acd;
use crate::plan::{Action, Entry, Expect, NewColumn, Write};
use crate::sql::driver::{SqlRead, SqlWrite};
use crate::sql::store::{OwnTable, Owner, TableSpec, text_at};

pub(super) const COLUMNS_A_LINE: usize = 55;
const VERSION: i64 = 1;
/// The version of a change that the history lacks, which an earlier txtrail would take for the replica's alone.
const HISTORY_VERSION: i64 = 2;
/// The operations, in the order of their `OperationType`, which starts at 1.
const OPERATIONS: [&str; 5] = ["insert", "update", "delete", "call", "truncate"];

/// A row of `ReplicatedRowsErrors`.
#[derive(Clone, Serialize)]
pub struct ParkedChange {
    pub number: u64,
    /// The table, or the method of a call.
    pub table: String,
    pub operation: &'static str,
    pub transaction_id: String,
    pub error: String,
    pub error_time: String,
    /// The replica lacks it.
    pub for_replica: bool,
    /// The history lacks it.
    pub for_history: bool,
    /// An erasure has taken some of its values.
    #[serde(skip)]
    pub(crate) is_erased: bool,
    /// Its `OperationNumber`. That is negative for the history's part of a change whose other part has other values.
    #[serde(skip)]
    pub(crate) stored_number: i64,
    #[serde(skip)]
    pub(crate) history: Option<HistoryHeaders>,
    #[serde(skip)]
    pub(crate) table_id: TableId,
    /// The column that each of its values belongs to, whatever that is called by now.
    #[serde(skip)]
    pub(crate) column_ids: Vec<i32>,
}

impl ParkedChange {
    pub(crate) fn is_call(&self) -> bool {
        self.operation == "call"
    }
}

#[derive(Clone, Default)]
pub(crate) struct ParkedValue {
    /// The column's name, unless the source did not send the value.
    pub name: Option<String>,
    pub text: Option<String>,
}

/// What is to be parked: a change of a table, or else a call.
#[derive(Default)]
pub(crate) struct Parked {
    /// The table whose replica lacks it.
    pub table: Option<TableId>,
    pub name: String,
    pub operation: &'static str,
    /// What stands for the key that it takes away, and for the one that it leaves.
    pub pointers: [Option<Uuid>; 2],
    /// The old values and the new.
    pub sides: [Vec<ParkedValue>; 2],
    pub column_ids: Vec<i32>,
    /// The history lacks it, and these are its headers there.
    pub history: Option<HistoryHeaders>,
    /// Another row has its number, so it gets the negative of that.
    pub is_second: bool,
}

/// What the sink keeps in memory of a parked change.
pub(crate) struct Pointers {
    /// The table whose replica lacks it.
    pub table: Option<TableId>,
    pub keys: [Option<Uuid>; 2],
    pub for_history: bool,
}

/// Chooses parked changes.
#[derive(Clone, Copy)]
pub(crate) enum Which<'a> {
    All,
    /// The row with this `OperationNumber`.
    Number(i64),
    Table(TableId),
    /// The change that takes away the key that this pointer stands for.
    Frees(&'a str),
    /// The change that leaves that key.
    Leaves(&'a str),
}

pub(crate) struct ErrorTables {
    pub(super) rows: OwnTable,
    pub(super) values: OwnTable,
}

fn integer_at(row: &Row, place: usize) -> i64 {
    if let Some(Value::Integer(number)) = row.values().nth(place) { number } else { 0 }
}

fn optional(text: &Option<String>) -> Value<'_> {
    text.as_deref().map_or(Value::Null, Value::text)
}

pub(super) fn value_columns() -> impl Iterator<Item = String> {
    ["Name", "Value"].into_iter().flat_map(|prefix| (1..=COLUMNS_A_LINE).map(move |number| format!("{prefix}{number}")))
}

impl ErrorTables {
    /// Opens the tables, and creates those that are missing.
    pub(crate) fn specs() -> [TableSpec; 2] {
        use Kind::{Boolean, Char, Int32, Int64, Text, Timestamp, Uuid};
        let (own, word, name) = (NewColumn::own, |name| NewColumn::text(name, 16), |name| NewColumn::text(name, 256));
        let shared = || [own("OperationNumber", Int64), own("TableId", Int64)].into_iter();
        let rows = [
            own("RefRowPointer", Uuid),
            own("OldRowPointer", Uuid),
            own("Version", Int64),
            own("ColumnIds", Text),
            name("ObjectName"),
            own("OperationType", Int32),
            NewColumn::text("TransactionId", 64),
            own("ErrorMessage", Text),
            own("ErrorTime", Timestamp),
            word("ObjectType"),
            name("ActualObjectName"),
            word("ActualObjectType"),
            own("ProcessingPointer", Uuid),
            word("ReplicationTransferType"),
            name("ToSite"),
            own("UpdateAllColumns", Boolean),
            own("WorkflowList", Text),
            own("Data", Text),
            name("ChangeUser"),
            own("TimeCreated", Timestamp),
        ];
        let line = shared().chain([own("RowPointer", Uuid), own("LineNum", Int32), own("OldNew", Char).sized(1)]);
        let values = line.chain(value_columns().map(|name| own(&name, Text)));
        [
            TableSpec::public("ReplicatedRowsErrors", shared().chain(rows))
                .keyed(1)
                .indexed(&["RefRowPointer", "OldRowPointer"]),
            TableSpec::public("ShadowValuesErrors", values).indexed(&["OperationNumber"]),
        ]
    }

    pub(crate) async fn open(target: &mut dyn SqlWrite, owner: &Owner) -> Result<Self> {
        let [rows, values] = Self::specs();
        Ok(Self {
            rows: OwnTable::open(target, owner, &rows).await?,
            values: OwnTable::open(target, owner, &values).await?,
        })
    }

    pub(crate) async fn find(target: &mut dyn SqlRead, owner: &Owner) -> Result<Option<Self>> {
        let [rows, values] = Self::specs();
        let Some(rows) = OwnTable::find(target, owner, &rows).await? else { return Ok(None) };
        Ok(OwnTable::find(target, owner, &values).await?.map(|values| Self { rows, values }))
    }

    /// Reads each parked change's table, and what stands for its keys.
    pub(crate) async fn read_pointers(&self, target: &mut dyn SqlRead) -> Result<Vec<Pointers>> {
        let rows = self.rows.select(target, &["TableId", "OldRowPointer", "RefRowPointer", "Version"], None).await?;
        let read = |row: &Row| Pointers {
            table: text_at(row, 0).parse().ok(),
            keys: [1, 2].map(|at| text_at(row, at).parse().ok()),
            for_history: integer_at(row, 3) == HISTORY_VERSION,
        };
        Ok(rows.iter().map(read).collect())
    }

    /// Reads the chosen changes, in the order of their numbers.
    pub(crate) async fn read(&self, target: &mut dyn SqlRead, which: Which<'_>) -> Result<Vec<ParkedChange>> {
        let numbers = ["Version", "OperationNumber", "TableId", "OperationType"];
        let columns = [
            &numbers[..],
            &["ColumnIds", "ObjectName", "TransactionId", "ErrorMessage", "ErrorTime", "Data"],
            &["ProcessingPointer"],
        ]
        .concat();
        let (name, field) = (self.rows.name(), |name| self.rows.field(name));
        let test = match which {
            Which::All => None,
            Which::Number(number) => Some(field("OperationNumber").is(Value::Integer(number))),
            Which::Table(table) => Some(field("TableId").is(Value::Integer(table))),
            Which::Frees(pointer) => Some(field("OldRowPointer").is(Value::text(pointer))),
            Which::Leaves(pointer) => Some(field("RefRowPointer").is(Value::text(pointer))),
        };
        let read = |row: &Row| {
            let [version, number, table_id, operation] = [0, 1, 2, 3].map(|at| integer_at(row, at));
            let [ids, table, transaction_id, error, error_time] = [4, 5, 6, 7, 8].map(|at| text_at(row, at));
            if version != VERSION && version != HISTORY_VERSION {
                return Err(Error::stop(format!("{name} has a row of a newer format")).help("upgrade txtrail"));
            }
            let unknown = || Error::stop(format!("{name} has an unknown OperationType"));
            let operation = OPERATIONS.get((operation as usize).wrapping_sub(1)).ok_or_else(unknown)?;
            let history =
                (version == HISTORY_VERSION).then(|| serde_json::from_str::<HistoryHeaders>(&text_at(row, 9)));
            let history =
                history.transpose().map_err(|error| Error::stop(format!("{name} has damaged Data: {error}")))?;
            Ok(ParkedChange {
                number: number.unsigned_abs(),
                table,
                operation,
                transaction_id,
                error,
                error_time,
                for_replica: !text_at(row, 2).is_empty(),
                for_history: history.is_some(),
                is_erased: !text_at(row, 10).is_empty(),
                stored_number: number,
                table_id: history.as_ref().map_or(table_id, |it| it.table),
                history,
                column_ids: serde_json::from_str(&ids).unwrap_or_default(),
            })
        };
        let mut changes: Vec<_> =
            self.rows.select(target, &columns, test).await?.iter().map(read).collect::<Result<_>>()?;
        // A delete has its old key in both columns.
        changes.retain(|change| !matches!(which, Which::Leaves(_)) || change.operation != "delete");
        changes.sort_by_key(|change| change.number);
        Ok(changes)
    }

    /// Reads the old values and the new.
    pub(crate) async fn read_values(
        &self,
        target: &mut dyn SqlRead,
        change: &ParkedChange,
    ) -> Result<[Vec<ParkedValue>; 2]> {
        let names: Vec<_> = value_columns().collect();
        let columns: Vec<_> = ["LineNum", "OldNew"].into_iter().chain(names.iter().map(|it| &**it)).collect();
        let test = self.values.field("OperationNumber").is(Value::Integer(change.stored_number));
        let mut sides = [(); 2].map(|()| vec![ParkedValue::default(); change.column_ids.len()]);
        for line in self.values.select(target, &columns, Some(test)).await? {
            let texts: Vec<_> = line.values().skip(2).map(|value| value.to_text(Kind::Text)).collect();
            let (names, texts) = texts.split_at(COLUMNS_A_LINE);
            let first = (integer_at(&line, 0).max(1) as usize - 1).saturating_mul(COLUMNS_A_LINE);
            let side = sides[usize::from(text_at(&line, 1) == "N")].iter_mut().skip(first);
            for (slot, (name, text)) in side.zip(names.iter().cloned().zip(texts.iter().cloned())) {
                *slot = ParkedValue { name, text };
            }
        }
        Ok(sides)
    }

    pub(crate) fn add<T>(&self, writes: &mut Vec<Write>, entry: &Entry<T>, parked: Parked, sink: &str, error: &str) {
        let (text, null, [old, new]) = (Value::text, Value::Null, parked.pointers);
        let [pointer, old] = [new.or(old), old].map(|pointer| pointer.map(|it| it.to_string()));
        let number = Value::Integer(if parked.is_second { -(entry.number as i64) } else { entry.number as i64 });
        let mut shared = [number, parked.table.map_or(null, Value::Integer), optional(&pointer)];
        let data = parked.history.as_ref().map(|headers| serde_json::to_string(headers).expect("plain data"));
        let version = if data.is_some() { HISTORY_VERSION } else { VERSION };
        let ids = serde_json::to_string(&parked.column_ids).expect("plain data");
        let (mut now, mut created) = (Vec::new(), Vec::new());
        put_timestamp(&mut now, now_micros());
        put_timestamp(&mut created, entry.time_micros());
        let operation = OPERATIONS.iter().take_while(|it| **it != parked.operation).count() as i64 + 1;
        let (name, kind) = (text(&parked.name), text(if parked.operation == "call" { "method" } else { "table" }));
        let own = [optional(&old), Value::Integer(version), text(&ids), name, Value::Integer(operation)];
        let failure = [text(&entry.transaction.id), text(error), Value::Text(&now)];
        let staged = [kind, name, kind, null, text("values"), text(sink), Value::Boolean(true), null, optional(&data)];
        let made = [acd::user(entry), Value::Text(&created)];
        self.rows.add(writes, shared.into_iter().chain(own).chain(failure).chain(staged).chain(made));
        // The history's values outlast whatever discards the table's.
        if data.is_some() {
            shared[1] = null;
        }
        for (side, values) in ["O", "N"].into_iter().zip(&parked.sides) {
            for (line, number) in values.chunks(COLUMNS_A_LINE).zip(1..) {
                let slots = || (0..COLUMNS_A_LINE).map(|at| line.get(at));
                let names = slots().map(|it| it.map_or(null, |it| optional(&it.name)));
                let slots = names.chain(slots().map(|it| it.map_or(null, |it| optional(&it.text))));
                self.values.add(writes, shared.into_iter().chain([Value::Integer(number), text(side)]).chain(slots));
            }
        }
    }

    pub(crate) fn delete_change(&self, change: &ParkedChange) -> [Write; 2] {
        [&self.rows, &self.values].map(|table| table.delete("OperationNumber", Value::Integer(change.stored_number)))
    }

    /// Takes out the replica's part of a change, and leaves the history's if it has one.
    pub(crate) fn release(&self, change: &ParkedChange) -> Vec<Write> {
        match change.history {
            Some(_) => vec![self.leave_to_history("OperationNumber", change.stored_number)],
            None => self.delete_change(change).into(),
        }
    }

    /// Does the same for all changes of a table.
    pub(crate) fn delete_table(&self, id: TableId) -> [Write; 3] {
        let [rows, values] = [&self.rows, &self.values].map(|table| table.delete("TableId", Value::Integer(id)));
        [self.leave_to_history("TableId", id), rows, values]
    }

    fn leave_to_history(&self, column: &str, value: i64) -> Write {
        let set = ["TableId", "RefRowPointer", "OldRowPointer"];
        let statement = self.rows.statement(Action::Update(Expect::Any), &[column, "Version"], &set);
        self.rows.write(&statement, [value, HISTORY_VERSION].map(Value::Integer).into_iter().chain([Value::Null; 3]))
    }

    /// Gives the row that has this number, if there is one, the negative of it.
    pub(crate) fn make_second(&self, number: u64) -> [Write; 2] {
        [&self.rows, &self.values].map(|table| {
            let statement = table.statement(Action::Update(Expect::Any), &["OperationNumber"], &["OperationNumber"]);
            table.write(&statement, [number as i64, -(number as i64)].map(Value::Integer))
        })
    }
}
