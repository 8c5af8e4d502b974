//! Looks at a MySQL or MariaDB source, and changes nothing.

use std::collections::BTreeSet;
use std::sync::Arc;

use txtrail_runtime::config::Config;
use txtrail_runtime::link::State;
use txtrail_runtime::mysql::{Address, Session, qualified, require_privileges};
use txtrail_runtime::{Error, ErrorKind, Findings, Result};
use txtrail_schemas::Definition;

use super::binlog::Stream;
use super::catalog::{Entry, Scope};
use super::position::Bookmark;
use super::server::{self, Server};
use super::start::{SETTINGS, chosen, locate};
use super::tables::Tables;
use super::tracked::Tracked;
use super::triggers;
use crate::source::Start;
use crate::source::check::note_names;

pub async fn check(
    config: &Arc<Config>,
    address: &Address,
    state: &State,
    findings: &mut Findings,
) -> Result<Vec<Definition>> {
    let mut session = Session::open(address, "source").await?;
    session.run(SETTINGS).await?;
    if !config.source.uses_triggers() {
        findings.passes(Server::read(&mut session).await?.check());
        findings.passes(server::end_of_log(&mut session).await);
        findings.passes(require_privileges(&mut session, None, &["REPLICATION SLAVE"]).await);
    }
    let tables = Tables::new(Scope { config: config.clone(), database: address.database.clone() }, state)?;
    let catalog = tables.scope.read_all(&mut session).await?;
    note_names(config, &tables.listed(&catalog), findings);
    // It also refuses cascades that pass through a table which is not captured.
    findings.passes(tables.read_captured(&mut session).await);
    let captured: Vec<_> = catalog.values().filter(|it| it.is_data && tables.scope.captures(&it.shape.table)).collect();
    let mut definitions = Vec::new();
    for entry in &captured {
        let definition = check_table(&mut session, &tables, entry, findings).await;
        definitions.extend(findings.passes(definition));
    }
    if config.source.uses_triggers() {
        let needed = if config.source.manage { &["TRIGGER", "LOCK TABLES"][..] } else { &[] };
        for schema in captured.iter().map(|it| &*it.shape.table.schema).collect::<BTreeSet<_>>() {
            findings.passes(require_privileges(&mut session, Some(schema), needed).await);
        }
        let outcome = triggers::check(&mut session, &tables.scope, &captured, findings).await;
        findings.passes(outcome);
    }
    Ok(definitions)
}

async fn check_table(
    session: &mut Session,
    tables: &Tables,
    entry: &Entry,
    findings: &mut Findings,
) -> Result<Definition> {
    let (table, quoted) = (&entry.shape.table, qualified(&entry.shape.table));
    entry.check()?;
    findings.passes(session.run(format!("SELECT * FROM {quoted} LIMIT 0")).await.map_err(|error| {
        let error = error.context(format!("cannot read {table}"));
        if error.has_code(&["1142", "1143"]) {
            error.help(format!("GRANT SELECT ON {quoted} to the url's user"))
        } else {
            error
        }
    }));
    if !entry.foreign_keys.is_empty() {
        findings.warn(
            format!("foreign keys cascade into {table}, and the source keeps no history of the rows that they change"),
            "where each such row must be on record, have the application change it before its parent",
        );
    }
    let known = tables.tracked.get(table).cloned().unwrap_or_else(|| Tracked::new(0, &entry.shape));
    known.confirm(entry).tracked.definition(&tables.scope.config.source)
}

/// Asks for the binlog from where a start would. A reader leaves no trace on the server.
pub async fn check_position(config: &Config, address: &Address, start: Start<'_>) -> Result<()> {
    let mut session = Session::open(address, "source").await?;
    let server = Server::read(&mut session).await?;
    let bookmark = match (start, config.source.start_position()) {
        (Start::After(text, _), _) => {
            Bookmark::parse(text).ok_or_else(|| Error::lost("the log was not read from MySQL"))?
        }
        (_, Some(text)) => chosen(&mut session, &server, text).await?,
        (_, None) => return Ok(()),
    };
    let read = async { Stream::open(address, &locate(&mut session, &server, bookmark).await?.0).await.map(drop) };
    read.await.map_err(|error| match (start, error.kind()) {
        (Start::First, ErrorKind::Lost) => {
            error.context("cannot start at start_position").help("name a position that the source's binlog has")
        }
        _ => error,
    })
}
