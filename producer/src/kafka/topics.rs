//! Creates the pipeline's topics, or makes sure that those which exist are safe to use.

use rdkafka::admin::{AdminClient, AdminOptions, ConfigResource, NewTopic, ResourceSpecifier, TopicReplication};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode as Code};
use txtrail_runtime::kafka::{Cluster, Complaints, Reader, TIMEOUT, block_on, close_apart};
use txtrail_runtime::{Error, Result};

const LEAST_MESSAGE_BYTES: i64 = 1_000_000;

pub fn ensure(cluster: &Cluster) -> Result<()> {
    let retention = cluster.retention.as_millis().to_string();
    let log = [("cleanup.policy", "delete"), ("retention.ms", &retention), ("retention.bytes", "-1")];
    let state = [("cleanup.policy", "compact"), ("segment.bytes", "16777216")];
    let topics = Topics {
        cluster,
        reader: cluster.reader("producer")?,
        admin: cluster.client(&[], cluster.complaints.clone())?,
    };
    let outcome = [(&cluster.log_topic, &log[..]), (&cluster.state_topic, &state[..])]
        .into_iter()
        .try_for_each(|(topic, settings)| topics.ensure(topic, settings, cluster.replication_factor));
    close_apart((topics.reader, topics.admin));
    outcome
}

struct Topics<'a> {
    cluster: &'a Cluster,
    reader: Reader,
    admin: AdminClient<Complaints>,
}

impl Topics<'_> {
    /// The first of `settings` is the cleanup policy.
    fn ensure(&self, topic: &str, settings: &[(&str, &str)], replicas: i32) -> Result<()> {
        match self.partitions(topic)? {
            0 => self.create(topic, settings, replicas),
            1 => self.check_settings(topic, settings[0].1),
            many => {
                Err(Error::stop(format!("topic {topic} has {many} partitions, but commit order needs exactly one"))
                    .help("create it again with one partition"))
            }
        }
    }

    fn partitions(&self, topic: &str) -> Result<usize> {
        let failed = |error| {
            self.cluster.hear_complaints(&self.reader);
            self.cluster.error("cannot connect to Kafka", &error)
        };
        let metadata = self.reader.fetch_metadata(Some(topic), TIMEOUT).map_err(failed)?;
        let Some(found) = metadata.topics().first() else { return Ok(0) };
        match found.error().map(Code::from) {
            None | Some(Code::UnknownTopicOrPartition) => Ok(found.partitions().len()),
            Some(code) => {
                Err(self.cluster.error(&format!("cannot use topic {topic}"), &KafkaError::MetadataFetch(code)))
            }
        }
    }

    fn create(&self, topic: &str, settings: &[(&str, &str)], replicas: i32) -> Result<()> {
        let safe = [("unclean.leader.election.enable", "false"), ("max.message.bytes", "1048588")];
        let new = NewTopic::new(topic, 1, TopicReplication::Fixed(replicas));
        let new = settings.iter().chain(&safe).fold(new, |new, (key, value)| new.set(key, value));
        let options = AdminOptions::new().request_timeout(Some(2 * TIMEOUT)).operation_timeout(Some(TIMEOUT));
        let failed = |error| self.cluster.error(&format!("cannot create topic {topic}"), &error);
        match block_on(self.admin.create_topics([&new], &options)).map_err(failed)?.pop() {
            Some(Err((_, code))) if code != Code::TopicAlreadyExists => return Err(failed(KafkaError::AdminOp(code))),
            _ => tracing::info!("created topic {topic}"),
        }
        // Brokers learn of a new topic a moment after the controller has answered.
        for _ in 0..100 {
            if self.partitions(topic)? > 0 {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        Ok(())
    }

    fn check_settings(&self, topic: &str, policy: &str) -> Result<()> {
        let options = AdminOptions::new().request_timeout(Some(TIMEOUT));
        let described = block_on(self.admin.describe_configs([&ResourceSpecifier::Topic(topic)], &options))
            .map_err(|error| self.cluster.error(&format!("cannot read the settings of topic {topic}"), &error))?;
        match described.into_iter().flatten().find(|settings| !settings.entries.is_empty()) {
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

/// A setting as it is, and as it must be.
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
