use std::path::{Path, PathBuf};

use txtrail_ops::cutover::{CutoverOptions, CutoverReport, State, cutover};
use txtrail_ops::units::{count, duration};
use txtrail_runtime::Result;
use txtrail_runtime::config::Pattern;

use crate::report;

const SWITCHED: &str = "The target is the application's database now: start it on NEW.";

/// Move the application from the source to the target, and end the pipeline; without --yes, only rehearse
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  txtrail cutover --way-back back.toml\n  txtrail cutover --way-back back.toml --yes"
)]
pub(crate) struct Arguments {
    /// Do it; stop the application first
    #[arg(long)]
    yes: bool,
    /// Do not compare the rows, which takes longer for larger tables
    #[arg(long)]
    no_verify: bool,
    /// Write the configuration that keeps the old database current, and set its capture up
    #[arg(long, value_name = "FILE")]
    way_back: Option<PathBuf>,
    /// Go on although the target lacks rows of these tables; may be repeated
    #[arg(long, value_name = "TABLE")]
    leave_behind: Vec<Pattern>,
    /// Take back a cutover that was cut short, so that the pipeline goes on
    #[arg(long, conflicts_with_all = ["no_verify", "leave_behind"])]
    cancel: bool,
    /// The sink whose target replaces the source; optional with one sink
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub(crate) async fn execute(self, file: &Path) -> Result<()> {
        let mut options = CutoverOptions::default();
        (options.yes, options.cancel, options.skip_verify) = (self.yes, self.cancel, self.no_verify);
        (options.sink, options.way_back) = (self.sink.as_deref(), self.way_back.as_deref());
        options.leave_behind = &self.leave_behind;
        let mut has_switched = false;
        let on_switch = |so_far: &CutoverReport| {
            has_switched = true;
            if self.json { tracing::info!("{SWITCHED}") } else { print_switch(so_far) }
        };
        let done = Box::pin(cutover(file, options, on_switch)).await?;
        match has_switched {
            _ if self.json => report::json(&serde_json::json!(done)),
            true => print_end(&done),
            false => self.print(&done),
        }
        done.outcome()
    }

    /// Prints a report of a run that has not let the application start.
    fn print(&self, done: &CutoverReport) {
        if !done.steps.is_empty() {
            report::line("With --yes, the cutover takes these steps:");
        }
        for (number, step) in (1..).zip(&done.steps) {
            report::line(format!("  {number}. {}", report::harmless(step)));
        }
        if !self.yes && !done.schema_steps.is_empty() {
            report::line("`txtrail schema diff` prints the SQL of those that change the target's schema.");
        }
        done.warnings.iter().for_each(|warning| report::finding("warning", warning));
        done.obstacles.iter().for_each(|obstacle| report::finding("in the way", obstacle));
        done.verified.iter().for_each(|verified| crate::verify::print(&verified.tables));
        report::line(match done.state {
            State::Done => "The cutover has been done, and the pipeline has ended.",
            State::Switched => "The cutover is decided, and has steps left. To finish it, add --yes.",
            State::Cancelled => "The cutover is taken back, and the pipeline can go on.",
            _ if self.cancel => "There is no cutover to take back.",
            _ if self.yes || !done.obstacles.is_empty() => "Nothing was changed.",
            _ => "Nothing is in the way, and nothing was changed. Stop the application, then add --yes.",
        });
    }
}

fn print_switch(so_far: &CutoverReport) {
    so_far.warnings.iter().for_each(|warning| report::finding("warning", warning));
    so_far.verified.iter().for_each(|verified| crate::verify::print(&verified.tables));
    if let Some((sequences, seconds)) = so_far.sequences.zip(so_far.seconds_to_switch) {
        let (steps, sequences) = (count(so_far.schema_steps.len() as u64, "step"), count(sequences as u64, "sequence"));
        report::line(format!("Took {steps} in the target's schema and set {sequences}, after {}.", duration(seconds)));
    }
    report::line(SWITCHED);
    if let Some(file) = &so_far.way_back {
        let file = report::harmless(&file.to_string_lossy());
        report::line(format!("`txtrail run --config {file}` keeps the old database current."));
    }
}

fn print_end(done: &CutoverReport) {
    match &done.removal {
        Some(removal) if removal.sql.is_some() => crate::remove::print(removal),
        _ => report::line("The cutover is complete: the pipeline has ended, and its capture is out of the source."),
    }
}
