//! Asks for a load of each table that has entered the sink's settings after changes went by, or fallen behind its rules.
//!
//! A producer that has the same settings loads such a table unasked. So the sink asks only once it has read what the
//! producer has published meanwhile.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use txtrail_log::Item;
use txtrail_log::feed::Input;
use txtrail_log::kafka::submit_request;
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::{ErrorKind, ReloadRequest, Result, now_micros};
use txtrail_schemas::{Definition, Note, Operation, TableId};

use crate::destination::Destination;

/// How long the sink reads a backlog before it asks all the same, and how long it waits to ask again after a failure.
const PATIENCE: Duration = Duration::from_secs(30);

pub(super) struct AddedTables {
    /// Where requests go. Without Kafka they wait in the destination.
    cluster: Option<Cluster>,
    asked: BTreeSet<TableId>,
    answered: Vec<TableId>,
    /// Once the sink has applied the source up to this time, it asks. None after it has tried.
    started_micros: Option<i64>,
    due: Instant,
}

impl AddedTables {
    pub(super) fn new(input: &Input) -> Self {
        let cluster = if let Input::Kafka(cluster) = input { Some(cluster.clone()) } else { None };
        Self {
            cluster,
            asked: BTreeSet::new(),
            answered: Vec::new(),
            started_micros: Some(now_micros()),
            due: Instant::now() + PATIENCE,
        }
    }

    /// Tells whether a sink that has applied the source up to this time should ask.
    pub(super) fn is_due(&self, applied_micros: i64) -> bool {
        self.started_micros.is_some_and(|started| applied_micros >= started) || Instant::now() >= self.due
    }

    /// Notes the requests that these items answer.
    pub(super) fn note_loads(&mut self, items: &[Item], sink: &str) {
        if self.asked.is_empty() {
            return;
        }
        for item in items {
            if let Operation::Define(define) = &item.operation
                && define.load.as_ref().is_some_and(|audience| audience.includes(sink))
            {
                self.answered.push(define.definition.id);
            }
        }
    }

    /// Forgets the answered requests once those items are committed, so that a table can be asked for again.
    pub(super) fn settle(&mut self) {
        self.answered.drain(..).for_each(|table| _ = self.asked.remove(&table));
    }

    /// Asks for the loads that this session has not asked for yet. Call it only between transactions.
    pub(super) async fn ask(&mut self, destination: &mut dyn Destination) -> Result<()> {
        let catalog = destination.catalog();
        let added: Vec<_> = catalog.added().filter(|it| !self.asked.contains(&it.id)).collect();
        if added.is_empty() {
            return Ok(());
        }
        let ids: Vec<_> = added.iter().map(|it| it.id).collect();
        let names = added.iter().map(|it| it.table_name().to_string()).collect::<Vec<_>>().join(", ");
        let (tables, sinks) = (added.into_iter().map(pattern).collect(), vec![catalog.settings().name.to_string()]);
        let request = ReloadRequest { tables, sinks, ..ReloadRequest::default() };
        let outcome = match (&self.cluster, request.entry()) {
            (Some(cluster), _) => submit_request(cluster, &request).await,
            (None, (key, value)) => Ok(destination.flush(&[Note { key, value: Some(value) }]).await.map(drop)?),
        };
        match outcome {
            Ok(()) => tracing::info!("asked the producer to load {names} for this sink"),
            Err(error) if error.kind() == ErrorKind::Transient => {
                tracing::warn!("cannot ask the producer to load {names}, and will try again: {}", error.summary());
                (self.started_micros, self.due) = (None, Instant::now() + PATIENCE);
                return Ok(());
            }
            Err(error) => {
                let why = format!("it needs a load, which this sink cannot ask the producer for: {}", error.summary());
                destination.suspend(&ids, &why).await?;
            }
        }
        self.asked.extend(ids);
        Ok(())
    }
}

/// Spells a pattern that matches this table and no other.
fn pattern(table: &Definition) -> String {
    let quoted = |name: &str| format!("\"{}\"", name.replace('"', "\"\""));
    if table.schema.is_empty() {
        quoted(&table.name)
    } else {
        format!("{}.{}", quoted(&table.schema), quoted(&table.name))
    }
}
