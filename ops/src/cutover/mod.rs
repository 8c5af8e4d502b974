//! Moves an application from a pipeline's source to its target, and ends the pipeline.
//!
//! Once the target has everything, a fence in the sink's checkpoint keeps the sink from writing. Only behind it does the
//! target get its triggers and foreign keys, and they are dropped again before it is ever lifted, so none acts on a
//! replicated row. The last thing behind it is to read the source from that checkpoint on. If that shows no write, one
//! update of the fence decides the cutover. A run that finds a fence from before that update takes it back and begins anew.
//! One that finds a later fence touches no row or sequence of the target, and does only what is left.

mod obstacles;
mod pipeline;
mod quiet;
mod record;
mod rehearsal;
mod report;
mod server;
mod switch;
mod way_back;

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use txtrail_migrate::{Plan, SchemaCopy, SchemaLock};
use txtrail_runtime::config::{Config, Pattern, SinkConfig};
use txtrail_runtime::{Error, Result};
use txtrail_sink::{FenceStage, Target};

use record::Record;
pub use report::{CutoverReport, State};
pub(crate) use way_back::warn_of_idle_triggers;
use way_back::{Outline, WayBack};

#[derive(Default)]
#[non_exhaustive]
pub struct CutoverOptions<'a> {
    /// The sink whose target is to replace the source. It may be left out if only one can be meant.
    pub sink: Option<&'a str>,
    /// Without it, a cutover is only rehearsed, and one that is decided is not cancelled.
    pub yes: bool,
    /// Takes back a cutover that was cut short.
    pub cancel: bool,
    pub skip_verify: bool,
    /// Where to write the reverse configuration.
    pub way_back: Option<&'a Path>,
    /// Tables whose rows the target need not have.
    pub leave_behind: &'a [Pattern],
}

struct Cutover<'a> {
    file: &'a Path,
    config: &'a Arc<Config>,
    sink: &'a SinkConfig,
    options: CutoverOptions<'a>,
    target: Target,
    copy: Box<dyn SchemaCopy>,
    /// The plan that this run has switched by.
    plan: Option<Plan>,
    report: CutoverReport,
}

/// Works with the configuration in `file`. It calls `on_switch` as soon as the application may start on the target.
pub async fn cutover(
    file: &Path,
    options: CutoverOptions<'_>,
    on_switch: impl FnOnce(&CutoverReport),
) -> Result<CutoverReport> {
    let (started, config) = (Instant::now(), &Arc::new(Config::read(file)?));
    let sink = match Vec::from_iter(config.sinks.iter().filter(|sink| sink.migrate))[..] {
        [only] if options.sink.is_none() => only,
        _ => config.sink(options.sink)?,
    };
    let (target, copy) = (Target::new(config.pipeline(), sink)?, txtrail_migrate::open(config, sink).await?);
    let _lock = if options.yes || options.cancel { Some(SchemaLock::take(sink).await?) } else { None };
    let earlier = match target.fence().await? {
        Some(fence) if fence.stage == FenceStage::Held => return Err(fence.refusal()),
        Some(fence) => Some((fence.stage, Record::of(&fence)?)),
        None => None,
    };
    let report = CutoverReport { sink: sink.name.to_string(), ..Default::default() };
    let mut cutover = Cutover { file, config, sink, options, target, copy, plan: None, report };
    if cutover.options.cancel {
        cutover.cancel(earlier).await?;
    } else if !cutover.options.yes {
        Box::pin(cutover.rehearse(earlier)).await?;
    } else if let Some((stage, record)) = Box::pin(cutover.decide(earlier, started)).await? {
        Box::pin(cutover.finish(stage, record, on_switch)).await?;
    }
    Ok(cutover.report)
}

impl Cutover<'_> {
    /// Returns the state of a cutover that is decided, by this run or an earlier one. With None, the report says why not.
    async fn decide(
        &mut self,
        earlier: Option<(FenceStage, Record)>,
        started: Instant,
    ) -> Result<Option<(FenceStage, Record)>> {
        let grace = match earlier {
            None => Duration::ZERO,
            Some((FenceStage::Switching, record)) => {
                tracing::info!("taking back a cutover that was cut short, to begin anew");
                self.take_back(&record).await?;
                pipeline::RESUMPTION
            }
            Some((stage, mut record)) => {
                match (&mut record.way_back, self.options.way_back) {
                    (Some(outline), Some(file)) => outline.file = absolute(file)?,
                    (None, Some(_)) => {
                        return Err(Error::stop(
                            "the cutover was decided without a way back, and it is too late for one",
                        )
                        .help("leave --way-back out"));
                    }
                    (_, None) => {}
                }
                if !record.is_final {
                    self.refuse_late_writes().await?;
                }
                return Ok(Some((stage, record)));
            }
        };
        let record = self.switch(grace).await?;
        self.report.seconds_to_switch = record.as_ref().map(|_| started.elapsed().as_secs_f64());
        Ok(record.map(|record| (FenceStage::Switched, record)))
    }

    async fn cancel(&mut self, earlier: Option<(FenceStage, Record)>) -> Result<()> {
        let Some((stage, record)) = earlier else { return Ok(()) };
        if record.is_final {
            return Err(Error::stop("the cutover has ended the pipeline, and cannot be taken back")
                .help("go back with `txtrail cutover` and the way back's configuration"));
        }
        if stage != FenceStage::Switching && !self.options.yes {
            return Err(Error::stop("the cutover was decided, so the application may have written to the target")
                .help("if it has not, and the way back has not been started, add --yes"));
        }
        self.target.set_fence(Some(&record.fence(FenceStage::Switching)?)).await?;
        self.take_back(&record).await?;
        self.report.state = State::Cancelled;
        Ok(())
    }

    fn way_back(&self, outline: Option<&Outline>) -> Result<Option<WayBack>> {
        outline.map(|outline| WayBack::new(self.file, self.config, self.sink, outline.clone())).transpose()
    }
}

fn absolute(file: &Path) -> Result<std::path::PathBuf> {
    std::path::absolute(file).map_err(|error| Error::config(format!("--way-back: {error}")))
}
