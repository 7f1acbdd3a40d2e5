//! The HTTP that a cluster speaks, from its typed options or from the deprecated fields.

use envoy_types::pb::envoy::{
    config::{
        cluster::v3::{Cluster, cluster::ClusterProtocolSelection},
        core::v3::{Http1ProtocolOptions, Http2ProtocolOptions, UpstreamHttpProtocolOptions},
    },
    extensions::upstreams::http::v3::{
        HttpProtocolOptions,
        http_protocol_options::{UpstreamProtocolOptions, explicit_http_config::ProtocolConfig},
    },
};

use super::{
    protocol::{self, AnyVersion},
    report::{Harmless, Report, take},
    value::count,
};
use crate::config::{Code, Http2Options, UpstreamHttp, UpstreamProtocol};

/// Envoy looks for the options under this key alone.
const KEY: &str = "envoy.extensions.upstreams.http.v3.HttpProtocolOptions";

pub(super) fn upstream_http(cx: &mut Report, pb: &mut Cluster) -> UpstreamHttp {
    let mut typed = take!(cx.map, pb.typed_extension_protocol_options, |cx, key, any| {
        let options = cx.unpack(&any)?;
        if key != KEY {
            return cx.invalid(format!("the key must be {KEY}"));
        }
        typed(cx, options)
    });
    let legacy = legacy(cx, pb);
    if !typed.is_empty() && legacy != UpstreamHttp::default() {
        let message = "overrides the deprecated HTTP options of the cluster";
        cx.warn_at("typed_extension_protocol_options", Code::Conflict, message);
    }
    let mut http = typed.pop().unwrap_or(legacy);
    let max_requests = count(&mut pb.max_requests_per_connection).filter(|limit| *limit > 0);
    http.max_requests_per_connection = http.max_requests_per_connection.or(max_requests);
    http
}

fn typed(cx: &mut Report, mut pb: HttpProtocolOptions) -> Option<UpstreamHttp> {
    let options = take!(cx.field, pb.common_http_protocol_options, protocol::any_version);
    take!(cx.optional, pb.upstream_http_protocol_options, automatic_sni);
    let versions = match pb.upstream_protocol_options.take() {
        None => Some(Versions::read(cx, UpstreamProtocol::Http1, None, None)),
        Some(UpstreamProtocolOptions::ExplicitHttpConfig(pb)) => {
            cx.field("explicit_http_config", pb.protocol_config, explicit)
        }
        Some(UpstreamProtocolOptions::UseDownstreamProtocolConfig(pb)) => {
            cx.field("use_downstream_protocol_config", pb, |cx, mut pb| {
                let (http1, http2) =
                    (pb.http_protocol_options.take(), pb.http2_protocol_options.take());
                let versions = Versions::read(cx, UpstreamProtocol::Downstream, http1, http2);
                cx.finish_but(&pb, Harmless::no_effect(&["http3_protocol_options"]));
                Some(versions)
            })
        }
        Some(UpstreamProtocolOptions::AutoConfig(pb)) => {
            cx.field("auto_config", pb, |cx, mut pb| {
                let (http1, http2) =
                    (pb.http_protocol_options.take(), pb.http2_protocol_options.take());
                let versions = Versions::read(cx, UpstreamProtocol::Negotiated, http1, http2);
                let tuning = &["http3_protocol_options", "alternate_protocols_cache_options"];
                cx.finish_but(&pb, Harmless::tuning(tuning));
                Some(versions)
            })
        }
    };
    cx.finish_but(&pb, Harmless::tuning(&["outlier_detection", "hash_policy", "retry_policy"]));
    Some(versions?.with(options))
}

fn explicit(cx: &mut Report, config: Option<ProtocolConfig>) -> Option<Versions> {
    match config {
        Some(ProtocolConfig::HttpProtocolOptions(http1)) => {
            Some(Versions::read(cx, UpstreamProtocol::Http1, Some(http1), None))
        }
        Some(ProtocolConfig::Http2ProtocolOptions(http2)) => {
            Some(Versions::read(cx, UpstreamProtocol::Http2, None, Some(http2)))
        }
        Some(ProtocolConfig::Http3ProtocolOptions(_)) => cx.unsupported("HTTP/3 is not supported"),
        None => cx.invalid("needs http_protocol_options or http2_protocol_options"),
    }
}

fn legacy(cx: &mut Report, pb: &mut Cluster) -> UpstreamHttp {
    let options = take!(cx.field, pb.common_http_protocol_options, protocol::any_version);
    take!(cx.optional, pb.upstream_http_protocol_options, automatic_sni);
    let (http1, http2) = (pb.http_protocol_options.take(), pb.http2_protocol_options.take());
    let protocol = match (take!(cx.variant, pb.protocol_selection), &http1, &http2) {
        (Some(ClusterProtocolSelection::UseDownstreamProtocol), ..) => UpstreamProtocol::Downstream,
        (_, _, None) => UpstreamProtocol::Http1,
        (_, None, Some(_)) => UpstreamProtocol::Http2,
        (_, Some(_), Some(_)) => {
            let message = "must be USE_DOWNSTREAM_PROTOCOL if both versions of HTTP have options";
            cx.error_at("protocol_selection", Code::Invalid, message);
            UpstreamProtocol::Downstream
        }
    };
    Versions::read(cx, protocol, http1, http2).with(options)
}

/// None of its fields is implemented.
fn automatic_sni(cx: &mut Report, pb: UpstreamHttpProtocolOptions) -> Option<()> {
    cx.finish(&pb);
    Some(())
}

/// Which versions are spoken, and the options of each.
struct Versions {
    protocol: UpstreamProtocol,
    http1_trailers: bool,
    http2: Http2Options,
}

impl Versions {
    fn read(
        cx: &mut Report,
        protocol: UpstreamProtocol,
        http1: Option<Http1ProtocolOptions>,
        http2: Option<Http2ProtocolOptions>,
    ) -> Self {
        Self {
            protocol,
            http1_trailers: cx.field("http_protocol_options", http1, protocol::http1).trailers,
            http2: cx.field("http2_protocol_options", http2, protocol::http2),
        }
    }

    fn with(self, options: AnyVersion) -> UpstreamHttp {
        UpstreamHttp {
            protocol: self.protocol,
            idle_timeout: options.idle_timeout,
            max_connection_duration: options.max_connection_duration,
            max_stream_duration: options.max_stream_duration,
            max_requests_per_connection: options.max_requests_per_connection,
            max_response_headers: options.max_headers,
            max_response_head_bytes: options.max_response_head_bytes,
            http1_trailers: self.http1_trailers,
            http2: self.http2,
        }
    }
}
