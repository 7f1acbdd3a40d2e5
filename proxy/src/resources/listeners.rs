//! The gateway port, and the ports that services have to themselves.

use std::{net::SocketAddr, time::Duration};

use super::{Service, Settings, listings};
use crate::config::{
    self, Address, Binding, Chain, ChainEntry, ChainMatch, Codec, Exemption, Gateway, Http,
    Http1Options, Http2Options, HttpTimeouts, Inspection, Intake, Listener, Name, PathRules,
    Provided, ProxyHeaders, RouteSource, RouteTable, ServerTls, TlsParameters, Trust, Validation,
};

/// Frees the connection of a caller that never finishes its headers.
const REQUEST_HEAD_TIMEOUT: Duration = Duration::from_secs(60);

pub(super) fn gateway(address: SocketAddr, settings: &Settings) -> Listener {
    let name = Name::from("gateway");
    let mut chain = chain(&name, None, None, address, settings);
    chain.tls = mutual_tls(settings);
    let own_name = if address == settings.gateway {
        name.clone()
    } else {
        format!("gateway:{address}").into()
    };
    let mut listener = listener(own_name, name.clone(), name, address, chain, settings);
    listener.inspection.original_destination = true;
    listener
}

/// The listeners of a service that has `listen`: that one, and one for each Kafka broker.
pub(super) fn dedicated(service: &Service, settings: &Settings) -> Vec<Listener> {
    let name = &service.name.value;
    let own = service.listen.iter().map(|listen| (listen.value, None));
    let brokers = service.broker_sockets().map(|(address, node)| (address, Some(node)));
    let listeners = own.chain(brokers).map(|(address, broker)| {
        let mut chain = chain(&service.stat_name(), Some(name.clone()), broker, address, settings);
        chain.tls = service.tls_for_callers();
        let port = broker.map(|_| format!(":{}", address.port())).unwrap_or_default();
        // The prefix keeps a service that is named `gateway` apart from the gateway.
        let stat_name = format!("service_{}", service.stat_name());
        listener(
            format!("service:{name}{port}").into(),
            stat_name.into(),
            name.clone(),
            address,
            chain,
            settings,
        )
    });
    listeners.collect()
}

fn listener(
    name: Name,
    stat_name: Name,
    chain_name: Name,
    address: SocketAddr,
    chain: Chain,
    settings: &Settings,
) -> Listener {
    let dual_stack = address.is_ipv6() && address.ip().is_unspecified();
    Listener {
        name,
        stat_name,
        binding: Binding { dual_stack, ..Binding::new(Address::Ip(address)) },
        intake: Intake::Socket,
        inbound: true,
        exemption: Exemption::Nothing,
        keepalive: None,
        logs: Vec::new(),
        inspection: Inspection { balancers: settings.balancers.clone(), ..Inspection::default() },
        chains: vec![ChainEntry {
            name: chain_name,
            matches: ChainMatch::default().into(),
            chain: Ok(chain.into()),
        }],
        default_chain: None,
    }
}

fn chain(
    stat_name: &Name,
    only: Option<Name>,
    broker: Option<i32>,
    address: SocketAddr,
    settings: &Settings,
) -> Chain {
    let gateway = Gateway {
        only,
        broker,
        port: address.port(),
        is_on_loopback: address.ip().to_canonical().is_loopback(),
        http: http(stat_name.clone(), settings),
        tcp: listings::tcp(stat_name.clone(), Vec::new(), settings),
    };
    Chain {
        tls: None,
        handshake_timeout: None,
        limits: Vec::new(),
        access: Vec::new(),
        service: config::Service::Gateway(Box::new(gateway)),
    }
}

fn mutual_tls(settings: &Settings) -> Option<ServerTls> {
    let trust = Trust { roots: Some(settings.caller_roots.clone()?), ..Trust::default() };
    // A client that offers both may go on to send `CONNECT`, which is served over HTTP/1.1.
    let alpn = ["http/1.1", "h2"].map(str::to_owned).into();
    Some(ServerTls {
        identity: Provided::Inline(settings.identity.clone()?),
        validation: Some(Validation { inline: trust, secret: None }),
        require_client_certificate: true,
        parameters: TlsParameters { alpn, ..TlsParameters::default() },
        resumption: true,
    })
}

/// Requests reach the origin as the caller wrote them, apart from `Host`.
fn http(stat_name: Name, settings: &Settings) -> Http {
    Http {
        logs: settings.access_logs.clone(),
        tracing: None,
        stat_name,
        codec: Codec::Auto,
        caller_keys: Vec::new(),
        steps: Vec::new(),
        access: Vec::new(),
        routes: RouteSource::Inline(RouteTable::default()),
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
        http2: Http2Options::frugal(),
    }
}
