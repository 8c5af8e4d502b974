//! Tells from a target alone whether its tables have their rows.

use txtrail_producer::{Plans, is_starting};
use txtrail_runtime::Result;
use txtrail_runtime::config::SinkConfig;
use txtrail_schemas::TableName;
use txtrail_sink::{TableState, TargetStatus};

pub(crate) enum Loads {
    /// The sink has applied nothing.
    NotStarted,
    /// The producer has yet to define some of the tables that it began with.
    Starting,
    /// These tables wait for their rows, or have them in a shadow table.
    Open(Vec<TableName>),
    Done,
}

impl Loads {
    pub(crate) fn of(sink: &SinkConfig, target: &TargetStatus) -> Result<Self> {
        if target.head.sequence == 0 {
            return Ok(Self::NotStarted);
        }
        let is_open = |state| matches!(state, TableState::Waiting | TableState::Loading | TableState::Loaded);
        let known = target.tables.values().filter(|table| is_open(table.state)).map(|table| table.name.clone());
        let planned = Plans::read(&target.state)?.tables.into_iter();
        let coming = planned.filter(|(id, (name, _))| sink.takes(name) && !target.tables.contains_key(id));
        let open: Vec<_> = known.chain(coming.map(|(_, (name, _))| name)).collect();
        Ok(match open.is_empty() {
            false => Self::Open(open),
            true if is_starting(&target.state) => Self::Starting,
            true => Self::Done,
        })
    }
}
