//! Rides out a server's absence, and says so once.

use std::time::{Duration, Instant};

use crate::{Error, ErrorKind, Result, Shutdown};

const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const REMINDER: Duration = Duration::from_secs(300);
/// How long a run that should end by itself waits for a server that it never reached, and for one that it lost.
const PATIENCE_AT_START: Duration = Duration::from_secs(5);
const PATIENCE: Duration = Duration::from_secs(120);

pub struct Outage {
    /// None: for ever.
    patience: Option<Duration>,
    began: Option<Instant>,
    reported: Option<Instant>,
    pause: Duration,
}

impl Outage {
    pub fn new(gives_up: bool) -> Self {
        Self { patience: gives_up.then_some(PATIENCE_AT_START), began: None, reported: None, pause: FIRST_PAUSE }
    }

    /// Work goes on again.
    pub fn over(&mut self) {
        if self.began.take().is_some_and(|began| self.reported >= Some(began)) {
            tracing::info!("working again");
        }
        self.pause = FIRST_PAUSE;
        self.patience = self.patience.map(|_| PATIENCE);
    }

    /// Pauses before the next try, or returns an error that no try will mend.
    pub async fn wait(&mut self, error: Error, shutdown: &Shutdown) -> Result<()> {
        if !matches!(error.kind(), ErrorKind::Transient | ErrorKind::Superseded) {
            return Err(error);
        }
        let began = *self.began.get_or_insert_with(Instant::now);
        if error.kind() == ErrorKind::Transient && self.patience.is_some_and(|patience| began.elapsed() > patience) {
            return Err(error);
        }
        // Two copies that take turns would otherwise report each turn.
        let quiet = if self.reported >= Some(began) || error.kind() == ErrorKind::Superseded {
            REMINDER
        } else {
            Duration::ZERO
        };
        if self.reported.is_none_or(|reported| reported.elapsed() >= quiet) {
            self.reported = Some(Instant::now());
            tracing::warn!(help = error.advice(), "{}; trying again", error.summary());
        }
        shutdown.unless_requested(tokio::time::sleep(self.pause)).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
        Ok(())
    }
}
