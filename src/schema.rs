use std::io::IsTerminal;

use txtrail_ops::schema::{ApplyReport, Phase, Plan, Step, apply, diff};
use txtrail_ops::units::count;
use txtrail_runtime::config::Config;
use txtrail_runtime::{Finding, Result};

use crate::report;

/// Each phase, and when its steps are taken.
const PHASES: [(Phase, &str); 4] = [
    (Phase::BeforeLoad, "before the load"),
    (Phase::AfterLoad, "once the loads are done"),
    (Phase::Cutover, "at the cutover"),
    (Phase::AfterCutover, "after the cutover"),
];

/// Carry the source's schema to a replica that is to replace it
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  txtrail schema apply\n  txtrail schema diff > missing.sql")]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Action,
    /// The sink's name; optional with one sink
    #[arg(long, global = true, value_name = "NAME")]
    sink: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Add to the target what is safe at the moment: tables before the load, and indexes after it; may be repeated
    #[command(after_help = "Example:\n  txtrail schema apply --sink new")]
    Apply,
    /// Print the SQL that the target still lacks, and exit 1 if there is any, or drift; changes nothing
    #[command(after_help = "Example:\n  txtrail schema diff > missing.sql")]
    Diff,
}

impl Arguments {
    pub(crate) async fn execute(self, config: &Config) -> Result<()> {
        match self.action {
            Action::Apply => {
                let applied = apply(config, self.sink.as_deref()).await?;
                if self.json {
                    report::json(&serde_json::json!(applied))
                } else {
                    print_applied(&applied)
                }
                Ok(())
            }
            Action::Diff => {
                let compared = diff(config, self.sink.as_deref()).await?;
                if self.json {
                    report::json(&serde_json::json!(compared))
                } else {
                    print_script(&compared.plan)
                }
                compared.outcome()
            }
        }
    }
}

fn print_applied(ApplyReport { applied, left, .. }: &ApplyReport) {
    match applied.len() {
        0 if left.steps.is_empty() => report::line("No step is left."),
        0 => report::line("No step is due at the moment."),
        steps => report::line(format!("Took {}:", count(steps as u64, "step"))),
    }
    applied.iter().for_each(|step| report::line(format!("  {}", report::harmless(&step.object))));
    for (phase, moment) in PHASES {
        let steps @ 1.. = left.steps_of(phase).len() else { continue };
        let command = if phase < Phase::Cutover { "schema apply" } else { "cutover" };
        report::line(format!("Left for `txtrail {command}`, {moment}: {}.", count(steps as u64, "step")));
    }
    if findings(left).next().is_some() {
        report::line("What no step puts right:");
        findings(left).for_each(|(label, finding)| report::finding(label, finding));
    }
}

fn findings(plan: &Plan) -> impl Iterator<Item = (&'static str, &Finding)> {
    let lists = [("drift", &plan.drift), ("not translated", &plan.untranslated), ("not copied", &plan.uncopied)];
    lists.into_iter().flat_map(|(label, list)| list.iter().map(move |finding| (label, finding)))
}

/// Prints what the target's own client would take. All but the statements is in comments.
fn print_script(plan: &Plan) {
    let comment = |text: &str| report::line(format!("-- {}", report::harmless(text)));
    for (phase, moment) in PHASES {
        let steps = plan.steps_of(phase);
        if !steps.is_empty() {
            comment(&format!("==== To run {moment}: {} ====", count(steps.len() as u64, "step")));
        }
        for step in steps {
            comment(&step.object);
            print_statements(step);
        }
    }
    for (label, finding) in findings(plan) {
        comment(&format!("{label}: {}", finding.message));
        finding.fix.iter().flat_map(|fix| fix.lines()).for_each(|line| comment(&format!("  {line}")));
    }
    if plan.steps.is_empty() && findings(plan).next().is_none() {
        comment("The target has the source's whole schema.");
    }
}

/// Prints a step's SQL exactly, except that users' text cannot steer a terminal.
fn print_statements(step: &Step) {
    let (sql, is_terminal) = (step.sql.trim_end(), std::io::stdout().is_terminal());
    let shown = |it: char| match is_terminal && it.is_control() && !"\n\t".contains(it) {
        true => it.escape_debug().to_string(),
        false => it.into(),
    };
    report::line(format!(
        "{}{}\n",
        String::from_iter(sql.chars().map(shown)),
        if sql.ends_with(';') { "" } else { ";" }
    ));
}
