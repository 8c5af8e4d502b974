//! Places where a test may end the process, as `kill -9` would.

/// With the feature `failpoints`, `TXTRAIL_FAILPOINT=NAME:N` ends the process at its Nth pass of NAME.
#[inline]
pub fn failpoint(name: &str) {
    use std::sync::LazyLock;
    use std::sync::atomic::{AtomicU64, Ordering};

    static WANTED: LazyLock<String> = LazyLock::new(|| std::env::var("TXTRAIL_FAILPOINT").unwrap_or_default());
    static PASSES: AtomicU64 = AtomicU64::new(1);
    if cfg!(feature = "failpoints")
        && let Some(pass) = WANTED.strip_prefix(name).and_then(|rest| rest.strip_prefix(':'))
        && pass.parse() == Ok(PASSES.fetch_add(1, Ordering::Relaxed))
    {
        std::process::abort();
    }
}
