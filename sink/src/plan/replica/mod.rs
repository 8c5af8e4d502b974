//! Turns changes into statements for a replica, or for the table that a load fills.

mod dependencies;
mod fingerprint;
mod layout;
mod net;
mod planner;
mod repair;
mod rewrites;
mod runs;
mod schedule;

pub(crate) use layout::{Layout, Usage, moves};
pub(crate) use planner::Planner;
pub(crate) use repair::{KeyProbes, repairs};
pub(crate) use rewrites::may_rewrite_too_often;
pub(super) use runs::{LEAST_COUNTED, count_run};
pub(crate) use schedule::Unsent;
