//! The admin port, with Envoy's routes and formats.

mod access_log;
mod audit;
mod browser;
mod certs;
mod clusters;
mod config_dump;
mod credentials;
pub(crate) mod explain;
mod life;
mod listeners;
mod message;
mod page;
mod process;
mod read_only;
mod stats;
mod status;

use std::{convert::Infallible, rc::Rc, sync::Arc, time::Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use http::{
    Method, Request, Response, StatusCode,
    header::{ACCEPT, ORIGIN},
};
use http_body_util::Full;
use hyper::{server::conn::http1, service::service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::{
    io::AsyncWriteExt,
    sync::{Mutex, Semaphore},
    task::{spawn_blocking, spawn_local},
};

pub(crate) use self::{life::Life, process::Process};
use self::{
    life::State,
    message::{Answer, Query, Reply},
};
use crate::{
    control::{Overview, Window},
    net::Acceptor,
    observe::Queue,
};

/// Half of the descriptors that are kept from traffic.
const MOST_CONNECTIONS: usize = 128;

const TOO_MANY: &[u8] = b"HTTP/1.1 503 Service Unavailable\r\n\
    connection: close\r\ncontent-length: 35\r\n\r\nthe admin port has 128 connections\n";

/// As for any other request. A browser sends the cookies of every program on `localhost`.
const LARGEST_HEAD: usize = 60 * 1024;

const INDEX: &str = "admin commands are:
  /: in a browser, the status of each service; filter, page
  /audit: what `run --audit` has let through, as resources
  /certs: certificates in use
  /clusters: clusters and their hosts; format=json
  /config_dump: the configuration, with secrets redacted; include_eds, resource
  /drain_listeners (POST): drain listeners; graceful, skip_exit, inboundonly
  /explain: what a call would meet; target, from, as, user, format=json, probe (POST)
  /healthcheck/fail (POST): fail readiness, and ask HTTP callers to reconnect
  /healthcheck/ok (POST): undo /healthcheck/fail
  /help: this list
  /listeners: listeners and their addresses; format=json
  /logging (POST): show or change the log level; level
  /quitquitquit (POST): exit at once
  /ready: whether the proxy is serving
  /server_info: version, state and flags
  /stats: counters, gauges and histograms; format=json|prometheus, filter, usedonly, text_readouts
  /stats/prometheus: the same, for Prometheus
  /status: each service's endpoints, health, certificates and last error; format=json
";

pub(crate) struct Admin {
    life: Rc<Life>,
    process: Arc<Process>,
    window: Rc<Window>,
    logs: Vec<Queue>,
    /// Reports are made one at a time, so that they cannot take more than one CPU from traffic.
    reporting: Arc<Mutex<()>>,
    /// So are probes, which bounds the connections that they open.
    probing: Mutex<()>,
}

/// The proxy at one moment.
struct View {
    state: State,
    connections: usize,
    process: Arc<Process>,
    overview: Overview,
}

enum Route {
    Ready,
    Index,
    Front,
    Explain,
    Report(fn(&View, &Query) -> Answer),
    Order(fn(&Rc<Life>, &Query) -> Answer),
}

fn route(path: &str) -> Option<Route> {
    Some(match path {
        "/" => Route::Front,
        "/audit" => Route::Report(audit::audit),
        "/certs" => Route::Report(certs::certs),
        "/clusters" => Route::Report(clusters::clusters),
        "/config_dump" => Route::Report(config_dump::config_dump),
        "/drain_listeners" => Route::Order(Life::drain_listeners),
        "/explain" => Route::Explain,
        "/healthcheck/fail" => Route::Order(|life, _| life.fail_health(true)),
        "/healthcheck/ok" => Route::Order(|life, _| life.fail_health(false)),
        "/help" => Route::Index,
        "/listeners" => Route::Report(listeners::listeners),
        "/logging" => Route::Order(|_, query| process::logging(query)),
        "/quitquitquit" => Route::Order(|life, _| life.quit()),
        "/ready" => Route::Ready,
        "/server_info" => Route::Report(process::server_info),
        "/stats" => Route::Report(stats::stats),
        "/stats/prometheus" => Route::Report(stats::prometheus),
        "/status" => Route::Report(status::status),
        _ => return None,
    })
}

impl Admin {
    pub(crate) fn new(
        life: Rc<Life>,
        process: Process,
        window: Rc<Window>,
        logs: Vec<Queue>,
    ) -> Rc<Self> {
        let (reporting, probing) = Default::default();
        Rc::new(Self { life, process: Arc::new(process), window, logs, reporting, probing })
    }

    pub(crate) async fn serve(self: Rc<Self>, acceptor: Acceptor) {
        let places = Arc::new(Semaphore::new(MOST_CONNECTIONS));
        loop {
            let (mut socket, _) = acceptor.accept().await;
            let Ok(place) = places.clone().try_acquire_owned() else {
                // A new socket has room for it.
                let _sent_or_not = socket.write_all(TOO_MANY).await;
                continue;
            };
            let admin = self.clone();
            let service = service_fn(move |request: Request<_>| {
                let admin = admin.clone();
                async move { Ok::<_, Infallible>(admin.respond(request.map(drop)).await) }
            });
            let connection = http1::Builder::new()
                .timer(TokioTimer::new())
                .max_header_size(LARGEST_HEAD)
                .serve_connection(TokioIo::new(socket), service);
            spawn_local(connection.map(|_outcome| drop(place)));
        }
    }

    async fn respond(&self, request: Request<()>) -> Response<Full<Bytes>> {
        let started = Instant::now();
        let response = self.answer(&request).await.unwrap_or_else(|refusal| refusal).into();
        self.logs
            .iter()
            .for_each(|log| log.push(|| access_log::line(&request, &response, started)));
        response
    }

    async fn answer(&self, request: &Request<()>) -> Answer {
        if browser::may_be_rebound(request.headers()) {
            return Err(Reply::error(StatusCode::FORBIDDEN, browser::REBOUND));
        }
        let query = Query::of(request.uri());
        match route(request.uri().path()) {
            None => Err(Reply::error(StatusCode::NOT_FOUND, format!("invalid path. {INDEX}"))),
            Some(Route::Front) if wants_html(request) => self.report(page::page, query).await,
            Some(Route::Index | Route::Front) => Ok(Reply::text(INDEX)),
            Some(Route::Ready) => self.life.ready(),
            Some(Route::Report(report)) => self.report(report, query).await,
            Some(Route::Explain) => {
                query.has("probe").then(|| check_order(request)).transpose()?;
                self.explain(&query).await
            }
            Some(Route::Order(order)) => {
                check_order(request)?;
                let answer = order(&self.life, &query);
                self.life.settle().await;
                answer
            }
        }
    }

    /// A large report must not hold up updates, DNS and probes, which share this thread.
    async fn report(&self, report: fn(&View, &Query) -> Answer, query: Query) -> Answer {
        let turn = self.reporting.clone().lock_owned().await;
        let view = View {
            state: self.life.state(),
            connections: self.life.connections(),
            process: self.process.clone(),
            overview: self.window.overview(),
        };
        let made = spawn_blocking(move || {
            let _turn = turn;
            report(&view, &query)
        });
        made.await
            .map_err(|why| Reply::error(StatusCode::INTERNAL_SERVER_ERROR, why.to_string()))?
    }
}

/// For a request that makes the proxy do something.
fn check_order(request: &Request<()>) -> Result<(), Reply> {
    if request.method() != Method::POST {
        let why = format!("Method {} not allowed, POST required.", request.method());
        return Err(Reply::error(StatusCode::METHOD_NOT_ALLOWED, why));
    }
    // Any web page can make a browser post to a port on loopback.
    match request.headers().contains_key(ORIGIN) {
        true => Err(Reply::error(StatusCode::FORBIDDEN, "a web page may not change the proxy\n")),
        false => Ok(()),
    }
}

fn wants_html(request: &Request<()>) -> bool {
    let accepted = request.headers().get(ACCEPT).and_then(|types| types.to_str().ok());
    accepted.is_some_and(|types| types.contains("text/html"))
}
