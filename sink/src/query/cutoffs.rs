//! Says from which time on each history table keeps its rows.

use std::cell::LazyCell;
use std::time::{Duration, Instant};

use txtrail_runtime::config::{OutputKind, Period, SinkConfig};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::TableName;

use super::events::{Events, Renames};
use super::snapshot::Snapshot;
use crate::plan::TableRecord;

const LONGEST_REST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) enum Cutoffs {
    /// One time for all.
    Before(i64),
    /// What the settings' `keep` makes of the present.
    Keep { now_micros: i64 },
}

impl Cutoffs {
    /// Gives None for a table that keeps everything.
    pub(super) fn of(self, snapshot: &Snapshot, record: &TableRecord, output: OutputKind) -> Option<i64> {
        self.after(keep_of(snapshot.settings(), snapshot.events(), record, output))
    }

    /// Does the same for `transactions`, where there is no ACD table to go by.
    pub(super) fn of_transactions(self, settings: &SinkConfig) -> Option<i64> {
        self.after(settings.keep(OutputKind::Acd))
    }

    pub(super) fn admit(self, snapshot: &Snapshot) -> Result<()> {
        let Self::Keep { .. } = self else { return Ok(()) };
        admit_keeps(snapshot.settings(), snapshot.events(), snapshot.records().iter())
    }

    /// Has a scheduled purge leave the target to the sink for as long as its last step took.
    pub(super) async fn rest(self, step_began: Instant) {
        if matches!(self, Self::Keep { .. }) {
            tokio::time::sleep(step_began.elapsed().min(LONGEST_REST)).await;
        }
    }

    fn after(self, keep: Option<Period>) -> Option<i64> {
        match self {
            Self::Before(micros) => Some(micros),
            Self::Keep { now_micros } => Some(now_micros - keep?.0.as_micros().min(now_micros as u128) as i64),
        }
    }
}

/// Fails if a `keep` names no table, since the one that it is meant for may be about to lose what it should keep.
pub(crate) fn admit_keeps<'a>(
    settings: &SinkConfig,
    events: &Events,
    records: impl Iterator<Item = &'a TableRecord>,
) -> Result<()> {
    let names = LazyCell::new(|| Vec::from_iter(records.flat_map(|it| names_of(events, it))));
    let mut exact = settings.table.iter().filter(|it| it.keep.is_some() && it.name().is_exact());
    let Some(rule) = exact.find(|rule| !names.iter().any(|name| rule.name().matches(name))) else { return Ok(()) };
    Err(Error::config(format!("[[sink.table]] names {}, which is no table that the sink has seen", rule.name()))
        .context(rule.line())
        .help("correct the name; nothing is purged until then"))
}

/// Returns for how long one of a table's histories is kept, or None if for ever.
pub(crate) fn keep_of(
    settings: &SinkConfig,
    events: &Events,
    record: &TableRecord,
    output: OutputKind,
) -> Option<Period> {
    own_keep(settings, events, record).or(settings.keep(output))
}

/// Lists every name that a table has had.
fn names_of(events: &Events, record: &TableRecord) -> Vec<TableName> {
    let mut names = Renames::new(events, &record.definition.table_name()).table_names();
    names.extend(record.provenance.iter().flat_map(|it| it.former_names.clone()));
    names
}

/// Finds the first `keep` among a table's `[[sink.table]]`s. One that only a former name brings gives way to one that names
/// the table outright.
fn own_keep(settings: &SinkConfig, events: &Events, record: &TableRecord) -> Option<Period> {
    let rules = || settings.table.iter().filter(|it| it.keep.is_some());
    let (present, names) = (record.definition.table_name(), LazyCell::new(|| names_of(events, record)));
    let first = rules().find(|it| names.iter().any(|name| it.name().matches(name)))?;
    let outright = rules().find(|it| it.name().is_exact() && it.name().matches(&present));
    outright.filter(|_| !first.name().matches(&present)).unwrap_or(first).keep
}
