//! Sends a request to a host over a pooled HTTP/1.1 or HTTP/2 connection.

mod backlog;
mod channel;
mod download;
mod life;
mod multiplexed;
mod pool;
mod pools;
mod upgrade;
mod upload;
mod wire;

use std::{net::SocketAddr, sync::Arc};

use futures_util::future::Either;
use http::{Response, Version};
use hyper::body::Body;

use self::{channel::SendError, download::InFlight, pool::Reuse};
pub(crate) use self::{
    download::Download,
    upgrade::{Upgrade, upgrade},
    upload::{Upload, UploadObserver},
};
use super::Host;
use crate::{
    config::UpstreamProtocol,
    net::{Cause, Failure, Head},
};

/// `version` is the caller's. The response's status is left for the caller to count, since it may
/// lead to a retry. `on_connection` may forbid the use of the connection.
///
/// `head` loses its headers. It is borrowed since each async function on the way would keep a copy.
pub(crate) fn send(
    host: &Arc<Host>,
    head: &mut Head,
    body: Upload,
    version: Version,
    on_connection: impl Fn(Option<SocketAddr>) -> Result<(), Failure>,
) -> impl Future<Output = Result<Response<Download>, Failure>> {
    match &host.invoker {
        None => Either::Left(exchange(host, head, body, version, on_connection)),
        Some(invoker) => Either::Right(Box::pin(invoker.invoke(host, head, body, on_connection))),
    }
}

/// A request that meets a pooled connection as the origin closes it is sent once more, if that
/// cannot have an effect twice: nothing was written, or it has no body and is safe or was refused.
pub(super) async fn exchange(
    host: &Arc<Host>,
    head: &mut Head,
    mut body: Upload,
    version: Version,
    on_connection: impl Fn(Option<SocketAddr>) -> Result<(), Failure>,
) -> Result<Response<Download>, Failure> {
    let protocol = match (host.http().protocol, version) {
        (UpstreamProtocol::Downstream, Version::HTTP_2) => UpstreamProtocol::Http2,
        (UpstreamProtocol::Downstream, _) => UpstreamProtocol::Http1,
        (protocol, _) => protocol,
    };
    let pool = pools::of(host);
    let mut reuse = Reuse::Allowed;
    loop {
        let mut channel = match pool.reuse(protocol, reuse) {
            Some(channel) => channel,
            None => Box::pin(pool.obtain(host, protocol, reuse)).await?,
        };
        let admitted = on_connection(channel.peer()).and_then(|()| InFlight::new(host, &channel));
        let mut in_flight = match admitted {
            Ok(in_flight) => in_flight,
            Err(failure) => {
                pool.give_back(channel);
                return Err(failure);
            }
        };
        let may_be_stale = reuse == Reuse::Allowed && channel.is_reused();
        let is_repeatable = head.method.is_idempotent() && body.is_end_stream();
        let spare = (may_be_stale && is_repeatable).then(|| head.headers.clone());
        let request = wire::request(head, body, channel.is_http2(), host.http());

        let SendError { failure, unsent, answered } = match channel.send(request).await {
            Ok(response) => return Download::begin(response, in_flight, channel, pool),
            Err(error) => error,
        };
        in_flight.fail(&failure);
        let spare = spare.filter(|_| head.method.is_safe() || failure.is_unprocessed());
        let unsent = unsent.map(|it| it.into_parts()).map(|(parts, body)| (parts.headers, body));
        match unsent.or(spare.map(|headers| (headers, Upload::empty()))) {
            Some(again) if may_be_stale && !answered && failure.cause() == Cause::OriginClosed => {
                (head.headers, body) = again
            }
            _ => return Err(failure),
        }
        reuse = Reuse::Forbidden;
    }
}
