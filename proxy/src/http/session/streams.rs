//! The tasks of a caller's HTTP/2 streams, and the limit on streams that it opens only to reset.

use std::{rc::Rc, time::Duration};

use tokio::{task::spawn_local, time::Instant};

use super::Session;
use crate::net::{Cause, Failure};

/// As in Envoy, a connection is closed once this many streams, and half of all that have ended, were
/// reset early. Each may have cost an origin a connection, and none counts as a stream in flight.
pub(in crate::http) const MOST_EARLY_RESETS: u32 = 250;

/// A reset is early if it comes within this long, and before the response.
const EARLY: Duration = Duration::from_secs(1);

/// Gives each exchange its stream's task, which hyper spawns straight after the exchange begins.
#[derive(Clone)]
pub(in crate::http) struct StreamSpawner(pub Rc<Session>);

impl<F: Future<Output = ()> + 'static> hyper::rt::Executor<F> for StreamSpawner {
    fn execute(&self, stream: F) {
        let (task, session) = (spawn_local(stream), &self.0);
        if let Some(key) = session.newest.take()
            && let Some(exchange) = session.exchanges.borrow().get(key)
        {
            exchange.task.set(Some(task));
        }
    }
}

impl Session {
    /// For an exchange that its caller gave up before the response.
    pub(in crate::http) fn count_reset(&self, started: Instant) {
        if self.is_http1() || started.elapsed() > EARLY {
            return;
        }
        self.early_resets.update(|resets| resets.saturating_add(1));
        let ended = (self.requests.get() as usize).saturating_sub(self.exchanges.borrow().len());
        let resets = self.early_resets.get();
        if resets >= MOST_EARLY_RESETS && resets as usize >= ended.div_ceil(2) {
            let why = format!("the caller reset {resets} of {ended} streams as soon as they began");
            self.tether.cut(Failure::new(Cause::BadRequest, why));
        }
    }
}
