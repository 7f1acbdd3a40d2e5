//! One worker's view of an address: its current listener, and the connections open under it.
//!
//! When the listener changes, each connection is judged as if it arrived now. One that would be
//! turned away is cut, one whose service is gone is drained, and the rest carry on.

use std::{
    cell::{Cell, RefCell},
    num::NonZeroU64,
    rc::Rc,
    sync::Arc,
};

use slab::Slab;
use tokio::time::Instant;

use super::{Chain, Facts, Listener, Service};
use crate::{
    config::Name,
    gateway::Visit,
    http,
    net::{Cause, Failure, Tether, pressure},
    policy::Caller,
};

#[derive(Default)]
pub(super) struct Port {
    /// `None` once the address is no longer listened on.
    listener: RefCell<Option<Arc<Listener>>>,
    open: RefCell<Slab<Rc<Open>>>,
    winding_down: Cell<Which>,
}

/// The listeners that still accept, but close each HTTP connection after its next response.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Which {
    #[default]
    Nothing,
    Inbound,
    All,
}

pub(super) struct Open {
    facts: Box<Facts>,
    caller: Rc<Caller>,
    /// The version that last judged it.
    chain: RefCell<Arc<Chain>>,
    serving: Serving,
    tether: Rc<Tether>,
    /// Rises with each connection of the worker. It is `None` for one that is not to be shed, or
    /// has been.
    serial: Cell<Option<NonZeroU64>>,
}

thread_local! {
    static NEXT_SERIAL: Cell<NonZeroU64> = const { Cell::new(NonZeroU64::MIN) };
}

pub(super) enum Serving {
    Tcp { cluster: Name },
    Http(Rc<http::Session>),
    Gateway(Rc<Visit>),
}

/// Keeps a connection among those that updates judge.
pub(super) struct Tracked<'a> {
    port: &'a Port,
    key: usize,
}

impl Port {
    pub(super) fn listener(&self) -> Option<Arc<Listener>> {
        self.listener.borrow().clone()
    }

    pub(super) fn select(&self, facts: &Facts) -> Result<Arc<Chain>, Failure> {
        let listener = self.listener.borrow();
        let selected = listener.as_ref().and_then(|listener| listener.chains.select(facts));
        selected.cloned().unwrap_or_else(|| {
            let detail = match (&facts.server_name, facts.tls) {
                (Some(name), _) => format!("no service is configured for the server name {name}"),
                (None, true) => "no service is configured for TLS without a server name".to_owned(),
                (None, false) => {
                    "no service is configured for this plaintext connection".to_owned()
                }
            };
            Err(Failure::new(Cause::NoChain, detail))
        })
    }

    /// Fails if an update during the connection's handshake has turned it away.
    pub(super) fn track(&self, open: Open) -> Result<Tracked<'_>, Failure> {
        open.review(self, None)?;
        open.wind_down(self.is_winding_down());
        Ok(Tracked { port: self, key: self.open.borrow_mut().insert(Rc::new(open)) })
    }

    pub(super) fn wind_down(&self, which: Which) {
        self.winding_down.set(which);
        self.open.borrow().iter().for_each(|(_, open)| open.wind_down(self.is_winding_down()));
    }

    pub(super) fn sheddable(&self) -> Vec<Rc<Open>> {
        let open = self.open.borrow();
        open.iter().map(|(_, open)| open).filter(|open| open.serial().is_some()).cloned().collect()
    }

    fn is_winding_down(&self) -> bool {
        let inbound = self.listener.borrow().as_ref().is_some_and(|listener| listener.inbound);
        self.winding_down.get() >= if inbound { Which::Inbound } else { Which::All }
    }

    pub(super) async fn update(&self, listener: Option<Arc<Listener>>, drain_by: Instant) {
        let previous = self.listener.replace(listener.clone());
        if previous
            .zip(listener)
            .is_some_and(|(previous, current)| Arc::ptr_eq(&previous, &current))
        {
            return;
        }
        let open: Vec<_> = self.open.borrow().iter().map(|(_, open)| Rc::downgrade(open)).collect();
        for open in open {
            if let Some(open) = open.upgrade() {
                match open.review(self, Some(drain_by)) {
                    Ok(()) => open.tether.reprieve(),
                    Err(gone) if matches!(gone.cause(), Cause::NoChain | Cause::ServiceRemoved) => {
                        open.tether.drain(drain_by)
                    }
                    Err(lost) => open.tether.cut(lost),
                }
            }
            // Verifying thousands of certificates again must not hold up traffic.
            tokio::task::coop::consume_budget().await;
        }
    }
}

impl Drop for Tracked<'_> {
    fn drop(&mut self) {
        self.port.open.borrow_mut().try_remove(self.key);
    }
}

impl Open {
    pub(super) fn new(
        facts: Box<Facts>,
        caller: Rc<Caller>,
        chain: Arc<Chain>,
        serving: Serving,
        tether: Rc<Tether>,
    ) -> Self {
        let serial = NEXT_SERIAL.replace(NEXT_SERIAL.get().saturating_add(1));
        let serial = (!caller.is_never_shed).then_some(serial).into();
        Self { facts, caller, chain: chain.into(), serving, tether, serial }
    }

    pub(super) fn serial(&self) -> Option<NonZeroU64> {
        self.serial.get()
    }

    /// Closes it for the memory that it may hold.
    pub(super) fn shed(&self) {
        self.serial.set(None);
        self.tether.cut(pressure::failure());
    }

    fn wind_down(&self, on: bool) {
        match &self.serving {
            Serving::Http(session) => session.wind_down(on),
            Serving::Gateway(visit) => visit.wind_down(on),
            Serving::Tcp { .. } => {}
        }
    }

    /// `drain_by` is for the requests of a connection that outlives their service.
    fn review(&self, port: &Port, drain_by: Option<Instant>) -> Result<(), Failure> {
        let (old, new) = (self.chain.borrow().clone(), port.select(&self.facts)?);
        if Arc::ptr_eq(&old, &new) {
            return Ok(());
        }
        let replaced =
            || Failure::new(Cause::ServiceRemoved, "its chain now serves something else");
        match (&old.tls, &new.tls) {
            (Some(old), Some(new)) if !new.trusts_the_same_as(old) => {
                new.trusts(self.caller.peer.as_ref())?
            }
            (None, Some(_)) | (Some(_), None) => {
                // It is drained, unless its caller has lost access too.
                new.tls.iter().try_for_each(|tls| tls.trusts(None))?;
                if let (Serving::Gateway(visit), Service::Gateway(service)) =
                    (&self.serving, &new.service)
                {
                    visit.update(service, drain_by)?;
                }
                return Err(replaced());
            }
            _ => {}
        }
        new.access.review(&self.caller, None)?;
        match (&self.serving, &new.service) {
            (Serving::Http(session), Service::Http(service)) => session.update(service),
            (Serving::Gateway(visit), Service::Gateway(service)) => {
                // A visit whose service is gone is judged afresh by every update, while it drains.
                visit.update(service, drain_by)?
            }
            // A stream stays where it is when its own chain's traffic shifts to another cluster.
            (Serving::Tcp { .. }, Service::Tcp(_)) if old.matches == new.matches => {}
            (Serving::Tcp { cluster }, Service::Tcp(service))
                if service.destinations.clusters().any(|name| name == cluster) => {}
            _ => return Err(replaced()),
        }
        self.chain.replace(new);
        Ok(())
    }
}
