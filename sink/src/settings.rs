//! Refuses the settings that do not apply to a sink's kind of destination, so that none is ignored in silence.

use txtrail_runtime::config::{Constraints, Mode, OnError, OnExistingRows, OutputKind, SinkConfig};
use txtrail_runtime::{Error, Result};

/// A setting as the user has written it, whether the sink has it, and what to do instead.
type Refusal = (&'static str, bool, &'static str);

pub(crate) fn admit_for_lake(sink: &SinkConfig) -> Result<()> {
    let refusals = [
        ("\"versions\" in write", sink.writes(OutputKind::Versions), "derive versions from the change table"),
        ("constants", sink.has_constants(), "give each tenant a schema of its own"),
        ("on_error = \"park\"", sink.on_error == OnError::Park, "use \"suspend\", or column rules"),
        ("mode = \"transactional\"", sink.mode == Mode::Transactional, "shorten commit_interval"),
        ("methods", !sink.methods.is_empty(), "leave calls to a sink that writes a database"),
        ("migrate", sink.migrate, "move the database with a sink that writes a database"),
        ("constraints = \"skip\"", sink.constraints == Constraints::Skip, ""),
        (
            "on_existing_rows = \"merge\"",
            sink.on_existing_rows == OnExistingRows::Merge,
            "let the sink create its tables",
        ),
        ("alter_shared_publications", sink.alter_shared_publications, ""),
        ("ended_pipelines", !sink.ended_pipelines.is_empty(), ""),
    ];
    refuse(sink, "an Iceberg lake", &refusals)
}

pub(crate) fn admit_for_database(sink: &SinkConfig) -> Result<()> {
    let refusals = [
        ("commit_interval", sink.commit_interval.is_some(), ""),
        ("keep_snapshots", sink.keep_snapshots.is_some(), ""),
        ("cache_dir", sink.cache_dir.is_some(), ""),
    ];
    refuse(sink, "a SQL database", &refusals)
}

fn refuse(sink: &SinkConfig, kind: &str, refusals: &[Refusal]) -> Result<()> {
    let found = || refusals.iter().filter(|(_, is_set, _)| *is_set);
    let names = Vec::from_iter(found().map(|(name, ..)| *name));
    if names.is_empty() {
        return Ok(());
    }
    let mut others = Vec::from_iter(found().map(|(.., other)| *other).filter(|other| !other.is_empty()));
    others.dedup();
    let (verb, them) = if names.len() == 1 { ("does", "it") } else { ("do", "them") };
    let others = if others.is_empty() { String::new() } else { format!("; for the same end, {}", others.join("; ")) };
    let message = format!("the sink {} writes {kind}, to which {} {verb} not apply", &*sink.name, names.join(", "));
    Err(Error::config(message).help(format!("take {them} out{others}")))
}
