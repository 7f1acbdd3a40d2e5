//! An origin that checks each question and answers it, unless it is told to hang.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use bytes::Bytes;
use postern_lab::{Exchange, Inflow, Origin, OriginBuilder, Outflow, TlsSession, Wire};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::watch,
};

use crate::{round::Round, service::Protocol};

/// Where an answer stops.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Point {
    BeforeResponse,
    MidBody,
}

pub(crate) struct Vendor {
    origin: Origin,
    protocol: Protocol,
    state: Arc<State>,
}

struct State {
    hangs: watch::Sender<Option<Point>>,
    hung: AtomicU64,
    corrupted: Arc<AtomicU64>,
}

/// The calls that hang at a vendor. Dropping it releases them.
pub(crate) struct Hanging(Arc<State>);

impl Vendor {
    /// It adds the questions that arrive changed to `corrupted`.
    pub(crate) fn start(at: OriginBuilder, protocol: Protocol, corrupted: Arc<AtomicU64>) -> Self {
        let state = Arc::new(State { hangs: watch::Sender::new(None), hung: 0.into(), corrupted });
        let shared = state.clone();
        let origin = match protocol {
            Protocol::Tcp => at.script(move |wire| serve_stream(wire, shared.clone())),
            _ => at.http_script(move |exchange| serve_request(exchange, protocol, shared.clone())),
        };
        Self { origin, protocol, state }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.origin.address
    }

    pub(crate) fn hang(&self, point: Point) -> Hanging {
        self.state.hung.store(0, Relaxed);
        self.state.hangs.send_replace(Some(point));
        Hanging(self.state.clone())
    }

    /// Closes its port and its connections, as the end of a process does.
    pub(crate) async fn die(&mut self) {
        self.origin.stop().await;
    }

    pub(crate) async fn restart(&mut self, at: OriginBuilder) {
        self.die().await;
        *self = Self::start(at.at(self.address()), self.protocol, self.state.corrupted.clone());
    }

    pub(crate) fn last_session(&self) -> Option<TlsSession> {
        self.origin.connections().pop()?.tls
    }

    pub(crate) fn tidy(&self) {
        self.origin.forget_requests();
    }
}

impl Hanging {
    pub(crate) fn has_caught_a_call(&self) -> bool {
        self.0.hung.load(Relaxed) > 0
    }

    /// Resets them. Later ones are answered again.
    pub(crate) fn release(&self) {
        self.0.hangs.send_replace(None);
    }
}

impl Drop for Hanging {
    fn drop(&mut self) {
        self.release();
    }
}

async fn serve_stream(mut wire: Wire, state: Arc<State>) {
    while let Some(round) = state.question(&mut wire).await {
        let (bytes, is_whole) = state.answer(round);
        if wire.try_send(bytes).await.is_err() {
            return;
        }
        if !is_whole {
            state.hang().await;
            return wire.reset();
        }
    }
    let _ = wire.shutdown().await;
}

async fn serve_request(mut exchange: Exchange, protocol: Protocol, state: Arc<State>) {
    let mut response: Option<Outflow> = None;
    while let Some(round) = state.question(&mut exchange.body).await {
        if protocol != Protocol::Grpc && !state.ends_here(&mut exchange.body).await {
            return;
        }
        let (bytes, is_whole) = state.answer(round);
        if !bytes.is_empty() {
            let body = response.get_or_insert_with(|| match protocol {
                Protocol::Grpc => exchange.stream(200, &[("content-type", "application/grpc")]),
                _ if round.states_length() => {
                    exchange.stream(200, &[("content-length", &round.answer().len().to_string())])
                }
                _ => exchange.stream(200, &[]),
            });
            body.try_send(bytes).await;
        }
        if !is_whole {
            state.hang().await;
            if let Some(body) = response {
                body.abort().await;
            }
            return;
        }
        if protocol != Protocol::Grpc {
            return;
        }
    }
    if let Some(body) = response {
        match state.ends_here(&mut exchange.body).await {
            true => body.finish_with(&[("grpc-status", "0")]).await,
            false => body.abort().await,
        }
    }
}

impl State {
    /// `None` if the stream ends first, or the question is not as it was sent.
    async fn question(&self, source: &mut impl Source) -> Option<Round> {
        let head = source.next(Round::HEAD).await?;
        let round = Round::announced_by(&head)?;
        let mut expected = round.question();
        let is_sound = head == expected.split_to(Round::HEAD)
            && source.next(expected.len()).await? == expected;
        self.corrupted.fetch_add((!is_sound).into(), Relaxed);
        is_sound.then_some(round)
    }

    async fn ends_here(&self, body: &mut Inflow) -> bool {
        let Ok(rest) = body.rest().await else { return false };
        self.corrupted.fetch_add((!rest.body.is_empty()).into(), Relaxed);
        rest.body.is_empty()
    }

    /// As much of the answer as is to be sent, and whether that is all of it.
    fn answer(&self, round: Round) -> (Bytes, bool) {
        let answer = round.answer();
        match *self.hangs.borrow() {
            None => (answer, true),
            Some(Point::MidBody) => (answer.slice(..answer.len() / 2), false),
            Some(Point::BeforeResponse) => (Bytes::new(), false),
        }
    }

    async fn hang(&self) {
        self.hung.fetch_add(1, Relaxed);
        let _ = self.hangs.subscribe().wait_for(Option::is_none).await;
    }
}

trait Source {
    async fn next(&mut self, length: usize) -> Option<Bytes>;
}

impl Source for Inflow {
    async fn next(&mut self, length: usize) -> Option<Bytes> {
        self.try_receive(length).await
    }
}

impl Source for Wire {
    async fn next(&mut self, length: usize) -> Option<Bytes> {
        let mut bytes = vec![0; length];
        self.read_exact(&mut bytes).await.ok().map(|_| bytes.into())
    }
}
