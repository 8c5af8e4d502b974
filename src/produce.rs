use std::sync::Arc;

use txtrail_producer::Log;
use txtrail_runtime::Result;
use txtrail_runtime::config::Config;

use crate::process::{Options, Process, cluster};

/// Capture the source and publish to Kafka
#[derive(clap::Args)]
#[command(after_help = "Example:\n  txtrail produce --config shop.toml")]
pub struct Arguments {
    #[command(flatten)]
    options: Options,
}

impl Arguments {
    pub async fn execute(self, config: Arc<Config>) -> Result<()> {
        let mut process = Process::new(config.clone(), self.options);
        process.add_producer(Log::Kafka(cluster(&config)?))?;
        process.run().await
    }
}
