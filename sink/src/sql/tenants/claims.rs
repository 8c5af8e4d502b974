//! Keeps a sink from a table in which another has the same rows, by what the target has stored of the others.

use foldhash::HashMap;
use txtrail_runtime::config::{OutputKind, SinkConfig};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{Definition, TableName};

use crate::plan::{Naming, ReplicaState, Structure, TableRecord, are_apart, constants_of};
use crate::sql::driver::SqlRead;
use crate::sql::store::{Owner, Store};

/// The tables that other sinks write, whose constants do not set their rows apart from this one's.
#[derive(Default)]
pub(crate) struct Claims(HashMap<TableName, Owner>);

/// Tells whether a replica is worth a look at the claims. For a sink without constants, that takes a column that may
/// be another's constant.
pub(crate) fn may_be_shared(settings: &SinkConfig, definition: &Definition, structure: &Structure) -> bool {
    let is_known = |name: &str| definition.columns.iter().any(|it| structure.same_name(&it.name, name));
    settings.has_constants()
        || structure.columns.iter().any(|it| it.not_null && !it.invisible_key && !is_known(&it.name))
}

impl Claims {
    pub(crate) async fn read(target: &mut dyn SqlRead, owner: &Owner, settings: &SinkConfig) -> Result<Self> {
        let (ours, mut claims) = (constants_of(settings), Self::default());
        let is_live =
            |other: &Owner| other != owner && !settings.ended_pipelines.iter().any(|it| **it == other.pipeline);
        // Sinks without constants may merge their rows. But a load or a truncate closes every present version.
        let may_merge = |it: &TableRecord| ours.is_empty() && it.constants.is_empty();
        let overlaps = |it: &TableRecord| {
            !are_apart(&ours, &it.constants) && (!may_merge(it) || settings.writes(OutputKind::Versions))
        };
        for (other, mut record) in Store::records_of_others(target, owner, is_live, overlaps).await? {
            if may_merge(&record) {
                (record.replica, record.ct, record.acd) = (None, None, None);
            }
            if record.state != ReplicaState::Retired {
                let names = record.outputs_mut().map(|table| target.dialect().naming.comparable(table.name.clone()));
                claims.0.extend(names.map(|name| (name, other.clone())));
            }
        }
        Ok(claims)
    }

    pub(crate) fn admit(&self, naming: &Naming, table: &TableName) -> Result<()> {
        let Some(Owner { pipeline, sink }) = self.0.get(&naming.comparable(table.clone())) else { return Ok(()) };
        Err(Error::stop(format!(
            "the sink {sink} of the pipeline {pipeline} writes {table} too, and no constant sets their rows apart"
        ))
        .help(format!(
            "give each a value of its own in constants; or, if that sink is gone for good, set ended_pipelines = [\"{pipeline}\"]"
        )))
    }
}
