//! Makes sure that a commit has reached a topic.
//!
//! Kafka 4.4 writes no commit or abort marker to a partition that has no leader at that moment, and still reports
//! success. The records then stay open, and share the fate of this producer's next transaction there.

use std::time::{Duration, Instant};

use txtrail_runtime::kafka::TIMEOUT;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Note;

use super::hanging::SETTLING;
use super::transactions::Transactions;

const LEAST_PAUSE: Duration = Duration::from_micros(500);

/// Returns once no abort can undo the record at `offset`, whose commit was `asked` for and reported.
pub fn confirm(transactions: &Transactions, topic: &str, offset: i64, asked: Instant) -> Result<()> {
    let started = Instant::now();
    while !(0..transactions.stable_end(topic)?).contains(&offset) {
        if started.elapsed() > TIMEOUT {
            return Err(Error::transient(format!("Kafka has not marked a commit on {topic}")));
        }
        std::thread::sleep((started.elapsed() / 4).max(LEAST_PAUSE));
    }
    // By now the marker could be a successor's abort, and then this producer can write no more.
    if asked.elapsed() >= SETTLING {
        transactions.begin()?;
        transactions.send_to_state(&Note { key: "probe".into(), value: None })?;
        transactions.commit()?;
    }
    Ok(())
}
