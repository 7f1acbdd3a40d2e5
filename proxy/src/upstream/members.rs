//! Turns a cluster's endpoints, and what DNS said of them, into hosts.

use std::{collections::HashMap, sync::Arc};

use arc_swap::ArcSwap;

use super::{
    Host,
    balancer::{Balancer, Candidate},
    host::Link,
    report::{Health, HostReport},
};
use crate::{
    config::{Address, Balancing, DnsOptions, Endpoint, Location, srv_domain},
    dns::{Answer, Target},
    net::Failure,
};

pub(super) struct Members {
    pub endpoints: Vec<(Endpoint, Arc<Link>)>,
    pub overprovisioning: u32,
    pub balancing: Balancing,
    pub dns: DnsOptions,
}

/// The latest answer for each name and port.
pub(super) type Answers = HashMap<(String, u16), Answer<Target>>;

/// A cluster's hosts at one moment.
pub(super) struct Roster {
    pub balancer: Balancer<Arc<Host>>,
    pub hosts: Vec<Arc<Host>>,
    /// How each of `hosts` stands.
    pub reports: Vec<HostReport>,
    pub healthy: usize,
    /// Why some name gave no host.
    pub dns_failure: Option<Failure>,
}

/// One host to be.
struct Place {
    label: String,
    addresses: Vec<Address>,
    priority: u16,
    weight: u16,
}

impl Members {
    pub(super) fn names(&self) -> impl Iterator<Item = (String, u16)> {
        self.endpoints.iter().filter_map(|(endpoint, _)| match &endpoint.location {
            Location::Name { name, port } => Some((name.clone(), *port)),
            Location::Address(_) => None,
        })
    }

    /// Hosts that are among `previous` stay the same objects, and so keep their pools.
    pub(super) fn roster(&self, answers: &Answers, previous: &[Arc<Host>]) -> Roster {
        let previous: HashMap<_, _> = previous
            .iter()
            .map(|host| ((&*host.label, host.hostname.clone(), Arc::as_ptr(&host.link)), host))
            .collect();
        let (mut candidates, mut reports) = (Vec::new(), Vec::new());
        for (endpoint, link) in &self.endpoints {
            let hostname: Option<http::uri::Authority> =
                hostname(endpoint).and_then(|name| name.parse().ok());
            for Place { label, addresses, priority, weight } in
                self.places(&endpoint.location, answers)
            {
                let known = previous.get(&(&*label, hostname.clone(), Arc::as_ptr(link)));
                // Connections to addresses that have all been withdrawn are not worth keeping.
                let known = known
                    .filter(|host| host.addresses.load().iter().any(|old| addresses.contains(old)));
                let host = match known {
                    Some(&host) => host.clone(),
                    None => Arc::new(Host {
                        label: label.as_str().into(),
                        hostname: hostname.clone(),
                        addresses: ArcSwap::default(),
                        link: link.clone(),
                    }),
                };
                reports.extend(addresses.first().map(|address| HostReport {
                    address: address.clone(),
                    hostname: hostname.as_ref().map(ToString::to_string),
                    weight: endpoint.weight.saturating_mul(weight.max(1).into()),
                    priority: endpoint.priority,
                    locality: endpoint.locality.clone(),
                    health: Health { failed_eds: !endpoint.healthy, ..Health::default() },
                }));
                host.addresses.store(Arc::new(addresses));
                candidates.push(Candidate {
                    host,
                    weight: u64::from(endpoint.weight) * u64::from(weight.max(1)),
                    priority: (endpoint.priority, priority),
                    healthy: endpoint.healthy,
                    labels: &endpoint.labels,
                });
            }
        }
        Roster {
            reports,
            balancer: Balancer::new(&candidates, &self.balancing, self.overprovisioning),
            healthy: candidates.iter().filter(|candidate| candidate.healthy).count(),
            hosts: candidates.into_iter().map(|candidate| candidate.host).collect(),
            dns_failure: answers.values().find_map(|answer| answer.found.as_ref().err().cloned()),
        }
    }

    fn places(&self, location: &Location, answers: &Answers) -> Vec<Place> {
        let single =
            |label, address| Place { label, addresses: vec![address], priority: 0, weight: 1 };
        let (name, port) = match location {
            Location::Address(address) => {
                return vec![single(address.to_string(), address.clone())];
            }
            Location::Name { name, port } => (name, *port),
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
        let places = targets.map(|Target { name, addresses, priority, weight }| Place {
            label: format!("{name}:{}", addresses.first().map_or(port, |address| address.port())),
            addresses: addresses.iter().copied().map(Address::Ip).collect(),
            priority: *priority,
            weight: *weight,
        });
        places.collect()
    }
}

fn hostname(endpoint: &Endpoint) -> Option<&str> {
    match (&endpoint.hostname, &endpoint.location) {
        (Some(hostname), _) => Some(hostname),
        (None, Location::Name { name, .. }) => {
            Some(srv_domain(name).unwrap_or(name).trim_end_matches('.'))
        }
        (None, Location::Address(_)) => None,
    }
}
