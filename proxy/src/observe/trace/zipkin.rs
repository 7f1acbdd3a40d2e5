//! Spans in Zipkin's v2 API, as JSON or protobuf.

use std::{collections::BTreeMap, net::IpAddr, time::Duration};

use prost::Message;
use serde_json::json;

use super::Span;
use crate::observe::otlp::nanoseconds;

/// What a span says of the proxy.
pub(super) struct Local<'a> {
    pub service: &'a str,
    pub ip: Option<IpAddr>,
    pub shares_spans: bool,
}

#[derive(Message)]
struct ListOfSpans {
    /// Each is a [`ProtoSpan`], which a worker has encoded.
    #[prost(bytes = "vec", repeated, tag = "1")]
    spans: Vec<Vec<u8>>,
}

#[derive(Message)]
struct ProtoSpan {
    #[prost(bytes = "vec", tag = "1")]
    trace_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "2")]
    parent_id: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    id: Vec<u8>,
    #[prost(int32, tag = "4")]
    kind: i32,
    #[prost(string, tag = "5")]
    name: String,
    #[prost(fixed64, tag = "6")]
    timestamp: u64,
    #[prost(uint64, tag = "7")]
    duration: u64,
    #[prost(message, required, tag = "8")]
    local_endpoint: Endpoint,
    #[prost(btree_map = "string, string", tag = "11")]
    tags: BTreeMap<String, String>,
    #[prost(bool, tag = "13")]
    shared: bool,
}

#[derive(Message)]
struct Endpoint {
    #[prost(string, tag = "1")]
    service_name: String,
    #[prost(bytes = "vec", tag = "2")]
    ipv4: Vec<u8>,
    #[prost(bytes = "vec", tag = "3")]
    ipv6: Vec<u8>,
}

const KIND_CLIENT: i32 = 1;
const KIND_SERVER: i32 = 2;

pub(crate) fn json_list(spans: &[Vec<u8>]) -> Vec<u8> {
    [&b"["[..], &spans.join(&b','), b"]"].concat()
}

pub(crate) fn proto_list(spans: &[Vec<u8>]) -> Vec<u8> {
    ListOfSpans { spans: spans.to_vec() }.encode_to_vec()
}

pub(super) fn json(span: Span<'_>, local: Local<'_>) -> Vec<u8> {
    let mut endpoint = serde_json::Map::from_iter([("serviceName".into(), local.service.into())]);
    if let Some(ip) = local.ip {
        endpoint.insert(if ip.is_ipv4() { "ipv4" } else { "ipv6" }.into(), ip.to_string().into());
    }
    let mut fields = json!({
        "traceId": span.context.hex_trace_id(),
        "id": format!("{:016x}", span.context.span_id),
        "parentId": span.context.parent_id.map(|id| format!("{id:016x}")),
        "kind": if span.is_client { "CLIENT" } else { "SERVER" },
        "shared": (local.shares_spans && !span.is_client).then_some(true),
        "name": span.name,
        "timestamp": microseconds(span.started),
        "duration": microseconds(span.duration),
        "localEndpoint": endpoint,
        "tags": span.tags,
    });
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    fields.to_string().into_bytes()
}

pub(super) fn proto(span: Span<'_>, local: Local<'_>) -> Vec<u8> {
    let context = span.context;
    let (ipv4, ipv6) = match local.ip {
        Some(IpAddr::V4(ip)) => (ip.octets().into(), Vec::new()),
        Some(IpAddr::V6(ip)) => (Vec::new(), ip.octets().into()),
        None => Default::default(),
    };
    let span = ProtoSpan {
        trace_id: match context.halves() {
            (0, low) => low.to_be_bytes().into(),
            _ => context.trace_id.to_be_bytes().into(),
        },
        parent_id: context.parent_id.map(|id| id.to_be_bytes().into()).unwrap_or_default(),
        id: context.span_id.to_be_bytes().into(),
        kind: if span.is_client { KIND_CLIENT } else { KIND_SERVER },
        name: span.name,
        timestamp: microseconds(span.started),
        duration: microseconds(span.duration),
        local_endpoint: Endpoint { service_name: local.service.into(), ipv4, ipv6 },
        tags: span.tags.into_iter().map(|(name, value)| (name.into(), value)).collect(),
        shared: local.shares_spans && !span.is_client,
    };
    span.encode_to_vec()
}

/// Zipkin reads 0 as unknown.
fn microseconds(duration: Duration) -> u64 {
    (nanoseconds(duration) / 1000).max(1)
}
