//! The wait of a changed resource for the endpoints, routes and secrets that it names.

use std::time::Duration;

use tokio::time::Instant;

/// How long a changed resource waits for what it names, while its previous version serves. It is
/// Envoy's default `initial_fetch_timeout`.
pub(super) const WARMING_TIME: Duration = Duration::from_secs(15);

/// How long a resource has waited for what it names.
#[derive(Clone, Copy, Default)]
pub(super) enum Warming {
    #[default]
    NotWaiting,
    Until(Instant),
    GaveUp,
}

impl Warming {
    /// Notes that something is still missing, and returns whether there is time left to wait.
    pub(super) fn wait(&mut self) -> bool {
        let now = Instant::now();
        *self = match *self {
            Self::NotWaiting => Self::Until(now + WARMING_TIME),
            Self::Until(deadline) if now < deadline => Self::Until(deadline),
            _ => Self::GaveUp,
        };
        self.deadline().is_some()
    }

    pub(super) fn deadline(self) -> Option<Instant> {
        match self {
            Self::Until(deadline) => Some(deadline),
            _ => None,
        }
    }
}
