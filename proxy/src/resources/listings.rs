//! A service as the directory lists it: the ways to call it, and where each leads.

use std::{collections::BTreeSet, time::Duration};

use ipnet::IpNet;

use super::{
    Settings,
    cluster::Way,
    host::Host,
    service::{Protocol, Service},
};
use crate::config::{
    Cluster, Declared, Destination, Destinations, Forward, HostRewrite, Listing, Name, Route,
    RouteAction, RouteMatch, Serves, Tcp,
};

/// For TCP connections and gRPC streams, which are often silent for long. Envoy's value for TCP.
const LONG_IDLE: Duration = Duration::from_secs(3600);

pub(super) fn declare(
    service: &Service,
    source: Name,
    ways: Vec<Way<'_>>,
    settings: &Settings,
) -> Declared {
    // A caller that dials one of the addresses, and says no more, means the first of the names.
    let first_host = ways.first().map(|way| way.host);
    let listings = ways.into_iter().map(|Way { host, port, destinations, guard }| {
        let (names, own_address) = match host {
            Some(Host::Name { name, .. }) => (name.parse().into_iter().collect(), None),
            Some(Host::Ip(ip)) => (Vec::new(), Some(IpNet::from(ip.to_canonical()))),
            None => (service.wildcards.iter().map(|it| it.value.clone()).collect(), None),
        };
        let shared = service.addresses.iter().filter(|_| first_host == Some(host));
        let addresses = own_address.into_iter().chain(shared.map(|it| it.value)).collect();
        Listing {
            names,
            addresses,
            port,
            brokers: false,
            guard,
            serves: serves(service, destinations, settings),
        }
    });
    Declared {
        name: service.name.value.clone(),
        stat_name: service.stat_name(),
        sources: [source].into_iter().chain(service.other_sources.iter().cloned()).collect(),
        audience: service.audience.clone(),
        callers: service.callers.clone(),
        // On the gateway port a Kafka client calls each broker by a name that is not the proxy's.
        caller_tls: service.tls_for_callers().filter(|_| service.kafka.is_none()),
        barred: None,
        limit: service.tuning.limit,
        originates_tls: service.originations().next().is_some(),
        http2: matches!(service.protocol, Protocol::Http2 | Protocol::Grpc),
        kafka: service.kafka_config(),
        listings: listings.collect(),
    }
}

/// Names and addresses are listed apart, since none of these addresses stands for one of the names.
pub(super) fn of_brokers(
    service: &Service,
    cluster: &Cluster,
    settings: &Settings,
) -> Vec<Listing> {
    let Some(hosts) = service.kafka.as_ref().map(|kafka| &kafka.hosts) else { return Vec::new() };
    let to = Destination { cluster: cluster.name.clone(), subset: Default::default() }.alone();
    let listing = |port, names, addresses| {
        let (guard, serves) = (cluster.guard.clone(), serves(service, to.clone(), settings));
        Listing { names, addresses, port, brokers: true, guard, serves }
    };
    // Brokers usually share the bootstrap's port, so a proxy that has learned nothing allows that.
    let dialled = service
        .instances
        .iter()
        .flat_map(|it| it.port.as_ref().map_or(&*service.ports, std::slice::from_ref));
    let listings = BTreeSet::from_iter(dialled).into_iter().flat_map(|&port| {
        [
            listing(port, hosts.names.clone(), Vec::new()),
            listing(port, Vec::new(), hosts.addresses.clone()),
        ]
    });
    listings.collect()
}

fn serves(service: &Service, destinations: Destinations, settings: &Settings) -> Serves {
    if service.protocol.is_http() {
        let mut forward = forward(destinations, service.protocol == Protocol::Grpc);
        if !service.keeps_host {
            forward.host_rewrite = HostRewrite::Endpoint;
        }
        service.tuning.apply_to_route(&mut forward);
        return Serves::Http(route(service.name.value.clone(), forward).into());
    }
    let mut tcp = tcp(service.stat_name(), destinations, settings);
    service.tuning.apply_to_tcp(&mut tcp);
    tcp.kafka = service.kafka.as_ref().map(|_| service.stat_name());
    if service.protocol == Protocol::Tls { Serves::Tls(tcp) } else { Serves::Tcp(tcp) }
}

pub(super) fn route(name: Name, forward: Forward) -> Route {
    Route::new(name, RouteMatch::everything(), RouteAction::Forward(forward))
}

pub(super) fn forward(destinations: Destinations, often_silent: bool) -> Forward {
    Forward { stream_idle: often_silent.then_some(Some(LONG_IDLE)), ..Forward::to(destinations) }
}

pub(super) fn tcp(stat_name: Name, destinations: Destinations, settings: &Settings) -> Tcp {
    Tcp {
        logs: settings.access_logs.clone(),
        logs_on_connect: false,
        stat_name,
        destinations,
        idle_timeout: Some(LONG_IDLE),
        max_duration: None,
        connect_attempts: 1,
        back_off: None,
        hashes_source: false,
        kafka: None,
    }
}
