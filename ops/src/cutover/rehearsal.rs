//! Looks at both databases before a cutover, and changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use txtrail_migrate::{Phase, Plan, SchemaCopy};
use txtrail_runtime::{Finding, Findings, Result};
use txtrail_schemas::TableName;
use txtrail_sink::FenceStage;

use super::obstacles::{self, Tables};
use super::record::Record;
use super::server::Server;
use super::way_back::{Outline, WayBack, warn_of_idle_triggers};
use super::{Cutover, State, absolute};
use crate::loads::Loads;
use crate::remove::{RemoveOptions, remove};
use crate::status::status;
use crate::units::count;

impl Cutover<'_> {
    pub(super) async fn rehearse(&mut self, earlier: Option<(FenceStage, Record)>) -> Result<()> {
        let (config, sink, mut findings) = (self.config, self.sink, Findings::default());
        let is_cut_short = earlier.is_some();
        if let Some((_, record)) = earlier.filter(|(stage, _)| *stage != FenceStage::Switching) {
            self.report.state = if record.is_complete { State::Done } else { State::Switched };
            self.report.way_back = record.way_back.map(|outline| outline.file);
            return Ok(());
        }
        obstacles::in_settings(config, sink, self.options.way_back.is_some(), &mut findings);
        let mut source = Server::source(config.source.url()?).await?;
        let (target, replicas, objects) =
            tokio::try_join!(self.target.status(), self.target.replicas(), source.objects())?;
        obstacles::in_target(sink, &target, &mut findings)?;
        obstacles::in_source(&mut source, &mut findings).await?;
        let plan = examine_schema(&mut *self.copy, &mut findings).await;
        let plan = findings.passes(plan).unwrap_or_default();
        obstacles::in_plan(&plan, &mut findings);
        if is_cut_short {
            let fix = "--yes takes it back and begins anew, and --cancel lets the pipeline go on";
            findings.warn("a cutover is under way or was cut short, and has paused the pipeline", fix);
        } else if matches!(Loads::of(sink, &target)?, Loads::Done) {
            let tables = Tables { source: &objects, replicas: &replicas, leave_behind: self.options.leave_behind };
            obstacles::in_tables(config, sink, &target, &tables, &mut findings);
            let mut copy = Server::target(sink.target_url()?).await?;
            if let Some(way_back) = self.plan_way_back(&mut copy, &replicas).await? {
                let checked = way_back.check(&mut copy, &mut findings).await;
                findings.passes(checked);
            }
            // Parked changes and suspended tables would be listed twice.
            if findings.problems.is_empty() {
                findings.problems.extend(status(config.clone()).await?.problems);
            }
        }
        if self.options.way_back.is_none() {
            warn_of_idle_triggers(config, sink, &mut findings).await?;
        }
        if !config.source.manage {
            findings.warn(
                "with manage = false, the capture stays in the source",
                "a DBA runs the SQL that the cutover prints",
            );
        }
        if let Some(removal) = findings.passes(remove(config, RemoveOptions { topics: false, dry_run: true }).await) {
            findings.warnings.extend(removal.obstacles.into_iter().filter(|it| !is_about_producer(it)));
        }
        self.report.steps = self.list_steps(&plan, replicas.len());
        self.report.schema_steps = plan.steps.into_iter().filter(|step| step.phase >= Phase::Cutover).collect();
        self.note(findings);
        Ok(())
    }

    /// Works out the way back, if one is asked for. `copy` is the target.
    pub(super) async fn plan_way_back(
        &self,
        copy: &mut Server,
        replicas: &BTreeMap<TableName, TableName>,
    ) -> Result<Option<WayBack>> {
        let Some(file) = self.options.way_back else { return Ok(None) };
        let tables = Vec::from_iter(replicas.iter().map(|(old, new)| (old.clone(), copy.in_full(new))));
        let taken = BTreeSet::from_iter(tables.iter().map(|(_, new)| new));
        let others = copy.objects().await?.tables.into_keys().filter(|table| !taken.contains(table)).collect();
        self.way_back(Some(&Outline { file: absolute(file)?, tables, others }))
    }

    /// Adds findings to the report, and tells whether the way is still clear.
    pub(super) fn note(&mut self, findings: Findings) -> bool {
        self.report.obstacles.extend(findings.problems);
        self.report.warnings.extend(findings.warnings);
        self.report.obstacles.is_empty()
    }

    fn list_steps(&self, plan: &Plan, tables: usize) -> Vec<String> {
        let [during, after] = [Phase::Cutover, Phase::AfterCutover].map(|phase| plan.steps_of(phase).len() as u64);
        let steps = [
            Some("Make sure that the source is quiet, and wait until the target has everything".into()),
            (!self.options.skip_verify).then(|| format!("Verify {}", count(tables as u64, "table"))),
            Some(format!("Pause the sink, and add foreign keys and triggers in {}", count(during, "step"))),
            Some("Set every sequence".into()),
            self.options.way_back.map(|file| format!("Set the way back up, and write {}", file.display())),
            Some("Make sure that the source has had no write; the application may then start".into()),
            Some("End the pipeline, and remove its capture from the source".into()),
            (after > 0).then(|| format!("Validate foreign keys and the like in {}", count(after, "step"))),
        ];
        steps.into_iter().flatten().collect()
    }
}

pub(super) async fn examine_schema(copy: &mut dyn SchemaCopy, findings: &mut Findings) -> Result<Plan> {
    copy.check(findings).await?;
    copy.plan().await
}

/// The cutover ends the producer itself.
fn is_about_producer(obstacle: &Finding) -> bool {
    obstacle.message.starts_with("the producer of ")
}
