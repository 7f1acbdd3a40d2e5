//! Origins that speak HTTP/1.1 or HTTP/2, whichever a connection opens with.

use std::{io, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Response, Version};
use hyper::{
    body::Incoming,
    server::conn::{http1, http2},
    service::service_fn,
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::{
    io::AsyncBufReadExt,
    sync::{mpsc, oneshot},
};

use crate::{
    Inflow, Origin, OriginBuilder, Outflow, TlsSession,
    body::{Body, header_map, whole},
    message::field,
    origin::Accepted,
    within,
};

/// Well above what a proxy lets through, so that a refusal is always the proxy's.
const MAX_HEADERS: usize = 1000;
const MAX_HEAD_BYTES: u32 = 1 << 20;

/// The head of a request, as the origin got it.
#[derive(Clone, Debug)]
pub struct SeenRequest {
    pub method: String,
    /// The path and query; the whole URL if an HTTP/1.1 request line had one.
    pub target: String,
    /// `Host`, or `:authority`.
    pub host: String,
    pub version: Version,
    pub headers: HeaderMap,
    /// Its connection's place in [`Origin::connections`].
    pub connection: usize,
    pub tls: Option<TlsSession>,
}

/// A request that awaits its response. Dropping it resets the stream or closes the connection.
pub struct Exchange {
    pub request: SeenRequest,
    pub body: Inflow,
    response: Option<oneshot::Sender<Response<Body>>>,
}

impl OriginBuilder {
    /// Reads each request to its end, and answers 200 with its own name.
    pub fn http(self) -> Origin {
        let name = Bytes::from(self.name.clone());
        self.http_script(move |mut exchange| {
            let name = name.clone();
            async move {
                if exchange.body.rest().await.is_ok() {
                    exchange.respond(200, &[], name);
                }
            }
        })
    }

    /// Reads each request to its end, and answers 200 with the same body.
    pub fn mirror(self) -> Origin {
        self.http_script(async |mut exchange| {
            if let Ok(content) = exchange.body.rest().await {
                exchange.respond(200, &[], content.body);
            }
        })
    }

    /// Sends each gRPC message back as it arrives, and ends with `grpc-status: 0`.
    pub fn grpc(self) -> Origin {
        self.http_script(async |mut exchange| {
            let replies = exchange.stream(200, &[("content-type", "application/grpc")]);
            while let Some(prefix) = exchange.body.try_receive(5).await {
                let length = u32::from_be_bytes(prefix[1..].try_into().unwrap());
                let Some(payload) = exchange.body.try_receive(length as usize).await else {
                    return;
                };
                replies.try_send([prefix, payload].concat()).await;
            }
            if exchange.body.rest().await.is_ok() {
                replies.finish_with(&[("grpc-status", "0")]).await;
            }
        })
    }

    /// Runs `script` on each request.
    pub fn http_script<F>(self, script: impl Fn(Exchange) -> F + Send + Sync + 'static) -> Origin
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let script = Arc::new(script);
        self.start(move |accepted| {
            let script = script.clone();
            serve(accepted, move |exchange, _| drop(tokio::spawn(script(exchange))))
        })
    }

    /// Leaves each request to the test, which takes it with [`Origin::next`].
    pub fn manual_http(self) -> Origin<Exchange> {
        self.start(|accepted| serve(accepted, |exchange, test| drop(test.send(exchange))))
    }
}

impl SeenRequest {
    pub fn header(&self, name: &str) -> Option<&str> {
        field(&self.headers, name)
    }

    fn new(head: http::request::Parts, connection: usize, tls: Option<TlsSession>) -> Self {
        let (target, host) = match head.version {
            Version::HTTP_2 => (
                head.uri.path_and_query().map(ToString::to_string),
                head.uri.authority().map(|host| host.as_str()),
            ),
            _ => (Some(head.uri.to_string()), field(&head.headers, "host")),
        };
        Self {
            method: head.method.to_string(),
            target: target.unwrap_or_default(),
            host: host.unwrap_or_default().into(),
            version: head.version,
            headers: head.headers,
            connection,
            tls,
        }
    }
}

impl Exchange {
    pub fn respond(&mut self, status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) {
        self.send(status, headers, whole(body));
    }

    /// Sends a response's head. Its body is for the test to write.
    pub fn stream(&mut self, status: u16, headers: &[(&str, &str)]) -> Outflow {
        let (outflow, body) = Outflow::new();
        self.send(status, headers, body);
        outflow
    }

    /// Waits until the proxy gives up on a request that has no response yet.
    pub async fn cancelled(&mut self) {
        let response = self.response.as_mut().expect("a request without a response");
        within("the request to be cancelled", response.closed()).await;
    }

    fn send(&mut self, status: u16, headers: &[(&str, &str)], body: Body) {
        let mut response = Response::builder().status(status).body(body).unwrap();
        *response.headers_mut() = header_map(headers);
        drop(self.response.take().expect("only one response").send(response));
    }
}

async fn serve<T>(accepted: Accepted<T>, handle: impl Fn(Exchange, &mpsc::UnboundedSender<T>)) {
    let Accepted { mut wire, index, seen, test } = accepted;
    let tls = wire.tls.clone();
    let service = service_fn(move |request: http::Request<Incoming>| {
        let (head, body) = request.into_parts();
        let request = SeenRequest::new(head, index, tls.clone());
        seen.requests.lock().unwrap().push(request.clone());
        let (sender, response) = oneshot::channel();
        handle(Exchange { request, body: Inflow::new(body), response: Some(sender) }, &test);
        async { response.await.map_err(io::Error::other) }
    });

    let preface = wire.fill_buf().await.is_ok_and(|bytes| bytes.starts_with(b"PRI "));
    let io = TokioIo::new(wire);
    // How a connection ended is for the test to judge, from the other side.
    let _ = if preface {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        builder.max_header_list_size(MAX_HEAD_BYTES).serve_connection(io, service).await
    } else {
        http1::Builder::new().max_headers(MAX_HEADERS).serve_connection(io, service).await
    };
}
