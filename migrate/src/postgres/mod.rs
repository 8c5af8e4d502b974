//! Carries a schema from one PostgreSQL database to another.
//!
//! `pg_dump` spells whatever the target lacks, and orders it. What the target has already is compared through the catalogs
//! where a part of it can be mended, as with tables, and otherwise by the text that the same `pg_dump` gives for each side.

mod archive;
mod catalog;
mod check;
mod planner;
mod probe;
mod program;
mod runner;
mod sequences;
mod settings;
mod text;

use std::collections::HashMap;

use async_trait::async_trait;
use futures_util::try_join;
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::db::postgres::{Address, Session};
use txtrail_runtime::{Error, Findings, Result};

use self::catalog::Schema;
use self::planner::Planner;
use self::probe::Probes;
use self::program::PgDump;
use self::runner::Job;
use self::settings::Settings;
use crate::{Phase, Plan, SchemaCopy, Step};

/// With an empty path, the server prints and reads every name with its schema, as `pg_dump` does.
const SESSION_SETTINGS: &str = "SET search_path = ''; SET check_function_bodies = off; SET quote_all_identifiers = off;
    SET default_tablespace = ''; SET default_table_access_method = heap; SET idle_in_transaction_session_timeout = 0;
    SET lock_timeout = '200ms'";

pub(crate) struct PostgresCopy {
    source: Session,
    target: Session,
    settings: Settings,
    pg_dump: Option<PgDump>,
    /// How the steps of the last plan are carried out, by their object and SQL.
    jobs: HashMap<(String, String), Job>,
}

async fn connect(address: &Address, role: &str) -> Result<Session> {
    let mut session = Session::open(address, role).await?;
    session.run(SESSION_SETTINGS).await?;
    Ok(session)
}

impl PostgresCopy {
    pub(crate) async fn open(config: &Config, sink: &SinkConfig, source: &Address, target: &Address) -> Result<Self> {
        let settings = Settings::new(config, sink)?;
        let (source, target) = try_join!(connect(source, "source"), connect(target, "target"))?;
        Ok(Self { source, target, settings, pg_dump: None, jobs: HashMap::new() })
    }

    async fn pg_dump(&mut self) -> Result<PgDump> {
        if let Some(found) = &self.pg_dump {
            return Ok(found.clone());
        }
        let found = PgDump::find(self.source.version.max(self.target.version) / 10_000).await?;
        Ok(self.pg_dump.insert(found).clone())
    }
}

#[async_trait(?Send)]
impl SchemaCopy for PostgresCopy {
    async fn check(&mut self, findings: &mut Findings) -> Result<()> {
        findings.passes(self.pg_dump().await);
        check::check(&mut self.source, &mut self.target, &self.settings, findings).await
    }

    async fn plan(&mut self) -> Result<Plan> {
        let pg_dump = self.pg_dump().await?;
        let foreign_tables = self.settings.foreign_tables();
        // Neither read is given up halfway, which would leave its transaction open.
        let (source, target) = futures_util::join!(
            Schema::read(&mut self.source, &pg_dump, "source", &foreign_tables),
            Schema::read(&mut self.target, &pg_dump, "target", &[])
        );
        let (source, target, mut probes) = (source?, target?, Probes::default());
        self.settings.admit_keys(&source)?;
        loop {
            let (mut plan, jobs) = Planner::new(&source, &target, &self.settings, &mut probes).plan();
            if !probes.ask(&mut self.target).await? {
                let key = |step: &Step| (step.object.clone(), step.sql.clone());
                self.jobs = plan.steps.iter().map(key).zip(jobs).collect();
                let sequences = sequences::survey(&mut self.source, &mut self.target, &self.settings).await?;
                // Otherwise a step or a finding may be about the same sequence.
                if plan.drift.is_empty() && plan.steps.iter().all(|step| step.phase >= Phase::Cutover) {
                    plan.drift = sequences.lacking;
                }
                plan.drift.extend(sequences.forbidden);
                return Ok(plan);
            }
        }
    }

    async fn apply(&mut self, steps: &[&Step]) -> Result<()> {
        let job = |step: &&Step| {
            let job = self.jobs.get(&(step.object.clone(), step.sql.clone()));
            job.ok_or_else(|| Error::stop(format!("the step for {} is not of the last plan", step.object)))
        };
        runner::run(&mut self.target, &steps.iter().map(job).collect::<Result<Vec<_>>>()?).await
    }

    async fn copy_sequences(&mut self) -> Result<usize> {
        sequences::copy(&mut self.source, &mut self.target, &self.settings).await
    }
}
