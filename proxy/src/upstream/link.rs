//! How a cluster's hosts are reached. While that is unchanged, they keep their connections.

use std::{cell::Cell, net::SocketAddr, sync::Arc, time::Duration};

use arc_swap::ArcSwap;

use super::{Parent, breakers::Breakers, health::Sensors, stage::Stage, starttls};
use crate::{
    config::{
        Address, AddressGuard, CalledName, Forbidden, Keepalive, Location, Name, SourceBinding,
        Starttls, UpstreamHttp, srv_domain,
    },
    dns::Target,
    net::{Cause, Failure, Socket, dial_from, is_local},
    observe::{ClusterStats, Stats},
    tls::{ClientContext, ClientSettings},
};

pub(super) struct Link {
    pub cluster: Name,
    pub tls: Option<ClientContext>,
    pub called_name: CalledName,
    pub starttls: Option<Starttls>,
    /// With one, each host has one address, and every connection is a tunnel to it.
    pub parent: Option<Arc<Parent>>,
    pub connect_timeout: Duration,
    pub keepalive: Option<Keepalive>,
    pub source: Option<SourceBinding>,
    /// That of the newest version of the cluster, which binds calls that began under an older one.
    pub guard: ArcSwap<AddressGuard>,
    pub http: UpstreamHttp,
    pub stats: Stats<ClusterStats>,
    pub breakers: Arc<Breakers>,
    pub sensors: Arc<Sensors>,
}

impl Link {
    /// One like this, with sessions of its own.
    pub(super) fn with(&self, tls: Option<ClientSettings>, guard: Arc<AddressGuard>) -> Self {
        Self {
            cluster: self.cluster.clone(),
            tls: tls.map(ClientContext::new),
            called_name: self.called_name,
            starttls: self.starttls,
            parent: self.parent.clone(),
            connect_timeout: self.connect_timeout,
            keepalive: self.keepalive,
            source: self.source.clone(),
            guard: ArcSwap::new(guard),
            http: self.http.clone(),
            stats: self.stats.clone(),
            breakers: self.breakers.clone(),
            sensors: self.sensors.clone(),
        }
    }

    /// Whether it has a parent that is not for this location.
    pub(super) fn is_bypassed_by(&self, location: &Location) -> bool {
        self.parent.as_ref().is_some_and(|parent| !parent.carries(location))
    }

    /// Whether its parent is given this name as it is. None would look an SRV record up.
    pub(super) fn leaves_unresolved(&self, name: &str) -> bool {
        self.parent.is_some() && srv_domain(name).is_none()
    }

    /// A parent is given the name of an SRV record's target, since its rules are about names. It
    /// could pick any of the target's addresses, so one that is forbidden stands for them all.
    pub(super) fn addresses_of(&self, target: &Target) -> Vec<Address> {
        let Some(first) = target.addresses.first().filter(|_| self.parent.is_some()) else {
            return target.addresses.iter().copied().map(Address::Ip).collect();
        };
        let forbidden = target.addresses.iter().find(|it| self.guard.load().judge(**it).is_err());
        vec![
            forbidden.map_or_else(|| unresolved(&target.name, first.port()), |it| Address::Ip(*it)),
        ]
    }

    /// The one of `existing` that differs at most in its guard, or else this.
    pub(super) fn or_existing(self, existing: &[Arc<Self>]) -> Arc<Self> {
        let Some(same) = existing.iter().find(|old| old.is_like(&self)) else {
            return Arc::new(self);
        };
        same.guard.store(self.guard.into_inner());
        same.clone()
    }

    /// The one like this in `links`, to which it is added, or failing that taken from `old`.
    pub(super) fn among(self, links: &mut Vec<Arc<Self>>, old: &[Arc<Self>]) -> Arc<Self> {
        let link = self.or_existing(&[old, links].concat());
        if !links.iter().any(|known| Arc::ptr_eq(known, &link)) {
            links.push(link.clone());
        }
        link
    }

    fn is_like(&self, other: &Self) -> bool {
        self.tls_settings() == other.tls_settings()
            && (self.called_name, self.connect_timeout, self.keepalive)
                == (other.called_name, other.connect_timeout, other.keepalive)
            && (self.starttls, &self.parent) == (other.starttls, &other.parent)
            && (&self.source, &self.http, &self.stats) == (&other.source, &other.http, &other.stats)
    }

    pub(super) fn tls_settings(&self) -> Option<&ClientSettings> {
        self.tls.as_ref().map(ClientContext::settings)
    }

    /// Every connection to an origin is opened here, so none escapes the guard. The next thing on
    /// the socket is the TLS handshake, if there is to be one.
    pub(super) async fn dial(
        &self,
        addresses: &[Address],
        stage: &mut Stage,
    ) -> Result<Socket, Failure> {
        let addresses = passable(&self.guard.load(), addresses.to_vec())?;
        match (&self.parent, self.starttls) {
            (None, None) => self.connect(&addresses).await,
            // Boxed, so that other connections do not carry its state.
            _ => Box::pin(self.dial_in_steps(&addresses, stage)).await,
        }
    }

    async fn dial_in_steps(
        &self,
        addresses: &[Address],
        stage: &mut Stage,
    ) -> Result<Socket, Failure> {
        let mut socket = match self.parent.as_ref().zip(addresses.first()) {
            Some((parent, target)) => parent.tunnel(self, target, stage).await?,
            None => self.connect(addresses).await?,
        };
        if let Some(protocol) = self.starttls {
            *stage = Stage::Starttls;
            starttls::negotiate(protocol, &mut socket).await?;
        }
        Ok(socket)
    }

    /// For addresses that have been judged.
    pub(super) async fn connect(&self, addresses: &[Address]) -> Result<Socket, Failure> {
        let connecting = |error| Failure::connecting(&error);
        let socket = dial_from(self.source.as_ref(), addresses).await.map_err(connecting)?;
        if let Some(keepalive) = self.keepalive {
            socket.set_keepalive(keepalive).map_err(connecting)?;
        }
        Ok(socket)
    }
}

/// A trailing dot would miss a parent's rules for the name.
pub(super) fn unresolved(name: &str, port: u16) -> Address {
    Address::Unresolved(name.trim_end_matches('.').into(), port)
}

/// As [`permitted`], by all that is known at the moment of dialling.
pub(super) fn passable(
    guard: &AddressGuard,
    addresses: Vec<Address>,
) -> Result<Vec<Address>, Failure> {
    let unknown = Cell::new(None);
    let passed = permitted(addresses, |address| {
        guard.judge(address)?;
        // One that cannot be told from the proxy's own is not dialled.
        let may_be_own = || is_local(address).map_err(|why| unknown.set(Some(why))).unwrap_or(true);
        match guard.listens_everywhere_on(address.port()) && may_be_own() {
            true => Err(Forbidden::Own(address)),
            false => Ok(()),
        }
    });
    passed.map_err(|refusal| unknown.take().map_or(refusal, |why| Failure::connecting(&why)))
}

/// Those of `addresses` that pass. If none does, why the first did not.
pub(super) fn permitted(
    mut addresses: Vec<Address>,
    judge: impl Fn(SocketAddr) -> Result<(), Forbidden>,
) -> Result<Vec<Address>, Failure> {
    let mut first = None;
    addresses.retain(|address| match address {
        Address::Ip(address) => judge(*address).map_err(|why| _ = first.get_or_insert(why)).is_ok(),
        Address::Unix(_) | Address::Unresolved(..) => true,
    });
    match first.filter(|_| addresses.is_empty()) {
        None => Ok(addresses),
        Some(why @ (Forbidden::Own(_) | Forbidden::Virtual(_))) => {
            Err(Failure::new(Cause::Loop, why.to_string()))
        }
        Some(why) => Err(Failure::new(Cause::AddressDenied, why.to_string())),
    }
}
