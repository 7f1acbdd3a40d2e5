//! One bidirectional gRPC call on an HTTP/2 connection of its own.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;
use std::{io, iter};

use http::Uri;
use http::uri::{PathAndQuery, Scheme};
use hyper::body::Incoming;
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use prost::Message;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{mpsc, oneshot};
use tokio_stream::wrappers::ReceiverStream;
use tokio_util::io::InspectReader;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::metadata::MetadataMap;
use tonic::{Extensions, Status, Streaming};
use tonic_prost::ProstCodec;

use crate::settings::{Settings, TokenError};

/// Twice the 64 MiB that a very large mesh needs.
const MAX_RESPONSE_BYTES: usize = 128 << 20;

/// A 64 MiB response takes a few round trips, where HTTP/2's default window takes a thousand.
const WINDOW_BYTES: u32 = 16 << 20;

/// Far more than a server that reads at all leaves waiting.
const UNSENT_REQUESTS: usize = 4096;

type BoxFuture<T> = Pin<Box<dyn Future<Output = T> + Send>>;

#[derive(Debug, thiserror::Error)]
pub(crate) enum TransportError {
    #[error(transparent)]
    Token(#[from] TokenError),
    #[error("invalid authority: {0}")]
    Authority(#[from] http::Error),
    #[error("cannot connect: {0}")]
    Connect(#[from] io::Error),
    #[error("cannot connect: no answer within {0:?}")]
    Timeout(Duration),
    #[error("cannot start HTTP/2: {}", with_causes(.0))]
    Handshake(#[from] hyper::Error),
    #[error("the server closed the connection without a word of HTTP/2")]
    HungUp,
    #[error("{}", describe(.0))]
    Status(#[from] Status),
    #[error("the server ended the stream")]
    Finished,
    #[error("the server is not reading requests")]
    Backlog,
}

/// An HTTP/2 connection on which the server has spoken. It closes when its call is dropped.
pub(crate) struct Connection(http2::SendRequest<Body>);

impl Connection {
    pub(crate) async fn open<S>(
        connecting: impl Future<Output = io::Result<S>>,
        settings: &Settings,
    ) -> Result<Self, TransportError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let opening = async { Self::handshake(connecting.await?, settings).await };
        let limit = settings.connect_timeout;
        tokio::time::timeout(limit, opening).await.map_err(|_| TransportError::Timeout(limit))?
    }

    async fn handshake<S>(socket: S, settings: &Settings) -> Result<Self, TransportError>
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        // hyper's handshake does not wait for the server, and gRPC servers hold back their response
        // headers until they have a message. The first bytes are the only early sign of life.
        let (greet, greeting) = oneshot::channel();
        let mut greet = Some(greet);
        let socket = InspectReader::new(socket, move |bytes| {
            if let Some(greet) = greet.take_if(|_| !bytes.is_empty()) {
                let _ = greet.send(());
            }
        });

        let (sender, connection) = http2::Builder::new(TokioExecutor::new())
            .timer(TokioTimer::new())
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .keep_alive_interval(settings.keepalive_interval)
            .keep_alive_timeout(settings.keepalive_timeout)
            .keep_alive_while_idle(true)
            .handshake(TokioIo::new(socket))
            .await?;
        let connection = tokio::spawn(connection);

        if greeting.await.is_ok() {
            return Ok(Self(sender));
        }
        match connection.await {
            Ok(Err(error)) => Err(error.into()),
            _ => Err(TransportError::HungUp),
        }
    }
}

impl tonic::codegen::Service<http::Request<Body>> for Connection {
    type Response = http::Response<Incoming>;
    type Error = hyper::Error;
    type Future = BoxFuture<hyper::Result<Self::Response>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<hyper::Result<()>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: http::Request<Body>) -> Self::Future {
        Box::pin(self.0.send_request(request))
    }
}

/// A call that takes requests from the start, before the server has sent its headers.
pub(crate) struct Call<Request, Response> {
    requests: mpsc::Sender<Request>,
    responses: Responses<Response>,
}

enum Responses<T> {
    Awaited(BoxFuture<Result<tonic::Response<Streaming<T>>, Status>>),
    Flowing(Box<Streaming<T>>),
}

impl<Request, Response> Call<Request, Response>
where
    Request: Message + 'static,
    Response: Message + Default + 'static,
{
    pub(crate) fn start(
        connection: Connection,
        method: &'static str,
        settings: &Settings,
    ) -> Result<Self, TransportError> {
        let origin = Uri::builder()
            .scheme(if settings.secure { Scheme::HTTPS } else { Scheme::HTTP })
            .authority(settings.authority.clone())
            .path_and_query("/")
            .build()?;
        let mut grpc =
            Grpc::with_origin(connection, origin).max_decoding_message_size(MAX_RESPONSE_BYTES);

        let (requests, outgoing) = mpsc::channel(UNSENT_REQUESTS);
        let metadata = MetadataMap::from_headers(settings.headers()?);
        let request =
            tonic::Request::from_parts(metadata, Extensions::new(), ReceiverStream::new(outgoing));
        let responses = Responses::Awaited(Box::pin(async move {
            grpc.ready().await.map_err(|error| Status::from_error(error.into()))?;
            grpc.streaming(request, PathAndQuery::from_static(method), ProstCodec::default()).await
        }));
        Ok(Self { requests, responses })
    }

    pub(crate) fn send(&self, request: Request) -> Result<(), TransportError> {
        match self.requests.try_send(request) {
            Err(TrySendError::Full(_)) => Err(TransportError::Backlog),
            // If the call is over, `receive` is about to say why.
            Ok(()) | Err(TrySendError::Closed(_)) => Ok(()),
        }
    }

    /// The next response. Cancelling the wait loses nothing; an error is final.
    pub(crate) async fn receive(&mut self) -> Result<Response, TransportError> {
        loop {
            match &mut self.responses {
                Responses::Awaited(headers) => {
                    self.responses = Responses::Flowing(Box::new(headers.await?.into_inner()));
                }
                Responses::Flowing(stream) => {
                    return stream.message().await?.ok_or(TransportError::Finished);
                }
            }
        }
    }
}

/// A status as one line, with the server's text quoted and without its metadata.
fn describe(status: &Status) -> String {
    match status.source() {
        Some(cause) => format!("the connection failed: {}", with_causes(cause)),
        None => format!("gRPC status {:?}: {:?}", status.code(), status.message()),
    }
}

fn with_causes(error: &(dyn Error + 'static)) -> String {
    let chain = iter::successors(Some(error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
