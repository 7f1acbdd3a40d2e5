//! How callers reach services: through the gateway port, or on a service's own.

use std::{net::SocketAddr, time::Duration};

use http::StatusCode;

use super::{cluster::Routing, service::Protocol};
use crate::config::{
    Address, Binding, Chain, ChainEntry, ChainMatch, Codec, Destinations, Forward, HostRewrite,
    Http, Http1Options, Http2Options, HttpTimeouts, Inspection, Listener, Name, PathRules,
    ProxyHeaders, Route, RouteAction, RouteMatch, RouteSource, RouteTable, Service, Tcp,
    VirtualHost,
};

/// For TCP connections and gRPC streams, which are often silent for long. Envoy's value for TCP.
const LONG_IDLE: Duration = Duration::from_secs(3600);

/// Frees the connection of a caller that never finishes its headers.
const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(60);

/// Takes HTTP by `Host` or URL, and TLS by SNI.
pub(super) fn gateway(address: SocketAddr, services: &[Routing<'_>]) -> Listener {
    let name = Name::from("gateway");
    let hosts = services.iter().filter(|routing| routing.service.protocol.is_http());
    let plaintext =
        ChainMatch { transport_protocol: Some("raw_buffer".to_owned()), ..ChainMatch::default() };
    let http = http(name.clone(), hosts.flat_map(virtual_hosts).collect());
    let passed = services.iter().filter(|routing| routing.service.protocol == Protocol::Tls);
    let mut chains = vec![chain(name.clone(), plaintext, http)];
    chains.extend(passed.flat_map(sni_chains));
    listener(name.clone(), name, address, chains)
}

/// The listener of a service that has `listen`.
pub(super) fn dedicated(routing: &Routing<'_>) -> Option<Listener> {
    let service = routing.service;
    let address = service.listen.as_ref()?.value;
    let (_, first) = routing.targets.first()?;
    let for_everyone =
        |served| vec![chain(service.name.value.clone(), ChainMatch::default(), served)];
    let chains = match service.protocol {
        Protocol::Tls => sni_chains(routing).collect(),
        Protocol::Tcp => for_everyone(tcp(service.stat_name(), first)),
        Protocol::Http | Protocol::Http2 | Protocol::Grpc => {
            // Callers of this port usually put its own address in `Host`.
            let any_host = virtual_host(routing, vec!["*".to_owned()], first);
            for_everyone(http(
                service.stat_name(),
                virtual_hosts(routing).chain([any_host]).collect(),
            ))
        }
    };
    // The prefix keeps a service that is named `gateway` apart from the gateway.
    let name = format!("service:{}", service.name.value).into();
    Some(listener(name, format!("service_{}", service.stat_name()).into(), address, chains))
}

fn listener(name: Name, stat_name: Name, address: SocketAddr, chains: Vec<ChainEntry>) -> Listener {
    // Inspection waits for the caller's first bytes, which would stall a server-first protocol.
    let tls = chains.iter().any(|entry| entry.matches.transport_protocol.is_some());
    let dual_stack = address.is_ipv6() && address.ip().is_unspecified();
    Listener {
        name,
        stat_name,
        binding: Binding { dual_stack, ..Binding::new(Address::Ip(address)) },
        inbound: true,
        keepalive: None,
        inspection: Inspection { tls, ..Inspection::default() },
        chains,
        default_chain: None,
    }
}

fn sni_chains(routing: &Routing<'_>) -> impl Iterator<Item = ChainEntry> {
    routing.targets.iter().map(|(target, destinations)| {
        let matches = ChainMatch {
            server_names: vec![target.host.to_string()],
            transport_protocol: Some("tls".to_owned()),
            ..ChainMatch::default()
        };
        let service = routing.service;
        chain(service.name.value.clone(), matches, tcp(service.stat_name(), destinations))
    })
}

fn chain(name: Name, matches: ChainMatch, service: Service) -> ChainEntry {
    let chain = Chain {
        tls: None,
        handshake_timeout: None,
        limits: Vec::new(),
        access: Vec::new(),
        service,
    };
    ChainEntry { name, matches, chain: Ok(chain) }
}

fn tcp(stat_name: Name, destinations: &Destinations) -> Service {
    Service::Tcp(Tcp {
        logs: Vec::new(),
        logs_on_connect: false,
        stat_name,
        destinations: destinations.clone(),
        idle_timeout: Some(LONG_IDLE),
        max_duration: None,
        connect_attempts: 1,
    })
}

/// Requests reach the origin as the caller wrote them, apart from `Host`.
fn http(stat_name: Name, hosts: Vec<VirtualHost>) -> Service {
    Service::Http(Box::new(Http {
        logs: Vec::new(),
        tracing: None,
        stat_name,
        codec: Codec::Auto,
        caller_keys: Vec::new(),
        steps: Vec::new(),
        access: Vec::new(),
        routes: RouteSource::Inline(RouteTable { hosts, ignore_port: false, closed: true }),
        timeouts: HttpTimeouts { request_head: Some(REQUEST_HEAD_TIMEOUT), ..Default::default() },
        path: PathRules::default(),
        headers: ProxyHeaders::default(),
        max_request_headers: 100,
        max_request_head_bytes: 60 * 1024,
        max_requests_per_connection: None,
        http1: Http1Options {
            accept_http10: true,
            http10_host: None,
            absolute_urls: true,
            trailers: true,
            half_close: true,
        },
        http2: Http2Options::default(),
    }))
}

fn virtual_hosts(routing: &Routing<'_>) -> impl Iterator<Item = VirtualHost> {
    routing.targets.iter().map(|(target, destinations)| {
        let mut domains = vec![target.to_string(), target.authority(80)];
        domains.dedup();
        virtual_host(routing, domains, destinations)
    })
}

fn virtual_host(routing: &Routing<'_>, domains: Vec<String>, to: &Destinations) -> VirtualHost {
    let name = &routing.service.name.value;
    let forward = Forward {
        hash: Vec::new(),
        destinations: to.clone(),
        host_rewrite: HostRewrite::Endpoint,
        prefix_rewrite: None,
        timeout: None,
        stream_idle: (routing.service.protocol == Protocol::Grpc).then_some(Some(LONG_IDLE)),
        max_stream_duration: None,
        missing_cluster_status: StatusCode::SERVICE_UNAVAILABLE,
    };
    let route = Route::new(name.clone(), RouteMatch::everything(), RouteAction::Forward(forward));
    VirtualHost { name: name.clone(), domains, routes: vec![route] }
}
