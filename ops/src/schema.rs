//! Gives a target as much of its source's schema as is safe at the moment, and lists what it still lacks.

use serde::Serialize;
use txtrail_migrate::SchemaLock;
pub use txtrail_migrate::{Phase, Plan, Step};
use txtrail_runtime::config::{Config, SinkConfig};
use txtrail_runtime::{Error, Result};
use txtrail_sink::{Fence, Target};

use crate::loads::Loads;
use crate::units::count;

#[derive(Serialize)]
#[non_exhaustive]
pub struct ApplyReport {
    pub sink: String,
    pub applied: Vec<Step>,
    /// Its steps are those that wait for a later moment.
    #[serde(flatten)]
    pub left: Plan,
}

#[derive(Serialize)]
#[non_exhaustive]
pub struct DiffReport {
    pub ok: bool,
    pub sink: String,
    #[serde(flatten)]
    pub plan: Plan,
}

impl DiffReport {
    pub fn outcome(&self) -> Result<()> {
        let lacks = format!("the target lacks {}", count(self.plan.steps.len() as u64, "step"));
        let differs =
            format!("{} of the target drifted from the source's", count(self.plan.drift.len() as u64, "object"));
        let apply = "`txtrail schema apply` takes those that are safe at the moment, and `txtrail cutover` the rest";
        match (self.plan.steps.is_empty(), self.plan.drift.is_empty()) {
            (true, true) => Ok(()),
            (false, true) => Err(Error::stop(lacks).help(apply)),
            (true, false) => Err(Error::stop(differs)),
            (false, false) => Err(Error::stop(format!("{lacks}, and {differs}")).help(apply)),
        }
    }
}

/// Compares the schemas, and changes nothing. The sink's name may be left out if there is only one.
pub async fn diff(config: &Config, sink: Option<&str>) -> Result<DiffReport> {
    let sink = config.sink(sink)?;
    let plan = txtrail_migrate::open(config, sink).await?.plan().await?.without_refreshes();
    Ok(DiffReport { ok: plan.steps.is_empty() && plan.drift.is_empty(), sink: sink.name.to_string(), plan })
}

/// Takes the steps that are safe at the moment. Of two at once, the second waits and then finds them done.
pub async fn apply(config: &Config, sink: Option<&str>) -> Result<ApplyReport> {
    let sink = config.sink(sink)?;
    let mut copy = txtrail_migrate::open(config, sink).await?;
    let _lock = SchemaLock::take(sink).await?;
    let (phases, mut left) = (safe_phases(config, sink).await?, copy.plan().await?.without_refreshes());
    for steps in phases.iter().map(|&phase| left.steps_of(phase)).filter(|steps| !steps.is_empty()) {
        tracing::info!("taking {}, beginning with {}", count(steps.len() as u64, "step"), steps[0].object);
        copy.apply(&steps).await?;
    }
    let applied = left.steps.extract_if(.., |step| phases.contains(&step.phase)).collect();
    Ok(ApplyReport { sink: sink.name.to_string(), applied, left })
}

async fn safe_phases(config: &Config, sink: &SinkConfig) -> Result<&'static [Phase]> {
    let target = Target::new(config.pipeline(), sink)?.status().await?;
    if let Some(ended) = target.stop.as_ref().filter(|stop| Fence::has_ended(stop)) {
        return Err(ended.clone());
    }
    Ok(match Loads::of(sink, &target)? {
        Loads::Done => &[Phase::BeforeLoad, Phase::AfterLoad],
        Loads::NotStarted | Loads::Starting | Loads::Open(_) => &[Phase::BeforeLoad],
    })
}
