//! Carries a schema within MySQL and MariaDB, by what `SHOW CREATE` prints.

mod accounts;
mod catalog;
mod check;
mod compare;
mod connection;
mod counters;
mod crossing;
mod flavors;
mod program;
mod set_aside;
mod table;
mod tokens;

use std::collections::{BTreeMap, HashMap};

use async_trait::async_trait;
use futures_util::future::try_join;
use txtrail_runtime::config::{Config, SinkConfig, SourceConfig};
use txtrail_runtime::db::mysql::Address;
use txtrail_runtime::{Error, Finding, Findings, Result};
use txtrail_schemas::TableName;

use self::catalog::Catalog;
use self::compare::{Action, Stage, compare};
use self::connection::{Connection, Pool};
use self::counters::Scope;
pub(crate) use self::crossing::WithSetAside;
use crate::{Phase, Plan, SchemaCopy, Step};

/// For steps that are short, and mostly wait for the network and the disk.
const CUTOVER_CONNECTIONS: usize = 16;
const SYSTEM_DATABASES: [&str; 4] = ["information_schema", "mysql", "performance_schema", "sys"];

pub(crate) struct MySqlCopy {
    source: Pool,
    target: Pool,
    settings: SourceConfig,
    is_way_back: bool,
    /// For steps that read a table's rows.
    workers: usize,
    /// Those of the last plan.
    actions: Vec<Action>,
    /// Those for the foreign keys that were just added. No catalog tells whether one was validated.
    validations: Vec<Action>,
}

impl MySqlCopy {
    pub(crate) async fn open(config: &Config, sink: &SinkConfig, source: Address, target: Address) -> Result<Self> {
        let (source, target) = try_join(Pool::open(source, "source"), Pool::open(target, "target")).await?;
        let (settings, workers) = (config.source.clone(), config.sink_load_workers(sink).max(2));
        Ok(Self {
            source,
            target,
            settings,
            is_way_back: is_way_back(sink),
            workers,
            actions: Vec::new(),
            validations: Vec::new(),
        })
    }

    async fn catalogs(&mut self) -> Result<(Catalog, Catalog)> {
        let read = async |pool: &mut Pool, role: &str| {
            Catalog::read(pool.first()).await.map_err(|error| error.context(format!("cannot read the {role}'s schema")))
        };
        let (source, target) = try_join(read(&mut self.source, "source"), read(&mut self.target, "target")).await?;
        let mut others =
            source.databases.iter().filter(|it| **it != source.database && !SYSTEM_DATABASES.contains(&&***it));
        if let Some(other) =
            others.find(|name| self.settings.tables.iter().any(|it| it.reaches(name, &source.database)))
        {
            return Err(Error::config(format!(
                "source.tables reaches the database {other}, but a move is of one database"
            ))
            .help("give each database a pipeline of its own"));
        }
        Ok((Catalog { programs: source.with_set_aside(), ..source }, target))
    }
}

#[async_trait(?Send)]
impl SchemaCopy for MySqlCopy {
    async fn check(&mut self, findings: &mut Findings) -> Result<()> {
        if let Some((source, target)) = findings.passes(self.catalogs().await) {
            check::privileges(&source, &target, findings);
            if self.is_way_back {
                findings.passes(check::can_restore(&target));
            }
        }
        Ok(())
    }

    async fn plan(&mut self) -> Result<Plan> {
        let (mut source, target) = self.catalogs().await?;
        let untranslated = flavors::translate(&mut source, &target, self.target.first()).await?;
        let has_chosen_key = |name: &&String| {
            let table = TableName::new(&source.database, *name);
            self.settings.table.iter().any(|it| !it.key.is_empty() && it.name().matches(&table))
        };
        let keyed: Vec<_> = source.tables.keys().filter(has_chosen_key).cloned().collect();
        let (mut plan, mut actions) = compare(&source, &target, &keyed);
        if actions.iter().all(|it| it.step.phase == Phase::AfterCutover) {
            plan.steps.extend(self.validations.iter().map(|it| it.step.clone()));
            actions.append(&mut self.validations);
        }
        plan.untranslated.splice(..0, untranslated);
        // Neither may come to light only once the application has stopped.
        let has_triggers = actions.iter().any(|it| it.stage == Stage::Triggers).then_some(program::Sort::Trigger);
        let obstacles = [check::sees_all(&source), check::may_create_code(&target, "target", has_triggers.into_iter())];
        let finding = |error: Error| Finding { message: error.summary(), fix: error.advice().map(Into::into) };
        plan.drift.extend(obstacles.into_iter().filter_map(Result::err).map(finding));
        self.actions = actions;
        Ok(plan)
    }

    async fn apply(&mut self, steps: &[&Step]) -> Result<()> {
        let reads_rows = steps.iter().any(|it| matches!(it.phase, Phase::AfterLoad | Phase::AfterCutover));
        let width = if reads_rows { self.workers } else { CUTOVER_CONNECTIONS };
        let has = |phase| steps.iter().any(|it| it.phase == phase);
        // What is set early costs no downtime, and a counter is set several times faster before its table has foreign keys.
        if has(Phase::AfterLoad) || has(Phase::Cutover) {
            counters::copy(self.source.first(), &mut self.target, Scope::Counters).await?;
        }
        run(&mut self.target, width, &self.actions, steps).await?;
        if has(Phase::Cutover) {
            self.validations = self.actions.iter().filter(|it| it.stage == Stage::Validation).cloned().collect();
        }
        Ok(())
    }

    async fn copy_sequences(&mut self) -> Result<usize> {
        counters::copy(self.source.first(), &mut self.target, Scope::WithSequences).await
    }

    async fn set_aside_source_triggers(&mut self) -> Result<()> {
        set_aside::store_and_drop(&mut self.source).await
    }
}

/// Tells whether the sink's target is the source of a pipeline that has ended, as on a way back.
fn is_way_back(sink: &SinkConfig) -> bool {
    !sink.ended_pipelines.is_empty()
}

/// Takes steps by their actions, stage after stage, over up to `width` connections.
async fn run(target: &mut Pool, width: usize, actions: &[Action], steps: &[&Step]) -> Result<()> {
    let planned: HashMap<_, _> = actions.iter().map(|it| ((&it.step.object, &it.step.sql), it)).collect();
    let mut stages: BTreeMap<Stage, BTreeMap<&str, Vec<&Action>>> = BTreeMap::new();
    for step in steps {
        let action = planned.get(&(&step.object, &step.sql));
        let action = action.ok_or_else(|| Error::stop(format!("the last plan has no step for {}", step.object)))?;
        stages.entry(action.stage).or_default().entry(&action.lane).or_default().push(action);
    }
    for lanes in stages.into_values() {
        let lanes: Vec<_> = lanes.into_values().collect();
        target.each(width, &lanes, async |connection, lane| carry_out(connection, lane).await).await?;
    }
    Ok(())
}

async fn carry_out(connection: &mut Connection, actions: &[&Action]) -> Result<()> {
    for Action { step, stage, statements, .. } in actions {
        for statement in statements {
            match (connection.run(statement).await, stage) {
                // The application may have written them with its checks off, and the copy is to be the same.
                (Ok(rows), Stage::Validation) if !rows.is_empty() => {
                    tracing::warn!(
                        help = format!("find them with: {}", step.sql),
                        "some {} have no parent",
                        step.object
                    );
                }
                (Ok(_), _) => {}
                (Err(error), _) => {
                    let help = error.advice().unwrap_or(
                        "`txtrail schema diff` prints the step: remove the cause, or take it by hand in a form that suits",
                    );
                    let help = help.to_owned();
                    return Err(error.context(format!("cannot give the target the {}", step.object)).help(help));
                }
            }
        }
    }
    Ok(())
}
