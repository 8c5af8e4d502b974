//! Shares jobs among several connections. One table's jobs go to one of them, in order, since they would wait for each other.

use std::cell::RefCell;
use std::collections::BTreeMap;

use futures_util::future::join_all;
use txtrail_runtime::Result;

use super::database::Job;

/// Runs all the jobs, but for those that follow a failure on their table, and returns the first failure. A server that
/// refuses a connection gets fewer.
pub(super) async fn share<S>(
    jobs: &[&Job],
    (first, most): (&mut S, usize),
    connect: impl AsyncFn() -> Result<S>,
    run: impl AsyncFn(&mut S, &Job) -> Result<()>,
) -> Result<()> {
    let mut by_table = BTreeMap::<_, Vec<_>>::new();
    jobs.iter().for_each(|job| by_table.entry(&job.table).or_default().push(*job));
    let (others, failure) = (1..most.min(by_table.len()), RefCell::new(None));
    let waiting = RefCell::new(by_table.into_values());
    let next = || waiting.borrow_mut().next();
    let work = async |session: &mut S| {
        while let Some(jobs) = next() {
            for job in jobs {
                if let Err(error) = run(session, job).await {
                    failure.borrow_mut().get_or_insert(error);
                    break;
                }
            }
        }
    };
    let help = async |_| {
        if let Ok(mut session) = connect().await {
            work(&mut session).await
        }
    };
    futures_util::future::join(work(first), join_all(others.map(|number| help(number)))).await;
    failure.into_inner().map_or(Ok(()), Err)
}
