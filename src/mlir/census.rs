//! Counts the engines that are made through MLIR's C API.

use std::sync::atomic::{AtomicU64, Ordering};

static CREATED: AtomicU64 = AtomicU64::new(0);

/// How many engines jitsan has made through MLIR's C API, as melior uses it.
///
/// If this is still 0 after `melior::ExecutionEngine::new`, that engine is not jitsan's.
pub fn engines_created() -> u64 {
    CREATED.load(Ordering::Relaxed)
}

/// Counts one more, and returns its number. The first is 1.
pub(crate) fn count_engine() -> u64 {
    CREATED.fetch_add(1, Ordering::Relaxed) + 1
}
