//! Names the copies of a row that an erasure does not change, and says when Kafka's will have expired.

use std::collections::BTreeSet;

use serde::Serialize;
use txtrail_log::kafka::topics::{Expiry, TopicAdmin};
use txtrail_producer::topic_names;
use txtrail_runtime::config::Config;
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::{Result, now_micros, tasks};
use txtrail_schemas::TableName;

use super::time::rfc3339;

#[derive(Serialize)]
#[non_exhaustive]
pub struct TopicExpiry {
    pub topic: String,
    /// When all that the topic has now will be gone, in RFC 3339.
    pub expired_by: Option<String>,
    /// Why there is no such time.
    pub reason: Option<String>,
}

/// Looks at the log, and at the topics of a table under each of its `names`.
pub(super) async fn in_kafka(config: &Config, cluster: Option<Cluster>, names: &[TableName]) -> Vec<TopicExpiry> {
    let Some(cluster) = cluster else { return Vec::new() };
    let others: BTreeSet<_> = names.iter().flat_map(|table| topic_names(config.pipeline(), table)).collect();
    let (log, has_topics) = (cluster.log_topic.clone(), config.topics().is_some());
    let look = move || {
        let admin = TopicAdmin::new(&cluster)?;
        let mut found = Vec::from_iter(describe(cluster.log_topic.clone(), admin.expiry(&cluster.log_topic)));
        for topic in others {
            // Topics outlast their settings, but a pipeline that has none may lack the right to ask.
            let expiry = admin.expiry(&topic);
            found.extend((has_topics || expiry.is_ok()).then(|| describe(topic, expiry)).flatten());
        }
        tasks::drop_in_background(admin);
        Ok(found)
    };
    tasks::on_thread(look).await.unwrap_or_else(|error| Vec::from_iter(describe(log, Err(error))))
}

fn describe(topic: String, expiry: Result<Option<Expiry>>) -> Option<TopicExpiry> {
    let reason = match expiry.transpose()? {
        Ok(Expiry::After(time)) => {
            let micros = now_micros() + time.as_micros() as i64;
            return Some(TopicExpiry { topic, expired_by: Some(rfc3339(micros)), reason: None });
        }
        Ok(Expiry::Compacted) => "it is compacted, and keeps a key's last record until a tombstone follows".into(),
        Ok(_) => "its retention has no limit".into(),
        Err(error) => error.summary(),
    };
    Some(TopicExpiry { topic, expired_by: None, reason: Some(reason) })
}

pub(super) fn out_of_reach(config: &Config, table: &TableName) -> Vec<String> {
    let has_lake = config.source.uses_triggers() && config.routes(table).iter().any(|route| route.lake.is_some());
    let copies = [
        (has_lake, "the table's files in JSON lakes"),
        (config.kafka.is_some(), "whatever other consumers have read from Kafka"),
        (true, "backups, write-ahead logs and free pages of the source and the targets"),
        (true, "txtrail's own output, and the arguments of calls and documents"),
    ];
    copies.into_iter().filter(|(applies, _)| *applies).map(|(_, copy)| copy.into()).collect()
}
