//! Reads MySQL's tables.

use async_trait::async_trait;
use txtrail_runtime::db::mysql::{Address, Flavor, Session, identifier};
use txtrail_runtime::link::ProducerState;
use txtrail_runtime::{Error, Result};
use txtrail_schemas::Definition;

use super::catalog::{Entry, Scope, unless_refused};
use super::charsets::Charsets;
use super::chunk::{self, BEGIN, Fence, LoadPermit, SnapshotPosition};
use super::connection::{SERVER_ID, SETTINGS, ask_together, connect, is_in_flux};
use super::position::{Bookmark, Position};
use super::source::BinlogSource;
use super::start::{executed_query, has_executed};
use super::tables::Tables;
use super::tracked::Tracked;
use super::triggers::claims::MySqlClaims;
use super::triggers::snapshot;
use super::triggers::source::MySqlTriggers;
use crate::capture::{Chunking, Feed, Range, Rows};
use crate::source::staging::{Claims, Ledger, StagingSource};
use crate::source::{Attempt, Holds, Marker, OpenSnapshot, Purpose, SourceReader, Start, Visibility, publish_until};

/// Gives the server's limit on connections, and how many it has.
const CONNECTIONS: &str = "SELECT @@max_connections; SHOW GLOBAL STATUS LIKE 'Threads_connected'";

pub(crate) struct Reader {
    connection: Connection,
    server_id: String,
    free_connections: usize,
    /// The tables of the state, for `verify`.
    tables: Tables,
    charsets: Charsets,
    /// The table of the open snapshot.
    table: Tracked,
    /// Keeps writers from a table that has no snapshots.
    locker: Option<Session>,
    /// The last scan has ended the snapshot.
    is_released: bool,
}

/// Each comes with where the snapshot stands.
enum Connection {
    Plain { session: Session, position: Position },
    Claims { claims: MySqlClaims, ledger: Option<Ledger> },
}

impl Connection {
    fn session(&mut self) -> &mut Session {
        match self {
            Self::Plain { session, .. } => session,
            Self::Claims { claims, .. } => claims.session(),
        }
    }
}

impl Reader {
    pub(crate) async fn plain(scope: Scope, address: &Address, purpose: Purpose<'_>) -> Result<Box<dyn SourceReader>> {
        let session = Session::open(address, "source").await?;
        Self::over(scope, Connection::Plain { session, position: Position::default() }, purpose).await
    }

    /// Opens a reader whose snapshots also show the staging tables.
    pub(crate) async fn with_claims(
        scope: Scope,
        address: &Address,
        purpose: Purpose<'_>,
    ) -> Result<Box<dyn SourceReader>> {
        let claims = MySqlClaims::open(&scope.config, address).await?;
        Self::over(scope, Connection::Claims { claims, ledger: None }, purpose).await
    }

    async fn over(scope: Scope, mut connection: Connection, purpose: Purpose<'_>) -> Result<Box<dyn SourceReader>> {
        let (session, (state, patience)) = match purpose {
            Purpose::Load => (connection.session(), (&ProducerState::new(), "")),
            Purpose::Verify(state) => (connection.session(), (state, "; SET SESSION net_write_timeout = 86400")),
        };
        let facts = session.rows(format!("{SETTINGS}{patience}; {SERVER_ID}; {CONNECTIONS}")).await?;
        let mut facts = facts.into_iter().map(|mut row| row.pop().flatten().unwrap_or_default());
        let server_id = facts.next().unwrap_or_default();
        let [limit, used] = [(); 2].map(|()| facts.next().and_then(|it| it.parse::<usize>().ok()).unwrap_or(0));
        Ok(Box::new(Self {
            charsets: Charsets::read(session).await?,
            connection,
            server_id,
            free_connections: limit.saturating_sub(used),
            tables: Tables::new(scope, state)?,
            table: Tracked::default(),
            locker: None,
            is_released: false,
        }))
    }

    /// Begins a load's snapshot of a table that needs no lock, in one round trip. Returns None if the table does need one,
    /// or the server has refused a statement, which `take_snapshot` can explain.
    async fn take_snapshot_at_once(&mut self, fence: &Fence) -> Result<Option<Attempt<OpenSnapshot>>> {
        let (scope, table, session) = (self.tables.scope(), &self.table, self.connection.session());
        let Fence::Binlog { published, .. } = fence else { return Ok(None) };
        // A commit is in the binlog before it is visible.
        let proof = match (session.flavor, &published.gtids) {
            _ if !table.has_chunk_key() => return Ok(None),
            (Flavor::MariaDb, _) => "SELECT 1".into(),
            (Flavor::Oracle, Some(gtids)) => executed_query(gtids),
            (Flavor::Oracle, None) => return Ok(None),
        };
        let (question, [views, show]) = (SnapshotPosition::new(session, false), Scope::queries_for_one(&table.table));
        let begin = format!("{BEGIN}; {}", question.statement(session));
        let asked = ask_together(session, [&proof, &begin, &chunk::keep(table), &views, &show]).await;
        let Some([proof, position, _, views, shown]) = unless_refused(asked)? else {
            return session.run("ROLLBACK").await.map(|_| None);
        };
        if proof.is_empty() || question.parse(Ok(position))?.is_none_or(|it| it < published.position) {
            return Ok(Some(Attempt::Busy));
        }
        let now = scope.parse_one(session, &table.table, [views, shown]).await?;
        Ok(Some(match now.filter(|now| table.confirm(now).tracked == *table) {
            Some(now) => Attempt::Done(OpenSnapshot::new(now.estimated_rows, Chunking::TextKey, None)),
            None => Attempt::Outdated,
        }))
    }

    /// Begins the snapshot of `self.table`. Without a fence, it is for `verify`.
    async fn take_snapshot(&mut self, fence: Option<&Fence>, is_exact: bool) -> Result<Attempt<OpenSnapshot>> {
        if let Some(fence) = fence
            && let Some(attempt) = self.take_snapshot_at_once(fence).await?
        {
            return Ok(attempt);
        }
        let (scope, table, is_plain) =
            (self.tables.scope(), &self.table, matches!(self.connection, Connection::Plain { .. }));
        let (session, whole) = (self.connection.session(), !table.has_chunk_key());
        let published = match fence {
            Some(Fence::Triggers { tag }) => return snapshot::take(session, scope, table, tag).await,
            Some(Fence::Binlog { published, .. }) => Some(published),
            None => None,
        };
        let Some(entry) = scope.read_one(session, &table.table).await? else { return Ok(Attempt::Outdated) };
        let locks = match (published, session.flavor) {
            (Some(_), Flavor::MariaDb) => whole && !entry.is_transactional(),
            (Some(published), Flavor::Oracle) => whole || published.gtids.is_none(),
            (None, flavor) => is_exact && (!entry.is_transactional() || is_plain && flavor == Flavor::Oracle),
        };
        // A commit is in the binlog before it is visible.
        let unproven = published.and_then(|it| it.gtids.as_ref()).filter(|_| session.flavor == Flavor::Oracle);
        if locks {
            let Some(locker) = chunk::lock_out_writers(session, table).await? else { return Ok(Attempt::Busy) };
            self.locker = Some(locker);
        } else if let Some(gtids) = unproven
            && !has_executed(session, gtids).await?
        {
            return Ok(Attempt::Busy);
        }
        session.run(BEGIN).await?;
        let mut end = None;
        match &mut self.connection {
            Connection::Plain { session, position } if is_exact || published.is_some() => {
                let question = SnapshotPosition::new(session, locks);
                let found = question.parse(session.rows(question.statement(session)).await)?;
                end = found.filter(|found| published.is_none_or(|it| *found >= it.position));
                let Some(end) = end else { return Ok(Attempt::Busy) };
                *position = end;
            }
            Connection::Claims { claims, ledger } if is_exact => *ledger = claims.ledger().await?,
            _ => {}
        }
        // A table that has no snapshots keeps its lock while it is read.
        if let Some(locker) = self.locker.take_if(|_| entry.is_transactional()) {
            _ = locker.connection.disconnect().await;
        }
        let session = self.connection.session();
        session.run(chunk::keep(table)).await?;
        let is_current = |now: &Entry| {
            if published.is_some() { table.confirm(now).tracked == *table } else { table.is_unchanged(now) }
        };
        let Some(now) = scope.read_one(session, &table.table).await?.filter(is_current) else {
            return Ok(Attempt::Outdated);
        };
        let chunking = match (fence, end) {
            _ if !whole => Chunking::TextKey,
            (Some(Fence::Binlog { identity, .. }), Some(end)) => {
                Chunking::Whole(format!("{identity} {}", end.marker()))
            }
            _ => Chunking::Whole(String::new()),
        };
        let holds = |end| -> Holds {
            Box::new(move |header| Bookmark::parse(header.bookmark).is_some_and(|it| it.position <= end))
        };
        Ok(Attempt::Done(OpenSnapshot::new(now.estimated_rows, chunking, end.map(holds))))
    }
}

#[async_trait(?Send)]
impl SourceReader for Reader {
    fn free_connections(&self) -> Option<usize> {
        Some(self.free_connections)
    }

    /// The second one locks the table.
    fn most_connections(&self) -> usize {
        2
    }

    async fn open(&mut self, table: &Definition, visibility: Visibility) -> Result<Attempt<OpenSnapshot>> {
        let is_exact = matches!(visibility, Visibility::Applied);
        let (tracked, permit) = match visibility {
            Visibility::Published(permit) => {
                permit.open::<LoadPermit>(&self.server_id).map(|it| (it.tracked.clone(), Some(it)))?
            }
            _ if let Some(tracked) = self.tables.by_id(table.id) => (tracked.clone(), None),
            _ => return Ok(Attempt::Outdated),
        };
        let may_have_large_rows = chunk::may_have_large_rows(&tracked, table);
        self.table = tracked;
        match self.take_snapshot(permit.as_ref().map(|it| &it.fence), is_exact).await {
            Ok(Attempt::Done(snapshot)) => Ok(Attempt::Done(OpenSnapshot { may_have_large_rows, ..snapshot })),
            Err(error) if is_in_flux(&error) => Ok(Attempt::Busy),
            // A session sees a new privilege on its own database only once it chooses that again.
            Ok(Attempt::Outdated) => {
                let choose = format!("USE {}", identifier(&self.tables.scope().database));
                match self.connection.session().run(choose).await {
                    Err(error) if !is_in_flux(&error) => Err(error),
                    _ => Ok(Attempt::Outdated),
                }
            }
            attempt => attempt,
        }
    }

    async fn scan(&mut self, table: &Definition, range: Option<&Range>, rows: &mut Rows<'_, '_>) -> Result<bool> {
        let (session, config) = (self.connection.session(), &self.tables.scope().config);
        match chunk::scan(session, &mut self.charsets, config, &self.table, table, range, rows).await {
            Err(error) if is_in_flux(&error) && rows.may_retry() => Ok(false),
            Err(error) => Err(error),
            Ok(()) => {
                self.is_released = rows.end_snapshot();
                Ok(true)
            }
        }
    }

    async fn release(&mut self) -> Result<()> {
        self.locker = None;
        if !std::mem::take(&mut self.is_released) {
            self.connection.session().run("ROLLBACK").await?;
        }
        Ok(())
    }

    fn reaches(&self, bookmark: &str) -> bool {
        match &self.connection {
            Connection::Plain { .. } => true,
            Connection::Claims { ledger, .. } => ledger.is_some_and(|ledger| ledger.reaches(bookmark)),
        }
    }

    async fn replay(&mut self, bookmark: &str, state: &ProducerState, feed: &mut Feed) -> Result<()> {
        let (scope, session) =
            (self.tables.scope(), connect(&self.connection.session().backend.address, SETTINGS).await?);
        match &mut self.connection {
            Connection::Plain { position: end, .. } => {
                let mut source = BinlogSource::open(scope.clone(), session, Start::After { bookmark, state }).await?;
                if source.position() > *end {
                    return Err(Error::transient("the sink has a transaction that the source does not show yet"));
                }
                publish_until(Marker(end.marker()), &mut source, feed).await
            }
            Connection::Claims { claims, .. } => {
                let triggers = MySqlTriggers::new(session, Tables::new(scope.clone(), state)?, state).await?;
                StagingSource::replay(&scope.config, claims, triggers, bookmark, feed).await
            }
        }
    }
}
