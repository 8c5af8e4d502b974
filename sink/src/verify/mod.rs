//! Proves that replicas equal their source while both are in use, and repairs those that do not.

mod compare;
mod digest;
mod hasher;
mod in_flight;
mod prefetch;
mod repair;
mod replicas;
mod share;
mod span;
mod verdict;
mod verifier;
mod workers;

pub use compare::NotCompared;
pub(crate) use digest::Difference;
pub use digest::Fault;
pub(crate) use hasher::Hasher;
pub(crate) use repair::Repair;
pub(crate) use replicas::{Repaired, Replica, Replicas, RoundTrip, Subject};
pub use verdict::{Outcome, Verdict};
pub use verifier::Verifier;
