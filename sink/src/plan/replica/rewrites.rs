//! Bounds how often one target transaction may rewrite a row.
//!
//! PostgreSQL keeps every state of a row until the transaction ends, and walks them all to find the row again. So a hot
//! row whose changes cannot be netted costs the square of their number, unless they are committed in parts.

use foldhash::HashMap;

use crate::plan::statement::{Action, Write};

const MAX_REWRITES: usize = 2000;

/// Tells whether the writes may rewrite one row, or one unique value, too often.
pub(crate) fn may_rewrite_too_often(writes: &[Write]) -> bool {
    let (mut by_triggers, mut by_table) = (0, HashMap::default());
    writes.iter().any(|Write { statement, rows, .. }| {
        let (rewrites, more) = match statement.action {
            // Any of them may count its rows in the same one of another table.
            _ if statement.fires_triggers => (&mut by_triggers, *rows),
            Action::Insert | Action::Upsert => return false,
            // A set has each row once.
            _ => (by_table.entry(&statement.table).or_insert(0), if statement.in_order { *rows } else { 1 }),
        };
        *rewrites += more;
        *rewrites > MAX_REWRITES
    })
}
