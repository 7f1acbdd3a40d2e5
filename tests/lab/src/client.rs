//! A caller's HTTP connection, and the calls in flight on it.

use std::{io, mem};

use http::{HeaderMap, Response, Version};
use hyper::{
    body::Incoming,
    client::conn::{http1, http2},
};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::task::{JoinHandle, JoinSet};

use crate::{
    Inflow, Outflow, Reply, Request, TlsSession, Wire,
    body::{Body, whole},
    within,
};

/// One connection. It never reconnects or retries, and dropping it cuts its calls.
pub struct Client {
    pub tls: Option<TlsSession>,
    sender: Sender,
    connection: JoinSet<()>,
}

enum Sender {
    Http1(http1::SendRequest<Body>),
    Http2(http2::SendRequest<Body>),
}

/// A request that is on its way.
pub struct Call {
    response: JoinHandle<hyper::Result<Response<Incoming>>>,
    /// The connection, if it exists for this call alone.
    pub(crate) client: Option<Client>,
}

impl Client {
    pub(crate) async fn new(wire: Wire, version: Version) -> io::Result<Self> {
        let (tls, io, mut connection) = (wire.tls.clone(), TokioIo::new(wire), JoinSet::new());
        let sender = if version == Version::HTTP_2 {
            let handshake = http2::handshake(TokioExecutor::new(), io).await;
            let (sender, driver) = handshake.map_err(io::Error::other)?;
            connection.spawn(async { drop(driver.await) });
            Sender::Http2(sender)
        } else {
            let (sender, driver) = http1::handshake(io).await.map_err(io::Error::other)?;
            connection.spawn(async { drop(driver.await) });
            Sender::Http1(sender)
        };
        Ok(Self { tls, sender, connection })
    }

    pub async fn get(&mut self, target: &str) -> Reply {
        self.send(Request::get(target)).await
    }

    pub async fn send(&mut self, request: Request) -> Reply {
        self.try_send(request).await.expect("a whole response")
    }

    pub async fn try_send(&mut self, request: Request) -> io::Result<Reply> {
        self.start(request).await.try_reply().await
    }

    /// Sends a whole request without waiting for its response.
    pub async fn start(&mut self, mut request: Request) -> Call {
        let body = whole(mem::take(&mut request.body));
        self.dispatch(request, body).await
    }

    /// Sends a request's head. Its body is for the test to write.
    pub async fn stream(&mut self, request: Request) -> (Outflow, Call) {
        let (outflow, body) = Outflow::new();
        (outflow, self.dispatch(request, body).await)
    }

    /// Waits until the proxy ends the connection.
    pub async fn closed(&mut self) {
        within("the connection to close", self.connection.join_next()).await;
    }

    async fn dispatch(&mut self, request: Request, body: Body) -> Call {
        // A connection that is not ready has failed, and the call reports that.
        let response = match &mut self.sender {
            Sender::Http1(sender) => {
                let _ = within("the previous response", sender.ready()).await;
                tokio::spawn(sender.send_request(request.build(Version::HTTP_11, body)))
            }
            Sender::Http2(sender) => {
                let _ = within("a free stream", sender.ready()).await;
                tokio::spawn(sender.send_request(request.build(Version::HTTP_2, body)))
            }
        };
        Call { response, client: None }
    }
}

impl Call {
    pub async fn reply(self) -> Reply {
        self.try_reply().await.expect("a whole response")
    }

    /// An error if there is no response, or only part of one.
    pub async fn try_reply(mut self) -> io::Result<Reply> {
        let (head, mut body) = self.try_head().await?;
        let content = body.rest().await?;
        Ok(Reply { body: content.body, trailers: content.trailers, ..head })
    }

    /// The response as soon as it begins: a reply without a body, and the body to come.
    pub async fn head(&mut self) -> (Reply, Inflow) {
        self.try_head().await.expect("a response")
    }

    pub async fn try_head(&mut self) -> io::Result<(Reply, Inflow)> {
        let response = within("a response", &mut self.response).await?;
        let (head, body) = response.map_err(io::Error::other)?.into_parts();
        let (status, headers) = (head.status.as_u16(), head.headers);
        let reply = Reply { status, headers, body: "".into(), trailers: HeaderMap::new() };
        Ok((reply, Inflow::new(body)))
    }

    /// Whether the response has begun, or the call has failed.
    pub fn is_answered(&self) -> bool {
        self.response.is_finished()
    }
}

impl Drop for Call {
    fn drop(&mut self) {
        self.response.abort();
    }
}
