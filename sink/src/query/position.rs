//! Places in the history's order, and times as its tables have them.

use std::fmt;
use std::str::FromStr;

use chrono::NaiveDateTime;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::put_timestamp;

use crate::plan::ChangeSeq;

/// How far a reader of one table has come.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    pub(super) seq: ChangeSeq,
    /// A load or a schema change takes no number, so those that the reader has seen after `seq` are counted.
    pub(super) events: usize,
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (seq, events) = text.split_once('.').unwrap_or((text, "0"));
        let seq = if text == "0" { Some(ChangeSeq::default()) } else { ChangeSeq::parse(seq) };
        let position = seq.zip(events.parse().ok()).map(|(seq, events)| Self { seq, events });
        position.ok_or("give a position that `net` or `as-of` printed, a change_seq of 35 digits, or 0 for the start")
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.events == 0 { self.seq.fmt(f) } else { write!(f, "{}.{}", self.seq, self.events) }
    }
}

/// Prints a time as a history table has it.
pub fn utc(micros: i64) -> String {
    let mut text = Vec::new();
    put_timestamp(&mut text, micros);
    String::from_utf8_lossy(&text).into_owned()
}

pub(crate) fn stored_time(text: &str) -> Result<i64> {
    let time = NaiveDateTime::parse_from_str(text, "%Y-%m-%d %H:%M:%S%.f");
    time.map(|it| it.and_utc().timestamp_micros())
        .map_err(|_| Error::stop(format!("the target has {text:?} in place of a time")))
}

#[cfg(test)]
proptest::proptest! {
    #![proptest_config(crate::fixtures::seeded(500))]

    #[test]
    fn positions_read_back_and_sort_as_their_text(pair in [(0..1i64 << 52, 0..1u64 << 62), (0..1i64 << 52, 0..1u64 << 62)], events in 0..3usize) {
        let [one, other] = pair.map(|(micros, number)| ChangeSeq::new(micros, number));
        assert_eq!(one.cmp(&other), one.to_string().cmp(&other.to_string()));
        let position = Position { seq: one, events };
        assert_eq!(position.to_string().parse(), Ok(position));
    }
}
