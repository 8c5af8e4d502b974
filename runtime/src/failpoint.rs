//! Places where a test may end the process, as `kill -9` would, or hold it.

/// With the feature `failpoints`, `TXTRAIL_FAILPOINT=NAME:N` ends the process at its Nth pass of NAME. With
/// `NAME:hold`, each pass makes the file `hold/NAME`, if there is such a folder, and waits until that is gone.
#[inline]
pub fn failpoint(name: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static WANTED: LazyLock<String> = LazyLock::new(|| std::env::var("TXTRAIL_FAILPOINT").unwrap_or_default());
    static PASSES: AtomicU64 = AtomicU64::new(1);
    if cfg!(feature = "failpoints")
        && let Some(pass) = WANTED.strip_prefix(name).and_then(|rest| rest.strip_prefix(':'))
    {
        if pass == "hold" {
            let file = std::path::Path::new("hold").join(name);
            _ = std::fs::File::create(&file);
            while file.exists() {
                std::thread::sleep(std::time::Duration::from_millis(10));
            }
        } else if pass.parse() == Ok(PASSES.fetch_add(1, Ordering::Relaxed)) {
            std::process::abort();
        }
    }
}
