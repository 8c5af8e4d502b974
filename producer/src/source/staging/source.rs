//! The stream of staged transactions.

use std::collections::VecDeque;
use std::sync::Arc;

use async_trait::async_trait;
use txtrail_runtime::config::Config;
use txtrail_runtime::link::{QueueReceiver, queue};
use txtrail_runtime::{Error, Result};
use txtrail_schemas::{TableId, TableName};

use super::claims::{Claims, locate};
use super::ledger::{Bookmark, Claim};
use super::lines::{Delivery, Lines, Staged};
use super::reader;
use super::sweeper::Sweeper;
use super::transaction::OpenTransaction;
use super::triggers::{Markers, Triggers};
use crate::capture::{Feed, Range};
use crate::source::{Marker, Nullability, Permit, Source, Start, publish_until};

pub(crate) struct StagingSource {
    triggers: Box<dyn Triggers>,
    bookmark: Bookmark,
    markers: Markers,
    /// When the last claim that is published was made.
    claimed_micros: i64,
    deliveries: QueueReceiver<Delivery>,
    inbox: VecDeque<Staged>,
    /// Comes after the inbox.
    next: Option<Delivery>,
    open: Option<OpenTransaction>,
    records_user: bool,
    /// Is None in a replay, which deletes nothing.
    sweeper: Option<Sweeper>,
}

impl StagingSource {
    /// Starts the threads that claim and delete rows, each on a connection of its own. The staging tables exist by now.
    pub(crate) async fn open<C: Claims>(
        config: &Arc<Config>,
        address: &C::Address,
        mut claims: C,
        triggers: impl Triggers + 'static,
        start: Start<'_>,
    ) -> Result<Box<dyn Source>> {
        let (bookmark, ledger) = locate(&mut claims, start).await?;
        tracing::info!("reading the staging tables from claim {}", bookmark.claim.number);
        let (sender, deliveries) = queue();
        let mut source = Self::new(config, Box::new(triggers), bookmark, deliveries);
        reader::start::<C>(config.clone(), address.clone(), bookmark, source.markers.subscribe(), sender)?;
        source.sweeper = Some(Sweeper::start::<C>(config.clone(), address.clone(), ledger)?);
        Ok(Box::new(source))
    }

    fn new(
        config: &Config,
        triggers: Box<dyn Triggers>,
        bookmark: Bookmark,
        deliveries: QueueReceiver<Delivery>,
    ) -> Self {
        let ((markers, claimed_micros, inbox, next, open, sweeper), records_user) =
            (Default::default(), config.records_user());
        Self { triggers, bookmark, markers, claimed_micros, deliveries, inbox, next, open, records_user, sweeper }
    }

    /// Reports the staged rows that the open snapshot of `claims` sees, claimed or not, and claims and deletes none.
    pub(crate) async fn replay(
        config: &Config,
        claims: &mut impl Claims,
        triggers: impl Triggers + 'static,
        bookmark: &str,
        feed: &mut Feed,
    ) -> Result<()> {
        let (ledger, mut next) = claims.ledger().await?.zip(Bookmark::parse(bookmark)).ok_or_else(Claim::overtaken)?;
        let (sender, deliveries) = queue();
        let mut source = Self::new(config, Box::new(triggers), next, deliveries);
        let marker = source.markers.mark();
        let read = async {
            let mut lines = Lines::new(None, sender);
            // The claim after the ledger's last may be made in part. The unclaimed rows come after that.
            while next.claim.number <= ledger.claimed + 2 {
                lines.begin(next);
                claims
                    .read((next.claim.number <= ledger.claimed + 1).then(|| next.claim.pointer()), &mut lines)
                    .await?;
                lines.end().await?;
                next = next.next_claim();
            }
            lines.send(Delivery::Passed { marker, micros: 0 }, 0).await
        };
        tokio::try_join!(read, publish_until(marker, &mut source, feed)).map(drop)
    }

    /// Ends the open transaction, if there is one, at this bookmark.
    async fn commit(&mut self, bookmark: Bookmark, feed: &mut Feed) -> Result<()> {
        self.bookmark = bookmark;
        if let Some(open) = &mut self.open {
            open.publish_window(&*self.triggers, feed).await?;
        }
        feed.advance(&bookmark);
        if self.open.take().is_some() {
            feed.commit();
        }
        Ok(())
    }
}

#[async_trait(?Send)]
impl Source for StagingSource {
    fn begin(&mut self, feed: &mut Feed) -> Result<()> {
        feed.advance(&self.bookmark);
        self.triggers.begin(feed)
    }

    async fn receive(&mut self) -> Result<()> {
        if self.inbox.is_empty() && self.next.is_none() {
            self.next =
                Some(self.deliveries.next().await.ok_or_else(|| Error::stop("the reader of claims has ended"))?);
        }
        Ok(())
    }

    async fn publish(&mut self, feed: &mut Feed, pause: bool) -> Result<()> {
        if let Some(Delivery::Operations(operations)) = self.next.take_if(|it| matches!(it, Delivery::Operations(_))) {
            self.inbox = operations.into();
        }
        while let Some(next) = self.inbox.front().map(|staged| staged.last) {
            if let Some(last) = self.open.as_ref().map(OpenTransaction::last).filter(|&last| last != next) {
                self.commit(Bookmark { last, ..self.bookmark }, feed).await?;
                if pause {
                    return Ok(());
                }
            }
            if let Some(mut staged) = self.inbox.pop_front() {
                staged.user.take_if(|_| !self.records_user);
                let open = self.open.get_or_insert_with(|| OpenTransaction::begin(&staged, feed));
                open.take(staged, &mut *self.triggers, feed).await?;
            }
        }
        match self.next.take() {
            Some(Delivery::AskShapes(answer)) => _ = answer.send(feed.shaped_tables()),
            Some(Delivery::EndOfClaim) => self.commit(self.bookmark.next_claim(), feed).await?,
            Some(Delivery::Passed { marker, micros }) => {
                self.markers.pass(marker);
                self.claimed_micros = micros;
            }
            Some(Delivery::Failure(error)) => return Err(error),
            Some(Delivery::Operations(_)) | None => {}
        }
        Ok(())
    }

    async fn acknowledge(&mut self, bookmark: &str) -> Result<()> {
        self.sweeper.as_ref().map_or(Ok(()), |sweeper| sweeper.acknowledge(bookmark))
    }

    async fn mark(&mut self) -> Result<Marker> {
        Ok(self.markers.mark())
    }

    fn has_passed(&self, marker: Marker) -> bool {
        self.markers.has_passed(marker)
    }

    async fn caught_up_to(&mut self) -> Result<i64> {
        Ok(self.claimed_micros)
    }

    async fn survey(&mut self, feed: &mut Feed, outdated: bool) -> Result<bool> {
        self.triggers.survey(&self.markers, feed, outdated).await
    }

    async fn nullability(&mut self, tables: &[TableName]) -> Result<Nullability> {
        self.triggers.nullability(tables).await
    }

    fn permit(&mut self, table: TableId, range: &Range, feed: &mut Feed) -> Result<Option<Permit>> {
        self.triggers.permit(table, range, feed)
    }

    async fn close(&mut self, bookmark: &str) -> Result<()> {
        let Some(sweeper) = &mut self.sweeper else { return Ok(()) };
        sweeper.acknowledge(bookmark)?;
        sweeper.finish().await
    }
}
