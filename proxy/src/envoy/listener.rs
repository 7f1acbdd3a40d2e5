//! A listener's own settings.

use std::mem;

use bytes::Bytes;
use envoy_types::pb::envoy::config::{
    core::v3::{TrafficDirection, address::Address as AddressKind, socket_address::Protocol},
    listener::v3 as pb,
};

use super::{
    KnownChains, address, chain, chain_match, dns_filter, listener_filters,
    proto::wire,
    report::{Harmless, Report, take},
    telemetry,
    value::{self, allow_false, count, flag, text},
};
use crate::config::{Address, ChainEntry, Code, Exemption, Intake, Listener, Name};

/// The number of the field.
const FILTER_CHAINS: u32 = 3;

const HARMLESS: Harmless = Harmless {
    no_effect: &["metadata"],
    tuning: &[
        "stats_matcher",
        "drain_type",
        "per_connection_buffer_limit_bytes",
        "per_connection_buffer_high_watermark_timeout",
        "socket_options",
        "tcp_fast_open_queue_length",
        "connection_balance_config",
        "max_connections_to_accept_per_socket_event",
        "enable_mptcp",
    ],
};

/// The errors count for the caller, but leave a listener with no chains if it has an address.
pub(super) fn listener(cx: &mut Report, mut pb: pb::Listener) -> Option<Listener> {
    let listed = mem::take(&mut pb.filter_chains);
    with_chains(cx, pb, listed, chain::entry)
}

/// As [`listener`]. Each chain is decoded in its turn, since thousands would take several times
/// the memory of the result.
pub(super) fn encoded(cx: &mut Report, body: &Bytes, known: &mut KnownChains) -> Option<Listener> {
    let (listed, rest) = wire::take_out(body, FILTER_CHAINS);
    let (pb, mut entry) = (cx.decode(&rest)?, known.renew());
    with_chains(cx, pb, listed, |cx, chain| entry(cx, body.slice_ref(chain)))
}

fn with_chains<C>(
    cx: &mut Report,
    mut pb: pb::Listener,
    listed: Vec<C>,
    entry: impl FnMut(&mut Report, C) -> Option<ChainEntry>,
) -> Option<Listener> {
    let is_udp = take_udp(&mut pb);
    let binding = cx.checked(|cx| take!(cx.required, pb.address, address::binding));
    let legacy_bound = pb.deprecated_v1.take().and_then(|mut v1| flag(&mut v1.bind_to_port));
    let bound = flag(&mut pb.bind_to_port).or(legacy_bound).unwrap_or(true);
    let name = text(&mut pb.name);
    let stat_prefix = text(&mut pb.stat_prefix);
    let outbound = pb.traffic_direction() == TrafficDirection::Outbound;
    let inbound = mem::take(&mut pb.traffic_direction) == TrafficDirection::Inbound as i32;
    let ignores_limit = mem::take(&mut pb.ignore_global_conn_limit);
    let exemption = match mem::take(&mut pb.bypass_overload_manager) {
        true => Exemption::ConnectionsAndMemory,
        false if ignores_limit => Exemption::Connections,
        false => Exemption::Nothing,
    };
    let backlog = count(&mut pb.tcp_backlog_size);
    // The deprecated field can only ask for what is the default by now.
    pb.reuse_port = false;
    let reuse_port = flag(&mut pb.enable_reuse_port).unwrap_or(true);

    let logs = telemetry::access_logs(cx, mem::take(&mut pb.access_log));
    let own_port = binding.as_ref().and_then(|binding| match binding.address {
        Address::Ip(address) => Some(address.port()),
        Address::Unix(_) | Address::Unresolved(..) => None,
    });
    for setting in [&mut pb.transparent, &mut pb.freebind] {
        allow_false(setting);
    }
    let (intake, inspection, settings) = if is_udp {
        let table = cx.checked(|cx| {
            let table = dns_filter::name_table(cx, &mut pb);
            if !listed.is_empty() {
                cx.error_at("filter_chains", Code::Unsupported, "is not supported");
            }
            cx.finish_but(&pb, HARMLESS);
            table
        });
        (Intake::Queries(table), None, None)
    } else {
        // Checked apart, so that a listener with faulty chains still hands others their traffic.
        let inspection = cx.checked(|cx| Some(listener_filters::inspection(cx, &mut pb, own_port)));
        let settings = cx.checked(|cx| {
            let keepalive = take!(cx.optional, pb.tcp_keepalive, address::keepalive);
            let chains = chains(cx, &mut pb, listed, entry);
            cx.finish_but(&pb, HARMLESS);
            Some((keepalive, chains?))
        });
        let settings = settings.filter(|_| inspection.is_some());
        (if bound { Intake::Socket } else { Intake::HandOff }, inspection, settings)
    };

    let mut binding = binding?;
    binding.backlog = backlog;
    binding.reuse_port = reuse_port && own_port.is_some();
    let address = binding.address.to_string();
    let (keepalive, (mut chains, mut default_chain)) = settings.unwrap_or_default();
    if outbound {
        chains.iter_mut().chain(&mut default_chain).for_each(telemetry::face_outwards);
    }
    Some(Listener {
        name: Name::from(name.as_deref().unwrap_or(&address)),
        stat_name: value::stat_name(&stat_prefix.unwrap_or(address)),
        binding,
        intake,
        inbound,
        exemption,
        keepalive,
        inspection: inspection.unwrap_or_default(),
        logs,
        chains,
        default_chain,
    })
}

/// Takes out the protocol of the listener's address if that is UDP, and says whether it was.
fn take_udp(pb: &mut pb::Listener) -> bool {
    match pb.address.as_mut().and_then(|address| address.address.as_mut()) {
        Some(AddressKind::SocketAddress(socket)) if socket.protocol() == Protocol::Udp => {
            socket.set_protocol(Protocol::Tcp);
            true
        }
        _ => false,
    }
}

/// The chains that have a match, and the default one.
fn chains<C>(
    cx: &mut Report,
    pb: &mut pb::Listener,
    listed: Vec<C>,
    entry: impl FnMut(&mut Report, C) -> Option<ChainEntry>,
) -> Option<(Vec<ChainEntry>, Option<ChainEntry>)> {
    if listed.is_empty() && pb.default_filter_chain.is_none() {
        cx.error_at("filter_chains", Code::Invalid, "a listener needs a filter chain");
    }
    let chains = cx.checked(|cx| Some(cx.list("filter_chains", listed, entry)));
    let chains = chains.and_then(|chains| chain_match::reject_overlaps(cx, chains));
    let default_chain = take!(cx.optional, pb.default_filter_chain, chain::entry);
    Some((chains?, default_chain))
}
