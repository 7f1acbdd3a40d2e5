//! Serves HTTP/1.1 and HTTP/2 to callers.

mod client_certificate;
mod connection;
mod exchange;
mod explain;
mod forward;
mod grpc;
mod guide;
mod handler;
mod headers;
mod mirror;
mod path;
mod record;
mod redirect;
mod refusal;
mod replay;
mod reply;
mod request;
mod retry;
mod route;
mod router;
mod session;
mod steps;
mod switch;
mod throttle;

use std::sync::Arc;

pub(crate) use self::{
    connection::serve,
    guide::{Guide, Identifying, Routed},
    record::Telemetry,
    route::Route,
    router::Router,
    session::Session,
};
use crate::{
    config::{self, Name},
    observe::{HttpStats, Stats},
    policy::Access,
};

/// One version of a chain's HTTP settings.
pub(crate) struct Service {
    name: Name,
    options: Arc<config::Http>,
    access: Access,
    steps: Vec<steps::Step>,
    pub router: Arc<Router>,
    stats: Stats<HttpStats>,
    telemetry: Telemetry,
}

impl Service {
    pub(crate) fn new(
        name: Name,
        config: Arc<config::Http>,
        router: Arc<Router>,
        telemetry: Telemetry,
    ) -> Self {
        let scope = format!("http.{}", config.stat_name);
        let access = Access::new(&config.access, &format!("{scope}."));
        let steps = config.steps.iter().map(|step| steps::Step::new(step, &scope)).collect();
        Self { name, options: config, access, steps, router, stats: Stats::new(scope), telemetry }
    }
}
