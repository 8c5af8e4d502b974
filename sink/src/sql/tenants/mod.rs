//! Lets several pipelines write one table, each with constants of its own.
//!
//! A sink with constants reaches its target only through `Scoped`, which shows it each table as if that had just its own
//! rows and no such columns. So the rest of the sink, and every command, works as for a table of its own, and no
//! statement can be forgotten. `steps` turns schema changes into ones that other tenants do not notice, `claims` keeps
//! two sinks from the same rows, and `change` judges constants that are not those of the last start.

mod change;
mod claims;
mod scoped;
mod steps;

pub(super) use change::admit_change;
pub(crate) use change::expect_unchanged;
pub(super) use claims::{Claims, may_be_shared};
pub(super) use scoped::Scoped;
pub(super) use steps::widen;
