//! Carries out steps in the target, beside a running sink or application.
//!
//! No statement waits long for a lock that would have others queue behind it. It gives up before a deadlock could be
//! declared, and is tried again.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use futures_util::future::join_all;
use txtrail_runtime::db::postgres::{BUSY_CODES, Session, literal};
use txtrail_runtime::{ErrorKind, Finding, Result};

use super::connect;
use crate::Phase;

const WORKERS: usize = 4;
/// Each step of a transaction takes room in the server's table of locks.
const STEPS_PER_TRANSACTION: usize = 100;
const PATIENCE: Duration = Duration::from_secs(60);
const PAUSE: Duration = Duration::from_millis(200);
/// A smaller table is indexed sooner than a concurrent build has waited for other transactions.
const SMALL_BYTES: u64 = 4 << 20;
/// Ends a statement whose client has died, on the systems that can tell.
const WATCH_CLIENT: &str = "DO 'BEGIN SET client_connection_check_interval = 500; EXCEPTION WHEN OTHERS THEN END'";

/// How a step is carried out.
#[derive(Clone)]
pub(super) struct Job {
    pub phase: Phase,
    pub object: String,
    /// Statements that may share a transaction with others.
    pub sql: String,
    /// Another way to do the same, during which the table can be written.
    pub concurrently: Option<ConcurrentBuild>,
    /// The table that it reads whole. It then needs only that table's earlier steps, and other steps follow it.
    pub scans: Option<String>,
    /// The warning for a step that the target is whole without. It needs no other step of its phase, and comes first.
    pub if_it_fails: Option<Finding>,
}

#[derive(Clone)]
pub(super) struct ConcurrentBuild {
    /// Each runs outside a transaction. They may be repeated from the first.
    pub statements: Vec<String>,
    /// What is left to do, which takes no time.
    pub finish: String,
}

/// Repeats work while it fails for a lock, or for a catalog that changes under it.
pub(super) async fn patiently<T>(mut work: impl AsyncFnMut() -> Result<T>) -> Result<T> {
    let mut first_failure = None;
    loop {
        match work().await {
            Err(error) if error.has_code(&BUSY_CODES) || error.summary().starts_with("the catalog changed") => {
                if first_failure.get_or_insert_with(Instant::now).elapsed() > PATIENCE {
                    return Err(error.help("end the transaction that holds the lock, and try again"));
                }
                tokio::time::sleep(PAUSE).await;
            }
            outcome => return outcome,
        }
    }
}

pub(super) async fn run(target: &mut Session, jobs: &[&Job]) -> Result<()> {
    let (mut by_table, mut others) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for &job in jobs {
        if let Some(warning) = &job.if_it_fails {
            run_or_warn(target, job, warning).await?;
            continue;
        }
        match &job.scans {
            Some(table) if matches!(job.phase, Phase::AfterLoad | Phase::AfterCutover) => {
                by_table.entry(&**table).or_default().push(job)
            }
            _ => others.push(job),
        }
    }
    if !by_table.is_empty() {
        run_by_table(target, by_table).await?;
    }
    // A step beside the application holds its locks no longer than it must.
    let is_live = others.iter().any(|it| it.phase == Phase::AfterCutover);
    for jobs in others.chunks(if is_live { 1 } else { STEPS_PER_TRANSACTION }) {
        run_together(target, jobs).await?;
    }
    Ok(())
}

/// Works on several tables at a time, the largest first.
async fn run_by_table(target: &mut Session, by_table: BTreeMap<&str, Vec<&Job>>) -> Result<()> {
    let size = |table: &&str| format!("SELECT pg_relation_size(to_regclass({}));", literal(table));
    let sizes: String = by_table.keys().map(size).collect();
    let sizes = patiently(async || target.rows(&sizes).await).await?;
    let sizes = sizes.iter().map(|row| row.iter().flatten().find_map(|it| it.parse().ok()).unwrap_or(0));
    let mut queue: Vec<(u64, _)> = sizes.zip(by_table).collect();
    queue.sort_by_key(|(bytes, _)| *bytes);

    let address = target.backend.address.clone();
    // A target that refuses a connection gets fewer.
    let helpers = join_all((1..WORKERS.min(queue.len())).map(|_| connect(&address, "target"))).await;
    let mut helpers: Vec<_> = helpers.into_iter().flatten().collect();
    let queue = RefCell::new(queue);
    let next = || queue.borrow_mut().pop();
    let work = async |session: &mut Session| {
        session.run(WATCH_CLIENT).await?;
        while let Some((bytes, (table, jobs))) = next() {
            run_for_table(session, table, bytes, &jobs).await.inspect_err(|_| queue.borrow_mut().clear())?;
        }
        Ok(())
    };
    join_all(helpers.iter_mut().chain([target]).map(work)).await.into_iter().collect()
}

async fn run_for_table(session: &mut Session, table: &str, bytes: u64, jobs: &[&Job]) -> Result<()> {
    if bytes < SMALL_BYTES {
        run_together(session, jobs).await?;
    } else {
        for job in jobs {
            match &job.concurrently {
                Some(build) => explain(job, run_concurrently(session, build).await)?,
                None => run_alone(session, job).await?,
            }
        }
    }
    // The application should not have to wait for autovacuum to get good plans.
    if bytes > 0 && jobs.iter().any(|it| it.phase == Phase::AfterLoad) {
        patiently(async || session.run(format!("ANALYZE (SKIP_LOCKED) {table}")).await).await?;
    }
    Ok(())
}

/// Runs the jobs in one round trip and one transaction, or else one by one, which finds the one that fails.
async fn run_together(session: &mut Session, jobs: &[&Job]) -> Result<()> {
    if jobs.len() > 1 && session.run(jobs.iter().map(|it| &*it.sql).collect::<Vec<_>>().join("\n")).await.is_ok() {
        return Ok(());
    }
    for job in jobs {
        run_alone(session, job).await?;
    }
    Ok(())
}

async fn run_alone(session: &mut Session, job: &Job) -> Result<()> {
    explain(job, patiently(async || session.run(&job.sql).await.map(drop)).await)
}

async fn run_or_warn(session: &mut Session, job: &Job, warning: &Finding) -> Result<()> {
    if let Err(error) = patiently(async || session.run(&job.sql).await).await {
        // A lost connection says nothing of the step, which the next run takes again.
        if session.run("SELECT").await.is_err() {
            return explain(job, Err(error));
        }
        tracing::warn!(help = warning.fix, "{}: {}", warning.message, error.summary());
    }
    Ok(())
}

async fn run_concurrently(session: &mut Session, build: &ConcurrentBuild) -> Result<()> {
    // Such a build waits for transactions to end, and no writer waits for it.
    session.run("SET lock_timeout = 0").await?;
    let run_all = async || {
        for statement in &build.statements {
            session.run(statement).await?;
        }
        Ok(())
    };
    let built = patiently(run_all).await;
    built.and(session.run(super::SESSION_SETTINGS).await)?;
    patiently(async || session.run(&build.finish).await.map(drop)).await
}

fn explain(job: &Job, outcome: Result<()>) -> Result<()> {
    outcome.map_err(|error| {
        let help = match error.is_about_data() {
            true => {
                "the target's rows do not allow it: run `txtrail wait` and try again, and `txtrail verify` if it lasts"
            }
            false => "`txtrail schema diff` prints the statement; mend the cause in the target, and try again",
        };
        let error = if error.advice().is_some() { error } else { error.help(help) };
        let error = if error.is_about_data() { error.with_kind(ErrorKind::Stop) } else { error };
        error.context(format!("cannot give the target its {}", job.object))
    })
}
