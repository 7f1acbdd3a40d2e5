//! The gRPC and HTTP services that take log records and spans.

use std::{mem, time::Duration};

use envoy_types::pb::envoy::config::core::v3::{
    self as pb, grpc_service::TargetSpecifier, http_uri::HttpUpstreamType,
};
use http::{
    HeaderMap, HeaderName, HeaderValue, Uri,
    uri::{Authority, PathAndQuery},
};

use crate::{
    config::{Code, Collector, Name},
    envoy::{
        report::{Harmless, Report, take},
        value,
    },
};

/// For one batch, unless it is configured.
const TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn grpc(cx: &mut Report, mut pb: pb::GrpcService, method: &str) -> Option<Collector> {
    let target = match pb.target_specifier.take() {
        Some(TargetSpecifier::EnvoyGrpc(grpc)) => cx.field("envoy_grpc", grpc, |cx, mut grpc| {
            let cluster = take!(cx.field, grpc.cluster_name, value::name);
            let target = at(cx, cluster?, &mem::take(&mut grpc.authority), method);
            let no_effect = &["skip_envoy_headers", "max_receive_message_length"];
            cx.finish_but(&grpc, Harmless { no_effect, tuning: &["retry_policy"] });
            target
        }),
        other => cx.other(&mut pb.target_specifier, other, "envoy_grpc"),
    };
    let headers = take!(cx.list, pb.initial_metadata, header).into_iter().collect();
    let timeout = take!(cx.optional, pb.timeout, value::timeout).flatten().unwrap_or(TIMEOUT);
    cx.finish_but(&pb, Harmless::tuning(&["retry_policy"]));
    Some(Collector { grpc: true, headers, timeout, ..target? })
}

pub(super) fn http(cx: &mut Report, mut pb: pb::HttpService) -> Option<Collector> {
    let target = take!(cx.required, pb.http_uri, |cx, mut pb| {
        let cluster = pb.http_upstream_type.take().map(|HttpUpstreamType::Cluster(name)| name);
        let cluster = cx.required("cluster", cluster, value::name)?;
        let timeout = take!(cx.optional, pb.timeout, value::timeout).flatten().unwrap_or(TIMEOUT);
        let source = mem::take(&mut pb.uri);
        let source = if source.contains("://") { source } else { format!("http://{source}") };
        let Ok(uri) = source.parse::<Uri>() else { return cx.unsupported("uri is not a URL") };
        let authority = uri.authority().map_or("", Authority::as_str);
        let target = at(cx, cluster, authority, uri.path_and_query().map_or("/", |at| at.as_str()));
        cx.finish(&pb);
        Some(Collector { timeout, ..target? })
    });
    let headers = take!(cx.list, pb.request_headers_to_add, |cx, option| {
        cx.required("header", option.header, header)
    });
    cx.finish(&pb);
    Some(Collector { headers: headers.into_iter().collect(), ..target? })
}

/// An empty `authority` stands for the cluster's name.
pub(super) fn at(cx: &mut Report, cluster: Name, authority: &str, path: &str) -> Option<Collector> {
    // Kuma's names, such as `meshaccesslog:opentelemetry:0`, are not hosts as they stand.
    let host =
        cluster.replace(|letter: char| !letter.is_ascii_alphanumeric() && letter != '.', "_");
    let authority = if authority.is_empty() { &host } else { authority };
    if authority.contains('@') {
        return cx.unsupported("a user or password in the URL is not supported; use a header");
    }
    let path = format!("/{}", path.strip_prefix('/').unwrap_or(path));
    let (Ok(authority), Ok(path)) = (authority.parse(), path.parse::<PathAndQuery>()) else {
        return cx.unsupported("the host and path do not make a URL");
    };
    let headers = HeaderMap::new();
    Some(Collector { cluster, grpc: false, authority, path, headers, timeout: TIMEOUT })
}

fn header(cx: &mut Report, mut pb: pb::HeaderValue) -> Option<(HeaderName, HeaderValue)> {
    let name = mem::take(&mut pb.key).parse().ok();
    if name.is_none() {
        cx.error_at("key", Code::Invalid, "is not a valid header name");
    }
    let mut value = take!(cx.field, pb.value, value::header_value)?;
    value.set_sensitive(true);
    cx.finish(&pb);
    Some((name?, value))
}
