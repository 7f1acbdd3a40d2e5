//! A finished span, with Envoy's names and tags, before a dialect encodes it.

use std::{collections::BTreeMap, time::Duration};

use super::{Context, Trace, Tracer};
use crate::{
    config::{Dialect, Tag},
    observe::{Call, render},
};

/// The gRPC statuses that blame the server, as HTTP's 5xx do.
const GRPC_FAULTS: [u64; 6] = [2, 4, 12, 13, 14, 15];

pub(crate) struct Span<'a> {
    pub(in crate::observe) context: &'a Context,
    pub name: String,
    pub is_client: bool,
    /// Since the Unix epoch.
    pub started: Duration,
    pub duration: Duration,
    pub failed: bool,
    pub tags: BTreeMap<&'a str, String>,
}

impl<'a> Span<'a> {
    /// The span of the caller's request.
    pub(super) fn request(tracer: &'a Tracer, trace: &'a Trace, call: &Call) -> Self {
        let name = match tracer.config.dialect {
            Dialect::Zipkin { .. } => trace.host.to_string(),
            _ if tracer.config.outbound => format!("egress {}", trace.host),
            _ => "ingress".into(),
        };
        let mut span = Self::new(&trace.own, name, call);
        span.is_client = tracer.config.acts_as_client();
        let header = |name| call.request_header(name).map(|value| render::lossy(value, None));
        span.tag("node_id", Some(&tracer.node.id));
        span.tag("zone", Some(&tracer.node.zone).filter(|zone| !zone.is_empty()));
        span.tag("guid:x-request-id", header("x-request-id"));
        span.tag("guid:x-client-trace-id", header("x-client-trace-id"));
        span.tag("user_agent", header("user-agent").or(Some("-".into())));
        span.tag("downstream_cluster", Some("-"));
        span.tag("peer.address", call.caller.source().map(|source| source.ip()));
        span.tag("request_size", Some(call.bytes_received));
        span.tag("response_size", Some(call.bytes_sent));
        if let Some(head) = &call.request {
            let target = call.request_header("x-envoy-original-path");
            let target = target.unwrap_or(head.target.as_str().as_bytes());
            let target = render::lossy(target, Some(tracer.config.max_path_bytes));
            let scheme = header("x-forwarded-proto").unwrap_or_default();
            span.tag("http.url", Some(format!("{scheme}://{}{target}", head.authority)));
            span.tag("http.method", Some(&head.method));
            if head.is_grpc() {
                span.tag("grpc.path", Some(&head.target));
                span.tag("grpc.authority", Some(&head.authority));
                span.tag("grpc.content_type", header("content-type"));
                span.tag("grpc.timeout", header("grpc-timeout"));
            }
        }
        span.with_custom_tags(tracer, call)
    }

    /// The span of the call to the origin.
    pub(super) fn client(tracer: &'a Tracer, context: &'a Context, call: &Call) -> Self {
        let name = format!("router {} egress", call.cluster.as_deref().unwrap_or_default());
        let mut span = Self::new(context, name, call);
        let waited = call.forwarded_after.unwrap_or_default();
        (span.started, span.duration) =
            (span.started + waited, span.duration.saturating_sub(waited));
        span.is_client = true;
        span.tag("upstream_address", call.origin.as_ref());
        span.tag("peer.address", call.origin.as_ref());
        span.with_custom_tags(tracer, call)
    }

    fn new(context: &'a Context, name: String, call: &Call) -> Self {
        let failed = !(1..500).contains(&call.status())
            || call.grpc_status().is_some_and(|status| GRPC_FAULTS.contains(&status));
        let (started, duration, tags) = (call.started, call.duration, BTreeMap::new());
        let mut span = Self { context, name, is_client: false, started, duration, failed, tags };
        span.tag("component", Some("proxy"));
        span.tag("http.protocol", call.protocol());
        span.tag("http.status_code", Some(call.status()));
        span.tag("grpc.status_code", call.grpc_status());
        span.tag("response_flags", Some(call.flags()));
        span.tag("upstream_cluster", call.cluster.as_ref());
        span.tag("upstream_cluster.name", call.cluster.as_ref());
        span.tag("error", failed.then_some("true"));
        span
    }

    fn with_custom_tags(mut self, tracer: &'a Tracer, call: &Call) -> Self {
        for (name, tag) in &tracer.config.tags {
            let value = match tag {
                Tag::Literal(value) => value.clone(),
                Tag::Environment { name, default } => {
                    std::env::var(name).unwrap_or_else(|_| default.clone())
                }
                Tag::Header { field, default } => (call.request.as_ref())
                    .and_then(|head| head.field(field))
                    .map_or_else(|| default.clone(), |value| render::lossy(&value, None).into()),
                Tag::Formatted(template) => render::string(template, call),
            };
            self.tag(name, Some(value).filter(|value| !value.is_empty()));
        }
        self
    }

    fn tag(&mut self, name: &'a str, value: Option<impl ToString>) {
        self.tags.extend(value.map(|value| (name, value.to_string())));
    }
}
