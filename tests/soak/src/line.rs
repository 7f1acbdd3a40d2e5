//! A caller's connection to a service, on which it asks questions and checks the answers.

use std::{cell::Cell, error::Error, io, iter, time::Duration};

use bytes::Bytes;
use postern_lab::{Call, Caller, Client, Inflow, Outflow, Reply, Request, Wire};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use crate::{round::Round, service::Protocol};

/// A slower answer is a failure. It is below the lab's own deadline, which panics.
pub(crate) const PATIENCE: Duration = Duration::from_secs(25);

/// How a call went wrong, as its caller saw it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mishap {
    /// A reply of the proxy's own, with the error type of its `Proxy-Status`.
    Refused {
        status: u16,
        error: Option<String>,
    },
    /// The connection or the stream ended, and the caller can tell that it has no answer.
    Broken(String),
    /// A part of the answer came, and then a proper end.
    LooksWhole,
    Corrupted,
    Unanswered,
}

/// How a caller reaches one service.
#[derive(Clone)]
pub(crate) struct Way {
    pub caller: Caller,
    pub protocol: Protocol,
    pub host: String,
    /// Whether a TCP stream begins with `CONNECT`.
    pub tunnels: bool,
}

pub(crate) enum Line {
    Http { client: Client, url: String },
    Grpc(Box<GrpcStream>),
    Tcp(Wire),
}

pub(crate) struct GrpcStream {
    questions: Outflow,
    call: Call,
    answers: Option<Inflow>,
    client: Client,
}

impl Mishap {
    /// Whether a call to a service that is really at fault may end so.
    pub(crate) fn is_honest(&self) -> bool {
        matches!(self, Self::Refused { .. } | Self::Broken(_))
    }
}

impl Way {
    /// One round, on a connection of its own.
    pub(crate) async fn call(&self, round: Round) -> Result<(), Mishap> {
        let mut line = self.open().await?;
        line.ask(&[round]).await?;
        line.close().await
    }

    pub(crate) async fn open(&self) -> Result<Line, Mishap> {
        let url = format!("http://{}/soak.Vendor/Ask", self.host);
        patiently(async {
            Ok(match self.protocol {
                Protocol::Http1 => Line::Http { client: self.caller.try_client().await?, url },
                Protocol::Http2 => {
                    Line::Http { client: self.caller.http2().try_client().await?, url }
                }
                Protocol::Grpc => {
                    let mut client = self.caller.http2().try_client().await?;
                    let (questions, call) = client.stream(Request::grpc(&url)).await;
                    Line::Grpc(GrpcStream { questions, call, answers: None, client }.into())
                }
                Protocol::Tcp => Line::Tcp(self.stream().await?),
            })
        })
        .await
    }

    async fn stream(&self) -> Result<Wire, Mishap> {
        let mut wire = self.caller.try_connect().await?;
        if self.tunnels {
            let target = format!("{}:{}", self.host, self.protocol.port());
            wire.try_send(format!("CONNECT {target} HTTP/1.1\r\nhost: {target}\r\n\r\n")).await?;
            let head = wire.receive_until("\r\n\r\n").await.ok_or(broken("no reply to CONNECT"))?;
            let status = head.split(' ').nth(1).and_then(|status| status.parse().ok());
            if status != Some(200) {
                let error = head.split([';', ' ', '\r']).find_map(|it| it.strip_prefix("error="));
                let error = error.map(String::from);
                return Err(Mishap::Refused { status: status.unwrap_or_default(), error });
            }
        }
        Ok(wire)
    }
}

impl Line {
    /// Over HTTP/2 the rounds are in flight together, and otherwise there must be only one.
    pub(crate) async fn ask(&mut self, rounds: &[Round]) -> Result<(), Mishap> {
        self.ask_watched(rounds, &Cell::new(false)).await
    }

    /// Sets `halfway` when the first half of an answer has come.
    pub(crate) async fn ask_watched(
        &mut self,
        rounds: &[Round],
        halfway: &Cell<bool>,
    ) -> Result<(), Mishap> {
        patiently(async {
            let mut calls = Vec::new();
            for &round in rounds {
                match self {
                    Self::Http { client, url } => calls.push(post(client, url, round).await),
                    Self::Grpc(stream) => stream.ask(round, halfway).await?,
                    Self::Tcp(wire) => ask_stream(wire, round, halfway).await?,
                }
            }
            for (call, round) in iter::zip(calls, rounds) {
                read_response(call, round.answer(), halfway).await?;
            }
            Ok(())
        })
        .await
    }

    /// Ends the sending side, and expects a proper end with nothing before it.
    pub(crate) async fn close(self) -> Result<(), Mishap> {
        patiently(async {
            match self {
                Self::Http { .. } => Ok(()),
                Self::Grpc(stream) => stream.close().await,
                Self::Tcp(mut wire) => {
                    wire.shutdown().await?;
                    compare(&wire.receive_all().await?, &[])
                }
            }
        })
        .await
    }

    /// Waits until the proxy ends it.
    pub(crate) async fn ended(self) -> Result<(), Mishap> {
        patiently(async {
            match self {
                Self::Http { mut client, .. } => client.closed().await,
                Self::Grpc(mut stream) => match &mut stream.answers {
                    Some(answers) => drop(answers.rest().await),
                    None => stream.client.closed().await,
                },
                Self::Tcp(mut wire) => drop(wire.closed().await),
            }
            Ok(())
        })
        .await
    }
}

async fn post(client: &mut Client, url: &str, round: Round) -> Call {
    if round.states_length() {
        return client.start(Request::post(url).body(round.question())).await;
    }
    let (body, call) = client.stream(Request::post(url)).await;
    body.try_send(round.question()).await;
    call
}

async fn read_response(mut call: Call, answer: Bytes, halfway: &Cell<bool>) -> Result<(), Mishap> {
    let mut body = accepted(call.try_head().await?)?;
    let (first, second) = answer.split_at(answer.len() / 2);
    compare(&body.try_receive(first.len()).await.ok_or(broken("the body ended early"))?, first)?;
    halfway.set(true);
    compare(&body.rest().await?.body, second)
}

async fn ask_stream(wire: &mut Wire, round: Round, halfway: &Cell<bool>) -> Result<(), Mishap> {
    wire.try_send(round.question()).await?;
    let answer = round.answer();
    let (first, second) = answer.split_at(answer.len() / 2);
    let mut received = vec![0; first.len()];
    wire.read_exact(&mut received).await?;
    compare(&received, first)?;
    halfway.set(true);
    received.clear();
    wire.take(second.len() as u64).read_to_end(&mut received).await?;
    compare(&received, second)
}

impl GrpcStream {
    async fn ask(&mut self, round: Round, halfway: &Cell<bool>) -> Result<(), Mishap> {
        self.questions.try_send(round.question()).await;
        let answers = match &mut self.answers {
            Some(answers) => answers,
            unset => unset.insert(accepted(self.call.try_head().await?)?),
        };
        let answer = round.answer();
        for half in <[_; 2]>::from(answer.split_at(answer.len() / 2)) {
            let Some(received) = answers.try_receive(half.len()).await else {
                return grpc_end(answers).await.and(Err(Mishap::LooksWhole));
            };
            compare(&received, half)?;
            halfway.set(true);
        }
        Ok(())
    }

    async fn close(self) -> Result<(), Mishap> {
        self.questions.finish();
        let Some(mut answers) = self.answers else { return Ok(()) };
        compare(&grpc_end(&mut answers).await?, &[])
    }
}

/// What is left of a stream that ends with success.
async fn grpc_end(answers: &mut Inflow) -> Result<Bytes, Mishap> {
    let rest = answers.rest().await?;
    match rest.trailers.get("grpc-status") {
        Some(status) if status == "0" => Ok(rest.body),
        status => Err(Mishap::Broken(format!("the stream ended with grpc-status {status:?}"))),
    }
}

fn accepted((head, body): (Reply, Inflow)) -> Result<Inflow, Mishap> {
    if head.status == 200 && head.header("grpc-status").is_none() {
        return Ok(body);
    }
    Err(Mishap::Refused { status: head.status, error: head.proxy_error().map(String::from) })
}

/// For bytes that came to a proper end.
fn compare(received: &[u8], expected: &[u8]) -> Result<(), Mishap> {
    match expected.strip_prefix(received) {
        Some([]) => Ok(()),
        Some(_) => Err(Mishap::LooksWhole),
        None => Err(Mishap::Corrupted),
    }
}

async fn patiently<T>(step: impl Future<Output = Result<T, Mishap>>) -> Result<T, Mishap> {
    timeout(PATIENCE, step).await.unwrap_or(Err(Mishap::Unanswered))
}

fn broken(how: &str) -> Mishap {
    Mishap::Broken(how.into())
}

impl From<io::Error> for Mishap {
    fn from(error: io::Error) -> Self {
        let chain = iter::successors(Some(&error as &dyn Error), |&error| error.source());
        Self::Broken(Vec::from_iter(chain.map(ToString::to_string)).join(": "))
    }
}

#[cfg(test)]
mod tests;
