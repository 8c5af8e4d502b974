//! Drives `scripts/servers`.
//!
//! All servers live in one folder, watched by a process whose standard input is a pipe from this
//! one. However the tests end, the pipe closes, and the watcher ends the servers.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/servers");

static FOLDER: LazyLock<(PathBuf, Child)> = LazyLock::new(|| {
    let folder = output_of(Command::new(SCRIPT).arg("folder"));
    let watcher = Command::new(SCRIPT)
        .args(["guard", &folder])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        // Out of Ctrl-C's reach.
        .process_group(0)
        .spawn();
    (folder.into(), watcher.expect("scripts/servers starts"))
});

pub fn unique_name(prefix: &str) -> String {
    static NEXT: AtomicU32 = AtomicU32::new(1);
    format!("{prefix}{}", NEXT.fetch_add(1, Ordering::Relaxed))
}

/// A path that does not exist yet, and is removed when the tests end.
pub fn scratch_path(name: &str) -> PathBuf {
    FOLDER.0.join(name)
}

#[track_caller]
pub fn output_of(command: &mut Command) -> String {
    let output = command.output().expect("the program starts");
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?} failed: {errors}");
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}

/// A program that `scripts/setup --tests` installed, run in the project's folder.
pub fn installed(path: &str) -> Command {
    let cache = std::env::var_os("XDG_CACHE_HOME").filter(|path| !path.is_empty());
    let cache = cache.map_or_else(|| std::env::home_dir().unwrap().join(".cache"), PathBuf::from);
    let program = cache.join("txtrail").join(path);
    assert!(program.exists(), "run scripts/setup --tests");
    let mut command = Command::new(program);
    command.current_dir(env!("CARGO_MANIFEST_DIR"));
    command
}

/// A script in `tests/e2e`, with the libraries that it needs.
pub fn python(script: &str) -> Command {
    let mut command = installed("venv/bin/python");
    command.env("PYTHONUTF8", "1").arg(format!("tests/e2e/{script}"));
    command
}

pub fn servers(action: &str, folder: &Path) -> Command {
    let mut command = Command::new(SCRIPT);
    command.arg(action).arg(folder);
    command
}

/// One database server or one broker. It ends when this is dropped.
pub struct Server {
    pub folder: PathBuf,
}

impl Server {
    pub fn start(&self) {
        output_of(&mut servers("start", &self.folder));
    }

    pub fn stop(&self) {
        output_of(&mut servers("stop", &self.folder));
    }

    pub fn crash(&self) {
        output_of(&mut servers("crash", &self.folder));
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Fails if the test left it down.
        let _ = servers("crash", &self.folder).output();
        let _ = std::fs::remove_dir_all(&self.folder);
    }
}
