//! Ends the transactions that Kafka has left open for want of a [marker](super::markers).
//!
//! Only a record makes a partition part of a transaction, so each gets a copy of its last, and then a commit or an
//! abort. Aborting the log or the state loses nothing: the source forgets only what is confirmed, and the rest of the
//! state follows from the log. A table's records may be aborted only together with the messages that they came from.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::OwnedMessage;
use rdkafka::{Message, Offset, Timestamp, TopicPartitionList};
use txtrail_runtime::kafka::{Cluster, Reader, TIMEOUT, close_apart};
use txtrail_runtime::{Error, Result};

use super::table_topics::possible_names;
use super::transactions::Transactions;

/// How long a transaction must stay open after fencing to count as hanging: a new leader may be catching up.
pub const SETTLING: Duration = Duration::from_secs(1);
/// The library's time for a request grows with the square of its partitions.
const PARTITIONS_AT_ONCE: usize = 500;

type Partition = (String, i32);

/// A partition's open records.
struct Hanging {
    /// By the producer's clock. None if the topic has the broker's.
    first_millis: Option<i64>,
    last: OwnedMessage,
}

/// After fencing. `committed` is the offset of a message in the log whose commit Kafka has reported.
pub fn end_all(cluster: &Cluster, transactions: &Transactions, has_tables: bool, committed: Option<i64>) -> Result<()> {
    let finder = Finder { cluster, stable: cluster.reader("producer")?, open: cluster.uncommitted_reader("producer")? };
    end(transactions, &finder.find(&[(cluster.state_topic.clone(), 0)])?, false)?;
    let mut log = finder.find(&[(cluster.log_topic.clone(), 0)])?;
    let tables = if has_tables { finder.find(&finder.table_partitions()?)? } else { Vec::new() };
    close_apart((finder.stable, finder.open));

    let since = log.first().and_then(|log| log.first_millis);
    let (with_log, mut kept): (Vec<_>, Vec<_>) =
        tables.into_iter().partition(|table| since.is_some() && table.first_millis >= since);
    // The tables' topics have taken the commit, and would get their records twice after an abort.
    if with_log.is_empty() && log.first().map(|log| log.last.offset()) == committed {
        kept.append(&mut log);
    }
    log.extend(with_log);
    end(transactions, &log, false)?;
    end(transactions, &kept, true)
}

fn end(transactions: &Transactions, hanging: &[Hanging], commits: bool) -> Result<()> {
    let Some((first, others)) = hanging.split_first() else { return Ok(()) };
    let verdict = if commits { "committing" } else { "aborting" };
    tracing::warn!("Kafka left a transaction open on {}; {verdict} it", first.last.topic());
    transactions.begin()?;
    transactions.send_copy(&first.last)?;
    // Once a table's records can be aborted, the log must no longer end at the message that was `committed`.
    transactions.flush()?;
    others.iter().try_for_each(|other| transactions.send_copy(&other.last))?;
    if commits { transactions.commit().map(drop) } else { transactions.abort() }
}

struct Finder<'a> {
    cluster: &'a Cluster,
    stable: Reader,
    open: Reader,
}

impl Finder<'_> {
    fn failed(&self, error: &KafkaError) -> Error {
        self.cluster.hear_complaints(&self.stable);
        self.cluster.error("cannot look for open transactions", error)
    }

    /// Those that have a leader: an idle table's partition that is away holds nothing up.
    fn table_partitions(&self) -> Result<Vec<Partition>> {
        let reader = self.cluster.reader("producer")?;
        let names = possible_names(self.cluster, &reader)?;
        close_apart(reader);
        let metadata = self.stable.fetch_metadata(None, TIMEOUT).map_err(|error| self.failed(&error))?;
        let topics = metadata.topics().iter().filter(|topic| names.contains(topic.name()));
        let partitions = topics.flat_map(|topic| topic.partitions().iter().map(|it| (topic.name(), it)));
        Ok(partitions.filter(|(_, it)| it.leader() >= 0).map(|(topic, it)| (topic.into(), it.id())).collect())
    }

    fn find(&self, partitions: &[Partition]) -> Result<Vec<Hanging>> {
        self.open_ranges(partitions).and_then(|ranges| self.read(ranges)).map_err(|error| self.failed(&error))
    }

    fn open_ranges(&self, partitions: &[Partition]) -> KafkaResult<BTreeMap<Partition, Range<i64>>> {
        let (highs, started) = (ends(&self.open, partitions)?, Instant::now());
        loop {
            let ranges = ends(&self.stable, partitions)?.into_iter().zip(&highs).map(|(stable, &high)| stable..high);
            let open: BTreeMap<_, _> = partitions.iter().cloned().zip(ranges).filter(|it| !it.1.is_empty()).collect();
            if open.is_empty() || started.elapsed() > SETTLING {
                return Ok(open);
            }
            std::thread::sleep(SETTLING / 20);
        }
    }

    fn read(&self, mut unread: BTreeMap<Partition, Range<i64>>) -> KafkaResult<Vec<Hanging>> {
        if unread.is_empty() {
            return Ok(Vec::new());
        }
        let (mut starts, mut found) = (TopicPartitionList::new(), BTreeMap::<Partition, Hanging>::new());
        for ((topic, id), range) in &unread {
            starts.add_partition_offset(topic, *id, Offset::Offset(range.start))?;
        }
        self.open.assign(&starts)?;
        while !unread.is_empty() {
            match self.open.poll(2 * TIMEOUT).ok_or(KafkaError::NoMessageReceived)? {
                Ok(record) => {
                    let partition = (record.topic().into(), record.partition());
                    let own = if let Timestamp::CreateTime(millis) = record.timestamp() { Some(millis) } else { None };
                    let first_millis = found.get(&partition).map_or(own, |earlier| earlier.first_millis);
                    found.insert(partition, Hanging { first_millis, last: record.detach() });
                }
                // It does not say of which topic.
                Err(KafkaError::PartitionEOF(_)) => {
                    let positions = self.open.position()?.to_topic_map();
                    unread.retain(|it, range| positions.get(it).and_then(|next| next.to_raw()) < Some(range.end));
                }
                // It may be any broker. If it is one that is needed, the time runs out.
                Err(KafkaError::MessageConsumption(Code::BrokerTransportFailure)) => {}
                Err(error) => return Err(error),
            }
        }
        self.open.unassign()?;
        Ok(found.into_values().collect())
    }
}

/// How far `reader` may read each partition.
fn ends(reader: &Reader, partitions: &[Partition]) -> KafkaResult<Vec<i64>> {
    let mut ends = Vec::new();
    for some in partitions.chunks(PARTITIONS_AT_ONCE) {
        let mut list = TopicPartitionList::new();
        some.iter().try_for_each(|(topic, id)| list.add_partition_offset(topic, *id, Offset::End))?;
        for partition in reader.offsets_for_times(list, TIMEOUT)?.elements() {
            partition.error()?;
            ends.extend(partition.offset().to_raw());
        }
    }
    Ok(ends)
}
