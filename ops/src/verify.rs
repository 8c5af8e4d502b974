//! Compares a source with a replica while both are in use, and repairs the replica on request.

use std::sync::Arc;

use serde::Serialize;
use txtrail_producer::{SourceSnapshots, source_tables};
use txtrail_runtime::config::{Config, Pattern};
use txtrail_runtime::kafka::Cluster;
use txtrail_runtime::{Error, Result};
use txtrail_sink::{Outcome, Target, Verdict};

pub struct VerifyOptions<'a> {
    /// The sink's name, which may be left out if there is only one.
    pub sink: Option<&'a str>,
    /// The tables to compare. An empty list means all.
    pub tables: &'a [Pattern],
    pub repair: bool,
    /// How many keys to list for each table.
    pub limit: usize,
}

#[derive(Serialize)]
pub struct VerifyReport {
    pub ok: bool,
    pub sink: String,
    pub tables: Vec<Verdict>,
    /// How the repair ended, if one was asked for.
    #[serde(skip)]
    repair: Option<Result<()>>,
    /// What mends the tables that differ.
    #[serde(skip)]
    remedy: String,
}

impl VerifyReport {
    pub fn outcome(&self) -> Result<()> {
        self.repair.clone().transpose()?;
        let count = |outcome| self.tables.iter().filter(|verdict| verdict.outcome == outcome).count();
        let of_all = |some: usize| format!("{some} of {} tables", self.tables.len());
        match (count(Outcome::Different), count(Outcome::Unknown)) {
            (0, 0) => Ok(()),
            (0, unknown) => Err(Error::stop(format!("could not compare {}", of_all(unknown)))),
            (different, _) if self.repair.is_some() => {
                Err(Error::stop(format!("differences remain in {}", of_all(different))))
            }
            (different, _) => {
                Err(Error::stop(format!("found differences in {}", of_all(different))).help(&self.remedy))
            }
        }
    }
}

pub async fn verify(config: &Arc<Config>, options: VerifyOptions<'_>) -> Result<VerifyReport> {
    let sink = config.sink(options.sink)?;
    let target = Target::new(config.pipeline(), sink)?;
    let remedy = match target.admit_repair() {
        Ok(()) => "`txtrail verify --repair` mends them".into(),
        Err(refusal) if options.repair => return Err(refusal),
        Err(refusal) => refusal.advice().unwrap_or_default().into(),
    };
    let mut source = SourceSnapshots::new(config.clone(), Cluster::configured(config)?);
    let (workers, new_source) = (source.most_workers()?.min(config.sink_load_workers(sink)), source.maker());
    let (verifier, captured) = tokio::join!(target.verifier(&mut source), source_tables(config));
    let mut verifier = verifier?;
    let tables = verifier.tables(captured?, options.tables)?;
    let mut verdicts = verifier.verify_all(config, &tables, options.limit, workers, new_source).await?;
    // What was found is reported even if a server goes away in the middle of the repair.
    let repair = if options.repair { Some(verifier.repair(&tables, &mut verdicts, options.limit).await) } else { None };
    let ok = verdicts.iter().all(|verdict| matches!(verdict.outcome, Outcome::Equal | Outcome::Repaired));
    Ok(VerifyReport { ok, sink: sink.name.to_string(), tables: verdicts, repair, remedy })
}
