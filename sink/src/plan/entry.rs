//! A change as the sink handles it: with its source transaction, and its position in the history.

use std::cell::{Cell, OnceCell};
use std::fmt;
use std::rc::Rc;
use std::sync::Arc;

use chrono::NaiveDateTime;
use txtrail_runtime::metrics::Published;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Change, ChangeKind, Header, Row, Stamps, Statement, put_change_seq};

use super::catalog::Catalog;

const TICK_MICROS: i64 = 10_000;
/// A row of this size is worth some round trips to keep it from being copied.
pub(crate) const LARGE_ROW_BYTES: usize = 8 << 20;

/// A position in the history's order, as `header__change_seq` has it. All of a transaction's have the same clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct ChangeSeq {
    /// The clock, in whole hundredths of a second.
    pub clock_micros: i64,
    pub number: u64,
}

impl ChangeSeq {
    pub(crate) fn new(micros: i64, number: u64) -> Self {
        Self { clock_micros: micros.max(0) / TICK_MICROS * TICK_MICROS, number }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        if text.len() != 35 || !text.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let second = NaiveDateTime::parse_from_str(&text[..14], "%Y%m%d%H%M%S").ok()?.and_utc().timestamp_micros();
        Some(Self::new(second + text[14..16].parse::<i64>().ok()? * TICK_MICROS, text[16..].parse().ok()?))
    }

    pub(crate) fn stored(text: &str) -> Result<Self> {
        Self::parse(text).ok_or_else(|| Error::stop(format!("the target has {text:?} in place of a change_seq")))
    }

    pub(crate) fn next(self) -> Self {
        Self { number: self.number + 1, ..self }
    }

    pub(crate) fn previous(self) -> Self {
        Self { number: self.number.saturating_sub(1), ..self }
    }

    /// Returns the first position that is surely in a later transaction.
    pub(crate) fn next_tick(self) -> Self {
        Self::new(self.clock_micros + TICK_MICROS, 0)
    }
}

impl fmt::Display for ChangeSeq {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut digits = Vec::new();
        put_change_seq(&mut digits, self.clock_micros, self.number);
        f.write_str(&String::from_utf8_lossy(&digits))
    }
}

/// A time in the source, as versions have it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moment {
    pub micros: i64,
    /// The clock of its `ChangeSeq`, which only the source's commits move on.
    pub clock_micros: i64,
}

/// When constraints that can wait for the commit are checked.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Checks {
    #[default]
    AtCommit,
    /// A violation can then be traced to the change that caused it.
    EachChange,
}

#[derive(Debug, Default)]
pub(crate) struct SourceTransaction {
    /// The source's id, or empty in a transaction of txtrail's own, such as a heartbeat.
    pub id: String,
    pub position: String,
    pub committed_micros: i64,
    pub clock_micros: i64,
    pub first_change: u64,
    pub checks: Checks,
    /// Some of its changes are in an ACD table, so `transactions` gets a row.
    pub in_acd: Cell<bool>,
    stamps: OnceCell<Stamps>,
}

impl SourceTransaction {
    pub(crate) fn new(header: &Header, checks: Checks) -> Self {
        Self {
            id: header.transaction_id.into(),
            position: header.position.into(),
            committed_micros: header.committed_micros,
            clock_micros: header.clock_micros,
            first_change: header.first_change,
            checks,
            ..Self::default()
        }
    }

    /// Stands in for the transaction of a change that is applied out of its order in the log.
    pub(crate) fn out_of_order(id: String, clock_micros: i64) -> Self {
        Self { id, clock_micros, ..Self::default() }
    }

    pub(crate) fn start(&self) -> ChangeSeq {
        ChangeSeq::new(self.clock_micros, self.first_change)
    }

    /// Returns its commit time, unless the clock is past that. One of txtrail's own has the time that the stream had reached.
    pub(crate) fn moment(&self) -> Moment {
        Moment { micros: self.committed_micros.max(self.clock_micros), clock_micros: self.clock_micros }
    }

    pub(crate) fn stamps(&self) -> &Stamps {
        self.stamps.get_or_init(|| Stamps::new(&self.id, self.committed_micros, self.clock_micros))
    }

    pub(crate) fn published(&self) -> Published {
        Published { as_of_micros: self.committed_micros, own: self.id.is_empty() }
    }

    pub(crate) fn describe(&self) -> String {
        let time = String::from_utf8_lossy(&self.stamps().committed);
        format!("transaction {}, committed {} UTC", self.id, time.split('.').next().unwrap_or_default())
    }
}

/// A change or a call, at its position in the log. With `()`, it is the position alone.
#[derive(Clone, Debug)]
pub(crate) struct Entry<T = Change> {
    pub change: T,
    pub number: u64,
    pub transaction: Rc<SourceTransaction>,
    pub statement: Option<Arc<Statement>>,
}

impl<T> Entry<T> {
    pub(crate) fn seq(&self) -> ChangeSeq {
        ChangeSeq::new(self.transaction.clock_micros, self.number)
    }

    /// Returns when the change was made, or else when it was committed.
    pub(crate) fn time_micros(&self) -> i64 {
        self.statement.as_ref().map_or(self.transaction.committed_micros, |it| it.time_micros)
    }

    /// Puts another change at the same position.
    pub(crate) fn with<U>(&self, change: U) -> Entry<U> {
        Entry { change, number: self.number, transaction: self.transaction.clone(), statement: self.statement.clone() }
    }
}

impl Entry {
    pub(crate) fn is_large(&self) -> bool {
        self.change.old.encoded().len().max(self.change.new.encoded().len()) >= LARGE_ROW_BYTES
    }
}

/// Returns the row by which a message names the change.
pub(crate) fn named_row(change: &Change) -> &Row {
    if change.old.width() > 0 { &change.old } else { &change.new }
}

/// Says what was refused, where and why. Its kind tells the caller that earlier transactions can still be committed.
pub(crate) fn refusal(catalog: &Catalog, entry: &Entry, verb: &str, cause: &Error) -> Error {
    let (name, key) = catalog.find(entry.change.table).map_or_else(Default::default, |record| {
        (record.definition.table_name().to_string(), record.definition.describe_key(named_row(&entry.change)))
    });
    let what = match entry.change.kind {
        ChangeKind::Insert => format!("an insert into {name} ({key})"),
        ChangeKind::Update => format!("an update to {name} ({key})"),
        ChangeKind::Delete => format!("a delete from {name} ({key})"),
        ChangeKind::Load => format!("a loaded row of {name} ({key})"),
        ChangeKind::Cascade => format!("a foreign key's cascade into {name}"),
        ChangeKind::Truncate => format!("a truncate of {name}"),
    };
    let error = Error::new(ErrorKind::Refused, format!("cannot {verb} {what}"))
        .detail(format!("the target refused it: {}", cause.summary()));
    if entry.transaction.id.is_empty() { error } else { error.detail(entry.transaction.describe()) }
}

/// Tells whether a change has the rows of its kind, each with this many values.
pub(crate) fn fits_width(change: &Change, width: usize) -> bool {
    let (has_old, has_new) = match change.kind {
        ChangeKind::Insert | ChangeKind::Load => (false, true),
        ChangeKind::Update => (true, true),
        ChangeKind::Delete => (true, false),
        ChangeKind::Truncate => (false, false),
        ChangeKind::Cascade => (true, change.new.width() > 0),
    };
    [change.old.width(), change.new.width()] == [has_old, has_new].map(|has| width * usize::from(has))
}
