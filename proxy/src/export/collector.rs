//! Posts batches to a collector's cluster, one at a time. A batch that fails is not sent again.

use std::{error::Error, sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderValue, Method, Request, Response, Uri,
    header::{HOST, USER_AGENT},
};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::TokioIo;
use tokio::{
    task::{JoinSet, spawn_local},
    time::{sleep, timeout},
};

use super::{Condition, Envelope};
use crate::{
    config::{Collector, Labels, UpstreamProtocol},
    net::LocalExecutor,
    observe::Drain,
    upstream::{Host, Slot},
};

/// How long a batch waits for more entries, unless many are waiting already.
const LINGER: Duration = Duration::from_millis(200);

/// Connections are kept for this many of a cluster's hosts.
const MAX_CONNECTIONS: usize = 8;

/// Replies are empty, or a line on what was refused.
const MAX_REPLY_BYTES: usize = 1 << 20;

const AGENT: &str = concat!("postern/", env!("CARGO_PKG_VERSION"));

type Outcome<T> = Result<T, Box<dyn Error + Send + Sync>>;

struct Exporter {
    config: Collector,
    envelope: Envelope,
    slot: Arc<Slot>,
    /// The least recently used comes first.
    idle: Vec<Connection>,
}

pub(super) fn start(config: Collector, envelope: Envelope, slot: Arc<Slot>, drain: Drain) {
    spawn_local(Exporter { config, envelope, slot, idle: Vec::new() }.run(drain));
}

impl Exporter {
    async fn run(mut self, mut drain: Drain) {
        let mut condition = Condition::default();
        while let Some(mut batch) = drain.begin().await {
            if !drain.is_busy() {
                sleep(LINGER).await;
            }
            drain.fill(&mut batch);
            let limit = self.config.timeout;
            let outcome = timeout(limit, self.post(&batch.entries)).await;
            let outcome = outcome.unwrap_or_else(|_| Err(format!("no reply in {limit:?}").into()));
            batch.delivered = condition.note(&self.slot.name, outcome);
        }
    }

    async fn post(&mut self, entries: &[Vec<u8>]) -> Outcome<()> {
        let host = self.slot.get()?.pick(&Labels::new(), None).await?;
        // A connection that alone holds its host leads to one that has left the cluster.
        self.idle.retain(|idle| idle.is_open() && Arc::strong_count(&idle.host) > 1);
        let mut connection = match self.idle.iter().position(|it| Arc::ptr_eq(&it.host, &host)) {
            Some(index) => self.idle.remove(index),
            None => Connection::open(host, self.config.grpc).await?,
        };
        let request = self.request(entries, &connection)?;
        let (head, body) = connection.send(request).await?.into_parts();
        let body = Limited::new(body, MAX_REPLY_BYTES).collect().await?;
        if self.idle.len() == MAX_CONNECTIONS {
            self.idle.remove(0);
        }
        self.idle.push(connection);

        match body.trailers().unwrap_or(&head.headers).get("grpc-status") {
            _ if !head.status.is_success() => Err(format!("the reply is {}", head.status).into()),
            Some(status) if status != "0" => Err(format!("grpc-status is {status:?}").into()),
            None if self.config.grpc => Err("the reply has no grpc-status".into()),
            _ => Ok(()),
        }
    }

    fn request(&self, entries: &[Vec<u8>], over: &Connection) -> Outcome<Request<Full<Bytes>>> {
        let Collector { authority, path, grpc, headers, .. } = &self.config;
        let mut headers = headers.clone();
        headers.entry(USER_AGENT).or_insert(HeaderValue::from_static(AGENT));
        let body = self.envelope.wrap(entries, *grpc, &mut headers);
        let mut uri = Uri::builder().path_and_query(path.clone());
        match over.sender {
            Sender::Http1(_) => drop(headers.insert(HOST, authority.as_str().parse()?)),
            Sender::Http2(_) => {
                let scheme = if over.host.uses_tls() { "https" } else { "http" };
                uri = uri.scheme(scheme).authority(authority.clone());
            }
        }
        let mut request =
            Request::builder().method(Method::POST).uri(uri.build()?).body(body.into())?;
        *request.headers_mut() = headers;
        Ok(request)
    }
}

struct Connection {
    host: Arc<Host>,
    sender: Sender,
    /// Dropping it closes the connection.
    _driver: JoinSet<hyper::Result<()>>,
}

enum Sender {
    Http1(http1::SendRequest<Full<Bytes>>),
    Http2(http2::SendRequest<Full<Bytes>>),
}

impl Connection {
    async fn open(host: Arc<Host>, grpc: bool) -> Outcome<Self> {
        let mut driver = JoinSet::new();
        let sender = if grpc || host.http().protocol == UpstreamProtocol::Http2 {
            let io = TokioIo::new(host.connect(&["h2"]).await?);
            let (sender, connection) = http2::handshake(LocalExecutor, io).await?;
            driver.spawn_local(connection);
            Sender::Http2(sender)
        } else {
            let (sender, connection) =
                http1::handshake(TokioIo::new(host.connect(&[]).await?)).await?;
            driver.spawn_local(connection);
            Sender::Http1(sender)
        };
        Ok(Self { host, sender, _driver: driver })
    }

    fn is_open(&self) -> bool {
        match &self.sender {
            Sender::Http1(sender) => !sender.is_closed(),
            Sender::Http2(sender) => !sender.is_closed(),
        }
    }

    async fn send(&mut self, request: Request<Full<Bytes>>) -> hyper::Result<Response<Incoming>> {
        match &mut self.sender {
            Sender::Http1(sender) => {
                sender.ready().await?;
                sender.send_request(request).await
            }
            Sender::Http2(sender) => sender.send_request(request).await,
        }
    }
}
