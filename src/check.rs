use std::sync::Arc;

use txtrail_ops::check::{Part, check};
use txtrail_ops::units::count;
use txtrail_runtime::config::Config;
use txtrail_runtime::{Findings, Result};

use crate::report;

/// Test every connection, setting, privilege and table, and say what stands in the way; changes nothing
#[derive(clap::Args)]
#[command(after_help = "Example:\n  txtrail check --config shop.toml")]
pub(crate) struct Arguments {
    /// Also print the SQL and the commands that a first start will run by itself
    #[arg(long)]
    setup: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub(crate) async fn execute(self, config: Arc<Config>) -> Result<()> {
        let checked = check(config.clone()).await?;
        if self.json {
            report::json(&serde_json::json!(checked));
        } else {
            print_findings(&checked.parts);
            self.print_setup(&config, &checked.parts);
        }
        checked.outcome()
    }

    fn print_setup(&self, config: &Config, parts: &[Part]) {
        let with_setup = parts.iter().filter(|part| !part.findings.setup.is_empty());
        let (shown, hidden): (Vec<_>, Vec<_>) = with_setup.partition(|part| self.setup || is_manual(config, part));
        for Part { name, findings, .. } in shown {
            report::line(format!("\n== Setup of {name} =="));
            for line in findings.setup.iter().flat_map(|script| script.lines()) {
                report::line(line.split('\t').map(report::harmless).collect::<Vec<_>>().join("\t"));
            }
        }
        if !hidden.is_empty() {
            report::line("\n`txtrail check --setup` also prints the SQL and the commands that set a pipeline up.");
        }
    }
}

/// Tells whether someone must run a part's setup: a start is not to, or may lack the rights.
fn is_manual(config: &Config, Part { name, findings, .. }: &Part) -> bool {
    match &**name {
        "source" => !config.source.manage,
        "kafka" => !findings.problems.is_empty(),
        _ => false,
    }
}

fn print_findings(parts: &[Part]) {
    for Part { name, findings, .. } in parts {
        let Findings { problems, warnings, .. } = findings;
        let verdict = if problems.is_empty() { "ok".into() } else { count(problems.len() as u64, "problem") };
        let aside =
            if warnings.is_empty() { String::new() } else { format!(", {}", count(warnings.len() as u64, "warning")) };
        report::line(format!("{name}: {verdict}{aside}"));
        for (label, list) in [("problem", problems), ("warning", warnings)] {
            list.iter().for_each(|finding| report::finding(label, finding));
        }
    }
}
