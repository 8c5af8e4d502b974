//! MySQL and MariaDB as either end of a translation.

mod ddl;

use std::collections::{BTreeSet, HashMap};

use async_trait::async_trait;
use txtrail_runtime::db::mysql::{Address, Flavor, Session, identifier, literal, qualified, require_privileges};
use txtrail_runtime::{Error, ErrorKind, Findings, Result};
use txtrail_schemas::TableName;

use super::compare::Change;
use super::database::{Counted, Database, Job, list};
use super::model::{Engine, Schema, Table};
use super::{catalog, workers};
use crate::Phase;

const ROW_TOO_LARGE_CODE: &str = "1118";
/// Two tables' foreign keys lock the same parents.
const DEADLOCK_CODE: &str = "1213";
const ATTEMPTS: usize = 5;
/// The connections for steps that wait for the network and the disk, and read no rows.
const QUICK_WORKERS: usize = 8;

pub(super) struct MySql {
    address: Address,
    role: &'static str,
    workers: usize,
    session: Option<Session>,
}

async fn connect(address: &Address, role: &str) -> Result<Session> {
    let mut session = Session::open(address, role).await?;
    // Oracle's catalog would show a counter as it was up to a day ago.
    if session.flavor == Flavor::Oracle {
        session.run("SET SESSION information_schema_stats_expiry = 0").await?;
    }
    Ok(session)
}

/// MariaDB reads only one database's tables if it is asked for just that one.
fn for_each(sql: &str, namespaces: &BTreeSet<String>) -> String {
    let queries = namespaces.iter().map(|name| sql.replace("/* chosen */", &format!("= {}", literal(name))));
    queries.collect::<Vec<_>>().join(";\n")
}

async fn run_job(session: &mut Session, job: &Job) -> Result<()> {
    let mut outcome = session.rows(job.script()).await;
    for _ in 1..ATTEMPTS {
        outcome = match (&outcome, &job.off_row) {
            // An index that is built beside the sink may meet a duplicate that lasts only for a moment.
            (Err(error), _) if error.has_code(&[DEADLOCK_CODE]) || error.kind() == ErrorKind::Duplicate => {
                session.rows(job.script()).await
            }
            (Err(error), Some(off_row)) if error.has_code(&[ROW_TOO_LARGE_CODE]) => {
                return session.run(off_row).await.map(drop);
            }
            _ => break,
        };
    }
    outcome.map(|rows| job.warn_of(&rows))
}

impl MySql {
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
impl Database for MySql {
    fn engine(&self) -> Engine {
        Engine::MySql
    }

    async fn check(&mut self, namespaces: &BTreeSet<String>, findings: &mut Findings) -> Result<()> {
        let (is_source, session) = (self.role == "source", self.session().await?);
        for namespace in namespaces {
            // MariaDB hides the actions of foreign keys from a user who may only read.
            if !is_source || session.flavor == Flavor::MariaDb {
                findings.passes(require_privileges(session, Some(namespace), &["REFERENCES"]).await);
            }
            if is_source
                && let Err(error) = require_privileges(session, Some(namespace), &["TRIGGER", "EVENT", "EXECUTE"]).await
            {
                let message = format!("triggers, events or routines that the catalog may hide: {}", error.summary());
                findings.warn(message, error.advice().unwrap_or_default());
            }
        }
        Ok(())
    }

    async fn read(&mut self, namespaces: &BTreeSet<String>) -> Result<Schema> {
        let mut queries = include_str!("catalog.sql").trim_end().to_string();
        if namespaces.is_empty() {
            return Ok(Schema::default());
        } else if self.role == "source" {
            queries = format!("{queries};\n{}", include_str!("others.sql"));
        }
        Ok(catalog::read(Engine::MySql, &self.session().await?.rows(for_each(&queries, namespaces)).await?))
    }

    fn create_namespace(&self, name: &str) -> Option<String> {
        Some(format!("CREATE DATABASE IF NOT EXISTS {}", identifier(name)))
    }

    fn spell(&self, table: &Table, change: &Change) -> Option<Job> {
        ddl::spell(table, change)
    }

    async fn run(&mut self, phase: Phase, jobs: &[&Job]) -> Result<()> {
        let most = if matches!(phase, Phase::BeforeLoad | Phase::Cutover) { QUICK_WORKERS } else { self.workers };
        let (address, role) = (self.address.clone(), self.role);
        let run =
            async |session: &mut Session, job: &Job| run_job(session, job).await.map_err(|it| job.explain(phase, it));
        workers::share(jobs, (self.session().await?, most), async || connect(&address, role).await, run).await
    }

    async fn last_numbers(&mut self, counters: &[Counted]) -> Result<Vec<i128>> {
        let query = "SELECT TABLE_SCHEMA, TABLE_NAME, AUTO_INCREMENT FROM information_schema.TABLES WHERE TABLE_SCHEMA /* chosen */";
        let namespaces = counters.iter().map(|it| it.table.schema.clone()).collect();
        let rows = self.session().await?.rows(for_each(query, &namespaces)).await?;
        let read = |row: &Vec<Option<String>>| {
            let [Some(schema), Some(table), next] = &row[..] else { return None };
            Some((TableName::new(schema, table), next.as_ref().map_or(Ok(1), |it| it.parse::<i128>()).ok()?))
        };
        let next: HashMap<_, _> = rows.iter().filter_map(read).collect();
        let missing: Vec<_> = counters.iter().filter(|it| !next.contains_key(&it.table)).collect();
        if !missing.is_empty() {
            return Err(Error::transient(format!(
                "cannot read the counter of {}",
                list(missing, |it| it.table.to_string())
            )));
        }
        Ok(counters.iter().map(|it| next[&it.table] - 1).collect())
    }

    async fn go_on_after(&mut self, numbers: &[(&Counted, i128)]) -> Result<()> {
        let job = |(Counted { table, .. }, last): &(&Counted, i128)| Job {
            table: table.clone(),
            object: format!("counter of {table}"),
            ..Job::of([format!("ALTER TABLE {} AUTO_INCREMENT = {}", qualified(table), last + 1)])
        };
        let jobs: Vec<_> = numbers.iter().map(job).collect();
        self.run(Phase::Cutover, &jobs.iter().collect::<Vec<_>>()).await
    }
}
