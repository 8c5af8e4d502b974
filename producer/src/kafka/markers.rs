//! Makes sure that a commit has reached the log.
//!
//! Kafka 4.4 writes no commit or abort marker to a partition that has no leader at that moment, and still reports
//! success. The records then stay open, and share the fate of this producer's next transaction there.

use std::time::{Duration, Instant};

use txtrail_runtime::kafka::{Cluster, TIMEOUT};
use txtrail_runtime::{Error, Result};

use super::transactions::Transactions;

const LEAST_PAUSE: Duration = Duration::from_micros(500);

/// Returns once no abort can undo the transaction that was committed with `message` last, at `offset`.
pub fn confirm(cluster: &Cluster, transactions: &Transactions, offset: i64, message: &[u8]) -> Result<()> {
    let (started, after_marker) = (Instant::now(), offset + 2);
    loop {
        match transactions.stable_log_end()? {
            end if end == after_marker => return Ok(()),
            // A successor may have aborted it, and then this fails. Readers skip a message that they have seen.
            end if end > after_marker => {
                transactions.begin()?;
                transactions.send_to_log(message, false)?;
                return transactions.commit().map(drop);
            }
            _ if started.elapsed() > TIMEOUT => {
                return Err(Error::transient(format!("Kafka has not marked a commit on {}", cluster.log_topic)));
            }
            _ => std::thread::sleep((started.elapsed() / 4).max(LEAST_PAUSE)),
        }
    }
}
