//! What a session learns from the bytes on its connection, before hyper has made requests of them.

use std::rc::Rc;

use tokio::time::Instant;

use super::Session;
use crate::{
    net::{FrameWatch, RequestWatch, http_limits::HeadLimits},
    observe::Meter,
};

pub(super) enum Watch {
    Http1(RequestWatch),
    /// Also until the version is known, since what has come by then is the start of a preface.
    Http2(FrameWatch),
}

impl Watch {
    pub(super) fn new(http2: bool) -> Self {
        match http2 {
            true => Self::Http2(FrameWatch::of_caller()),
            false => Self::Http1(RequestWatch::default()),
        }
    }

    fn is_within_head(&self) -> bool {
        match self {
            Self::Http1(requests) => requests.is_within_head(),
            Self::Http2(frames) => frames.is_within_head(),
        }
    }
}

impl Session {
    pub(in crate::http) fn scan(&self, data: &[u8]) {
        match &mut *self.watch.borrow_mut() {
            Watch::Http1(requests) => requests.scan(data),
            Watch::Http2(frames) => frames.scan(data),
        }
        self.time_head();
    }

    /// A head is timed only while no exchange is in flight, since until then it may not be read.
    pub(super) fn time_head(&self) {
        if !self.watch.borrow().is_within_head() || !self.exchanges.borrow().is_empty() {
            self.head_deadline.set(None);
        } else if self.head_deadline.get().is_none() {
            let timeouts = self.service().options.timeouts;
            let limits = [timeouts.request_head, timeouts.request, timeouts.stream_idle];
            let deadline = limits.into_iter().flatten().min().map(|limit| Instant::now() + limit);
            self.head_deadline.set(deadline);
            self.alarm.ring_by(deadline);
        }
    }

    /// Whether an HTTP/1 connection that stays open has nothing in hyper's hands, either way.
    pub(in crate::http) fn is_at_rest(&self) -> bool {
        self.tickets.get() == 0
            && !(self.unflushed.get() || self.is_finishing() || self.has_switched())
            && matches!(&*self.watch.borrow(), Watch::Http1(requests) if requests.is_at_rest())
    }

    pub(in crate::http) fn may_have_lost_trailers(&self) -> bool {
        matches!(&*self.watch.borrow(),
            Watch::Http2(frames) if frames.may_have_lost_trailers(self.limits))
    }

    pub(in crate::http) fn limits(&self) -> HeadLimits {
        self.limits
    }
}

/// Tells a session of the bytes on its connection.
pub(in crate::http) struct Traffic(pub(super) Rc<Session>);

impl Meter for Traffic {
    fn received(&self, data: &[u8]) {
        let session = &*self.0;
        session.stats.downstream_cx_rx_bytes_total.add(data.len() as u64);
        session.hung_up.set(data.is_empty());
        session.scan(data);
        if session.may_have_lost_trailers() {
            session.finish();
        }
    }

    fn read_failed(&self, _: &std::io::Error) {
        self.0.hung_up.set(true);
    }

    /// hyper flushes a stream only once its own buffer is empty.
    fn flushed(&self) {
        self.0.unflushed.set(false);
    }

    fn sent(&self, len: usize) {
        let session = &*self.0;
        session.stats.downstream_cx_tx_bytes_total.add(len as u64);
        // HTTP/2 is left out: answering pings would keep a connection open for ever.
        if session.is_finishing() && session.is_http1() {
            session.finishing.set(Some(Instant::now()));
        }
    }
}
