//! Polls the catalog, gives the tables their triggers, and stages the definitions that the log lacks.
//!
//! After a look that found something, the next waits until the stream has passed a marker, and so has published that.

use std::collections::HashSet;
use std::time::Instant;

use txtrail_runtime::Result;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::postgres::Session;
use txtrail_schemas::Step;

use super::super::pgoutput::Oid;
use super::super::setup::run::{try_for_tables, try_setup};
use super::super::tables::Tables;
use super::super::watch::Watch;
use super::install::{Installed, dropped};
use super::plan::{Need, Plan, drop_unused_functions};
use crate::capture::Feed;
use crate::source::Marker;
use crate::source::staging::Markers;

#[derive(Default)]
pub(crate) struct Survey {
    watch: Watch,
    pending: Option<Pending>,
    /// The tables whose slow triggers this session has warned of.
    reported_slow: HashSet<Oid>,
    left_out: HashSet<Oid>,
}

struct Pending {
    marker: Marker,
    retired: Vec<(Oid, Step)>,
}

impl Survey {
    pub(crate) fn has_findings(&self) -> bool {
        self.pending.is_some()
    }

    /// Lists the tables that are left out. One that was captured keeps its triggers, which go on staging.
    pub(crate) fn left_out(&self) -> &HashSet<Oid> {
        &self.left_out
    }

    /// Does as `Triggers::survey`.
    pub(crate) async fn run(
        &mut self,
        config: &Config,
        session: &mut Session,
        tables: &mut Tables,
        markers: &Markers,
        feed: &mut Feed,
        outdated: bool,
    ) -> Result<bool> {
        if let Some(Pending { retired, .. }) = self.pending.take_if(|it| markers.has_passed(it.marker)) {
            let stale = tables.take_touched();
            let retired = retired.into_iter().filter(|(oid, _)| !stale.contains(oid));
            feed.for_each_table(retired, |feed, (oid, step)| tables.retire(oid, step, feed));
            self.watch.look_now();
        }
        if outdated || tables.is_touched() {
            self.watch.hurry();
        }
        if self.pending.is_none() && self.watch.is_due() {
            let (started, outcome) = (Instant::now(), self.look(config, session, tables, markers, feed).await);
            self.watch.rest(started, outcome)?;
        }
        Ok(self.watch.is_settled())
    }

    async fn look(
        &mut self,
        config: &Config,
        session: &mut Session,
        tables: &mut Tables,
        markers: &Markers,
        feed: &mut Feed,
    ) -> Result<()> {
        let snapshot = session.value("SELECT pg_current_snapshot()").await?.unwrap_or_default();
        let Some(version) = self.watch.news(session, snapshot).await? else { return Ok(()) };
        tables.take_touched();
        if Installed::read(session).await?.origin.is_none() {
            return Err(dropped());
        }
        let mut plan = Plan::read(session, config, tables.all()).await?;
        feed.leave_out_only(std::mem::take(&mut plan.verdict).enforce()?);
        self.left_out = std::mem::take(&mut plan.left_out);
        tables.learn_ancestors(&plan.inventory);
        let retired = tables.departed(session, &plan.inventory).await?;
        let staged = self.carry_out(config, session, &mut plan).await?;
        if !plan.whole {
            self.watch.report_lock();
        }
        if staged || !retired.is_empty() {
            self.pending = Some(Pending { marker: markers.mark(), retired });
        } else if plan.whole {
            self.watch.settle(version);
        }
        Ok(())
    }

    /// Runs what the producer may of a plan. Returns true if that staged a definition.
    async fn carry_out(&mut self, config: &Config, session: &mut Session, plan: &mut Plan) -> Result<bool> {
        let (manage, mut groups) = (config.source.manage, Vec::new());
        if !manage && let Some(setup) = plan.setup(Vec::new()) {
            return Err(setup.refusal());
        }
        for work in &plan.captures {
            if !manage && work.need == Need::Speed && self.reported_slow.insert(work.oid) {
                let script = work.statements(true).join(";\n");
                let help = format!("have a superuser run this:\n-- begin\nBEGIN;\n{script};\nCOMMIT;\n-- end");
                tracing::warn!(help, "{} has changed, and its trigger slows writes until it is made again", work.table);
            }
            if manage || !work.is_published {
                groups.push((work.table.clone(), work.statements(manage)));
            }
        }
        let done = try_for_tables(session, &groups).await?;
        plan.whole &= done.left == 0;
        if manage {
            plan.whole &= try_for_tables(session, &plan.releases).await?.left == 0;
            plan.whole &= try_setup(session, "the source", &[drop_unused_functions(config)]).await?;
        }
        Ok(done.committed > 0)
    }
}
