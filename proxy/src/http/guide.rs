//! What stands in for a route table on a gateway port, where the route depends on the caller.

use std::{rc::Rc, sync::Arc};

use futures_util::future::LocalBoxFuture;
use http::{HeaderValue, uri::Authority};

use super::Route;
use crate::{
    config::Name,
    net::Failure,
    observe::undeclared::Sighting,
    policy::Caller,
    tcp,
    upstream::{Aim, Reached},
};

/// Gives the caller of one request.
pub(crate) type Identifying<'a> = LocalBoxFuture<'a, Result<Rc<Caller>, Failure>>;

/// One for each connection. A request's `caller` may have a user that the connection's has not.
pub(crate) trait Guide {
    /// `None` if a request's `Proxy-Authorization` is to be disregarded.
    fn identify(&self, credentials: HeaderValue) -> Option<Identifying<'_>>;

    /// Whether the caller has been shown the certificate of the service that it named.
    fn has_terminated_tls(&self) -> bool;

    /// Judges a new request, and counts it against its service's rate limit.
    fn route(&self, caller: &Caller, host: &Authority, grpc: bool) -> Result<Routed, Failure>;

    fn aim(&self, caller: &Caller, host: &Authority) -> Aim;

    /// Judges again a request that earlier rules admitted.
    fn review(
        &self,
        caller: &Caller,
        host: &Authority,
        routed: &Routed,
        origin: Option<Reached>,
    ) -> Result<(), Failure>;

    /// If this succeeds, the connection is handed back once the caller has been told so.
    fn connect<'a>(
        &'a self,
        caller: &'a Caller,
        target: &'a Authority,
    ) -> LocalBoxFuture<'a, Result<(), Failure>>;

    /// Likewise, for an origin that has agreed to an upgrade.
    fn switch(
        &self,
        caller: &Caller,
        host: &Authority,
        routed: &Routed,
        origin: tcp::Origin,
    ) -> Result<(), Failure>;
}

pub(crate) struct Routed {
    pub route: Arc<Route>,
    /// To be recorded if the origin answers.
    pub undeclared: Option<Box<Sighting>>,
}

impl Routed {
    /// `None` in audit mode.
    pub(crate) fn service(&self) -> Option<&Name> {
        self.undeclared.is_none().then_some(&self.route.config.name)
    }
}
