//! Says from which time on each history table keeps its rows.

use std::time::{Duration, Instant};

use txtrail_runtime::config::{OutputKind, Period, SinkConfig};

use super::events::Renames;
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
    /// Gives None for a table that keeps everything. The first `[[sink.table]]` with a `keep` counts, by any name that the
    /// table has had.
    pub(super) fn of(self, snapshot: &Snapshot, record: &TableRecord, output: OutputKind) -> Option<i64> {
        let (settings, table) = (snapshot.settings(), record.definition.table_name());
        let names = std::cell::LazyCell::new(|| Renames::new(snapshot.events(), &table).table_names());
        let own =
            settings.table.iter().find_map(|it| it.keep.filter(|_| names.iter().any(|name| it.name().matches(name))));
        self.after(own.or(settings.keep(output)))
    }

    /// Does the same for `transactions`, where there is no ACD table to go by.
    pub(super) fn of_transactions(self, settings: &SinkConfig) -> Option<i64> {
        self.after(settings.keep(OutputKind::Acd))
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
