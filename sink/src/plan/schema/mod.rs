//! Works out how the target's tables follow a new definition.

mod changes;
pub(crate) mod history;
pub(crate) mod replica;
pub(crate) mod widening;

pub(crate) use changes::{carry_over, differences, renames};
