//! A connection manager's tracing, and its three providers.

use std::mem;

use envoy_types::pb::{
    envoy::{
        config::trace::v3::{
            DatadogConfig, OpenTelemetryConfig, ZipkinConfig, tracing::http::ConfigType,
            zipkin_config::CollectorEndpointVersion as Version,
        },
        extensions::filters::network::http_connection_manager::v3::http_connection_manager as pb,
        r#type::{
            tracing::v3::{CustomTag, custom_tag::Type},
            v3::Percent,
        },
    },
    google::protobuf::Any,
};

use super::{collector, log_format};
use crate::{
    config::{Collector, Dialect, Sampling, Tag, Tracing},
    envoy::{
        matcher,
        report::{Harmless, Report, is, take},
        value::{self, count, flag, text},
    },
};

const EXPORT_SPANS: &str = "/opentelemetry.proto.collector.trace.v1.TraceService/Export";

pub(super) fn tracing(cx: &mut Report, mut pb: pb::Tracing) -> Option<Tracing> {
    let provider = take!(cx.required, pb.provider, |cx, pb| {
        cx.required("typed_config", pb.config_type, |cx, ConfigType::TypedConfig(any)| {
            provider(cx, &any)
        })
    });
    let sampling = Sampling {
        client: take!(cx.optional, pb.client_sampling, share).unwrap_or(Sampling::ALL),
        random: take!(cx.optional, pb.random_sampling, share).unwrap_or(Sampling::ALL),
        overall: take!(cx.optional, pb.overall_sampling, share).unwrap_or(Sampling::ALL),
    };
    let tags = take!(cx.list, pb.custom_tags, |cx, pb| cx.observing(|cx| tag(cx, pb)));
    let upstream_span = flag(&mut pb.spawn_upstream_span).unwrap_or(false);
    let max_path_bytes = count(&mut pb.max_path_tag_length).unwrap_or(256) as usize;
    cx.finish_but(&pb, Harmless::tuning(&["verbose", "operation", "upstream_operation"]));
    let (dialect, collector) = provider?;
    Some(Tracing {
        dialect,
        collector,
        sampling,
        tags,
        upstream_span,
        outbound: false,
        max_path_bytes,
    })
}

fn share(cx: &mut Report, Percent { value }: Percent) -> Option<u32> {
    match (0.0..=100.0).contains(&value) {
        true => Some((value / 100.0 * f64::from(Sampling::ALL)).round() as u32),
        false => cx.invalid("must be from 0 to 100"),
    }
}

fn tag(cx: &mut Report, mut pb: CustomTag) -> Option<(String, Tag)> {
    let tag = match pb.r#type.take() {
        Some(Type::Literal(literal)) => Some(Tag::Literal(literal.value)),
        Some(Type::Environment(variable)) => {
            Some(Tag::Environment { name: variable.name, default: variable.default_value })
        }
        Some(Type::RequestHeader(header)) => {
            (cx.field("request_header", header.name, matcher::field))
                .map(|field| Tag::Header { field, default: header.default_value })
        }
        Some(Type::Value(source)) => {
            Some(Tag::Formatted(cx.field("value", source, log_format::template)))
        }
        other => cx.other(&mut pb.r#type, other, "literal, environment or request_header"),
    };
    let name = mem::take(&mut pb.tag);
    cx.finish(&pb);
    Some((name, tag?))
}

fn provider(cx: &mut Report, any: &Any) -> Option<(Dialect, Collector)> {
    if is::<ZipkinConfig>(any) {
        cx.unpack(any).and_then(|pb| zipkin(cx, pb))
    } else if is::<DatadogConfig>(any) {
        cx.unpack(any).and_then(|pb| datadog(cx, pb))
    } else {
        cx.unpack(any).and_then(|pb| open_telemetry(cx, pb))
    }
}

fn open_telemetry(cx: &mut Report, mut pb: OpenTelemetryConfig) -> Option<(Dialect, Collector)> {
    let collector = match pb.http_service.is_some() {
        true => take!(cx.optional, pb.http_service, collector::http),
        false => {
            take!(cx.required, pb.grpc_service, |cx, pb| collector::grpc(cx, pb, EXPORT_SPANS))
        }
    };
    let service = text(&mut pb.service_name).unwrap_or_else(|| "unknown_service:postern".into());
    cx.finish_but(&pb, Harmless::tuning(&["resource_detectors", "max_cache_size"]));
    Some((Dialect::OpenTelemetry { service }, collector?))
}

fn zipkin(cx: &mut Report, mut pb: ZipkinConfig) -> Option<(Dialect, Collector)> {
    let json = match take!(cx.variant, pb.collector_endpoint_version)? {
        Version::HttpJson => true,
        Version::HttpProto => false,
        _ => return cx.unsupported("collector_endpoint_version must be HTTP_JSON or HTTP_PROTO"),
    };
    let collector = if pb.collector_service.is_some() {
        take!(cx.optional, pb.collector_service, collector::http)
    } else {
        let cluster = take!(cx.field, pb.collector_cluster, value::name)?;
        let host = mem::take(&mut pb.collector_hostname);
        collector::at(cx, cluster, &host, &mem::take(&mut pb.collector_endpoint))
    };
    let wide_ids = mem::take(&mut pb.trace_id_128bit);
    let shares_spans = flag(&mut pb.shared_span_context).unwrap_or(true);
    cx.finish_but(
        &pb,
        Harmless::tuning(&[
            "trace_context_option",
            "timestamp_trace_ids",
            "split_spans_for_request",
        ]),
    );
    Some((Dialect::Zipkin { json, wide_ids, shares_spans }, collector?))
}

fn datadog(cx: &mut Report, mut pb: DatadogConfig) -> Option<(Dialect, Collector)> {
    let cluster = take!(cx.field, pb.collector_cluster, value::name)?;
    let collector =
        collector::at(cx, cluster, &mem::take(&mut pb.collector_hostname), "/v0.4/traces");
    let service = text(&mut pb.service_name).unwrap_or_else(|| "envoy".into());
    cx.finish_but(&pb, Harmless::tuning(&["remote_config"]));
    Some((Dialect::Datadog { service }, collector?))
}
