use std::sync::Arc;

use txtrail_ops::wait::{WaitOptions, wait};
use txtrail_runtime::Result;
use txtrail_runtime::config::{Config, Period};

use crate::report;

/// Wait, beside a pipeline that runs, until the loads are done and all that the source has committed is applied
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  txtrail wait\n  txtrail wait --sink warehouse --timeout 10m")]
pub(crate) struct Arguments {
    /// Only this sink; by default every sink
    #[arg(long, value_name = "NAME")]
    sink: Option<String>,
    /// Exit 1 after this long, such as 30s, 5m or 12h; a bare number means seconds
    #[arg(long, value_name = "TIME", value_parser = period)]
    timeout: Option<Period>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn period(text: &str) -> std::result::Result<Period, String> {
    text.parse().or_else(|error| text.parse::<f64>().ok().and_then(|it| format!("{it}s").parse().ok()).ok_or(error))
}

impl Arguments {
    pub(crate) async fn execute(self, config: Arc<Config>) -> Result<()> {
        let options = WaitOptions { sink: self.sink.as_deref(), timeout: self.timeout.map(|period| period.0) };
        let waited = wait(&config, options).await?;
        if self.json {
            report::json(&serde_json::json!(waited));
            return Ok(());
        }
        for sink in &waited.sinks {
            let position = sink.position.as_ref().map(|position| format!(", at {position}")).unwrap_or_default();
            report::line(format!("Sink {} has caught up{}.", sink.name, report::harmless(&position)));
            sink.left_out.iter().for_each(|table| report::finding("warning", table));
        }
        Ok(())
    }
}
