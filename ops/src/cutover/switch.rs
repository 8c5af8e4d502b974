//! The steps of a cutover, and how to take them back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use txtrail_migrate::{Phase, Plan, Step};
use txtrail_runtime::config::short_hash;
use txtrail_runtime::{Error, Findings, Result, failpoint};
use txtrail_schemas::TableName;
use txtrail_sink::FenceStage;

use super::obstacles::{self, Tables};
use super::quiet::{self, Replay};
use super::record::Record;
use super::rehearsal::examine_schema;
use super::server::{Objects, Server, Undo};
use super::way_back::{Outline, WayBack};
use super::{Cutover, CutoverReport, State, pipeline};
use crate::units::count;
use crate::verify::{VerifyOptions, verify};

const COPY_BY_HAND: &str = "copy those changes yourself, and name their tables with --leave-behind";
const NOTHING_LOST: &str = "there was no cutover: nothing is lost, and the pipeline can go on";
const KEYS_TO_LIST: usize = 10;

/// A target that has everything, and what the source looked like before that was made sure.
struct Ready {
    source: Server,
    objects: Objects,
    /// The count of changes in the sink's checkpoint.
    change: u64,
    replicas: BTreeMap<TableName, TableName>,
    plan: Plan,
    record: Record,
    way_back: Option<WayBack>,
}

impl Cutover<'_> {
    /// Does all that comes before the application's start. With None, the report says why there was no cutover.
    pub(super) async fn switch(&mut self, grace: Duration) -> Result<Option<Record>> {
        let Some(mut ready) = Box::pin(self.prepare(grace)).await? else { return Ok(None) };
        failpoint("cutover.after_wait");
        if !self.options.skip_verify {
            Box::pin(self.refuse_busy_source(&mut ready)).await?;
            tracing::info!("verifying the replicas");
            let options =
                VerifyOptions { sink: Some(&self.sink.name), tables: &[], repair: false, limit: KEYS_TO_LIST };
            if !self.report.verified.insert(Box::pin(verify(self.config, options)).await?).ok {
                return Ok(None);
            }
        }
        failpoint("cutover.after_verify");
        Box::pin(self.refuse_busy_source(&mut ready)).await?;
        // A server or a proxy may have ended the lock's idle session during a long comparison.
        if !self.options.skip_verify && self.target.fence().await?.is_some() {
            return Err(
                Error::stop("another cutover has begun meanwhile").help("`txtrail cutover` shows how far it is")
            );
        }
        let record = ready.record.clone();
        self.target.set_fence(Some(&record.fence(FenceStage::Switching)?)).await?;
        failpoint("cutover.after_fence");
        if let Err(error) = Box::pin(self.behind_fence(&mut ready)).await {
            return Err(match self.take_back(&record).await {
                Ok(()) => error.detail(NOTHING_LOST),
                Err(also) => error
                    .detail(format!("there was no cutover, and the pipeline stays paused: {}", also.summary()))
                    .help("run the command again, or let the pipeline go on with `txtrail cutover --cancel`"),
            });
        }
        let decided = self.target.set_fence(Some(&record.fence(FenceStage::Switched)?)).await;
        decided.map_err(|error| error.help("run the command again before you start the application anywhere"))?;
        failpoint("cutover.after_decision");
        self.plan = Some(ready.plan);
        Ok(Some(record))
    }

    /// Waits until the target has everything, and looks for obstacles meanwhile.
    async fn prepare(&mut self, grace: Duration) -> Result<Option<Ready>> {
        let (config, sink, mut findings) = (self.config, self.sink, Findings::default());
        let (mut source, mut copy, before, replicas) = tokio::try_join!(
            Server::source(config.source.url()?),
            Server::target(sink.target_url()?),
            self.target.status(),
            self.target.replicas()
        )?;
        obstacles::in_settings(config, sink, self.options.way_back.is_some(), &mut findings);
        obstacles::in_target(sink, &before, &mut findings)?;
        if !self.note(findings) {
            return Ok(None);
        }
        quiet::refuse_writers(&mut source).await?;
        let (objects, way_back) = tokio::try_join!(source.objects(), self.plan_way_back(&mut copy, &replicas))?;

        let [mut findings, mut of_way_back] = <[Findings; 2]>::default();
        let check_way_back = async {
            if let Some(way_back) = &way_back { way_back.check(&mut copy, &mut of_way_back).await } else { Ok(()) }
        };
        let catch_up = async {
            pipeline::catch_up(config, sink, grace).await?;
            tokio::try_join!(self.target.status(), self.target.replicas())
        };
        let (caught_up, plan, checked) =
            tokio::join!(catch_up, examine_schema(&mut *self.copy, &mut findings), check_way_back);
        let ((target, now_replicas), mut plan) = (caught_up?, plan?);
        of_way_back.passes(checked);
        findings.problems.append(&mut of_way_back.problems);
        // The sink may have been behind a schema change of the source.
        if !plan.drift.is_empty() || plan.steps.iter().any(|step| step.phase < Phase::Cutover) {
            plan = self.copy.plan().await?;
        }
        let way_back =
            if now_replicas == replicas { way_back } else { self.plan_way_back(&mut copy, &now_replicas).await? };
        let (had, brings) = tokio::try_join!(copy.undoing(now_replicas.values()), source.undoing([].into_iter()))?;
        let [had, brings] = [had, brings].map(|all| all.iter().map(|it| short_hash(&it.statement)).collect());
        let record =
            Record { had, brings, way_back: way_back.as_ref().map(|it| it.outline.clone()), ..Record::default() };
        obstacles::in_target(sink, &target, &mut findings)?;
        obstacles::in_plan(&plan, &mut findings);
        let tables = Tables { source: &objects, replicas: &now_replicas, leave_behind: self.options.leave_behind };
        obstacles::in_tables(config, sink, &target, &tables, &mut findings);
        Ok(self.note(findings).then_some(Ready {
            source,
            objects,
            change: target.head.change,
            replicas: now_replicas,
            plan,
            record,
            way_back,
        }))
    }

    /// Fails if a write since the target had everything shows already. It never waits for one, and may miss one: only the
    /// look behind the fence is sure.
    async fn refuse_busy_source(&self, ready: &mut Ready) -> Result<()> {
        let look = async {
            // A sink that does not run would not show it.
            if !self.options.skip_verify {
                quiet::refuse_written(quiet::glance(self.config, self.sink).await)?;
            }
            let (target, objects) = tokio::try_join!(self.target.status(), ready.source.objects())?;
            if target.head.change != ready.change {
                return Err(quiet::name_write(self.config, self.sink, &mut ready.source, &ready.objects).await);
            }
            quiet::refuse_changes(&ready.objects, &objects, &ready.replicas)
        };
        look.await.map_err(|error| error.detail(NOTHING_LOST))
    }

    async fn behind_fence(&mut self, ready: &mut Ready) -> Result<()> {
        let replay = Replay::open(self.config, self.sink, &[]);
        let (replay, changed) = tokio::join!(replay, self.make_ready(ready));
        let replay = changed.and(replay)?;
        if replay.status.head.change != ready.change {
            return Err(quiet::name_write(self.config, self.sink, &mut ready.source, &ready.objects).await);
        }
        // In this order, a transaction that ends between two looks is seen by the second.
        quiet::refuse_writers(&mut ready.source).await?;
        quiet::refuse_written(replay.unapplied().await?)?;
        quiet::refuse_changes(&ready.objects, &ready.source.objects().await?, &ready.replicas)
    }

    /// Gives the target what the application needs, and the pipeline could not have.
    async fn make_ready(&mut self, ready: &Ready) -> Result<()> {
        self.apply(ready.plan.steps_of(Phase::Cutover)).await?;
        failpoint("cutover.after_schema");
        self.report.sequences = Some(self.copy.copy_sequences().await?);
        failpoint("cutover.after_sequences");
        if let Some(way_back) = &ready.way_back {
            tracing::info!("setting the way back up");
            way_back.start().await?;
        }
        failpoint("cutover.after_way_back");
        Ok(())
    }

    async fn late_writes(&self) -> Result<BTreeSet<TableName>> {
        Replay::open(self.config, self.sink, self.options.leave_behind).await?.unapplied().await
    }

    async fn apply(&mut self, steps: Vec<&Step>) -> Result<()> {
        if let [first, ..] = steps[..] {
            tracing::info!("taking {}, beginning with {}", count(steps.len() as u64, "step"), first.object);
            self.copy.apply(&steps).await?;
        }
        self.report.schema_steps.extend(steps.into_iter().cloned());
        Ok(())
    }

    /// Leaves the target as the sink needs it, and only then lets the sink go on.
    pub(super) async fn take_back(&mut self, record: &Record) -> Result<()> {
        if let Some(way_back) = self.way_back(record.way_back.as_ref())? {
            way_back.undo().await?;
        }
        // The triggers of a way back's target may be the only ones of their kind, so they go back to where they were kept.
        if !self.sink.ended_pipelines.is_empty() {
            let reverse = WayBack::new(self.file, self.config, self.sink, Outline::default())?.config;
            txtrail_migrate::open(&reverse, reverse.sink(None)?).await?.set_aside_source_triggers().await?;
        }
        let (mut copy, replicas) = tokio::try_join!(Server::target(self.sink.target_url()?), self.target.replicas())?;
        for Undo { statement, .. } in copy.undoing(replicas.values()).await?.iter().filter(|it| record.has_added(it)) {
            copy.run(statement).await.map_err(|error| error.context(format!("cannot run {statement}")))?;
            failpoint("cutover.after_undo");
        }
        self.target.set_fence(None).await
    }

    /// Fails if the source was written after the decision, while the pipeline could still deliver that.
    pub(super) async fn refuse_late_writes(&self) -> Result<()> {
        let written = self.late_writes().await;
        written.and_then(refuse_lacking).map_err(|error| {
            error.help(format!(
                "if the application has not run on the target, take the cutover back with `txtrail cutover --cancel --yes`, \
                 and start the pipeline again; otherwise {COPY_BY_HAND}"
            ))
        })
    }

    /// Does what is left of a cutover that is decided. The application may be at work on the target all the while.
    pub(super) async fn finish(
        &mut self,
        stage: FenceStage,
        mut record: Record,
        on_switch: impl FnOnce(&CutoverReport),
    ) -> Result<()> {
        let way_back = self.way_back(record.way_back.as_ref())?;
        if stage == FenceStage::Switched || self.options.way_back.is_some() {
            way_back.iter().try_for_each(WayBack::write).map_err(unfinished)?;
        }
        self.report.way_back = record.way_back.as_ref().map(|outline| outline.file.clone());
        self.report.state = if record.is_complete { State::Done } else { State::Switched };
        if record.is_complete {
            return Ok(());
        }
        on_switch(&self.report);
        failpoint("cutover.after_announcement");
        if !record.is_final {
            self.refuse_late_writes().await?;
            record.is_final = true;
            self.target.set_fence(Some(&record.fence(stage)?)).await?;
        }
        let has_ended =
            stage == FenceStage::Ended || self.end_pipeline(&mut record, way_back).await.map_err(unfinished)?;
        self.validate().await.map_err(unfinished)?;
        failpoint("cutover.after_validation");
        if has_ended {
            let record = Record { is_complete: true, had: BTreeSet::new(), brings: BTreeSet::new(), ..record };
            self.target.set_fence(Some(&record.fence(FenceStage::Ended)?)).await.map_err(unfinished)?;
            self.report.state = State::Done;
        }
        Ok(())
    }

    /// Returns false if the capture is for a DBA to remove.
    async fn end_pipeline(&mut self, record: &mut Record, way_back: Option<WayBack>) -> Result<bool> {
        pipeline::end(self.config, self.sink).await?;
        failpoint("cutover.after_exit");
        let is_released = match &way_back {
            Some(way_back) => !way_back.is_held().await?,
            None => false,
        };
        // This is the last look. It may fail if an earlier run has begun to remove the capture.
        if !is_released {
            match self.late_writes().await {
                Ok(written) => refuse_lacking(written)?,
                Err(_) if record.is_removing => {}
                Err(error) => return Err(error.help("to go on without that look, add --leave-behind '*'")),
            }
        }
        if !std::mem::replace(&mut record.is_removing, true) {
            self.target.set_fence(Some(&record.fence(FenceStage::Switched)?)).await?;
        }
        if self.report.removal.insert(pipeline::remove_capture(self.config).await?).sql.is_some() {
            return Ok(false);
        }
        failpoint("cutover.after_removal");
        if let Some(way_back) = way_back.filter(|_| !is_released) {
            self.copy.set_aside_source_triggers().await?;
            failpoint("cutover.after_set_aside");
            way_back.release().await?;
        }
        failpoint("cutover.after_release");
        self.target.set_fence(Some(&record.fence(FenceStage::Ended)?)).await.map(|()| true)
    }

    async fn validate(&mut self) -> Result<()> {
        let plan = match self.plan.take() {
            Some(plan) => return self.apply(plan.steps_of(Phase::AfterCutover)).await,
            None => self.copy.plan().await?,
        };
        // What the target lacks by now, the application has dropped.
        let dropped =
            BTreeSet::from_iter(plan.steps.iter().filter(|it| it.phase < Phase::AfterCutover).map(|it| &it.object));
        let mut steps = plan.steps_of(Phase::AfterCutover);
        steps.retain(|step| !dropped.contains(&step.object));
        self.apply(steps).await
    }
}

fn refuse_lacking(written: BTreeSet<TableName>) -> Result<()> {
    if written.is_empty() {
        return Ok(());
    }
    let message = format!("the source had a write after the cutover, which the target lacks: {}", quiet::some(written));
    Err(Error::stop(message).help(COPY_BY_HAND))
}

fn unfinished(error: Error) -> Error {
    error.context("the application's database is the target now, but the cutover has steps left; run it again")
}
