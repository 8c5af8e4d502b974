//! Turns a change table's rows back into changes. A value that the history does not have is `Value::Unchanged`.

use txtrail_runtime::config::MaskOrder;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Kind, Row, Value, cells};

use super::events::EventKind;
use super::position::stored_time;
use super::table::{COMMITTED, HistoryColumn, MASK, OPERATION, SEQ, TRANSACTION, Table, USER};
use crate::plan::{ChangeSeq, Test};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operation {
    Insert,
    Update,
    Delete,
    Truncate,
}

impl Operation {
    pub fn word(self) -> &'static str {
        match self {
            Self::Insert => "insert",
            Self::Update => "update",
            Self::Delete => "delete",
            Self::Truncate => "truncate",
        }
    }
}

/// Its rows have a value for each of `Table::columns`.
pub(super) struct Change {
    pub seq: ChangeSeq,
    pub operation: Operation,
    /// The transaction's id, in 32 hex digits.
    pub transaction: String,
    pub committed_micros: i64,
    pub user: Option<String>,
    pub old: Option<Row>,
    pub new: Option<Row>,
    pub erased: Vec<ErasedValue>,
}

/// A column that an erasure has set to NULL in a change's rows.
pub(super) struct ErasedValue {
    /// Its place in `Table::columns`.
    pub place: usize,
    /// The number of the erasure in `Table::erasures`.
    pub erasure: usize,
    /// The change's mask says that an update changed it.
    pub changed: bool,
}

/// A value is `Value::Unchanged` where the history does not have it.
pub struct Cell<'a> {
    pub name: &'a str,
    pub kind: Kind,
    pub is_key: bool,
    pub changed: bool,
    pub old: Option<Value<'a>>,
    pub new: Option<Value<'a>>,
}

impl Change {
    pub(super) fn cells<'a>(&'a self, table: &'a Table) -> impl Iterator<Item = (usize, Cell<'a>)> {
        let [mut olds, mut news] = [&self.old, &self.new].map(|row| row.iter().flat_map(Row::cells));
        table.columns.iter().enumerate().filter_map(move |(place, kept)| {
            let (old, new) = (olds.next(), news.next());
            let changed = old.map(|it| it.1) != new.map(|it| it.1)
                || self.erased.iter().any(|it| it.place == place && it.changed);
            let (old, new, column) = (old.map(|it| it.0), new.map(|it| it.0), &kept.column);
            let is_void = |value: &Value| *value == Value::Null && kept.dropped || !kept.exists_at(self.seq);
            let cell = Cell { name: &column.name, kind: column.data_type.kind, is_key: kept.is_key, changed, old, new };
            (!old.iter().chain(&new).all(is_void)).then_some((place, cell))
        })
    }
}

/// Takes rows of `Table::fields`, in the order of their first two.
#[derive(Default)]
pub(super) struct Pairing(Option<(ChangeSeq, Row)>);

impl Pairing {
    pub(super) fn take(&mut self, table: &Table, row: &[u8]) -> Result<Option<Change>> {
        let values: Vec<_> = cells(row).map(|(value, _)| value).collect();
        let (headers, data) = values.split_at(table.headers().min(values.len()));
        let optional = |place: usize| headers.get(place).and_then(|it| it.to_text(Kind::Text));
        let text = |place| optional(place).unwrap_or_default();
        let (seq, committed_micros) = (ChangeSeq::stored(&text(SEQ))?, stored_time(&text(COMMITTED))?);
        let (letter, erased) = (text(OPERATION), table.erasures.of_row(seq, data).into_iter());
        let changed = |place: usize| letter == "U" && is_in_mask(table, seq, headers[MASK], &table.columns[place]);
        let erased: Vec<_> =
            erased.map(|(place, erasure)| ErasedValue { place, erasure, changed: changed(place) }).collect();
        let image = image(table, (seq, committed_micros), data, &erased);
        let before = self.0.take_if(|(of, _)| *of == seq && letter == "U").map(|(_, row)| row);
        self.end()?;
        let (operation, old, new) = match &*letter {
            "B" => {
                self.0 = Some((seq, image));
                return Ok(None);
            }
            "I" => (Operation::Insert, None, Some(image)),
            "U" => {
                (Operation::Update, before.or_else(|| Some(unmasked(table, seq, &image, headers[MASK]))), Some(image))
            }
            "D" => (Operation::Delete, Some(image), None),
            "T" => (Operation::Truncate, None, None),
            other => return Err(Error::stop(format!("{} has the unknown operation {other:?} at {seq}", table.ct))),
        };
        Ok(Some(Change {
            seq,
            operation,
            transaction: text(TRANSACTION),
            committed_micros,
            user: optional(USER),
            old,
            new,
            erased,
        }))
    }

    pub(super) fn end(&self) -> Result<()> {
        self.0.as_ref().map_or(Ok(()), |(seq, _)| {
            Err(Error::stop(format!("the update at {seq} has been deleted from its change table, but for its old row")))
        })
    }
}

/// Returns the row, without the NULLs that may not be the source's.
fn image(table: &Table, (seq, committed_micros): (ChangeSeq, i64), data: &[Value], erased: &[ErasedValue]) -> Row {
    let partial = table
        .events
        .iter()
        .any(|it| it.kind == EventKind::Partial && it.seq <= seq && committed_micros <= it.at_micros);
    let doubted = |kept: &HistoryColumn| {
        !kept.dropped && (partial || !kept.exists_at(seq) || kept.replaced.as_ref().is_some_and(|it| seq < it.seq))
    };
    let known = |(place, (&value, kept))| {
        let is_unknown = value == Value::Null && (doubted(kept) || erased.iter().any(|it| it.place == place));
        if is_unknown { Value::Unchanged } else { value }
    };
    Row::new(data.iter().zip(&table.columns).enumerate().map(known))
}

/// Works out what an update's new row and mask tell of its old row.
fn unmasked(table: &Table, seq: ChangeSeq, new: &Row, mask: Value) -> Row {
    let earlier = |(value, kept)| if is_in_mask(table, seq, mask, kept) { Value::Unchanged } else { value };
    Row::new(new.values().zip(&table.columns).map(earlier))
}

/// Tells whether an update with this mask may have changed the column.
fn is_in_mask(table: &Table, seq: ChangeSeq, mask: Value, kept: &HistoryColumn) -> bool {
    let Value::Bytes(mask) = mask else { return true };
    let skipped = usize::from(table.invisible_key_skipped_from.is_some_and(|first| seq >= first));
    let changed = |place: usize| {
        let bit = place.saturating_sub(skipped);
        let byte = if table.mask_order == MaskOrder::Big { mask.iter().nth_back(bit / 8) } else { mask.get(bit / 8) };
        byte.is_some_and(|byte| byte >> (bit % 8) & 1 == 1)
    };
    // A tenant's values move to a renamed column, and their masks go on naming the old one.
    let is_known = |place: usize| table.columns.iter().any(|kept| kept.bit == place);
    let names_another = || (skipped..mask.len() * 8 + skipped).any(|place| changed(place) && !is_known(place));
    changed(kept.bit) || table.is_shared && !kept.is_key && names_another()
}

pub(super) fn truncates(table: &Table) -> Test<'_> {
    table.fields[OPERATION].is(Value::text("T"))
}
