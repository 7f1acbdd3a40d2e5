//! All of one worker's ports, among which a redirected connection finds its destination's.

use std::{
    cell::RefCell,
    collections::HashMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    rc::Rc,
    sync::Arc,
};

use tokio::time::Instant;

use super::{
    Listener, Snapshot, Which,
    port::{Open, Port},
};
use crate::config::Address;

#[derive(Default)]
pub(super) struct Ports(RefCell<HashMap<Address, Rc<Port>>>);

impl Ports {
    pub(super) fn at(&self, address: &Address) -> Option<Rc<Port>> {
        self.0.borrow().get(address).cloned()
    }

    /// The listener at exactly this address, or else the one at any address and this port.
    pub(super) fn taking(&self, destination: SocketAddr) -> Option<(Rc<Port>, Arc<Listener>)> {
        let at = |ip: IpAddr| {
            let port = self.at(&Address::Ip(SocketAddr::new(ip, destination.port())))?;
            port.listener().map(|listener| (port, listener))
        };
        let dual_stack = |ip: Ipv6Addr| at(ip.into()).filter(|(_, listener)| listener.dual_stack);
        at(destination.ip()).or_else(|| match destination.ip() {
            IpAddr::V4(ip) => dual_stack(ip.to_ipv6_mapped())
                .or_else(|| at(Ipv4Addr::UNSPECIFIED.into()))
                .or_else(|| dual_stack(Ipv6Addr::UNSPECIFIED)),
            IpAddr::V6(_) => at(Ipv6Addr::UNSPECIFIED.into()),
        })
    }

    /// Judges open connections by the snapshot. Those whose service is gone have until `drain_by`.
    pub(super) async fn update(&self, snapshot: &Snapshot, drain_by: Instant) {
        // Additions come first: judging yields, and a connection that arrives meanwhile must not
        // miss both a listener and the broader one that replaces it.
        for (address, (_, listener)) in snapshot {
            let port = self
                .at(address)
                .unwrap_or_else(|| self.0.borrow_mut().entry(address.clone()).or_default().clone());
            port.update(Some(listener.clone()), drain_by).await;
        }
        let closed: Vec<_> =
            self.0.borrow_mut().extract_if(|address, _| !snapshot.contains_key(address)).collect();
        for (_, port) in closed {
            port.update(None, drain_by).await;
        }
    }

    pub(super) fn sheddable(&self) -> Vec<Rc<Open>> {
        self.0.borrow().values().flat_map(|port| port.sheddable()).collect()
    }

    pub(super) fn wind_down(&self, which: Which) {
        self.0.borrow().values().for_each(|port| port.wind_down(which));
    }
}
