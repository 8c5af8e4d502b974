//! Connections to each database engine, which sources and targets share.

mod activity;
mod catalog;
pub mod iceberg;
pub mod mysql;
pub mod postgres;
pub mod sqlite;
#[doc(hidden)]
pub mod tls;
mod url;

pub use activity::{Activity, LockWait};
pub(crate) use catalog::Catalog;
pub use catalog::TextRow;
pub(crate) use url::ChangeLog;
pub use url::{SourceUrl, TargetUrl};
