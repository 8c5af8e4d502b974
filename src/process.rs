//! The life of a process that produces or applies: its options, its signals and its exit.

use std::path::Path;
use std::sync::Arc;

use tokio::signal::unix::{Signal, SignalKind, signal};
use txtrail_ops::reconfigure::{Roles, admit};
use txtrail_ops::roles::Team;
use txtrail_runtime::config::Config;
use txtrail_runtime::metrics::{self, METRICS};
use txtrail_runtime::{Error, OnStop, Result, tasks};
use txtrail_sink::Finish;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Handle everything committed before the start, loads included, then exit
    #[arg(long)]
    until_caught_up: bool,
    /// Serve /metrics, /healthz and /readyz here, and stay up after a stop
    #[arg(long, env = "TXTRAIL_LISTEN", value_name = "ADDR")]
    listen: Option<String>,
}

/// Skips the C libraries' exit handlers: OpenSSL's frees what the threads of a closing Kafka client still use.
pub(crate) fn exit(status: i32) -> ! {
    _ = std::io::Write::flush(&mut std::io::stdout());
    // SAFETY: it takes no pointer, and runs no code of this process.
    unsafe { libc::_exit(status) }
}

/// Waits for SIGTERM or Ctrl-C.
pub(crate) async fn signalled() -> Result<()> {
    let mut terminate = signal(SignalKind::terminate()).map_err(cannot_start)?;
    let mut interrupt = signal(SignalKind::interrupt()).map_err(cannot_start)?;
    tokio::select! {
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    }
}

fn cannot_start(error: std::io::Error) -> Error {
    Error::stop(format!("cannot start: {error}"))
}

impl Options {
    /// Runs the roles until they end or a signal ends them. At SIGHUP they start again, from the file as it is then.
    pub(crate) async fn run(&self, file: &Path, roles: Roles) -> Result<()> {
        let mut config = Arc::new(Config::read(file)?);
        let mut team = Team::new(&config, &roles, self.until_caught_up)?;
        let mut hangup = signal(SignalKind::hangup()).map_err(cannot_start)?;
        let mut signalled = std::pin::pin!(signalled());
        let address = self.listen.as_deref().filter(|address| !address.is_empty());
        team.register();
        metrics::set(&METRICS.config_accepted, 1.0);
        if let Some(address) = address {
            crate::listen::start(address, config.pipeline().into()).await?;
        }
        // Only once, since a busy source may give cause for a load in every round.
        let mut may_repeat = self.until_caught_up && matches!(roles, Roles::All);
        loop {
            let shutdown = team.shutdown.clone();
            let mut running = std::pin::pin!(team.run(if address.is_some() { OnStop::Retry } else { OnStop::Exit }));
            let next = tokio::select! {
                outcome = &mut running => {
                    if outcome? == Finish::Done {
                        return Ok(());
                    } else if !std::mem::take(&mut may_repeat) {
                        tracing::warn!("some tables stand still until the loads that a sink has asked for; run again");
                        return Ok(());
                    }
                    team = Team::new(&config, &roles, true)?;
                    continue;
                }
                signal = &mut signalled => signal.map(|()| None)?,
                next = self.next_team(&mut hangup, file, &config, &roles) => Some(next),
            };
            shutdown.request();
            let Some(next) = next else { return running.await.map(drop) };
            // What ends the old roles badly, the new ones meet again, unless the new configuration has mended it.
            tokio::select! {
                _ = &mut running => {}
                signal = &mut signalled => return signal.and(running.await.map(drop)),
            }
            (config, team) = next;
            team.register();
            tracing::info!("the new configuration is in force");
        }
    }

    /// Waits for a SIGHUP after which the file is sound.
    async fn next_team(
        &self,
        hangup: &mut Signal,
        file: &Path,
        old: &Arc<Config>,
        roles: &Roles,
    ) -> (Arc<Config>, Team) {
        loop {
            hangup.recv().await;
            tracing::info!("reading {} again", file.display());
            let read = async {
                let file = file.to_owned();
                let new = Arc::new(tasks::on_thread(move || Config::read(&file)).await?);
                let team = Team::new(&new, roles, self.until_caught_up)?;
                admit(old, &new, roles).await.map(|()| (new, team))
            };
            let read: Result<_> = read.await;
            metrics::set(&METRICS.config_accepted, read.is_ok().into());
            match read {
                Ok(next) => return next,
                Err(error) => {
                    tracing::error!(help = error.advice(), "the old configuration stays in force: {}", error.summary())
                }
            }
        }
    }
}
