//! HTTP bodies that a test writes and reads piece by piece.

use std::io;

use bytes::{BufMut, Bytes, BytesMut};
use futures_util::stream;
use http::{HeaderMap, HeaderName};
use http_body_util::{BodyExt, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{Body as _, Frame, Incoming};
use tokio::sync::mpsc;

use crate::within;

pub(crate) type Body = UnsyncBoxBody<Bytes, io::Error>;

/// A body being sent. Dropping it ends the body normally.
pub struct Outflow(mpsc::Sender<io::Result<Frame<Bytes>>>);

/// A body being received.
pub struct Inflow {
    body: Incoming,
    unread: BytesMut,
    trailers: HeaderMap,
}

/// A body that has ended.
#[derive(Clone, Debug, Default)]
pub struct Content {
    pub body: Bytes,
    pub trailers: HeaderMap,
}

impl Outflow {
    pub(crate) fn new() -> (Self, Body) {
        let (sender, mut frames) = mpsc::channel(1);
        let frames = stream::poll_fn(move |cx| frames.poll_recv(cx));
        (Self(sender), StreamBody::new(frames).boxed_unsync())
    }

    /// Waits while the peer applies backpressure.
    pub async fn send(&self, data: impl Into<Bytes>) {
        assert!(self.try_send(data).await, "the body's receiver is gone");
    }

    /// Whether the stream was still there to take it.
    pub async fn try_send(&self, data: impl Into<Bytes>) -> bool {
        within("the peer to read", self.0.send(Ok(Frame::data(data.into())))).await.is_ok()
    }

    pub fn finish(self) {}

    /// Over HTTP/1.1, only fields that the head's `trailer` header names are sent.
    pub async fn finish_with(self, trailers: &[(&str, &str)]) {
        let frame = Frame::trailers(header_map(trailers));
        within("the peer to read", self.0.send(Ok(frame))).await.expect("sending trailers");
    }

    /// Resets the HTTP/2 stream, or closes the HTTP/1.1 connection.
    pub async fn abort(self) {
        let _ = within("the peer to read", self.0.send(Err(io::Error::other("aborted")))).await;
    }

    /// Waits until the stream has been torn down from the other end.
    pub async fn cancelled(&self) {
        within("the stream to be cancelled", self.0.closed()).await;
    }
}

impl Inflow {
    pub(crate) fn new(body: Incoming) -> Self {
        Self { body, unread: BytesMut::new(), trailers: HeaderMap::new() }
    }

    pub async fn receive(&mut self, length: usize) -> Bytes {
        self.try_receive(length).await.expect("the body ended early")
    }

    /// `None` if the body ends or breaks first.
    pub async fn try_receive(&mut self, length: usize) -> Option<Bytes> {
        while self.unread.len() < length {
            within("more of the body", self.fill()).await.ok().filter(|more| *more)?;
        }
        Some(self.unread.split_to(length).freeze())
    }

    /// All that is still to come, or an error if the body was cut short.
    pub async fn rest(&mut self) -> io::Result<Content> {
        while within("the end of the body", self.fill()).await? {}
        Ok(Content { body: self.unread.split().freeze(), trailers: self.trailers.clone() })
    }

    /// Whether the end is already known, as it is when an HTTP/2 head ends its stream.
    pub fn has_ended(&self) -> bool {
        self.body.is_end_stream()
    }

    /// Takes one frame, unless the body has ended.
    async fn fill(&mut self) -> io::Result<bool> {
        let Some(frame) = self.body.frame().await else { return Ok(false) };
        match frame.map_err(io::Error::other)?.into_data() {
            Ok(data) => self.unread.extend_from_slice(&data),
            Err(frame) => self.trailers = frame.into_trailers().unwrap(),
        }
        Ok(true)
    }
}

/// `payload` with gRPC's five-byte prefix.
pub fn grpc_message(payload: impl AsRef<[u8]>) -> Bytes {
    let mut message = BytesMut::new();
    message.put_u8(0);
    message.put_u32(payload.as_ref().len().try_into().unwrap());
    message.put_slice(payload.as_ref());
    message.freeze()
}

/// Bytes without a pattern, so that any loss, repeat or swap shows. The same for the same seed.
pub fn noise(length: usize, seed: u64) -> Bytes {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes.into()
}

pub(crate) fn whole(bytes: impl Into<Bytes>) -> Body {
    Full::new(bytes.into()).map_err(io::Error::other).boxed_unsync()
}

pub(crate) fn header_map(fields: &[(&str, &str)]) -> HeaderMap {
    let parse = |(name, value): &(&str, &str)| {
        (name.parse::<HeaderName>().unwrap(), value.parse().unwrap())
    };
    fields.iter().map(parse).collect()
}
