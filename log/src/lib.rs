//! Reads the log: the numbered messages that a producer writes and its sinks apply.
//!
//! [`LogReader`] is the only code that decodes messages in order. A sink's [`feed`], the row [`events`] behind the
//! tables' topics and `tail`, the producer's recovery and `verify` are each a policy on top of it.

pub mod annotations;
mod backlog;
pub mod events;
pub mod feed;
pub mod heritage;
pub mod kafka;
mod left_out;
mod reader;
pub mod state;

pub use backlog::{Backlog, COUNTING_TIME};
pub use left_out::LeftOut;
pub use reader::{Item, LogReader};
