//! Stored rows to and from Parquet files.
//!
//! A stored row has one cell for each top-level field of a schema, in Iceberg's own form, so what is read back equals
//! what was written, byte for byte:
//!
//! | Iceberg's type | the cell |
//! | --- | --- |
//! | `boolean` | `Boolean` |
//! | `int`, `long`, `date`, `time`, `timestamp`, `timestamptz` | `Integer`: the number, days or microseconds |
//! | `float`, `double` | `Float` |
//! | `decimal` | `Bytes`: the unscaled number in 16, the most significant first |
//! | `uuid`, `fixed`, `binary` | `Bytes` |
//! | `string` | `Text` |
//! | `list` | `Bytes` that hold its elements' cells |

mod data;
mod decode;
mod deletes;
mod encode;
mod fetch;
mod layout;
mod read;
mod statistics;

pub use data::write_data;
pub use deletes::{read_deletes, write_deletes};
pub use read::read_rows;
pub use statistics::may_hold;
use txtrail_runtime::Error;

fn unwritable(cause: impl ToString) -> Error {
    Error::stop(cause.to_string()).context("cannot encode a Parquet file")
}

fn unreadable(path: &str, cause: impl ToString) -> Error {
    Error::stop(cause.to_string())
        .context(format!("cannot read the file {path}"))
        .help("run `txtrail reload` on its table, which replaces all its files")
}
