//! Finds parked changes by their keys, and takes values out of them.
//!
//! An erased value is NULL, and the change's `ProcessingPointer` has the erasure's id. A replica never takes such a NULL
//! for the source's.

use foldhash::HashMap;
use txtrail_runtime::Result;
use txtrail_schemas::{Definition, Kind, Row, Value, cells};
use uuid::Uuid;

use super::tables::{COLUMNS_A_LINE, ErrorTables, ParkedChange, Which, value_columns};
use super::text;
use crate::erasure::ERASED;
use crate::plan::{Action, Expect, Write};
use crate::sql::driver::SqlRead;
use crate::sql::store::text_at;

pub(crate) struct KeyColumn<'a> {
    pub id: Option<i32>,
    pub name: &'a str,
    pub kind: Kind,
}

pub(crate) struct ParkedKeys {
    pub change: ParkedChange,
    /// The old row's key and the new one's, as canonical text.
    pub keys: [Option<Vec<String>>; 2],
}

impl ParkedKeys {
    pub(crate) fn is_move(&self) -> bool {
        matches!(&self.keys, [Some(old), Some(new)] if old != new)
    }
}

impl ErrorTables {
    /// Reads the keys of a table's parked changes, and of those of an earlier table that had its name.
    pub(crate) async fn read_keys(
        &self,
        target: &mut dyn SqlRead,
        table: &Definition,
        key: &[KeyColumn<'_>],
    ) -> Result<Vec<ParkedKeys>> {
        let (mut changes, name) = (self.read(target, Which::All).await?, table.table_name().to_string());
        changes.retain(|it| !it.is_call() && (it.table_id == table.id || !it.for_replica && it.table == name));
        if changes.is_empty() {
            return Ok(Vec::new());
        }
        let empty = [(); 2].map(|()| vec![None; key.len()]);
        let mut found: HashMap<_, _> = changes.iter().map(|it| (it.stored_number, (it, empty.clone()))).collect();
        let names: Vec<_> = value_columns().collect();
        let columns = ["OperationNumber", "LineNum", "OldNew"].into_iter().chain(names.iter().map(|it| &**it));
        let wanted = self.values.fields(&columns.collect::<Vec<_>>());
        let mut take = |line: &[u8]| {
            let values: Vec<_> = cells(line).map(|(value, _)| value).collect();
            let [Value::Integer(number), Value::Integer(line), side, ref slots @ ..] = values[..] else {
                return Ok(());
            };
            let Some((change, sides)) = found.get_mut(&number) else { return Ok(()) };
            let (names, texts) = slots.split_at(COLUMNS_A_LINE);
            let ids = change.column_ids.iter().skip((line.max(1) as usize - 1).saturating_mul(COLUMNS_A_LINE));
            for ((id, name), text) in ids.zip(names).zip(texts) {
                let is_it = |it: &KeyColumn| match change.table_id == table.id {
                    true => it.id == Some(*id),
                    false => *name == Value::text(it.name),
                };
                let Some(place) = key.iter().position(is_it) else { continue };
                let canonical = text.to_text(Kind::Text).map(|text| canonical(text, key[place].kind));
                sides[usize::from(side == Value::text("N"))][place] = canonical;
            }
            Ok(())
        };
        target.scan(&self.values.query(&wanted, None), &mut take).await?;
        let mut keys: HashMap<_, _> = found.into_iter().map(|(number, (_, sides))| (number, sides)).collect();
        let with_keys = |change: ParkedChange| {
            let sides = keys.remove(&change.stored_number).unwrap_or_default();
            let keys = sides.map(|texts| texts.into_iter().collect::<Option<Vec<_>>>().filter(|it| !it.is_empty()));
            ParkedKeys { change, keys }
        };
        Ok(changes.into_iter().map(with_keys).collect())
    }

    /// Makes the writes that erase a change's error, and the values of the columns that `is_erased` picks by id and name.
    pub(crate) async fn erase(
        &self,
        target: &mut dyn SqlRead,
        change: &ParkedChange,
        erasure: Uuid,
        is_erased: impl Fn(i32, &str) -> bool,
    ) -> Result<Vec<Write>> {
        let (sides, number) = (self.read_values(target, change).await?, Value::Integer(change.stored_number));
        let mut writes = Vec::new();
        for (side, values) in ["O", "N"].into_iter().zip(&sides) {
            let mut lines = std::collections::BTreeMap::<usize, Vec<String>>::new();
            for (place, (value, id)) in values.iter().zip(&change.column_ids).enumerate() {
                if !value.name.as_ref().is_some_and(|name| is_erased(*id, name)) {
                    continue;
                }
                let (columns, slot) = (lines.entry(place / COLUMNS_A_LINE).or_default(), place % COLUMNS_A_LINE + 1);
                columns.push(format!("Value{slot}"));
                // A value with no name was not sent, also for an earlier txtrail. For the history, that keeps an update's
                // old value apart from its new one.
                let differs = change.operation == "update" && side == "O" && value.text != sides[1][place].text;
                columns.extend((!change.for_history || differs).then(|| format!("Name{slot}")));
            }
            for (line, columns) in lines {
                let set: Vec<_> = columns.iter().map(|it| &**it).collect();
                let by = ["OperationNumber", "LineNum", "OldNew"];
                let statement = self.values.statement(Action::Update(Expect::Any), &by, &set);
                let found = [number, Value::Integer(line as i64 + 1), Value::text(side)];
                writes.push(self.values.write(&statement, found.into_iter().chain(set.iter().map(|_| Value::Null))));
            }
        }
        let (id, has_lost) = (erasure.to_string(), !writes.is_empty());
        let set = &["ErrorMessage", "ProcessingPointer"][..1 + usize::from(has_lost)];
        let statement = self.rows.statement(Action::Update(Expect::Any), &["OperationNumber"], set);
        let values = [number, Value::text(ERASED), Value::text(&id)].into_iter().take(1 + set.len());
        writes.push(self.rows.write(&statement, values));
        Ok(writes)
    }
}

fn canonical(stored: String, kind: Kind) -> String {
    let mut value = Vec::new();
    let parsed = text::parse(&stored, kind, &mut value).then(|| Row::from_encoded(value));
    parsed.map_or(stored, |row| row.values().next().and_then(|it| it.to_text(kind)).unwrap_or_else(|| text_at(&row, 0)))
}
