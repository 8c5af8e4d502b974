//! Looks at a MySQL or MariaDB source, and changes nothing.

use std::collections::BTreeSet;

use txtrail_log::state::captured_tables;
use txtrail_runtime::db::mysql::{Flavor, Session, qualified, require_privileges};
use txtrail_runtime::source_name::TwoSources;
use txtrail_runtime::{Error, ErrorKind, Result};
use txtrail_schemas::{Definition, TableName};

use super::admission::{Admission, admit};
use super::catalog::{Catalog, Scope};
use super::privileges::hides_definition;
use super::provider::Provider;
use super::server::Server;
use super::start::{self, Opened};
use super::tables::Tables;
use super::tracked::Tracked;
use crate::source::defaults::with_defaults;
use crate::source::{Preflight, Start};

pub(crate) struct Ready {
    pub server: Server,
    pub tables: Tables,
    pub catalog: Catalog,
    pub opened: Opened,
}

/// Tests the server's settings, the configured names, the tables, and the position.
pub(crate) async fn run(
    session: &mut Session,
    scope: &Scope,
    start: Start<'_>,
    report: &mut Preflight,
) -> Result<Ready> {
    report.passes(refuse_other_database(scope, start));
    let server = Server::read(session).await?;
    let provider = Provider::recognise(session).await?;
    report.passes(server.check(provider));
    provider.warn_of_retention(session, report).await?;
    report.passes(server.check_replication().and_then(|()| server.check_read_only()));
    // The position comes first, so that the stream has all that the catalog lacks.
    let bookmark = start::bookmark(session, &scope.config, &server, start).await;
    let (tables, catalog) = read_tables(session, scope, start, report).await?;
    let Admission { captured: catalog, verdict, .. } = admit(session, &tables, catalog, &BTreeSet::new()).await?;
    report.problems.extend(verdict.stops);
    warn_of_unseen_parents(session, scope, &catalog, report).await?;
    let opened = start::open(session, &server, bookmark?).await.map_err(|error| match (start, error.kind()) {
        (Start::First, ErrorKind::Lost) if scope.config.source.start_position().is_some() => {
            error.context("cannot start at start_position").help("name a position that the source's binlog has")
        }
        _ => error,
    })?;
    Ok(Ready { server, tables, catalog, opened })
}

/// Refuses a second database of one server. They share its binlog, so a position in one is valid in the other.
pub(crate) fn refuse_other_database(Scope { config, database }: &Scope, start: Start) -> Result<()> {
    if TwoSources::find(config, start.state()).is_none_or(|it| it.noted.ends_with(&format!("/{database}"))) {
        return Ok(());
    }
    let known = captured_tables(start.state())?;
    if known.is_empty() || known.iter().any(|table| config.source.captures_in(table, database)) {
        return Ok(());
    }
    Err(Error::replaced(format!("none of the tables that this pipeline has captured is in the database {database}")))
}

/// Reads the known tables and the catalog, and tests the configured names against both.
pub(crate) async fn read_tables(
    session: &mut Session,
    scope: &Scope,
    start: Start<'_>,
    report: &mut Preflight,
) -> Result<(Tables, Catalog)> {
    let (mut tables, catalog) = (Tables::new(scope.clone(), start.state())?, scope.read_all(session).await?);
    report.check_names(&scope.config, &tables.listed(&catalog));
    tables.spare_loads(&catalog, start);
    tables.add_working_tables(&catalog);
    Ok((tables, catalog))
}

/// Forecasts each table's definition, and what the survey would refuse.
pub(crate) async fn forecast_tables(
    session: &mut Session,
    scope: &Scope,
    start: Start<'_>,
    report: &mut Preflight,
) -> Result<Admission> {
    let (tables, catalog) = (Tables::new(scope.clone(), start.state())?, scope.read_all(session).await?);
    let mut admission = admit(session, &tables, catalog, &BTreeSet::new()).await?;
    report.forecast(std::mem::take(&mut admission.verdict));
    let logs_cascades = !scope.config.source.uses_triggers() && Server::read(session).await?.logs_cascades();
    let mut locked_schemas = BTreeSet::new();
    for (name, entry) in &admission.captured {
        let tracked = tables.get(name).cloned().unwrap_or_else(|| Tracked::new(0, &entry.shape)).confirm(entry).tracked;
        let Some(definition) = report.passes(tracked.definition(&scope.config)) else { continue };
        let is_to_load = scope.config.source.load && tables.get(name).is_none();
        // Such a table is read in one piece, from a snapshot that only a lock can place in the binlog.
        if is_to_load && !tracked.has_chunk_key() && (session.flavor == Flavor::Oracle || !entry.is_transactional()) {
            locked_schemas.insert(&name.schema);
        }
        if !logs_cascades {
            warn_of_cascades(&tracked, &definition, report);
        }
        let table = with_defaults(definition, |name| entry.column(name)?.declared.as_ref()?.default.as_deref());
        report.add_table(&scope.config, table, tracked.describe().into_provenance());
    }
    for schema in locked_schemas.into_iter().filter(|_| !scope.config.source.uses_triggers()) {
        report.passes(require_privileges(session, Some(schema), &["LOCK TABLES"]).await);
    }
    Ok(admission)
}

fn warn_of_cascades(tracked: &Tracked, definition: &Definition, report: &mut Preflight) {
    let table = &tracked.table;
    if !tracked.references.is_empty() {
        report.warn(
            format!("foreign keys cascade into {table}, and the source keeps no history of the rows that they change"),
            "where each such row must be on record, have the application change it before its parent",
        );
    }
    if tracked.recomputes(definition) {
        report.warn(
            format!("{table} is loaded again whenever a foreign key's cascade may change one of its generated columns"),
            "if that is often, leave the generated column out with exclude_columns",
        );
    }
}

/// Warns of each parent whose own foreign keys the user may not see, and that a cascade may pass through.
pub(crate) async fn warn_of_unseen_parents(
    session: &mut Session,
    scope: &Scope,
    catalog: &Catalog,
    report: &mut Preflight,
) -> Result<()> {
    let is_captured = |table: &TableName| scope.captures(table) && catalog.contains_key(table);
    let keys = catalog.values().flat_map(|entry| &entry.foreign_keys);
    for parent in keys.map(|key| &key.parent).filter(|parent| !is_captured(parent)).collect::<BTreeSet<_>>() {
        if hides_definition(session, parent).await? {
            let message = format!(
                "foreign keys cascade from {parent}, which the url's user may not see; a cascade that comes to it from \
                 another table would be missed"
            );
            let help = format!("GRANT REFERENCES ON {} to that user, and name it in source.exclude", qualified(parent));
            report.warn(message, help);
        }
    }
    Ok(())
}
