//! A service's clusters: its instances as endpoints, each with its own name and TLS.

use std::{collections::HashMap, net::SocketAddr, time::Duration};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};

use super::{
    Settings,
    host::Host,
    origination::Origination,
    service::{Instance, Protocol, Service, Target},
};
use crate::config::{
    Address, AddressGuard, Assignment, Balancing, CalledName, ClientTls, Cluster, Destination,
    Destinations, Discovery, DnsOptions, Endpoint, Family, Http2Options, Keepalive, Labels, Limits,
    Location, Name, Starttls, SubsetFallback, SubsetSelector, Subsets, Transport, UpstreamHttp,
    UpstreamProtocol,
};

/// Covers a lost DNS query and a lost SYN, on the way to another continent.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// Below the 350 s after which cloud NAT gateways drop an idle flow without a word.
const KEEPALIVE: Duration = Duration::from_secs(120);

/// For records whose TTL is zero, which would otherwise cost a query for each connection.
const DNS_REFRESH: Duration = Duration::from_secs(5);

/// A gateway carries the calls of many applications, so Envoy's 1,024 would refuse ordinary load.
/// These stop only a runaway: one origin address cannot take more connections than there are ports.
const LIMITS: Limits = Limits {
    connections: 65_536,
    pending_requests: 65_536,
    requests: 65_536,
    retries: 1024,
    track_remaining: false,
};

/// The stat name of the calls that audit mode lets through.
pub(super) const UNDECLARED: &str = "undeclared";

/// Marks an endpoint with the hostname and port whose calls it takes.
const TARGET_LABEL: &str = "postern/target";

/// Marks an endpoint with the number of its transport.
const TRANSPORT_LABEL: &str = "postern/transport";

/// Where the calls for one host and port go.
pub(super) struct Way<'a> {
    /// With none, any name under the service's wildcards, or one of its addresses.
    pub host: Option<&'a Host>,
    pub port: u16,
    pub destinations: Destinations,
    pub guard: AddressGuard,
}

/// Names that the operator wrote may lead anywhere, but those that callers choose are guarded. So a
/// service that has both kinds gets a cluster for each.
pub(super) fn build<'a>(
    service: &'a Service,
    guard: &AddressGuard,
    settings: &Settings,
    clusters: &mut Vec<Cluster>,
) -> Vec<Way<'a>> {
    let (name, mut ways) = (&service.name.value, Vec::new());
    let mut add = |name, calls, guard| {
        let (cluster, more) = cluster(service, name, calls, guard, settings);
        clusters.push(cluster);
        ways.extend(more);
    };
    let has_hostnames = !service.hostnames.is_empty();
    if has_hostnames {
        let calls = service.targets().map(|target| (Some(target.host), target.port));
        add(name.clone(), calls.collect(), guard.clone());
    }
    if !has_hostnames || !service.wildcards.is_empty() {
        let guard = AddressGuard {
            public_only: service.instances.iter().any(|instance| instance.address.is_none()),
            allowed: [&service.allow_addresses[..], &original_addresses(service)].concat(),
            ..with_all_own_ports(guard, settings)
        };
        let name = if has_hostnames { format!("{name}/*").into() } else { name.clone() };
        add(name, service.ports.iter().map(|port| (None, *port)).collect(), guard);
    }
    ways
}

/// Dials whichever broker of a Kafka service is called, under that broker's own name.
pub(super) fn for_brokers(
    service: &Service,
    guard: &AddressGuard,
    settings: &Settings,
) -> Option<Cluster> {
    let addresses = service.kafka.as_ref()?.hosts.addresses.clone();
    let guard = AddressGuard {
        public_only: true,
        allowed: [&service.allow_addresses[..], &addresses].concat(),
        ..with_all_own_ports(guard, settings)
    };
    let tls = service.originations().next().cloned();
    let tls = tls.map(|tls| Origination { server_name: None, ..tls });
    let mut builder =
        Endpoints { service, settings, transports: Vec::new(), labels: HashMap::new() };
    let transport = builder.transport(&Instance { tls, ..Instance::default() }, None);
    let endpoint = Endpoint {
        transport_labels: transport.unwrap_or_default(),
        ..Endpoint::at(Location::Called { port: None, addresses })
    };
    // No service can have a name of this form.
    let name = format!("{}+brokers", service.name.value).into();
    let mut cluster =
        plain_cluster(name, service.stat_name(), vec![endpoint], guard, UpstreamProtocol::Http1);
    cluster.transports = builder.transports;
    cluster.via = service.parent(settings).cloned();
    service.tuning.apply_to_cluster(&mut cluster);
    // No broker can take another's place.
    cluster.monitoring = Default::default();
    Some(cluster)
}

/// For audit mode. The gateway itself judges an address that is given in place of a name.
pub(super) fn for_undeclared(guard: &AddressGuard, settings: &Settings) -> Cluster {
    let guard = AddressGuard { public_only: true, ..with_all_own_ports(guard, settings) };
    let addresses = vec![Ipv4Net::default().into(), Ipv6Net::default().into()];
    let endpoints = vec![Endpoint::at(Location::Called { port: None, addresses })];
    let (name, stat_name) = ("(undeclared)".into(), UNDECLARED.into());
    let cluster = plain_cluster(name, stat_name, endpoints, guard, UpstreamProtocol::Downstream);
    Cluster { via: settings.via.clone(), ..cluster }
}

/// The operator's files may send a service to the admin port, but no caller, SRV record or control
/// plane may.
pub(super) fn with_all_own_ports(guard: &AddressGuard, settings: &Settings) -> AddressGuard {
    let own = guard.own.iter().copied().chain(settings.own_ports().map(|(address, _)| address));
    AddressGuard { own: own.collect(), ..guard.clone() }
}

fn cluster<'a>(
    service: &Service,
    name: Name,
    calls: Vec<(Option<&'a Host>, u16)>,
    guard: AddressGuard,
    settings: &Settings,
) -> (Cluster, Vec<Way<'a>>) {
    let mut builder =
        Endpoints { service, settings, transports: Vec::new(), labels: HashMap::new() };
    let mut groups: Vec<Vec<Endpoint>> = (calls.iter())
        .map(|&(host, port)| {
            service
                .instances
                .iter()
                .map(|instance| builder.endpoint(instance, host, port))
                .collect()
        })
        .collect();

    // An instance may take its name or port from the call. Then each has its own endpoints, so that
    // a call for one name never lands on another. That holds during an update too, when a route is
    // older than its cluster, which is why even a lone name is a subset and every route asks for one.
    let divided = groups.iter().any(|group| Some(group) != groups.first())
        || service.instances.iter().any(|instance| instance.address.is_none());
    let subset = |(host, port): (Option<&Host>, u16)| {
        let call = host.map_or_else(|| port.to_string(), |host| Target { host, port }.to_string());
        Labels::from([(TARGET_LABEL.to_owned(), call)])
    };
    if !divided {
        groups.truncate(1);
    }
    for (call, group) in calls.iter().zip(&mut groups).filter(|_| divided) {
        group.iter_mut().for_each(|endpoint| endpoint.labels.extend(subset(*call)));
    }

    let protocol = match service.protocol {
        Protocol::Http2 | Protocol::Grpc => UpstreamProtocol::Http2,
        Protocol::Http | Protocol::Tcp | Protocol::Tls => UpstreamProtocol::Http1,
    };
    let endpoints = groups.into_iter().flatten().collect();
    let mut cluster = plain_cluster(name, service.stat_name(), endpoints, guard, protocol);
    cluster.transports = builder.transports;
    cluster.via = service.parent(settings).cloned();
    cluster.balancing.subsets = divided.then(subsets_by_target);
    service.tuning.apply_to_cluster(&mut cluster);

    let ways = calls.into_iter().map(|call @ (host, port)| {
        let destinations = Destination { cluster: cluster.name.clone(), subset: subset(call) };
        Way { host, port, destinations: destinations.alone(), guard: cluster.guard.clone() }
    });
    let ways = ways.collect();
    (cluster, ways)
}

fn plain_cluster(
    name: Name,
    stat_name: Name,
    endpoints: Vec<Endpoint>,
    guard: AddressGuard,
    protocol: UpstreamProtocol,
) -> Cluster {
    Cluster {
        name,
        stat_name,
        endpoints: Discovery::Inline(Assignment { endpoints, ..Assignment::default() }),
        dns: DnsOptions {
            logical: true,
            family: Family::Both,
            refresh: DNS_REFRESH,
            respect_ttl: true,
            full_names_first: true,
            ..DnsOptions::DEFAULT
        },
        guard,
        monitoring: Default::default(),
        balancing: Balancing::default(),
        transports: Vec::new(),
        via: None,
        connect_timeout: CONNECT_TIMEOUT,
        keepalive: Some(Keepalive { time: Some(KEEPALIVE), ..Keepalive::default() }),
        source: None,
        limits: LIMITS,
        http: UpstreamHttp {
            protocol,
            http1_trailers: true,
            http2: Http2Options::frugal(),
            ..UpstreamHttp::default()
        },
    }
}

/// The addresses that are dialled as the caller gave them.
fn original_addresses(service: &Service) -> Vec<IpNet> {
    let as_given =
        service.dials_original || service.hostnames.is_empty() && service.wildcards.is_empty();
    service.addresses.iter().filter(|_| as_given).map(|range| range.value).collect()
}

fn subsets_by_target() -> Subsets {
    let fallback = SubsetFallback::NoEndpoint;
    let keys = vec![TARGET_LABEL.to_owned()];
    Subsets { selectors: vec![SubsetSelector { keys, fallback: fallback.clone() }], fallback }
}

/// Builds endpoints, and one transport for each distinct TLS setting among them.
struct Endpoints<'a> {
    service: &'a Service,
    settings: &'a Settings,
    transports: Vec<Transport>,
    labels: HashMap<(ClientTls, CalledName, Option<Starttls>), Labels>,
}

impl Endpoints<'_> {
    /// With no `called`, the name is known only when the call comes.
    fn endpoint(&mut self, instance: &Instance, called: Option<&Host>, port: u16) -> Endpoint {
        let port = instance.port.unwrap_or(port);
        let originals = original_addresses(self.service);
        let dialled = instance.address.as_ref().or(called.filter(|_| originals.is_empty()));
        let location = match dialled {
            None => Location::Called { port: Some(port), addresses: originals },
            Some(Host::Ip(ip)) => Location::Address(Address::Ip(SocketAddr::new(*ip, port))),
            Some(Host::Name { name, absolute }) => {
                Location::Name { name: format!("{name}{}", if *absolute { "." } else { "" }), port }
            }
        };
        let default_port = if instance.tls.is_some() { 443 } else { 80 };
        let hostname =
            known_as(instance, called).map(|host| match dialled.is_some_and(Host::is_srv) {
                true => host.to_string(),
                false => Target { host: &host, port }.authority(default_port),
            });
        Endpoint {
            hostname,
            function: instance.function.clone(),
            weight: instance.weight,
            priority: instance.rank(self.settings.zone.as_deref()),
            labels: instance.tags.clone(),
            transport_labels: self.transport(instance, called).unwrap_or_default(),
            ..Endpoint::at(location)
        }
    }

    fn transport(&mut self, instance: &Instance, called: Option<&Host>) -> Option<Labels> {
        let tls = instance.tls.as_ref()?;
        let own = instance.address.as_ref().filter(|_| !tls.named_by_call);
        let name = tls.server_name.as_ref().or(own).or(called).map(Host::domain);
        let called_name = match name {
            Some(_) => CalledName::default(),
            None => CalledName { as_sni: tls.sni, as_san: tls.accepts_own_name },
        };
        let starttls = tls.starttls.as_ref().map(|protocol| protocol.value);
        let key = (tls.client_tls(name.as_ref(), self.settings), called_name, starttls);
        let labels = self.labels.entry(key).or_insert_with_key(|(tls, ..)| {
            let number = self.transports.len().to_string();
            let when = Labels::from([(TRANSPORT_LABEL.to_owned(), number)]);
            self.transports.push(Transport {
                when: when.clone(),
                tls: Some(tls.clone()),
                called_name,
                starttls,
            });
            when
        });
        Some(labels.clone())
    }
}

/// The name that an instance answers to in `Host`. One that has only an address keeps the name that
/// was called.
fn known_as(instance: &Instance, called: Option<&Host>) -> Option<Host> {
    let server_name = instance.tls.as_ref().and_then(|tls| tls.server_name.as_ref());
    let own = instance.address.as_ref().filter(|host| matches!(host, Host::Name { .. }));
    server_name.or(own).or(called).map(Host::domain)
}
