//! The right to send one request to an origin, and the HTTP/1.1 connection that gives it.

use std::{error::Error, net::SocketAddr};

use futures_util::{FutureExt, future::Either};
use http::{Request, Response};
use hyper::{body::Incoming, client::conn::http1};
use hyper_util::rt::TokioIo;
use tokio::task::{JoinHandle, spawn_local};

use super::{Upload, life::Life, multiplexed::StreamSlot};
use crate::{
    net::{Cause, Duplex, Failure, ResponseWatch, http_limits::HeadLimits},
    observe::Metered,
    upstream::{Connection, Host},
};

pub(super) enum Channel {
    Http1(Box<Http1>),
    Http2(StreamSlot),
}

pub(super) struct Http1 {
    pub sender: http1::SendRequest<Upload>,
    pub life: Life,
    driver: JoinHandle<hyper::Result<()>>,
}

pub(super) struct SendError {
    pub failure: Failure,
    /// The request, if none of it was written.
    pub unsent: Option<Box<Request<Upload>>>,
    /// Whether any of a response came, which shows that the connection was not stale.
    pub answered: bool,
}

impl Channel {
    pub(super) fn is_http2(&self) -> bool {
        matches!(self, Self::Http2(_))
    }

    pub(super) fn peer(&self) -> Option<SocketAddr> {
        match self {
            Self::Http1(connection) => connection.life.peer,
            Self::Http2(slot) => slot.connection.life.peer,
        }
    }

    pub(super) fn is_reused(&self) -> bool {
        match self {
            Self::Http1(connection) => connection.life.requests.get() > 1,
            Self::Http2(slot) => slot.reused,
        }
    }

    /// The `send` functions are not `async`, or each would keep room for the request.
    pub(super) fn send(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> {
        match self {
            Self::Http1(connection) => Either::Left(connection.send(request)),
            Self::Http2(slot) => Either::Right(slot.send(request)),
        }
    }

    /// How much of the response was just read, or `None` if it has nothing more for now.
    pub(super) fn note_read(&mut self, len: Option<usize>) {
        if let Self::Http2(slot) = self {
            slot.note_read(len);
        }
    }

    pub(super) fn may_have_lost_trailers(&self) -> bool {
        matches!(self, Self::Http2(slot) if slot.connection.may_have_lost_trailers())
    }
}

impl Http1 {
    pub(super) async fn start(
        mut connection: Connection,
        host: &Host,
    ) -> Result<Box<Self>, Failure> {
        // The close may be what ends a response (RFC 9112, section 9.8).
        if let Some(close_notify) = connection.io.close_notify() {
            close_notify.required = true;
        }
        host.stats().upstream_cx_http1_total.inc();
        let (life, limits) = (Life::new(host, &connection), HeadLimits::of_responses(host.http()));
        let connection = Metered { io: connection, meter: life.seen.clone() };
        let mut builder = http1::Builder::new();
        builder.max_header_size(limits.bytes as usize).max_buf_size(limits.http1_buffer());
        if let Some(count) = limits.http1_headers() {
            builder.max_headers(count);
        }
        let (sender, driver) =
            builder.handshake(TokioIo::new(connection)).await.map_err(|error| classify(&error))?;
        Ok(Box::new(Self { sender, life, driver: spawn_local(driver) }))
    }

    fn send(
        &mut self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> {
        let Self { sender, life, .. } = self;
        life.seen.response.replace(Some(ResponseWatch::default()));
        sender.try_send_request(request).map(|response| {
            let seen = life.seen.response.take().unwrap_or_default();
            let response = response
                .map_err(|error| SendError { answered: seen.has_begun, ..life.explain(error) })?;
            if let Some(fault) = seen.head.fault() {
                let failure = Failure::new(Cause::OriginProtocol, fault);
                return Err(SendError { failure, unsent: None, answered: true });
            }
            Ok(response)
        })
    }

    pub(super) fn claim(self: Box<Self>) -> Channel {
        self.life.count_request();
        Channel::Http1(self)
    }
}

impl Drop for Http1 {
    fn drop(&mut self) {
        // hyper would wait for an origin that has stopped reading to take the rest of the request.
        if !self.sender.is_ready() {
            self.driver.abort();
        }
    }
}

pub(super) fn classify(error: &hyper::Error) -> Failure {
    let http2 = error.source().and_then(|source| source.downcast_ref::<h2::Error>());
    let cause = match http2.map(|error| (error, error.reason())) {
        Some((_, None | Some(h2::Reason::REFUSED_STREAM))) => Cause::OriginClosed,
        Some((error, _)) if error.is_library() => Cause::OriginProtocol,
        Some((error, _)) if error.is_reset() => Cause::OriginReset,
        None if error.is_parse() => Cause::OriginProtocol,
        _ => Cause::OriginClosed,
    };
    // RFC 9113, section 8.7. A graceful GOAWAY fails only the streams that it leaves out.
    let unprocessed = http2.is_some_and(|error| match error.reason() {
        Some(h2::Reason::REFUSED_STREAM) => error.is_remote() && error.is_reset(),
        Some(h2::Reason::NO_ERROR) => error.is_remote() && error.is_go_away(),
        _ => false,
    });
    Failure::from_error(cause, error).unprocessed(unprocessed)
}
