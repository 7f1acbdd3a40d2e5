//! Counts the times that a worker was kept from its work, by a long task or by the scheduler.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::observe::{Stats, WatchdogStats};

/// Envoy's default thresholds. It, too, looks twice within the shorter.
const MISS: Duration = Duration::from_millis(200);
const MEGA_MISS: Duration = Duration::from_secs(1);

pub(super) async fn watch(worker: usize) {
    let stats = Stats::<WatchdogStats>::new(format!("server.worker_{worker}"));
    loop {
        let touched = Instant::now();
        sleep(MISS / 2).await;
        let gap = touched.elapsed();
        stats.watchdog_miss.add((gap > MISS).into());
        stats.watchdog_mega_miss.add((gap > MEGA_MISS).into());
    }
}
