//! Works out what an erasure is about, for every destination: which tables, columns, keys and rows of the history.

mod images;
mod listing;
mod lives;
mod quotes;
mod subject;
mod warnings;

use txtrail_runtime::TroubleReport;

pub(crate) use images::{Image, Images};
pub use listing::ErasureListing;
pub(crate) use lives::{Key, Lives, Side, Step, point};
pub(crate) use quotes::{ERASED, Quotes};
pub(crate) use subject::{Subject, records_of};
pub(crate) use warnings::limits_of_search;

use crate::stop;

/// The key of the serial of the last erasure that the sink has come by.
pub(crate) const PASSED_KEY: &str = "sink/erased/1";
/// These notes may quote any row, so an erasure deletes them. Whatever still stands in the way writes them again.
pub(crate) const TEXT_KEYS: [&str; 3] = [stop::STOP_KEY, stop::OUTAGE_KEY, TroubleReport::KEY];

/// Which of a history table's rows a search reads.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Reach {
    /// Only the rows that have the given key.
    Key,
    Table,
}
