//! Gives the memory that a thread no longer uses back to the system.
//!
//! Spare buffers only grow, and the allocator returns pages only while it is busy. Left alone,
//! they would make the process as large as all of its past bursts together.

use std::time::Duration;

use super::coalesce;

/// Long enough that a busy worker does not notice taking its buffers and pages again.
pub(crate) const INTERVAL: Duration = Duration::from_secs(5);

/// Each thread has to do this for its own.
pub(crate) fn release() {
    coalesce::drop_spares();
    mimalloc::collect(true);
}

pub(crate) async fn release_regularly() {
    loop {
        tokio::time::sleep(INTERVAL).await;
        release();
    }
}
