//! Waiting, and work that goes on meanwhile.

use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

/// Tells a hang from a busy machine; it is no measure of speed.
const PATIENCE: Duration = Duration::from_secs(120);

pub fn pause(milliseconds: u64) {
    thread::sleep(Duration::from_millis(milliseconds));
}

/// Whether the condition came to hold before patience ran out.
pub fn comes_true(mut condition: impl FnMut() -> bool) -> bool {
    let start = Instant::now();
    while !condition() {
        if start.elapsed() > PATIENCE {
            return false;
        }
        let step = start.elapsed() / 10;
        thread::sleep(step.clamp(Duration::from_millis(20), Duration::from_millis(500)));
    }
    true
}

#[track_caller]
pub fn wait_until(what: &str, condition: impl FnMut() -> bool) {
    assert!(comes_true(condition), "gave up waiting until {what}");
}

/// Repeats a step on another thread until dropped. A step that panicked fails the test then.
pub struct Background {
    stop: Sender<()>,
    thread: Option<JoinHandle<()>>,
}

impl Background {
    pub fn repeat(mut step: impl FnMut() + Send + 'static) -> Self {
        let (stop, stopped) = mpsc::channel();
        let thread = Some(thread::spawn(move || {
            step();
            let rest = Duration::from_millis(100);
            while stopped.recv_timeout(rest) == Err(RecvTimeoutError::Timeout) {
                step();
            }
        }));
        Self { stop, thread }
    }
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.stop.send(());
        let failed = self.thread.take().is_some_and(|it| it.join().is_err());
        assert!(!failed || thread::panicking(), "a background step failed");
    }
}
