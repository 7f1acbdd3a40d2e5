//! What is known of a connection to an origin, whichever version of HTTP it speaks.

use std::{
    cell::{Cell, OnceCell, RefCell},
    io,
    net::SocketAddr,
    rc::Rc,
    task::Waker,
};

use http::Request;
use hyper::client::conn::TrySendError;
use tokio::time::Instant;

use super::{
    Upload,
    backlog::Backlog,
    channel::{SendError, classify},
};
use crate::{
    config::UpstreamHttp,
    net::{Failure, FrameWatch, ResponseWatch},
    observe::{ClusterStats, Meter, Stats},
    tls,
    upstream::{Connection, Host},
};

/// How much use a connection has had.
pub(super) struct Life {
    pub peer: Option<SocketAddr>,
    opened: Instant,
    pub idle_since: Cell<Instant>,
    pub requests: Cell<u32>,
    pub seen: Rc<Seen>,
    stats: Stats<ClusterStats>,
}

/// What passed on a connection that hyper does not report.
#[derive(Default)]
pub(super) struct Seen {
    /// On HTTP/1.1, the head of the response that is awaited.
    pub response: RefCell<Option<ResponseWatch>>,
    /// Set on HTTP/2.
    pub frames: RefCell<Option<FrameWatch>>,
    pub backlog: Backlog,
    /// To hyper a TLS error is a closed connection, and it may come before any request.
    tls_failure: OnceCell<Failure>,
    /// On HTTP/2, told of the first bytes, which are the origin's settings.
    pub awaits_settings: Cell<Option<Waker>>,
}

impl Meter for Rc<Seen> {
    fn received(&self, data: &[u8]) {
        if let Some(response) = &mut *self.response.borrow_mut() {
            response.scan(data);
        } else if let Some(frames) = &mut *self.frames.borrow_mut() {
            frames.scan(data);
            self.backlog.received(data.len());
            if let Some(task) = self.awaits_settings.take() {
                task.wake();
            }
        }
    }

    fn read_failed(&self, error: &io::Error) {
        if let Some(failure) = tls::origin_failure(error) {
            self.tls_failure
                .get_or_init(|| failure.delivered(!tls::refuses_our_certificate(error)));
        }
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        self.stats.upstream_rq_per_cx.record_value(self.requests.get().into());
    }
}

impl Life {
    pub(super) fn new(host: &Host, connection: &Connection) -> Self {
        let now = Instant::now();
        Self {
            peer: host.address_behind(connection.io.socket()),
            opened: now,
            idle_since: Cell::new(now),
            requests: Cell::new(0),
            seen: Rc::default(),
            stats: host.link.stats.clone(),
        }
    }

    pub(super) fn count_request(&self) {
        self.requests.update(|requests| requests.saturating_add(1));
    }

    /// Whether it has served as many requests, or for as long, as it may.
    pub(super) fn is_spent(&self, options: &UpstreamHttp) -> bool {
        options.max_requests_per_connection.is_some_and(|most| self.requests.get() >= most)
            || options
                .max_connection_duration
                .is_some_and(|longest| self.opened.elapsed() >= longest)
    }

    pub(super) fn explain(&self, mut error: TrySendError<Request<Upload>>) -> SendError {
        let failure =
            self.seen.tls_failure.get().cloned().unwrap_or_else(|| classify(error.error()));
        let unsent = error.take_message().map(Box::new);
        let delivered = failure.was_delivered() && unsent.is_none();
        SendError { failure: failure.delivered(delivered), unsent, answered: false }
    }
}
