use txtrail_runtime::config::Config;
use txtrail_runtime::{Error, Result};
use txtrail_sink::{ParkedChange, ParkedChanges, Selection};

use crate::report;

/// List, show, retry or discard parked changes and calls
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  txtrail errors list\n  txtrail errors retry --all")]
pub struct Arguments {
    /// The sink's name; optional with one sink
    #[arg(long, global = true, value_name = "NAME")]
    sink: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    action: Action,
}

#[derive(clap::Subcommand)]
enum Action {
    /// List the parked changes
    #[command(after_help = "Example:\n  txtrail errors list --sink warehouse")]
    List,
    /// Show parked changes with their values
    #[command(after_help = "Example:\n  txtrail errors show 4711")]
    Show(Numbers),
    /// Apply parked changes, with the values that the error tables have now
    #[command(after_help = "Example:\n  txtrail errors retry 4711 4712")]
    Retry(Numbers),
    /// Give up parked changes; the replica then lacks them
    #[command(after_help = "Example:\n  txtrail errors discard 4711")]
    Discard(Numbers),
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
struct Numbers {
    /// Operation numbers, as listed
    #[arg(value_name = "NUMBER")]
    numbers: Vec<u64>,
    /// Every parked change
    #[arg(long)]
    all: bool,
}

impl Arguments {
    pub async fn execute(self, config: &Config) -> Result<()> {
        let mut parked = ParkedChanges::open(config.pipeline(), config.sink(self.sink.as_deref())?).await?;
        let selection = match &self.action {
            Action::Show(given) | Action::Retry(given) | Action::Discard(given) if !given.all => {
                Selection::Numbers(given.numbers.clone())
            }
            _ => Selection::All,
        };
        let changes = parked.list(&selection).await?;
        let count = changes.len();
        match self.action {
            Action::List if self.json => report::json(&changes),
            Action::List if count == 0 => report::line("No changes are parked."),
            Action::List => list(&changes),
            Action::Show(_) => self.show(&mut parked, changes).await?,
            Action::Discard(_) => {
                parked.discard(&changes).await?;
                self.conclude(serde_json::json!({ "discarded": count }), format!("Discarded {count}."));
            }
            Action::Retry(_) => {
                let refused = parked.retry(changes).await?;
                let applied = count - refused.len();
                self.conclude(
                    serde_json::json!({ "applied": applied, "refused": refused }),
                    format!("Applied {applied} of {count}."),
                );
                if !refused.is_empty() {
                    if !self.json {
                        list(&refused);
                    }
                    return Err(Error::stop(format!(
                        "the target refused {} again, and they stay parked",
                        refused.len()
                    ))
                    .help("mend the target's table or procedure, or the values in ShadowValuesErrors"));
                }
            }
        }
        Ok(())
    }

    fn conclude(&self, json: serde_json::Value, text: String) {
        if self.json { report::json(&json) } else { report::line(text) }
    }

    async fn show(&self, parked: &mut ParkedChanges, changes: Vec<ParkedChange>) -> Result<()> {
        let mut details = Vec::new();
        for change in changes {
            details.push(parked.show(change).await?);
        }
        if self.json {
            report::json(&details);
            return Ok(());
        }
        for detail in details {
            list(std::slice::from_ref(&detail.change));
            let sides = [("old", detail.old), ("new", detail.new)].into_iter();
            let values = sides.flat_map(|(side, values)| {
                values.into_iter().map(|(name, text)| [side.into(), name, text.unwrap_or("NULL".into())])
            });
            report::line("");
            report::table(["row", "column", "value"], values);
            report::line("");
        }
        Ok(())
    }
}

fn list(changes: &[ParkedChange]) {
    let row = |it: &ParkedChange| {
        [
            it.number.to_string(),
            it.table.clone(),
            it.operation.into(),
            it.transaction_id.clone(),
            it.error_time.clone(),
            it.error.clone(),
        ]
    };
    report::table(
        ["number", "table or method", "operation", "transaction", "parked (UTC)", "error"],
        changes.iter().map(row),
    );
}
