//! A filter chain: its TLS, its network filters, and what is kept of it when it is rejected.

use std::{mem, sync::Arc, time::Duration};

use envoy_types::pb::{
    envoy::{
        config::listener::v3::{self as pb, filter::ConfigType},
        extensions::filters::network::{
            http_connection_manager::v3::HttpConnectionManager,
            local_ratelimit::v3::LocalRateLimit, rbac::v3::Rbac,
            set_filter_state::v3::Config as SetFilterState, tcp_proxy::v3::TcpProxy,
        },
    },
    google::protobuf::Any,
};

use super::{
    chain_match::chain_match,
    connection_manager::connection_manager,
    filter_state,
    kafka_broker::{self, KafkaBroker},
    rate_limit, rbac,
    report::{Harmless, Report, is, take},
    tcp_proxy::tcp_proxy,
    tls,
    value::{self, allow_false},
};
use crate::config::{
    Chain, ChainEntry, ChainMatch, Code, ConnectionLimit, Guard, Http, Name, RejectedChain,
    ServerTls, Service, Tcp,
};

/// An unreadable match is an error for the listener. Any other stays with the chain.
pub(super) fn entry(cx: &mut Report, mut pb: pb::FilterChain) -> Option<ChainEntry> {
    let name = Name::from(mem::take(&mut pb.name));
    let matches = cx.naming(
        || title(&name, &ChainMatch::default()),
        |cx| take!(cx.optional, pb.filter_chain_match, chain_match).unwrap_or_default(),
    );
    let doubts = cx.doubts();
    // A chain without filters is how Envoy is told to refuse, so no older version may stay.
    let refuses = pb.filters.is_empty();
    let Parts { tls, handshake_timeout, limits, guard, service, .. } =
        cx.naming(|| title(&name, &matches), |cx| parts(cx, pb));
    let chain = match service {
        Some(service) => {
            let mut access = guard.connection_access;
            access.shrink_to_fit();
            Ok(Arc::new(Chain { tls, handshake_timeout, limits, access, service }))
        }
        None if refuses || cx.doubts() > doubts => Err(RejectedChain { guard: None }),
        None => Err(RejectedChain { guard: Some(guard.into()) }),
    };
    Some(ChainEntry { name, matches: matches.into(), chain })
}

/// What to call a chain in a message. Kuma's names repeat, so it has the server names too.
pub(super) fn title(name: &str, matches: &ChainMatch) -> String {
    let chain = if name.is_empty() { "a chain".to_owned() } else { format!("chain {name:?}") };
    match matches.server_names.as_slice() {
        [] => chain,
        names => format!("{chain} for {}", names.join(", ").escape_debug()),
    }
}

/// Has no service if there is any error.
fn parts(cx: &mut Report, mut pb: pb::FilterChain) -> Parts {
    let mut parts = Parts::default();
    let sound = cx.contained(|cx| {
        parts.tls = take!(cx.optional, pb.transport_socket, |cx, socket| {
            tls::downstream(cx, socket, &mut parts.guard)
        });
        parts.handshake_timeout = cx.beside_access(|cx| {
            take!(cx.optional, pb.transport_socket_connect_timeout, value::timeout).flatten()
        });
        let mut last_passes_on = false;
        take!(cx.list, pb.filters, |cx, pb| {
            last_passes_on = filter(cx, pb, &mut parts).is_some() && !parts.ended;
            Some(())
        });
        if last_passes_on {
            let message = "the last filter must be a TCP proxy or an HTTP connection manager";
            cx.beside_access(|cx| cx.error_at("filters", Code::Dangling, message));
        }
        allow_false(&mut pb.use_proxy_proto);
        cx.finish_but(&pb, Harmless::no_effect(&["metadata"]));
        Some(())
    });
    Parts { service: sound.and(parts.service), ..parts }
}

/// What has been read of a chain so far.
#[derive(Default)]
struct Parts {
    tls: Option<ServerTls>,
    handshake_timeout: Option<Duration>,
    limits: Vec<ConnectionLimit>,
    caller_keys: Vec<Name>,
    kafka: Option<Name>,
    guard: Guard,
    /// Whether a terminal filter has been seen, sound or not.
    ended: bool,
    service: Option<Service>,
}

fn filter(cx: &mut Report, mut filter: pb::Filter, parts: &mut Parts) -> Option<()> {
    if parts.ended {
        cx.error(Code::Invalid, "no filter may follow a TCP proxy or an HTTP connection manager");
    }
    let read = match filter.config_type.take() {
        Some(ConfigType::TypedConfig(any)) => {
            cx.field("typed_config", &any, |cx, any| extension(cx, any, parts))
        }
        other => cx.other(&mut filter.config_type, other, "typed_config"),
    };
    filter.name.clear();
    cx.finish(&filter);
    read
}

fn extension(cx: &mut Report, any: &Any, parts: &mut Parts) -> Option<()> {
    if is::<Rbac>(any) {
        let filter = cx.unpack(any)?;
        parts.guard.connection_access.push(rbac::network(cx, filter));
    } else if is::<LocalRateLimit>(any) {
        let limit = cx.unpack(any)?;
        parts.limits.extend(cx.beside_access(|cx| rate_limit::connections(cx, limit)));
    } else if is::<SetFilterState>(any) {
        let filter = cx.unpack(any)?;
        parts.caller_keys.extend(filter_state::caller_keys(cx, filter));
    } else if is::<KafkaBroker>(any) {
        let filter = cx.unpack(any)?;
        parts.kafka = kafka_broker::stat_name(cx, filter);
    } else if is::<TcpProxy>(any) {
        parts.ended = true;
        let proxy = cx.unpack(any)?;
        let (tcp, kafka) = (cx.beside_access(|cx| tcp_proxy(cx, proxy)), parts.kafka.take());
        parts.service = tcp.map(|tcp| Service::Tcp(Tcp { kafka, ..tcp }));
    } else if is::<HttpConnectionManager>(any) {
        parts.ended = true;
        if parts.kafka.is_some() {
            cx.error(Code::Unsupported, "the Kafka filter must be followed by a TCP proxy");
        }
        let manager = cx.unpack(any)?;
        let http = connection_manager(cx, manager, &mut parts.guard);
        let caller_keys = std::mem::take(&mut parts.caller_keys);
        parts.service = http.map(|http| Service::Http(Arc::new(Http { caller_keys, ..http })));
    } else {
        return cx.unknown_extension(any);
    }
    Some(())
}
