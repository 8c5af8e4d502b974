//! Decides what to write, and writes nothing: net changes, history rows, and the steps of a schema change.
//!
//! Nothing here does I/O or knows a database's SQL, so every destination can use it, and it is tested against models.

pub(crate) mod absorb;
mod backlog;
mod cascade;
mod catalog;
pub(crate) mod columns;
mod entry;
pub(crate) mod history;
mod keys;
mod names;
mod open_tables;
mod provenance;
mod replica;
pub(crate) mod schema;
mod scope;
mod shape;
mod statement;
mod structure;
pub(crate) mod versions;

pub(crate) use backlog::{Backlog, BacklogStore, held_bytes, read_piece};
pub(crate) use cascade::{Link, cascade_outcome, fold, links_among, links_below, set_places, tables_below};
pub(crate) use catalog::{
    Catalog, Hold, HoldId, OUTPUTS, Reload, RenamedOut, ReplicaState, SourceKey, TableRecord, TargetTable, Until,
    key_names, reload_advice,
};
pub(crate) use columns::TargetDefinition;
pub(crate) use entry::{ChangeSeq, Checks, Entry, Moment, SourceTransaction, fits_width, named_row, refusal};
pub(crate) use history::{AcdTable, ChangeTable, HistoryLayout};
pub(crate) use keys::{ForeignKey, Keys, Reaction, UniqueIndex};
pub(crate) use names::{Naming, SHADOW_PREFIX, Schemas, TableCase, fit, is_shadow, shadow_name};
pub(crate) use open_tables::{
    HistoryPlan, OpenTable, OpenTables, PARTIAL_ROWS, UNCHANGED_ROWS, layout_for, plan_history, plan_rows,
};
pub(crate) use provenance::{Provenance, Withheld};
pub(crate) use replica::{KeyProbes, Layout, Planner, Unsent, Usage, may_rewrite_too_often, moves, repairs};
pub(crate) use scope::{Constants, Scope, are_apart, constants_of, steps_with_constants, without_constants};
pub(crate) use shape::{Uniqueness, admit_changes, admit_inserts, admit_key, shape_refusal};
pub(crate) use statement::{
    Action, Comparison, Expect, Field, Query, Replacement, RowCopy, Statement, Test, Write, folds,
};
pub(crate) use structure::{Ddl, Losses, NewColumn, Obstacle, SourceType, Structure, TargetColumn};
