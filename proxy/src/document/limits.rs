//! How large a document may be. Reading one takes many times its size, which a process with little
//! memory would not survive.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// From this much memory on, the limits are at their full size.
const AMPLE: u64 = 2 << 30;

static MEMORY: AtomicU64 = AtomicU64::new(AMPLE);

/// Lowers the limits in proportion, for a process that may use only so many bytes.
pub(crate) fn fit_limits_to(memory: u64) {
    MEMORY.store(memory.min(AMPLE), Relaxed);
}

/// In a file, and again in what its anchors and aliases copy. Unlimited, a few lines of those could
/// ask for terabytes.
pub(super) fn most_bytes() -> usize {
    fitted(64) << 20
}

/// Keys and values in one file. Each takes far more memory than the two bytes that can spell it.
pub(super) fn most_values() -> usize {
    fitted(4_000_000)
}

fn fitted(full: u64) -> usize {
    (full * MEMORY.load(Relaxed)).div_ceil(AMPLE) as usize
}
