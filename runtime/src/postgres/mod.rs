//! Connections to PostgreSQL, as a source or a target.

mod address;
mod copy_text;
mod error;
mod quote;
mod session;

pub use address::{Address, Host, SslMode};
pub use error::{BUSY_CODES, MISMATCH_CODE, MISSING_CODES, server_error};
pub use quote::{identifier, literal, put_literal, qualified};
pub use session::{Session, TextRow, VALUE_SETTINGS};

/// The engine's name in a definition.
pub const ENGINE: &str = "postgres";
