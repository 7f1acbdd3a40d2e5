//! Serves HTTP/1.1 and HTTP/2 to callers.

mod connection;
mod exchange;
mod forward;
mod headers;
mod path;
mod refusal;
mod reply;
mod request;
mod router;
mod session;

use std::sync::Arc;

pub(crate) use self::{connection::serve, router::Router, session::Session};
use crate::{
    config::{self, Name},
    observe::{HttpStats, Stats},
    policy::Access,
};

/// One version of a chain's HTTP settings.
pub(crate) struct Service {
    name: Name,
    options: config::Http,
    access: Access,
    pub router: Arc<Router>,
    stats: Stats<HttpStats>,
}

impl Service {
    pub(crate) fn new(name: Name, config: &config::Http, router: Arc<Router>) -> Self {
        let scope = format!("http.{}", config.stat_name);
        let access = Access::new(&config.access, &format!("{scope}."));
        // The rules and routes have been compiled, so they need not be kept twice.
        let routes = config::RouteSource::Inline(config::RouteTable::default());
        let options = config::Http { access: Vec::new(), routes, ..config.clone() };
        Self { name, options, access, router, stats: Stats::new(scope) }
    }
}
