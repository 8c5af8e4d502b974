//! PostgreSQL as either end of a translation.

mod ddl;

use std::collections::BTreeSet;

use async_trait::async_trait;
use txtrail_runtime::db::postgres::{Address, Session, identifier, literal};
use txtrail_runtime::{Error, Findings, Result};

use super::compare::Change;
use super::database::{Counted, Database, Job, list, numbers};
use super::model::{Counter, Engine, Schema, Table};
use super::{catalog, workers};
use crate::Phase;

/// The jobs of one transaction. This bounds its locks.
const JOBS_AT_ONCE: usize = 250;

pub(super) struct Postgres {
    address: Address,
    role: &'static str,
    workers: usize,
    session: Option<Session>,
}

async fn connect(address: &Address, role: &str) -> Result<Session> {
    let mut session = Session::open(address, role).await?;
    // The catalog then spells every name with its schema.
    session.run("SET search_path = pg_catalog").await.map(|_| session)
}

fn chosen(sql: &str, namespaces: &BTreeSet<String>) -> String {
    sql.replace("/* chosen */", &format!("= ANY (ARRAY[{}]::name[])", list(namespaces, |name| literal(name))))
}

fn sequence(counted: &Counted) -> &str {
    if let Counter::Sequence(name) = &counted.counter { name } else { "" }
}

/// Runs each statement in a transaction of its own, as a concurrent index build needs.
async fn run_alone(session: &mut Session, phase: Phase, job: &Job) -> Result<()> {
    for statement in &job.statements {
        if let Err(error) = session.run(statement).await {
            if let Some(undo) = &job.undo {
                _ = session.run(undo).await;
            }
            return Err(job.explain(phase, error));
        }
    }
    Ok(())
}

impl Postgres {
    pub(super) fn new(address: Address, role: &'static str, workers: usize) -> Self {
        Self { address, role, workers, session: None }
    }

    async fn session(&mut self) -> Result<&mut Session> {
        match &mut self.session {
            Some(session) => Ok(session),
            none => Ok(none.insert(connect(&self.address, self.role).await?)),
        }
    }
}

#[async_trait(?Send)]
impl Database for Postgres {
    fn engine(&self) -> Engine {
        Engine::Postgres
    }

    async fn check(&mut self, namespaces: &BTreeSet<String>, findings: &mut Findings) -> Result<()> {
        let query = "SELECT DISTINCT nspname FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid
            JOIN pg_namespace n ON n.oid = relnamespace WHERE NOT has_sequence_privilege(seqrelid, 'SELECT') AND nspname /* chosen */";
        let (user, role) = (identifier(&self.address.user), self.role);
        for schema in self.session().await?.rows(chosen(query, namespaces)).await?.into_iter().flatten().flatten() {
            let grant = format!("GRANT SELECT ON ALL SEQUENCES IN SCHEMA {} TO {user}", identifier(&schema));
            findings
                .problem(Error::stop(format!("{user} may not read the {role}'s sequences in {schema}")).help(grant));
        }
        Ok(())
    }

    async fn has_large_objects(&mut self) -> Result<bool> {
        Ok(self.session().await?.value("SELECT 1 FROM pg_largeobject_metadata LIMIT 1").await?.is_some())
    }

    async fn read(&mut self, namespaces: &BTreeSet<String>) -> Result<Schema> {
        let others = if self.role == "source" { include_str!("others.sql") } else { "" };
        let queries = chosen(&format!("{};\n{others}", include_str!("catalog.sql")), namespaces);
        let in_snapshot = format!("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ, READ ONLY;\n{queries}");
        Ok(catalog::read(Engine::Postgres, &self.session().await?.rows(in_snapshot).await?))
    }

    fn create_namespace(&self, name: &str) -> Option<String> {
        Some(format!("CREATE SCHEMA IF NOT EXISTS {}", identifier(name)))
    }

    fn spell(&self, table: &Table, change: &Change) -> Option<Job> {
        Some(ddl::spell(table, change))
    }

    async fn run(&mut self, phase: Phase, jobs: &[&Job]) -> Result<()> {
        let (address, role, most) = (self.address.clone(), self.role, self.workers);
        let session = self.session().await?;
        if matches!(phase, Phase::AfterLoad | Phase::AfterCutover) {
            let run = async |session: &mut Session, job: &Job| run_alone(session, phase, job).await;
            return workers::share(jobs, (session, most), async || connect(&address, role).await, run).await;
        }
        for some in jobs.chunks(JOBS_AT_ONCE) {
            // A failure undoes them all, and the second try finds the one at fault.
            if session.run(some.iter().map(|job| job.script()).collect::<String>()).await.is_err() {
                for job in some {
                    session.run(job.script()).await.map_err(|error| job.explain(phase, error))?;
                }
            }
        }
        Ok(())
    }

    async fn last_numbers(&mut self, counters: &[Counted]) -> Result<Vec<i128>> {
        let query = |it| format!("SELECT last_value::numeric - (NOT is_called)::int FROM {};", sequence(it));
        numbers(self.session().await?.rows(counters.iter().map(query).collect::<String>()).await?, counters.len())
    }

    async fn go_on_after(&mut self, numbers: &[(&Counted, i128)]) -> Result<()> {
        let values = list(numbers, |(it, last)| format!("({}::regclass, {last}::numeric)", literal(sequence(it))));
        // Several columns may share a sequence.
        let set =
            format!("SELECT setval(name, max(last)::bigint) FROM (VALUES {values}) given (name, last) GROUP BY name");
        self.session().await?.run(set).await.map(drop).map_err(|error| error.context("cannot set the sequences"))
    }
}
