//! Row filters and masks, as the producer and the sinks both apply them. No I/O.
//!
//! txtrail works them out itself, and never hands them to a database, so a rule means the same on every engine.

mod comparable;
mod condition;
mod filter;
mod mask;
mod shape;

pub use filter::Filter;
pub use mask::{Mask, MaskKey};
pub use shape::{ColumnNames, NO_COLUMN, RowRules, Shape, Undecided};
