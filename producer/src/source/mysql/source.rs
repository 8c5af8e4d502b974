//! The stream from the binlog, with the survey and the loads that go by it. The server keeps its binlog by age, whoever
//! has read it, so nothing is acknowledged.

use async_trait::async_trait;
use txtrail_runtime::Result;
use txtrail_runtime::db::mysql::Session;
use txtrail_schemas::{TableId, TableName};

use super::binlog::From;
use super::catalog::Scope;
use super::chunk::{Fence, LoadPermit, parse_snapshot};
use super::connection::server_id;
use super::position::Position;
use super::preflight::{self, Ready};
use super::schema::Schema;
use super::server::mark;
use super::stream::Transactions;
use super::survey::Survey;
use crate::capture::{Feed, Range};
use crate::source::{Marker, Nullability, Permit, Preflight, Probe, Source, Start, nullability};

pub(crate) struct BinlogSource {
    server_id: String,
    transactions: Transactions,
    schema: Schema,
    survey: Survey,
    probe: Probe,
}

impl BinlogSource {
    pub(crate) async fn open(scope: Scope, mut session: Session, start: Start<'_>) -> Result<Self> {
        let (config, state) = (&scope.config, start.state());
        let preflight = async |report: &mut _| preflight::run(&mut session, &scope, start, report).await;
        let Ready { server, tables, catalog, opened } = Preflight::enforce(config, preflight).await?;
        match &opened.from {
            From::File { name, offset } => tracing::info!("reading the source from {name}:{offset}"),
            From::Gtids(gtids) => tracing::info!("reading the source after {gtids}"),
        }
        Ok(Self {
            server_id: server_id(&mut session).await?,
            transactions: Transactions::new(config, &server, opened, state)?,
            survey: Survey::new(catalog, &tables, state)?,
            schema: Schema::new(session, tables, &server, state).await?,
            probe: Probe::default(),
        })
    }

    pub(crate) fn position(&self) -> Position {
        self.transactions.bookmark().position
    }
}

#[async_trait(?Send)]
impl Source for BinlogSource {
    fn begin(&mut self, feed: &mut Feed) -> Result<()> {
        feed.advance(self.transactions.bookmark());
        // Another server's position does not tell which changes a chunk holds.
        feed.void_snapshots(|text| {
            parse_snapshot(text).is_some_and(|(server, _)| server != self.transactions.identity())
        });
        self.schema.tables().reconfigure(feed)
    }

    async fn receive(&mut self) -> Result<()> {
        self.transactions.receive().await
    }

    async fn publish(&mut self, feed: &mut Feed, pause: bool) -> Result<()> {
        self.transactions.publish(&mut self.schema, feed, pause).await
    }

    async fn mark(&mut self) -> Result<Marker> {
        mark(self.schema.session()).await
    }

    fn has_passed(&self, marker: Marker) -> bool {
        !self.transactions.awaits_proof() && self.transactions.reached() >= marker
    }

    async fn caught_up_to(&mut self) -> Result<i64> {
        self.probe.caught_up_to(self.transactions.reached(), mark(self.schema.session())).await
    }

    async fn survey(&mut self, feed: &mut Feed, outdated: bool) -> Result<bool> {
        self.survey.run(&mut self.schema, self.transactions.reached(), feed, outdated).await
    }

    fn has_schema_changes(&self) -> bool {
        true
    }

    async fn nullability(&mut self, tables: &[TableName]) -> Result<Nullability> {
        nullability::in_mysql(self.schema.session(), tables).await
    }

    fn permit(&mut self, table: TableId, _: &Range, feed: &mut Feed) -> Result<Option<Permit>> {
        let tracked = self.schema.tables().by_id(table).filter(|it| it.confirmed && self.transactions.is_located());
        let Some(tracked) = tracked.cloned() else { return Ok(None) };
        // As in Debezium's snapshots, no server is named.
        self.transactions.report_position(self.position(), 0, feed);
        let (identity, published) = (self.transactions.identity().into(), self.transactions.bookmark().clone());
        Ok(Some(Permit::new(&self.server_id, LoadPermit { tracked, fence: Fence::Binlog { identity, published } })))
    }
}
