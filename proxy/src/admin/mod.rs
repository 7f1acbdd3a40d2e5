//! The admin port: readiness and stats.

mod stats;

use std::{cell::Cell, convert::Infallible, rc::Rc};

use bytes::Bytes;
use http::{Request, Response, StatusCode, header::CONTENT_TYPE};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::task::spawn_local;

use crate::net::Acceptor;

const INDEX: &str = "postern admin\n\n  /ready  whether the proxy is serving\n  /stats  counters, gauges and histograms\n";

/// Where the process is in its life.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum State {
    #[default]
    Initializing,
    Live,
    Draining,
}

pub(crate) async fn serve(acceptor: Acceptor, state: Rc<Cell<State>>) {
    loop {
        let (socket, _) = acceptor.accept().await;
        let state = state.clone();
        let service = service_fn(move |request| {
            std::future::ready(Ok::<_, Infallible>(answer(&request, state.get())))
        });
        spawn_local(
            http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(socket), service),
        );
    }
}

fn answer<B>(request: &Request<B>, state: State) -> Response<Full<Bytes>> {
    let (status, text) = match (request.uri().path(), state) {
        ("/ready", State::Live) => (StatusCode::OK, "LIVE\n".into()),
        ("/ready", State::Initializing) => {
            (StatusCode::SERVICE_UNAVAILABLE, "INITIALIZING\n".into())
        }
        ("/ready", State::Draining) => (StatusCode::SERVICE_UNAVAILABLE, "DRAINING\n".into()),
        ("/stats", _) => (StatusCode::OK, stats::text()),
        ("/", _) => (StatusCode::OK, INDEX.into()),
        _ => (StatusCode::NOT_FOUND, INDEX.into()),
    };
    let mut response = Response::new(Full::from(text));
    *response.status_mut() = status;
    response
        .headers_mut()
        .insert(CONTENT_TYPE, http::HeaderValue::from_static("text/plain; charset=UTF-8"));
    response
}
