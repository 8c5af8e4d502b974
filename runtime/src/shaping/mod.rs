//! Row filters and masks, as the producer and the sinks both apply them. No I/O.
//!
//! txtrail works them out itself, and never hands them to a database, so a rule means the same on every engine.

mod comparable;
mod condition;
mod filter;
mod key;
mod mask;
mod shape;
#[cfg(test)]
mod tests;

pub use filter::Filter;
pub use key::MaskKey;
pub use mask::Mask;
pub use shape::{ColumnNames, NO_COLUMN, RowRules, Shape, Undecided};
