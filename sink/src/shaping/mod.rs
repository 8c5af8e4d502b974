//! Applies a sink's `[[sink.table]]` rules at its entrance, so that no destination ever sees a raw value. No I/O.
//!
//! A `Shaper` turns the log's messages into those of a source that has only the shaped tables. `verify` and `check` ask
//! the same `TableShape` that it does.

mod cascades;
mod gaps;
mod notes;
mod rules;
mod shaper;
mod table;

pub(crate) use notes::{RuleEvent, storable, unstorable};
pub(crate) use rules::find_unmatched;
pub(crate) use shaper::Shaper;
pub(crate) use table::TableShape;
