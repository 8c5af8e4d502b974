use txtrail_ops::remove::{RemoveOptions, RemoveReport, remove};
use txtrail_runtime::Result;
use txtrail_runtime::config::Config;

use crate::report;

/// Remove all that txtrail put in the source; without --yes, only list it. Never touches target data
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  txtrail remove\n  txtrail remove --yes --topics")]
pub(crate) struct Arguments {
    /// Remove it; stop the pipeline first
    #[arg(long)]
    yes: bool,
    /// Also the pipeline's Kafka topics and consumer groups
    #[arg(long)]
    topics: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub(crate) async fn execute(self, config: &Config) -> Result<()> {
        let removal = remove(config, RemoveOptions { topics: self.topics, dry_run: !self.yes }).await?;
        if self.json {
            report::json(&serde_json::json!(removal));
        } else {
            print(&removal);
        }
        removal.outcome()
    }
}

pub(crate) fn print(removal: &RemoveReport) {
    let done = removal.removed;
    let going: Vec<_> = (removal.source.iter().map(|step| step.what.clone()))
        .chain(removal.groups.iter().map(|group| format!("the group {group}")))
        .chain(removal.topics.iter().map(|topic| format!("the topic {topic}")))
        .collect();
    let obstacles = removal.obstacles.iter().map(|it| format!("{}; {}", it.message, it.fix.as_deref().unwrap_or("")));
    list(if done { "Removed:" } else { "Would remove:" }, &going);
    list(if done { "Kept:" } else { "Would keep:" }, &removal.kept);
    list("Warnings:", if done { &[] } else { &removal.warnings });
    list("In the way:", &obstacles.collect::<Vec<_>>());
    if let Some(script) = &removal.sql {
        report::line("With manage = false, a DBA runs this in the source:\n-- begin");
        script.lines().for_each(|line| report::line(report::harmless(line)));
        report::line("-- end");
    } else if going.is_empty() {
        report::line(format!("There is nothing of {} to remove.", removal.pipeline));
    } else if done {
        report::line(
            "No target was touched. To start the pipeline again, first run `txtrail reload --all --accept-gap`.",
        );
    } else {
        report::line("Nothing was changed. To remove these, stop the pipeline and add --yes.");
    }
}

fn list(heading: &str, items: &[String]) {
    if !items.is_empty() {
        report::line(heading);
        items.iter().for_each(|item| report::line(format!("  {}", report::harmless(item))));
    }
}
