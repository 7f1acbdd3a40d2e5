//! A panic ends its own task, and is logged and counted. If the proxy cannot do without that task,
//! the process ends too, so that it is restarted.

use std::{panic, sync::OnceLock, thread};

use tokio::sync::Notify;

use super::{ServerStats, Stats};

static LOST: OnceLock<&'static str> = OnceLock::new();
static LOSS: Notify = Notify::const_new();

/// Takes the place of Rust's report, which has several lines and waits for standard error.
pub(crate) fn log_and_count() {
    let stats = Stats::<ServerStats>::new("server".into());
    panic::set_hook(Box::new(move |panic| {
        stats.panics.inc();
        // A message that was formatted may quote a token or a key.
        let detail = panic.payload().downcast_ref::<&str>().copied();
        let place = panic.location().map(ToString::to_string).unwrap_or_default();
        tracing::error!(thread = thread::current().name(), detail, "a task panicked at {place}");
    }));
}

/// Held by a thread that the proxy cannot do without. It names that thread.
pub(crate) struct Vital(pub &'static str);

impl Drop for Vital {
    fn drop(&mut self) {
        if thread::panicking() {
            LOST.get_or_init(|| self.0);
            LOSS.notify_one();
        }
    }
}

/// Likewise for a task.
pub(crate) async fn vital<T>(name: &'static str, task: impl Future<Output = T>) -> T {
    let _vital = Vital(name);
    task.await
}

/// Waits until something vital has panicked, and names it.
pub(crate) async fn vital_loss() -> &'static str {
    LOSS.notified().await;
    LOST.get().copied().unwrap_or_default()
}

/// Panics in the proxy that a test has started with `POSTERN_TRAP` set to `place`.
#[cfg(test)]
pub(crate) fn trap(place: &str) {
    assert!(std::env::var("POSTERN_TRAP").as_deref() != Ok(place), "secret of the {place}");
}
