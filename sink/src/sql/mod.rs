//! The destination for SQL databases, and the answers that commands get from one.
//!
//! A `Writer` is made of a `Transaction`, which holds the connection and the checkpoint; `Tables`, which knows what the
//! target has; and `Parking`. `Loads` and `Rows` work on those. Each database's SQL is in `driver`.

mod calls;
mod cascade;
mod check;
mod commit;
mod database;
mod definitions;
mod destination;
pub(crate) mod driver;
mod erasure;
pub(crate) mod fence;
mod holds;
mod job;
mod large;
mod loads;
mod loops;
mod loosen;
mod parked;
mod parking;
mod reader;
mod repairs;
mod replicas;
mod rows;
mod rules;
mod runs;
mod status;
mod store;
mod structures;
mod tables;
mod tenants;
mod transaction;
mod truncate;
mod unchanged;
mod unfit;
mod verify;
mod versions;
mod workers;
mod writer;

pub(crate) use check::check;
pub(crate) use database::Database;
pub(crate) use destination::SqlDestination;
pub(crate) use erasure::list_erasure;
pub use parked::{ParkedChanges, ParkedDetail, Selection};
pub use parking::ParkedChange;
pub(crate) use reader::Reader;
pub(crate) use replicas::replicas;
pub use replicas::{Replica, ReplicaColumn};
pub(crate) use status::{log_end, status};
pub(crate) use store::{OwnTable, Owner, Store, text_at};
pub(crate) use tenants::expect_unchanged;
pub(crate) use verify::SqlReplicas;
