//! One caller's connection to a gateway port: what it has been let through to, judged again by
//! each update.

use std::{
    cell::{Cell, OnceCell, RefCell},
    net::SocketAddr,
    rc::{Rc, Weak},
    sync::Arc,
};

use tokio::time::Instant;

use super::{
    Service,
    claim::Claim,
    directory::{Pass, Speaks},
    kafka, rebinding,
    termination::Terminated,
    wanted::{Host, Wanted},
};
use crate::{
    http::Session,
    net::{Cause, Failure, Tether},
    policy::Caller,
    tcp,
};

pub(crate) struct Visit {
    pub(super) caller: Rc<Caller>,
    pub(super) tether: Rc<Tether>,
    service: RefCell<Arc<Service>>,
    /// Where the connection leads, if a redirection or a `CONNECT` has said so.
    pub(super) heading: RefCell<Option<Wanted<'static>>>,
    /// What the caller's bytes are relayed under. All of these must stay allowed.
    held: RefCell<Vec<Claim<'static>>>,
    /// Whether it is inside a `CONNECT`, or inside TLS for one service.
    pub(super) tunnelled: Cell<bool>,
    pub(super) terminated: OnceCell<Box<Terminated>>,
    session: RefCell<Weak<Session>>,
    winding_down: Cell<bool>,
    /// What an HTTP exchange has left for the connection to go on with.
    pub(super) next: Cell<Option<Box<Relay>>>,
}

/// An origin that is connected, and waits for the caller's bytes.
pub(super) struct Relay {
    pub service: Arc<tcp::Service>,
    pub origin: tcp::Origin,
    pub wanted: Wanted<'static>,
    pub opening: Opening,
    pub kafka: Option<kafka::Cluster>,
}

/// What is asked of the caller's first bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Opening {
    /// A ClientHello with an allowed name.
    Tls,
    /// Anything, but a ClientHello is judged.
    Any,
    Unchecked,
}

impl Visit {
    pub(crate) fn new(service: Arc<Service>, caller: Rc<Caller>, tether: Rc<Tether>) -> Rc<Self> {
        // NAT that keeps the port is a balancer in front of the gateway, and not a capture.
        let dialled =
            caller.destination.filter(|to| caller.redirected && to.port() != service.port);
        let (held, session, next, tunnelled, winding_down) = Default::default();
        let capture = service.directory.capture.as_ref();
        let named = dialled.and_then(|address| capture?.meaning(address));
        let heading = named.or(dialled.map(Wanted::from)).into();
        Rc::new(Self {
            caller,
            tether,
            service: service.into(),
            heading,
            held,
            session,
            next,
            tunnelled,
            terminated: OnceCell::new(),
            winding_down,
        })
    }

    /// Fails with [`Cause::ServiceRemoved`] if the connection is to be drained, and with any other
    /// cause if it is to be cut.
    pub(crate) fn update(
        &self,
        service: &Arc<Service>,
        drain_by: Option<Instant>,
    ) -> Result<(), Failure> {
        self.service.replace(service.clone());
        if let Some(session) = self.session.borrow().upgrade() {
            session.update(&service.http);
            session.review_routes(drain_by);
        }
        self.review().map_err(|failure| match failure.cause() {
            Cause::Undeclared => Failure::new(Cause::ServiceRemoved, failure.detail().to_owned()),
            _ => failure,
        })
    }

    pub(crate) fn wind_down(&self, on: bool) {
        self.winding_down.set(on);
        self.session.borrow().upgrade().inspect(|session| session.wind_down(on));
    }

    pub(super) fn attach(&self, session: &Rc<Session>) {
        session.wind_down(self.winding_down.get());
        self.session.replace(Rc::downgrade(session));
    }

    pub(super) fn service(&self) -> Arc<Service> {
        self.service.borrow().clone()
    }

    /// Looks at the current version without sharing its reference count with other workers.
    pub(super) fn with_service<R>(&self, look: impl FnOnce(&Service) -> R) -> R {
        look(&self.service.borrow())
    }

    /// The address that the caller believes that it is talking to, if that is not the proxy's.
    pub(super) fn dialled(&self) -> Option<SocketAddr> {
        self.heading.borrow().as_ref()?.address()
    }

    pub(super) fn judge<'s, 'w>(
        &self,
        service: &'s Service,
        wanted: Option<Wanted<'w>>,
        speaks: Speaks,
    ) -> Result<(Wanted<'w>, Pass<'s>), Failure> {
        service.judge(&self.caller, wanted, speaks)
    }

    /// From now on, all that the connection carries is from the user of this request's `caller`.
    pub(super) fn adopt_user(&self, caller: &Caller) {
        if let Some(user) = caller.user.get() {
            self.caller.user.get_or_init(|| user.clone());
        }
    }

    /// Keeps the connection only while this stays allowed. Fails if an update has come meanwhile
    /// that does not allow it.
    pub(super) fn hold(&self, claim: Claim<'static>) -> Result<(), Failure> {
        self.held.borrow_mut().push(claim);
        self.review()
    }

    /// A lost permission outweighs a service that is gone.
    fn review(&self) -> Result<(), Failure> {
        let (service, held) = (self.service.borrow(), self.held.borrow());
        service.directory.check_user(&self.caller)?;
        let failures = held.iter().filter_map(|claim| claim.review(&self.caller, &service).err());
        failures.min_by_key(is_undeclared).map_or(Ok(()), Err)
    }
}

impl Service {
    /// On a service's own port, which `wanted` of `None` stands for, callers often give the proxy's
    /// port or name. So HTTP that names none of the service's hosts is for its first.
    pub(super) fn judge<'w>(
        &self,
        caller: &Caller,
        wanted: Option<Wanted<'w>>,
        speaks: Speaks,
    ) -> Result<(Wanted<'w>, Pass<'_>), Failure> {
        let Service { directory, only, .. } = self;
        let judge = |wanted: Wanted<'w>| {
            let pass = directory.judge(&wanted, speaks, caller, only.as_ref())?;
            Ok((wanted, pass))
        };
        let stand_in = |only, host: Option<&Host<'_>>| {
            // Under TLS, a browser would have refused the certificate.
            if speaks == Speaks::Http && self.is_on_loopback && !caller.secured {
                rebinding::check(host).map_err(|failure| failure.of(only))?;
            }
            directory.judge_own_port(only, caller)
        };
        match (wanted, only) {
            (Some(wanted), Some(only)) if self.broker.is_some() => {
                directory.judge_broker(only, &wanted, caller).map(|pass| (wanted, pass))
            }
            (Some(wanted), Some(only)) if speaks == Speaks::Http => {
                let mut named = [wanted.port, directory.first_port(only)?]
                    .into_iter()
                    .map(|port| judge(Wanted { host: wanted.host.clone(), port }));
                let named = named.find(|judged| !judged.as_ref().is_err_and(is_undeclared));
                named.unwrap_or_else(|| stand_in(only, Some(&wanted.host)))
            }
            (Some(wanted), _) => judge(wanted),
            (None, Some(only)) => stand_in(only, None),
            (None, None) => Err(Failure::new(Cause::Undeclared, "the caller names no destination")),
        }
    }
}

fn is_undeclared(failure: &Failure) -> bool {
    failure.cause() == Cause::Undeclared
}
