//! Which addresses a cluster may dial, whatever DNS or a caller says.

mod routable;
#[cfg(test)]
mod tests;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use self::routable::{embedded, is_global};
use super::Name;

/// An IPv4 virtual address after this prefix stands for the same name. The bytes spell "poste".
pub(crate) const VIRTUAL_IPV6: Ipv6Net =
    Ipv6Net::new_assert(Ipv6Addr::new(0xfd70, 0x6f73, 0x7465, 0, 0, 0, 0, 0), 96);

/// The default allows every address.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct AddressGuard {
    /// Each with the deny list that has it. These beat `allowed`.
    pub denied: Arc<[(IpNet, Name)]>,
    /// Where the proxy itself listens. An unspecified IP stands for all of the machine's.
    pub own: Arc<[SocketAddr]>,
    /// Where the proxy's own DNS takes its virtual addresses from.
    pub virtual_range: Option<Ipv4Net>,
    /// Whether an address outside `allowed` must be globally routable.
    pub public_only: bool,
    pub allowed: Vec<IpNet>,
}

/// Why an address may not be dialled.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum Forbidden {
    #[error("{address} is in {range}, which the deny list {list} forbids")]
    Listed { address: IpAddr, range: IpNet, list: Name },
    #[error("{0} is the proxy's own address")]
    Own(SocketAddr),
    #[error("{0} is a virtual address, so the proxy's own DNS queries are coming back to it")]
    Virtual(IpAddr),
    #[error("{0} is not a public address; declare its exact name, or add it to allowAddresses")]
    NotPublic(IpAddr),
}

impl AddressGuard {
    /// Of the machine's addresses this knows only loopback. See [`Self::listens_everywhere_on`].
    pub(crate) fn judge(&self, address: SocketAddr) -> Result<(), Forbidden> {
        let (written, ip) = (address.ip(), reached(address.ip()));
        let meanings = || [written, ip].into_iter().chain(embedded(ip).map(IpAddr::V4));
        let listed = self.denied.iter().find(|(range, _)| meanings().any(|ip| range.contains(&ip)));
        if let Some((range, list)) = listed {
            return Err(Forbidden::Listed { address: written, range: *range, list: list.clone() });
        }
        let is_own = |own: &SocketAddr| {
            own.port() == address.port()
                && (own.ip().to_canonical() == ip || own.ip().is_unspecified() && ip.is_loopback())
        };
        if self.own.iter().any(is_own) {
            return Err(Forbidden::Own(address));
        }
        let is_virtual = |range: Ipv4Net| match ip {
            IpAddr::V4(ip) => range.contains(&ip),
            IpAddr::V6(ip) => VIRTUAL_IPV6.contains(&ip),
        };
        if self.virtual_range.is_some_and(is_virtual) {
            return Err(Forbidden::Virtual(written));
        }
        match !self.public_only || self.admits(ip) {
            true => Ok(()),
            false => Err(Forbidden::NotPublic(written)),
        }
    }

    /// Whether any address of the machine, with this port, is the proxy's own.
    pub(crate) fn listens_everywhere_on(&self, port: u16) -> bool {
        self.own.iter().any(|own| own.port() == port && own.ip().is_unspecified())
    }

    /// This guard, with one more address among the allowed.
    pub(crate) fn allowing(&self, ip: IpAddr) -> Self {
        let mut guard = self.clone();
        guard.allowed.push(reached(ip).into());
        guard
    }

    fn admits(&self, ip: IpAddr) -> bool {
        let is_allowed = |ip: IpAddr| self.allowed.iter().any(|range| range.contains(&ip));
        let mut inner = embedded(ip).map(IpAddr::V4).peekable();
        is_allowed(ip)
            || match inner.peek() {
                Some(_) => inner.all(|ip| is_allowed(ip) || is_global(ip)),
                None => is_global(ip),
            }
    }
}

/// Where the kernel sends a connection to `ip`.
fn reached(ip: IpAddr) -> IpAddr {
    match ip.to_canonical() {
        IpAddr::V4(Ipv4Addr::UNSPECIFIED) => Ipv4Addr::LOCALHOST.into(),
        IpAddr::V6(Ipv6Addr::UNSPECIFIED) => Ipv6Addr::LOCALHOST.into(),
        ip => ip,
    }
}
