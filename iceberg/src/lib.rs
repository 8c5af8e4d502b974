//! Apache Iceberg tables, as a sink writes them. Nothing here knows of the log.
//!
//! Tables hold *stored rows*: one [`txtrail_schemas::Value`] for each top-level field of an Iceberg schema, in
//! Iceberg's own form, so that equal values have equal bytes and what is read back equals what was written.

mod catalog;
mod commit;
mod files;
mod keymap;
mod snapshot;
mod store;
mod table;
mod upkeep;

pub use catalog::{Catalog, Loaded, Outcome, TableChange, connect};
pub use commit::{Lake, LakeOptions, Move, State};
pub use files::*;
pub use snapshot::{Delta, LOAD, LiveFile, MAIN, branch_schema, live_files};
pub use store::{Store, StoredFile, failure};
pub use table::*;
