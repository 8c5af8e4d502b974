//! Sets a MySQL database's triggers aside, and restores them, where the other side of the move is another engine.

use async_trait::async_trait;
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::db::{SourceUrl, TargetUrl};
use txtrail_runtime::{Findings, Result};

use super::catalog::Catalog;
use super::compare::{Action, restoration};
use super::connection::Pool;
use super::{CUTOVER_CONNECTIONS, check, is_way_back, run, set_aside};
use crate::{Plan, SchemaCopy, Step};

pub(crate) struct WithSetAside<T> {
    translation: T,
    source: SourceUrl,
    /// Only where it is MySQL, and the old database of an earlier cutover.
    target: Option<Pool>,
    actions: Vec<Action>,
}

impl<T> WithSetAside<T> {
    pub(crate) async fn open(translation: T, config: &Config, sink: &SinkConfig) -> Result<Self> {
        let target = match sink.target_url()? {
            TargetUrl::MySql(address) if is_way_back(sink) => Some(Pool::open(address, "target").await?),
            _ => None,
        };
        Ok(Self { translation, source: config.source.url()?, target, actions: Vec::new() })
    }
}

#[async_trait(?Send)]
impl<T: SchemaCopy> SchemaCopy for WithSetAside<T> {
    async fn check(&mut self, findings: &mut Findings) -> Result<()> {
        if let Some(target) = &mut self.target {
            findings.passes(check::can_restore(&Catalog::read_triggers(target.first()).await?));
        }
        self.translation.check(findings).await
    }

    async fn plan(&mut self) -> Result<Plan> {
        let mut plan = self.translation.plan().await?;
        if let Some(target) = &mut self.target {
            self.actions = restoration(&Catalog::read_triggers(target.first()).await?);
            plan.steps.extend(self.actions.iter().map(|action| action.step.clone()));
        }
        Ok(plan)
    }

    async fn apply(&mut self, steps: &[&Step]) -> Result<()> {
        let is_own = |step: &&Step| self.actions.iter().any(|action| action.step.sql == step.sql);
        let (own, others): (Vec<_>, Vec<_>) = steps.iter().copied().partition(is_own);
        self.translation.apply(&others).await?;
        let Some(target) = &mut self.target else { return Ok(()) };
        run(target, CUTOVER_CONNECTIONS, &self.actions, &own).await
    }

    async fn copy_sequences(&mut self) -> Result<usize> {
        self.translation.copy_sequences().await
    }

    async fn set_aside_source_triggers(&mut self) -> Result<()> {
        let SourceUrl::MySql(address) = &self.source else { return Ok(()) };
        set_aside::store_and_drop(&mut Pool::open(address.clone(), "source").await?).await
    }
}
