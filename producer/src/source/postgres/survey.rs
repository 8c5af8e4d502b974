//! Polls the catalog for what the stream does not tell, and prepares new tables for capture.
//!
//! The catalog is ahead of the stream, so a finding waits until the stream has passed a marker that
//! was written after it. If the stream has changed that table meanwhile, the finding is read again.

use std::collections::HashSet;
use std::time::Instant;

use txtrail_runtime::Result;
use txtrail_runtime::config::Config;
use txtrail_runtime::db::postgres::Session;
use txtrail_schemas::Step;

use super::event_trigger::Permission;
use super::inventory::Inventory;
use super::pgoutput::Oid;
use super::prepare::{Prepared, prepare};
use super::slot;
use super::stream::Stream;
use super::tables::Tables;
use super::tracked::{Evidence, Tracked};
use super::types::Types;
use super::watch::Watch;
use crate::capture::Feed;
use crate::source::{Marker, log_warning};

#[derive(Default)]
pub(crate) struct Survey {
    watch: Watch,
    permission: Permission,
    pending: Option<Pending>,
    /// The warnings that this session has given.
    reported: HashSet<String>,
}

struct Pending {
    marker: Marker,
    retired: Vec<(Oid, Step)>,
    /// Known tables come first, so that a rename frees its old name before a new table takes it.
    changed: Vec<Tracked>,
}

impl Survey {
    pub(crate) fn has_findings(&self) -> bool {
        self.pending.is_some()
    }

    /// Does as `Source::survey`.
    pub(crate) async fn run(
        &mut self,
        config: &Config,
        session: &mut Session,
        stream: &mut Stream,
        tables: &mut Tables,
        feed: &mut Feed,
        outdated: bool,
    ) -> Result<bool> {
        if let Some(Pending { retired, changed, .. }) = self.pending.take_if(|it| stream.reached() >= it.marker) {
            let stale = tables.take_touched();
            let retired = retired.into_iter().filter(|(oid, _)| !stale.contains(oid));
            feed.for_each_table(retired, |feed, (oid, step)| tables.retire(oid, step, feed));
            feed.try_for_each_table(changed.into_iter().filter(|new| !stale.contains(&new.facts.oid)), |feed, new| {
                stream.visibility().forget_writers(new.facts.oid);
                tables.observe(new, Evidence::Catalog, None, feed)
            })?;
            self.watch.look_now();
        }
        if outdated || tables.is_touched() {
            self.watch.hurry();
        }
        if self.watch.is_due() {
            let (started, outcome) = (Instant::now(), self.look(config, session, stream, tables, feed).await);
            self.watch.rest(started, outcome)?;
        }
        Ok(self.watch.is_settled())
    }

    async fn look(
        &mut self,
        config: &Config,
        session: &mut Session,
        stream: &mut Stream,
        tables: &mut Tables,
        feed: &mut Feed,
    ) -> Result<()> {
        let snapshot = stream.visibility().refresh(session).await?;
        if self.pending.is_some() {
            return Ok(());
        }
        let Some(version) = self.watch.news(session, snapshot).await? else { return Ok(()) };
        tables.take_touched();
        let Prepared { inventory, left_out, whole, was_narrow, warnings } =
            prepare(session, config, tables.all(), &mut self.permission, None).await?;
        feed.leave_out_only(left_out);
        warnings.iter().filter(|it| self.reported.insert(it.message.clone())).for_each(log_warning);
        if was_narrow {
            tables.stamp_all();
        }
        if !whole {
            self.watch.report_lock();
        }
        stream.follow_server(&inventory.server);
        tables.learn_ancestors(&inventory);
        let retired = tables.departed(session, &inventory).await?;
        let changed = changed_tables(&inventory.types(session).await?, inventory, tables);
        if !retired.is_empty() || !changed.is_empty() {
            self.pending = Some(Pending { marker: slot::mark(session).await?, retired, changed });
        } else if whole {
            self.watch.settle(version);
        }
        Ok(())
    }
}

fn changed_tables(types: &Types, Inventory { server, captured, .. }: Inventory, tables: &Tables) -> Vec<Tracked> {
    let mut changed = Vec::new();
    for (candidate, facts) in captured.into_iter().filter(|(candidate, _)| candidate.membership.is_some()) {
        let old = tables.get(candidate.oid);
        let new = Tracked {
            with_generated: server.with_generated(),
            membership: candidate.membership,
            publication_stamp: candidate.publication_stamp,
            may_go_unlogged: !candidate.listed && !server.follows_ddl(),
            ..old.cloned().unwrap_or_default().with(facts, types)
        };
        changed.extend(old.is_none_or(|old| !new.is_stored_as(old)).then_some(new));
    }
    changed.sort_by_key(|new| tables.get(new.facts.oid).is_none());
    changed
}
