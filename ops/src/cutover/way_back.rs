//! The pipeline that keeps the old database current after a cutover.
//!
//! It starts while neither database is written and both have the same rows, so it needs no load. It never uses Kafka.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::CString;
use std::fs::{self, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use txtrail_runtime::config::{Config, SinkConfig, short_hash};
use txtrail_runtime::db::{SourceUrl, TargetUrl, postgres};
use txtrail_runtime::{Error, Finding, Findings, OnStop, Result};
use txtrail_schemas::TableName;
use txtrail_sink::{Fence, FenceStage, Target};

use super::pipeline::remove_capture;
use super::server::Server;
use crate::check::check;
use crate::reconfigure::Roles;
use crate::roles::Team;

const NAME_BYTES: usize = 48;
const INSUFFICIENT_PRIVILEGE: &str = "42501";
const PRIVATE: u32 = 0o600;

/// The old database gets each row as the new one has it, whatever its own triggers and foreign keys would do.
const SKIP_CONSTRAINTS: &str = "constraints = \"skip\"";

/// What the configuration follows from, beside the forward one. It is stored in the target, so it has no URL.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Outline {
    pub file: PathBuf,
    /// Each table of the old database, with its name in the new one.
    pub tables: Vec<(TableName, TableName)>,
    /// The tables of the new database that are no replica.
    pub others: Vec<TableName>,
}

pub(super) struct WayBack {
    pub outline: Outline,
    pub config: Arc<Config>,
    text: String,
}

impl WayBack {
    /// `file` is the forward configuration's, from which the URLs are taken as they are written.
    pub(super) fn new(file: &Path, forward: &Config, sink: &SinkConfig, outline: Outline) -> Result<Self> {
        let text = configuration(forward, sink, &written_urls(file, forward, sink)?, &outline)?;
        // MySQL's triggers are set aside only after the cutover, and until then a sink that skips them would refuse them.
        let is_mysql = matches!(forward.source.url()?, SourceUrl::MySql(_));
        let for_cutover = if is_mysql { text.replacen(&format!("\n{SKIP_CONSTRAINTS}"), "", 1) } else { text.clone() };
        let config = Config::parse(&for_cutover, "the way back's configuration")?.into();
        Ok(Self { outline, config, text })
    }

    /// Opens the old database for the way back's own records, which take no grant for idle triggers.
    fn target(&self) -> Result<Target> {
        let mut sink = self.config.sink(None)?.clone();
        sink.constraints = Default::default();
        Target::new(self.config.pipeline(), &sink)
    }

    /// Finds what would keep it from starting. It changes nothing.
    pub(super) async fn check(&self, new: &mut Server, findings: &mut Findings) -> Result<()> {
        if !self.config.source.uses_triggers() {
            for blocker in new.slot_blockers().await? {
                let message = format!("the way back's slot would wait for {blocker} of the new server");
                findings.problem(Error::stop(message).help("commit it, or roll it back"));
            }
        }
        let file = &self.outline.file;
        match fs::read(file) {
            Ok(text) if text.is_empty() || text == self.text.as_bytes() => {}
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                findings.passes(may_create(file).map_err(|error| unwritable(file, &error)));
            }
            _ => findings.problem(taken(file)),
        }
        if self.target()?.status().await?.head.sequence > 0 {
            let name = self.config.pipeline();
            return Err(Error::stop(format!("a pipeline named {name} has written to the source before"))
                .help("end it with `txtrail remove`, and delete its rows from txtrail's tables there"));
        }
        let problems = check(self.config.clone()).await?.parts.into_iter().flat_map(|part| {
            let side = if part.name == "source" { "new" } else { "old" };
            let place = move |it: Finding| Finding {
                message: format!("for the way back, in the {side} database: {}", it.message),
                ..it
            };
            part.findings.problems.into_iter().map(place)
        });
        findings.problems.extend(problems);
        Ok(())
    }

    /// Sets its capture up in the new database, and keeps its sink from writing until `release`.
    pub(super) async fn start(&self) -> Result<()> {
        let team = Team::new(&self.config, &Roles::All, true)?;
        Box::pin(team.run(OnStop::Exit)).await.map_err(|error| error.context("cannot set the way back up"))?;
        self.target()?.set_fence(Some(&Fence::new(FenceStage::Held, serde_json::Value::Null))).await
    }

    pub(super) async fn is_held(&self) -> Result<bool> {
        Ok(self.target()?.fence().await?.is_some_and(|fence| fence.stage == FenceStage::Held))
    }

    pub(super) async fn release(&self) -> Result<()> {
        self.target()?.set_fence(None).await
    }

    /// Takes back as much of `start` as was done.
    pub(super) async fn undo(&self) -> Result<()> {
        remove_capture(&self.config).await?.outcome()?;
        if fs::read(&self.outline.file).is_ok_and(|text| text == self.text.as_bytes()) {
            _ = fs::remove_file(&self.outline.file);
        }
        self.target()?.forget().await
    }

    /// Writes the configuration, unless the file already describes this pipeline.
    pub(super) fn write(&self) -> Result<()> {
        let file = &self.outline.file;
        let is_empty = fs::metadata(file).ok().map(|it| it.is_file() && it.len() == 0);
        if is_empty == Some(false) {
            let is_own = Config::read(file).is_ok_and(|found| found.pipeline() == self.config.pipeline());
            return if is_own { Ok(()) } else { Err(taken(file)) };
        }
        let write = || {
            let mut opened = OpenOptions::new().write(true).create_new(is_empty.is_none()).mode(PRIVATE).open(file)?;
            opened.set_permissions(Permissions::from_mode(PRIVATE))?;
            opened.write_all(self.text.as_bytes())?;
            opened.sync_all()
        };
        write().map_err(|error| unwritable(file, &error))
    }
}

/// Warns of the grant that a way back to a PostgreSQL source would lack.
pub(crate) async fn warn_of_idle_triggers(config: &Config, sink: &SinkConfig, findings: &mut Findings) -> Result<()> {
    let (SourceUrl::Postgres(address), []) = (config.source.url()?, &*sink.ended_pipelines) else { return Ok(()) };
    let mut session = postgres::Session::open(&address, "source").await?;
    match session.run("BEGIN; SET LOCAL session_replication_role = replica; ROLLBACK").await {
        Err(error) if error.has_code(&[INSUFFICIENT_PRIVILEGE]) => {
            let fix = match session.version {
                150_000.. => format!(
                    "GRANT SET ON PARAMETER session_replication_role TO {}",
                    postgres::identifier(&address.user)
                ),
                _ => "this version has no grant for that, so a way back takes a superuser".into(),
            };
            findings.warn("the source's user may not keep triggers idle, which `cutover --way-back` needs", fix);
            Ok(())
        }
        outcome => outcome.map(drop),
    }
}

fn taken(file: &Path) -> Error {
    Error::stop(format!("{} exists", file.display())).help("give --way-back another name, or move that file away")
}

fn unwritable(file: &Path, error: &io::Error) -> Error {
    Error::stop(format!("cannot write {}: {error}", file.display())).help("give --way-back a name in a folder of yours")
}

fn may_create(file: &Path) -> io::Result<()> {
    let folder = CString::new(file.parent().unwrap_or(file).as_os_str().as_bytes())?;
    // SAFETY: the string ends with a zero, and outlives the call.
    if unsafe { libc::access(folder.as_ptr(), libc::W_OK | libc::X_OK) } == 0 {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}

/// Reads the source's and the sink's URL with their `${VARIABLES}` in place.
fn written_urls(file: &Path, forward: &Config, sink: &SinkConfig) -> Result<[String; 2]> {
    let read = || {
        let text = fs::metadata(file).ok().filter(fs::Metadata::is_file).and_then(|_| fs::read_to_string(file).ok())?;
        let document: toml::Table = toml::from_str(text.trim_start_matches('\u{feff}')).ok()?;
        let (sinks, place) = (document.get("sink")?, forward.sinks.iter().position(|it| *it.name == *sink.name)?);
        let url = |section: &toml::Value| Some(section.get("url")?.as_str()?.to_owned());
        Some([url(document.get("source")?)?, url(sinks.get(place).unwrap_or(sinks))?])
    };
    read().ok_or_else(|| {
        Error::config(format!("cannot read {} a second time", file.display()))
            .help("--way-back needs a plain file as --config")
    })
}

fn configuration(
    forward: &Config,
    sink: &SinkConfig,
    [old_url, new_url]: &[String; 2],
    outline: &Outline,
) -> Result<String> {
    let (old, new) = (forward.source.url()?, sink.target_url()?);
    let ended = sink.ended_pipelines.iter().map(|name| &**name).chain([forward.pipeline()]);
    let mut lines = vec![
        format!(
            "# The way back from the cutover of {}. `txtrail run` keeps the old database current.",
            forward.pipeline()
        ),
        format!(
            "pipeline = {}\n\n[source]\nurl = {}\nload = false",
            quoted(&name_after(forward.pipeline())),
            quoted(new_url)
        ),
    ];
    let mut add = |applies: bool, line: String| lines.extend(applies.then_some(line));
    // SQLite has no other way of capture, so it says nothing of what the user prefers.
    add(forward.source.uses_triggers() && old.file().is_none(), "capture = \"triggers\"".into());
    add(sink.alter_shared_publications, "alter_shared_publications = true".into());
    if let TargetUrl::MySql(address) = &new {
        let schemas = BTreeSet::from_iter(outline.tables.iter().map(|(_, new)| &new.schema));
        let patterns = list(schemas.iter().map(|schema| format!("{}.*", literally(schema))));
        add(schemas.iter().any(|schema| **schema != address.database), format!("tables = {patterns}"));
    }
    add(!outline.others.is_empty(), format!("exclude = {}", list(outline.others.iter().map(pattern))));
    add(true, format!("\n[[sink]]\nurl = {}\nwrite = [\"replica\"]\nmigrate = true", quoted(old_url)));
    add(true, format!("ended_pipelines = {}", list(ended)));
    add(forward.source.alter_shared_publications, "alter_shared_publications = true".into());
    add(true, format!("on_drop = \"drop\"\n{SKIP_CONSTRAINTS}"));

    // Where the tables go unless they are renamed. None keeps each in the schema that it has.
    let schema = match &old {
        SourceUrl::Postgres(_) => {
            let moved = outline.tables.iter().find(|(old, new)| old.schema != new.schema).map(|(old, _)| &*old.schema);
            add(moved.is_some(), format!("schema = {}", quoted(moved.unwrap_or_default())));
            moved
        }
        SourceUrl::MySql(address) => Some(&*address.database),
        SourceUrl::Sqlite(_) => Some(""),
    };
    let renamed =
        outline.tables.iter().filter(|(old, new)| *old != TableName::new(schema.unwrap_or(&new.schema), &new.name));
    let renamed = BTreeMap::from_iter(renamed.map(|(old, new)| (pattern(new), old.to_string())));
    add(!renamed.is_empty(), "\n[sink.rename]".into());
    lines.extend(renamed.iter().map(|(new, old)| format!("{} = {}", quoted(new), quoted(old))));
    Ok(lines.join("\n") + "\n")
}

fn name_after(forward: &str) -> String {
    match format!("{forward}_back") {
        name if name.len() <= NAME_BYTES => name,
        _ => format!("{:.36}_{:.6}_back", forward, short_hash(forward)),
    }
}

/// Writes the pattern that matches this table alone.
fn pattern(table: &TableName) -> String {
    Vec::from_iter([&table.schema, &table.name].into_iter().filter(|it| !it.is_empty()).map(|it| literally(it)))
        .join(".")
}

fn literally(name: &str) -> String {
    if name.contains(['.', '*', '"']) { format!("\"{}\"", name.replace('"', "\"\"")) } else { name.into() }
}

/// Writes a TOML string, which differs from JSON's only in one control character.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\u{7f}', "\\u007f")
}

fn list(items: impl Iterator<Item: AsRef<str>>) -> String {
    format!("[{}]", Vec::from_iter(items.map(|it| quoted(it.as_ref()))).join(", "))
}
