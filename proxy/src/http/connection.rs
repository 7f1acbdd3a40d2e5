//! Runs hyper over one caller's connection, under its session's deadlines.

use std::{
    convert::Infallible,
    error::Error,
    future::poll_fn,
    mem,
    pin::{Pin, pin},
    rc::Rc,
    task::Poll,
    time::Duration,
};

use bytes::Bytes;
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::{HttpService, service_fn},
};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{
    Session,
    exchange::Ticket,
    handler,
    reply::Reply,
    session::{MOST_EARLY_RESETS, StreamSpawner, Traffic},
};
use crate::{
    config::Codec,
    net::{Cause, Coalesced, Failure, http_limits},
    observe::Metered,
    tls::Stream,
};

const HTTP2_PREFACE: &[u8] = b"PRI * HTTP/2.0";

/// Closing a socket with unread input resets it, which can destroy a reply that the caller has not
/// read yet. So input is discarded for up to this long first, as in Envoy.
const LINGER: Duration = Duration::from_secs(1);

const HEAD_TIMEOUT_REPLY: &[u8] = b"HTTP/1.1 408 Request Timeout\r\n\
    connection: close\r\ncontent-length: 22\r\ncontent-type: text/plain\r\n\
    proxy-status: postern; error=http_request_error\r\n\r\nrequest header timeout";

/// Gives the stream back if a `CONNECT` or an upgrade has ended HTTP on it.
pub(crate) async fn serve(
    mut stream: Stream,
    session: &Rc<Session>,
) -> Result<Option<Stream>, Failure> {
    let codec = session.service().options.codec;
    let http2 = match (codec, stream.protocol()) {
        (Codec::Http2, _) | (Codec::Auto, Some(b"h2")) => true,
        (Codec::Http1, _) | (Codec::Auto, Some(b"http/1.1")) => false,
        (Codec::Auto, _) => match Box::pin(starts_with_preface(&mut stream, session)).await? {
            Some(http2) => http2,
            None => return Ok(None),
        },
    };
    let io = Metered { io: stream, meter: session.start(http2) };
    match http2 {
        true => Box::pin(serve_http2(io, session)).await.map(|()| None),
        false => Box::pin(serve_http1(io, session)).await,
    }
}

/// `None` if the connection ends first.
async fn starts_with_preface(
    stream: &mut Stream,
    session: &Session,
) -> Result<Option<bool>, Failure> {
    let mut seen = Vec::new();
    while seen.len() < HTTP2_PREFACE.len() && HTTP2_PREFACE.starts_with(&seen) {
        // The whole of a usual first request, so that it costs no second system call.
        seen.reserve(1024);
        let len = {
            let mut read = pin!(stream.read_buf(&mut seen));
            poll_fn(|cx| match session.supervise(cx)? {
                true => Poll::Ready(Ok(0)),
                false => read
                    .as_mut()
                    .poll(cx)
                    .map_err(|error| Failure::from_error(Cause::CallerClosed, &error)),
            })
            .await?
        };
        if len == 0 {
            return Ok(None);
        }
        if HTTP2_PREFACE.starts_with(&seen) {
            session.scan(seen.get(seen.len() - len..).unwrap_or_default());
        }
    }
    let http2 = seen.starts_with(HTTP2_PREFACE);
    stream.unread(seen);
    Ok(Some(http2))
}

async fn serve_http1(
    mut io: Metered<Stream, Traffic>,
    session: &Rc<Session>,
) -> Result<Option<Stream>, Failure> {
    // hyper keeps 16 KiB of buffers, so it has the connection only while there is work on it.
    let (outcome, unread) = loop {
        let connection =
            http1_builder(session).serve_connection(TokioIo::new(io), handler(session));
        let mut connection = Box::new(connection);
        let ended = {
            let finish = http1::Connection::graceful_shutdown;
            let mut driving = pin!(drive(session, Pin::new(&mut *connection), finish));
            poll_fn(|cx| match driving.as_mut().poll(cx) {
                Poll::Pending if session.is_at_rest() => Poll::Ready(None),
                polled => polled.map(Some),
            })
            .await
        };
        let unread;
        (io, unread) = take_apart(*connection);
        match ended {
            Some(outcome) => break (outcome, unread),
            // Between requests, only empty lines can have been left unread.
            None => drop(unread),
        }
        until_woken().await;
    };
    let mut stream = io.io;
    if outcome.is_ok() && session.has_switched() {
        stream.unread(unread.into());
        return Ok(Some(stream));
    }
    Box::pin(close(stream, &outcome, session)).await;
    outcome.map(|()| None)
}

async fn close(mut stream: Stream, outcome: &Result<(), Failure>, session: &Session) {
    let farewell = match outcome.as_ref().map_err(Failure::cause) {
        Ok(()) | Err(Cause::BadRequest) => &[][..],
        Err(Cause::CallerTimeout) => HEAD_TIMEOUT_REPLY,
        Err(_) => {
            // To an HTTP/1.0 caller, an ordinary close would make a cut response look whole.
            if session.has_served_http10() {
                stream.socket().reset_on_close();
            }
            return;
        }
    };
    let linger = async {
        if !farewell.is_empty() {
            stream.write_all(farewell).await?;
        }
        stream.shutdown().await?;
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    let _closed_or_not = timeout(LINGER, linger).await;
}

fn take_apart<S: HttpService<Incoming, ResBody = Reply, Error = Infallible>>(
    connection: http1::Connection<TokioIo<Metered<Stream, Traffic>>, S>,
) -> (Metered<Stream, Traffic>, Bytes) {
    let parts = connection.into_parts();
    (parts.io.into_inner(), parts.read_buf)
}

/// For a task that has left its waker with all that it waits for.
async fn until_woken() {
    let mut has_waited = false;
    poll_fn(|_| if mem::replace(&mut has_waited, true) { Poll::Ready(()) } else { Poll::Pending })
        .await
}

async fn serve_http2(io: Metered<Stream, Traffic>, session: &Rc<Session>) -> Result<(), Failure> {
    let io = TokioIo::new(Coalesced::new(io));
    let connection = http2_builder(session).serve_connection(io, handler(session));
    drive(session, pin!(connection), http2::Connection::graceful_shutdown).await
}

fn handler(
    session: &Rc<Session>,
) -> impl HttpService<Incoming, ResBody = Reply, Error = Infallible, Future: 'static> + Unpin + use<>
{
    let session = session.clone();
    service_fn(move |request| {
        let ticket = Ticket::new(&session, &request);
        handler::handle(request, ticket)
    })
}

async fn drive<C: Future<Output = hyper::Result<()>>>(
    session: &Session,
    mut connection: Pin<&mut C>,
    finish: impl FnOnce(Pin<&mut C>),
) -> Result<(), Failure> {
    let mut finish = Some(finish);
    poll_fn(|cx| {
        if session.supervise(cx)?
            && let Some(finish) = finish.take()
        {
            finish(connection.as_mut());
        }
        connection.as_mut().poll(cx).map_err(|error| explain(session, &error))
    })
    .await
}

fn explain(session: &Session, error: &hyper::Error) -> Failure {
    let http2 = error.source().and_then(|source| source.downcast_ref::<h2::Error>());
    if error.is_parse() || http2.is_some_and(h2::Error::is_library) {
        session.service().stats.downstream_cx_protocol_error.inc();
        return Failure::from_error(Cause::BadRequest, error);
    }
    // A response that broke off has been logged with its own cause.
    Failure::from_error(Cause::CallerClosed, error)
}

fn http1_builder(session: &Session) -> http1::Builder {
    let limits = session.limits();
    let mut builder = http1::Builder::new();
    builder
        .half_close(session.service().options.http1.half_close)
        // The session times request heads, from their first byte rather than from the last response.
        .header_read_timeout(None)
        .max_header_size(limits.bytes as usize)
        .max_buf_size(limits.http1_buffer());
    if let Some(count) = limits.http1_headers() {
        builder.max_headers(count);
    }
    builder
}

fn http2_builder(session: &Rc<Session>) -> http2::Builder<StreamSpawner> {
    let options = session.service().options.http2;
    let mut builder = http2::Builder::new(StreamSpawner(session.clone()));
    builder
        .max_concurrent_streams(options.max_streams)
        .max_pending_accept_reset_streams(MOST_EARLY_RESETS as usize)
        .initial_stream_window_size(options.stream_window)
        .initial_connection_window_size(options.connection_window)
        .max_send_buf_size(http_limits::HTTP2_SEND_BUFFER)
        .max_header_list_size(session.limits().http2_header_list());
    if let Some(keepalive) = options.keepalive {
        builder
            .timer(TokioTimer::new())
            .keep_alive_interval(keepalive.interval)
            .keep_alive_timeout(keepalive.timeout);
    }
    builder
}
