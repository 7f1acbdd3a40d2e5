//! Access logs and tracing. They only observe, so what is not supported costs no traffic.

mod access_log;
pub(super) mod cel;
mod collector;
mod log_filter;
mod log_format;
mod tracing;

use std::sync::Arc;

use envoy_types::pb::envoy::{
    config::{accesslog::v3 as pb, core::v3 as core},
    extensions::filters::network::{
        http_connection_manager::v3::http_connection_manager as manager, tcp_proxy::v3::TcpProxy,
    },
};
use prost::Message;

use super::{
    proto::wire,
    report::{Harmless, Report, take},
};
use crate::config::{AccessLog, ChainEntry, Node, Service, Tracing};

/// The node of an encoded bootstrap.
pub(crate) fn node(bootstrap: &[u8]) -> Node {
    let node = core::Node::decode(wire::field(bootstrap, 1)).unwrap_or_default();
    Node { id: node.id, cluster: node.cluster, zone: node.locality.unwrap_or_default().zone }
}

pub(super) fn access_logs(cx: &mut Report, logs: Vec<pb::AccessLog>) -> Vec<AccessLog> {
    cx.list("access_log", logs, |cx, log| cx.observing(|cx| access_log::access_log(cx, log)))
}

pub(super) fn tracing(cx: &mut Report, pb: Option<manager::Tracing>) -> Option<Tracing> {
    // With no provider, Envoy traces nothing.
    let pb = pb.filter(|pb| pb.provider.is_some());
    cx.optional("tracing", pb, |cx, pb| cx.observing(|cx| tracing::tracing(cx, pb)))
}

/// Tells a chain's tracer that its listener is outbound.
pub(super) fn face_outwards(entry: &mut ChainEntry) {
    if let Ok(chain) = &mut entry.chain
        && matches!(&chain.service, Service::Http(http) if http.tracing.is_some())
        && let Service::Http(http) = &mut Arc::make_mut(chain).service
        && let Some(tracing) = &mut Arc::make_mut(http).tracing
    {
        tracing.outbound = true;
    }
}

/// Whether a TCP proxy also logs each connection as soon as its origin is connected.
pub(super) fn logs_on_connect(cx: &mut Report, pb: &mut TcpProxy) -> bool {
    let current = take!(cx.optional, pb.access_log_options, |cx, mut options| {
        let wanted = std::mem::take(&mut options.flush_access_log_on_connected);
        let tuning = &["access_log_flush_interval", "flush_access_log_on_start"];
        cx.finish_but(&options, Harmless::tuning(tuning));
        Some(wanted)
    });
    current.unwrap_or(std::mem::take(&mut pb.flush_access_log_on_connected))
}
