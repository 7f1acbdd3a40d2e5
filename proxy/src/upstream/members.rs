//! Turns a cluster's endpoints, and what DNS said of them, into hosts.

use std::{collections::HashMap, sync::Arc};

use arc_swap::{ArcSwap, ArcSwapOption};
use tokio::time::Instant;

use super::{
    Host,
    balancer::{Balancer, BalancerStats, Candidate},
    health::Vitals,
    lambda::Invoker,
    link::{Link, permitted, unresolved},
    report::HostReport,
};
use crate::{
    config::{
        Address, AddressGuard, Balancing, DnsOptions, Endpoint, Labels, Location, srv_domain,
    },
    dns::{Answer, Target},
    net::Failure,
    observe::Stats,
};

pub(super) struct Members {
    pub endpoints: Box<[(Endpoint, Arc<Link>)]>,
    pub overprovisioning: u32,
    pub balancing: Balancing,
    pub dns: DnsOptions,
    pub guard: Arc<AddressGuard>,
    /// Whether a new host must pass a health check before it is used.
    pub checked: bool,
    /// The hosts of the template that this fills in, if their health is watched.
    pub elders: ArcSwapOption<Roster>,
    pub stats: Stats<BalancerStats>,
}

/// The latest answer for each name and port.
pub(super) type Answers = HashMap<(String, u16), Answer<Target>>;

/// A cluster's hosts at one moment.
pub(super) struct Roster {
    pub balancer: Balancer,
    pub hosts: Vec<Arc<Host>>,
    /// How each of `hosts` stands.
    pub reports: Vec<HostReport>,
    /// Where the endpoint of each of `hosts` is among the members.
    pub endpoints: Vec<usize>,
    /// Why some name gave no host.
    pub dns_failure: Option<Failure>,
    /// Why the guard left places out, with the labels of their endpoints.
    pub refusals: Vec<(Labels, Failure)>,
    /// What `hosts` were judged by.
    guard: Arc<AddressGuard>,
}

/// One host to be.
struct Place {
    label: String,
    /// What hashing balancers know it by.
    key: String,
    addresses: Vec<Address>,
    priority: u16,
    weight: u16,
}

impl Members {
    pub(super) fn names(&self) -> impl Iterator<Item = (String, u16)> {
        self.endpoints.iter().filter_map(|(endpoint, link)| match &endpoint.location {
            Location::Name { name, .. } if link.leaves_unresolved(name) => None,
            Location::Name { name, port } => Some((name.clone(), *port)),
            Location::Address(_) | Location::Called { .. } | Location::Original { .. } => None,
        })
    }

    pub(super) fn count(&self, roster: &Roster) {
        self.stats.membership_total.set(roster.hosts.len());
        self.stats.membership_healthy.set(roster.healthy());
    }

    /// Hosts that are among `previous` stay the same objects, and so keep their pools.
    pub(super) fn roster(&self, answers: &Answers, previous: Option<&Roster>) -> Roster {
        let new_guard = previous.is_some_and(|previous| previous.guard != self.guard);
        let mut namesakes = HashMap::<_, Vec<_>>::new();
        for host in previous.iter().flat_map(|previous| &previous.hosts) {
            namesakes.entry(&*host.label).or_default().push(host);
        }
        let (mut hosts, mut candidates, mut reports) = (Vec::new(), Vec::new(), Vec::new());
        let (mut endpoints, mut refusals) = (Vec::new(), Vec::new());
        for (number, (endpoint, link)) in self.endpoints.iter().enumerate() {
            for mut place in self.places(&endpoint.location, link, answers) {
                if let Some(function) = &endpoint.function {
                    place.label = format!("{} at {}", function.arn, place.label);
                    place.key.clone_from(&place.label);
                }
                place.addresses = match permitted(place.addresses, |at| self.guard.judge(at)) {
                    Ok(addresses) => addresses,
                    Err(failure) => {
                        refusals.push((endpoint.labels.clone(), failure.at(&place.label.into())));
                        continue;
                    }
                };
                let Some(address) = place.addresses.first().cloned() else { continue };
                let namesakes = namesakes.get(&*place.label).map_or(&[][..], Vec::as_slice);
                let host = self.host(&place, endpoint, link, namesakes, new_guard);
                if host.addresses.load().iter().any(|old| !place.addresses.contains(old)) {
                    host.moved_at.get_or_init(Instant::now);
                }
                host.addresses.store(Arc::new(place.addresses));
                let health = host.vitals.health(!endpoint.healthy);
                let weight = u64::from(endpoint.weight) * u64::from(place.weight.max(1));
                reports.push(HostReport {
                    address,
                    hostname: host.hostname.as_ref().map(ToString::to_string),
                    weight: weight.try_into().unwrap_or(u32::MAX),
                    priority: endpoint.priority,
                    locality: endpoint.locality.clone(),
                    health,
                });
                candidates.push(Candidate {
                    host: hosts.len(),
                    key: place.key,
                    weight,
                    priority: (endpoint.priority, place.priority),
                    locality: &endpoint.locality,
                    healthy: health.is_healthy(),
                    labels: &endpoint.labels,
                });
                hosts.push(host);
                endpoints.push(number);
            }
        }
        let Self { balancing, overprovisioning, stats, .. } = self;
        Roster {
            balancer: Balancer::new(&candidates, balancing, *overprovisioning, stats.clone()),
            hosts,
            reports,
            endpoints,
            dns_failure: answers.values().find_map(|answer| answer.found.as_ref().err().cloned()),
            refusals,
            guard: self.guard.clone(),
        }
    }

    /// A host that must be replaced still hands on what is known of its health.
    fn host(
        &self,
        place: &Place,
        endpoint: &Endpoint,
        link: &Arc<Link>,
        namesakes: &[&Arc<Host>],
        new_guard: bool,
    ) -> Arc<Host> {
        let hostname = hostname(endpoint).and_then(|name| name.parse().ok());
        let mut alike = namesakes.iter().filter(|host| host.hostname == hostname);
        let elders = self.elders.load();
        let mut elders = elders.iter().flat_map(|roster| &roster.hosts);
        let inherited = elders.find(|elder| *elder.label == place.label).map(|elder| &elder.vitals);
        // Connections to addresses that have all been withdrawn are not worth keeping.
        let same = alike.clone().find(|host| {
            Arc::ptr_eq(&host.link, link)
                && !host.is_retired()
                && host.invoker.as_ref().map(|it| &it.function) == endpoint.function.as_ref()
                && host.addresses.load().iter().any(|old| place.addresses.contains(old))
                && inherited.is_none_or(|vitals| Arc::ptr_eq(vitals, &host.vitals))
                && (!new_guard || self.permits_connections_of(host))
        });
        if let Some(&host) = same {
            return host.clone();
        }
        let vitals = inherited.or(alike.next().map(|host| &host.vitals)).cloned();
        Arc::new(Host {
            label: place.label.as_str().into(),
            hostname,
            addresses: ArcSwap::default(),
            moved_at: Default::default(),
            link: link.clone(),
            invoker: endpoint.function.clone().map(|function| Invoker::new(function, link)),
            vitals: vitals.unwrap_or_else(|| Arc::new(Vitals::new(self.checked))),
        })
    }

    fn permits_connections_of(&self, host: &Host) -> bool {
        let passes = |address: &Address| match address {
            Address::Ip(address) => self.guard.judge(*address).is_ok(),
            Address::Unix(_) | Address::Unresolved(..) => true,
        };
        host.moved_at.get().is_none() && host.addresses.load().iter().all(passes)
    }

    fn places(&self, location: &Location, link: &Link, answers: &Answers) -> Vec<Place> {
        let single = |label, address: Address| Place {
            label,
            key: address.to_string(),
            addresses: vec![address],
            priority: 0,
            weight: 1,
        };
        let (name, port) = match location {
            Location::Address(address) => {
                return vec![single(address.to_string(), address.clone())];
            }
            Location::Name { name, port } if link.leaves_unresolved(name) => {
                let address = unresolved(name, *port);
                return vec![single(address.to_string(), address)];
            }
            Location::Name { name, port } => (name, *port),
            Location::Called { .. } | Location::Original { .. } => return Vec::new(),
        };
        let targets = answers
            .get(&(name.clone(), port))
            .into_iter()
            .flat_map(|answer| &answer.found)
            .flatten();
        // An SRV target is one host however many addresses it has, or its weight would not hold.
        if !self.dns.logical && srv_domain(name).is_none() {
            let addresses = targets.flat_map(|target| &target.addresses);
            return addresses
                .map(|address| single(format!("{address} ({name})"), Address::Ip(*address)))
                .collect();
        }
        let places = targets.map(|target @ Target { name, addresses, priority, weight }| {
            let label = format!("{name}:{}", addresses.first().map_or(port, |first| first.port()));
            let addresses = link.addresses_of(target);
            Place { key: label.clone(), label, addresses, priority: *priority, weight: *weight }
        });
        places.collect()
    }
}

impl Roster {
    /// Why the guard left no host for a call that wants `subset`, if it did.
    pub(super) fn refusal(&self, subset: &Labels) -> Option<&Failure> {
        let fits = |labels: &Labels| {
            self.hosts.is_empty() && subset.keys().all(|key| !labels.contains_key(key))
                || !subset.is_empty()
                    && subset.iter().all(|(key, value)| labels.get(key) == Some(value))
        };
        self.refusals.iter().find(|(labels, _)| fits(labels)).map(|(_, failure)| failure)
    }

    pub(super) fn healthy(&self) -> usize {
        self.reports.iter().filter(|report| report.health.is_healthy()).count()
    }

    /// Whether some host's health has changed since this was built.
    pub(super) fn is_outdated(&self) -> bool {
        let built = self.reports.iter().map(|report| report.health);
        self.hosts.iter().zip(built).any(|(host, was)| host.vitals.health(was.failed_eds) != was)
    }
}

fn hostname(endpoint: &Endpoint) -> Option<&str> {
    match (&endpoint.hostname, &endpoint.location) {
        _ if endpoint.function.is_some() => None,
        (Some(hostname), _) => Some(hostname),
        (None, Location::Name { name, .. }) => {
            Some(srv_domain(name).unwrap_or(name).trim_end_matches('.'))
        }
        (None, _) => None,
    }
}
