//! One topic a table, in the formats that other tools' consumers read.
//!
//! Its records are made from the log's messages as these are sent, and go into the same Kafka transaction. After a
//! failure, the messages of an unfinished source transaction are read back, to learn which of its records are out.

mod avro;
mod check;
mod debezium;
mod format;
mod ids;
mod json;
mod model;
mod names;
mod qlik;

use std::sync::Arc;

use bytes::Bytes;
use foldhash::HashMap;
use txtrail_log::events::{ChangeEvent, Event, Events, Filter, SourceTransaction};
use txtrail_log::kafka::topics::Limits;
use txtrail_runtime::config::{self, Config, EVERY_SITE, TopicsConfig};
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{ChangeKind, Definition, Message, TableId, TableName};

pub use avro::check_registry;
pub use check::check_subjects;
pub(crate) use ids::{LoadIds, MESSAGE_HEADER, sequence_in};
pub use names::topic_names;
pub(crate) use names::{hashed as hashed_topic, topic as table_topic, transaction_topic};

use format::{Encoder, Encoding, Envelope, EventCounts, Record, Schemas, TableEnvelope};
use ids::{HEADER_BYTES, ID_HEADER, Ids, Provenance};

/// What Kafka adds to a record that is alone in its batch, at most.
const OVERHEAD_BYTES: usize = 128;

/// A record as Kafka takes it.
pub(crate) struct Encoded<'a> {
    pub topic: &'a str,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'static str, &'a [u8])],
}

pub(crate) trait Broker {
    /// Creates the topic if it is missing. None if its name collides with another's.
    fn ensure(&mut self, topic: &str, partitions: i32) -> Result<Option<Limits>>;

    fn send(&mut self, record: Encoded) -> Result<()>;

    /// Tells whether its first partition has records, committed or not.
    fn has_records(&mut self, topic: &str) -> Result<bool>;
}

/// A topic, and how its records are written.
struct TopicWriter {
    topic: String,
    limits: Limits,
    key: Option<(Box<dyn Encoder>, Box<dyn Encoder>)>,
    value: Box<dyn Encoder>,
}

struct Table {
    definition: Arc<Definition>,
    envelope: Box<dyn TableEnvelope>,
    writer: TopicWriter,
}

pub(crate) struct Topics {
    config: Arc<Config>,
    settings: TopicsConfig,
    events: Events,
    envelope: Box<dyn Envelope>,
    encoding: Box<dyn Encoding>,
    tables: HashMap<TableId, Table>,
    transactions: Option<TopicWriter>,
    /// The open transaction's events so far, for each table.
    counts: Vec<(TableName, u64)>,
    ids: Ids,
    /// Room for a key, a value and a header.
    buffers: [Vec<u8>; 3],
}

impl Topics {
    /// Gives None without `[topics]`. `state` is that after the log's last whole transaction.
    pub(crate) fn new(config: &Arc<Config>, state: &ProducerState, load_ids: LoadIds) -> Result<Option<Self>> {
        let Some(settings) = config.topics().cloned() else { return Ok(None) };
        let envelope = envelope(config, &settings)?;
        let encoding: Box<dyn Encoding> = match settings.encoding {
            config::Encoding::Json => Box::new(json::Json::new(&settings)),
            config::Encoding::Avro => Box::new(avro::Avro::new(&settings)?),
        };
        let (events, (tables, transactions, counts, buffers)) =
            (Events::new(state, Some(filter(config.clone(), settings.truncates)))?, Default::default());
        Ok(Some(Self {
            config: config.clone(),
            settings,
            events,
            envelope,
            encoding,
            tables,
            transactions,
            counts,
            ids: Ids::new(load_ids),
            buffers,
        }))
    }

    pub(crate) fn load_ids(&self) -> &LoadIds {
        &self.ids.loads
    }

    /// Takes a message whose records are out already.
    pub(crate) fn recall(&mut self, message: &Bytes, broker: &mut dyn Broker) -> Result<()> {
        self.read(message, broker, false)
    }

    pub(crate) fn publish(&mut self, message: &Bytes, broker: &mut dyn Broker) -> Result<()> {
        self.read(message, broker, true)
    }

    fn read(&mut self, message: &Bytes, broker: &mut dyn Broker, sends: bool) -> Result<()> {
        let mut events = Vec::new();
        self.events.read(message, &mut events)?;
        Message::open(message).iter().for_each(|message| self.ids.begin_message(&message.header));
        for event in events {
            self.ids.begin_event();
            match event {
                Event::Begin { origin, again } => {
                    self.counts.clear();
                    if sends && !again {
                        self.boundary(&origin, false, broker)?;
                    }
                }
                Event::Change(event) => {
                    self.change(&event, broker, sends && !event.repeated).map_err(|it| name_row(it, &event))?
                }
                Event::Void(event) if sends => self.void(&event, broker)?,
                Event::End(origin) if sends => self.boundary(&origin, true, broker)?,
                // An empty table has its topic too.
                Event::Define(definition) if sends => self.open(&definition, broker)?,
                Event::Void(_) | Event::Abandon(_) | Event::End(_) | Event::Define(_) | Event::Call(..) => {}
            }
        }
        Ok(())
    }

    fn writer(&mut self, topic: String, limits: Limits, schemas: &Schemas) -> Result<TopicWriter> {
        let mut key = None;
        if let Some(schema) = &schemas.key {
            let subject = format!("{topic}-key");
            key = Some((self.encoding.encoder(&subject, schema)?, json::Json::bare().encoder(&subject, schema)?));
        }
        Ok(TopicWriter { key, value: self.encoding.encoder(&format!("{topic}-value"), &schemas.value)?, topic, limits })
    }

    fn open(&mut self, definition: &Arc<Definition>, broker: &mut dyn Broker) -> Result<()> {
        let name = definition.table_name();
        if first_site(&self.config, &name).is_none() {
            return Ok(());
        }
        let mut topic = names::topic(self.config.pipeline(), &name);
        let mut limits = broker.ensure(&topic, self.settings.partitions)?;
        if limits.is_none() {
            topic = names::hashed(&topic, &name);
            limits = broker.ensure(&topic, self.settings.partitions)?;
        }
        let envelope = self.envelope.table(&topic, definition)?;
        let writer = self.writer(topic.clone(), limits.ok_or_else(|| collision(&topic))?, envelope.schemas())?;
        self.tables.insert(definition.id, Table { definition: definition.clone(), envelope, writer });
        Ok(())
    }

    fn void(&mut self, event: &ChangeEvent, broker: &mut dyn Broker) -> Result<()> {
        self.open(&event.definition, broker)?;
        let Some(table) = self.tables.get(&event.definition.id) else { return Ok(()) };
        if !broker.has_records(&table.writer.topic)? {
            return Ok(());
        }
        if !self.settings.truncates {
            let topic = &table.writer.topic;
            tracing::warn!(
                "a first load starts, but topic {topic} has rows with no key, and truncates = false leaves them in force"
            );
            return Ok(());
        }
        self.ids.void(event.definition.id);
        self.change(event, broker, true)
    }

    fn change(&mut self, event: &ChangeEvent, broker: &mut dyn Broker, sends: bool) -> Result<()> {
        let definition = &event.definition;
        if !self.tables.get(&definition.id).is_some_and(|table| Arc::ptr_eq(&table.definition, definition)) {
            self.open(definition, broker)?;
        }
        let Some(table) = self.tables.get(&definition.id) else { return Ok(()) };
        let found =
            self.counts.iter().position(|(it, _)| (&it.name, &it.schema) == (&definition.name, &definition.schema));
        let earlier = EventCounts {
            in_transaction: self.counts.iter().map(|(_, count)| count).sum(),
            in_table: found.map_or(0, |at| self.counts[at].1),
        };
        let mut records = Vec::new();
        let count = match table.envelope.records(event, earlier, &mut records) {
            // What is read back may start with whole transactions that are older than their tables' definitions.
            Err(_) if !sends => return Ok(()),
            count => count?,
        };
        match found {
            _ if event.origin.id.is_empty() => {}
            Some(at) => self.counts[at].1 += count,
            None => self.counts.push((definition.table_name(), count)),
        }
        for (place, record) in records.iter().enumerate().filter(|_| sends) {
            let provenance = self.ids.of_change(&event.origin, definition.id, earlier.in_table, place);
            table.writer.send(record, provenance, &mut self.buffers, broker)?;
        }
        Ok(())
    }

    fn boundary(&mut self, origin: &SourceTransaction, ends: bool, broker: &mut dyn Broker) -> Result<()> {
        let Some(record) = self.envelope.boundary(origin, ends.then_some(&self.counts)) else { return Ok(()) };
        if self.transactions.is_none()
            && let Some(schemas) = self.envelope.transaction_schemas()
        {
            let topic = transaction_topic(self.config.pipeline());
            let limits = broker.ensure(&topic, 1)?.ok_or_else(|| collision(&topic))?;
            self.transactions = Some(self.writer(topic, limits, &schemas)?);
        }
        let provenance = self.ids.of_boundary(origin, ends);
        self.transactions.iter().try_for_each(|writer| writer.send(&record, provenance, &mut self.buffers, broker))
    }
}

impl TopicWriter {
    fn send(
        &self,
        record: &Record,
        provenance: Provenance,
        buffers: &mut [Vec<u8>; 3],
        broker: &mut dyn Broker,
    ) -> Result<()> {
        buffers.iter_mut().for_each(|buffer| {
            buffer.clear();
            buffer.shrink_to(1 << 20);
        });
        let (topic, [key, value, header]) = (&self.topic, buffers);
        if let Some((encoder, as_json)) = &self.key {
            record.key.iter().try_for_each(|datum| encoder.put(datum, key))?;
            record.header.iter().try_for_each(|(_, datum)| as_json.put(datum, header))?;
        }
        record.value.iter().try_for_each(|datum| self.value.put(datum, value))?;
        let bytes = key.len() + value.len() + header.len() + provenance.id.len() + HEADER_BYTES + OVERHEAD_BYTES;
        if bytes > self.limits.max_bytes {
            return Err(Error::stop(format!("it takes {bytes} bytes, and topic {topic} has max.message.bytes={}", self.limits.max_bytes))
                .help(format!("kafka-configs.sh --alter --topic {topic} --add-config max.message.bytes={bytes}, or leave its large column out")));
        }
        if record.key.is_none() && self.limits.compacted {
            return Err(Error::stop(format!("it has no key, which the compacted topic {topic} refuses"))
                .help("for a truncate, set truncates = false in [topics]; for a row, give its table a key"));
        }
        // The envelope's header comes first, where its consumers have always found it.
        let envelope_header = record.header.as_ref().map(|(name, _)| (*name, &header[..]));
        let own_headers = [(ID_HEADER, provenance.id.as_bytes()), (MESSAGE_HEADER, provenance.message.as_bytes())];
        broker.send(Encoded {
            topic,
            key: record.key.as_ref().map(|_| &key[..]),
            value: record.value.as_ref().map(|_| &value[..]),
            headers: &Vec::from_iter(envelope_header.into_iter().chain(own_headers)),
        })
    }
}

fn envelope(config: &Arc<Config>, settings: &TopicsConfig) -> Result<Box<dyn Envelope>> {
    Ok(match settings.envelope {
        config::Envelope::Debezium => Box::new(debezium::Debezium::new(config)?),
        config::Envelope::Qlik => Box::new(qlik::Qlik),
    })
}

/// Returns the site whose copies count, where rules send a table to several. Gives None if they go only to lakes.
fn first_site(config: &Config, table: &TableName) -> Option<String> {
    config.routes(table).into_iter().find(|route| route.lake.is_none()).map(|route| route.lane.site)
}

fn filter(config: Arc<Config>, truncates: bool) -> Filter {
    let mut sites = HashMap::<TableId, (Arc<Definition>, Option<String>)>::default();
    Box::new(move |definition, kind, sinks| {
        let look_up = || (definition.clone(), first_site(&config, &definition.table_name()));
        let known = sites.entry(definition.id).or_insert_with(look_up);
        if !Arc::ptr_eq(&known.0, definition) {
            *known = look_up();
        }
        let counts = |site: &String| sinks.is_empty() || site == EVERY_SITE || sinks.contains(site);
        known.1.as_ref().is_some_and(counts) && (truncates || kind != ChangeKind::Truncate)
    })
}

fn collision(topic: &str) -> Error {
    Error::stop(format!("Kafka takes the name {topic} for that of another topic"))
        .help("choose another name for the pipeline")
}

fn name_row(error: Error, ChangeEvent { definition, change, .. }: &ChangeEvent) -> Error {
    let row = if change.new.width() > 0 { &change.new } else { &change.old };
    match error.kind() {
        ErrorKind::Transient | ErrorKind::Superseded => error,
        _ => error.context(format!(
            "cannot publish a change of {} ({}) to its topic",
            definition.table_name(),
            definition.describe_key(row)
        )),
    }
}
