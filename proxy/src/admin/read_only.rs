//! The port for probes and scrapers. It changes nothing and shows no configuration, so it may face
//! the network.

use std::{convert::Infallible, rc::Rc, sync::Arc, time::Duration};

use http::{Method, Request, Response, StatusCode};
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{sync::Semaphore, task::spawn_local, time::timeout};

use super::{
    Admin, LARGEST_HEAD,
    message::{Answer, Query, Reply},
    stats,
};
use crate::net::Acceptor;

/// Strangers must not use up the descriptors that traffic needs.
const MOST_CONNECTIONS: usize = 256;

/// Each connection has one request, and this long to send it and read the answer.
const PATIENCE: Duration = Duration::from_secs(30);

const ROUTES: &str = "this port has /ready, /live, /metrics and /stats/prometheus\n";

impl Admin {
    pub(crate) async fn serve_read_only(self: Rc<Self>, acceptor: Acceptor) {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        while let Ok(place) = places.clone().acquire_owned().await {
            let ((socket, _), admin) = (acceptor.accept().await, self.clone());
            spawn_local(async move {
                let service = service_fn(|request: Request<_>| async {
                    let reply = admin.read(&request.map(drop)).await.unwrap_or_else(|it| it);
                    Ok::<_, Infallible>(Response::from(reply))
                });
                let connection = http1::Builder::new()
                    .keep_alive(false)
                    .max_header_size(LARGEST_HEAD)
                    .serve_connection(TokioIo::new(socket), service);
                let _outcome = timeout(PATIENCE, connection).await;
                drop(place);
            });
        }
    }

    async fn read(&self, request: &Request<()>) -> Answer {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            return Err(Reply::error(StatusCode::METHOD_NOT_ALLOWED, "this port is read-only\n"));
        }
        match request.uri().path() {
            "/ready" => self.life.ready(),
            // A proxy that is starting or draining must not be restarted for it.
            "/live" => Ok(Reply::text("OK\n")),
            "/metrics" | "/stats/prometheus" => {
                self.report(stats::prometheus, Query::of(request.uri())).await
            }
            _ => Err(Reply::error(StatusCode::NOT_FOUND, ROUTES)),
        }
    }
}
