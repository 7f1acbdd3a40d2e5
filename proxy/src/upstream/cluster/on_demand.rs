//! Fills a template cluster in for each name or address that is called.
//!
//! The result is a child: a cluster with hosts, pools and TLS sessions of its own, which shares
//! the template's stats, circuit breakers and knowledge of health.

#[cfg(test)]
mod tests;

use std::{
    net::{IpAddr, SocketAddr},
    sync::{Arc, Once, Weak},
    time::Duration,
};

use arc_swap::ArcSwapOption;
use tokio::time::sleep;

use super::{Cluster, View, children::Children};
use crate::{
    config::{
        Address, Algorithm, Balancing, DnsOptions, Endpoint, Location, SanKind, SanMatch,
        StringMatch, srv_domain,
    },
    net::{Cause, Failure},
    tls::ClientSettings,
    upstream::{link::Link, members::Members},
};

/// A child with no calls and no pooled connections is forgotten after one or two of these.
const IDLE: Duration = Duration::from_secs(300);

/// The most entries in the table of a child's hashing balancer, since there can be thousands of
/// children. It is a prime.
const HASH_TABLE: u64 = 1021;

/// Where a caller meant to go.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Aim {
    /// The DNS name that was authorised, in lower case and with no trailing dot.
    pub name: Option<String>,
    /// The address that the caller dialled before it was redirected, or gave in place of a name.
    pub address: Option<SocketAddr>,
    pub port: u16,
}

pub(super) struct Template {
    children: Children<Aim, Arc<Cluster>>,
    /// Set for a cluster of original destinations, to which names mean nothing.
    cleanup: Option<Duration>,
    sweeper: Once,
}

impl Template {
    /// `None` if nothing about these endpoints depends on the call.
    pub(super) fn of(members: &Members) -> Option<Box<Self>> {
        let depends = |(endpoint, link): &(Endpoint, Arc<Link>)| {
            matches!(endpoint.location, Location::Called { .. } | Location::Original { .. })
                || link.tls.is_some() && link.called_name != Default::default()
        };
        let cleanup = members.endpoints.iter().find_map(|(endpoint, _)| match endpoint.location {
            Location::Original { cleanup, .. } => Some(cleanup),
            _ => None,
        });
        let new = || Box::new(Self { children: Children::new(), cleanup, sweeper: Once::new() });
        members.endpoints.iter().any(depends).then(new)
    }
}

impl Cluster {
    /// The cluster to pick from: this one, unless it is a template.
    #[inline]
    pub(crate) fn toward(self: Arc<Self>, aim: impl FnOnce() -> Aim) -> Result<Arc<Self>, Failure> {
        match &self.template {
            None => Ok(self),
            Some(template) => self.child(template, aim()),
        }
    }

    /// As [`Self::toward`], but a child that is new is not kept, and nothing is looked up.
    pub(super) fn foresee(self: Arc<Self>, aim: &Aim) -> Result<Arc<Self>, Failure> {
        let Some(template) = &self.template else { return Ok(self) };
        template.children.get(aim).map_or_else(|| self.fill_in(aim, None).map(Arc::new), Ok)
    }

    fn child(self: &Arc<Self>, template: &Template, mut aim: Aim) -> Result<Arc<Self>, Failure> {
        // What would make no difference to a child must not make another.
        if template.cleanup.is_some() {
            aim.name = None;
        } else if aim.name.is_some() {
            aim.address = aim.address.filter(|address| self.dials_as_given(address.ip()));
        }
        if self.monitor.is_some() {
            // Outliers are judged among the template's own hosts, which therefore must be known.
            self.is_usable(&self.view.load());
        }
        if let Some(child) = template.children.get(&aim) {
            return Ok(child);
        }
        let child =
            self.fill_in(&aim, None).inspect_err(|_| self.stats.upstream_cx_none_healthy.inc())?;
        // This thread's copy of the gauge would add to the template's.
        self.members.stats.lb_subsets_active.set(0);
        Ok(self.keep(template, aim, child))
    }

    /// Those whose settings are unchanged keep their connections.
    pub(super) fn adopt_children(self: &Arc<Self>, previous: &Self) {
        let Some(template) = &self.template else { return };
        for (aim, old) in previous.template.iter().flat_map(|old| old.children.iter()) {
            if let Ok(child) = self.fill_in(&aim, Some(&old)) {
                self.keep(template, aim, child);
            }
        }
    }

    pub(super) fn children(&self) -> impl Iterator<Item = Arc<Self>> {
        self.template.iter().flat_map(|template| template.children.iter()).map(|(_, child)| child)
    }

    /// Passes on what health checks and outlier detection have found. Runs on the control thread.
    pub(super) fn inform_children(&self) {
        if self.monitor.is_none() {
            return;
        }
        let roster = self.view.load().roster.clone();
        for child in self.children() {
            let known = child.members.elders.swap(Some(roster.clone()));
            if known.is_none_or(|known| !Arc::ptr_eq(&known, &roster)) {
                let view = child.view.load_full();
                child.publish(child.view_of(view.answers.clone(), view.freshness));
            }
        }
    }

    fn keep(self: &Arc<Self>, template: &Template, aim: Aim, child: Self) -> Arc<Self> {
        template.sweeper.call_once(|| {
            self.resolver.spawn(sweep(Arc::downgrade(self), template.cleanup.unwrap_or(IDLE)));
        });
        template.children.insert(aim, Arc::new(child))
    }

    fn dials_as_given(&self, ip: IpAddr) -> bool {
        self.members.endpoints.iter().any(|(endpoint, _)| takes(&endpoint.location, ip))
    }

    fn fill_in(&self, aim: &Aim, previous: Option<&Self>) -> Result<Self, Failure> {
        let given = aim.address.map(|address| address.ip()).filter(|ip| self.dials_as_given(*ip));
        let guard = &self.members.guard;
        let guard = given.map_or_else(|| guard.clone(), |ip| Arc::new(guard.allowing(ip)));
        let old_links = previous.map_or(&[][..], |previous| &previous.links);
        let (mut links, mut endpoints) = (Vec::<Arc<Link>>::new(), Vec::new());
        for (endpoint, link) in &self.members.endpoints {
            let mut link = link.with(tls_toward(link, aim)?, guard.clone());
            let endpoint = endpoint_toward(endpoint, aim, link.tls.is_some())?;
            if link.is_bypassed_by(&endpoint.location) {
                link.parent = None;
            }
            endpoints.push((endpoint, link.among(&mut links, old_links)));
        }
        let mut locations = self.members.endpoints.iter().map(|(endpoint, _)| &endpoint.location);
        let chosen_by_caller = locations.any(|at| matches!(at, Location::Called { .. }));
        let members = Members {
            endpoints: endpoints.into(),
            overprovisioning: self.members.overprovisioning,
            balancing: with_small_tables(self.members.balancing.clone()),
            dns: DnsOptions { chosen_by_caller, ..self.members.dns },
            guard,
            checked: false,
            elders: ArcSwapOption::new(
                self.monitor.as_ref().map(|_| self.view.load().roster.clone()),
            ),
            stats: self.members.stats.clone(),
        };
        Ok(Self {
            name: self.name.clone(),
            stat_name: self.stat_name.clone(),
            limits: self.limits,
            view: Arc::new(View::first(&members, previous, self.connect_timeout)).into(),
            members,
            links,
            template: None,
            breakers: self.breakers.clone(),
            gauges: None,
            sensors: self.sensors.clone(),
            monitoring: Default::default(),
            monitor: None,
            stats: self.stats.clone(),
            connect_timeout: self.connect_timeout,
            resolver: self.resolver.clone(),
            refreshing: Default::default(),
            refreshed: Default::default(),
            published: Default::default(),
        })
    }
}

async fn sweep(cluster: Weak<Cluster>, interval: Duration) {
    // A worker refers weakly to each host for which it has a pool.
    let has_pools = |child: &Arc<Cluster>| {
        child.view.load().roster.hosts.iter().any(|host| Arc::weak_count(host) > 0)
    };
    loop {
        sleep(interval).await;
        let Some(cluster) = cluster.upgrade() else { return };
        cluster.template.iter().for_each(|template| template.children.sweep(has_pools));
        cluster.inform_children();
    }
}

/// Whether this endpoint dials `ip` when a caller asks for it.
fn takes(location: &Location, ip: IpAddr) -> bool {
    match location {
        Location::Called { addresses, .. } => {
            addresses.iter().any(|range| range.contains(&ip.to_canonical()))
        }
        Location::Original { .. } => true,
        Location::Address(_) | Location::Name { .. } => false,
    }
}

fn endpoint_toward(endpoint: &Endpoint, aim: &Aim, secure: bool) -> Result<Endpoint, Failure> {
    let (Location::Called { port, .. } | Location::Original { port, .. }) = endpoint.location
    else {
        return Ok(endpoint.clone());
    };
    let port = port.unwrap_or(aim.port);
    let given = aim.address.filter(|address| takes(&endpoint.location, address.ip()));
    let location = match (given, &aim.name, aim.address) {
        (Some(mut address), ..) => {
            address.set_port(port);
            Location::Address(Address::Ip(address))
        }
        // Its records would lead to hosts and ports that nobody has authorised.
        (None, Some(name), _) if srv_domain(name).is_some() => {
            return Err(Failure::new(Cause::Undeclared, format!("{name} is not a host's name")));
        }
        // With the final dot, no search domain can make it another name.
        (None, Some(name), _) => Location::Name { name: format!("{name}."), port },
        (None, None, Some(address)) => {
            let detail = format!("{} is not among the service's addresses", address.ip());
            return Err(Failure::new(Cause::AddressDenied, detail));
        }
        (None, None, None) => return Err(aimless()),
    };
    let called = aim.name.as_ref().map(|name| match (secure, port) {
        (true, 443) | (false, 80) => name.clone(),
        _ => format!("{name}:{port}"),
    });
    Ok(Endpoint { location, hostname: endpoint.hostname.clone().or(called), ..endpoint.clone() })
}

fn tls_toward(link: &Link, aim: &Aim) -> Result<Option<ClientSettings>, Failure> {
    let Some(mut tls) = link.tls_settings().cloned() else { return Ok(None) };
    if link.called_name.as_sni {
        tls.sni.clone_from(&aim.name);
    }
    if let Some(verifier) = tls.verifier.as_mut().filter(|_| link.called_name.as_san) {
        let (kind, text) = match (&aim.name, aim.address) {
            (Some(name), _) => (SanKind::Dns, name.clone()),
            (None, Some(address)) => (SanKind::Ip, address.ip().to_canonical().to_string()),
            (None, None) => return Err(aimless()),
        };
        verifier.names.push(SanMatch { kind, test: StringMatch::exact(&text) });
    }
    Ok(Some(tls))
}

fn aimless() -> Failure {
    Failure::new(Cause::NoEndpoint, "the call was not redirected here, so it has no destination")
}

fn with_small_tables(mut balancing: Balancing) -> Balancing {
    match &mut balancing.algorithm {
        Algorithm::Maglev { size } => *size = HASH_TABLE.min(*size),
        Algorithm::RingHash { min_size, max_size, .. } => {
            (*min_size, *max_size) = (HASH_TABLE.min(*min_size), HASH_TABLE.min(*max_size));
        }
        _ => {}
    }
    balancing
}
