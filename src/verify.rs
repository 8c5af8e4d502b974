use std::sync::Arc;

use txtrail_ops::units::count;
use txtrail_ops::verify::{VerifyOptions, verify};
use txtrail_runtime::Result;
use txtrail_runtime::config::{Config, Pattern};
use txtrail_sink::{Fault, Outcome, Verdict};

use crate::report;

/// Compare source and replica while both are in use, and list the keys that differ
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  txtrail verify\n  txtrail verify warehouse --table public.orders --repair")]
pub(crate) struct Arguments {
    /// The sink's name; optional with one sink
    name: Option<String>,
    /// Only these tables, named as in source.tables; may be repeated
    #[arg(long = "table", value_name = "TABLE")]
    tables: Vec<Pattern>,
    /// Mend the rows that differ, then compare again
    #[arg(long)]
    repair: bool,
    /// How many keys to list for a table; all are counted
    #[arg(long, default_value_t = 100, value_name = "KEYS", value_parser = clap::value_parser!(u32).range(..=100_000))]
    limit: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Arguments {
    pub(crate) async fn execute(self, config: Arc<Config>) -> Result<()> {
        let (sink, limit) = (self.name.as_deref(), self.limit as usize);
        let verified =
            verify(&config, VerifyOptions { sink, tables: &self.tables, repair: self.repair, limit }).await?;
        if self.json {
            report::json(&serde_json::json!(verified));
        } else {
            print(&verified.tables);
        }
        verified.outcome()
    }
}

pub(crate) fn print(verdicts: &[Verdict]) {
    let row = |it: &Verdict| {
        let outcome = match it.outcome {
            Outcome::Equal if !it.not_compared.is_empty() => "equal, as far as compared",
            Outcome::Equal => "equal",
            Outcome::Repaired => "repaired",
            Outcome::Different => "DIFFERENT",
            Outcome::Unknown => "UNKNOWN",
        };
        let [rows, missing, extra, different] = [it.rows.unwrap_or(0), it.missing, it.extra, it.different]
            .map(|count| if it.rows.is_some() { count.to_string() } else { "-".into() });
        [it.table.clone(), rows, missing, extra, different, outcome.into()]
    };
    let notable: Vec<_> =
        verdicts.iter().filter(|it| it.outcome != Outcome::Equal || !it.not_compared.is_empty()).collect();
    if !notable.is_empty() {
        report::table(["table", "rows", "missing", "extra", "different", "replica"], notable.iter().copied().map(row));
    }
    for verdict in &notable {
        report::line(format!("\n{}:", report::harmless(&verdict.table)));
        for found in &verdict.keys {
            let fault = match found.fault {
                Fault::Missing => "missing",
                Fault::Extra => "extra",
                Fault::Different => "different",
            };
            let pairs = verdict
                .columns
                .iter()
                .zip(&found.values)
                .map(|(name, text)| format!("{name} = {}", text.as_deref().unwrap_or("NULL")));
            let key = if found.values.is_empty() { "a row".into() } else { pairs.collect::<Vec<_>>().join(", ") };
            let copies = if found.copies > 1 { format!(" ({} times)", found.copies) } else { String::new() };
            report::line(format!("  {fault:9}  {}{copies}", report::harmless(&key)));
        }
        let listed: u64 = verdict.keys.iter().map(|it| it.copies).sum();
        if let more @ 1.. = verdict.missing + verdict.extra + verdict.different - listed {
            report::line(format!("  and {more} more; see --limit"));
        }
        for it in &verdict.not_compared {
            let replica = if it.in_replica { "the replica has its own values" } else { "the replica lacks it" };
            let column = report::harmless(&it.column);
            let why = if it.is_plain_in_source { "is a plain one in the source" } else { "is not published" };
            report::line(format!("  not compared: the generated column {column}, which {why}; {replica}"));
        }
        verdict.reason.iter().for_each(|reason| report::line(format!("  {}", report::harmless(reason))));
        verdict.help.iter().for_each(|help| report::line(format!("  help: {}", report::harmless(help))));
    }
    report::line(format!("{}{}", if notable.is_empty() { "" } else { "\n" }, total(verdicts)));
    if let changes @ 1.. = verdicts.iter().map(|verdict| verdict.in_flight).sum::<usize>() {
        report::line(format!("Changes that the sink had yet to apply, and that count as no difference: {changes}"));
    }
}

fn total(verdicts: &[Verdict]) -> String {
    let outcomes = [
        (Outcome::Equal, "equal"),
        (Outcome::Repaired, "repaired"),
        (Outcome::Different, "different"),
        (Outcome::Unknown, "unknown"),
    ];
    let counts = outcomes.map(|(outcome, word)| (verdicts.iter().filter(|it| it.outcome == outcome).count(), word));
    let counts = counts.iter().filter(|(tables, word)| *tables > 0 || *word == "equal");
    let counts: Vec<_> = counts.map(|(tables, word)| format!("{tables} {word}")).collect();
    let rows = verdicts.iter().filter_map(|it| it.rows).sum();
    format!("Compared {} with {}: {}.", count(verdicts.len() as u64, "table"), count(rows, "row"), counts.join(", "))
}
