//! Makes sure that a transaction's end has reached the log.
//!
//! Kafka 4.4 writes no commit or abort marker to a partition that has no leader at that moment, and still reports
//! success. The records then stay open, and share the fate of this producer's next transaction there.

use std::time::{Duration, Instant};

use txtrail_runtime::kafka::{Cluster, Reader, TIMEOUT};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Note;

use super::transactions::Transactions;

/// Fencing returns after the markers are written, so only a new leader that is catching up needs this.
const SETTLING: Duration = Duration::from_secs(1);
const LEAST_PAUSE: Duration = Duration::from_micros(500);

/// The last message of a transaction that Kafka reported as committed.
#[derive(Clone, Copy)]
pub struct Committed<'a> {
    pub offset: i64,
    pub message: &'a [u8],
}

impl Committed<'_> {
    /// Returns once no abort can undo it.
    pub fn confirm(self, cluster: &Cluster, transactions: &Transactions) -> Result<()> {
        let (started, after_marker) = (Instant::now(), self.offset + 2);
        loop {
            match transactions.stable_log_end()? {
                end if end == after_marker => return Ok(()),
                // A successor may have aborted it, in which case this producer is fenced.
                end if end > after_marker => return self.commit_again(transactions),
                _ if started.elapsed() > TIMEOUT => {
                    return Err(Error::transient(format!("Kafka has not marked a commit on {}", cluster.log_topic)));
                }
                _ => std::thread::sleep((started.elapsed() / 4).max(LEAST_PAUSE)),
            }
        }
    }

    /// Only a record makes a partition part of a transaction. Readers skip a message that they have seen.
    fn commit_again(self, transactions: &Transactions) -> Result<()> {
        transactions.begin()?;
        transactions.send_to_log(self.message, false)?;
        transactions.commit().map(drop)
    }
}

/// After fencing, ends what Kafka has left open. It is aborted unless it is known to be `committed`, and that loses
/// nothing: the source forgets only what is confirmed, and the state follows from the log.
pub fn end_hanging(
    cluster: &Cluster,
    transactions: &Transactions,
    reader: &Reader,
    committed: Option<Committed>,
) -> Result<()> {
    for topic in [&cluster.log_topic, &cluster.state_topic] {
        let (_, end) = cluster.uncommitted_bounds(topic)?;
        let open_from = cluster.await_stable(reader, topic, end, SETTLING)?;
        if open_from >= end {
            continue;
        }
        let is_log = *topic == cluster.log_topic;
        if let Some(committed) = committed.filter(|it| is_log && open_from <= it.offset && end == it.offset + 1) {
            tracing::warn!("Kafka left a committed transaction open on {topic}; committing it again");
            committed.commit_again(transactions)?;
            continue;
        }
        tracing::warn!("Kafka left a transaction open on {topic}; aborting it");
        transactions.begin()?;
        if is_log {
            transactions.send_to_log(&[], false)?;
        } else {
            transactions.send_to_state(&Note { key: "aborted".into(), value: None })?;
        }
        transactions.abort()?;
    }
    Ok(())
}
