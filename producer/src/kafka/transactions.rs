//! A transactional Kafka producer, and what its errors mean.

use std::cell::Cell;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::{Duration, Instant};

use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::{KafkaError, KafkaResult, RDKafkaErrorCode as Code};
use rdkafka::message::{Header, OwnedHeaders, OwnedMessage};
use rdkafka::producer::{BaseProducer, BaseRecord, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientContext, Message};
use txtrail_runtime::kafka::{Cluster, Complaints, TIMEOUT, TRANSACTION_TIMEOUT};
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::Note;

use crate::topics::Encoded;

pub struct Transactions {
    cluster: Cluster,
    producer: BaseProducer<Deliveries>,
    /// Since the queue was last empty.
    queued_bytes: Cell<usize>,
}

struct Deliveries {
    complaints: Complaints,
    /// Of the last record with each opaque value.
    offsets: [AtomicI64; 4],
    failure: Mutex<Option<KafkaError>>,
}

/// A commit that Kafka has reported, and the offsets of the last records so far.
pub struct Commit {
    pub asked: Instant,
    pub log: i64,
    /// Of those in the log that were sent as `tracked`.
    pub tracked: i64,
    pub state: i64,
}

/// Records' opaque values.
const OTHER: usize = 0;
const UNTRACKED: usize = 1;
const TRACKED: usize = 2;
const STATE: usize = 3;
const QUEUE_BYTES: usize = 32 << 20;

impl ClientContext for Deliveries {
    fn log(&self, level: RDKafkaLogLevel, facility: &str, message: &str) {
        self.complaints.log(level, facility, message);
    }

    fn error(&self, error: KafkaError, reason: &str) {
        self.complaints.error(error, reason);
    }
}

impl ProducerContext for Deliveries {
    type DeliveryOpaque = usize;

    fn delivery(&self, result: &DeliveryResult, opaque: usize) {
        match result {
            Ok(message) => self.offsets[opaque].store(message.offset(), Ordering::Relaxed),
            Err((error, _)) => _ = self.failure.lock().map(|mut first| _ = first.get_or_insert_with(|| error.clone())),
        }
    }
}

impl Transactions {
    /// Ends the open transaction of any older copy, and keeps that copy from writing again.
    pub fn fence(cluster: &Cluster, writes_tables: bool) -> Result<Self> {
        let settings = [
            ("transactional.id", &*cluster.pipeline),
            ("transaction.timeout.ms", &TRANSACTION_TIMEOUT.as_millis().to_string()),
            // Spread over many partitions, records need longer to fill a request, and each request costs the broker.
            ("linger.ms", if writes_tables { "15" } else { "1" }),
            ("batch.num.messages", "100000"),
            ("batch.size", "500000"),
            // One record may be large; `send` bounds the queue.
            ("queue.buffering.max.kbytes", "1048576"),
            ("message.max.bytes", "1000000000"),
            // As Java's producer.
            ("partitioner", "murmur2_random"),
            // Each of a table's records repeats its schema.
            ("compression.type", if writes_tables { "lz4" } else { "none" }),
            ("retry.backoff.ms", "10"),
        ];
        let deliveries = Deliveries {
            complaints: cluster.complaints.clone(),
            offsets: Default::default(),
            failure: Mutex::default(),
        };
        let this = Self {
            cluster: cluster.clone(),
            producer: cluster.client(&settings, deliveries)?,
            queued_bytes: Cell::new(0),
        };
        // Without a connection, the search for the coordinator is tried again only after half a second.
        _ = this.producer.client().fetch_metadata(Some(&cluster.log_topic), TIMEOUT);
        this.checked(this.producer.init_transactions(2 * TIMEOUT))?;
        Ok(this)
    }

    pub fn begin(&self) -> Result<()> {
        self.checked(self.producer.begin_transaction())
    }

    pub fn send_to_log(&self, message: &[u8], tracked: bool) -> Result<()> {
        let opaque = if tracked { TRACKED } else { UNTRACKED };
        self.send(BaseRecord::with_opaque_to(&self.cluster.log_topic, opaque).partition(0).payload(message))
    }

    pub fn send_to_state(&self, note: &Note) -> Result<()> {
        let mut record =
            BaseRecord::with_opaque_to(&self.cluster.state_topic, STATE).partition(0).key(note.key.as_bytes());
        record.payload = note.value.as_deref().map(str::as_bytes);
        self.send(record)
    }

    /// Those with no key keep their order in the first partition.
    pub fn send_to_table(&self, Encoded { topic, key, value, header }: Encoded) -> Result<()> {
        let headers = header.map(|(key, value)| OwnedHeaders::new().insert(Header { key, value: Some(value) }));
        let partition = key.is_none().then_some(0);
        self.send(BaseRecord { key, payload: value, headers, partition, ..BaseRecord::with_opaque_to(topic, OTHER) })
    }

    pub fn send_copy(&self, of: &OwnedMessage) -> Result<()> {
        let record = BaseRecord::with_opaque_to(of.topic(), OTHER).partition(of.partition());
        self.send(BaseRecord { key: of.key(), payload: of.payload(), headers: of.headers().cloned(), ..record })
    }

    fn send(&self, record: BaseRecord<[u8], [u8], usize>) -> Result<()> {
        let bytes = record.key.into_iter().chain(record.payload).map(<[u8]>::len).sum::<usize>();
        if self.queued_bytes.get() + bytes > QUEUE_BYTES {
            self.flush()?;
        }
        self.queued_bytes.set(self.queued_bytes.get() + bytes);
        match self.producer.send(record) {
            Err((KafkaError::MessageProduction(Code::QueueFull), record)) => {
                self.flush()?;
                self.checked(self.producer.send(record).map_err(|(error, _)| error))
            }
            sent => self.checked(sent.map_err(|(error, _)| error)),
        }
    }

    /// The library's own flush waits in steps of 100 ms.
    pub fn flush(&self) -> Result<()> {
        let started = Instant::now();
        self.queued_bytes.set(0);
        while self.producer.in_flight_count() > 0 {
            if started.elapsed() > 2 * TIMEOUT {
                return self.checked(Err(KafkaError::Flush(Code::OperationTimedOut)));
            }
            let before = self.producer.in_flight_count();
            self.producer.poll(Duration::ZERO);
            if self.producer.in_flight_count() == before {
                std::thread::sleep(
                    (started.elapsed() / 8).clamp(Duration::from_micros(100), Duration::from_millis(20)),
                );
            }
        }
        self.checked(self.producer.context().failure.lock().ok().and_then(|mut first| first.take()).map_or(Ok(()), Err))
    }

    pub fn commit(&self) -> Result<Commit> {
        self.flush()?;
        txtrail_runtime::failpoint("producer.before_commit");
        let asked = Instant::now();
        self.checked(self.producer.commit_transaction(2 * TIMEOUT))?;
        let last = |opaque: usize| self.producer.context().offsets[opaque].load(Ordering::Relaxed);
        Ok(Commit { asked, log: last(UNTRACKED).max(last(TRACKED)), tracked: last(TRACKED), state: last(STATE) })
    }

    pub fn abort(&self) -> Result<()> {
        self.flush()?;
        self.checked(self.producer.abort_transaction(2 * TIMEOUT))
    }

    /// The offset before which no transaction on the log or the state is open.
    pub fn stable_end(&self, topic: &str) -> Result<i64> {
        self.checked(self.producer.client().fetch_watermarks(topic, 0, TIMEOUT)).map(|(_, end)| end)
    }

    fn checked<T>(&self, outcome: KafkaResult<T>) -> Result<T> {
        outcome.map_err(|error| {
            (0..50).for_each(|_| self.producer.poll(Duration::ZERO));
            let code = if let KafkaError::Transaction(error) = &error {
                Some(error.code())
            } else {
                error.rdkafka_error_code()
            };
            let code = self.producer.client().fatal_error().map(|(code, _)| code).or(code);
            match code {
                Some(Code::Fenced | Code::ProducerFenced | Code::InvalidProducerEpoch) => {
                    Error::new(ErrorKind::Superseded, "another producer of this pipeline has taken over")
                }
                _ => self.cluster.error("cannot publish to Kafka", &code.map_or(error, KafkaError::MessageProduction)),
            }
        })
    }
}
