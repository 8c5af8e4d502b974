//! Looks at a PostgreSQL source, and changes nothing.

use serde::{Deserialize, Serialize};
use txtrail_log::state::entry;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::postgres::{Session, identifier};
use txtrail_runtime::{Error, Result};

use super::event_trigger::Permission;
use super::inventory::{Inventory, Server};
use super::neighbours::Neighbours;
use super::pgoutput::Oid;
use super::position::{Bookmark, Lsn};
use super::setup::{RunAs, plan};
use super::slot::{self, Slot, Timeline};
use super::tables::stored_tables;
use super::tracked::{Tracked, TrackedTables};
use super::wire::Wire;
use crate::source::defaults::with_defaults;
use crate::source::{Preflight, Start};

const LIMITS: &str = "SELECT current_setting('max_slot_wal_keep_size') = '-1' AS unbounded,
    current_setting('max_replication_slots')::int AS max_slots,
    current_setting('max_replication_slots')::int > (SELECT count(*) FROM pg_replication_slots) AS has_free_slot";

#[derive(Deserialize)]
struct Limits {
    unbounded: bool,
    max_slots: u32,
    has_free_slot: bool,
}

pub(crate) const RECORD_KEY: &str = "postgres/origin";

/// What the state says of the server that the stream is read from.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct StreamRecord {
    pub lineage: Timeline,
    pub unloaded_up_to: Oid,
    /// The source has had the pipeline in its records.
    #[serde(default)]
    pub recorded: bool,
}

/// A server whose WAL is the one that the log was read from.
pub(crate) struct Position {
    pub server: Server,
    pub wire: Wire,
    pub timeline: Timeline,
    /// Is None where a new stream begins, as is `record`.
    pub bookmark: Option<Bookmark>,
    pub record: Option<StreamRecord>,
}

/// Tests the server's settings, the configured names, and the position as far as the slot has no part in that.
pub(crate) async fn run(
    session: &mut Session,
    config: &Config,
    start: Start<'_>,
    report: &mut Preflight,
) -> Result<Position> {
    let server = Server::read(session, config).await?;
    report.passes(server.check_wal_level());
    let neighbours = Neighbours::read(session, config).await?;
    report.warnings.extend(neighbours.synchronous_warning(&session.backend.address.application));
    check_names(session, config, start, report).await?;
    locate(session, config, server, start).await
}

pub(crate) async fn check_names(
    session: &mut Session,
    config: &Config,
    start: Start<'_>,
    report: &mut Preflight,
) -> Result<()> {
    if !config.source.table.is_empty() || config.source.tables.iter().any(|pattern| pattern.is_exact()) {
        report.check_names(config, &Inventory::read(session, config).await?.listed(&stored_tables(start.state())?));
    }
    Ok(())
}

pub(crate) async fn locate(
    session: &mut Session,
    config: &Config,
    server: Server,
    start: Start<'_>,
) -> Result<Position> {
    let (mut wire, timeline, end) = slot::connect(session, server.provider).await?;
    let record: Option<StreamRecord> = entry(start.state(), RECORD_KEY)?;
    let bookmark = start.bookmark(Bookmark::parse, "PostgreSQL")?;
    if let Some(Bookmark { position, .. }) = bookmark {
        let record = record.as_ref().ok_or_else(|| Error::lost("the log was not read from PostgreSQL"))?;
        slot::check_timeline(&mut wire, &record.lineage, &timeline, position, end).await?;
        if server.publication.is_none() {
            return Err(Error::lost(format!("the publication {} is missing from the source", config.publication())));
        }
        server.is_recorded(session, config, record.recorded).await?;
    }
    Ok(Position { server, wire, timeline, bookmark, record })
}

/// Tests the slot as a start does once that is free. A restored server that has written on shows only in the stream.
pub(crate) fn check_slot(config: &Config, position: &Position, slot: Option<Slot>) -> Result<()> {
    let from = match position.bookmark {
        Some(bookmark) => bookmark.position,
        None if slot.is_some() => check_takeover(config, &position.server).map(|()| Lsn(u64::MAX))?,
        None => return Ok(()),
    };
    slot::reaches_back(slot, &config.slot(), from).map(drop)
}

/// Fails if a first start may not go on from a slot that exists.
pub(crate) fn check_takeover(config: &Config, server: &Server) -> Result<()> {
    let (slot, publication) = (config.slot(), config.publication());
    if server.is_claimed(config) {
        return Err(Error::lost(format!(
            "the slot {slot} has been read by this pipeline, but the log has no message: its topics, or its target's checkpoint, were deleted"
        )));
    } else if server.publication.is_none() {
        return Err(Error::lost(format!(
            "the slot {slot} exists but the publication {publication} does not, and a slot cannot be read under a publication that is newer than its changes"
        ))
        .help("set source.publication to the one that the slot was read with; or drop the slot, and begin at the source's present"));
    }
    Ok(())
}

/// Forecasts what the set-up of the slot and the publication would meet.
pub(crate) async fn forecast_log(
    session: &mut Session,
    config: &Config,
    start: Start<'_>,
    position: Result<Position>,
    report: &mut Preflight,
) -> Result<()> {
    let (position, limits) = (report.passes(position), session.record::<Limits>(LIMITS).await?);
    let (mut inventory, known) =
        (Permission::default().inventory(session, config).await?, stored_tables(start.state())?);
    let provider = inventory.server.provider;
    if limits.unbounded {
        report.warn(
            "max_slot_wal_keep_size is -1, so the slot can fill the source's disk while txtrail is stopped",
            provider.limit_slots_wal(),
        );
    }
    let slot = report.passes(Slot::find(session, &config.slot()).await);
    let slot_statement = matches!(slot, Some(None)).then(|| slot::create_statement(&config.slot(), session.version));
    if slot_statement.is_some() && !limits.has_free_slot {
        report
            .problems
            .push(Error::stop("the source has no free replication slot").help(provider.add_slots(limits.max_slots)));
    }
    report.problems.extend(position.zip(slot).and_then(|(position, slot)| check_slot(config, &position, slot).err()));

    let reader = if config.source.manage { RunAs::Producer } else { RunAs::Administrator };
    let plans = plan(config, &inventory, &known, RunAs::producer(config))
        .and_then(|needed| Ok((needed, plan(config, &inventory, &known, reader)?)));
    plans.iter().for_each(|(needed, _)| _ = inventory.leave_out(&needed.verdict.left_out));
    forecast_tables(session, config, &inventory, &known, report).await?;
    let Some((needed, shown)) = report.passes(plans) else { return Ok(()) };
    let (is_prepared, setup) = (needed.is_empty() && slot_statement.is_none(), shown.setup(slot_statement.as_deref()));
    report.warnings.extend(if is_prepared { needed.warnings } else { shown.warnings });
    report.forecast(needed.verdict);
    // A DBA is also shown what capture can do without, such as the event trigger.
    let shows_script = !is_prepared || !config.source.manage && !setup.script.is_empty();
    report.optional_setup.extend(if shows_script { shown.upgrade } else { needed.upgrade });
    match is_prepared {
        true => report.optional_setup.extend(shows_script.then_some(setup.script)),
        false => report.setup = Some(setup),
    }
    if inventory.server.publication.is_none() || inventory.server.owns_notes.is_none() {
        forecast_creation(session, config, report).await?;
    }
    Ok(())
}

/// Forecasts each table's definition, and whether it can be loaded.
pub(crate) async fn forecast_tables(
    session: &mut Session,
    config: &Config,
    inventory: &Inventory,
    known: &TrackedTables,
    report: &mut Preflight,
) -> Result<()> {
    if session.value("SELECT 1 WHERE pg_is_in_recovery()").await?.is_some() {
        report.problems.push(Error::stop("the source is a standby").help("name the primary in source.url"));
    }
    let types = inventory.types(session).await?;
    let defaults = super::defaults::read(session).await?;
    for (candidate, facts) in &inventory.captured {
        let with_generated = known.get(&facts.oid).map_or(inventory.server.with_generated(), |it| it.with_generated);
        let tracked = Tracked { with_generated, ..candidate.track(facts, &types, known) };
        let Some(table) = report.passes(tracked.definition(config)) else { continue };
        report.problems.extend(candidate.hides_rows.then(|| candidate.row_security()));
        let own = defaults.get(&facts.oid);
        let table = with_defaults(table, |name| own?.get(name).map(String::as_str));
        report.add_table(config, table, tracked.describe().into_provenance());
    }
    Ok(())
}

/// Forecasts whether a start may create a publication or txtrail's schema.
pub(crate) async fn forecast_creation(session: &mut Session, config: &Config, report: &mut Preflight) -> Result<()> {
    let denied = "SELECT 1 WHERE NOT has_database_privilege(current_database(), 'CREATE')";
    if config.source.manage && session.value(denied).await?.is_some() {
        let [user, database] =
            [&session.backend.address.user, &session.backend.address.database].map(|it| identifier(it));
        let grant = format!("GRANT CREATE ON DATABASE {database} TO {user}");
        report.problems.push(Error::stop(format!("{user} may not create what capture needs")).help(grant));
    }
    Ok(())
}
