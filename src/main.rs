//! The `txtrail` command.

// The package cannot take `[workspace.lints]`, which would also hold for its end-to-end tests.
#![warn(unreachable_pub)]

mod alter;
mod check;
mod completions;
mod cutover;
mod demo;
mod errors;
mod history;
mod init;
mod listen;
mod process;
mod reload;
mod remove;
mod report;
mod schema;
mod status;
mod tail;
mod verify;
mod wait;

use std::path::PathBuf;
use std::sync::Arc;

use clap::{CommandFactory, Parser, Subcommand, ValueEnum};
use txtrail_ops::reconfigure::Roles;
use txtrail_runtime::config::Config;
use txtrail_runtime::{ErrorKind, Result, logging, tasks};

/// Change data capture through Kafka: whole transactions, exactly once, with every row's history.
#[derive(Parser)]
#[command(version, after_help = init::FIRST_STEPS)]
struct Cli {
    /// The configuration file
    #[arg(short, long, global = true, env = "TXTRAIL_CONFIG", default_value = "txtrail.toml", value_name = "FILE")]
    config: PathBuf,
    /// How logs are written to standard error
    #[arg(
        long,
        global = true,
        env = "TXTRAIL_LOG_FORMAT",
        default_value = "text",
        value_name = "FORMAT",
        ignore_case = true
    )]
    log_format: LogFormat,
    #[command(subcommand)]
    command: Command,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

#[derive(Subcommand)]
enum Command {
    Demo(demo::Arguments),
    Init(init::Arguments),
    Check(check::Arguments),
    /// Capture the source and publish to Kafka
    #[command(after_help = "Example:\n  txtrail produce --config shop.toml")]
    Produce(process::Options),
    /// Read Kafka and write one target
    #[command(after_help = "Example:\n  txtrail sink warehouse --until-caught-up")]
    Sink {
        /// The sink's name; optional with one sink
        name: Option<String>,
        #[command(flatten)]
        options: process::Options,
    },
    /// Run the producer and every sink in one process; without Kafka if there is no [kafka]
    #[command(after_help = "Example:\n  txtrail run --until-caught-up")]
    Run(process::Options),
    Status(status::Arguments),
    Wait(wait::Arguments),
    Tail(tail::Arguments),
    Verify(verify::Arguments),
    Reload(reload::Arguments),
    Alter(alter::Arguments),
    Schema(schema::Arguments),
    Errors(errors::Arguments),
    History(history::Arguments),
    Cutover(cutover::Arguments),
    Remove(remove::Arguments),
    Completions(completions::Arguments),
}

fn main() {
    _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let cli = Cli::parse();
    let json = cli.log_format == LogFormat::Json;
    // The demo tells its own story.
    if json || !matches!(cli.command, Command::Demo(_)) {
        logging::start(json);
    }
    let Err(error) = tasks::run(execute(cli)) else { process::exit(0) };
    if json {
        tracing::error!(help = error.advice(), "{}", error.summary());
    } else {
        eprintln!("error: {error}");
    }
    process::exit(if error.kind() == ErrorKind::Config { 2 } else { 1 })
}

async fn execute(cli: Cli) -> Result<()> {
    let config = || Config::read(&cli.config).map(Arc::new);
    match cli.command {
        Command::Demo(arguments) => arguments.execute().await,
        Command::Init(arguments) => arguments.execute(&cli.config),
        Command::Check(arguments) => arguments.execute(config()?).await,
        Command::Produce(options) => options.run(&cli.config, Roles::Producer).await,
        Command::Sink { name, options } => options.run(&cli.config, Roles::Sink(name)).await,
        Command::Run(options) => options.run(&cli.config, Roles::All).await,
        Command::Status(arguments) => arguments.execute(config()?).await,
        Command::Wait(arguments) => arguments.execute(config()?).await,
        Command::Tail(arguments) => arguments.execute(&*config()?).await,
        Command::Verify(arguments) => arguments.execute(config()?).await,
        Command::Reload(arguments) => arguments.execute(&*config()?).await,
        Command::Alter(arguments) => arguments.execute(config()?).await,
        Command::Schema(arguments) => arguments.execute(&*config()?).await,
        Command::History(arguments) => arguments.execute(&config()?).await,
        Command::Cutover(arguments) => arguments.execute(&cli.config).await,
        Command::Remove(arguments) => arguments.execute(&*config()?).await,
        Command::Errors(arguments) => arguments.execute(&*config()?).await,
        Command::Completions(arguments) => arguments.execute(Cli::command()),
    }
}
