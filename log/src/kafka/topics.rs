//! Creates the pipeline's topics, or makes sure that those which exist are safe to use.

use rdkafka::admin::{AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use txtrail_runtime::kafka::{Admin, Cluster, Reader, TIMEOUT};
use txtrail_runtime::tasks::{block_on, drop_in_background};
use txtrail_runtime::{Error, Result};

const LEAST_MESSAGE_BYTES: i64 = 1_000_000;
/// A broker's default.
const MESSAGE_BYTES: usize = 1_048_588;
/// The least that Confluent Cloud allows. Compaction leaves the newest segment alone, and each start reads it.
const SEGMENT_BYTES: usize = 50 << 20;
/// A managed service may keep these for itself, and refuse a topic that sets them.
const RESERVED: [&str; 2] = ["segment.bytes", "unclean.leader.election.enable"];
const COLLIDES: &str = "collides";

type Settings = Vec<(&'static str, String)>;

/// Lists the log and the state topic with their settings. The first setting of each is its cleanup policy.
pub fn own_topics(cluster: &Cluster) -> [(&str, Settings); 2] {
    let log = [table_settings(cluster), vec![("retention.bytes", "-1".into())]].concat();
    let state = vec![("cleanup.policy", "compact".into()), ("segment.bytes", SEGMENT_BYTES.to_string())];
    [(&cluster.log_topic, log), (&cluster.state_topic, state)]
}

pub fn table_settings(cluster: &Cluster) -> Settings {
    vec![("cleanup.policy", "delete".into()), ("retention.ms", cluster.retention.as_millis().to_string())]
}

/// Lists the settings that every topic needs.
pub fn safe_settings() -> Settings {
    vec![("unclean.leader.election.enable", "false".into()), ("max.message.bytes", MESSAGE_BYTES.to_string())]
}

/// Creates the log and the state topic, or checks them if they exist.
pub fn ensure(cluster: &Cluster) -> Result<()> {
    let topics = TopicAdmin::new(cluster)?;
    let outcome = own_topics(cluster).iter().try_for_each(|(topic, settings)| topics.ensure(topic, settings));
    drop_in_background(topics);
    outcome
}

/// What limits a topic's records.
#[derive(Clone, Copy)]
pub struct Limits {
    pub max_bytes: usize,
    pub compacted: bool,
}

#[derive(Clone, Copy)]
pub struct TableTopic {
    pub limits: Limits,
    /// It was created just now, by this client.
    pub is_new: bool,
}

/// How long a topic keeps a record.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub enum Expiry {
    /// At most this long: its retention, after the time that a segment may stay open.
    After(std::time::Duration),
    Compacted,
    Never,
}

/// An admin client for the topics of one pipeline.
pub struct TopicAdmin {
    pub(super) cluster: Cluster,
    pub(super) reader: Reader,
    pub(super) admin: Admin,
}

impl TopicAdmin {
    pub fn new(cluster: &Cluster) -> Result<Self> {
        let (reader, admin) = (cluster.reader("producer")?, cluster.client(&[], cluster.complaints.clone())?);
        Ok(Self { cluster: cluster.clone(), reader, admin })
    }

    pub fn has_records(&self, topic: &str) -> Result<bool> {
        self.cluster.uncommitted_bounds(topic).map(|(low, high)| low < high)
    }

    /// Reads how long a topic keeps a record, or gives None if it is missing.
    pub fn expiry(&self, topic: &str) -> Result<Option<Expiry>> {
        const CENTURY_MILLIS: u64 = 100 * 365 * 86_400_000;
        if self.partitions(topic)? == 0 {
            return Ok(None);
        }
        let settings = self.settings(topic)?.ok_or_else(|| Error::stop("this user may not read its settings"))?;
        let setting = |name: &str| settings.get(name).and_then(|entry| entry.value.as_deref());
        let millis = |name| setting(name).and_then(|it| it.parse::<u64>().ok());
        let longest = millis("retention.ms").map(|it| it.saturating_add(millis("segment.ms").unwrap_or(0)));
        Ok(Some(match longest.filter(|it| *it < CENTURY_MILLIS) {
            _ if setting("cleanup.policy").is_some_and(|policy| !policy.contains("delete")) => Expiry::Compacted,
            Some(millis) => Expiry::After(std::time::Duration::from_millis(millis)),
            None => Expiry::Never,
        }))
    }

    /// Checks the rights on a topic that exists. `wanted` are operations as ACLs name them.
    pub fn check_rights(&self, topic: &str, wanted: &[&str]) -> Result<()> {
        let mut denied = super::rights::denied(&self.reader, topic);
        denied.retain(|operation| wanted.contains(operation));
        if denied.is_empty() {
            return Ok(());
        }
        Err(Error::stop(format!("this user lacks {} on topic {topic}", denied.join(" and ")))
            .help("add the ACLs that the setup lists"))
    }

    /// Creates a table's topic if it is missing, and reads its limits. Gives None if its name collides with another's.
    pub fn ensure_for_table(&self, topic: &str, partitions: i32) -> Result<Option<TableTopic>> {
        let mut limits = Limits { max_bytes: MESSAGE_BYTES, compacted: false };
        if self.partitions(topic)? == 0 {
            return match self.create(topic, partitions, &table_settings(&self.cluster)) {
                Err(error) if error.has_code(&[COLLIDES]) => Ok(None),
                created => created.map(|is_new| Some(TableTopic { limits, is_new })),
            };
        }
        for entry in self.settings(topic)?.iter().flat_map(|settings| &settings.entries) {
            match (&*entry.name, entry.value.as_deref().unwrap_or_default()) {
                ("max.message.bytes", bytes) => limits.max_bytes = bytes.parse().unwrap_or(MESSAGE_BYTES),
                ("cleanup.policy", policy) => limits.compacted = policy.contains("compact"),
                _ => {}
            }
        }
        Ok(Some(TableTopic { limits, is_new: false }))
    }

    /// Creates or checks one topic. The first of `settings` is the cleanup policy.
    fn ensure(&self, topic: &str, settings: &Settings) -> Result<()> {
        if self.partitions(topic)? == 0 {
            self.create(topic, 1, settings)?;
        }
        // A new topic is checked too, since it has the broker's values for the settings that the broker reserves.
        self.check_existing(topic, &settings[0].1)
    }

    pub fn check_existing(&self, topic: &str, policy: &str) -> Result<()> {
        match self.partitions(topic)? {
            ..=1 => self.check_settings(topic, policy),
            many => {
                Err(Error::stop(format!("topic {topic} has {many} partitions, but commit order needs exactly one"))
                    .help("create it again with one partition"))
            }
        }
    }

    fn partitions(&self, topic: &str) -> Result<usize> {
        Ok(self.copies(topic)?.len())
    }

    /// Returns the replication factor, or None if the topic is missing.
    pub fn replicas(&self, topic: &str) -> Result<Option<usize>> {
        Ok(self.copies(topic)?.into_iter().min())
    }

    /// Returns how many replicas each partition has.
    fn copies(&self, topic: &str) -> Result<Vec<usize>> {
        let failed = |error| {
            self.cluster.hear_complaints(&self.reader);
            self.cluster.error("cannot connect to Kafka", &error)
        };
        let metadata = self.reader.fetch_metadata(Some(topic), TIMEOUT).map_err(failed)?;
        let Some(found) = metadata.topics().first() else { return Ok(Vec::new()) };
        match found.error().map(Code::from) {
            None | Some(Code::UnknownTopicOrPartition) => {
                Ok(found.partitions().iter().map(|it| it.replicas().len()).collect())
            }
            Some(code) => {
                Err(self.cluster.error(&format!("cannot use topic {topic}"), &KafkaError::MetadataFetch(code)))
            }
        }
    }

    /// Has the broker judge the request for a topic, and create nothing. Returns the replication factor, if that is
    /// known.
    pub fn rehearse(&self, topic: &str, settings: &Settings) -> Result<Option<usize>> {
        self.request(topic, 1, settings, true)?;
        Ok(self.cluster.replication_factor.try_into().ok().or_else(|| self.default_replicas(topic)))
    }

    fn default_replicas(&self, topic: &str) -> Option<usize> {
        let brokers = self.brokers(topic).ok()?;
        if brokers.count == 1 { Some(1) } else { brokers.number("default.replication.factor") }
    }

    /// Asks the controller for a topic, and again without the reserved settings if it refuses. Gives false if the topic
    /// exists already.
    fn request(&self, topic: &str, partitions: i32, settings: &Settings, validate_only: bool) -> Result<bool> {
        let failed = |error| self.cluster.error(&format!("cannot create topic {topic}"), &error);
        let options = AdminOptions::new().request_timeout(Some(2 * TIMEOUT)).operation_timeout(Some(TIMEOUT));
        let (options, settings) = (options.validate_only(validate_only), [settings.clone(), safe_settings()].concat());
        let ask = |left_out: &[&str]| {
            let new = NewTopic::new(topic, partitions, TopicReplication::Fixed(self.cluster.replication_factor));
            let wanted = settings.iter().filter(|(key, _)| !left_out.contains(key));
            let new = wanted.fold(new, |new, (key, value)| new.set(key, value));
            block_on(self.admin.create_topics([&new], &options)).map(|mut answers| answers.pop()).map_err(failed)
        };
        let mut answer = ask(&[])?;
        if matches!(answer, Some(Err((_, Code::PolicyViolation | Code::InvalidConfig | Code::InvalidRequest)))) {
            answer = ask(&RESERVED)?;
        }
        match answer {
            Some(Err((_, code @ Code::InvalidTopic))) => Err(failed(KafkaError::AdminOp(code)).with_code(COLLIDES)),
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => Err(failed(KafkaError::AdminOp(code))),
            answer => Ok(matches!(answer, Some(Ok(_)))),
        }
    }

    /// Creates a topic, and waits until it shows. Gives false if someone else was first.
    fn create(&self, topic: &str, partitions: i32, settings: &Settings) -> Result<bool> {
        let is_new = self.request(topic, partitions, settings, false)?;
        tracing::info!("created topic {topic}");
        // Brokers learn of a new topic a moment after the controller has answered.
        for _ in 0..100 {
            if self.partitions(topic)? > 0 {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        Ok(is_new)
    }

    /// Reads a topic's settings, or gives None if this user may not.
    pub(super) fn settings(&self, topic: &str) -> Result<Option<ConfigResource>> {
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let described = block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options))
            .map_err(|error| self.cluster.error(&format!("cannot read the settings of topic {topic}"), &error))?;
        Ok(described.into_iter().flatten().find(|settings| !settings.entries.is_empty()))
    }

    fn check_settings(&self, topic: &str, policy: &str) -> Result<()> {
        match self.settings(topic)? {
            Some(settings) => unsafe_setting(&settings, policy).map_or(Ok(()), |(found, wanted)| {
                Err(Error::stop(format!("topic {topic} has {found}, which could lose or refuse messages"))
                    .help(format!("kafka-configs.sh --alter --topic {topic} --add-config {wanted}")))
            }),
            None => {
                tracing::warn!("the settings of topic {topic} go unchecked, since this user may not read them");
                Ok(())
            }
        }
    }
}

/// Finds a setting that is not safe, and returns it as it is and as it must be.
fn unsafe_setting(settings: &ConfigResource, policy: &str) -> Option<(String, String)> {
    settings.entries.iter().find_map(|entry| {
        let (name, value) = (&*entry.name, entry.value.as_deref()?);
        let wanted = match name {
            "cleanup.policy" if value != policy => policy,
            "unclean.leader.election.enable" if value != "false" => "false",
            "max.message.bytes" if value.parse::<i64>().ok()? < LEAST_MESSAGE_BYTES => "1048588",
            _ => return None,
        };
        Some((format!("{name}={value}"), format!("{name}={wanted}")))
    })
}
