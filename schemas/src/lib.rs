//! The words that producer and sink share: tables, values, changes and messages. No I/O.

mod avro;
mod definition;
mod message;
mod operation;
mod row;
#[cfg(test)]
mod tests;

pub use avro::Damage;
pub use definition::{Column, DataType, Definition, Enumeration, Kind, TableId, TableName};
pub use message::{Head, Header, Message, Reassembly};
pub use operation::{
    Audience, Change, ChangeKind, Define, Mark, Note, Operation, Resync, Statement, Step, put_change, put_fragment,
};
pub use row::{Cells, Row, Value, cells};

/// The largest row that txtrail carries.
pub const MAX_ROW_BYTES: usize = 256 << 20;
