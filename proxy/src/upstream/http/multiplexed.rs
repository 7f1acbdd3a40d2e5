//! An HTTP/2 connection to an origin, and the streams that share it.

use std::{
    cell::{Cell, RefCell},
    future::poll_fn,
    mem,
    pin::pin,
    rc::Rc,
};

use futures_util::TryFutureExt;
use http::{Request, Response};
use hyper::{body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{sync::Notify, task::spawn_local, time::Instant};

use super::{
    Upload,
    channel::{Channel, SendError, classify},
    life::Life,
};
use crate::{
    config::Http2Options,
    net::{
        Cause, Coalesced, Failure, FrameWatch, LocalExecutor,
        http_limits::{self, HeadLimits},
    },
    observe::Metered,
    upstream::{Connection, Host},
};

/// The least that RFC 9113 advises a server to allow, and so what is assumed until it says.
const ASSUMED_STREAMS: u32 = 100;

pub(super) struct Http2 {
    sender: RefCell<http2::SendRequest<Upload>>,
    pub life: Life,
    options: Http2Options,
    limits: HeadLimits,
    streams: Cell<u32>,
    /// The lower of the origin's limit and ours.
    max_streams: Rc<Cell<u32>>,
    /// Told when a full connection has room again.
    vacancy: Rc<Notify>,
    /// Set when a request finds that the origin is closing it.
    going_away: Cell<bool>,
}

/// One of an HTTP/2 connection's concurrent streams.
pub(super) struct StreamSlot {
    pub connection: Rc<Http2>,
    pub reused: bool,
    /// Whether its response may have data waiting.
    behind: bool,
}

impl Http2 {
    pub(super) async fn start(
        connection: Connection,
        host: &Host,
        vacancy: Rc<Notify>,
    ) -> Result<Rc<Self>, Failure> {
        host.stats().upstream_cx_http2_total.inc();
        let (life, options) = (Life::new(host, &connection), host.http());
        let limits = HeadLimits::of_responses(options);
        life.seen.frames.replace(Some(FrameWatch::default()));
        let connection = Metered { io: connection, meter: life.seen.clone() };
        let mut builder = http2::Builder::new(LocalExecutor);
        builder
            .initial_stream_window_size(options.http2.stream_window)
            .initial_connection_window_size(options.http2.connection_window)
            .initial_max_send_streams(ASSUMED_STREAMS as usize)
            .max_send_buf_size(http_limits::HTTP2_SEND_BUFFER)
            .max_header_list_size(limits.http2_header_list());
        if let Some(keepalive) = options.http2.keepalive {
            builder
                .timer(TokioTimer::new())
                .keep_alive_interval(keepalive.interval)
                .keep_alive_timeout(keepalive.timeout)
                .keep_alive_while_idle(true);
        }
        let io = TokioIo::new(Coalesced::new(connection));
        let (sender, driver) = builder.handshake(io).await.map_err(|error| classify(&error))?;

        let ours = options.http2.max_streams;
        let max_streams = Rc::new(Cell::new(ours.min(ASSUMED_STREAMS)));
        let (limit, room) = (max_streams.clone(), vacancy.clone());
        let mut seen = Some(life.seen.clone());
        spawn_local(async move {
            let mut driver = pin!(driver);
            poll_fn(|cx| {
                // hyper tells the origin's limit only when asked.
                if let Some(seen) = seen.take() {
                    seen.awaits_settings.set(Some(cx.waker().clone()));
                }
                let theirs = u32::try_from(driver.current_max_send_streams()).unwrap_or(u32::MAX);
                if limit.replace(ours.min(theirs)) < limit.get() {
                    room.notify_waiters();
                }
                driver.as_mut().poll(cx)
            })
            .await
        });
        let (streams, going_away) = Default::default();
        Ok(Rc::new(Self {
            sender: sender.into(),
            life,
            options: options.http2,
            limits,
            streams,
            max_streams,
            vacancy,
            going_away,
        }))
    }

    pub(super) fn has_room(&self) -> bool {
        self.streams.get() < self.max_streams.get() && !self.life.seen.backlog.fills(&self.options)
    }

    pub(super) fn may_have_lost_trailers(&self) -> bool {
        let frames = self.life.seen.frames.borrow();
        frames.as_ref().is_some_and(|frames| frames.may_have_lost_trailers(self.limits))
    }

    pub(super) fn claim(self: &Rc<Self>) -> Channel {
        self.streams.update(|streams| streams + 1);
        let reused = self.life.requests.get() > 0;
        self.life.count_request();
        Channel::Http2(StreamSlot { connection: self.clone(), reused, behind: false })
    }

    pub(super) fn is_closed(&self) -> bool {
        self.going_away.get() || self.may_have_lost_trailers() || self.sender.borrow().is_closed()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.streams.get() == 0
    }
}

impl StreamSlot {
    pub(super) fn send(
        &self,
        request: Request<Upload>,
    ) -> impl Future<Output = Result<Response<Incoming>, SendError>> {
        let connection = &*self.connection;
        let response = connection.sender.borrow_mut().try_send_request(request);
        response.map_err(|error| {
            let ours = error.error().is_user();
            let error = connection.life.explain(error);
            if !ours && error.failure.cause() == Cause::OriginClosed {
                connection.going_away.set(true);
            }
            error
        })
    }

    /// `None` if the response has nothing more for now.
    pub(super) fn note_read(&mut self, len: Option<usize>) {
        let Http2 { life, options, vacancy, .. } = &*self.connection;
        let backlog = &life.seen.backlog;
        let was_full = backlog.fills(options);
        backlog.passed_on(len.unwrap_or(0));
        if mem::replace(&mut self.behind, len.is_some()) != len.is_some() {
            backlog.count_behind(self.behind);
        }
        if was_full && !backlog.fills(options) {
            vacancy.notify_waiters();
        }
    }
}

impl Drop for StreamSlot {
    fn drop(&mut self) {
        self.note_read(None);
        let connection = &self.connection;
        if !connection.has_room() {
            connection.vacancy.notify_waiters();
        }
        connection.streams.update(|streams| streams - 1);
        if connection.is_idle() {
            connection.life.idle_since.set(Instant::now());
        }
    }
}
